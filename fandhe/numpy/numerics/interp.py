"""Piecewise linear interpolation."""

from __future__ import annotations

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import FLOAT64
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import describe
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arrays import creation, manipulation
from fandhe.numpy.indexing import sorting
from fandhe.numpy.operands import as_array, ordered, value_of
from fandhe.numpy.rearranging import joining
from fandhe.primitives import indexing
from fandhe.primitives.checks import require
from fandhe.primitives.elementwise import chain, convert
from fandhe.primitives.sort import search

__all__ = ["interp"]


def _periodic(x: Array, knots: Array, heights: Array, period: ArrayLike) -> tuple[Array, Array, Array]:
    """The points moved into one period, with a knot from each neighbouring period."""
    length = ew.abs(period)
    require("interp", (length != 0)._value, "period must not be 0.")
    order = sorting.argsort(knots % length)
    knots, heights = (knots % length)[order], heights[order]
    knots = joining.concat([knots[-1:] - length, knots, knots[:1] + length])
    return x % length, knots, joining.concat([heights[-1:], heights, heights[:1]])


def _interpolate(x: Array, knots: Array, heights: Array) -> Array:
    """The line through the segment that holds `x`, or the nearest one."""
    if knots.size == 1:
        return manipulation.broadcast_to(heights[0], x.shape)
    place = search(knots[1:-1]._value, x._value, right=True)
    x0, x1, y0, y1 = (Array(indexing.gather_p(y._value, place + i)) for y in (knots, heights) for i in (0, 1))
    slope = (y1 - y0) / ew.where(x1 == x0, 1, x1 - x0)
    # Start from a finite end, or from the knot that `x` is on, so that the result is exact at the knots.
    from_end = (x == x1) | (ew.isinf(y0) & (x != x0))
    run = creation.astype(x - ew.where(from_end, x1, x0), slope.dtype, copy=False)
    line = ew.where(from_end, y1, y0) + Array(chain(slope._value, run._value))
    return ew.where(ew.isinf(y0) & (y0 == y1), y0, line)


def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike = None,
    right: ArrayLike = None,
    period: ArrayLike = None,
) -> Array:
    """The piecewise linear function through the points `(xp, fp)` at `x`, in double precision.

    `xp` must not decrease, unless there is a `period`. At a knot the slope is that of the segment after it.

    >>> interp([0.5, 9.0], [0, 1], [10, 20])
    Array([15., 20.], dtype=float64)
    """
    at, knots = (Array(convert(ordered("interp", value_of("interp", each)), FLOAT64)) for each in (x, xp))
    heights = as_array("interp", fp)
    if knots.ndim != 1 or knots.shape != heights.shape or not knots.size:
        raise ShapeError(
            f"interp: xp {describe(knots)} and fp {describe(heights)} must be vectors of one length, not 0."
        )
    heights = creation.astype(heights, dtypes.promote(heights.dtype, FLOAT64), copy=False)
    if period is not None:
        if left is not None or right is not None:
            raise ArgumentError("interp: left and right have no meaning with a period. Leave them out.")
        at, knots, heights = _periodic(at, knots, heights, period)
    rises = ~(knots[1:] < knots[:-1])
    require("interp", rises._value, "xp must not decrease. Sort the points with xp.argsort.")
    out = ew.where(at < knots[0], heights[0] if left is None else left, _interpolate(at, knots, heights))
    return ew.where(at > knots[-1], heights[-1] if right is None else right, out)
