"""Distributions on the whole numbers."""

from __future__ import annotations

from math import inf

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.scipy import special as sp
from fandhe.scipy.special.definitions import select, slope, times
from fandhe.scipy.stats.distribution import Discrete
from fandhe.scipy.stats.numerics import Function, from_raw
from fandhe.scipy.stats.positive import log_gamma_tail

__all__ = ["bernoulli", "betabinom", "binom", "geom", "hypergeom", "nbinom", "poisson", "randint", "zipf"]


def _is_count(n: Array) -> Array:
    return (n >= 0) & (n == xp.floor(n))


def _is_probability(p: Array) -> Array:
    return (p >= 0) & (p <= 1)


def _log_choose(n: Array, k: Array) -> Array:
    return -xp.log1p(n) - sp.betaln(n - k + 1, k + 1)


def _mass(log_mass: Function, at_edge: Function, product: Function) -> Function:
    """At the edge of a parameter's range a mass of 0 can have a slope, which its logarithm cannot give."""
    return lambda k, *shapes: select(
        at_edge(*shapes), lambda: product(k, *shapes), lambda: xp.exp(log_mass(k, *shapes))
    )


def _from_factorial_moments(ratio: Function) -> tuple[Array, ...]:
    """The moments, from the ratio of each factorial moment to the one before it."""
    f1 = ratio(0)
    f2 = f1 * ratio(1)
    f3 = f2 * ratio(2)
    return from_raw(f1, f2 + f1, f3 + 3 * f2 + f1, f3 * ratio(3) + 6 * f3 + 7 * f2 + f1)


def _binom_log_mass(k: Array, n: Array, p: Array) -> Array:
    return _log_choose(n, k) + sp.xlogy(k, p) + sp.xlog1py(n - k, -p)


def _binom_moments(n: ArrayLike, p: Array) -> tuple[Array, ...]:
    var = n * p * (1 - p)
    return n * p, var, (1 - 2 * p) / xp.sqrt(var), (1 - 6 * p * (1 - p)) / var


bernoulli = Discrete(
    "bernoulli p",
    "The distribution that is 1 with probability `p`, and otherwise 0.",
    support=(0, 1),
    valid=_is_probability,
    logpdf=lambda k, p: xp.where(k == 1, xp.log(p), xp.log1p(-p)),
    pdf=lambda k, p: xp.where(k == 1, p, 1 - p),
    sf=lambda k, p: p + 0 * k,
    moments=lambda p: _binom_moments(1, p),
    entropy=lambda p: sp.entr(p) + sp.entr(1 - p),
)
binom = Discrete(
    "binom n p",
    "The number of successes in `n` trials.",
    support=lambda n, p: (0.0, n),
    valid=lambda n, p: _is_count(n) & _is_probability(p),
    logpdf=_binom_log_mass,
    pdf=_mass(
        _binom_log_mass,
        lambda n, p: (p == 0) | (p == 1),
        lambda k, n, p: times(xp.rint(xp.exp(_log_choose(n, k))), p**k * (1 - p) ** (n - k)),
    ),
    cdf=lambda k, n, p: sp.betaincc(k + 1, n - k, p),
    sf=lambda k, n, p: sp.betainc(k + 1, n - k, p),
    moments=_binom_moments,
)


def _poisson_log_mass(k: Array, mu: Array) -> Array:
    return sp.xlogy(k, mu) - sp.gammaln(k + 1) - mu


poisson = Discrete(
    "poisson mu",
    "The Poisson distribution.",
    support=(0, inf),
    valid=lambda mu: mu >= 0,
    logpdf=_poisson_log_mass,
    pdf=_mass(_poisson_log_mass, lambda mu: mu == 0, lambda k, mu: mu**k * xp.exp(-mu - sp.gammaln(k + 1))),
    cdf=lambda k, mu: sp.gammaincc(k + 1, mu),
    sf=lambda k, mu: sp.gammainc(k + 1, mu),
    logcdf=lambda k, mu: log_gamma_tail(k + 1, mu, True),
    logsf=lambda k, mu: log_gamma_tail(k + 1, mu, False),
    moments=lambda mu: (mu, mu, 1 / xp.sqrt(mu), 1 / mu),
)


def _nbinom_log_mass(k: Array, n: Array, p: Array) -> Array:
    return n * xp.log(p) + sp.xlog1py(k, -p) - xp.log(n + k) - sp.betaln(n, k + 1)


def _nbinom_moments(n: ArrayLike, p: Array, start: float = 0) -> tuple[Array, ...]:
    failures = n * (1 - p)
    return start + failures / p, failures / (p * p), (2 - p) / xp.sqrt(failures), 6 / n + p * p / failures


nbinom = Discrete(
    "nbinom n p",
    "The number of failures before the `n`th success. `n` need not be whole.",
    support=(0, inf),
    valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    logpdf=_nbinom_log_mass,
    pdf=_mass(
        _nbinom_log_mass,
        lambda n, p: p == 1,
        lambda k, n, p: times((1 - p) ** k, p**n * xp.exp(-sp.betaln(n, k + 1)) / (n + k)),
    ),
    cdf=lambda k, n, p: sp.betainc(n, k + 1, p),
    sf=lambda k, n, p: sp.betaincc(n, k + 1, p),
    moments=_nbinom_moments,
)
geom = Discrete(
    "geom p",
    "The number of trials up to and including the first success.",
    support=(1, inf),
    valid=lambda p: (p > 0) & (p <= 1),
    logpdf=lambda k, p: xp.log(p) + sp.xlog1py(k - 1, -p),
    pdf=lambda k, p: p * xp.where(p > 0.5, (1 - p) ** (k - 1), xp.exp((k - 1) * xp.log1p(-p))),
    logsf=lambda k, p: k * xp.log1p(-p),
    moments=lambda p: _nbinom_moments(1, p, start=1),
    entropy=lambda p: -xp.log(p) - sp.xlog1py(1 - p, -p) / p,
)
betabinom = Discrete(
    "betabinom n a b",
    "The binomial distribution whose probability has a beta distribution.",
    support=lambda n, a, b: (0.0, n),
    valid=lambda n, a, b: _is_count(n) & (a > 0) & (b > 0),
    logpdf=lambda k, n, a, b: _log_choose(n, k) + sp.betaln(k + a, n - k + b) - sp.betaln(a, b),
    moments=lambda n, a, b: _from_factorial_moments(lambda i: (n - i) * (a + i) / (a + b + i)),
)
hypergeom = Discrete(
    "hypergeom M n N",
    "The number of marked objects among `N` drawn from `M`, of which `n` are marked.",
    support=lambda total, n, drawn: (xp.maximum(drawn - (total - n), 0), xp.minimum(n, drawn)),
    valid=lambda total, n, drawn: (
        _is_count(total - 1) & _is_count(n) & _is_count(drawn) & (n <= total) & (drawn <= total)
    ),
    logpdf=lambda k, total, n, drawn: (
        _log_choose(n, k) + _log_choose(total - n, drawn - k) - _log_choose(total, drawn)
    ),
    moments=lambda total, n, drawn: _from_factorial_moments(
        lambda i: times((n - i) * (drawn - i), 1 / (total - i))
    ),
)


def _randint_moments(low: Array, high: Array) -> tuple[Array | float, ...]:
    square = (high - low) ** 2
    return (low + high - 1) / 2, (square - 1) / 12, 0.0, -1.2 * (square + 1) / (square - 1)


randint = Discrete(
    "randint low high",
    "The uniform distribution on the whole numbers from `low` up to, but not including, `high`.",
    support=lambda low, high: (low, high - 1),
    valid=lambda low, high: (low == xp.floor(low)) & _is_count(high - low - 1),
    logpdf=lambda k, low, high: 0 * k - xp.log(high - low),
    cdf=lambda k, low, high: (k - low + 1) / (high - low),
    sf=lambda k, low, high: (high - 1 - k) / (high - low),
    moments=_randint_moments,
    entropy=lambda low, high: xp.log(high - low),
)


def _zipf_moments(a: Array) -> tuple[Array, ...]:
    mean, var, *rest = from_raw(*(xp.where(a > k + 1, sp.zeta(a - k), inf) / sp.zeta(a) for k in range(1, 5)))
    return mean, xp.where(a > 3, var, inf), *rest


zipf = Discrete(
    "zipf a",
    "The distribution whose mass falls as `k**-a`.",
    support=(1, inf),
    valid=lambda a: a > 1,
    logpdf=lambda k, a: -a * xp.log(k) - xp.log(sp.zeta(a)),
    sf=lambda k, a: sp.zeta(a, k + 1) / sp.zeta(a),
    moments=_zipf_moments,
    entropy=lambda a: xp.log(sp.zeta(a)) - a * slope(sp.zeta, 0, a) / sp.zeta(a),
)
