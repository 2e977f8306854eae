"""Changing shapes and the order of axes. Those that return views in NumPy do so here."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from fandhe.core.array import Array, ArrayLike, is_scalar, new_array, view
from fandhe.core.devices import is_traced
from fandhe.core.errors import ArgumentError, AxisError, ShapeError
from fandhe.core.spec import Shape, describe, spec_of
from fandhe.numpy import memory_order, operands, views
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.operands import Axes, as_array, as_integers, normalize_axes, normalize_axis
from fandhe.numpy.ragged import elementwise as ragged
from fandhe.numpy.ragged.elementwise import RAGGED
from fandhe.primitives import layout

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "broadcast_shapes", "broadcast_to",
    "expand_dims", "flip", "fliplr", "flipud", "matrix_transpose", "moveaxis", "permute_dims", "ravel",
    "reshape", "rot90", "squeeze", "swapaxes", "transpose",
]  # fmt: skip


def _check_order(operation: str, x: Array, order: str, by_memory: str) -> None:
    """Refuses "A" and "K" for a traced value, since one trace may serve arguments in any memory order."""
    choices = ("C", "F") if is_traced(x._value) else ("C", "F", *by_memory)
    operands.check_supported(operation, "order", order, choices)


def reshape(x: ArrayLike, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    """The elements of `x` in another shape. One size may be -1, and is then worked out.

    With `order="F"` the first index changes fastest, rather than the last.

    >>> reshape([1, 2, 3, 4, 5, 6], (-1, 2)).shape
    (3, 2)
    """
    if type(x) in RAGGED:
        return ragged.reshaped(x, shape)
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
        _check_order("reshape", array, order, "A")
        if order == "F" or memory_order.is_fortran(array):
            return permute_dims(reshape(permute_dims(array), sizes[::-1], copy=copy))
    if copy is False and not views.reshape_aliases(array, sizes):
        raise ArgumentError(f"reshape: this view cannot take shape {sizes} without a copy. Pass copy=None.")
    return operands.owned(layout.reshape(array._value, sizes)) if copy else views.reshaped(array, sizes)


def ravel(a: ArrayLike, order: str = "C") -> Array:
    """The elements of `a` along one axis.

    >>> ravel([[1, 2], [3, 4]], order="F")
    Array([1, 3, 2, 4], dtype=int64)
    """
    if type(a) in RAGGED:
        return ragged.reshaped(a, -1)
    array = as_array("ravel", a)
    if order != "C":
        _check_order("ravel", array, order, "AK")
        if order == "K":
            array = permute_dims(array, memory_order.iteration_order(array))
        elif order == "F" or memory_order.is_fortran(array):
            array = permute_dims(array)
    return reshape(array, -1, copy=None if views.is_contiguous(array) else True)


def permute_dims(a: ArrayLike, axes: Axes = None) -> Array:
    """`a` with its axes in the order `axes`: by default, reversed."""
    array = as_array("permute_dims", a)
    order = normalize_axes("permute_dims", axes, array.ndim)
    if len(order) != array.ndim:
        raise AxisError(f"permute_dims: axes {axes} must name every axis of {describe(array)}.")
    order = order[::-1] if axes is None else order
    if type(array) in RAGGED:
        return ragged.transposed(array, order)
    return view(array, views.Transposed(order), permutes=True)


transpose = permute_dims


def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    """`a` with two axes exchanged."""
    array = as_array("swapaxes", a)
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


def moveaxis(a: ArrayLike, source: Axes, destination: Axes) -> Array:
    """`a` with the axes `source` moved to `destination`, and the others in their order.

    >>> moveaxis([[[1, 2, 3]] * 2], -1, 0).shape
    (3, 1, 2)
    """
    array = as_array("moveaxis", a)
    old, new = (normalize_axes("moveaxis", axes, array.ndim) for axes in (source, destination))
    if len(old) != len(new):
        raise AxisError(f"moveaxis: source {source} and destination {destination} differ in length.")
    order = [axis for axis in range(array.ndim) if axis not in old]
    for place, axis in sorted(zip(new, old, strict=True)):
        order.insert(place, axis)
    return permute_dims(array, order)


def expand_dims(a: ArrayLike, axis: Axes = 0) -> Array:
    """`a` with new axes of size 1, at the positions `axis` of the result.

    >>> expand_dims([1, 2], (0, 2)).shape
    (1, 2, 1)
    """
    array = as_array("expand_dims", a)
    rank = array.ndim + len(as_integers("expand_dims", axis))
    new, sizes = normalize_axes("expand_dims", axis, rank), iter(array.shape)
    if type(array) in RAGGED:
        return array[tuple(None if i in new else slice(None) for i in range(rank))]
    return view(array, views.Reshaped(tuple(1 if i in new else next(sizes) for i in range(rank))))


def squeeze(a: ArrayLike, axis: Axes = None) -> Array:
    """`a` without the axes `axis`, which must have size 1: by default, all such.

    >>> squeeze([[[1], [2]]]).shape
    (2,)
    """
    array = as_array("squeeze", a)
    named = normalize_axes("squeeze", axis, array.ndim)
    if axis is not None and any(array.shape[i] != 1 for i in named):
        raise ShapeError(f"squeeze: axis {axis} of {describe(array)} does not have size 1.")
    shape = tuple(n for i, n in enumerate(array.shape) if n != 1 or i not in named)
    return view(array, views.Reshaped(shape))


def at_least_nd(operation: str, x: ArrayLike, rank: int) -> Array:
    """A view of `x` with `rank` axes or more, up to three. The first two new ones go in front."""
    array = as_array(operation, x)
    if array.ndim >= rank:
        return array
    if type(array) in RAGGED:
        return array[(*[None] * (min(rank, 2) - array.ndim), ..., *[None] * (rank == 3))]
    shape = (1,) * (min(rank, 2) - array.ndim) + array.shape
    return view(array, views.Reshaped((*shape, 1) if rank == 3 else shape))


def _each_at_least(rank: int, arrays: Iterable[ArrayLike]) -> Any:
    found = tuple(at_least_nd(f"atleast_{rank}d", x, rank) for x in arrays)
    return found[0] if len(found) == 1 else found


def atleast_1d(*arys: ArrayLike) -> Any:
    """Each argument with at least one axis: an array if there is one argument, or else a tuple."""
    return _each_at_least(1, arys)


def atleast_2d(*arys: ArrayLike) -> Any:
    """Each argument with at least two axes: an array if there is one argument, or else a tuple.

    >>> atleast_2d([1, 2]).shape
    (1, 2)
    """
    return _each_at_least(2, arys)


def atleast_3d(*arrays: ArrayLike) -> Any:
    """Each array with three axes or more: a vector becomes `[1, n, 1]`, and a matrix `[m, n, 1]`."""
    return _each_at_least(3, arrays)


def flip(m: ArrayLike, axis: Axes = None) -> Array:
    """`m` reversed along `axis`: by default, along all.

    >>> flip([1, 2, 3])
    Array([3, 2, 1], dtype=int64)
    """
    array = as_array("flip", m)
    axes = normalize_axes("flip", axis, array.ndim)
    if type(array) in RAGGED:
        return array[tuple(slice(None, None, -1 if i in axes else None) for i in range(array.ndim))]
    window = tuple(range(n)[:: -1 if i in axes else 1] for i, n in enumerate(array.shape))
    return view(array, views.Sliced(window)) if window else array[()]


@names_its_errors
def flipud(m: ArrayLike) -> Array:
    """`m` with its rows reversed."""
    return flip(m, 0)


@names_its_errors
def fliplr(m: ArrayLike) -> Array:
    """`m` with its columns reversed."""
    return flip(m, 1)


def rot90(m: ArrayLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> Array:
    """A view of `m` turned `k` quarters, from the first of `axes` towards the second.

    >>> rot90([[1, 2], [3, 4]])
    Array([[2, 4],
           [1, 3]], dtype=int64)
    """
    array = as_array("rot90", m)
    plane = normalize_axes("rot90", axes, array.ndim)
    if len(plane) != 2:
        raise AxisError(f"rot90: axes must be a pair, not {axes}.")
    turns = as_integers("rot90", [k])[0] % 4
    flipped = flip(array, ((), plane[1], plane, plane[0])[turns])
    return swapaxes(flipped, *plane) if turns % 2 else flipped


def broadcast_to(array: ArrayLike, shape: Any) -> Array:
    """A read-only view of `array`, repeated to fill `shape`.

    >>> broadcast_to(7, (3,))
    Array([7, 7, 7], dtype=int64)
    """
    array, sizes = as_array("broadcast_to", array), operands.as_shape("broadcast_to", shape)
    layout.broadcast_p.infer(spec_of(array), shape=sizes)
    return view(new_array(array._value) if is_scalar(array) else array, views.Broadcast(sizes), permutes=True)


def broadcast_shapes(*shapes: Any) -> Shape:
    """The shape that arrays of these shapes broadcast to.

    >>> broadcast_shapes((2, 1), (3,))
    (2, 3)
    """
    checked = (operands.as_shape("broadcast_shapes", shape) for shape in shapes)
    return layout.broadcast_shapes("broadcast_shapes", *checked)


def broadcast_arrays(*arrays: ArrayLike) -> tuple[Array, ...]:
    """Views of the arrays, all of one shape."""
    found = [as_array("broadcast_arrays", x) for x in arrays]
    shape = layout.broadcast_shapes("broadcast_arrays", *(x.shape for x in found))
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in found)
