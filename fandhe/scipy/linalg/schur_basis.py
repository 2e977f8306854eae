"""A matrix in the basis of its Schur vectors, for functions that need no eigenvectors."""

from __future__ import annotations

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.primitives.linalg import structured
from fandhe.primitives.linalg.schur_forms import triangular_sylvester_p
from fandhe.scipy.linalg.operands import dagger, in_double, same_batch
from fandhe.transforms.stop_gradient import stop_gradient


def in_basis(a: Array, basis: Array, known: Array) -> Array:
    """`dagger(basis) @ a @ basis` for a constant unitary `basis`, with the value `known` free of rounding."""
    return known + dagger(basis) @ xp.subtract(a, stop_gradient(a)) @ basis


def schur_form(a: Array) -> tuple[Array, Array]:
    """`(t, u)` in complex128, with `a == u @ t @ dagger(u)`.

    `u` is constant. So `t` is upper triangular in value, but not in its derivatives.
    """
    wide = in_double(a)
    if not a.size:
        return xp.astype(wide, xp.complex128), xp.zeros(a.shape, xp.complex128)
    triangle, basis = map(Array, structured.schur(stop_gradient(wide)._value))
    return in_basis(wide, basis, triangle), basis


def sylvester(left: tuple[Array, Array], right: tuple[Array, Array], c: Array) -> Array:
    """The `x` with `a @ x + x @ b == c`, from the Schur forms of `a` and `b`."""
    (s, u), (t, v) = left, right
    operands = same_batch("solve_sylvester", s, t, dagger(u) @ c @ v)
    return u @ Array(triangular_sylvester_p(*(each._value for each in operands))) @ dagger(v)
