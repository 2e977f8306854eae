"""Replays a compiled function as a CUDA graph, wherever its arguments and results are.

A graph holds addresses, some of them inside cuBLAS's kernels, where they cannot be patched. So each array is
either *staged* or *bound*. A staged one has a fixed place in the workspace: one kernel copies all such
arguments in, and another copies the results out. A bound one is used where it is, and there is a graph for
each set of bound addresses. Small arrays start staged. A large one becomes so if its address keeps changing.

A function that cannot be one graph gets its addresses in the same way, and a graph for each of its segments.
"""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fandhe.backends.cuda.allocator import Block, Pool
from fandhe.backends.cuda.libraries import ffi
from fandhe.backends.gpu.device import Address, Mailbox, Queue, Replayer, Signature
from fandhe.backends.gpu.segments import Recordings

# For each launch that a graph saves: the bytes that are staged from the start, and the most that ever are.
# Copying the first takes a few percent of the time of the smallest kernel. Past the second, copying would
# take about as long as the launch.
_CHEAP_BYTES, _AFFORDABLE_BYTES = 128 << 10, 4 << 20
# How many sets of addresses are remembered. If there are more within so many calls, they are not settling.
_MOST_GRAPHS, _RECENT_CALLS = 6, 32
# Another thread can spoil a capture, so one failure proves little.
_MOST_FAILURES = 3
# The length of `fd_arrays` in staging.h, and what each block copies.
_ARRAYS, _PIECE_BYTES = 256, 16 << 10
_ALIGNMENT = 256


class _Gpu(Protocol):
    """The part of `CudaDevice` that is used here."""

    pool: Pool

    def upload(self, target: Address, source: Any) -> None: ...
    def stage(self, blocks: int, arguments: Any) -> None: ...
    def capture(self, work: Callable[[], None]) -> Callable[[], None] | None: ...


def _aligned(nbytes: int) -> int:
    return -(-nbytes // _ALIGNMENT) * _ALIGNMENT


class _Copy:
    """One launch of staging.h. For each array, it is given its slot, its place and its bytes."""

    def __init__(self, gpu: _Gpu, arrays: Sequence[tuple[int, int, int]], *, inward: bool) -> None:
        pieces = [
            (i, start, place + start, min(_PIECE_BYTES, nbytes - start))
            for i, (_, place, nbytes) in enumerate(arrays)
            for start in range(0, nbytes, _PIECE_BYTES)
        ]
        self._gpu, self._blocks, self._inward = gpu, len(pieces), inward
        self._slots = [slot for slot, _, _ in arrays]
        table = np.array(pieces, np.int64)
        self._pieces = gpu.pool.allocate(table.nbytes)
        gpu.upload(Address(self._pieces), table)
        words = ffi().new(f"uint64_t[{3 + _ARRAYS}]")
        self._arguments = ffi().new("void *[]", [words + i for i in range(4)])
        self._write = functools.partial(
            struct.Struct(f"{3 + len(arrays)}Q").pack_into, ffi().buffer(words), 0
        )

    def __call__(self, workspace: int, pointers: list[int]) -> None:
        self._write(workspace, self._pieces.pointer, self._inward, *[pointers[slot] for slot in self._slots])
        self._gpu.stage(self._blocks, self._arguments)


@dataclass(slots=True)
class _Graph:
    # The number of the call that first had these addresses.
    first: int
    launch: Callable[[], None] | None = None
    segments: Recordings | None = None


class Graphs(Replayer):
    """The graphs of one compiled function. A *slot* numbers its arguments, then its results."""

    def __init__(self, gpu: _Gpu, signature: Signature) -> None:
        self._gpu, self._signature = gpu, signature
        self._sizes = sizes = [*signature.inputs, *signature.outputs]
        self._calls = self._failures = 0
        # What the graphs were recorded for: the workspace's address, and the pool's count of releases.
        self._epoch = 0, 0
        # A donated array stays where it is from call to call.
        self._updated = {len(signature.inputs) + result for result in signature.updated}
        smallest = sorted(set(range(len(sizes))) - self._updated, key=sizes.__getitem__)
        totals = itertools.accumulate(sizes[slot] for slot in smallest)
        self._stage(itertools.compress(smallest, (n <= signature.steps * _CHEAP_BYTES for n in totals)))

    def _stage(self, slots: Iterable[int]) -> None:
        """Lays the workspace out: first the arena, and then these arrays."""
        signature, sizes = self._signature, self._sizes
        places, end = {}, _aligned(signature.arena)
        for slot in sorted(slots):
            places[slot], end = end, end + _aligned(max(sizes[slot], 1))
        arrays = [(slot, place, sizes[slot]) for slot, place in places.items() if sizes[slot]]
        if signature.report is not None:
            arrays.append((len(sizes), signature.report, Mailbox.BYTES))

        def copies(inward: bool) -> list[_Copy]:
            own = [x for x in arrays if (x[0] < len(signature.inputs)) == inward or x[0] in self._updated]
            return [
                _Copy(self._gpu, own[i : i + _ARRAYS], inward=inward) for i in range(0, len(own), _ARRAYS)
            ]

        self._copies_in, self._copies_out = copies(True), copies(False)
        self._places, self._bytes = places, end
        self._bound = [slot for slot in range(len(sizes)) if slot not in places]
        self._graphs: dict[tuple[int, ...], _Graph] = {}

    def __call__(self, queue: Queue, memories: list[Block], mailbox: Any) -> None:
        self._calls += 1
        pointers = [memory.pointer for memory in memories]
        graph = self._find(pointers)
        pool = self._gpu.pool
        workspace = pool.workspace(self._bytes)
        if self._epoch != (workspace.pointer, pool.releases):
            self._epoch = workspace.pointer, pool.releases
            for each in self._graphs.values():
                each.launch = each.segments = None
        # Not at first sight: the addresses may not come again, and libraries set themselves up on first use.
        if not self._signature.whole:
            # A callback may call any compiled function, this one included.
            with pool.reserving(workspace):
                if graph is None:
                    return queue(workspace, list(map(Address, memories)), mailbox)
                segments = graph.segments = graph.segments or Recordings(patience=1)
                run = functools.partial(
                    queue, workspace, self._addresses(workspace, memories), None, segments
                )
                return self._run_staged(run, workspace, pointers, mailbox)
        if graph is not None and graph.launch is None and self._failures < _MOST_FAILURES:
            addresses = self._addresses(workspace, memories)
            graph.launch = self._gpu.capture(functools.partial(queue, workspace, addresses, None))
            self._failures = 0 if graph.launch else self._failures + 1
        if graph is None or graph.launch is None:
            return queue(workspace, list(map(Address, memories)), mailbox)
        self._run_staged(graph.launch, workspace, pointers, mailbox)

    def _addresses(self, workspace: Block, memories: list[Block]) -> list[Address]:
        return [
            Address(workspace, self._places[slot]) if slot in self._places else Address(memory)
            for slot, memory in enumerate(memories)
        ]

    def _run_staged(
        self, run: Callable[[], None], workspace: Block, pointers: list[int], mailbox: Any
    ) -> None:
        if mailbox is not None:
            pointers.append(mailbox.pointer)
        copies_out = self._copies_out  # A call from within `run` may lay the workspace out anew.
        for copy in self._copies_in:
            copy(workspace.pointer, pointers)
        run()
        for copy in copies_out:
            copy(workspace.pointer, pointers)

    def _find(self, pointers: list[int]) -> _Graph | None:
        """The entry for the bound addresses, or None if they are new."""
        key = tuple([pointers[slot] for slot in self._bound])
        found = self._graphs.get(key)
        if found is None:
            self._graphs[key] = _Graph(self._calls)
            if len(self._graphs) > _MOST_GRAPHS:
                oldest = self._graphs.pop(next(iter(self._graphs)))
                if self._calls - oldest.first < _RECENT_CALLS:
                    self._stage_the_restless()
        return found

    def _stage_the_restless(self) -> None:
        """Stages the arrays that have had the most addresses, unless that would cost more than it saves."""
        variety = [len(set(addresses)) for addresses in zip(*self._graphs, strict=True)]
        most = max(variety)
        slots = [*self._places, *itertools.compress(self._bound, (count == most for count in variety))]
        if sum(self._sizes[slot] for slot in slots) <= self._signature.steps * _AFFORDABLE_BYTES:
            self._stage(slots)
