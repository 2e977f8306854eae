"""Attention layers, over `[..., positions, features]`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.spec import describe
from fandhe.nn import operands
from fandhe.nn.layer import Layer, Part, Scope, check_sizes
from fandhe.nn.layers.basic import Linear, apply_dropout
from fandhe.nn.layers.normalization import LayerNorm
from fandhe.nn.ops.activations import gelu, relu
from fandhe.nn.ops.attention import as_mask, scaled_dot_product_attention
from fandhe.nn.ops.rotary import rotary_embedding
from fandhe.numpy.operands import as_array

__all__ = ["MultiheadAttention", "TransformerEncoderLayer"]

_ACTIVATIONS: dict[object, Callable[[Array], Array]] = {"relu": relu, "gelu": gelu}


@dataclass(frozen=True)
class MultiheadAttention(Layer):
    """Attention with `num_heads` heads: `apply(params, x)`, or `apply(params, queries, keys, values)`.

    `values` default to `keys`. `mask` is as in `scaled_dot_product_attention`: true where attention is
    allowed, and broadcast to `[..., heads, queries, keys]`. `key_padding_mask` is `[..., keys]`, and true at
    padding. There is also `is_causal`.

    With `num_kv_heads`, groups of the query heads share that many heads of keys and values. With `rope_base`,
    queries and keys get a `rotary_embedding`. Its `positions` are those of `x`. Given `keys` count from 0.
    """

    embed_dim: int
    num_heads: int
    dropout: float = 0.0
    bias: bool = True
    _: KW_ONLY
    kdim: int | None = None
    vdim: int | None = None
    num_kv_heads: int | None = None
    rope_base: float | None = None
    rope_interleaved: bool = False

    def __post_init__(self) -> None:
        check_sizes(self, "embed_dim", "num_heads")
        operands.check_probability("MultiheadAttention", "dropout", self.dropout)
        if self.embed_dim % self.num_heads:
            raise ShapeError(
                f"MultiheadAttention: {self.embed_dim} features do not divide into {self.num_heads} heads."
            )
        if self.num_kv_heads is not None:
            check_sizes(self, "num_kv_heads")
            if self.num_heads % self.num_kv_heads:
                raise ShapeError(
                    f"MultiheadAttention: {self.num_heads} heads do not divide into "
                    f"{self.num_kv_heads} groups."
                )
        if self.rope_interleaved and self.rope_base is None:
            raise ArgumentError("MultiheadAttention: rope_interleaved needs a rope_base, such as 10000.")

    def parts(self) -> Mapping[str, Part]:
        width = self.embed_dim
        shared = width // self.num_heads * (self.num_kv_heads or self.num_heads)
        sizes = {
            "query": (None, width),
            "key": (self.kdim, shared),
            "value": (self.vdim, shared),
            "out": (None, width),
        }
        return {name: Linear(width if n is None else n, m, self.bias) for name, (n, m) in sizes.items()}

    def forward(
        self,
        scope: Scope,
        x: ArrayLike,
        /,
        keys: ArrayLike = None,
        values: ArrayLike = None,
        *,
        mask: ArrayLike = None,
        key_padding_mask: ArrayLike = None,
        is_causal: bool = False,
        positions: ArrayLike = None,
    ) -> Any:
        name = "MultiheadAttention"
        own_keys, keys = keys is None, x if keys is None else keys
        if positions is not None and self.rope_base is None:
            raise ArgumentError(f"{name}: positions are for rotary embeddings. Give the layer a rope_base.")

        def heads(part: str, source: ArrayLike) -> Array:
            y = scope.call(part, source)
            operands.check_rank(name, y, 2, None, "[..., positions, features]")
            size = self.embed_dim // self.num_heads
            y = xp.swapaxes(xp.reshape(y, (*y.shape[:-1], y.shape[-1] // size, size)), -3, -2)
            if self.rope_base is None or part == "value":
                return y
            places = positions if positions is not None and (own_keys or part == "query") else 0
            return rotary_embedding(y, places, base=self.rope_base, interleaved=self.rope_interleaved)

        q, k, v = heads("query", x), heads("key", keys), heads("value", keys if values is None else values)
        if mask is not None:
            mask = as_mask(name, mask)
            if 2 < mask.ndim < q.ndim:
                raise ShapeError(
                    f"{name}: the first axis of the mask {describe(mask)} could be the batch or the heads. "
                    "Give it both: mask[:, None] for a batch."
                )
        if key_padding_mask is not None:
            padding, source = as_array(name, key_padding_mask), as_array(name, keys)
            if padding.dtype != xp.bool:
                raise DTypeError(
                    f"{name}: key_padding_mask must be true at padding, not {describe(padding)}."
                )
            operands.check_shape(name, "key_padding_mask", padding, source.shape[:-1], source)
            real = ~padding[..., None, None, :]
            if mask is None:
                mask = real
            else:
                mask = mask & real if mask.dtype == xp.bool else xp.where(real, mask, -xp.inf)
        p = self.dropout * scope.training
        key = scope.next_key() if p else None
        grouped = self.num_kv_heads is not None
        attended = scaled_dot_product_attention(q, k, v, mask, p, is_causal, enable_gqa=grouped, key=key)
        attended = xp.swapaxes(attended, -3, -2)
        return scope.call("out", xp.reshape(attended, (*attended.shape[:-2], self.embed_dim)))


@dataclass(frozen=True)
class TransformerEncoderLayer(Layer):
    """Self-attention and a two-layer network, each with a residual connection and a `LayerNorm`.

    It takes the masks of `MultiheadAttention`.
    """

    d_model: int
    nhead: int
    dim_feedforward: int = 2048
    dropout: float = 0.1
    activation: str | Callable[[Array], Array] = "relu"
    layer_norm_eps: float = 1e-5
    _: KW_ONLY
    norm_first: bool = False
    bias: bool = True

    def __post_init__(self) -> None:
        if not callable(self.activation):
            operands.check_choice("TransformerEncoderLayer", "activation", self.activation, _ACTIVATIONS)
        self.parts()

    def parts(self) -> Mapping[str, Part]:
        norm = LayerNorm(self.d_model, self.layer_norm_eps, bias=self.bias)
        return {
            "self_attn": MultiheadAttention(self.d_model, self.nhead, self.dropout, self.bias),
            "linear1": Linear(self.d_model, self.dim_feedforward, self.bias),
            "linear2": Linear(self.dim_feedforward, self.d_model, self.bias),
            "norm1": norm,
            "norm2": norm,
        }

    def forward(self, scope: Scope, x: ArrayLike, /, **masks: Any) -> Any:
        activation = self.activation if callable(self.activation) else _ACTIVATIONS[self.activation]

        def attend(x: Array) -> Any:
            return scope.call("self_attn", x, **masks)

        def feed_forward(x: Array) -> Any:
            hidden = apply_dropout(scope, activation(scope.call("linear1", x)), self.dropout)
            return scope.call("linear2", hidden)

        x = as_array("TransformerEncoderLayer", x)
        for norm, branch in (("norm1", attend), ("norm2", feed_forward)):
            x = x + apply_dropout(scope, branch(scope.call(norm, x) if self.norm_first else x), self.dropout)
            x = x if self.norm_first else scope.call(norm, x)
        return x
