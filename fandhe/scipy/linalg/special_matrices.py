"""Matrices that are built from vectors or blocks, and tests of symmetry. Leading axes are batches."""

from __future__ import annotations

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import describe
from fandhe.numpy.linalg.matrix_operands import check_matrices
from fandhe.numpy.operands import check_choice, promoted
from fandhe.primitives.checks import require
from fandhe.scipy.linalg.operands import dagger, matrices, same_batch

__all__ = [
    *("block_diag", "circulant", "companion", "convolution_matrix", "fiedler", "hankel", "khatri_rao"),
    *("ishermitian", "issymmetric", "leslie", "toeplitz"),
]


def _vectors(operation: str, *xs: ArrayLike) -> list[Array]:
    return same_batch(operation, *(xp.atleast_1d(Array(x)) for x in promoted(operation, *xs)), core=1)


def _by_diagonals(values: Array, rows: int, cols: int, step: int) -> Array:
    """Element `(i, j)` is `values[i + j]`, or with a `step` of -1 `values[i - j + cols - 1]`."""
    if not rows or not cols:
        return xp.zeros((*values.shape[:-1], rows, cols), values.dtype)
    return xp.take(values, xp.arange(rows)[:, None] + xp.arange(cols)[::step], axis=-1)


def toeplitz(c: ArrayLike, r: ArrayLike = None) -> Array:
    """The matrix with constant diagonals, the first column `c` and the first row `r`, by default `conj(c)`.

    >>> toeplitz([1, 2], [1, 3, 4])
    Array([[1, 3, 4],
           [2, 1, 3]], dtype=int64)
    """
    column, row = _vectors("toeplitz", c, c if r is None else r)
    row = row.conj() if r is None else row
    return _by_diagonals(xp.concat([row[..., :0:-1], column], axis=-1), column.shape[-1], row.shape[-1], -1)


def circulant(c: ArrayLike) -> Array:
    """The matrix whose columns are `c`, rolled down by 0, 1, 2 and so on."""
    (column,) = _vectors("circulant", c)
    return _by_diagonals(
        xp.concat([column[..., 1:], column], axis=-1), column.shape[-1], column.shape[-1], -1
    )


def hankel(c: ArrayLike, r: ArrayLike = None) -> Array:
    """The matrix with constant antidiagonals, the first column `c` and the last row `r`, by default zeros.

    As in SciPy 1.17, it flattens both.
    """
    column, row = (xp.ravel(Array(x)) for x in promoted("hankel", c, c if r is None else r))
    row = xp.zeros_like(row) if r is None else row
    return _by_diagonals(xp.concat([column, row[1:]]), column.size, row.size, 1)


def convolution_matrix(a: ArrayLike, n: int, mode: str = "full") -> Array:
    """The matrix that takes a vector of `n` elements to its convolution with `a`."""
    check_choice("convolution_matrix", "mode", mode, ("full", "valid", "same"))
    (taps,) = _vectors("convolution_matrix", a)
    short, long = sorted((n, taps.shape[-1]))
    if short < 1:
        raise ArgumentError(f"convolution_matrix: n and the length of a must be positive, not {short}.")
    margin = xp.zeros((*taps.shape[:-1], n - 1), taps.dtype)
    start, rows = {
        "full": (0, long + short - 1),
        "same": ((short - 1) // 2, long),
        "valid": (short - 1, long - short + 1),
    }[mode]
    return _by_diagonals(xp.concat([margin, taps, margin], axis=-1)[..., start:], rows, n, -1)


def _with_first_row(row: Array, below: ArrayLike) -> Array:
    n = row.shape[-1]
    out = xp.zeros((*row.shape, n), row.dtype)
    out[..., 0, :], out[..., np.arange(1, n), np.arange(n - 1)] = row, below
    return out


def companion(a: ArrayLike) -> Array:
    """The matrix whose eigenvalues are the roots of the polynomial `a`, which starts at the highest power."""
    (coefficients,) = _vectors("companion", a)
    if coefficients.shape[-1] < 2:
        raise ShapeError(f"companion: {describe(coefficients)} must have at least two coefficients.")
    require("companion", (coefficients[..., 0] != 0)._value, "the first coefficient must not be zero.")
    return _with_first_row(-coefficients[..., 1:] / coefficients[..., :1], 1)


def leslie(f: ArrayLike, s: ArrayLike) -> Array:
    """The matrix with the fecundities `f` in its first row, and the survivals `s` below the diagonal."""
    births, survivals = _vectors("leslie", f, s)
    if not 0 < survivals.shape[-1] == births.shape[-1] - 1:
        raise ShapeError(
            f"leslie: {describe(survivals)} must have one element fewer than {describe(births)}."
        )
    return _with_first_row(births, survivals)


def fiedler(a: ArrayLike) -> Array:
    """The matrix of `abs(a[i] - a[j])`."""
    (x,) = _vectors("fiedler", a)
    return abs(x[..., :, None] - x[..., None, :])


def block_diag(*arrs: ArrayLike) -> Array:
    """The matrix with the given ones along its diagonal. A vector counts as a row."""
    blocks = same_batch(
        "block_diag", *(xp.atleast_2d(Array(x)) for x in promoted("block_diag", *arrs or [[]]))
    )
    edges = np.cumsum([(0, 0), *(block.shape[-2:] for block in blocks)], axis=0).tolist()
    out = xp.zeros((*blocks[0].shape[:-2], *edges[-1]), blocks[0].dtype)
    for block, (top, left), (bottom, right) in zip(blocks, edges, edges[1:], strict=False):
        out[..., top:bottom, left:right] = block
    return out


def khatri_rao(a: ArrayLike, b: ArrayLike) -> Array:
    """The matrix whose columns are the Kronecker products of those of `a` and `b`."""
    left, right = map(Array, promoted("khatri_rao", a, b))
    for x in (left, right):
        check_matrices("khatri_rao", x._value)
    if left.shape[-1] != right.shape[-1]:
        raise ShapeError(f"khatri_rao: {describe(left)} and {describe(right)} must have as many columns.")
    products = left[..., :, None, :] * right[..., None, :, :]
    return xp.reshape(products, (*products.shape[:-3], left.shape[-2] * right.shape[-2], left.shape[-1]))


def _agree(a: Array, b: Array, atol: float | None, rtol: float | None) -> Array:
    is_exact = atol is None and rtol is None
    return xp.all(a == b if is_exact else xp.isclose(a, b, rtol=rtol or 0.0, atol=atol or 0.0), axis=(-2, -1))


def issymmetric(a: ArrayLike, atol: float | None = None, rtol: float | None = None) -> Array:
    """Whether `a` equals its transpose: exactly, unless a tolerance is given."""
    (matrix,) = matrices("issymmetric", a)
    return _agree(matrix, matrix.mT, atol, rtol)


def ishermitian(a: ArrayLike, atol: float | None = None, rtol: float | None = None) -> Array:
    """`issymmetric`, for the conjugate transpose."""
    (matrix,) = matrices("ishermitian", a)
    return _agree(matrix, dagger(matrix), atol, rtol)
