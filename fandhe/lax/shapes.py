"""Making arrays, and rearranging their elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import fandhe.numpy as xp
from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import Shape, Value, describe
from fandhe.numpy import broadcast_shapes, stack, tile
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.operands import as_integers, as_shape, normalize_axes, normalize_axis, owned, value_of
from fandhe.numpy.subscripts import assigned_value
from fandhe.primitives import concatenation, indexing, layout

__all__ = [
    "broadcast", "broadcast_in_dim", "broadcast_shapes", "broadcast_to_rank", "broadcasted_iota", "collapse",
    "concatenate", "convert_element_type", "expand_dims", "full", "full_like", "iota", "pad", "reshape",
    "rev", "split", "squeeze", "stack", "tile", "transpose",
]  # fmt: skip


def iota(dtype: Any, size: int) -> Array:
    """`xp.arange(size, dtype=dtype)`."""
    return broadcasted_iota(dtype, as_shape("iota", [size]), 0)


def broadcasted_iota(dtype: Any, shape: Sequence[int], dimension: int) -> Array:
    """An array of `shape`, in which each element is its own position along the axis `dimension`.

    >>> broadcasted_iota(int, (1, 3), 1)
    Array([[0, 1, 2]], dtype=int64)
    """
    shape = as_shape("broadcasted_iota", shape)
    positions = layout.iota(shape, normalize_axis("broadcasted_iota", dimension, len(shape)))
    return owned(layout.broadcast(xp.astype(Array(positions), dtype)._value, shape))


def full(shape: Sequence[int], fill_value: ArrayLike, dtype: Any = None) -> Array:
    """An array of `shape`, with `fill_value` everywhere."""
    return xp.full(shape, fill_value, dtype)


def full_like(x: ArrayLike, fill_value: ArrayLike, dtype: Any = None, shape: Any = None) -> Array:
    """`full`, with the dtype and the shape of `x` unless they are given."""
    return xp.full_like(x, fill_value, dtype, shape=shape)


def convert_element_type(operand: ArrayLike, new_dtype: Any) -> Array:
    """`operand` in another dtype. From complex to real, it takes the real part."""
    x, dtype = (
        Array(value_of("convert_element_type", operand)),
        dtypes.as_dtype("convert_element_type", new_dtype),
    )
    return xp.astype(xp.real(x) if x.dtype.kind == "c" and dtype.kind not in "bc" else x, dtype)


def broadcast(operand: ArrayLike, sizes: Sequence[int]) -> Array:
    """`operand`, repeated along new leading axes of these `sizes`."""
    x = value_of("broadcast", operand)
    return owned(layout.broadcast(x, as_shape("broadcast", sizes) + x.shape))


def broadcast_in_dim(operand: ArrayLike, shape: Sequence[int], broadcast_dimensions: Sequence[int]) -> Array:
    """`operand` broadcast to `shape`, where its axis `i` becomes the axis `broadcast_dimensions[i]`.

    >>> broadcast_in_dim([1, 2], (2, 2), (0,))
    Array([[1, 1],
           [2, 2]], dtype=int64)
    """
    x, shape = value_of("broadcast_in_dim", operand), as_shape("broadcast_in_dim", shape)
    axes = normalize_axes("broadcast_in_dim", broadcast_dimensions, len(shape))
    sizes = dict(zip(axes, x.shape, strict=False))
    if len(axes) != x.ndim or any(size not in (1, shape[axis]) for axis, size in sizes.items()):
        raise ShapeError(f"broadcast_in_dim: {describe(x)} does not fit the axes {axes} of shape {shape}.")
    x = layout.transpose(x, tuple(map(axes.index, sorted(axes))))
    return owned(
        layout.broadcast(layout.reshape(x, tuple(sizes.get(i, 1) for i in range(len(shape)))), shape)
    )


def broadcast_to_rank(x: ArrayLike, rank: int) -> Array:
    """`x`, with leading axes of size 1 until there are `rank`."""
    return broadcast(x, (1,) * (rank - value_of("broadcast_to_rank", x).ndim))


@names_its_errors
def reshape(operand: ArrayLike, new_sizes: Sequence[int], dimensions: Sequence[int] | None = None) -> Array:
    """`operand` in a new shape, after a transpose by `dimensions` if those are given."""
    return owned(
        xp.reshape(operand if dimensions is None else transpose(operand, dimensions), new_sizes)._value
    )


def collapse(operand: ArrayLike, start_dimension: int, stop_dimension: int | None = None) -> Array:
    """`operand`, with the axes from `start_dimension` up to `stop_dimension` merged into one."""
    x = value_of("collapse", operand)
    start, stop, _ = slice(start_dimension, stop_dimension).indices(x.ndim)
    if stop < start:
        raise ArgumentError(f"collapse: the axes {start_dimension} to {stop_dimension} run backwards.")
    return owned(layout.reshape(x, (*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:])))


@names_its_errors
def transpose(operand: ArrayLike, permutation: Sequence[int]) -> Array:
    """`operand`, with its axes in this order."""
    return owned(xp.permute_dims(operand, permutation)._value)


def expand_dims(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """`array`, with new axes of size 1 at these places in the result."""
    return owned(xp.expand_dims(array, tuple(dimensions))._value)


def squeeze(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """`array` without these axes, which have size 1."""
    return owned(xp.squeeze(array, tuple(dimensions))._value)


@names_its_errors
def rev(operand: ArrayLike, dimensions: Sequence[int]) -> Array:
    """`operand`, reversed along these axes."""
    return owned(xp.flip(operand, tuple(dimensions))._value)


@names_its_errors
def concatenate(operands: Sequence[ArrayLike], dimension: int) -> Array:
    """The arrays, joined along the axis `dimension`."""
    return xp.concatenate(operands, dimension)


def split(operand: ArrayLike, sizes: Sequence[int], axis: int = 0) -> list[Array]:
    """`operand`, cut along `axis` into pieces of these `sizes`."""
    x, sizes = value_of("split", operand), as_shape("split", sizes)
    if sum(sizes) != x.shape[axis := normalize_axis("split", axis, x.ndim)]:
        raise ShapeError(f"split: the sizes {sizes} must add up to that of axis {axis} of {describe(x)}.")
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [owned(indexing.cut(x, axis, range(*pair))) for pair in ends]


def dilated(length: int, dilation: int) -> int:
    """How far `length` elements reach, if they are `dilation` apart."""
    return max((length - 1) * dilation + 1, 0)


def _pad_axis(x: Value, fill: Value, axis: int, low: int, high: int, interior: int) -> Value:
    def filler(length: int) -> Value:
        return layout.broadcast(fill, (*x.shape[:axis], length, *x.shape[axis + 1 :]))

    step = interior + 1
    length = low + dilated(x.shape[axis], step) + high
    first, stop = max(-(low // step), 0), min(-((low - length) // step), x.shape[axis])
    if first >= stop:
        return filler(length)
    kept, places = (
        indexing.cut(x, axis, range(first, stop)),
        range(low + first * step, low + stop * step, step),
    )
    if interior:
        return indexing.paste(filler(length), axis, places, kept)
    parts = [each for each in (filler(places.start), kept, filler(length - places.stop)) if each.shape[axis]]
    return concatenation.concat(parts, axis) if len(parts) > 1 else kept


def padded(operation: str, x: Value, fill: Value, config: Sequence[Shape]) -> Value:
    """`pad`, on values of one dtype."""
    for axis, (low, high, interior) in enumerate(config):
        if interior < 0 or low + dilated(x.shape[axis], interior + 1) + high < 0:
            raise ShapeError(
                f"{operation}: the padding {list(config)} gives a negative size or a negative gap."
            )
        x = _pad_axis(x, fill, axis, low, high, interior)
    return x


def pad(operand: ArrayLike, padding_value: ArrayLike, padding_config: Sequence[Sequence[int]]) -> Array:
    """`operand`, with `(low, high, interior)` copies of a scalar before, after and between its elements.

    There is one triple for each axis. A negative `low` or `high` crops.

    >>> pad([1, 2, 3], 0, [(1, -1, 1)])
    Array([0, 1, 0, 2, 0], dtype=int64)
    """
    x, config = value_of("pad", operand), [as_integers("pad", each) for each in padding_config]
    fill = assigned_value("pad", padding_value, x.dtype)
    if fill.shape or list(map(len, config)) != [3] * x.ndim:
        raise ShapeError(
            f"pad: {describe(x)} needs a scalar and a (low, high, interior) for each axis, not "
            f"{describe(fill)} and {config}."
        )
    return owned(padded("pad", x, fill, config))
