"""`repeat`, `tile`, `roll` and `meshgrid`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import DTypeError, ShapeError
from fandhe.core.spec import describe
from fandhe.core.trace import concrete
from fandhe.numpy.arrays import manipulation
from fandhe.numpy.indexing import selection
from fandhe.numpy.operands import (
    Axes,
    along_axis,
    as_array,
    as_integers,
    as_shape,
    check_choice,
    normalize_axis,
    owned,
    value_of,
)
from fandhe.primitives import concatenation, layout
from fandhe.primitives.indexing import cut

__all__ = ["meshgrid", "repeat", "roll", "tile"]


def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Array:
    """`a`, or its flattening, with each element along `axis` repeated: equally often, or by its own count.

    >>> repeat([1, 2], [2, 1])
    Array([1, 1, 2], dtype=int64)
    """
    value, axis = along_axis("repeat", a, axis)
    counts = concrete(
        value_of("repeat", repeats), "repeat, whose counts set its shape,", piecewise_constant=True
    )
    before, size, after = value.shape[:axis], value.shape[axis], value.shape[axis + 1 :]
    if counts.dtype.kind not in "biu" and counts.size:
        raise DTypeError(f"repeat: the counts must be integers, not {describe(counts)}.")
    if counts.shape not in ((), (1,), (size,)) or (counts < 0).any():
        raise ShapeError(
            f"repeat: axis {axis} of {describe(value)} needs one count, or {size}, none of them negative, "
            f"not {counts}."
        )
    if counts.size == 1:
        count = int(counts.item())
        repeated = layout.broadcast(
            layout.reshape(value, (*before, size, 1, *after)), (*before, size, count, *after)
        )
        return owned(layout.reshape(repeated, (*before, size * count, *after)))
    sources = np.repeat(np.arange(size, dtype=np.int64), counts.astype(np.int64))
    return selection.take(Array(value), sources, axis)


def tile(A: ArrayLike, reps: Any) -> Array:
    """Copies of `A` laid side by side, `reps` along each axis.

    >>> tile([1, 2], 2)
    Array([1, 2, 1, 2], dtype=int64)
    """
    value, counts = value_of("tile", A), as_shape("tile", reps)
    rank = max(value.ndim, len(counts))
    pairs = list(zip(*((1,) * (rank - len(sizes)) + sizes for sizes in (counts, value.shape)), strict=True))
    spaced = layout.reshape(value, tuple(n for _, size in pairs for n in (1, size)))
    repeated = layout.broadcast(spaced, tuple(n for pair in pairs for n in pair))
    return owned(layout.reshape(repeated, tuple(map(math.prod, pairs))))


def roll(a: ArrayLike, shift: Any, axis: Axes = None) -> Array:
    """`a` with its elements moved `shift` places along `axis`, or as if flat, wrapping round at the end.

    >>> roll([1, 2, 3], 1)
    Array([3, 1, 2], dtype=int64)
    """
    value = value_of("roll", a)
    shape, shifts = value.shape, as_integers("roll", shift)
    axes = (0,) if axis is None else as_integers("roll", axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ShapeError(f"roll: shift {shift} and axis {axis} differ in length.")
    if axis is None:
        value = layout.reshape(value, (value.size,))
    for step, each in np.broadcast(np.array(shifts, object), np.array(axes, object)):
        each = normalize_axis("roll", each, value.ndim)
        positions = range(value.shape[each])
        if positions and (split := -step % len(positions)):
            value = concatenation.concat(
                [cut(value, each, positions[split:]), cut(value, each, positions[:split])], each
            )
    return owned(layout.reshape(value, shape))


def meshgrid(
    *arrays: ArrayLike, indexing: str = "xy", sparse: bool = False, copy: bool = True
) -> tuple[Array, ...]:
    """Coordinate arrays from coordinate vectors. With "xy" the first two axes are exchanged, as in a plot.

    >>> meshgrid([1, 2, 3], [4, 5])[0]
    Array([[1, 2, 3],
           [1, 2, 3]], dtype=int64)
    """
    check_choice("meshgrid", "indexing", indexing, ("xy", "ij"))
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    lines = [
        manipulation.reshape(x, [x.size if i == axis else 1 for i in range(len(axes))])
        for x, axis in zip((as_array("meshgrid", x) for x in arrays), axes, strict=True)
    ]
    grids = lines if sparse else manipulation.broadcast_arrays(*lines)
    return tuple(owned(x._value) if copy else x for x in grids)
