"""`matrix_rank`, `pinv` and `lstsq`, which treat small singular values as zero."""

from __future__ import annotations

from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError
from fandhe.core.spec import Value
from fandhe.core.trace import Tracer
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arithmetic import reductions
from fandhe.numpy.arithmetic.matmul import matmul
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.linalg.factorisations import svd, thin_svd
from fandhe.numpy.linalg.matrix_operands import check_matrices, floating, matrices, result, right_hand_side
from fandhe.numpy.operands import as_array, promoted, value_of
from fandhe.primitives import layout
from fandhe.primitives.arithmetic import stop_gradient
from fandhe.primitives.elementwise import convert, where
from fandhe.primitives.linalg import matrices as m
from fandhe.primitives.linalg.eigenproblems import resolution
from fandhe.primitives.linalg.solve import pseudoinverse_p

__all__ = ["lstsq", "matrix_rank", "pinv"]


def _threshold(operation: str, tolerance: ArrayLike, s: Value) -> Array:
    """One tolerance, or one for each matrix, shaped to compare with the singular values `s`."""
    value = convert(value_of(operation, tolerance), s.dtype)
    layout.broadcast_shapes(operation, value.shape, s.shape[:-1])
    return Array(m.as_column(value))


def _above_cutoff(operation: str, s: Value, longer_side: int, rtol: ArrayLike) -> Array:
    """Which singular values count. By default, those above what rounding the elements could produce."""
    if rtol is None:
        rtol = longer_side * float(np.finfo(s.dtype).eps)
    return Array(s) > _threshold(operation, rtol, s) * Array(s)[..., :1]


def matrix_rank(
    A: ArrayLike, tol: ArrayLike = None, hermitian: bool = False, *, rtol: ArrayLike = None
) -> Array:
    """The number of singular values above `tol`, or above `rtol` times the largest.

    By default `rtol` is `max(M, N)` times the machine epsilon.

    >>> matrix_rank([[1, 2], [2, 4]])
    Array(1, dtype=int64)
    """
    if tol is not None and rtol is not None:
        raise ArgumentError("matrix_rank: tol and rtol are both set. Give one of them.")
    array = as_array("matrix_rank", A)
    if array.ndim < 2:
        return Array(convert(reductions.any(array)._value, dtypes.INT64))
    value = stop_gradient(floating(array._value)[0])
    s = svd(Array(value), compute_uv=False, hermitian=hermitian)._value
    if tol is None:
        return reductions.sum(_above_cutoff("matrix_rank", s, max(value.shape[-2:]), rtol), -1)
    return reductions.sum(Array(s) > _threshold("matrix_rank", tol, s), -1)


def _pseudoinverse(operation: str, a: Value, rtol: ArrayLike) -> tuple[Value, Value, Array]:
    """The pseudoinverse, the singular values, and which of them count."""
    if a.shape[-2] < a.shape[-1]:
        x, s, kept = _pseudoinverse(operation, m.dagger(a), rtol)
        return m.dagger(x), s, kept
    if rtol is not None:
        batch = layout.broadcast_shapes(operation, a.shape[:-2], value_of(operation, rtol).shape)
        a = layout.broadcast(a, (*batch, *a.shape[-2:]))
    u, s, v = thin_svd(a)
    kept = _above_cutoff(operation, s, a.shape[-2], rtol)
    weights = 1 / ew.where(kept | ew.isnan(Array(s)), Array(s), np.inf)
    from_factors = matmul(Array(v) * weights[..., None, :], Array(m.dagger(u)))._value
    x = pseudoinverse_p(a, stop_gradient(from_factors))
    # That rule assumes that the dropped singular values are zero. If they are not, differentiate the SVD.
    truncated = reductions.any(~kept & (Array(s) > Array(resolution(s))), -1)._value
    if isinstance(truncated, Tracer) or truncated.any():
        x = where(m.per_matrix(truncated), from_factors, x)
    return x, s, kept


def pinv(a: ArrayLike, rcond: ArrayLike = None, hermitian: bool = False, *, rtol: ArrayLike = None) -> Array:
    """The pseudoinverse. Singular values up to `rtol` (or `rcond`) times the largest count as zero.

    By default `rtol` is `max(M, N)` times the machine epsilon. `hermitian` reads only the lower triangle.

    >>> pinv([[2.0, 0.0], [0.0, 0.0]])
    Array([[0.5, 0. ],
           [0. , 0. ]], dtype=float64)
    """
    if rcond is not None and rtol is not None:
        raise ArgumentError("pinv: rcond and rtol mean the same. Give one of them.")
    value, dtype = matrices("pinv", a, square=hermitian)
    value = m.hermitian(value, lower=True) if hermitian else value
    return result(_pseudoinverse("pinv", value, rtol if rcond is None else rcond)[0], dtype)


@names_its_errors
def lstsq(a: ArrayLike, b: ArrayLike, rcond: Any = None) -> tuple[Array, Array, Array, Array]:
    """`(x, residuals, rank, singular values)`, where `x` is the shortest that minimises `norm(a @ x - b)`.

    `rcond` is as in `pinv`, and a negative one means the machine epsilon. `residuals` has the sum of squares
    for each column of `b` if `a` has more rows than columns, whatever its rank, and is otherwise empty.

    >>> lstsq([[1.0], [0.0]], [3.0, 2.0])[:2]
    (Array([3.], dtype=float64), Array([4.], dtype=float64))
    """
    matrix, given = promoted("lstsq", a, b)
    check_matrices("lstsq", matrix)
    matrix, dtype = floating(matrix)
    columns, batch = right_hand_side("lstsq", matrix, floating(given)[0])
    if rcond is not None:
        rcond = ew.where(ew.less(rcond, 0), float(np.finfo(matrix.dtype).eps), rcond)
    inverse, s, kept = _pseudoinverse("lstsq", matrix, rcond)
    x = matmul(Array(inverse), Array(columns))
    # A step of refinement, which is zero but for rounding, makes the residual as small as a solver's.
    fixed = [Array(stop_gradient(each)) for each in (inverse, matrix, columns, x._value)]
    x = x + fixed[0] @ (fixed[2] - fixed[1] @ fixed[3])
    if matrix.shape[-2] > matrix.shape[-1]:
        errors = Array(columns) - Array(matrix) @ x
        residuals = ew.real(reductions.sum(ew.conj(errors) * errors, -2))._value
    else:
        residuals = np.zeros((*batch, 0), s.dtype)
    solution = result((x[..., 0] if given.ndim == 1 else x)._value, dtype)
    return solution, result(residuals, dtype), reductions.sum(kept, -1), result(s, dtype)
