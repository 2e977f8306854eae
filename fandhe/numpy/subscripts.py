"""NumPy's indexing, for reading and for assignment."""

from __future__ import annotations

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
from fandhe.core.spec import Shape, Spec, Value, describe, spec_of
from fandhe.core.trace import Tracer, concrete
from fandhe.numpy import operands, views
from fandhe.numpy.memory_order import is_permuted, with_numpy_order
from fandhe.numpy.operands import cast, owned, value_of, working_dtype
from fandhe.primitives import indexing, layout
from fandhe.primitives.elementwise import add as add_p
from fandhe.primitives.elementwise import convert, where

_PLAIN_BOUNDS = {int, type(None)}


@dataclass(slots=True)
class Selection:
    """An index, resolved against a shape.

    `window` is taken first. If there are `indices`, `order` then brings their axes to the front, they
    are gathered, and `placement` moves the new axes to where NumPy puts them. Last, a reshape to `shape`
    inserts the axes that `None` asked for.
    """

    window: indexing.Window
    shape: Shape
    indices: tuple[Value, ...] = ()
    order: Shape = ()
    gathered: Shape = ()
    placement: Shape = ()
    unique: bool = True
    # Whether NumPy returns a view, as it does unless there is an index array or only integers.
    aliases: bool = True


def _normalize_item(item: Any) -> Any:
    """An item of an index as None, Ellipsis, a slice, an int, or a boolean or int64 value."""
    if item is None or item is Ellipsis or type(item) in (slice, int):
        return item
    if isinstance(item, (str, float)):
        raise IndexError(f"indexing: {item!r} is no index. Use integers, slices, None, ... or arrays.")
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


def _is_mask(entry: Any) -> bool:
    return hasattr(entry, "dtype") and entry.dtype.kind == "b"


def _items(index: Any) -> tuple[Any, ...]:
    if not isinstance(index, tuple):
        return (int(index) if isinstance(index, np.integer) else index,)
    return tuple([int(item) if isinstance(item, np.integer) else item for item in index])


def _normalize_index(index: Any) -> list[Any]:
    return list(map(_normalize_item, _items(index)))


def may_repeat(index: Any) -> bool:
    """Whether the index has an array of integers, and so might name one element twice."""
    return any(getattr(entry, "shape", ()) and not _is_mask(entry) for entry in _normalize_index(index))


def _axes_used(entry: Any) -> int:
    if entry is None or entry is Ellipsis:
        return 0
    return int(entry.ndim) if _is_mask(entry) else 1


def _check_mask(mask: Value, shape: Shape, axis: int) -> None:
    # The standard lets a mask have size 0 along any axis.
    if any(size not in (0, full) for size, full in zip(mask.shape, shape[axis:], strict=False)):
        raise IndexError(
            f"indexing: a mask of shape {mask.shape} does not fit an array of shape {shape} from axis {axis}."
        )


def _ellipsis_length(shape: Shape, entries: list[Any]) -> int:
    spare = len(shape) - sum(map(_axes_used, entries))
    if spare < 0:
        raise IndexError(f"indexing: too many indices, {len(shape) - spare}, for an array of shape {shape}.")
    if sum(entry is Ellipsis for entry in entries) > 1:
        raise IndexError("indexing: an index can have only one ellipsis (...).")
    return spare


def _positions(entry: slice, size: int) -> range:
    for bound in (entry.start, entry.stop, entry.step):
        if isinstance(bound, Array):
            concrete(bound._value, "A slice (for a fixed length n, index with start + xp.arange(n))")
    return range(size)[entry]


def select(shape: Shape, entries: list[Any]) -> Selection:
    spare = _ellipsis_length(shape, entries)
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
            window.append(positions := _positions(entry, shape[axis]))
            sizes.append(len(positions))
        else:
            places.append((place, len(sizes)))
            if type(entry) is int:
                if not -shape[axis] <= entry < shape[axis]:
                    raise IndexError(
                        f"index {entry} is out of bounds for axis {axis} with size {shape[axis]}"
                    )
                window.append(entry % shape[axis])
            elif _is_mask(entry):
                _check_mask(entry, shape, axis)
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
    return Selection(window, shape, tuple(indices), tuple(order), (*joint, *others), placement)


def _is_whole(window: indexing.Window, shape: Shape) -> bool:
    return window == tuple(map(range, shape))


def _lenses(selection: Selection, shape: Shape) -> list[Lens]:
    """The steps that bring the axes of the index arrays to the front."""
    lenses: list[Lens] = [] if _is_whole(selection.window, shape) else [views.Sliced(selection.window)]
    return [*lenses, views.Transposed(selection.order)] if selection.indices else lenses


def read(value: Value, selection: Selection) -> Value:
    if 0 in selection.shape:
        return np.zeros(selection.shape, value.dtype)
    for lens in _lenses(selection, value.shape):
        value = lens.get(value)
    if selection.indices:
        value = layout.reshape(indexing.gather_p(value, *selection.indices), selection.gathered)
        value = layout.transpose(value, selection.placement)
    return layout.reshape(value, selection.shape)


def _basic_window(shape: Shape, items: tuple[Any, ...]) -> indexing.Window | None:
    """The fast path for an index of Python integers and slices: its window, or None."""
    if len(items) > len(shape):
        return None
    whole = tuple(map(range, shape))
    window: list[int | range] = list(whole)
    for axis, item in enumerate(items):
        if type(item) is slice and {type(item.start), type(item.stop), type(item.step)} <= _PLAIN_BOUNDS:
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


def getitem(x: Array, index: Any) -> Array:
    if type(index) is int and type(x) is not View and len(shape := x.shape) == 1 and 0 <= index < shape[0]:
        return Array(indexing.slice_p(x._value, window=(index,)))
    items = _items(index)
    if element := views.element_of_root(x, items):
        return Array(indexing.slice_p(element[0]._value, window=element[1]))
    shape = x.shape
    if window := _basic_window(shape, items):
        return (view if type(x) is Permuted else View)(x, views.Sliced(window))
    entries = _normalize_index(index)
    selection = select(shape, entries)
    # NumPy copies for an index that is an array, even a 0-d one, but not for a scalar.
    if not selection.aliases or any(type(item) in (np.ndarray, View, Permuted) for item in items):
        result = owned(read(x._value, selection))
        # NumPy has the axes of the index arrays first in memory, wherever they are in the shape.
        if len(selection.shape) > 1 and (any(selection.placement[:1]) or is_permuted((x, *items))):
            result = with_numpy_order(result, operator.getitem, x, _layout_only_index(items, entries))
        return result
    lenses = _lenses(selection, shape)
    if selection.indices:
        lenses.append(views.DynamicIndex(tuple(map(snapshot, selection.indices))))
    result = x
    for step in lenses:
        result = view(result, step)
    if lenses and result.shape == selection.shape:
        return result
    return view(result, views.Reshaped(selection.shape))


# Scatters a part into the leading axes of a value: (value, part, indices, unique).
Scatter = Callable[[Value, Value, tuple[Value, ...], bool], Value]


def scatter_into(value: Value, selection: Selection, part: Value, scatter: Scatter) -> Value:
    """`value` after `scatter` of `part`, which has the shape of the selection, at its index arrays."""
    lenses, wholes = _lenses(selection, value.shape), []
    for lens in lenses:
        wholes.append(value)
        value = lens.get(value)
    part = layout.reshape(part, tuple(selection.gathered[axis] for axis in selection.placement))
    part = layout.transpose(part, layout.inverse_permutation(selection.placement))
    part = layout.reshape(part, indexing.gather_p.infer(value, *selection.indices).shape)
    value = scatter(value, part, selection.indices, selection.unique)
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
    masks = [place for place, entry in enumerate(entries) if _is_mask(entry)]
    if len(masks) != 1 or not isinstance(mask := entries[masks[0]], Tracer):
        return None
    others = [entry for entry in entries if entry is not mask]
    if not all(entry is Ellipsis or (type(entry) is slice and entry == slice(None)) for entry in others):
        return None
    spare = _ellipsis_length(target.shape, entries)
    axis = sum(spare if entry is Ellipsis else 1 for entry in entries[: masks[0]])
    _check_mask(mask, target.shape, axis)
    trailing = target.shape[axis + mask.ndim :]
    if any(size != 1 for size in part.shape[: max(part.ndim - len(trailing), 0)]):
        return None
    return layout.reshape(mask, mask.shape + (1,) * len(trailing))


def make_update(target: Spec, index: Any, part: ArrayLike, *, add: bool = False) -> Callable[[Value], Value]:
    """The edit that sets `index` of an array like `target` to `part`, or adds `part` there."""
    new, entries = assigned_value("assignment", part, target.dtype), _normalize_index(index)
    mask = _traced_mask(target, entries, new)
    if mask is not None:
        new = broadcast_for_assignment(new, target.shape)
        return lambda value: where(mask, add_p(value, new) if add else new, value)
    selection = select(target.shape, entries)
    new = broadcast_for_assignment(new, selection.shape)
    if 0 in selection.shape:
        return lambda value: value
    if selection.indices:

        def scatter(value: Value, part: Value, indices: tuple[Value, ...], unique: bool) -> Value:
            dtype = working_dtype(target.dtype) if add and not unique else target.dtype
            value, part = convert(value, dtype), convert(part, dtype)
            return convert(indexing.scatter_p(value, part, *indices, add=add, unique=unique), target.dtype)

        return lambda value: scatter_into(value, selection, new, scatter)
    new = layout.reshape(new, indexing.window_shape(selection.window))

    def write(value: Value) -> Value:
        # Taking the new value as it is would also take its device.
        if _is_whole(selection.window, target.shape) and device_of(new) == device_of(value):
            return add_p(value, new) if add else snapshot(new)
        return indexing.update_p(value, new, window=selection.window, add=add)

    return write


def setitem(x: Array, index: Any, part: ArrayLike, *, add: bool = False) -> None:
    element = views.element_of_root(x, _items(index))
    if element is None:
        x._edit(make_update(spec_of(x), index, part, add=add))
        return
    root, place = element
    new = broadcast_for_assignment(assigned_value("assignment", part, root.dtype), ())
    if isinstance(x, View):
        # The view's own value may pin the buffer, which would stop the write from happening in place.
        x._cached, x._version = None, -1
    root._edit(lambda value: indexing.update_p(value, new, window=place, add=add))


def concrete_mask(operation: str, x: ArrayLike) -> Value:
    """Which elements are nonzero, for an operation whose shape depends on that."""
    return concrete(convert(value_of(operation, x), dtypes.BOOL), f"{operation}, whose shape varies,")


def nonzero_indices(operation: str, x: ArrayLike) -> tuple[Array, ...]:
    """For each axis, the positions of the nonzero elements."""
    array = operands.as_array(operation, x)
    if not array.shape:
        raise ShapeError(f"{operation}: a 0-d array has no positions. Use xp.atleast_1d first.")
    return tuple(placed_like(array, each) for each in np.nonzero(concrete_mask(operation, array)))
