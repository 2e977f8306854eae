"""Runs a tape for a whole batch when only some of its elements, the active lanes, should run it.

An inactive lane's own values may be out of range, singular, or never end a loop. So wherever an operation
could fail, that lane is given the values of the first active one. That works at any depth of nesting, and
for pure callbacks and custom rules, with no change to the tape. A tape that prints runs lane by lane.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fandhe.core.primitive import Flags, Linear
from fandhe.core.spec import Value
from fandhe.core.tape import Equation, SideEffect, Tape, Var
from fandhe.interpreters import tape_edits, tape_transforms
from fandhe.interpreters.tape_edits import cached
from fandhe.primitives import arithmetic, concatenation, contraction, indexing, layout, reduction
from fandhe.primitives.collective import collective_p, divergence_error
from fandhe.primitives.elementwise import Elementwise, where
from fandhe.primitives.transcendental import power
from fandhe.primitives.windows import gather_window_p, scatter_window_p

# These take any operands, and in their rules a zero cotangent beats NaN.
_TOTAL = (
    Elementwise,
    Linear,
    concatenation.Concat,
    indexing.Update,
    reduction.Reduction,
    reduction.ArgExtremum,
    contraction.Matmul,
)
# What runs a tape as a loop over its lanes. `side_effects` supplies it, since loops are built on this module.
LANE_BY_LANE: list[Callable[[Tape, Value, Sequence[Value], Flags], list[Value]]] = []


@cached
def acts_for_each_lane(tape: Tape) -> bool:
    """Whether it has a side effect that an inactive lane must not have."""
    return tape.has_side_effects and any(
        each.primitive.each_example
        if isinstance(each.primitive, SideEffect)
        else getattr(each.params.get("rule"), "has_side_effects", False)
        for each in tape_edits.all_equations(tape)
    )


@cached
def joins_lanes(tape: Tape) -> bool:
    """Whether it has a collective over the examples of a `vmap`, in which every lane must take part."""
    return any(each.primitive is collective_p for each in tape_edits.all_equations(tape))


def unsafe_operands(equation: Equation) -> Sequence[Var]:
    if equation.primitive in (indexing.gather_p, indexing.scatter_p, gather_window_p, scatter_window_p):
        return equation.inputs[1 + equation.primitive.updates :]
    if equation.primitive is power and equation.outputs[0].dtype.kind == "i":
        return equation.inputs[1:]  # A negative exponent raises.
    return () if isinstance(equation.primitive, _TOTAL) else equation.inputs


@cached
def unsafe_inputs(tape: Tape) -> Flags:
    """Which inputs reach an operation that some values would make fail."""
    reached = [var for equation in tape.equations for var in unsafe_operands(equation)]
    found = set(tape_edits.excerpt(tape, tape.inputs, reached).inputs)
    return tuple(var in found for var in tape.inputs)


def any_active(active: Value) -> Value:
    return reduction.total(active, (0,))


def select(active: Value, new: Value, old: Value) -> Value:
    """`new` in the active lanes and `old` in the others. `new` has the batch axis, and `old` may."""
    return where(layout.pad_batched_rank(active, new.ndim - 1), new, old)


def run_active(tape: Tape, active: Value, args: Sequence[Value], batched: Flags) -> list[Value]:
    """The results of `tape`, each with a batch axis. They mean nothing in inactive lanes.

    If the tape has `unsafe_inputs`, some lane must be active.
    """
    if joins_lanes(tape):
        raise divergence_error()
    if acts_for_each_lane(tape):
        return LANE_BY_LANE[0](tape, active, args, batched)
    size, args = active.shape[0], list(args)
    exposed = [i for i, flag in enumerate(unsafe_inputs(tape)) if flag and batched[i]]
    if exposed and size:
        first = reduction.argmax_p(active, axis=0)
        for i in exposed:
            args[i] = select(active, args[i], indexing.gather_p(arithmetic.stop_gradient(args[i]), first))
    mapped, found = tape_transforms.batch_tape(tape, batched, size)
    return layout.batch_all((True, *found), (active, *mapped(*args)))[1:]
