"""Checks and converts the operands of `fandhe.scipy.linalg`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError
from fandhe.core.spec import Value
from fandhe.numpy.compaction import known_elements
from fandhe.numpy.linalg.matrix_operands import check_matrices, floating, right_hand_side
from fandhe.numpy.operands import promoted
from fandhe.primitives import layout
from fandhe.primitives.checks import require
from fandhe.primitives.linalg import matrices as m
from fandhe.scipy.dense_matrix import as_plain_array


def arrays(operation: str, *xs: ArrayLike, finite: bool = False) -> list[Array]:
    """The operands in one dtype that LAPACK has. With `finite`, an infinity or a NaN raises `ValueError`."""
    found = [Array(floating(value)[0]) for value in promoted(operation, *map(as_plain_array, xs))]
    advice = "array must not contain infs or NaNs. With check_finite=False they give NaN."
    for x in found if finite else ():
        if (known := known_elements(x._value)) is None:
            require(operation, xp.isfinite(x)._value, advice)
        elif not np.isfinite(known).all():
            raise ArgumentError(f"{operation}: {advice}")
    return found


def matrices(operation: str, *xs: ArrayLike, finite: bool = False, square: bool = True) -> list[Array]:
    """`arrays`, for stacks of matrices."""
    found = arrays(operation, *xs, finite=finite)
    for x in found:
        check_matrices(operation, x._value, square=square)
    return found


def same_batch(operation: str, *xs: Array, core: int = 2) -> list[Array]:
    """The operands with their batch axes, which are all but the last `core`, broadcast together."""
    batch = layout.broadcast_shapes(operation, *(x.shape[:-core] for x in xs))
    return [Array(layout.broadcast(x._value, (*batch, *x.shape[-core:]))) for x in xs]


def solve_for(operation: str, size: int, b: Array, solve: Callable[..., Value], *parts: Value) -> Array:
    """`solve(columns, *parts)` for a right-hand side that is a vector or a stack of matrices.

    The first of `parts` is a stack of matrices, and the others have its batch axes.
    """
    rank = parts[0].ndim - 2
    like = layout.full((*parts[0].shape[:-2], size, size), 0, b.dtype)
    sides, batch = right_hand_side(operation, like, b._value)
    if rank:
        whole = (layout.broadcast(x, (*batch, *x.shape[rank:])) for x in parts)
        x = solve(layout.broadcast(sides, (*batch, *sides.shape[-2:])), *whole)
    else:
        x = m.as_columns(lambda columns: solve(columns, *parts), sides, len(batch))
    return Array(layout.reshape(x, x.shape[:-1]) if b.ndim == 1 else x)


def dagger(a: Array) -> Array:
    """The conjugate transpose."""
    return Array(m.dagger(a._value))


def hermitian(a: Array, lower: bool) -> Array:
    """The Hermitian matrix of which `a` has one triangle."""
    return Array(m.hermitian(a._value, lower=bool(lower)))


def hermitian_part(a: Array) -> Array:
    return (a + dagger(a)) / 2


def identity(a: Array) -> Array:
    return Array(m.identity(a._value))


def largest(a: Array) -> Array:
    """The largest magnitude in each matrix."""
    return xp.max(abs(a), axis=(-2, -1), initial=0)


def in_double(a: Array) -> Array:
    return xp.astype(a, np.promote_types(a.dtype, np.float64), copy=False)


def like(x: Array, model: Array) -> Array:
    """`x` in the dtype of `model`, without its imaginary part if that is real."""
    return xp.astype(x if model.dtype.kind == "c" else xp.real(x), model.dtype)
