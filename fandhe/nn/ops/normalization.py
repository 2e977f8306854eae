"""Normalisation of activations and of weights. Statistics are summed in float64."""

from __future__ import annotations

import math
from typing import Any

import fandhe.numpy as xp
from fandhe.control.fused_rows import is_worth_fusing, rowwise_p
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import Shape, describe
from fandhe.nn import operands
from fandhe.nn.operands import broadcast_along, cast_result, promote_floats, with_float_input
from fandhe.numpy.operands import Axes, normalize_axis
from fandhe.transforms.stop_gradient import stop_gradient

__all__ = [
    "batch_norm", "group_norm", "layer_norm", "local_response_norm", "normalize", "rms_norm", "spectral_norm",
    "standardize", "weight_norm",
]  # fmt: skip

_CHANNELS_FIRST = "[batch, channels, ...]"


def _moments(x: Array, axes: int | Shape) -> tuple[Array, Array, Array]:
    """The mean, the deviations from it, and the variance. Two passes avoid catastrophic cancellation."""
    mean = xp.mean(x, axes, keepdims=True)
    centred = x - mean
    return mean, centred, xp.mean(xp.square(centred), axes, keepdims=True)


def _divide_by_std(x: Array, variance: Array, eps: float) -> Array:
    return x * (1 / xp.sqrt(variance + eps))


def _affine(operation: str, x: Array, weight: Array | None, bias: Array | None, axis: int) -> Array:
    for name, each in (("weight", weight), ("bias", bias)):
        operands.check_shape(operation, name, each, (x.shape[axis],), x)
    x = x if weight is None else x * broadcast_along(weight, axis, x.ndim)
    return x if bias is None else x + broadcast_along(bias, axis, x.ndim)


def layer_norm(x: ArrayLike, weight: ArrayLike = None, bias: ArrayLike = None, eps: float = 1e-5) -> Array:
    """`x` with mean 0 and variance 1 along its last axis, times `weight`, plus `bias`.

    >>> layer_norm([1.0, 3.0], eps=0)
    Array([-1.,  1.], dtype=float64)
    """
    dtype, (x, weight, bias) = promote_floats("layer_norm", x, weight, bias)
    operands.check_rank("layer_norm", x, 1, None, "[..., features]")
    if type(eps) is float and is_worth_fusing(x._value):
        y = Array(rowwise_p(x._value, function="standardize", eps=eps)[0])
    else:
        _, centred, variance = _moments(x, -1)
        y = _divide_by_std(centred, variance, eps)
    return cast_result(_affine("layer_norm", y, weight, bias, x.ndim - 1), dtype)


def rms_norm(x: ArrayLike, weight: ArrayLike = None, eps: float = 1e-6) -> Array:
    """`x` divided by its root mean square along the last axis, times `weight`.

    >>> rms_norm([2.0, -2.0], eps=0)
    Array([ 1., -1.], dtype=float64)
    """
    dtype, (x, weight) = promote_floats("rms_norm", x, weight)
    operands.check_rank("rms_norm", x, 1, None, "[..., features]")
    y = _divide_by_std(x, xp.mean(xp.square(x), -1, keepdims=True), eps)
    return cast_result(_affine("rms_norm", y, weight, None, x.ndim - 1), dtype)


def standardize(
    x: ArrayLike,
    axis: Axes = -1,
    mean: ArrayLike = None,
    variance: ArrayLike = None,
    epsilon: float = 1e-5,
    where: ArrayLike = None,
) -> Array:
    """`(x - mean) / sqrt(variance + epsilon)`. By default the moments are those along `axis`, within `where`.

    >>> standardize([1.0, 3.0], epsilon=0)
    Array([-1.,  1.], dtype=float64)
    """
    dtype, (x, mean, variance) = promote_floats("standardize", x, mean, variance)
    options: dict[str, Any] = {"keepdims": True} if where is None else {"keepdims": True, "where": where}
    centred = x - (xp.mean(x, axis, **options) if mean is None else mean)
    variance = xp.mean(xp.square(centred), axis, **options) if variance is None else variance
    return cast_result(_divide_by_std(centred, variance, epsilon), dtype)


def group_norm(
    input: ArrayLike, num_groups: int, weight: ArrayLike = None, bias: ArrayLike = None, eps: float = 1e-5
) -> Array:
    """Normalises each group of channels in each example, then scales and shifts each channel."""
    dtype, (x, weight, bias) = promote_floats("group_norm", input, weight, bias)
    operands.check_rank("group_norm", x, 2, None, _CHANNELS_FIRST)
    if x.shape[1] % operands.check_size("group_norm", "num_groups", num_groups):
        raise ShapeError(
            f"group_norm: the {x.shape[1]} channels of {describe(x)} do not divide into {num_groups} groups."
        )
    groups = xp.reshape(x, (x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups))
    _, centred, variance = _moments(groups, -1)
    y = xp.reshape(_divide_by_std(centred, variance, eps), x.shape)
    return cast_result(_affine("group_norm", y, weight, bias, 1), dtype)


def batch_norm(
    input: ArrayLike,
    running_mean: ArrayLike,
    running_var: ArrayLike,
    weight: ArrayLike = None,
    bias: ArrayLike = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> tuple[Array, Array | None, Array | None]:
    """`(output, running_mean, running_var)`, with each channel normalised over all other axes.

    In training it uses the batch's statistics, and moves the running ones towards them by `momentum`; they
    may then be None. Otherwise it uses the running ones, and returns them unchanged.

    >>> y, mean, var = batch_norm([[1.0], [3.0]], [0.0], [1.0], training=True, momentum=0.5, eps=0)
    >>> y.tolist(), mean.tolist(), var.tolist()
    ([[-1.0], [1.0]], [1.0], [1.5])
    """
    name = "batch_norm"
    given = running_mean, running_var
    dtype, (x, weight, bias, *running) = promote_floats(name, input, weight, bias, *given)
    operands.check_rank(name, x, 2, None, _CHANNELS_FIRST)
    for label, each in zip(("running_mean", "running_var"), running, strict=True):
        operands.check_shape(name, label, each, x.shape[1:2], x)
    missing = [each is None for each in running]
    if any(missing) and not (training and all(missing)):
        raise ArgumentError(f"{name}: give both running statistics, or with training=True neither.")
    if training:
        count = x.shape[0] * math.prod(x.shape[2:])
        if count < 2:
            raise ShapeError(
                f"{name}: training needs more than one value for each channel, not {describe(x)}. "
                "Use a larger batch."
            )
        mean, centred, variance = _moments(x, (0, *range(2, x.ndim)))
        running = [
            None if old is None else (1 - momentum) * old + momentum * xp.reshape(stop_gradient(new), -1)
            for old, new in zip(running, (mean, variance * (count / (count - 1))), strict=True)
        ]
    else:
        centred, variance = x - broadcast_along(running[0], 1, x.ndim), broadcast_along(running[1], 1, x.ndim)
    new_mean, new_var = (
        None if old is None else cast_result(new, promote_floats(name, old)[0])
        for old, new in zip(given, running, strict=True)
    )
    y = _affine(name, _divide_by_std(centred, variance, eps), weight, bias, 1)
    return cast_result(y, dtype), new_mean, new_var


@with_float_input
def local_response_norm(
    input: Array, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Array:
    """`input / (k + alpha * mean square over the `size` nearest channels) ** beta`."""
    operands.check_rank("local_response_norm", input, 3, None, "[batch, channels, length, ...]")
    operands.check_size("local_response_norm", "size", size)
    squares = xp.pad(xp.square(input), [(0, 0), (size // 2, (size - 1) // 2), *[(0, 0)] * (input.ndim - 2)])
    near = xp.stack([squares[:, i : i + input.shape[1]] for i in range(size)])
    return input / (k + alpha * xp.mean(near, 0)) ** beta


@with_float_input
def normalize(input: Array, p: float = 2.0, axis: Axes = -1, eps: float = 1e-12) -> Array:
    """`input` divided by its `p`-norm along `axis`, or by `eps` if that is larger.

    >>> normalize([3.0, 4.0])
    Array([0.6, 0.8], dtype=float64)
    """
    return input / xp.clip(xp.linalg.vector_norm(input, axis=axis, keepdims=True, ord=p), eps)


def weight_norm(v: ArrayLike, g: ArrayLike, axis: int | None = -1) -> Array:
    """A weight with the direction of `v` and the length `g`, for each position along `axis`.

    `axis` is that of the outputs: the last for `linear`, and 0 for a convolution. None is the whole of `v`.
    """
    dtype, (v, g) = promote_floats("weight_norm", v, g, required=2)
    kept = None if axis is None else normalize_axis("weight_norm", axis, v.ndim)
    norms = xp.linalg.vector_norm(v, axis=tuple(i for i in range(v.ndim) if i != kept), keepdims=True)
    if g.shape not in (norms.shape, (norms.size,), () if kept is None else None):
        raise ShapeError(
            f"weight_norm: beside {describe(v)} and axis={axis}, g must have shape {(norms.size,)} or "
            f"{norms.shape}, not {g.shape}."
        )
    return cast_result(v * (xp.reshape(g, norms.shape) / norms), dtype)


def spectral_norm(
    weight: ArrayLike,
    u: ArrayLike,
    v: ArrayLike = None,
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    axis: int = -1,
) -> tuple[Array, Array, Array]:
    """`(weight / its largest singular value, u, v)`, with the singular vectors refined by power iteration.

    The weight counts as a matrix with a row for each position along `axis`, which is as in `weight_norm`.
    Start `u` at random. `v` is read only if there are no iterations. No derivative passes through either.
    """
    name = "spectral_norm"
    dtype, (w, left, right) = promote_floats(name, weight, u, v, required=2)
    matrix = xp.moveaxis(w, normalize_axis(name, axis, w.ndim), 0)
    matrix = xp.reshape(matrix, (len(matrix), math.prod(matrix.shape[1:])))
    operands.check_shape(name, "u", left, matrix.shape[:1], w)
    operands.check_shape(name, "v", right, matrix.shape[1:], w)
    fixed, left, right = stop_gradient((matrix, left, right))
    for _ in range(operands.check_size(name, "n_power_iterations", n_power_iterations, least=int(v is None))):
        right = normalize(left @ fixed, eps=eps)
        left = normalize(fixed @ right, eps=eps)
    kept = promote_floats(name, u)[0]
    scaled = cast_result(w / (left @ (matrix @ right)), dtype)
    return scaled, cast_result(left, kept), cast_result(right, kept)
