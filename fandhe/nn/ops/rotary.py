"""Rotary position embeddings (Su and others, 2021)."""

from __future__ import annotations

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.spec import describe
from fandhe.nn import operands
from fandhe.numpy.operands import as_array, normalize_axis
from fandhe.transforms.boundary import follow

__all__ = ["rotary_embedding"]

_NAME = "rotary_embedding"


def _frequencies(x: Array, base: float, rotary_dim: int | None, given: ArrayLike) -> Array:
    if given is not None:
        frequencies = as_array(_NAME, given)
        operands.check_rank(_NAME, frequencies, 1, 1, "[pairs of features]")
        rotary_dim = 2 * frequencies.size if rotary_dim is None else rotary_dim
    width = x.shape[-1] if rotary_dim is None else operands.check_size(_NAME, "rotary_dim", rotary_dim)
    if width % 2 or width > x.shape[-1]:
        raise ShapeError(f"{_NAME}: features turn in pairs, so {width} of those of {describe(x)} cannot.")
    if given is not None:
        operands.check_shape(_NAME, "frequencies", frequencies, (width // 2,), x)
        return xp.astype(frequencies, x.dtype)
    if not (isinstance(base, (int, float, np.integer, np.floating)) and base > 0):
        raise ArgumentError(f"{_NAME}: base must be a positive number, not {base!r}. Or pass frequencies.")
    return xp.asarray((float(base) ** (-np.arange(0, width, 2) / width)).astype(x.dtype))


def _positions(x: Array, given: ArrayLike, axis: int) -> Array:
    """The positions, shaped to broadcast with `x`."""
    positions, length = as_array(_NAME, given), x.shape[axis]
    if positions.dtype.kind in "bc":
        raise DTypeError(f"{_NAME}: positions must be integers or real numbers, not {describe(positions)}.")
    if not positions.ndim:
        positions = positions + xp.arange(length, dtype=xp.int32, device=positions.device)
    *batch, count = positions.shape
    if (
        count != length
        or len(batch) > axis
        or any(a not in (1, b) for a, b in zip(batch, x.shape, strict=False))
    ):
        raise ShapeError(
            f"{_NAME}: the positions {describe(positions)} do not fit {describe(x)}, which has {length} "
            f"along axis {axis - x.ndim}. They are [positions] or [batch, positions]. Is `axis` right?"
        )
    shape = (*batch, *(1,) * (axis - len(batch)), length, *(1,) * (x.ndim - 1 - axis))
    return xp.reshape(xp.astype(positions, x.dtype), shape)


def rotary_embedding(
    x: ArrayLike,
    positions: ArrayLike = 0,
    *,
    base: float = 10000.0,
    interleaved: bool = False,
    axis: int = -2,
    rotary_dim: int | None = None,
    frequencies: ArrayLike = None,
) -> Array:
    """Queries or keys, with pair `i` of their `d` features turned by `position * base ** (-2 * i / d)`.

    Feature `i` pairs with `i + d / 2`, as in transformers. If `interleaved`, `2 * i` pairs with `2 * i + 1`,
    as in GPT-J. `axis` runs over the positions: -2 for `[..., heads, positions, features]`, and -3 for
    `[..., positions, heads, features]`. `positions` is the first of them, or all of them as `[positions]` or
    `[batch, positions]`, and may be traced. Only the first `rotary_dim` features turn. `frequencies` replaces
    the powers of `base`, for a model that rescales them.

    >>> rotary_embedding([[1.0, 0.0], [1.0, 0.0]]).round(4).tolist()
    [[1.0, 0.0], [0.5403, 0.8415]]
    """
    dtype, (x,) = operands.promote_floats(_NAME, x)
    operands.check_rank(_NAME, x, 2, None, "[..., positions, features]")
    axis = normalize_axis(_NAME, axis, x.ndim)
    if axis == x.ndim - 1:
        raise ArgumentError(f"{_NAME}: the last axis holds the features, so it cannot be `axis`.")
    places, rates = follow(
        _NAME, x, _positions(x, positions, axis), _frequencies(x, base, rotary_dim, frequencies)
    )
    cos, sin, half = xp.cos(places * rates), xp.sin(places * rates), rates.size
    a, b = (
        (x[..., : 2 * half : 2], x[..., 1 : 2 * half : 2])
        if interleaved
        else (x[..., :half], x[..., half : 2 * half])
    )
    parts = [a * cos - b * sin, b * cos + a * sin]
    if interleaved:
        parts = [xp.reshape(xp.stack(parts, axis=-1), (*x.shape[:-1], 2 * half))]
    return operands.cast_result(xp.concat([*parts, x[..., 2 * half :]], axis=-1), dtype)
