"""Inlines the calls that would hide from a loop a choice between arrays, a view, or how little it reads."""

from __future__ import annotations

from dataclasses import replace

from fandhe.control.call import call_p, checkpoint_p
from fandhe.control.copies import choices
from fandhe.control.copies.remaining import useful_work
from fandhe.control.in_place import COSTLY_TO_COPY
from fandhe.control.switch import cond_p
from fandhe.core.tape import Equation, Tape, Var
from fandhe.interpreters.tape_edits import cached, renamed, spliced


def _passes_large_arrays(tape: Tape) -> bool:
    """Whether it chooses between large arrays, or writes to one, views it, or returns it as it is."""
    moved = (each.outputs[0] for each in tape.equations if each.primitive.moves or each.primitive.updates)
    returned = (var for var in tape.outputs if var in tape.inputs)
    return choices.has_choices(tape) or any(var.size >= COSTLY_TO_COPY for var in (*moved, *returned))


def _is_in_the_way(equation: Equation) -> bool:
    """A checkpoint saves its operands and gives each a whole cotangent, which may be more than it spares."""
    if equation.primitive is checkpoint_p:
        largest = max((var.size for var in equation.inputs), default=0)
        return largest >= COSTLY_TO_COPY and largest > useful_work(equation.params["tape"])
    return equation.primitive is call_p and _passes_large_arrays(inlined(equation.params["tape"]))


@cached
def inlined(tape: Tape) -> Tape:
    """The tape itself, if it has no such call. A loop inside it has been seen to already."""
    constants, names, equations = dict(tape.constants), dict[Var, Var](), list[Equation]()
    for each in tape.equations:
        (each,) = renamed([each], names)
        if _is_in_the_way(each):
            steps, results = spliced(inlined(each.params["tape"]), each.inputs, constants)
            equations += steps
            names.update(zip(each.outputs, results, strict=True))
            continue
        if each.primitive is cond_p:
            branches = tuple(map(inlined, each.params["branches"]))
            if branches != each.params["branches"]:
                each = replace(each, params={"branches": branches})
        equations.append(each)
    if equations == tape.equations:
        return tape
    outputs = [names.get(var, var) for var in tape.outputs]
    return Tape(tape.inputs, constants, equations, outputs, reusable=tape.reusable)
