"""Chooses the short trailing axes to unroll, so that SIMD lanes run along a longer axis."""

from __future__ import annotations

import math
from collections import Counter

import numpy as np

from fandhe.compiler.ir.expressions import code_size
from fandhe.core.ownership import compact
from fandhe.core.primitive import Linear
from fandhe.core.spec import Shape
from fandhe.core.tape import Tape
from fandhe.primitives.elementwise import Elementwise
from fandhe.primitives.layout import sum_p

# Trailing axes up to this long are unrolled, as long as that makes at most so many copies of a loop's body.
SHORT = 4
_MOST_COPIES = 16
# Longer ones are too if they index a constant that is mostly zeros, such as the basis of a Jacobian, since
# most of each copy then folds away. That takes enough rows to fill the vectors.
_SPARSE = 16
_MOST_SPARSE_COPIES = 64
_ROWS = 64
# The most code that the copies for one shape may come to. Compiling this much takes about 0.3 s. More is
# allowed in the body of a loop, which runs many times, and along a sparse axis.
_MOST_CODE = 3000
_MOST_HOT_CODE = 24_000
# The most that the copies for all shapes may come to. A result that needs a loop of its own, such as a sum or
# a concatenation, counts for much, since a C compiler's time grows quickly with the stores in one loop.
_BUDGET = 24_000
_RESULT = 24
# Past the budget, an axis is still unrolled if it is too short to fill even a small vector.
_FEWEST_COPIES = 3


class Unrolling:
    """Call it with a shape for the axes to unroll. It goes by shape alone, so that like nests can fuse."""

    def __init__(self, tape: Tape, *, nested: bool = False, enabled: bool = True) -> None:
        self.enabled, self.short = enabled, SHORT if enabled else 1
        self._room = _MOST_HOT_CODE if nested else _MOST_CODE
        self._code: Counter[Shape] = Counter()
        for equation in tape.equations:
            if isinstance(equation.primitive, Elementwise):
                self._code[equation.outputs[0].shape] += code_size(equation.primitive.cost)
        self._most_copies = _MOST_SPARSE_COPIES
        self._sparse: set[int] = set()
        for constant in tape.constants.values():
            table = compact(np.asarray(constant))
            if (
                table.dtype.kind == "f"
                and table.size <= _SPARSE**2
                and 0 < 4 * np.count_nonzero(table) <= table.size
            ):
                self._sparse.update(size for size in table.shape if SHORT < size <= _SPARSE)
        sizes = self._code.copy()
        for equation in tape.equations:
            if not isinstance(equation.primitive, (Elementwise, Linear)) or equation.primitive is sum_p:
                for var in equation.outputs:
                    sizes[var.shape] += _RESULT
        if sum(size * (math.prod(shape[self(shape).start :]) - 1) for shape, size in sizes.items()) > _BUDGET:
            self._most_copies = _FEWEST_COPIES

    def __call__(self, shape: Shape) -> range:
        code = self._code[shape] + 1
        start, copies, most = len(shape), 1, min(_MOST_COPIES, self._room // code)
        while start:
            size = shape[start - 1]
            if size in self._sparse and math.prod(shape[: start - 1]) >= _ROWS:
                most = min(_MOST_SPARSE_COPIES, _MOST_HOT_CODE // code)
            elif size > self.short:
                break
            if copies * size > max(min(most, self._most_copies), 1):
                break
            start, copies = start - 1, copies * size
        return range(start, len(shape))
