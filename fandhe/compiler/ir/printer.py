"""Prints the loop IR."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from fandhe.compiler.ir.buffers import Buffer
from fandhe.compiler.ir.expressions import Expr, walk
from fandhe.compiler.ir.indices import terms
from fandhe.compiler.ir.steps import Chain, Copy, Gemm, HostCall, Kernel, Nest, Step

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


class Printer:
    def __init__(self) -> None:
        self.names: dict[Buffer, str] = {}

    def buffer(self, buffer: Buffer) -> str:
        return self.names.setdefault(buffer.root, f"{_PREFIXES[buffer.root.role]}{len(self.names)}")

    def buffers(self, buffers: Iterable[Buffer]) -> str:
        return ", ".join(dict.fromkeys(map(self.buffer, buffers)))

    def nest(self, nest: Nest) -> Iterator[str]:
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
        elif isinstance(step, HostCall):
            title += f" {step.primitive}"
        yield title.removeprefix(" = ")
        for i, block in enumerate(inner):
            yield from ["then:"] if i else []
            yield from (f"  {line}" for each in block for line in self.step(each))
