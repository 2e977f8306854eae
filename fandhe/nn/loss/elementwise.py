"""Losses that compare an input with a target element by element.

A weight of zero masks its element, which may then be NaN or infinite.
"""

from __future__ import annotations

import math

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.nn import operands
from fandhe.nn.operands import loss_operands, masked_multiply, raise_if, reduce_loss
from fandhe.nn.ops.activations import sigmoid
from fandhe.numpy import special
from fandhe.transforms.stop_gradient import stop_gradient

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "gaussian_nll_loss", "huber_loss", "kl_div",
    "l1_loss", "mse_loss", "multilabel_soft_margin_loss", "poisson_nll_loss", "sigmoid_focal_loss",
    "smooth_l1_loss", "soft_margin_loss",
]  # fmt: skip


def _reduce_weighted(operation: str, losses: Array, weight: Array | None, reduction: str) -> Array:
    if weight is None:
        return reduce_loss(operation, losses, reduction)
    weights = xp.broadcast_to(weight, losses.shape)
    return reduce_loss(operation, masked_multiply(losses, weight), reduction, weights)


def mse_loss(
    input: ArrayLike, target: ArrayLike, *, reduction: str = "mean", weight: ArrayLike = None
) -> Array:
    """The squared error. With `weight`, the mean is a weighted one.

    >>> mse_loss([1.0, 2.0], [1.0, 4.0])
    Array(2., dtype=float64)
    """
    x, target, weight = loss_operands("mse_loss", input, target=target, weight=weight)
    return _reduce_weighted("mse_loss", xp.square(x - target), weight, reduction)


def l1_loss(
    input: ArrayLike, target: ArrayLike, *, reduction: str = "mean", weight: ArrayLike = None
) -> Array:
    """The absolute error. With `weight`, the mean is a weighted one.

    >>> l1_loss([1.0, 2.0], [1.0, 4.0])
    Array(1., dtype=float64)
    """
    x, target, weight = loss_operands("l1_loss", input, target=target, weight=weight)
    return _reduce_weighted("l1_loss", xp.abs(x - target), weight, reduction)


def _apply_weight(losses: Array, weight: Array | None) -> Array:
    return losses if weight is None else masked_multiply(losses, weight)


def huber_loss(
    input: ArrayLike, target: ArrayLike, reduction: str = "mean", delta: float = 1.0, weight: ArrayLike = None
) -> Array:
    """Half the squared error where the error is below `delta`, and linear in the error beyond that.

    >>> huber_loss([0.5, 3.0], [0.0, 0.0], "none")
    Array([0.125, 2.5  ], dtype=float64)
    """
    raise_if("huber_loss", delta <= 0, f"delta must be positive, not {delta}.")
    x, target, weight = loss_operands("huber_loss", input, target=target, weight=weight)
    error = x - target
    losses = xp.where(xp.abs(error) < delta, 0.5 * xp.square(error), delta * (xp.abs(error) - 0.5 * delta))
    return reduce_loss("huber_loss", _apply_weight(losses, weight), reduction)


def smooth_l1_loss(
    input: ArrayLike, target: ArrayLike, *, reduction: str = "mean", beta: float = 1.0
) -> Array:
    """The absolute error, made quadratic where it is below `beta`."""
    raise_if("smooth_l1_loss", beta < 0, f"beta must not be negative, not {beta}.")
    x, target = loss_operands("smooth_l1_loss", input, target=target)
    error = x - target
    # With beta = 0 the quadratic branch is never selected, so any divisor will do.
    quadratic = 0.5 * xp.square(error) / (beta + (beta == 0))
    losses = xp.where(xp.abs(error) < beta, quadratic, xp.abs(error) - 0.5 * beta)
    return reduce_loss("smooth_l1_loss", losses, reduction)


def binary_cross_entropy(
    input: ArrayLike, target: ArrayLike, weight: ArrayLike = None, *, reduction: str = "mean"
) -> Array:
    """The cross-entropy between two probabilities. As in PyTorch, logarithms are clamped at -100."""
    name = "binary_cross_entropy"
    x, target, weight = loss_operands(name, input, target=target, weight=weight)
    if weight is not None:
        x, target = (xp.where((weight == 0) & ~((p >= 0) & (p <= 1)), 0, p) for p in (x, target))
    operands.check_probability(name, "the input (for logits, use binary_cross_entropy_with_logits)", x)
    operands.check_probability(name, "the target", target)
    losses = target * -xp.clip(xp.log(x), -100) - (1 - target) * xp.clip(xp.log1p(-x), -100)
    return reduce_loss(name, _apply_weight(losses, weight), reduction)


def _logistic_loss(x: Array, target: Array, pos_weight: Array | None = None) -> Array:
    positives = masked_multiply(xp.logaddexp(-x, 0), _apply_weight(target, pos_weight))
    return positives + masked_multiply(xp.logaddexp(x, 0), 1 - target)


def binary_cross_entropy_with_logits(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike = None,
    *,
    reduction: str = "mean",
    pos_weight: ArrayLike = None,
) -> Array:
    """`binary_cross_entropy` of `sigmoid(input)`, without overflow. `pos_weight` scales the positives.

    >>> binary_cross_entropy_with_logits([1000.0], [0.0])
    Array(1000., dtype=float64)
    """
    name = "binary_cross_entropy_with_logits"
    x, target, weight, pos_weight = loss_operands(
        name, input, target=target, weight=weight, pos_weight=pos_weight
    )
    return reduce_loss(name, _apply_weight(_logistic_loss(x, target, pos_weight), weight), reduction)


def multilabel_soft_margin_loss(
    input: ArrayLike, target: ArrayLike, weight: ArrayLike = None, *, reduction: str = "mean"
) -> Array:
    """`binary_cross_entropy_with_logits`, averaged over the classes on the last axis."""
    name = "multilabel_soft_margin_loss"
    x, target, weight = loss_operands(name, input, target=target, weight=weight)
    operands.check_rank(name, x, 1, None, "[..., classes]")
    return reduce_loss(name, xp.mean(_apply_weight(_logistic_loss(x, target), weight), -1), reduction)


def sigmoid_focal_loss(
    inputs: ArrayLike, targets: ArrayLike, alpha: float = 0.25, gamma: float = 2.0, reduction: str = "none"
) -> Array:
    """The focal loss of logits (Lin and others, 2017), as in torchvision. `alpha=-1` disables weighting."""
    name = "sigmoid_focal_loss"
    is_wrong = (alpha != -1) & ((alpha < 0) | (alpha > 1))
    raise_if(name, is_wrong, f"alpha must be from 0 to 1, or -1, not {alpha}.")
    x, target = loss_operands(name, inputs, targets=targets)
    p_wrong = target * sigmoid(-x) + (1 - target) * sigmoid(x)
    balance = xp.where(alpha < 0, 1, alpha * target + (1 - alpha) * (1 - target))
    return reduce_loss(name, balance * p_wrong**gamma * _logistic_loss(x, target), reduction)


def soft_margin_loss(input: ArrayLike, target: ArrayLike, *, reduction: str = "mean") -> Array:
    """`log(1 + exp(-target * input))`, for targets of 1 and -1."""
    x, target = loss_operands("soft_margin_loss", input, target=target)
    return reduce_loss("soft_margin_loss", xp.logaddexp(-target * x, 0), reduction)


def kl_div(
    input: ArrayLike, target: ArrayLike, *, reduction: str = "mean", log_target: bool = False
) -> Array:
    """The terms `target * (log(target) - input)`, where `input` holds log-probabilities.

    The divergence for each example, averaged, is `reduction="batchmean"`.
    """
    operands.check_choice("kl_div", "reduction", reduction, ("batchmean", "mean", "sum", "none"))
    x, target = loss_operands("kl_div", input, target=target)
    if log_target:
        terms = masked_multiply(target - x, xp.exp(target))
    else:
        terms = special.xlogy(target, target) - masked_multiply(x, target)
    if reduction == "batchmean":
        return xp.sum(terms) / math.prod(x.shape[:1])
    return reduce_loss("kl_div", terms, reduction)


def poisson_nll_loss(
    input: ArrayLike,
    target: ArrayLike,
    log_input: bool = True,
    full: bool = False,
    *,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Array:
    """The Poisson negative log-likelihood of the counts `target`.

    `input` is the log of the rate, or with `log_input=False` the rate. `full` adds Stirling's `log(target!)`.
    """
    x, target = loss_operands("poisson_nll_loss", input, target=target)
    losses = xp.exp(x) - target * x if log_input else x - target * xp.log(x + eps)
    if full:
        count = xp.where(target > 1, target, 1)
        stirling = count * xp.log(count) - count + 0.5 * xp.log(2 * math.pi * count)
        losses = losses + xp.where(target > 1, stirling, 0)
    return reduce_loss("poisson_nll_loss", losses, reduction)


def gaussian_nll_loss(
    input: ArrayLike,
    target: ArrayLike,
    var: ArrayLike,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Array:
    """The negative log-density of `target` at mean `input` and variance `var`. `full` adds the constant.

    `var` may lack the last axis. Below `eps` it counts as `eps`, and still gets a gradient, as in PyTorch.
    """
    name = "gaussian_nll_loss"
    _, (x, target, var) = operands.promote_floats(name, input, target, var, required=3)
    var = var[..., None] if x.ndim and var.shape == x.shape[:-1] else var
    x, target, var = loss_operands(name, x, target=target, var=var)
    raise_if(name, var < 0, "var must not be negative.")
    var = xp.where(var < eps, eps + (var - stop_gradient(var)), var)
    losses = 0.5 * (xp.log(var) + xp.square(x - target) / var)
    return reduce_loss(name, losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction)
