"""Derivatives along a ray, on which `abs(t)` is `t` and every root has a slope.

They are not linear in the direction. A function is smooth to the second order where the first is odd in
the direction, and the second is a quadratic form, whose matrix is then the Hessian.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fandhe.control.curvature import root_flow
from fandhe.control.curvature.ties import by_rule, decided, departures, selected
from fandhe.core import dtypes
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Value
from fandhe.core.tape import Equation, Tape, Var, record
from fandhe.core.trace import Tracer
from fandhe.interpreters import tape_edits
from fandhe.interpreters.flags import Values, groups
from fandhe.interpreters.higher_order import HigherOrder, map_tapes
from fandhe.interpreters.jvp import ForwardTrace
from fandhe.interpreters.roots import IDENTITIES, RADICANDS
from fandhe.interpreters.squares import is_zero
from fandhe.interpreters.tape_edits import cached
from fandhe.primitives import layout
from fandhe.primitives.arithmetic import sqrt
from fandhe.primitives.elementwise import constant, where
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
        return by_rule(_sqrt_rule, 1, root, layout.broadcast(operands[0], root.shape))[0]
    length = functools.partial(equation.primitive, **equation.params)
    return by_rule(functools.partial(_length_rule, length), 1, root, *operands)[0]


def along_rays(tape: Tape, *args: Value, has_roots: bool = False) -> list[Value]:
    """`tape(*args)`, for `derivatives` to give the one-sided ones. `has_roots` if `args` depend on roots."""
    behind_roots = set(tape.inputs if has_roots else ())
    tests: dict[Var, tuple[Primitive, Values]] = {}

    def apply(equation: Equation, *operands: Value) -> Sequence[Value]:
        primitive, params = equation.primitive, equation.params
        is_root, holds_roots = root_flow.is_root(tape, equation), root_flow.holds_roots(equation)
        is_behind = not behind_roots.isdisjoint(equation.inputs)
        if is_behind or is_root or holds_roots:
            behind_roots.update(equation.outputs)
        if primitive in IDENTITIES:
            return operands
        if isinstance(primitive, HigherOrder):
            is_behind |= primitive.loops and holds_roots
            return list(primitive(*operands, **map_tapes(params, lambda x: _tape_along_rays(x, is_behind))))
        outs = equation.apply(*operands)
        if primitive in root_flow.COMPARISONS:
            tests[equation.outputs[0]] = (primitive, operands)
        if (is_behind and root_flow.is_guard(tape, equation)) or equation in root_flow.radicand_guards(tape):
            if primitive is where:
                return [selected(*tests[equation.inputs[0]], operands, is_behind)]
            return [decided(primitive, operands, outs[0], is_behind)]
        return [_one_sided(equation, operands, *outs)] if is_root else outs

    return tape.replay(args, apply)


@cached
def _tape_along_rays(tape: Tape, has_roots: bool) -> Tape:
    return record("jvp", functools.partial(along_rays, tape, has_roots=has_roots), tape.inputs)[0]


def derivatives(
    function: Callable[..., Values], args: Values, direction: Sequence[Any], is_inner: bool = True
) -> tuple[Values, Values]:
    """The first and second derivatives in a direction. `is_inner` is that of the inner trace."""

    def first(*values: Value) -> Values:
        trace = ForwardTrace("jvp")

        def run(*tracers: Value) -> Values:
            trace.is_inner = is_inner
            return function(*tracers)

        outs, slopes = trace.run(run, values, direction)
        return list(map(layout.or_zeros, slopes, outs))

    slopes, curvatures = ForwardTrace("jvp").run(first, args, direction)
    return slopes, list(map(layout.or_zeros, curvatures, slopes))


def _slope(x: Value) -> Value:
    """The tangent of `x` as a value, or 0 if it has none. Only a rule can see it."""
    return by_rule(lambda _, x, __, slope: [slope, layout.zeros(x)], 1, layout.zeros(x), x)[0]


def _is_moving(tape: Tape, equation: Equation, operands: Values, root: Value) -> tuple[Value, Value]:
    root = _one_sided(equation, operands, root)
    return root, (root == 0) & (_slope(root) != 0)


def _any_on_ray(test: root_flow.Test, tape: Tape, args: Values, direction: Sequence[Any]) -> Value:
    def find(*values: Value) -> Values:
        return [root_flow.any_root(tape, values, test)]

    def first(*values: Value) -> Values:
        return ForwardTrace("jvp").run(find, values, direction)[0]

    return ForwardTrace("jvp").run(first, args, direction)[0][0]


def moves_a_root(tape: Tape, args: Values, direction: Sequence[Any]) -> Value:
    """Whether a root leaves 0 along a ray."""
    return _any_on_ray(_is_moving, tape, args, direction)


def _is_steep(tape: Tape, equation: Equation, operands: Values, root: Value) -> tuple[Value, Value]:
    if equation.primitive not in (sqrt, power):
        return _one_sided(equation, operands, root), np.False_
    # Any slope will do, for the square root of this root to be found steep.
    (moving,) = by_rule(lambda x, slope: [x, where(x == 0, constant(1, x), slope)], 1, root)
    return moving, (root == 0) & (departures(operands[0])[0] != 0)


def has_steep_root(tape: Tape, args: Values, direction: Sequence[Any]) -> Value:
    """Whether a square root is 0 and its radicand has a slope. `along_rays` is of no use then."""
    return _any_on_ray(_is_steep, tape, args, direction)


def random_direction(rng: np.random.Generator, like: Value, *batch: int) -> Value:
    """Normal elements, moved away from 0."""
    parts = rng.standard_normal((1 + (like.dtype.kind == "c"), *batch, *like.shape))
    parts += np.sign(parts) / 2
    return np.asarray(parts[0] + 1j * parts[1] if len(parts) == 2 else parts[0]).astype(like.dtype)


@cached
def _moving(tape: Tape, equation: Equation) -> Value:
    """Which elements of a root can leave 0. The distance from a point to itself cannot.

    This is known only for the root of a short, linear function.
    """
    part = tape_edits.excerpt(tape, tape.inputs, equation.inputs)
    if len(part.equations) > _SHORT or any(each.primitive.multiple for each in part.equations):
        return np.True_
    rng, found = np.random.default_rng(0), [np.True_]

    def radicand(*values: Value) -> Values:
        return [RADICANDS[equation.primitive](*along_rays(part, *values), **equation.params)]

    def find(*args: Value) -> Values:
        direction = [random_direction(rng, x) if dtypes.is_inexact(x.dtype) else None for x in args]
        (curvature,) = derivatives(radicand, args, direction, False)[1]
        if not isinstance(curvature, Tracer) and not np.all(curvature):
            found.append(curvature != 0)
        return []

    record("jvp", find, part.inputs)
    return found[-1]


def _is_zero(tape: Tape, equation: Equation, operands: Values, root: Value) -> tuple[Value, Value]:
    zeros = root == 0
    return root, zeros if is_zero(zeros) else zeros & _moving(tape, equation)


def has_zero_root(tape: Tape, args: Values) -> Value:
    """Whether a root is 0, and may not be nearby."""
    return root_flow.any_root(tape, args, _is_zero)
