"""Comparisons, signs, maxima and their kin at a tie, decided by the operand that wins along a ray."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from fandhe.control.custom import Rule, custom_jvp_p
from fandhe.core import dtypes
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.tape import Equation, Tape, Var, is_effectful, record
from fandhe.core.trace import Params
from fandhe.interpreters.flags import Values
from fandhe.interpreters.squares.trace import elements, is_zero
from fandhe.interpreters.tape_edits import all_equations, cached
from fandhe.primitives import arithmetic, layout
from fandhe.primitives.arithmetic import absolute, clip, maximum, relu, sign, stop_gradient, subtract
from fandhe.primitives.elementwise import constant, where
from fandhe.primitives.reduction import max_p, min_p, total

COMPARISONS = {arithmetic.less, arithmetic.less_equal, arithmetic.equal, arithmetic.not_equal}
BOUNDS = {maximum, arithmetic.minimum, clip, relu, max_p, min_p}
_STEPS = {sign, arithmetic.copysign, *COMPARISONS, *BOUNDS}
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


def may_tie(primitive: Primitive, operands: Values, out: Value) -> bool:
    """Whether it is a comparison or a sign of floats, and is not known to be away from its step."""
    if not (primitive is sign or primitive in COMPARISONS) or dtypes.kind(operands[0].dtype) != "f":
        return False
    if elements(out) is None:
        return True
    return not is_zero(out == 0 if primitive is sign else arithmetic.equal(*map(stop_gradient, operands)))


@cached
def decidable(tape: Tape) -> set[Equation]:
    """The equations that can tie, unless another outcome could make a check fail or a loop go on."""
    found: set[Equation] = set()
    fixed: set[Var] = {var for var in tape.outputs if not dtypes.is_inexact(var.dtype)}
    for each in reversed(tape.equations):
        primitive = each.primitive
        if (
            primitive.can_fail
            or getattr(primitive, "loops", False)
            or is_effectful(each)
            or fixed & {*each.outputs}
        ):
            fixed.update(var for var in each.inputs if not dtypes.is_inexact(var.dtype))
        elif primitive in _STEPS and dtypes.kind(each.inputs[0].dtype) == "f":
            found.add(each)
    return found


def has_ties(tape: Tape) -> bool:
    return any(each.primitive in _STEPS for each in all_equations(tape))


def _side(x: Value, y: Value) -> Value:
    """Where they tie, the sign that `x - y` takes."""
    crossing, touching = departures(subtract(x, y))
    return crossing + touching


def decided(primitive: Primitive, operands: Values, params: Params, out: Value) -> Value:
    """`out`, as it is just after each tie."""
    x, y, zero = operands[0], operands[-1], constant(0, operands[0])
    if primitive in COMPARISONS:
        return where((side := _side(x, y)) == 0, out, primitive(side, zero))
    if primitive is sign:
        return out + _side(x, zero)
    if primitive is arithmetic.copysign:
        way = primitive(constant(1, x), where((side := _side(y, zero)) == 0, y, side))
        return where(x == 0, x * _side(x, zero) * way, out)
    if primitive in (max_p, min_p):
        # Of the tied elements, those behind their mean drop out. That decides a tie of two.
        way = constant(1 if primitive is max_p else -1, x)
        is_behind = _side(x, layout.keep_axes(out, x.shape, params["axes"])) * way < 0
        return primitive(where(is_behind, -way * constant(np.inf, x), x), **params)
    if primitive is relu:
        return where(_side(x, zero) > 0, x, out)
    if primitive is clip:
        _, low, high = operands
        out = where((_side(x, low) < 0) & (out == low), low, out)
        return where(_side(x, high) > 0, high, out)
    lead = _side(x, y) if primitive is maximum else _side(y, x)
    return where(lead > 0, x, where(lead < 0, y, out))
