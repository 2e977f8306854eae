"""Maxima, minima, clips and selections at a tie, decided by the operand that wins along a ray."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from fandhe.control.custom import Rule, custom_jvp_p
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.tape import Tape, record
from fandhe.interpreters.flags import Values
from fandhe.primitives import layout
from fandhe.primitives.arithmetic import absolute, clip, maximum, relu, sign, stop_gradient, subtract
from fandhe.primitives.elementwise import constant, where
from fandhe.primitives.reduction import total

# A slope below this part of the curvatures is rounding, by the size of the float.
_FLAT = {8: 1e-10, 4: 3e-5, 2: 0.01}


@functools.lru_cache(maxsize=64)
def _repeating(count: int, *specs: Spec) -> Tape:
    return record("jvp", lambda root, *_: [root] * count, specs)[0]


def by_rule(rule: Callable[..., Values], count: int, root: Value, *others: Value) -> Values:
    """`count` copies of `root`, which forward mode replaces by the results of `rule`."""
    function = _repeating(count, *map(spec_of, (root, *others)))
    return list(custom_jvp_p(root, *others, function=function, rule=Rule("a root", rule)))


def _sides(x: Value, slope: Value, curvature: Value) -> Values:
    """The slope of a distance from a Gram matrix is a difference of equal terms, and so not quite 0."""
    slope, curvature = stop_gradient(slope), stop_gradient(curvature)
    zero, sizes = constant(0, x), absolute(curvature)
    sizes = where((x == 0) & (sizes < np.inf), sizes, zero) * constant(_FLAT[x.dtype.itemsize], x)
    is_flat = absolute(slope) <= total(sizes * constant(1 / max(x.size, 1), x), tuple(range(x.ndim)))
    return [
        where((x == 0) & ~is_flat, sign(slope), zero),
        where((x == 0) & is_flat, sign(curvature), zero),
    ]


def departures(x: Value) -> Values:
    """Where `x` is 0, the sign of its slope along the ray, and where that is 0 too, that of its curvature.

    It must be under two forward traces. The signs are 0 elsewhere.
    """
    zeros = layout.zeros(x)

    def second(_: Value, x: Value, slope: Value, *tangents: Value) -> Values:
        return [*_sides(x, slope, tangents[-1]), layout.zeros(x), layout.zeros(x)]

    def first(zeros: Value, x: Value, _: Value, slope: Value) -> Values:
        return [*by_rule(second, 2, zeros, x, slope), layout.zeros(x), layout.zeros(x)]

    return by_rule(first, 2, zeros, x)


def _side(x: Value, y: Value, at_crossings: bool) -> Value:
    """Where they tie, the sign that `x - y` takes. It is 0 if their slopes differ, unless `at_crossings`."""
    crossing, touching = departures(subtract(x, y))
    return crossing + touching if at_crossings else touching


def selected(test: Primitive, compared: Values, operands: Values, at_crossings: bool) -> Value:
    """`where(*operands)` on `test(*compared)`. A tie is decided if the two branches meet there."""
    (condition, a, b), side = operands, _side(compared[0], compared[1], at_crossings)
    return where(where((side != 0) & (a == b), test(side, constant(0, side)), condition), a, b)


def decided(primitive: Primitive, operands: Values, out: Value, at_crossings: bool) -> Value:
    """`out`, with the derivatives of the winner of each tie."""
    side = functools.partial(_side, at_crossings=at_crossings)
    x = operands[0]
    if primitive is relu:
        return where(side(x, constant(0, x)) > 0, x, out)
    if primitive is clip:
        _, low, high = operands
        out = where((side(x, low) < 0) & (out == low), low, out)
        return where(side(x, high) > 0, high, out)
    y = operands[1]
    lead = side(x, y) if primitive is maximum else side(y, x)
    return where(lead > 0, x, where(lead < 0, y, out))
