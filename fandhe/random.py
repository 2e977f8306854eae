"""Random numbers as pure functions of a key. Follows `jax.random`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import DTypeError
from fandhe.core.spec import Shape, describe
from fandhe.numpy.operands import as_array, as_shape
from fandhe.primitives.bits import threefry

__all__ = ["key", "normal", "split", "uniform"]


def _words(bits: Array) -> Array:
    return xp.astype(xp.stack([bits >> 32, bits], axis=-1), xp.uint32)


def _bits(operation: str, key: ArrayLike, shape: Shape) -> Array:
    """64 random bits for each element: the cipher of its position."""
    words = as_array(operation, key)
    if words.shape != (2,) or words.dtype != dtypes.UINT32:
        raise DTypeError(
            f"{operation}: expected one key from random.key or random.split, not {describe(words)}."
        )
    words = xp.astype(words, xp.uint64)
    counters = np.arange(math.prod(shape), dtype=np.uint64).reshape(shape)
    return Array(threefry((words[0] << 32 | words[1])._value, counters))


def key(seed: ArrayLike) -> Array:
    """A key, two uint32 words, from an integer seed."""
    value = as_array("random.key", seed)
    if value.shape or value.dtype.kind not in "iu":
        raise DTypeError(f"random.key: the seed must be one integer, not {describe(value)}.")
    return _words(xp.astype(value, xp.uint64))


def split(key: ArrayLike, num: int | Shape = 2) -> Array:
    """`num` independent keys, along the first axis."""
    return _words(_bits("random.split", key, as_shape("random.split", num)))


def uniform(
    key: ArrayLike, shape: Any = (), dtype: Any = float, minval: ArrayLike = 0.0, maxval: ArrayLike = 1.0
) -> Array:
    """Samples from `[minval, maxval)`."""
    digits = np.finfo(dtype).nmant
    bits = _bits("random.uniform", key, as_shape("random.uniform", shape))
    unit = xp.astype(bits >> 64 - digits, dtype) * 2.0**-digits
    return xp.astype(unit * (maxval - minval) + minval, dtype)


def normal(key: ArrayLike, shape: Any = (), dtype: Any = float) -> Array:
    """Samples from the standard normal distribution."""
    radius, angle = uniform(key, (2, *as_shape("random.normal", shape)))
    return xp.astype(xp.sqrt(-2 * xp.log1p(-radius)) * xp.cos(2 * math.pi * angle), dtype)
