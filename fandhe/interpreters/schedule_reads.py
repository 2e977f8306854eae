"""Moves a read of an array's old elements ahead of the write to it, so that the write can happen in place.

A loop's body goes through this when it is recorded, so that its gradient updates in place too.
"""

from __future__ import annotations

from collections.abc import Sequence

from fandhe.core.tape import Equation, Tape, Var, tapes_in
from fandhe.interpreters.higher_order import HigherOrder
from fandhe.interpreters.tape_edits import all_equations
from fandhe.primitives.indexing import check_range_p


def overwritten_by(equation: Equation) -> Sequence[Var]:
    """The operands that it may change in place."""
    primitive = equation.primitive
    if "branches" in equation.params:
        return equation.inputs[1:]
    if isinstance(primitive, HigherOrder):
        return [equation.inputs[i] for i in primitive.carry(equation.params)]
    return equation.inputs[: primitive.updates]


def _only_checks(equation: Equation) -> bool:
    """Whether it has no effect but to raise."""
    inner = (each for tape in tapes_in(equation.params) for each in all_equations(tape))
    return all(x.primitive is check_range_p or not x.primitive.effectful for x in (equation, *inner))


def _needed_for(read: Equation, since: list[Equation]) -> list[Equation] | None:
    """`read` and what it needs among `since`, if they can all go ahead of the first of those."""
    wanted, needed, written = set(read.inputs), [read], set(overwritten_by(read))
    for equation in reversed(since):
        if not wanted.isdisjoint(equation.outputs):
            if equation is since[0] or not _only_checks(equation):
                return None
            wanted.update(equation.inputs)
            needed.append(equation)
            written.update(overwritten_by(equation))
        elif any(var in written and var.shape for var in equation.inputs):
            return None  # It would save one copy at the price of another.
    return needed[::-1]


def _read_in_part(equation: Equation) -> Sequence[Var]:
    """The operands that it may read only a little of."""
    primitive = equation.primitive
    if isinstance(primitive, HigherOrder) and primitive.loops and primitive.steered:
        return equation.inputs[: primitive.carry(equation.params).start] if _only_checks(equation) else ()
    is_read = primitive.moves and 2 * equation.outputs[0].size <= equation.inputs[0].size
    return equation.inputs[:is_read]


def schedule_reads(tape: Tape) -> Tape:
    equations: list[Equation] = []
    writers: dict[Var, Equation] = {}
    for equation in tape.equations:
        for at in sorted({equations.index(writers[x]) for x in _read_in_part(equation) if x in writers}):
            if needed := _needed_for(equation, equations[at:]):
                equations[at:] = [*needed, *(each for each in equations[at:] if each not in needed)]
                break
        else:
            equations.append(equation)
        for var in overwritten_by(equation):
            writers.setdefault(var, equation)
    return Tape(tape.inputs, tape.constants, equations, tape.outputs, reusable=tape.reusable)
