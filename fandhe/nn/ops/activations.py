"""Activations. Slopes at kinks are PyTorch's."""

from __future__ import annotations

import math
from typing import Any

import fandhe.numpy as xp
from fandhe import random
from fandhe.control.fused_rows import is_worth_fusing, rowwise_p
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import describe
from fandhe.nn import operands
from fandhe.nn.operands import with_float_input
from fandhe.numpy import special
from fandhe.numpy.operands import Axes, as_array, normalize_axis
from fandhe.numpy.ufuncs import apply
from fandhe.primitives import arithmetic, transcendental

__all__ = [
    "celu", "elu", "gelu", "glu", "hard_sigmoid", "hard_silu", "hard_swish", "hard_tanh", "hardsigmoid",
    "hardswish", "hardtanh", "identity", "leaky_relu", "log1mexp", "log_sigmoid", "log_softmax", "logmeanexp",
    "logsumexp", "mish", "prelu", "relu", "relu6", "rrelu", "selu", "sigmoid", "silu", "soft_sign", "softmax",
    "softmin", "softplus", "softsign", "sparse_plus", "sparse_sigmoid", "squareplus", "swish", "tanh",
    "tanhshrink", "threshold",
]  # fmt: skip

# Klambauer and others, "Self-normalizing neural networks", 2017.
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def relu(input: ArrayLike) -> Array:
    """`max(input, 0)`, with slope 0 at 0.

    >>> relu([-1.0, 2.0])
    Array([0., 2.], dtype=float64)
    """
    return apply(arithmetic.relu, input)


def sigmoid(input: ArrayLike) -> Array:
    """`1 / (1 + exp(-input))`, without overflow.

    >>> sigmoid([0.0, 1000.0])
    Array([0.5, 1. ], dtype=float64)
    """
    return apply(transcendental.sigmoid, input)


def tanh(input: ArrayLike) -> Array:
    """The hyperbolic tangent."""
    return apply(transcendental.tanh, input)


@with_float_input
def threshold(input: Array, threshold: float, value: float) -> Array:
    """`input` where it is above `threshold`, and `value` elsewhere."""
    return xp.where(input <= threshold, value, input)


@with_float_input
def hardtanh(input: Array, min_val: float = -1.0, max_val: float = 1.0) -> Array:
    """`input` clamped to the bounds. Unlike `clip`, it has slope 0 at them.

    >>> hardtanh([-2.0, 0.5, 2.0])
    Array([-1. ,  0.5,  1. ], dtype=float64)
    """
    advice = f"min_val {min_val} must not be above max_val {max_val}."
    operands.raise_if("hardtanh", min_val > max_val, advice)
    return xp.where(input <= min_val, min_val, xp.where(input >= max_val, max_val, input))


@with_float_input
def relu6(input: Array) -> Array:
    """`input` clamped to `[0, 6]`."""
    return hardtanh(input, 0.0, 6.0)


@with_float_input
def hardsigmoid(input: Array) -> Array:
    """`relu6(input + 3) / 6`."""
    return (hardtanh(input, -3.0, 3.0) + 3) / 6


@with_float_input
def hardswish(input: Array) -> Array:
    """`input * hardsigmoid(input)`."""
    return operands.masked_multiply(input, hardsigmoid(input))


@with_float_input
def leaky_relu(input: Array, negative_slope: ArrayLike = 0.01) -> Array:
    """`input` where it is positive, and `negative_slope * input` elsewhere.

    >>> leaky_relu([-1.0, 2.0], 0.25)
    Array([-0.25,  2.  ], dtype=float64)
    """
    return xp.where(input > 0, input, negative_slope * input)


def prelu(input: ArrayLike, weight: ArrayLike) -> Array:
    """`leaky_relu` with a learnt slope: a single one, or one for each channel along axis 1."""
    dtype, (x, weight) = operands.promote_floats("prelu", input, weight, required=2)
    if weight.size == 1 and weight.ndim <= 1:
        return operands.cast_result(leaky_relu(x, xp.reshape(weight, ())), dtype)
    operands.check_shape("prelu", "weight", weight, x.shape[1:2], x)
    return operands.cast_result(leaky_relu(x, operands.broadcast_along(weight, 1, x.ndim)), dtype)


@with_float_input
def rrelu(
    input: Array, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, *, key: ArrayLike = None
) -> Array:
    """`leaky_relu` with slopes drawn from `[lower, upper)` in training, and otherwise with their mean."""
    operands.raise_if("rrelu", lower > upper, f"lower {lower} must not be above upper {upper}.")
    if not training:
        return leaky_relu(input, (lower + upper) / 2)
    draws = random.uniform(operands.key_beside("rrelu", key, input), input.shape, xp.float32)
    return leaky_relu(input, lower + (upper - lower) * xp.astype(draws, input.dtype))


@with_float_input
def elu(input: Array, alpha: float = 1.0) -> Array:
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    return xp.where(input > 0, input, alpha * xp.expm1(input))


@with_float_input
def celu(input: Array, alpha: float = 1.0) -> Array:
    """`input` where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere."""
    operands.raise_if("celu", alpha == 0, "alpha must not be 0.")
    return xp.where(input > 0, input, alpha * xp.expm1(input / alpha))


@with_float_input
def selu(input: Array) -> Array:
    """The scaled `elu` that keeps a mean of 0 and a variance of 1."""
    return SELU_SCALE * elu(input, SELU_ALPHA)


@with_float_input
def gelu(input: Array, approximate: str | bool = "none") -> Array:
    """`input * Phi(input)`, where `Phi` is the normal CDF. The default is exact, unlike JAX's.

    `approximate="tanh"`, or True, gives GPT-2's version.

    >>> print(f"{gelu(1.0):.4f}")
    0.8413
    """
    approximate = "tanh" if approximate is True else "none" if approximate is False else approximate
    operands.check_choice("gelu", "approximate", approximate, ("none", "tanh"))
    if approximate == "none" and is_worth_fusing(input._value):
        return Array(rowwise_p(input._value, function="gelu", eps=0.0)[0])
    if approximate == "none":
        return input * (0.5 + 0.5 * special.erf(input * math.sqrt(0.5)))
    # sigmoid(2u) is (1 + tanh(u)) / 2, without the cancellation.
    return input * sigmoid(math.sqrt(8 / math.pi) * input * (1 + 0.044715 * xp.square(input)))


@with_float_input
def silu(input: Array) -> Array:
    """`input * sigmoid(input)`, also known as swish."""
    return input * sigmoid(input)


@with_float_input
def mish(input: Array) -> Array:
    """`input * tanh(softplus(input))`."""
    return input * xp.tanh(xp.logaddexp(input, 0))


@with_float_input
def softplus(input: Array, beta: float = 1.0, threshold: float = 20.0) -> Array:
    """`log(1 + exp(beta * input)) / beta`, and `input` itself where `beta * input` is above `threshold`.

    >>> print(f"{softplus(0.0):.4f}")
    0.6931
    """
    return xp.where(beta * input > threshold, input, xp.logaddexp(beta * input, 0) / beta)


@with_float_input
def log_sigmoid(input: Array) -> Array:
    """`log(sigmoid(input))`, accurate in both tails."""
    return -xp.logaddexp(-input, 0)


@with_float_input
def softsign(input: Array) -> Array:
    """`input / (1 + abs(input))`."""
    return input / (1 + xp.abs(input))


@with_float_input
def tanhshrink(input: Array) -> Array:
    """`input - tanh(input)`."""
    return input - xp.tanh(input)


def identity(input: ArrayLike) -> Array:
    """A copy of `input`."""
    return xp.copy(input)


@with_float_input
def squareplus(input: Array, b: ArrayLike = 4) -> Array:
    """`(input + sqrt(input**2 + b)) / 2`, a smooth `relu`."""
    root = xp.sqrt(xp.square(input) + b)
    return xp.where(input < 0, b / (root - input), input + root) / 2


@with_float_input
def sparse_plus(input: Array) -> Array:
    """`relu`, with the parabola `(input + 1)**2 / 4` between -1 and 1."""
    return xp.where(input <= -1, 0, xp.where(input >= 1, input, xp.square(input + 1) / 4))


@with_float_input
def sparse_sigmoid(input: Array) -> Array:
    """The slope of `sparse_plus`: a line from 0 at -1 to 1 at 1."""
    return (hardtanh(input) + 1) / 2


@with_float_input
def log1mexp(input: Array) -> Array:
    """`log(1 - exp(-input))`, accurate for small and large inputs."""
    return xp.where(input < math.log(2), xp.log(-xp.expm1(-input)), xp.log1p(-xp.exp(-input)))


# JAX's names.
hard_sigmoid, hard_tanh, soft_sign, swish = hardsigmoid, hardtanh, softsign, silu
hard_silu = hard_swish = hardswish


@with_float_input
def glu(input: Array, axis: int = -1) -> Array:
    """The first half of `input` along `axis`, times the sigmoid of the second.

    >>> glu([4.0, 0.0])
    Array([2.], dtype=float64)
    """
    axis = normalize_axis("glu", axis, input.ndim)
    half, odd = divmod(input.shape[axis], 2)
    if odd:
        raise ShapeError(f"glu: axis {axis} of {describe(input)} must have an even size, to be halved.")
    before = (slice(None),) * axis
    return input[*before, :half] * sigmoid(input[*before, half:])


def _as_logits(operation: str, input: ArrayLike, dtype: Any) -> Array:
    if dtype is not None and not xp.isdtype(xp.result_type(dtype), "real floating"):
        raise ArgumentError(f"{operation}: dtype must be floating-point, not {dtype}.")
    return as_array(operation, input) if dtype is None else xp.astype(input, dtype)


def _masked(x: ArrayLike, where: ArrayLike, fill: float = -math.inf) -> Any:
    return x if where is None else xp.where(where, x, fill)


def softmax(input: ArrayLike, axis: Axes = -1, *, dtype: Any = None, where: ArrayLike = None) -> Array:
    """`exp(input)`, scaled to sum to 1 along `axis`. The input is first converted to `dtype`, if given.

    Where the mask `where` is false, an element is left out and its result is 0.

    >>> softmax([1.0, 1.0, -math.inf])
    Array([0.5, 0.5, 0. ], dtype=float64)
    """
    weights: Array = _masked(
        special.softmax(_masked(_as_logits("softmax", input, dtype), where), axis), where, 0
    )
    return weights


def softmin(input: ArrayLike, axis: Axes = -1, *, dtype: Any = None) -> Array:
    """`softmax(-input)`."""
    return special.softmax(_as_logits("softmin", input, dtype) * -1.0, axis)


def log_softmax(input: ArrayLike, axis: Axes = -1, *, dtype: Any = None, where: ArrayLike = None) -> Array:
    """The logarithm of `softmax`, accurate where that underflows.

    >>> log_softmax([0.0, -1000.0])
    Array([    0., -1000.], dtype=float64)
    """
    logs: Array = _masked(
        special.log_softmax(_masked(_as_logits("log_softmax", input, dtype), where), axis), where
    )
    return logs


def logsumexp(
    input: ArrayLike,
    axis: Axes = -1,
    keepdims: bool = False,
    *,
    b: ArrayLike = None,
    return_sign: bool = False,
    where: ArrayLike = None,
) -> Any:
    """`log(sum(b * exp(input)))` along `axis`, without overflow. `scipy.special`'s default is every axis.

    `where` picks the elements. With `return_sign` it gives the logarithm of the magnitude, and the sign.

    >>> print(f"{logsumexp([1000.0, 1000.0]):.4f}")
    1000.6931
    """
    return special.logsumexp(input, axis, b, keepdims, return_sign, where)


@with_float_input
def logmeanexp(input: Array, axis: Axes = None, where: ArrayLike = None, keepdims: bool = False) -> Array:
    """`log(mean(exp(input)))` along `axis`, by default over every element, without overflow."""
    count = xp.sum(_masked(xp.ones_like(input), where, 0), axis, keepdims=keepdims)
    total: Array = logsumexp(input, axis, keepdims, where=where)
    return total - xp.log(count)
