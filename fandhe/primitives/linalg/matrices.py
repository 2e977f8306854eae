"""Helpers on stacks of matrices, for the rules and kernels of linear algebra."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.errors import FandheError
from fandhe.core.primitive import Flags, Primitive
from fandhe.core.spec import Value
from fandhe.core.trace import Tracer
from fandhe.primitives import arithmetic, layout
from fandhe.primitives.contraction import matmul
from fandhe.primitives.elementwise import chain, conj, constant, convert, where
from fandhe.primitives.indexing import cut
from fandhe.primitives.layout import keep_axes
from fandhe.primitives.reduction import max_p, total


class LinAlgError(FandheError, np.linalg.LinAlgError):
    """A matrix is singular, or not positive definite."""


class MatrixPrimitive(Primitive):
    """A primitive whose operands and results all start with the same batch axes."""

    def batch(self, batched: Flags, *args: Value, **params: Any) -> Any:
        out = self(*layout.batch_all(batched, args), **params)
        return (out, [True] * len(out)) if self.multiple else out


def dagger(x: Value) -> Value:
    """The conjugate transpose."""
    return conj(layout.matrix_transpose(x))


def product(a: Value, b: Value) -> Value:
    """A matrix product in which zero beats NaN, for derivative rules."""
    return matmul(a, b, zero_wins=True)


def real_part(x: Value) -> Value:
    return convert(x, dtypes.real_dtype(x.dtype))


def as_row(x: Value) -> Value:
    """Vectors as matrices of one row, which scale the columns of what they multiply elementwise."""
    return layout.reshape(x, (*x.shape[:-1], 1, x.shape[-1]))


def as_column(x: Value) -> Value:
    return layout.reshape(x, (*x.shape, 1))


def per_matrix(x: Value) -> Value:
    """One number for each matrix, shaped to broadcast against it."""
    return layout.reshape(x, (*x.shape, 1, 1))


def rows(x: Value, start: int, stop: int | None = None) -> Value:
    return cut(x, x.ndim - 2, range(x.shape[-2])[start:stop])


def columns(x: Value, start: int, stop: int | None = None) -> Value:
    return cut(x, x.ndim - 1, range(x.shape[-1])[start:stop])


def as_columns(solve: Callable[[Value], Value], b: Value, extra: int) -> Value:
    """`solve(b)`, with the first `extra` axes of `b` made further columns, so that one matrix serves them."""
    order = (*range(extra, b.ndim), *range(extra))
    moved, rank = layout.transpose(b, order), b.ndim - extra
    x = solve(layout.reshape(moved, (*moved.shape[: rank - 1], math.prod(moved.shape[rank - 1 :]))))
    return layout.transpose(layout.reshape(x, moved.shape), layout.inverse_permutation(order))


def column_dots(a: Value, b: Value) -> Value:
    """The inner product of each column of `a`, conjugated, with that of `b`."""
    return total(chain(conj(a), b), (a.ndim - 2,))


def entry_dot(a: Value, b: Value) -> Value:
    """The sum of the elementwise product over each matrix."""
    terms = chain(a, b)
    return total(terms, (terms.ndim - 2, terms.ndim - 1))


def masked(keep: Value, x: Value) -> Value:
    return where(keep, x, constant(0, x))


def may_hold(flags: Value) -> bool:
    """False if no flag is set, which only op-by-op code can know. It lets that skip work."""
    return isinstance(flags, Tracer) or bool(flags.any())


def identity(like: Value) -> Value:
    return layout.broadcast(np.eye(like.shape[-1], dtype=like.dtype), like.shape)


def diagonal_mask(like: Value) -> Value:
    return np.eye(like.shape[-1], dtype=bool)


def diagonal_of(x: Value) -> Value:
    size = x.shape[-1]
    return cut(layout.reshape(x, (*x.shape[:-2], size * size)), x.ndim - 2, range(0, size * size, size + 1))


def triangle(x: Value, *, lower: bool, strict: bool = False) -> Value:
    below = np.tri(x.shape[-1], k=-strict, dtype=bool)
    return masked(below if lower else below.T, x)


def hermitian(x: Value, *, lower: bool) -> Value:
    """The Hermitian matrix that LAPACK sees: one triangle of `x`, and the real part of its diagonal."""
    below = np.tri(x.shape[-1], dtype=bool)
    whole = where(below if lower else below.T, x, dagger(x))
    return where(diagonal_mask(x), convert(real_part(x), x.dtype), whole) if x.dtype.kind == "c" else whole


def magnitude(x: Value) -> Value:
    """A constant near the size of each matrix, for a rule to divide by and so stay in range."""
    if not x.size:
        return constant(1, x)
    axes = (x.ndim - 2, x.ndim - 1)
    largest = keep_axes(max_p(arithmetic.absolute(arithmetic.stop_gradient(x)), axes=axes), x.shape, axes)
    return convert(where((largest > 0) & (largest < np.inf), largest, constant(1, largest)), x.dtype)


def on_finite(function: Callable[[Value], Sequence[Value]], a: Value) -> list[Value]:
    """For a kernel: `function(a)`, with NaN for each matrix that is not finite.

    Given such a matrix, LAPACK may raise, return numbers or never return.
    """
    if np.isfinite(a).all():
        return list(function(a))
    bad = ~np.isfinite(a).all((-2, -1))
    results = list(function(np.where(per_matrix(bad), np.eye(*a.shape[-2:], dtype=a.dtype), a)))
    for each in results:
        each[bad] = np.nan
    return results


def binary_exponent(x: Value) -> Value:
    """For a kernel: the `e` for which `x / 2**e` is in `[0.5, 1)`."""
    return np.frexp(x)[1]


def shifted(x: Value, exponent: Value) -> Value:
    """For a kernel: `x * 2**exponent`, real or complex, even if that power is out of range."""
    if x.dtype.kind != "c":
        return np.ldexp(x, exponent)
    out = np.ldexp(x.real, exponent).astype(x.dtype)
    out.imag = np.ldexp(x.imag, exponent)
    return out
