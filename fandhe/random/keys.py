"""Keys: pairs of uint32 words."""

from __future__ import annotations

from typing import Any

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import UINT32, UINT64
from fandhe.core.errors import ArgumentError, DTypeError
from fandhe.core.spec import Value, describe
from fandhe.numpy.operands import as_shape, check_supported, owned, value_of
from fandhe.primitives.elementwise import convert
from fandhe.random.sampling import as_keys, random_bits

__all__ = ["PRNGKey", "clone", "fold_in", "key", "key_data", "split", "wrap_key_data"]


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


def _check_generator(operation: str, impl: str | None) -> None:
    check_supported(operation, "impl", impl, (None, "threefry2x32"))


def key(seed: ArrayLike, *, impl: str | None = None) -> Array:
    """A key from an integer seed. `impl` names the generator, and there is only "threefry2x32".

    >>> key(42)
    Array([ 0, 42], dtype=uint32)
    """
    _check_generator("random.key", impl)
    return as_keys(_one_integer("random.key", "the seed", seed))


def PRNGKey(seed: ArrayLike, *, impl: str | None = None) -> Array:
    """`key`, under its older name in JAX."""
    return key(seed, impl=impl)


def _copied(operation: str, keys: ArrayLike) -> Array:
    words = value_of(operation, keys)
    if words.dtype != UINT32 or words.shape[-1:] != (2,):
        raise DTypeError(f"{operation}: expected keys, which are uint32[..., 2], not {describe(words)}.")
    return owned(words)


def key_data(keys: ArrayLike) -> Array:
    """The uint32 words of keys. A key is no more than its words, so this is a copy."""
    return _copied("random.key_data", keys)


def wrap_key_data(key_bits_array: ArrayLike, *, impl: str | None = None) -> Array:
    """The keys that have these words: the inverse of `key_data`."""
    _check_generator("random.wrap_key_data", impl)
    return _copied("random.wrap_key_data", key_bits_array)


def clone(key: ArrayLike) -> Array:
    """A copy of a key, which gives the same numbers."""
    return _copied("random.clone", key)


def split(key: ArrayLike, num: Any = 2) -> Array:
    """`num` independent keys, along the first axis. `num` may be a shape. Do not use `key` again.

    >>> split(key(0), 3).shape
    (3, 2)
    """
    return as_keys(random_bits("random.split", key, as_shape("random.split", num)))


def fold_in(key: ArrayLike, data: ArrayLike) -> Array:
    """A new key for each integer `data`, such as the number of a step. It is `split(key, n)[data]`.

    >>> fold_in(key(0), 2).tolist() == split(key(0), 3)[2].tolist()
    True
    """
    return as_keys(random_bits("random.fold_in", key, (), _one_integer("random.fold_in", "data", data)))
