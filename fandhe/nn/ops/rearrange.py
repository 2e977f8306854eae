"""`fold`, `unfold` and the pixel shuffles, which move elements between spatial axes and channels."""

from __future__ import annotations

import math

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.spec import Shape, Value, describe
from fandhe.nn.operands import Sizes, cast_result, check_rank, check_size, per_axis, promote_floats
from fandhe.nn.ops.windows import Window, output_shape, split_shape, windows
from fandhe.numpy.operands import as_array
from fandhe.primitives.spatial.pooling import flat_taps, window_taps

__all__ = ["fold", "pixel_shuffle", "pixel_unshuffle", "unfold"]


def _patch_indices(operation: str, shape: Shape, axes: list[Window]) -> tuple[Shape, Value]:
    """The padded shape, and `[taps, windows]` flat positions in it."""
    padded = tuple(length + 2 * w.padding for length, w in zip(shape, axes, strict=True))
    counts = output_shape(operation, shape, axes)
    taps = [window_taps(n, *w._replace(padding=0)) for n, w in zip(counts, axes, strict=True)]
    flat = flat_taps(taps, padded)
    return padded, np.ascontiguousarray(flat.reshape(-1, flat.shape[-1]).T)


def unfold(
    input: ArrayLike, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Array:
    """The sliding windows of `[batch, channels, height, width]`, as `[batch, channels * taps, windows]`.

    >>> unfold(xp.reshape(xp.arange(3), (1, 1, 3)), (1, 2)).tolist()
    [[0, 1], [1, 2]]
    """
    x = as_array("unfold", input)
    leading, shape = split_shape("unfold", x, 2)
    axes = windows("unfold", 2, kernel_size, stride, padding, dilation)
    padded, flat = _patch_indices("unfold", shape, axes)
    x = xp.pad(x, [*[(0, 0)] * len(leading), *((w.padding, w.padding) for w in axes)])
    patches = xp.take(xp.reshape(x, (*leading, math.prod(padded))), flat, -1)
    return xp.reshape(patches, (*leading[:-1], leading[-1] * len(flat), flat.shape[1]))


def fold(
    input: ArrayLike,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Array:
    """The adjoint of `unfold`: an image of `output_size`, with overlapping windows summed."""
    dtype, (x,) = promote_floats("fold", input, allow_complex=True)
    check_rank("fold", x, 2, 3, "[batch, channels * taps, windows], or one example of that")
    shape = per_axis("fold", "output_size", output_size, 2)
    axes = windows("fold", 2, kernel_size, stride, padding, dilation)
    padded, flat = _patch_indices("fold", shape, axes)
    if x.shape[-2] % len(flat) or x.shape[-1] != flat.shape[1]:
        raise ShapeError(
            f"fold: these options give {flat.shape[1]} windows of {len(flat)} taps, so the input must end in "
            f"[channels * {len(flat)}, {flat.shape[1]}], not {describe(x)}."
        )
    leading = (*x.shape[:-2], x.shape[-2] // len(flat))
    blank = xp.zeros((*leading, math.prod(padded)), x.dtype)
    image = blank.at[..., flat].add(xp.reshape(x, leading + flat.shape))
    inside = (slice(w.padding, w.padding + length) for length, w in zip(shape, axes, strict=True))
    return cast_result(xp.reshape(image, leading + padded)[..., *inside], dtype)


def _split_and_permute(x: Array, split: Shape, order: Shape, shape: Shape) -> Array:
    """The last three axes of `x` split, reordered and joined as `shape`."""
    parts = xp.reshape(x, (math.prod(x.shape[:-3]), *split))
    return xp.copy(xp.reshape(xp.permute_dims(parts, (0, *order)), x.shape[:-3] + shape))


def _check_image(operation: str, input: ArrayLike, factor: int) -> tuple[Array, int]:
    x = as_array(operation, input)
    check_rank(operation, x, 3, None, "[..., channels, height, width]")
    return x, check_size(operation, "the factor", factor)


def pixel_shuffle(input: ArrayLike, upscale_factor: int) -> Array:
    """`[..., c * r * r, h, w]` rearranged as `[..., c, h * r, w * r]`.

    >>> pixel_shuffle(xp.reshape(xp.arange(4), (4, 1, 1)), 2).tolist()
    [[[0, 1], [2, 3]]]
    """
    x, r = _check_image("pixel_shuffle", input, upscale_factor)
    (c, rest), (h, w) = divmod(x.shape[-3], r * r), x.shape[-2:]
    if rest:
        raise ShapeError(f"pixel_shuffle: the channels of {describe(x)} must be a multiple of {r * r}.")
    return _split_and_permute(x, (c, r, r, h, w), (1, 4, 2, 5, 3), (c, h * r, w * r))


def pixel_unshuffle(input: ArrayLike, downscale_factor: int) -> Array:
    """`[..., c, h * r, w * r]` rearranged as `[..., c * r * r, h, w]`."""
    x, r = _check_image("pixel_unshuffle", input, downscale_factor)
    c, h, w = x.shape[-3:]
    if h % r or w % r:
        raise ShapeError(f"pixel_unshuffle: the height and width of {describe(x)} must be multiples of {r}.")
    return _split_and_permute(x, (c, h // r, r, w // r, r), (1, 3, 5, 2, 4), (c * r * r, h // r, w // r))
