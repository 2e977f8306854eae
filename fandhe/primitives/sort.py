"""Sorting and searching. Positions have no derivative, so values get theirs from a gather."""

from __future__ import annotations

import math

import numpy as np

from fandhe.core import dtypes
from fandhe.core.lowering import NO_ARITHMETIC, Lowering, NativeCall, has_arithmetic
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Spec, Value
from fandhe.core.trace import Tracer
from fandhe.primitives import arithmetic, indexing, layout
from fandhe.primitives.elementwise import constant, where


class Argsort(Primitive):
    """The first `count` positions that sort `x` along one axis. It is stable, and NaN is the greatest."""

    differentiable = False

    def evaluate(self, x: Value, *, axis: int, descending: bool, count: int) -> Value:
        if descending:
            # Reversing before as well as after keeps equal elements in their order.
            order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)
        else:
            order = np.argsort(x, axis, stable=True)
        return indexing.cut(order, axis, range(count))

    def infer(self, x: Spec, *, axis: int, descending: bool, count: int) -> Spec:
        return Spec((*x.shape[:axis], count, *x.shape[axis + 1 :]), dtypes.INT64)

    batch = layout.batch_along_axis

    def lower(self, x: Spec, *, axis: int, descending: bool, count: int) -> Lowering:
        if not has_arithmetic(x):
            return NO_ARITHMETIC
        order = {"kind": ord(x.dtype.kind), "itemsize": x.dtype.itemsize, "descending": int(descending)}
        lines = {"outer": math.prod(x.shape[:axis]), "inner": math.prod(x.shape[axis + 1 :])}
        return NativeCall(
            "argsort", "fd_argsort", ("x", "result"), order | lines | {"n": x.shape[axis], "count": count}
        )


argsort_p = Argsort("argsort")


def along(x: Value, positions: Value, axis: int) -> Value:
    """For each line along `axis`, the elements at that line's `positions`, which must be in range."""
    lines = (positions if i == axis else layout.iota(x.shape, i) for i in range(x.ndim))
    return indexing.gather_p(x, *lines)


def _precedes(x: Value, y: Value) -> Value:
    return (x < y) | ((y != y) & (x == x))


def search(table: Value, x: Value, *, right: bool) -> Value:
    """Where the real `x` would go in the sorted vector `table`: before its equals, or after with `right`."""
    table, x = arithmetic.stop_gradient(table), arithmetic.stop_gradient(x)
    if not isinstance(table, Tracer) and not isinstance(x, Tracer):
        return np.searchsorted(table, x, "right" if right else "left")
    # A bisection whose steps do not depend on the data, so it unrolls, fuses and batches.
    low, count = layout.full(x.shape, 0, dtypes.INT64), table.shape[0] + 1
    while count > 1:
        half = count // 2
        probe = indexing.gather_p(table, low + (half - 1))
        goes_after = ~_precedes(x, probe) if right else _precedes(probe, x)
        low = low + where(goes_after, constant(half, low), constant(0, low))
        count -= half
    return low
