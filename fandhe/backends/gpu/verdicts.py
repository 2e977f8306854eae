"""Index checks that do not make the host wait.

Kernels run on safely after a failed check, and leave a report, which reaches the host later. Until then the
call has a pending `Verdict`, which its results carry and pass on to whatever is computed from them. A failure
is raised whenever such a value is read or used, and once by the next operation of the thread that made the
call. If neither comes, it is raised at exit.
"""

from __future__ import annotations

import atexit
import functools
import os
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from fandhe.backends.gpu.device import Device, Mailbox, Memory
from fandhe.compiler import ir
from fandhe.core.tracebacks import SourceLine, add_line


class Report(NamedTuple):
    """Where a call's first failed check will leave its number and its extremes, or -1."""

    mailbox: Mailbox
    checks: Sequence[ir.Check]
    # The user's line, if the checks do not have it.
    line: SourceLine | None


class _Failure(NamedTuple):
    check: ir.Check
    extremes: tuple[int, int]
    line: SourceLine | None
    thread: int


class Verdict:
    """Whether the checks of a call passed, and those of the calls that its arguments came from."""

    __slots__ = ("failure", "is_pending", "parents", "report", "thread")

    def __init__(self, parents: Sequence[Verdict], report: Report | None) -> None:
        self.parents, self.report, self.thread = parents, report, threading.get_ident()
        self.is_pending = True
        self.failure: _Failure | None = None


class Verdicts:
    """The verdicts of one device. Its methods are called within `device.active()`."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._pending: deque[Verdict] = deque()
        # Each thread's first failure that has not been raised. On time, it would have stopped the rest.
        self._unraised: dict[int, _Failure] = {}
        # Whether a check has ever failed. Until then, no memory needs a look while nothing is pending.
        self._has_failed = False
        atexit.register(self._at_exit, os.getpid())

    def pending_for(self, memories: Iterable[Memory]) -> list[Verdict]:
        """The verdicts that these still wait for. It raises any failure that is known, and does not wait."""
        if not (self._pending or self._has_failed):
            return []
        self._poll()
        if self._unraised and (own := self._unraised.get(threading.get_ident())):
            self._raise(own)
        pending = []
        for verdict in {memory.verdict for memory in memories}:
            if verdict is not None:
                if verdict.is_pending:
                    pending.append(verdict)
                elif verdict.failure is not None:
                    self._raise(verdict.failure)
        return pending

    def require(self, memories: Sequence[Memory]) -> None:
        """Raises unless these have passed their checks, and waits if that is not yet known."""
        if self.pending_for(memories):
            self._device.synchronize()
            self.pending_for(memories)

    def attach(self, results: Iterable[Memory], parents: Sequence[Verdict], report: Report | None) -> Verdict:
        """Gives a verdict to the results of a call that has just been queued."""
        if report is None and len(parents) == 1:
            verdict = parents[0]
        else:
            self._pending.append(verdict := Verdict(parents, report))
        for memory in results:
            memory.verdict = verdict
        return verdict

    def wait_for(self, verdict: Verdict) -> None:
        """Makes the call that has this verdict raise its own error."""
        checks = verdict.report.checks if verdict.report else ()
        self._device.synchronize()
        self._poll()
        if verdict.failure is not None:
            self._raise(verdict.failure, late=verdict.failure.check not in checks)

    def _poll(self) -> None:
        """Settles the verdicts whose reports have come. They come in order."""
        while self._pending:
            verdict = self._pending[0]
            for parent in verdict.parents:
                verdict.failure = verdict.failure or parent.failure
            if (report := verdict.report) is not None:
                words = report.mailbox.peek()
                if words is None:
                    return
                if words[0] != -1 and verdict.failure is None:
                    self._device.synchronize()  # The other words may still be on their way.
                    self._has_failed = True
                    check, extremes = report.checks[words[0]], (words[1], words[2])
                    verdict.failure = _Failure(check, extremes, report.line, verdict.thread)
                    self._unraised.setdefault(verdict.thread, verdict.failure)
            self._pending.popleft()
            verdict.is_pending, verdict.parents, verdict.report = False, (), None
            if report is not None:
                report.mailbox.recycle()

    def _raise(self, failure: _Failure, *, late: bool = True) -> NoReturn:
        if self._unraised.get(failure.thread) is failure:
            del self._unraised[failure.thread]
        try:
            failure.check.fail(np.array(failure.extremes))
        except Exception as error:
            add_line(error, None if failure.check.line else failure.line)
            if late:
                error.add_note(
                    f"This is from an earlier call. {self._device.name} checks indices as it runs."
                )
            raise
        raise AssertionError(f"{self._device.name} reported a failure of a check that passes.")

    def _at_exit(self, process: int) -> None:
        if (self._pending or self._unraised) and os.getpid() == process:
            with self._device.active():
                self._device.synchronize()
                self._poll()
                for failure in list(self._unraised.values()):
                    self._raise(failure)


verdicts_of = functools.cache(Verdicts)
