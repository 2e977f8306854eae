"""JAX's modes for an integer index that is out of range: clip it, or drop or fill its elements."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import UnsupportedError
from fandhe.core.spec import Shape, Value
from fandhe.numpy.index_items import axes_used, ellipsis_length, is_mask, normalize_index
from fandhe.numpy.operands import check_choice, owned
from fandhe.numpy.ragged.elementwise import any_ragged
from fandhe.numpy.regions import as_value
from fandhe.numpy.subscripts import (
    assigned_value,
    broadcast_for_assignment,
    getitem,
    nonzero_indices,
    updated,
)
from fandhe.primitives import arithmetic, indexing, layout, reduction
from fandhe.primitives.elementwise import where

# The first two raise `IndexError`. "drop" and "fill" are two names for one mode.
MODES = (None, "promise_in_bounds", "clip", "drop", "fill")


class Bounded(NamedTuple):
    """An index whose integers are all in range.

    Unless `valid` is None, it says which of them were. Its axes are those of the index arrays, which come
    after `before` others in `x[index]`.
    """

    index: Any
    valid: Value | None = None
    before: int = 0

    def masked(self, values: Value, other: Value, shape: Shape) -> Value:
        """`values` where the index was in range and `other` elsewhere, in the `shape` of `x[index]`."""
        assert self.valid is not None
        after = len(shape) - self.before - self.valid.ndim
        valid = layout.reshape(self.valid, self.valid.shape + (1,) * after)
        return where(valid, broadcast_for_assignment(values, shape), other)


def _is_integer(entry: Any) -> bool:
    return type(entry) is int or (hasattr(entry, "dtype") and not is_mask(entry))


def _without_masks(entries: list[Any]) -> list[Any]:
    parts = (
        [p._value for p in nonzero_indices("indexing", Array(e))] if is_mask(e) else [e] for e in entries
    )
    return [entry for part in parts for entry in part]


def bounded(operation: str, x: Array, index: Any, mode: str | None, wraps: bool = True) -> Bounded:
    """`index` under `mode`. With `wraps`, a negative integer first counts from the end."""
    check_choice(operation, "mode", mode, MODES)
    raises = mode in MODES[:2]
    if raises and wraps:
        return Bounded(index)
    if any_ragged(x, *(entries := normalize_index(index))):
        raise UnsupportedError(f"{operation}: mode={mode!r} needs an array and indices of static shapes.")
    if not any(map(_is_integer, entries)):
        return Bounded(index)
    entries = _without_masks(entries)
    spare, axis = ellipsis_length(x.ndim, entries), 0
    items = [Array(e) if hasattr(e, "dtype") else e for e in entries]
    places, tests = [], []
    for place, entry in enumerate(entries):
        if _is_integer(entry):
            size, positions = x.shape[axis], as_value(entry)
            if wraps:
                positions = where(positions < 0, positions + size, positions)
            if raises:
                message = f"index {{}} is out of bounds for axis {axis} with size {size}"
                indexing.check_range_p(positions, low=0, high=size, error=IndexError, message=message)
            inside = arithmetic.maximum(arithmetic.minimum(positions, as_value(size - 1)), as_value(0))
            items[place] = Array(inside)
            places.append(place)
            tests.append(inside == positions)
        elif type(entry) is slice:
            ends = (entry.start, entry.stop, entry.step)
            items[place] = slice(*(Array(end) if hasattr(end, "dtype") else end for end in ends))
        axis += spare if entry is Ellipsis else axes_used(entry)
    if raises or mode == "clip":
        return Bounded(tuple(items))
    before = sum(spare if entry is Ellipsis else 1 for entry in entries[: places[0]])
    is_adjacent = places[-1] - places[0] == len(places) - 1
    return Bounded(tuple(items), functools.reduce(operator.and_, tests), before if is_adjacent else 0)


def _default_fill(dtype: dtypes.DType) -> ArrayLike:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min or np.iinfo(dtype).max
    return True if dtype.kind == "b" else math.nan


def read(operation: str, x: Array, at: Bounded, fill_value: ArrayLike) -> Array:
    """A copy of `x[index]`, with `fill_value` for what was out of range."""
    found = getitem(x, at.index)._value
    if at.valid is None:
        return owned(found)
    fill = assigned_value(operation, _default_fill(x.dtype) if fill_value is None else fill_value, x.dtype)
    return Array(at.masked(found, fill, found.shape))


def identity_element(reduce: str, dtype: dtypes.DType) -> ArrayLike:
    """The number that changes no "sum", "prod", "max" or "min"."""
    if reduce not in ("max", "min"):
        return np.array(reduce == "prod", dtype)
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if reduce == "max" else np.iinfo(dtype).max
    return reduce == "min" if dtype.kind == "b" else -math.inf if reduce == "max" else math.inf


def with_neutral(x: Array, at: Bounded, values: ArrayLike, neutral: ArrayLike) -> ArrayLike:
    """The `values` of an update, with a number that changes nothing for those that are dropped."""
    if at.valid is None:
        return values
    new, other = assigned_value("assignment", values, x.dtype), np.array(neutral).astype(x.dtype)
    return Array(at.masked(new, other, getitem(x, at.index).shape))


def write(x: Array, at: Bounded, values: ArrayLike) -> Array:
    """`x` with `values` set. A dropped write repeats the last that is kept, so `x` needs no spare row."""
    if at.valid is None:
        return updated(x, at.index, values)
    old, joint, count = getitem(x, at.index)._value, at.valid.shape, at.valid.size
    new = at.masked(assigned_value("assignment", values, x.dtype), old, old.shape)
    if count <= 1 or not old.size:
        return updated(x, at.index, Array(new))
    valid, order = layout.reshape(at.valid, (count,)), layout.iota((count,), 0)
    sources = where(valid, order, reduction.max_p(where(valid, order, as_value(0)), axes=(0,)))
    shape = (math.prod(old.shape[: at.before]), count, math.prod(old.shape[at.before + len(joint) :]))
    rows = layout.move_axis(layout.reshape(new, shape), 1, 0)
    new = layout.reshape(layout.move_axis(indexing.gather_p(rows, sources), 0, 1), old.shape)

    def redirected(item: Array) -> Array:
        positions = layout.reshape(layout.broadcast(item._value, joint), (count,))
        return Array(layout.reshape(indexing.gather_p(positions, sources), joint))

    return updated(x, tuple(redirected(i) if isinstance(i, Array) else i for i in at.index), Array(new))
