"""Gives calls and loops kernels that compile their tapes, for when they run op by op."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from fandhe.backends import can_compile, executable
from fandhe.control.call import call_p
from fandhe.control.for_loop import for_p
from fandhe.control.reverse_loop import reverse_loop_p
from fandhe.control.scan import scan_p
from fandhe.control.while_loop import while_p
from fandhe.core.primitive import Primitive, watcher
from fandhe.core.spec import Value
from fandhe.core.tape import Tape, is_observable, record, tapes_in
from fandhe.core.trace import Params, open_traces
from fandhe.interpreters.jvp import recording
from fandhe.interpreters.tape_edits import consume

# What compiling costs, at all and for each equation, in units of replaying one equation (about 3 us).
_COMPILING, _COMPILING_EACH = 30_000, 500
# A guess at the steps of an inner loop whose count depends on data.
_UNKNOWN_STEPS = 16


def _size_and_work(tape: Tape) -> tuple[int, int]:
    """How many equations a tape holds at any depth, and about how many a replay runs."""
    size = work = 0
    for equation in tape.equations:
        inner = list(map(_size_and_work, tapes_in(equation.params)))
        steps = equation.params["length"] if equation.primitive is scan_p else 1
        if equation.primitive is for_p:
            steps = int(tape.constants.get(equation.inputs[0], _UNKNOWN_STEPS))
        size += 1 + sum(each for each, _ in inner)
        work += 1 + steps * sum(each for _, each in inner)
    return size, work


def _compiling_if_long(
    primitive: Primitive, name: str, runs: Callable[[Sequence[Value], Params], int]
) -> None:
    """A loop is compiled if that takes less time than `runs` replays of its tape, the parameter `name`."""

    def kernel(*args: Value, **params: Any) -> Any:
        size, work = _size_and_work(params[name])
        if runs(args, params) * work < _COMPILING + size * _COMPILING_EACH or watcher() or not can_compile():
            return primitive.evaluate(*args, **params)
        return executable(record("scan", lambda *values: primitive(*values, **params), args)[0])(args)

    primitive.kernel = kernel


def _while(*args: Value, cond: Tape, body: Tape, num_consts: int, **params: Any) -> list[Value]:
    """Replays steps for as long as compiling would take, and then compiles the rest."""
    (size, work), values = _size_and_work(body), list(args)
    for _ in range((_COMPILING + size * _COMPILING_EACH) // (work + 1)):
        if not cond(*values)[0]:
            return values[num_consts:]
        values = [*args[:num_consts], *consume(body, values)]
    rest = functools.partial(while_p, cond=cond, body=body, num_consts=num_consts, **params)
    if watcher() or not can_compile():
        return while_p.evaluate(*values, **rest.keywords)
    return executable(record("while_loop", rest, values)[0])(values)


def record_on_constants(primitive: Primitive) -> None:
    """Makes a call that communicates or has a side effect go on the tape, even if its operands are constants.

    It would otherwise run once for each trace, rather than for each call.
    """
    run = primitive.kernel

    def kernel(*args: Value, **params: Any) -> Any:
        if open_traces() and (trace := recording()) is not None and is_observable(primitive, params):
            return trace.handle(primitive, args, params)
        return run(*args, **params)

    primitive.kernel = kernel


while_p.kernel = _while
_compiling_if_long(scan_p, "body", lambda args, params: params["length"])
_compiling_if_long(for_p, "body", lambda args, params: int(args[0]))
# Op by op, a gradient costs several times its value.
_compiling_if_long(reverse_loop_p, "tape", lambda args, params: 4)
call_p.kernel = lambda *args, tape: executable(tape)(args)
# The other primitives that hold a tape simply replay it, which reaches these.
for _primitive in (call_p, scan_p, for_p, while_p, reverse_loop_p):
    record_on_constants(_primitive)
