"""Random bits and uniform floats from a key, and checks of a sampler's arguments.

The samples for a key must never change. The uniform, normal and choosing samplers use only integer
operations, `+ - * /` and `sqrt`, which every back end rounds the same way.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import UINT32, UINT64, DType
from fandhe.core.errors import DTypeError, ShapeError
from fandhe.core.spec import Shape, Value, describe
from fandhe.numpy.operands import as_shape, check_choice, value_of, working_dtype
from fandhe.primitives import arithmetic, concatenation, indexing, layout
from fandhe.primitives.checks import require
from fandhe.primitives.elementwise import constant, convert
from fandhe.primitives.threefry import threefry

_INT32 = np.dtype(np.int32)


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


def as_keys(bits: Value) -> Array:
    return Array(concatenation.stack([convert(high_bits(bits), UINT32), convert(bits, UINT32)], bits.ndim))


def two_keys(operation: str, key: ArrayLike) -> tuple[Array, Array]:
    keys = as_keys(random_bits(operation, key, (2,)))
    return keys[0], keys[1]


def mantissa_bits(dtype: DType) -> int:
    """The bits of a floating dtype's mantissa. NumPy's `finfo` does not know bfloat16."""
    return 7 if dtype.kind == "V" else int(np.finfo(dtype).nmant)


def unit_interval(bits: Value, dtype: DType) -> Value:
    """Multiples of `dtype`'s epsilon in `[0, 1)`, from the bits that JAX takes, in the working dtype."""
    count = mantissa_bits(dtype)
    if dtype.itemsize == 8:
        # The sum is exact. Before AVX-512, vectors have no conversion from 64-bit integers.
        top, rest = (convert(part, _INT32) for part in (high_bits(bits, 38), high_bits(bits, 12) & 2**26 - 1))
        return convert(top, dtype) * 2.0**-26 + convert(rest, dtype) * 2.0**-52
    width = 8 if count < 8 else 8 * dtype.itemsize
    word = convert(arithmetic.bitwise_xor(high_bits(bits), bits), UINT32) & 2**width - 1
    return convert(convert(high_bits(word, width - count), _INT32), working_dtype(dtype)) * 2.0**-count


def open_interval(bits: Value, dtype: DType) -> Value:
    """`unit_interval` moved by half a step, so that it is never 0."""
    return unit_interval(bits, dtype) + 2.0 ** -(mantissa_bits(dtype) + 1)


def positive_interval(bits: Value, dtype: DType) -> Value:
    """`unit_interval` with only its 0 moved by half a step, so that the rest stay on JAX's grid."""
    unit = unit_interval(bits, dtype)
    return arithmetic.maximum(unit, constant(2.0 ** -(mantissa_bits(dtype) + 1), unit))


def centred_interval(bits: Value, dtype: DType) -> Value:
    """Numbers in `(-1/2, 1/2)`. An offset of a quarter step avoids 0 and the ends, and matches JAX's grid."""
    return unit_interval(bits, dtype) - 0.5 + 2.0 ** -(mantissa_bits(dtype) + 2)


def draw(
    operation: str, key: ArrayLike, shape: Any, dtype: DType, formula: Callable[[Value, DType], Value]
) -> Array:
    """`formula` of random bits, in the dtype that `dtype` computes in."""
    return Array(formula(random_bits(operation, key, as_shape(operation, shape)), working_dtype(dtype)))


def in_dtype(x: Array, dtype: DType) -> Array:
    return Array(convert(x._value, dtype))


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


def parameters(
    operation: str, shape: Any, dtype: Any, **given: ArrayLike
) -> tuple[DType, Shape, list[Array]]:
    """A sample's floating dtype and its shape, and the parameters in the dtype that it is computed in."""
    dtype = sample_dtype(operation, dtype, "f")
    with np.errstate(over="ignore"):
        values = [convert(real_parameter(operation, *pair), working_dtype(dtype)) for pair in given.items()]
    return dtype, sample_shape(operation, shape, *(x.shape for x in values)), list(map(Array, values))


def check(operation: str, holds: Array, advice: str) -> None:
    require(operation, holds._value, advice)


def check_positive(operation: str, *, or_zero: bool = False, **given: Array) -> None:
    for name, x in given.items():
        advice = f"{name} must be finite and {'not negative' if or_zero else 'above 0'}, in {x.dtype}."
        check(operation, (x >= 0 if or_zero else x > 0) & (x < math.inf), advice)


def check_mode(operation: str, mode: str | None) -> None:
    """JAX's option for how many random bits a sample takes."""
    check_choice(operation, "mode", mode, (None, "low", "high", "highest"))
