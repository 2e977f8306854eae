"""Attention (Vaswani and others, 2017)."""

from __future__ import annotations

import numpy as np

import fandhe.numpy as xp
from fandhe.core import dtypes
from fandhe.core.admission import one_operation
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.spec import describe
from fandhe.nn import operands
from fandhe.nn.activations import softmax
from fandhe.nn.noise import dropout
from fandhe.numpy.operands import as_array
from fandhe.primitives import layout

_NAME = "scaled_dot_product_attention"


def as_mask(operation: str, mask: ArrayLike) -> Array:
    array = as_array(operation, mask)
    if dtypes.kind(array.dtype) not in "bf":
        raise DTypeError(
            f"{operation}: a mask must be boolean, or floating-point to be added to the scores, not "
            f"{describe(array)}. For ones and zeros, write mask == 1."
        )
    return array


def masked(scores: Array, mask: Array) -> Array:
    if mask.dtype == dtypes.BOOL:
        return xp.where(mask, scores, -xp.inf)
    return scores + xp.astype(mask, scores.dtype, copy=False)


def _share_heads(x: Array, q: Array) -> Array:
    """Keys or values, repeated for each head of the queries that shares them."""
    if min(x.ndim, q.ndim) < 3 or q.shape[-3] % x.shape[-3]:
        raise ShapeError(
            f"{_NAME}: with enable_gqa, the heads (axis -3) of {describe(x)} must divide those of the "
            f"query {describe(q)}."
        )
    return xp.repeat(x, q.shape[-3] // x.shape[-3], axis=-3)


@one_operation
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
    keys up to `i`. A query that sees nothing gives zeros. `key` is the random key for `dropout_p`.

    >>> q, v = xp.zeros((2, 1)), [[2.0], [4.0]]
    >>> scaled_dot_product_attention(q, q, v, is_causal=True).tolist()
    [[2.0], [3.0]]
    """
    dtype, (q, k, v) = operands.floats(_NAME, q, k, v, required=3)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ShapeError(
            f"{_NAME}: expected queries [..., L, E], keys [..., S, E] and values [..., S, F], not "
            f"{describe(q)}, {describe(k)} and {describe(v)}."
        )
    operands.check_probability(_NAME, "dropout_p", dropout_p)
    if key is None and (isinstance(dropout_p, Array) or dropout_p):
        raise ArgumentError(f"{_NAME}: dropout_p draws random numbers. Pass key=random.key(...).")
    if enable_gqa:
        k, v = _share_heads(k, q), _share_heads(v, q)
    layout.broadcast_shapes(_NAME, q.shape[:-2], k.shape[:-2], v.shape[:-2])
    scores = q @ k.mT * (max(q.shape[-1], 1) ** -0.5 if scale is None else scale)
    if is_causal:
        scores = xp.where(np.tri(*scores.shape[-2:], dtype=np.bool_), scores, -xp.inf)
    if attn_mask is None:
        weights = softmax(scores)
    else:
        mask = as_mask(_NAME, attn_mask)
        operands.check_broadcasts(_NAME, "attn_mask", mask, scores)
        scores = masked(scores, mask)
        blind = xp.all(scores == -xp.inf, -1, keepdims=True)
        weights = xp.where(blind, 0, softmax(xp.where(blind, 0, scores)))
    return operands.result(dropout(weights, dropout_p, key=key) @ v, dtype)
