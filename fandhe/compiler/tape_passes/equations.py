"""Helpers for passes that edit a tape's list of equations."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from fandhe.core.primitive import Primitive
from fandhe.core.spec import Spec
from fandhe.core.tape import Equation, Tape, Var
from fandhe.interpreters.higher_order import HigherOrder, map_tapes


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


def invariant_operands(equation: Equation) -> range:
    """For a loop, the positions of the operands that every step is given whole."""
    if not (isinstance(equation.primitive, HigherOrder) and equation.primitive.loops):
        return range(0)
    return range(equation.primitive.steered, equation.primitive.carry(equation.params).start)


def starting_with(loop: Equation, chains: Mapping[int, Sequence[Equation]]) -> Equation:
    """The loop, with some operands computed inside it, each by a chain of equations with one operand.

    A chain for an array that is taken by rows must be elementwise.
    """

    def changed(tape: Tape) -> Tape:
        inputs, first = list(tape.inputs), list[Equation]()
        for i, (*chain, last) in chains.items():
            source = chains[i][0].inputs[0]
            shape = source.shape if i in invariant_operands(loop) else source.shape[1:]
            inputs[i] = var = Var(Spec(shape, source.dtype))
            for equation in chain:
                var = emit(first, equation.primitive, var, **equation.params)
            first.append(Equation(last.primitive, (var,), (tape.inputs[i],), last.params))
        return Tape(inputs, tape.constants, [*first, *tape.equations], tape.outputs)

    operands = tuple(chains[i][0].inputs[0] if i in chains else var for i, var in enumerate(loop.inputs))
    return Equation(loop.primitive, operands, loop.outputs, map_tapes(loop.params, changed))
