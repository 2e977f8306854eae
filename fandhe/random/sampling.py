"""Random bits and uniform floats from a key, and checks of a sampler's arguments.

The samples for a key must never change. Samplers use only integer operations, `+ - * /` and `sqrt`, which
every back end rounds the same way.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import ArrayLike
from fandhe.core.dtypes import UINT32, UINT64, DType
from fandhe.core.errors import DTypeError, ShapeError
from fandhe.core.spec import Shape, Value, describe
from fandhe.numpy.operands import as_shape, value_of, working_dtype
from fandhe.primitives import arithmetic, indexing, layout
from fandhe.primitives.elementwise import constant, convert
from fandhe.primitives.threefry import threefry


def high_bits(bits: Value, shift: int = 32) -> Value:
    return arithmetic.right_shift(bits, constant(shift, bits))


def key_bits(operation: str, key: ArrayLike) -> Value:
    """One key as the uint64 that `threefry` takes."""
    words = value_of(operation, key)
    if words.dtype != UINT32 or words.shape[-1:] != (2,):
        raise DTypeError(
            f"{operation}: expected a key, not {describe(words)}. Make one with random.key(seed)."
        )
    if words.ndim > 1:
        raise ShapeError(
            f"{operation}: expected one key, but {describe(words)} holds several. Index it, or use vmap."
        )
    first, second = (convert(indexing.cut(words, 0, i), UINT64) for i in range(2))
    return arithmetic.left_shift(first, constant(32, first)) | second


def random_bits(operation: str, key: ArrayLike, shape: Shape, counters: Value = None) -> Value:
    """64 random bits for each element: Threefry of its counter, which by default is its flat index."""
    bits = key_bits(operation, key)
    if counters is None:
        counters = np.arange(math.prod(shape), dtype=np.uint64).reshape(shape)
    return threefry(bits, counters)


def mantissa_bits(dtype: DType) -> int:
    """The bits of a floating dtype's mantissa. NumPy's `finfo` does not know bfloat16."""
    return 7 if dtype.kind == "V" else int(np.finfo(dtype).nmant)


def unit_interval(bits: Value, dtype: DType) -> Value:
    """Multiples of `dtype`'s epsilon in `[0, 1)`, from the bits that JAX takes, in the working dtype."""
    count = mantissa_bits(dtype)
    if dtype.itemsize == 8:
        whole = convert(high_bits(bits, 64 - count), dtypes.INT64)
    else:
        width = 8 if count < 8 else 8 * dtype.itemsize
        word = convert(arithmetic.bitwise_xor(high_bits(bits), bits), UINT32) & 2**width - 1
        whole = convert(high_bits(word, width - count), np.dtype(np.int32))
    return convert(whole, working_dtype(dtype)) * 2.0**-count


def open_interval(bits: Value, dtype: DType) -> Value:
    """`unit_interval` moved by half a step, so that it is never 0."""
    return unit_interval(bits, dtype) + 2.0 ** -(mantissa_bits(dtype) + 1)


def sample_dtype(operation: str, dtype: Any, kinds: str, default: DType | None = None) -> DType:
    default = dtypes.default_float() if default is None else default
    found = default if dtype is None else dtypes.as_dtype(operation, dtype)
    if dtypes.kind(found) not in kinds:
        raise DTypeError(f"{operation}: cannot draw samples of dtype {found}. Use one such as {default}.")
    return found


def real_parameter(operation: str, name: str, x: ArrayLike) -> Value:
    value = value_of(operation, x)
    if value.dtype.kind == "c":
        raise DTypeError(f"{operation}: {name} must be real, not {describe(value)}.")
    return value


def sample_shape(operation: str, shape: Any, *parameters: Shape) -> Shape:
    """`shape`, which the parameters' shapes must broadcast to, or if it is None their common shape."""
    common = layout.broadcast_shapes(operation, *parameters)
    found = common if shape is None else as_shape(operation, shape)
    if layout.broadcast_shapes(operation, found, common) != found:
        raise ShapeError(
            f"{operation}: parameters of shape {common} do not broadcast to the sample's shape {found}. "
            "Pass a shape that ends with theirs."
        )
    return found
