"""Running products. Their rules never divide, so zeros are right to any order."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fandhe.core.primitive import Flags, Primitive
from fandhe.core.spec import Spec, Value
from fandhe.primitives import layout
from fandhe.primitives.elementwise import add, conj, scale
from fandhe.primitives.indexing import cut, paste


def _recur(factors: Value, terms: Value, axis: int) -> Value:
    """`y[i] = factors[i] * y[i - 1] + terms[i]`, by merging neighbours (Blelloch, 1990): linear work."""
    count = terms.shape[axis]
    if count <= 1:
        return terms
    first, second, later = range(0, count - 1, 2), range(1, count, 2), range(2, count, 2)

    def step(before: Value, places: range) -> Value:
        return add(scale(before, cut(factors, axis, places)), cut(terms, axis, places))

    merged = scale(cut(factors, axis, first), cut(factors, axis, second))
    odd = _recur(merged, step(cut(terms, axis, first), second), axis)
    return paste(paste(terms, axis, second, odd), axis, later, step(cut(odd, axis, range(len(later))), later))


def _delayed(x: Value, axis: int) -> Value:
    """`x` moved one place along `axis`, after a 1."""
    count = x.shape[axis]
    one = layout.full((*x.shape[:axis], min(count, 1), *x.shape[axis + 1 :]), 1, x.dtype)
    return layout.concat([one, cut(x, axis, range(count - 1))], axis)


class CumulativeProduct(Primitive):
    def evaluate(self, x: Value, *, axis: int) -> Value:
        return np.cumprod(x, axis, x.dtype)

    def infer(self, x: Spec, *, axis: int) -> Spec:
        return Spec(x.shape, x.dtype)

    def jvp(self, tangents: Sequence[Value], out: Value, x: Value, *, axis: int) -> Value:
        return _recur(x, scale(tangents[0], _delayed(out, axis)), axis)

    def vjp(self, cotangent: Value, needs: Flags, out: Value, x: Value, *, axis: int) -> list[Value]:
        backwards = range(x.shape[axis])[::-1]
        factors = _delayed(conj(cut(x, axis, backwards)), axis)
        later = cut(_recur(factors, cut(cotangent, axis, backwards), axis), axis, backwards)
        return [scale(later, conj(_delayed(out, axis)))]

    def batch(self, batched: Flags, x: Value, *, axis: int) -> Value:
        return self(x, axis=axis + 1)


cumprod_p = CumulativeProduct("cumprod")
