"""Adaptive methods that save memory, by keeping second moments for a leaf's axes and not its elements."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.optim.leafwise import Direction, Leafwise, Slots
from fandhe.optim.rules import average, over_root
from fandhe.optim.states import FactoredState, ScaleBySM3State
from fandhe.optim.updates import GradientTransformation, abs_squared, as_double, check_options, scalar_like

__all__ = ["scale_by_factored_rms", "scale_by_sm3"]


def _power_decay(step: Array, exponent: float) -> Array:
    return 1 - as_double(step + 1) ** -exponent


def scale_by_factored_rms(
    factored: bool = True,
    decay_rate: float = 0.8,
    step_offset: int = 0,
    min_dim_size_to_factor: int = 128,
    epsilon: float = 1e-30,
    decay_rate_fn: Callable[[Array, float], Any] = _power_decay,
) -> GradientTransformation:
    """Adafactor's scaling (Shazeer and Stern, 2018): mean squares by row and column, for a large leaf."""
    check_options("scale_by_factored_rms", decay_rate=decay_rate, epsilon=epsilon)
    least = min_dim_size_to_factor if factored else None
    rule = partial(_factored, least, decay_rate_fn, decay_rate, step_offset, epsilon)
    slots = {slot: partial(_first_moments, least, slot) for slot in ("v_row", "v_col", "v")}
    return Leafwise("scale_by_factored_rms", rule, slots).transformation(FactoredState)


def _averaged_axes(least: int | None, x: Array) -> dict[str, int]:
    """The axis that each slot averages over, if the two longest are long enough to factor."""
    order = sorted(range(x.ndim), key=x.shape.__getitem__)
    if least is None or x.ndim < 2 or x.shape[order[-2]] < least:
        return {}
    return {"v_row": order[-1], "v_col": order[-2]}


def _first_moments(least: int | None, slot: str, p: Array) -> Array:
    axes, real = _averaged_axes(least, p), xp.real(p)
    if slot in axes:
        return xp.zeros_like(xp.sum(real, axis=axes[slot]))
    return xp.zeros_like(real) if slot == "v" and not axes else xp.zeros(1, real.dtype)


def _factored(
    least: int | None, decay_at: Callable[..., Any], rate: float, offset: int, epsilon: float, step: Array
) -> Direction:
    decay = decay_at(step - 1 - offset, rate)

    def direction(g: Array, slots: Slots) -> Array:
        square, axes = abs_squared(g) + scalar_like(epsilon, g), _averaged_axes(least, g)
        if not axes:
            return g / xp.sqrt(average(slots, "v", square, decay))
        row, column = (
            xp.expand_dims(average(slots, slot, xp.mean(square, axis=axis), decay), axis)
            for slot, axis in axes.items()
        )
        return (
            g * (1 / xp.sqrt(row / xp.mean(row, axis=axes["v_col"], keepdims=True))) * (1 / xp.sqrt(column))
        )

    return direction


def scale_by_sm3(b1: float = 0.9, b2: float = 1.0, eps: float = 1e-8) -> GradientTransformation:
    """SM3 (Anil and others, 2019): Adagrad's sums, bounded by one maximum for each position on each axis."""
    check_options("scale_by_sm3", b1=b1, b2=b2, eps=eps)
    inner = Leafwise("scale_by_sm3", partial(_sm3, b1, b2, eps), {"mu": _first_bounds, "nu": 0.0})
    return inner.transformation(ScaleBySM3State)


def _first_bounds(p: Array) -> Array:
    return xp.zeros(sum(p.shape or (1,)), xp.real(p).dtype)


def _sm3(b1: float, b2: float, eps: float, step: Array) -> Direction:
    def direction(g: Array, slots: Slots) -> Array:
        square = xp.reshape(abs_squared(g), g.shape or (1,))
        others = [tuple(set(range(square.ndim)) - {axis}) for axis in range(square.ndim)]
        spans = itertools.pairwise([0, *itertools.accumulate(square.shape)])
        bounds = (xp.expand_dims(slots["mu"][a:b], axes) for (a, b), axes in zip(spans, others, strict=True))
        old = functools.reduce(xp.minimum, bounds) * scalar_like(b2, g)
        total = old + square * scalar_like(1 - b2 + (b2 == 1), g)
        slots["mu"] = xp.concat([xp.max(total, axis=axes) for axes in others])
        return average(slots, "nu", over_root(g, xp.reshape(total, g.shape), eps), b1)

    return direction
