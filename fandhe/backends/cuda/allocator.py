"""A caching allocator. All work is on one stream, so memory can be handed out again while still in use."""

from __future__ import annotations

import contextlib
import functools
import gc
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from heapq import heappop, heappush
from typing import Any, TypeVar

from fandhe.backends.cuda.libraries import driver

R = TypeVar("R")

_SCALAR_BYTES = 16
_SMALL_BYTES = 512
# A loop that keeps each step's loss would otherwise ask the driver for memory at every step.
_SCALARS_AT_ONCE = 256


@functools.lru_cache(maxsize=1024)
def _rounded(nbytes: int) -> int:
    """One of eight sizes for each power of two. Scalars, which programs tend to collect, are kept apart."""
    if nbytes <= _SCALAR_BYTES:
        return _SCALAR_BYTES
    step = max(_SMALL_BYTES, 1 << max(0, (nbytes - 1).bit_length() - 4))
    return -(-nbytes // step) * step


class _FreeList(list[int]):
    """The free addresses of one size, as a heap. Taking the lowest makes a loop meet the same ones again."""

    def __init__(self, size: int, lent: _FreeList | None) -> None:
        self.size = size
        # Where a block goes instead if another library has used it. That list has None here.
        self.lent = lent


class Block:
    """An allocation, which returns to the pool when dropped."""

    __slots__ = ("free", "pointer", "verdict")

    def __init__(self, pointer: int, free: _FreeList) -> None:
        self.pointer = pointer
        self.free = free
        self.verdict = None

    def __del__(self, push: Callable[[list[int], int], None] = heappush) -> None:
        # This may run on any thread, in the middle of an allocation, or as the interpreter shuts down.
        push(self.free, self.pointer)

    @property
    def lent(self) -> bool:
        """Whether another library may be using it, on a stream of its own."""
        return self.free.lent is None

    def lend(self) -> None:
        if self.free.lent is not None:
            self.free = self.free.lent


class Pool:
    def __init__(self, name: str, synchronize: Callable[[], None], counts: Counter[str]) -> None:
        self._name, self._synchronize, self._counts = name, synchronize, counts
        self._free: dict[int, _FreeList] = {}
        self._workspace: Block | None = None
        # How many times memory has gone back to the driver.
        self.releases = 0

    def _free_list(self, nbytes: int) -> _FreeList:
        size = _rounded(nbytes)
        if (free := self._free.get(size)) is None:
            free = self._free[size] = _FreeList(size, _FreeList(size, None))
        return free

    def allocate(self, nbytes: int) -> Block:
        free = self._free_list(nbytes)
        return Block(heappop(free) if free else self._new(free), free)

    def allocator(self, sizes: Sequence[int]) -> Callable[[], list[Block]]:
        lists, new = list(map(self._free_list, sizes)), self._new
        return lambda: [Block(heappop(free) if free else new(free), free) for free in lists]

    def workspace(self, nbytes: int) -> Block:
        """Scratch memory for one call. Calls share it, and it moves only to grow or after a release."""
        if self._workspace is None or self._workspace.free.size < nbytes:
            self._workspace = None
            self._workspace = self.allocate(max(nbytes, _SMALL_BYTES))
        return self._workspace

    @contextlib.contextmanager
    def reserving(self, workspace: Block) -> Iterator[None]:
        """Gives the calls that are made within the block a workspace other than this one."""
        self._workspace = None
        try:
            yield
        finally:
            self._workspace = workspace

    def _new(self, free: _FreeList) -> int:
        if free.lent:
            self._take_back([free])
            return heappop(free)
        count = _SCALARS_AT_ONCE if free.size == _SCALAR_BYTES else 1
        try:
            start: int = self.retry(driver().get, "cuMemAlloc_v2", "CUdeviceptr", count * free.size)
        except MemoryError:
            raise MemoryError(
                f"{self._name} has no room for another {free.size:,} bytes. Use a smaller batch, or "
                "fd.checkpoint."
            ) from None
        self._counts["allocations"] += 1
        for i in range(1, count):
            heappush(free, start + i * free.size)
        return start

    def _take_back(self, lists: Sequence[_FreeList]) -> None:
        """Frees what other libraries have let go of, once the work that they had queued is done."""
        returned = [(free, heappop(free.lent)) for free in lists if free.lent for _ in range(len(free.lent))]
        if returned:
            self._counts["waits"] += 1
            driver().cuCtxSynchronize()
        for free, pointer in returned:
            heappush(free, pointer)

    def retry(self, request: Callable[..., R], *args: Any) -> R:
        """`request(*args)`. If the driver has no room for it, it gets the pool's spare memory first."""
        try:
            return request(*args)
        except MemoryError:
            self.release()
        return request(*args)

    def release(self) -> None:
        self._workspace = None
        gc.collect()
        lists = [free for size, free in self._free.items() if size != _SCALAR_BYTES]
        self._take_back(lists)
        self._synchronize()
        self.releases += 1
        for free in lists:
            while free:
                driver().cuMemFree_v2(free.pop())
