"""Primitives that every process must run, equally often and in the same order."""

from __future__ import annotations

from fandhe.core.primitive import Linear, Primitive
from fandhe.core.tape import Tape
from fandhe.core.trace import Params


class Collective(Linear):
    """No pass may drop, merge, move or repeat one for a reason that could hold in one process alone."""

    effectful = True


def communicates(primitive: Primitive, params: Params) -> bool:
    """Whether a primitive is a collective, or holds a tape that has one."""
    if not primitive.multiple:
        return isinstance(primitive, Collective)
    held = (each for value in params.values() for each in (value if type(value) is tuple else (value,)))
    return any(isinstance(each, Tape) and has_collectives(each) for each in held)


def has_collectives(tape: Tape) -> bool:
    if "collective" not in tape.derived:
        tape.derived["collective"] = any(communicates(each.primitive, each.params) for each in tape.equations)
    return bool(tape.derived["collective"])
