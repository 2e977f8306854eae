"""Finds where a tape chooses between large arrays, as `t = a if c else b` does. Each choice is a copy."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from fandhe.control.in_place import COSTLY_TO_COPY, edited_operand
from fandhe.control.switch import cond_p
from fandhe.core.tape import Equation, Tape, Var
from fandhe.interpreters.higher_order import HigherOrder
from fandhe.interpreters.tape_edits import cached
from fandhe.primitives.elementwise import where
from fandhe.primitives.indexing import update_p

# Where an array comes from: the number of an input that was at most edited, the `Var` of a view, or these.
COMPUTED, CONSTANT = "computed", "constant"
Source = int | Var | str


def is_selection(equation: Equation) -> bool:
    """Whether it takes the whole of one large array or the whole of another."""
    if equation.primitive is not where or equation.outputs[0].size < COSTLY_TO_COPY:
        return False
    flag, x, y = equation.inputs
    return not flag.shape and x.shape == y.shape and x.dtype == y.dtype


def overwrites_all(equation: Equation) -> bool:
    """Whether it is the kind of write that `as_edits` adds."""
    return (
        equation.primitive is update_p
        and not equation.params["add"]
        and equation.params["window"] == tuple(map(range, equation.outputs[0].shape))
    )


@cached
def _producers(tape: Tape) -> dict[Var, Equation]:
    return {var: equation for equation in tape.equations for var in equation.outputs}


def _of_result(equation: Equation, result: int) -> set[Source]:
    """The sources of a branch's result, with the numbers of its operands."""
    found = (x for tape in equation.params["branches"] for x in _sources(tape, tape.outputs[result]))
    return {x + 1 if isinstance(x, int) else x for x in found}


@cached
def _sources(tape: Tape, var: Var) -> set[Source]:
    while equation := _producers(tape).get(var):
        result, inputs = equation.outputs.index(var), equation.inputs
        if is_selection(equation):
            return _sources(tape, inputs[1]) | _sources(tape, inputs[2])
        if equation.primitive is cond_p:
            found = _of_result(equation, result)
            return {y for x in found for y in (_sources(tape, inputs[x]) if isinstance(x, int) else [x])}
        if overwrites_all(equation):
            return _sources(tape, inputs[1])
        if (operand := edited_operand(equation, result)) is None:
            is_view = equation.primitive.moves and _sources(tape, inputs[0]) - {COMPUTED, CONSTANT}
            return {var if is_view else COMPUTED}
        var = inputs[operand]
    return {CONSTANT if var in tape.constants else tape.inputs.index(var)}


def may_be_view(tape: Tape, var: Var) -> bool:
    return any(isinstance(x, Var) for x in _sources(tape, var))


def chosen(equation: Equation, live: Collection[Var] | None = None, least: int = COSTLY_TO_COPY) -> list[Var]:
    """The results, of `least` elements or more, that are copies of one array or another.

    `live` has the variables that are read later. Without it, all results are taken to be, and no operand.
    """
    found = []
    for result, var in enumerate(equation.outputs):
        if var.size < least or not (live is None or var in live):
            continue
        if equation.primitive is cond_p:
            sources = _of_result(equation, result)
            operands = {equation.inputs[x] for x in sources if isinstance(x, int)}
            is_kept = len(sources) > 1 and not operands.isdisjoint(live or ())
            has_views = any(isinstance(x, Var) for x in sources)
            found += [var] * (len(operands) > 1 or is_kept or has_views or sources == {CONSTANT})
        elif is_selection(equation):
            found.append(var)
    return found


def _bodies(equation: Equation) -> Iterator[Tape]:
    primitive = equation.primitive
    if isinstance(primitive, HigherOrder) and (primitive.loops or primitive is cond_p):
        yield from primitive.bodies(equation.params)


def holds_choices(equation: Equation) -> bool:
    """Whether it is a loop or a branch with a choice inside."""
    return any(map(has_choices, _bodies(equation)))


@cached
def has_choices(tape: Tape) -> bool:
    live = set(tape.outputs)
    for equation in reversed(tape.equations):
        if chosen(equation, live) or holds_choices(equation):
            return True
        live.update(equation.inputs)
    return False


@cached
def worth_avoiding(body: Tape) -> int:
    """The size from which a copy would cost more than the operations that every step does."""
    sizes = [COSTLY_TO_COPY]
    for each in body.equations:
        primitive = each.primitive
        if isinstance(primitive, HigherOrder):
            inner = map(worth_avoiding, primitive.bodies(each.params))
            sizes.append(min(inner, default=0))
        elif not (primitive.moves or primitive.updates or is_selection(each)):
            sizes += [var.size + 1 for var in (*each.inputs, *each.outputs)]
    return max(sizes)


def deciding_flags(body: Tape, carry: range) -> list[int]:
    """The boolean inputs of a loop's body that a selection may depend on, in this step or a later one."""
    found: set[Var] = set()
    count = -1
    while count < len(found):
        count = len(found)
        found.update(new for i, new in zip(carry, body.outputs, strict=False) if body.inputs[i] in found)
        for each in reversed(body.equations):
            if is_selection(each) or holds_choices(each) or not found.isdisjoint(each.outputs):
                found.update(var for var in each.inputs if var.dtype.kind == "b" and not var.shape)
    return [i for i, var in enumerate(body.inputs[: carry.stop]) if var in found]
