"""Learning rates as functions of the number of steps taken, which may be traced. They follow optax."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import fandhe.numpy as xp
from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError
from fandhe.numpy.operands import check_choice
from fandhe.optim.updates import as_double, check_options
from fandhe.primitives.elementwise import convert

__all__ = [
    "constant_schedule", "cosine_decay_schedule", "cosine_onecycle_schedule", "exponential_decay",
    "join_schedules", "linear_onecycle_schedule", "linear_schedule", "piecewise_constant_schedule",
    "piecewise_interpolate_schedule", "polynomial_schedule", "sgdr_schedule", "warmup_constant_schedule",
    "warmup_cosine_decay_schedule", "warmup_exponential_decay_schedule",
]  # fmt: skip

Schedule: TypeAlias = Callable[[ArrayLike], Array]


def _check_steps(operation: str, name: str, steps: int, more_than: int = 0) -> None:
    if not steps > more_than:
        raise ArgumentError(f"{operation}: {name} must be more than {more_than}, not {steps}.")


def _schedule(formula: Callable[..., Array], *options: Any) -> Schedule:
    return partial(_evaluate, formula, options)


def _evaluate(formula: Callable[..., Array], options: tuple[Any, ...], count: ArrayLike) -> Array:
    """A schedule is computed in double precision, and rounded to the default float."""
    return Array(convert(formula(*options, as_double(count))._value, dtypes.default_float()))


def constant_schedule(value: ArrayLike) -> Schedule:
    """A schedule that is always `value`."""
    return partial(_constant, value)


def _constant(value: ArrayLike, count: ArrayLike) -> Any:
    return value


def polynomial_schedule(
    init_value: float, end_value: float, power: float, transition_steps: int, transition_begin: int = 0
) -> Schedule:
    """A schedule that goes to `end_value` as the fraction of `transition_steps` still left, to this `power`.

    With no steps it stays at `init_value`, as optax's does.
    """
    check_options("polynomial_schedule", transition_steps=transition_steps, transition_begin=transition_begin)
    if not transition_steps:
        return constant_schedule(init_value)
    return _schedule(_polynomial, init_value, end_value, power, transition_steps, transition_begin)


def _polynomial(start: float, end: float, power: float, steps: int, begin: int, count: Array) -> Array:
    return end + (start - end) * (1 - xp.clip(count - begin, 0, steps) / steps) ** power


def linear_schedule(
    init_value: float, end_value: float, transition_steps: int, transition_begin: int = 0
) -> Schedule:
    """A schedule that goes in a line to `end_value`, and stays there.

    >>> linear_schedule(1.0, 0.0, 4)([0, 1, 9])
    Array([1.  , 0.75, 0.  ], dtype=float64)
    """
    check_options("linear_schedule", transition_steps=transition_steps, transition_begin=transition_begin)
    return polynomial_schedule(init_value, end_value, 1, transition_steps, transition_begin)


def warmup_constant_schedule(init_value: float, peak_value: float, warmup_steps: int) -> Schedule:
    """`linear_schedule`, as a warm-up."""
    return linear_schedule(init_value, peak_value, warmup_steps)


def join_schedules(schedules: Sequence[Callable[[Any], Any]], boundaries: Sequence[int]) -> Schedule:
    """Each schedule in turn. The next starts at each boundary, and counts its steps from there.

    >>> join_schedules([linear_schedule(0.0, 1.0, 2), constant_schedule(0.1)], [3])([1, 2, 3])
    Array([0.5, 1. , 0.1], dtype=float64)
    """
    if not schedules or len(boundaries) < len(schedules) - 1:
        raise ArgumentError(
            f"join_schedules: there must be a boundary between each two of the {len(schedules)} schedules, "
            f"and there are {len(boundaries)}."
        )
    return partial(_joined, tuple(schedules), tuple(boundaries))


def _joined(schedules: Sequence[Callable[[Any], Any]], boundaries: Sequence[int], count: ArrayLike) -> Array:
    step = xp.asarray(count)
    value = schedules[0](step)
    for boundary, schedule in zip(boundaries, schedules[1:], strict=False):
        value = xp.where(step < boundary, value, schedule(step - boundary))
    return xp.asarray(value)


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
    return _schedule(_exponential, init_value, *options)


def _exponential(
    start: float, steps: int, rate: float, begin: int, staircase: bool, end: float | None, count: Array
) -> Array:
    periods = xp.maximum(count - begin, 0) / steps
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
    return _schedule(_cosine_decay, init_value, alpha * init_value, decay_steps, exponent)


def _cosine_decay(start: float, end: float, steps: int, exponent: float, count: Array) -> Array:
    progress = xp.clip(count, 0, steps) / steps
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
    return _schedule(_warmup, init_value, peak_value, warmup_steps, decay)


def _warmup(start: float, peak: float, steps: int, decay: Schedule, step: Array) -> Array:
    return xp.where(step < steps, start + (peak - start) * step / steps, decay(step - steps))


def warmup_exponential_decay_schedule(
    init_value: float,
    peak_value: float,
    warmup_steps: int,
    transition_steps: int,
    decay_rate: float,
    transition_begin: int = 0,
    staircase: bool = False,
    end_value: float | None = None,
) -> Schedule:
    """A schedule that climbs in a line to `peak_value`, and then follows `exponential_decay`."""
    decay = exponential_decay(
        peak_value, transition_steps, decay_rate, transition_begin, staircase, end_value
    )
    return join_schedules([linear_schedule(init_value, peak_value, warmup_steps), decay], [warmup_steps])


def sgdr_schedule(cosine_kwargs: Iterable[Mapping[str, Any]]) -> Schedule:
    """Warm restarts: a `warmup_cosine_decay_schedule` with each of these sets of options in turn."""
    cycles = list(cosine_kwargs)
    ends = list(itertools.accumulate(cycle["decay_steps"] for cycle in cycles))
    return join_schedules([warmup_cosine_decay_schedule(**cycle) for cycle in cycles], ends[:-1])


def piecewise_constant_schedule(
    init_value: float, boundaries_and_scales: Mapping[int, float] | None = None
) -> Schedule:
    """A schedule that is multiplied by each scale from the step of its boundary on.

    >>> piecewise_constant_schedule(1.0, {10: 0.5})([9, 10])
    Array([1. , 0.5], dtype=float64)
    """
    changes = sorted((boundaries_and_scales or {}).items())
    check_options("piecewise_constant_schedule", **{f"the scale at {step}": by for step, by in changes})
    return _schedule(_piecewise_constant, init_value, changes)


def _piecewise_constant(start: float, changes: list[tuple[int, float]], count: Array) -> Array:
    value = 0 * count + start
    for boundary, scale in changes:
        value = xp.where(count < boundary, value, value * scale)
    return value


def piecewise_interpolate_schedule(
    interpolate_type: str, init_value: float, boundaries_and_scales: Mapping[int, float] | None = None
) -> Schedule:
    """The values of `piecewise_constant_schedule` at its boundaries, joined by "linear" or "cosine" arcs."""
    name = "piecewise_interpolate_schedule"
    check_choice(name, "interpolate_type", interpolate_type, ("linear", "cosine"))
    changes = sorted((boundaries_and_scales or {}).items())
    check_options(name, **{f"the scale at {step}": by for step, by in changes})
    formula = _cosine_decay if interpolate_type == "cosine" else _linear
    pieces, starts, value = [], [0], init_value
    for boundary, scale in changes:
        pieces.append(_schedule(formula, value, value * scale, max(boundary - starts[-1], 1), 1.0))
        starts, value = [*starts, boundary], value * scale
    return join_schedules([*pieces, constant_schedule(value)], starts[1:])


def _linear(start: float, end: float, steps: int, power: float, count: Array) -> Array:
    return _polynomial(start, end, power, steps, 0, count)


def linear_onecycle_schedule(
    transition_steps: int,
    peak_value: float,
    pct_start: float = 0.3,
    pct_final: float = 0.85,
    div_factor: float = 25.0,
    final_div_factor: float = 1e4,
) -> Schedule:
    """Three lines: up from `peak_value / div_factor`, back down, and then down by `final_div_factor`."""
    _check_steps("linear_onecycle_schedule", "transition_steps", transition_steps)
    up, down = (int(share * transition_steps) for share in (pct_start, pct_final))
    scales = {up: div_factor, down: 1 / div_factor, transition_steps: 1 / final_div_factor}
    return piecewise_interpolate_schedule("linear", peak_value / div_factor, scales)


def cosine_onecycle_schedule(
    transition_steps: int,
    peak_value: float,
    pct_start: float = 0.3,
    div_factor: float = 25.0,
    final_div_factor: float = 1e4,
) -> Schedule:
    """Two half cosines: up from `peak_value / div_factor`, and down to that over `final_div_factor`."""
    _check_steps("cosine_onecycle_schedule", "transition_steps", transition_steps)
    scales = {
        int(pct_start * transition_steps): div_factor,
        transition_steps: 1 / (div_factor * final_div_factor),
    }
    return piecewise_interpolate_schedule("cosine", peak_value / div_factor, scales)
