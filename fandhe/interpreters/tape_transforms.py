"""The transforms, from one tape to another. Primitives that hold a tape build their rules from these.

Each result is cached on the tape that it came from, so that it is traced, and compiled, once. The
tangents and cotangents of half-precision values are in float32, at both ends.
"""

from __future__ import annotations

from itertools import compress
from typing import NamedTuple

from fandhe.core import dtypes
from fandhe.core.primitive import Flags
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.tape import Tape, TapeTrace, record
from fandhe.interpreters.batch import BatchTrace
from fandhe.interpreters.flags import present, uncompress
from fandhe.interpreters.jvp import ForwardTrace
from fandhe.interpreters.tape_edits import cached
from fandhe.interpreters.vjp import ReverseTrace
from fandhe.primitives.casts import derivative_spec


@cached
def jvp_tape(tape: Tape, moving: Flags, wide: bool = True) -> tuple[Tape, Flags]:
    """From the inputs and the tangents of those `moving`, to the outputs and the flagged ones' tangents.

    Without `wide`, the tangents at its ends have the dtypes of their values.
    """
    count = len(tape.inputs)
    flags: list[bool] = []

    def function(*values: Value) -> list[Value]:
        trace = ForwardTrace("jvp", wide=wide)
        outs, slopes = trace.run(tape, values[:count], uncompress(moving, values[count:]))
        flags.extend(present(slopes))
        return [*outs, *compress(slopes, flags)]

    tangents = map(derivative_spec if wide else spec_of, compress(tape.inputs, moving))
    return record("jvp", function, [*tape.inputs, *tangents])[0], tuple(flags)


@cached
def batch_tape(tape: Tape, mapped: Flags, size: int) -> tuple[Tape, Flags]:
    """The tape over a batch, in the `mapped` inputs and in the flagged outputs."""
    flags: list[bool] = []

    def function(*values: Value) -> list[Value]:
        outs, found = BatchTrace("vmap").run(tape, values, mapped)
        flags.extend(found)
        return outs

    specs = [
        Spec((size, *x.shape), x.dtype) if flag else x for x, flag in zip(tape.inputs, mapped, strict=True)
    ]
    return record("vmap", function, specs)[0], tuple(flags)


class VjpTapes(NamedTuple):
    """Reverse mode, as a forward and a backward tape."""

    # From the inputs to the outputs, followed by further values that `backward` needs.
    forward: Tape
    # The residuals, as positions among the inputs of `forward` followed by its outputs.
    residuals: tuple[int, ...]
    # From the residuals and the cotangents of the `seeded` outputs, to those of the `reached` inputs.
    backward: Tape
    seeded: Flags
    reached: Flags


@cached
def vjp_tapes(tape: Tape, needs: Flags) -> VjpTapes:
    """The forward and backward tapes of the gradient in the inputs that need one."""
    with TapeTrace("vjp") as first:
        inputs = list(map(first.new_input, tape.inputs))
        outs, backward = ReverseTrace("vjp", wide=True).run(tape, inputs, needs)
        pairs = zip(backward.affected, outs, strict=True)
        seeded = tuple(flag and dtypes.is_inexact(x.dtype) for flag, x in pairs)
        with TapeTrace("vjp") as second:
            seeds = [second.new_input(derivative_spec(x)) for x in compress(outs, seeded)]
            gradients = backward(uncompress(seeded, seeds), last=True)
            reverse, saved = second.finish(compress(gradients, present(gradients)))
        forward = first.finish(outs)[0]
    known = [*forward.inputs, *forward.outputs]
    places = {var: i for i, var in enumerate(known)}
    for tracer in saved:
        if tracer.var not in places:
            places[tracer.var] = len(known)
            known.append(tracer.var)
    forward.outputs = known[len(forward.inputs) :]
    residuals = tuple(places[tracer.var] for tracer in saved)
    return VjpTapes(forward, residuals, reverse, seeded, present(gradients))
