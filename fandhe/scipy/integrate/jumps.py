"""The derivative that an integral or a solution gains when its function jumps at a place that moves.

Steps and panels are constants, so they know nothing of that motion. If the place moves by `d`, the result
changes by `d` times the value before the jump minus that after it. A jump can only be where a comparison, a
sign or a rounding in the function's tape changes its result, and the place moves as its operands do.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import fandhe.numpy as xp
from fandhe.control.call import CompiledCall
from fandhe.control.switch import cond_p, switch_values
from fandhe.core.array import Array
from fandhe.core.dtypes import FLOAT64
from fandhe.core.errors import UnsupportedError
from fandhe.core.primitive import Flags
from fandhe.core.spec import Value
from fandhe.core.tape import Equation, Tape, record
from fandhe.interpreters import tape_edits
from fandhe.interpreters.flags import Values, groups
from fandhe.primitives import arithmetic as a
from fandhe.primitives import layout
from fandhe.primitives.casts import convert
from fandhe.primitives.checks import forbid_derivative_p
from fandhe.scipy.iteration import Function, State, loop, pick, trace_at
from fandhe.transforms.control.branches import cond
from fandhe.transforms.forward import jvp
from fandhe.transforms.implicit import without_derivatives
from fandhe.transforms.stop_gradient import stop_gradient

_COMPARISONS, _STEPS = (a.less, a.less_equal), (a.sign, a.signbit, a.floor, a.ceil, a.trunc, a.rint)
_QUOTIENTS = (a.remainder, a.floor_divide)
_HALVINGS = 30
_SECOND_ORDER = (
    "{}: the function jumps at a place that moves, and that has only a first derivative here. Split the "
    "range there, with points, an event or a second call."
)


def _switches(equation: Equation) -> bool:
    kinds = (*_COMPARISONS, *_STEPS, *_QUOTIENTS, a.copysign)
    return equation.primitive in kinds and equation.inputs[0].dtype.kind == "f"


def _switch(equation: Equation, args: Values, out: Value) -> list[Value]:
    """A level that changes at the jump, and a margin that has a fixed value there."""
    primitive = equation.primitive
    if primitive in _QUOTIENTS:
        level, margin = a.floor_divide(*args), args[0] / args[1]
    elif primitive is a.copysign:
        level, margin = a.signbit(args[1]), args[1]
    else:
        level, margin = out, args[0] - args[1] if primitive in _COMPARISONS else args[0]
    return [layout.reshape(convert(x, FLOAT64), (x.size,)) for x in (level, margin)]


def _run(tape: Tape, moving: Flags, *args: Value) -> list[Value]:
    """The tape's results, and then the level and the margin of each switch that the flagged inputs move."""
    found, moved = list[Value](), tape_edits.dependents(tape, moving, smooth=True)

    def apply(equation: Equation, *operands: Value) -> Sequence[Value]:
        flags, count = tuple(var in moved for var in equation.inputs), len(equation.outputs)
        if isinstance(equation.primitive, CompiledCall):
            outs = _run(equation.params["tape"], flags, *operands)
        elif equation.primitive is cond_p:
            outs = _run_branches(equation, flags[1:], *operands)
        else:
            outs = list(equation.apply(*operands))
            outs += _switch(equation, operands, outs[0]) if any(flags) and _switches(equation) else []
        found.extend(outs[count:])
        return outs[:count]

    return [*tape.replay(args, apply), *found]


def _run_branches(equation: Equation, moving: Flags, index: Value, *args: Value) -> list[Value]:
    """The switches of a branch that is not taken are zeros."""
    count, branches = len(equation.outputs), equation.params["branches"]
    tapes = [record("cond", partial(_run, each, moving), each.inputs)[0] for each in branches]

    def branch(k: int, *values: Value) -> list[Value]:
        outs, own = groups(tapes[k](*values), count)
        parts = (own if i == k else map(layout.zeros, each.outputs[count:]) for i, each in enumerate(tapes))
        return [*outs, *(x for part in parts for x in part)]

    return switch_values(index, [partial(branch, k) for k in range(len(tapes))], args)


def _switching(function: Function, point: tuple[Array, ...]) -> tuple[Tape, list[Value]]:
    """The tape of the function's switches, and what it closes over. The first argument stays put."""
    tape, closure, _ = trace_at(function, point)
    moving = tuple(i != len(closure) for i in range(len(tape.inputs)))
    whole = record("jumps", partial(_run, tape, moving), tape.inputs)[0]
    needed = tape_edits.excerpt(whole, whole.inputs, whole.outputs[len(tape.outputs) :])
    return tape_edits.rewired(needed, whole.inputs, needed.outputs), closure


def may_jump(function: Function, point: tuple[Array, ...]) -> bool:
    """Any switch counts, since at a known point Python may hide others behind it."""
    return any(map(_switches, tape_edits.all_equations(trace_at(function, point)[0])))


def jump_term(operation: str, function: Function, path: Function, ends: Any, is_due: Any, like: Array) -> Any:
    """Zeros whose derivative is what the first jump along `path(s)`, for `s` between `ends`, adds.

    `path` gives the arguments of `function`: a constant place, and for a differential equation the state.
    """
    whole, closure = _switching(function, path(ends[0]))
    if not whole.outputs:
        return xp.zeros_like(like)

    def switches(*point: Array) -> tuple[Array, Array]:
        found = list(map(Array, whole(*closure, *(x._value for x in point))))
        return xp.concat(found[::2]), xp.concat(found[1::2])

    def levels(s: Array) -> Array:
        return switches(*path(s))[0]

    def bisect(is_past: Function) -> Any:
        def halve(s: State) -> State:
            middle = (s["ends"][0] + s["ends"][1]) / 2
            halves = (s["ends"][0], middle), (middle, s["ends"][1])
            return {"ends": pick(is_past(levels(middle)), *halves), "count": s["count"] + 1}

        return loop(lambda s: s["count"] < _HALVINGS, halve, {"ends": ends, "count": 0})["ends"]

    def locate() -> tuple[Array, ...]:
        low, high = bisect(lambda found: xp.any(found != first))
        which, point = xp.argmax(levels(high) != first), path(low)
        # A sign passes through a third level on the way.
        high = xp.maximum(high, bisect(lambda found: found[which] == last[which])[1])
        start, before, after, end = (function(*path(s)) for s in (ends[0], low, high, ends[1]))
        rate = jvp(lambda *xs: switches(*xs)[1][which], point, (xp.ones(()), before)[: len(point)])[1]
        # Across a mere kink, the function changes far less than it does on either side.
        smooth = 1e-4 * (xp.abs(before - start) + xp.abs(end - after)) + 1e-9 * xp.abs(before)
        gap = xp.where(xp.abs(before - after) <= smooth, 0, (before - after) / rate)
        return low, which, xp.where(xp.isfinite(gap), gap, 0)

    def term() -> Any:
        low, which, gap = without_derivatives(operation, locate)
        margin, text = switches(*path(low))[1][which], _SECOND_ORDER.format(operation)
        jumps = xp.any(gap != 0)
        margin = Array(
            forbid_derivative_p(margin._value, jumps._value, order=2, error=UnsupportedError, message=text)
        )
        return gap * xp.where(jumps, stop_gradient(margin) - margin, 0)

    first, last = without_derivatives(operation, lambda: (levels(ends[0]), levels(ends[1])))
    return cond(is_due & xp.any((first != last) & ~xp.isnan(first + last)), term, lambda: xp.zeros_like(like))
