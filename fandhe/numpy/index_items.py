"""Parses the items of an index."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array
from fandhe.core.devices import is_traced
from fandhe.core.errors import TracerConversionError
from fandhe.core.ragged import Ragged
from fandhe.core.spec import Shape, Value, describe
from fandhe.core.trace import Tracer, check_live, concrete
from fandhe.numpy.operands import value_of
from fandhe.primitives.elementwise import convert, where

PLAIN_BOUNDS = {int, type(None)}


def is_unknown(value: Value) -> bool:
    """Whether the elements are compiled or batched, so that Python cannot have them."""
    try:
        while isinstance(value, Tracer):
            check_live("indexing", value)
            value = value.concrete("indexing", True)
    except TracerConversionError:
        return True
    return False


def normalize_end(end: Any) -> Any:
    """An end or the step of a slice as None, an int, or a traced int64."""
    if isinstance(end, Array) and end.dtype.kind in "iu" and not end.shape and is_unknown(end._value):
        return normalize_item(end)
    return end if end is None else operator.index(end)


def normalize_item(item: Any) -> Any:
    """An item of an index as None, Ellipsis, a slice, an int, a boolean or int64 value, or a ragged array."""
    if item is None or item is Ellipsis or type(item) is int:
        return item
    if type(item) is slice:
        if {type(item.start), type(item.stop), type(item.step)} <= PLAIN_BOUNDS:
            return item
        return slice(*map(normalize_end, (item.start, item.stop, item.step)))
    if isinstance(item, (str, float)):
        raise IndexError(f"indexing: {item!r} is no index. Use integers, slices, None, ... or arrays.")
    if isinstance(item, Ragged):
        if item.dtype.kind not in "biu":
            raise IndexError(f"indexing: an index must be of integers or booleans, not {item.dtype}.")
        return item
    value = value_of("indexing", item)
    if value.dtype.kind == "b":
        return value if value.size else np.zeros(value.shape, bool)
    if value.dtype.kind not in "iu" and (value.size or not isinstance(item, (list, tuple))):
        raise IndexError(f"indexing: an index must be of integers or booleans, not {describe(value)}.")
    if not value.shape and not is_traced(value):
        return int(concrete(value, "indexing"))
    if value.dtype == dtypes.UINT64:
        # Converted as they are, the largest would count from the end.
        largest = np.array(2**63 - 1, value.dtype)
        value = where(value < largest, value, largest)
    return convert(value, dtypes.INT64)


def is_mask(entry: Any) -> bool:
    return hasattr(entry, "dtype") and entry.dtype.kind == "b"


def is_array(entry: Any) -> bool:
    """Whether it is a mask, or integers along some axis."""
    return hasattr(entry, "dtype") and bool(entry.ndim or entry.dtype.kind == "b")


def items_of(index: Any) -> tuple[Any, ...]:
    if not isinstance(index, tuple):
        return (int(index) if isinstance(index, np.integer) else index,)
    return tuple([int(item) if isinstance(item, np.integer) else item for item in index])


def normalize_index(index: Any) -> list[Any]:
    return list(map(normalize_item, items_of(index)))


def axes_used(entry: Any) -> int:
    if entry is None or entry is Ellipsis:
        return 0
    return int(entry.ndim) if is_mask(entry) else 1


def check_mask(mask: Value, shape: Shape, axis: int) -> None:
    # The standard lets a mask have size 0 along any axis.
    if any(size not in (0, full) for size, full in zip(mask.shape, shape[axis:], strict=False)):
        raise IndexError(
            f"indexing: a mask of shape {mask.shape} does not fit an array of shape {shape} from axis {axis}."
        )


def ellipsis_length(ndim: int, entries: list[Any]) -> int:
    spare = ndim - sum(map(axes_used, entries))
    if spare < 0:
        raise IndexError(f"indexing: too many indices, {ndim - spare}, for an array of {ndim} axes.")
    if sum(entry is Ellipsis for entry in entries) > 1:
        raise IndexError("indexing: an index can have only one ellipsis (...).")
    return spare


def has_traced_slice(entries: list[Any]) -> bool:
    return any(
        type(entry) is slice and not {type(entry.start), type(entry.stop), type(entry.step)} <= PLAIN_BOUNDS
        for entry in entries
    )


def spelled_out(ndim: int, entries: list[Any]) -> list[Any]:
    """The index with whole slices for its ellipsis, and for the axes that it leaves out."""
    whole = [slice(None)] * ellipsis_length(ndim, entries)
    at = next((i for i, entry in enumerate(entries) if entry is Ellipsis), len(entries))
    return [*entries[:at], *whole, *entries[at + 1 :]]
