"""Finds the copies that are left in a loop, and that cost far more than the rest of a step."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

from fandhe.control.copies import choices
from fandhe.control.copies.rotation import replaced
from fandhe.control.in_place import COSTLY_TO_COPY
from fandhe.control.switch import cond_p
from fandhe.core.tape import Equation, Tape, Var, tapes_in
from fandhe.interpreters.higher_order import HigherOrder
from fandhe.primitives.layout import reshape_p

# Copying is much quicker than computing, so a warning takes this many copied elements for each computed one.
_RATIO = 16
_sizes: ContextVar[list[int] | None] = ContextVar("sizes", default=None)


def useful_work(tape: Tape, unknown: float = math.inf) -> float:
    """About how many elements one run computes, if a loop of unknown length takes `unknown` steps."""
    total = 0.0
    for each in tape.equations:
        primitive, inputs = each.primitive, each.inputs
        if isinstance(primitive, HigherOrder):
            work = min(useful_work(body, unknown) for body in primitive.bodies(each.params))
            steps = tape.constants.get(inputs[0]) if primitive.steered else each.params.get("length")
            total += work if not primitive.loops else (work + 1) * (unknown if steps is None else int(steps))
        elif not (primitive is reshape_p or choices.is_selection(each) or choices.overwrites_all(each)):
            # A large view costs nothing until it is used.
            parts = [var for var in each.outputs if var.size < COSTLY_TO_COPY]
            touched = inputs[1:2] if primitive.updates else parts if primitive.moves else inputs
            total += max((var.size for var in touched), default=0)
    return total


def _chosen(tape: Tape) -> Iterator[tuple[Tape, Var]]:
    live = set(tape.outputs)
    for each in reversed(tape.equations):
        yield from ((tape, var) for var in choices.chosen(each, live))
        for branch in each.params["branches"] if each.primitive is cond_p else ():
            yield from _chosen(branch)
        live.update(each.inputs)


def costly_copies(
    equations: Iterable[Equation], ratio: int = _RATIO, unknown: float = math.inf
) -> Iterator[tuple[Tape, Var]]:
    """What a loop's step copies, where that is `ratio` times its `useful_work`, and in which tape."""
    for each in equations:
        if isinstance(primitive := each.primitive, HigherOrder) and primitive.loops:
            body = each.params["body"]
            moved = replaced(body, primitive.carry(each.params), if_costly=False)
            copies = [*_chosen(body), *((body, body.inputs[i]) for i in moved)]
            if copies and sum(var.size for _, var in copies) > ratio * useful_work(body, unknown):
                yield from copies
        for inner in tapes_in(each.params):
            yield from costly_copies(inner.equations, ratio, unknown)


def note_copies(tape: Tape) -> None:
    """Adds those of the tape's loops to the list of `watching_copies`, if there is one."""
    if (sizes := _sizes.get()) is not None:
        sizes += (var.size for _, var in costly_copies(tape.equations))


@contextlib.contextmanager
def watching_copies() -> Iterator[list[int]]:
    """Gives a list, which gets the size of each costly copy that a loop is left with."""
    token = _sizes.set(sizes := list[int]())
    try:
        yield sizes
    finally:
        _sizes.reset(token)
