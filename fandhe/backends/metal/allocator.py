"""Shared buffers, which the CPU and the GPU both address, and the cache that reuses them."""

from __future__ import annotations

import gc
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any

from fandhe.backends.metal.commands import Commands, Outcome
from fandhe.backends.metal.objc import CONSTANTS, Runtime


@dataclass(slots=True, eq=False)
class Buffer:
    handle: Any
    size: int
    contents: Any
    address: int
    # The number of the last command buffer that uses it.
    used: int = 0


class Lease:
    """A buffer, for as long as this object lives. Any thread may drop it, at any time.

    `outcome` is that of the work which writes it.
    """

    __slots__ = ("_returned", "buffer", "outcome", "verdict")
    lent = False

    def __init__(self, buffer: Buffer, returned: deque[Buffer], outcome: Outcome) -> None:
        self.buffer, self._returned, self.outcome = buffer, returned, outcome
        self.verdict = None

    def __del__(self) -> None:
        self._returned.append(self.buffer)


def _size_class(nbytes: int) -> int:
    """Rounds up by at most an eighth, to at least 256 bytes."""
    step = max(256, 1 << nbytes.bit_length() >> 4)
    return max(step, -(-nbytes // step) * step)


class Buffers:
    """A returned buffer is reused at once, since the queue runs its old users before its new ones."""

    def __init__(self, runtime: Runtime, gpu: Any, commands: Commands) -> None:
        self._runtime, self._gpu, self._commands = runtime, gpu, commands
        self._longest: int = runtime.send(gpu, "maxBufferLength")
        # The memory is the whole machine's, so only a part of it is kept for reuse.
        self._most_spare: int = runtime.send(gpu, "recommendedMaxWorkingSetSize") // 4
        self._returned: deque[Buffer] = deque()
        self._spare: defaultdict[int, deque[Buffer]] = defaultdict(deque)
        self._spare_bytes = 0

    def take(self, nbytes: int, *, idle: bool = False) -> Lease:
        """With `idle`, one that no queued work uses, so that the CPU may write to it."""
        if nbytes > self._longest:
            raise MemoryError(
                f"metal: an array of {nbytes:,} bytes is past this GPU's limit of {self._longest:,}."
            )
        self._collect()
        # What the CPU writes is never lost.
        outcome = Outcome() if idle else self._commands.outcome
        size = min(_size_class(nbytes), self._longest)
        spare = self._spare[size]
        if spare and (not idle or self._commands.has_finished(spare[0].used)):
            self._spare_bytes -= size
            return Lease(spare.popleft(), self._returned, outcome)
        return Lease(self._make(size), self._returned, outcome)

    def _collect(self) -> None:
        while self._returned:
            buffer = self._returned.popleft()
            self._spare[buffer.size].append(buffer)
            self._spare_bytes += buffer.size

    def _make(self, size: int) -> Buffer:
        send, shared = self._runtime.send, CONSTANTS["MTLResourceStorageModeShared"]
        if self._spare_bytes > self._most_spare:
            self.release_spare()
        handle = send(self._gpu, "newBufferWithLength:options:", size, shared)
        if not handle:
            gc.collect()
            self.release_spare()
            handle = send(self._gpu, "newBufferWithLength:options:", size, shared)
        if not handle:
            raise MemoryError(f"metal: out of memory for an array of {size:,} bytes.")
        self._commands.counts["allocations"] += 1
        contents = self._runtime.ffi.cast("char *", send(handle, "contents"))
        return Buffer(handle, size, contents, send(handle, "gpuAddress"))

    def release_spare(self) -> None:
        self._collect()
        buffers = [buffer for spare in self._spare.values() for buffer in spare]
        self._commands.wait_for(max((buffer.used for buffer in buffers), default=0))
        self._spare.clear()
        self._spare_bytes = 0
        for buffer in buffers:
            self._runtime.send(buffer.handle, "release")
