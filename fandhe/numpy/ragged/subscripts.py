"""Indexing where the array, the index or the assigned value is ragged, or the index is a traced mask."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fandhe.core.array import Array, View
from fandhe.core.dtypes import INT64
from fandhe.core.errors import ShapeError
from fandhe.core.ownership import snapshot
from fandhe.core.ragged import Ragged, needs_static_shape
from fandhe.core.spec import Value
from fandhe.interpreters.affine import at_most, same
from fandhe.numpy import views
from fandhe.numpy.index_items import (
    axes_used,
    check_mask,
    ellipsis_length,
    is_array,
    is_mask,
    is_unknown,
    normalize_end,
    spelled_out,
)
from fandhe.numpy.ragged import formulas
from fandhe.numpy.ragged.arrays import Lazy, assign, deferred, formula_of, replace, viewed
from fandhe.numpy.ragged.elementwise import any_ragged, elementwise
from fandhe.numpy.ragged.formulas import Formula, Positions, Read
from fandhe.numpy.ragged.masks import Masked, nonzero, positional
from fandhe.numpy.regions import Place, Region, as_value, checked, plus, times
from fandhe.primitives import indexing, layout
from fandhe.primitives.elementwise import add as add_p
from fandhe.primitives.elementwise import convert, where

_WHOLE = slice(None)


def is_ragged_index(entries: list[Any]) -> bool:
    """Whether it has a ragged array, or a mask whose elements are not known."""
    return any_ragged(*entries) or any(is_mask(entry) and is_unknown(entry) for entry in entries)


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
        return x._within(x._region.indexed(entries, clips=True))
    return viewed(Place.of(x).indexed(entries, clips=True))


def _result_axes(entries: list[Any]) -> int:
    return sum(entry is None or type(entry) is slice for entry in entries)


def _start_of_arrays(entries: list[Any], ndim: int) -> int:
    """Where NumPy puts the axes of the index arrays: in their place if they are adjacent, or else first."""
    places = [i for i, entry in enumerate(entries) if entry is not Ellipsis and not _result_axes([entry])]
    if places[-1] - places[0] >= len(places):
        return 0
    before, spare = entries[: places[0]], ndim - sum(map(axes_used, entries))
    return _result_axes(before) + spare * any(entry is Ellipsis for entry in before)


def _select(x: Array, entries: list[Any]) -> tuple[Masked, Array] | None:
    """`x[mask]`, and a view that has the mask's axes in their own shape, if those and the mask are static."""
    start, entries = _start_of_arrays(entries, x.ndim), spelled_out(x.ndim, entries)
    at, *others = (i for i, entry in enumerate(entries) if is_array(entry))
    mask, axis = entries[at], _result_axes(entries[:at])
    if others or not is_mask(mask) or isinstance(mask, Ragged):
        return None
    source = _view(x, [*entries[:at], *[_WHOLE] * mask.ndim, *entries[at + 1 :]])
    if isinstance(source, Ragged):
        return None
    check_mask(mask, source.shape, axis)
    if start != axis:
        end = axis + mask.ndim
        source = View(source, views.Transposed((*range(axis, end), *range(axis), *range(end, source.ndim))))
    shape = (*source.shape[:start], mask.size, *source.shape[start + mask.ndim :])
    return Masked(Array(snapshot(layout.reshape(source._value, shape))), snapshot(mask), start), source


def _without_masks(x: Array, entries: list[Any]) -> list[Any]:
    """The index with each mask replaced by the positions that it selects."""
    spare, axis, found = ellipsis_length(x.ndim, entries), 0, list[Any]()
    for entry in entries:
        if not is_mask(entry):
            found.append(entry)
        elif not entry.ndim:
            raise needs_static_shape("An index with a boolean scalar")
        else:
            for size, wanted in zip(entry.shape, x.shape[axis:], strict=False):
                if not same(*(sizes := [normalize_end(size), normalize_end(wanted)])):
                    formulas.check_lengths("indexing", sizes[0] == sizes[1], IndexError)
            found += nonzero(entry if isinstance(entry, Array) else Array(entry))
        axis += spare if entry is Ellipsis else axes_used(entry)
    return found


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
    entries = _without_masks(x, entries)
    start, entries = _start_of_arrays(entries, x.ndim), spelled_out(x.ndim, entries)
    entries = [
        entry if not is_array(entry) or isinstance(entry, Array) else Array(entry) for entry in entries
    ]
    x = positional(x)
    place = x._place() if isinstance(x, Lazy) else Place.of(x)
    place = place.indexed([_WHOLE if isinstance(entry, Array) else entry for entry in entries], clips=True)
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
    if selection := _select(x, entries):
        return selection[0]
    lookup = _look_up(x, entries)
    base = lookup.base()
    value = snapshot(layout.reshape(base._value, lookup.place.region.under))

    def gather(*indices: Array) -> Array:
        if 0 in indices[0].shape:
            return Array(np.zeros(np.broadcast_shapes(*(index.shape for index in indices)), value.dtype))
        return Array(indexing.gather_p(value, *lookup.positions(tuple(index._value for index in indices))))

    # A selection reads position 0 in place of those that it leaves out, and there may be no such position.
    has_first = all(at_most(1, size) for size in lookup.place.region.shape)
    indices = lookup.indices if has_first else list(map(positional, lookup.indices))
    return elementwise("indexing", gather, *indices, fill=0, reads=(Read.of(base, gathered=True),))


def _scatter(lookup: _Lookup, part: Array, add: bool) -> None:
    base = lookup.base()

    def unchanging(operation: str, x: Array) -> Formula:
        formula, old = formula_of(operation, positional(x)), Read.of(base).value
        return formulas.stored(formula) if any(read.value is old for read in formula.reads) else formula

    indices = formulas.broadcast("indexing", [unchanging("indexing", x) for x in lookup.indices])
    new = formulas.fitted(unchanging("assignment", part), indices[0].axes)
    indices = [index.stretched(new.axes) for index in indices]

    def step(k: Positions, value: Value) -> Value:
        places = lookup.positions(tuple(index.element(k) for index in indices))
        return indexing.scatter_p(value, new.element(k), *places, add=add, unique=False)

    if all(axis.bound for axis in new.axes):
        whole = formulas.loop(new.axes, step, layout.reshape(base._value, lookup.place.region.under))
        replace(base, layout.reshape(whole, base.shape))


def _fill(target: Array, part: Array, add: bool) -> None:
    """`target[...] = part`."""
    if isinstance(target, Masked) and target._fits(part) and part.ndim <= target.ndim:
        old, new = target._data._value, part._data._value if isinstance(part, Masked) else part._value
        if layout.broadcast_shapes("assignment", old.shape, new.shape) != old.shape:
            raise ShapeError(f"assignment: {part!r} does not fit {target!r}.")
        replace(target._data, where(target._selected(), add_p(old, new) if add else new, old))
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
    elif selection := _select(x, entries):
        selected, source = selection
        _fill(selected, part, add)
        source[...] = Array(layout.reshape(selected._data._value, source.shape))
    else:
        _scatter(_look_up(x, entries), part, add)
