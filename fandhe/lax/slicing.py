"""Slices of a static size, whose starts may be traced."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.spec import Shape, Value, describe
from fandhe.interpreters.affine import Integer
from fandhe.numpy.index_items import normalize_item
from fandhe.numpy.operands import as_integers, as_shape, normalize_axis, owned, value_of
from fandhe.numpy.regions import Axis, Region, from_start, larger, smaller
from fandhe.numpy.subscripts import assigned_value
from fandhe.primitives import indexing, layout

__all__ = [
    "dynamic_index_in_dim", "dynamic_slice", "dynamic_slice_in_dim", "dynamic_update_index_in_dim",
    "dynamic_update_slice", "dynamic_update_slice_in_dim", "index_in_dim", "slice", "slice_in_dim",
]  # fmt: skip


def _clamped_start(operation: str, start: ArrayLike, size: int, length: int, wraps: bool) -> Integer:
    if type(start) is not int:
        value = value_of(operation, start)
        if value.shape or value.dtype.kind not in "iu":
            raise DTypeError(f"{operation}: a start must be one integer, not {describe(value)}.")
        start = normalize_item(start)
    if type(start) is int and start < 0 and not wraps:
        raise ArgumentError(f"{operation}: the start {start} is negative, and allow_negative_indices=False.")
    if size == length:
        return 0
    return smaller(larger(from_start(start, length) if wraps else start, 0), length - size)


def _region(operation: str, x: Value, starts: Any, sizes: Shape, wraps: bool | Sequence[bool]) -> Region:
    """The block of `sizes` at `starts`, moved as little as will bring it inside `x`."""
    if not isinstance(starts, Sequence) and len(getattr(starts, "shape", ())) != 1:
        raise ShapeError(f"{operation}: start_indices must be a sequence, with a start for each axis.")
    each_wraps = wraps if isinstance(wraps, Sequence) else [wraps] * x.ndim
    if not len(starts) == len(sizes) == len(each_wraps) == x.ndim:
        raise ShapeError(
            f"{operation}: {describe(x)} needs a start and a size for each axis, not {len(starts)} starts "
            f"and a slice of shape {sizes}."
        )
    if any(size > length for size, length in zip(sizes, x.shape, strict=True)):
        raise ShapeError(f"{operation}: a slice of shape {sizes} does not fit in {describe(x)}.")
    first = (
        _clamped_start(operation, *each) for each in zip(starts, sizes, x.shape, each_wraps, strict=True)
    )
    return Region(x.shape, tuple(first), tuple(Axis(i, 1, size, size) for i, size in enumerate(sizes)))


def _replaced(items: Sequence[Any], axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def _read_along(operation: str, x: Value, start: ArrayLike, size: int, axis: int, wraps: bool) -> Value:
    axis = normalize_axis(operation, axis, x.ndim)
    sizes = as_shape(operation, _replaced(x.shape, axis, size))
    return _region(operation, x, _replaced((0,) * x.ndim, axis, start), sizes, wraps).get(x)


def _write_along(operation: str, x: Value, new: Value, start: ArrayLike, axis: int, wraps: bool) -> Array:
    starts = _replaced((0,) * x.ndim, normalize_axis(operation, axis, x.ndim), start)
    return owned(_region(operation, x, starts, new.shape, wraps).put(x, new))


def dynamic_slice(
    operand: ArrayLike,
    start_indices: ArrayLike,
    slice_sizes: Sequence[int],
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """The block of shape `slice_sizes` that begins at `start_indices`, which may be traced.

    A negative start counts from the end. Each start is then clamped, so that the block lies inside.

    >>> dynamic_slice([0, 1, 2, 3], [3], [2])
    Array([2, 3], dtype=int64)
    """
    x, sizes = value_of("dynamic_slice", operand), as_shape("dynamic_slice", slice_sizes)
    return owned(_region("dynamic_slice", x, start_indices, sizes, allow_negative_indices).get(x))


def dynamic_slice_in_dim(
    operand: ArrayLike,
    start_index: ArrayLike,
    slice_size: int,
    axis: int = 0,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`dynamic_slice` along one axis."""
    name = "dynamic_slice_in_dim"
    x = value_of(name, operand)
    return owned(_read_along(name, x, start_index, slice_size, axis, allow_negative_indices))


def dynamic_index_in_dim(
    operand: ArrayLike,
    index: ArrayLike,
    axis: int = 0,
    keepdims: bool = True,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`dynamic_slice` of one position along an axis. Without `keepdims`, that axis is dropped."""
    name = "dynamic_index_in_dim"
    part = _read_along(name, value_of(name, operand), index, 1, axis, allow_negative_indices)
    return owned(
        part if keepdims else layout.reshape(part, layout.reduced_shape(part.shape, (axis % part.ndim,)))
    )


def dynamic_update_slice(
    operand: ArrayLike,
    update: ArrayLike,
    start_indices: ArrayLike,
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """`operand`, with `update` in the block that `dynamic_slice` would read.

    Compiled code writes in place if nothing else needs the old array.

    >>> dynamic_update_slice([0, 0, 0], [7, 8], [5])
    Array([0, 7, 8], dtype=int64)
    """
    name = "dynamic_update_slice"
    x = value_of(name, operand)
    new = assigned_value(name, update, x.dtype)
    return owned(_region(name, x, start_indices, new.shape, allow_negative_indices).put(x, new))


def dynamic_update_slice_in_dim(
    operand: ArrayLike,
    update: ArrayLike,
    start_index: ArrayLike,
    axis: int,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`dynamic_update_slice` from 0 on every axis but one."""
    name = "dynamic_update_slice_in_dim"
    x = value_of(name, operand)
    new = assigned_value(name, update, x.dtype)
    return _write_along(name, x, new, start_index, axis, allow_negative_indices)


def dynamic_update_index_in_dim(
    operand: ArrayLike, update: ArrayLike, index: ArrayLike, axis: int, *, allow_negative_indices: bool = True
) -> Array:
    """`dynamic_update_slice_in_dim`, with an `update` that may lack the axis."""
    name = "dynamic_update_index_in_dim"
    x = value_of(name, operand)
    new, axis = assigned_value(name, update, x.dtype), normalize_axis(name, axis, x.ndim)
    if new.ndim == x.ndim - 1:
        new = layout.reshape(new, (*new.shape[:axis], 1, *new.shape[axis:]))
    return _write_along(name, x, new, index, axis, allow_negative_indices)


def _positions(operation: str, start: int, limit: int, stride: int, length: int) -> range:
    if not 0 <= start <= limit <= length or stride < 1:
        raise ShapeError(
            f"{operation}: {start}:{limit}:{stride} does not run forward within an axis of size {length}."
        )
    return range(start, limit, stride)


def slice(
    operand: ArrayLike,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None = None,
) -> Array:
    """`operand[start:limit:stride, ...]`, for known bounds that lie inside it.

    >>> slice([0, 1, 2, 3], [1], [4], [2])
    Array([1, 3], dtype=int64)
    """
    x = value_of("slice", operand)
    steps = (1,) * x.ndim if strides is None else strides
    bounds = [as_integers("slice", each) for each in (start_indices, limit_indices, steps)]
    if any(len(each) != x.ndim for each in bounds):
        raise ShapeError(f"slice: {describe(x)} needs a start, a limit and a stride for each axis.")
    window = tuple(_positions("slice", *each) for each in zip(*bounds, x.shape, strict=True))
    return owned(indexing.slice_p(x, window=window) if window else x)


def slice_in_dim(
    operand: ArrayLike, start_index: int | None, limit_index: int | None, stride: int = 1, axis: int = 0
) -> Array:
    """`slice` along one axis. A negative bound counts from the end, and None is that end."""
    x = value_of("slice_in_dim", operand)
    length = x.shape[axis := normalize_axis("slice_in_dim", axis, x.ndim)]
    given = 0 if start_index is None else start_index, length if limit_index is None else limit_index, stride
    start, limit, stride = as_integers("slice_in_dim", given)
    start, limit = from_start(start, length), from_start(limit, length)
    return owned(indexing.cut(x, axis, _positions("slice_in_dim", start, limit, stride, length)))


def index_in_dim(operand: ArrayLike, index: int, axis: int = 0, keepdims: bool = True) -> Array:
    """One known position along an axis. Without `keepdims`, that axis is dropped."""
    x, (index,) = value_of("index_in_dim", operand), as_integers("index_in_dim", [index])
    length = x.shape[axis := normalize_axis("index_in_dim", axis, x.ndim)]
    if not -length <= index < length:
        raise IndexError(f"index_in_dim: index {index} is out of bounds for axis {axis} with size {length}")
    index %= length
    return owned(indexing.cut(x, axis, range(index, index + 1) if keepdims else index))
