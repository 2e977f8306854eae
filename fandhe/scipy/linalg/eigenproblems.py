"""Eigenvalues and eigenvectors: general, Hermitian, generalised, banded and tridiagonal."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.spec import describe
from fandhe.core.trace import concrete
from fandhe.numpy import linalg
from fandhe.numpy.compaction import is_known_true
from fandhe.numpy.operands import check_choice
from fandhe.primitives.linalg import structured
from fandhe.scipy.linalg.banded import Band, whole_band
from fandhe.scipy.linalg.operands import arrays, dagger, hermitian, in_double, like, matrices, same_batch
from fandhe.scipy.options import refuse
from fandhe.transforms.custom import custom_jvp
from fandhe.transforms.stop_gradient import stop_gradient

__all__ = [
    *("eig", "eig_banded", "eigh", "eigh_tridiagonal"),
    *("eigvals", "eigvals_banded", "eigvalsh", "eigvalsh_tridiagonal"),
]

_DRIVERS = (None, "ev", "evd", "evr", "evx", "gv", "gvd", "gvx")
_SELECTIONS = {"a": "a", "all": "a", 0: "a", "v": "v", "value": "v", 1: "v", "i": "i", "index": "i", 2: "i"}


def _pencil(operation: str, a: ArrayLike, b: ArrayLike, finite: bool) -> tuple[Array, Array | None]:
    if b is None:
        return matrices(operation, a, finite=finite)[0], None
    first, second = matrices(operation, a, b, finite=finite)
    if first.shape[-1] != second.shape[-1]:
        raise ShapeError(f"{operation}: {describe(first)} and {describe(second)} must have one size.")
    return first, second


def _unit_columns(v: Array) -> Array:
    return v / linalg.vector_norm(v, axis=-2, keepdims=True)


def eig(
    a: ArrayLike,
    b: ArrayLike = None,
    left: bool = False,
    right: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Any:
    """The complex `w` with `a @ v == w * (b @ v)`, followed by the unit `left` and `right` vectors.

    `b` must be invertible, and with it the order of the values and the phases may differ from SciPy's. Under
    `jit` or `vmap`, the vectors are always complex.
    """
    refuse("eig", homogeneous_eigvals=homogeneous_eigvals and b is not None)
    first, second = _pencil("eig", a, b, check_finite)
    matrix = first if second is None else linalg.solve(second, first)
    w, v = linalg.eig(matrix) if left or right else (linalg.eigvals(matrix), matrix)
    vectors = [v] if right else []
    if left:
        dual = _unit_columns(dagger(linalg.inv(v if second is None else second @ v)))
        top = xp.take_along_axis(dual, xp.argmax(abs(dual), axis=-2, keepdims=True), -2)
        vectors.insert(0, dual * (abs(top) / top))
    if first.dtype.kind == "f" and is_known_true(xp.imag(w) == 0):
        vectors = [like(each, first) for each in vectors]
    if homogeneous_eigvals:
        w = xp.stack([w, xp.ones_like(w)], axis=-2)
    return (w, *vectors) if vectors else w


def eigvals(
    a: ArrayLike,
    b: ArrayLike = None,
    overwrite_a: bool = False,
    *,
    overwrite_b: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Array:
    """The eigenvalues of `eig`. The last options are named, since their positions vary with SciPy."""
    w: Array = eig(a, b, right=False, check_finite=check_finite, homogeneous_eigvals=homogeneous_eigvals)
    return w


def _by_index(operation: str, bounds: Any, n: int) -> range:
    low, high = map(operator.index, bounds)
    if not 0 <= low <= high < n:
        raise ArgumentError(f"{operation}: the indices {low} to {high} must rise, from 0 to {n - 1} at most.")
    return range(low, high + 1)


def _by_value(operation: str, bounds: Any, count_up_to: Any, *known: Array) -> range:
    """The positions of the values in `(low, high]`. `count_up_to(bound, *known)` counts in NumPy."""
    reason = f"{operation} with a range of values, whose shape varies,"
    low, high, *parts = (
        concrete(xp.asarray(x)._value, reason, piecewise_constant=True) for x in (*bounds, *known)
    )
    if not low < high or parts[0].ndim > 1:
        raise ArgumentError(f"{operation}: a range of values must rise, and takes only one matrix.")
    return range(count_up_to(low, *parts), count_up_to(high, *parts))


def eigh(
    a: ArrayLike,
    b: ArrayLike = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    """`(w, v)` with `a @ v == w * (b @ v)`, for a Hermitian `a` and a positive definite `b`.

    It reads the `lower` or upper triangles. Every driver finds all the pairs by divide and conquer, so the
    signs of vectors may differ from SciPy's. `subset_by_value` works neither under `jit` nor under `vmap`.

    >>> eigh([[2.0, 0.0], [0.0, 12.0]], [[1.0, 0.0], [0.0, 4.0]], eigvals_only=True)
    Array([2., 3.], dtype=float64)
    """
    check_choice("eigh", "type", type, (1, 2, 3))
    check_choice("eigh", "driver", driver, _DRIVERS)
    if subset_by_index is not None and subset_by_value is not None:
        raise ArgumentError("eigh: subset_by_index and subset_by_value are both set. Give one of them.")
    matrix, metric = _pencil("eigh", a, b, check_finite)
    if metric is not None:
        matrix, factor = hermitian(matrix, lower), linalg.cholesky(hermitian(metric, lower))
        divide = functools.partial(linalg.solve_triangular, factor, lower=True)
        matrix = divide(dagger(divide(matrix))) if type == 1 else dagger(factor) @ matrix @ factor
    triangle, chosen = "L" if lower else "U", range(matrix.shape[-1])
    w, v = (linalg.eigvalsh(matrix, triangle), None) if eigvals_only else linalg.eigh(matrix, triangle)
    if subset_by_index is not None:
        chosen = _by_index("eigh", subset_by_index, len(chosen))
    if subset_by_value is not None:
        chosen = _by_value("eigh", subset_by_value, lambda bound, w: int((w <= bound).sum()), w)
    w = w[..., chosen.start : chosen.stop]
    if v is None:
        return w
    v = v[..., chosen.start : chosen.stop]
    return w, v if metric is None else factor @ v if type == 3 else divide(v, "C")


def eigvalsh(
    a: ArrayLike,
    b: ArrayLike = None,
    *,
    lower: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Array:
    """The eigenvalues of `eigh`."""
    options = {"subset_by_index": subset_by_index, "subset_by_value": subset_by_value, "driver": driver}
    w: Array = eigh(a, b, lower=lower, eigvals_only=True, type=type, check_finite=check_finite, **options)
    return w


def _selection(operation: str, select: Any) -> str:
    key = select.lower() if isinstance(select, str) else select
    check_choice(operation, "select", key, _SELECTIONS)
    return _SELECTIONS[key]


def eig_banded(
    a_band: ArrayLike,
    lower: bool = False,
    eigvals_only: bool = False,
    overwrite_a_band: bool = False,
    select: Any = "a",
    select_range: Any = None,
    max_ev: int = 0,
    check_finite: bool = True,
) -> Any:
    """`eigh` of a Hermitian banded matrix. Unless that is real and tridiagonal, it is made dense."""
    band = whole_band("eig_banded", arrays("eig_banded", a_band, finite=check_finite)[0], lower)
    width, n = band.shape[-2] // 2, band.shape[-1]
    if width == 1 and band.dtype.kind == "f":
        return eigh_tridiagonal(band[..., 1, :], band[..., 0, 1:], eigvals_only, select, select_range, False)
    dense = band[..., np.clip(width + np.arange(n)[:, None] - np.arange(n), 0, 2 * width), np.arange(n)]
    kind = _selection("eig_banded", select)
    subset = {} if kind == "a" else {"subset_by_index" if kind == "i" else "subset_by_value": select_range}
    return eigh(xp.triu(dense, -width), eigvals_only=eigvals_only, check_finite=False, **subset)


def eigvals_banded(
    a_band: ArrayLike,
    lower: bool = False,
    overwrite_a_band: bool = False,
    select: Any = "a",
    select_range: Any = None,
    check_finite: bool = True,
) -> Array:
    """The eigenvalues of `eig_banded`."""
    w: Array = eig_banded(a_band, lower, True, False, select, select_range, 0, check_finite)
    return w


def _sturm_count(bound: Any, d: Any, e: Any) -> int:
    """The number of eigenvalues up to `bound`, which is that of the pivots that are not positive."""
    count, pivot, shift = 0, 1.0, float(bound)
    for diagonal, beside in zip(d.tolist(), [0.0, *e.tolist()], strict=True):
        pivot = (diagonal - shift - beside * beside / pivot) or -1e-300
        count += pivot < 0
    return count


def _shifted(x: Array, step: int) -> Array:
    """`x[..., i + step]`, with zero past the end, for a step of 1 or -1."""
    zero = xp.zeros_like(x[..., :1])
    return xp.concat([x[..., 1:], zero] if step > 0 else [zero, x[..., :-1]], axis=-1)


def _turning(d: Array, e: Array, w: Array, v: Array, force: Array) -> Array:
    """The `x` orthogonal to `v` with `(T - w) @ x == force`, for each row of `v`.

    The matrix is singular, so the element where `v` is largest is held at zero (Nelson, 1976).
    """
    held = xp.argmax(abs(stop_gradient(v)), axis=-1, keepdims=True) == np.arange(v.shape[-1])
    beside = xp.where(held | _shifted(held, 1), 0, e)
    band = xp.stack([_shifted(beside, -1), xp.where(held, 1, d - w[..., None]), beside], axis=-2)
    x: Array = Band(1, 1).solver(None, band)(xp.where(held, 0, force)[..., None])[..., 0]
    return x - v * xp.sum(v * x, axis=-1, keepdims=True)


@functools.partial(custom_jvp, nondiff_argnums=(0, 1))
def _tridiagonal_pairs(chosen: range, vectors: bool, both: Array) -> list[Array]:
    """The chosen eigenvalues, and perhaps their vectors as rows, from the two diagonals as rows."""
    found = structured.tridiagonal_eigh(both._value, lower=chosen.start, count=len(chosen), vectors=vectors)
    return list(map(Array, found))


@_tridiagonal_pairs.defjvp
def _(chosen: range, vectors: bool, primals: tuple[Array], tangents: tuple[Array]) -> Any:
    w, v = _tridiagonal_pairs(chosen, True, *primals)
    (d, e), (dd, de) = ((x[..., :1, :], x[..., 1:, :]) for x in (*primals, *tangents))
    moved = dd * v + de * _shifted(v, 1) + _shifted(de * v, -1)
    dw = xp.sum(v * moved, axis=-1)
    return ([w, v], [dw, _turning(d, e, w, v, dw[..., None] * v - moved)]) if vectors else ([w], [dw])


def eigh_tridiagonal(
    d: ArrayLike,
    e: ArrayLike,
    eigvals_only: bool = False,
    select: Any = "a",
    select_range: Any = None,
    check_finite: bool = True,
    tol: float = 0.0,
    lapack_driver: str = "auto",
) -> Any:
    """`eigh` of the real matrix with the diagonal `d` and with `e` beside it. It needs SciPy.

    The derivative of each pair takes time in proportion to the rows. At a repeated eigenvalue, only first
    derivatives of the values exist. Any `tol` gets full precision. A range of values works under neither
    `jit` nor `vmap`.
    """
    operation = "eigh_tridiagonal"
    check_choice(
        operation, "lapack_driver", lapack_driver, ("auto", "stemr", "sterf", "stebz", "stev", "stevd")
    )
    main, beside = arrays(operation, d, e, finite=check_finite)
    if main.dtype.kind == "c":
        raise DTypeError(f"{operation}: the diagonals must be real, not {main.dtype}. Use eig_banded.")
    if not (main.ndim and beside.ndim and main.shape[-1] == beside.shape[-1] + 1):
        raise ShapeError(f"{operation}: {describe(main)} must have one more element than {describe(beside)}.")
    (main, beside), chosen = same_batch(operation, main, beside, core=1), range(main.shape[-1])
    if (kind := _selection(operation, select)) == "i":
        chosen = _by_index(operation, select_range, len(chosen))
    elif kind == "v":
        chosen = _by_value(operation, select_range, _sturm_count, main, beside)
    if not chosen:
        w = xp.zeros(0, main.dtype)
        return w if eigvals_only else (w, xp.zeros((*main.shape, 0), main.dtype))
    both = xp.stack([main, xp.concat([beside, xp.zeros_like(main[..., :1])], axis=-1)], axis=-2)
    w, *v = (like(each, main) for each in _tridiagonal_pairs(chosen, not eigvals_only, in_double(both)))
    return w if eigvals_only else (w, v[0].mT)


def eigvalsh_tridiagonal(
    d: ArrayLike,
    e: ArrayLike,
    select: Any = "a",
    select_range: Any = None,
    check_finite: bool = True,
    tol: float = 0.0,
    lapack_driver: str = "auto",
) -> Array:
    """The eigenvalues of `eigh_tridiagonal`."""
    w: Array = eigh_tridiagonal(d, e, True, select, select_range, check_finite, tol, lapack_driver)
    return w
