"""Convolution as a gather of the windows (im2col) and a matrix product, for devices with no native kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from fandhe.core.spec import Shape, Value
from fandhe.primitives import layout, reduction
from fandhe.primitives.casts import widen
from fandhe.primitives.contraction import matmul_p
from fandhe.primitives.elementwise import constant, where
from fandhe.primitives.indexing import gather_p
from fandhe.primitives.spatial.pooling import window_taps


def _read(x: Value, tables: Sequence[Value]) -> Value:
    """`[*leading, *kernel, *positions]`, from a `[taps, positions]` table for each of the last axes of `x`.

    An entry that is out of range gives zero. The first two axes are kept, and any others follow the taps.
    """
    rank = len(tables)
    shape = (*x.shape[:2], *(table.shape[axis] for axis in (0, 1) for table in tables))
    indices = [layout.iota(shape, axis) for axis in range(x.ndim - rank)]
    masks = []
    for axis, (table, length) in enumerate(zip(tables, x.shape[-rank:], strict=True)):
        spread = np.expand_dims(table, [i for i in range(len(shape)) if i not in (2 + axis, 2 + axis + rank)])
        indices.append(spread.clip(0, length - 1))
        masks.append(indices[-1] == spread)
    return functools.reduce(lambda y, mask: where(mask, y, constant(0, y)), masks, gather_p(x, *indices))


def _unfold(
    x: Value, kernel: Shape, positions: Shape, stride: Shape, padding: Shape, dilation: Shape
) -> Value:
    windows = zip(positions, kernel, stride, padding, dilation, strict=True)
    return _read(x, [window_taps(*window).T for window in windows])


def _product(a: Value, b: Value, zero_wins: bool) -> Value:
    """Half precision is widened only here, where a library that takes it as it is can still have it."""
    return matmul_p(widen(a), widen(b), zero_wins=zero_wins)


def _filters(w: Value, groups: int) -> Value:
    return layout.reshape(w, (1, groups, w.shape[0] // groups, math.prod(w.shape[1:])))


def conv(x: Value, w: Value, *, size: Shape, groups: int, zero_wins: bool, **geometry: Shape) -> Value:
    filters = _filters(w, groups)
    columns = _unfold(x, w.shape[2:], size, **geometry)
    columns = layout.reshape(columns, (x.shape[0], groups, filters.shape[-1], math.prod(size)))
    return layout.reshape(_product(filters, columns, zero_wins), (x.shape[0], w.shape[0], *size))


def conv_weight(x: Value, y: Value, *, size: Shape, groups: int, zero_wins: bool, **geometry: Shape) -> Value:
    depth, channels = y.size // y.shape[1], x.shape[1] // groups
    columns = layout.move_axis(_unfold(x, size, y.shape[2:], **geometry), 0, 1 + len(size))
    columns = layout.reshape(columns, (groups, channels * math.prod(size), depth))
    rows = layout.reshape(layout.move_axis(y, 0, 1), (groups, y.shape[1] // groups, depth))
    product = _product(rows, layout.matrix_transpose(columns), zero_wins)
    return layout.reshape(product, (y.shape[1], channels, *size))


def _sources(length: int, taps: int, stride: int, padding: int, dilation: int) -> Value:
    """`[taps, length]`: the window in which each tap reads each element. It may be out of range."""
    start = np.arange(length) + padding - np.arange(taps)[:, None] * dilation
    return np.where(start % stride, -1, start // stride)


def conv_input(w: Value, y: Value, *, size: Shape, groups: int, zero_wins: bool, **geometry: Shape) -> Value:
    """Each element gathers its own terms, so nothing is scattered, and the order of the sum is fixed."""
    filters, kernel = _filters(w, groups), w.shape[2:]
    rows = layout.reshape(y, (y.shape[0], *filters.shape[1:3], math.prod(y.shape[2:])))
    columns = _product(layout.matrix_transpose(filters), rows, zero_wins)
    columns = layout.reshape(columns, (y.shape[0], groups * w.shape[1], *kernel, *y.shape[2:]))
    tables = map(_sources, size, kernel, geometry["stride"], geometry["padding"], geometry["dilation"])
    return reduction.total(_read(columns, list(tables)), tuple(range(2, w.ndim)))
