"""Elementary functions in forms that keep their digits, and the functions of information theory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.numpy import cbrt, exp2, expm1, log1p
from fandhe.numpy.special import entr, expit, log_softmax, logit, logsumexp, sinc, softmax, xlog1py, xlogy
from fandhe.primitives.formulas import horner
from fandhe.scipy.special.definitions import Function, formula, select, slopes_of, times, ufunc

__all__ = [
    "boxcox", "boxcox1p", "cbrt", "cosdg", "cosm1", "cotdg", "entr", "exp2", "exp10", "expit", "expm1",
    "exprel", "huber", "inv_boxcox", "inv_boxcox1p", "kl_div", "log1p", "log_expit", "log_softmax", "logit",
    "logsumexp", "powm1", "pseudo_huber", "radian", "rel_entr", "round", "sinc", "sindg", "softmax",
    "softplus", "tandg", "xlog1py", "xlogy",
]  # fmt: skip

_DEGREE = math.pi / 180


def _exprel_slope(out: Array, x: Array) -> Array:
    taylor = [(k + 1) / math.factorial(k + 2) for k in range(26)]
    return select(xp.abs(x) < 1.5, lambda: horner(x, taylor), lambda: (xp.exp(x) * (1 - 1 / x) + 1 / x) / x)


exprel = ufunc("exprel x", "`expm1(x) / x`, and 1 at 0.", _exprel_slope)
exp10 = ufunc("exp10 x", "`10**x`.", lambda out, x: out * math.log(10))
cosm1 = ufunc("cosm1 x", "`cos(x) - 1`, accurate near 0.", lambda out, x: -xp.sin(x))
powm1 = ufunc("powm1 x y", "`x**y - 1`, accurate near 0.", *slopes_of(lambda x, y: x**y))
sindg: Function = ufunc("sindg x", "The sine of an angle in degrees.", lambda out, x: cosdg(x) * _DEGREE)
cosdg: Function = ufunc("cosdg x", "The cosine of an angle in degrees.", lambda out, x: sindg(x) * -_DEGREE)
tandg = ufunc("tandg x", "The tangent of an angle in degrees.", lambda out, x: (1 + out * out) * _DEGREE)
cotdg = ufunc("cotdg x", "The cotangent of an angle in degrees.", lambda out, x: (1 + out * out) * -_DEGREE)


@formula()
def radian(d: Array, m: Array, s: Array) -> Array:
    """An angle in radians, from its degrees, minutes and seconds."""
    return ((d * 60 + m) * 60 + s) * (_DEGREE / 3600)


@formula()
def round(x: Array) -> Array:
    """The nearest whole number, or at a tie the even one."""
    return xp.rint(x)


def softplus(x: ArrayLike, **kwargs: Any) -> Array:
    """`log(1 + exp(x))`. The keywords are those of a ufunc."""
    return xp.asarray(np.logaddexp(0, xp.asarray(x), **kwargs))


@formula()
def log_expit(x: Array) -> Array:
    """The logarithm of `expit`, accurate in both tails."""
    return -xp.logaddexp(0, -x)


def _log_ratio(x: Array, y: Array) -> Array:
    ratio = x / y
    ordinary = xp.where((ratio > 1e-300) & (ratio < 1e300), xp.log(ratio), xp.log(x) - xp.log(y))
    return xp.where(2 * xp.abs(x - y) < y, xp.log1p((x - y) / y), ordinary)


def _share(x: Array, y: Array) -> Array:
    """`x / y`, and 0 where both are 0."""
    return times(x, 1 / y)


rel_entr = ufunc(
    "rel_entr x y",
    "`x * log(x / y)`: 0 where `x` is 0, and infinite where either is negative.",
    lambda out, x, y: xp.where((x < 0) | (y < 0), 0, _log_ratio(x, y) + 1),
    lambda out, x, y: xp.where((x < 0) | (y < 0), 0, -_share(x, y)),
)
kl_div = ufunc(
    "kl_div x y",
    "`rel_entr(x, y) - x + y`.",
    lambda out, x, y: xp.where((x < 0) | (y < 0), 0, _log_ratio(x, y)),
    lambda out, x, y: xp.where((x < 0) | (y < 0), 0, xp.where(x == 0, 1 - _share(x, y), (y - x) / y)),
)


@formula()
def huber(delta: Array, r: Array) -> Array:
    """`r**2 / 2` within `delta` of 0, and linear beyond."""
    size = xp.abs(r)
    return xp.where(delta < 0, math.inf, xp.where(size <= delta, r * r / 2, delta * (size - delta / 2)))


@formula()
def pseudo_huber(delta: Array, r: Array) -> Array:
    """`delta**2 * (sqrt(1 + (r / delta)**2) - 1)`, a smooth `huber`."""
    length = xp.hypot(delta, r)
    out = xp.where(xp.abs(r) <= delta, r * _share(r, length + delta), length - delta)
    return xp.where(delta < 0, math.inf, times(delta, out))


def _boxcox_in_lambda(log_x: Array, lmbda: Array) -> Array:
    rate = log_x * log_x * _exprel_slope(log_x, lmbda * log_x)
    return xp.where(lmbda * log_x == -math.inf, 1 / (lmbda * lmbda), rate)


def _inverse_in_lambda(log_x: Array, lmbda: Array) -> Array:
    return times(-xp.exp((1 - lmbda) * log_x), _boxcox_in_lambda(log_x, lmbda))


boxcox = ufunc(
    "boxcox x lmbda",
    "`(x**lmbda - 1) / lmbda`, which is `log(x)` at `lmbda = 0`.",
    lambda out, x, lmbda: xp.where(x < 0, math.nan, x ** (lmbda - 1)),
    lambda out, x, lmbda: _boxcox_in_lambda(xp.log(x), lmbda),
)
boxcox1p = ufunc(
    "boxcox1p x lmbda",
    "`boxcox(1 + x, lmbda)`, accurate near 0.",
    lambda out, x, lmbda: xp.exp(xlog1py(lmbda - 1, x)),
    lambda out, x, lmbda: _boxcox_in_lambda(xp.log1p(x), lmbda),
)
inv_boxcox = ufunc(
    "inv_boxcox y lmbda",
    "The inverse of `boxcox`.",
    lambda out, y, lmbda: out ** (1 - lmbda),
    lambda out, y, lmbda: _inverse_in_lambda(xp.log(out), lmbda),
)
inv_boxcox1p = ufunc(
    "inv_boxcox1p y lmbda",
    "The inverse of `boxcox1p`.",
    lambda out, y, lmbda: xp.exp(xlog1py(1 - lmbda, out)),
    lambda out, y, lmbda: _inverse_in_lambda(xp.log1p(out), lmbda),
)
