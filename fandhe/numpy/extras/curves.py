"""Functions of sampled curves: polynomials, interpolation, integration and convolution."""

from __future__ import annotations

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import FLOAT64
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import Value, describe
from fandhe.numpy import creation, manipulation, reductions, sorting
from fandhe.numpy import elementwise as ew
from fandhe.numpy.operands import (
    as_array,
    as_operand,
    check_choice,
    common_dtype,
    inexact_dtype,
    normalize_axis,
    ordered,
    promoted,
    value_of,
    working_dtype,
)
from fandhe.primitives import (
    convolution,
    indexing,
    layout,
    ordering,
)
from fandhe.primitives.checks import require
from fandhe.primitives.elementwise import chain, convert

# How many products a convolution may hold at once.
_BLOCK = 1 << 23


def polyval(p: ArrayLike, x: ArrayLike) -> Array:
    """The polynomial with coefficients `p`, highest power first, at `x`.

    >>> polyval([1, 0, -1], 3)
    Array(8, dtype=int64)
    """
    coefficients, at = promoted("polyval", p, x)
    if not coefficients.shape:
        raise ShapeError(f"polyval: the coefficients {describe(coefficients)} need an axis. Pass a list.")
    shape = layout.broadcast_shapes("polyval", coefficients.shape[1:], at.shape)
    terms = list(Array(convert(coefficients, working_dtype(at.dtype))))
    point = Array(convert(at, working_dtype(at.dtype)))
    total = terms[0] if terms else creation.zeros_like(point)
    for term in terms[1:]:
        total = total * point + term
    return creation.full(shape, total, at.dtype) if len(terms) < 2 else Array(convert(total._value, at.dtype))


def _periodic(x: Array, knots: Array, heights: Array, period: ArrayLike) -> tuple[Array, Array, Array]:
    """The points moved into one period, with a knot from each neighbouring period."""
    length = ew.abs(period)
    require("interp", (length != 0)._value, "period must not be 0.")
    order = sorting.argsort(knots % length)
    knots, heights = (knots % length)[order], heights[order]
    knots = manipulation.concat([knots[-1:] - length, knots, knots[:1] + length])
    return x % length, knots, manipulation.concat([heights[-1:], heights, heights[:1]])


def _between(x: Array, knots: Array, heights: Array) -> Array:
    """The line through the segment that holds `x`, or the nearest one."""
    if knots.size == 1:
        return manipulation.broadcast_to(heights[0], x.shape)
    place = ordering.search(knots[1:-1]._value, x._value, right=True)
    x0, x1, y0, y1 = (Array(indexing.gather_p(y._value, place + i)) for y in (knots, heights) for i in (0, 1))
    slope = (y1 - y0) / ew.where(x1 == x0, 1, x1 - x0)
    # Measuring from a finite end, and from the last knot when on it, gives the knots their own heights.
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
    require(
        "interp", (~(knots[1:] < knots[:-1]))._value, "xp must not decrease. Sort the points with xp.argsort."
    )
    out = ew.where(at < knots[0], heights[0] if left is None else left, _between(at, knots, heights))
    return ew.where(at > knots[-1], heights[-1] if right is None else right, out)


def trapezoid(y: ArrayLike, x: ArrayLike = None, dx: ArrayLike = 1.0, axis: int = -1) -> Array:
    """The integral along `axis` by the trapezoidal rule, of samples at the points `x`, or `dx` apart."""
    heights = as_array("trapezoid", y)
    axis = normalize_axis("trapezoid", axis, heights.ndim) - heights.ndim
    later, earlier = ((..., part, *[slice(None)] * (-1 - axis)) for part in (slice(1, None), slice(-1)))
    if x is not None:
        points = given = as_array("trapezoid", x)
        if points.ndim == 1:
            points = points[(..., *[None] * (-1 - axis))]
        if points.ndim < -axis or points.shape[axis] != heights.shape[axis]:
            raise ShapeError(
                f"trapezoid: x {describe(given)} and y {describe(heights)} differ along axis {axis}."
            )
        dx = points[later] - points[earlier]
    if not dtypes.is_inexact(heights.dtype):
        heights = creation.astype(heights, inexact_dtype(common_dtype(heights, as_operand("trapezoid", dx))))
    return reductions.sum((heights[later] / 2 + heights[earlier] / 2) * dx, axis)


def _full_convolution(signal: Value, kernel: Value) -> Value:
    operands = (layout.reshape(each, (1, 1, each.size)) for each in (kernel, signal))
    size = (signal.size + kernel.size - 1,)
    out = convolution.conv_input_p(
        *operands, size=size, groups=1, zero_wins=False, stride=(1,), padding=(0,), dilation=(1,)
    )
    return layout.reshape(out, size)


def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Array:
    """The convolution of two vectors: all of it, its middle ("same"), or where they overlap fully ("valid").

    >>> convolve([1, 2, 3], [1, 1])
    Array([1, 3, 5, 3], dtype=int64)
    """
    check_choice("convolve", "mode", mode, ("full", "same", "valid"))
    values = promoted("convolve", as_array("convolve", a), as_array("convolve", v))
    for value in values:
        if value.ndim > 1 or not value.size:
            raise ShapeError(
                f"convolve: needs vectors that are not empty, not {describe(value)}. Use fd.vmap for a batch."
            )
    dtype = values[0].dtype
    kernel, signal = sorted(
        (layout.reshape(convert(x, working_dtype(dtype)), (x.size,)) for x in values), key=lambda x: x.size
    )
    n, m = signal.size, kernel.size
    out, step = layout.full((n + m - 1,), 0, signal.dtype), max(_BLOCK // n, 16)
    for start in range(0, m, step):
        part = _full_convolution(signal, indexing.cut(kernel, 0, range(m)[start : start + step]))
        out = (
            part
            if m <= step
            else indexing.update_p(out, part, window=(range(start, start + part.size),), add=True)
        )
    start, count = {"full": (0, n + m - 1), "same": ((m - 1) // 2, n), "valid": (m - 1, n - m + 1)}[mode]
    return Array(convert(indexing.cut(out, 0, range(start, start + count)), dtype))
