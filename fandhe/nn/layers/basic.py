"""`Sequential`, `Linear`, `Embedding` and `Dropout`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import fandhe.numpy as xp
from fandhe import random
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import DTypeError
from fandhe.core.pytree import Tree
from fandhe.core.spec import Shape
from fandhe.nn.initializers import Initializer
from fandhe.nn.layer import Layer, Part, Scope, as_layer, check_initializers, check_sizes, weight_and_bias
from fandhe.nn.operands import check_probability
from fandhe.nn.ops.dropout import dropout
from fandhe.nn.ops.embedding import embedding, normalize_padding_idx
from fandhe.nn.ops.linear import linear

__all__ = ["Dropout", "Embedding", "Linear", "Sequential"]


@dataclass(frozen=True, init=False)
class Sequential(Layer):
    """Layers and plain functions, each applied to the output of the one before.

    Its parameters are a list with an entry for each, which for a function is an empty dict.

    >>> from fandhe import nn
    >>> print(Sequential(Linear(784, 256), nn.relu, Linear(256, 10)))
    Sequential
      0: Linear(784, 256)  weight [784, 256], bias [256]      200,960
      1: relu
      2: Linear(256, 10)   weight [256, 10], bias [10]          2,570
    203,530 parameters
    """

    layers: tuple[Layer | Callable[[Any], Any], ...]

    def __init__(self, *layers: Layer | Callable[[Any], Any]) -> None:
        for i, layer in enumerate(layers):
            if isinstance(layer, type) or not (isinstance(layer, Layer) or callable(layer)):
                raise DTypeError(
                    f"Sequential: argument {i} must be a layer or a function, not {layer!r}. "
                    "Write Sequential(nn.Linear(2, 3), nn.relu), or Sequential(*layers) for a list."
                )
        object.__setattr__(self, "layers", layers)

    def parts(self) -> Mapping[int, Part]:
        return {i: as_layer(each) for i, each in enumerate(self.layers)}

    def forward(self, scope: Scope, x: Any, /) -> Any:
        for i in range(len(self.layers)):
            x = scope.call(i, x)
        return x

    def _gather(self, entries: dict[Any, Any]) -> Tree:
        return list(entries.values())

    def _title(self) -> str:
        return type(self).__name__


@dataclass(frozen=True)
class Linear(Layer):
    """`x @ weight + bias` on the last axis, with `weight` as `[in_features, out_features]`."""

    in_features: int
    out_features: int
    bias: bool = True
    _: KW_ONLY
    weight_init: Initializer | None = None
    bias_init: Initializer | None = None

    def __post_init__(self) -> None:
        check_sizes(self, "in_features", "out_features")
        check_initializers(self, "weight_init", "bias_init")

    def parts(self) -> Mapping[str, Part]:
        shape = self.in_features, self.out_features
        return weight_and_bias(shape, *shape, self.bias, self.weight_init, self.bias_init)

    def forward(self, scope: Scope, x: ArrayLike, /) -> Array:
        return linear(x, **scope.params)


@dataclass(frozen=True)
class Embedding(Layer):
    """A table of vectors, looked up by integer. The row `padding_idx` starts at zero and gets no gradient."""

    num_embeddings: int
    embedding_dim: int
    padding_idx: int | None = None
    _: KW_ONLY
    weight_init: Initializer | None = None

    def __post_init__(self) -> None:
        check_sizes(self, "num_embeddings", "embedding_dim")
        check_initializers(self, "weight_init")
        normalize_padding_idx("Embedding", self.padding_idx, self.num_embeddings)

    def parts(self) -> Mapping[str, Part]:
        return {"weight": ((self.num_embeddings, self.embedding_dim), self._init_table)}

    def forward(self, scope: Scope, x: ArrayLike, /) -> Array:
        return embedding(x, scope.params["weight"], self.padding_idx)

    def _init_table(self, key: Array, shape: Shape, dtype: Any) -> Array:
        values = (
            self.weight_init(key, shape, dtype) if self.weight_init else random.normal(key, shape, xp.float32)
        )
        table = xp.astype(values, dtype)
        if self.padding_idx is not None:
            table[self.padding_idx] = 0
        return table


@dataclass(frozen=True)
class Dropout(Layer):
    """`dropout` under `apply_train`, and nothing under `apply`.

    With `at_inference` it drops there too, for Monte Carlo dropout, and `apply` needs a key.
    """

    p: float = 0.5
    _: KW_ONLY
    at_inference: bool = False

    def __post_init__(self) -> None:
        check_probability("Dropout", "p", self.p)

    def forward(self, scope: Scope, x: ArrayLike, /) -> Array:
        if self.at_inference and self.p:
            return dropout(x, self.p, key=scope.next_key())
        return apply_dropout(scope, x, self.p)


def apply_dropout(scope: Scope, x: ArrayLike, p: float) -> Array:
    return dropout(x, p, scope.training, key=scope.next_key() if scope.training and p else None)
