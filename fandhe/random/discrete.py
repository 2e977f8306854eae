"""Discrete distributions, and sampling from arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import FLOAT64, INT64, UINT64, DType
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.spec import Shape, Value, describe
from fandhe.numpy.operands import as_array, as_shape, normalize_axis, value_of
from fandhe.primitives import arithmetic, indexing, layout
from fandhe.primitives.checks import require
from fandhe.primitives.elementwise import add, constant, convert, multiply
from fandhe.primitives.formulas import repeatable_log
from fandhe.random import sampling

__all__ = ["bernoulli", "bits", "categorical", "choice", "permutation", "rademacher", "randint"]


def _as_weights(operation: str, name: str, x: ArrayLike) -> Value:
    return arithmetic.stop_gradient(convert(sampling.real_parameter(operation, name, x), FLOAT64))


def bernoulli(key: ArrayLike, p: ArrayLike = 0.5, shape: Any = None, mode: str = "low") -> Array:
    """Booleans that are true with probability `p`, to within 2**-52 whatever its dtype and the `mode`.

    >>> from fandhe import random
    >>> bernoulli(random.key(0), [0.0, 1.0])
    Array([False,  True], dtype=bool)
    """
    name = "random.bernoulli"
    sampling.check_mode(name, mode)
    chance = _as_weights(name, "p", p)
    bits = sampling.random_bits(name, key, sampling.sample_shape(name, shape, chance.shape))
    require(name, (chance >= 0) & (chance <= 1), "p must be a probability, from 0 to 1.")
    return Array(sampling.unit_interval(bits, FLOAT64) < chance)


def bits(key: ArrayLike, shape: Any = (), dtype: Any = None) -> Array:
    """Unsigned integers whose bits are all random: by default, as wide as the default float."""
    name = "random.bits"
    dtype = sampling.sample_dtype(name, dtype, "u", np.dtype(f"u{dtypes.default_float().itemsize}"))
    words = sampling.random_bits(name, key, as_shape(name, shape))
    return Array(words if dtype == UINT64 else convert(words ^ sampling.high_bits(words), dtype))


def rademacher(key: ArrayLike, shape: Any = (), dtype: Any = None) -> Array:
    """-1 or 1, with equal chances, int64 by default."""
    name = "random.rademacher"
    dtype = sampling.sample_dtype(name, dtype, "ifc", INT64)
    positive = sampling.draw(name, key, shape, dtypes.default_float(), sampling.unit_interval) < 0.5
    return sampling.in_dtype(positive, dtype) * 2 - 1


def _multiply_high(x: Value, y: Value) -> Value:
    """The upper 64 bits of the product of two uint64s."""
    (x1, x0), (y1, y0) = ((sampling.high_bits(each), each & 0xFFFFFFFF) for each in (x, y))
    middle = x1 * y0 + sampling.high_bits(x0 * y0)
    return x1 * y1 + sampling.high_bits(middle) + sampling.high_bits(x0 * y1 + (middle & 0xFFFFFFFF))


def _uniform_below(operation: str, key: ArrayLike, shape: Shape, span: Value) -> Value:
    """Integers below a uint64 `span`, where 0 means 2**64. With 128 bits each, the bias is negligible."""
    bits = sampling.random_bits(operation, key, (2, *shape))
    upper, lower = indexing.cut(bits, 0, 0), indexing.cut(bits, 0, 1)
    overflow = _multiply_high(lower, span)
    carry = convert(add(multiply(upper, span), overflow) < overflow, UINT64)
    whole_range = upper * convert(span == 0, UINT64)
    return _multiply_high(upper, span) + carry + whole_range


def _check_bound(name: str, x: ArrayLike, offset: int, dtype: DType) -> Value:
    """`x - offset` as a 64-bit integer, checked to fit in `dtype`."""
    operation, limits = "random.randint", np.iinfo(dtype)
    wide = UINT64 if dtype == UINT64 else INT64
    first, last = limits.min + offset, limits.max + offset
    advice = f"{name} must be from {first} to {last} for {dtype}."
    if type(x) is float and x.is_integer():
        x = int(x)
    if type(x) is int:
        require(operation, np.bool_(first <= x <= last), advice)
        return np.array(x - offset, wide)
    value = value_of(operation, x)
    if value.dtype.kind not in "iu":
        raise DTypeError(f"{operation}: {name} must be an integer, not {describe(value)}.")
    own = np.iinfo(value.dtype)
    require(operation, (value >= max(first, own.min)) & (value <= min(last, own.max)), advice)
    return arithmetic.subtract(convert(value, wide), np.array(offset, wide))


def randint(key: ArrayLike, shape: Any, minval: ArrayLike, maxval: ArrayLike, dtype: Any = None) -> Array:
    """Integers from `minval` to `maxval - 1`: int64 by default, and the same numbers in any dtype.

    >>> from fandhe import random
    >>> randint(random.key(0), (4,), 1, 7)
    Array([3, 2, 6, 4], dtype=int64)
    """
    name = "random.randint"
    dtype = sampling.sample_dtype(name, dtype, "iu", INT64)
    first, last = _check_bound("minval", minval, 0, dtype), _check_bound("maxval", maxval, 1, dtype)
    shape = sampling.sample_shape(name, shape, first.shape, last.shape)
    require(name, first <= last, "minval must be less than maxval.")
    start = convert(first, UINT64)
    span = add(arithmetic.subtract(convert(last, UINT64), start), constant(1, start))
    return Array(convert(add(start, _uniform_below(name, key, shape, span)), dtype))


def _standard_exponential(operation: str, key: ArrayLike, shape: Shape) -> Value:
    return -repeatable_log(sampling.open_interval(sampling.random_bits(operation, key, shape), FLOAT64))


def categorical(
    key: ArrayLike,
    logits: ArrayLike,
    axis: int = -1,
    shape: Any = None,
    replace: bool = True,
    mode: str | None = None,
) -> Array:
    """Positions along `axis`, drawn with probabilities `softmax(logits, axis)`.

    `shape` must end with the other axes of `logits`. Its leading axes hold repeated draws, which without
    `replace` all differ. Each `mode` of JAX's gives the same samples, from 52 bits for each class.

    >>> from fandhe import random
    >>> categorical(random.key(0), [-math.inf, 0.0], shape=(3,))
    Array([1, 1, 1], dtype=int64)
    """
    name = "random.categorical"
    sampling.check_mode(name, mode)
    scores = _as_weights(name, "logits", logits)
    scores = layout.move_axis(scores, normalize_axis(name, axis, scores.ndim), scores.ndim - 1)
    *others, count = scores.shape
    shape = sampling.sample_shape(name, shape, tuple(others))
    batch = shape[len(shape) - len(others) :]
    draws = math.prod(shape[: len(shape) - len(others)])
    possible = xp.sum(Array(scores > -math.inf), axis=-1)._value
    require(name, scores < math.inf, "logits must not be NaN or plus infinity.")
    advice = f"{describe(scores)} has too few logits above minus infinity to draw from."
    require(name, possible >= (1 if replace else draws), advice)
    # The Gumbel-max trick. The largest logit is subtracted first, or a huge one would round the noise away.
    noise = _standard_exponential(name, key, (*(shape if replace else batch), count))
    shifted = Array(scores) - xp.max(Array(scores), axis=-1, keepdims=True)
    ranks = Array(repeatable_log(noise * 2.0**-6)) - shifted
    if replace:
        return xp.argmin(ranks, axis=-1)
    return Array(layout.reshape(xp.moveaxis(xp.argsort(ranks, axis=-1)[..., :draws], -1, 0)._value, shape))


def _population(operation: str, x: ArrayLike, axis: int) -> tuple[Array | None, int, int]:
    """The array to draw from, or None if `x` is a count; its size along the axis; and the axis."""
    array = as_array(operation, x)
    axis = normalize_axis(operation, axis, array.ndim or 1)
    if array.ndim:
        return array, array.shape[axis], axis
    if array.dtype.kind not in "iu":
        raise DTypeError(f"{operation}: expected a count, or an array with an axis, not {describe(array)}.")
    return None, as_shape(operation, array)[0], axis


def _random_order(operation: str, key: ArrayLike, shape: Shape, axis: int) -> Array:
    return xp.argsort(Array(sampling.random_bits(operation, key, shape)), axis=axis)


def permutation(key: ArrayLike, x: ArrayLike, axis: int = 0, independent: bool = False) -> Array:
    """`x` shuffled along `axis`, or for an integer, `arange(x)` shuffled.

    With `independent`, each line along `axis` gets its own order.

    >>> from fandhe import random
    >>> permutation(random.key(0), 4)
    Array([1, 0, 3, 2], dtype=int64)
    """
    name = "random.permutation"
    array, size, axis = _population(name, x, axis)
    if array is not None and independent:
        return xp.take_along_axis(array, _random_order(name, key, array.shape, axis), axis=axis)
    order = _random_order(name, key, (size,), 0)
    return order if array is None else xp.take(array, order, axis=axis)


def _weighted_indices(key: ArrayLike, p: ArrayLike, size: int, draws: int, replace: bool) -> Array:
    name = "random.choice"
    weights = _as_weights(name, "p", p)
    if weights.shape != (size,):
        raise ShapeError(
            f"{name}: p must have one weight for each of the {size} items, not be {describe(weights)}."
        )
    require(name, (weights >= 0) & (weights < math.inf), "the weights p must be finite and not negative.")
    needed = min(draws, 1) if replace else draws
    possible = xp.sum(Array(weights > 0))._value
    require(name, possible >= needed, f"p must have {needed} or more weights above 0.")
    if not size:
        return xp.zeros(0, INT64)
    relative = Array(weights) / xp.max(Array(weights))
    if not replace:
        # The exponential race: each item draws a time at its own rate, and the earliest are taken.
        times = _standard_exponential(name, key, (size,))
        ranks = Array(repeatable_log(times * 2.0**-6) - repeatable_log(relative._value * 0.5))
        return xp.argsort(xp.where(Array(weights > 0), ranks, math.inf))[:draws]
    # Integer weights sum exactly, in any order.
    ends = xp.cumulative_sum(xp.astype(relative * 2.0 ** (63 - size.bit_length()), UINT64))
    return xp.searchsorted(ends, Array(_uniform_below(name, key, (draws,), ends[-1]._value)), side="right")


def choice(
    key: ArrayLike,
    a: ArrayLike,
    shape: Any = (),
    replace: bool = True,
    p: ArrayLike = None,
    axis: int = 0,
    mode: str | None = None,
) -> Array:
    """Items of `a` along `axis`, or of `arange(a)`, with probabilities proportional to `p`, or equal.

    >>> from fandhe import random
    >>> choice(random.key(0), [10, 20], (3,), p=[0, 1])
    Array([20, 20, 20], dtype=int64)
    """
    name = "random.choice"
    sampling.check_mode(name, mode)
    array, size, axis = _population(name, a, axis)
    shape = as_shape(name, shape)
    draws = math.prod(shape)
    if draws > size and not (replace and size):
        fix = "Draw fewer, or pass replace=True." if size else "There is nothing to draw."
        raise ArgumentError(f"{name}: cannot draw {draws} from {size} items. {fix}")
    if p is not None:
        picks = _weighted_indices(key, p, size, draws, replace)
    elif replace:
        picks = Array(convert(_uniform_below(name, key, (draws,), np.array(size, UINT64)), INT64))
    else:
        picks = _random_order(name, key, (size,), 0)[:draws]
    picks = Array(layout.reshape(picks._value, shape))
    return picks if array is None else xp.take(array, picks, axis=axis)
