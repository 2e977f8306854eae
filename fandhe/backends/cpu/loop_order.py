"""The order of a nest's loops on a CPU: which merge into one, and which runs in vector lanes."""

from __future__ import annotations

import math

from fandhe.compiler import ir
from fandhe.compiler.ir import indices
from fandhe.compiler.ir.expressions import Expr

# Consecutive loops of a nest that run as one.
Span = range

_VECTOR_BYTES = 64
# What each element costs, in vector instructions, if it has to be moved on its own,
_SCALAR_ACCESS = 1.0
# and what it costs to add up a vector's lanes.
_HORIZONTAL = 20
# A loop this long that reads down a column drops each cache line before the next column can use it.
_LONG_COLUMN = 256
_STRIP = 16
# Addresses a multiple of this many bytes apart compete for so few places in the first-level cache.
_CACHE_WAY, _CACHE_WAYS = 4096, 8


def _index_uses(nest: ir.Nest) -> list[dict[Expr, int]]:
    """The coefficients in each place where the variable of a loop is used."""
    direct = [store.index for store in nest.stores if store.kept] + [store.value for store in nest.stores]
    for expr in nest.expressions:
        if expr.op != "affine" and expr not in nest.defined:
            direct += expr.args
    return [indices.terms(expr)[0] for expr in set(direct) if expr.op in ("axis", "affine")]


def _spans(nest: ir.Nest) -> list[Span]:
    """Two loops merge if every index moves through them as through one."""
    steps = [{atom.data: k for atom, k in use.items() if atom.op == "axis"} for use in _index_uses(nest)]
    spans = [range(1)]
    for inner, extent in list(enumerate(nest.extents))[1:]:
        seamless = all(step.get(inner - 1, 0) == extent * step.get(inner, 0) for step in steps)
        if seamless and not nest.ordered >> inner - 1 & 3:
            spans[-1] = range(spans[-1].start, inner + 1)
        else:
            spans.append(range(inner, inner + 1))
    return spans


def _is_column(index: Expr, position: int) -> bool:
    return abs(indices.usual_step(index, position) or 0) >= _LONG_COLUMN // 2


def _cost_in_lanes(nest: ir.Nest, span: Span, rows: int) -> float:
    """Instructions for each element, if `span` is the innermost loop."""
    count = math.prod(rows if position == 0 else nest.extents[position] for position in span)
    accesses = nest.accesses()
    lanes = _VECTOR_BYTES // max([4, *(min(buffer.dtype.itemsize, 8) for buffer, _ in accesses)])
    # The remainder takes one half vector, and then single steps.
    passes = count // lanes + count % lanes // (lanes // 2) + count % (lanes // 2)
    varying = sum(expr.cost for expr in nest.expressions if expr.axes >> span[-1] & 1)
    steps = [indices.usual_step(index, span[-1]) for _, index in accesses]
    scattered = sum(1 if step is None or abs(step) > 4 else 0.2 * (abs(step) > 1) for step in steps)
    # Stores down a column miss the cache more dearly than loads do, and cannot run in strips.
    scattered += sum(_is_column(store.index, span[-1]) for store in nest.stores if store.kept)
    horizontal = sum(not store.index.axes >> span[-1] & 1 for store in nest.reductions)
    return (
        (varying + len(nest.stores)) * passes + horizontal * _HORIZONTAL
    ) / count + scattered * _SCALAR_ACCESS


def loop_order(nest: ir.Nest, rows: int) -> list[Span]:
    """The loops, outermost first, when the nest's first loop takes `rows` steps at a time."""
    if not nest.extents:
        return []
    spans = _spans(nest)
    if nest.ordered:
        return spans
    innermost = min(reversed(spans), key=lambda span: _cost_in_lanes(nest, span, rows))
    return [span for span in spans if span is not innermost] + [innermost]


def strip_length(nest: ir.Nest, spans: list[Span], rows: int) -> int | None:
    """For a large transpose, how many steps of the innermost loop to take for all rows before the next."""
    if len(spans) < 2 or nest.ordered or rows < 4 or not spans[-1].start:
        return None
    inner, outer = spans[-1][-1], spans[-2][-1]
    if math.prod(nest.extents[position] for position in spans[-1]) < _LONG_COLUMN:
        return None
    for buffer, index in nest.accesses():
        down, across = (abs(indices.usual_step(index, position) or 0) for position in (inner, outer))
        if down >= _LONG_COLUMN // 2 and 0 < across <= 2:
            return _STRIP if down * buffer.dtype.itemsize % _CACHE_WAY else _CACHE_WAYS
    return None
