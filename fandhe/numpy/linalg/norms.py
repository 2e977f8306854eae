"""Norms of vectors and of matrices, and condition numbers."""

from __future__ import annotations

import math
import numbers

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import Shape, Value, describe
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arithmetic import reductions
from fandhe.numpy.linalg.factorisations import singular_values
from fandhe.numpy.linalg.matrix_operands import check_matrices, floating, matrices, result
from fandhe.numpy.linalg.systems import slogdet
from fandhe.numpy.operands import Axes, check_choice, normalize_axes, value_of
from fandhe.numpy.ragged import reductions as ragged
from fandhe.numpy.ragged.elementwise import RAGGED
from fandhe.primitives import arithmetic, concatenation, layout, reduction
from fandhe.primitives.elementwise import convert, where
from fandhe.primitives.linalg import matrices as m
from fandhe.primitives.linalg.norm import norm_p
from fandhe.primitives.linalg.solve import solve

__all__ = ["cond", "matrix_norm", "norm", "vector_norm"]

Order = float | str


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
    real, shape = dtypes.real_dtype(x.dtype), layout.reduced_shape(x.shape, axes)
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
    if type(x) in RAGGED:
        return ragged.norm("vector_norm", x, ord, axis, keepdims)
    value, dtype = floating(value_of("vector_norm", x))
    axes = tuple(sorted(normalize_axes("vector_norm", axis, value.ndim)))
    out = norm_along("vector_norm", value, axes, ord)
    return result(layout.keep_axes(out, value.shape, axes) if keepdims else out, dtype)


def _matrix_norm(operation: str, x: Value, order: Order) -> Value:
    """Over the last two axes."""
    check_choice(operation, "ord", order, ("fro", "f", "nuc", 1, -1, 2, -2, math.inf, -math.inf))
    # A row or a column has one singular value, which is its length.
    if order in ("fro", "f") or (order in ("nuc", 2, -2) and min(x.shape[-2:]) == 1):
        return norm_along(operation, x, (x.ndim - 2, x.ndim - 1), 2)
    if order in ("nuc", 2, -2):
        sizes = singular_values(x)
        # A singular value of zero is a kink like that of `abs`, so it too gets the slope 0.
        sizes = m.masked(sizes != 0, sizes)
    else:
        sizes = norm_along(operation, x, (x.ndim - 2 if order in (1, -1) else x.ndim - 1,), 1)
    if isinstance(order, str) or (order > 0 and not sizes.shape[-1]):
        return reduction.total(sizes, (sizes.ndim - 1,))
    if not sizes.shape[-1]:
        raise ShapeError(f"{operation}: {describe(x)} is empty, so it has no norm of order {order}.")
    return (reductions.max if order > 0 else reductions.min)(Array(sizes), -1)._value


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Order = "fro") -> Array:
    """A norm of each matrix: by default the Frobenius norm, the root of the sum of squares.

    `ord` may be "nuc" for the sum of the singular values, 2 for the largest, 1 for the largest sum of a
    column's magnitudes, or `inf` for that of a row's. A negative `ord` takes the smallest instead.

    >>> matrix_norm([[1.0, -2.0], [3.0, 4.0]], ord=1)
    Array(6., dtype=float64)
    """
    value, dtype = matrices("matrix_norm", x)
    out = _matrix_norm("matrix_norm", value, ord)
    return result(m.per_matrix(out) if keepdims else out, dtype)


def norm(x: ArrayLike, ord: Order | None = None, axis: Axes = None, keepdims: bool = False) -> Array:
    """`vector_norm` along one axis or `matrix_norm` along two, as in NumPy.

    With neither `ord` nor `axis` it is the Euclidean norm of all the elements.

    >>> norm([[3.0, 4.0], [5.0, 12.0]], axis=1)
    Array([ 5., 13.], dtype=float64)
    """
    if type(x) in RAGGED:
        rank = len(normalize_axes("norm", axis, x.ndim))
        if ord is None or (rank == 2 if ord == "fro" else rank == 1 and not isinstance(ord, str)):
            return ragged.norm("norm", x, 2 if ord in (None, "fro") else ord, axis, keepdims)
    value, dtype = floating(value_of("norm", x))
    axes = normalize_axes("norm", axis, value.ndim)
    ordered: Shape = tuple(sorted(axes))
    if len(axes) == 1 or (axis is None and ord is None):
        out = norm_along("norm", value, ordered, 2 if ord is None else ord)
    elif len(axes) == 2:
        moved = layout.transpose(value, (*(i for i in range(value.ndim) if i not in axes), *axes))
        out = _matrix_norm("norm", moved, "fro" if ord is None else ord)
    else:
        raise ShapeError(
            f"norm: {describe(value)} with axis={axis} is neither vectors nor matrices. Name one or two "
            "axes, or use vector_norm."
        )
    return result(layout.keep_axes(out, value.shape, ordered) if keepdims else out, dtype)


def cond(x: ArrayLike, p: Order | None = None) -> Array:
    """The condition number in the matrix norm of order `p`: by default 2. It is `inf` if `x` is singular.

    >>> cond([[4.0, 0.0], [0.0, 0.5]])
    Array(8., dtype=float64)
    """
    value, dtype = matrices("cond", x)
    if 0 in value.shape[-2:]:
        raise ShapeError(f"cond: {describe(value)} is empty, so it has no condition number.")
    if p in (None, 2, -2):
        s = Array(singular_values(value))
        top, bottom = (s[..., -1], s[..., 0]) if p == -2 else (s[..., 0], s[..., -1])
        ratio = ew.where(s[..., 0] == 0, 1, top) / bottom
    else:
        check_matrices("cond", value, square=True)
        flat = slogdet(Array(arithmetic.stop_gradient(value))).sign == 0
        regular = where(m.per_matrix(flat._value), m.identity(value), value)
        both = (regular, solve(regular, m.identity(value)))
        ratio = ew.multiply(*(Array(_matrix_norm("cond", each, p)) for each in both))
        ratio = ew.where(flat, math.inf, ratio)
    singular = ew.isnan(ratio) & ~reductions.any(ew.isnan(Array(value)), (-2, -1))
    return result(ew.where(singular, math.inf, ratio)._value, dtypes.real_dtype(dtype))
