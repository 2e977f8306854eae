"""Tells the user what became of each loop: in `lower`, and in a warning where that is costly."""

from __future__ import annotations

import warnings

from fandhe.adapt.control.speculation.attempts import Attempt
from fandhe.adapt.staging import thread
from fandhe.core.tape import LoopNote, TapeTrace
from fandhe.core.trace import open_traces


def note(found: LoopNote) -> None:
    """An attempt keeps its notes to itself until it is known to count."""
    if thread.attempt is not None:
        thread.attempt.loops[found] = None
        return
    for trace in open_traces():
        if isinstance(trace, TapeTrace):
            trace.loops[found] = None
    if found.is_costly and (note, found.line) not in thread.memory:
        thread.memory[note, found.line] = True
        verdict = (
            f"rolled {found.reason}, which makes it slow to run. It chooses between views or arrays "
            "in too many ways. Keep them in one array, and choose the index."
            if found.rolled
            else f"unrolled, which makes it slow to compile, since {found.reason}. docs/loops.md has the "
            "ways to mend that."
        )
        message = f"adapt: the loop at line {found.line.number} of {found.line.function} is {verdict}"
        warnings.warn_explicit(message, RuntimeWarning, found.line.file, found.line.number)


def keep(attempt: Attempt) -> None:
    for found in attempt.loops:
        note(found)


def recorded() -> int:
    """How many equations the innermost tape has."""
    return next(
        (len(x.equations) for x in reversed(open_traces()) if isinstance(x, TapeTrace) and x.epoch), 0
    )
