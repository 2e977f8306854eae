"""The gamma function and its relatives: beta, factorials, binomial coefficients and zeta."""

from __future__ import annotations

import math
from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError
from fandhe.numpy import special as real
from fandhe.numpy.indexing.assignment import store
from fandhe.numpy.special import betaln, gammaln
from fandhe.primitives.checks import require
from fandhe.primitives.special import beta as beta_primitives
from fandhe.primitives.special.gamma import LARGE, zeta_tail
from fandhe.scipy.options import refuse
from fandhe.scipy.special.definitions import (
    Function,
    formula,
    is_complex,
    native,
    select,
    times,
    ufunc,
    with_slopes,
)

__all__ = [
    "beta", "betaln", "binom", "comb", "digamma", "factorial", "gamma", "gammaln", "gammasgn", "loggamma",
    "multigammaln", "perm", "poch", "polygamma", "psi", "rgamma", "zeta", "zetac",
]  # fmt: skip


def sinpi(z: Array, quarters: int = 0) -> Array:
    """`sin(pi * (z + quarters / 2))`, with exact zeros."""
    halves = xp.rint(2 * xp.real(z))
    angle, quadrant = math.pi * (z - halves / 2), (halves + quarters) % 4
    size = xp.where(quadrant % 2 == 0, xp.sin(angle), xp.cos(angle))
    return xp.where(quadrant < 2, size, -size)


def _trigamma(out: Array, z: Array) -> Array:
    """For complex `z`. Far from the real axis the poles make no difference."""
    mirrored = (xp.real(z) < 0.5) & (xp.abs(xp.imag(z)) < LARGE)
    w = xp.where(mirrored, 1 - z, z)
    start = xp.where(xp.real(w) < 0, w, w + LARGE)
    near = sum(1 / ((w + k) * (w + k)) for k in range(LARGE))
    total = zeta_tail(2, start) / start + xp.where(xp.real(w) < 0, 0, near)
    return xp.where(mirrored, (math.pi / sinpi(xp.where(mirrored, z, 0.5))) ** 2 - total, total)


_gamma = ufunc("gamma z", None, lambda out, z: out * digamma(z))
_digamma = ufunc("psi z", None, _trigamma)


def gamma(z: ArrayLike, /) -> Array:
    """The gamma function."""
    return xp.asarray(_gamma(z)) if xp.iscomplexobj(z) else real.gamma(z)


def digamma(z: ArrayLike, /) -> Array:
    """The derivative of `loggamma`."""
    return xp.asarray(_digamma(z)) if xp.iscomplexobj(z) else real.digamma(z)


def _rgamma_slope(out: Array, z: Array) -> Array:
    """By reflection on the left, where the function has zeros and `digamma` has poles."""
    return select(
        xp.real(z) < 0.5,
        lambda: gamma(1 - z) * (sinpi(z, 1) - digamma(1 - z) * sinpi(z) / math.pi),
        lambda: -times(out, digamma(z)),
    )


psi = digamma
loggamma = ufunc(
    "loggamma z",
    "The principal branch of the logarithm of `gamma`. For real `z` it is NaN below 0.",
    lambda out, z: xp.where(xp.isnan(out), math.nan, digamma(z)),
)
rgamma: Function = ufunc("rgamma z", "`1 / gamma(z)`, which is smooth everywhere.", _rgamma_slope)
gammasgn = ufunc("gammasgn x", "The sign of `gamma(x)`.", lambda out, x: xp.zeros_like(x))


def _digamma_rise(x: Array, step: Array) -> Array:
    """`digamma(x + step) - digamma(x)`, with no cancellation where the step is small."""
    return -Array(beta_primitives.betaln.slope(0, [None, x._value, step._value]))


def _with_log_slopes(name: str, *logs: Function) -> Function:
    """A function whose partials are its value times `logs`, and so fail only at its zeros."""
    return ufunc(name, None, *(lambda out, *args, log=log: times(out, log(*args)) for log in logs))


_poch = _with_log_slopes("poch z m", _digamma_rise, lambda z, m: digamma(z + m))
_binom = _with_log_slopes(
    "binom x y", lambda x, y: _digamma_rise(x - y + 1, y), lambda x, y: -_digamma_rise(x - y + 1, 2 * y - x)
)
_beta = _with_log_slopes("beta a b", lambda a, b: -_digamma_rise(a, b), lambda a, b: -_digamma_rise(b, a))


def _reflected_poch(z: Array, m: Array) -> Array:
    """For `z < 1/2`, with the gamma functions that have poles reflected."""

    def crossing() -> Array:
        return xp.exp(gammaln(z + m) + gammaln(1 - z)) * sinpi(z) / math.pi

    def both() -> Array:
        whole = 1 / (sinpi(m, 1) + times(sinpi(m), sinpi(z, 1) / sinpi(z)))
        return xp.multiply(_poch(1 - z - m, m), xp.where(m == xp.rint(m), whole, sinpi(z) / sinpi(z + m)))

    return select(z + m < 0.5, both, crossing)


def _except_where(test: Array, value: Array, smooth: Function) -> Array:
    """`value`, with the derivatives of `smooth()` where `test` holds."""
    return select(test, lambda: with_slopes(value, smooth), lambda: value)


@formula()
def poch(z: Array, m: Array) -> Array:
    """The rising factorial, `gamma(z + m) / gamma(z)`."""
    return _except_where(z < 0.5, _poch(z, m), lambda: _reflected_poch(z, m))


@formula()
def binom(x: Array, y: Array) -> Array:
    """The binomial coefficient of real numbers, `gamma(x + 1) / (gamma(y + 1) * gamma(x - y + 1))`."""

    def smooth() -> Array:
        """By reflection, which cannot overflow as the gamma functions would."""
        low = xp.where(y < x - y, y, x - y)
        return xp.multiply(beta(x + 1, -low), sinpi(low) / -math.pi)

    return _except_where(xp.minimum(y, x - y) < -0.5, _binom(x, y), smooth)


@formula()
def beta(a: Array, b: Array) -> Array:
    """`gamma(a) * gamma(b) / gamma(a + b)`."""
    value = _beta(a, b)
    return _except_where((value == 0) & (a + b <= 0), value, lambda: gamma(a) * gamma(b) * rgamma(a + b))


def comb(N: ArrayLike, k: ArrayLike, *, exact: bool = False, repetition: bool = False) -> Array:
    """The number of ways to choose `k` things out of `N`, as a float. `exact` is not supported."""
    refuse("comb", exact=bool(exact))
    n, k = xp.asarray(N), xp.asarray(k)
    if repetition:
        return xp.where((k == 0) & (n == 0), 1, binom(n + k - 1, k))
    return xp.where((k <= n) & (n >= 0) & (k >= 0), binom(n, k), 0)


def perm(N: ArrayLike, k: ArrayLike, exact: bool = False) -> Array:
    """The number of ways to arrange `k` things out of `N`, as a float. `exact` is not supported."""
    refuse("perm", exact=bool(exact))
    n, k = xp.asarray(N), xp.asarray(k)
    return xp.where((k <= n) & (n >= 0) & (k >= 0), poch(n - k + 1, k), 0)


def factorial(n: ArrayLike, exact: bool = False, extend: str = "zero") -> Array:
    """`gamma(n + 1)`, and 0 below 0 unless `extend` is "complex". `exact` is not supported."""
    refuse("factorial", exact=bool(exact))
    x = xp.asarray(n)
    if extend not in ("zero", "complex") or (extend == "zero" and is_complex(x)):
        raise ArgumentError(f"factorial: extend must be 'complex', or 'zero' for real n, not {extend!r}.")
    out = gamma(xp.astype(x, xp.result_type(x, xp.float64)) + 1)
    return out if extend == "complex" else xp.where(x < 0, 0, out)


def multigammaln(a: ArrayLike, d: int) -> Array:
    """The logarithm of the gamma function of `d` dimensions."""
    if d != int(d) or d < 0:
        raise ArgumentError(f"multigammaln: the dimension d must be a positive integer, not {d!r}.")
    x = xp.asarray(a) * 1.0
    require("multigammaln", (~(x <= (d - 1) / 2))._value, "a must be greater than (d - 1) / 2.")
    halves = xp.arange(int(d), dtype=x.dtype) / 2
    return xp.sum(gammaln(x[..., None] - halves), axis=-1) + d * (d - 1) / 4 * math.log(math.pi)


_zeta_slope = native("zeta", 0)
_zeta: Function = ufunc("_zeta x q", None, _zeta_slope, lambda out, x, q: -x * _zeta(x + 1, q))
_riemann_zeta = ufunc("_riemann_zeta x", None, lambda out, x: _zeta_slope(out, x, xp.asarray(1.0)))
zetac = ufunc("zetac x", "`zeta(x) - 1`.", lambda out, x: _zeta_slope(out, x, xp.asarray(1.0)))


def zeta(x: ArrayLike, q: ArrayLike | None = None, out: Any = None) -> Array:
    """Riemann's zeta function, or with `q` Hurwitz's. It is differentiable in `x` where that is real.

    >>> zeta(2.0)
    Array(1.64493407, dtype=float64)
    """
    result = xp.asarray(_riemann_zeta(x) if q is None else _zeta(x, q))
    return result if out is None else xp.asarray(store("zeta", out, result))


def polygamma(n: ArrayLike, x: ArrayLike) -> Array:
    """The `n`th derivative of `digamma`."""
    order = xp.asarray(n)
    if order.dtype.kind in "iu":
        return real.polygamma(order, x)
    return xp.where(order == 0, digamma(x), (-1.0) ** (order + 1) * gamma(order + 1) * zeta(order + 1, x))
