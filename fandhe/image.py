"""Resizing, as in `jax.image`. `nn.interpolate` is PyTorch's, which has another cubic and no Lanczos."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.foreign import NDArray
from fandhe.core.spec import describe
from fandhe.numpy.operands import as_array, as_shape, check_choice

__all__ = ["resize"]

Kernel = Callable[[NDArray], NDArray]


def _triangle(distance: NDArray) -> NDArray:
    return np.asarray(np.maximum(1 - distance, 0))


def _cubic(distance: NDArray) -> NDArray:
    """Keys's cubic (1981), with a = -1/2."""
    near, far = np.polyval([1.5, -2.5, 0, 1], distance), np.polyval([-0.5, 2.5, -4, 2], distance)
    return np.select([distance < 1, distance < 2], [near, far])


def _lanczos(radius: int) -> Kernel:
    return lambda distance: np.sinc(distance) * np.sinc(distance / radius) * (distance < radius)


_KERNELS: dict[str, Kernel] = {
    **dict.fromkeys(("linear", "bilinear", "trilinear", "triangle"), _triangle),
    **dict.fromkeys(("cubic", "bicubic", "tricubic"), _cubic),
    **{"lanczos3": _lanczos(3), "lanczos5": _lanczos(5)},
}


def _weights(kernel: Kernel, old: int, new: int, antialias: bool) -> NDArray:
    """What each old element, in rows, gives to each new one. Pixels have their centres at half integers."""
    centres = (np.arange(new) + 0.5) * old / max(new, 1)
    width = max(old / max(new, 1), 1) if antialias else 1
    weights = kernel(abs(np.arange(old)[:, None] + 0.5 - centres) / width)
    return np.asarray(weights / weights.sum(axis=0))


def resize(
    image: ArrayLike, shape: Sequence[int], method: str, antialias: bool = True, precision: Any = None
) -> Array:
    """`image` resampled to `shape`, which has a size for every axis, including batches and channels.

    `method` is "nearest", "linear", "cubic", "lanczos3" or "lanczos5". With `antialias`, the kernel is
    widened along the axes that shrink. Only "nearest" keeps integers. Products have full precision, whatever
    `precision` is.

    >>> resize([0.0, 4.0], (4,), "linear")
    Array([0., 1., 3., 4.], dtype=float64)
    """
    name = "image.resize"
    check_choice(name, "method", method, ("nearest", *_KERNELS))
    x, sizes = as_array(name, image), as_shape(name, shape)
    if len(sizes) != x.ndim or any(new and not old for old, new in zip(x.shape, sizes, strict=True)):
        raise ShapeError(f"{name}: {describe(x)} cannot be resized to {sizes}. Give a size for every axis.")
    is_kept = method == "nearest" or dtypes.is_inexact(x.dtype)
    x = xp.astype(x, x.dtype if is_kept else dtypes.default_float())
    for axis, (old, new) in enumerate(zip(x.shape, sizes, strict=True)):
        if old != new and method == "nearest":
            x = xp.take(x, (2 * np.arange(new) + 1) * old // max(2 * new, 1), axis=axis)
        elif old != new:
            weights = _weights(_KERNELS[method], old, new, antialias).astype(x.dtype)
            x = xp.moveaxis(xp.tensordot(x, weights, axes=(axis, 0)), -1, axis)
    return x
