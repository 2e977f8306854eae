"""The derivative of a gamma sample in its shape, by implicit reparameterisation (Figurnov et al., 2018).

The sample `x` moves with `a` so that its quantile `P(a, x)` stays fixed, and so the slope of `log(x)` is
`-(dP/da) / (x * density)`. Both forms of that below have a fixed cost for any `a`, and do not underflow.
"""

from __future__ import annotations

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.core.dtypes import FLOAT64
from fandhe.primitives.formulas import horner
from fandhe.random.sampling import in_dtype
from fandhe.transforms.stop_gradient import stop_gradient

# The series serves up to this sample, where this many terms reach double precision.
_SMALL, _TERMS = 3.0, 28
# The integral stops where its integrand has fallen by `exp(-_DEPTH)`.
_DEPTH = 36.0
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)


def _by_series(a: Array, x: Array, excess: Array) -> Array:
    """The sum of `x**k / (a * ... * (a + k)) * (digamma(a + k + 1) - log(x))`, given its first bracket."""
    term = 1 / a
    total = term * excess
    for k in range(1, _TERMS):
        reciprocal = 1 / (a + k)
        term, excess = term * x * reciprocal, excess + reciprocal
        total = total + term * excess
    return total


def _exp_remainder(u: Array) -> Array:
    """`exp(u) - 1 - u`."""
    return xp.where(xp.abs(u) < 1e-3, u * u * horner(u, [1 / 2, 1 / 6, 1 / 24, 1 / 120]), xp.expm1(u) - u)


def _by_quadrature(x: Array, gap: Array, offset: Array) -> Array:
    """`dP/da` as an integral over the nearer tail, in `s = abs(log(t / x))`, where nothing cancels.

    `gap` is `x - a`, and `offset` is `log(x) - digamma(a)`.
    """
    side = in_dtype(gap >= 0, FLOAT64) * 2 - 1
    rate = side * gap
    # Solve `rate * s + x * _exp_remainder(side * s) = _DEPTH` as a quadratic, and then improve on that.
    end = 2 * _DEPTH / (rate + xp.sqrt(rate * rate + 2 * _DEPTH * x))
    newton = end + (_DEPTH - rate * end - x * _exp_remainder(-end)) / (rate - x * xp.expm1(-end))
    end = stop_gradient(xp.where(gap >= 0, xp.minimum(end, xp.log1p(_DEPTH / x + end)), newton))
    x, side, rate, offset = (each[..., None] for each in (x, side, rate, offset))
    s = end[..., None] * Array(0.5 + 0.5 * _NODES)
    integrand = (s + side * offset) * xp.exp(-rate * s - x * _exp_remainder(side * s))
    integral: Array = end * xp.sum(integrand * Array(0.5 * _WEIGHTS), axis=-1)
    return integral


def log_slope(a: Array, base: Array, exponent: Array) -> Array:
    """The derivative in `a` of the logarithm of the sample `base * exp(exponent)`."""
    dtype = exponent.dtype
    a, base, exponent = (in_dtype(each, FLOAT64) for each in (a, base, exponent))
    x, after = base * xp.exp(exponent), xp.special.digamma(a + 1)
    # `log(a) - digamma(a)`, which for large `a` comes from its asymptotic series.
    bias = horner(1 / a, [0, 1 / 2, 1 / 12, 0, -1 / 120, 0, 1 / 252, 0, -1 / 240])
    bias = xp.where(a < 30, xp.log(a) - after + 1 / a, bias)
    offset = exponent + xp.log1p((base - a) / a) + bias
    large = _by_quadrature(x, base * xp.expm1(exponent) + (base - a), offset)
    return in_dtype(xp.where(x <= _SMALL, _by_series(a, x, after - xp.log(base) - exponent), large), dtype)
