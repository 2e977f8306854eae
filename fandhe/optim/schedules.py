"""Learning rates as functions of the number of steps taken, which may be traced. They follow optax."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError
from fandhe.optim.updates import as_double, check_options

__all__ = [
    "cosine_decay_schedule",
    "exponential_decay",
    "piecewise_constant_schedule",
    "warmup_cosine_decay_schedule",
]

Schedule: TypeAlias = Callable[[ArrayLike], Array]


def _check_steps(operation: str, name: str, steps: int, more_than: int = 0) -> None:
    if not steps > more_than:
        raise ArgumentError(f"{operation}: {name} must be more than {more_than}, not {steps}.")


def exponential_decay(
    init_value: float,
    transition_steps: int,
    decay_rate: float,
    transition_begin: int = 0,
    staircase: bool = False,
    end_value: float | None = None,
) -> Schedule:
    """A schedule that is multiplied by `decay_rate` every `transition_steps`, as far as `end_value`.

    >>> exponential_decay(1.0, 10, 0.5)(20)
    Array(0.25, dtype=float64)
    """
    _check_steps("exponential_decay", "transition_steps", transition_steps)
    check_options("exponential_decay", decay_rate=decay_rate, transition_begin=transition_begin)
    options = transition_steps, decay_rate, transition_begin, staircase, end_value
    return partial(_exponential, init_value, *options)


def _exponential(
    start: float, steps: int, rate: float, begin: int, staircase: bool, end: float | None, count: ArrayLike
) -> Array:
    periods = xp.maximum(as_double(count) - begin, 0) / steps
    value = start * rate ** (xp.floor(periods) if staircase else periods)
    return value if end is None else xp.where(value < end if rate < 1 else value > end, end, value)


def cosine_decay_schedule(
    init_value: float, decay_steps: int, alpha: float = 0.0, exponent: float = 1.0
) -> Schedule:
    """A schedule that falls along half a cosine wave to `alpha * init_value`, and stays there.

    >>> cosine_decay_schedule(1.0, 10)([0, 5, 10])
    Array([1. , 0.5, 0. ], dtype=float64)
    """
    _check_steps("cosine_decay_schedule", "decay_steps", decay_steps)
    return partial(_cosine_decay, init_value, alpha * init_value, decay_steps, exponent)


def _cosine_decay(start: float, end: float, steps: int, exponent: float, count: ArrayLike) -> Array:
    progress = xp.clip(as_double(count), 0, steps) / steps
    return end + (start - end) * (0.5 + 0.5 * xp.cos(math.pi * progress)) ** exponent


def warmup_cosine_decay_schedule(
    init_value: float,
    peak_value: float,
    warmup_steps: int,
    decay_steps: int,
    end_value: float = 0.0,
    exponent: float = 1.0,
) -> Schedule:
    """A schedule that climbs in a line to `peak_value`, and then falls along half a cosine wave.

    `decay_steps` includes the warm-up.

    >>> warmup_cosine_decay_schedule(0.0, 1.0, 2, 10)([1, 2, 10])
    Array([0.5, 1. , 0. ], dtype=float64)
    """
    check_options("warmup_cosine_decay_schedule", warmup_steps=warmup_steps)
    _check_steps("warmup_cosine_decay_schedule", "decay_steps", decay_steps, warmup_steps)
    decay = partial(_cosine_decay, peak_value, end_value, decay_steps - warmup_steps, exponent)
    return partial(_warmup, init_value, peak_value, warmup_steps, decay)


def _warmup(start: float, peak: float, steps: int, decay: Schedule, count: ArrayLike) -> Array:
    step = as_double(count)
    return xp.where(step < steps, start + (peak - start) * step / steps, decay(step - steps))


def piecewise_constant_schedule(
    init_value: float, boundaries_and_scales: Mapping[int, float] | None = None
) -> Schedule:
    """A schedule that is multiplied by each scale from the step of its boundary on.

    >>> piecewise_constant_schedule(1.0, {10: 0.5})([9, 10])
    Array([1. , 0.5], dtype=float64)
    """
    changes = sorted((boundaries_and_scales or {}).items())
    check_options("piecewise_constant_schedule", **{f"the scale at {step}": by for step, by in changes})
    return partial(_piecewise_constant, init_value, changes)


def _piecewise_constant(start: float, changes: list[tuple[int, float]], count: ArrayLike) -> Array:
    value = xp.full(xp.shape(count), start, xp.float64)
    for boundary, scale in changes:
        value = xp.where(xp.less(count, boundary), value, value * scale)
    return value
