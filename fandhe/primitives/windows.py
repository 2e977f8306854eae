"""Gather and scatter for a window that run-time indices move along any axes, as in `x[:, i]` or `x[i:i+3]`.

They reach only the window's elements, so a loop of them and its gradient take linear time. `window` is where
it lies if all the indices are 0. Each index shifts it along one of `axes`, and keeps it inside the array.
The axes of the indices come first in the part, and then those of the window.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.lib.stride_tricks import as_strided

from fandhe.core import dtypes
from fandhe.core.lowering import (
    NO_ARITHMETIC,
    Builder,
    Composition,
    Expression,
    Index,
    Lowering,
    Scalar,
    Write,
    Writes,
    has_arithmetic,
)
from fandhe.core.ownership import writeable
from fandhe.core.primitive import Flags, Primitive
from fandhe.core.spec import Shape, Spec, Value
from fandhe.primitives import elementwise, indexing, layout
from fandhe.primitives.casts import in_float32
from fandhe.primitives.indexing import EMPTY_SOURCE, Patch, Window, index_shape, window_shape


def _room(shape: Shape, window: Window, axes: Shape) -> Shape:
    """How many places the window can take along each of `axes`."""
    spans = indexing.spans(window)
    return tuple(shape[axis] - max(spans[axis][0], spans[axis][-1]) for axis in axes)


def _all_windows(x: Value, window: Window, axes: Shape) -> Value:
    """A NumPy view of the window at each of its places."""
    corner = x[tuple(slice(span[0], None) for span in indexing.spans(window))]
    steps = [entry.step * step for entry, step in zip(window, x.strides, strict=True) if type(entry) is range]
    shape = _room(x.shape, window, axes) + window_shape(window)
    return as_strided(corner, shape, [*(x.strides[axis] for axis in axes), *steps])


def _place(
    b: Builder, index: Index, shape: Shape, indices: Sequence[Spec], window: Window, axes: Shape
) -> Index:
    """The element of the array for one of the part. Only the shift is clamped, so rows stay contiguous."""
    rank = indices[0].ndim
    place = list(indexing.window_index(b, index[rank:], window))
    for axis, shift, room in zip(axes, indices, _room(shape, window, axes), strict=True):
        place[axis] = b.affine([(place[axis], 1), (b.clamp(b.element(shift, index[:rank]), room), 1)])
    return tuple(place)


def _own_rows(
    batched: Flags, indices: Sequence[Value], size: int, window: Window, axes: Shape
) -> tuple[Sequence[Value], dict[str, Any]]:
    """The indices and parameters with which each example reaches its own row of a batched array."""
    moved = tuple(axis + 1 for axis in axes)
    if not any(batched) and not indices[0].shape and size:
        return indices, {"window": (range(size), *window), "axes": moved}
    return indexing.batch_indices(batched, indices, size, True), {"window": (0, *window), "axes": (0, *moved)}


class GatherWindow(Primitive):
    """It sees `x` in `shape`. The cotangent of a reshape of its own would be a whole array."""

    moves = True

    def evaluate(self, x: Value, *indices: Value, shape: Shape, window: Window, axes: Shape) -> Value:
        return indexing.gather_p.evaluate(_all_windows(x.reshape(shape), window, axes), *indices)

    def infer(self, x: Spec, *indices: Spec, window: Window, **params: Any) -> Spec:
        return Spec(index_shape(indices) + window_shape(window), x.dtype)

    def jvp(self, tangents: Sequence[Any], out: Value, x: Value, *indices: Value, **params: Any) -> Value:
        return self(tangents[0], *indices, **params)

    def saves(self, needs: Flags) -> Flags:
        return (False, False, *(True,) * (len(needs) - 1))

    def vjp(
        self, cotangent: Value, needs: Flags, out: Spec, x: Spec, *indices: Value, shape: Shape, **params: Any
    ) -> list[Any]:
        def add_to(total: Value) -> Value:
            total, unique = layout.reshape(total, shape), not indices[0].shape
            total = scatter_window_p(total, cotangent, *indices, add=True, unique=unique, **params)
            return layout.reshape(total, x.shape)

        return [Patch(x, add_to), *(None for _ in indices)]

    def batch(self, batched: Flags, x: Value, *indices: Value, shape: Shape, **params: Any) -> Value:
        size = layout.batch_size(batched, (x, *indices))
        if not batched[0]:
            return self(x, *indexing.batch_indices(batched[1:], indices, size, False), shape=shape, **params)
        shifts, params = _own_rows(batched[1:], indices, size, **params)
        return self(x, *shifts, shape=(size, *shape), **params)

    def lower(self, x: Spec, *indices: Spec, shape: Shape, window: Window, axes: Shape) -> Lowering:
        def element(b: Builder, index: Index) -> Scalar:
            place = _place(b, index, shape, indices, window, axes)
            return b.element(x, place if shape == x.shape else b.reshape(place, shape, x.shape))

        return Expression(element, gathers=True) if x.size else EMPTY_SOURCE


class ScatterWindow(indexing._Write):
    """When setting, two places of the window must be the same or not overlap. See `Scatter` for `unique`."""

    def evaluate(
        self, x: Value, part: Value, *indices: Value, window: Window, axes: Shape, add: bool, unique: bool
    ) -> Value:
        out = writeable(x)
        indexing.write_at(_all_windows(out, window, axes), part, indices, add)
        return out

    def survivors(
        self, whole: Value, *indices: Value, window: Window, axes: Shape, add: bool, unique: bool
    ) -> Value:
        part = gather_window_p(whole, *indices, shape=whole.shape, window=window, axes=axes)
        return (
            part if add or unique else indexing.last_writes(part, indices, _room(whole.shape, window, axes))
        )

    def batch(
        self, batched: Flags, x: Value, part: Value, *indices: Value, window: Window, axes: Shape, **rest: Any
    ) -> Value:
        x, part, *_ = layout.batch_all(batched, (x, part, *indices))
        shifts, params = _own_rows(batched[2:], indices, x.shape[0], window, axes)
        return self(x, part, *shifts, **params, **rest)

    def lower(
        self, x: Spec, part: Spec, *indices: Spec, window: Window, axes: Shape, add: bool, unique: bool
    ) -> Lowering:
        if add and dtypes.is_half(x.dtype):
            return Composition(_add_by_setting) if unique else in_float32(self)
        if add and not has_arithmetic(x):
            return NO_ARITHMETIC
        write = Write(
            part.shape,
            lambda b, index: _place(b, index, x.shape, indices, window, axes),
            lambda b, index: b.element(part, index),
            elementwise.add if add else None,
            ordered=range(indices[0].ndim),
        )
        return Writes([write], patches=True)


def _add_by_setting(x: Value, part: Value, *indices: Value, add: bool, unique: bool, **params: Any) -> Value:
    total = elementwise.add(gather_window_p(x, *indices, shape=x.shape, **params), part)
    return scatter_window_p(x, total, *indices, add=False, unique=True, **params)


gather_window_p = GatherWindow("gather_window")
scatter_window_p = ScatterWindow("scatter_window")
