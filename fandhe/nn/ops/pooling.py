"""Pooling, channels first. The batch axis may be missing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import Shape, Value, describe
from fandhe.nn import operands
from fandhe.nn.operands import Sizes
from fandhe.nn.ops.windows import Window, as_params, for_ranks, output_shape, split_shape, windows
from fandhe.primitives import layout
from fandhe.primitives.elementwise import convert
from fandhe.primitives.spatial import pooling
from fandhe.primitives.spatial.convolution import conv_p

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_max_pool1d", "adaptive_max_pool2d", "avg_pool1d",
    "avg_pool2d", "avg_pool3d", "max_pool1d", "max_pool2d", "max_pool3d", "max_unpool1d", "max_unpool2d",
    "max_unpool3d",
]  # fmt: skip

OutputSize = int | Sequence[int | None]


def _flatten_channels(name: str, input: ArrayLike, rank: int) -> tuple[dtypes.DType, Shape, Value]:
    """The dtype of the result, the batch and channel axes, and the input with those two axes merged."""
    dtype, (x,) = operands.promote_floats(name, input)
    leading, spatial = split_shape(name, x, rank)
    if 0 in spatial:
        raise ShapeError(f"{name}: {describe(x)} has no elements to pool.")
    return dtype, leading, layout.reshape(x._value, (math.prod(leading), *spatial))


def _unflatten_channels(planes: Value, leading: Shape, dtype: dtypes.DType) -> Array:
    return operands.cast_result(Array(layout.reshape(planes, (*leading, *planes.shape[1:]))), dtype)


def _pool_windows(
    name: str, rank: int, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes = 1
) -> list[Window]:
    axes = windows(name, rank, kernel_size, kernel_size if stride is None else stride, padding, dilation)
    if any(2 * w.padding > w.kernel for w in axes):
        raise ArgumentError(f"{name}: padding {padding} must be at most half of kernel_size {kernel_size}.")
    return axes


def _max_pool_result(outs: Sequence[Value], leading: Shape, dtype: dtypes.DType, return_indices: bool) -> Any:
    values = _unflatten_channels(outs[0], leading, dtype)
    return (values, _unflatten_channels(outs[1], leading, dtypes.INT64)) if return_indices else values


def _make_max_pool(name: str, rank: int) -> Callable[..., Any]:
    def max_pool(
        input: ArrayLike,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The maximum of each window, and with `return_indices` its flat position within the channel.

        As in PyTorch, the first of several equal maxima takes the whole gradient.
        """
        dtype, leading, x = _flatten_channels(name, input, rank)
        axes = _pool_windows(name, rank, kernel_size, stride, padding, dilation)
        size = output_shape(name, x.shape[1:], axes, ceil_mode)
        for length, count, w in zip(x.shape[1:], size, axes, strict=True):
            if w.dilation > length and (pooling.window_taps(count, *w)[:, 0] % w.dilation >= length).any():
                raise ShapeError(
                    f"{name}: with dilation {dilation}, a window misses the input {x.shape[1:]}."
                )
        outs = pooling.max_pool_p(x, size=size, **as_params(axes, "kernel"))
        return _max_pool_result(outs, leading, dtype, return_indices)

    return max_pool


def _make_max_unpool(name: str, rank: int) -> Callable[..., Array]:
    def max_unpool(
        input: ArrayLike,
        indices: ArrayLike,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Array:
        """Zeros, with `input` put back at the `indices` that max pooling returned."""
        dtype, leading, x = _flatten_channels(name, input, rank)
        places = operands.as_int64(name, "indices", indices)
        operands.check_shape(name, "indices", places, leading + x.shape[1:], xp.asarray(input))
        axes = _pool_windows(name, rank, kernel_size, stride, padding)
        size = tuple(map(Window.covered, axes, x.shape[1:]))
        if output_size is not None:
            given = tuple(output_size)
            spatial = given[-rank:] if given[:-rank] == leading else given
            wanted = operands.per_axis(name, "output_size", spatial, rank)
            if any(abs(a - b) >= w.stride for a, b, w in zip(wanted, size, axes, strict=True)):
                raise ShapeError(f"{name}: output_size {given} must be less than a stride from {size}.")
            size = wanted
        places = operands.check_indices(name, "index", places, math.prod(size))
        checked = layout.reshape(places._value, x.shape)
        return _unflatten_channels(pooling.place(x, checked, (x.shape[0], *size), add=False), leading, dtype)

    return max_unpool


def _window_sums(x: Value, size: Shape, axes: list[Window]) -> Array:
    """The sum of each window, accumulated in float64 as in `xp.mean`."""
    if all(
        w.kernel == w.stride and not w.padding and count * w.kernel <= length
        for length, count, w in zip(x.shape[1:], size, axes, strict=True)
    ):
        tiles = [(count, w.kernel) for count, w in zip(size, axes, strict=True)]
        covered = Array(x)[:, *(slice(count * kernel) for count, kernel in tiles)]
        split = xp.reshape(covered, (x.shape[0], *(n for tile in tiles for n in tile)))
        return xp.sum(split, tuple(range(2, split.ndim, 2)), dtypes.FLOAT64)
    images = layout.reshape(convert(x, dtypes.FLOAT64), (x.shape[0], 1, *x.shape[1:]))
    ones = np.ones((1, 1, *(w.kernel for w in axes)))
    return Array(conv_p(images, ones, size=size, groups=1, zero_wins=False, **as_params(axes)))[:, 0]


def _make_avg_pool(name: str, rank: int) -> Callable[..., Array]:
    def avg_pool(
        input: ArrayLike,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Array:
        """The mean of each window. Positions beyond the padding, from `ceil_mode`, are not counted."""
        dtype, leading, x = _flatten_channels(name, input, rank)
        axes = _pool_windows(name, rank, kernel_size, stride, padding)
        size = output_shape(name, x.shape[1:], axes, ceil_mode)
        if divisor_override == 0:
            raise ArgumentError(f"{name}: divisor_override must not be 0.")
        divisor: Any = 1
        for axis, (length, count, w) in enumerate(zip(x.shape[1:], size, axes, strict=True)):
            taps, margin = pooling.window_taps(count, *w), w.padding * count_include_pad
            counts = ((-margin <= taps) & (taps < length + margin)).sum(1)
            uniform = (counts == counts[0]).all()
            divisor = divisor * (int(counts[0]) if uniform else counts.reshape(-1, *(1,) * (rank - 1 - axis)))
        means = _window_sums(x, size, axes) / (divisor_override or divisor)
        return _unflatten_channels(means._value, leading, dtype)

    return avg_pool


def _adaptive_size(name: str, output_size: OutputSize, shape: Shape) -> Shape:
    if isinstance(output_size, (tuple, list)) and len(output_size) == len(shape):
        output_size = [old if new is None else new for old, new in zip(shape, output_size, strict=True)]
    return operands.per_axis(name, "output_size", output_size, len(shape))  # type: ignore[arg-type]


def _even_windows(shape: Shape, size: Shape) -> list[Window] | None:
    if any(length % count for length, count in zip(shape, size, strict=True)):
        return None
    return [Window(length // count, length // count, 0, 1) for length, count in zip(shape, size, strict=True)]


def _uneven_taps(length: int, count: int) -> tuple[Value, Value]:
    """Each window's indices, padded with its last one to `[count, longest]`, and a mask of the real ones."""
    starts = np.arange(count)[:, None] * length // count
    stops = -(-np.arange(1, count + 1)[:, None] * length // count)
    taps = starts + np.arange((stops - starts).max())
    return np.minimum(taps, stops - 1), taps < stops


def make_adaptive_avg_pool(name: str, rank: int) -> Callable[..., Array]:
    def adaptive_avg_pool(input: ArrayLike, output_size: OutputSize) -> Array:
        """Average pooling to the spatial shape `output_size`, in which None keeps an axis as it is."""
        dtype, leading, x = _flatten_channels(name, input, rank)
        size = _adaptive_size(name, output_size, x.shape[1:])
        if axes := _even_windows(x.shape[1:], size):
            means = _window_sums(x, size, axes) / math.prod(w.kernel for w in axes)
            return _unflatten_channels(means._value, leading, dtype)
        means = Array(x)
        for axis, count in enumerate(size, 1):
            taps, real = _uneven_taps(x.shape[axis], count)
            real = real.reshape(*real.shape, *(1,) * (rank - axis))
            parts = xp.where(real, xp.take(means, taps, axis), 0)
            means = xp.sum(parts, axis + 1, dtypes.FLOAT64) / real.sum(1)
        return _unflatten_channels(means._value, leading, dtype)

    return adaptive_avg_pool


def _make_adaptive_max_pool(name: str, rank: int) -> Callable[..., Any]:
    def adaptive_max_pool(input: ArrayLike, output_size: OutputSize, return_indices: bool = False) -> Any:
        """Max pooling to the spatial shape `output_size`, in which None keeps an axis as it is."""
        dtype, leading, x = _flatten_channels(name, input, rank)
        shape = x.shape[1:]
        size = _adaptive_size(name, output_size, shape)
        if axes := _even_windows(shape, size):
            outs = pooling.max_pool_p(x, size=size, **as_params(axes, "kernel"))
            return _max_pool_result(outs, leading, dtype, return_indices)
        flat = pooling.flat_taps([_uneven_taps(*pair)[0] for pair in zip(shape, size, strict=True)], shape)
        best = xp.argmax(xp.reshape(Array(x), (x.shape[0], math.prod(shape)))[:, flat], axis=-1)
        places = xp.take(flat, best + np.arange(0, flat.size, flat.shape[-1]).reshape(size))._value
        return _max_pool_result([pooling.pick(x, places), places], leading, dtype, return_indices)

    return adaptive_max_pool


max_pool1d, max_pool2d, max_pool3d = for_ranks(_make_max_pool, "max_pool", 3)
max_unpool1d, max_unpool2d, max_unpool3d = for_ranks(_make_max_unpool, "max_unpool", 3)
avg_pool1d, avg_pool2d, avg_pool3d = for_ranks(_make_avg_pool, "avg_pool", 3)
adaptive_avg_pool1d, adaptive_avg_pool2d = for_ranks(make_adaptive_avg_pool, "adaptive_avg_pool", 2)
adaptive_max_pool1d, adaptive_max_pool2d = for_ranks(_make_adaptive_max_pool, "adaptive_max_pool", 2)
