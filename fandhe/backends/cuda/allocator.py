"""A caching allocator. All work is on one stream, so memory can be handed out again while still in use."""

from __future__ import annotations

import gc
import heapq
from collections import defaultdict, deque
from collections.abc import Callable

from fandhe.backends.cuda.libraries import driver

_SCALAR_BYTES = 16
_SMALL_BYTES = 512


def _rounded(nbytes: int) -> int:
    """One of eight sizes for each power of two. Scalars, which programs tend to collect, are kept apart."""
    if nbytes <= _SCALAR_BYTES:
        return _SCALAR_BYTES
    step = max(_SMALL_BYTES, 1 << max(0, (nbytes - 1).bit_length() - 4))
    return -(-nbytes // step) * step


class Block:
    """An allocation, which returns to the pool when dropped. If `lent`, another library may be using it."""

    __slots__ = ("_returned", "_size", "lent", "pointer")

    def __init__(self, pointer: int, size: int, returned: deque[tuple[int, int, bool]]) -> None:
        self.pointer, self._size, self._returned = pointer, size, returned
        self.lent = False

    def __del__(self) -> None:
        # This may run on any thread, and in the middle of an allocation.
        self._returned.append((self._size, self.pointer, self.lent))


class Pool:
    def __init__(self, name: str, synchronize: Callable[[], None]) -> None:
        self._name, self._synchronize = name, synchronize
        self._returned: deque[tuple[int, int, bool]] = deque()
        # Heaps. With the lowest address always taken, a loop soon meets the same ones, and replays a graph.
        self._free: dict[int, list[int]] = defaultdict(list)
        # How many times memory has gone back to the driver.
        self.releases = 0

    def _collect(self) -> None:
        while self._returned:
            size, pointer, lent = self._returned.popleft()
            if lent:
                driver().cuCtxSynchronize()
            heapq.heappush(self._free[size], pointer)

    def allocate(self, nbytes: int) -> Block:
        self._collect()
        size = _rounded(nbytes)
        free = self._free[size]
        return Block(heapq.heappop(free) if free else self._new(size), size, self._returned)

    def _new(self, size: int) -> int:
        for last in (False, True):
            try:
                return int(driver().get("cuMemAlloc_v2", "CUdeviceptr", size))
            except MemoryError:
                if not last:
                    self._release()
        raise MemoryError(
            f"{self._name} has no room for another {size:,} bytes. Use a smaller batch, or fd.checkpoint."
        )

    def _release(self) -> None:
        gc.collect()
        self._collect()
        self._synchronize()
        self.releases += 1
        for free in self._free.values():
            while free:
                driver().cuMemFree_v2(free.pop())
