"""The incomplete gamma functions, by section 8 of the NIST Digital Library."""

from __future__ import annotations

import math

import numpy as np

from fandhe.core.spec import Value
from fandhe.primitives.arithmetic import absolute
from fandhe.primitives.elementwise import constant, where
from fandhe.primitives.formulas import no_slope, python_formula
from fandhe.primitives.special.gamma import HALF_LOG_TAU, gammaln, gammaln_past_two, stirling_error
from fandhe.primitives.transcendental import exp, log, log1p, power

# Enough for `a` up to about 1e8. Past that the result is NaN near the mean, not an unconverged guess.
_MOST_TERMS = 100_000


def _log_kernel(a: Value, x: Value) -> Value:
    """`log(x**a * exp(-x) / gamma(a))`, measured from the mean so that a large `a` keeps its digits."""
    ratio = where(2 * absolute(x - a) < a, log1p((x - a) / a), log(x) - log(a))
    return a * ratio - (x - a) + 0.5 * log(a) - HALF_LOG_TAU - stirling_error(a)


def _series(a: Value, x: Value) -> Value:
    """`gammainc` over the kernel, for `x < a + 1`."""
    total = term = 1 / a
    for n in range(1, _MOST_TERMS):
        term = term * (x / (a + n))
        total = total + term
        if not (going := term > 1e-18 * total).any():
            break
    return np.where(going, np.nan, total)


def _fraction(a: Value, x: Value) -> Value:
    """`gammaincc` over the kernel, for `x >= a + 1`: Legendre's continued fraction, by Lentz's method."""
    value = ratio = x - a + 1
    inverse, going = np.zeros_like(x), np.ones(x.shape, bool)
    for n in range(1, _MOST_TERMS):
        above, below = n * (a - n), x - a + (2 * n + 1)
        inverse, ratio = 1 / (below + above * inverse), below + above / ratio
        value = np.where(going, value * (ratio * inverse), value)
        going &= np.abs(ratio * inverse - 1) > np.finfo(x.dtype).eps
        if not going.any():
            break
    return np.where(going, np.nan, 1 / value)


def _complement_for_tiny_a(a: Value, x: Value) -> Value:
    """`gammaincc` for a tiny `a` and `x < a + 1`, where `gammainc` rounds to 1."""
    series = sum((-x) ** n / (float(math.factorial(n)) * (a + n)) for n in range(1, 21))
    return -np.expm1(a * log(x) - gammaln_past_two(a) + log1p(a) + log1p(a * series))


def _incomplete(a: Value, x: Value, upper: bool) -> Value:
    full, empty = (a == 0) | (x == math.inf), (x == 0) | (a == math.inf)
    valid = (a >= 0) & (x >= 0) & ~(full & empty)
    out = np.where(valid, full != upper, np.nan)
    inside, below = valid & ~(full | empty), x - a < 1
    for chosen, tail, is_upper in ((inside & below, _series, False), (inside & ~below, _fraction, True)):
        near = np.minimum(exp(_log_kernel(a[chosen], x[chosen])) * tail(a[chosen], x[chosen]), 1)
        out[chosen] = near if is_upper == upper else 1 - near
    if upper and (thin := inside & below & (a < 0.01)).any():
        out[thin] = _complement_for_tiny_a(a[thin], x[thin])
    return out


def _density(a: Value, x: Value) -> Value:
    # A power has the right derivatives at 0, but overflows for large `x`.
    out = where(x < 1, power(x, a - 1) * exp(-x - gammaln(a)), exp(_log_kernel(a, x) - log(x)))
    out = where((a == 0) | (a == math.inf) | (x == math.inf), constant(0, x), out)
    return where((a >= 0) & (x >= 0), out, constant(math.nan, x))


_no_slope = no_slope("gammainc, gammaincc, chdtr, chdtrc", "the first argument")
gammainc = python_formula(
    "gammainc", lambda a, x: _incomplete(a, x, False), _no_slope, lambda x, y: _density(x, y)
)
gammaincc = python_formula(
    "gammaincc", lambda a, x: _incomplete(a, x, True), _no_slope, lambda x, y: -_density(x, y)
)
