"""Activations. Slopes at kinks are PyTorch's."""

from __future__ import annotations

from fandhe.core.array import Array, ArrayLike
from fandhe.numpy.ufuncs import apply
from fandhe.primitives import arithmetic, transcendental

__all__ = ["relu", "sigmoid", "tanh"]


def relu(input: ArrayLike) -> Array:
    """`max(input, 0)`, with slope 0 at 0.

    >>> relu([-1.0, 2.0])
    Array([0., 2.], dtype=float64)
    """
    return apply(arithmetic.relu, input)


def sigmoid(input: ArrayLike) -> Array:
    """`1 / (1 + exp(-input))`, without overflow."""
    return apply(transcendental.sigmoid, input)


def tanh(input: ArrayLike) -> Array:
    """The hyperbolic tangent."""
    return apply(transcendental.tanh, input)
