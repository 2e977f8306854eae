"""The arena and outputs of a compiled function, reused because page faults cost more than small kernels."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import numpy as np

from fandhe.compiler.loop_passes.plan_memory import ALIGNMENT
from fandhe.core.foreign import NDArray
from fandhe.core.spec import Shaped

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


class Workspace:
    """The arena and the output buffers for one call at a time."""

    def __init__(self, arena_bytes: int, outputs: Sequence[Shaped]) -> None:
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
