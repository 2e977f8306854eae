"""Sums of exponentials, and products with logarithms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.spec import Shape, Value
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arithmetic import reductions
from fandhe.numpy.arrays import creation
from fandhe.numpy.float_operands import evaluate, floating
from fandhe.numpy.operands import Axes, normalize_axes
from fandhe.numpy.ragged import sequences as ragged
from fandhe.numpy.ragged.elementwise import RAGGED
from fandhe.primitives import arithmetic, layout, transcendental
from fandhe.primitives.elementwise import chain, constant, convert, where

__all__ = ["entr", "expit", "log_softmax", "logit", "logsumexp", "softmax", "xlog1py", "xlogy"]


def _max_shift(x: Array, axes: Shape) -> Array:
    """The largest real part along `axes`, which are kept."""
    real = ew.real(x) if x.dtype.kind == "c" else x
    if not x.size:
        return reductions.sum(real, axes, keepdims=True) - math.inf
    # Any shift gives the same function. One that moves with the largest element keeps the derivatives'
    # relative accuracy where that element dominates. Single precision saves the extra pass instead.
    if real.dtype != dtypes.FLOAT64:
        real = Array(arithmetic.stop_gradient(real._value))
    return reductions.max(real, axes, keepdims=True)


def _shifted(x: Array, peak: Array) -> Array:
    return x - ew.where(ew.abs(peak) == math.inf, 0, peak)


def _log_sum_exp(shifted: Array, axes: Shape) -> Array:
    """`log(sum(exp(shifted)))`, with the largest term's 1 left out so that the rest are not lost in it."""
    top = Array(convert((shifted == 0)._value, shifted.dtype))
    rest = reductions.sum(ew.exp(shifted) - top, axes, keepdims=True)
    return ew.log1p(rest + (reductions.sum(top, axes, keepdims=True) - 1))


def _log_weighted_sum_exp(shifted: Array, weights: Array, axes: Shape) -> tuple[Array, Array]:
    """The logarithm of the magnitude of `sum(weights * exp(shifted))`, and its sign."""
    terms = Array(chain(weights._value, ew.exp(shifted)._value))
    top = reductions.sum(ew.where(shifted == 0, terms, 0), axes, keepdims=True)
    rest = reductions.sum(ew.where(shifted == 0, 0, terms), axes, keepdims=True)
    total = top + rest
    if total.dtype.kind == "c":
        return ew.log(ew.abs(total)), ew.sign(total)
    dominant = 2 * ew.abs(rest) < ew.abs(top)
    base = ew.where(dominant, top, total)
    ratio = ew.where(dominant, rest, 0) / ew.where(dominant, top, 1)
    return ew.log(ew.abs(base)) + ew.log1p(ratio), ew.sign(total)


def _is_ragged_and_real(x: ArrayLike) -> bool:
    return type(x) in RAGGED and x.dtype.kind != "c"


def logsumexp(
    a: ArrayLike,
    axis: Axes = None,
    b: ArrayLike = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike = None,
) -> Any:
    """`log(sum(b * exp(a)))` along `axis`, without overflow.

    With `return_sign` it returns the logarithm of the sum's magnitude, and the sum's sign. `where` picks the
    elements, as in JAX.

    >>> logsumexp([1000.0, 1000.0])
    Array(1000.69314718, dtype=float64)
    """
    if where is not None:
        a = ew.where(where, creation.as_inexact("logsumexp", a), -math.inf)
    if _is_ragged_and_real(a) and b is None and not return_sign:
        return ragged.log_sum_exp(creation.as_inexact("logsumexp", a), axis, keepdims)
    values, dtype = floating("logsumexp", *((a,) if b is None else (a, b)), real=False)
    shape = layout.broadcast_shapes("logsumexp", *(value.shape for value in values)) or (1,)
    x, *weights = (Array(layout.broadcast(value, shape)) for value in values)
    axes = tuple(sorted(normalize_axes("logsumexp", axis, len(shape))))
    peak = _max_shift(ew.where(weights[0] == 0, -math.inf, x) if weights else x, axes)
    if weights or return_sign or dtype.kind == "c":
        out, sign = _log_weighted_sum_exp(_shifted(x, peak), (*weights, Array(constant(1, x)))[0], axes)
        out = out if return_sign else out + ew.log(ew.where(sign == 0, 1, sign))
    else:
        out = _log_sum_exp(_shifted(x, peak), axes)
    out = out + ew.where(peak == -math.inf, 0, peak)

    def finish(result: Array, dtype: dtypes.DType) -> Array:
        kept = result.shape if keepdims else layout.reduced_shape(shape, axes)
        return Array(convert(layout.reshape(result._value, kept), dtype))

    return (finish(out, dtypes.real_dtype(dtype)), finish(sign, dtype)) if return_sign else finish(out, dtype)


def softmax(x: ArrayLike, axis: Axes = None) -> Array:
    """`exp(x)`, scaled to sum to 1 along `axis`: by default, over all elements.

    >>> softmax([1000.0, 1000.0])
    Array([0.5, 0.5], dtype=float64)
    """
    if _is_ragged_and_real(x):
        return ew.exp(log_softmax(x, axis))
    (value,), dtype = floating("softmax", x, real=False)
    array, axes = Array(value), normalize_axes("softmax", axis, value.ndim)
    terms = ew.exp(array - _max_shift(array, axes))
    return Array(convert((terms / reductions.sum(terms, axes, keepdims=True))._value, dtype))


def log_softmax(x: ArrayLike, axis: Axes = None) -> Array:
    """The logarithm of `softmax`, accurate where that underflows or rounds to 1.

    >>> log_softmax([0.0, -1000.0])
    Array([    0., -1000.], dtype=float64)
    """
    if _is_ragged_and_real(x):
        x = creation.as_inexact("log_softmax", x)
        shifted = ew.subtract(x, x.max(axis, keepdims=True, initial=-math.inf))
        return ew.subtract(shifted, logsumexp(shifted, axis, keepdims=True))
    (value,), dtype = floating("log_softmax", x, real=False)
    array, axes = Array(value), normalize_axes("log_softmax", axis, value.ndim)
    shifted = _shifted(array, _max_shift(array, axes))
    return Array(convert((shifted - _log_sum_exp(shifted, axes))._value, dtype))


def expit(x: ArrayLike, /) -> Array:
    """The logistic sigmoid, `1 / (1 + exp(-x))`.

    >>> expit([-1000.0, 0.0])
    Array([0. , 0.5], dtype=float64)
    """
    return evaluate("expit", transcendental.sigmoid, x)


def _logit(p: Value) -> Value:
    # Near 1/2 the two logarithms would cancel, and so would their second derivatives.
    central = (p > 0.25) & (p < 0.75)
    inner = 2 * transcendental.atanh(2 * where(central, p, constant(0.5, p)) - 1)
    return where(central, inner, transcendental.log(p) - transcendental.log1p(-p))


def logit(x: ArrayLike, /) -> Array:
    """`log(x / (1 - x))`, the inverse of `expit`.

    >>> logit(0.5)
    Array(0., dtype=float64)
    """
    return evaluate("logit", _logit, x)


def xlogy(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x * log(y)`, and 0 where `x` is 0 unless `y` is NaN.

    >>> xlogy([0.0, 2.0], [0.0, math.e])
    Array([0., 2.], dtype=float64)
    """
    return evaluate("xlogy", transcendental.xlogy, x, y, real=False)


def _xlog1py(x: Value, y: Value) -> Value:
    vanishes = (x == 0) & (y == y)
    # Below -1 there is no real logarithm, and nothing needs one where `x` is 0.
    unused = vanishes & (y < -1) if y.dtype.kind == "f" else np.False_
    logarithm = transcendental.log1p(where(unused, constant(0, y), y))
    return where(vanishes, chain(x, logarithm), x * where(vanishes, constant(0, x), logarithm))


def xlog1py(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x * log1p(y)`, and 0 where `x` is 0 unless `y` is NaN."""
    return evaluate("xlog1py", _xlog1py, x, y, real=False)


def _entr(x: Value) -> Value:
    inside = where(x < 0, constant(1, x), x)
    return where(x < 0, constant(-math.inf, x), 0 - transcendental.xlogy(inside, inside))


def entr(x: ArrayLike, /) -> Array:
    """`-x * log(x)`: 0 at 0, and minus infinity below."""
    return evaluate("entr", _entr, x)
