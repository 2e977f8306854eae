"""The gamma function, its logarithm, and the derivatives of that.

The series are those of chapter 5 of the NIST Digital Library of Mathematical Functions.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from fandhe.core.spec import Value
from fandhe.primitives.arithmetic import absolute, rint
from fandhe.primitives.elementwise import Elementwise, constant, where
from fandhe.primitives.formulas import Formula, horner, piecewise
from fandhe.primitives.native import Native
from fandhe.primitives.transcendental import log, log1p, sin

# From here on, the asymptotic series reach double precision with the Bernoulli numbers B2 to B16.
LARGE = 10
HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_EVEN = tuple(zip(range(2, 17, 2), _BERNOULLI, strict=True))
# The positive zero of digamma, as the nearest float64 and the rest.
_ROOT, _ROOT_REST = 1.4616321449683622, 9.549995429965697e-17


def zeta_tail(s: Value, x: Value) -> Value:
    """The sum of `(x + k)**-s` over k >= 0, times `x**(s - 1)`, for large `x`, by Euler and Maclaurin."""
    total, term = 1 / (s - 1) + 0.5 / x, 1 / (s - 1)
    for k, bernoulli in _EVEN:
        term = term * ((s + (k - 3)) * (s + (k - 2)) / (k * (k - 1)) / x / x)
        total = total + bernoulli * term
    return total


def _taylor_coefficient(k: int) -> float:
    """Of `gammaln` about 2, for k >= 2."""
    terms = [zeta_tail(k, 20) * 20.0 ** (1 - k), *(float(n) ** -k for n in range(2, 20))]
    return math.fsum(terms) / (-k if k % 2 else k)


@functools.cache
def _about_two() -> tuple[float, ...]:
    return (0.42278433509846713939, *map(_taylor_coefficient, range(2, 28)))


def stirling_series(x: Value) -> Value:
    """`gammaln(x) - (x - 1/2) log(x) + x - log(2 pi) / 2`, for large `x`."""
    return horner(1 / (x * x), [bernoulli / (k * (k - 1)) for k, bernoulli in _EVEN]) / x


def stirling_error(x: Value) -> Value:
    """What `stirling_series` approximates, for any positive `x`."""
    return where(x < LARGE, gammaln(x) - (x - 0.5) * log(x) + x - HALF_LOG_TAU, stirling_series(x))


def _gammaln_past_two(z: Value) -> Value:
    """`gammaln(2 + z)`, for `abs(z) <= 1/2`."""
    return z * horner(z, _about_two())


def _large_gammaln(x: Value) -> Value:
    return (x - 0.5) * (log(x) - 1) + (stirling_series(x) + 0.5 * math.log(2 * math.pi / math.e))


def _small_gammaln(x: Value) -> Value:
    """The series about 2, carried to `x` by the recurrence. It keeps its digits at the zeros, 1 and 2."""
    whole = rint(x)
    z, one = x - whole, constant(1, x)
    factor = where(whole == 0, z, one)
    for k in range(2, LARGE):
        factor = factor * where(whole > k, z + k, one)
    return _gammaln_past_two(z) + where(whole < 2, -log1p(z) - log(factor), log(factor))


def _reflected_gammaln(x: Value, mirrored: Value) -> Value:
    out = -(log(absolute(sin(math.pi * (x - rint(x)))) / math.pi) + (log(-x) + mirrored))
    return where(x == -math.inf, x, out)


def _gammaln(x: Value) -> Value:
    size = absolute(x)
    out = piecewise(size < LARGE, _small_gammaln, _large_gammaln, size)
    return piecewise(x < 0, _reflected_gammaln, lambda x, out: out, x, out)


def _divided_difference(x: Value, y: Value, coefficients: Sequence[float]) -> Value:
    """`(p(x) - p(y)) / (x - y)`. The coefficients of p rise from the first power."""
    at_y: Value = coefficients[-1]
    total = at_y
    for coefficient in coefficients[-2::-1]:
        at_y = at_y * y + coefficient
        total = total * x + at_y
    return total


def digamma_rise(start: Value, end: Value, step: Value) -> Value:
    """`digamma(end) - digamma(start)` for positive arguments, with their difference `step` factored out."""
    u, v = 1 / (start + LARGE), 1 / (end + LARGE)
    series = _divided_difference(v * v, u * u, [bernoulli / k for k, bernoulli in _EVEN])
    total = log1p(step * u) + step * v * u * (0.5 + (u + v) * series)
    for k in reversed(range(LARGE)):
        total = total + step / (end + k) / (start + k)
    return total


def _reflected_digamma(x: Value, mirrored: Value) -> Value:
    z = x - rint(x)
    return mirrored - math.pi * sin(math.pi * (0.5 - absolute(z))) / where(z == 0, z / z, sin(math.pi * z))


def _digamma(x: Value) -> Value:
    positive = where(x < 0, 1 - x, x)
    root = constant(_ROOT, x)
    out = digamma_rise(root, positive, positive - root - (_ROOT - float(root) + _ROOT_REST))
    out = where(x == 0, -1 / x, where(x == math.inf, x, out))
    return piecewise(x < 0, _reflected_digamma, lambda x, out: out, x, out)


# `exp(gammaln(x))` would lose two digits, and the factorials would not be whole.
gamma = Native("gamma", lambda x, out: out * digamma(x))
gammaln: Elementwise = Formula("gammaln", _gammaln, lambda x: digamma(x))
digamma: Elementwise = Formula("digamma", _digamma, lambda x: polygamma(constant(1, x), x))
# Its first operand, the order, is a whole number from 1 up.
polygamma: Elementwise = Native("polygamma", None, lambda x, y: polygamma(x + 1, y))
