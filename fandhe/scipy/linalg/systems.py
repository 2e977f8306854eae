"""Dense linear systems, inverses and least squares."""

from __future__ import annotations

from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError
from fandhe.numpy import linalg
from fandhe.numpy.compaction import is_known_true
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.linalg.matrix_operands import check_matrices
from fandhe.numpy.operands import check_choice
from fandhe.scipy.linalg.banded import Band
from fandhe.scipy.linalg.operands import arrays, dagger, hermitian, identity, in_double, matrices
from fandhe.scipy.release import is_before
from fandhe.transforms.stop_gradient import stop_gradient

__all__ = ["cho_solve", "det", "inv", "lstsq", "norm", "pinv", "pinvh", "solve", "solve_triangular"]

_STRUCTURES: dict[str | None, str] = {
    name: names[0]
    for names in (
        *(("gen", "general", "banded", None), ("sym", "symmetric"), ("her", "hermitian")),
        *(("pos", "positive definite"), ("diagonal",), ("tridiagonal",)),
        *(("upper triangular",), ("lower triangular",)),
    )
    for name in names
}


def _from_cholesky(factor: Array, lower: bool, b: Array) -> Array:
    left = factor if lower else dagger(factor)
    half = linalg.solve_triangular(left, b[:, None] if b.ndim == 1 else b, lower=True)
    x = linalg.solve_triangular(left, half, "C", lower=True)
    return xp.squeeze(x, -1) if b.ndim == 1 else x


def _solve(operation: str, a: Array, b: Array, assume_a: str | None, lower: bool, transposed: bool) -> Array:
    check_choice(operation, "assume_a", assume_a, _STRUCTURES)
    check_matrices(operation, a._value, square=True)
    structure = _STRUCTURES[assume_a]
    lower = structure.startswith("lower") if structure.endswith("triangular") else bool(lower)
    if transposed:
        a, lower = a.mT, not lower
    if structure.endswith("triangular"):
        return linalg.solve_triangular(a, b, lower=lower)
    if structure == "pos":
        return _from_cholesky(linalg.cholesky(a, upper=not lower), lower, b)
    if structure.endswith("diagonal"):
        width, n = int(structure == "tridiagonal"), a.shape[-1]
        rows = np.clip(np.arange(n) + np.arange(-width, width + 1)[:, None], 0, n - 1)
        x: Array = Band(width, width).solver(operation, a[..., rows, np.arange(n)])(b)
        return x
    if structure == "sym":
        below = np.tri(a.shape[-1], dtype=bool)
        a = xp.where(below if lower else below.T, a, a.mT)
    return linalg.solve(hermitian(a, lower) if structure == "her" else a, b)


def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Array:
    """The `x` with `a @ x == b`, or with `a.T @ x == b` if `transposed`.

    Only the elements that `assume_a` and `lower` name are read, so the gradient is zero in the others. With
    None or "banded" all are. An ill-conditioned matrix gives no warning.

    >>> solve([[4.0, 2.0], [0.0, 10.0]], [6.0, 12.0], assume_a="pos")
    Array([1., 1.], dtype=float64)
    """
    matrix, sides = arrays("solve", a, b, finite=check_finite)
    matrix, sides = xp.atleast_2d(matrix), xp.atleast_1d(sides)
    if matrix.shape == (1, 1) and sides.ndim == 1:
        return _solve("solve", matrix, sides[None], assume_a, lower, transposed)[0]
    return _solve("solve", matrix, sides, assume_a, lower, transposed)


def inv(
    a: ArrayLike,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Array:
    """The inverse. `assume_a` and `lower` are as in `solve`."""
    (matrix,) = matrices("inv", a, finite=check_finite)
    if assume_a is None:
        return linalg.inv(matrix)
    return _solve("inv", matrix, identity(matrix), assume_a, lower, False)


def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """`solve` for the upper or `lower` triangle of `a`. `trans` of "T" or "C" transposes it."""
    matrix, sides = arrays("solve_triangular", a, b, finite=check_finite)
    return linalg.solve_triangular(matrix, sides, trans, lower, unit_diagonal)


@names_its_errors
def cho_solve(
    c_and_lower: tuple[ArrayLike, Any], b: ArrayLike, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    """The `x` with `a @ x == b`, from `cho_factor(a)`."""
    factor, sides = arrays("cho_solve", c_and_lower[0], b, finite=check_finite)
    check_matrices("cho_solve", factor._value, square=True)
    lower = c_and_lower[1]
    if isinstance(lower, int):
        return _from_cholesky(factor, bool(lower), sides)
    # The flag has an element for each matrix, or has passed through a transform.
    return _from_cholesky(xp.where(xp.asarray(lower)[..., None, None], factor, dagger(factor)), True, sides)


def det(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The determinant, in double precision."""
    return linalg.det(in_double(*matrices("det", a, finite=check_finite)))


def norm(
    a: ArrayLike, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Array:
    """The norm of a vector or a matrix, as in `numpy.linalg.norm`."""
    return linalg.norm(arrays("norm", a, finite=check_finite)[0], ord, axis, keepdims)


def lstsq(
    a: ArrayLike,
    b: ArrayLike,
    cond: ArrayLike = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> tuple[Array, Array, Array, Array | None]:
    """`(x, residues, rank, singular values)`, where `x` is the shortest that minimises `norm(a @ x - b)`.

    Every driver finds the rank from the SVD. A tall matrix without full rank has NaN for residues. With a
    SciPy before 1.18 it has none, or under `jit` and `vmap` the true ones.
    """
    check_choice("lstsq", "lapack_driver", lapack_driver, (None, "gelsd", "gelsy", "gelss"))
    matrix, sides = arrays("lstsq", a, b, finite=check_finite)
    x, residues, rank, s = linalg.lstsq(matrix, sides, -1.0 if cond is None else cond)
    is_deficient, is_older = rank < matrix.shape[-1], is_before(1, 18)
    if residues.size and not is_older:
        residues = xp.astype(xp.where(is_deficient[..., None], np.nan, residues), x.dtype)
    if lapack_driver == "gelsy" or not residues.size or (is_older and is_known_true(is_deficient)):
        residues = xp.zeros((*rank.shape, 0), x.dtype)
    elif sides.ndim == 1:
        residues = xp.sum(residues, axis=-1)
    return x, residues, rank, None if lapack_driver == "gelsy" else s


def _pseudoinverse(operation: str, a: Array, atol: Any, rtol: Any, return_rank: bool) -> Any:
    if any(each is not None and is_known_true(xp.less(each, 0)) for each in (atol, rtol)):
        raise ArgumentError(f"{operation}: atol and rtol must not be negative.")
    if rtol is None:
        rtol = max(a.shape[-2:]) * float(np.finfo(a.dtype).eps)
    if atol is not None and a.size:
        top = linalg.svdvals(stop_gradient(a))[..., 0]
        rtol = rtol + atol / xp.where(top > 0, top, 1)
    inverse = linalg.pinv(a, rtol=rtol)
    return (inverse, linalg.matrix_rank(a, rtol=rtol)) if return_rank else inverse


def pinv(
    a: ArrayLike, *, atol: Any = None, rtol: Any = None, return_rank: bool = False, check_finite: bool = True
) -> Any:
    """The pseudoinverse. Singular values up to `atol` plus `rtol` times the largest count as zero."""
    (matrix,) = matrices("pinv", a, finite=check_finite, square=False)
    return _pseudoinverse("pinv", matrix, atol, rtol, return_rank)


def pinvh(
    a: ArrayLike,
    atol: Any = None,
    rtol: Any = None,
    lower: bool = True,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    """`pinv` of a Hermitian matrix, from its `lower` or upper triangle."""
    (matrix,) = matrices("pinvh", a, finite=check_finite)
    return _pseudoinverse("pinvh", hermitian(matrix, lower), atol, rtol, return_rank)
