"""Norms and products of vectors."""

from __future__ import annotations

import math
import numbers

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import Shape, Value, describe
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arithmetic import reductions
from fandhe.numpy.linalg.matrix_operands import floating, result
from fandhe.numpy.memory_order import with_axis_order
from fandhe.numpy.operands import Axes, normalize_axes, normalize_axis, promoted, value_of, working_dtype
from fandhe.primitives import arithmetic, concatenation, layout
from fandhe.primitives.elementwise import convert
from fandhe.primitives.indexing import cut
from fandhe.primitives.layout import keep_axes, reduced_shape
from fandhe.primitives.linalg.norm import norm_p


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The cross products of the 3-vectors along `axis`. The other axes broadcast.

    >>> cross([1, 0, 0], [0, 1, 0])
    Array([0, 0, 1], dtype=int64)
    """
    a, b = promoted("cross", x1, x2)
    axes = [normalize_axis("cross", axis, x.ndim) for x in (a, b)]
    if (a.shape[axes[0]], b.shape[axes[1]]) != (3, 3):
        raise ShapeError(f"cross: {describe(a)} and {describe(b)} must both have size 3 along axis {axis}.")
    u, v = (
        [Array(cut(convert(x, working_dtype(x.dtype)), along, i)) for i in range(3)]
        for x, along in zip((a, b), axes, strict=True)
    )
    rank = len(layout.broadcast_shapes("cross", u[0].shape, v[0].shape)) + 1
    parts = [(u[i] * v[j] - u[j] * v[i])._value for i, j in ((1, 2), (2, 0), (0, 1))]
    along = axis % rank
    result = Array(convert(concatenation.stack(parts, along), a.dtype))
    return with_axis_order(result, (*(i for i in range(rank) if i != along), along))


def _euclidean(x: Value, axes: Shape) -> Value:
    if x.dtype.kind == "c":
        # Through `abs`, an element that is zero would lose its second derivative.
        parts = [convert(x, dtypes.real_dtype(x.dtype)), arithmetic.imag(x)]
        x, axes = concatenation.stack(parts, x.ndim), (*axes, x.ndim)
    return norm_p(x, axes=axes) if axes else arithmetic.absolute(x)


def _power_norm(x: Array, axes: Shape, p: float) -> Array:
    sizes = ew.abs(x)
    extreme = (reductions.max if p > 0 else reductions.min)(sizes, axes, keepdims=True)
    if math.isinf(p):
        return extreme
    # Dividing by the element that dominates keeps the powers in range. The norm does not depend on it.
    unit = Array(arithmetic.stop_gradient(extreme._value))
    usable = (unit > 0) & (unit < math.inf)
    unit = ew.where(usable, unit, 1)
    if p % 2:
        powers = (sizes / unit) ** p
    elif x.dtype.kind == "c":
        powers = ((ew.real(x) / unit) ** 2 + (ew.imag(x) / unit) ** 2) ** (p / 2)
    else:
        powers = (x / unit) ** p
    return reductions.sum(powers, axes, keepdims=True) ** (1 / p) * unit


def norm_along(operation: str, x: Value, axes: Shape, order: float | str) -> Value:
    """The vector norm of a floating-point value over sorted `axes`, which are dropped."""
    if not isinstance(order, numbers.Real) or math.isnan(order):
        raise ArgumentError(f"{operation}: ord must be a number or infinity for vectors, not {order!r}.")
    real, shape = dtypes.real_dtype(x.dtype), reduced_shape(x.shape, axes)
    if order == 2:
        return _euclidean(x, axes)
    if order == 0:
        return reductions.sum(Array(x) != 0, axes, real)._value
    if order == 1:
        return reductions.sum(ew.abs(Array(x)), axes)._value
    if not math.prod(x.shape[axis] for axis in axes):
        return layout.full(shape, 0 if order > 0 else math.inf, real).copy()
    return layout.reshape(_power_norm(Array(x), axes, float(order))._value, shape)


def vector_norm(x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Array:
    """`sum(abs(x) ** ord) ** (1 / ord)` along `axis`: by default, over all elements.

    `ord` may be `inf` or `-inf` for the largest or smallest magnitude, or 0 to count what is not zero.
    Nothing overflows or underflows unless the result does, and the gradient at the origin is 0.

    >>> vector_norm([3e200, 4e200]) / 1e200
    Array(5., dtype=float64)
    """
    value, dtype = floating(value_of("vector_norm", x))
    axes = tuple(sorted(normalize_axes("vector_norm", axis, value.ndim)))
    out = norm_along("vector_norm", value, axes, ord)
    return result(keep_axes(out, value.shape, axes) if keepdims else out, dtype)
