"""Normalisation with a learnt scale and shift."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.pytree import Tree
from fandhe.nn.initializers import ones, zeros
from fandhe.nn.layer import Layer, Part, Scope, check_sizes
from fandhe.nn.operands import check_probability
from fandhe.nn.ops.normalization import batch_norm, group_norm, layer_norm, rms_norm

__all__ = ["BatchNorm", "GroupNorm", "LayerNorm", "RMSNorm"]


def _affine(size: int, weight: bool, bias: bool) -> Mapping[str, Part]:
    starts = {"weight": ones, "bias": zeros} if bias else {"weight": ones}
    return {name: ((size,), start) for name, start in starts.items() if weight}


@dataclass(frozen=True)
class _Norm(Layer):
    num_features: int

    def __post_init__(self) -> None:
        check_sizes(self, "num_features")

    def _checked(self, x: ArrayLike) -> ArrayLike:
        if xp.shape(x)[-1:] != (self.num_features,):
            raise ShapeError(
                f"{self._title()}: the last axis of the input must have size {self.num_features}, "
                f"but its shape is {xp.shape(x)}."
            )
        return x


@dataclass(frozen=True)
class LayerNorm(_Norm):
    """`layer_norm` over the last axis."""

    eps: float = 1e-5
    elementwise_affine: bool = True
    bias: bool = True

    def parts(self) -> Mapping[str, Part]:
        return _affine(self.num_features, self.elementwise_affine, self.bias)

    def forward(self, scope: Scope, x: ArrayLike, /) -> Array:
        return layer_norm(self._checked(x), **scope.params, eps=self.eps)


@dataclass(frozen=True)
class RMSNorm(_Norm):
    """`rms_norm` over the last axis."""

    eps: float = 1e-6
    elementwise_affine: bool = True

    def parts(self) -> Mapping[str, Part]:
        return _affine(self.num_features, self.elementwise_affine, bias=False)

    def forward(self, scope: Scope, x: ArrayLike, /) -> Array:
        return rms_norm(self._checked(x), **scope.params, eps=self.eps)


@dataclass(frozen=True)
class BatchNorm(_Norm):
    """`batch_norm` over `[batch, num_features, ...]`. Its statistics are a running mean and variance."""

    eps: float = 1e-5
    momentum: float = 0.1
    affine: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_probability("BatchNorm", "momentum", self.momentum)

    def parts(self) -> Mapping[str, Part]:
        return _affine(self.num_features, self.affine, bias=True)

    def init_stats(self) -> Tree:
        # As broadcasts of one number, they follow the parameters to any device.
        starts = {"running_mean": 0, "running_var": 1}
        return {name: xp.full(self.num_features, start, xp.float32) for name, start in starts.items()}

    def forward(self, scope: Scope, x: ArrayLike, /) -> Array:
        y, mean, variance = batch_norm(
            x, **scope.stats, **scope.params, training=scope.training, momentum=self.momentum, eps=self.eps
        )
        if scope.training:
            scope.stats = {**scope.stats, "running_mean": mean, "running_var": variance}
        return y


@dataclass(frozen=True)
class GroupNorm(Layer):
    """`group_norm` over `[batch, num_channels, ...]`. It has no running statistics."""

    num_groups: int
    num_channels: int
    eps: float = 1e-5
    affine: bool = True

    def __post_init__(self) -> None:
        check_sizes(self, "num_groups", "num_channels")
        if self.num_channels % self.num_groups:
            raise ShapeError(
                f"GroupNorm: {self.num_channels} channels do not divide into {self.num_groups} groups."
            )

    def parts(self) -> Mapping[str, Part]:
        return _affine(self.num_channels, self.affine, bias=True)

    def forward(self, scope: Scope, x: ArrayLike, /) -> Array:
        if xp.shape(x)[1:2] != (self.num_channels,):
            raise ShapeError(
                f"{self._title()}: the input must be [batch, {self.num_channels}, ...], "
                f"but its shape is {xp.shape(x)}."
            )
        return group_norm(x, self.num_groups, **scope.params, eps=self.eps)
