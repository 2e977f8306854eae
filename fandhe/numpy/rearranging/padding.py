"""`pad`, with its constant, edge, reflect, symmetric and wrap modes."""

from __future__ import annotations

from typing import Any

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from fandhe.core.spec import Value, describe
from fandhe.core.trace import concrete
from fandhe.numpy.operands import check_choice, from_sequence, normalize_axis, owned, value_of
from fandhe.primitives import concatenation, indexing, layout

__all__ = ["pad"]

_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def _pairs(name: str, given: Value, x: Value) -> Value:
    """An option as a (before, after) pair for each axis of `x`."""
    if given.shape not in ((), (1,), (2,), (1, 1), (1, 2), (x.ndim, 1), (x.ndim, 2)):
        raise ShapeError(
            f"pad: {name} of shape {given.shape} does not fit {describe(x)}. "
            "Give one number, one (before, after) pair, or a pair for each axis."
        )
    return layout.broadcast(given, (x.ndim, 2)) if x.ndim else given


def _widths(pad_width: Any, x: Value) -> list[list[int]]:
    if isinstance(pad_width, dict):
        named = {normalize_axis("pad", axis, x.ndim): width for axis, width in pad_width.items()}
        each = [named.get(axis, 0) for axis in range(x.ndim)]
        pad_width = [width if np.ndim(width) else (width, width) for width in each]
    widths = concrete(value_of("pad", pad_width), "pad's pad_width")
    if widths.size and widths.dtype.kind not in "iu":
        raise DTypeError(f"pad: pad_width must hold integers, not {describe(widths)}.")
    if (widths < 0).any():
        raise ArgumentError(f"pad: pad_width {widths.tolist()} has a negative entry. Slice to crop.")
    return _pairs("pad_width", widths, x).tolist() if x.ndim else []


def _padding_slices(x: Value, axis: int, mode: str, places: range, odd: bool) -> list[Value]:
    """Slices of `x` that fill `places`, which lie outside it. Slices fuse better than a gather."""
    size = x.shape[axis]
    if not size:
        raise ShapeError(f'pad: axis {axis} of {describe(x)} is empty. Only mode="constant" can extend it.')
    if mode == "edge" or size == 1:
        end = 0 if places.start < 0 else size - 1
        return [_repeated(indexing.cut(x, axis, range(end, end + 1)), x, axis, len(places))]
    run = size - 1 if mode == "reflect" else size
    parts = []
    for period in range(places.start // run, (places.stop - 1) // run + 1):
        source = range(size)[:: -1 if period % 2 and mode != "wrap" else 1][:run]
        part = indexing.cut(x, axis, source[max(places.start - period * run, 0) : places.stop - period * run])
        parts.append(_odd_reflection(part, x, axis, period) if odd else part)
    return parts


def _odd_reflection(part: Value, x: Value, axis: int, period: int) -> Value:
    """`part` after `period` reflections through the end points of `x`. Two reflections make a shift."""
    first, last = (Array(indexing.cut(x, axis, range(i, i + 1))) for i in (0, x.shape[axis] - 1))
    near, far = (last, first) if period > 0 else (first, last)
    out = 2 * near - Array(part) if period % 2 else Array(part)
    return (out + abs(period) // 2 * 2 * (near - far) if abs(period) > 1 else out)._value


def _repeated(fill: Value, x: Value, axis: int, count: int) -> Value:
    return layout.broadcast(fill, (*x.shape[:axis], count, *x.shape[axis + 1 :]))


def pad(
    array: ArrayLike,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: ArrayLike = None,
    reflect_type: str = "even",
) -> Array:
    """`array` with `pad_width` elements added before and after it on each axis.

    `mode` is "constant" (with `constant_values`, by default 0), "edge", "reflect", "symmetric" or "wrap".
    With `reflect_type="odd"`, "reflect" and "symmetric" also mirror the values about the edge value.

    >>> pad([1, 2, 3], (2, 1), mode="reflect")
    Array([3, 2, 1, 2, 3, 2], dtype=int64)
    """
    x = value_of("pad", array)
    if mode not in _MODES:
        raise UnsupportedError(f"pad: there is no mode {mode!r}. Use one of {', '.join(_MODES)}.")
    if constant_values is not None and mode != "constant":
        raise ArgumentError(f'pad: constant_values needs mode="constant", not {mode!r}.')
    check_choice("pad", "reflect_type", reflect_type, ("even", "odd"))
    if (odd := reflect_type == "odd") and mode not in ("reflect", "symmetric"):
        raise ArgumentError(f'pad: reflect_type needs mode="reflect" or "symmetric", not {mode!r}.')
    fills = from_sequence("pad", 0 if constant_values is None else constant_values, x.dtype)
    if fills.shape:
        fills = _pairs("constant_values", fills, x)
    for axis, (before, after) in enumerate(_widths(pad_width, x)):
        sides: list[list[Value]] = [[], []]
        for side, places in enumerate((range(-before, 0), range(x.shape[axis], x.shape[axis] + after))):
            if places and mode == "constant":
                fill = indexing.slice_p(fills, window=(axis, side)) if fills.shape else fills
                sides[side] = [_repeated(fill, x, axis, len(places))]
            elif places:
                sides[side] = _padding_slices(x, axis, mode, places, odd)
        if before or after:
            x = concatenation.concat([*sides[0], x, *sides[1]], axis)
    return owned(x)
