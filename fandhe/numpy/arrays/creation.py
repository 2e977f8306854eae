"""Array creation: `asarray`, `zeros`, `arange`, `eye` and the like."""

from __future__ import annotations

from typing import Any

import numpy as np

from fandhe.backends.interchange import from_cuda
from fandhe.core import dtypes, foreign, ownership, placement, precision
from fandhe.core.array import Array, ArrayLike, Shared, View, WeakScalar, new_array
from fandhe.core.devices import CPU, full_name, is_traced
from fandhe.core.errors import ArgumentError, ShapeError, TracerConversionError
from fandhe.core.placement import device_like, placed
from fandhe.core.settings import settings
from fandhe.core.spec import Value, describe
from fandhe.core.trace import concrete
from fandhe.numpy import operands, subscripts, views
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.memory_order import ORDERS, PERMUTABLE, is_in_order, with_buffer_strides, with_order
from fandhe.numpy.operands import as_shape, value_of
from fandhe.numpy.ragged import elementwise as ragged
from fandhe.numpy.ragged import sequences
from fandhe.numpy.ragged.elementwise import RAGGED, elementwise
from fandhe.primitives import layout
from fandhe.primitives.elementwise import constant, where

__all__ = [
    "arange", "array", "asanyarray", "asarray", "ascontiguousarray", "asfortranarray", "astype", "copy",
    "empty", "empty_like", "eye", "from_dlpack", "full", "full_like", "identity", "ones", "ones_like", "tri",
    "tril", "triu", "zeros", "zeros_like",
]  # fmt: skip


def _dtype(operation: str, dtype: Any, default: Any = None) -> Any:
    return default if dtype is None else dtypes.as_dtype(operation, dtype)


def _like_in_memory(result: Array, model: ArrayLike) -> Array:
    return with_order(result, "K", model) if type(model) in PERMUTABLE else result


def _ordered(operation: str, result: Array, order: str | None, model: ArrayLike = None) -> Array:
    """A new `result` under NumPy's `order=`. "A" and "K" need a `model` to follow."""
    if order is None or order == ("C" if model is None else "K"):
        return _like_in_memory(result, model)
    operands.check_choice(operation, "order", order, ORDERS[:2] if model is None else ORDERS)
    return with_order(result, order, model)


def asarray(
    a: ArrayLike, dtype: Any = None, order: str | None = None, *, device: Any = None, copy: bool | None = None
) -> Array:
    """`a` as an `Array`. Lists may hold traced values.

    An array of another library is copied, unless `copy=False` asks to share its memory.

    >>> asarray([[1, 2], [3, 4]], dtype=float).shape
    (2, 2)
    """
    if order is not None and order != "K":
        operands.check_choice("asarray", "order", order, ORDERS)
        found = asarray(a, dtype, device=device, copy=copy)
        if order == "A" and found.dtype != getattr(a, "dtype", None):
            return found  # NumPy converts as under "K".
        if (found is a or copy is False) and (order == "A" or is_in_order(found, order)):
            return found
        if copy is False:
            raise ArgumentError(f"asarray: order={order!r} needs a copy, but copy=False. Pass copy=None.")
        return with_order(asarray(found, copy=True) if found is a else found, order, a)
    if device is not None:
        found = asarray(a, dtype, copy=copy)
        if copy is False and found.device != full_name("asarray", device):
            raise ArgumentError(f"asarray: a move to {device} needs a copy, but copy=False. Pass copy=None.")
        return placed("asarray", found, device)
    dtype = _dtype("asarray", dtype)
    if isinstance(a, Array):
        if not copy and type(a) is not WeakScalar and (dtype is None or dtype == a.dtype):
            return a
        if type(a) in RAGGED and copy is not False:
            return ragged.copy(a) if dtype is None or dtype == a.dtype else astype(a, dtype)
    elif copy is False and not isinstance(a, (list, tuple, range, int, float, complex)):
        buffer = operands.exposed_buffer("asarray", a)
        if foreign.is_plain(buffer) and (dtype is None or dtype == buffer.dtype):
            return with_buffer_strides(Shared(buffer))
    if copy is False:
        raise ArgumentError("asarray: this conversion needs a copy, but copy=False. Pass copy=None.")
    if sequences.is_stack(a):
        return asarray(sequences.stacked(a), dtype)
    return _like_in_memory(new_array(ownership.snapshot(operands.from_sequence("asarray", a, dtype))), a)


asanyarray = asarray


def ascontiguousarray(a: ArrayLike, dtype: Any = None) -> Array:
    """`a` with at least one axis: itself if NumPy would have it in C order, or else a copy."""
    result = array(a, dtype, copy=None, ndmin=1)
    return result if views.is_contiguous(result) else operands.owned(result._value)


def asfortranarray(a: ArrayLike, dtype: Any = None) -> Array:
    """`a` with at least one axis: itself if NumPy would have it in Fortran order, or else a copy."""
    result = array(a, dtype, copy=None, ndmin=1)
    return result if views.is_contiguous(result.T) else with_order(operands.owned(result._value), "F")


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """An array over the memory of another library's, or with `copy=True` a copy of it.

    >>> source = np.zeros(2)
    >>> from_dlpack(source)[0] = 5
    >>> source
    array([5., 0.])
    """
    if not hasattr(type(x), "__dlpack__"):
        raise AttributeError(f"from_dlpack: {type(x).__name__} has no __dlpack__ method. Use xp.asarray.")
    if isinstance(x, Array):
        return asarray(x, device=device, copy=copy)
    if (taken := from_cuda(x, copy)) is not None:
        return placed("from_dlpack", taken, device)
    buffer = foreign.buffer_of("from_dlpack", x)
    if device not in (None, CPU):
        return asarray(buffer, device=device, copy=copy)
    return asarray(buffer, copy=not foreign.is_plain(buffer) if copy is None else copy)


@names_its_errors
def array(
    object: ArrayLike,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
    ndmax: int | None = None,
    device: Any = None,
) -> Array:
    """`asarray` that copies by default, with axes added in front until there are `ndmin`.

    More axes than `ndmax` are an error, since there are no arrays of objects.
    """
    result = asarray(object, dtype, order, device=device, copy=copy)
    if ndmax is not None and max(ndmin, result.ndim) > ndmax:
        raise ShapeError(f"array: the result has {max(ndmin, result.ndim)} axes, and ndmax is {ndmax}.")
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


@names_its_errors
def copy(a: ArrayLike, order: str | None = "K") -> Array:
    """An array with the elements of `a` that aliases nothing."""
    return asarray(a, None, order, copy=True)


def astype(x: ArrayLike, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    """`x` converted to `dtype`.

    >>> astype([1.9, -1.9], int)
    Array([ 1, -1], dtype=int64)
    """
    if type(x) in RAGGED:
        is_ready = not copy and x.dtype == dtypes.as_dtype("astype", dtype)
        return x if is_ready else elementwise("astype", lambda each: astype(each, dtype), x)
    dtype = dtypes.as_dtype("astype", dtype)
    if settings.single and not isinstance(x, Array):
        with precision.in_double():  # Straight to the dtype that was asked for.
            return astype(x, dtype, copy=copy, device=device)
    source = operands.as_array("astype", x)
    if not copy and source.dtype == dtype:
        return placed("astype", source, device)
    result = operands.owned(operands.converted("astype", source._value, dtype))
    result = _like_in_memory(placed("astype", result, device), x)
    return new_array(result._value) if type(x) is View else result


def as_inexact(operation: str, x: ArrayLike) -> Array:
    """`x` as an `Array`, in the default float unless it is floating-point or complex already."""
    array = operands.as_array(operation, x)
    return astype(array, operands.inexact_dtype(array.dtype), copy=False)


@names_its_errors
def full(
    shape: Any, fill_value: ArrayLike, dtype: Any = None, order: str | None = "C", *, device: Any = None
) -> Array:
    """An array of `shape` filled with `fill_value`, which may be traced.

    >>> full(2, 7.0)
    Array([7., 7.], dtype=float64)
    """
    fill = ownership.snapshot(operands.from_sequence("full", fill_value, _dtype("full", dtype)))
    fill = placed("full", Array(fill), device)._value
    try:
        shape = as_shape("full", shape)
    except TracerConversionError as refusal:
        return ragged.full("full", shape, fill, refusal)
    if shape:
        placement.check_conversion("full", fill, fill.dtype)
    return _ordered("full", new_array(layout.broadcast(fill, shape)), order)


def zeros(shape: Any, dtype: Any = None, order: str | None = "C", *, device: Any = None) -> Array:
    """An array of zeros, in the default float unless `dtype` is given.

    >>> zeros(2, int)
    Array([0, 0], dtype=int64)
    """
    dtype = _dtype("zeros", dtype, dtypes.default_float())
    try:
        zero = np.zeros(as_shape("zeros", shape), dtype)
    except TracerConversionError as refusal:
        return ragged.full("zeros", shape, np.zeros((), dtype), refusal)
    return _ordered("zeros", placed("zeros", new_array(zero), device), order)


def ones(shape: Any, dtype: Any = None, order: str | None = "C", *, device: Any = None) -> Array:
    """An array of ones, in the default float unless `dtype` is given."""
    dtype = _dtype("ones", dtype, dtypes.default_float())
    try:
        one = np.ones(as_shape("ones", shape), dtype)
    except TracerConversionError as refusal:
        return ragged.full("ones", shape, np.ones((), dtype), refusal)
    return _ordered("ones", placed("ones", new_array(one), device), order)


@names_its_errors
def empty(shape: Any, dtype: Any = None, order: str | None = "C", *, device: Any = None) -> Array:
    """An array to fill in. It starts as zeros, so that results are repeatable."""
    return zeros(shape, dtype, order, device=device)


def _like(operation: str, x: ArrayLike, dtype: Any, shape: Any) -> tuple[Any, Any]:
    model = value_of(operation, x)
    return model.shape if shape is None else shape, _dtype(operation, dtype, model.dtype)


def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: Any = None,
    order: str | None = "K",
    *,
    shape: Any = None,
    device: Any = None,
) -> Array:
    """`full` with the shape and dtype of `a`."""
    if type(a) in RAGGED and shape is None:
        return elementwise("full_like", lambda x, fill: full_like(x, fill, dtype), a, fill_value)
    shape, dtype = _like("full_like", a, dtype, shape)
    fill = Array(subscripts.assigned_value("full_like", fill_value, dtype))
    filled = full(shape, fill, device=device if is_traced(fill._value) else device_like(a, device))
    return _ordered("full_like", filled, order, a)


def zeros_like(
    a: ArrayLike, dtype: Any = None, order: str | None = "K", *, shape: Any = None, device: Any = None
) -> Array:
    """`zeros` with the shape and dtype of `a`."""
    if type(a) in RAGGED:
        return full_like(a, 0, dtype, shape=shape)
    blank = zeros(*_like("zeros_like", a, dtype, shape), device=device_like(a, device))
    return _ordered("zeros_like", blank, order, a)


def ones_like(
    a: ArrayLike, dtype: Any = None, order: str | None = "K", *, shape: Any = None, device: Any = None
) -> Array:
    """`ones` with the shape and dtype of `a`."""
    if type(a) in RAGGED:
        return full_like(a, 1, dtype, shape=shape)
    filled = ones(*_like("ones_like", a, dtype, shape), device=device_like(a, device))
    return _ordered("ones_like", filled, order, a)


def empty_like(
    prototype: ArrayLike, dtype: Any = None, order: str | None = "K", *, shape: Any = None, device: Any = None
) -> Array:
    """`empty` with the shape and dtype of `prototype`."""
    if type(prototype) in RAGGED:
        return full_like(prototype, 0, dtype, shape=shape)
    blank = empty(*_like("empty_like", prototype, dtype, shape), device=device_like(prototype, device))
    return _ordered("empty_like", blank, order, prototype)


def arange(
    start: ArrayLike = None,
    stop: ArrayLike = None,
    step: ArrayLike = 1,
    dtype: Any = None,
    *,
    device: Any = None,
) -> Array:
    """Evenly spaced values in `[start, stop)`. The arguments set the length, so they cannot be traced.

    >>> arange(1, 7, 2)
    Array([1, 3, 5], dtype=int64)
    """
    if start is None and stop is None:
        raise ArgumentError("arange: needs a stop.")
    start = 0 if start is None else start
    try:
        bounds = [concrete(x._value, "arange") if isinstance(x, Array) else x for x in (start, stop, step)]
    except TracerConversionError as refusal:
        return ragged.arange(start, stop, step, _dtype("arange", dtype), refusal)
    for bound in bounds:
        if not isinstance(bound, (int, float, type(None))) and value_of("arange", bound).size != 1:
            raise ShapeError(f"arange: the start, stop and step must each be one number, not {bound!r}.")
    if bounds[2] == 0:
        raise ArgumentError("arange: the step must not be 0.")
    values = foreign.buffer_of("arange", np.arange(*bounds, dtype=_dtype("arange", dtype)))
    if settings.single and dtype is None and not precision.asks_for_double((start, stop, step)):
        values = ownership.snapshot(precision.narrowed(values))
    return placed("arange", Array(values), device)


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = None,
    order: str | None = "C",
    *,
    device: Any = None,
) -> Array:
    """A matrix with ones on diagonal `k` and zeros elsewhere.

    >>> eye(2, k=1).tolist()
    [[0.0, 1.0], [0.0, 0.0]]
    """
    shape = as_shape("eye", (N, N if M is None else M))
    matrix = Array(np.eye(shape[0], shape[1], k, _dtype("eye", dtype, dtypes.default_float())))
    return _ordered("eye", placed("eye", matrix, device), order)


@names_its_errors
def identity(n: int, dtype: Any = None) -> Array:
    """The identity matrix with `n` rows."""
    return eye(n, dtype=dtype)


@names_its_errors
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Array:
    """A matrix with ones on and below diagonal `k`, and zeros above."""
    return tril(ones((N, N if M is None else M), dtype), k)


def _triangle(operation: str, x: ArrayLike, k: int) -> tuple[Value, Value]:
    value = value_of(operation, x)
    if value.ndim == 0:
        raise ShapeError(f"{operation}: {describe(value)} is not a matrix.")
    rows, columns = (value.shape * 2)[-2:]
    return value, np.tri(rows, columns, k, bool)


def tril(m: ArrayLike, k: int = 0) -> Array:
    """`m` with zeros above diagonal `k` of its last two axes.

    >>> tril([[1, 2], [3, 4]]).tolist()
    [[1, 0], [3, 4]]
    """
    value, lower = _triangle("tril", m, k)
    return Array(where(lower, value, constant(0, value)))


def triu(m: ArrayLike, k: int = 0) -> Array:
    """`m` with zeros below diagonal `k` of its last two axes."""
    value, lower = _triangle("triu", m, k - 1)
    return Array(where(lower, constant(0, value), value))
