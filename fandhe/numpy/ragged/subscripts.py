"""Indexing where the array, the index or the assigned value is ragged, or the index is a traced mask."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from fandhe.core.array import Array, View
from fandhe.core.dtypes import INT64
from fandhe.core.errors import ShapeError
from fandhe.core.ownership import snapshot
from fandhe.core.ragged import Ragged, needs_static_shape
from fandhe.core.spec import Value
from fandhe.interpreters.affine import same
from fandhe.numpy import views
from fandhe.numpy.index_items import axes_used, check_mask, is_array, is_mask, is_unknown, spelled_out
from fandhe.numpy.ragged import formulas
from fandhe.numpy.ragged.arrays import Lazy, assign, deferred, formula_of, viewed
from fandhe.numpy.ragged.elementwise import any_ragged, elementwise
from fandhe.numpy.ragged.formulas import Positions, filling
from fandhe.numpy.ragged.masks import Masked, positional
from fandhe.numpy.regions import Place, Region, as_value, checked, plus, times
from fandhe.primitives import indexing, layout
from fandhe.primitives.elementwise import add as add_p
from fandhe.primitives.elementwise import convert, where

_WHOLE = slice(None)


def is_ragged_index(entries: list[Any]) -> bool:
    """Whether it has a ragged array, or its one array is a mask whose elements are not known."""
    arrays = list(filter(is_array, entries))
    return any_ragged(*arrays) or (len(arrays) == 1 and is_mask(arrays[0]) and is_unknown(arrays[0]))


def _is_whole(entry: Any) -> bool:
    return type(entry) is slice and entry.start is entry.stop is entry.step is None


def _view(x: Array, entries: list[Any]) -> Array:
    """The view of a basic index that is spelled out."""
    if isinstance(x, Masked):
        at = [i for i, entry in enumerate(entries) if entry is not None][x._axis]
        if _is_whole(entries[at]) and not isinstance(data := _view(x._data, entries), Ragged):
            return Masked(data, x._mask, _result_axes(entries[:at]))
        x = x._compacted()
    if isinstance(x, Lazy):
        return x._within(x._region.indexed(entries))
    return viewed(Place.of(x).indexed(entries))


def _result_axes(entries: list[Any]) -> int:
    return sum(entry is None or type(entry) is slice for entry in entries)


def _start_of_arrays(entries: list[Any], ndim: int) -> int:
    """Where NumPy puts the axes of the index arrays: in their place if they are adjacent, or else first."""
    places = [i for i, entry in enumerate(entries) if entry is not Ellipsis and not _result_axes([entry])]
    if places[-1] - places[0] >= len(places):
        return 0
    before, spare = entries[: places[0]], ndim - sum(map(axes_used, entries))
    return _result_axes(before) + spare * any(entry is Ellipsis for entry in before)


def _padded(x: Array, shape: tuple[int, ...]) -> Array:
    """A static copy of `x`, cut or padded with zeros to `shape`."""
    formula = formula_of("indexing", x)
    axes = tuple(axis._replace(bound=size) for axis, size in zip(formula.axes, shape, strict=True))
    return Array(formulas.tabulate(axes, x.dtype, formula.element))


class _Selection(NamedTuple):
    """`x[mask]`. `source` is the static array that has the mask's axes in their own shape."""

    selected: Masked
    source: Array
    # The ragged view that `source` is a padded copy of, if any.
    original: Array | None


def _select(x: Array, entries: list[Any]) -> _Selection:
    start, entries = _start_of_arrays(entries, x.ndim), spelled_out(x.ndim, entries)
    at, *others = (i for i, entry in enumerate(entries) if is_array(entry))
    if others:
        raise needs_static_shape("An index with a mask and another array")
    mask, axis = positional(entries[at]), _result_axes(entries[:at])
    source = positional(_view(x, [*entries[:at], *[_WHOLE] * mask.ndim, *entries[at + 1 :]]))
    masked, original = range(axis, axis + mask.ndim), None
    if any_ragged(source, mask):
        axes, own = (formula_of("indexing", each).axes for each in (source, mask))
        if any(each.is_ragged for i, each in enumerate(axes) if i not in masked):
            raise needs_static_shape("A mask along one axis, beside a traced slice along another,")
        for a, b in zip(axes[axis:], own, strict=False):
            if not same(a.size, b.size):
                formulas.check_lengths("indexing", a.size == b.size, IndexError)
        shape = tuple(each.bound for each in axes)
        mask = (
            _padded(mask, shape[masked.start : masked.stop])._value
            if any_ragged(mask)
            else _extended(mask, shape[masked.start : masked.stop])
        )
        if isinstance(source, Ragged):
            source, original = _padded(source, shape), source
    check_mask(mask, source.shape, axis)
    if start != axis:
        source = View(source, views.Transposed((*masked, *range(axis), *range(masked.stop, source.ndim))))
    shape = (*source.shape[:start], mask.size, *source.shape[start + mask.ndim :])
    data = Array(snapshot(layout.reshape(source._value, shape)))
    return _Selection(Masked(data, snapshot(mask), start), source, original)


def _extended(mask: Value, shape: tuple[int, ...]) -> Value:
    """A static mask, cut or padded with False to `shape`."""
    window = tuple(range(min(pair)) for pair in zip(mask.shape, shape, strict=True))
    part = indexing.slice_p(mask, window=window)
    return indexing.update_p(layout.full(shape, False, mask.dtype), part, window=window, add=False)


class _Lookup(NamedTuple):
    """An index of integer arrays, as one array for each axis of `place`. They broadcast together."""

    place: Place
    indices: list[Array]
    # The axes whose indices are the user's, and so have to be checked.
    unchecked: frozenset[int]

    def positions(self, indices: tuple[Value, ...]) -> list[Value]:
        """For elements of `indices`, the indices of the array under the region."""
        region = self.place.region
        found = list(region.starts)
        for i, (axis, index) in enumerate(zip(region.axes, indices, strict=True)):
            index = checked(convert(index, INT64), axis.size, i) if i in self.unchecked else index
            if axis.source is not None:
                found[axis.source] = plus(found[axis.source], times(axis.step, index))
        values, rank = list(map(as_value, found)), max(index.ndim for index in indices)
        return [layout.reshape(value, (1,) * (rank - value.ndim) + value.shape) for value in values]

    def base(self) -> Array:
        base, _, parts = self.place
        return Place(base, Region.whole(base.shape), parts).view() if parts else base


def _look_up(x: Array, entries: list[Any]) -> _Lookup:
    start, entries = _start_of_arrays(entries, x.ndim), spelled_out(x.ndim, entries)
    entries = [
        entry if not is_array(entry) or isinstance(entry, Array) else Array(entry) for entry in entries
    ]
    x = positional(x)
    place = x._place() if isinstance(x, Lazy) else Place.of(x)
    place = place.indexed([_WHOLE if isinstance(entry, Array) else entry for entry in entries])
    kept = [entry for entry in entries if isinstance(entry, Array) or _result_axes([entry])]
    rank, count = max(entry.ndim for entry in kept if isinstance(entry, Array)), _result_axes(kept)
    indices, seen = [], 0
    for entry, axis in zip(kept, place.region.axes, strict=True):
        if isinstance(entry, Array):
            after = count - start
        else:
            entry, after = deferred(formulas.counting(axis)), count - seen - 1 + rank * (seen < start)
            seen += 1
        indices.append(entry[(..., *[None] * after)] if after else entry)
    return _Lookup(place, indices, frozenset(i for i, entry in enumerate(kept) if isinstance(entry, Array)))


def get(x: Array, entries: list[Any]) -> Array:
    if not any(map(is_array, entries)):
        basic = spelled_out(x.ndim, entries)
        if _result_axes(basic) or any(entry is Ellipsis for entry in entries):
            return _view(x, basic)
        lazy = positional(x)
        return Array(Lazy(lazy._base, lazy._region.indexed(basic), lazy._parts)._formula().element(()))
    if any(map(is_mask, entries)):
        return _select(x, entries).selected
    lookup = _look_up(x, entries)
    value = snapshot(layout.reshape(lookup.base()._value, lookup.place.region.under))

    def gather(*indices: Array) -> Array:
        if 0 in indices[0].shape:
            return Array(np.zeros(np.broadcast_shapes(*(index.shape for index in indices)), value.dtype))
        return Array(indexing.gather_p(value, *lookup.positions(tuple(index._value for index in indices))))

    return elementwise("indexing", gather, *lookup.indices, fill=0)


def _scatter(lookup: _Lookup, part: Array, add: bool) -> None:
    indices = formulas.broadcast("indexing", [formula_of("indexing", positional(x)) for x in lookup.indices])
    new = formulas.fitted(formula_of("assignment", positional(part)), indices[0].axes)
    indices = [index.stretched(new.axes) for index in indices]

    def step(k: Positions, value: Value) -> Value:
        places = lookup.positions(tuple(index.element(k) for index in indices))
        return indexing.scatter_p(value, new.element(k), *places, add=add, unique=False)

    def edit(value: Value) -> Value:
        whole = formulas.loop(new.axes, step, layout.reshape(value, lookup.place.region.under))
        return layout.reshape(whole, value.shape)

    if math.prod(axis.bound for axis in new.axes):
        lookup.base()._edit(edit)


def _fill(target: Array, part: Array, add: bool) -> None:
    """`target[...] = part`."""
    if isinstance(target, Masked) and target._fits(part) and part.ndim <= target.ndim:
        old, new = target._data._value, part._data._value if isinstance(part, Masked) else part._value
        if layout.broadcast_shapes("assignment", old.shape, new.shape) != old.shape:
            raise ShapeError(f"assignment: {part!r} does not fit {target!r}.")
        result = where(target._selected(), add_p(old, new) if add else new, old)
        target._data._edit(lambda _: result)
        return
    target, part = positional(target), positional(part)
    if not isinstance(target, Lazy):
        assign(Place.of(target), formula_of("assignment", part), add)
    # `x[i:j] += y` ends by assigning the view that it has changed to itself.
    elif add or not _is_same_view(target, part):
        target._assign(formula_of("assignment", part), add)


def _is_same_view(x: Lazy, other: Array) -> bool:
    if not isinstance(other, Lazy) or x._pending() or other._pending():
        return False
    return x._place().equals(other._place())


def put(x: Array, entries: list[Any], part: Array, add: bool) -> None:
    """Sets or adds `part`, which has the dtype of `x`."""
    if not any(map(is_array, entries)):
        _fill(_view(x, spelled_out(x.ndim, entries)), part, add)
    elif any(map(is_mask, entries)):
        selected, source, original = _select(x, entries)
        _fill(selected, part, add)
        source[...] = Array(layout.reshape(selected._data._value, source.shape))
        if original is not None:
            table = views.root_and_lenses(source)[0]
            _fill(original, Lazy(table, filling(formula_of("indexing", original).axes)), False)
    else:
        _scatter(_look_up(x, entries), part, add)
