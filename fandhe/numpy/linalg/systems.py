"""Square linear systems, inverses and determinants."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import Value, describe
from fandhe.numpy.linalg.matrix_operands import check_matrices, floating, matrices, result, right_hand_side
from fandhe.numpy.operands import check_choice, normalize_axes, promoted, value_of
from fandhe.primitives import layout
from fandhe.primitives.elementwise import constant, where
from fandhe.primitives.linalg import matrices as m
from fandhe.primitives.linalg.determinants import det_p, slogdet_p
from fandhe.primitives.linalg.solve import Form, checked_solve_p

__all__ = ["det", "inv", "slogdet", "solve", "solve_triangular", "tensorinv", "tensorsolve"]


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def _solve(operation: str, a: Value, b: Value, form: Form) -> Array:
    (a, dtype), (sides, batch) = floating(a), right_hand_side(operation, a, floating(b)[0])
    shape = (*batch, *sides.shape[-2:])
    sides = layout.broadcast(sides, shape)
    if batch and math.prod(a.shape[:-2]) == 1:
        x = checked_solve_p.shared(layout.reshape(a, a.shape[-2:]), sides, form=form, operation=operation)
    else:
        a = layout.broadcast(a, (*batch, *a.shape[-2:]))
        x = checked_solve_p(a, sides, form=form, operation=operation)
    return result(layout.reshape(x, shape[:-1]) if b.ndim == 1 else x, dtype)


def solve(a: ArrayLike, b: ArrayLike) -> Array:
    """The `x` with `a @ x == b`. It raises `LinAlgError` if `a` is singular.

    `b` is a vector only if it has one axis. Otherwise it is a stack of matrices, which broadcasts with `a`.

    >>> solve([[2.0, 0.0], [1.0, 1.0]], [2.0, 4.0])
    Array([1., 3.], dtype=float64)
    """
    matrix, sides = promoted("solve", a, b)
    check_matrices("solve", matrix, square=True)
    return _solve("solve", matrix, sides, "full")


def solve_triangular(
    a: ArrayLike, b: ArrayLike, /, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> Array:
    """`solve` for the upper triangle of `a`, or the `lower` one, as in `scipy.linalg`.

    `trans` of 1 or "T" solves with the transpose, and 2 or "C" with the conjugate transpose.
    `unit_diagonal` takes the diagonal to be ones.

    >>> solve_triangular([[2.0, 0.0], [1.0, 1.0]], [2.0, 4.0], lower=True)
    Array([1., 3.], dtype=float64)
    """
    check_choice("solve_triangular", "trans", trans, (0, 1, 2, "N", "T", "C"))
    matrix, sides = promoted("solve_triangular", a, b)
    check_matrices("solve_triangular", matrix, square=True)
    if unit_diagonal:
        matrix = where(m.diagonal_mask(matrix), constant(1, matrix), matrix)
    if trans not in (0, "N"):
        matrix, lower = layout.matrix_transpose(matrix) if trans in (1, "T") else m.dagger(matrix), not lower
    return _solve("solve_triangular", matrix, sides, "lower" if lower else "upper")


def inverse(operation: str, a: ArrayLike) -> Array:
    value, dtype = matrices(operation, a, square=True)
    return result(checked_solve_p(value, m.identity(value), form="full", operation=operation), dtype)


def inv(a: ArrayLike) -> Array:
    """The inverse. It raises `LinAlgError` if `a` is singular.

    >>> inv([[2.0, 0.0], [0.0, 4.0]]).diagonal()
    Array([0.5 , 0.25], dtype=float64)
    """
    return inverse("inv", a)


def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Any = None) -> Array:
    """The `x` with `tensordot(a, x, x.ndim) == b`, after the `axes` of `a` have been moved to its end."""
    tensor, sides = promoted("tensorsolve", a, b)
    moved = () if axes is None else normalize_axes("tensorsolve", axes, tensor.ndim)
    tensor = layout.transpose(tensor, (*(i for i in range(tensor.ndim) if i not in moved), *moved))
    shape, size = tensor.shape[sides.ndim :], sides.size
    if math.prod(shape) != size or tensor.size != size**2:
        raise ShapeError(
            f"tensorsolve: {describe(tensor)} and {describe(sides)} are not a square system. The first must "
            "have the axes of the second, and then axes with as many elements again."
        )
    x = _solve("tensorsolve", layout.reshape(tensor, (size, size)), layout.reshape(sides, (size,)), "full")
    return Array(layout.reshape(x._value, shape))


def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    """The inverse of `a` as a matrix whose rows are its first `ind` axes. Those axes come last in it."""
    if ind <= 0:
        raise ArgumentError(f"tensorinv: ind must be positive, not {ind}.")
    tensor = value_of("tensorinv", a)
    first, last = tensor.shape[:ind], tensor.shape[ind:]
    matrix = Array(layout.reshape(tensor, (math.prod(first), math.prod(last))))
    return Array(layout.reshape(inverse("tensorinv", matrix)._value, (*last, *first)))


def det(a: ArrayLike) -> Array:
    """The determinant. Its derivatives are right at singular matrices too.

    >>> det([[2.0, 7.0], [0.0, 1.0]])
    Array(2., dtype=float64)
    """
    value, dtype = matrices("det", a, square=True)
    return result(det_p(value), dtype)


def slogdet(a: ArrayLike) -> SlogdetResult:
    """The sign of the determinant and the logarithm of its magnitude: 0 and `-inf` if `a` is singular.

    >>> slogdet([[0.0, 1.0], [1.0, 0.0]]).sign
    Array(-1., dtype=float64)
    """
    value, dtype = matrices("slogdet", a, square=True)
    return SlogdetResult(*(result(each, dtype) for each in slogdet_p(value)))
