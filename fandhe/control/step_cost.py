"""Estimates of what a loop's step costs, for choosing between a stack and a scan in reverse mode."""

from __future__ import annotations

from fandhe.control.in_place import FEW_ELEMENTS
from fandhe.core.tape import SideEffect, Tape, tapes_in
from fandhe.interpreters.higher_order import HigherOrder
from fandhe.interpreters.tape_edits import all_equations, cached
from fandhe.primitives.contraction import matmul_p
from fandhe.primitives.layout import reshape_p

# The elements that a step computes, from which it counts as work on whole arrays.
_ARRAY_WORK = 1024


@cached
def work(tape: Tape) -> int:
    """About how many elements one run computes. A loop with no static length counts as one step."""
    total = 0
    for equation in tape.pruned(tape.outputs).equations:
        primitive, inputs = equation.primitive, equation.inputs
        if isinstance(primitive, HigherOrder):
            tapes = tapes_in(equation.params)
            # A branch may be rare, so the cheapest counts, unless one has products that batching speeds up.
            choose = max if primitive.loops or any(map(_has_products, tapes)) else min
            total += equation.params.get("length", 1) * choose(map(work, tapes))
        elif primitive is not reshape_p:
            touched = (
                inputs if primitive is matmul_p else inputs[1:2] if primitive.updates else equation.outputs
            )
            total += sum(var.size for var in touched)
    return total


def _has_products(tape: Tape) -> bool:
    return any(each.primitive is matmul_p for each in all_equations(tape))


def is_array_work(body: Tape) -> bool:
    return work(body) >= _ARRAY_WORK


def has_loops(body: Tape) -> bool:
    return any(
        isinstance(each.primitive, HigherOrder) and each.primitive.loops for each in all_equations(body)
    )


def outweighs(size: int, body: Tape) -> bool:
    """Whether copying this many elements in each step would cost more than the step."""
    return size > max(FEW_ELEMENTS, work(body))


def has_costly_pullbacks(body: Tape) -> bool:
    """Whether its loops and branches would be slow to reverse one by one.

    Each would make whole cotangents for arrays that it hardly touches, or run its scalar steps once more.
    """
    inner = [each for each in body.equations if isinstance(each.primitive, HigherOrder)]
    if any(
        isinstance(each.primitive, SideEffect) and not each.primitive.each_example for each in body.equations
    ):
        # It is a block between two updates of a progress bar, so what counts is one step of the user's.
        steps = [tape for each in inner for tape in tapes_in(each.params)]
        return any(not is_array_work(step) or has_costly_pullbacks(step) for step in steps)
    largest = max((var.size for each in inner for var in each.inputs), default=0)
    return outweighs(largest, body) or (has_loops(body) and not is_array_work(body))
