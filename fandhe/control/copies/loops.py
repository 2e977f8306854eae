"""Applies a loop primitive, after the rewrites of this package."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from fandhe.control.copies import choices
from fandhe.control.copies.rotation import in_phases, rotating
from fandhe.control.copies.splitting import Block, Path, TooManyPathsError, Work
from fandhe.control.copies.views import through_views
from fandhe.control.in_place import COSTLY_TO_COPY
from fandhe.core.spec import Value
from fandhe.core.tape import Equation, Tape, TapeTrace
from fandhe.core.trace import Params, open_traces
from fandhe.interpreters.flags import Values
from fandhe.interpreters.higher_order import HigherOrder
from fandhe.interpreters.tape_edits import all_equations

# The rewritten loop takes longer to compile. It may be this many times as long, or have an equation for each
# element of an array that it no longer copies, up to a limit.
_GROWTH = 8
_MOST_EQUATIONS = 5000


def _length(tape: Tape) -> int:
    return sum(1 for _ in all_equations(tape))


def _is_inner() -> bool:
    """Whether the body of another loop is being recorded, which will know more of this one's operands."""
    for trace in reversed(open_traces()):
        if trace.records_loop or trace.transform == "jit":
            return trace.records_loop
    return False


def _rewritten(path: Path, loop: Equation) -> Block | None:
    if found := in_phases(path, loop):
        new, *rest = found.equations
        new = replace(new, params=new.params | {"body": through_views(new.params["body"])})
        return Block([new, *rest], found.outputs)
    return None


def apply_loop(loop: HigherOrder, operands: Values, params: Params) -> list[Value]:
    """`loop(*operands, **params)`."""
    params = params | {"body": (body := through_views(params["body"]))}
    is_due = not _is_inner() if choices.has_choices(body) else rotating(body, loop.carry(params))
    if not is_due:
        return list(loop(*operands, **params))
    with TapeTrace("jit") as trace:
        tape, captured = trace.finish(trace.process(loop, tuple(operands), params))
    path = Path(Work(_rewritten, dict(tape.constants)), COSTLY_TO_COPY)
    with contextlib.suppress(TooManyPathsError):
        if found := _rewritten(path, tape.equations[0]):
            rewritten = path.closed(tape.inputs, found)
            largest = max(var.size for var in body.inputs)
            allowed = max(_GROWTH * _length(tape), min(largest, _MOST_EQUATIONS))
            tape = rewritten if _length(rewritten) <= allowed else tape
    return tape(*captured)
