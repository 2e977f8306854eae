"""One command queue, and the command buffer that is being filled."""

from __future__ import annotations

from collections import deque
from typing import Any

from fandhe.backends.metal.objc import CONSTANTS, Runtime
from fandhe.core.errors import DeviceError

# The host waits once it is this many command buffers ahead, which bounds the memory that uploads hold.
_MOST_AHEAD = 16


class Commands:
    """Command buffers are numbered from 1 and finish in order. Each has one encoder, which is serial."""

    def __init__(self, runtime: Runtime, gpu: Any) -> None:
        self._runtime = runtime
        self._queue = runtime.send(gpu, "newCommandQueue")
        if not self._queue:
            raise DeviceError("Metal could not make a command queue.")
        self._open: tuple[Any, Any] | None = None
        self._running: deque[Any] = deque()
        self._finished = 0
        self._failure: tuple[type[Exception], str] | None = None

    @property
    def current(self) -> int:
        """The number of the command buffer that takes the next launch."""
        return self._finished + len(self._running) + 1

    def encoder(self) -> Any:
        if self._open is None:
            self.wait_for(self.current - _MOST_AHEAD)
            send = self._runtime.send
            with self._runtime.pool():
                commands = send(self._queue, "commandBuffer")
                encoder = send(commands, "computeCommandEncoder")
                if not encoder:
                    raise MemoryError("metal: there is no memory for a command buffer.")
                self._open = send(commands, "retain"), send(encoder, "retain")
        return self._open[1]

    def commit(self) -> None:
        if self._open is not None:
            (commands, encoder), self._open = self._open, None
            self._runtime.send(encoder, "endEncoding")
            self._runtime.send(encoder, "release")
            self._runtime.send(commands, "commit")
            self._running.append(commands)

    def has_finished(self, number: int) -> bool:
        completed = CONSTANTS["MTLCommandBufferStatusCompleted"]
        while number > self._finished and self._running:
            if self._runtime.send(self._running[0], "status") != completed:
                break
            self._retire()
        return number <= self._finished

    def wait_for(self, number: int) -> None:
        if number >= self.current:
            self.commit()
        while number > self._finished and self._running:
            self._runtime.send(self._running[0], "waitUntilCompleted")
            self._retire()
        # Any array may hold what the failed work left, so the failure is raised from then on.
        if self._failure is not None:
            raise self._failure[0](self._failure[1])

    def _retire(self) -> None:
        runtime = self._runtime
        self._finished += 1
        with runtime.releasing(self._running.popleft()) as commands:
            if runtime.send(commands, "status") != CONSTANTS["MTLCommandBufferStatusCompleted"]:
                error = runtime.send(commands, "error")
                full = runtime.send(error, "code") == CONSTANTS["MTLCommandBufferErrorOutOfMemory"]
                self._failure = self._failure or (
                    MemoryError if full else DeviceError,
                    f"metal: work on the GPU failed, and its arrays are lost: {runtime.reason(error)}. "
                    "Start the process again to use the GPU.",
                )
