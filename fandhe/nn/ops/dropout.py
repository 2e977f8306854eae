"""Dropout. Each function draws its mask from `key`, so the same key gives the same mask."""

from __future__ import annotations

import fandhe.numpy as xp
from fandhe import random
from fandhe.core.array import Array, ArrayLike
from fandhe.core.spec import Shape
from fandhe.nn import operands
from fandhe.nn.operands import on_floats
from fandhe.nn.ops.activations import SELU_ALPHA, SELU_SCALE


def _kept(operation: str, x: Array, shape: Shape, p: float, training: bool, key: ArrayLike) -> Array | None:
    """Which elements stay, or None if all do for certain."""
    operands.check_probability(operation, "p", p)
    if not training or (isinstance(p, (int, float)) and p == 0):
        return None
    return random.uniform(operands.key_beside(operation, key, x), shape, xp.float32) >= p


def _share(p: float) -> float:
    """The share that stays, to divide by. If nothing does, any finite scale will do."""
    return 1 - p + (p == 1)


def _rescaled(x: Array, kept: Array | None, p: float) -> Array:
    return x if kept is None else xp.where(kept, x * xp.astype(xp.divide(1, _share(p)), x.dtype), 0)


@on_floats
def dropout(input: Array, p: float = 0.5, training: bool = True, *, key: ArrayLike = None) -> Array:
    """`input` with each element zeroed with probability `p`, and the rest divided by `1 - p`.

    >>> dropout(xp.ones(6), 0.5, key=random.key(0))
    Array([2., 2., 0., 0., 2., 0.], dtype=float64)
    """
    return _rescaled(input, _kept("dropout", input, input.shape, p, training, key), p)


@on_floats
def dropout2d(input: Array, p: float = 0.5, training: bool = True, *, key: ArrayLike = None) -> Array:
    """`dropout` of whole channels of `[batch, channels, height, width]` or `[channels, height, width]`."""
    operands.check_rank("dropout2d", input, 3, 4, "[batch, channels, height, width], or one example of that")
    return _rescaled(input, _kept("dropout2d", input, (*input.shape[:-2], 1, 1), p, training, key), p)


@on_floats
def alpha_dropout(input: Array, p: float = 0.5, training: bool = False, *, key: ArrayLike = None) -> Array:
    """The dropout for `selu`, which keeps a mean of 0 and a variance of 1."""
    kept = _kept("alpha_dropout", input, input.shape, p, training, key)
    if kept is None:
        return input
    floor = -SELU_ALPHA * SELU_SCALE
    scale = xp.astype(1 / xp.sqrt(_share(p) * (1 + p * floor**2)), input.dtype)
    return xp.where(p == 1, 0, scale * (xp.where(kept, input, floor) - p * floor))
