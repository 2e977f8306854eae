"""Scratch arrays: room for a result of traced length, of which only the elements that were written are read.

Clearing one in each step of a loop would cost its whole size, and so would its cotangent. So a loop or a
branch takes its body's scratch arrays as operands and gives them back, and one array serves every step.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fandhe.control.in_place import edited_operand
from fandhe.core.dtypes import DType
from fandhe.core.primitive import Flags, Primitive
from fandhe.core.spec import Shape, Spec, Value
from fandhe.core.tape import Tape, Var
from fandhe.core.trace import Tracer
from fandhe.interpreters.flags import Values
from fandhe.primitives import layout

# Up to this many elements are cleared in each step, which leaves the steps independent of each other.
CHEAP_TO_CLEAR = 256


class Scratch(Primitive):
    """An array with any elements. The operand is not read: it only brings the primitive to a trace."""

    differentiable = False

    def evaluate(self, anchor: Value, *, shape: Shape, dtype: DType) -> Value:
        return layout.full(shape, 0, dtype)

    expand = evaluate

    def infer(self, anchor: Spec, *, shape: Shape, dtype: DType) -> Spec:
        return Spec(shape, dtype)

    def batch(self, batched: Flags, anchor: Value, *, shape: Shape, **params: Any) -> Value:
        return self(anchor, shape=(anchor.shape[0], *shape), **params)


scratch_p = Scratch("scratch")


def scratch(like: Value, nearby: Sequence[Any]) -> Value:
    """A scratch array, in the innermost trace that one of the values `nearby` has."""
    anchor = next((x for x in nearby if isinstance(x, Tracer)), None)
    if anchor is None or like.size <= CHEAP_TO_CLEAR:
        return layout.zeros(like)
    return scratch_p(anchor, shape=like.shape, dtype=like.dtype)


def _scratch_in(tape: Tape) -> list[Var]:
    return [each.outputs[0] for each in tape.equations if each.primitive is scratch_p]


def _last_version(tape: Tape, var: Var) -> Var:
    current = var
    for equation in tape.equations:
        if current in equation.inputs:
            sources = (edited_operand(equation, j) for j in range(len(equation.outputs)))
            edited = [j for j, i in enumerate(sources) if i is not None and equation.inputs[i] is current]
            if edited and equation.outputs[edited[0]].shape == var.shape:
                current = equation.outputs[edited[0]]
    return current


def lifted(tapes: Sequence[Tape], takes: int, gives: int, operands: Values) -> tuple[list[Tape], list[Value]]:
    """The tapes with their scratch arrays passed in and out, and the arrays to start with.

    The new inputs come after the first `takes`, and the new outputs after the first `gives`.
    """
    found = [var for tape in tapes for var in _scratch_in(tape)]
    if not found:
        return list(tapes), []
    changed = []
    for tape in tapes:
        own = _scratch_in(tape)
        first = [var if var in own else Var(var) for var in found]
        last = [_last_version(tape, var) for var in first]
        inputs = [*tape.inputs[:takes], *first, *tape.inputs[takes:]]
        outputs = [*tape.outputs[:gives], *last, *tape.outputs[gives:]]
        equations = [each for each in tape.equations if each.primitive is not scratch_p]
        changed.append(Tape(inputs, tape.constants, equations, outputs))
    return changed, [scratch(var, operands) for var in found]
