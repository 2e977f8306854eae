"""The base of the primitives that hold tapes: calls, branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress, repeat
from operator import or_

from fandhe.core import dtypes
from fandhe.core.primitive import Flags, Primitive
from fandhe.core.tape import Tape, tapes_in
from fandhe.core.trace import Params
from fandhe.interpreters.tape_edits import cached


class HigherOrder(Primitive):
    """Each of its tapes takes the last of its operands, or for a loop over arrays a row of them."""

    multiple = True
    makes_roots = True
    wide_rules = True
    loops = False
    # Whether its first operand chooses the branch or the number of steps.
    steered = False
    # Whether its `tape` may be replayed in its place, with no loss.
    inlines = False

    def bodies(self, params: Params) -> Sequence[Tape]:
        """The tapes whose outputs are its results. Any other tape is a predicate."""
        return tapes_in(params)

    def carry(self, params: Params) -> range:
        """The inputs of a loop's body that its first outputs go back to."""
        return range(0)

    def propagate(
        self, params: Params, operands: Flags, through: Callable[[Tape, Flags], Flags]
    ) -> tuple[Flags, Flags]:
        """Forward dataflow analysis: the flags of a body's inputs and outputs, from those of the operands.

        `through` gives the flags of a tape's outputs from those of its inputs.
        """
        bodies, carry = self.bodies(params), self.carry(params)
        inputs = operands[len(operands) - len(bodies[0].inputs) :]
        while True:
            outputs = tuple(map(any, zip(*(through(body, inputs) for body in bodies), strict=True)))
            before = inputs[carry.start : carry.stop]
            after = tuple(map(or_, before, outputs))
            if after == before:
                return inputs, after + outputs[len(carry) :]
            inputs = inputs[: carry.start] + after + inputs[carry.stop :]


@cached
def active_outputs(tape: Tape, inputs: Flags) -> Flags:
    """Which outputs may have a derivative in the flagged inputs."""
    found = set(compress(tape.inputs, inputs))
    for equation in tape.equations:
        primitive, flags = equation.primitive, tuple(var in found for var in equation.inputs)
        if primitive.differentiable and any(flags):
            results = (
                primitive.propagate(equation.params, flags, active_outputs)[1]
                if isinstance(primitive, HigherOrder)
                else repeat(True)
            )
            found.update(var for var in compress(equation.outputs, results) if dtypes.is_inexact(var.dtype))
    return tuple(var in found for var in tape.outputs)


def map_tapes(params: Params, change: Callable[[Tape], object]) -> Params:
    """`params`, with `change` applied to each tape among them."""

    def changed(value: object) -> object:
        if type(value) is tuple:
            return tuple(map(changed, value))
        return change(value) if isinstance(value, Tape) else value

    return {name: changed(value) for name, value in params.items()}
