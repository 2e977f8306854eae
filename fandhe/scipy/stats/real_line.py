"""Continuous distributions on the whole real line."""

from __future__ import annotations

import math
from math import inf, nan, pi

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.scipy import special as sp
from fandhe.scipy.special.definitions import select
from fandhe.scipy.special.distribution_functions import student_log_density
from fandhe.scipy.stats.distribution import Continuous
from fandhe.scipy.stats.numerics import tail_mass

__all__ = ["cauchy", "exponnorm", "gennorm", "laplace", "logistic", "norm", "skewnorm", "t", "vonmises"]

HALF_LOG_TAU = math.log(2 * pi) / 2


def normal_log_density(x: Array) -> Array:
    return x * x * -0.5 - HALF_LOG_TAU


norm = Continuous(
    "norm",
    "The normal distribution, with mean `loc` and standard deviation `scale`.",
    symmetric=True,
    logpdf=normal_log_density,
    cdf=sp.ndtr,
    logcdf=sp.log_ndtr,
    ppf=sp.ndtri,
    moments=lambda: (0.0, 1.0, 0.0, 0.0),
    entropy=lambda: HALF_LOG_TAU + 0.5,
)


def _student_moments(df: Array) -> tuple[Array, ...]:
    beyond = xp.where(df > 1, inf, nan)
    return (
        xp.where(df > 1, 0, inf),
        xp.where(df > 2, 1 + 2 / (df - 2), beyond),
        xp.where(df > 3, 0, nan),
        xp.where(df > 4, 6 / (df - 4), xp.where(df > 2, inf, nan)),
    )


def _student_entropy(df: Array) -> Array:
    near = (
        (df + 1) / 2 * (sp.digamma((df + 1) / 2) - sp.digamma(df / 2))
        + xp.log(df) / 2
        + sp.betaln(df / 2, 0.5)
    )
    u = 1 / df  # The two digammas cancel for many degrees of freedom.
    far = HALF_LOG_TAU + 0.5 + u * (1 + u * (1 / 4 + u * (-1 / 6 + u * (-1 / 8 + u * (3 / 10 + u / 4)))))
    return xp.where(df < 200, near, far)


t = Continuous(
    "t df",
    "Student's t distribution.",
    symmetric=True,
    logpdf=lambda x, df: student_log_density(df, x),
    cdf=lambda x, df: sp.stdtr(df, x),
    ppf=lambda q, df: sp.stdtrit(df, q),
    moments=_student_moments,
    entropy=_student_entropy,
)


def cauchy_log_density(x: Array) -> Array:
    return -xp.where(xp.abs(x) < 1e100, xp.log1p(x * x), 2 * xp.log(xp.abs(x))) - math.log(pi)


cauchy = Continuous(
    "cauchy",
    "The Cauchy distribution.",
    symmetric=True,
    logpdf=cauchy_log_density,
    cdf=lambda x: xp.atan2(1, -x) / pi,
    ppf=lambda q: xp.where(
        xp.abs(q - 0.5) < 0.25, xp.tan(pi * (q - 0.5)), -1 / xp.tan(pi * (q - xp.rint(q)))
    ),
    moments=lambda: (nan,) * 4,
    entropy=lambda: math.log(4 * pi),
)
laplace = Continuous(
    "laplace",
    "The Laplace distribution.",
    symmetric=True,
    logpdf=lambda x: -xp.abs(x) - math.log(2),
    cdf=lambda x: xp.where(x > 0, 1 - xp.exp(-x) / 2, xp.exp(x) / 2),
    logcdf=lambda x: xp.where(x > 0, xp.log1p(xp.exp(-x) / -2), x - math.log(2)),
    ppf=lambda q: xp.where(q > 0.5, -xp.log(2 * (1 - q)), xp.log(2 * q)),
    moments=lambda: (0.0, 2.0, 0.0, 3.0),
    entropy=lambda: 1 + math.log(2),
)
logistic = Continuous(
    "logistic",
    "The logistic distribution.",
    symmetric=True,
    logpdf=lambda x: sp.log_expit(x) + sp.log_expit(-x),
    cdf=sp.expit,
    logcdf=sp.log_expit,
    ppf=sp.logit,
    moments=lambda: (0.0, pi * pi / 3, 0.0, 1.2),
    entropy=lambda: 2.0,
)


def _gennorm_cdf(x: Array, beta: Array) -> Array:
    """About 0 it is Kummer's function, in which the slope at 0 is not hidden behind a power."""
    power, s = xp.abs(x) ** beta, 1 / beta
    return select(
        power < 0.1,
        lambda: 0.5 + x * sp.hyp1f1(s, 1 + s, -xp.minimum(power, 0.1)) * sp.rgamma(1 + s) / 2,
        lambda: xp.where(x > 0, 1, 0) - xp.sign(x) * sp.gammaincc(s, power) / 2,
    )


def _gennorm_ppf(q: Array, beta: Array) -> Array:
    size = sp.gammainccinv(1 / beta, 2 * xp.minimum(q, 1 - q)) ** (1 / beta)
    return xp.where(size**beta < 1e-20, (2 * q - 1) * sp.gamma(1 + 1 / beta), xp.sign(q - 0.5) * size)


def _gennorm_moments(beta: Array) -> tuple[Array | float, ...]:
    first, third, fifth = (sp.gammaln(k / beta) for k in (1, 3, 5))
    return 0.0, xp.exp(third - first), 0.0, xp.exp(fifth + first - 2 * third) - 3


gennorm = Continuous(
    "gennorm beta",
    "The generalised normal distribution.",
    symmetric=True,
    logpdf=lambda x, beta: xp.log(beta / 2) - sp.gammaln(1 / beta) - xp.abs(x) ** beta,
    cdf=_gennorm_cdf,
    ppf=_gennorm_ppf,
    moments=_gennorm_moments,
    entropy=lambda beta: 1 / beta - xp.log(beta / 2) + sp.gammaln(1 / beta),
)


def _skewnorm_log_density(x: Array, a: Array) -> Array:
    return math.log(2) + normal_log_density(x) + sp.log_ndtr(a * x)


def _skewnorm_cdf(x: Array, a: Array) -> Array:
    """In the light tail the two terms cancel, so the density is integrated."""
    plain, curvature = sp.ndtr(x) - 2 * sp.owens_t(x, a), 1 + a * a
    length = 1 / (x * curvature - xp.sqrt(curvature))
    light = (a > 0) & (x < 0) & (plain < 1e-3)
    return select(light, lambda: tail_mass(lambda x: _skewnorm_log_density(x, a), x, length), lambda: plain)


def _skewnorm_moments(a: Array) -> tuple[Array, ...]:
    mean = math.sqrt(2 / pi) * a / xp.hypot(1, a)
    ratio = mean / xp.sqrt(1 - mean * mean)
    return mean, 1 - mean * mean, (4 - pi) / 2 * ratio**3, 2 * (pi - 3) * ratio**4


skewnorm = Continuous(
    "skewnorm a",
    "The skew normal distribution.",
    valid=xp.isfinite,
    logpdf=_skewnorm_log_density,
    cdf=_skewnorm_cdf,
    sf=lambda x, a: _skewnorm_cdf(-x, -a),
    moments=_skewnorm_moments,
)


def _exponnorm_log_excess(x: Array, k: Array) -> Array:
    """The logarithm of `k` times the density. On the left, the exponents of its two factors would cancel."""
    gap = 1 / k - x
    return select(
        gap > 0,
        lambda: xp.log(sp.erfcx(gap / math.sqrt(2)) / 2) - x * x / 2,
        lambda: (0.5 / k - x) / k + sp.log_ndtr(-gap),
    )


exponnorm = Continuous(
    "exponnorm K",
    "The sum of a standard normal variable and an exponential one of mean `K`.",
    logpdf=lambda x, k: _exponnorm_log_excess(x, k) - xp.log(k),
    cdf=lambda x, k: sp.ndtr(x) - xp.exp(_exponnorm_log_excess(x, k)),
    sf=lambda x, k: sp.ndtr(-x) + xp.exp(_exponnorm_log_excess(x, k)),
    moments=lambda k: (k, 1 + k * k, 2 * (k / xp.hypot(1, k)) ** 3, 6 * (k / xp.hypot(1, k)) ** 4),
)
vonmises = Continuous(
    "vonmises kappa",
    "The von Mises distribution of an angle. It has a density and an entropy, but no `cdf` or moments.",
    valid=lambda kappa: kappa >= 0,
    logpdf=lambda x, kappa: -2 * kappa * xp.sin(x / 2) ** 2 - _von_mises_log_mass(kappa),
    entropy=lambda kappa: kappa * (1 - sp.i1e(kappa) / sp.i0e(kappa)) + _von_mises_log_mass(kappa),
)


def _von_mises_log_mass(kappa: Array) -> Array:
    """`i0e` has a kink at 0, where the slope from the right is wanted."""
    return (
        select(kappa < 1, lambda: xp.log(sp.i0(kappa)) - kappa, lambda: xp.log(sp.i0e(kappa)))
        + 2 * HALF_LOG_TAU
    )
