"""Dropout. Each function draws its mask from `key`, so the same key gives the same mask."""

from __future__ import annotations

import fandhe.numpy as xp
from fandhe import random
from fandhe.core.array import Array, ArrayLike
from fandhe.core.spec import Shape
from fandhe.nn.operands import check_probability, check_rank, key_beside, with_float_input
from fandhe.nn.ops.activations import SELU_ALPHA, SELU_SCALE

__all__ = ["alpha_dropout", "dropout", "dropout2d"]


def _keep_mask(
    operation: str, x: Array, shape: Shape, p: float, training: bool, key: ArrayLike
) -> Array | None:
    """The mask of the elements to keep, or None if dropout is off."""
    check_probability(operation, "p", p)
    if not training or (isinstance(p, (int, float)) and p == 0):
        return None
    return random.uniform(key_beside(operation, key, x), shape, xp.float32) >= p


def keep_probability(p: float) -> float:
    """`1 - p`, as a divisor. It is 1 if `p` is 1, since then nothing is kept."""
    return 1 - p + (p == 1)


def _apply_mask(x: Array, kept: Array | None, p: float) -> Array:
    if kept is None:
        return x
    return xp.where(kept, x * xp.astype(xp.divide(1, keep_probability(p)), x.dtype), 0)


@with_float_input
def dropout(input: Array, p: float = 0.5, training: bool = True, *, key: ArrayLike = None) -> Array:
    """`input` with each element zeroed with probability `p`, and the rest divided by `1 - p`.

    >>> dropout(xp.ones(6), 0.5, key=random.key(0))
    Array([2., 2., 0., 0., 2., 0.], dtype=float64)
    """
    return _apply_mask(input, _keep_mask("dropout", input, input.shape, p, training, key), p)


@with_float_input
def dropout2d(input: Array, p: float = 0.5, training: bool = True, *, key: ArrayLike = None) -> Array:
    """`dropout` of whole channels of `[batch, channels, height, width]` or `[channels, height, width]`."""
    check_rank("dropout2d", input, 3, 4, "[batch, channels, height, width], or one example of that")
    return _apply_mask(input, _keep_mask("dropout2d", input, (*input.shape[:-2], 1, 1), p, training, key), p)


@with_float_input
def alpha_dropout(input: Array, p: float = 0.5, training: bool = False, *, key: ArrayLike = None) -> Array:
    """The dropout for `selu`, which keeps a mean of 0 and a variance of 1."""
    kept = _keep_mask("alpha_dropout", input, input.shape, p, training, key)
    if kept is None:
        return input
    floor = -SELU_ALPHA * SELU_SCALE
    scale = xp.astype(1 / xp.sqrt(keep_probability(p) * (1 + p * floor**2)), input.dtype)
    return xp.where(p == 1, 0, scale * (xp.where(kept, input, floor) - p * floor))
