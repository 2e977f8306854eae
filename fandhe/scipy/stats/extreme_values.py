"""The distributions of maxima, minima and excesses."""

from __future__ import annotations

from math import inf, nan, pi

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.primitives.formulas import horner
from fandhe.scipy import special as sp
from fandhe.scipy.special.definitions import select, times
from fandhe.scipy.stats.distribution import Continuous
from fandhe.scipy.stats.numerics import from_raw, log1mexp

__all__ = [
    "genextreme", "genpareto", "gumbel_l", "gumbel_r", "invweibull", "lomax", "pareto", "weibull_max",
    "weibull_min",
]  # fmt: skip

# 12 sqrt(6) zeta(3) / pi**3
_GUMBEL_SKEW = 1.1395470994046486


def _log1p_over(c: Array, x: Array) -> Array:
    """`log1p(c * x) / c`, with the right derivatives at `c = 0`."""
    u = times(c, x)
    ratio = u / (2 + u)
    odd = [2 / (2 * k + 1) for k in range(12)]
    return select(xp.abs(u) < 0.2, lambda: x / (2 + u) * horner(ratio * ratio, odd), lambda: xp.log1p(u) / c)


def _weibull_moments(c: Array) -> tuple[Array, ...]:
    return from_raw(*(sp.gamma(1 + k / c) for k in range(1, 5)))


def _mirrored(moments: tuple[Array, ...]) -> tuple[Array, ...]:
    return -moments[0], moments[1], -moments[2], moments[3]


gumbel_r = Continuous(
    "gumbel_r",
    "The Gumbel distribution of a maximum.",
    logpdf=lambda x: -x - xp.exp(-x),
    logcdf=lambda x: -xp.exp(-x),
    logsf=lambda x: _log_gumbel_tail(-x),
    ppf=lambda q: -xp.log(-xp.log(q)),
    isf=lambda q: -xp.log(-xp.log1p(-q)),
    moments=lambda: (np.euler_gamma, pi * pi / 6, _GUMBEL_SKEW, 2.4),
    entropy=lambda: np.euler_gamma + 1,
)
gumbel_l = Continuous(
    "gumbel_l",
    "The Gumbel distribution of a minimum.",
    logpdf=lambda x: x - xp.exp(x),
    logcdf=lambda x: _log_gumbel_tail(x),
    logsf=lambda x: -xp.exp(x),
    ppf=lambda q: xp.log(-xp.log1p(-q)),
    isf=lambda q: xp.log(-xp.log(q)),
    moments=lambda: (-np.euler_gamma, pi * pi / 6, -_GUMBEL_SKEW, 2.4),
    entropy=lambda: np.euler_gamma + 1,
)


def _log_gumbel_tail(x: Array) -> Array:
    """`log(1 - exp(-exp(x)))`."""
    return xp.where(x < -40, x, log1mexp(-xp.exp(x)))


weibull_min = Continuous(
    "weibull_min c",
    "The Weibull distribution.",
    support=(0, inf),
    logpdf=lambda x, c: xp.log(c) + sp.xlogy(c - 1, x) - x**c,
    logsf=lambda x, c: -(x**c),
    ppf=lambda q, c: (-xp.log1p(-q)) ** (1 / c),
    isf=lambda q, c: (-xp.log(q)) ** (1 / c),
    moments=_weibull_moments,
    entropy=lambda c: np.euler_gamma * (1 - 1 / c) - xp.log(c) + 1,
)
weibull_max = Continuous(
    "weibull_max c",
    "The distribution of minus a Weibull variable.",
    support=(-inf, 0),
    logpdf=lambda x, c: xp.log(c) + sp.xlogy(c - 1, -x) - (-x) ** c,
    logcdf=lambda x, c: -((-x) ** c),
    ppf=lambda q, c: -((-xp.log(q)) ** (1 / c)),
    isf=lambda q, c: -((-xp.log1p(-q)) ** (1 / c)),
    moments=lambda c: _mirrored(_weibull_moments(c)),
    entropy=weibull_min.formulas.entropy,
)
invweibull = Continuous(
    "invweibull c",
    "The Fréchet distribution. A moment that does not exist is NaN.",
    support=(0, inf),
    is_open=True,
    logpdf=lambda x, c: xp.log(c) - (c + 1) * xp.log(x) - x**-c,
    logcdf=lambda x, c: -(x**-c),
    ppf=lambda q, c: (-xp.log(q)) ** (-1 / c),
    isf=lambda q, c: (-xp.log1p(-q)) ** (-1 / c),
    moments=lambda c: from_raw(*(xp.where(c > k, sp.gamma(1 - k / c), nan) for k in range(1, 5))),
    entropy=lambda c: np.euler_gamma * (1 + 1 / c) - xp.log(c) + 1,
)


def _genextreme_moments(c: Array) -> tuple[Array, ...]:
    """Near `c = 0` the gamma functions cancel, so the moments are integrated over the Gumbel variable."""
    t = np.arange(-300, 20).reshape(-1, *[1] * c.ndim) / 4
    x, weights = -t * sp.exprel(c * t), np.exp(t - np.exp(t)) / 4
    near = from_raw(*(xp.sum(weights * x**k, axis=0) for k in range(1, 5)))
    mean, var, skew, kurtosis = from_raw(
        *(xp.where(k * c > -1, sp.gamma(1 + k * c), nan) for k in range(1, 5))
    )
    far = (1 - mean) / c, var / (c * c), -xp.sign(c) * skew, kurtosis
    return tuple(xp.where(xp.abs(c) < 0.1, *pair) for pair in zip(near, far, strict=True))


def _genextreme_log_density(x: Array, c: Array) -> Array:
    reduced = _log1p_over(-c, x)
    return xp.where(reduced == -inf, reduced, times(c - 1, reduced) - xp.exp(-reduced))


genextreme = Continuous(
    "genextreme c",
    "The generalised extreme value distribution, with SciPy's sign of `c`. It is smooth at `c = 0`.",
    support=lambda c: (xp.where(c < 0, 1 / c, -inf), xp.where(c > 0, 1 / c, inf)),
    valid=xp.isfinite,
    logpdf=_genextreme_log_density,
    logcdf=lambda x, c: -xp.exp(-_log1p_over(-c, x)),
    ppf=lambda q, c: -sp.boxcox(-xp.log(q), c),
    isf=lambda q, c: -sp.boxcox(-xp.log1p(-q), c),
    moments=_genextreme_moments,
    entropy=lambda c: np.euler_gamma * (1 - c) + 1,
)


def _genpareto_moments(c: Array) -> tuple[Array, ...]:
    return (
        xp.where(c < 1, 1 / (1 - c), inf),
        xp.where(2 * c < 1, 1 / ((1 - c) ** 2 * (1 - 2 * c)), nan),
        xp.where(3 * c < 1, 2 * (1 + c) * xp.sqrt(1 - 2 * c) / (1 - 3 * c), nan),
        xp.where(4 * c < 1, 3 * (1 - 2 * c) * (2 * c * c + c + 3) / ((1 - 3 * c) * (1 - 4 * c)) - 3, nan),
    )


def _pareto_moments(b: Array, start: float) -> tuple[Array, ...]:
    mean, var, *rest = _genpareto_moments(1 / b)
    return start + mean / b, xp.where(b > 2, var / (b * b), inf), *rest


genpareto = Continuous(
    "genpareto c",
    "The generalised Pareto distribution. It is smooth at `c = 0`.",
    support=lambda c: (0.0, xp.where(c < 0, -1 / c, inf)),
    valid=xp.isfinite,
    logpdf=lambda x, c: -times(1 + c, _log1p_over(c, x)),
    logsf=lambda x, c: -_log1p_over(c, x),
    ppf=lambda q, c: -sp.boxcox1p(-q, -c),
    isf=lambda q, c: -sp.boxcox(q, -c),
    moments=_genpareto_moments,
    entropy=lambda c: 1 + c,
)
pareto = Continuous(
    "pareto b",
    "The Pareto distribution.",
    support=(1, inf),
    logpdf=lambda x, b: xp.log(b) - (b + 1) * xp.log(x),
    logsf=lambda x, b: -b * xp.log(x),
    ppf=lambda q, b: xp.exp(-xp.log1p(-q) / b),
    isf=lambda q, b: q ** (-1 / b),
    moments=lambda b: _pareto_moments(b, 1.0),
    entropy=lambda b: 1 + 1 / b - xp.log(b),
)
lomax = Continuous(
    "lomax c",
    "The Pareto distribution, shifted to start at 0.",
    support=(0, inf),
    logpdf=lambda x, c: xp.log(c) - (c + 1) * xp.log1p(x),
    logsf=lambda x, c: -c * xp.log1p(x),
    ppf=lambda q, c: xp.expm1(-xp.log1p(-q) / c),
    isf=lambda q, c: xp.expm1(-xp.log(q) / c),
    moments=lambda c: _pareto_moments(c, 0.0),
    entropy=pareto.formulas.entropy,
)
