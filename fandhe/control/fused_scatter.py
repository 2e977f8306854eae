"""A scatter that multiplies. It runs as one loop, and is differentiated as a segmented scan."""

from __future__ import annotations

import numpy as np

from fandhe.control.fused import Fused
from fandhe.core.lowering import Lowering
from fandhe.core.primitive import Flags
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.primitives import concatenation, indexing, layout
from fandhe.primitives.elementwise import multiply, where
from fandhe.primitives.indexing import cut, gather_p
from fandhe.primitives.sort import argsort_p


class ScatterProduct(Fused):
    """`x`, with each row of `part` multiplied into the row at its entry of `places`, which are in range."""

    def evaluate(self, x: Value, part: Value, places: Value) -> list[Value]:
        out = np.array(x)
        np.multiply.at(out, places, part)
        return [out]

    def infer(self, x: Spec, *rest: Spec) -> list[Spec]:
        return [spec_of(x)]

    def expand(self, x: Value, part: Value, places: Value) -> list[Value]:
        """It never divides, so derivatives at zeros are right to any order."""
        order = argsort_p(places, axis=0, descending=False, count=places.size)
        places, part, reach = gather_p(places, order), gather_p(part, order), 1
        while reach < places.size:
            early, late = range(places.size - reach), range(reach, places.size)
            same = cut(places, 0, early) == cut(places, 0, late)
            same, own = layout.reshape(same, same.shape + (1,) * (x.ndim - 1)), cut(part, 0, late)
            merged = where(same, multiply(own, cut(part, 0, early)), own)
            part, reach = concatenation.concat([cut(part, 0, range(reach)), merged], 0), 2 * reach
        # The last write to a place holds all its factors.
        return [indexing.scatter_p(x, multiply(gather_p(x, places), part), places, add=False, unique=False)]

    def batch(self, batched: Flags, *args: Value) -> tuple[list[Value], Flags]:
        shape, flat = indexing.merge_examples(batched, *args)
        return [layout.reshape(self(*flat)[0], shape)], (True,)

    def lower(self, x: Spec, part: Spec, places: Spec) -> Lowering:
        loop = indexing.scatter_loop(x, part, [places], multiply)
        loop.parallel = self.expand
        return loop


scatter_product_p = ScatterProduct("scatter_product")
