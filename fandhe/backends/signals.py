"""Keeps Ctrl-C out of the steps that make and remove files and processes."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


@contextlib.contextmanager
def defer_interrupts() -> Iterator[None]:
    """Runs the handler of a SIGINT that arrives in the block only when the block ends."""
    handler = signal.getsignal(signal.SIGINT)
    # Handlers run in the main thread alone. A signal mask would not do: any other thread can take the signal.
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    pending: list[FrameType | None] = []
    signal.signal(signal.SIGINT, lambda _, frame: pending.append(frame))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pending:
            handler(signal.SIGINT, pending[0])
