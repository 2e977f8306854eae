"""Basic indexing in closed form, where integers and the ends of slices may be traced.

Any chain of basic indices and transposes picks a region of the array under it. Reading or writing that region
in one step costs what its own elements do, where going through each view in turn would cost the whole array.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fandhe.core.array import Array, Lens, Permuted, View
from fandhe.core.dtypes import INT64
from fandhe.core.errors import ShapeError
from fandhe.core.ownership import snapshot
from fandhe.core.spec import Shape, Value
from fandhe.core.tape import TapeTracer
from fandhe.interpreters.affine import Integer, at_most, form_of, same
from fandhe.numpy import views
from fandhe.primitives import arithmetic, indexing, layout
from fandhe.primitives.checks import require
from fandhe.primitives.elementwise import where

# Stands for an index that is in range, in a check whose message shows any other.
_FITS = 2**62


def as_value(n: Integer) -> Value:
    return np.array(n, INT64) if type(n) is int else n


def plus(a: Integer, b: Integer) -> Integer:
    return b if type(a) is int and a == 0 else a if type(b) is int and b == 0 else a + b


def times(a: Integer, b: Integer) -> Integer:
    for factor, other in ((a, b), (b, a)):
        if type(factor) is int and factor in (0, 1):
            return other if factor else 0
    return a * b


def smaller(a: Integer, b: Integer) -> Integer:
    return a if at_most(a, b) else b if at_most(b, a) else arithmetic.minimum(as_value(a), as_value(b))


def larger(a: Integer, b: Integer) -> Integer:
    return b if at_most(a, b) else a if at_most(b, a) else arithmetic.maximum(as_value(a), as_value(b))


def from_start(position: Integer, size: Integer) -> Integer:
    """A position, counted from the end if it is negative."""
    if at_most(0, position):
        return position
    return size + position if at_most(position, -1) else where(position < 0, position + size, position)


class Axis(NamedTuple):
    """An axis of a region: `size` positions, `step` apart, along axis `source` of the array under it.

    With no source, it stays on one element. A traced size is at most `bound`. That of a window is
    less only where an end of the array cuts it short.
    """

    source: int | None
    step: Integer
    size: Integer
    bound: int
    is_window: bool = False

    @property
    def is_ragged(self) -> bool:
        return type(self.size) is not int


NEW_AXIS = Axis(None, 0, 1, 1)


def sized(source: int | None, step: Integer, size: Integer, bound: int) -> Axis:
    """An axis whose size is static if that can be proved, and whose bound is as tight as can be."""
    form = form_of(size)
    bound = max(min(bound, form.highest()), 0)  # type: ignore[assignment]
    if bound == 0 or (not form.terms and type(step) is int):
        return Axis(source, step if bound else 1, int(bound), bound)
    return Axis(source, step, size, bound)


class Region(NamedTuple):
    """Part of an array that is seen in the shape `under`. `starts` is the index of its first element."""

    under: tuple[Integer, ...]
    starts: tuple[Integer, ...]
    axes: tuple[Axis, ...]

    @classmethod
    def whole(cls, shape: Shape) -> Region:
        return cls(shape, (0,) * len(shape), tuple(Axis(i, 1, size, size) for i, size in enumerate(shape)))

    @property
    def shape(self) -> tuple[Integer, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def is_ragged(self) -> bool:
        return any(axis.is_ragged for axis in self.axes)

    def then(self, inner: Region) -> Region:
        """The region `inner` of this one."""
        starts = list(self.starts)
        for axis, start in zip(self.axes, inner.starts, strict=True):
            if axis.source is not None:
                starts[axis.source] = plus(starts[axis.source], times(axis.step, start))
        axes = []
        for axis in inner.axes:
            outer = NEW_AXIS if axis.source is None else self.axes[axis.source]
            axes.append(axis._replace(source=outer.source, step=times(outer.step, axis.step)))
        return Region(self.under, tuple(starts), tuple(axes))

    def transposed(self, order: Sequence[int]) -> Region:
        return self._replace(axes=tuple(self.axes[i] for i in order))

    def indexed(self, entries: Sequence[Any], clips: bool = False) -> Region:
        """The region of a basic index, which has an integer or a slice for each axis, and any `None`s.

        `i:i + n` has the static length `n` if nothing is known of `i`. With `clips` it may be shorter.
        """
        starts: list[Integer] = []
        axes = []
        for entry in entries:
            if entry is None:
                axes.append(NEW_AXIS)
            elif type(entry) is slice:
                start, axis = _sliced(entry, self.axes[len(starts)], clips)
                axes.append(axis._replace(source=len(starts)))
                starts.append(start)
            else:
                starts.append(checked(entry, self.axes[len(starts)].size, len(starts)))
        return self.then(Region(self.shape, tuple(starts), tuple(axes)))

    def equals(self, other: Region) -> bool:
        """Whether the two are certain to be the same."""
        if (self.under, len(self.axes)) != (other.under, len(other.axes)):
            return False
        pairs = zip(self.axes, other.axes, strict=True)
        alike = (a.source == b.source and same(a.step, b.step) and same(a.size, b.size) for a, b in pairs)
        return all(alike) and all(map(same, self.starts, other.starts))

    @property
    def is_whole(self) -> bool:
        """Whether it has all the elements, in their order."""
        long = [axis for axis in self.axes if axis.is_ragged or axis.size != 1]
        return all(type(n) is int for axis in long for n in (axis.step, axis.size)) and long == [
            axis for axis in Region.whole(self.under).axes if axis.size != 1
        ]

    def _window(self) -> tuple[views.Sliced | views.Shifted, Shape, Shape]:
        """The lens that picks the elements, the order that its axes are then put in, and the last shape."""
        along = {axis.source: axis for axis in self.axes if axis.source is not None}
        is_empty = any(axis.size == 0 for axis in along.values())
        window: list[int | range] = []
        shifts = {}
        for source, start in enumerate(self.starts):
            axis = along.get(source, NEW_AXIS)
            step = axis.step if axis.size > 1 else 1
            if is_empty or type(start) is not int:
                first = max(-step * (axis.size - 1), 0) if axis.size else 0
                if not is_empty:
                    shifts[source] = snapshot(plus(start, -first))
                start = first
            window.append(range(start, start + step * axis.size, step) if source in along else start)
        lens = views.Shifted(self.under, tuple(window), tuple(shifts), tuple(shifts.values()))
        order = tuple(map(sorted(along).index, along))
        shape = tuple(1 if axis.source is None else axis.size for axis in self.axes)
        return lens if shifts else views.Sliced(lens.window), order, shape

    def lenses(self, shape: Shape) -> list[Lens]:
        """The views from an array of `shape` to a static region. An axis with no source gets size 1."""
        first, order, last = self._window()
        lenses: list[Lens] = [] if _takes_all(first, self.under) else [first]
        if shape != self.under and type(first) is views.Sliced:
            lenses.insert(0, views.Reshaped(self.under))
        if list(order) != sorted(order):
            lenses.append(views.Transposed(order))
        return lenses if len(order) == len(last) else [*lenses, views.Reshaped(last)]

    def get(self, value: Value) -> Value:
        for lens in self.lenses(value.shape):
            value = lens.get(value)
        return value

    def put(self, value: Value, part: Value, add: bool = False) -> Value:
        """`value` with `part`, which has the shape of the region, set or added there."""
        if not part.size:
            return value
        first, order, _ = self._window()
        part = layout.reshape(part, tuple(axis.size for axis in self.axes if axis.source is not None))
        part = layout.transpose(part, layout.inverse_permutation(order))
        if add or not _takes_all(first, self.under):
            part = first.put(layout.reshape(value, self.under), part, add)
        return snapshot(layout.reshape(part, value.shape))


def _takes_all(lens: views.Sliced | views.Shifted, shape: Shape) -> bool:
    return type(lens) is views.Sliced and lens.window == tuple(map(range, shape))


def checked(index: Integer, size: Integer, axis: int) -> Integer:
    """A user's index as a position. It raises `IndexError` unless that is in `range(size)`."""
    if type(size) is int:
        if type(index) is int:
            if not -size <= index < size:
                raise IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")
            return index % size
        if type(index) is TapeTracer and (form := form_of(index)).lowest() >= 0 and form.highest() < size:
            return index
        return indexing.check_index(index, size, axis)
    position = from_start(index, size)
    if not (at_most(0, position) and form_of(position).minus(form_of(size)).highest() < 0):
        shown = where((position >= 0) & (position < size), as_value(_FITS), as_value(index))
        message = f"index {{}} is out of bounds for axis {axis} of an array whose length is traced"
        indexing.check_range_p(shown, low=_FITS, high=_FITS + 1, error=IndexError, message=message)
    return position


def _ends(entry: slice, size: Integer, forward: bool) -> tuple[Integer, Integer]:
    """The first position of a slice, and the distance to its end, clipped as in Python."""
    low, high = (0, size) if forward else (-1, size - 1)

    def clipped(end: Integer, default: Integer) -> Integer:
        if end is None:
            return default
        if at_most(0, end):
            return smaller(end, high)
        position = larger(from_start(end, size), low)
        return position if at_most(end, -1) else smaller(position, high)

    start = clipped(entry.start, low if forward else high)
    stop = clipped(entry.stop, high if forward else low)
    ahead, behind = (stop, start) if forward else (start, stop)
    return start, larger(ahead if type(behind) is int and behind == 0 else ahead - behind, 0)


def count_steps(distance: Integer, stride: Integer) -> Integer:
    """How many steps of a positive `stride` start within a distance."""
    if type(stride) is int and stride == 1:
        return distance
    if type(stride) is int and not (form := form_of(distance)).terms:
        return -(-int(form.constant) // stride)
    return arithmetic.floor_divide(as_value(distance + (stride - 1)), as_value(stride))


def _width(entry: slice, step: int) -> int | None:
    """The length that a slice has unless it is clipped, if its ends are a constant distance apart."""
    if entry.start is None or entry.stop is None:
        return None
    terms, distance = form_of(entry.stop).minus(form_of(entry.start))
    return None if terms or distance * step < 0 else len(range(0, int(distance), step))


def _sliced(entry: slice, axis: Axis, clips: bool) -> tuple[Integer, Axis]:
    """The first position of a slice of `axis`, and the axis that it makes."""
    size, step = axis.size, 1 if entry.step is None else entry.step
    if entry.start is entry.stop is entry.step is None:
        return 0, axis._replace(step=1)
    if all(n is None or type(n) is int for n in (size, step, entry.start, entry.stop)):
        positions = range(size)[entry]
        return positions.start, Axis(None, positions.step, len(positions), len(positions))
    if type(step) is not int:
        require("slice", step != 0, "the step cannot be zero.", ValueError)
        choices = zip(_ends(entry, size, True), _ends(entry, size, False), strict=True)
        start, distance = (where(step > 0, *map(as_value, pair)) for pair in choices)
        count = count_steps(distance, larger(arithmetic.absolute(step), 1))
        return start, sized(None, step, larger(smaller(count, axis.bound), 0), axis.bound)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    start, distance = _ends(entry, size, step > 0)
    count, width = count_steps(distance, abs(step)), _width(entry, step)
    bound = -(-axis.bound // abs(step))
    result = sized(None, step, count, bound if width is None else min(bound, width))
    if result.is_ragged:
        is_static = all(n is None or type(n) is int for n in (entry.start, entry.stop))
        full = len(range(axis.bound)[entry]) if is_static and axis.is_window else width
        result = result._replace(is_window=result.bound == full)
    if axis.is_ragged:
        # Its step may be traced, which only a ragged axis can have.
        return start, result._replace(size=as_value(result.size)) if result.bound else result
    if result.is_ragged and result.bound == width and not clips and _is_unbounded(entry.start):
        advice = (
            f"x[i:i+n] with a traced i has the static length {width}, but this one crosses an end of its "
            f"axis, of size {size}. To have it cut short, write x[i:][:n]."
        )
        require("slice", count == width, advice, ShapeError)
        return start, Axis(None, step, width, width)
    return start, result


def _is_unbounded(start: Integer) -> bool:
    """Whether nothing shows that a slice from `start` is ever clipped, as the range of a loop's index may."""
    form = form_of(start)
    return math.isinf(form.highest() - form.lowest())


def _lens_region(lens: Lens, region: Region) -> Region | None:
    """What a view picks from a region of static shape, if that is a region too."""
    if isinstance(lens, views.Transposed):
        return region.transposed(lens.axes)
    if isinstance(lens, views.Reshaped):
        if region.is_whole:
            return Region.whole(lens.shape)
        if [n for n in region.shape if n != 1] != [n for n in lens.shape if n != 1]:
            return None
        long = (axis for axis in region.axes if axis.size != 1)
        return region._replace(axes=tuple(NEW_AXIS if n == 1 else next(long) for n in lens.shape))
    if not isinstance(lens, (views.Sliced, views.Shifted)):
        return None
    starts = [span.start for span in indexing.spans(lens.window)]
    if isinstance(lens, views.Shifted):
        if lens.under != region.shape:
            if not region.is_whole:
                return None
            region = Region.whole(lens.under)
        for source, shift in zip(lens.axes, lens.shifts, strict=True):
            starts[source] = plus(starts[source], shift)
    spans = [(i, entry) for i, entry in enumerate(lens.window) if type(entry) is range]
    axes = tuple(Axis(i, span.step, len(span), len(span)) for i, span in spans)
    return region.then(Region(region.shape, tuple(starts), axes))


class Place(NamedTuple):
    """Where an array is: a region of `base`, or the real or imaginary `parts` of one."""

    base: Array
    region: Region
    parts: tuple[Lens, ...] = ()

    @classmethod
    def of(cls, x: Array) -> Place:
        """The base is the array under all the views, or `x` itself if they do not make a region."""
        base, lenses = views.root_and_lenses(x)
        if lenses and isinstance(lenses[0], views.MemoryOrder):
            base = View(base, lenses.pop(0))
        region, parts = Region.whole(base.shape), []
        for lens in lenses:
            if isinstance(lens, views.ComplexPart):
                parts.append(lens)
            elif (inner := _lens_region(lens, region)) is not None:
                region = inner
            else:
                return cls(x, Region.whole(x.shape))
        return cls(base, region, tuple(parts))

    def indexed(self, entries: Sequence[Any], clips: bool = False) -> Place:
        return self._replace(region=self.region.indexed(entries, clips))

    def equals(self, other: Place) -> bool:
        """Whether the two are certain to be the same elements."""
        (root, lenses), (other_root, others) = map(views.root_and_lenses, (self.base, other.base))
        same_base = root is other_root and list(map(id, lenses)) == list(map(id, others))
        return same_base and self.parts == other.parts and self.region.equals(other.region)

    def view(self, permuted: bool = False) -> Array:
        result = View(self.base, None)
        for lens in [*self.region.lenses(self.base.shape), *self.parts]:
            result = View(result, lens)
        if permuted and len(self.region.axes) > 1:
            result.__class__ = Permuted
        return result

    def write(self, part: Value, add: bool = False) -> None:
        if self.parts:
            self.view()._edit(lambda old: old + part if add else part)
        else:
            self.base._edit(lambda value: self.region.put(value, part, add))


def is_recorded_view(x: Array) -> bool:
    """Whether `x` is a view on a tape, where it may be in a loop, and so is worth putting in closed form."""
    if not isinstance(x, View) or type(x._root._value) is not TapeTracer:
        return False
    # A slice of a reshape gains nothing, and would lose a reshape that was made before the loop.
    kinds = set(map(type, x._lenses()))
    return views.Shifted in kinds or views.Reshaped not in kinds
