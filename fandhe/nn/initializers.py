"""First values for parameters. Follows `jax.nn.initializers`.

An initializer is a function `init(key, shape, dtype)`. It reads a weight's shape as `[..., inputs, outputs]`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import fandhe.numpy as xp
from fandhe import random
from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import DType
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.placement import composite
from fandhe.core.spec import Shape
from fandhe.numpy.operands import as_shape, check_choice, normalize_axes, normalize_axis, working_dtype
from fandhe.random.continuous import truncated
from fandhe.random.sampling import sample_dtype

__all__ = [
    "constant", "delta_orthogonal", "glorot_normal", "glorot_uniform", "he_normal", "he_uniform",
    "kaiming_normal", "kaiming_uniform", "lecun_normal", "lecun_uniform", "normal", "ones", "orthogonal",
    "truncated_normal", "uniform", "variance_scaling", "xavier_normal", "xavier_uniform", "zeros",
]  # fmt: skip

Initializer: TypeAlias = Callable[..., Array]
Axes: TypeAlias = int | Sequence[int]

# The standard deviations of the real and the complex standard normal, when cut off at a magnitude of 2. The
# second is JAX's, which is 1% low: it does not divide by the mass that is kept.
_CUT_DEVIATION = math.sqrt(1 - 4 * math.exp(-2) / math.sqrt(2 * math.pi) / math.erf(math.sqrt(2)))
_COMPLEX_CUT_DEVIATION = math.sqrt(1 - 5 * math.exp(-4))


@dataclass(frozen=True, repr=False)
class _Initializer:
    """`draw(*options, key, shape, dtype)`. Unlike a closure, it can be compared, hashed and pickled."""

    name: str
    draw: Callable[..., Array]
    options: tuple[Any, ...]
    dtype: Any

    @composite
    def __call__(self, key: ArrayLike, shape: Any, dtype: Any = None) -> Array:
        dtype = sample_dtype(
            self.name, self.dtype if dtype is None else dtype, "biufc" if self.draw is _full else "fc"
        )
        values = self.draw(*self.options, key, as_shape(self.name, shape), working_dtype(dtype))
        return xp.astype(values, dtype, copy=False)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(map(repr, self.options))})"


def zeros(key: ArrayLike, shape: Any, dtype: Any = None) -> Array:
    """Zeros. This is an initializer itself, so pass it without calling it."""
    return xp.zeros(shape, dtype)


def ones(key: ArrayLike, shape: Any, dtype: Any = None) -> Array:
    """Ones. This is an initializer itself, so pass it without calling it."""
    return xp.ones(shape, dtype)


def constant(value: ArrayLike, dtype: Any = None) -> Initializer:
    """The initializer that broadcasts `value`."""
    return _Initializer("constant", _full, (value,), dtype)


def _full(value: ArrayLike, key: ArrayLike, shape: Shape, dtype: DType) -> Array:
    return xp.full(shape, value, dtype)


def uniform(scale: ArrayLike = 0.01, dtype: Any = None) -> Initializer:
    """The initializer that is uniform from 0 to `scale`."""
    return _Initializer("uniform", _uniform, (scale,), dtype)


def _uniform(scale: ArrayLike, key: ArrayLike, shape: Shape, dtype: DType) -> Array:
    return random.uniform(key, shape, dtype) * xp.astype(scale, dtype)


def normal(stddev: ArrayLike = 0.01, dtype: Any = None) -> Initializer:
    """The initializer that is normal, with this standard deviation."""
    return _Initializer("normal", _normal, (stddev,), dtype)


def _normal(stddev: ArrayLike, key: ArrayLike, shape: Shape, dtype: DType) -> Array:
    return random.normal(key, shape, dtype) * xp.astype(stddev, dtype)


def truncated_normal(
    stddev: ArrayLike = 0.01, dtype: Any = None, lower: ArrayLike = -2.0, upper: ArrayLike = 2.0
) -> Initializer:
    """The initializer that is `stddev` times a standard normal between the bounds, and so is narrower."""
    return _Initializer("truncated_normal", _truncated, (stddev, lower, upper), dtype)


def _truncated(
    stddev: ArrayLike, lower: ArrayLike, upper: ArrayLike, key: ArrayLike, shape: Shape, dtype: DType
) -> Array:
    return truncated("truncated_normal", key, lower, upper, shape, dtype, dtype) * xp.astype(stddev, dtype)


def variance_scaling(
    scale: ArrayLike,
    mode: str,
    distribution: str,
    in_axis: Axes = -2,
    out_axis: Axes = -1,
    batch_axis: Axes = (),
    dtype: Any = None,
) -> Initializer:
    """The initializer with variance `scale / fan`, from a "truncated_normal", "normal" or "uniform".

    `mode` is "fan_in", "fan_out", "fan_avg" or "fan_geo_avg". Axes that are not named are a kernel's window,
    and count in both fans.

    >>> from fandhe import random
    >>> variance_scaling(2.0, "fan_in", "normal")(random.key(0), (3, 4), xp.float32).shape
    (3, 4)
    """
    name = "variance_scaling"
    check_choice(name, "mode", mode, ("fan_in", "fan_out", "fan_avg", "fan_geo_avg"))
    check_choice(name, "distribution", distribution, ("truncated_normal", "normal", "uniform"))
    if isinstance(scale, (int, float)) and not scale >= 0:
        raise ArgumentError(f"{name}: scale must be at least 0, not {scale}.")
    axes = (tuple(each) if isinstance(each, Sequence) else each for each in (in_axis, out_axis, batch_axis))
    return _Initializer(name, _scaled, (scale, mode, distribution, *axes), dtype)


def _fan(mode: str, shape: Shape, *axes: Any) -> float:
    if len(shape) < 2 and axes[0] == -2:
        raise ShapeError(
            f"variance_scaling: the shape {shape} has no inputs and outputs. Name in_axis and out_axis."
        )
    inputs, outputs, batch = (
        math.prod(shape[i] for i in normalize_axes("variance_scaling", each, len(shape))) for each in axes
    )
    if 0 in shape:
        return 1
    fan_in, fan_out = math.prod(shape) / batch / outputs, math.prod(shape) / batch / inputs
    fans = {"fan_avg": (fan_in + fan_out) / 2, "fan_geo_avg": math.sqrt(fan_in * fan_out)}
    return (fans | {"fan_in": fan_in, "fan_out": fan_out})[mode]


def _scaled(
    scale: ArrayLike,
    mode: str,
    distribution: str,
    in_axis: Axes,
    out_axis: Axes,
    batch_axis: Axes,
    key: ArrayLike,
    shape: Shape,
    dtype: DType,
) -> Array:
    deviation = (scale / _fan(mode, shape, in_axis, out_axis, batch_axis)) ** 0.5
    if distribution == "normal":
        return _normal(deviation, key, shape, dtype)
    if dtype.kind != "c" and distribution == "uniform":
        return random.uniform(key, shape, dtype, -1.0) * xp.astype(deviation * math.sqrt(3), dtype)
    if dtype.kind != "c":
        return _truncated(deviation / _CUT_DEVIATION, -2, 2, key, shape, dtype)
    u, turn = (random.uniform(each, shape, dtypes.real_dtype(dtype)) for each in random.split(key))
    square = 2 * u if distribution == "uniform" else -xp.log1p(u * math.expm1(-4)) / _COMPLEX_CUT_DEVIATION**2
    return xp.sqrt(square) * xp.exp(2j * math.pi * turn) * xp.astype(deviation, dtype)


def glorot_uniform(
    in_axis: Axes = -2, out_axis: Axes = -1, batch_axis: Axes = (), dtype: Any = None
) -> Initializer:
    """The uniform initializer with variance `2 / (fan_in + fan_out)`."""
    return variance_scaling(1.0, "fan_avg", "uniform", in_axis, out_axis, batch_axis, dtype)


def glorot_normal(
    in_axis: Axes = -2, out_axis: Axes = -1, batch_axis: Axes = (), dtype: Any = None
) -> Initializer:
    """The truncated normal initializer with variance `2 / (fan_in + fan_out)`."""
    return variance_scaling(1.0, "fan_avg", "truncated_normal", in_axis, out_axis, batch_axis, dtype)


def lecun_uniform(
    in_axis: Axes = -2, out_axis: Axes = -1, batch_axis: Axes = (), dtype: Any = None
) -> Initializer:
    """The uniform initializer with variance `1 / fan_in`."""
    return variance_scaling(1.0, "fan_in", "uniform", in_axis, out_axis, batch_axis, dtype)


def lecun_normal(
    in_axis: Axes = -2, out_axis: Axes = -1, batch_axis: Axes = (), dtype: Any = None
) -> Initializer:
    """The truncated normal initializer with variance `1 / fan_in`."""
    return variance_scaling(1.0, "fan_in", "truncated_normal", in_axis, out_axis, batch_axis, dtype)


def he_uniform(
    in_axis: Axes = -2, out_axis: Axes = -1, batch_axis: Axes = (), dtype: Any = None
) -> Initializer:
    """The uniform initializer with variance `2 / fan_in`."""
    return variance_scaling(2.0, "fan_in", "uniform", in_axis, out_axis, batch_axis, dtype)


def he_normal(
    in_axis: Axes = -2, out_axis: Axes = -1, batch_axis: Axes = (), dtype: Any = None
) -> Initializer:
    """The truncated normal initializer with variance `2 / fan_in`."""
    return variance_scaling(2.0, "fan_in", "truncated_normal", in_axis, out_axis, batch_axis, dtype)


xavier_uniform, xavier_normal = glorot_uniform, glorot_normal
kaiming_uniform, kaiming_normal = he_uniform, he_normal


def orthogonal(scale: ArrayLike = 1.0, column_axis: int = -1, dtype: Any = None) -> Initializer:
    """The initializer that is `scale` times an orthogonal matrix, whose rows span all the other axes."""
    return _Initializer("orthogonal", _orthogonal, (scale, column_axis), dtype)


def _orthogonal(scale: ArrayLike, column_axis: int, key: ArrayLike, shape: Shape, dtype: DType) -> Array:
    if len(shape) < 2:
        raise ShapeError(f"orthogonal: the shape needs at least two axes, and is {shape}.")
    axis = normalize_axis("orthogonal", column_axis, len(shape))
    rows = shape[:axis] + shape[axis + 1 :]
    matrix = random.orthogonal(key, math.prod(rows), (), dtype, shape[axis]) * xp.astype(scale, dtype)
    return xp.moveaxis(xp.reshape(matrix, (*rows, shape[axis])), -1, axis)


def delta_orthogonal(scale: ArrayLike = 1.0, column_axis: int = -1, dtype: Any = None) -> Initializer:
    """The initializer of a convolution's kernel that is `orthogonal` at its centre, and 0 elsewhere."""
    return _Initializer("delta_orthogonal", _delta_orthogonal, (scale, column_axis), dtype)


def _delta_orthogonal(
    scale: ArrayLike, column_axis: int, key: ArrayLike, shape: Shape, dtype: DType
) -> Array:
    if len(shape) < 3 or shape[-1] < shape[-2]:
        raise ShapeError(
            f"delta_orthogonal: the shape must be [*window, inputs, outputs], with no more inputs than "
            f"outputs, not {shape}."
        )
    centre = tuple((size - 1) // 2 for size in shape[:-2])
    kernel: Array = (
        xp.zeros(shape, dtype).at[centre].set(_orthogonal(scale, column_axis, key, shape[-2:], dtype))
    )
    return kernel
