"""Resampling, one axis at a time. Each output is a weighted sum of a few neighbouring inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import Shape, Value, describe
from fandhe.nn import operands
from fandhe.nn.ops.pooling import make_adaptive_avg_pool
from fandhe.numpy.operands import as_array

__all__ = ["interpolate"]

# The number of spatial axes that each mode takes, for the modes that interpolate between neighbours.
_SPATIAL_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


def _linear_kernel(distance: Value) -> Value:
    return np.maximum(1 - np.abs(distance), 0)


def _cubic_kernel(distance: Value, a: float) -> Value:
    """The kernel of Keys, "Cubic convolution interpolation for digital image processing", 1981."""
    d = np.abs(distance)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    return np.where(d < 1, near, np.where(d < 2, far, 0))


def _nearest_indices(length: int, count: int, step: float, exact: bool) -> Value:
    # PyTorch rounds to float32 here, which decides the positions that fall on a boundary.
    half = 0.5 * exact
    indices = ((np.arange(count) + half) * np.float32(step) - half).astype(np.float32) + half
    return np.minimum(indices.astype(np.int64), length - 1)


def _taps_and_weights(
    length: int, count: int, step: float, cubic: bool, corners: bool, antialias: bool
) -> tuple[Value, Value]:
    """The input indices that each output reads, as `[count, taps]`, and their weights."""
    if corners:
        step = (length - 1) / (count - 1) if count > 1 else 0
    centres = np.arange(count)[:, None] * step + (0 if corners and not antialias else (step - 1) / 2)
    width = max(step, 1) if antialias else 1
    radius = math.ceil((1 + cubic) * width)
    taps = np.floor(centres).astype(np.int64) + np.arange(1 - radius, 1 + radius)
    distances = (taps - centres) / width
    weights = _cubic_kernel(distances, -0.5 if antialias else -0.75) if cubic else _linear_kernel(distances)
    if antialias:
        # As in Pillow, taps that are outside are dropped. Otherwise they repeat the edge.
        weights = np.where((taps >= 0) & (taps < length), weights, 0)
        weights /= weights.sum(1, keepdims=True)
    return np.clip(taps, 0, length - 1), weights


def _output_shape_and_steps(
    shape: Shape, size: operands.Sizes | None, scale_factor: Any, recompute: bool
) -> tuple[Shape, list[float]]:
    """The output's spatial shape, and how far apart its elements are in the input."""
    if (size is None) == (scale_factor is None) or (size is not None and recompute):
        raise ArgumentError("interpolate: give either size, or scale_factor (with recompute_scale_factor).")
    if size is None:
        factors = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * len(shape)
        if len(factors) != len(shape) or any(n * f < 1 for n, f in zip(shape, factors, strict=True)):
            raise ArgumentError(
                f"interpolate: scale_factor {scale_factor} must be one number, or one for each axis of "
                f"{shape}, and leave at least one element along each."
            )
        size = tuple(math.floor(n * f) for n, f in zip(shape, factors, strict=True))
        if not recompute:
            return size, [1 / float(f) for f in factors]
    size = operands.per_axis("interpolate", "size", size, len(shape))
    return size, [old / new for old, new in zip(shape, size, strict=True)]


def interpolate(
    input: ArrayLike,
    size: operands.Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Array:
    """`[batch, channels, *spatial]` resampled to `size`, or by `scale_factor`.

    The modes are "nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic" and "trilinear". The
    first two keep any dtype.

    >>> interpolate([[[0.0, 3.0]]], size=4, mode="linear", align_corners=True)
    Array([[[0., 1., 2., 3.]]], dtype=float64)
    """
    name = "interpolate"
    operands.check_choice(name, "mode", mode, ("nearest", "nearest-exact", "area", *_SPATIAL_RANKS))
    x = as_array(name, input)
    operands.check_rank(name, x, 3, 5, "[batch, channels, *spatial], with 1 to 3 spatial axes")
    shape = x.shape[2:]
    if _SPATIAL_RANKS.get(mode, len(shape)) != len(shape) or 0 in shape:
        raise ShapeError(
            f"{name}: mode {mode!r} takes {_SPATIAL_RANKS.get(mode, len(shape))} non-empty spatial axes "
            f"after the batch and the channels, not {describe(x)}."
        )
    if mode not in _SPATIAL_RANKS and (align_corners is not None or antialias):
        raise ArgumentError(
            f"{name}: align_corners and antialias need one of the modes {list(_SPATIAL_RANKS)}."
        )
    size, steps = _output_shape_and_steps(shape, size, scale_factor, bool(recompute_scale_factor))
    if mode == "area":
        return make_adaptive_avg_pool(name, len(shape))(x, size)
    axes = enumerate(zip(shape, size, steps, strict=True), 2)
    if mode not in _SPATIAL_RANKS:
        for axis, sizes in axes:
            x = xp.take(x, _nearest_indices(*sizes, exact=mode != "nearest"), axis)
        return x
    dtype, (x,) = operands.promote_floats(name, x, allow_complex=True)
    is_cubic = mode == "bicubic"
    for axis, (length, count, step) in axes:
        # As in PyTorch, an axis that keeps its size is resampled only by bicubic without antialiasing.
        if length == count and (step == 1 or antialias or not is_cubic):
            continue
        taps, weights = _taps_and_weights(length, count, step, is_cubic, bool(align_corners), antialias)
        factors = (operands.broadcast_along(xp.asarray(each, x.dtype), axis, x.ndim) for each in weights.T)
        terms = list(map(operands.masked_multiply, (xp.take(x, each, axis) for each in taps.T), factors))
        x = sum(terms[1:], terms[0])
    return operands.cast_result(x, dtype)
