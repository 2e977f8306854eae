"""The derivative of a block: its forward and backward equations, with loops and branches left whole."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from operator import and_
from typing import Any, NamedTuple

from fandhe.compiler.tape_passes.reversal.normalise import normalise
from fandhe.control.for_loop import for_p
from fandhe.control.switch import cond_p
from fandhe.control.while_loop import while_p
from fandhe.core.primitive import QUIET, Flags, Primitive
from fandhe.core.spec import Value
from fandhe.core.tape import Equation, Tape, TapeTrace, TapeTracer, Var
from fandhe.core.trace import Params
from fandhe.interpreters.flags import dense, fixed_point, present
from fandhe.interpreters.half_rules import Slots, rounded, widened
from fandhe.interpreters.higher_order import HigherOrder, active_outputs
from fandhe.interpreters.tape_edits import cached
from fandhe.interpreters.vjp import Backward, ReverseTrace, Selective, accumulate, sweep, take
from fandhe.interpreters.widening import in_float32
from fandhe.primitives.layout import or_zeros

CONTROL = (for_p, while_p, cond_p)


class Joint(NamedTuple):
    forward: Tape
    # From the cotangents of the seeded outputs and the sums so far of the accumulated inputs, to the
    # cotangents of the `reached` inputs. Its equations also read the variables of `forward`.
    backward: Tape
    # For each backward equation, how many forward ones lead up to the operation that it differentiates.
    positions: list[int]
    seeded: Flags
    accumulated: Flags
    # False for an input whose cotangent is zero, or its sum so far.
    reached: Flags


class Derivative(NamedTuple):
    """That of a loop or a branch. Its flags are those of the results, and twice those of the operands."""

    joints: list[Joint]
    seeded: Flags
    accumulated: Flags
    reached: Flags


@dataclass(slots=True, eq=False)
class Adjoint(Equation):
    """Stands for the reverse of a loop or a branch, with the operands and results of a backward tape."""

    derivative: Derivative | None = None


def derive(primitive: Primitive, params: Params, needs: Flags, live: Flags, summed: Flags) -> Derivative:
    """For cotangents of the `live` results. `summed` flags the operands that have a cotangent so far."""
    assert isinstance(primitive, HigherOrder)
    if primitive is cond_p:
        joints = [joint(branch, needs[1:], live, summed[1:]) for branch in params["branches"]]
        reached = (False, *map(any, zip(*(each.reached for each in joints), strict=True)))
        return Derivative(joints, live, tuple(map(and_, summed, reached)), reached)
    body, first = params["body"], params["num_consts"]
    active = primitive.propagate(params, needs, active_outputs)[0] if any(live) else (False,) * len(needs)
    constants = active[:first] + (False,) * len(live)
    live = fixed_point(live, lambda flags: joint(body, active, flags, constants).reached[first:])
    step = joint(body, active, live, constants)
    return Derivative([step], live, tuple(map(and_, constants, step.reached)), step.reached[:first] + live)


class _Sweep(ReverseTrace):
    """Reverse mode that notes where on `recorder` each node belongs, and stops at loops and branches."""

    def __init__(self, recorder: TapeTrace) -> None:
        super().__init__("vjp", wide=True)
        self.recorder = recorder
        self.positions: list[int] = []
        self.sums: list[Any] = []

    def process(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        parents = tuple(map(self.slot, args))
        if primitive in CONTROL:
            assert isinstance(primitive, HigherOrder)
            if (wide := in_float32(primitive, params, present(parents))) is not None:
                return wide(*args)
            outs = primitive(*map(self.primal, args), **params)
            equation = self.recorder.equations[-1]
            affected = primitive.propagate(params, present(parents), active_outputs)[1]
            back = Selective(lambda cotangents: self._adjoint(equation, parents, cotangents), affected)
            out = self.record_several(outs, back, parents)
            self.note_roots(primitive, args, params, out)
        else:
            out = super().process(primitive, args, params)
        self.positions += [len(self.recorder.equations)] * (len(self.nodes) - len(self.positions))
        return out

    def _adjoint(self, equation: Equation, parents: Slots, cotangents: Sequence[Any]) -> list[Any]:
        """The loop takes over an operand's sum so far, so that a few elements read cost as few additions."""
        summed = tuple(slot is not None and self.sums[slot] is not None for slot in parents)
        found = derive(equation.primitive, equation.params, present(parents), present(cotangents), summed)
        given = dense(found.seeded, cotangents, equation.outputs)
        for slot, var in compress(zip(parents, equation.inputs, strict=True), found.accumulated):
            given.append(or_zeros(None if slot is None else take(self.sums, slot), var))
        outputs = [
            Var(var) if flag else None for var, flag in zip(equation.inputs, found.reached, strict=True)
        ]
        inputs = tuple(map(self.recorder.var_of, given))
        self.recorder.equations.append(
            Adjoint(equation.primitive, inputs, tuple(filter(None, outputs)), {}, derivative=found)
        )
        return [var and TapeTracer(self.recorder, var) for var in outputs]

    def reverse(
        self, backward: Backward, seeds: Sequence[Any], sums: Sequence[Any], inputs: Sequence[Var]
    ) -> tuple[list[Any], list[int]]:
        """Records the backward pass. Returns the inputs' cotangents, and the position of each equation."""
        equations, positions = self.recorder.equations, list[int]()
        self.sums = [None] * backward.slots
        for slot, term in zip(backward.sources + backward.sinks, (*sums, *widened(seeds)), strict=True):
            if slot is not None and term is not None:
                accumulate(self.sums, slot, term)
        for node, position in reversed(list(zip(backward.nodes, self.positions, strict=True))):
            sweep([node], self.sums, accumulate)
            positions += [position] * (len(equations) - len(positions))
        gradients = [None if slot is None else take(self.sums, slot) for slot in backward.sources]
        gradients = rounded(gradients, inputs)
        return gradients, positions + [0] * (len(equations) - len(positions))


@cached
def joint(tape: Tape, needs: Flags, seeded: Flags, accumulated: Flags) -> Joint:
    """The derivative in the inputs that need one, for cotangents of the `seeded` outputs."""
    tape = normalise(tape)
    with TapeTrace("vjp", capture=False) as first:
        trace = _Sweep(first)
        outs, back = trace.run(tape, list(map(first.new_input, tape.inputs)), needs)
        with TapeTrace("vjp") as trace.recorder:
            seeds, sums = (
                [trace.recorder.new_input(x) if flag else None for x, flag in zip(likes, flags, strict=True)]
                for likes, flags in ((tape.outputs, seeded), (tape.inputs, accumulated))
            )
            gradients, positions = QUIET.copy().run(trace.reverse, back, seeds, sums, tape.inputs)
            reached = tuple(new is not old for new, old in zip(gradients, sums, strict=True))
            backward, captured = trace.recorder.finish(compress(gradients, reached))
        forward = first.finish(outs)[0]
    names = {var: tracer.var for var, tracer in zip(backward.inputs, captured, strict=False)}
    places = dict(zip(backward.equations, positions, strict=True))
    backward = backward.pruned(backward.outputs)
    backward.inputs = backward.inputs[len(captured) :]
    for equation in backward.equations:
        equation.inputs = tuple(names.get(var, var) for var in equation.inputs)
    backward.outputs = [names.get(var, var) for var in backward.outputs]
    positions = [places[equation] for equation in backward.equations]
    return Joint(forward, backward, positions, seeded, accumulated, reached)
