"""LU, Cholesky, QR and the SVD, and the bases that come from it."""

from __future__ import annotations

from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import INT64
from fandhe.core.errors import ShapeError
from fandhe.core.spec import describe
from fandhe.numpy import linalg
from fandhe.numpy.compaction import known_elements
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.linalg.matrix_operands import check_matrices, right_hand_side
from fandhe.numpy.operands import check_choice, value_of
from fandhe.primitives import layout
from fandhe.primitives.checks import require
from fandhe.primitives.elementwise import convert
from fandhe.primitives.linalg import structured
from fandhe.primitives.linalg.cholesky_qr import cholesky_or_nan_p
from fandhe.primitives.linalg.matrices import LinAlgError, product
from fandhe.primitives.linalg.routines import widened
from fandhe.primitives.linalg.solve import solve, solve_right
from fandhe.scipy.linalg.operands import arrays, dagger, identity, matrices, same_batch
from fandhe.scipy.release import is_before
from fandhe.transforms.custom import custom_jvp
from fandhe.transforms.stop_gradient import stop_gradient

__all__ = [
    *("cho_factor", "cholesky", "diagsvd", "lu", "lu_factor", "lu_solve", "null_space", "orth", "qr", "rq"),
    *("svd", "svdvals", "try_cholesky"),
]


def _order_of_rows(swaps: Array, rows: int) -> Array:
    if not swaps.size:
        return xp.broadcast_to(xp.arange(rows), (*swaps.shape[:-1], rows))
    return Array(structured.order_of_swaps(convert(swaps._value, INT64), rows=rows)[0])


def _unpacked(packed: Array) -> tuple[Array, Array]:
    rows, k = packed.shape[-2], min(packed.shape[-2:])
    return xp.tril(packed[..., :k], -1) + np.eye(rows, k, dtype=packed.dtype), xp.triu(packed[..., :k, :])


@custom_jvp
def _packed_lu(a: Array) -> tuple[Array, Array]:
    if not a.size:
        return a, xp.zeros((*a.shape[:-2], min(a.shape[-2:])), INT64)
    packed, swaps = structured.packed_lu(widened(a._value))
    return Array(convert(packed, a.dtype)), Array(swaps)


@_packed_lu.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    packed, swaps = _packed_lu(*primals)
    (lower, upper), k = _unpacked(packed), swaps.shape[-1]
    moved = xp.take_along_axis(tangents[0], _order_of_rows(swaps, packed.shape[-2])[..., None], -2)
    left, right = lower[..., :k, :]._value, upper[..., :k]._value
    across = Array(solve(left, moved[..., :k, :]._value, "lower"))
    core = Array(solve_right(across[..., :k]._value, right, "upper"))
    below, above = xp.tril(core, -1)._value, xp.triu(core)._value
    slope = xp.zeros_like(packed)
    slope[..., :k, :k] = Array(product(left, below)) + Array(product(above, right))
    if packed.shape[-1] > k:
        slope[..., k:] = across[..., k:] - Array(product(below, upper[..., k:]._value))
    if packed.shape[-2] > k:
        down = solve_right(moved[..., k:, :]._value, right, "upper")
        slope[..., k:, :] = Array(down) - Array(product(lower[..., k:, :]._value, above))
    return (packed, swaps), (slope, xp.zeros_like(swaps))


def lu_factor(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Array, Array]:
    """`(lu, piv)`: both triangular factors in one matrix, and the row that each row was swapped with.

    The derivatives need nonzero pivots. A zero one gives no warning. It needs SciPy.
    """
    packed, swaps = _packed_lu(*matrices("lu_factor", a, finite=check_finite, square=False))
    return packed, xp.astype(swaps, xp.int32)


def lu(
    a: ArrayLike,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> tuple[Array, ...]:
    """`(P, L, U)` with `P @ L @ U == a`, or `(P @ L, U)` with `permute_l`. It needs SciPy.

    With `p_indices`, `P` is the indices for which `L[P] @ U == a`.
    """
    packed, swaps = _packed_lu(*matrices("lu", a, finite=check_finite, square=False))
    (lower, upper), rows = _unpacked(packed), packed.shape[-2]
    places = xp.argsort(_order_of_rows(swaps, rows))
    if permute_l:
        return xp.take_along_axis(lower, places[..., None], -2), upper
    if p_indices:
        return xp.astype(places, xp.int32), lower, upper
    return xp.astype(places[..., None] == np.arange(rows), xp.real(packed).dtype), lower, upper


@names_its_errors
def lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """The `x` with `a @ x == b`, from `lu_factor(a)`. `trans` of 1 transposes `a`, and 2 also conjugates.

    A zero pivot gives NaN.
    """
    check_choice("lu_solve", "trans", trans, (0, 1, 2))
    packed, given = arrays("lu_solve", lu_and_piv[0], *arrays("lu_solve", b, finite=check_finite))
    check_matrices("lu_solve", packed._value, square=True)
    swaps, n = Array(value_of("lu_solve", lu_and_piv[1])), packed.shape[-1]
    if swaps.shape != packed.shape[:-1]:
        raise ShapeError(f"lu_solve: the pivots {describe(swaps)} do not belong to {describe(packed)}.")
    require("lu_solve", ((swaps >= 0) & (swaps < n))._value, "a pivot is not the number of a row.")
    sides = Array(right_hand_side("lu_solve", packed._value, given._value)[0])
    packed = xp.conj(packed) if trans == 1 else packed
    packed, sides, order = same_batch("lu_solve", packed, sides, _order_of_rows(swaps, n)[..., None])
    lower, upper = xp.where(np.eye(n, dtype=bool), 1, packed)._value, packed._value
    if trans:
        x = Array(solve(lower, solve(upper, sides._value, "upper", adjoint=True), "lower", adjoint=True))
        x = xp.take_along_axis(x, xp.argsort(order, axis=-2), -2)
    else:
        x = Array(solve(upper, solve(lower, xp.take_along_axis(sides, order, -2)._value, "lower"), "upper"))
    return xp.squeeze(x, -1) if given.ndim == 1 else x


def _square(operation: str, a: ArrayLike, finite: bool) -> Array:
    return matrices(operation, xp.atleast_2d(*arrays(operation, a)), finite=finite)[0]


def cholesky(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    """The upper triangular `U` with `U.conj().T @ U == a`, or the `lower` factor. It reads that half."""
    return linalg.cholesky(_square("cholesky", a, check_finite), upper=not lower)


def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """`(c, lower)` for `cho_solve`. `c` has the Cholesky factor in one triangle.

    The other has zeros, or the elements of `a` with `overwrite_a` or a SciPy before 1.18.
    """
    matrix = _square("cho_factor", a, check_finite)
    rest = matrix if overwrite_a or is_before(1, 18) else 0
    below = np.tri(matrix.shape[-1], dtype=bool)
    return xp.where(below if lower else below.T, linalg.cholesky(matrix, upper=not lower), rest), lower


def try_cholesky(a: ArrayLike, lower: bool = False) -> tuple[Array, Array]:
    """`(factor, ok)`, where `ok` says for each matrix whether it is finite and positive definite.

    It never raises, so a sampler can reject a proposal in compiled code. Where `ok` is false, the factor is
    the identity and has a derivative of zero, so nothing computed from it is NaN. SciPy has no such function.

    >>> try_cholesky([[[4.0]], [[-1.0]]])[1]
    Array([ True, False], dtype=bool)
    """
    matrix = _square("try_cholesky", a, False)
    factor = Array(cholesky_or_nan_p((matrix if lower else dagger(matrix))._value))
    ok = xp.all(xp.isfinite(linalg.diagonal(factor)), axis=-1)
    return xp.where(ok[..., None, None], factor if lower else dagger(factor), identity(factor)), ok


def qr(
    a: ArrayLike,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Any, ...]:
    """`(Q, R)` with `Q @ R == a`, or `(R,)` with `mode="r"`.

    `pivoting` needs SciPy, and adds a `P` with `Q @ R == a[:, P]`. The derivatives need full rank.
    """
    check_choice("qr", "mode", mode, ("full", "qr", "r", "economic", "raw"))
    (matrix,) = matrices("qr", a, finite=check_finite, square=False)
    (*batch, height, width), extra = matrix.shape, []
    if pivoting:
        order = xp.broadcast_to(xp.arange(width), (*batch, width))
        if matrix.size:
            order = Array(structured.qr_order(widened(stop_gradient(matrix)._value))[0])
        matrix, extra = xp.take_along_axis(matrix, order[..., None, :], -1), [xp.astype(order, xp.int32)]
    if mode == "raw":
        reflectors, factors = linalg.qr(matrix, "raw")
        return (reflectors.mT, factors), xp.triu(reflectors.mT[..., :width, :]), *extra
    if mode == "r":
        return xp.concat(
            [linalg.qr(matrix, "r"), xp.zeros_like(matrix[..., width:height, :])], axis=-2
        ), *extra
    return *linalg.qr(matrix, "reduced" if mode == "economic" else "complete"), *extra


def rq(
    a: ArrayLike,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    check_finite: bool = True,
) -> Any:
    """`(R, Q)` with `R @ Q == a`, or `R` alone with `mode="r"`. The derivatives need full rank."""
    check_choice("rq", "mode", mode, ("full", "r", "economic"))
    (matrix,) = matrices("rq", a, finite=check_finite, square=False)
    factors = linalg.qr(dagger(matrix[..., ::-1, ::-1]), "reduced" if mode == "economic" else "complete")
    q, r = (dagger(each[..., ::-1, ::-1]) for each in factors)
    return r if mode == "r" else (r, q)


def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    """`(U, s, Vh)`, or `s` alone without `compute_uv`. Both drivers give the vectors of `xp.linalg.svd`."""
    check_choice("svd", "lapack_driver", lapack_driver, ("gesdd", "gesvd"))
    found = linalg.svd(matrices("svd", a, finite=check_finite, square=False)[0], full_matrices, compute_uv)
    return tuple(found) if compute_uv else found


def svdvals(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The singular values, in descending order."""
    return linalg.svdvals(*matrices("svdvals", a, finite=check_finite, square=False))


def diagsvd(s: ArrayLike, M: int, N: int) -> Array:
    """The `M` by `N` matrix with `s` on its diagonal."""
    values = Array(value_of("diagsvd", s))
    if values.shape[-1:] != (min(M, N),):
        raise ShapeError(f"diagsvd: {describe(values)} must have {min(M, N)} values along its last axis.")
    out = Array(layout.full((*values.shape[:-1], M, N), 0, values.dtype))
    out[..., np.arange(min(M, N)), np.arange(min(M, N))] = values
    return out


def _cutoff(a: Array, rcond: Any) -> Any:
    return float(np.finfo(a.dtype).eps) * max(a.shape[-2:]) if rcond is None else rcond


def _rank(operation: str, a: Array, rcond: Any, usual: int) -> int:
    """It sets the shape of a result, so code that cannot know it takes the `usual` one, and checks that."""
    rank = linalg.matrix_rank(a, rtol=_cutoff(a, rcond))
    known = known_elements(rank._value)
    found = usual if known is None else int(known.max(initial=0))
    advice = f"the shape of the result depends on the rank, which in this batch or under jit must be {found}."
    require(operation, (rank == found)._value, advice, LinAlgError)
    return found


def orth(A: ArrayLike, rcond: Any = None) -> Array:
    """Orthonormal columns that span the range of `A`. Under `jit` or `vmap`, `A` must have full rank."""
    (a,) = matrices("orth", A, finite=True, square=False)
    return xp.copy(linalg.svd(a, full_matrices=False).U[..., : _rank("orth", a, rcond, min(a.shape[-2:]))])


def null_space(
    A: ArrayLike,
    rcond: Any = None,
    *,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Array:
    """Orthonormal columns that span the null space of `A`.

    Under `jit` or `vmap`, a wide matrix must have full rank, and any other exactly one null vector.

    The derivatives are among matrices of the same rank. They hold for results that depend only on the span,
    and for a single real vector, since no rule says which basis a nearby matrix gets.
    """
    check_choice("null_space", "lapack_driver", lapack_driver, ("gesdd", "gesvd"))
    (a,) = matrices("null_space", A, finite=check_finite, square=False)
    known = known_elements(a._value)
    vh = linalg.svd(stop_gradient(a)).Vh if known is None else Array(np.linalg.svd(known).Vh)
    basis = dagger(vh[..., _rank("null_space", a, rcond, min(a.shape[-2], a.shape[-1] - 1)) :, :])
    projected = basis - linalg.pinv(a, rtol=_cutoff(a, rcond)) @ (a @ basis)
    factor = linalg.cholesky(dagger(projected) @ projected, upper=True)
    return Array(solve_right(projected._value, factor._value, "upper"))
