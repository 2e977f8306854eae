"""Lets a thread take several neighbouring steps of a nest, and load and store their elements as vectors."""

from __future__ import annotations

from fandhe.backends.gpu.thread_statements import KernelFrame, ThreadStatements
from fandhe.backends.renderer.dialect import block
from fandhe.compiler import ir
from fandhe.compiler.ir import indices
from fandhe.compiler.ir.expressions import Expr, code_size, walk

# A smaller nest has too few steps to spare any, and a longer body is not bound by memory.
_LEAST_STEPS, _LONGEST_BODY = 4096, 250


def _is_vector(nest: ir.Nest, buffer: ir.Buffer, index: Expr, width: int) -> bool:
    """Whether `width` steps of the last loop reach neighbouring elements, the first of them aligned."""
    last = len(nest.extents) - 1
    coefficients, constant = indices.terms(index)
    others = (k for atom, k in coefficients.items() if not atom.axes >> last & 1)
    if buffer.dtype.kind == "c" or indices.step_along(index, last) != 1:
        return False
    # The position is needed before the steps run.
    return not any(k % width for k in (constant, *others)) and nest.defined.keys().isdisjoint(walk([index]))


def vector_width(nest: ir.Nest, vector_bytes: int) -> int:
    """How many steps of its last loop a thread should take together."""
    if not vector_bytes or nest.patch or nest.ordered or nest.size < _LEAST_STEPS:
        return 1
    if sum(code_size(expr.cost) for expr in nest.expressions) > _LONGEST_BODY:
        return 1
    for width in (8, 4, 2):
        sizes = [x.dtype.itemsize for x, index in nest.accesses() if _is_vector(nest, x, index, width)]
        if sizes and not nest.extents[-1] % width and width * max(sizes) <= vector_bytes:
            return width
    return 1


class _VectorStatements(ThreadStatements):
    """The statements for step `each` of a vector. `places` has the elements that are in registers."""

    def __init__(
        self, frame: KernelFrame, totals: dict[ir.Store, str], places: dict[Expr | ir.Store, str]
    ) -> None:
        super().__init__(frame, totals)
        self._places = places

    def _text(self, expr: Expr, kind: str) -> str:
        return self._places.get(expr) or super()._text(expr, kind)

    def _place(self, store: ir.Store) -> str:
        return self._places.get(store) or super()._place(store)


def vector_lines(frame: KernelFrame, nest: ir.Nest, totals: dict[ir.Store, str], width: int) -> list[str]:
    """Runs `width` steps, from the one whose loop variables are declared."""
    first, last = ThreadStatements(frame, prefix="at"), len(nest.extents) - 1
    places: dict[Expr | ir.Store, str] = {}
    loads, stores = [], []
    accesses: list[tuple[Expr | ir.Store, ir.Buffer, Expr]] = [(x, x.data, x.args[0]) for x in nest.loads]
    accesses += [(x, x.buffer, x.index) for x in nest.stores if x.kept and x.combine is None]
    for access, buffer, index in accesses:
        is_load = isinstance(access, Expr)
        if not _is_vector(nest, buffer, index, width) or not frame.is_aligned(buffer, width):
            continue
        name, kind = f"vector{len(places)}", f"<{width}, {frame.dialect.storage_type(buffer.dtype)}>"
        pointer = f"&{frame.element(buffer, first.index(index), write=not is_load)}"
        places[access] = f"{name}.at[each]"
        loads.append(f"fd_vector{kind} {name}{f' = fd_load{kind}({pointer})' * is_load};")
        stores += [] if is_load else [f"fd_store({pointer}, {name});"]
    frame.variables[last] = f"({frame.variables[last]} + each)"
    step = _VectorStatements(frame, totals, places)
    step.add_stores(nest)
    loop = block(f"for (int32_t each = 0; each < {width}; each++)", step.lines)
    return [*first.lines, *loads, "#pragma unroll", *loop, *stores]
