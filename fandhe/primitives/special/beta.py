"""The logarithm of the beta function, and the incomplete beta functions."""

from __future__ import annotations

import math

import numpy as np

from fandhe.core.spec import Value
from fandhe.primitives.arithmetic import absolute, maximum, minimum, stop_gradient
from fandhe.primitives.elementwise import chain, constant, where
from fandhe.primitives.formulas import Formula, no_slope, piecewise, python_formula
from fandhe.primitives.special.gamma import (
    HALF_LOG_TAU,
    LARGE,
    digamma,
    digamma_rise,
    gammaln,
    polygamma,
    stirling_error,
    stirling_series,
)
from fandhe.primitives.transcendental import exp, log, log1p, power

# Enough for parameters up to about 1e10. Past that the result is NaN near the mean, not an unconverged guess.
_MOST_TERMS = 20_000


def _stirling_betaln(small: Value, large: Value) -> Value:
    """Stirling's formula, with the terms that would cancel combined first."""
    total = small + large
    shared = stirling_series(large) - stirling_series(total) - (large - 0.5) * log1p(small / large)
    both_large = HALF_LOG_TAU - 0.5 * log(small) + stirling_series(small) - small * log1p(large / small)
    out = shared + where(small < LARGE, gammaln(small) + small * (1 - log(total)), both_large)
    return where((large == math.inf) & (small > 0), -large, out)


def _betaln(a: Value, b: Value) -> Value:
    small, large = minimum(a, b), maximum(a, b)
    direct = (large < LARGE) | (small + large < LARGE)
    return piecewise(
        direct, lambda a, b: gammaln(a) + gammaln(b) - gammaln(a + b), _stirling_betaln, small, large
    )


def _betaln_slope(a: Value, b: Value) -> Value:
    close = (2 * absolute(b) < a) & (a < math.inf)
    start, step = where(close, a, constant(1, a)), where(close, b, constant(0, b))
    out = where(close, -digamma_rise(start, start + step, step), digamma(a) - digamma(a + b))
    return where((a == math.inf) & (b < math.inf), constant(0, a), out)


def _log_kernel(a: Value, b: Value, x: Value) -> Value:
    """`log(x**a * (1 - x)**b / beta(a, b))`, measured from the mean so that large parameters keep digits."""
    excess = x * b - (1 - x) * a
    left = where(2 * absolute(excess) < a, log1p(excess / a), log(x) + (log(a + b) - log(a)))
    right = where(2 * absolute(excess) < b, log1p(-excess / b), log1p(-x) + (log(a + b) - log(b)))
    errors = stirling_error(a + b) - stirling_error(a) - stirling_error(b)
    return a * left + b * right + 0.5 * (log(a) + log(b) - log(a + b)) - HALF_LOG_TAU + errors


def _fraction(a: Value, b: Value, x: Value, shortfall: Value) -> Value:
    """DiDonato and Morris's continued fraction (1992), by Lentz's method. `shortfall` is a - (a + b) x."""
    value = ratio = a / (a + 1) * (shortfall + 1)
    inverse, out, active = np.zeros_like(x), np.full_like(x, np.nan), np.arange(x.size)
    for m in range(1, _MOST_TERMS):
        if not active.size:
            break
        span = a + (2 * m - 1)
        step = m * (b - m) * x / span
        above = (a + (m - 1)) / span * ((a + b + (m - 1)) * x) * step
        below = m + step + (a + m) / (span + 2) * (shortfall + 1 + m * (2 - x))
        inverse, ratio = 1 / (below + above * inverse), below + above / ratio
        value = value * (ratio * inverse)
        going = np.abs(ratio * inverse - 1) > np.finfo(x.dtype).eps
        if not going.all():
            out[active[~going]] = value[~going]
            state = (a, b, x, shortfall, value, ratio, inverse, active)
            a, b, x, shortfall, value, ratio, inverse, active = (each[going] for each in state)
    return out


def _complement_for_tiny_a(a: Value, b: Value, x: Value, log_x: Value) -> Value:
    """`betaincc` for a tiny `a` and `x` below the mean, where `betainc` rounds to 1."""
    term, series = np.ones_like(x), np.zeros_like(x)
    for n in range(1, 56):
        term = term * ((n - b) * x / n)
        series = series + term / (a + n)
    # The Taylor series in `a` of -log(a * beta(a, b)).
    scale = a * (digamma(b + 1) + np.euler_gamma) - log1p(a / b)
    for n in range(1, 8):
        order = constant(n, a)
        scale = scale + (polygamma(order, b + 1) - polygamma(order, constant(1, a))) * (
            a ** (n + 1) / math.factorial(n + 1)
        )
    return -np.expm1(a * log_x + scale + log1p(a * series))


def _interior(a: Value, b: Value, x: Value, upper: bool) -> Value:
    kernel, shortfall = _log_kernel(a, b, x), (1 - x) * a - x * b
    # The fraction converges quickly on the near side of the mean. The other side is its mirror image.
    mirror = shortfall + 1 - 2 * x < 0
    log_x = np.where(mirror, log1p(-x), log(x))
    a, b, x = np.where(mirror, b, a), np.where(mirror, a, b), np.where(mirror, 1 - x, x)
    near = exp(kernel) / _fraction(a, b, x, np.where(mirror, -shortfall, shortfall))
    out = np.where(mirror == upper, near, 1 - near)
    thin = (mirror != upper) & (a < 0.01)
    if thin.any():
        out[thin] = _complement_for_tiny_a(a[thin], b[thin], x[thin], log_x[thin])
    return np.clip(out, 0, 1)


def _point_masses(a: Value, b: Value) -> tuple[Value, Value]:
    """Whether the distribution is, in the limit, all at 0, and all at 1."""
    return (a == 0) | (b == math.inf), (b == 0) | (a == math.inf)


def _incomplete(a: Value, b: Value, x: Value, upper: bool) -> Value:
    at_zero, at_one = _point_masses(a, b)
    valid = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & ~(at_zero & at_one)
    out = np.where(valid, ((x == 1) | (at_zero & (x > 0))) != upper, np.nan)
    inside = valid & (x > 0) & (x < 1) & ~(at_zero | at_one)
    out[inside] = _interior(a[inside], b[inside], x[inside], upper)
    return out


def _density(a: Value, b: Value, x: Value) -> Value:
    log_beta = betaln(a, b)
    # Powers have the right derivatives at 0 and 1, but 1 / beta overflows for large parameters.
    right = where(x < 0.5, exp((b - 1) * log1p(-x)), power(1 - x, b - 1))
    moderate = power(x, a - 1) * exp(-log_beta) * right
    # The value of one form, and the derivatives of another, each free of the other's cancellation.
    plain = chain(a - 1, log(x)) + chain(b - 1, log1p(-x))
    accurate = stop_gradient(_log_kernel(a, b, x) - log(x) - log1p(-x))
    peaked = exp(where((x > 0) & (x < 1), accurate + (plain - stop_gradient(plain)), plain - log_beta))
    at_zero, at_one = _point_masses(a, b)
    out = where(at_zero | at_one, constant(0, x), where(log_beta > -100, moderate, peaked))
    return where((a >= 0) & (b >= 0) & (x >= 0) & (x <= 1), out, constant(math.nan, x))


_no_slope = no_slope("betainc, betaincc", "a and b")
betaln = Formula("betaln", _betaln, lambda x, y: _betaln_slope(x, y), lambda x, y: _betaln_slope(y, x))
betainc = python_formula(
    "betainc",
    lambda a, b, x: _incomplete(a, b, x, upper=False),
    _no_slope,
    _no_slope,
    lambda x, y, z: _density(x, y, z),
)
betaincc = python_formula(
    "betaincc",
    lambda a, b, x: _incomplete(a, b, x, upper=True),
    _no_slope,
    _no_slope,
    lambda x, y, z: -_density(x, y, z),
)
