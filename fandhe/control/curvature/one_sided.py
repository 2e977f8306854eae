"""Derivatives along a ray, on which `abs(t)` is `t` and every root has a slope.

They are not linear in the direction. A function is smooth to the second order where the first is linear all
the same, and the second is a quadratic form, whose matrix is then the Hessian.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fandhe.control.curvature import root_flow
from fandhe.control.curvature.ties import by_rule, decidable, decided, departures
from fandhe.core import dtypes
from fandhe.core.spec import Value
from fandhe.core.tape import Equation, Tape, record
from fandhe.core.trace import Tracer
from fandhe.interpreters import tape_edits
from fandhe.interpreters.flags import Values, groups
from fandhe.interpreters.higher_order import HigherOrder, map_tapes
from fandhe.interpreters.jvp import ForwardTrace
from fandhe.interpreters.squares.roots import IDENTITIES, RADICANDS
from fandhe.interpreters.squares.trace import is_zero
from fandhe.interpreters.tape_edits import cached
from fandhe.primitives import layout
from fandhe.primitives.arithmetic import sqrt, subtract
from fandhe.primitives.elementwise import add, constant, where
from fandhe.primitives.transcendental import power

# The most equations that are traced again to find the roots that cannot move.
_SHORT = 64


def _length_rule(length: Callable[..., Value], *values: Value) -> Values:
    """Where `length(*operands)` is 0, its slope is the length of their slopes, and so again for that."""
    (root, *operands), (d_root, *tangents) = groups(values, len(values) // 2)

    def second_rule(*values: Value) -> Values:
        (x, *_), (slope, _, *slopes) = groups(values, len(values) // 2)
        return [x, where(x == 0, length(*slopes), slope)]

    # With `root` among the operands the next trace is sure to take these, though the tangents be constant.
    (slope,) = by_rule(second_rule, 1, length(*tangents), root, *tangents)
    return [*by_rule(second_rule, 1, root, root, *operands), where(root == 0, slope, d_root)]


def _sqrt_rule(root: Value, radicand: Value, d_root: Value, d_radicand: Value) -> Values:
    """The slope of a square root at 0 takes the radicand's second derivative, which the next trace has."""
    root, slope = by_rule(_second_sqrt_rule, 2, root, d_radicand)
    return [root, where(root == 0, slope, d_root)]


def _second_sqrt_rule(root: Value, rise: Value, d_root: Value, curvature: Value) -> Values:
    moves = (root == 0) & (curvature > 0)
    slope = sqrt(where(moves, curvature * constant(0.5, root), constant(1, root)))
    slope = where(moves, slope, constant(0, root))
    return [root, slope, where(root == 0, slope, d_root), layout.zeros(root)]


def _one_sided(equation: Equation, operands: Values, root: Value) -> Value:
    if equation.primitive in (sqrt, power):
        radicand = layout.broadcast(operands[0], root.shape)
        # At the edge of its domain it has no finite slope. A NaN marks what it reaches as not smooth.
        is_steep = departures(radicand)[0] != 0
        return where(is_steep, radicand * constant(np.nan, root), by_rule(_sqrt_rule, 1, root, radicand)[0])
    length = functools.partial(equation.primitive, **equation.params)
    return by_rule(functools.partial(_length_rule, length), 1, root, *operands)[0]


def _step(tape: Tape, decides: bool, equation: Equation, *operands: Value) -> Sequence[Value]:
    primitive = equation.primitive
    if primitive in IDENTITIES:
        return operands
    if isinstance(primitive, HigherOrder):
        return list(
            primitive(*operands, **map_tapes(equation.params, lambda x: _tape_along_rays(x, decides)))
        )
    outs = equation.apply(*operands)
    if decides and equation in decidable(tape):
        return [decided(primitive, operands, equation.params, *outs)]
    is_root = primitive in RADICANDS and root_flow.is_root(tape, equation)
    return [_one_sided(equation, operands, *outs)] if is_root else outs


def along_rays(tape: Tape, decides: bool, *args: Value) -> list[Value]:
    """`tape(*args)`, for `derivatives` to give the one-sided ones. It may leave ties undecided."""
    return tape.replay(args, functools.partial(_step, tape, decides))


@cached
def _tape_along_rays(tape: Tape, decides: bool) -> Tape:
    return record("jvp", functools.partial(along_rays, tape, decides), tape.inputs)[0]


def derivatives(function: Callable[..., Values], args: Values, direction: Sequence[Any]) -> list[Values]:
    """The results, and their first and second derivatives in a direction."""

    def first(*values: Value) -> Values:
        outs, slopes = ForwardTrace("jvp").run(function, values, direction)
        return [*outs, *map(layout.or_zeros, slopes, outs)]

    both, tangents = ForwardTrace("jvp").run(first, args, direction)
    outs, slopes = groups(both, len(both) // 2)
    return [outs, slopes, list(map(layout.or_zeros, tangents[len(outs) :], slopes))]


def _is_moving(tape: Tape, equation: Equation, operands: Values) -> tuple[Values, Value | None]:
    outs = _step(tape, True, equation, *operands)
    return outs, add(*departures(outs[0])) != 0 if root_flow.is_root(tape, equation) else None


def moves_a_root(tape: Tape, args: Values, direction: Sequence[Any]) -> Value:
    """Whether a root leaves 0 along a ray."""
    return derivatives(lambda *values: [root_flow.any_root(tape, values, _is_moving)], args, direction)[0][0]


def random_direction(rng: np.random.Generator, like: Value, *batch: int) -> Value:
    """Normal elements, moved away from 0."""
    parts = rng.standard_normal((1 + (like.dtype.kind == "c"), *batch, *like.shape))
    parts += np.sign(parts) / 2
    return np.asarray(parts[0] + 1j * parts[1] if len(parts) == 2 else parts[0]).astype(like.dtype)


@cached
def _moving(tape: Tape, equation: Equation) -> Value:
    """Which elements can leave 0, or leave their tie. The distance from a point to itself cannot.

    This is known only for the squares of a short, linear function.
    """
    part = tape_edits.excerpt(tape, tape.inputs, equation.inputs)
    if len(part.equations) > _SHORT or any(each.primitive.multiple for each in part.equations):
        return np.True_
    rng, found = np.random.default_rng(0), [np.True_]

    def radicand(*values: Value) -> Values:
        square = RADICANDS.get(equation.primitive, subtract)
        return [square(*along_rays(part, True, *values), **equation.params)]

    def find(*args: Value) -> Values:
        direction = [random_direction(rng, x) if dtypes.is_inexact(x.dtype) else None for x in args]
        (curvature,) = derivatives(radicand, args, direction)[2]
        # A comparison of linear functions has no curvature anywhere, but its ties are left all the same.
        is_known = not isinstance(curvature, Tracer) and (
            equation.primitive in RADICANDS or np.any(curvature)
        )
        if is_known and not np.all(curvature):
            found.append(curvature != 0)
        return []

    record("jvp", find, part.inputs)
    return found[-1]


def _is_zero(tape: Tape, equation: Equation, operands: Values) -> tuple[Values, Value | None]:
    outs = equation.apply(*operands)
    if equation in root_flow.stand_in_tests(tape):
        zeros = operands[0] == operands[1]
    elif equation.primitive in root_flow.BY_HAND and root_flow.is_root(tape, equation):
        return outs, (operands[0] == 0) & (operands[1] == 0)
    elif root_flow.is_root(tape, equation):
        zeros = outs[0] == 0
    else:
        return outs, None
    return outs, zeros if is_zero(zeros) else zeros & _moving(tape, equation)


def has_zero_root(tape: Tape, args: Values) -> Value:
    """Whether a root is 0, or would be but for a guard, and may not be nearby."""
    return root_flow.any_root(tape, args, _is_zero)
