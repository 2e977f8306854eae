"""One command queue, and the command buffer that is being filled."""

from __future__ import annotations

from collections import Counter, deque
from typing import Any

from fandhe.backends.metal.objc import CONSTANTS, Runtime
from fandhe.core.errors import DeviceError

# The most that setBytes:length:atIndex: takes.
INLINE_BYTES = 4096
# macOS stops a command buffer that keeps the GPU for seconds, so each gets only so much. A block of the
# largest products takes about 100 million operations, which makes this a second's work for the slowest GPU.
MOST_LAUNCHES, MOST_BLOCKS = 256, 1 << 14
# The host waits once it is this many command buffers ahead. A queue holds 64.
_MOST_AHEAD = 48
_COMPLETED, _FAILED = CONSTANTS["MTLCommandBufferStatusCompleted"], CONSTANTS["MTLCommandBufferStatusError"]


def fits(launches: int, blocks: int) -> bool:
    """Whether one command buffer may have so much work."""
    return launches <= MOST_LAUNCHES and blocks <= MOST_BLOCKS


class Outcome:
    """Whether the work of one call failed. If it did, the arrays that the call made are lost."""

    failure: tuple[type[Exception], str] | None = None


class Commands:
    """Command buffers are numbered from 1 and finish in order. Each has one encoder, which is serial."""

    def __init__(self, runtime: Runtime, gpu: Any, counts: Counter[str]) -> None:
        self._runtime, self._gpu, self.counts = runtime, gpu, counts
        self._queue = self._new_queue()
        self._open: tuple[Any, Any] | None = None
        self._running: deque[tuple[Any, Outcome]] = deque()
        self._finished = 0
        # That of the call in progress.
        self.outcome = Outcome()
        # What the open command buffer holds.
        self._launches = self._blocks = 0
        # Whether work has failed on this queue, and a failure that nothing has raised yet.
        self.is_broken = False
        self._unraised = Outcome()

    def _new_queue(self) -> Any:
        queue = self._runtime.send(self._gpu, "newCommandQueue")
        if not queue:
            raise DeviceError("Metal could not make a command queue.")
        return queue

    def renew(self) -> None:
        """Replaces the queue, since macOS may ignore whatever else comes from one whose work has failed."""
        self.wait_for(self.current)
        with self._runtime.releasing(self._queue):
            self._queue, self.is_broken = self._new_queue(), False

    @property
    def current(self) -> int:
        """The number of the command buffer that takes the next launch."""
        return self._finished + len(self._running) + 1

    def encoder(self, launches: int, blocks: int) -> Any:
        """One for so much more work."""
        if not fits(self._launches + launches, self._blocks + blocks):
            self.commit()
        if self._open is None:
            self.wait_for(self.current - _MOST_AHEAD)
            send = self._runtime.send
            with self._runtime.pool():
                commands = send(self._queue, "commandBuffer")
                encoder = send(commands, "computeCommandEncoder")
                if not encoder:
                    raise MemoryError("metal: there is no memory for a command buffer.")
                self._open = send(commands, "retain"), send(encoder, "retain")
        self._launches += launches
        self._blocks += blocks
        return self._open[1]

    def commit(self) -> None:
        if self._open is not None:
            (commands, encoder), self._open = self._open, None
            self._launches = self._blocks = 0
            self._runtime.send(encoder, "endEncoding")
            self._runtime.send(encoder, "release")
            self._runtime.send(commands, "commit")
            self._running.append((commands, self.outcome))

    def has_finished(self, number: int) -> bool:
        while number > self._finished and self._running:
            if self._runtime.send(self._running[0][0], "status") not in (_COMPLETED, _FAILED):
                break
            self._retire()
        return number <= self._finished

    def wait_for(self, number: int) -> None:
        if number >= self.current:
            self.commit()
        if not self.has_finished(number) and self._running:
            self.counts["waits"] += 1
        while number > self._finished and self._running:
            self._runtime.send(self._running[0][0], "waitUntilCompleted")
            self._retire()

    def check(self, outcome: Outcome | None = None) -> None:
        """Raises if that work is known to have failed, or by default, any failure not yet raised."""
        if (failure := (outcome or self._unraised).failure) is not None:
            self._unraised = Outcome()
            raise failure[0](failure[1])

    def _retire(self) -> None:
        runtime = self._runtime
        self._finished += 1
        handle, outcome = self._running.popleft()
        with runtime.releasing(handle) as commands:
            if runtime.send(commands, "status") == _COMPLETED:
                return
            error = runtime.send(commands, "error")
            full = runtime.send(error, "code") == CONSTANTS["MTLCommandBufferErrorOutOfMemory"]
            failure = (
                MemoryError if full else DeviceError,
                f"metal: work on the GPU failed: {runtime.reason(error)}. Its results are lost, with those "
                "of the calls that were queued after it. Other arrays can still be used.",
            )
        # What was queued since may have read those results.
        later = [each for _, each in self._running] + [self.outcome] * (self._open is not None)
        for each in (outcome, *later, *[self._unraised] * (outcome.failure is None)):
            each.failure = each.failure or failure
        self.is_broken = True
