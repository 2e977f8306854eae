"""The incomplete gamma functions and their slopes. `native/cpu/special/special.c` computes their values."""

from __future__ import annotations

import math

from fandhe.core.spec import Value
from fandhe.primitives.arithmetic import absolute
from fandhe.primitives.elementwise import constant, where
from fandhe.primitives.native import Native
from fandhe.primitives.special.gamma import HALF_LOG_TAU, gammaln, stirling_error
from fandhe.primitives.special.partials import derivative
from fandhe.primitives.transcendental import exp, log, log1p, power


def _log_kernel(a: Value, x: Value) -> Value:
    """`log(x**a * exp(-x) / gamma(a))`, measured from the mean so that a large `a` keeps its digits."""
    ratio = where(2 * absolute(x - a) < a, log1p((x - a) / a), log(x) - log(a))
    return a * ratio - (x - a) + 0.5 * log(a) - HALF_LOG_TAU - stirling_error(a)


def _density(a: Value, x: Value) -> Value:
    # A power has the right derivatives at 0, but overflows for large `x`.
    out = where(x < 1, power(x, a - 1) * exp(-x - gammaln(a)), exp(_log_kernel(a, x) - log(x)))
    out = where((a == 0) | (a == math.inf) | (x == math.inf), constant(0, x), out)
    return where((a >= 0) & (x >= 0), out, constant(math.nan, x))


gammainc = Native("gammainc", lambda x, y: derivative("gammainc", 0, x, y), lambda x, y: _density(x, y))
gammaincc = Native("gammaincc", lambda x, y: -derivative("gammainc", 0, x, y), lambda x, y: -_density(x, y))
