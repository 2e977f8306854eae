"""Roots that enter or leave a call, a branch or a loop.

Such a value crosses together with its square, stacked on a last axis, so the primitive keeps its signature.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress

from fandhe.core import dtypes, ownership
from fandhe.core.primitive import Flags, Primitive
from fandhe.core.spec import Spec, Value
from fandhe.core.tape import Tape, Var, is_observable, record, tapes_in
from fandhe.core.trace import Params, Trace, Tracer
from fandhe.interpreters.flags import Values
from fandhe.interpreters.higher_order import HigherOrder, map_tapes
from fandhe.interpreters.squares.roots import (
    CARRIERS,
    IDENTITIES,
    RADICANDS,
    Parts,
    everywhere,
    touches_little,
)
from fandhe.interpreters.tape_edits import all_equations, cached
from fandhe.primitives import concatenation, contraction
from fandhe.primitives.arithmetic import divide, sqrt, square, with_square
from fandhe.primitives.elementwise import constant, multiply
from fandhe.primitives.indexing import cut
from fandhe.primitives.linalg.norm import norm_p
from fandhe.primitives.transcendental import hypot, power


def is_source(primitive: Primitive, last: Value | None, following: bool) -> bool:
    """Whether a result is a root that needs following. `last` is the last operand, or None if unknown."""
    if primitive is power:
        return last is not None and last.size == 1 and not isinstance(last, Tracer) and everywhere(last, 0.5)
    return primitive in (sqrt, with_square) or (following and primitive in RADICANDS)


@cached
def _analysis(tape: Tape, inputs: Flags, following: bool | None) -> tuple[Flags, bool]:
    """Which outputs may be roots, and whether a root may be squared. With `following` None, none is made."""
    found, is_squared = set(compress(tape.inputs, inputs)), False
    for equation in tape.equations:
        primitive, flags = equation.primitive, tuple(var in found for var in equation.inputs)
        if isinstance(primitive, HigherOrder):
            given, results = _propagate(primitive, equation.params, flags, following)
            is_squared |= _squares(equation.params, given)
        else:
            last = tape.constants.get(equation.inputs[-1]) if flags else None
            made = following is not None and is_source(primitive, last, following)
            carries = flags[0] if primitive is divide else any(flags)
            carries &= not (primitive.updates and touches_little(primitive, equation.inputs, None))
            results = (made or (carries and (primitive.moves or primitive in CARRIERS | IDENTITIES)),)
            is_squared |= primitive in (square, power, hypot, norm_p) and any(flags)
            is_squared |= primitive in (multiply, contraction.matmul_p) and all(flags)
        found.update(var for var in compress(equation.outputs, results) if dtypes.is_inexact(var.dtype))
    return tuple(var in found for var in tape.outputs), is_squared


@cached
def _hardly_touched(tape: Tape) -> Flags:
    """The inputs of which the tape, or one inside it, reads or writes a small part."""
    found: set[Var] = set()
    for equation in reversed(tape.equations):
        primitive, inputs = equation.primitive, equation.inputs
        if isinstance(primitive, HigherOrder):
            for body in primitive.bodies(equation.params):
                found.update(compress(inputs[::-1], _hardly_touched(body)[::-1]))
        elif (primitive.moves or primitive.updates) and (
            equation.outputs[0] in found or touches_little(primitive, inputs, equation.outputs[0])
        ):
            found.add(inputs[0])
    return tuple(var in found for var in tape.inputs)


def _propagate(
    primitive: HigherOrder, params: Params, flags: Flags, following: bool | None
) -> tuple[Flags, Flags]:
    if primitive.loops and any(flags):
        skipped = _hardly_touched(params["body"])
        flags = tuple(flag and not skips for flag, skips in zip(flags, skipped, strict=True))
    return primitive.propagate(params, flags, lambda tape, inputs: _analysis(tape, inputs, following)[0])


def _squares(params: Params, inputs: Flags) -> bool:
    return any(inputs) and any(_analysis(tape, inputs, None)[1] for tape in tapes_in(params))


def _pair(x: Value) -> Value:
    return concatenation.stack([x, square(x)], x.ndim)


def _plain_pair(x: Value) -> Value:
    """One that is not taken for a root itself. Pairs of pairs would each run a loop once more."""
    return concatenation.stack([x + constant(-0.0, x), square(x)], x.ndim)


def _unpair(pair: Value) -> Value:
    return with_square(cut(pair, pair.ndim - 1, 0), cut(pair, pair.ndim - 1, 1))


def _where(flags: Flags, change: Callable[[Value], Value], values: Values) -> list[Value]:
    start = len(values) - len(flags)
    return [change(x) if i >= start and flags[i - start] else x for i, x in enumerate(values)]


@cached
def _on_pairs(tape: Tape, inputs: Flags, outputs: Flags, firsts: tuple[int, ...], loops: bool) -> Tape:
    """The tape with pairs at its flagged ends. Input `i` is read from its equal, `firsts[i]`."""

    def function(*given: Value) -> list[Value]:
        values = _where(inputs, _unpair, given)
        return _where(outputs, _plain_pair if loops else _pair, tape(*(values[i] for i in firsts)))

    return record("vjp", function, _where(inputs, lambda x: Spec((*x.shape, 2), x.dtype), tape.inputs))[0]


def _paired(
    primitive: HigherOrder, args: Values, params: Params, inputs: Flags, outputs: Flags
) -> tuple[tuple[Value, ...], Params]:
    bodies, carry = primitive.bodies(params), primitive.carry(params)
    seen: dict[object, int] = {}
    firsts = tuple(
        i if i in carry or not inputs[i] else seen.setdefault((id(x), var.shape), i)
        for i, (x, var) in enumerate(zip(args[len(args) - len(inputs) :], bodies[0].inputs, strict=True))
    )
    inside = (primitive, *(each.primitive for body in bodies for each in all_equations(body)))
    loops = any(isinstance(each, HigherOrder) and each.loops for each in inside)
    changed = map_tapes(
        params, lambda tape: _on_pairs(tape, inputs, outputs if tape in bodies else (), firsts, loops)
    )
    return tuple(_where(inputs, _pair, args)), changed


def with_squares(
    trace: Trace, primitive: HigherOrder, args: Values, params: Params, flags: Flags
) -> list[Value] | None:
    """The results, if the tapes square one of the flagged operands or a root from an earlier step."""
    inputs, outputs = _propagate(primitive, params, flags, True)
    if not _squares(params, inputs):
        return None
    pairs = trace.process(primitive, *_paired(primitive, args, params, inputs, outputs))
    return _where(outputs, _unpair, pairs)


def is_short_call(primitive: Primitive, params: Params) -> bool:
    """Whether it costs little to follow the operations inside, as `edges.py` must."""
    return isinstance(primitive, HigherOrder) and primitive.inlines and _is_short(params["tape"])


@cached
def _is_short(tape: Tape) -> bool:
    return len(tape.equations) <= 32 and not any(each.primitive.multiple for each in tape.equations)


def root_results(primitive: HigherOrder, params: Params, flags: Flags, following: bool) -> list[int]:
    """The results that may be roots. Squaring one runs the primitive again, which must go unnoticed."""
    found = [i for i, flag in enumerate(_propagate(primitive, params, flags, following)[1]) if flag]
    return [] if not found or is_observable(primitive, params) else found


def result_rule(
    primitive: HigherOrder, args: Values, params: Params, flags: Flags, i: int
) -> Callable[[], Parts]:
    """A function that gives the radicand of result `i`."""
    operands = [x if isinstance(x, Tracer) else ownership.snapshot(x) for x in args]

    def rule() -> Parts:
        paired, changed = _paired(primitive, operands, params, *_propagate(primitive, params, flags, True))
        pair = primitive(*paired, **changed)[i]
        return Parts(cut(pair, pair.ndim - 1, 1))

    return rule
