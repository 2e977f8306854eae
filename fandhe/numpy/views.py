"""NumPy's kinds of view, as lenses: each reads a view from its base array, and writes it back."""

from __future__ import annotations

import functools
import math
import weakref
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fandhe.core import dtypes
from fandhe.core.array import LOCKED, Array, Lens, Shared, View, read_only_error, view
from fandhe.core.errors import AliasingError, ShapeError
from fandhe.core.ownership import address_of, snapshot
from fandhe.core.spec import Shape, Value, describe
from fandhe.core.trace import concrete
from fandhe.primitives import arithmetic, indexing, layout
from fandhe.primitives.elementwise import add, conj, convert, negative
from fandhe.primitives.windows import gather_window_p, scatter_window_p

Layout = tuple[Shape, Shape]


class Sliced(NamedTuple):
    """Basic indexing, by integers and slices."""

    window: indexing.Window

    def get(self, value: Value) -> Value:
        return indexing.slice_p(value, window=self.window)

    def put(self, value: Value, part: Value, add: bool = False) -> Value:
        return indexing.update_p(value, part, window=self.window, add=add)

    def layout(self, shape: Shape, strides: Shape) -> Layout:
        pairs = zip(self.window, strides, strict=True)
        steps = tuple(entry.step * stride for entry, stride in pairs if type(entry) is range)
        return indexing.window_shape(self.window), steps

    def shape_from(self, shape: Shape) -> Shape:
        return indexing.window_shape(self.window)

    def locate(self, place: Shape, shape: Shape) -> Shape:
        """Where the element at `place` of the view is in the array of `shape` under it."""
        positions = iter(place)
        return tuple(entry[next(positions)] if isinstance(entry, range) else entry for entry in self.window)


class Shifted(NamedTuple):
    """Basic indexing with traced integers: a window that they move along `axes` of the shape `under`."""

    under: Shape
    window: indexing.Window
    axes: Shape
    shifts: tuple[Value, ...]

    def _leading(self) -> list[Value] | None:
        """The indices of a plain gather, if the window takes one position on each leading axis."""
        count = sum(type(entry) is int for entry in self.window)
        if self.axes[-1] >= count or self.window[count:] != tuple(map(range, self.under[count:])):
            return None
        shifts = dict(zip(self.axes, self.shifts, strict=True))
        return [shifts.get(axis, np.array(self.window[axis], dtypes.INT64)) for axis in range(count)]

    def get(self, value: Value) -> Value:
        if value.shape == self.under and (indices := self._leading()):
            return indexing.gather_p(value, *indices)
        return gather_window_p(value, *self.shifts, shape=self.under, window=self.window, axes=self.axes)

    def put(self, value: Value, part: Value, add: bool = False) -> Value:
        whole, options = layout.reshape(value, self.under), {"add": add, "unique": True}
        if indices := self._leading():
            whole = indexing.scatter_p(whole, part, *indices, **options)
        else:
            whole = scatter_window_p(whole, part, *self.shifts, window=self.window, axes=self.axes, **options)
        return layout.reshape(whole, value.shape)

    def layout(self, shape: Shape, strides: Shape) -> Layout:
        return Sliced(self.window).layout(*Reshaped(self.under).layout(shape, strides))


class Transposed(NamedTuple):
    axes: Shape

    def get(self, value: Value) -> Value:
        return layout.transpose(value, self.axes)

    def put(self, value: Value, part: Value) -> Value:
        return layout.transpose(part, layout.inverse_permutation(self.axes))

    def layout(self, shape: Shape, strides: Shape) -> Layout:
        return self.shape_from(shape), self.shape_from(strides)

    def shape_from(self, shape: Shape) -> Shape:
        return tuple(shape[axis] for axis in self.axes)

    def locate(self, place: Shape, shape: Shape) -> Shape:
        return tuple(place[axis] for axis in layout.inverse_permutation(self.axes))


class Reshaped(NamedTuple):
    shape: Shape

    def get(self, value: Value) -> Value:
        return layout.reshape(value, self.shape)

    def put(self, value: Value, part: Value) -> Value:
        return layout.reshape(part, value.shape)

    def layout(self, shape: Shape, strides: Shape) -> Layout:
        """Raises ValueError where NumPy would copy."""
        return self.shape, strided_dummy(shape, strides).reshape(self.shape, copy=False).strides

    def shape_from(self, shape: Shape) -> Shape:
        return self.shape

    def locate(self, place: Shape, shape: Shape) -> Shape:
        offset = 0
        for position, size in zip(place, self.shape, strict=True):
            offset = offset * size + position
        return tuple(map(int, np.unravel_index(offset, shape)))


class MemoryOrder(NamedTuple):
    """The whole of an array, which NumPy would have with these strides rather than in C order."""

    strides: Shape

    def get(self, value: Value) -> Value:
        return value

    def put(self, value: Value, part: Value) -> Value:
        return part

    def layout(self, shape: Shape, strides: Shape) -> Layout:
        return shape, self.strides

    def shape_from(self, shape: Shape) -> Shape:
        return shape

    def locate(self, place: Shape, shape: Shape) -> Shape:
        return place


class ReadOnly(NamedTuple):
    """The whole of a view whose `flags.writeable` has been cleared."""

    writeable: bool = False

    def get(self, value: Value) -> Value:
        return value

    def put(self, value: Value, part: Value) -> Value:
        raise read_only_error()

    def layout(self, shape: Shape, strides: Shape) -> Layout:
        return shape, strides

    def shape_from(self, shape: Shape) -> Shape:
        return shape

    def locate(self, place: Shape, shape: Shape) -> Shape:
        return place


def _unravelled(places: Value, shape: Shape) -> list[Value]:
    return [np.array(each, np.int64) for each in np.unravel_index(places, shape)]


class Strided(NamedTuple):
    """Any other view of NumPy's. `offset` and `steps` count the elements of the array under it in C order."""

    offset: int
    shape: Shape
    steps: Shape
    writeable: bool

    def _select(self, flat: Value) -> Value:
        return as_strided(flat[self.offset :], self.shape, [step * flat.strides[0] for step in self.steps])

    def _places(self, value: Value) -> Value:
        return self._select(np.arange(value.size)).copy()

    def get(self, value: Value) -> Value:
        if type(value) is not np.ndarray and self.writeable and value.ndim > 1:
            # It mirrors `put`, so a loop can send a small write straight to the array.
            return indexing.gather_p(value, *_unravelled(self._places(value), value.shape))
        flat = layout.reshape(value, (value.size,))
        if type(flat) is not np.ndarray:
            return indexing.gather_p(flat, self._places(value))
        # Windows overlap, so a copy could be much larger than the array.
        part = self._select(flat)
        part.flags.writeable = False
        return part

    def put(self, value: Value, part: Value) -> Value:
        places = self._places(value)
        if not self.writeable or np.unique(places).size < places.size:
            raise AliasingError(
                "assignment: this view is read-only, or its elements alias each other. "
                "Write to the array under it, or to a copy: x.copy()."
            )
        whole = value if value.ndim else layout.reshape(value, (1,))
        whole = indexing.scatter_p(whole, part, *_unravelled(places, whole.shape), add=False, unique=True)
        return layout.reshape(whole, value.shape)

    def layout(self, shape: Shape, strides: Shape) -> Layout:
        def address(position: int) -> int:
            return int(np.dot(np.unravel_index(position, shape), strides))

        pairs = zip(self.shape, self.steps, strict=True)
        start = address(self.offset)
        return self.shape, tuple(address(self.offset + step) - start if n > 1 else 0 for n, step in pairs)


def strided_view(x: Array, whole: Value, part: Value) -> Array:
    """Applies to `x` the NumPy view that gave `part` from `whole`, a C-ordered array of the same shape."""
    start = address_of(part) - address_of(whole)
    offset, *steps = (count // whole.itemsize for count in (start, *part.strides))
    # Asking a broadcast whether it is writeable makes NumPy warn. A buffer cannot be of bfloat16.
    writeable = not memoryview(part.view(f"V{part.itemsize}")).readonly
    return view(x, Strided(offset, part.shape, tuple(steps), writeable), permutes=True)


class ComplexPart(NamedTuple):
    """The real or the imaginary part."""

    imaginary: bool
    # How many parts an element of the array under it has.
    parts: int = 2

    def get(self, value: Value) -> Value:
        if not self.imaginary:
            return convert(value, dtypes.real_dtype(value.dtype))
        return arithmetic.imag(value) if value.dtype.kind == "c" else layout.zeros(value)

    def put(self, value: Value, part: Value) -> Value:
        if value.dtype.kind != "c":
            raise AliasingError(
                f"assignment: {describe(value)} has no imaginary part. Make it complex first."
            )
        other = ComplexPart(not self.imaginary).get(value)
        real, imaginary = (other, part) if self.imaginary else (part, other)
        # Each term has -0 for its other part, since adding that keeps the sign of a zero.
        return add(conj(convert(real, value.dtype)), negative(arithmetic.imaginary(negative(imaginary))))

    def layout(self, shape: Shape, strides: Shape) -> Layout:
        return shape, tuple(self.parts * stride for stride in strides)


class Broadcast(NamedTuple):
    shape: Shape

    def get(self, value: Value) -> Value:
        # Even to the same shape: a write must not find the buffer itself here before `put` refuses it.
        return layout.broadcast_p(value, shape=self.shape)

    def put(self, value: Value, part: Value) -> Value:
        raise AliasingError(
            "assignment: the result of broadcast_to is read-only, since its elements alias each other. "
            "Write to a copy: x.copy()."
        )

    def layout(self, shape: Shape, strides: Shape) -> Layout:
        kept = [stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True)]
        return self.shape, (*[0] * (len(self.shape) - len(shape)), *kept)


@functools.lru_cache(1024)
def strided_dummy(shape: Shape, strides: Shape) -> np.ndarray[Shape, np.dtype[np.uint8]]:
    """An array with these strides and no memory behind them, for asking NumPy about layout. Never read it."""
    if math.prod(shape) >= 2**63:
        raise ShapeError(f"An array of shape {shape} is too big: its size overflows 64 bits.")
    return as_strided(np.zeros(1, np.uint8), shape, strides, writeable=False)


@functools.lru_cache(1024)
def dense_strides(shape: Shape, axes: Shape | None = None) -> Shape:
    """The strides, in elements, of an array with no gaps. `axes` go from the slowest to the fastest."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if axes is None else axes):
        strides[axis] = step
        step *= shape[axis] or 1
    return tuple(strides)


def root_and_lenses(x: Array) -> tuple[Array, list[Lens]]:
    return (x._root, x._lenses()) if isinstance(x, View) else (x, [])


def numpy_layout(x: Array) -> Layout:
    """The shape and strides that `x` would have in NumPy. The strides count elements."""
    if not isinstance(x, View):
        return x.shape, dense_strides(x.shape)
    if x._layout is None:
        shape = x._root.shape
        found = shape, dense_strides(shape)
        for lens in x._lenses():
            found = lens.layout(*found)
        x._layout = found
    return x._layout


def element_of_root(x: Array, index: tuple[Any, ...]) -> tuple[Array, Shape] | None:
    """The array under `x`, and where `x[index]` is in it, if that is one element at a known place.

    With it, a loop over the elements of a view does not rebuild the view at each step.
    """
    if set(map(type, index)) != {int}:
        return None
    root, lenses = root_and_lenses(x)
    steps, shape = [], root.shape
    for lens in lenses:
        if not isinstance(lens, (Sliced, Transposed, Reshaped, MemoryOrder)):
            return None
        steps.append((lens, shape))
        shape = lens.shape_from(shape)
    if len(index) != len(shape):
        return None
    place: Shape = ()
    for i, size in zip(index, shape, strict=True):
        if not -size <= i < size:
            return None
        place += (i % size,)
    for step, under in reversed(steps):
        place = step.locate(place, under)
    return (root, place) if place else None


def _root_and_indices(x: Array) -> tuple[Array, Value]:
    """The array under `x`, and which of its elements `x` shows."""
    root, lenses = root_and_lenses(x)
    places = np.arange(root.size).reshape(root.shape)
    for lens in lenses:
        places = places if isinstance(lens, ComplexPart) else lens.get(places)
    return root, places


def shares_memory(a: Any, b: Any, /) -> bool:
    """Whether a write to one array would show in the other. Sharing an immutable value does not count."""
    if isinstance(a, Array) and isinstance(b, Array):
        (root, places), (other, others) = _root_and_indices(a), _root_and_indices(b)
        if Shared not in (type(root), type(other)):
            return root is other and bool(np.isin(np.asarray(Array(places)), np.asarray(Array(others))).any())
    buffers = (
        concrete(x._value, "shares_memory", piecewise_constant=True) if isinstance(x, Array) else x
        for x in (a, b)
    )
    return np.shares_memory(*buffers)


def owns_data(x: Array) -> bool:
    """Whether NumPy would have made `x` with memory of its own."""
    root, lenses = root_and_lenses(x)
    return type(root) is not Shared and all(isinstance(lens, MemoryOrder) for lens in lenses)


def is_writeable(x: Array) -> bool:
    root, lenses = root_and_lenses(x)
    is_locked = id(root) in LOCKED or (isinstance(root, Shared) and not root._buffer.flags.writeable)
    return not is_locked and all(getattr(lens, "writeable", type(lens) is not Broadcast) for lens in lenses)


def set_writeable(x: Array, writeable: bool) -> None:
    """Allows or forbids writes through `x` and its views. If it owns its data, also earlier views."""
    if writeable == is_writeable(x):
        return
    root = root_and_lenses(x)[0]
    if x is root or owns_data(x):
        (LOCKED.discard if writeable else LOCKED.add)(id(root))
        weakref.finalize(root, LOCKED.discard, id(root))
    elif isinstance(x, View) and not writeable:
        x._path = ReadOnly(), x._path
    elif isinstance(x, View) and x._path is not None and type(x._path[0]) is ReadOnly:
        x._path = x._path[1]
    if writeable and not is_writeable(x):
        raise AliasingError("flags: this array cannot be made writeable, since the one under it is not.")


def is_contiguous(x: Array) -> bool:
    return not isinstance(x, View) or bool(strided_dummy(*numpy_layout(x)).flags.c_contiguous)


def reshape_aliases(x: Array, shape: Shape) -> bool:
    """Whether NumPy's reshape would return a view."""
    if not isinstance(x, View) or [n for n in x.shape if n != 1] == [n for n in shape if n != 1]:
        return True
    try:
        Reshaped(shape).layout(*numpy_layout(x))
    except ValueError:
        return False
    return True


def reshaped(x: Array, shape: Shape) -> Array:
    if reshape_aliases(x, shape):
        return view(x, Reshaped(shape))
    return Array(snapshot(layout.reshape(x._value, shape)))
