"""Cholesky, QR, eigenvalues and the SVD."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.spec import Value
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arrays.creation import zeros
from fandhe.numpy.indexing.selection import take_along_axis
from fandhe.numpy.indexing.sorting import argsort
from fandhe.numpy.linalg.matrix_operands import matrices, result
from fandhe.numpy.operands import check_choice
from fandhe.primitives import concatenation, indexing, layout
from fandhe.primitives.arithmetic import absolute, divide, imag, stop_gradient, subtract
from fandhe.primitives.contraction import matmul
from fandhe.primitives.elementwise import conj, constant, convert, multiply, where
from fandhe.primitives.linalg import matrices as m
from fandhe.primitives.linalg.cholesky_qr import cholesky_p, complement, qr_p
from fandhe.primitives.linalg.eig import eig_p
from fandhe.primitives.linalg.eigh_svd import eigh_p, svd_p
from fandhe.primitives.reduction import argmax_p, max_p, total

__all__ = ["cholesky", "eig", "eigh", "eigvals", "eigvalsh", "qr", "svd", "svdvals"]

# An element smaller than this share of the largest is too near zero to set the phase of a vector.
_PIVOT = 1 / 64
# Up to this condition number, QR and the SVD agree on a matrix's range to half the digits of a float64.
_WELL_DEFINED_RANGE = 1e7


class QRResult(NamedTuple):
    Q: Array
    R: Array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def cholesky(a: ArrayLike, /, *, upper: bool = False) -> Array:
    """The lower triangular `L` with `L @ L.conj().mT == a`, or with `upper` its conjugate transpose.

    It reads only that triangle of `a`, and raises `LinAlgError` if `a` is not positive definite.

    >>> cholesky([[4.0, 2.0], [2.0, 10.0]])
    Array([[2., 0.],
           [1., 3.]], dtype=float64)
    """
    value, dtype = matrices("cholesky", a, square=True)
    return result(m.dagger(cholesky_p(m.dagger(value))) if upper else cholesky_p(value), dtype)


def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    """`(Q, R)` with `Q @ R == a`, orthonormal columns in `Q` and an upper triangular `R`.

    With `mode="complete"` `Q` is square, and with `mode="r"` the result is `R` alone. `mode="raw"` gives
    NumPy's `(h, tau)`. The derivatives need the first `min(M, N)` columns of `a` to be independent.

    >>> abs(qr([[3.0], [4.0]]).R)
    Array([[5.]], dtype=float64)
    """
    check_choice("qr", "mode", mode, ("reduced", "complete", "r", "raw"))
    value, dtype = matrices("qr", a)
    if mode == "raw":
        return tuple(result(part._value, dtype) for part in _reflectors(Array(value)))
    height, width = value.shape[-2:]
    q, r, *reflected = qr_p(m.columns(value, 0, height), reflections=mode == "complete" and height > width)
    if width > height:
        r = concatenation.concat([r, matmul(m.dagger(q), m.columns(value, height))], r.ndim - 1)
    if reflected:
        q = concatenation.concat([q, complement(q, *reflected)], q.ndim - 1)
        r = concatenation.concat([r, layout.zeros(m.rows(value, width))], r.ndim - 2)
    return result(r, dtype) if mode == "r" else QRResult(result(q, dtype), result(r, dtype))


def _reflectors(a: Any) -> tuple[Array, Array]:
    """Householder's vectors below `R`, transposed, and their factors, as LAPACK's `geqrf` has them."""
    h = a.mT.copy()
    factors: Any = zeros((*a.shape[:-2], min(a.shape[-2:])), a.dtype)
    for j in range(factors.shape[-1]):
        column = h[..., j, j:].copy()
        first = column[..., :1]
        is_done = (column[..., 1:] == 0).all(-1, keepdims=True) & (first.imag == 0)
        beta = -ew.copysign(ew.sqrt((column * column.conj()).real.sum(-1, keepdims=True)), first.real)
        tau = ew.where(is_done, 0, 1 - first / beta)
        v = column / ew.where(is_done, 1, first - beta)
        v[..., 0] = 1
        h[..., j + 1 :, j:] -= (h[..., j + 1 :, j:] @ v.conj()[..., None]) * (tau.conj() * v)[..., None, :]
        h[..., j, j:] = v
        h[..., j, j], factors[..., j] = ew.where(is_done, first, beta)[..., 0], tau[..., 0]
    return h, factors


def _phases(vectors: Value, score: Value) -> Value:
    """The factors that make each column real in the first row where `score` is highest.

    They are 1 if it is real already, but their derivatives keep it so.
    """
    axis = vectors.ndim - 2
    chosen = layout.iota(vectors.shape, axis) == m.as_row(argmax_p(score, axis=axis))
    pivot = total(m.masked(chosen, vectors), (axis,))
    size = absolute(pivot)
    size = where((imag(pivot) == 0) & (m.real_part(pivot) < 0), -size, size)
    return m.as_row(divide(conj(pivot), convert(size, pivot.dtype)))


def _normalize_phases(columns: Value, leading: Value) -> Value:
    """`columns` times the phases that make the first large element of each column of `leading` real."""
    if columns.dtype.kind != "c" or not columns.size:
        return columns
    sizes = absolute(stop_gradient(leading))
    sizeable = sizes > _PIVOT * m.as_row(max_p(sizes, axes=(sizes.ndim - 2,)))
    return multiply(columns, _phases(leading, convert(sizeable, sizes.dtype)))


def _hermitian(operation: str, a: ArrayLike, uplo: str) -> tuple[Value, dtypes.DType]:
    check_choice(operation, "UPLO", uplo, ("L", "U", "l", "u"))
    value, dtype = matrices(operation, a, square=True)
    return m.hermitian(value, lower=uplo in "Ll"), dtype


def _eigh(a: Value, *, upper: bool) -> tuple[Value, Value]:
    w, v, _ = eigh_p(a, vectors=True, order=0, upper=upper)
    # LAPACK makes the first row real, or from the upper triangle the last.
    return w, _normalize_phases(v, indexing.cut(v, v.ndim - 2, range(v.shape[-2])[::-1]) if upper else v)


def eigh(a: ArrayLike, UPLO: str = "L") -> EighResult:
    """The ascending eigenvalues of a Hermitian matrix, and its unit eigenvectors as columns.

    It reads only the lower triangle of `a`, or the upper one with `UPLO="U"`.

    >>> eigh([[2.0, 1.0], [1.0, 2.0]]).eigenvalues
    Array([1., 3.], dtype=float64)
    """
    value, dtype = _hermitian("eigh", a, UPLO)
    w, v = _eigh(value, upper=UPLO in "Uu")
    return EighResult(result(w, dtype), result(v, dtype))


def eigvalsh(a: ArrayLike, UPLO: str = "L") -> Array:
    """The eigenvalues of `eigh`."""
    value, dtype = _hermitian("eigvalsh", a, UPLO)
    return result(eigh_p(value, vectors=False, order=0, upper=UPLO in "Uu")[0], dtype)


def eig(a: ArrayLike) -> EigResult:
    """The eigenvalues of a square matrix in no set order, and its unit eigenvectors as columns.

    Both are always complex. The largest element of each eigenvector is real.

    >>> eig([[2.0, 1.0], [0.0, 3.0]]).eigenvalues
    Array([2.+0.j, 3.+0.j], dtype=complex128)
    """
    w, v, *_ = eig_p(matrices("eig", a, square=True)[0], vectors=True, order=0)
    if v.size:
        v = multiply(v, _phases(v, absolute(m.real_part(stop_gradient(v)))))
    return EigResult(Array(w), Array(v))


def eigvals(a: ArrayLike) -> Array:
    """The eigenvalues of `eig`."""
    return Array(eig_p(matrices("eigvals", a, square=True)[0], vectors=False, order=0)[0])


def thin_svd(a: Value) -> tuple[Value, Value, Value]:
    """`u`, `s` and `v`, with `a == (u * s) @ dagger(v)`."""
    s, both, _ = svd_p(a, vectors=True, order=0)
    height = a.shape[-2]
    both = _normalize_phases(both, m.rows(both, height))
    return m.rows(both, 0, height), s, m.rows(both, height)


def _hermitian_svd(a: Value) -> tuple[Value, Value, Value]:
    """`thin_svd` by way of `eigh`, which gives the vectors NumPy's signs."""
    w, u = map(Array, _eigh(a, upper=False))
    order = argsort(abs(w))[..., ::-1]
    w, u = take_along_axis(w, order, -1), take_along_axis(u, order[..., None, :], -1)
    negative = (w < 0)._value
    return u._value, absolute(w._value), where(m.as_row(negative), -u._value, u._value)


def singular_values(a: Value) -> Value:
    return svd_p(a, vectors=False, order=0)[0]


def _complete_basis(a: Value, u: Value, s: Value) -> Value:
    """The left singular vectors `u` of a tall `a`, and more orthonormal columns to make them square."""
    if not u.size:
        return layout.broadcast(np.eye(a.shape[-2], dtype=a.dtype), (*a.shape[:-1], a.shape[-2])).copy()
    # Both span the range, but only `a` is smooth where singular values repeat.
    values = m.as_row(s)
    independent = m.columns(values, -1) > m.columns(values, 0, 1) * constant(1 / _WELL_DEFINED_RANGE, s)
    q, _, reflected = qr_p(where(independent, a, u), reflections=True)
    rest = complement(q, reflected)
    fixed = stop_gradient(u)
    rounding = matmul(fixed, matmul(m.dagger(fixed), stop_gradient(rest)))
    return concatenation.concat([u, subtract(rest, rounding)], u.ndim - 1)


def svd(a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    """`(U, S, Vh)`: orthonormal columns, descending singular values, and orthonormal rows.

    With `K = min(M, N)`, `(U[..., :K] * S[..., None, :]) @ Vh[..., :K, :]` is `a`. `full_matrices` makes
    `U` and `Vh` square. Without `compute_uv` the result is `S` alone. `hermitian` reads the lower triangle.

    >>> svd([[0.0, 2.0], [3.0, 0.0], [0.0, 0.0]]).S
    Array([3., 2.], dtype=float64)
    """
    value, dtype = _hermitian("svd", a, "L") if hermitian else matrices("svd", a)
    if not compute_uv:
        return result(singular_values(value), dtype)
    u, s, v = _hermitian_svd(value) if hermitian else thin_svd(value)
    if full_matrices and value.shape[-2] > value.shape[-1]:
        u = _complete_basis(value, u, s)
    elif full_matrices and value.shape[-2] < value.shape[-1]:
        v = _complete_basis(m.dagger(value), v, s)
    return SVDResult(result(u, dtype), result(s, dtype), result(m.dagger(v), dtype))


def svdvals(x: ArrayLike, /) -> Array:
    """The singular values, in descending order.

    >>> svdvals([[0.0, 2.0], [3.0, 0.0]])
    Array([3., 2.], dtype=float64)
    """
    value, dtype = matrices("svdvals", x)
    return result(singular_values(value), dtype)
