"""The shapes of tile that `native/gpu/tile.h` multiplies in, and a rough model of their cost."""

from __future__ import annotations

from typing import NamedTuple

from fandhe.backends.gpu.dialect import THREADS

# About how many blocks a large GPU runs side by side, each at full speed.
PROCESSORS = 132


class Tile(NamedTuple):
    """`depth` steps of the sum are in shared memory at a time."""

    rows: int
    columns: int
    depth: int

    @property
    def shared(self) -> int:
        """The elements of shared memory that it needs: for the slabs, and then for every thread's sums."""
        return max(self.depth * (self.rows + self.columns + 8), 16 * THREADS)

    def blocks(self, rows: int, columns: int) -> int:
        return -(-rows // self.rows) * -(-columns // self.columns)

    def turns(self, depth: int) -> int:
        return -(-depth // self.depth)

    def cost(self, blocks: int, depth: int) -> float:
        """Instructions, one after the other. A turn takes at least as long as its loads take to arrive."""
        turn = self.depth * (self.rows * self.columns + 10 * (self.rows + self.columns)) / THREADS
        return (1 + self.turns(depth)) * max(-(-blocks // PROCESSORS) * turn, 300)

    def __str__(self) -> str:
        return ", ".join(map(str, self))


TILES = (Tile(64, 64, 16), Tile(32, 64, 32), Tile(16, 64, 64), Tile(32, 32, 64), Tile(16, 16, 128))
