"""Norms of matrices, and NumPy's `norm`, which covers vectors too."""

from __future__ import annotations

import math

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.spec import Shape, Value, describe
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arithmetic import reductions
from fandhe.numpy.linalg.factorisations import singular_values
from fandhe.numpy.linalg.matrix_operands import check_matrices, floating, matrices, result
from fandhe.numpy.linalg.systems import slogdet
from fandhe.numpy.linalg.vectors import norm_along
from fandhe.numpy.operands import Axes, check_choice, normalize_axes, value_of
from fandhe.primitives import layout
from fandhe.primitives.arithmetic import stop_gradient
from fandhe.primitives.elementwise import where
from fandhe.primitives.layout import keep_axes
from fandhe.primitives.linalg import matrices as m
from fandhe.primitives.linalg.solve import solve
from fandhe.primitives.reduction import total

Order = float | str


def _matrix_norm(operation: str, x: Value, order: Order) -> Value:
    """Over the last two axes."""
    check_choice(operation, "ord", order, ("fro", "f", "nuc", 1, -1, 2, -2, math.inf, -math.inf))
    if order in ("fro", "f"):
        return norm_along(operation, x, (x.ndim - 2, x.ndim - 1), 2)
    if order in ("nuc", 2, -2):
        sizes = singular_values(x)
        # A singular value of zero is a kink like that of `abs`, so it too gets the slope 0.
        sizes = m.masked(sizes != 0, sizes)
    else:
        sizes = norm_along(operation, x, (x.ndim - 2 if order in (1, -1) else x.ndim - 1,), 1)
    if isinstance(order, str) or (order > 0 and not sizes.shape[-1]):
        return total(sizes, (sizes.ndim - 1,))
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
    return result(keep_axes(out, value.shape, ordered) if keepdims else out, dtype)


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
        flat = slogdet(Array(stop_gradient(value))).sign == 0
        regular = where(m.per_matrix(flat._value), m.identity(value), value)
        both = (regular, solve(regular, m.identity(value)))
        ratio = ew.multiply(*(Array(_matrix_norm("cond", each, p)) for each in both))
        ratio = ew.where(flat, math.inf, ratio)
    singular = ew.isnan(ratio) & ~reductions.any(ew.isnan(Array(value)), (-2, -1))
    return result(ew.where(singular, math.inf, ratio)._value, dtypes.real_dtype(dtype))
