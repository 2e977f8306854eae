"""Losses that compare an input with a target element by element.

Every loss of `nn` is float32 for half-precision operands, whose own range a sum would soon leave.
"""

from __future__ import annotations

from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.nn.operands import check_broadcasts, check_choice, floats

__all__ = ["mse_loss"]


def reduced(operation: str, losses: Array, reduction: str, weights: Array | None = None) -> Array:
    """The losses, their sum, or their mean: over the sum of `weights` if given, or else their number."""
    check_choice(operation, "reduction", reduction, ("mean", "sum", "none"))
    if reduction == "none":
        return losses
    if reduction == "sum":
        return xp.sum(losses)
    return xp.mean(losses) if weights is None else xp.sum(losses) / xp.sum(weights)


def paired(operation: str, input: ArrayLike, **others: ArrayLike) -> list[Any]:
    """The operands of a loss in one dtype, each of `others` checked to broadcast to `input`."""
    _, arrays = floats(operation, input, *others.values())
    for name, other in zip(others, arrays[1:], strict=True):
        check_broadcasts(operation, name, other, arrays[0])
    return arrays


def _weighted(operation: str, losses: Array, weight: Array | None, reduction: str) -> Array:
    if weight is None:
        return reduced(operation, losses, reduction)
    return reduced(operation, losses * weight, reduction, xp.broadcast_to(weight, losses.shape))


def mse_loss(
    input: ArrayLike, target: ArrayLike, *, reduction: str = "mean", weight: ArrayLike = None
) -> Array:
    """The squared error. With `weight`, the mean is a weighted one.

    >>> mse_loss([1.0, 2.0], [1.0, 4.0])
    Array(2., dtype=float64)
    """
    x, target, weight = paired("mse_loss", input, target=target, weight=weight)
    return _weighted("mse_loss", xp.square(x - target), weight, reduction)
