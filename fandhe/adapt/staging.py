"""Whether adapted code is being staged: run under `jit` or `vmap`, where Python cannot have the values.

Functions are then rewritten a second way, by `control`. This is all that the rest of the package knows of it.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from fandhe.core.tape import TapeTrace
from fandhe.core.trace import open_traces
from fandhe.interpreters.batch import BatchTrace
from fandhe.interpreters.lazy import LazyTrace

# Has an item for each staged call in any thread, so that other calls need only one test.
STAGED: list[None] = []
# The subclass of `rewrite.Rewriter` for staged code, once it has been imported.
REWRITERS: list[Any] = []
# The compiled classes whose methods change nothing.
UNCHANGING: set[type] = set()
# What is told of each new shadow.
ON_SHADOW: list[Callable[[Any], None]] = []


class PathError(BaseException):
    """Has the program raise the argument where it takes the path being traced. No `except` sees it."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.depth = 0
        # The innermost `Attempt` of `control`.
        self.attempt: Any = None
        # The steps that Python has run, and how many copies of the current code short loops are making.
        self.steps, self.copies = 0, 1
        # How many `try` blocks are open.
        self.tries = 0
        # What `control` remembers until the outermost staged call returns.
        self.memory: dict[Any, Any] = {}
        # The standard streams as that call found them, and outside an attempt the `Texts` of a `print`.
        self.streams: tuple[Any, ...] = ()
        self.texts: Any = None


thread = _Thread()


def is_recording() -> bool:
    """Whether operations go on a tape that is to be run later."""
    return any(isinstance(x, TapeTrace) and x.epoch and type(x) is not LazyTrace for x in open_traces())


def is_needed() -> bool:
    """The batches of a Jacobian are only of derivatives, on which Python does not branch."""
    return is_recording() or any(type(x) is BatchTrace and x.transform == "vmap" for x in open_traces())


@contextmanager
def staged() -> Iterator[None]:
    STAGED.append(None)
    if not thread.depth:
        thread.streams = sys.stdout, sys.stderr
    thread.depth += 1
    try:
        yield
    finally:
        STAGED.pop()
        thread.depth -= 1
        if not thread.depth:
            thread.memory.clear()
            thread.texts = None


def side_effect(what: str) -> None:
    """Comes before something that must happen once each time that Python reaches it, as in `it {what}`."""
    if thread.attempt is not None:
        thread.attempt.stop(f"it {what}")


def note_new(x: Any) -> None:
    """Records that `x` has just been made, so that changing it is no side effect."""
    if thread.attempt is not None:
        thread.attempt.adopt(x)


def unknown_text(x: Any) -> Any:
    """What to format in place of an array whose elements are not known."""
    texts = (thread.attempt or thread).texts
    return x if texts is None else texts.placeholder(x)
