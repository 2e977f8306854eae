"""Moves a read of an array's old elements ahead of the write to it, so that the write can happen in place.

A loop's body goes through this when it is recorded, so that its gradient updates in place too.
"""

from __future__ import annotations

from collections.abc import Sequence

from fandhe.core.tape import Equation, Tape, Var, is_effectful
from fandhe.interpreters.higher_order import HigherOrder
from fandhe.primitives.indexing import check_range_p


def overwritten_by(equation: Equation) -> Sequence[Var]:
    """The operands that it may change in place."""
    primitive = equation.primitive
    if "branches" in equation.params:
        return equation.inputs[1:]
    if isinstance(primitive, HigherOrder):
        return [equation.inputs[i] for i in primitive.carry(equation.params)]
    return equation.inputs[: primitive.updates]


def _needed_for(read: Equation, since: list[Equation]) -> list[Equation] | None:
    """`read` and what it needs among `since`, if they can all go ahead of the first of those."""
    wanted, needed = set(read.inputs), [read]
    for equation in reversed(since):
        if not wanted.isdisjoint(equation.outputs):
            if equation is since[0] or (is_effectful(equation) and equation.primitive is not check_range_p):
                return None
            wanted.update(equation.inputs)
            needed.append(equation)
    return needed[::-1]


def schedule_reads(tape: Tape) -> Tape:
    equations: list[Equation] = []
    writers: dict[Var, Equation] = {}
    for equation in tape.equations:
        is_read = equation.primitive.moves and 2 * equation.outputs[0].size <= equation.inputs[0].size
        writer = writers.get(equation.inputs[0]) if is_read else None
        at = equations.index(writer) if writer else 0
        if writer and (needed := _needed_for(equation, equations[at:])):
            equations[at:] = [*needed, *(each for each in equations[at:] if each not in needed)]
        else:
            equations.append(equation)
        for var in overwritten_by(equation):
            writers.setdefault(var, equation)
    return Tape(tape.inputs, tape.constants, equations, tape.outputs, reusable=tape.reusable)
