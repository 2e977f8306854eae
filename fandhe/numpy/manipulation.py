"""Changing shapes, and joining and splitting arrays. Those that return views in NumPy do so here."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike, view
from fandhe.core.errors import ArgumentError, AxisError, ShapeError
from fandhe.core.spec import Shape, Value, describe, spec_of
from fandhe.numpy import views
from fandhe.numpy.operands import (
    Axes,
    as_array,
    as_integers,
    as_shape,
    check_supported,
    converted,
    normalize_axes,
    normalize_axis,
    owned,
    promoted,
    value_of,
)
from fandhe.primitives import layout

__all__ = [
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "concat",
    "concatenate",
    "expand_dims",
    "flip",
    "matrix_transpose",
    "moveaxis",
    "permute_dims",
    "ravel",
    "reshape",
    "squeeze",
    "stack",
    "swapaxes",
    "transpose",
    "unstack",
]


def reshape(x: ArrayLike, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    """The elements of `x` in another shape. One size may be -1, and is then worked out.

    With `order="F"` the first index changes fastest, rather than the last.

    >>> reshape([1, 2, 3, 4, 5, 6], (-1, 2)).shape
    (3, 2)
    """
    array, sizes = as_array("reshape", x), as_integers("reshape", shape)
    known = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) == 1 and known > 0 and array.size % known == 0:
        sizes = tuple(array.size // known if size == -1 else size for size in sizes)
    if min(sizes, default=0) < 0 or math.prod(sizes) != array.size:
        raise ShapeError(
            f"reshape: {describe(array)} has {array.size} elements and cannot take shape {sizes}. "
            "The sizes must multiply to the same number; one -1 stands for the rest."
        )
    if order != "C":
        check_supported("reshape", "order", order, ("C", "F"))
        return permute_dims(reshape(permute_dims(array), sizes[::-1], copy=copy))
    if copy is False and not views.reshape_aliases(array, sizes):
        raise ArgumentError(f"reshape: this view cannot take shape {sizes} without a copy. Pass copy=None.")
    return owned(layout.reshape(array._value, sizes)) if copy else views.reshaped(array, sizes)


def ravel(x: ArrayLike, /, order: str = "C") -> Array:
    """The elements of `x` along one axis."""
    check_supported("ravel", "order", order, ("C", "F"))
    array = as_array("ravel", x) if order == "C" else permute_dims(x)
    return reshape(array, -1, copy=None if views.is_contiguous(array) else True)


def permute_dims(x: ArrayLike, /, axes: Axes = None) -> Array:
    """`x` with its axes in the order `axes`: by default, reversed."""
    array = as_array("permute_dims", x)
    order = normalize_axes("permute_dims", axes, array.ndim)
    if len(order) != array.ndim:
        raise AxisError(f"permute_dims: axes {axes} must name every axis of {describe(array)}.")
    return view(array, views.Transposed(order[::-1] if axes is None else order))


transpose = permute_dims


def swapaxes(x: ArrayLike, /, axis1: int, axis2: int) -> Array:
    """`x` with two axes exchanged."""
    array = as_array("swapaxes", x)
    order = list(range(array.ndim))
    first, second = (normalize_axis("swapaxes", axis, array.ndim) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return permute_dims(array, order)


def matrix_transpose(x: ArrayLike, /) -> Array:
    """`x` with its last two axes exchanged."""
    array = as_array("matrix_transpose", x)
    if array.ndim < 2:
        raise ShapeError(f"matrix_transpose: {describe(array)} has fewer than two axes.")
    return swapaxes(array, -1, -2)


def moveaxis(x: ArrayLike, source: Axes, destination: Axes, /) -> Array:
    """`x` with the axes `source` moved to `destination`, and the others in their order."""
    array = as_array("moveaxis", x)
    old, new = (normalize_axes("moveaxis", axes, array.ndim) for axes in (source, destination))
    if len(old) != len(new):
        raise AxisError(f"moveaxis: source {source} and destination {destination} differ in length.")
    order = [axis for axis in range(array.ndim) if axis not in old]
    for place, axis in sorted(zip(new, old, strict=True)):
        order.insert(place, axis)
    return permute_dims(array, order)


def expand_dims(x: ArrayLike, /, axis: Axes = 0) -> Array:
    """`x` with new axes of size 1, at the positions `axis` of the result."""
    array = as_array("expand_dims", x)
    rank = array.ndim + len(as_integers("expand_dims", axis))
    new, sizes = normalize_axes("expand_dims", axis, rank), iter(array.shape)
    return view(array, views.Reshaped(tuple(1 if i in new else next(sizes) for i in range(rank))))


def squeeze(x: ArrayLike, /, axis: Axes = None) -> Array:
    """`x` without the axes `axis`, which must have size 1: by default, all such."""
    array = as_array("squeeze", x)
    named = normalize_axes("squeeze", axis, array.ndim)
    if axis is not None and any(array.shape[i] != 1 for i in named):
        raise ShapeError(f"squeeze: axis {axis} of {describe(array)} does not have size 1.")
    return view(
        array, views.Reshaped(tuple(n for i, n in enumerate(array.shape) if n != 1 or i not in named))
    )


def flip(x: ArrayLike, /, axis: Axes = None) -> Array:
    """`x` reversed along `axis`: by default, along all."""
    array = as_array("flip", x)
    axes = normalize_axes("flip", axis, array.ndim)
    window = tuple(range(n)[:: -1 if i in axes else 1] for i, n in enumerate(array.shape))
    return view(array, views.Sliced(window))


def broadcast_to(x: ArrayLike, /, shape: Any) -> Array:
    """A read-only view of `x`, repeated to fill `shape`."""
    array, sizes = as_array("broadcast_to", x), as_shape("broadcast_to", shape)
    layout.broadcast_p.infer(spec_of(array), shape=sizes)
    return view(array, views.Broadcast(sizes))


def broadcast_shapes(*shapes: Any) -> Shape:
    """The shape that arrays of these shapes broadcast to."""
    return layout.broadcast_shapes("broadcast_shapes", *(as_shape("broadcast_shapes", s) for s in shapes))


def broadcast_arrays(*arrays: ArrayLike) -> tuple[Array, ...]:
    """Views of the arrays, all of one shape."""
    found = [as_array("broadcast_arrays", x) for x in arrays]
    shape = layout.broadcast_shapes("broadcast_arrays", *(x.shape for x in found))
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in found)


def _parts(operation: str, arrays: Iterable[ArrayLike], dtype: Any) -> list[Value]:
    listed = list(arrays)
    if not listed:
        raise ArgumentError(f"{operation}: there must be at least one array.")
    if dtype is None:
        return promoted(operation, *listed)
    dtype = dtypes.as_dtype(operation, dtype)
    return [converted(operation, value_of(operation, x), dtype) for x in listed]


def concat(arrays: Iterable[ArrayLike], /, axis: int | None = 0, *, dtype: Any = None) -> Array:
    """The arrays joined along `axis`, or flattened and joined if it is None."""
    parts = _parts("concat", arrays, dtype)
    if axis is None:
        parts = [layout.reshape(part, (part.size,)) for part in parts]
    return Array(layout.concat(parts, normalize_axis("concat", axis or 0, parts[0].ndim)))


concatenate = concat


def stack(arrays: Iterable[ArrayLike], /, axis: int = 0, *, dtype: Any = None) -> Array:
    """Arrays of one shape, joined along a new axis."""
    parts = _parts("stack", arrays, dtype)
    for part in parts:
        if part.shape != parts[0].shape:
            raise ShapeError(
                f"stack: {describe(parts[0])} and {describe(part)} differ in shape. "
                "Use xp.concat to join along an existing axis."
            )
    return Array(layout.stack(parts, normalize_axis("stack", axis, parts[0].ndim + 1)))


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The slices of `x` along `axis`."""
    array = as_array("unstack", x)
    return tuple(moveaxis(array, normalize_axis("unstack", axis, array.ndim), 0))
