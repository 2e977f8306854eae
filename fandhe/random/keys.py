"""Keys: pairs of uint32 words."""

from __future__ import annotations

from typing import Any

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import UINT32, UINT64
from fandhe.core.errors import ArgumentError, DTypeError
from fandhe.core.spec import Value, describe
from fandhe.numpy.operands import as_shape, value_of
from fandhe.primitives import concatenation
from fandhe.primitives.elementwise import convert
from fandhe.random.sampling import high_bits, random_bits

__all__ = ["fold_in", "key", "split"]


def _as_keys(bits: Value) -> Array:
    return Array(concatenation.stack([convert(high_bits(bits), UINT32), convert(bits, UINT32)], bits.ndim))


def _one_integer(operation: str, name: str, x: ArrayLike) -> Value:
    if type(x) is int:
        if not -(2**63) <= x < 2**64:
            raise ArgumentError(f"{operation}: {name} {x} does not fit in 64 bits. Reduce it with % 2**64.")
        return np.array(x % 2**64, UINT64)
    value = value_of(operation, x)
    if value.shape or value.dtype.kind not in "iu":
        raise DTypeError(
            f"{operation}: {name} must be one integer, not {describe(value)}. For several, use vmap."
        )
    return convert(value, UINT64)


def key(seed: ArrayLike) -> Array:
    """A key from an integer seed.

    >>> key(42)
    Array([ 0, 42], dtype=uint32)
    """
    return _as_keys(_one_integer("random.key", "the seed", seed))


def split(key: ArrayLike, num: Any = 2) -> Array:
    """`num` independent keys, along the first axis. `num` may be a shape. Do not use `key` again.

    >>> split(key(0), 3).shape
    (3, 2)
    """
    return _as_keys(random_bits("random.split", key, as_shape("random.split", num)))


def fold_in(key: ArrayLike, data: ArrayLike) -> Array:
    """A new key for each integer `data`, such as the number of a step. It is `split(key, n)[data]`.

    >>> fold_in(key(0), 2).tolist() == split(key(0), 3)[2].tolist()
    True
    """
    return _as_keys(random_bits("random.fold_in", key, (), _one_integer("random.fold_in", "data", data)))
