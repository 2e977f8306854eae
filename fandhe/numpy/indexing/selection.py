"""Functions that pick elements by position."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fandhe.core import devices, dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import DTypeError, ShapeError
from fandhe.core.spec import Value, describe
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.compaction import select_true
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.indexing import index_modes
from fandhe.numpy.indexing.index_modes import bounded
from fandhe.numpy.memory_order import with_order
from fandhe.numpy.operands import along_axis, as_array, check_choice, owned, promoted
from fandhe.numpy.ragged import sequences as ragged
from fandhe.numpy.ragged.elementwise import any_ragged
from fandhe.numpy.subscripts import assigned_value, broadcast_for_assignment, getitem, nonzero_indices
from fandhe.primitives import checks, concatenation, layout
from fandhe.primitives.elementwise import convert
from fandhe.primitives.sort import argsort_p

__all__ = ["delete", "insert", "select", "take", "take_along_axis"]


def as_indices(operation: str, indices: ArrayLike) -> Array:
    array = as_array(operation, indices)
    if isinstance(indices, (list, tuple)) and not array.size:
        return Array(np.zeros(array.shape, np.int64))
    if array.dtype.kind not in "iu":
        raise DTypeError(f"{operation}: indices must be integers, not {describe(array)}.")
    return array


def take(
    a: ArrayLike,
    indices: ArrayLike,
    axis: int | None = None,
    *,
    mode: str | None = None,
    fill_value: ArrayLike = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
) -> Array:
    """The elements at `indices` along `axis`, or in the flattened array.

    An index out of range is an error, unless `mode` is "wrap", "clip" or "fill". The last is as in
    `x.at[indices].get`, and is the default if there is a `fill_value`. The two hints change nothing.

    >>> take([5, 6, 7], [-1, 3], mode="wrap")
    Array([7, 5], dtype=int64)
    """
    mode = mode or ("raise" if fill_value is None else "fill")
    check_choice("take", "mode", mode, ("raise", "wrap", "clip", "fill"))
    if any_ragged(a, indices) and mode == "raise":
        x, axis = ragged.along("take", a, axis)
        taken: Array = x[(*[slice(None)] * axis, as_indices("take", indices))].copy()
        return taken
    value, axis = along_axis("take", a, axis)
    x, positions, before = Array(value), as_indices("take", indices), [slice(None)] * axis
    if mode == "fill":
        return index_modes.read("take", x, bounded("take", x, (*before, positions), mode), fill_value)
    return owned(getitem(x, (*before, apply_index_mode("take", positions, value.shape[axis], mode)))._value)


def apply_index_mode(operation: str, positions: Array, size: int, mode: str) -> Array:
    """`positions` wrapped or clipped into an axis of `size`, if NumPy's `mode` asks for that."""
    check_choice(operation, "mode", mode, ("raise", "wrap", "clip"))
    if mode == "raise" or not size:
        return positions
    positions = Array(convert(positions._value, dtypes.INT64))
    return positions % size if mode == "wrap" else ew.clip(positions, 0, size - 1)


def along_axis_index(operation: str, x: Value, indices: ArrayLike, axis: int) -> tuple[Array, ...]:
    """The index that picks, from each line of `x` along `axis`, the elements at that line's `indices`."""
    positions = as_indices(operation, indices)
    if positions.ndim != x.ndim:
        raise ShapeError(
            f"{operation}: {describe(x)} and its indices {describe(positions)} must have the same "
            "number of axes. Add one with indices[..., None]."
        )
    return tuple(positions if i == axis else Array(layout.iota(x.shape, i)) for i in range(x.ndim))


def take_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    axis: int | None = -1,
    mode: str | None = None,
    fill_value: ArrayLike = None,
) -> Array:
    """For each line along `axis`, the elements at that line's `indices`.

    `mode` is as in `x.at[indices].get`. With a `fill_value`, it defaults to "fill".

    >>> take_along_axis([[5, 6], [7, 8]], [[1], [0]])
    Array([[6],
           [7]], dtype=int64)
    """
    value, axis = along_axis("take_along_axis", arr, axis)
    x, index = Array(value), along_axis_index("take_along_axis", value, indices, axis)
    if mode is None and fill_value is None:
        return getitem(x, index)
    return index_modes.read(
        "take_along_axis", x, bounded("take_along_axis", x, index, mode or "fill"), fill_value
    )


@names_its_errors
def select(condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0) -> Array:
    """For each element, the choice of the first condition that holds, or `default`.

    >>> select([[True, False, False], [True, True, False]], [1, 2], default=9)
    Array([1, 2, 9], dtype=int64)
    """
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ShapeError(f"select: there are {len(condlist)} conditions for {len(choicelist)} choices.")
    *choices, result = map(Array, promoted("select", *choicelist, default))
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = ew.where(condition, choice, result)
    return result


def delete(
    arr: ArrayLike,
    obj: Any,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: ArrayLike = None,
) -> Array:
    """`arr`, or its flattening, without the positions, slice or mask `obj` along `axis`.

    If `obj` is compiled or batched, and is more than one position, give the `size` of what remains.

    >>> delete([5, 6, 7], 1)
    Array([5, 7], dtype=int64)
    """
    value, axis = along_axis("delete", arr, axis)
    kept = Array(np.ones(value.shape[axis], bool))
    kept[list(obj) if isinstance(obj, tuple) else obj] = False
    given = None if isinstance(obj, slice) else as_array("delete", obj)
    is_single = given is not None and given.size == 1 and given.dtype.kind != "b"
    if size is not None:
        rows = select_true("delete", kept, size).take(Array(layout.move_axis(value, axis, 0)), fill_value)
        return owned(layout.move_axis(rows._value, 0, axis))
    places = select_true(
        "delete", kept, kept.size - 1 if is_single and devices.is_traced(kept._value) else None
    ).positions
    if given is None or is_single:
        return with_order(take(Array(value), places, axis), "A", arr)
    return (as_array("delete", arr) if value.ndim > 1 else Array(value))[(slice(None),) * axis + (places,)]


@names_its_errors
def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Array:
    """`arr`, or its flattening, with `values` put in before the positions or mask `obj` along `axis`.

    >>> insert([5, 6], 1, [0, 0])
    Array([5, 0, 0, 6], dtype=int64)
    """
    value, axis = along_axis("insert", arr, axis)
    new, size = assigned_value("insert", values, value.dtype), value.shape[axis]
    listed = list(range(size)[obj]) if isinstance(obj, slice) else obj
    if (given := as_array("insert", listed)).dtype.kind == "b" and given.ndim == 1:
        listed = nonzero_indices("insert", given)[0]
    places = convert(as_indices("insert", listed)._value, dtypes.INT64)
    if places.ndim > 1:
        raise ShapeError(f"insert: the positions {describe(places)} must be one number or a vector.")
    new = layout.reshape(new, (1,) * (value.ndim - new.ndim) + new.shape)
    if not places.shape:
        new = layout.move_axis(new, 0, axis)
    count = new.shape[axis] if places.size == 1 else places.size
    wanted = Array(places)
    problem = f"a position is out of bounds for an axis of size {size}."
    checks.require("insert", (abs(wanted) <= size)._value, problem, IndexError)
    # Each new element sorts just before the old one at its position.
    keys = layout.broadcast((2 * ew.where(wanted < 0, wanted + size, wanted))._value, (count,))
    ranks = concatenation.concat([2 * np.arange(size) + 1, keys], 0)
    sources = Array(argsort_p(ranks, axis=0, descending=False, count=ranks.size))
    new = broadcast_for_assignment(new, (*value.shape[:axis], count, *value.shape[axis + 1 :]))
    return with_order(take(Array(concatenation.concat([value, new], axis)), sources, axis), "A", arr)
