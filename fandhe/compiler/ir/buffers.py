"""The memory that a program reads and writes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from fandhe.core.dtypes import DType


@dataclass(eq=False, slots=True)
class Buffer:
    """A name for a contiguous array. Each is defined once, though several may share one `root`'s memory.

    In a region, a stack is a root of bytes, with a buffer for each dtype on it. Positions there count bytes.
    """

    size: int
    dtype: DType
    role: Literal["input", "constant", "output", "temporary", "stack"] = "temporary"
    # Whether a patch changes some of its elements after they are first written.
    patched: bool = False
    # The buffer whose memory it was merged into, by `coalesce`, `fuse_epilogues` or `reuse_inputs`.
    home: Buffer | None = None

    @property
    def root(self) -> Buffer:
        root = self
        while root.home is not None:
            root = root.home
        step = self
        while step.home is not None and step.home is not root:
            step.home, step = root, step.home
        return root

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize
