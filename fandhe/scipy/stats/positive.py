"""Continuous distributions on the positive numbers, most of them relatives of the gamma distribution."""

from __future__ import annotations

import math
from math import inf, nan, pi
from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.scipy import special as sp
from fandhe.scipy.special.definitions import select
from fandhe.scipy.special.distribution_functions import beta_of_odds, noncentral_log_density
from fandhe.scipy.stats.distribution import Continuous
from fandhe.scipy.stats.numerics import Function, from_raw, log1mexp, tail_mass
from fandhe.scipy.stats.real_line import HALF_LOG_TAU, cauchy_log_density, normal_log_density

__all__ = [
    "betaprime", "chi", "chi2", "expon", "f", "fisk", "gamma", "gompertz", "halfcauchy", "halfnorm",
    "invgamma", "invgauss", "lognorm", "maxwell", "nakagami", "ncx2", "rayleigh", "rice",
]  # fmt: skip

POSITIVE = (0, inf)
# Below this a tail is about to underflow, and its logarithm is computed from the density's.
_TINY = 1e-280


def _gamma_log_density(x: Array, a: ArrayLike) -> Array:
    return sp.xlogy(a - 1, x) - x - sp.gammaln(a)


def log_gamma_tail(a: ArrayLike, x: Array, upper: bool) -> Array:
    """The logarithm of `gammaincc` or `gammainc`, also where they underflow."""
    own, other = (sp.gammaincc, sp.gammainc) if upper else (sp.gammainc, sp.gammaincc)
    mass = own(a, x)

    def far() -> Array:
        """By continued fractions, which converge at once so far from the mean."""
        rest: Any = 0.0
        for k in range(10, 0, -1):
            rest = k * (a - k) / (x - a + (2 * k + 1) + rest) if upper else k * x / (a + k - x + rest)
        return _gamma_log_density(x, a + 1) + xp.log(a / (x - a + 1 + rest if upper else a - x + rest))

    def near() -> Array:
        return select(mass < 0.75, lambda: xp.log(mass), lambda: xp.log1p(-other(a, x)))

    return select((mass < _TINY) & (x > 0) & (x < inf), far, near)


def _gamma_of(shape: Function, forward: Function, back: Function, *, falling: bool = False) -> dict[str, Any]:
    """The tails and quantiles of an `x` for which `forward(x, *shapes)` has a gamma distribution."""
    lower = ("sf", "logsf", "isf") if falling else ("cdf", "logcdf", "ppf")
    upper = ("cdf", "logcdf", "ppf") if falling else ("sf", "logsf", "isf")
    return {
        "support": POSITIVE,
        lower[0]: lambda x, *s: sp.gammainc(shape(*s), forward(x, *s)),
        upper[0]: lambda x, *s: sp.gammaincc(shape(*s), forward(x, *s)),
        lower[1]: lambda x, *s: log_gamma_tail(shape(*s), forward(x, *s), False),
        upper[1]: lambda x, *s: log_gamma_tail(shape(*s), forward(x, *s), True),
        lower[2]: lambda q, *s: back(sp.gammaincinv(shape(*s), q), *s),
        upper[2]: lambda q, *s: back(sp.gammainccinv(shape(*s), q), *s),
    }


def _gamma_entropy(a: Array) -> Array:
    u = 1 / a  # The exact terms cancel for a large shape.
    far = HALF_LOG_TAU + 0.5 + xp.log(a) / 2 - u * (1 / 3 + u * (1 / 12 + u * (1 / 90 - u / 120)))
    return xp.where(a < 250, a + sp.gammaln(a) + (1 - a) * sp.digamma(a), far)


def _chi_moments(df: ArrayLike) -> tuple[Array, ...]:
    mean = math.sqrt(2) * sp.poch(df / 2, 0.5)
    return from_raw(mean, df, mean * (df + 1), df * (df + 2))


def _chi_entropy(df: ArrayLike) -> Array:
    return _gamma_entropy(xp.asarray(df / 2)) - (math.log(2) + sp.digamma(df / 2)) / 2


def _chi_log_density(x: Array, df: ArrayLike) -> Array:
    return sp.xlogy(df - 1, x) - x * x / 2 - sp.gammaln(df / 2) - xp.multiply(df / 2 - 1, math.log(2))


def _nakagami_moments(nu: Array) -> tuple[Array, ...]:
    mean, var, *rest = _chi_moments(2 * nu)
    return mean / xp.sqrt(2 * nu), var / (2 * nu), *rest


expon = Continuous(
    "expon",
    "The exponential distribution, with mean `scale`.",
    support=POSITIVE,
    logpdf=lambda x: -x,
    logsf=lambda x: -x,
    ppf=lambda q: -xp.log1p(-q),
    isf=lambda q: -xp.log(q),
    moments=lambda: (1.0, 1.0, 2.0, 6.0),
    entropy=lambda: 1.0,
)
gamma = Continuous(
    "gamma a",
    "The gamma distribution.",
    logpdf=_gamma_log_density,
    **_gamma_of(lambda a: a, lambda x, a: x, lambda y, a: y),
    moments=lambda a: (a, a, 2 / xp.sqrt(a), 6 / a),
    entropy=_gamma_entropy,
)
chi2 = Continuous(
    "chi2 df",
    "The chi-square distribution.",
    logpdf=lambda x, df: _gamma_log_density(x / 2, df / 2) - math.log(2),
    **_gamma_of(lambda df: df / 2, lambda x, df: x / 2, lambda y, df: 2 * y),
    moments=lambda df: (df, 2 * df, xp.sqrt(8 / df), 12 / df),
    entropy=lambda df: _gamma_entropy(df / 2) + math.log(2),
)
chi = Continuous(
    "chi df",
    "The distribution of the length of `df` standard normal variables.",
    logpdf=_chi_log_density,
    **_gamma_of(lambda df: df / 2, lambda x, df: x * x / 2, lambda y, df: xp.sqrt(2 * y)),
    moments=_chi_moments,
    entropy=_chi_entropy,
)
maxwell = Continuous(
    "maxwell",
    "The Maxwell distribution: `chi` with 3 degrees of freedom.",
    logpdf=lambda x: _chi_log_density(x, 3.0),
    **_gamma_of(lambda: 1.5, lambda x: x * x / 2, lambda y: xp.sqrt(2 * y)),
    moments=lambda: _chi_moments(3.0),
    entropy=lambda: _chi_entropy(3.0),
)
rayleigh = Continuous(
    "rayleigh",
    "The Rayleigh distribution: `chi` with 2 degrees of freedom.",
    support=POSITIVE,
    logpdf=lambda x: xp.log(x) - x * x / 2,
    logsf=lambda x: x * x / -2,
    ppf=lambda q: xp.sqrt(-2 * xp.log1p(-q)),
    isf=lambda q: xp.sqrt(-2 * xp.log(q)),
    moments=lambda: _chi_moments(2.0),
    entropy=lambda: _chi_entropy(2.0),
)
halfnorm = Continuous(
    "halfnorm",
    "The distribution of the magnitude of a normal variable.",
    support=POSITIVE,
    logpdf=lambda x: normal_log_density(x) + math.log(2),
    cdf=lambda x: sp.erf(x / math.sqrt(2)),
    sf=lambda x: sp.erfc(x / math.sqrt(2)),
    logsf=lambda x: xp.where(x < 1, xp.log1p(-sp.erf(x / math.sqrt(2))), sp.log_ndtr(-x) + math.log(2)),
    ppf=lambda q: math.sqrt(2) * sp.erfinv(q),
    isf=lambda q: -sp.ndtri(q / 2),
    moments=lambda: _chi_moments(1.0),
    entropy=lambda: _chi_entropy(1.0),
)
nakagami = Continuous(
    "nakagami nu",
    "The Nakagami distribution.",
    logpdf=lambda x, nu: _chi_log_density(x * xp.sqrt(2 * nu), 2 * nu) + xp.log(2 * nu) / 2,
    **_gamma_of(lambda nu: nu, lambda x, nu: nu * x * x, lambda y, nu: xp.sqrt(y / nu)),
    moments=_nakagami_moments,
    entropy=lambda nu: _chi_entropy(2 * nu) - xp.log(2 * nu) / 2,
)
invgamma = Continuous(
    "invgamma a",
    "The inverse gamma distribution.",
    is_open=True,
    logpdf=lambda x, a: -(a + 1) * xp.log(x) - 1 / x - sp.gammaln(a),
    **_gamma_of(lambda a: a, lambda x, a: 1 / x, lambda y, a: 1 / y, falling=True),
    moments=lambda a: (
        xp.where(a > 1, 1 / (a - 1), inf),
        xp.where(a > 2, 1 / ((a - 1) ** 2 * (a - 2)), inf),
        xp.where(a > 3, 4 * xp.sqrt(a - 2) / (a - 3), nan),
        xp.where(a > 4, (30 * a - 66) / ((a - 3) * (a - 4)), nan),
    ),
    entropy=lambda a: _gamma_entropy(a) - 2 * sp.digamma(a),
)
halfcauchy = Continuous(
    "halfcauchy",
    "The distribution of the magnitude of a Cauchy variable.",
    support=POSITIVE,
    logpdf=lambda x: cauchy_log_density(x) + math.log(2),
    cdf=lambda x: 2 / pi * xp.atan(x),
    sf=lambda x: 2 / pi * xp.atan2(1, x),
    ppf=lambda q: xp.where(q < 0.5, xp.tan(pi / 2 * q), 1 / xp.tan(pi / 2 * (1 - q))),
    isf=lambda q: xp.where(q < 0.5, 1 / xp.tan(pi / 2 * q), xp.tan(pi / 2 * (1 - q))),
    moments=lambda: (inf, inf, nan, nan),
    entropy=lambda: math.log(2 * pi),
)


def _lognormal_moments(s: Array) -> tuple[Array, ...]:
    w = xp.expm1(s * s)
    return xp.exp(s * s / 2), w * (w + 1), (w + 3) * xp.sqrt(w), w * (16 + w * (15 + w * (6 + w)))


lognorm = Continuous(
    "lognorm s",
    "The distribution whose logarithm is normal, with mean `log(scale)` and standard deviation `s`.",
    support=POSITIVE,
    is_open=True,
    logpdf=lambda x, s: normal_log_density(xp.log(x) / s) - xp.log(x) - xp.log(s),
    cdf=lambda x, s: sp.ndtr(xp.log(x) / s),
    sf=lambda x, s: sp.ndtr(-xp.log(x) / s),
    logcdf=lambda x, s: sp.log_ndtr(xp.log(x) / s),
    logsf=lambda x, s: sp.log_ndtr(-xp.log(x) / s),
    ppf=lambda q, s: xp.exp(s * sp.ndtri(q)),
    isf=lambda q, s: xp.exp(-s * sp.ndtri(q)),
    moments=_lognormal_moments,
    entropy=lambda s: HALF_LOG_TAU + 0.5 + xp.log(s),
)


def _odds(q: Array, a: Array, b: Array, upper: bool) -> Array:
    """A quantile of `betaprime`. The beta variable and its complement are each found to full precision."""
    own, other = (sp.betainccinv, sp.betaincinv) if upper else (sp.betaincinv, sp.betainccinv)
    return xp.divide(own(a, b, q), other(b, a, q))


def _betaprime_log_density(x: Array, a: Array, b: Array) -> Array:
    return sp.xlogy(a - 1, x) - (a + b) * xp.log1p(x) - sp.betaln(a, b)


def _betaprime_moments(a: Array, b: Array, scale: ArrayLike = 1.0) -> tuple[Array, ...]:
    mean, spread = scale * a / (b - 1), a * (a + b - 1)
    return (
        xp.where(b > 1, mean, inf),
        xp.where(b > 2, mean * mean * (a + b - 1) / (a * (b - 2)), inf),
        xp.where(b > 3, 2 * (2 * a + b - 1) / (b - 3) * xp.sqrt((b - 2) / spread), nan),
        xp.where(
            b > 4, 6 * (spread * (5 * b - 11) + (b - 1) ** 2 * (b - 2)) / (spread * (b - 3) * (b - 4)), nan
        ),
    )


def _betaprime_entropy(a: Array, b: Array) -> Array:
    return sp.betaln(a, b) + (1 - a) * sp.digamma(a) - (1 + b) * sp.digamma(b) + (a + b) * sp.digamma(a + b)


betaprime = Continuous(
    "betaprime a b",
    "The distribution of the odds of a beta variable.",
    support=POSITIVE,
    is_open=True,
    logpdf=_betaprime_log_density,
    cdf=lambda x, a, b: beta_of_odds(a, b, x, 1.0),
    sf=lambda x, a, b: beta_of_odds(b, a, 1.0, x),
    ppf=lambda q, a, b: _odds(q, a, b, False),
    isf=lambda q, a, b: _odds(q, a, b, True),
    moments=_betaprime_moments,
    entropy=_betaprime_entropy,
)
f = Continuous(
    "f dfn dfd",
    "The F distribution.",
    support=POSITIVE,
    logpdf=lambda x, n, d: _betaprime_log_density(x * (n / d), n / 2, d / 2) + xp.log(n / d),
    cdf=lambda x, n, d: sp.fdtr(n, d, x),
    sf=lambda x, n, d: sp.fdtrc(n, d, x),
    ppf=lambda q, n, d: _odds(q, n / 2, d / 2, False) * (d / n),
    isf=lambda q, n, d: _odds(q, n / 2, d / 2, True) * (d / n),
    moments=lambda n, d: _betaprime_moments(n / 2, d / 2, d / n),
    entropy=lambda n, d: _betaprime_entropy(n / 2, d / 2) + xp.log(d / n),
)
fisk = Continuous(
    "fisk c",
    "The log-logistic distribution.",
    support=POSITIVE,
    logpdf=lambda x, c: xp.log(c) + sp.xlogy(c - 1, x) + 2 * sp.log_expit(-c * xp.log(x)),
    logcdf=lambda x, c: sp.log_expit(c * xp.log(x)),
    logsf=lambda x, c: sp.log_expit(-c * xp.log(x)),
    ppf=lambda q, c: xp.exp(sp.logit(q) / c),
    isf=lambda q, c: xp.exp(-sp.logit(q) / c),
    moments=lambda c: from_raw(*(xp.where(c > k, 1 / sp.sinc(k / c), nan) for k in range(1, 5))),
    entropy=lambda c: 2 - xp.log(c),
)
gompertz = Continuous(
    "gompertz c",
    "The Gompertz distribution. It has no moments here.",
    support=POSITIVE,
    logpdf=lambda x, c: xp.log(c) + x - c * xp.expm1(x),
    logsf=lambda x, c: -c * xp.expm1(x),
    ppf=lambda q, c: xp.log1p(-xp.log1p(-q) / c),
    isf=lambda q, c: xp.log1p(-xp.log(q) / c),
)


def _invgauss_tail(x: Array, mu: Array, upper: bool) -> Array:
    root = xp.sqrt(x)
    direct = sp.log_ndtr((1 - x / mu if upper else x / mu - 1) / root)
    reflected = 2 / mu + sp.log_ndtr(-(x / mu + 1) / root)
    return direct + log1mexp(xp.minimum(reflected - direct, 0)) if upper else xp.logaddexp(direct, reflected)


invgauss = Continuous(
    "invgauss mu",
    "The inverse Gaussian distribution.",
    support=POSITIVE,
    is_open=True,
    logpdf=lambda x, mu: -HALF_LOG_TAU - 1.5 * xp.log(x) - (x / mu - 1) ** 2 / (2 * x),
    logcdf=lambda x, mu: _invgauss_tail(x, mu, False),
    logsf=lambda x, mu: _invgauss_tail(x, mu, True),
    moments=lambda mu: (mu, mu**3, 3 * xp.sqrt(mu), 15 * mu),
)


def _ncx2_sf(x: Array, df: Array, nc: Array) -> Array:
    """Where the complement of the distribution function has lost its digits, the density is integrated."""
    plain = 1 - sp.chndtr(x, df, nc)
    saddle = (df + xp.sqrt(df * df + 4 * nc * x)) / (2 * x)
    length = 1 / ((1 - saddle) / 2 + 1 / xp.sqrt(8 * x))
    return select(
        plain < 1e-3, lambda: tail_mass(lambda x: noncentral_log_density(x, df, nc), x, length), lambda: plain
    )


def _rice_moments(b: Array) -> tuple[Array, ...]:
    return from_raw(
        *(2 ** (k / 2) * math.gamma(1 + k / 2) * sp.hyp1f1(-k / 2, 1.0, -b * b / 2) for k in range(1, 5))
    )


ncx2 = Continuous(
    "ncx2 df nc",
    "The noncentral chi-square distribution. Its tails and quantiles are not differentiable in `df`.",
    support=POSITIVE,
    valid=lambda df, nc: (df > 0) & xp.isfinite(df) & (nc >= 0),
    logpdf=noncentral_log_density,
    cdf=sp.chndtr,
    sf=_ncx2_sf,
    moments=lambda df, nc: (
        df + nc,
        2 * (df + 2 * nc),
        math.sqrt(8) * (df + 3 * nc) / (df + 2 * nc) ** 1.5,
        12 * (df + 4 * nc) / (df + 2 * nc) ** 2,
    ),
)
rice = Continuous(
    "rice b",
    "The Rice distribution.",
    support=POSITIVE,
    valid=lambda b: b >= 0,
    logpdf=lambda x, b: xp.log(2 * x) + noncentral_log_density(x * x, xp.asarray(2.0), b * b),
    cdf=lambda x, b: sp.chndtr(x * x, 2.0, b * b),
    sf=lambda x, b: _ncx2_sf(x * x, xp.asarray(2.0), b * b),
    moments=_rice_moments,
)
