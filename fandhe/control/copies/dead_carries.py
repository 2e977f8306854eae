"""Removes the carries of loops, and the operands and results of branches, that nothing depends on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import compress

from fandhe.core.primitive import Flags
from fandhe.core.tape import Equation, Tape, is_effectful
from fandhe.interpreters.tape_edits import cached


@cached
def _part(tape: Tape, kept: Flags) -> tuple[Tape, Flags]:
    """The tape for the `kept` outputs, and which of its inputs that reads."""
    outputs = list(compress(tape.outputs, kept))
    live, equations = set(outputs), []
    for equation in reversed(tape.equations):
        wanted = tuple(var in live for var in equation.outputs)
        if any(wanted) or is_effectful(equation):
            narrow = _NARROWERS.get(equation.primitive.name)
            equations.append(narrow(equation, wanted) if narrow else equation)
            live.update(equations[-1].inputs)
    constants = {var: value for var, value in tape.constants.items() if var in live}
    return Tape(tape.inputs, constants, equations[::-1], outputs), tuple(var in live for var in tape.inputs)


def _taking(tape: Tape, inputs: Flags) -> Tape:
    return Tape(list(compress(tape.inputs, inputs)), tape.constants, tape.equations, tape.outputs)


def _either(*flags: Flags) -> Flags:
    return tuple(map(any, zip(*flags, strict=True)))


def _with(equation: Equation, inputs: Flags, outputs: Flags, **params: object) -> Equation:
    operands, results = tuple(compress(equation.inputs, inputs)), tuple(compress(equation.outputs, outputs))
    return replace(equation, inputs=operands, outputs=results, params=equation.params | params)


def _loop(equation: Equation, wanted: Flags) -> Equation:
    params, first = equation.params, equation.params["num_consts"]
    tapes, used = {}, tuple(i == 0 for i in range(len(equation.inputs)))
    if "cond" in params:
        tapes["cond"], used = _part(params["cond"], (True,))
    used = _either(used, (False,) * first + wanted)
    while True:
        tapes["body"], read = _part(params["body"], used[first:])
        before, used = used, _either(used, read)
        if used[first:] == before[first:]:
            narrowed = {name: _taking(tape, used) for name, tape in tapes.items()}
            return _with(equation, used, used[first:], num_consts=sum(used[:first]), **narrowed)


def _branch(equation: Equation, wanted: Flags) -> Equation:
    parts = [_part(tape, wanted) for tape in equation.params["branches"]]
    used = _either(*(read for _, read in parts))
    return _with(equation, (True, *used), wanted, branches=tuple(_taking(tape, used) for tape, _ in parts))


# By name, since the loops are built on this package.
_NARROWERS: dict[str, Callable[[Equation, Flags], Equation]] = {"for": _loop, "while": _loop, "cond": _branch}


def remove_dead_carries(tape: Tape) -> Tape:
    if not any(equation.primitive.name in _NARROWERS for equation in tape.equations):
        return tape
    return _part(tape, (True,) * len(tape.outputs))[0]
