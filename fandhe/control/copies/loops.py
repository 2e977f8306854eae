"""Applies a loop primitive, after the rewrites of this package."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from fandhe.control.copies import choices
from fandhe.control.copies.calls import inlined
from fandhe.control.copies.remaining import note_copies
from fandhe.control.copies.rotation import in_phases, rotating
from fandhe.control.copies.splitting import Block, Path, TooManyPathsError, Work
from fandhe.control.copies.views import through_views
from fandhe.control.in_place import COSTLY_TO_COPY
from fandhe.core.spec import Value
from fandhe.core.tape import Equation, Tape, TapeTrace, Var
from fandhe.core.trace import Params, open_traces
from fandhe.interpreters.flags import Values
from fandhe.interpreters.higher_order import HigherOrder, map_tapes
from fandhe.interpreters.tape_edits import all_equations, renamed

# The rewritten loop takes longer to compile. It may be this many times as long, or have an equation for each
# element of an array that it no longer copies, up to a limit.
_GROWTH = 8
_MOST_EQUATIONS = 5000


def _length(equations: list[Equation]) -> int:
    return sum(1 for _ in all_equations(Tape([], {}, equations, [])))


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


def _alone(loop: Equation, constants: dict[Var, Value]) -> Block | None:
    """The loop rewritten with no knowledge of what is round it, unless that makes it too long."""
    path = Path(Work(_rewritten, dict(constants)), COSTLY_TO_COPY)
    with contextlib.suppress(TooManyPathsError):
        if found := _rewritten(path, loop):
            largest = max(var.size for var in loop.params["body"].inputs)
            if _length(found.equations) <= max(_GROWTH * _length([loop]), min(largest, _MOST_EQUATIONS)):
                constants.update(path.work.constants)
                return found
    return None


def _each_alone(tape: Tape) -> Tape:
    """Rewrites the outermost loops. Where one has too many paths, those inside it may still have few."""
    constants, names, equations = dict(tape.constants), dict[Var, Var](), list[Equation]()
    for each in tape.equations:
        (each,) = renamed([each], names)
        if getattr(each.primitive, "loops", False) and (found := _alone(each, constants)):
            equations += found.equations
            names.update(zip(each.outputs, found.outputs, strict=True))
        elif choices.holds_choices(each):
            equations.append(replace(each, params=map_tapes(each.params, _each_alone)))
        else:
            equations.append(each)
    outputs = [names.get(var, var) for var in tape.outputs]
    return Tape(tape.inputs, constants, equations, outputs).pruned(outputs)


def apply_loop(loop: HigherOrder, operands: Values, params: Params) -> list[Value]:
    """`loop(*operands, **params)`."""
    params = params | {"body": (body := through_views(inlined(params["body"])))}
    is_due = not _is_inner() if choices.has_choices(body) else rotating(body, loop.carry(params))
    if not is_due:
        return list(loop(*operands, **params))
    with TapeTrace("jit") as trace:
        tape, captured = trace.finish(trace.process(loop, tuple(operands), params))
    tape = _each_alone(tape)
    note_copies(tape)
    return tape(*captured)
