"""Which axes are written out as scalars, so that vectors run along a longer one."""

from __future__ import annotations

import math

import numpy as np

from fandhe.core.ownership import compact
from fandhe.core.spec import Shape
from fandhe.core.tape import Tape

# Trailing axes up to this long are unrolled, as long as that makes at most so many copies of a loop's body.
SHORT = 4
_MOST_COPIES = 16
# Longer ones are too if they index a constant that is mostly zeros, such as the basis of a Jacobian, since
# most of each copy then folds away. That takes enough rows to fill the vectors.
_SPARSE = 16
_MOST_SPARSE_COPIES = 64
_ROWS = 64


class Unrolling:
    """Call it with a shape for the axes to unroll. It goes by shape alone, so that like nests can fuse."""

    def __init__(self, tape: Tape) -> None:
        self._sparse: set[int] = set()
        for constant in tape.constants.values():
            table = compact(np.asarray(constant))
            if (
                table.dtype.kind == "f"
                and table.size <= _SPARSE**2
                and 0 < 4 * np.count_nonzero(table) <= table.size
            ):
                self._sparse.update(size for size in table.shape if SHORT < size <= _SPARSE)

    def __call__(self, shape: Shape) -> range:
        start, copies, most = len(shape), 1, _MOST_COPIES
        while start:
            size = shape[start - 1]
            if size in self._sparse and math.prod(shape[: start - 1]) >= _ROWS:
                most = _MOST_SPARSE_COPIES
            elif size > SHORT:
                break
            if copies * size > most:
                break
            start, copies = start - 1, copies * size
        return range(start, len(shape))
