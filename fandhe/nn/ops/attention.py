"""Attention (Vaswani and others, 2017)."""

from __future__ import annotations

import numpy as np

import fandhe.numpy as xp
from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.spec import describe
from fandhe.nn import operands
from fandhe.nn.ops.activations import softmax
from fandhe.nn.ops.dropout import dropout
from fandhe.numpy.operands import as_array
from fandhe.primitives import layout
from fandhe.primitives.contraction import matmul
from fandhe.transforms.stop_gradient import stop_gradient

_NAME = "scaled_dot_product_attention"


def as_mask(operation: str, mask: ArrayLike) -> Array:
    array = as_array(operation, mask)
    if dtypes.kind(array.dtype) not in "bf":
        raise DTypeError(
            f"{operation}: a mask must be boolean, or floating-point to be added to the scores, not "
            f"{describe(array)}. For ones and zeros, write mask == 1."
        )
    return array


def _product_skipping_zeros(weights: Array, v: Array) -> Array:
    """`weights @ v`, in which zero times NaN or infinity is zero."""
    rank = max(weights.ndim, v.ndim)
    a, b = (layout.reshape(x._value, (1,) * (rank - x.ndim) + x.shape) for x in (weights, v))
    return Array(matmul(a, b, zero_wins=True))


def _weighted_values(weights: Array, v: Array, allowed: Array) -> Array:
    """`weights @ v`. A NaN or an infinity in `v` affects only the queries that are `allowed` to see it."""
    # An allowed weight that has underflowed, or was dropped, must not hide a NaN as a masked one does.
    zeroed = allowed & (weights == 0)
    if isinstance(zeroed._value, np.ndarray) and not zeroed._value.any():
        return _product_skipping_zeros(weights, v)
    if weights.shape[-2] == 1:
        # When decoding, a second row in the product is cheaper than a second pass over the cache.
        both = _product_skipping_zeros(xp.concat([weights, xp.astype(zeroed, v.dtype)], axis=-2), v)
        return both[..., :1, :] + xp.where(xp.isfinite(both[..., 1:, :]), 0, both[..., 1:, :])
    nonfinite = ~xp.all(xp.isfinite(v), -1)[..., None, :]
    floor = xp.astype(nonfinite, v.dtype) * float(xp.finfo(v.dtype).smallest_normal)
    return _product_skipping_zeros(weights + xp.where(allowed, floor, 0), v)


def _masked_attention(scores: Array, v: Array, allowed: Array, dropout_p: float, key: ArrayLike) -> Array:
    """The softmax is normalised after the product, so masked weights are exactly 0 even in a row of NaN."""
    scores = xp.where(allowed, scores, -xp.inf)
    # As in `softmax`, the shift is differentiated only in float64, where that keeps tiny slopes accurate.
    shift = scores if scores.dtype == dtypes.FLOAT64 else stop_gradient(scores)
    row_max = xp.max(shift, -1, keepdims=True) if scores.size else xp.zeros((), scores.dtype)
    weights = xp.exp(scores - xp.where(xp.isfinite(row_max), row_max, 0))
    total = xp.sum(weights, -1, keepdims=True)
    return _weighted_values(dropout(weights, dropout_p, key=key), v, allowed) / xp.where(total == 0, 1, total)


def _repeat_kv_heads(x: Array, q: Array) -> Array:
    """For grouped-query attention: keys or values, repeated for each query head that shares them."""
    if min(x.ndim, q.ndim) < 3 or q.shape[-3] % x.shape[-3]:
        raise ShapeError(
            f"{_NAME}: with enable_gqa, the heads (axis -3) of {describe(x)} must divide those of the "
            f"query {describe(q)}."
        )
    return xp.repeat(x, q.shape[-3] // x.shape[-3], axis=-3)


def scaled_dot_product_attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    /,
    attn_mask: ArrayLike = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    key: ArrayLike = None,
) -> Array:
    """`softmax(q @ k.mT * scale + mask) @ v`, for arrays laid out as `[..., positions, features]`.

    A boolean `attn_mask` is true where attention is allowed. With `is_causal`, query `i` also sees only the
    keys up to `i`. A query that sees nothing gives zeros. Keys and values that are masked, by false or by
    `-inf`, may hold anything, even NaN. A finite bias, however negative, is not a mask. `key` is the random
    key for `dropout_p`.

    >>> q, v = xp.zeros((2, 1)), [[2.0], [4.0]]
    >>> scaled_dot_product_attention(q, q, v, is_causal=True).tolist()
    [[2.0], [3.0]]
    """
    dtype, (q, k, v) = operands.promote_floats(_NAME, q, k, v, required=3)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ShapeError(
            f"{_NAME}: expected queries [..., L, E], keys [..., S, E] and values [..., S, F], not "
            f"{describe(q)}, {describe(k)} and {describe(v)}."
        )
    operands.check_probability(_NAME, "dropout_p", dropout_p)
    if key is None and (isinstance(dropout_p, Array) or dropout_p):
        raise ArgumentError(f"{_NAME}: dropout_p draws random numbers. Pass key=random.key(...).")
    if enable_gqa:
        k, v = _repeat_kv_heads(k, q), _repeat_kv_heads(v, q)
    layout.broadcast_shapes(_NAME, q.shape[:-2], k.shape[:-2], v.shape[:-2])
    scores = q @ k.mT * (max(q.shape[-1], 1) ** -0.5 if scale is None else scale)
    allowed = xp.asarray(np.tri(*scores.shape[-2:], dtype=np.bool_)) if is_causal else None
    if attn_mask is not None:
        mask = as_mask(_NAME, attn_mask)
        operands.check_broadcasts(_NAME, "attn_mask", mask, scores)
        if mask.dtype != dtypes.BOOL:
            bias = xp.astype(mask, scores.dtype, copy=False)
            scores, mask = scores + bias, bias != -xp.inf
        allowed = mask if allowed is None else allowed & mask
    if allowed is None:
        return operands.cast_result(dropout(softmax(scores), dropout_p, key=key) @ v, dtype)
    return operands.cast_result(_masked_attention(scores, v, allowed, dropout_p, key), dtype)
