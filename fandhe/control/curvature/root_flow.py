"""Whether the roots on a tape can add curvature that is not recognised, and whether one of them is 0."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import compress
from operator import or_

import numpy as np

from fandhe.control.call import CompiledCall
from fandhe.control.curvature.ties import BOUNDS, COMPARISONS
from fandhe.core import dtypes
from fandhe.core.primitive import Flags, Linear, Primitive
from fandhe.core.spec import Value
from fandhe.core.tape import Equation, Tape, Var, record
from fandhe.interpreters.flags import Values
from fandhe.interpreters.higher_order import HigherOrder, map_tapes
from fandhe.interpreters.squares import root_tapes
from fandhe.interpreters.squares.roots import IDENTITIES, JOINS
from fandhe.interpreters.tape_edits import cached, dependents, excerpt, rewired
from fandhe.primitives import arithmetic, elementwise
from fandhe.primitives.checks import anywhere
from fandhe.primitives.contraction import matmul_p
from fandhe.primitives.linalg.norm import norm_p
from fandhe.primitives.transcendental import hypot, power

_PRODUCTS = {elementwise.multiply, elementwise.chain, matmul_p}
# What `abs` is also written with. Deciding their ties gives these a slope along a ray.
BY_HAND = {elementwise.multiply, arithmetic.maximum, arithmetic.minimum}
_PIECEWISE_LINEAR = {
    *JOINS,
    *(elementwise.add, elementwise.negative, arithmetic.subtract, arithmetic.surrogate, arithmetic.complex_p),
    *BOUNDS,
}
# For this many moves and scalings a trace is sure to know a root, with room for those of `debug_nans`.
_FOLLOWED = 8
# A guard is looked for among this many of the values before a root.
_NEAR = 24

Flows = tuple[int, ...]
# From a tape, an equation on it that holds no tape, and its operands, to its results and a mask or None.
Test = Callable[[Tape, Equation, Values], tuple[Sequence[Value], Value | None]]


class Flow(enum.IntEnum):
    """How a value depends on roots. From `ROOT` to `LINEAR` it is one, after so many moves and scalings."""

    NONE = 0
    ROOT = 1
    LINEAR = 2 + _FOLLOWED
    CURVED = 3 + _FOLLOWED


def is_root(tape: Tape, equation: Equation) -> bool:
    """Whether it makes a real root that is not negative, and that `holding_linear_roots` has not held."""
    primitive = equation.primitive
    if primitive in BY_HAND:
        return _is_abs_by_hand(tape, equation)
    if not primitive.makes_roots or primitive in (arithmetic.copysign, arithmetic.with_square):
        return False
    if not _held(tape).isdisjoint(equation.outputs):
        return False
    last = tape.constants.get(equation.inputs[-1]) if primitive is power else None
    return root_tapes.is_source(primitive, last, True) and dtypes.kind(equation.outputs[0].dtype) == "f"


def _is_abs_by_hand(tape: Tape, equation: Equation) -> bool:
    """Whether it is like `sign(x) * x`, `maximum(x, -x)` or `maximum(a - b, b - a)`."""
    makers = [each and each.primitive for each in map(_makers(tape).get, equation.inputs)]
    if dtypes.kind(equation.outputs[0].dtype) != "f" or not tape.constants.keys().isdisjoint(equation.inputs):
        return False
    if equation.primitive is elementwise.multiply:
        return arithmetic.sign in makers
    return elementwise.negative in makers or makers == [arithmetic.subtract] * 2


@cached
def _held(tape: Tape) -> set[Var]:
    pairs = (each.inputs for each in tape.equations if each.primitive is arithmetic.surrogate)
    return {x for x, y in pairs if x is y}


def holds_roots(equation: Equation) -> bool:
    primitive = equation.primitive
    return isinstance(primitive, HigherOrder) and any(map(has_roots, primitive.bodies(equation.params)))


@cached
def has_roots(tape: Tape) -> bool:
    return any(is_root(tape, each) or holds_roots(each) for each in tape.equations)


@cached
def _makers(tape: Tape) -> dict[Var, Equation]:
    return {var: equation for equation in tape.equations for var in equation.outputs}


def _may_be_square(tape: Tape, var: Var) -> bool:
    """Whether it is like `x * x` or `vdot(z, z)`, whose magnitude is the square of another."""

    def origin(var: Var) -> Var:
        while (maker := _makers(tape).get(var)) and (
            isinstance(maker.primitive, Linear) or maker.primitive.moves
        ):
            var = maker.inputs[0]
        return var

    if (maker := _makers(tape).get(origin(var))) is None:
        return False
    if maker.primitive not in _PRODUCTS:
        return maker.primitive in (arithmetic.square, power)
    x, y = map(origin, maker.inputs)
    return x is y or all(each.dtype.kind == "c" and each not in tape.constants for each in (x, y))


def _guards_of(tape: Tape, root: Equation) -> list[Equation]:
    """The maxima and comparisons whose results a root takes, perhaps moved, summed or scaled.

    A maximum under a norm is left out: that is a hinge, not a guard against rounding. For a branch or a call
    that holds roots, these are the comparisons that steer it.
    """
    guards = {*BOUNDS, *COMPARISONS} if root.primitive in (arithmetic.sqrt, power) else COMPARISONS
    waiting = [] if root.primitive in (arithmetic.absolute, *BY_HAND) else list(root.inputs)
    if isinstance(root.primitive, HigherOrder):
        waiting = [var for var in waiting if not dtypes.is_inexact(var.dtype)]
    found: list[Equation] = []
    seen: set[Var] = set()
    while waiting and len(seen) < _NEAR:
        if (var := waiting.pop(0)) in seen or (maker := _makers(tape).get(var)) is None:
            continue
        seen.add(var)
        primitive, is_discrete = maker.primitive, not dtypes.is_inexact(var.dtype)
        if primitive in guards and dtypes.kind(maker.inputs[0].dtype) == "f":
            found.append(maker)
        is_linear = _is_linear(primitive, [x in _makers(tape) for x in maker.inputs])
        if (is_linear or is_discrete) and primitive not in COMPARISONS and not primitive.multiple:
            waiting += maker.inputs
    return found


@cached
def stand_in_tests(tape: Tape) -> set[Equation]:
    """The comparisons that may keep a root from 0, as in `sqrt(where(s > 0, s, 1))`."""
    ends = [each for each in tape.equations if is_root(tape, each) or holds_roots(each)]
    guards = (guard for each in ends for guard in _guards_of(tape, each))
    roots = {each.outputs[0] for each in ends if is_root(tape, each)}
    return {each for each in guards if each.primitive in COMPARISONS and roots.isdisjoint(each.inputs)}


@cached
def _masks(tape: Tape) -> set[Var]:
    """Signs, comparisons, and what is computed from them other than by selecting among other results."""
    found: set[Var] = set()
    for each in tape.equations:
        selects = each.primitive is elementwise.where and any(x in _makers(tape) for x in each.inputs[1:])
        is_step = each.primitive is arithmetic.sign or each.primitive in COMPARISONS
        if is_step or not found.isdisjoint(each.inputs[selects:]):
            found.update(each.outputs)
    return found


def _is_scaling(primitive: Primitive, flows: Sequence[int]) -> bool:
    is_alone = sum(map(bool, flows)) == 1
    return is_alone and (primitive in _PRODUCTS or (primitive is arithmetic.divide and bool(flows[0])))


def _is_linear(primitive: Primitive, flows: Sequence[int]) -> bool:
    """Whether it is linear, at least piecewise, in the operands that have a flow."""
    is_linear = isinstance(primitive, Linear) or primitive.moves or primitive in _PIECEWISE_LINEAR
    return is_linear or _is_scaling(primitive, flows)


def _step(tape: Tape, equation: Equation, flows: list[int]) -> int:
    """The flow of the results of an equation that holds no tape."""
    primitive, most = equation.primitive, max(flows, default=Flow.NONE)
    if not primitive.differentiable:
        return Flow.NONE
    if is_root(tape, equation) and primitive in BY_HAND:
        return max(most, Flow.LINEAR)
    if is_root(tape, equation):
        is_known = most == Flow.NONE or (most < Flow.LINEAR and primitive in (hypot, norm_p))
        is_known &= not (primitive is arithmetic.absolute and _may_be_square(tape, equation.inputs[0]))
        if is_known and _guards_of(tape, equation):
            # Its square is recognised, but takes the radicand's curvature only in part, if at all, at a tie.
            return Flow.LINEAR
        return Flow.ROOT if is_known else Flow.CURVED
    if most in (Flow.NONE, Flow.CURVED):
        return most
    # A factor that steps at 0, as in `sign(x) * abs(x)`, is not the one that the square should take.
    is_scaling = _is_scaling(primitive, flows) and _masks(tape).isdisjoint(equation.inputs)
    if most < Flow.LINEAR:
        if primitive.moves or primitive in IDENTITIES or (is_scaling and primitive is not matmul_p):
            return most + (primitive not in IDENTITIES)
        # Squares are recognised. Higher powers have no curvature at 0, and lower ones no finite slope.
        exponent = tape.constants.get(equation.inputs[-1]) if primitive is power else None
        if exponent is not None and exponent.size == 1 and exponent != 1:
            return Flow.NONE
        is_square = primitive is elementwise.multiply and equation.inputs[0] is equation.inputs[1]
        if is_square or primitive is arithmetic.square or (primitive is arithmetic.divide and flows[1]):
            return Flow.NONE
    return Flow.LINEAR if _is_linear(primitive, flows) else Flow.CURVED


def _all_flows(tape: Tape, inputs: Flows) -> dict[Var, int]:
    found = dict(zip(tape.inputs, inputs, strict=True))
    for equation in tape.equations:
        flows = [found.get(var, Flow.NONE) for var in equation.inputs]
        if isinstance(equation.primitive, HigherOrder):
            results = _through(equation.primitive, equation, flows)[1]
        else:
            results = (_step(tape, equation, flows),) * len(equation.outputs)
        pairs = zip(equation.outputs, results, strict=True)
        found.update((var, flow) for var, flow in pairs if dtypes.is_inexact(var.dtype))
    return found


@cached
def _flows(tape: Tape, inputs: Flows) -> Flows:
    """The flows of the outputs, from those of the inputs."""
    found = _all_flows(tape, inputs)
    return tuple(found.get(var, Flow.NONE) for var in tape.outputs)


def _through(primitive: HigherOrder, equation: Equation, flows: Sequence[int]) -> tuple[Flows, Flows]:
    """The flows of its bodies' inputs, and of its results. Only a call is sure to keep roots known."""

    def crossing(each: Iterable[int]) -> Flows:
        return tuple(
            each if isinstance(primitive, CompiledCall) else (x and max(x, Flow.LINEAR) for x in each)
        )

    bodies, carry = primitive.bodies(equation.params), primitive.carry(equation.params)
    inputs = crossing(flows[len(flows) - len(bodies[0].inputs) :])
    while True:
        outputs = crossing(map(max, zip(*(_flows(body, inputs) for body in bodies), strict=True)))
        before = inputs[carry.start : carry.stop]
        if (after := tuple(map(max, before, outputs))) == before:
            return inputs, after + outputs[len(carry) :]
        inputs = inputs[: carry.start] + after + inputs[carry.stop :]


def is_curved(tape: Tape) -> bool:
    """Whether an output is nonlinear in the roots, other than by squares that are sure to be recognised."""
    return Flow.CURVED in _flows(tape, (Flow.NONE,) * len(tape.inputs))


@cached
def _holding(tape: Tape, inputs: Flows, outputs: Flags) -> tuple[Tape | None, Flags]:
    """`holding_linear_roots`, and the inputs that are used nonlinearly, given such `outputs`."""
    found, bent = _all_flows(tape, inputs), set(compress(tape.outputs, outputs))
    equations, is_changed = [], False
    for equation in reversed(tape.equations):
        primitive, flows = equation.primitive, tuple(found.get(var, Flow.NONE) for var in equation.inputs)
        results = tuple(var in bent for var in equation.outputs)
        if isinstance(primitive, HigherOrder):
            held, flags = _holding_bodies(primitive, equation, flows, results)
            bent.update(compress(equation.inputs[::-1], flags[::-1]))
            if held is not equation:
                equation, is_changed = held, True
        elif primitive.differentiable and (any(results) or not _is_linear(primitive, flows)):
            bent.update(equation.inputs)
        is_free = primitive not in BY_HAND and not any(results)
        if is_free and is_root(tape, equation) and found[equation.outputs[0]] != Flow.CURVED:
            # A value as its own surrogate is the identity, and marks the root as held.
            root = Var(equation.outputs[0])
            equations.append(Equation(arithmetic.surrogate, (root, root), equation.outputs, {}))
            equation, is_changed = replace(equation, outputs=(root,)), True
        equations.append(equation)
    changed = Tape(tape.inputs, tape.constants, equations[::-1], tape.outputs) if is_changed else None
    return changed, tuple(var in bent for var in tape.inputs)


def _holding_bodies(
    primitive: HigherOrder, equation: Equation, flows: Flows, outputs: Flags
) -> tuple[Equation, Flags]:
    """`_holding` for each body. What a step of a loop uses nonlinearly, the step before gives so."""
    bodies, carry = primitive.bodies(equation.params), primitive.carry(equation.params)
    inputs = _through(primitive, equation, flows)[0]
    while True:
        held, each = zip(*(_holding(body, inputs, outputs) for body in bodies), strict=True)
        flags = tuple(map(any, zip(*each, strict=True)))
        after = tuple(map(or_, outputs, flags[carry.start : carry.stop])) + outputs[len(carry) :]
        if after == outputs:
            break
        outputs = after
    # A loop of no steps returns its carry.
    flags = flags[: carry.start] + outputs[: len(carry)] + flags[carry.stop :]
    changed = dict(zip(bodies, held, strict=True))
    params = map_tapes(equation.params, lambda tape: changed.get(tape) or tape)
    return replace(equation, params=params) if any(held) else equation, flags


def holding_linear_roots(tape: Tape) -> Tape | None:
    """The tape with the roots that enter only linearly, as in an L1 penalty, left to the usual rules.

    None if there are none.
    """
    return _holding(tape, (Flow.NONE,) * len(tape.inputs), (False,) * len(tape.outputs))[0]


def _flagged(tape: Tape, args: Values, test: Test) -> tuple[Value, Values]:
    """Whether any root passes the test, and the outputs."""
    flags = [np.False_]

    def apply(equation: Equation, *args: Value) -> Sequence[Value]:
        primitive, params = equation.primitive, equation.params
        if isinstance(primitive, HigherOrder) and holds_roots(equation):
            # One more operand and result, which for a loop is the last of its carry.
            bodies, carry = primitive.bodies(params), primitive.carry(params)
            at = carry.stop if primitive.loops else len(bodies[0].inputs)
            params = map_tapes(params, lambda x: _with_flag(x, test, at, len(carry) if x in bodies else None))
            params |= {"num_carry": len(carry) + 1} if "num_carry" in params else {}
            place = at + len(args) - len(bodies[0].inputs)
            outs = list(primitive(*args[:place], np.False_, *args[place:], **params))
            flags.append(outs.pop(len(carry)))
            return outs
        results, passes = test(tape, equation, args)
        if passes is not None:
            flags.append(anywhere(passes))
        return results

    outs = tape.replay(args, apply)
    return functools.reduce(arithmetic.bitwise_or, flags), outs


@cached
def _with_flag(tape: Tape, test: Test, taken: int, given: int | None) -> Tape:
    """The tape with a flag at one position among its inputs, and at another, if any, among its outputs."""
    inputs = [*tape.inputs[:taken], Var(np.False_), *tape.inputs[taken:]]
    if given is None:
        return rewired(tape, inputs, tape.outputs)

    def function(*values: Value) -> list[Value]:
        flag, outs = _flagged(tape, [*values[:taken], *values[taken + 1 :]], test)
        return [*outs[:given], values[taken] | flag, *outs[given:]]

    return record("jvp", function, inputs)[0]


@cached
def up_to_roots(tape: Tape) -> Tape:
    """The part of the tape that its roots need."""
    ends = [var for x in tape.equations if is_root(tape, x) or holds_roots(x) for var in x.outputs[:1]]
    return rewired(excerpt(tape, tape.inputs, ends), tape.inputs, ends)


def reaches_a_root(tape: Tape, inputs: Flags) -> bool:
    """Whether a root may depend on the flagged inputs."""
    part = up_to_roots(tape)
    return not dependents(part, inputs).isdisjoint(part.outputs)


def any_root(tape: Tape, args: Values, test: Test) -> Value:
    """Whether an element of a root, or of a value before it, passes the test."""
    return _flagged(up_to_roots(tape), args, test)[0]
