"""Losses over a class axis: axis 1, or axis 0 of a single example."""

from __future__ import annotations

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import BOOL
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import describe
from fandhe.nn import operands
from fandhe.nn.ops.activations import relu
from fandhe.numpy.operands import as_array
from fandhe.primitives import layout, transcendental
from fandhe.primitives.arithmetic import equal, stop_gradient
from fandhe.primitives.elementwise import constant, convert, where
from fandhe.primitives.reduction import max_p, total

__all__ = ["cross_entropy", "multi_margin_loss", "multilabel_margin_loss", "nll_loss"]

_IGNORE_INDEX = -100


def _class_axis(operation: str, x: Array, weight: Array | None) -> int:
    operands.check_rank(operation, x, 1, None, "[classes] or [batch, classes, ...]")
    axis = min(x.ndim - 1, 1)
    operands.check_shape(operation, "weight", weight, (x.shape[axis],), x)
    return axis


class _Labels:
    """Checked class labels, with the weight that each has in a mean."""

    def __init__(
        self, operation: str, x: Array, target: ArrayLike, weight: Array | None, ignore_index: int | None
    ) -> None:
        self.axis = axis = _class_axis(operation, x, weight)
        labels = operands.as_int64(operation, "labels", target)
        shape = x.shape[:axis] + x.shape[axis + 1 :]
        if labels.shape != shape:
            raise ShapeError(
                f"{operation}: the scores {describe(x)} have their classes along axis {axis}, so the labels "
                f"must have shape {shape}, not {labels.shape}. For classes along the last axis, reshape the "
                "scores to [-1, classes] and the labels to [-1]."
            )
        # This and `cross_entropy` call primitives directly: type promotion would cost more than the math.
        numbers = labels._value
        self.valid = layout.full(shape, True, BOOL)
        if ignore_index is not None:
            self.valid = (labels != ignore_index)._value
            numbers = where(self.valid, numbers, constant(0, numbers))
        labels = operands.check_indices(operation, "label", Array(numbers), x.shape[axis])
        # Unlike a gather, a comparison fuses with the row's other loops, and so does its gradient.
        self.one_hot = equal(layout.keep_axes(labels._value, x.shape, (axis,)), layout.iota(x.shape, axis))
        self.scale = scale = None if weight is None else weight[labels]
        self.weights = Array(convert(self.valid, x.dtype)) if scale is None else self.zero_ignored(scale)

    def select(self, x: Array) -> Array:
        return Array(total(where(self.one_hot, x._value, constant(0, x)), (self.axis,)))

    def apply_weights(self, losses: Array) -> Array:
        return losses if self.scale is None else operands.masked_multiply(losses, self.scale)

    def zero_ignored(self, losses: Array) -> Array:
        return Array(where(self.valid, losses._value, constant(0, losses)))


def nll_loss(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike = None,
    *,
    ignore_index: int = _IGNORE_INDEX,
    reduction: str = "mean",
) -> Array:
    """The negative log-likelihood of the labels `target`, from the log-probabilities `input`.

    >>> nll_loss([[-1.0, -3.0]], [1])
    Array(3., dtype=float64)
    """
    _, (x, weight) = operands.promote_floats("nll_loss", input, weight)
    labels = _Labels("nll_loss", x, target, weight, ignore_index)
    losses = labels.zero_ignored(labels.apply_weights(-labels.select(x)))
    return operands.reduce_loss("nll_loss", losses, reduction, labels.weights)


def cross_entropy(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike = None,
    *,
    ignore_index: int = _IGNORE_INDEX,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """The cross-entropy of logits against integer labels, or against probabilities shaped as the logits.

    A label that is out of range and is not `ignore_index` raises `IndexError`.

    >>> print(f"{cross_entropy([[0.0, 0.0]], [1]):.4f}")
    0.6931
    """
    name = "cross_entropy"
    operands.check_probability(name, "label_smoothing", label_smoothing)
    target = as_array(name, target)
    soft = target.dtype.kind not in "biu"
    _, (x, weight, probabilities) = operands.promote_floats(name, input, weight, target if soft else None)
    axis = _class_axis(name, x, weight)
    maxima = max_p(stop_gradient(x._value), axes=(axis,))
    shifted = x - Array(layout.keep_axes(maxima, x.shape, (axis,)))
    log_sum_exp = Array(transcendental.log(total(transcendental.exp(shifted._value), (axis,))))

    def neg_log_probs() -> Array:
        each: Array = xp.expand_dims(log_sum_exp, axis) - shifted
        if weight is None:
            return each
        return operands.masked_multiply(each, operands.broadcast_along(weight, axis, x.ndim))

    if soft:
        if target.shape != x.shape:
            raise ShapeError(
                f"{name}: a floating-point target holds probabilities, and {describe(target)} does not have "
                f"the shape of the logits, {x.shape}. Labels must be integers: convert with xp.astype."
            )
        if ignore_index >= 0:
            raise ArgumentError(f"{name}: ignore_index needs integer labels, not {describe(target)}.")
        probabilities = probabilities * (1 - label_smoothing) + label_smoothing / x.shape[axis]
        terms = operands.masked_multiply(neg_log_probs(), probabilities)
        return operands.reduce_loss(name, xp.sum(terms, axis=axis), reduction)
    labels = _Labels(name, x, target, weight, ignore_index)
    losses = labels.apply_weights(log_sum_exp - labels.select(shifted))
    if isinstance(label_smoothing, Array) or label_smoothing:
        smoothed = operands.masked_multiply(xp.mean(neg_log_probs(), axis=axis), label_smoothing)
        losses = (1 - label_smoothing) * losses + smoothed
    return operands.reduce_loss(name, labels.zero_ignored(losses), reduction, labels.weights)


def multi_margin_loss(
    input: ArrayLike,
    target: ArrayLike,
    p: int = 1,
    margin: float = 1.0,
    weight: ArrayLike = None,
    *,
    reduction: str = "mean",
) -> Array:
    """The multi-class hinge loss.

    It sums `max(margin - input[label] + input[i], 0) ** p` over the other classes `i`, and divides by the
    number of classes.
    """
    name = "multi_margin_loss"
    operands.check_choice(name, "p", p, (1, 2))
    _, (x, weight) = operands.promote_floats(name, input, weight)
    operands.check_rank(name, x, 1, 2, "[classes] or [batch, classes]")
    labels = _Labels(name, x, target, weight, None)
    hinges = xp.where(Array(labels.one_hot), 0, relu(margin - labels.select(x)[..., None] + x))
    return operands.reduce_loss(name, labels.apply_weights(xp.mean(hinges**p, -1)), reduction)


def multilabel_margin_loss(input: ArrayLike, target: ArrayLike, *, reduction: str = "mean") -> Array:
    """The hinge loss summed over all pairs of a label and another class, divided by the number of classes.

    Each row of `target` lists its labels first. A -1 ends the list.
    """
    name = "multilabel_margin_loss"
    _, (x,) = operands.promote_floats(name, input)
    operands.check_rank(name, x, 1, 2, "[classes] or [batch, classes]")
    labels, classes = operands.as_int64(name, "labels", target), x.shape[-1]
    operands.check_shape(name, "the target", labels, x.shape, x)
    listed = xp.cumsum(labels == -1, -1) == 0
    labels = operands.check_indices(name, "label", xp.where(listed, labels, 0), classes)
    is_label = xp.any(listed[..., None] & (labels[..., None] == xp.arange(classes)), -2)
    hinges = relu(1 - xp.take_along_axis(x, labels)[..., None] + x[..., None, :])
    losses = xp.sum(xp.where(listed[..., None] & ~is_label[..., None, :], hinges, 0), (-2, -1))
    return operands.reduce_loss(name, losses / classes, reduction)
