"""Views whose elements overlap."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fandhe.core.array import Array, ArrayLike, view
from fandhe.core.errors import ArgumentError, ShapeError, UnsupportedError
from fandhe.core.spec import describe
from fandhe.numpy import views
from fandhe.numpy.arrays import manipulation
from fandhe.numpy.memory_order import iteration_order
from fandhe.numpy.operands import Axes, as_array, as_integers, as_shape

__all__ = ["as_strided", "sliding_window_view"]

_BASIC = (views.Sliced, views.Transposed, views.Reshaped)


def sliding_window_view(
    x: ArrayLike, window_shape: Any, axis: Axes = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    """A view of each window of `window_shape` along `axis`. The axes of the window come last.

    >>> sliding_window_view([1, 2, 3], 2)
    Array([[1, 2],
           [2, 3]], dtype=int64)
    """
    array = as_array("sliding_window_view", x)
    blank: Any = np.empty(array.shape, np.uint8)
    along: Any = axis
    windows = np.lib.stride_tricks.sliding_window_view(blank, window_shape, along, writeable=writeable)
    return views.strided_view(array, blank, windows)


def _memory_of(array: Array) -> tuple[Array, int, int]:
    """The elements that strides can reach, where `array` starts in them, and the bytes between them."""
    root, lenses = views.root_and_lenses(array)
    if lenses and array.size and all(isinstance(lens, _BASIC) for lens in lenses):
        positions: Any = np.arange(root.size).reshape(root.shape)
        for lens in lenses:
            positions = lens.get(positions)
        return root, int(positions.flat[0]), array.itemsize
    ordered = manipulation.permute_dims(array, iteration_order(array))
    if array.ndim > 1 and not views.is_contiguous(ordered):
        raise UnsupportedError(f"as_strided: this {describe(array)} has gaps. Pass a copy, with its strides.")
    return ordered, 0, (array.strides[0] if array.ndim == 1 and array.size > 1 else 0) or array.itemsize


def as_strided(
    x: ArrayLike, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Array:
    """A view of `x` with any `shape`, and `strides` in bytes. It must stay within the base of `x`.

    >>> as_strided([1, 2, 3], (2, 2), (8, 8))
    Array([[1, 2],
           [2, 3]], dtype=int64)
    """
    array = as_array("as_strided", x)
    sizes = array.shape if shape is None else as_shape("as_strided", shape)
    if strides is None:
        dense = views.dense_strides(sizes) if views.is_contiguous(array) else views.numpy_layout(array)[1]
        strides = [step * array.itemsize for step in dense]
    ordered, offset, unit = _memory_of(array)
    given = as_integers("as_strided", strides)
    if len(given) != len(sizes):
        raise ShapeError(f"as_strided: the strides {given} do not fit shape {sizes}.")
    used = [stride * (n > 1) for stride, n in zip(given, sizes, strict=True)]
    steps = tuple(stride // unit for stride in used)
    reaches = [step * (n - 1) for step, n in zip(steps, sizes, strict=True)]
    first, last = (offset + sum(extreme(each, 0) for each in reaches) for extreme in (min, max))
    if math.prod(sizes) and (any(each % unit for each in used) or first < 0 or last >= ordered.size):
        raise ArgumentError(f"as_strided: shape {sizes} and strides {given} reach outside {describe(array)}.")
    return view(ordered, views.Strided(offset, sizes, steps, writeable), permutes=True)
