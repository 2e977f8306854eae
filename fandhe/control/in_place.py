"""Finds the arrays that a tape changes in part, and which can therefore be changed in place."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fandhe.core.primitive import Primitive
from fandhe.core.spec import Value
from fandhe.core.tape import Equation, Tape, Var
from fandhe.interpreters.higher_order import HigherOrder
from fandhe.interpreters.tape_edits import cached
from fandhe.primitives import layout
from fandhe.primitives.elementwise import where
from fandhe.primitives.indexing import gather_p, scatter_p, slice_p, update_p
from fandhe.primitives.layout import reshape_p
from fandhe.primitives.windows import gather_window_p, scatter_window_p

# An array this small is written whole, from registers, so nothing is gained by changing it in place.
FEW_ELEMENTS = 16
# From this size, a branch that passes an array on must not copy it, even if another branch then has to.
COSTLY_TO_COPY = 256
# The read that reaches the same elements as each write.
READS: dict[Primitive, Primitive] = {
    update_p: slice_p,
    scatter_p: gather_p,
    scatter_window_p: gather_window_p,
}


def edited_operand(equation: Equation, result: int) -> int | None:
    """If the result is an operand with some elements updated, the position of that operand."""
    primitive = equation.primitive
    if not isinstance(primitive, HigherOrder):
        return 0 if primitive.updates or primitive is reshape_p else None
    bodies, carry = primitive.bodies(equation.params), primitive.carry(equation.params)
    position, *others = {edited_input(body, result) for body in bodies}
    if position is None or others or (primitive.loops and [position] != list(carry[result : result + 1])):
        return None
    return position + len(equation.inputs) - len(bodies[0].inputs)


def edits(tape: Tape, output: int) -> Iterator[tuple[int, int, int]]:
    """The edits that lead to an output, last first: the number of the equation, its operand and result."""
    var = tape.outputs[output]
    for number in reversed(range(len(tape.equations))):
        equation = tape.equations[number]
        if var in equation.outputs:
            result = equation.outputs.index(var)
            operand = edited_operand(equation, result)
            if operand is None:
                return
            yield number, operand, result
            var = equation.inputs[operand]


@cached
def edited_input(tape: Tape, output: int) -> int | None:
    """If the output is an input with some elements updated, the position of that input."""
    var = tape.outputs[output]
    for number, operand, _ in edits(tape, output):
        var = tape.equations[number].inputs[operand]
    return tape.inputs.index(var) if var in tape.inputs and var.shape == tape.outputs[output].shape else None


def as_edits(branches: Sequence[Tape]) -> list[Tape]:
    """Where one branch edits an array or passes it on, the branches that replace it write over all of it.

    The array is then changed in place, and costs nothing in the branches that leave it alone.
    """
    equations = [list(tape.equations) for tape in branches]
    outputs = [list(tape.outputs) for tape in branches]
    for j, var in enumerate(outputs[0]):
        sources = [edited_input(tape, j) for tape in branches] if var.size >= COSTLY_TO_COPY else []
        if len(edited := set(sources) - {None}) != 1 or (position := edited.pop()) is None:
            continue
        for k in (k for k, source in enumerate(sources) if source is None):
            operands, outputs[k][j] = (branches[k].inputs[position], outputs[k][j]), Var(var)
            params = {"window": tuple(map(range, var.shape)), "add": False}
            equations[k].append(Equation(update_p, operands, (outputs[k][j],), params))
    triples = zip(branches, equations, outputs, strict=True)
    return [Tape(tape.inputs, tape.constants, steps, outs) for tape, steps, outs in triples]


def as_read(write: Equation) -> Equation:
    x, part, *indices = write.inputs
    params = {key: value for key, value in write.params.items() if key not in ("add", "unique")}
    params |= {"shape": x.shape} if write.primitive is scatter_window_p else {}
    return Equation(READS[write.primitive], (x, *indices), (part,), params)


def as_assignment(write: Equation) -> Equation:
    """The write that sets the elements which this one sets or adds to."""
    return replace(write, params=write.params | {"add": False})


def masked_part(write: Equation, mask: Value, x: Value, part: Value, *indices: Value) -> Value:
    """What to write in place of `part`, so that `x` is left as it is where `mask` is false."""
    if write.params["add"]:
        # Adding a positive zero would change the sign of a negative one.
        zero = np.zeros((), x.dtype)
        return where(mask, part, zero if x.dtype.kind in "biu" else np.negative(zero))
    return layout.broadcast(where(mask, part, *as_read(write).apply(x, *indices)), part.shape)
