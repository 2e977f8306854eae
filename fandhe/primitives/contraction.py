"""The matmul primitive, which every tensor contraction is reduced to."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.dtypes import DType
from fandhe.core.errors import ShapeError
from fandhe.core.lowering import NO_ARITHMETIC, Composition, Lowering, MatrixProduct
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import Flags, Primitive, Pullback
from fandhe.core.spec import Shape, Spec, Value, describe
from fandhe.core.trace import Params
from fandhe.primitives import layout
from fandhe.primitives.casts import in_float32
from fandhe.primitives.elementwise import chain, conj, may_hold_nan, multiply, plus
from fandhe.primitives.reduction import total

# How many products the NumPy reference holds at once while it retakes sums that came out NaN.
_REPAIR_BLOCK = 1 << 20
# Outside these, widening half-precision weights beforehand costs little.
_LEAST_WEIGHTS, _LEAST_SIDE, _MOST_VECTORS = 1 << 12, 32, 256


class ProductPullback(partial[Any]):
    """A pullback that a backward pass for a GPU can tell from the others."""


class Product(Primitive):
    """A GPU computes it many times faster from operands that were widened from half precision."""

    def pull(
        self, args: Sequence[Value], needs: Flags, params: Params, keep: Snapshots
    ) -> tuple[Value, Pullback]:
        out, pullback = Primitive.pull(self, args, needs, params, keep)
        return out, ProductPullback(pullback)


class Matmul(Product):
    """`a @ b` for operands of one rank, at least 2. Batch axes of size 1 broadcast.

    With `zero_wins`, which rules set, zero times anything is zero. The plain product runs first, and only
    elements that came out NaN are computed again.

    `dtype` gives a result wider than one operand or both. Only a back end's last tape pass and a call on
    NumPy arrays may set it, since the rules do not take it.
    """

    def evaluate(self, a: Value, b: Value, *, zero_wins: bool, dtype: DType | None = None) -> Value:
        if dtype is not None:
            a, b = a.astype(dtype), b.astype(dtype)
        out = np.matmul(a, b).astype(a.dtype, copy=False)
        if zero_wins and may_hold_nan(out):
            rows = np.broadcast_to(a, (*out.shape[:-1], a.shape[-1]))
            columns = np.broadcast_to(b.mT, (*out.shape[:-2], *b.mT.shape[-2:]))
            places = np.argwhere(np.isnan(out))
            for block in np.array_split(places, 1 + len(places) * a.shape[-1] // _REPAIR_BLOCK):
                *batch, i, j = block.T
                out[*batch, i, j] = chain(rows[*batch, i], columns[*batch, j]).sum(-1)
        return out

    def infer(self, a: Spec, b: Spec, *, zero_wins: bool, dtype: DType | None = None) -> Spec:
        return Spec(product_shape(a, b), a.dtype if dtype is None else dtype)

    def jvp(self, tangents: Sequence[Any], out: Value, a: Value, b: Value, *, zero_wins: bool) -> Value:
        da, db = tangents
        left = None if da is None else matmul(da, b, zero_wins=True)
        right = None if db is None else matmul(a, db, zero_wins=True)
        return plus(left, right)

    def saves(self, needs: Flags) -> Flags:
        return False, needs[1], needs[0]

    def vjp(
        self, cotangent: Value, needs: Flags, out: Spec, a: Value, b: Value, *, zero_wins: bool
    ) -> list[Any]:
        return [
            _summed_product(cotangent, conj(layout.matrix_transpose(b)), a.shape) if needs[0] else None,
            _summed_product(conj(layout.matrix_transpose(a)), cotangent, b.shape) if needs[1] else None,
        ]

    def batch(self, batched: Flags, *operands: Value, zero_wins: bool) -> Value:
        a, b = (
            x if flag else layout.reshape(x, (1, *x.shape)) for x, flag in zip(operands, batched, strict=True)
        )
        return matmul(a, b, zero_wins=zero_wins)

    def lower(self, a: Spec, b: Spec, *, zero_wins: bool, dtype: DType | None = None) -> Lowering:
        if a.dtype.kind in "biu":
            return Composition(lambda a, b, zero_wins: total(product_terms(a, b, zero_wins), (a.ndim - 1,)))
        if dtypes.is_half(a.dtype) and dtype is None:
            return in_float32(self)
        return NO_ARITHMETIC if a.dtype.kind == "c" else MatrixProduct(zero_wins)


matmul_p = Matmul("matmul")


def half_weights(a: Value, b: Value) -> tuple[bool, bool]:
    """Which operand the CPU should widen as it reads: a large one in half precision, met by few vectors."""
    left = a.size > b.size
    weights, vectors = (a, b.shape[-1]) if left else (b, a.shape[-2])
    worth = dtypes.is_half(weights.dtype) and weights.size >= _LEAST_WEIGHTS and 0 < vectors <= _MOST_VECTORS
    worth = worth and min(weights.shape[-2:]) >= _LEAST_SIDE
    return worth and left, worth and not left


def product_shape(a: Value, b: Value) -> Shape:
    if a.shape[-1] != b.shape[-2]:
        raise ShapeError(
            f"matmul: {describe(a)} has {a.shape[-1]} columns, but {describe(b)} has {b.shape[-2]} rows. "
            "They must be equal; transpose or reshape one operand."
        )
    return (*layout.broadcast_shapes("matmul", a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])


def product_terms(a: Value, b: Value, zero_wins: bool) -> Value:
    """`[..., rows, depth, columns]`: the terms that `a @ b` sums."""
    rows, columns = layout.reshape(a, (*a.shape, 1)), layout.reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
    return (chain if zero_wins else multiply)(rows, columns)


def matmul(a: Value, b: Value, *, zero_wins: bool = False) -> Value:
    """`matmul_p`, with a batch that shares one matrix folded into a single large product."""
    zero_wins = zero_wins and dtypes.is_inexact(a.dtype)
    if a.ndim > 2:
        shape = product_shape(a, b)
        if math.prod(b.shape[:-2]) == 1:
            rows = layout.reshape(a, (math.prod(a.shape[:-1]), a.shape[-1]))
            return layout.reshape(matmul_p(rows, layout.reshape(b, b.shape[-2:]), zero_wins=zero_wins), shape)
        if math.prod(a.shape[:-2]) == 1 and b.shape[-1] == 1:
            flipped = matmul(layout.matrix_transpose(b), layout.matrix_transpose(a), zero_wins=zero_wins)
            return layout.reshape(flipped, shape)
    return matmul_p(a, b, zero_wins=zero_wins)


def _summed_product(a: Value, b: Value, shape: Shape) -> Value:
    """`a @ b`, summed over the batch axes that are 1 in `shape` by making them part of the contraction."""
    rank = len(shape)
    if rank == 2:
        return matmul(a, b, zero_wins=True)
    summed = [axis for axis in range(rank - 2) if shape[axis] == 1 and a.shape[axis] == b.shape[axis] != 1]
    if summed:
        kept = [axis for axis in range(rank - 2) if axis not in summed]
        depth = a.shape[-1] * math.prod(a.shape[axis] for axis in summed)
        a = layout.transpose(a, (*kept, rank - 2, *summed, rank - 1))
        b = layout.transpose(b, (*kept, *summed, rank - 2, rank - 1))
        a = layout.reshape(a, (*a.shape[: len(kept) + 1], depth))
        b = layout.reshape(b, (*b.shape[: len(kept)], depth, shape[-1]))
    return layout.reshape(matmul(a, b, zero_wins=True), shape)
