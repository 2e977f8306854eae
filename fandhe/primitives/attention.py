"""Attention as a composition of primitives.

The operands have one rank, and batch axes of size 1 broadcast. After `q`, `k` and `v` may come a mask,
boolean or additive, and then three uint64 operands of shape `[..., 1, 1]` for dropout: the Threefry key, the
counter of the first score, and the probability times `2**23`, rounded up. Kept weights are not scaled up.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from fandhe.core import dtypes
from fandhe.core.spec import Shape, Value
from fandhe.primitives import arithmetic, concatenation, indexing, layout, reduction
from fandhe.primitives.contraction import matmul
from fandhe.primitives.elementwise import add, constant, convert, multiply, where
from fandhe.primitives.threefry import threefry
from fandhe.primitives.transcendental import exp


def batch_shape(operands: Sequence[Value]) -> Shape:
    return layout.broadcast_shapes("attention", *{x.shape[:-2] for x in operands})


def split_options(options: Sequence[Value]) -> tuple[Value | None, Sequence[Value]]:
    """The mask, and the operands of dropout."""
    return (options[0], options[1:]) if len(options) % 3 else (None, options)


def _along_keys(fold: Callable[[Value, Shape], Value], x: Value) -> Value:
    return layout.reshape(fold(x, (x.ndim - 1,)), (*x.shape[:-1], 1))


def _is_finite(x: Value) -> Value:
    return arithmetic.absolute(x) < math.inf


def _dropped(weights: Value, seed: Value, first_draw: Value, threshold: Value) -> Value:
    """`weights`, zeroed wherever `random.uniform` in float32 is below the probability."""
    shape = weights.shape[-2:]
    bits = threefry(seed, add(first_draw, np.arange(math.prod(shape), dtype=np.uint64).reshape(shape)))
    word = arithmetic.bitwise_xor(arithmetic.right_shift(bits, constant(32, bits)), bits) & 2**32 - 1
    kept = arithmetic.less_equal(threshold, arithmetic.right_shift(word, constant(9, word)))
    return where(kept, weights, constant(0, weights))


def _weighted_values(weights: Value, v: Value, allowed: Value) -> Value:
    """`weights @ v`. A NaN or an infinity in `v` affects only the queries that are `allowed` to see it."""
    # An allowed weight that has underflowed, or was dropped, must not hide a NaN as a masked one does.
    zeroed, zero, axis = arithmetic.bitwise_and(allowed, weights == 0), constant(0, v), v.ndim - 2
    if isinstance(zeroed, np.ndarray) and not zeroed.any():
        return matmul(weights, v, zero_wins=True)
    if weights.shape[-2] == 1:
        # When decoding, a second row in the product is cheaper than a second pass over the cache.
        both = matmul(concatenation.concat([weights, convert(zeroed, v.dtype)], axis), v, zero_wins=True)
        plain, hidden = (indexing.cut(both, axis, range(i, i + 1)) for i in range(2))
        return add(plain, where(_is_finite(hidden), zero, hidden))
    nonfinite = layout.matrix_transpose(_along_keys(reduction.total, ~_is_finite(v)))
    floor = convert(nonfinite, v.dtype) * float(np.finfo(v.dtype).smallest_normal)
    return matmul(add(weights, where(allowed, floor, zero)), v, zero_wins=True)


def attend_by_parts(
    q: Value, k: Value, v: Value, *options: Value, scale: float, causal: bool
) -> tuple[Value, Value, Value]:
    """The result, and the shift and the divisor of each query's softmax."""
    mask, dropout = split_options(options)
    scores, zero = multiply(matmul(q, layout.matrix_transpose(k)), constant(scale, q)), constant(0, q)
    if mask is not None and mask.dtype != dtypes.BOOL:
        scores, mask = add(scores, mask), mask != -math.inf
    if causal:
        earlier = np.tri(*scores.shape[-2:], dtype=np.bool_)
        mask = earlier if mask is None else arithmetic.bitwise_and(mask, earlier)
    if mask is not None:
        scores = where(mask, scores, constant(-math.inf, q))
    shift = layout.full((*scores.shape[:-1], 1), 0, q.dtype)
    if scores.size:
        # As in `softmax`, the shift is differentiated only in float64, where that keeps tiny slopes accurate.
        moving = scores if q.dtype == dtypes.FLOAT64 else arithmetic.stop_gradient(scores)
        largest = _along_keys(lambda x, axes: reduction.max_p(x, axes=axes), moving)
        shift = where(_is_finite(largest), largest, zero)
    # The softmax is normalised after the product, so masked weights are exactly 0 even in a row of NaN.
    weights = exp(arithmetic.subtract(scores, shift))
    total = _along_keys(reduction.total, weights)
    if mask is not None or not scores.size:
        total = where(total == 0, constant(1, q), total)
    weights = _dropped(weights, *dropout) if dropout else weights
    weighted = matmul(weights, v) if mask is None else _weighted_values(weights, v, mask)
    return arithmetic.divide(weighted, total), shift, total
