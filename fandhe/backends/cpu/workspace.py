"""The arena and outputs of a compiled function, reused because page faults cost more than small kernels."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from fandhe.backends.cpu import library
from fandhe.compiler.loop_passes.plan_memory import ALIGNMENT
from fandhe.core.foreign import NDArray
from fandhe.core.spec import Shaped
from fandhe.primitives.stack import Stack

# The allocator reuses smaller outputs by itself, and larger ones are not worth holding on to.
_RECYCLED = range(1 << 14, 1 << 26)
# A training loop has last step's results alive while it computes the next.
_BLOCKS = 2


def _aligned_block(nbytes: int) -> tuple[NDArray, int]:
    block = np.empty(nbytes + ALIGNMENT, np.uint8)
    return block, -block.ctypes.data % ALIGNMENT


def _holders(entry: tuple[NDArray, int]) -> int:
    return sys.getrefcount(entry[0])


_UNUSED = _holders(_aligned_block(0))


class Stacks:
    """The memory that a program's loops save their steps in. Generated code grows it."""

    def __init__(self, stacks: Sequence[Stack]) -> None:
        ffi, lib = library.load()
        self._stacks, self._structs = stacks, ffi.new("fd_stack[]", len(stacks))
        self._resize, self._budget = lib.fd_get_runtime().resize_stack, -1
        weakref.finalize(self, self._free, self._resize, self._structs).atexit = False

    @staticmethod
    def _free(resize: Any, structs: Any) -> None:
        for i in range(len(structs)):
            resize(structs + i, 0)

    def within(self, budget: int) -> Any:
        """The array of `fd_stack`, with the limits that go with a budget."""
        if budget != self._budget:
            self._budget = budget
            self._free(self._resize, self._structs)
            for stack, struct in zip(self._stacks, self._structs, strict=True):
                struct.limit = budget if stack.limited else sys.maxsize
        return self._structs

    @property
    def nbytes(self) -> int:
        return sum(struct.capacity for struct in self._structs)


class Workspace:
    """The arena and the output buffers for one call at a time."""

    def __init__(self, arena_bytes: int, outputs: Sequence[Shaped], stacks: Sequence[Stack]) -> None:
        self.stacks = Stacks(stacks) if stacks else None
        block, start = _aligned_block(arena_bytes)
        self.arena = block[start:]
        self._outputs: list[tuple[Shaped, list[tuple[NDArray, int]] | None]] = [
            (out, [] if out.size * out.dtype.itemsize in _RECYCLED else None) for out in outputs
        ]

    def outputs(self) -> list[NDArray]:
        return [
            np.empty(out.shape, out.dtype) if pool is None else _recycle(out, pool)
            for out, pool in self._outputs
        ]


def _recycle(out: Shaped, pool: list[tuple[NDArray, int]]) -> NDArray:
    """An array over a block that no earlier result, nor any view of one, still refers to."""
    for entry in pool:
        if _holders(entry) == _UNUSED:
            break
    else:
        entry = _aligned_block(out.size * out.dtype.itemsize)
        pool[:] = [entry, *pool[: _BLOCKS - 1]]
    return np.ndarray(out.shape, out.dtype, *entry)
