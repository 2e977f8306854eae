"""Helpers for passes that edit a tape's list of equations."""

from __future__ import annotations

from collections import Counter
from typing import Any

from fandhe.core.primitive import Primitive
from fandhe.core.tape import Equation, Tape, Var


def count_uses(tape: Tape) -> Counter[Var]:
    """How often each variable is an operand or an output. One that is neither has no entry."""
    return Counter([*tape.outputs, *(var for equation in tape.equations for var in equation.inputs)])


def producers(tape: Tape) -> dict[Var, Equation]:
    return {var: equation for equation in tape.equations for var in equation.outputs}


def emit(equations: list[Equation], primitive: Primitive, *inputs: Var, **params: Any) -> Var:
    """Appends an equation with one result, and returns that."""
    result = Var(primitive.infer(*inputs, **params))
    equations.append(Equation(primitive, inputs, (result,), params))
    return result
