"""NumPy's indexing, for reading and for assignment."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike, Lens, Permuted, View, view
from fandhe.core.devices import device_of, is_traced
from fandhe.core.errors import DTypeError, ShapeError
from fandhe.core.ownership import snapshot
from fandhe.core.placement import placed_like
from fandhe.core.precision import in_double
from fandhe.core.ragged import Ragged
from fandhe.core.settings import settings
from fandhe.core.spec import Shape, Spec, Value, describe, spec_of
from fandhe.core.tape import TapeTracer
from fandhe.core.trace import Tracer, concrete
from fandhe.numpy import operands, views
from fandhe.numpy.index_items import (
    PLAIN_BOUNDS,
    axes_used,
    check_mask,
    ellipsis_length,
    has_traced_slice,
    is_array,
    is_mask,
    items_of,
    normalize_index,
    normalize_item,
    spelled_out,
)
from fandhe.numpy.memory_order import is_permuted, with_numpy_order, with_ufunc_order
from fandhe.numpy.operands import cast, owned, value_of, working_dtype
from fandhe.numpy.ragged import subscripts as ragged
from fandhe.numpy.ragged.arrays import Lazy
from fandhe.numpy.ragged.elementwise import RAGGED, any_ragged, elementwise
from fandhe.numpy.regions import Place, Region, is_recorded_view
from fandhe.primitives import indexing, layout, windows
from fandhe.primitives.elementwise import add as add_p
from fandhe.primitives.elementwise import convert, where


@dataclass(slots=True)
class Selection:
    """An index, resolved against a shape.

    `window` is taken first. If there are `indices`, `order` then brings their `axes` to the front, they
    are gathered, and `placement` moves the new axes to where NumPy puts them. Last, a reshape to `shape`
    inserts the axes that `None` asked for.
    """

    window: indexing.Window
    shape: Shape
    indices: tuple[Value, ...] = ()
    axes: Shape = ()
    order: Shape = ()
    gathered: Shape = ()
    placement: Shape = ()
    unique: bool = True
    # Whether NumPy returns a view, as it does unless there is an index array or only integers.
    aliases: bool = True


def may_repeat(index: Any) -> bool:
    """Whether the index has an array of integers, and so might name one element twice."""
    return any(is_array(entry) and not is_mask(entry) for entry in normalize_index(index))


def _takes_region(x: Array, entries: list[Any]) -> bool:
    """Whether the index is basic, and either it or the view that it is applied to is traced."""
    if any(map(is_array, entries)):
        return False
    return (
        any(isinstance(each, Tracer) for each in entries) or has_traced_slice(entries) or is_recorded_view(x)
    )


def _slices_first(
    x: Array, items: tuple[Any, ...], entries: list[Any], clips: bool
) -> tuple[Array, tuple[Any, ...]]:
    """The view of `x` that the slices of an index pick, and the index that is left to apply to it."""
    basic: list[Any] = []
    for item, entry in zip(items, entries, strict=True):
        basic += [item] if type(item) is slice or item is Ellipsis else [slice(None)] * axes_used(entry)
    return getitem(x, tuple(basic), clips=clips), tuple(
        slice(None) if type(item) is slice else item for item in items
    )


def select(shape: Shape, entries: list[Any]) -> Selection:
    spare = ellipsis_length(len(shape), entries)
    window: list[int | range] = []
    sizes: list[int] = []  # of the result's axes that do not come from index arrays
    arrays: dict[int, Value] = {}  # by axis of the array
    index_shapes: list[Shape] = []
    places: list[tuple[int, int]] = []  # of integers and arrays: in the index, and among `sizes`
    unchecked: list[int] = []
    unique = True
    for place, entry in enumerate(entries):
        axis = len(window)
        if entry is None:
            sizes.append(1)
        elif entry is Ellipsis:
            window += map(range, shape[axis : axis + spare])
            sizes += shape[axis : axis + spare]
        elif type(entry) is slice:
            window.append(positions := range(shape[axis])[entry])
            sizes.append(len(positions))
        else:
            places.append((place, len(sizes)))
            if type(entry) is int:
                if not -shape[axis] <= entry < shape[axis]:
                    raise IndexError(
                        f"index {entry} is out of bounds for axis {axis} with size {shape[axis]}"
                    )
                window.append(entry % shape[axis])
            elif is_mask(entry):
                check_mask(entry, shape, axis)
                mask = concrete(entry, "A boolean index")
                arrays.update(enumerate(np.nonzero(mask) if mask.shape else (), axis))
                index_shapes.append((int(np.count_nonzero(mask)),))
                window += map(range, mask.shape)
            else:
                unchecked.append(axis)
                arrays[axis] = entry
                index_shapes.append(entry.shape)
                window.append(range(shape[axis]))
                unique = unique and not entry.shape
    sizes += shape[len(window) :]
    window += map(range, shape[len(window) :])
    aliases = not any(index_shapes) and (bool(sizes) or any(entry is Ellipsis for entry in entries))
    if not index_shapes:
        return Selection(tuple(window), tuple(sizes), aliases=aliases)
    if not any(0 in each for each in index_shapes):
        arrays |= {axis: indexing.check_index(arrays[axis], shape[axis], axis) for axis in unchecked}
    adjacent = places[-1][0] - places[0][0] == len(places) - 1
    start = places[0][1] if adjacent else 0
    selection = _advanced_selection(tuple(window), sizes, start, arrays, index_shapes)
    selection.unique, selection.aliases = unique, aliases
    return selection


def _advanced_selection(
    window: indexing.Window, sizes: list[int], start: int, arrays: dict[int, Value], shapes: list[Shape]
) -> Selection:
    """The selection whose index arrays put their axes at `start` among `sizes`."""
    try:
        joint = layout.broadcast_shapes("indexing", *shapes)
    except ShapeError as error:
        raise IndexError(str(error)) from None
    shape = (*sizes[:start], *joint, *sizes[start:])
    if not arrays or 0 in joint:
        return Selection((range(0),) * len(window) if 0 in joint else window, shape)
    kept = [axis for axis, entry in enumerate(window) if type(entry) is range]
    order = sorted(range(len(kept)), key=lambda i: kept[i] not in arrays)
    # Axes of size 1 make no difference to the order of elements, so they are left to the last reshape.
    others = [size for size in sizes if size != 1]
    before, rank = sum(size != 1 for size in sizes[:start]), len(joint)
    placement = (*range(rank, rank + before), *range(rank), *range(rank + before, rank + len(others)))
    indices = [layout.reshape(index, (1,) * (rank - index.ndim) + index.shape) for index in arrays.values()]
    return Selection(window, shape, tuple(indices), tuple(arrays), tuple(order), (*joint, *others), placement)


def _is_whole(window: indexing.Window, shape: Shape) -> bool:
    return window == tuple(map(range, shape))


def _lenses(selection: Selection, shape: Shape) -> list[Lens]:
    """The steps that bring the axes of the index arrays to the front."""
    lenses: list[Lens] = [] if _is_whole(selection.window, shape) else [views.Sliced(selection.window)]
    return [*lenses, views.Transposed(selection.order)] if selection.indices else lenses


def _as_window(value: Value, selection: Selection) -> dict[str, Any] | None:
    """The parameters that reach a small part with no view of the whole, if this may be a loop's body."""
    if (
        TapeTracer not in map(type, (value, *selection.indices))
        or 4 * math.prod(selection.shape) > value.size
    ):
        return None
    axes = selection.axes
    if axes == tuple(range(len(axes))) and _is_whole(selection.window, value.shape):
        return None
    return {
        "window": tuple(0 if i in axes else entry for i, entry in enumerate(selection.window)),
        "axes": axes,
    }


def read(value: Value, selection: Selection) -> Value:
    if 0 in selection.shape:
        return np.zeros(selection.shape, value.dtype)
    if selection.indices and (params := _as_window(value, selection)):
        value = windows.gather_window_p(value, *selection.indices, shape=value.shape, **params)
    else:
        for lens in _lenses(selection, value.shape):
            value = lens.get(value)
        if selection.indices:
            value = indexing.gather_p(value, *selection.indices)
    if selection.indices:
        value = layout.transpose(layout.reshape(value, selection.gathered), selection.placement)
    return layout.reshape(value, selection.shape)


def _basic_window(shape: Shape, items: tuple[Any, ...]) -> indexing.Window | None:
    """The fast path for an index of Python integers and slices: its window, or None."""
    if len(items) > len(shape):
        return None
    whole = tuple(map(range, shape))
    window: list[int | range] = list(whole)
    for axis, item in enumerate(items):
        if type(item) is slice and {type(item.start), type(item.stop), type(item.step)} <= PLAIN_BOUNDS:
            window[axis] = whole[axis][item]
        elif type(item) is int and -shape[axis] <= item < shape[axis]:
            window[axis] = item % shape[axis]
        else:
            return None
    return tuple(window) if range in map(type, window) and tuple(window) != whole else None


def _layout_only_index(items: tuple[Any, ...], entries: list[Any]) -> tuple[Any, ...]:
    """An index that gives a result of the same layout, and fits an array of any size."""
    plain = (0 if type(e) is int else Array(e) if hasattr(e, "shape") else e for e in entries)
    return tuple(i if is_permuted(i) else e for i, e in zip(items, plain, strict=True))


def _complex_array(x: Array) -> tuple[Array, Lens | None]:
    """If `x` is the real or imaginary part of an array on a tape, that and the lens. Otherwise `x`.

    In a loop, taking the part of only the elements that are indexed saves a pass over the others.
    """
    if not (isinstance(x, View) and x._path and type(x._root._value) is TapeTracer):
        return x, None
    *lenses, last = x._lenses()
    whole = functools.reduce(View, lenses, x._root) if isinstance(last, views.ComplexPart) else x
    return (whole, last) if whole is not x and whole.dtype.kind == "c" else (x, None)


def getitem(x: Array, index: Any, *, clips: bool = False) -> Array:
    """`x[index]`. See `Region.indexed` for `clips`."""
    if type(index) is int and type(x) is Array and len(shape := x.shape) == 1 and 0 <= index < shape[0]:
        return Array(indexing.slice_p(x._value, window=(index,)))
    if type(x) in RAGGED:
        return ragged.get(x, normalize_index(index))
    items = items_of(index)
    if element := views.element_of_root(x, items):
        return Array(indexing.slice_p(element[0]._value, window=element[1]))
    shape = x.shape
    if (type(x) is Array or not is_recorded_view(x)) and (window := _basic_window(shape, items)):
        return (view if type(x) is Permuted else View)(x, views.Sliced(window))
    entries = normalize_index(index)
    # NumPy copies for an index that is an array, even a 0-d one, but not for a scalar.
    copies = any(type(item) in (np.ndarray, View, Permuted) for item in items)
    if _takes_region(x, entries):
        place = Place.of(x).indexed(spelled_out(len(shape), entries), clips)
        if place.region.is_ragged:
            return Lazy(*place).copy() if copies else Lazy(*place)
        result = place.view(type(x) is Permuted)
        if not copies and (place.region.axes or any(entry is Ellipsis for entry in entries)):
            return result
        return with_ufunc_order(owned(result._value), result)
    if ragged.is_ragged_index(entries):
        return ragged.get(x, entries)
    if has_traced_slice(entries):
        return getitem(*_slices_first(x, items, entries, clips))
    selection = select(shape, entries)
    if not selection.aliases or copies:
        whole, lens = _complex_array(x)
        value = read(whole._value, selection)
        result = owned(lens.get(value) if lens else value)
        # NumPy has the axes of the index arrays first in memory, wherever they are in the shape.
        if len(selection.shape) > 1 and (any(selection.placement[:1]) or is_permuted((x, *items))):
            result = with_numpy_order(result, operator.getitem, x, _layout_only_index(items, entries))
        return result
    lenses = _lenses(selection, shape)
    result = view(x, lenses[0]) if lenses else x
    if lenses and result.shape == selection.shape:
        return result
    return view(result, views.Reshaped(selection.shape))


def _scatter(value: Value, selection: Selection, part: Value, add: bool) -> Value:
    """`value` with `part`, which has the shape of the selection, set or added at its index arrays."""
    params, indices, dtype = _as_window(value, selection), selection.indices, value.dtype
    lenses, wholes = [] if params else _lenses(selection, value.shape), []
    for lens in lenses:
        wholes.append(value)
        value = lens.get(value)
    scatter = windows.scatter_window_p if params else indexing.scatter_p
    rest = indexing.window_shape(params["window"]) if params else value.shape[len(indices) :]
    part = layout.reshape(part, tuple(selection.gathered[axis] for axis in selection.placement))
    part = layout.transpose(part, layout.inverse_permutation(selection.placement))
    part = layout.reshape(part, (*indexing.index_shape(indices), *rest))
    wide = working_dtype(dtype) if add and not selection.unique else dtype
    value, part = convert(value, wide), convert(part, wide)
    value = convert(scatter(value, part, *indices, add=add, unique=selection.unique, **params or {}), dtype)
    for lens in reversed(lenses):
        value = lens.put(wholes.pop(), value)
    return value


def broadcast_for_assignment(part: Value, shape: Shape) -> Value:
    """The right-hand side of an assignment, broadcast to the shape of its target."""
    extra = max(part.ndim - len(shape), 0)
    if all(size == 1 for size in part.shape[:extra]):
        part = layout.reshape(part, part.shape[extra:])
    if part.shape != shape:
        try:
            layout.broadcast_p.infer(spec_of(part), shape=shape)
        except ShapeError:
            raise ShapeError(
                f"assignment: {describe(part)} does not fit a place of shape {shape}. "
                "It must have that shape, or broadcast to it."
            ) from None
    return layout.broadcast(part, shape)


def assigned_value(operation: str, part: ArrayLike, dtype: dtypes.DType) -> Value:
    """`part` in the dtype of the array that it goes into."""
    if not isinstance(part, Array) and not operands.holds_arrays(part) and not isinstance(part, np.generic):
        return operands.from_sequence(operation, part, dtype)
    if settings.single:
        with in_double():  # Straight to the array's dtype.
            return assigned_value(operation, part, dtype)
    part = operands.as_operand(operation, part)
    if part.dtype != dtype:
        drops_imaginary = part.dtype.kind == "c" and dtype.kind not in "bc"
        rounds = dtypes.is_inexact(part.dtype) and not dtypes.is_inexact(dtype)
        if drops_imaginary or (rounds and is_traced(part._value)):
            lost = "imaginary part" if drops_imaginary else "fraction and its derivative"
            raise DTypeError(
                f"{operation}: {describe(part)} would lose its {lost} in an array of {dtype}. Make the array "
                f"with dtype=xp.{part.dtype}, or convert the value yourself."
            )
    return cast(operation, part, dtype)


def _traced_mask(target: Spec, entries: list[Any], part: Value) -> Value | None:
    """The mask, shaped for `where`, if the index is one traced mask and `part` does not vary along it."""
    masks = [place for place, entry in enumerate(entries) if is_mask(entry)]
    if len(masks) != 1 or not isinstance(mask := entries[masks[0]], Tracer):
        return None
    others = [entry for entry in entries if entry is not mask]
    if not all(entry is Ellipsis or (type(entry) is slice and entry == slice(None)) for entry in others):
        return None
    spare = ellipsis_length(target.ndim, entries)
    axis = sum(spare if entry is Ellipsis else 1 for entry in entries[: masks[0]])
    check_mask(mask, target.shape, axis)
    trailing = target.shape[axis + mask.ndim :]
    if any(size != 1 for size in part.shape[: max(part.ndim - len(trailing), 0)]):
        return None
    return layout.reshape(mask, mask.shape + (1,) * len(trailing))


def _update(target: Spec, entries: list[Any], new: Value, add: bool) -> Callable[[Value], Value]:
    """The edit that sets an index of an array like `target` to `new`, or adds `new` there."""
    mask = _traced_mask(target, entries, new)
    if mask is not None:
        new = broadcast_for_assignment(new, target.shape)
        return lambda value: where(mask, add_p(value, new) if add else new, value)
    selection = select(target.shape, entries)
    new = broadcast_for_assignment(new, selection.shape)
    if 0 in selection.shape:
        return lambda value: value
    if selection.indices:
        return lambda value: _scatter(value, selection, new, add)
    new = layout.reshape(new, indexing.window_shape(selection.window))

    def write(value: Value) -> Value:
        # Taking the new value as it is would also take its device.
        if _is_whole(selection.window, target.shape) and device_of(new) == device_of(value):
            return add_p(value, new) if add else snapshot(new)
        return indexing.update_p(value, new, window=selection.window, add=add)

    return write


def setitem(x: Array, index: Any, part: ArrayLike, *, add: bool = False, clips: bool = False) -> None:
    items = items_of(index)
    if type(x) in RAGGED or type(part) in RAGGED:
        _set_ragged(x, normalize_index(index), part, add)
    elif element := views.element_of_root(x, items):
        root, place = element
        new = broadcast_for_assignment(assigned_value("assignment", part, root.dtype), ())
        _release(x)
        root._edit(lambda value: indexing.update_p(value, new, window=place, add=add))
    elif _takes_region(x, entries := list(map(normalize_item, items))):
        _set_region(x, Place.of(x).indexed(spelled_out(x.ndim, entries), clips), part, add)
    elif any_ragged(*entries):
        _set_ragged(x, entries, part, add)
    elif has_traced_slice(entries):
        setitem(*_slices_first(x, items, entries, clips), part, add=add)
    else:
        new = assigned_value("assignment", part, x.dtype)
        if ragged.is_ragged_index(entries) and _traced_mask(spec_of(x), entries, new) is None:
            ragged.put(x, entries, Array(new), add)
            return
        is_listed = any(map(is_array, entries)) and not any(map(is_mask, entries))
        whole, lens = _complex_array(x) if is_listed else (x, None)
        if lens is not None:
            old = read(whole._value, select(x.shape, entries))
            other = layout.full(old.shape, complex(-0.0, -0.0), old.dtype) if add else old
            new = lens.put(other, broadcast_for_assignment(new, old.shape))
        whole._edit(_update(spec_of(whole), entries, new, add))


def _release(x: Array) -> None:
    """A view's own value may pin the buffer, which would stop a write from happening in place."""
    if isinstance(x, View):
        x._cached, x._version = None, -1


def _set_ragged(x: Array, entries: list[Any], part: ArrayLike, add: bool) -> None:
    def converted(each: ArrayLike) -> Array:
        return Array(assigned_value("assignment", each, x.dtype))

    if not isinstance(part, Ragged):
        part = converted(part)
    elif part.dtype != x.dtype:
        part = elementwise("assignment", converted, part)
    ragged.put(x, entries, part, add)


def _set_region(x: Array, place: Place, part: ArrayLike, add: bool) -> None:
    if place.region.is_ragged:
        return _set_ragged(Lazy(*place), [], part, add)
    # `x[i] += y` ends by assigning the view that it has changed to itself.
    is_itself = isinstance(part, View) and not place.parts and Place.of(part).equals(place)
    if add or not (is_itself and views.is_writeable(x)):
        new = broadcast_for_assignment(assigned_value("assignment", part, x.dtype), place.region.shape)
        _release(x)
        place.write(new, add)


def updated(x: Array, index: Any, part: ArrayLike, *, add: bool = False) -> Array:
    """A copy of `x`, with `part` set or added at `index`."""
    entries, copy = normalize_index(index), x.copy() if isinstance(x, Ragged) else Array(x._value)
    if has_traced_slice(entries) or any_ragged(x, part) or ragged.is_ragged_index(entries):
        setitem(copy, index, part, add=add)
        return copy if isinstance(copy, Ragged) else owned(copy._value)
    new = assigned_value("assignment", part, x.dtype)
    if not _takes_region(copy, entries):
        return owned(_update(spec_of(x), entries, new, add)(x._value))
    region = Region.whole(x.shape).indexed(spelled_out(x.ndim, entries))
    return owned(region.put(x._value, broadcast_for_assignment(new, region.shape), add))


def concrete_mask(operation: str, x: ArrayLike) -> Value:
    """Which elements are nonzero, for an operation whose shape depends on that."""
    return concrete(convert(value_of(operation, x), dtypes.BOOL), f"{operation}, whose shape varies,")


def nonzero_indices(operation: str, x: ArrayLike) -> tuple[Array, ...]:
    """For each axis, the positions of the nonzero elements."""
    array = operands.as_array(operation, x)
    if not array.shape:
        raise ShapeError(f"{operation}: a 0-d array has no positions. Use xp.atleast_1d first.")
    return tuple(placed_like(array, each) for each in np.nonzero(concrete_mask(operation, array)))
