"""Convolution (strictly, cross-correlation) and its transpose, channels first."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import DType
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import Shape, describe
from fandhe.nn import operands
from fandhe.nn.operands import Sizes
from fandhe.nn.ops.windows import as_params, for_ranks, output_shape, split_shape, windows
from fandhe.primitives import layout
from fandhe.primitives.spatial.convolution import conv_input_p, conv_p

__all__ = ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"]


def _operands(name: str, rank: int, groups: int, transposed: bool, *given: ArrayLike) -> tuple[DType, Any]:
    """`promote_floats` of the input, the weight and the bias, with their channels checked."""
    dtype, (x, weight, bias) = operands.promote_floats(name, *given, required=2, allow_complex=True)
    axes = "[in, out / groups, *kernel]" if transposed else "[out, in / groups, *kernel]"
    if weight.ndim != rank + 2:
        raise ShapeError(f"{name}: the weight must be {axes}, with {rank + 2} axes, not {describe(weight)}.")
    channels = split_shape(name, x, rank)[0][-1]
    operands.check_size(name, "groups", groups)
    for count in (channels, weight.shape[0]):
        if count % groups:
            raise ShapeError(
                f"{name}: {count} channels do not divide into {groups} groups, with the input {describe(x)} "
                f"and the weight {describe(weight)}. Choose groups that divide both numbers of channels."
            )
    wanted = weight.shape[0] if transposed else weight.shape[1] * groups
    if channels != wanted:
        raise ShapeError(
            f"{name}: the input {describe(x)} has {channels} channels, but the weight {describe(weight)} "
            f"takes {wanted} with groups={groups}. Channels come before the spatial axes, and the weight is "
            f"{axes}."
        )
    return dtype, (x, weight, bias)


def _add_batch_axis(x: Array, rank: int) -> Any:
    return layout.reshape(x._value, (math.prod(x.shape[: -rank - 1]), *x.shape[-rank - 1 :]))


def _add_bias_and_unbatch(name: str, out: Any, x: Array, weight: Array, bias: Array | None) -> Array:
    operands.check_shape(name, "the bias", bias, out.shape[1:2], weight)
    y = Array(out) if bias is None else Array(out) + operands.broadcast_along(bias, 1, out.ndim)
    return y if x.ndim == y.ndim else xp.squeeze(y, 0)


def _make_conv(name: str, rank: int) -> Callable[..., Array]:
    def conv(
        input: ArrayLike,
        weight: ArrayLike,
        bias: ArrayLike = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Array:
        """The convolution of `[batch, in, *spatial]` with a weight `[out, in / groups, *kernel]`.

        The batch axis may be missing. `padding` adds zeros on both sides, or is "valid" or "same".
        """
        dtype, (x, weight, bias) = _operands(name, rank, groups, False, input, weight, bias)
        if isinstance(padding, str):
            operands.check_choice(name, "padding, if a string,", padding, ("valid", "same"))
        margin = 0 if isinstance(padding, str) else padding
        axes = windows(name, rank, weight.shape[2:], stride, margin, dilation)
        size: Shape = x.shape[-rank:]
        if padding != "same":
            size = output_shape(name, size, axes)
        elif any(w.stride != 1 for w in axes):
            raise ArgumentError(f'{name}: padding="same" needs stride 1, not {stride}. Give it in numbers.')
        else:
            axes = [w._replace(padding=(w.span - 1) // 2) for w in axes]
        params = {"size": size, "groups": int(groups), "zero_wins": False, **as_params(axes)}
        out = conv_p(_add_batch_axis(x, rank), weight._value, **params)
        return operands.cast_result(_add_bias_and_unbatch(name, out, x, weight, bias), dtype)

    return conv


def _make_conv_transpose(name: str, rank: int) -> Callable[..., Array]:
    def conv_transpose(
        input: ArrayLike,
        weight: ArrayLike,
        bias: ArrayLike = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Array:
        """The transposed convolution of `[batch, in, *spatial]` with a weight `[in, out / groups, *kernel]`.

        Several sizes of input convolve to one size of output. `output_padding` chooses among them.
        """
        dtype, (x, weight, bias) = _operands(name, rank, groups, True, input, weight, bias)
        axes = windows(name, rank, weight.shape[2:], stride, padding, dilation)
        extras = operands.per_axis(name, "output_padding", output_padding, rank, least=0)
        if any(extra >= max(w.stride, w.dilation) for w, extra in zip(axes, extras, strict=True)):
            raise ArgumentError(
                f"{name}: output_padding {output_padding} must be less than the stride or the dilation."
            )
        size = tuple(w.covered(n) + extra for n, w, extra in zip(x.shape[-rank:], axes, extras, strict=True))
        if min(size) < 1:
            raise ShapeError(f"{name}: padding {padding} leaves nothing of {describe(x)}. Use less.")
        params = {"size": size, "groups": int(groups), "zero_wins": False, **as_params(axes)}
        out = conv_input_p(weight._value, _add_batch_axis(x, rank), **params)
        return operands.cast_result(_add_bias_and_unbatch(name, out, x, weight, bias), dtype)

    return conv_transpose


conv1d, conv2d, conv3d = for_ranks(_make_conv, "conv", 3)
conv_transpose1d, conv_transpose2d, conv_transpose3d = for_ranks(_make_conv_transpose, "conv_transpose", 3)
