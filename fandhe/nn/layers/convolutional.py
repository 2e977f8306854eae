"""Convolutions, channels first."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.spec import Shape
from fandhe.nn.initializers import Initializer
from fandhe.nn.layer import Layer, Part, Scope, check_initializers, check_sizes, weight_and_bias
from fandhe.nn.operands import Sizes, per_axis
from fandhe.nn.ops import convolution

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose2d"]


@dataclass(frozen=True)
class _ConvBase(Layer):
    in_channels: int
    out_channels: int
    kernel_size: Sizes
    stride: Sizes = 1
    padding: Sizes | str = 0
    _: KW_ONLY
    weight_init: Initializer | None = None
    bias_init: Initializer | None = None

    _rank: ClassVar[int]
    _function: ClassVar[Callable[..., Array]]

    def __post_init__(self) -> None:
        check_sizes(self, "in_channels", "out_channels", "groups")
        check_initializers(self, "weight_init", "bias_init")
        for name, value in list(vars(self).items()):
            if isinstance(value, list):
                object.__setattr__(self, name, tuple(value))
        groups = self._options()["groups"]
        if self.in_channels % groups or self.out_channels % groups:
            raise ShapeError(
                f"{type(self).__name__}: {self.in_channels} input and {self.out_channels} output channels "
                f"do not both divide into {groups} groups."
            )
        self.parts()

    def forward(self, scope: Scope, x: ArrayLike, /) -> Array:
        return type(self)._function(x, **scope.params, **self._options())

    def _options(self) -> dict[str, Any]:
        names = ("stride", "padding", "output_padding", "dilation", "groups")
        return {name: getattr(self, name) for name in names if hasattr(self, name)}

    def _weights(self, channels: Shape, input_axis: int, bias: bool) -> Mapping[str, Part]:
        shape = channels + per_axis(type(self).__name__, "kernel_size", self.kernel_size, self._rank)
        init = self.weight_init and partial(_channels_first, self.weight_init, input_axis)
        return weight_and_bias(shape, math.prod(shape[1:]), self.out_channels, bias, init, self.bias_init)


def _channels_first(init: Initializer, input_axis: int, key: Array, shape: Shape, dtype: Any) -> Array:
    """A weight from an initializer that expects `[*window, inputs, outputs]`."""
    axes = input_axis, 1 - input_axis
    return xp.copy(
        xp.moveaxis(init(key, (*shape[2:], *(shape[i] for i in axes)), dtype), (-2, -1), axes), order="C"
    )


@dataclass(frozen=True)
class _Conv(_ConvBase):
    dilation: Sizes = 1
    groups: int = 1
    bias: bool = True

    def parts(self) -> Mapping[str, Part]:
        return self._weights((self.out_channels, self.in_channels // self.groups), 1, self.bias)


class Conv1d(_Conv):
    """`conv1d` over `[batch, in_channels, length]`."""

    _rank, _function = 1, convolution.conv1d


class Conv2d(_Conv):
    """`conv2d` over `[batch, in_channels, height, width]`."""

    _rank, _function = 2, convolution.conv2d


class Conv3d(_Conv):
    """`conv3d` over `[batch, in_channels, depth, height, width]`."""

    _rank, _function = 3, convolution.conv3d


@dataclass(frozen=True)
class ConvTranspose2d(_ConvBase):
    """`conv_transpose2d` over `[batch, in_channels, height, width]`."""

    output_padding: Sizes = 0
    groups: int = 1
    bias: bool = True
    dilation: Sizes = 1

    _rank, _function = 2, convolution.conv_transpose2d

    def parts(self) -> Mapping[str, Part]:
        return self._weights((self.in_channels, self.out_channels // self.groups), 0, self.bias)
