"""Finds the copies that are left in a loop, and that cost far more than the rest of a step."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from contextvars import ContextVar

from fandhe.control.copies import choices
from fandhe.control.copies.rotation import rotating
from fandhe.control.switch import cond_p
from fandhe.core.tape import Tape, tapes_in
from fandhe.interpreters.higher_order import HigherOrder
from fandhe.primitives.layout import reshape_p

# A copy is costly from this many elements for each that the step computes, since copying is much quicker.
_RATIO = 16
_sizes: ContextVar[list[int] | None] = ContextVar("sizes", default=None)


def _useful_work(tape: Tape) -> float:
    """About how many elements one run computes. A loop of unknown length may do any amount."""
    total = 0.0
    for each in tape.equations:
        primitive, inputs = each.primitive, each.inputs
        if isinstance(primitive, HigherOrder):
            work = min(map(_useful_work, primitive.bodies(each.params)))
            steps = tape.constants.get(inputs[0]) if primitive.steered else each.params.get("length")
            total += work if not primitive.loops else math.inf if steps is None else work * int(steps)
        elif not (primitive is reshape_p or choices.is_selection(each) or choices.overwrites_all(each)):
            touched = inputs[1:2] if primitive.updates else each.outputs if primitive.moves else inputs
            total += max((var.size for var in touched), default=0)
    return total


def _chosen_sizes(tape: Tape) -> Iterator[int]:
    live = set(tape.outputs)
    for each in reversed(tape.equations):
        yield from (var.size for var in choices.chosen(each, live))
        for branch in each.params["branches"] if each.primitive is cond_p else ():
            yield from _chosen_sizes(branch)
        live.update(each.inputs)


def _costly_sizes(tape: Tape) -> Iterator[int]:
    for each in tape.equations:
        if isinstance(primitive := each.primitive, HigherOrder) and primitive.loops:
            for body in primitive.bodies(each.params):
                moved = (body.inputs[i].size for i in rotating(body, primitive.carry(each.params)))
                sizes = [*_chosen_sizes(body), *moved]
                if sum(sizes) > _RATIO * _useful_work(body):
                    yield max(sizes)
        for inner in tapes_in(each.params):
            yield from _costly_sizes(inner)


def note_copies(tape: Tape) -> None:
    """Adds those of the tape's loops to the list of `watching_copies`, if there is one."""
    if (sizes := _sizes.get()) is not None:
        sizes += _costly_sizes(tape)


@contextlib.contextmanager
def watching_copies() -> Iterator[list[int]]:
    """Gives a list, which gets the size of a costly copy for each loop that is left with one."""
    token = _sizes.set(sizes := list[int]())
    try:
        yield sizes
    finally:
        _sizes.reset(token)
