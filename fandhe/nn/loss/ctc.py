"""Connectionist temporal classification (Graves and others, 2006)."""

from __future__ import annotations

import contextlib

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError, TracerConversionError
from fandhe.core.spec import describe
from fandhe.nn import operands
from fandhe.transforms.control.loops import scan

__all__ = ["ctc_loss"]

_NAME = "ctc_loss"


def _check_lengths(name: str, given: ArrayLike, batch: int, limit: int) -> Array:
    lengths = operands.as_int64(_NAME, name, given)
    if lengths.size != batch or lengths.ndim > 1:
        raise ShapeError(
            f"{_NAME}: {name} must have one entry for each of {batch} examples, not {lengths.shape}."
        )
    operands.raise_if(_NAME, (lengths < 0) | (lengths > limit), f"{name} must be from 0 to {limit}.")
    return xp.reshape(lengths, batch)


def _pad_targets(joined: Array, lengths: Array) -> Array:
    """Concatenated targets as a padded matrix, with one target in each row."""
    advice = f"target_lengths must sum to the {joined.size} targets."
    operands.raise_if(_NAME, xp.sum(lengths) != joined.size, advice)
    longest = joined.size
    with contextlib.suppress(TracerConversionError):
        longest = int(xp.max(lengths))
    places = (xp.cumsum(lengths) - lengths)[:, None] + xp.arange(longest)
    return joined[xp.clip(places, 0, joined.size - 1)]


def _shift_right(x: Array, steps: int, fill: float) -> Array:
    return xp.concat([xp.full((len(x), steps), fill, x.dtype), x], axis=1)[:, : x.shape[1]]


def _log_likelihoods(log_probs: Array, labels: Array, frames: Array, lengths: Array, blank: int) -> Array:
    """The forward algorithm, over the labels with a blank before, between and after them."""
    states = xp.full((len(labels), 2 * labels.shape[1] + 1), blank)
    states[:, 1::2] = labels
    may_skip = (states != blank) & (states != _shift_right(states, 2, blank))

    def step(alpha: Array, frame: tuple[Array, Array]) -> tuple[Array, None]:
        emissions, active = frame
        skipped = xp.where(may_skip, _shift_right(alpha, 2, -xp.inf), -xp.inf)
        arrived = xp.logaddexp(xp.logaddexp(alpha, _shift_right(alpha, 1, -xp.inf)), skipped)
        return xp.where(active[:, None], arrived + emissions, alpha), None

    start = np.full(states.shape, -np.inf, log_probs.dtype)
    start[:, 0] = 0
    active = xp.arange(len(log_probs))[:, None] < frames
    alpha, _ = scan(step, xp.asarray(start), (xp.take_along_axis(log_probs, states[None]), active))
    ends = alpha, _shift_right(alpha, 1, -xp.inf)
    return xp.logaddexp(*(xp.take_along_axis(x, 2 * lengths[:, None])[:, 0] for x in ends))


def ctc_loss(
    log_probs: ArrayLike,
    targets: ArrayLike,
    input_lengths: ArrayLike,
    target_lengths: ArrayLike,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Array:
    """The CTC loss: each target's negative log-likelihood, summed over its alignments with `log_probs`.

    `log_probs` is `[time, batch, classes]`. `targets` are padded rows, or concatenated. The mean first
    divides each loss by its target's length. A target with no alignment has a zero gradient and an infinite
    loss, or with `zero_infinity` a zero loss.
    """
    _, (x,) = operands.promote_floats(_NAME, log_probs)
    operands.check_rank(_NAME, x, 2, 3, "[time, batch, classes] or [time, classes]")
    labels, single = operands.as_int64(_NAME, "targets", targets), x.ndim == 2
    if single:
        x, labels = x[:, None], labels[None] if labels.ndim == 1 else labels
    time, batch, classes = x.shape
    if labels.ndim != 1 and labels.shape[:-1] != (batch,):
        raise ShapeError(
            f"{_NAME}: targets must be [{batch}, length], or one vector, not {describe(labels)}."
        )
    if not 0 <= blank < classes:
        raise ArgumentError(f"{_NAME}: blank must be one of the {classes} classes, not {blank}.")
    frames = _check_lengths("input_lengths", input_lengths, batch, time)
    lengths = _check_lengths("target_lengths", target_lengths, batch, labels.shape[-1])
    labels = _pad_targets(labels, lengths) if labels.ndim == 1 else labels
    real = xp.arange(labels.shape[1]) < lengths[:, None]
    advice = f"a target holds the blank, {blank}. Shift the labels."
    operands.raise_if(_NAME, real & (labels == blank), advice)
    labels = operands.check_indices(_NAME, "label", xp.where(real, labels, blank), classes)

    losses = -_log_likelihoods(x, labels, frames, lengths, blank)
    losses = xp.where(losses == xp.inf, 0 if zero_infinity else xp.inf, losses)
    if reduction == "mean":
        losses = losses / xp.astype(xp.maximum(lengths, 1), losses.dtype)
    return operands.reduce_loss(_NAME, losses[0] if single else losses, reduction)
