"""The loop IR as text."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from fandhe.compiler import ir
from fandhe.compiler.expressions import Expr, walk
from fandhe.compiler.indices import terms

# None is `i` or `v`, which name loop variables and scalars.
_PREFIXES = {"input": "in", "constant": "const", "output": "out", "temporary": "t"}


def affine_text(
    index: Expr, names: dict[Expr, str], factor: Callable[[Expr, int], object] = lambda _, k: k
) -> str:
    """`3 * i0 + i1 + 2`, which is also C."""
    coefficients, constant = terms(index)
    parts = [
        names[atom] if k == 1 else f"{factor(atom, k)} * {names[atom]}" for atom, k in coefficients.items()
    ]
    return " + ".join([*parts, str(constant)] if constant or not parts else parts).replace("+ -", "- ")


class _Printer:
    def __init__(self) -> None:
        self.names: dict[ir.Buffer, str] = {}

    def buffer(self, buffer: ir.Buffer) -> str:
        return self.names.setdefault(buffer.root, f"{_PREFIXES[buffer.root.role]}{len(self.names)}")

    def buffers(self, buffers: Iterable[ir.Buffer]) -> str:
        return ", ".join(dict.fromkeys(map(self.buffer, buffers)))

    def nest(self, nest: ir.Nest) -> Iterator[str]:
        yield (
            f"for {', '.join(f'i{i} < {n}' for i, n in enumerate(nest.extents))}:"
            if nest.extents
            else "once:"
        )
        names: dict[Expr, str] = {}
        for store in nest.stores:
            for expr in walk([store.value, store.index], set(names)):
                args = [names[arg] for arg in expr.args]
                if expr in nest.defined:
                    names[expr] = names[nest.defined[expr].value]
                elif expr.op in ("axis", "literal"):
                    names[expr] = f"i{expr.data}" if expr.op == "axis" else str(expr.number)
                elif expr.op in ("affine", "load"):
                    names[expr] = (
                        f"{self.buffer(expr.data)}[{args[0]}]"
                        if expr.op == "load"
                        else affine_text(expr, names)
                    )
                else:
                    names[expr] = f"v{len(names)}"
                    call = {"apply": expr.data, "convert": expr.dtype}.get(expr.op, expr.op)
                    extra = [str(expr.data)] if expr.op in ("divide", "clamp") else []
                    yield f"  {names[expr]} = {call}({', '.join(args + extra)})"
            if store.kept:
                place = f"{self.buffer(store.buffer)}[{names[store.index]}]"
                yield f"  {place} {store.combine or ''}= {names[store.value]}"

    def step(self, step: ir.Step) -> Iterator[str]:
        inner: list[list[ir.Step]] = step.blocks
        title = f"{self.buffers(step.writes())} = {type(step).__name__.lower()}({self.buffers(step.reads())})"
        if isinstance(step, ir.Nest):
            yield from self.nest(step)
            return
        if isinstance(step, ir.Kernel):
            title += f" tasks={step.tasks} tile={step.tile}" if step.rows > 1 else ""
            inner = [list(step.nests)]
        elif isinstance(step, ir.Gemm):
            title += f" {step.shape} depth={step.depth}{' bias' * bool(step.bias)}{' relu' * step.relu}"
            inner = [[step.epilogue]] if step.epilogue else []
        elif isinstance(step, ir.HostCall):
            title += f" {step.primitive}"
        yield title.removeprefix(" = ")
        for i, block in enumerate(inner):
            yield from ["then:"] if i else []
            yield from (f"  {line}" for each in block for line in self.step(each))


def show(program: ir.Program) -> str:
    printer = _Printer()
    lines = [f"program({printer.buffers(program.inputs)}), arena of {program.arena_bytes} bytes:"]
    lines += [f"  {line}" for step in program.steps for line in printer.step(step)]
    return "\n".join([*lines, f"  return {printer.buffers(program.outputs)}"])
