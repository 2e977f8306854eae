"""Continuous distributions on an interval."""

from __future__ import annotations

import math

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.scipy import special as sp
from fandhe.scipy.special.definitions import select, times
from fandhe.scipy.stats.distribution import Continuous
from fandhe.scipy.stats.numerics import from_raw, log1mexp
from fandhe.scipy.stats.real_line import HALF_LOG_TAU, normal_log_density

__all__ = ["beta", "loguniform", "powerlaw", "triang", "truncexpon", "truncnorm", "uniform"]

uniform = Continuous(
    "uniform",
    "The uniform distribution from `loc` to `loc + scale`.",
    support=(0, 1),
    logpdf=xp.zeros_like,
    cdf=lambda x: x,
    ppf=lambda q: q,
    moments=lambda: (0.5, 1 / 12, 0.0, -1.2),
    entropy=lambda: 0.0,
)


def _beta_moments(a: Array, b: Array | float) -> tuple[Array, ...]:
    n, product = a + b, a * b
    skew = 2 * (b - a) * xp.sqrt((n + 1) / product) / (n + 2)
    kurtosis = 6 * ((a - b) ** 2 * (n + 1) / (product * (n + 2)) - 1) / (n + 3)
    return a / n, product / (n * n * (n + 1)), skew, kurtosis


beta = Continuous(
    "beta a b",
    "The beta distribution.",
    support=(0, 1),
    logpdf=lambda x, a, b: sp.xlogy(a - 1, x) + sp.xlog1py(b - 1, -x) - sp.betaln(a, b),
    cdf=lambda x, a, b: sp.betainc(a, b, x),
    sf=lambda x, a, b: sp.betaincc(a, b, x),
    ppf=lambda q, a, b: sp.betaincinv(a, b, q),
    isf=lambda q, a, b: sp.betainccinv(a, b, q),
    moments=_beta_moments,
    entropy=lambda a, b: (
        sp.betaln(a, b) - (a - 1) * sp.digamma(a) - (b - 1) * sp.digamma(b) + (a + b - 2) * sp.digamma(a + b)
    ),
)
powerlaw = Continuous(
    "powerlaw a",
    "The distribution with density `a * x**(a - 1)`.",
    support=(0, 1),
    logpdf=lambda x, a: xp.log(a) + sp.xlogy(a - 1, x),
    logcdf=lambda x, a: a * xp.log(x),
    ppf=lambda q, a: q ** (1 / a),
    isf=lambda q, a: xp.exp(xp.log1p(-q) / a),
    moments=lambda a: _beta_moments(a, 1.0),
    entropy=lambda a: 1 - 1 / a - xp.log(a),
)


def _rises(x: Array, c: Array) -> Array:
    """Whether a point, or a probability, is on the left side of the triangle."""
    return (x < c) | (c == 1)


def _triang_moments(c: Array) -> tuple[Array | float, ...]:
    spread = 1 - c + c * c
    return (1 + c) / 3, spread / 18, math.sqrt(2) * (2 * c - 1) * (c + 1) * (c - 2) / (5 * spread**1.5), -0.6


def _triang_density(x: Array, c: Array) -> Array:
    return 2 * xp.where(_rises(x, c), x / c, (1 - x) / (1 - c))


triang = Continuous(
    "triang c",
    "The triangular distribution, with its peak at `c`.",
    support=(0, 1),
    valid=lambda c: (c >= 0) & (c <= 1),
    logpdf=lambda x, c: xp.log(_triang_density(x, c)),
    pdf=_triang_density,
    cdf=lambda x, c: xp.where(_rises(x, c), x * x / c, (x * (2 - x) - c) / (1 - c)),
    sf=lambda x, c: xp.where(_rises(x, c), 1 - x * x / c, (1 - x) ** 2 / (1 - c)),
    ppf=lambda q, c: xp.where(_rises(q, c), xp.sqrt(c * q), 1 - xp.sqrt((1 - c) * (1 - q))),
    isf=lambda q, c: xp.where(_rises(1 - q, c), xp.sqrt(c * (1 - q)), 1 - xp.sqrt((1 - c) * q)),
    moments=_triang_moments,
    entropy=lambda c: 0.5 - math.log(2),
)


def _log_span(a: Array, b: Array) -> Array:
    return xp.log(b) - xp.log(a)


loguniform = Continuous(
    "loguniform a b",
    "The distribution from `a` to `b` whose logarithm is uniform.",
    support=lambda a, b: (a, b),
    valid=lambda a, b: (a > 0) & (b > a),
    logpdf=lambda x, a, b: -xp.log(x) - xp.log(_log_span(a, b)),
    cdf=lambda x, a, b: _log_span(a, x) / _log_span(a, b),
    sf=lambda x, a, b: _log_span(x, b) / _log_span(a, b),
    ppf=lambda q, a, b: xp.exp(xp.log(a) + q * _log_span(a, b)),
    moments=lambda a, b: from_raw(*((b**k - a**k) / (k * _log_span(a, b)) for k in range(1, 5))),
    entropy=lambda a, b: (xp.log(a) + xp.log(b)) / 2 + xp.log(_log_span(a, b)),
)
truncexpon = Continuous(
    "truncexpon b",
    "The exponential distribution, cut off at `b`.",
    support=lambda b: (0.0, b),
    logpdf=lambda x, b: -x - log1mexp(-b),
    cdf=lambda x, b: xp.expm1(-x) / xp.expm1(-b),
    sf=lambda x, b: xp.exp(-x) * xp.expm1(x - b) / xp.expm1(-b),
    ppf=lambda q, b: -xp.log1p(q * xp.expm1(-b)),
    isf=lambda q, b: -xp.log(xp.exp(-b) - q * xp.expm1(-b)),
    moments=lambda b: from_raw(
        *(math.factorial(k) * sp.gammainc(k + 1, b) / -xp.expm1(-b) for k in range(1, 5))
    ),
    entropy=lambda b: log1mexp(-b) + sp.gammainc(2, b) / -xp.expm1(-b),
)


def _log_normal_mass(a: Array, b: Array) -> Array:
    """Between `a` and `b`. It is measured in the left tail, where `log_ndtr` keeps its digits."""
    mirror = a > -b
    low, high = sp.log_ndtr(xp.where(mirror, -b, a)), sp.log_ndtr(xp.where(mirror, -a, b))
    return high + log1mexp(low - high)


def _truncnorm_log_tail(own: tuple[Array, Array], other: tuple[Array, Array], a: Array, b: Array) -> Array:
    total = _log_normal_mass(a, b)
    out = _log_normal_mass(*own) - total
    return select(out < -0.1, lambda: out, lambda: log1mexp(_log_normal_mass(*other) - total))


def _truncnorm_quantile(log_below: Array, log_above: Array, a: Array, b: Array) -> Array:
    total = _log_normal_mass(a, b)
    left, right = (
        xp.logaddexp(sp.log_ndtr(a), log_below + total),
        xp.logaddexp(sp.log_ndtr(-b), log_above + total),
    )
    return xp.multiply(xp.where(left < right, 1, -1), sp.ndtri_exp(xp.where(left < right, left, right)))


def _truncnorm_raw(a: Array, b: Array) -> list[Array]:
    at_a, at_b = (xp.exp(normal_log_density(end) - _log_normal_mass(a, b)) for end in (a, b))
    raw = [xp.asarray(1.0), at_a - at_b]
    for k in range(1, 4):
        raw.append(k * raw[k - 1] + times(at_a, a**k) - times(at_b, b**k))
    return raw[1:]


truncnorm = Continuous(
    "truncnorm a b",
    "The normal distribution, cut off at `a` and `b` standard deviations from `loc`.",
    support=lambda a, b: (a, b),
    valid=lambda a, b: a < b,
    logpdf=lambda x, a, b: normal_log_density(x) - _log_normal_mass(a, b),
    logcdf=lambda x, a, b: _truncnorm_log_tail((a, x), (x, b), a, b),
    logsf=lambda x, a, b: _truncnorm_log_tail((x, b), (a, x), a, b),
    ppf=lambda q, a, b: _truncnorm_quantile(xp.log(q), xp.log1p(-q), a, b),
    isf=lambda q, a, b: _truncnorm_quantile(xp.log1p(-q), xp.log(q), a, b),
    moments=lambda a, b: from_raw(*_truncnorm_raw(a, b)),
    entropy=lambda a, b: HALF_LOG_TAU + _log_normal_mass(a, b) + _truncnorm_raw(a, b)[1] / 2,
)
