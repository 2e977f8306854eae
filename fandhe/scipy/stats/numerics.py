"""What a distribution falls back on where it has no closed form: quadrature, sums and bisection."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.scipy.special.definitions import frozen, times
from fandhe.transforms.control.loops import fori_loop, while_loop
from fandhe.transforms.implicit import custom_root

Function = Callable[..., Any]

_BLOCK = 64


def _leading(points: np.ndarray[Any, Any], *others: ArrayLike) -> Array:
    """`points` along a new first axis, before those of the others."""
    return xp.asarray(points.reshape(-1, *[1] * max(map(xp.ndim, others))))


def log1mexp(x: Array) -> Array:
    """`log(1 - exp(x))`."""
    return xp.where(x < -math.log(2), xp.log1p(-xp.exp(x)), xp.log(-xp.expm1(x)))


def from_raw(m1: Array, m2: Array, m3: Array, m4: Array) -> tuple[Array, ...]:
    """The mean, variance, skewness and excess kurtosis, from the moments about 0."""
    var, third = m2 - m1 * m1, m3 - m1 * (3 * m2 - 2 * m1 * m1)
    fourth = m4 - m1 * (4 * m3 - m1 * (6 * m2 - 3 * m1 * m1))
    return m1, var, third / var**1.5, fourth / (var * var) - 3


def tail_mass(log_density: Function, x: Array, length: Array) -> Array:
    """The mass beyond `x`, where the density falls by a factor of e in about `length`, which has a sign."""
    t = _leading(np.arange(-24, 30) * 0.15, x, length)
    length, offsets = frozen(length), xp.exp(t - xp.exp(-t))
    weights = 0.15 * offsets * (1 + xp.exp(-t))
    return xp.abs(length) * xp.sum(weights * xp.exp(log_density(x + length * offsets)), axis=0)


def integrate(function: Function, low: Array, high: Array) -> Array:
    """The tanh-sinh rule, which copes with singular ends."""
    t = _leading(np.arange(-200, 201) / 50, low, high)
    share, rest = (1 / (1 + xp.exp(sign * math.pi * xp.sinh(t))) for sign in (-1, 1))
    weights = math.pi / 50 * xp.cosh(t) * share * rest
    return (high - low) * xp.sum(times(weights, function(low * rest + high * share)), axis=0)


def sum_between(term: Function, first: Array, last: Array, *shapes: Array) -> Array:
    """The sum of `term(k, *shapes)` over the whole numbers from `first` to `last`."""
    first, last, *_ = xp.broadcast_arrays(frozen(first), frozen(last), *shapes)
    steps = _leading(np.arange(float(_BLOCK)), first)
    last = xp.where(xp.isfinite(last - first), last, math.nan)

    def add_block(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        start, total = carry
        k = start + steps
        return start + _BLOCK, total + xp.sum(xp.where(k <= last, term(k, *shapes), 0), axis=0)

    _, total = while_loop(lambda carry: xp.any(carry[0] <= last), add_block, (first, xp.zeros_like(first)))
    return xp.where(xp.isnan(last), math.nan, total)


def first_where(holds: Function, low: Array, high: Array) -> Array:
    """The least whole number from `low` to `high` of which `holds`, which is monotone, is true."""

    def middle(below: Array, above: Array) -> Array:
        # With no upper bound yet, the distance from the start doubles.
        return xp.where(above == math.inf, 2 * below - low + 2, xp.floor(below / 2 + above / 2))

    def is_open(bracket: tuple[Array, Array]) -> Array:
        return (bracket[0] < middle(*bracket)) & (middle(*bracket) < bracket[1])

    def narrow(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        trial, moves = middle(*bracket), is_open(bracket)
        found = holds(trial)
        return xp.where(moves & ~found, trial, bracket[0]), xp.where(moves & found, trial, bracket[1])

    return xp.asarray(while_loop(lambda bracket: xp.any(is_open(bracket)), narrow, (low - 1, high))[1])


def rising_root(excess: Function, like: Array, *, positive: bool) -> Array:
    """The zero of a rising `excess`. It bisects the exponent, so that small roots keep their digits."""
    stretch = xp.exp if positive else xp.sinh

    def solve(function: Function, start: Array) -> Array:
        def halve(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            t, step = carry
            return xp.where(function(stretch(t)) < 0, t + step, t - step), step / 2

        return stretch(fori_loop(0, 64, halve, (start, xp.asarray(128.0)))[0])

    return xp.asarray(custom_root(excess, xp.zeros_like(like), solve, lambda g, y: y / g(xp.ones_like(y))))
