"""Orthogonal polynomials, associated Legendre functions and spherical harmonics.

None is differentiable in its degree. The slope of each is another polynomial, so it holds at the ends too.
"""

from __future__ import annotations

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, UnsupportedError
from fandhe.primitives.checks import require
from fandhe.scipy.options import refuse
from fandhe.scipy.special.definitions import Function, formula, native, parity, select, slope, times, ufunc
from fandhe.scipy.special.gamma_functions import binom, poch

__all__ = [
    "eval_chebyc", "eval_chebys", "eval_chebyt", "eval_chebyu", "eval_gegenbauer", "eval_genlaguerre",
    "eval_hermite", "eval_hermitenorm", "eval_jacobi", "eval_laguerre", "eval_legendre", "eval_sh_chebyt",
    "eval_sh_chebyu", "eval_sh_jacobi", "eval_sh_legendre", "legendre_p", "lpmv", "sph_harm_y",
    "sph_legendre_p",
]  # fmt: skip


def _polynomial(signature: str, doc: str, rate: Function) -> Function:
    """`rate` is the slope in `x`, for a degree other than 0."""
    name, _, *shapes, _ = signature.split()

    def in_parameter(operand: int) -> Function:
        def partial(out: Array, n: Array, *args: Array) -> Array:
            if n.dtype.kind == "f":
                advice = "differentiable in its parameters only at a whole degree."
                require(name, (n == xp.rint(n))._value, advice, UnsupportedError)
            return xp.asarray(native(name, operand)(out, n, *args))

        return partial

    def in_x(out: Array, n: Array, *args: Array) -> Array:
        return xp.where(n == 0, 0, rate(n, *args))

    return ufunc(signature, doc, None, *map(in_parameter, range(1, len(shapes) + 1)), in_x, whole="n")


def _chebyu_slope(n: Array, x: Array) -> Array:
    """A negative degree `n` gives minus the polynomial of degree `-n - 2`."""
    size = xp.abs(n + 1)
    return xp.where((size == 0) | (size == 1), 0, 2 * xp.sign(n + 1) * eval_gegenbauer(size - 2, 2.0, x))


def _legendre_slope(n: Array, x: Array) -> Array:
    return xp.where(n == -1, 0, eval_gegenbauer(xp.where(n < -0.5, -n - 2, n - 1), 1.5, x))


eval_jacobi: Function = _polynomial(
    "eval_jacobi n alpha beta x",
    "The Jacobi polynomial.",
    lambda n, a, b, x: (n + a + b + 1) / 2 * eval_jacobi(n - 1, a + 1, b + 1, x),
)
eval_gegenbauer: Function = _polynomial(
    "eval_gegenbauer n alpha x",
    "The Gegenbauer polynomial.",
    lambda n, alpha, x: 2 * alpha * eval_gegenbauer(n - 1, alpha + 1, x),
)
eval_genlaguerre: Function = _polynomial(
    "eval_genlaguerre n alpha x",
    "The generalised Laguerre polynomial.",
    lambda n, alpha, x: -eval_genlaguerre(n - 1, alpha + 1, x),
)
eval_laguerre = _polynomial(
    "eval_laguerre n x", "The Laguerre polynomial.", lambda n, x: -eval_genlaguerre(n - 1, 1.0, x)
)
eval_legendre = _polynomial("eval_legendre n x", "The Legendre polynomial.", _legendre_slope)
eval_chebyu = _polynomial("eval_chebyu n x", "The Chebyshev polynomial of the second kind.", _chebyu_slope)
eval_chebyt = _polynomial(
    "eval_chebyt n x", "The Chebyshev polynomial of the first kind.", lambda n, x: n * eval_chebyu(n - 1, x)
)
eval_hermite: Function = _polynomial(
    "eval_hermite n x", "The physicist's Hermite polynomial.", lambda n, x: 2 * n * eval_hermite(n - 1, x)
)
eval_hermitenorm: Function = _polynomial(
    "eval_hermitenorm n x",
    "The probabilist's Hermite polynomial.",
    lambda n, x: n * eval_hermitenorm(n - 1, x),
)
_of_degree = formula(whole="n", real=False)


@_of_degree
def eval_chebyc(n: Array, x: Array) -> Array:
    """`2 * eval_chebyt(n, x / 2)`."""
    return xp.multiply(2, eval_chebyt(n, x / 2))


@_of_degree
def eval_chebys(n: Array, x: Array) -> Array:
    """`eval_chebyu(n, x / 2)`."""
    return xp.asarray(eval_chebyu(n, x / 2))


@_of_degree
def eval_sh_chebyt(n: Array, x: Array) -> Array:
    """`eval_chebyt(n, 2 * x - 1)`."""
    return xp.asarray(eval_chebyt(n, 2 * x - 1))


@_of_degree
def eval_sh_chebyu(n: Array, x: Array) -> Array:
    """`eval_chebyu(n, 2 * x - 1)`."""
    return xp.asarray(eval_chebyu(n, 2 * x - 1))


@_of_degree
def eval_sh_legendre(n: Array, x: Array) -> Array:
    """`eval_legendre(n, 2 * x - 1)`."""
    return xp.asarray(eval_legendre(n, 2 * x - 1))


@_of_degree
def eval_sh_jacobi(n: Array, p: Array, q: Array, x: Array) -> Array:
    """The monic Jacobi polynomial on the interval from 0 to 1."""
    return xp.divide(eval_jacobi(n, p - q, q - 1, 2 * x - 1), binom(2 * n + p - 1, n))


def _ferrers(m: Array, v: Array, x: Array) -> Array:
    """`lpmv`, as a power of the sine times a derivative of the Legendre function."""
    v, order = xp.where(v < -0.5, -v - 1, v), xp.abs(m)
    degree, alpha = v - order, order + 0.5
    polynomial = select(
        v == xp.rint(v),
        lambda: eval_gegenbauer(xp.astype(degree, xp.int64), alpha, x),
        lambda: eval_gegenbauer(degree, alpha, x),
    )
    factor = poch(0.5, order) * 2**order * xp.where(m < 0, 1 / poch(degree + 1, 2 * order), parity(m))
    return times(factor * polynomial, ((1 - x) * (1 + x)) ** (order / 2))


lpmv = ufunc(
    "lpmv m v x",
    "The associated Legendre function of order `m` and degree `v`. It is differentiable in `x` only.",
    None,
    None,
    lambda out, m, v, x: xp.where(xp.isnan(out), xp.nan, slope(_ferrers, 2, m, v, x)),
)


def _ladder(out: Array, n: Array, m: Array, theta: Array) -> Array:
    """The slope of `sph_legendre_p`, from the orders on each side. SciPy takes the sine's magnitude."""
    up, down = (
        xp.sqrt(xp.maximum((n - step * m) * (n + step * m + 1), 0) * 0.25)
        * _sph_legendre_p(n, m + step, theta)
        for step in (1, -1)
    )
    return xp.where(xp.abs(m) > n, 0, xp.where(xp.sin(theta) < 0, down - up, up - down))


_sph_legendre_p: Function = ufunc("sph_legendre_p n m theta", None, None, None, _ladder, whole="n m")


def _with_derivatives(operation: str, function: Function, x: ArrayLike, diff_n: int) -> Array:
    """`function(x)` and its first `diff_n` derivatives, stacked."""
    if diff_n not in (0, 1, 2):
        raise ArgumentError(f"{operation}: diff_n must be 0, 1 or 2, not {diff_n!r}.")
    steps: list[Function] = [function, lambda x: slope(steps[0], 0, x), lambda x: slope(steps[1], 0, x)]
    return xp.stack([step(xp.asarray(x) * 1.0) for step in steps[: diff_n + 1]])


def legendre_p(n: ArrayLike, z: ArrayLike, *, diff_n: int = 0) -> Array:
    """The Legendre polynomial and its first `diff_n` derivatives, along a new first axis."""
    return _with_derivatives("legendre_p", lambda z: eval_legendre(n, z), z, diff_n)


def sph_legendre_p(n: ArrayLike, m: ArrayLike, theta: ArrayLike, *, diff_n: int = 0) -> Array:
    """`sph_harm_y` at `phi = 0` and its first `diff_n` derivatives, along a new first axis."""
    return _with_derivatives("sph_legendre_p", lambda theta: _sph_legendre_p(n, m, theta), theta, diff_n)


def sph_harm_y(n: ArrayLike, m: ArrayLike, theta: ArrayLike, phi: ArrayLike, *, diff_n: int = 0) -> Array:
    """The spherical harmonic at polar angle `theta` and azimuth `phi`. `diff_n` is not supported.

    >>> abs(sph_harm_y(0, 0, 0.3, 0.4))
    Array(0.28209479, dtype=float64)
    """
    refuse("sph_harm_y", diff_n=diff_n != 0)
    return xp.multiply(_sph_legendre_p(n, m, theta), xp.exp(1j * (xp.asarray(m) * xp.asarray(phi))))
