"""Gradients of float16 and bfloat16 values are summed in float32 across the steps of a loop.

A sum of ones in bfloat16 stops growing at 256. So the constants of a loop's body, and the carries that pass
through it element by element, are held in float32. Every value is still rounded as it was.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import compress

from fandhe.core import dtypes
from fandhe.core.dtypes import FLOAT32
from fandhe.core.primitive import Flags
from fandhe.core.spec import Spec, Value
from fandhe.core.tape import Equation, Tape, Var, record
from fandhe.interpreters.tape_edits import cached
from fandhe.primitives import indexing, layout
from fandhe.primitives.arithmetic import stop_gradient, surrogate
from fandhe.primitives.casts import convert, convert_p
from fandhe.primitives.elementwise import Elementwise

# These read the wide array, so that a step which indexes it does not convert all of it.
_MOVES = {layout.reshape_p, layout.transpose_p, layout.broadcast_p, indexing.slice_p, indexing.gather_p}


def widen(x: Value) -> Value:
    return convert(x, FLOAT32) if dtypes.is_half(x.dtype) else x


def _reached(tape: Tape, sources: Iterable[Var]) -> set[Var]:
    """The variables that `sources` reach by moves, conversions and elementwise operations."""
    found = set(sources)
    for equation in tape.equations:
        primitive = equation.primitive
        passes = primitive in _MOVES or primitive is convert_p or isinstance(primitive, Elementwise)
        if passes and primitive.differentiable and not found.isdisjoint(equation.inputs):
            found.update(var for var in equation.outputs if dtypes.is_inexact(var.dtype))
    return found


@cached
def widened_body(body: Tape, carry: range, needs: Flags) -> tuple[Tape, Flags]:
    """The body with the flagged inputs in float32, and so the outputs that go back to them.

    The constants come before the inputs at `carry`. `needs` says which inputs need a gradient.
    """
    wide = [need and dtypes.is_half(var.dtype) for var, need in zip(body.inputs, needs, strict=True)]
    for i in compress(range(carry.start, len(wide)), wide[carry.start :]):
        wide[i] = i in carry and body.outputs[i - carry.start] in _reached(body, [body.inputs[i]])
    if not any(wide):
        return body, tuple(wide)
    carried = _reached(body, compress(body.inputs[carry.start :], wide[carry.start :]))

    def apply(equation: Equation, *args: Value) -> list[Value]:
        if equation.primitive in _MOVES:
            return list(equation.apply(*args))
        is_half = any(dtypes.is_half(var.dtype) for var in equation.outputs)
        if equation.primitive is convert_p and not is_half:
            return [convert(args[0], equation.params["dtype"])]
        narrow = [convert(x, var.dtype) for x, var in zip(args, equation.inputs, strict=True)]
        if not is_half or carried.isdisjoint(equation.outputs):
            return list(equation.apply(*narrow))
        (rounded,) = equation.apply(*map(stop_gradient, narrow))
        (exact,) = args if equation.primitive is convert_p else equation.apply(*map(widen, args))
        return [surrogate(widen(rounded), convert(exact, FLOAT32))]

    specs = [Spec(x.shape, FLOAT32) if flag else x for x, flag in zip(body.inputs, wide, strict=True)]
    likes = [*specs[carry.start : carry.stop], *body.outputs[len(carry) :]]

    def step(*args: Value) -> list[Value]:
        return [convert(x, like.dtype) for x, like in zip(body.replay(args, apply), likes, strict=True)]

    return record("vjp", step, specs)[0], tuple(wide)
