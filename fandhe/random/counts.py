"""Distributions of counts. They are drawn in float64, by inversion for a small mean and else by rejection."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import FLOAT64, INT64, DType
from fandhe.core.errors import ShapeError
from fandhe.core.spec import Shape, describe
from fandhe.core.trace import Tracer
from fandhe.primitives.special.gamma import HALF_LOG_TAU, stirling_error
from fandhe.random import sampling
from fandhe.random.rejection import substream, until_accepted
from fandhe.random.sampling import in_dtype
from fandhe.transforms.control.loops import scan
from fandhe.transforms.stop_gradient import stop_gradient

__all__ = ["binomial", "geometric", "multinomial", "poisson"]

# Below this mean, a count is above `_MOST` with a probability under 1e-17.
_SMALL, _MOST = 10, 47
_MAX_MEAN = 9e18


def _parameters(operation: str, shape: Any, **given: ArrayLike) -> tuple[Shape, list[Array]]:
    _, shape, values = sampling.parameters(operation, shape, FLOAT64, **given)
    return shape, stop_gradient(values)


def _uniform(bits: Array) -> Array:
    return Array(sampling.open_interval(bits._value, FLOAT64))


def _by_inversion(bits: Array, chance: Array, ratio: Callable[[int], Array]) -> Array:
    """Counts whose probability of 0 is `chance`, and of `k` is `ratio(k)` times that of `k - 1`."""
    u, total = _uniform(bits), chance
    count = xp.zeros(u.shape, FLOAT64)
    for k in range(1, _MOST + 1):
        chance = chance * ratio(k)
        # Rounding can stop the total short of 1.
        goes_on = u > xp.where(total + chance > total, total, 1)
        if not isinstance(goes_on._value, Tracer) and not goes_on._value.any():
            break
        count, total = xp.where(goes_on, count + 1, count), total + chance
    return count


def _log_poisson(k: Array, mean: Array, excess: Array) -> Array:
    """The log probability of `k`, from `excess = k - mean`, so that a huge mean keeps its digits."""
    z = k + 1
    deviance = k * xp.log1p((excess + 1) / mean) - (excess + 1)
    return -deviance - 0.5 * xp.log(z) - HALF_LOG_TAU - Array(stirling_error(xp.clip(z, 1, 1e100)._value))


def _transformed_rejection(
    log_ratio: Callable[..., Array],
    streams: list[Array],
    a: Array,
    b: Array,
    shift: Array,
    squeeze: Array,
    *parameters: Array,
) -> tuple[list[Array], Array, Array]:
    """One attempt at a count's offset from the floor of its mean, by Hörmann's PTRS and BTRS (1993).

    `log_ratio(offset, *parameters)` is the log probability, less the logarithm of the hat's scale.
    """
    (keys,) = streams
    u, v = _uniform(substream(keys, 1)) - 0.5, _uniform(substream(keys, 2))
    margin = 0.5 - xp.abs(u)
    offset = xp.floor((2 * a / margin + b) * u + shift)
    doubtful = (margin < 0.07) | (v > squeeze)
    rejected = doubtful & ~(xp.log(v / (a / (margin * margin) + b)) <= log_ratio(offset, *parameters))
    return [substream(keys, 0)], offset, rejected


def _poisson_ratio(offset: Array, lam: Array, log_scale: Array) -> Array:
    k = xp.floor(lam) + offset
    return xp.where(k < 0, -math.inf, _log_poisson(k, lam, offset - (lam - xp.floor(lam))) - log_scale)


def _as_counts(operation: str, counts: Array, dtype: DType) -> Array:
    if dtypes.kind(dtype) in "iu" and np.iinfo(dtype).max < 2**64 - 1:
        # As a float, the largest int64 would round up.
        fits = counts < 2.0**63 if dtype == INT64 and counts.dtype != INT64 else counts <= np.iinfo(dtype).max
        sampling.check(operation, fits, f"a sample is too large for {dtype}. Pass another dtype.")
    return in_dtype(counts, dtype)


def poisson(key: ArrayLike, lam: ArrayLike, shape: Any = None, dtype: Any = None) -> Array:
    """Counts with mean `lam`, int64 by default.

    >>> from fandhe import random
    >>> poisson(random.key(0), [0.0, 1e-30])
    Array([0, 0], dtype=int64)
    """
    name = "random.poisson"
    dtype = sampling.sample_dtype(name, dtype, "iuf", INT64)
    shape, (lam,) = _parameters(name, shape, lam=lam)
    sampling.check(name, (lam >= 0) & (lam <= _MAX_MEAN), f"lam must be from 0 to {_MAX_MEAN:g}.")
    keys, large = Array(sampling.random_bits(name, key, shape)), lam >= _SMALL
    small = _by_inversion(keys, xp.exp(-lam), lambda k: lam * (1 / k))
    b = 0.931 + 2.53 * xp.sqrt(lam)
    hat = -0.059 + 0.02483 * b, b, lam - xp.floor(lam) + 0.43, 0.9277 - 3.6224 / (b - 2)
    given = *hat, lam, xp.log(1.1239 + 1.1328 / (b - 3.4))
    offset = until_accepted(partial(_transformed_rejection, _poisson_ratio), [keys], given, small, large)
    return _as_counts(name, in_dtype(xp.where(large, lam, 0), INT64) + in_dtype(offset, INT64), dtype)


def _binomial_ratio(offset: Array, n: Array, mean: Array, log_scale: Array | float) -> Array:
    """Up to a constant, a binomial probability is Poisson's for the successes times that for the failures."""
    k, excess = xp.floor(mean) + offset, offset - (mean - xp.floor(mean))
    both = _log_poisson(k, mean, excess) + _log_poisson(n - k, n - mean, -excess)
    return xp.where((k < 0) | (k > n), -math.inf, both - log_scale)


def _binomial(keys: Array, n: Array, p: Array) -> Array:
    rare = xp.minimum(p, 1 - p)
    mean, odds = n * rare, rare / (1 - rare)
    small = _by_inversion(keys, xp.exp(n * xp.log1p(-rare)), lambda k: (n - (k - 1)) * odds * (1 / k))
    deviation, fraction, large = xp.sqrt(mean * (1 - rare)), mean - xp.floor(mean), mean >= _SMALL
    b = 1.15 + 2.53 * deviation
    hat = -0.0873 + 0.0248 * b + 0.01 * rare, b, fraction + 0.5, 0.92 - 4.2 / b
    at_mode = _binomial_ratio(xp.floor(fraction + rare), n, mean, 0.0)
    given = *hat, n, mean, at_mode + xp.log((2.83 + 5.1 / b) * deviation)
    offset = until_accepted(partial(_transformed_rejection, _binomial_ratio), [keys], given, small, large)
    count = xp.where(large, xp.floor(mean), 0) + offset
    return xp.where(p > 0.5, n - count, count)


def _check_trials(operation: str, n: Array) -> None:
    whole = (n >= 0) & (n < math.inf) & (n == xp.floor(n))
    sampling.check(operation, whole, "n must be a whole number, and not negative.")


def binomial(key: ArrayLike, n: ArrayLike, p: ArrayLike, shape: Any = None, dtype: Any = None) -> Array:
    """The successes in `n` trials of probability `p`. As in JAX, they are floats by default.

    >>> from fandhe import random
    >>> binomial(random.key(0), 7, [0.0, 1.0])
    Array([0., 7.], dtype=float64)
    """
    name = "random.binomial"
    dtype = sampling.sample_dtype(name, dtype, "iuf")
    shape, (n, p) = _parameters(name, shape, n=n, p=p)
    _check_trials(name, n)
    sampling.check(name, (p >= 0) & (p <= 1), "p must be a probability, from 0 to 1.")
    return _as_counts(name, _binomial(Array(sampling.random_bits(name, key, shape)), n, p), dtype)


def multinomial(
    key: ArrayLike, n: ArrayLike, p: ArrayLike, *, shape: Any = None, dtype: Any = None, unroll: int = 1
) -> Array:
    """How many of `n` trials fall in each class, with probabilities proportional to the last axis of `p`.

    `shape` includes that axis. As in JAX, the counts are floats by default. `unroll` is that of `scan`.
    """
    name = "random.multinomial"
    dtype = sampling.sample_dtype(name, dtype, "iuf")
    (n,), (p,) = _parameters(name, None, n=n)[1], _parameters(name, None, p=p)[1]
    if not p.ndim:
        raise ShapeError(f"{name}: p needs a last axis of classes, and is {describe(p)}.")
    shape = sampling.sample_shape(name, shape, (*n.shape, 1), p.shape)
    _check_trials(name, n)
    sampling.check_positive(name, or_zero=True, p=p)
    sampling.check(name, xp.any(p > 0, axis=-1), "each vector p needs an element above 0.")
    weights = xp.moveaxis(xp.broadcast_to(p, (*p.shape[:-1], shape[-1])), -1, 0)
    remaining = xp.cumulative_sum(weights[::-1], axis=0)[::-1]
    keys = Array(sampling.random_bits(name, key, (shape[-1], *shape[:-1])))

    def one_class(left: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        count = _binomial(row[0], left, row[1])
        return left - count, count

    shares = weights / xp.where(remaining > 0, remaining, 1)
    counts = scan(one_class, xp.broadcast_to(n, shape[:-1]), (keys, shares), unroll=unroll)[1]
    return _as_counts(name, xp.moveaxis(counts, 0, -1), dtype)


def geometric(key: ArrayLike, p: ArrayLike, shape: Any = None, dtype: Any = None) -> Array:
    """The number of trials up to and including the first success, int64 by default."""
    name = "random.geometric"
    dtype = sampling.sample_dtype(name, dtype, "iuf", INT64)
    shape, (p,) = _parameters(name, shape, p=p)
    sampling.check(name, (p > 0) & (p <= 1), "p must be above 0, and at most 1.")
    u = _uniform(Array(sampling.random_bits(name, key, shape)))
    return _as_counts(name, xp.floor(xp.log(u) / xp.log1p(-p)) + 1, dtype)
