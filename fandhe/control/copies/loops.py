"""Applies a loop primitive, after the rewrites of this package."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import cast

from fandhe.control.copies import choices
from fandhe.control.copies.calls import inlined
from fandhe.control.copies.dead_carries import remove_dead_carries
from fandhe.control.copies.pool import in_pools
from fandhe.control.copies.remaining import costly_copies, note_copies
from fandhe.control.copies.rotation import in_phases, is_copy, replaced
from fandhe.control.copies.splitting import Block, Path, TooManyPathsError, Work
from fandhe.control.copies.versions import in_one_buffer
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
# Pools are used where a step would copy this many elements for each that it computes.
_POOL_RATIO = 4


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


def _pooled(loop: Equation, constants: dict[Var, Value]) -> Block | None:
    """A view would have to be copied into a pool, so choices between views are left to `_alone`."""
    copies = costly_copies([loop], _POOL_RATIO, 1)
    if not (copied := [var for tape, var in copies if not choices.may_be_view(tape, var)]):
        return None
    found = in_pools(loop, copied, constants)
    tape = _each_alone(Tape([], constants, *found), may_pool=False)
    constants.update(tape.constants)
    return Block(tape.equations, tape.outputs)


def _still_copies(block: Block) -> bool:
    everything = all_equations(Tape([], {}, block.equations, []))
    return any(costly_copies(block.equations)) or any(map(is_copy, everything))


def _best(loop: Equation, constants: dict[Var, Value], may_pool: bool) -> Block | None:
    found = _alone(loop, constants)
    if may_pool and (found is None or _still_copies(found)):
        return _pooled(loop, constants) or found
    return found


def _each_alone(tape: Tape, may_pool: bool) -> Tape:
    """Rewrites the outermost loops. Where one has too many paths, those inside it may still have few."""
    constants, names, equations = dict(tape.constants), dict[Var, Var](), list[Equation]()
    for each in tape.equations:
        (each,) = renamed([each], names)
        if _is_loop(each) and (found := _best(each, constants, may_pool)):
            equations += found.equations
            names.update(zip(each.outputs, found.outputs, strict=True))
        elif choices.holds_choices(each):
            equations.append(replace(each, params=map_tapes(each.params, lambda x: _each_alone(x, False))))
        else:
            equations.append(each)
    outputs = [names.get(var, var) for var in tape.outputs]
    return Tape(tape.inputs, constants, equations, outputs).pruned(outputs)


def _is_loop(equation: Equation) -> bool:
    return isinstance(equation.primitive, HigherOrder) and equation.primitive.loops


def _replaces_inside(body: Tape) -> bool:
    loops = (each for each in all_equations(body) if _is_loop(each))
    return any(replaced(x.params["body"], cast(HigherOrder, x.primitive).carry(x.params)) for x in loops)


def apply_loop(loop: HigherOrder, operands: Values, params: Params) -> list[Value]:
    """`loop(*operands, **params)`."""
    body = through_views(inlined(params["body"]))
    if (single := in_one_buffer(body)) is not body:
        body = through_views(single)
    if (is_outermost := not _is_inner()) and choices.has_choices(body):
        body = remove_dead_carries(body)  # Those of inner loops would count as names for their arrays.
    params = params | {"body": body}
    if choices.has_choices(body):
        is_due = is_outermost
    else:
        is_due = bool(replaced(body, loop.carry(params))) or (is_outermost and _replaces_inside(body))
    if not is_due:
        return list(loop(*operands, **params))
    with TapeTrace("jit") as trace:
        tape, captured = trace.finish(trace.process(loop, tuple(operands), params))
    # An inner loop would fill its pools again in each step of the outer one.
    tape = _each_alone(tape, may_pool=is_outermost)
    if is_outermost:
        note_copies(tape)
    return tape(*captured)
