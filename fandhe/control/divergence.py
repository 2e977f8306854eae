"""Finds the loops that `vmap` should run one example at a time.

Where examples take different branches or numbers of steps, a batch runs in lockstep, and selects whole
results for the active lanes. If a step writes only a few elements of those, the loop is then quadratic.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import compress

from fandhe.control import masking, step_cost
from fandhe.core.devices import gpu_in_use
from fandhe.core.primitive import Flags
from fandhe.core.tape import Tape, Var, tapes_in
from fandhe.core.trace import Params
from fandhe.interpreters.higher_order import HigherOrder
from fandhe.interpreters.tape_edits import cached

# Lockstep uses vector lanes, so it is worth this many times the work.
_LOCKSTEP_GAIN = 4


@cached
def _varying(tape: Tape, inputs: Flags) -> set[Var]:
    found = set(compress(tape.inputs, inputs))
    for equation in tape.equations:
        primitive, flags = equation.primitive, tuple(var in found for var in equation.inputs)
        if isinstance(primitive, HigherOrder) and any(flags):
            found.update(compress(equation.outputs, varying_results(primitive, equation.params, flags)))
        elif any(flags):
            found.update(equation.outputs)
    return found


def varying_outputs(tape: Tape, inputs: Flags) -> Flags:
    """Which outputs may differ between examples, if the flagged inputs do."""
    return tuple(map(_varying(tape, inputs).__contains__, tape.outputs))


def _flow(primitive: HigherOrder, params: Params, batched: Flags) -> tuple[bool, Flags, Flags]:
    """Whether examples take different paths, and the inputs and outputs of the bodies that vary."""
    inputs, outputs = primitive.propagate(params, batched, varying_outputs)
    predicates = [tape for tape in tapes_in(params) if tape not in primitive.bodies(params)]
    if not ((primitive.steered and batched[0]) or any(varying_outputs(x, inputs)[0] for x in predicates)):
        return False, inputs, outputs
    carry = primitive.carry(params)
    return True, tuple(flag or i in carry for i, flag in enumerate(inputs)), (True,) * len(outputs)


def varying_results(primitive: HigherOrder, params: Params, batched: Flags) -> Flags:
    return _flow(primitive, params, batched)[2]


def _selected(primitive: HigherOrder, params: Params, batched: Flags) -> Iterator[Var]:
    """The values that lockstep would select whole, here or further in."""
    diverges, inputs, _ = _flow(primitive, params, batched)
    for body in primitive.bodies(params):
        varying = _varying(body, inputs)
        if diverges:
            yield from body.outputs
            yield from varying.intersection(compress(body.inputs, masking.unsafe_inputs(body)))
        for equation in body.equations:
            flags = tuple(var in varying for var in equation.inputs)
            if isinstance(equation.primitive, HigherOrder) and any(flags):
                yield from _selected(equation.primitive, equation.params, flags)


def lockstep_is_costly(loop: HigherOrder, params: Params, batched: Flags) -> bool:
    """A GPU has no use for one example at a time, and processes must reach their collectives together.

    A callback that does not depend on the example must run once, not once for each.
    """
    if gpu_in_use() or any(
        tape.has_collectives or masking.joins_lanes(tape) or masking.acts_for_each_lane(tape)
        for tape in tapes_in(params)
    ):
        return False
    largest = max((var.size for var in _selected(loop, params, batched)), default=0)
    return step_cost.outweighs(largest // _LOCKSTEP_GAIN, params["body"])
