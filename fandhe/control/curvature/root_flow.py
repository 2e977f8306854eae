"""Whether the roots on a tape can add curvature that is not recognised, and whether one of them is 0."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from fandhe.control.call import CompiledCall
from fandhe.core import dtypes
from fandhe.core.primitive import Flags, Linear, Primitive
from fandhe.core.spec import Value
from fandhe.core.tape import Equation, Tape, Var, record
from fandhe.interpreters import root_tapes
from fandhe.interpreters.flags import Values
from fandhe.interpreters.higher_order import HigherOrder, map_tapes
from fandhe.interpreters.roots import IDENTITIES, JOINS
from fandhe.interpreters.tape_edits import cached, rewired
from fandhe.primitives import arithmetic, elementwise, reduction
from fandhe.primitives.checks import anywhere
from fandhe.primitives.contraction import matmul_p
from fandhe.primitives.linalg.norm import norm_p
from fandhe.primitives.transcendental import hypot, power

_PRODUCTS = {elementwise.multiply, elementwise.chain, matmul_p}
_GUARDS = {arithmetic.maximum, arithmetic.minimum, arithmetic.clip, arithmetic.relu}
COMPARISONS = {arithmetic.less, arithmetic.less_equal, arithmetic.equal, arithmetic.not_equal}
_PIECEWISE_LINEAR = {
    *JOINS,
    *(elementwise.add, elementwise.negative, arithmetic.subtract, arithmetic.surrogate, arithmetic.complex_p),
    *_GUARDS,
    *(reduction.max_p, reduction.min_p),
}
# For this many moves and scalings, `squares.py` is sure to know a root, with room for those of `debug_nans`.
_FOLLOWED = 8

# From a tape, an equation on it that makes a root, its operands and the root, to the root and a mask.
Test = Callable[[Tape, Equation, Values, Value], tuple[Value, Value]]


class Flow(enum.IntEnum):
    """How a value depends on roots. From `ROOT` to `LINEAR` it is one, after so many moves and scalings."""

    NONE = 0
    ROOT = 1
    LINEAR = 2 + _FOLLOWED
    CURVED = 3 + _FOLLOWED


def is_root(tape: Tape, equation: Equation) -> bool:
    """Whether it makes a real root that is not negative, and that `holding_linear_roots` has not held."""
    primitive = equation.primitive
    if not primitive.makes_roots or primitive in (arithmetic.copysign, arithmetic.with_square):
        return False
    if not _held(tape).isdisjoint(equation.outputs):
        return False
    last = tape.constants.get(equation.inputs[-1]) if primitive is power else None
    return root_tapes.is_source(primitive, last, True) and dtypes.kind(equation.outputs[0].dtype) == "f"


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


def is_guard(tape: Tape, equation: Equation) -> bool:
    """Whether it is a maximum or the like, which `where(r > 0, r, 0)` is too.

    A branch of `where` that does more may have been made safe with a stand-in, and is wrong where not taken.
    """
    if equation.primitive is not elementwise.where:
        return equation.primitive in _GUARDS and dtypes.kind(equation.outputs[0].dtype) == "f"
    makers, (condition, *branches) = _makers(tape), equation.inputs
    test = makers.get(condition)
    if test is None or test.primitive not in COMPARISONS or dtypes.kind(test.inputs[0].dtype) != "f":
        return False

    def is_plain(var: Var) -> bool:
        maker = makers.get(var)
        if maker is None or is_root(tape, maker) or any(_same(tape, var, x) for x in test.inputs):
            return True
        return maker.primitive.moves and is_plain(maker.inputs[0])

    return all(map(is_plain, branches))


def _same(tape: Tape, x: Var, y: Var, depth: int = 4) -> bool:
    """Whether they are one value, or a short formula written twice."""
    a, b = _makers(tape).get(x), _makers(tape).get(y)
    if x is y or not (a and b and depth):
        return x is y
    if a.primitive is not b.primitive or a.primitive.multiple or a.params != b.params:
        return False
    return len(a.inputs) == len(b.inputs) and all(
        _same(tape, *pair, depth - 1) for pair in zip(a.inputs, b.inputs, strict=True)
    )


def _guards_of(tape: Tape, root: Equation) -> list[Equation]:
    """The maxima and the like whose results a square root takes, perhaps moved, summed or scaled."""
    waiting = [root.inputs[0]] if root.primitive in (arithmetic.sqrt, power) else []
    found, seen = [], set()
    while waiting:
        if (var := waiting.pop()) in seen or (maker := _makers(tape).get(var)) is None:
            continue
        seen.add(var)
        if is_guard(tape, maker):
            found.append(maker)
        if _is_linear(maker.primitive, [x in _makers(tape) for x in maker.inputs]):
            waiting += maker.inputs
    return found


@cached
def radicand_guards(tape: Tape) -> set[Equation]:
    return {guard for each in tape.equations if is_root(tape, each) for guard in _guards_of(tape, each)}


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
    if is_root(tape, equation):
        is_known = most == Flow.NONE or (most < Flow.LINEAR and primitive in (hypot, norm_p))
        is_known &= not (primitive is arithmetic.absolute and _may_be_square(tape, equation.inputs[0]))
        if is_known and _guards_of(tape, equation):
            # Its square is recognised, but takes only a share of the radicand's curvature at a tie.
            return Flow.LINEAR
        return Flow.ROOT if is_known else Flow.CURVED
    if most in (Flow.NONE, Flow.CURVED):
        return most
    is_scaling = _is_scaling(primitive, flows)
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


def _all_flows(tape: Tape, inputs: tuple[int, ...]) -> dict[Var, int]:
    found = dict(zip(tape.inputs, inputs, strict=True))
    for equation in tape.equations:
        flows = [found.get(var, Flow.NONE) for var in equation.inputs]
        if isinstance(equation.primitive, HigherOrder):
            results = _through(equation.primitive, equation, flows)
        else:
            results = (_step(tape, equation, flows),) * len(equation.outputs)
        pairs = zip(equation.outputs, results, strict=True)
        found.update((var, flow) for var, flow in pairs if dtypes.is_inexact(var.dtype))
    return found


@cached
def _flows(tape: Tape, inputs: tuple[int, ...]) -> tuple[int, ...]:
    """The flows of the outputs, from those of the inputs."""
    found = _all_flows(tape, inputs)
    return tuple(found.get(var, Flow.NONE) for var in tape.outputs)


def _through(primitive: HigherOrder, equation: Equation, flows: list[int]) -> tuple[int, ...]:
    """Only a call is sure to keep its operands and results known as roots."""
    if isinstance(primitive, CompiledCall):
        return _flows(equation.params["tape"], tuple(flows))

    def unknown(each: Sequence[int]) -> list[int]:
        return [flow and max(flow, Flow.LINEAR) for flow in each]

    bodies, carry = primitive.bodies(equation.params), primitive.carry(equation.params)
    inputs = unknown(flows[len(flows) - len(bodies[0].inputs) :])
    while True:
        outputs = unknown(list(map(max, zip(*(_flows(body, tuple(inputs)) for body in bodies), strict=True))))
        before = inputs[carry.start : carry.stop]
        if (after := list(map(max, before, outputs))) == before:
            return (*after, *outputs[len(carry) :])
        inputs[carry.start : carry.stop] = after


def is_curved(tape: Tape) -> bool:
    """Whether an output is nonlinear in the roots, other than by squares that are sure to be recognised."""
    return Flow.CURVED in _flows(tape, (Flow.NONE,) * len(tape.inputs))


@cached
def _holding(tape: Tape, inputs: tuple[int, ...], outputs: Flags) -> tuple[Tape | None, Flags]:
    """`holding_linear_roots`, and the inputs that are used nonlinearly, given such `outputs`."""
    found, bent = _all_flows(tape, inputs), set(compress(tape.outputs, outputs))
    equations, is_changed = [], False
    for equation in reversed(tape.equations):
        primitive, flows = equation.primitive, tuple(found.get(var, Flow.NONE) for var in equation.inputs)
        results = tuple(var in bent for var in equation.outputs)
        if isinstance(primitive, CompiledCall):
            inner, flags = _holding(equation.params["tape"], flows, results)
            bent.update(compress(equation.inputs, flags))
            if inner is not None:
                equation, is_changed = replace(equation, params=equation.params | {"tape": inner}), True
        elif primitive.differentiable and (any(results) or not _is_linear(primitive, flows)):
            bent.update(equation.inputs)
        if is_root(tape, equation) and not any(results) and found[equation.outputs[0]] != Flow.CURVED:
            # A value as its own surrogate is the identity, and marks the root as held.
            root = Var(equation.outputs[0])
            equations.append(Equation(arithmetic.surrogate, (root, root), equation.outputs, {}))
            equation, is_changed = replace(equation, outputs=(root,)), True
        equations.append(equation)
    changed = Tape(tape.inputs, tape.constants, equations[::-1], tape.outputs) if is_changed else None
    return changed, tuple(var in bent for var in tape.inputs)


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
        results = equation.apply(*args)
        if not is_root(tape, equation):
            return results
        root, passes = test(tape, equation, args, results[0])
        flags.append(anywhere(passes))
        return [root]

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


def any_root(tape: Tape, args: Values, test: Test) -> Value:
    """Whether an element of a root passes the test."""
    ends = [var for x in tape.equations if is_root(tape, x) or holds_roots(x) for var in x.outputs[:1]]
    return _flagged(tape.pruned(ends), args, test)[0]
