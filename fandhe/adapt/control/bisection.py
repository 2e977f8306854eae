"""Recognises bisection in a rolled loop, whose result has the slope of its bracket, not of the root."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

from fandhe.adapt import refusals
from fandhe.adapt.idioms import bisection
from fandhe.adapt.staging import thread
from fandhe.adapt.values import is_traced
from fandhe.core import dtypes
from fandhe.core.array import Array
from fandhe.core.primitive import Flags
from fandhe.core.spec import Value
from fandhe.core.tape import Tape, TapeTracer, Var
from fandhe.core.trace import Tracer
from fandhe.interpreters import tape_edits
from fandhe.interpreters.flags import fixed_point
from fandhe.interpreters.higher_order import active_outputs
from fandhe.transforms.custom import custom_jvp

# A search with fewer steps may be for a place in a table, or for a first guess.
FEWEST_STEPS = 18
_AFFINE = ("add", "subtract", "multiply", "divide", "convert")


def halved(result: Any) -> Any:
    """Returns `result`, which is a midpoint or half of a step, in a loop."""
    attempt = thread.attempt
    if attempt is None:
        return bisection.halved(result, depth=2)
    if attempt.loop is not None and is_traced(result) and type(result._value) is TapeTracer:
        attempt.halves.append(result._value.var)
    return result


def bracket(tape: Tape, halves: list[Var], carries: Sequence[Var | None]) -> Flags:
    """Which outputs of a step are ends of a bracket. `carries` has the input that each goes back to, if any.

    Each step halves a distance between them, and anything else reaches them only through comparisons.
    """
    parts = [tape_edits.excerpt(tape, tape.inputs, [var]) for var in halves if dtypes.is_inexact(var.dtype)]
    parts = [
        x for x in parts if len(x.equations) <= 3 and all(e.primitive.name in _AFFINE for e in x.equations)
    ]
    halving = {var for part in parts if {*part.inputs} <= {*carries} for var in part.inputs}

    def reached(sources: set[Any]) -> Flags:
        return active_outputs(tape, tuple(var in sources for var in tape.inputs))

    floats = {var for var in tape.inputs if dtypes.is_inexact(var.dtype)}
    moved = fixed_point(reached(floats - {*carries}), lambda flags: reached({*compress(carries, flags)}))
    decided = tape_edits.dependents(tape, tuple(var in floats - halving for var in tape.inputs))
    ends = tuple(follows and not moves for follows, moves in zip(reached(halving), moved, strict=True))
    is_decided = any(
        old in halving and new in decided
        for old, new in compress(zip(carries, tape.outputs, strict=True), ends)
    )
    return ends if is_decided else ()


def refusing_derivatives(name: str, end: Value, deciders: Sequence[Value]) -> Value:
    """`end`, which raises if it is differentiated in any of the values that decided it."""
    deciders = [x for x in deciders if isinstance(x, Tracer) and dtypes.is_inexact(x.dtype)]
    if not deciders:
        return end

    @custom_jvp
    def root(x: Any, *_: Any) -> Any:
        return x

    @root.defjvp
    def refuse(primals: Any, tangents: Any) -> Any:
        raise refusals.bisection_error(name)

    return root(*map(Array, (end, *deciders)))._value
