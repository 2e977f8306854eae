"""Losses with optax's signatures. Unlike those of `nn`, they return a value for each example, not a mean."""

from __future__ import annotations

import math
from typing import Any

import fandhe.numpy as xp
from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import DTypeError, ShapeError
from fandhe.core.spec import describe
from fandhe.numpy.operands import Axes, as_array, inexact_dtype, is_weak, normalize_axes
from fandhe.numpy.ufuncs import apply
from fandhe.primitives.elementwise import chain

__all__ = [
    "cosine_distance", "cosine_similarity", "hinge_loss", "huber_loss", "kl_divergence", "l2_loss",
    "log_cosh", "safe_softmax_cross_entropy", "sigmoid_binary_cross_entropy", "sigmoid_focal_loss",
    "smooth_labels", "softmax_cross_entropy", "softmax_cross_entropy_with_integer_labels", "squared_error",
]  # fmt: skip


def _floats(operation: str, predictions: ArrayLike, targets: ArrayLike = 0.0) -> tuple[Array, Array]:
    """The predictions, which must be real floats, and the targets, which if whole take their dtype."""
    x = as_array(operation, predictions)
    if dtypes.kind(x.dtype) != "f":
        raise DTypeError(f"{operation}: needs real floating-point values, not {describe(x)}.")
    y = as_array(operation, targets)
    return x, xp.astype(y, x.dtype) if is_weak(targets) or not dtypes.is_inexact(y.dtype) else y


def _errors(operation: str, predictions: ArrayLike, targets: ArrayLike) -> Array:
    x, y = _floats(operation, predictions, 0.0 if targets is None else targets)
    return x - y


def squared_error(predictions: ArrayLike, targets: ArrayLike = None) -> Array:
    """`(predictions - targets) ** 2`. The shapes must be equal."""
    if targets is not None and xp.shape(predictions) != xp.shape(targets):
        raise ShapeError(
            f"squared_error: the predictions have shape {xp.shape(predictions)}, and the targets "
            f"{xp.shape(targets)}. Give them one shape."
        )
    return xp.square(_errors("squared_error", predictions, targets))


def l2_loss(predictions: ArrayLike, targets: ArrayLike = None) -> Array:
    """Half of `squared_error`."""
    return 0.5 * squared_error(predictions, targets)


def huber_loss(predictions: ArrayLike, targets: ArrayLike = None, delta: ArrayLike = 1.0) -> Array:
    """`l2_loss` for errors within `delta`, and a line beyond."""
    error = _errors("huber_loss", predictions, targets)
    return xp.where(xp.abs(error) <= delta, 0.5 * xp.square(error), delta * (xp.abs(error) - 0.5 * delta))


def log_cosh(predictions: ArrayLike, targets: ArrayLike = None) -> Array:
    """`log(cosh(predictions - targets))`, without overflow."""
    error = _errors("log_cosh", predictions, targets)
    return xp.logaddexp(error, -error) - math.log(2)


def hinge_loss(predictor_outputs: ArrayLike, targets: ArrayLike) -> Array:
    """`max(0, 1 - outputs * targets)`, for targets of -1 or 1."""
    x, y = _floats("hinge_loss", predictor_outputs, targets)
    return xp.maximum(1 - x * y, 0)


def _sum(terms: Array, axis: Axes, where: ArrayLike, keepdims: bool = False) -> Array:
    return xp.sum(terms if where is None else xp.where(where, terms, 0), axis=axis, keepdims=keepdims)


def cosine_similarity(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    epsilon: float = 0.0,
    axis: Axes = -1,
    where: ArrayLike = None,
) -> Array:
    """The cosine of the angle between vectors along `axis`. Each squared norm is at least `epsilon`."""
    pair = _floats("cosine_similarity", predictions, targets)
    x, y = (v / xp.sqrt(xp.clip(_sum(xp.square(v), axis, where, keepdims=True), epsilon)) for v in pair)
    return _sum(x * y, axis, where)


def cosine_distance(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    epsilon: float = 0.0,
    axis: Axes = -1,
    where: ArrayLike = None,
) -> Array:
    """`1 - cosine_similarity`."""
    return 1 - cosine_similarity(predictions, targets, epsilon=epsilon, axis=axis, where=where)


def sigmoid_binary_cross_entropy(logits: ArrayLike, labels: ArrayLike) -> Array:
    """The cross entropy of each `sigmoid(logit)` with its label, which is from 0 to 1."""
    x, y = _floats("sigmoid_binary_cross_entropy", logits, labels)
    y = xp.astype(y, x.dtype, copy=False)
    return apply(chain, y, xp.logaddexp(-x, 0)) + apply(chain, 1 - y, xp.logaddexp(x, 0))


def sigmoid_focal_loss(
    logits: ArrayLike, labels: ArrayLike, alpha: ArrayLike = None, gamma: ArrayLike = 2.0
) -> Array:
    """`sigmoid_binary_cross_entropy`, times the chance of being wrong to the power `gamma`.

    `alpha` weights the positive examples, and `1 - alpha` the negative ones.
    """
    x, y = _floats("sigmoid_focal_loss", logits, labels)
    wrong = y * xp.special.expit(-x) + (1 - y) * xp.special.expit(x)
    loss = sigmoid_binary_cross_entropy(x, y) * wrong**gamma
    weighted: Array = loss if alpha is None else (alpha * y + (1 - alpha) * (1 - y)) * loss
    return weighted


def _log_probabilities(logits: Array, axis: Axes, where: ArrayLike) -> tuple[Array, Any]:
    """`log_softmax` over the classes in `where`, and that mask. A mask may also be one of whole examples."""
    if where is None:
        return xp.special.log_softmax(logits, axis), None
    mask = xp.asarray(where) if xp.ndim(where) == logits.ndim else xp.expand_dims(where, axis)
    fill = xp.astype(xp.where(xp.any(mask, axis=axis, keepdims=True), -math.inf, 0), logits.dtype)
    return xp.special.log_softmax(xp.where(mask, logits, fill), axis), mask


def softmax_cross_entropy(
    logits: ArrayLike, labels: ArrayLike, axis: Axes = -1, where: ArrayLike = None
) -> Array:
    """The cross entropy of `softmax(logits)` with probabilities along `axis`. A label of 0 hides any logit.

    >>> softmax_cross_entropy([0.0, -math.inf], [1, 0]) == 0
    Array(True, dtype=bool)
    """
    x, y = _floats("softmax_cross_entropy", logits, labels)
    logs, mask = _log_probabilities(x, axis, where)
    return -_sum(apply(chain, y, logs), axis, mask)


def safe_softmax_cross_entropy(logits: ArrayLike, labels: ArrayLike) -> Array:
    """`softmax_cross_entropy`, which is already safe for logits of minus infinity."""
    return softmax_cross_entropy(logits, labels)


def softmax_cross_entropy_with_integer_labels(
    logits: ArrayLike, labels: ArrayLike, axis: Axes = -1, where: ArrayLike = None
) -> Array:
    """Minus the log probability that `softmax(logits)` gives each label. With several axes, labels are flat.

    >>> print(f"{softmax_cross_entropy_with_integer_labels([0.0, 0.0], 1):.4f}")
    0.6931
    """
    name = "softmax_cross_entropy_with_integer_labels"
    x, labels = _floats(name, logits)[0], as_array(name, labels)
    axes = normalize_axes(name, axis, x.ndim)
    if labels.dtype.kind not in "iu":
        raise DTypeError(
            f"{name}: labels must be integers, not {describe(labels)}. See softmax_cross_entropy."
        )
    if labels.ndim != x.ndim - len(axes):
        raise ShapeError(
            f"{name}: beside {describe(x)}, the labels {describe(labels)} must lack just the class axis."
        )
    logs, mask = _log_probabilities(x, axes, where)
    logs = xp.moveaxis(logs, axes, tuple(range(labels.ndim, x.ndim)))
    logs = xp.reshape(logs, (*logs.shape[: labels.ndim], math.prod(logs.shape[labels.ndim :])))
    loss = -xp.take_along_axis(logs, labels[..., None], axis=-1)[..., 0]
    return loss if mask is None else xp.where(xp.any(mask, axis=axes), loss, 0)


def kl_divergence(
    log_predictions: ArrayLike, targets: ArrayLike, axis: Axes = -1, where: ArrayLike = None
) -> Array:
    """The Kullback-Leibler divergence from the probabilities `targets`, along `axis`."""
    x, y = _floats("kl_divergence", log_predictions, targets)
    return _sum(apply(chain, y, xp.where(y == 0, 0, xp.log(y)) - x), axis, where)


def smooth_labels(labels: ArrayLike, alpha: ArrayLike, *, axis: Axes = -1, where: ArrayLike = None) -> Array:
    """One-hot labels, mixed with a share `alpha` of the uniform distribution."""
    y = as_array("smooth_labels", labels)
    y = xp.astype(y, inexact_dtype(y.dtype), copy=False)
    smoothed: Array = (1 - alpha) * y + alpha / _sum(xp.ones_like(y), axis, where, keepdims=True)
    return smoothed
