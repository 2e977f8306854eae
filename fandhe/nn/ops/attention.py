"""Attention (Vaswani and others, 2017)."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.control.fused_attention import attend
from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.devices import CPU, is_traced
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.spec import Shape, Spec, Value, describe
from fandhe.nn import operands
from fandhe.nn.ops.activations import logsumexp
from fandhe.nn.ops.dropout import keep_probability
from fandhe.numpy.operands import as_array
from fandhe.primitives import layout
from fandhe.random.sampling import key_bits
from fandhe.transforms.boundary import follow
from fandhe.transforms.stop_gradient import stop_gradient

__all__ = ["dot_product_attention", "scaled_dot_product_attention"]

_NAME = "scaled_dot_product_attention"


def as_mask(operation: str, mask: ArrayLike) -> Array:
    array = as_array(operation, mask)
    if dtypes.kind(array.dtype) not in "bf":
        raise DTypeError(
            f"{operation}: a mask must be boolean, or floating-point to be added to the scores, not "
            f"{describe(array)}. For ones and zeros, write mask == 1."
        )
    return array


def _masked(scores: Array, mask: Array | None) -> Array:
    if mask is None:
        return scores
    operands.check_broadcasts(_NAME, "attn_mask", mask, scores)
    if mask.dtype == dtypes.BOOL:
        return xp.where(mask, scores, -math.inf)
    return xp.where(mask == -math.inf, -math.inf, scores + xp.astype(mask, scores.dtype, copy=False))


def _finite_where(is_low: Array, x: Array) -> Array:
    """Keys or values, with 0 for what is not finite at a position that `is_low` for all who share it."""
    hidden = xp.atleast_2d(is_low).mT
    shared = [i for i in range(-hidden.ndim, 0) if i == -1 or i < -x.ndim or hidden.shape[i] != x.shape[i]]
    hidden = xp.all(hidden, axis=tuple(shared), keepdims=True)
    return xp.where(xp.reshape(hidden, hidden.shape[-x.ndim :]) & ~xp.isfinite(x), 0, x)


def _with_lowest_masked(
    mask: Array, dtype: dtypes.DType, queries: int, is_causal: bool, *per_key: Array
) -> list[Array]:
    """An additive mask and the keys and values, such that a bias of `finfo.min` hides NaN as `-inf` does.

    A query that has no other bias sees all its keys alike, and so keeps them.
    """
    lowest = -65504.0 if np.float16 in (dtype, mask.dtype) else -1e38
    if mask.shape[-1:] != per_key[0].shape[-2:-1] or not mask.size:
        return [mask, *per_key]
    if not is_traced(mask._value) and mask.device == CPU and xp.min(mask) > lowest:
        return [mask, *per_key]
    is_low, is_open = mask <= lowest, mask > lowest / 2
    if is_causal and mask.shape[-2:-1] != (queries,):
        # Each query sees other keys, but a row of the mask for each would take as much memory as the scores.
        return [mask, *(_finite_where(is_low, x) for x in per_key)]
    if is_causal:
        is_open = is_open & (np.arange(mask.shape[-1]) <= np.arange(queries)[:, None])
    return [xp.where(is_low & xp.any(is_open, axis=-1, keepdims=True), -math.inf, mask), *per_key]


def _check_groups(x: Array, q: Array) -> None:
    if min(x.ndim, q.ndim) < 3 or q.shape[-3] % x.shape[-3]:
        raise ShapeError(
            f"{_NAME}: with enable_gqa, the heads (axis -3) of {describe(x)} must divide those of the "
            f"query {describe(q)}."
        )


def _grouped(x: Value, groups: int) -> Value:
    """`x` with its heads as `[groups, heads in each]`, so that a group's keys and values broadcast."""
    if x.ndim < 3:
        return x
    *batch, heads, rows, columns = x.shape
    return layout.reshape(x, (*batch, *((1, 1) if heads == 1 else (groups, heads // groups)), rows, columns))


def _dropout_operands(p: ArrayLike, key: ArrayLike, scores: Shape) -> list[Value]:
    """What makes `attend` drop the weights that `dropout` would."""
    counters = np.arange(math.prod(scores[:-2]), dtype=np.uint64) * math.prod(scores[-2:])
    threshold = xp.astype(xp.ceil((xp.zeros((), xp.float32) + p) * 2.0**23), xp.uint64)
    return [key_bits(_NAME, key), counters.reshape(*scores[:-2], 1, 1), threshold._value]


def scaled_dot_product_attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    /,
    attn_mask: ArrayLike = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: ArrayLike = None,
    enable_gqa: bool = False,
    key: ArrayLike = None,
) -> Array:
    """`softmax(q @ k.mT * scale + mask) @ v`, for arrays laid out as `[..., positions, features]`.

    A boolean `attn_mask` is true where attention is allowed. With `is_causal`, query `i` also sees only the
    keys up to `i`. A query that sees nothing gives zeros. Keys and values that are masked, by false or by
    a bias of `-inf` or `finfo.min`, may hold anything, even NaN. `key` is the random key for `dropout_p`.
    `scale` may be an array that broadcasts with the scores. If it differs from key to key, the scores are
    stored.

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
    drops = isinstance(dropout_p, Array) or bool(dropout_p)
    if key is None and drops:
        raise ArgumentError(f"{_NAME}: dropout_p draws random numbers. Pass key=random.key(...).")
    if enable_gqa:
        _check_groups(k, q)
        _check_groups(v, q)
    mask = None if attn_mask is None else as_mask(_NAME, attn_mask)
    if mask is not None and mask.dtype != dtypes.BOOL:
        mask, k, v = _with_lowest_masked(mask, dtype, q.shape[-2], bool(is_causal), k, v)
    if scale is None:
        scale = max(q.shape[-1], 1) ** -0.5
    elif not (isinstance(scale, (int, float)) and math.isfinite(scale)):
        if as_array(_NAME, scale).shape[-1:] in ((), (1,)):
            q = xp.astype(q * scale, q.dtype, copy=False)
        else:
            # The kernel has no scale for each key, so it is given whole scores as its bias.
            keys = xp.repeat(k, q.shape[-3] // k.shape[-3], axis=-3) if enable_gqa else k
            mask = _masked(xp.astype(q @ keys.mT * scale, q.dtype, copy=False), mask)
            q, k = (xp.zeros_like(x, shape=(*x.shape[:-1], 1)) for x in (mask, k))
        scale = 1.0
    groups, batches = 0, [x.shape[:-2] for x in (q, k, v)]
    if enable_gqa:
        groups = math.lcm(k.shape[-3], v.shape[-3])
        k, v = (x if x.shape[-3] == groups else xp.repeat(x, groups // x.shape[-3], axis=-3) for x in (k, v))
        batches = [(*batch[:-1], q.shape[-3]) for batch in batches]
    shape = (*layout.broadcast_shapes(_NAME, *batches), q.shape[-2], v.shape[-1])
    scores = Spec((*layout.broadcast_shapes(_NAME, *batches[:2]), q.shape[-2], k.shape[-2]), q.dtype)
    options = []
    if mask is not None:
        operands.check_broadcasts(_NAME, "attn_mask", mask, scores)
        options.append((mask if mask.dtype == dtypes.BOOL else xp.astype(mask, q.dtype, copy=False))._value)
    if drops:
        options += _dropout_operands(dropout_p, operands.key_beside(_NAME, key, q), scores.shape)
    args = [q._value, k._value, v._value, *options]
    args = [_grouped(x, groups) for x in args] if groups else args
    out = Array(layout.reshape(attend(*args, scale=float(scale), causal=bool(is_causal)), shape))
    if drops:
        out = out * xp.astype(xp.divide(1, keep_probability(dropout_p)), out.dtype)
    return operands.cast_result(out, dtype)


def _position_masks(
    name: str, scores: Shape, query_lengths: ArrayLike, key_lengths: ArrayLike, window: Any
) -> list[Array]:
    """The masks that lengths and a window stand for, each broadcasting to `[batch, heads, queries, keys]`."""
    queries, keys = np.arange(scores[2])[:, None], np.arange(scores[3])
    masks = []
    for given, places in (query_lengths, queries), (key_lengths, keys):
        if given is not None:
            lengths = operands.as_int64(name, "sequence lengths", given)
            if lengths.shape != scores[:1]:
                raise ShapeError(
                    f"{name}: sequence lengths must have shape {scores[:1]}, not {lengths.shape}."
                )
            masks.append(xp.reshape(lengths, (-1, 1, 1, 1)) > places)
    if window is not None:
        before, after = operands.per_axis(name, "local_window_size", window, 2, least=0)
        masks.append(xp.asarray((queries - before <= keys) & (keys <= queries + after)))
    return masks


def _log_normalizer(q: Array, k: Array, mask: Array | None, scale: ArrayLike, is_causal: bool) -> Array:
    """The logsumexp of each query's scores."""
    dtype, (q, k) = operands.promote_floats(_NAME, q, k, required=2)
    if mask is not None and mask.dtype != dtypes.BOOL:
        mask, k = _with_lowest_masked(mask, dtype, q.shape[-2], is_causal, k)
    scores = _masked(q @ xp.repeat(k, q.shape[1] // k.shape[1], axis=1).mT * scale, mask)
    earlier = xp.asarray(np.tri(*scores.shape[2:], dtype=bool)) if is_causal else None
    result: Array = logsumexp(_masked(scores, earlier), -1)
    return result


def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike = None,
    mask: ArrayLike = None,
    *,
    scale: ArrayLike = None,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike = None,
    key_value_seq_lengths: ArrayLike = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: str | None = None,
    return_residual: bool = False,
) -> Any:
    """Attention as in `jax.nn`, for `[batch, positions, heads, features]`. The batch axis is optional.

    Keys and values may have fewer heads than the queries, and are then shared by groups of them. `bias` is
    added to the scores, and `mask` is true where attention is allowed. Both broadcast to
    `[batch, heads, queries, keys]`. `local_window_size` is how far a query sees back and ahead. A query that
    sees nothing gives zeros. `return_residual` also returns the logsumexp of each query's scores, which has
    no derivative. Every `implementation` is the same here.

    >>> q, v = xp.zeros((2, 2, 1)), [[[2.0]], [[4.0]]]
    >>> dot_product_attention(q, q[:, :1], v, is_causal=True).tolist()
    [[[2.0], [2.0]], [[3.0], [3.0]]]
    """
    name = "dot_product_attention"
    operands.check_choice(name, "implementation", implementation, (None, "xla", "cudnn"))
    arrays = [as_array(name, x) for x in (query, key, value)]
    for x in arrays:
        operands.check_rank(name, x, 3, 4, "[batch, positions, heads, features]")
    q, k, v = (xp.swapaxes(x if x.ndim == 4 else x[None], 1, 2) for x in arrays)
    if (
        k.shape[:3] != v.shape[:3]
        or q.shape[::3] != k.shape[::3]
        or not k.shape[1]
        or q.shape[1] % k.shape[1]
    ):
        raise ShapeError(
            f"{name}: expected queries [B, T, N, H], and keys and values [B, S, K, H] where K divides N, not "
            f"{', '.join(map(describe, arrays))}."
        )
    scores = Spec((*q.shape[:3], k.shape[2]), q.dtype)
    masks = _position_masks(name, scores.shape, query_seq_lengths, key_value_seq_lengths, local_window_size)
    if mask is not None:
        masks.append(as_array(name, mask))
        operands.check_broadcasts(name, "the mask", masks[-1], scores)
        if masks[-1].dtype != dtypes.BOOL:
            raise DTypeError(f"{name}: the mask must be boolean, not {describe(masks[-1])}. Is it a bias?")
    combined = functools.reduce(xp.logical_and, follow(name, q, *masks)) if masks else None
    if bias is not None:
        _, (bias,) = operands.promote_floats(name, bias)
        operands.check_broadcasts(name, "the bias", bias, scores)
        combined = bias if combined is None else xp.where(combined, bias, -math.inf)
    scale = max(q.shape[-1], 1) ** -0.5 if scale is None else scale
    out = scaled_dot_product_attention(q, k, v, combined, is_causal=is_causal, scale=scale, enable_gqa=True)

    def like_query(x: Array) -> Array:
        x = xp.swapaxes(x, 1, 2)
        return operands.cast_result(x if arrays[0].ndim == 4 else x[0], out.dtype)

    if return_residual:
        return like_query(out), stop_gradient(like_query(_log_normalizer(q, k, combined, scale, is_causal)))
    return like_query(out)
