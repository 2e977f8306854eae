"""The lenses behind NumPy's views, so that a write through one reaches the array under it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fandhe.core.array import Array, View, view
from fandhe.core.errors import AliasingError
from fandhe.core.spec import Shape, Value
from fandhe.numpy.operands import owned
from fandhe.primitives import indexing, layout

Layout = tuple[Shape, Shape]


class Sliced(NamedTuple):
    window: indexing.Window

    def get(self, value: Value) -> Value:
        return indexing.slice_p(value, window=self.window)

    def put(self, value: Value, part: Value) -> Value:
        return indexing.update_p(value, part, window=self.window, add=False)

    def layout(self, shape: Shape, strides: Shape) -> Layout:
        pairs = zip(self.window, strides, strict=True)
        steps = tuple(entry.step * stride for entry, stride in pairs if type(entry) is range)
        return indexing.window_shape(self.window), steps


class Picked(NamedTuple):
    """Traced scalar integers on the leading axes."""

    indices: tuple[Value, ...]

    def get(self, value: Value) -> Value:
        return indexing.gather_p(value, *self.indices)

    def put(self, value: Value, part: Value) -> Value:
        return indexing.scatter_p(value, part, *self.indices, add=False, unique=True)

    def layout(self, shape: Shape, strides: Shape) -> Layout:
        return shape[len(self.indices) :], strides[len(self.indices) :]


class Transposed(NamedTuple):
    axes: Shape

    def get(self, value: Value) -> Value:
        return layout.transpose(value, self.axes)

    def put(self, value: Value, part: Value) -> Value:
        return layout.transpose(part, layout.inverse_permutation(self.axes))

    def layout(self, shape: Shape, strides: Shape) -> Layout:
        return tuple(shape[axis] for axis in self.axes), tuple(strides[axis] for axis in self.axes)


class Reshaped(NamedTuple):
    shape: Shape

    def get(self, value: Value) -> Value:
        return layout.reshape(value, self.shape)

    def put(self, value: Value, part: Value) -> Value:
        return layout.reshape(part, value.shape)

    def layout(self, shape: Shape, strides: Shape) -> Layout:
        """Raises ValueError where NumPy would copy."""
        return self.shape, _outline(shape, strides).reshape(self.shape, copy=False).strides


class Broadcast(NamedTuple):
    shape: Shape

    def get(self, value: Value) -> Value:
        return layout.broadcast(value, self.shape)

    def put(self, value: Value, part: Value) -> Value:
        raise AliasingError(
            "assignment: the result of broadcast_to is read-only, since its elements alias each other. "
            "Write to a copy: x.copy()."
        )

    def layout(self, shape: Shape, strides: Shape) -> Layout:
        return self.shape, np.broadcast_to(_outline(shape, strides), self.shape).strides


def _outline(shape: Shape, strides: Shape) -> np.ndarray[Shape, np.dtype[np.uint8]]:
    """An array with a layout and no memory, on which NumPy can work out a view. It must never be read."""
    return as_strided(np.zeros(1, np.uint8), shape, strides, writeable=False)


def numpy_layout(x: Array) -> Layout:
    """The shape and strides that `x` would have in NumPy, if every array that is no view were C-ordered."""
    shape = (x._root if type(x) is View else x).shape
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= max(size, 1)
    found = shape, tuple(reversed(strides))
    for lens in x._lenses() if type(x) is View else ():
        found = lens.layout(*found)
    return found


def is_contiguous(x: Array) -> bool:
    return type(x) is not View or bool(_outline(*numpy_layout(x)).flags.c_contiguous)


def reshape_aliases(x: Array, shape: Shape) -> bool:
    """Whether NumPy's reshape would return a view."""
    if type(x) is not View or [n for n in x.shape if n != 1] == [n for n in shape if n != 1]:
        return True
    try:
        Reshaped(shape).layout(*numpy_layout(x))
    except ValueError:
        return False
    return True


def reshaped(x: Array, shape: Shape) -> Array:
    return view(x, Reshaped(shape)) if reshape_aliases(x, shape) else owned(layout.reshape(x._value, shape))
