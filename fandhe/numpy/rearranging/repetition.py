"""`repeat`, `tile`, `roll` and `meshgrid`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import INT64
from fandhe.core.errors import DTypeError, ShapeError
from fandhe.core.spec import Value, describe
from fandhe.core.trace import Tracer
from fandhe.interpreters.affine import form_of
from fandhe.numpy import compaction, operands
from fandhe.numpy.arrays import creation, manipulation
from fandhe.numpy.index_items import is_unknown
from fandhe.numpy.indexing import selection
from fandhe.numpy.operands import Axes, as_array, as_integers, owned, value_of
from fandhe.numpy.ragged import sequences as ragged
from fandhe.numpy.ragged.elementwise import any_ragged
from fandhe.numpy.ragged.masks import Masked
from fandhe.primitives import checks, concatenation, cumulative, layout
from fandhe.primitives.elementwise import convert
from fandhe.primitives.indexing import cut
from fandhe.primitives.sort import search

__all__ = ["meshgrid", "repeat", "roll", "tile"]


def _repeat_to_size(value: Value, counts: Value, axis: int, size: int, fill_value: ArrayLike) -> Array:
    checks.require("repeat", counts >= 0, "the counts must not be negative.", ShapeError)
    rows, places = Array(layout.move_axis(value, axis, 0)), np.arange(operands.as_shape("repeat", [size])[0])
    ends = cumulative.cumsum_p(layout.broadcast(counts, (len(rows),)), axis=0)
    sources = Array(search(ends, places, right=True))
    valid = sources < len(rows)
    fill = rows[-1] if fill_value is None and len(rows) else fill_value
    found = compaction.Selection("repeat", sources * valid, valid._value).take(rows, fill)
    return owned(layout.move_axis(found._value, 0, axis))


def _repeat_ragged(x: Array, count: int, axis: int | None) -> Array:
    if count < 0:
        raise ShapeError(f"repeat: the counts must not be negative, but are {count}.")
    if (
        isinstance(x, Masked)
        and axis is not None
        and operands.normalize_axis("repeat", axis, x.ndim) != x._axis
    ):
        return Masked(repeat(x._data, count, axis), x._mask, x._axis)
    x, axis = ragged.along("repeat", x, axis)
    return selection.take(x, creation.arange(x.shape[axis] * count) // max(count, 1), axis)


def repeat(
    a: ArrayLike,
    repeats: ArrayLike,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: ArrayLike = None,
    total_repeat_length: int | None = None,
) -> Array:
    """`a`, or its flattening, with each element along `axis` repeated: equally often, or by its own count.

    If the counts are compiled or batched, give the `size` of the result, which JAX calls
    `total_repeat_length`. It is cut to that, or padded with `fill_value`, by default the last element. Counts
    with a bound, such as the sums of a mask, need no `size`, and give a result whose length is traced.

    >>> repeat([1, 2], [2, 1])
    Array([1, 1, 2], dtype=int64)
    """
    size = total_repeat_length if size is None else size
    if any_ragged(a) and isinstance(repeats, (int, np.integer)) and size is None:
        return _repeat_ragged(a, int(repeats), axis)
    value, axis = operands.along_axis("repeat", a, axis)
    counts = value_of("repeat", repeats)
    before, length, after = value.shape[:axis], value.shape[axis], value.shape[axis + 1 :]
    if counts.dtype.kind not in "biu" and counts.size:
        raise DTypeError(f"repeat: the counts must be integers, not {describe(counts)}.")
    if counts.shape not in ((), (1,), (length,)):
        raise ShapeError(
            f"repeat: axis {axis} of {describe(value)} needs one count, or {length}, not {describe(counts)}."
        )
    if size is not None:
        return _repeat_to_size(value, convert(counts, INT64), axis, size, fill_value)
    if is_unknown(counts) and math.isfinite(most := form_of(counts).highest()):
        counts = layout.broadcast(convert(counts, INT64), (length,))
        padded = _repeat_to_size(value, counts, axis, max(int(most), 0) * length, None)
        total: Array = Array(layout.sum_p(counts, axes=(0,), dtype=INT64))
        return padded[(*[slice(None)] * axis, slice(total))]
    counts = compaction.shaping_elements("repeat", counts)
    if (counts < 0).any():
        raise ShapeError(f"repeat: the counts must not be negative, but are {counts}.")
    if counts.size == 1:
        count = int(counts.item())
        repeated = layout.broadcast(
            layout.reshape(value, (*before, length, 1, *after)), (*before, length, count, *after)
        )
        return owned(layout.reshape(repeated, (*before, length * count, *after)))
    sources = np.repeat(np.arange(length, dtype=np.int64), counts.astype(np.int64))
    return selection.take(Array(value), sources, axis)


def tile(A: ArrayLike, reps: Any) -> Array:
    """Copies of `A` laid side by side, `reps` along each axis.

    >>> tile([1, 2], 2)
    Array([1, 2, 1, 2], dtype=int64)
    """
    value, counts = value_of("tile", A), operands.as_shape("tile", reps)
    rank = max(value.ndim, len(counts))
    pairs = list(zip(*((1,) * (rank - len(sizes)) + sizes for sizes in (counts, value.shape)), strict=True))
    spaced = layout.reshape(value, tuple(n for _, size in pairs for n in (1, size)))
    repeated = layout.broadcast(spaced, tuple(n for pair in pairs for n in pair))
    return owned(layout.reshape(repeated, tuple(map(math.prod, pairs))))


def _shifts(shift: Any) -> list[Any]:
    """Each is an int, or an array if it is traced."""
    if not any(map(_is_traced, shift if isinstance(shift, (list, tuple)) else [shift])):
        return list(as_integers("roll", shift))
    value = value_of("roll", shift)
    if value.dtype.kind not in "iu" or value.ndim > 1:
        raise DTypeError(f"roll: shift must be one integer or several, not {describe(value)}.")
    return list(Array(layout.reshape(convert(value, INT64), (value.size,))))


def _is_traced(x: Any) -> bool:
    return isinstance(x, Array) and isinstance(x._value, Tracer)


def roll(a: ArrayLike, shift: Any, axis: Axes = None) -> Array:
    """`a` with its elements moved `shift` places along `axis`, or as if flat, wrapping round at the end.

    `shift` may be traced.

    >>> roll([1, 2, 3], 1)
    Array([3, 1, 2], dtype=int64)
    """
    value = value_of("roll", a)
    shape, shifts = value.shape, _shifts(shift)
    axes = (0,) if axis is None else as_integers("roll", axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ShapeError(f"roll: shift {shift} and axis {axis} differ in length.")
    if axis is None:
        value = layout.reshape(value, (value.size,))
    for i, each in np.broadcast(np.arange(len(shifts)), np.array(axes, object)):
        each = operands.normalize_axis("roll", each, value.ndim)
        step, positions = shifts[i], range(value.shape[each])
        if positions and isinstance(step, Array):
            sources = (np.arange(len(positions)) - step % len(positions)) % len(positions)
            value = selection.take(Array(value), sources, each)._value
        elif positions and (split := -step % len(positions)):
            halves = [cut(value, each, positions[split:]), cut(value, each, positions[:split])]
            value = concatenation.concat(halves, each)
    return owned(layout.reshape(value, shape))


def meshgrid(
    *arrays: ArrayLike, indexing: str = "xy", sparse: bool = False, copy: bool = True
) -> tuple[Array, ...]:
    """Coordinate arrays from coordinate vectors. With "xy" the first two axes are exchanged, as in a plot.

    >>> meshgrid([1, 2, 3], [4, 5])[0]
    Array([[1, 2, 3],
           [1, 2, 3]], dtype=int64)
    """
    operands.check_choice("meshgrid", "indexing", indexing, ("xy", "ij"))
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    lines = [
        manipulation.reshape(x, [x.size if i == axis else 1 for i in range(len(axes))])
        for x, axis in zip((as_array("meshgrid", x) for x in arrays), axes, strict=True)
    ]
    grids = lines if sparse else manipulation.broadcast_arrays(*lines)
    return tuple(owned(x._value) if copy else x for x in grids)
