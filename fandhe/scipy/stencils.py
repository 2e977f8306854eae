"""Weighted sums over sliding windows, which the filters of `signal` and `ndimage` share."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.core.spec import Shape
from fandhe.primitives.spatial.convolution import conv_p

# Up to this many weights, a sum of shifted arrays is quick, and the compiler fuses it with its neighbours.
_FEW_FLOATS = 3
# The native convolution takes no integers.
_FEW_INTEGERS = 128


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The subscript that has `index` at an axis that is not negative."""
    return (*(slice(None),) * axis, index)


def oriented(vector: Any, axis: int, rank: int) -> Any:
    """`vector` along one axis of `rank`."""
    return vector.reshape([vector.size if each == axis else 1 for each in range(rank)])


def shifted(x: Array, corner: Sequence[int], shape: Shape, steps: Shape | None = None) -> Array:
    """The part of `x` that starts at `corner` and has `shape`."""
    spans = zip(corner, shape, steps or (1,) * x.ndim, strict=True)
    return x[tuple(slice(start, start + size * step, step) for start, size, step in spans)]


def window_sums(x: Array, weights: Array, steps: Shape | None = None, *, zero_wins: bool = False) -> Array:
    """`out[i] = sum(weights[k] * x[i * steps + k])`, wherever the window lies inside `x`.

    The operands have one rank. With `zero_wins`, a weight of 0 hides a NaN.
    """
    steps = steps or (1,) * x.ndim
    shape = tuple((n - k) // step + 1 for n, k, step in zip(x.shape, weights.shape, steps, strict=True))
    dtype = xp.result_type(x, weights)
    if not x.size or min(shape, default=1) < 1:
        return xp.zeros([max(n, 0) for n in shape], dtype)
    if dtype.kind == "c":
        sums = functools.partial(window_sums, steps=steps, zero_wins=zero_wins)
        if weights.dtype.kind == "c":
            return sums(x, weights.real) + 1j * sums(x, weights.imag)
        return sums(x.real, weights) + 1j * sums(x.imag, weights)
    x, weights = (xp.astype(each, dtype, copy=False) for each in (x, weights))
    few = _FEW_INTEGERS if dtype.kind != "f" else _FEW_FLOATS
    if weights.size == 1 or (weights.size <= few and not zero_wins):
        terms = (weights[k] * shifted(x, k, shape, steps) for k in np.ndindex(weights.shape))
        return functools.reduce(operator.add, terms)
    first = next(axis for axis in range(x.ndim) if weights.shape[axis] > 1 or steps[axis] > 1)
    rank = x.ndim - first
    out = conv_p(
        xp.reshape(x, (math.prod(x.shape[:first]), 1, *x.shape[first:]))._value,
        xp.reshape(weights, (1, 1, *weights.shape[first:]))._value,
        size=shape[first:],
        groups=1,
        zero_wins=zero_wins,
        stride=steps[first:],
        padding=(0,) * rank,
        dilation=(1,) * rank,
    )
    return xp.reshape(Array(out), shape)
