"""Encodes a compiled function from a list of its dispatches, which is much quicker than from its program.

A *slot* numbers the arena, the arguments, the results and then the constants. Each word that a kernel gets
is the address of a slot plus an offset, so one NumPy expression fills them all in.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from fandhe.backends.gpu.device import Address, Mailbox, Queue, Replayer, Signature
from fandhe.backends.gpu.dialect import THREADS
from fandhe.backends.metal import commands
from fandhe.backends.metal.allocator import Lease
from fandhe.backends.metal.objc import Runtime


class Dispatch(NamedTuple):
    pipeline: Any
    blocks: int
    buffers: Sequence[Address]
    numbers: Sequence[int]


class _Gpu(Protocol):
    """The part of `MetalDevice` that is used here."""

    runtime: Runtime

    @property
    def counts(self) -> Counter[str]: ...
    def allocate(self, nbytes: int) -> Lease: ...
    def record(self, work: Callable[[], None]) -> tuple[list[Dispatch], dict[str, int]]: ...
    def encoder_for(self, launches: int, blocks: int, leases: Sequence[Lease]) -> Any: ...


@dataclass
class _Batch:
    """Dispatches that fit in one command buffer. Each is a pipeline, its words, their bytes, and its grid."""

    dispatches: list[tuple[Any, Any, int, Any]] = field(default_factory=list)
    blocks: int = 0
    slots: set[int] = field(default_factory=set)


class Recording(Replayer):
    def __init__(self, gpu: _Gpu, signature: Signature) -> None:
        self._gpu, self._signature = gpu, signature
        self._group = gpu.runtime.ffi.new("MTLSize *", (THREADS, 1, 1))[0]
        self._is_recorded = False
        # None if it cannot be replayed.
        self._batches: list[_Batch] | None = None

    def _record(self, queue: Queue, count: int) -> None:
        gpu, ffi = self._gpu, self._gpu.runtime.ffi
        # The first slots stand in for their memories.
        dispatches, self._counts = gpu.record(
            lambda: queue(0, [Address(slot) for slot in range(1, count)], None)
        )
        self._is_recorded = True
        if any(8 * (len(each.buffers) + len(each.numbers)) > commands.INLINE_BYTES for each in dispatches):
            return
        used = (memory for each in dispatches for memory, _ in each.buffers)
        self._constants = list(dict.fromkeys(memory for memory in used if isinstance(memory, Lease)))
        slot_of = {memory: slot for slot, memory in enumerate([*range(count), *self._constants])}
        self._words = np.empty(sum(len(each.buffers) + len(each.numbers) for each in dispatches), np.int64)
        start, batches = ffi.from_buffer("int64_t[]", self._words), [_Batch()]
        slots, offsets = list[int](), list[int]()
        for pipeline, blocks, buffers, numbers in dispatches:
            if not commands.fits(len(batches[-1].dispatches) + 1, batches[-1].blocks + blocks):
                batches.append(_Batch())
            batch, own = batches[-1], [slot_of[memory] for memory, _ in buffers]
            grid = ffi.new("MTLSize *", (blocks, 1, 1))[0]
            batch.dispatches.append((pipeline, start + len(slots), 8 * (len(own) + len(numbers)), grid))
            batch.blocks += blocks
            batch.slots.update(own)
            slots += own + [-1] * len(numbers)
            offsets += [offset for _, offset in buffers] + list(numbers)
        self._slots, self._offsets = np.array(slots, np.intp), np.array(offsets, np.int64)
        self._batches = batches
        gpu.counts["graphs"] += 1

    def __call__(self, queue: Queue, memories: list[Lease], mailbox: Mailbox | None) -> None:
        gpu, send, group = self._gpu, self._gpu.runtime.send, self._group
        if not self._is_recorded:
            self._record(queue, 1 + len(memories))
        arena = gpu.allocate(self._signature.arena)
        if self._batches is None:
            return queue(arena, list(map(Address, memories)), mailbox)
        leases = [arena, *memories, *self._constants]
        # The last slot is for numbers.
        starts = np.array([*[lease.buffer.address for lease in leases], 0], np.uint64).view(np.int64)
        np.add(starts[self._slots], self._offsets, out=self._words)
        for batch in self._batches:
            encoder = gpu.encoder_for(len(batch.dispatches), batch.blocks, [leases[i] for i in batch.slots])
            for pipeline, words, nbytes, grid in batch.dispatches:
                send(encoder, "setComputePipelineState:", pipeline.handle)
                send(encoder, "setBytes:length:atIndex:", words, nbytes, 0)
                send(encoder, "dispatchThreadgroups:threadsPerThreadgroup:", grid, group)
        gpu.counts.update(self._counts, replays=1)
        if mailbox is not None and self._signature.report is not None:
            mailbox.fill(Address(arena, self._signature.report))
