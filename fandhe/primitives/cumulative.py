"""Running sums and products. The product's rules never divide, so zeros are right to any order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fandhe.core import dtypes
from fandhe.core.lowering import NO_ARITHMETIC, Accumulation, Composition, Lowering, has_arithmetic
from fandhe.core.primitive import Flags, Linear, Primitive
from fandhe.core.spec import Spec, Value
from fandhe.primitives import layout
from fandhe.primitives.casts import in_float32
from fandhe.primitives.concatenation import concat
from fandhe.primitives.elementwise import add, conj, convert, multiply, scale
from fandhe.primitives.indexing import SERIAL_STEPS, cut, paste


class CumulativeSum(Linear):
    def evaluate(self, x: Value, *, axis: int) -> Value:
        return np.cumsum(x, axis, dtypes.accumulator(x.dtype)).astype(x.dtype, copy=False)

    def infer(self, x: Spec, *, axis: int) -> Spec:
        return Spec(x.shape, x.dtype)

    def adjoint(self, cotangent: Value, x: Spec, *, axis: int) -> Value:
        backwards = range(x.shape[axis])[::-1]
        return cut(self(cut(cotangent, axis, backwards), axis=axis), axis, backwards)

    batch = layout.batch_along_axis

    def lower(self, x: Spec, *, axis: int) -> Lowering:
        wide = dtypes.accumulator(x.dtype)
        if x.dtype != wide:
            return Composition(lambda x, axis: convert(self(convert(x, wide), axis=axis), x.dtype))
        lowering = Accumulation(axis, add) if has_arithmetic(x) else NO_ARITHMETIC
        return replace(lowering, parallel=_blocked_cumsum) if x.shape[axis] > SERIAL_STEPS else lowering


def _blocked_cumsum(x: Value, *, axis: int) -> Value:
    """Sums within blocks, and then adds to each the total of those before it."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    count = -(-length // SERIAL_STEPS)
    x = concat([x, layout.full((*before, count * SERIAL_STEPS - length, *after), 0, x.dtype)], axis)
    within = cumsum_p(layout.reshape(x, (*before, count, SERIAL_STEPS, *after)), axis=axis + 1)
    totals = cut(cut(within, axis + 1, SERIAL_STEPS - 1), axis, range(count - 1))
    starts = [layout.full((*before, 1, *after), 0, x.dtype), cumsum_p(totals, axis=axis)]
    whole = add(within, layout.reshape(concat(starts, axis), (*before, count, 1, *after)))
    return cut(layout.reshape(whole, x.shape), axis, range(length))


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
    return concat([one, cut(x, axis, range(count - 1))], axis)


class CumulativeProduct(Primitive):
    def evaluate(self, x: Value, *, axis: int) -> Value:
        wide = dtypes.FLOAT32 if dtypes.is_half(x.dtype) else x.dtype
        return np.cumprod(x, axis, wide).astype(x.dtype, copy=False)

    def infer(self, x: Spec, *, axis: int) -> Spec:
        return Spec(x.shape, x.dtype)

    def jvp(self, tangents: Sequence[Value], out: Value, x: Value, *, axis: int) -> Value:
        return _recur(x, scale(tangents[0], _delayed(out, axis)), axis)

    def vjp(self, cotangent: Value, needs: Flags, out: Value, x: Value, *, axis: int) -> list[Value]:
        backwards = range(x.shape[axis])[::-1]
        factors = _delayed(conj(cut(x, axis, backwards)), axis)
        later = cut(_recur(factors, cut(cotangent, axis, backwards), axis), axis, backwards)
        return [scale(later, conj(_delayed(out, axis)))]

    batch = layout.batch_along_axis

    def lower(self, x: Spec, *, axis: int) -> Lowering:
        return in_float32(self) if dtypes.is_half(x.dtype) else Accumulation(axis, multiply)


cumsum_p = CumulativeSum("cumsum")
cumprod_p = CumulativeProduct("cumprod")
