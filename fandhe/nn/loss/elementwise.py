"""Losses that compare an input with a target element by element.

Every loss of `nn` is float32 for half-precision operands, whose own range a sum would soon leave. A
weight of zero masks its element, which may then be NaN or infinite.
"""

from __future__ import annotations

import math
from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.nn.operands import (
    check_broadcasts,
    check_choice,
    check_probability,
    check_rank,
    floats,
    gated,
    refuse,
)
from fandhe.nn.ops.activations import sigmoid
from fandhe.numpy import special
from fandhe.transforms.stopping import stop_gradient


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
    _, arrays = floats(operation, input, *others.values(), required=2)
    for name, other in zip(others, arrays[1:], strict=True):
        check_broadcasts(operation, name, other, arrays[0])
    return arrays


def _weighted(operation: str, losses: Array, weight: Array | None, reduction: str) -> Array:
    if weight is None:
        return reduced(operation, losses, reduction)
    return reduced(operation, gated(losses, weight), reduction, xp.broadcast_to(weight, losses.shape))


def mse_loss(
    input: ArrayLike, target: ArrayLike, *, reduction: str = "mean", weight: ArrayLike = None
) -> Array:
    """The squared error. With `weight`, the mean is a weighted one.

    >>> mse_loss([1.0, 2.0], [1.0, 4.0])
    Array(2., dtype=float64)
    """
    x, target, weight = paired("mse_loss", input, target=target, weight=weight)
    return _weighted("mse_loss", xp.square(x - target), weight, reduction)


def l1_loss(
    input: ArrayLike, target: ArrayLike, *, reduction: str = "mean", weight: ArrayLike = None
) -> Array:
    """The absolute error. With `weight`, the mean is a weighted one.

    >>> l1_loss([1.0, 2.0], [1.0, 4.0])
    Array(1., dtype=float64)
    """
    x, target, weight = paired("l1_loss", input, target=target, weight=weight)
    return _weighted("l1_loss", xp.abs(x - target), weight, reduction)


def _times(losses: Array, weight: Array | None) -> Array:
    return losses if weight is None else gated(losses, weight)


def huber_loss(
    input: ArrayLike, target: ArrayLike, reduction: str = "mean", delta: float = 1.0, weight: ArrayLike = None
) -> Array:
    """Half the squared error within `delta`, continued in a straight line beyond.

    >>> huber_loss([0.5, 3.0], [0.0, 0.0], "none")
    Array([0.125, 2.5  ], dtype=float64)
    """
    refuse("huber_loss", delta <= 0, f"delta must be positive, not {delta}.")
    x, target, weight = paired("huber_loss", input, target=target, weight=weight)
    error = x - target
    losses = xp.where(xp.abs(error) < delta, 0.5 * xp.square(error), delta * (xp.abs(error) - 0.5 * delta))
    return reduced("huber_loss", _times(losses, weight), reduction)


def smooth_l1_loss(
    input: ArrayLike, target: ArrayLike, *, reduction: str = "mean", beta: float = 1.0
) -> Array:
    """The absolute error, with its kink rounded off within `beta`."""
    refuse("smooth_l1_loss", beta < 0, f"beta must not be negative, not {beta}.")
    x, target = paired("smooth_l1_loss", input, target=target)
    error = x - target
    # Nothing is within a beta of 0, so it need not be divided by.
    rounded = 0.5 * xp.square(error) / (beta + (beta == 0))
    losses = xp.where(xp.abs(error) < beta, rounded, xp.abs(error) - 0.5 * beta)
    return reduced("smooth_l1_loss", losses, reduction)


def binary_cross_entropy(
    input: ArrayLike, target: ArrayLike, weight: ArrayLike = None, *, reduction: str = "mean"
) -> Array:
    """The cross-entropy between two probabilities. As in PyTorch, no logarithm is taken below -100."""
    name = "binary_cross_entropy"
    x, target, weight = paired(name, input, target=target, weight=weight)
    if weight is not None:
        x, target = (xp.where((weight == 0) & ~((p >= 0) & (p <= 1)), 0, p) for p in (x, target))
    check_probability(name, "the input (for logits, use binary_cross_entropy_with_logits)", x)
    check_probability(name, "the target", target)
    losses = target * -xp.clip(xp.log(x), -100) - (1 - target) * xp.clip(xp.log1p(-x), -100)
    return reduced(name, _times(losses, weight), reduction)


def _logistic(x: Array, target: Array, pos_weight: Array | None = None) -> Array:
    return gated(xp.logaddexp(-x, 0), _times(target, pos_weight)) + gated(xp.logaddexp(x, 0), 1 - target)


def binary_cross_entropy_with_logits(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike = None,
    *,
    reduction: str = "mean",
    pos_weight: ArrayLike = None,
) -> Array:
    """`binary_cross_entropy` of `sigmoid(input)`, accurate at any size. `pos_weight` scales the positives.

    >>> binary_cross_entropy_with_logits([1000.0], [0.0])
    Array(1000., dtype=float64)
    """
    name = "binary_cross_entropy_with_logits"
    x, target, weight, pos_weight = paired(name, input, target=target, weight=weight, pos_weight=pos_weight)
    return reduced(name, _times(_logistic(x, target, pos_weight), weight), reduction)


def multilabel_soft_margin_loss(
    input: ArrayLike, target: ArrayLike, weight: ArrayLike = None, *, reduction: str = "mean"
) -> Array:
    """`binary_cross_entropy_with_logits`, averaged over the classes on the last axis."""
    name = "multilabel_soft_margin_loss"
    x, target, weight = paired(name, input, target=target, weight=weight)
    check_rank(name, x, 1, None, "[..., classes]")
    return reduced(name, xp.mean(_times(_logistic(x, target), weight), -1), reduction)


def sigmoid_focal_loss(
    inputs: ArrayLike, targets: ArrayLike, alpha: float = 0.25, gamma: float = 2.0, reduction: str = "none"
) -> Array:
    """The focal loss of logits (Lin and others, 2017), as in torchvision. An `alpha` of -1 weighs nothing."""
    name = "sigmoid_focal_loss"
    refuse(
        name, (alpha != -1) & ((alpha < 0) | (alpha > 1)), f"alpha must be from 0 to 1, or -1, not {alpha}."
    )
    x, target = paired(name, inputs, targets=targets)
    missed = target * sigmoid(-x) + (1 - target) * sigmoid(x)
    balance = xp.where(alpha < 0, 1, alpha * target + (1 - alpha) * (1 - target))
    return reduced(name, balance * missed**gamma * _logistic(x, target), reduction)


def soft_margin_loss(input: ArrayLike, target: ArrayLike, *, reduction: str = "mean") -> Array:
    """`log(1 + exp(-target * input))`, for targets of 1 and -1."""
    x, target = paired("soft_margin_loss", input, target=target)
    return reduced("soft_margin_loss", xp.logaddexp(-target * x, 0), reduction)


def kl_div(
    input: ArrayLike, target: ArrayLike, *, reduction: str = "mean", log_target: bool = False
) -> Array:
    """The terms `target * (log(target) - input)`, where `input` holds log-probabilities.

    The divergence for each example, averaged, is `reduction="batchmean"`.
    """
    check_choice("kl_div", "reduction", reduction, ("batchmean", "mean", "sum", "none"))
    x, target = paired("kl_div", input, target=target)
    terms = (
        gated(target - x, xp.exp(target)) if log_target else special.xlogy(target, target) - gated(x, target)
    )
    if reduction == "batchmean":
        return xp.sum(terms) / math.prod(x.shape[:1])
    return reduced("kl_div", terms, reduction)


def poisson_nll_loss(
    input: ArrayLike,
    target: ArrayLike,
    log_input: bool = True,
    full: bool = False,
    *,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Array:
    """Minus the log-likelihood of counts at a rate, or its log. `full` adds Stirling's `log(target!)`."""
    x, target = paired("poisson_nll_loss", input, target=target)
    losses = xp.exp(x) - target * x if log_input else x - target * xp.log(x + eps)
    if full:
        count = xp.where(target > 1, target, 1)
        stirling = count * xp.log(count) - count + 0.5 * xp.log(2 * math.pi * count)
        losses = losses + xp.where(target > 1, stirling, 0)
    return reduced("poisson_nll_loss", losses, reduction)


def gaussian_nll_loss(
    input: ArrayLike,
    target: ArrayLike,
    var: ArrayLike,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Array:
    """Minus the log-density of `target` at mean `input` and variance `var`. `full` adds the constant.

    `var` may lack the last axis. Below `eps` it counts as `eps`, and still gets a gradient, as in PyTorch.
    """
    name = "gaussian_nll_loss"
    _, (x, target, var) = floats(name, input, target, var, required=3)
    var = var[..., None] if x.ndim and var.shape == x.shape[:-1] else var
    x, target, var = paired(name, x, target=target, var=var)
    refuse(name, var < 0, "var must not be negative.")
    var = xp.where(var < eps, eps + (var - stop_gradient(var)), var)
    losses = 0.5 * (xp.log(var) + xp.square(x - target) / var)
    return reduced(name, losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction)
