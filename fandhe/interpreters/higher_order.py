"""The base of the primitives that hold tapes: calls, branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import or_

from fandhe.core.primitive import Flags, Primitive
from fandhe.core.tape import Tape, tapes_in
from fandhe.core.trace import Params


class HigherOrder(Primitive):
    """Each of its tapes takes the last of its operands, or for a loop over arrays a row of them."""

    multiple = True
    makes_roots = True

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


def map_tapes(params: Params, change: Callable[[Tape], object]) -> Params:
    """`params`, with `change` applied to each tape among them."""

    def changed(value: object) -> object:
        if type(value) is tuple:
            return tuple(map(changed, value))
        return change(value) if isinstance(value, Tape) else value

    return {name: changed(value) for name, value in params.items()}
