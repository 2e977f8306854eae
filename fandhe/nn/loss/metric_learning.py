"""Metric-learning losses, on pairs and triplets of embeddings."""

from __future__ import annotations

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.spec import describe
from fandhe.nn.operands import check_rank, loss_operands, promote_floats, raise_if, reduce_loss
from fandhe.primitives import layout

__all__ = ["cosine_embedding_loss", "hinge_embedding_loss", "margin_ranking_loss", "triplet_margin_loss"]


def _same_rank_operands(operation: str, *xs: ArrayLike) -> list[Array]:
    """Operands that broadcast together. Ranks must be equal, which catches accidental broadcasting."""
    _, arrays = promote_floats(operation, *xs, required=len(xs))
    if len({x.ndim for x in arrays}) > 1:
        raise ShapeError(f"{operation}: {' and '.join(map(describe, arrays))} must have as many axes.")
    layout.broadcast_shapes(operation, *(x.shape for x in arrays))
    return arrays


def _is_similar(operation: str, target: Array) -> Array:
    advice = "each target must be 1 or -1. For 0 and 1, pass 2 * y - 1."
    raise_if(operation, xp.abs(target) != 1, advice)
    return target == 1


def hinge_embedding_loss(
    input: ArrayLike, target: ArrayLike, margin: float = 1.0, *, reduction: str = "mean"
) -> Array:
    """`input` where `target` is 1, and `max(margin - input, 0)` where it is -1."""
    name = "hinge_embedding_loss"
    x, target = loss_operands(name, input, target=target)
    return reduce_loss(name, xp.where(_is_similar(name, target), x, xp.clip(margin - x, 0)), reduction)


def cosine_embedding_loss(
    input1: ArrayLike, input2: ArrayLike, target: ArrayLike, margin: float = 0.0, *, reduction: str = "mean"
) -> Array:
    """`1 - cosine` of two vectors where `target` is 1, and `max(cosine - margin, 0)` where it is -1."""
    name = "cosine_embedding_loss"
    a, b = _same_rank_operands(name, input1, input2)
    check_rank(name, a, 1, None, "[..., features]")
    first, second = (xp.sqrt(xp.sum(xp.square(x), -1) + 1e-12) for x in (a, b))
    cosine, target = loss_operands(name, xp.sum(a * b, -1) / (first * second), target=target)
    losses = xp.where(_is_similar(name, target), 1 - cosine, xp.clip(cosine - margin, 0))
    return reduce_loss(name, losses, reduction)


def margin_ranking_loss(
    input1: ArrayLike, input2: ArrayLike, target: ArrayLike, margin: float = 0.0, *, reduction: str = "mean"
) -> Array:
    """`max(margin - target * (input1 - input2), 0)`, for targets of 1 and -1."""
    name = "margin_ranking_loss"
    a, b = _same_rank_operands(name, input1, input2)
    lead, target = loss_operands(name, a - b, target=target)
    return reduce_loss(name, xp.clip(margin - target * lead, 0), reduction)


def triplet_margin_loss(
    anchor: ArrayLike,
    positive: ArrayLike,
    negative: ArrayLike,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Array:
    """`max(margin + d(anchor, positive) - d(anchor, negative), 0)`, in the `p`-norm along the last axis.

    With `swap`, the negative's distance is to whichever of the other two is nearer.
    """
    name = "triplet_margin_loss"
    raise_if(name, margin <= 0, f"margin must be positive, not {margin}.")
    anchor, positive, negative = _same_rank_operands(name, anchor, positive, negative)
    check_rank(name, anchor, 1, None, "[..., features]")

    def distance(a: Array, b: Array) -> Array:
        return xp.linalg.vector_norm(a - b + eps, axis=-1, ord=p)

    far = distance(anchor, negative)
    far = xp.minimum(far, distance(positive, negative)) if swap else far
    return reduce_loss(name, xp.clip(margin + distance(anchor, positive) - far, 0), reduction)
