"""Sylvester, Lyapunov and Riccati equations, differentiated at their solutions. They need SciPy."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.spec import describe
from fandhe.numpy import linalg
from fandhe.numpy.operands import check_choice
from fandhe.primitives.checks import require
from fandhe.primitives.linalg.matrices import LinAlgError
from fandhe.primitives.linalg.solve import solve
from fandhe.scipy.linalg.operands import (
    arrays,
    dagger,
    hermitian_part,
    identity,
    in_double,
    largest,
    like,
    same_batch,
)
from fandhe.scipy.linalg.schur_basis import schur_form, sylvester
from fandhe.transforms.control.loops import while_loop
from fandhe.transforms.custom import custom_jvp

__all__ = [
    *("solve_continuous_are", "solve_continuous_lyapunov", "solve_discrete_are", "solve_discrete_lyapunov"),
    *("solve_lyapunov", "solve_sylvester"),
]

# The sign iteration converges quadratically, and Newton's method refines its result.
_SIGN_TOLERANCE, _MOST_SIGN_STEPS, _NEWTON_STEPS = 1e-7, 100, 2
_RESIDUAL_TOLERANCE = 1e-6


def _fitted(operation: str, shapes: str, *xs: ArrayLike) -> list[Array]:
    """The matrices, whose sizes must match as the letters of `shapes` do, with one batch shape."""
    found, sizes = [xp.atleast_2d(x) for x in arrays(operation, *xs, finite=True)], dict[str, int]()
    for letters, x in zip(shapes.split(), found, strict=False):
        if tuple(map(sizes.setdefault, letters, x.shape[-2:])) != x.shape[-2:]:
            wanted = ", ".join("x".join(each) for each in shapes.split()[: len(xs)])
            given = ", ".join(map(describe, found))
            raise ShapeError(f"{operation}: the matrices must be {wanted}, not {given}.")
    return same_batch(operation, *found)


def solve_sylvester(a: ArrayLike, b: ArrayLike, q: ArrayLike) -> Array:
    """The `x` with `a @ x + x @ b == q`. It is not finite if `a` and `-b` share an eigenvalue."""
    left, right, c = _fitted("solve_sylvester", "MM NN MN", a, b, q)
    return like(sylvester(schur_form(left), schur_form(right), c), c)


def _lyapunov(a: Array, q: Array) -> Array:
    t, u = schur_form(a)
    # In the reverse order of the basis, the conjugate transpose of a Schur form is upper triangular too.
    return like(sylvester((t, u), (dagger(t)[..., ::-1, ::-1], u[..., ::-1]), q), q)


def solve_continuous_lyapunov(a: ArrayLike, q: ArrayLike) -> Array:
    """The `x` with `a @ x + x @ a.conj().T == q`.

    >>> solve_continuous_lyapunov([[-1.0]], [[-4.0]])
    Array([[2.]], dtype=float64)
    """
    return _lyapunov(*_fitted("solve_continuous_lyapunov", "MM MM", a, q))


solve_lyapunov = solve_continuous_lyapunov


def _stein(a: Array, q: Array) -> Array:
    """The Cayley transform makes a continuous equation of it."""
    one = identity(a)
    inverse = Array(solve((a + one)._value, one._value))
    return _lyapunov(inverse @ (a - one), -2 * inverse @ q @ dagger(inverse))


def solve_discrete_lyapunov(a: ArrayLike, q: ArrayLike, method: str | None = None) -> Array:
    """The `x` with `a @ x @ a.conj().T - x + q == 0`."""
    method = method and method.lower()
    check_choice("solve_discrete_lyapunov", "method", method, (None, "direct", "bilinear"))
    matrix, c = _fitted("solve_discrete_lyapunov", "MM MM", a, q)
    *batch, _, n = c.shape
    if method == "bilinear" or (method is None and n >= 10):
        return like(_stein(in_double(matrix), in_double(c)), c)
    kronecker = matrix[..., :, None, :, None] * xp.conj(matrix)[..., None, :, None, :]
    system = np.eye(n * n, dtype=c.dtype) - xp.reshape(kronecker, (*batch, n * n, n * n))
    return xp.reshape(linalg.solve(system, xp.reshape(c, (*batch, n * n, 1))), c.shape)


def _divided(a: Array, b: Array) -> Array:
    """`inv(a) @ b`, or NaN."""
    return Array(solve(a._value, b._value))


def _sign(z: Array) -> Array:
    """Newton's iteration for the matrix sign, scaled by the determinant (Byers, 1987)."""

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        z = state[0] * xp.exp(-linalg.slogdet(state[0]).logabsdet / state[0].shape[-1])[..., None, None]
        new = (z + _divided(z, identity(z))) / 2
        return new, xp.any(largest(new - state[0]) > _SIGN_TOLERANCE * largest(new)), state[2] + 1

    sign: Array = while_loop(lambda state: state[1] & (state[2] < _MOST_SIGN_STEPS), step, (z, True, 0))[0]
    return sign


def _blocks(*rows: list[Array]) -> Array:
    return xp.concat([xp.concat(row, axis=-1) for row in rows], axis=-2)


def _closed_loop(discrete: bool, a: Array, g: Array, x: Array) -> Array:
    return _divided(identity(a) + g @ x, a) if discrete else a - g @ x


def _residual(discrete: bool, a: Array, g: Array, q: Array, x: Array) -> Array:
    loop = _closed_loop(discrete, a, g, x)
    return q + (dagger(a) @ x @ loop - x if discrete else dagger(a) @ x + x @ loop)


def _correction(discrete: bool, loop: Array, residual: Array) -> Array:
    """The change in the solution that cancels a small residual."""
    return hermitian_part(_stein(dagger(loop), residual) if discrete else _lyapunov(dagger(loop), -residual))


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _stabilising(discrete: bool, a: Array, g: Array, q: Array) -> Array:
    """The solution for which `[1; x]` spans the stable subspace of the Hamiltonian, or of the pencil."""
    n, one, zero = a.shape[-1], identity(a), xp.zeros_like(a)
    ratio = (largest(q) / largest(g))[..., None, None]
    scale = xp.where((ratio > 0) & (ratio < np.inf), xp.sqrt(ratio), 1)
    if discrete:
        left, right = _blocks([a, zero], [-q / scale, one]), _blocks([one, g * scale], [zero, dagger(a)])
        hamiltonian = _divided(left + right, left - right)
    else:
        hamiltonian = _blocks([a, -g * scale], [-q / scale, -dagger(a)])
    unstable = _sign(hamiltonian) + identity(hamiltonian)
    basis, triangle = linalg.qr(unstable[..., n:])
    x = hermitian_part(_divided(triangle, -dagger(basis) @ unstable[..., :n])) * scale
    for _ in range(_NEWTON_STEPS):
        x = x + _correction(discrete, _closed_loop(discrete, a, g, x), _residual(discrete, a, g, q, x))
    w, size = linalg.eigvals(_closed_loop(discrete, a, g, x)), largest(a) + discrete
    terms = largest(q) + largest(x) * (size * size if discrete else size + largest(g @ x))
    is_solved = largest(_residual(discrete, a, g, q, x)) <= _RESIDUAL_TOLERANCE * terms
    holds = is_solved & xp.all(abs(w) < 1 if discrete else xp.real(w) < 0, axis=-1)
    operation = "solve_discrete_are" if discrete else "solve_continuous_are"
    require(operation, holds._value, "Failed to find a finite, stabilising solution.", LinAlgError)
    return x


@_stabilising.defjvp
def _(discrete: bool, primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (a, g, _), (da, dg, dq), x = primals, tangents, _stabilising(discrete, *primals)
    loop = _closed_loop(discrete, a, g, x)
    y = x @ loop if discrete else x
    return x, _correction(discrete, loop, dq + dagger(da) @ y + dagger(y) @ (da - dg @ y))


def _riccati(operation: str, *given: ArrayLike) -> Array:
    """Removes `s` and `e`, and leaves `r` only in `g = b @ inv(r) @ dagger(b)`."""
    named = {name: x for name, x in zip("abqres", given, strict=True) if x is not None}
    shapes = dict(zip("abqres", ("MM", "MN", "MM", "NN", "MM", "MN"), strict=True))
    found = _fitted(operation, " ".join(shapes[name] for name in named), *named.values())
    wide = dict(zip(named, map(in_double, found), strict=True))
    for name in "qr":
        noise = 100 * wide[name].shape[-1] * float(np.finfo(found[0].dtype).eps) * largest(wide[name])
        is_hermitian = largest(wide[name] - dagger(wide[name])) <= noise
        require(operation, is_hermitian._value, f"Matrix {name} should be symmetric/hermitian.")
    a, b, q, r = wide["a"], wide["b"], hermitian_part(wide["q"]), hermitian_part(wide["r"])
    if "s" in wide:
        gain = linalg.solve(r, dagger(wide["s"]))
        a, q = a - b @ gain, q - wide["s"] @ gain
    if "e" in wide:
        inverse = linalg.inv(wide["e"])
        a, b = inverse @ a, inverse @ b
    x = _stabilising("discrete" in operation, a, b @ linalg.solve(r, dagger(b)), q)
    return like(dagger(inverse) @ x @ inverse if "e" in wide else x, found[0])


def solve_continuous_are(
    a: ArrayLike,
    b: ArrayLike,
    q: ArrayLike,
    r: ArrayLike,
    e: ArrayLike = None,
    s: ArrayLike = None,
    balanced: bool = True,
) -> Array:
    """The stabilising `x` with `a.T @ x + x @ a - x @ b @ inv(r) @ b.T @ x + q == 0`.

    It raises `LinAlgError` if there is none. The gradients in `q` and `r` are symmetric.
    """
    return _riccati("solve_continuous_are", a, b, q, r, e, s)


def solve_discrete_are(
    a: ArrayLike,
    b: ArrayLike,
    q: ArrayLike,
    r: ArrayLike,
    e: ArrayLike = None,
    s: ArrayLike = None,
    balanced: bool = True,
) -> Array:
    """The stabilising `x` with `a.T @ x @ (a - b @ inv(r + b.T @ x @ b) @ b.T @ x @ a) - x + q == 0`.

    It is as `solve_continuous_are`. Unlike SciPy's, it needs `r` to be invertible.
    """
    return _riccati("solve_discrete_are", a, b, q, r, e, s)
