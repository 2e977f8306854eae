"""The arithmetic of momentum and of the adaptive methods, which optimisers and transformations share.

A function that takes a `name` checks its options, and returns a `Leafwise`. The others are its `Rule`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.numpy.operands import check_choice
from fandhe.optim.leafwise import Direction, Leafwise, Slots
from fandhe.optim.updates import abs_squared, as_double, check_options, moving_average, scalar_like


def debias(decay: ArrayLike, step: Array) -> Array:
    """The factor that corrects a moving average for having started at zero."""
    return 1 / (1 - as_double(decay) ** step)


def average(slots: Slots, slot: str, new: Array, decay: ArrayLike) -> Array:
    slots[slot] = moving_average(slots[slot], new, decay)
    return slots[slot]


def root(square: Array, eps: ArrayLike, eps_root: ArrayLike) -> Array:
    return xp.sqrt(square + scalar_like(eps_root, square)) + scalar_like(eps, square)


def momentum(decay: ArrayLike, nesterov: bool, step: Array) -> Direction:
    def direction(g: Array, slots: Slots) -> Array:
        if decay is None:
            return g
        slots["trace"] = trace = g + slots["trace"] * scalar_like(decay, g)
        return g + trace * scalar_like(decay, g) if nesterov else trace

    return direction


def first_moment(slot: str, decay: ArrayLike, corrected: bool, nesterov: bool, step: Array) -> Direction:
    """The moving average of the gradients. With `nesterov`, what it would be after one more like this."""
    now = debias(decay, step) if corrected else 1.0
    later = debias(decay, step + 1) if nesterov else None

    def direction(g: Array, slots: Slots) -> Array:
        mean = average(slots, slot, g, decay)
        if later is None:
            return mean * scalar_like(now, g)
        return moving_average(mean * scalar_like(later, g), g * scalar_like(now, g), decay)

    return direction


def _mean_square(b2: ArrayLike, g: Array, slots: Slots) -> Array:
    return average(slots, "nu", abs_squared(g), b2)


def _adam_rule(
    b1: float,
    b2: float,
    eps: float,
    eps_root: float,
    nesterov: bool,
    second: Callable[..., Array],
    step: Array,
) -> Direction:
    mean, correction = first_moment("mu", b1, True, nesterov, step), debias(b2, step)
    return lambda g, slots: (
        mean(g, slots) / root(second(b2, g, slots) * scalar_like(correction, g), eps, eps_root)
    )


def check_adam(name: str, b1: float, b2: float, **small: float) -> None:
    check_options(name, below=1, b1=b1, b2=b2)
    check_options(name, **small)


def adam(
    name: str,
    b1: float,
    b2: float,
    eps: float,
    eps_root: float,
    mu_dtype: Any,
    nesterov: bool,
    second: Callable[..., Array] = _mean_square,
    first_nu: float = 0.0,
) -> Leafwise:
    """`second(b2, gradient, slots)` updates and returns the second moment, after the first is updated."""
    check_adam(name, b1, b2, eps=eps, eps_root=eps_root)
    rule = partial(_adam_rule, b1, b2, eps, eps_root, nesterov, second)
    return Leafwise(name, rule, {"mu": 0.0, "nu": first_nu}, {"mu": mu_dtype})


def over_root(g: Array, total: Array, eps: ArrayLike) -> Array:
    """`g / sqrt(total + eps)`, and 0 where `total` is."""
    return xp.where(total == 0, 0, g / xp.sqrt(xp.where(total == 0, 1, total) + scalar_like(eps, g)))


def _rss_rule(eps: float, step: Array) -> Direction:
    def direction(g: Array, slots: Slots) -> Array:
        slots["sum_of_squares"] = total = slots["sum_of_squares"] + abs_squared(g)
        return over_root(g, total, eps)

    return direction


def rss(name: str, initial_accumulator_value: float, eps: float) -> Leafwise:
    check_options(name, initial_accumulator_value=initial_accumulator_value, eps=eps)
    return Leafwise(name, partial(_rss_rule, eps), {"sum_of_squares": initial_accumulator_value})


def _rms_rule(decay: float, eps: float, eps_in_sqrt: bool, corrected: bool, step: Array) -> Direction:
    correction = debias(decay, step) if corrected else 1.0

    def direction(g: Array, slots: Slots) -> Array:
        variance = _mean_square(decay, g, slots) * scalar_like(correction, g)
        if "mu" in slots:
            variance = variance - abs_squared(average(slots, "mu", g, decay) * scalar_like(correction, g))
        least = scalar_like(eps, g)
        return g / (xp.sqrt(variance + least) if eps_in_sqrt else xp.sqrt(variance) + least)

    return direction


def rms(
    name: str,
    decay: float,
    eps: float,
    initial_scale: float,
    eps_in_sqrt: bool,
    centered: bool,
    corrected: bool,
) -> Leafwise:
    check_options(name, below=1, decay=decay)
    check_options(name, eps=eps, initial_scale=initial_scale)
    slots = {"nu": initial_scale} | ({"mu": 0.0} if centered else {})
    return Leafwise(name, partial(_rms_rule, decay, eps, eps_in_sqrt, corrected), slots)


def _lion_rule(b1: float, b2: float, mode: str, smooth_beta: float, step: Array) -> Direction:
    def direction(g: Array, slots: Slots) -> Array:
        blend = moving_average(slots["mu"], g, b1)
        average(slots, "mu", g, b2)
        if mode == "smooth":
            return xp.tanh(blend * scalar_like(smooth_beta, g))
        return xp.sign(blend) if mode == "hard" else xp.where(xp.abs(blend) < 1, blend, xp.sign(blend))

    return direction


def lion(
    name: str, b1: float, b2: float, mu_dtype: Any, mode: str = "hard", smooth_beta: float = 1.0
) -> Leafwise:
    check_adam(name, b1, b2)
    check_choice(name, "mode", mode, ("hard", "smooth", "refined"))
    return Leafwise(name, partial(_lion_rule, b1, b2, mode, smooth_beta), {"mu": 0.0}, {"mu": mu_dtype})
