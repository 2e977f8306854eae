"""Loop fission that gives elementary functions one long loop, where a nest's rows would not fill vectors.

What is left of a row after its whole vectors runs one element at a time. For a `sin` over rows of 24, that is
most of the time. The price is a pass through memory, so this serves only nests whose rows stay in cache.
"""

from __future__ import annotations

from fandhe.compiler import ir
from fandhe.compiler.ir import expressions, indices
from fandhe.compiler.ir.expressions import Expr

_COSTLY = 16
_VECTOR = 16
_LONG_ROW = 256


def _rebuilt(nest: ir.Nest, stores: list[ir.Store], replaced: dict[Expr, Expr]) -> ir.Nest:
    """A nest of `stores` with some expressions replaced, and with no loads of what `nest` itself stores."""
    new = dict(replaced)
    for expr in nest.expressions:
        if expr in nest.defined:
            new.setdefault(expr, new[nest.defined[expr].value])
        elif expr not in new:
            new[expr] = expressions.make(
                expr.op, expr.dtype, tuple(map(new.__getitem__, expr.args)), expr.data, expr.bounds
            )
    return ir.Nest(
        nest.extents, [ir.Store(s.buffer, new[s.index], new[s.value], s.combine) for s in stores if s.kept]
    )


def _innermost_costly(nest: ir.Nest) -> list[Expr]:
    """The costly expressions that differ for every element, and have no other among their operands."""
    found, above = [], set[Expr]()
    for expr in nest.expressions:
        if not above.isdisjoint(expr.args):
            above.add(expr)
        elif expr.cost >= _COSTLY and expr.axes == (1 << len(nest.extents)) - 1:
            above.add(expr)
            found.append(expr)
    return found


def flatten_costly(nest: ir.Nest) -> list[ir.Nest]:
    """Nests that do the same: one stores the operands, one applies the functions, and one does the rest."""
    if len(nest.extents) < 2 or not nest.extents[-1] % _VECTOR or nest.extents[-1] >= _LONG_ROW:
        return [nest]
    if not _innermost_costly(nest):
        return [nest]
    nest = _rebuilt(nest, nest.stores, {})
    own = indices.ravel([indices.axis(*loop) for loop in enumerate(nest.extents)], nest.extents)
    flat, read = indices.axis(0, nest.size), {buffer.root for buffer in nest.reads()}
    # A value that the nest stores anyway needs no second buffer.
    homes = {
        s.value: s for s in nest.stores if s.combine is None and s.index is own and s.buffer.root not in read
    }
    buffers = {load: load.data for load in nest.loads if load.args[0] is own}
    before, during = [], []
    for costly in _innermost_costly(nest):
        for expr in (*(arg for arg in costly.args if arg.axes and arg not in buffers), costly):
            buffers[expr] = homes[expr].buffer if expr in homes else ir.Buffer(nest.size, expr.dtype)
            before += [] if expr is costly else [ir.Store(buffers[expr], own, expr)]
        args = [expressions.load(buffers[arg], flat) if arg.axes else arg for arg in costly.args]
        during.append(
            ir.Store(
                buffers[costly], flat, expressions.make(costly.op, costly.dtype, tuple(args), costly.data)
            )
        )
    moved = {store.buffer for store in (*before, *during)}
    loads = {expr: expressions.load(buffer, own) for expr, buffer in buffers.items()}
    after = _rebuilt(nest, [store for store in nest.stores if store.buffer not in moved], loads)
    parts = [ir.Nest(nest.extents, before), ir.Nest((nest.size,), during), *flatten_costly(after)]
    return [part for part in parts if part.stores]
