"""Prints the loop IR."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from fandhe.compiler.ir.buffers import Buffer
from fandhe.compiler.ir.expressions import Expr, walk
from fandhe.compiler.ir.indices import terms
from fandhe.compiler.ir.regions import (
    Continue,
    Guard,
    If,
    Let,
    Loop,
    Region,
    Reserve,
    Statement,
    Write,
    operands,
)
from fandhe.compiler.ir.steps import Bundle, Call, Chain, Copy, Gemm, Kernel, Nest, Step

# None is `i`, `s` or `v`, which name loop variables and scalars.
_PREFIXES = {"input": "in", "constant": "const", "output": "out", "temporary": "t", "stack": "stack"}


def affine_text(
    index: Expr, names: dict[Expr, str], factor: Callable[[Expr, int], object] = lambda _, k: k
) -> str:
    """`3 * i0 + i1 + 2`, which is also C."""
    coefficients, constant = terms(index)
    parts = [
        names[atom] if k == 1 else f"{factor(atom, k)} * {names[atom]}" for atom, k in coefficients.items()
    ]
    return " + ".join([*parts, str(constant)] if constant or not parts else parts).replace("+ -", "- ")


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


class Printer:
    def __init__(self) -> None:
        self.names: dict[Buffer, str] = {}
        self.variables: dict[Expr, str] = {}

    def buffer(self, buffer: Buffer) -> str:
        return self.names.setdefault(buffer.root, f"{_PREFIXES[buffer.root.role]}{len(self.names)}")

    def buffers(self, buffers: Iterable[Buffer]) -> str:
        return ", ".join(dict.fromkeys(map(self.buffer, buffers)))

    def variable(self, variable: Expr) -> str:
        return self.variables.setdefault(variable, f"s{len(self.variables)}")

    def values(self, roots: list[Expr], names: dict[Expr, str]) -> Iterator[str]:
        """Adds to `names`, with a line for each operation."""
        for expr in walk(roots, set(names)):
            args = [names[arg] for arg in expr.args]
            if expr.op in ("axis", "literal"):
                names[expr] = f"i{expr.data}" if expr.op == "axis" else str(expr.number)
            elif expr.op == "variable":
                names[expr] = self.variable(expr)
            elif expr.op == "load":
                names[expr] = f"{self.buffer(expr.data)}[{args[0]}]"
            elif expr.op == "affine":
                names[expr] = affine_text(expr, names)
            else:
                names[expr] = f"v{len(names)}"
                call = {"apply": expr.data, "convert": expr.dtype}.get(expr.op, expr.op)
                extra = [str(expr.data)] if expr.op in ("divide", "clamp") else []
                yield f"{names[expr]} = {call}({', '.join(args + extra)})"

    def nest(self, nest: Nest, known: dict[Expr, str] | None = None) -> Iterator[str]:
        yield (
            f"for {', '.join(f'i{i} < {n}' for i, n in enumerate(nest.extents))}:"
            if nest.extents
            else "once:"
        )
        names = dict(known or {})
        forwarded = {store: load for load, store in nest.defined.items()}
        for store in nest.stores:
            yield from _indented(self.values([store.value, store.index], names))
            if store.kept:
                place = f"{self.buffer(store.buffer)}[{names[store.index]}]"
                yield f"  {place} {store.combine or ''}= {names[store.value]}"
            if store in forwarded:
                names[forwarded[store]] = names[store.value]

    def loop(self, loop: Loop, names: dict[Expr, str]) -> Iterator[str]:
        yield from self.values([*filter(None, [loop.count]), *(c.start for c in loop.carries)], names)
        inside = dict(names)
        head = f"for {self.variable(loop.counter)}{f' < {names[loop.count]}' if loop.count else ''}"
        head += "".join(f", {self.variable(c.variable)} = {names[c.start]}" for c in loop.carries)
        yield f"{head}{' in lanes' * loop.lanes}{' in tasks' * bool(loop.tasks)}:"
        yield from self.block(loop.body, {c.variable: c.following for c in loop.carries}, inside)
        self.variables.update({carry.result: self.variable(carry.variable) for carry in loop.carries})

    def statement(self, statement: Statement, names: dict[Expr, str]) -> Iterator[str]:
        if not isinstance(statement, (Loop, If, Nest)):
            yield from self.values(operands(statement), names)
        match statement:
            case Let(name, value):
                yield f"{self.variable(name)} = {names[value]}"
            case Write(buffer, index, value):
                yield f"{self.buffer(buffer)}[{names[index]}] = {names[value]}"
            case Guard(smallest, largest, _, position):
                text = ", ".join(dict.fromkeys([names[smallest], names[largest]]))
                call = f"check({text}) in range{statement.limits}"
                yield f"{self.variable(position)} = {call}" if position else call
            case Reserve(stack, size):
                yield f"reserve({self.buffer(stack)}, {names[size]})"
            case Continue(condition):
                yield f"break unless {names[condition]}"
            case Loop():
                yield from self.loop(statement, names)
            case If(condition, then, otherwise, merges):
                yield from self.values([condition], names)
                yield f"if {names[condition]}:"
                yield from self.block(then, {merge.result: merge.then for merge in merges}, dict(names))
                yield "else:"
                yield from self.block(otherwise, {m.result: m.otherwise for m in merges}, dict(names))
            case Nest():
                yield from self.nest(statement, names)

    def block(self, body: list[Statement], results: dict[Expr, Expr], names: dict[Expr, str]) -> list[str]:
        lines = [line for statement in body for line in self.statement(statement, names)]
        lines += self.values(list(results.values()), names)
        if results:
            lines.append(
                f"{', '.join(map(self.variable, results))} = {', '.join(names[x] for x in results.values())}"
            )
        return _indented(lines)

    def step(self, step: Step) -> Iterator[str]:
        inner: list[list[Step]] = step.blocks
        title = f"{self.buffers(step.writes())} = {type(step).__name__.lower()}({self.buffers(step.reads())})"
        if isinstance(step, Nest):
            yield from self.nest(step)
            return
        if isinstance(step, Kernel):
            title += f" tasks={step.tasks} tile={step.tile}" if step.rows > 1 else ""
            inner = [list(step.nests)]
        elif isinstance(step, Chain):
            title += f" tasks={step.tasks} tile={step.tile}"
            inner = [list(step.stages)]
        elif isinstance(step, Gemm):
            title += f" {step.shape} depth={step.depth}{' bias' * bool(step.bias)}{' relu' * step.relu}"
            inner = [[step.epilogue]] if step.epilogue else []
        elif isinstance(step, Copy):
            title += " swaps" * step.swaps
        elif isinstance(step, Bundle):
            title, inner = "bundle", [step.members]
        elif isinstance(step, Call):
            title += f" {step.primitive}"
        yield title.removeprefix(" = ")
        if isinstance(step, Region):
            yield from self.block(step.body, {}, {})
        for i, block in enumerate(inner):
            yield from ["then:"] if i else []
            yield from (f"  {line}" for each in block for line in self.step(each))
