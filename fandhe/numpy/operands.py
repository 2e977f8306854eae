"""Converts arguments to what primitives take: values in a promoted dtype, and normalised axes and shapes."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from fandhe.core import dtypes, foreign, overrides, placement, precision
from fandhe.core.array import Array, ArrayLike, WeakScalar
from fandhe.core.dtypes import DType
from fandhe.core.errors import (
    ArgumentError,
    AxisError,
    DTypeError,
    NotNumericError,
    ShapeError,
    UnsupportedError,
)
from fandhe.core.ownership import snapshot
from fandhe.core.settings import settings
from fandhe.core.spec import Shape, Value, describe
from fandhe.numpy.memory_order import with_buffer_strides
from fandhe.primitives import concatenation, indexing, layout
from fandhe.primitives.elementwise import convert

Axes = int | Sequence[int] | None


def value_of(operation: str, x: ArrayLike) -> Value:
    """The value of an operand, in its own dtype. It may borrow the buffer of a foreign array."""
    if isinstance(x, Array):
        return x._value
    if type(x) in dtypes.DEFAULTS:
        return np.array(x, dtypes.default_for(type(x)))
    if foreign.is_foreign(x):
        return precision.narrowed(foreign.borrow(operation, x))
    if isinstance(x, (list, tuple, range, int, float, complex)):
        return from_sequence(operation, x, None)
    if overrides.is_xarray(x):
        return value_of(operation, overrides.unwrapped(operation, x))
    return precision.narrowed(foreign.borrow(operation, exposed_buffer(operation, x)))


def exposed_buffer(operation: str, x: Any) -> np.ndarray[Any, Any]:
    """The memory that `x` offers through DLPack, `__array__` or Python's buffer protocol."""
    if foreign.is_foreign(x):
        return foreign.buffer_of(operation, x)
    x = overrides.unwrapped(operation, x)
    if hasattr(type(x), "__array__"):
        return foreign.buffer_of(operation, np.asarray(x))
    with contextlib.suppress(TypeError):
        return foreign.buffer_of(operation, np.asarray(memoryview(x)))
    raise NotNumericError(
        f"{operation}: expected an array, a number or a list of them, not {type(x).__name__}."
    )


def holds_arrays(x: Any) -> bool:
    if isinstance(x, (list, tuple)):
        return not dtypes.DEFAULTS.keys() >= set(map(type, x)) and any(map(holds_arrays, x))
    return not isinstance(x, (int, float, complex, np.generic, range))


def from_sequence(operation: str, items: Any, dtype: DType | None) -> Value:
    """A value from nested sequences of numbers and arrays, which may be traced."""
    if settings.single and dtype is not None:
        with precision.in_double():  # Straight to the dtype that was asked for.
            return from_sequence(operation, items, dtype)
    if not holds_arrays(items):
        try:
            value = np.array(items, dtype)
        except (ValueError, TypeError) as error:
            kind = ShapeError if "inhomogeneous" in str(error) else DTypeError
            raise kind(f"{operation}: {error}") from None
        return precision.narrowed(foreign.buffer_of(operation, value))
    if not isinstance(items, (list, tuple)):
        value = value_of(operation, items)
        return value if dtype is None else converted(operation, value, dtype)
    parts = [from_sequence(operation, item, dtype) for item in items]
    if len({part.shape for part in parts}) > 1:
        shapes = " and ".join(map(str, dict.fromkeys(part.shape for part in parts)))
        raise ShapeError(f"{operation}: the items of a list must have one shape, not {shapes}.")
    common = dtypes.promote(*{part.dtype for part in parts})
    return concatenation.stack([_promote(operation, part, common) for part in parts], 0)


def _promote(operation: str, value: Value, dtype: DType) -> Value:
    """`convert`, for an operand that NumPy's promotion widens."""
    return value if value.dtype == dtype else placement.promoted(operation, value, convert(value, dtype))


def _check_conversion(operation: str, value: Value, dtype: DType) -> None:
    if value.dtype != dtype:
        placement.check_conversion(operation, value, dtype)
    if value.dtype.kind == "c" and dtype.kind not in "bc":
        raise DTypeError(
            f"{operation}: {describe(value)} would lose its imaginary part in {dtype}. Use xp.real."
        )


def converted(operation: str, value: Value, dtype: DType) -> Value:
    """`value` in a dtype that the user asked for."""
    _check_conversion(operation, value, dtype)
    return convert(value, dtype)


def is_weak(x: ArrayLike) -> bool:
    return type(x) in dtypes.DEFAULTS or type(x) is WeakScalar


def as_operand(operation: str, x: ArrayLike) -> ArrayLike:
    """`x` as an `Array` or a Python scalar, for a function that reads it more than once."""
    return x if isinstance(x, Array) or type(x) in dtypes.DEFAULTS else Array(value_of(operation, x))


def as_operands(operation: str, xs: Sequence[ArrayLike]) -> list[ArrayLike]:
    """`as_operand` for each. Beside an `Array` in double precision, none is narrowed."""
    if settings.single and precision.asks_for_double(xs):
        with precision.in_double():
            return as_operands(operation, xs)
    return [as_operand(operation, x) for x in xs]


def as_array(operation: str, x: ArrayLike) -> Array:
    """`x` as an `Array`, without a copy. A Python scalar stops being weak, traced or not."""
    if isinstance(x, Array) and type(x) is not WeakScalar:
        return x
    array = Array(value_of(operation, x))
    return with_buffer_strides(array) if type(x) is np.ndarray else array


def shared_dtype(operands: Sequence[ArrayLike]) -> DType | None:
    """The fast path of promotion: the dtype that all the arrays share, or None if more work is needed."""
    found, has_scalars = None, False
    for x in operands:
        if type(x) is float or type(x) is int:
            has_scalars = True
            continue
        if not isinstance(x, Array):
            return None
        dtype: DType = x._value.dtype
        if found is not None and dtype is not found:
            return None
        if type(x) is WeakScalar and dtype != dtypes.default_float():
            return None
        found = dtype
    return None if found is None or (has_scalars and found.kind != "f") else found


def common_dtype(*operands: ArrayLike) -> DType:
    """The promoted dtype of results of `as_operand`."""
    dtype = shared_dtype(operands)
    return dtypes.promote(*map(_promotion_type, operands)) if dtype is None else dtype


def _promotion_type(x: ArrayLike) -> DType | type:
    if not isinstance(x, Array):
        return type(x)
    return dtypes.PYTHON_TYPES[x.dtype.kind] if type(x) is WeakScalar else x.dtype


def cast(operation: str, x: ArrayLike, dtype: DType) -> Value:
    """The value of a result of `as_operand` in `dtype`. A Python integer must fit, as in NumPy."""
    if not isinstance(x, Array):
        return np.array(x, dtype)
    value = x._value
    if type(x) is WeakScalar and value.dtype == dtypes.INT64 != dtype and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        message = f"{operation}: Python integer {{}} out of bounds for {dtype}"
        high = min(limits.max + 1, 2**63 - 1)
        value = indexing.check_range_p(value, low=limits.min, high=high, error=OverflowError, message=message)
    return value if value.dtype is dtype else _promote(operation, value, dtype)


def promoted(operation: str, *xs: ArrayLike) -> list[Value]:
    """The values of the operands, in their common dtype."""
    values = [x._value for x in xs if type(x) is Array]
    if len(values) == len(xs) == 2 and values[0].dtype is values[1].dtype:
        return values
    operands = as_operands(operation, xs)
    dtype = common_dtype(*operands)
    return [cast(operation, x, dtype) for x in operands]


def promoted_outside_ufunc(operation: str, *xs: ArrayLike) -> list[Value]:
    """`promoted`, but a Python integer beside small integers counts as int64, as it does outside ufuncs."""
    operands = as_operands(operation, xs)
    dtype = common_dtype(*operands)
    if dtype.kind in "iu" and dtype.itemsize < 8 and any(map(is_weak, operands)):
        dtype = dtypes.INT64
    return [cast(operation, x, dtype) for x in operands]


def working_dtype(dtype: DType) -> DType:
    """The dtype to compute in: float32 for the half-precision ones."""
    return dtypes.FLOAT32 if dtypes.is_half(dtype) else dtype


def inexact_dtype(dtype: DType) -> DType:
    return dtype if dtypes.is_inexact(dtype) else dtypes.default_float()


def total_dtype(operation: str, value: Value, dtype: Any) -> DType:
    """The dtype of a sum or a product: the one asked for, or else integers widened to 64 bits."""
    found: DType = value.dtype
    if dtype is not None:
        asked = dtypes.as_dtype(operation, dtype)
        _check_conversion(operation, value, asked)
        return asked
    return {"b": dtypes.INT64, "i": dtypes.INT64, "u": dtypes.UINT64}.get(found.kind, found)


def ordered(operation: str, value: Value) -> Value:
    """`value` in its working dtype, for comparing or sorting. Raises if it is complex."""
    if value.dtype.kind == "c":
        raise DTypeError(f"{operation}: {describe(value)} has no order. Take xp.abs or xp.real first.")
    return convert(value, working_dtype(value.dtype))


def owned(value: Value) -> Array:
    """An `Array` of `value`, copied if it borrows the buffer of another library."""
    return Array(snapshot(value))


def normalize_axis(operation: str, axis: int, rank: int) -> int:
    try:
        axis = operator.index(axis)
    except TypeError:
        raise DTypeError(f"{operation}: an axis must be a Python integer, not {axis!r}.") from None
    if not -rank <= axis < rank:
        valid = f"Use one from {-rank} to {rank - 1}." if rank else "It has none."
        raise AxisError(f"{operation}: axis {axis} is out of range for an array of {rank} axes. {valid}")
    return axis % rank


def normalize_axes(operation: str, axes: Axes, rank: int) -> Shape:
    """Non-negative axes in the order given. None means all."""
    if axes is None:
        return tuple(range(rank))
    if type(axes) is int:
        return (normalize_axis(operation, axes, rank),)
    listed: Any = axes if isinstance(axes, Sequence) or getattr(axes, "shape", None) else (axes,)
    found = tuple(normalize_axis(operation, axis, rank) for axis in listed)
    if len(set(found)) < len(found):
        raise AxisError(f"{operation}: axes {axes} name an axis twice.")
    return found


def along_axis(operation: str, x: ArrayLike, axis: int | None) -> tuple[Value, int]:
    """The value of `x` and a non-negative axis. None means the one axis of the flattened value."""
    value = value_of(operation, x)
    if axis is None:
        return layout.reshape(value, (value.size,)), 0
    return value, normalize_axis(operation, axis, value.ndim)


def as_integers(operation: str, sizes: Any) -> Shape:
    """One integer or several, as a tuple."""
    if type(sizes) is int:
        return (sizes,)
    listed = sizes if isinstance(sizes, Sequence) or getattr(sizes, "shape", None) else (sizes,)
    for size in listed:
        if not hasattr(type(size), "__index__"):
            raise DTypeError(f"{operation}: sizes must be integers, not {sizes!r}.")
    return tuple(map(operator.index, listed))


def as_shape(operation: str, shape: Any) -> Shape:
    found = as_integers(operation, shape)
    if any(size < 0 for size in found):
        raise ShapeError(f"{operation}: shape {found} has a negative size.")
    return found


def check_choice(operation: str, option: str, given: object, choices: Collection[object]) -> None:
    if given not in choices:
        raise ArgumentError(
            f"{operation}: {option} must be one of {', '.join(map(repr, choices))}, not {given!r}."
        )


def check_supported(operation: str, option: str, given: object, choices: Collection[object]) -> None:
    """Like `check_choice`, but raises `UnsupportedError`, because NumPy has further choices."""
    if given not in choices:
        raise UnsupportedError(
            f"{operation}: {option}={given!r} is not supported. Use {' or '.join(map(repr, choices))}."
        )
