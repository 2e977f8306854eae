"""The operand checks and the reduction that the losses share."""

from __future__ import annotations

from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.nn.operands import check_broadcasts, check_choice, promote_floats


def reduce_loss(operation: str, losses: Array, reduction: str, weights: Array | None = None) -> Array:
    """The losses, their sum or their mean. With `weights`, the mean divides by their sum."""
    check_choice(operation, "reduction", reduction, ("mean", "sum", "none"))
    if reduction == "none":
        return losses
    if reduction == "sum":
        return xp.sum(losses)
    return xp.mean(losses) if weights is None else xp.sum(losses) / xp.sum(weights)


def loss_operands(operation: str, input: ArrayLike, **others: ArrayLike) -> list[Any]:
    """The operands of a loss in one dtype, each of `others` checked to broadcast to `input`."""
    _, arrays = promote_floats(operation, input, *others.values(), required=2)
    for name, other in zip(others, arrays[1:], strict=True):
        check_broadcasts(operation, name, other, arrays[0])
    return arrays
