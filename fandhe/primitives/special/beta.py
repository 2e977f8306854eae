"""The logarithm of the beta function, and the incomplete beta functions."""

from __future__ import annotations

import math

from fandhe.core.spec import Value
from fandhe.primitives.arithmetic import absolute, maximum, minimum, stop_gradient
from fandhe.primitives.elementwise import chain, constant, where
from fandhe.primitives.formulas import Formula, piecewise
from fandhe.primitives.native import Native
from fandhe.primitives.special import gamma
from fandhe.primitives.special.gamma import HALF_LOG_TAU, LARGE, gammaln, stirling_error, stirling_series
from fandhe.primitives.special.partials import derivative
from fandhe.primitives.transcendental import exp, log, log1p, power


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
    out = where(
        close, -gamma.digamma_rise(start, start + step, step), gamma.digamma(a) - gamma.digamma(a + b)
    )
    return where((a == math.inf) & (b < math.inf), constant(0, a), out)


def _log_kernel(a: Value, b: Value, x: Value) -> Value:
    """`log(x**a * (1 - x)**b / beta(a, b))`, measured from the mean so that large parameters keep digits."""
    excess = x * b - (1 - x) * a
    left = where(2 * absolute(excess) < a, log1p(excess / a), log(x) + (log(a + b) - log(a)))
    right = where(2 * absolute(excess) < b, log1p(-excess / b), log1p(-x) + (log(a + b) - log(b)))
    errors = stirling_error(a + b) - stirling_error(a) - stirling_error(b)
    return a * left + b * right + 0.5 * (log(a) + log(b) - log(a + b)) - HALF_LOG_TAU + errors


def _point_masses(a: Value, b: Value) -> tuple[Value, Value]:
    """Whether the distribution is, in the limit, all at 0, and all at 1."""
    return (a == 0) | (b == math.inf), (b == 0) | (a == math.inf)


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


betaln = Formula("betaln", _betaln, lambda x, y: _betaln_slope(x, y), lambda x, y: _betaln_slope(y, x))
betainc = Native(
    "betainc",
    lambda x, y, z: derivative("betainc", 0, x, y, z),
    lambda x, y, z: derivative("betainc", 1, x, y, z),
    lambda x, y, z: _density(x, y, z),
)
betaincc = Native(
    "betaincc",
    lambda x, y, z: -derivative("betainc", 0, x, y, z),
    lambda x, y, z: -derivative("betainc", 1, x, y, z),
    lambda x, y, z: -_density(x, y, z),
)
