"""`pad`, with all of NumPy's modes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.spec import Value, describe
from fandhe.core.trace import concrete
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arithmetic import linspace, reductions
from fandhe.numpy.arrays import manipulation
from fandhe.numpy.indexing import sorting
from fandhe.numpy.operands import check_choice, from_sequence, normalize_axis, owned, value_of
from fandhe.primitives import concatenation, indexing, layout
from fandhe.primitives.elementwise import convert

__all__ = ["pad"]

_STATISTICS = ("maximum", "mean", "median", "minimum")
_MODES = ("constant", "edge", "empty", "linear_ramp", "reflect", "symmetric", "wrap", *_STATISTICS)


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


def _statistic(x: Value, axis: int, mode: str, length: int, *, at_end: bool) -> Value:
    """The statistic of the `length` elements at one end of each line."""
    part = Array(indexing.cut(x, axis, range(x.shape[axis])[:: -1 if at_end else 1][:length]))
    if mode in ("maximum", "minimum"):
        return (reductions.max if mode == "maximum" else reductions.min)(part, axis, keepdims=True)._value
    if mode == "median" and (count := part.shape[axis]):
        middle = indexing.cut(sorting.sort(part, axis)._value, axis, range((count - 1) // 2, count // 2 + 1))
        part = ew.where(reductions.any(ew.isnan(part), axis, keepdims=True), math.nan, Array(middle))
    mean = reductions.mean(part, axis, keepdims=True)
    return convert((mean if dtypes.is_inexact(x.dtype) else ew.round(mean))._value, x.dtype)


def _ramp(x: Value, axis: int, end: Array, count: int, *, at_end: bool) -> Value:
    edge = Array(indexing.cut(x, axis, x.shape[axis] - 1 if at_end else 0))
    ramp = linspace.linspace(end, edge, count, endpoint=False, dtype=x.dtype, axis=axis)._value
    return indexing.cut(ramp, axis, range(count)[::-1]) if at_end else ramp


def _pad_by_function(
    x: Value, pad_width: Any, function: Callable[..., Any], options: dict[str, Any]
) -> Array:
    padded = pad(Array(x), pad_width)
    for axis, widths in enumerate(_widths(pad_width, x)):
        lines = manipulation.moveaxis(padded, axis, -1)
        for place in np.ndindex(lines.shape[:-1]):
            function(lines[(*place, ...)], tuple(widths), axis, options)
    return padded


def pad(
    array: ArrayLike,
    pad_width: Any,
    mode: str | Callable[..., Any] = "constant",
    *,
    constant_values: ArrayLike = None,
    end_values: ArrayLike = None,
    stat_length: Any = None,
    reflect_type: str = "even",
    **kwargs: Any,
) -> Array:
    """`array` with `pad_width` elements added before and after it on each axis.

    `mode` is "constant" (with `constant_values`, by default 0), "edge", "reflect", "symmetric" or "wrap";
    "linear_ramp" (to `end_values`); "maximum", "mean", "median" or "minimum" (of `stat_length` elements);
    or a function that fills each line. With `reflect_type="odd"`, "reflect" and "symmetric" also mirror the
    values about the edge value.

    >>> pad([1, 2, 3], (2, 1), mode="reflect")
    Array([3, 2, 1, 2, 3, 2], dtype=int64)
    """
    x = value_of("pad", array)
    given = {"constant_values": constant_values, "end_values": end_values, "stat_length": stat_length}
    options = {name: value for name, value in given.items() if value is not None} | kwargs
    if callable(mode):
        return _pad_by_function(x, pad_width, mode, options)
    check_choice("pad", "mode", mode, _MODES)
    own = {"constant": "constant_values", "linear_ramp": "end_values"} | dict.fromkeys(
        _STATISTICS, "stat_length"
    )
    for name in options.keys() - {own.get(mode)}:
        raise ArgumentError(f"pad: mode={mode!r} does not take {name}.")
    check_choice("pad", "reflect_type", reflect_type, ("even", "odd"))
    if (odd := reflect_type == "odd") and mode not in ("reflect", "symmetric"):
        raise ArgumentError(f'pad: reflect_type needs mode="reflect" or "symmetric", not {mode!r}.')
    name, setting = next(iter(options.items()), ("", 0))
    lengths = None if stat_length is None else _widths(stat_length, x)
    fills = from_sequence("pad", setting, x.dtype if mode == "constant" else None)
    if fills.shape:
        fills = _pairs(name, fills, x)
    for axis, (before, after) in enumerate(_widths(pad_width, x)):
        sides: list[list[Value]] = [[], []]
        for side, places in enumerate((range(-before, 0), range(x.shape[axis], x.shape[axis] + after))):
            if not places:
                continue
            fill = indexing.slice_p(fills, window=(axis, side)) if fills.shape else fills
            if mode in ("constant", "empty"):
                sides[side] = [_repeated(convert(fill, x.dtype), x, axis, len(places))]
            elif not x.shape[axis]:
                raise ShapeError(
                    f'pad: axis {axis} of {describe(x)} is empty. Only mode="constant" can extend it.'
                )
            elif mode == "linear_ramp":
                sides[side] = [_ramp(x, axis, Array(fill), len(places), at_end=bool(side))]
            elif mode in _STATISTICS:
                length = lengths[axis][side] if lengths else x.shape[axis]
                sides[side] = [
                    _repeated(_statistic(x, axis, mode, length, at_end=bool(side)), x, axis, len(places))
                ]
            else:
                sides[side] = _padding_slices(x, axis, mode, places, odd)
        if before or after:
            x = concatenation.concat([*sides[0], x, *sides[1]], axis)
    return owned(x)
