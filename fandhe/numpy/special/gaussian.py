"""The error function and the normal distribution."""

from __future__ import annotations

import math

from fandhe.core.array import Array, ArrayLike
from fandhe.core.spec import Value
from fandhe.numpy.float_operands import evaluate
from fandhe.primitives.arithmetic import minimum
from fandhe.primitives.elementwise import constant, where
from fandhe.primitives.special import error_function
from fandhe.primitives.transcendental import log, log1p

__all__ = ["erf", "erfc", "erfinv", "log_ndtr", "ndtr", "ndtri"]


def erf(x: ArrayLike, /) -> Array:
    """The error function of a real `x`.

    >>> erf(1.0)
    Array(0.84270079, dtype=float64)
    """
    return evaluate("erf", error_function.erf, x)


def erfc(x: ArrayLike, /) -> Array:
    """`1 - erf(x)`, accurate for large `x`."""
    return evaluate("erfc", error_function.erfc, x)


def erfinv(y: ArrayLike, /) -> Array:
    """The inverse of `erf`: infinite at -1 and 1, and NaN beyond.

    >>> erfinv([0.5, 1.0])
    Array([0.47693628,        inf], dtype=float64)
    """
    return evaluate("erfinv", error_function.erfinv, y)


def ndtr(x: ArrayLike, /) -> Array:
    """The standard normal distribution function.

    >>> ndtr(0.0)
    Array(0.5, dtype=float64)
    """
    return evaluate("ndtr", error_function.ndtr, x)


def ndtri(y: ArrayLike, /) -> Array:
    """The inverse of `ndtr`: the standard normal quantile.

    >>> ndtri(0.975)
    Array(1.95996398, dtype=float64)
    """
    return evaluate("ndtri", lambda p: error_function.probit(p - 0.5, minimum(p, 1 - p)), y)


def _log_ndtr(x: Value) -> Value:
    edge = constant(-8 if x.dtype.itemsize == 8 else -4, x)
    far = x < edge
    # Laplace's continued fraction for density / ndtr. Unlike that ratio, it can be differentiated accurately.
    depth = hazard = -where(far, x, edge)
    for k in range(16, 0, -1):
        hazard = depth + k / hazard
    asymptotic = -0.5 * depth * depth - log(hazard) - 0.5 * math.log(2 * math.pi)
    near = where(far, edge, x)
    tail = error_function.ndtr(where(near < 0, near, -near))
    return where(far, asymptotic, where(near < 0, log(tail), log1p(-tail)))


def log_ndtr(x: ArrayLike, /) -> Array:
    """The logarithm of `ndtr`, accurate in both tails.

    >>> log_ndtr(-100.0)
    Array(-5005.52420869, dtype=float64)
    """
    return evaluate("log_ndtr", _log_ndtr, x)
