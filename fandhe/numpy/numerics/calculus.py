"""Functions of sampled data: finite differences, quadrature, interpolation and phase unwrapping."""

from __future__ import annotations

import math
from typing import Any

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import describe
from fandhe.numpy import operands
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arithmetic import reductions
from fandhe.numpy.arrays import creation, datatypes, manipulation
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.indexing import sorting
from fandhe.numpy.operands import Axes, as_array, common_dtype, inexact_dtype, normalize_axis
from fandhe.numpy.ragged.elementwise import any_ragged
from fandhe.numpy.rearranging import joining
from fandhe.primitives import checks, indexing
from fandhe.primitives.arithmetic import stop_gradient
from fandhe.primitives.elementwise import chain, convert
from fandhe.primitives.indexing import cut
from fandhe.primitives.sort import search

__all__ = ["diff", "ediff1d", "gradient", "interp", "trapezoid", "unwrap"]


@names_its_errors
def diff(
    a: ArrayLike, n: int = 1, axis: int = -1, prepend: ArrayLike = None, append: ArrayLike = None
) -> Array:
    """Differences of neighbours along `axis`, taken `n` times, after joining `prepend` and `append` on.

    >>> diff([1, 4, 9], prepend=0)
    Array([1, 3, 5], dtype=int64)
    """
    array = as_array("diff", a)
    axis = normalize_axis("diff", axis, array.ndim)
    if n < 0:
        raise ArgumentError(f"diff: the order n must not be negative, but is {n}.")
    if n and (prepend is not None or append is not None):
        edge = (*array.shape[:axis], 1, *array.shape[axis + 1 :])
        parts = [as_array("diff", part) for part in (prepend, array, append) if part is not None]
        array = joining.concat([p if p.ndim else manipulation.broadcast_to(p, edge) for p in parts], axis)
    for _ in range(n):
        if any_ragged(array):
            later, earlier = (array[(*[slice(None)] * axis, part)] for part in (slice(1, None), slice(-1)))
        else:
            positions = range(array.shape[axis])
            later, earlier = (
                Array(cut(array._value, axis, part)) for part in (positions[1:], positions[:-1])
            )
        array = later != earlier if array.dtype.kind == "b" else later - earlier
    return array


@names_its_errors
def ediff1d(ary: ArrayLike, to_end: ArrayLike = None, to_begin: ArrayLike = None) -> Array:
    """`diff` of the flattened array, with `to_begin` and `to_end` joined on afterwards.

    >>> ediff1d([1, 4, 9], to_begin=0)
    Array([0, 3, 5], dtype=int64)
    """
    flat = manipulation.ravel(as_array("ediff1d", ary))
    parts = [manipulation.ravel(x) for x in (to_begin, flat[1:] - flat[:-1], to_end) if x is not None]
    for part in parts:
        datatypes.check_casting("ediff1d", part, flat.dtype, "same_kind")
    return joining.concat([creation.astype(part, flat.dtype) for part in parts])


@names_its_errors
def unwrap(
    p: ArrayLike, discont: ArrayLike = None, axis: int = -1, *, period: ArrayLike = 2 * math.pi
) -> Array:
    """`p` with multiples of `period` added, to remove jumps of more than `discont` or half the period.

    >>> unwrap([0, 350, 10], period=360)
    Array([  0, -10,  10], dtype=int64)
    """
    array, period = as_array("unwrap", p), operands.as_operand("unwrap", period)
    dtype = common_dtype(array, period)
    steps = creation.astype(diff(array, axis=axis), dtype)
    half = period / 2 if dtypes.is_inexact(dtype) else period // 2
    # The correction is a whole number of periods, so it has no derivative in `p`.
    steps = Array(stop_gradient(steps._value))
    wrapped = (steps + half) % period - half
    wrapped = ew.where((wrapped == -half) & (steps > 0) & (2 * half == period), half, wrapped)
    corrections = ew.where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    result = creation.array(array, dtype)
    result[(*[slice(None)] * (axis % array.ndim), slice(1, None))] += corrections.cumsum(axis, dtype)
    return result


def coordinate_diff(points: Array, axis: int = -1) -> Array:
    """`diff` of coordinates. Integers are subtracted in int64, where small or unsigned ones do not wrap."""
    wide = points if dtypes.is_inexact(points.dtype) else creation.astype(points, dtypes.INT64)
    return diff(wide, axis=axis)


def _gradient_along_last(f: Array, spacing: Array, edge_order: int) -> Array:
    """`gradient` along the last axis, from divided differences."""
    count = f.shape[-1]
    if count <= edge_order or spacing.shape not in ((), (count,)):
        raise ShapeError(
            f"gradient: an axis needs more than {edge_order} points, and a spacing or their coordinates. "
            f"This one has {count}, and {describe(spacing)}."
        )
    steps = creation.astype(coordinate_diff(spacing) if spacing.ndim else spacing, dtypes.real_dtype(f.dtype))
    first = diff(f) / steps
    if spacing.ndim:
        before, after = steps[:-1], steps[1:]
        inner = (first[..., :-1] * after + first[..., 1:] * before) / (before + after)
    else:
        # The middle sample has no weight here, so a NaN or a spike in it must not show.
        inner = (f[..., 2:] - f[..., :-2]) / (2 * steps)
    start, end = first[..., :1], first[..., -1:]
    if edge_order == 2:
        start, end = 2 * start - inner[..., :1], 2 * end - inner[..., -1:]
    return joining.concat([start, inner, end], -1)


@names_its_errors
def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Axes = None, edge_order: int = 1) -> Any:
    """Finite differences of samples along `axis`: an array for one axis, and a tuple for several.

    `varargs` are the spacings or the coordinates: one spacing for all axes, or one entry for each.

    >>> gradient([0.0, 1.0, 4.0], 0.5)
    Array([2., 4., 6.], dtype=float64)
    """
    operands.check_choice("gradient", "edge_order", edge_order, (1, 2))
    array = creation.as_inexact("gradient", f)
    axes = operands.normalize_axes("gradient", axis, array.ndim)
    spacings = [as_array("gradient", each) for each in varargs or (1.0,)]
    if len(spacings) == 1 and not spacings[0].ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise ArgumentError(f"gradient: there are {len(spacings)} spacings for {len(axes)} axes.")
    found = []
    for i, spacing in zip(axes, spacings, strict=True):
        slopes = _gradient_along_last(manipulation.moveaxis(array, i, -1), spacing, edge_order)
        found.append(creation.copy(manipulation.moveaxis(slopes, -1, i)))
    return found[0] if len(found) == 1 else tuple(found)


@names_its_errors
def trapezoid(y: ArrayLike, x: ArrayLike = None, dx: ArrayLike = 1.0, axis: int = -1) -> Array:
    """The integral along `axis` by the trapezoidal rule, of samples at the points `x`, or `dx` apart.

    >>> trapezoid([0, 2, 2], dx=0.5)
    Array(1.5, dtype=float64)
    """
    heights = as_array("trapezoid", y)
    axis = normalize_axis("trapezoid", axis, heights.ndim) - heights.ndim
    later, earlier = ((..., part, *[slice(None)] * (-1 - axis)) for part in (slice(1, None), slice(-1)))
    if x is not None:
        points = given = as_array("trapezoid", x)
        if points.ndim == 1:
            points = points[(..., *[None] * (-1 - axis))]
        if points.ndim < -axis or not (any_ragged(x, y) or points.shape[axis] == heights.shape[axis]):
            raise ShapeError(
                f"trapezoid: x {describe(given)} and y {describe(heights)} differ along axis {axis}."
            )
        dtype = inexact_dtype(common_dtype(heights, points))
        dx = creation.astype(coordinate_diff(points, axis), dtype, copy=False)
    if not dtypes.is_inexact(heights.dtype):
        heights = creation.astype(
            heights, inexact_dtype(common_dtype(heights, operands.as_operand("trapezoid", dx)))
        )
    return reductions.sum((heights[later] / 2 + heights[earlier] / 2) * dx, axis)


def _periodic(x: Array, knots: Array, heights: Array, period: ArrayLike) -> tuple[Array, Array, Array]:
    """The points moved into one period, with a knot from each neighbouring period."""
    length = ew.abs(period)
    checks.require("interp", (length != 0)._value, "period must not be 0.")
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
    for each in (x, knots):
        checks.mark_kink("interp", each._value, lambda: (x == x0)._value)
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
    at, knots = (
        Array(convert(operands.ordered("interp", operands.value_of("interp", each)), dtypes.FLOAT64))
        for each in (x, xp)
    )
    heights = as_array("interp", fp)
    if knots.ndim != 1 or knots.shape != heights.shape or not knots.size:
        raise ShapeError(
            f"interp: xp {describe(knots)} and fp {describe(heights)} must be vectors of one length, not 0."
        )
    heights = creation.astype(heights, dtypes.promote(heights.dtype, dtypes.FLOAT64), copy=False)
    if period is not None:
        if left is not None or right is not None:
            raise ArgumentError("interp: left and right have no meaning with a period. Leave them out.")
        at, knots, heights = _periodic(at, knots, heights, period)
    rises = ~(knots[1:] < knots[:-1])
    checks.require("interp", rises._value, "xp must not decrease. Sort the points with xp.argsort.")
    out = ew.where(at < knots[0], heights[0] if left is None else left, _interpolate(at, knots, heights))
    return ew.where(at > knots[-1], heights[-1] if right is None else right, out)
