"""`max_pool` over windows that tile the input, and its gradient, as elementwise work that fuses."""

from __future__ import annotations

import math

import numpy as np

from fandhe.core.spec import Shape, Value
from fandhe.primitives import indexing, layout
from fandhe.primitives.elementwise import constant, where
from fandhe.primitives.spatial.pooling import pool_taps

_MOST_TAPS = 9


def tiles(
    shape: Shape, *, size: Shape, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape
) -> bool:
    """Whether each element of a plane of `shape` lies in just one small window."""
    dense = kernel == stride and not any(padding) and set(dilation) == {1}
    covers = all(n * k == length for n, k, length in zip(size, kernel, shape, strict=True))
    return dense and covers and math.prod(kernel) <= _MOST_TAPS


def _interleaved(size: Shape, kernel: Shape) -> Shape:
    return tuple(n for pair in zip(size, kernel, strict=True) for n in pair)


def pool(x: Value, *, size: Shape, kernel: Shape, **geometry: Shape) -> list[Value]:
    windows = layout.reshape(x, (x.shape[0], *_interleaved(size, kernel)))
    taps = pool_taps(x.shape[1:], size=size, kernel=kernel, **geometry)
    best = offset = None
    for tap, distance in zip(np.ndindex(kernel), taps.reshape(-1, taps.shape[-1])[0], strict=True):
        y = windows
        for axis, position in enumerate(tap):
            y = indexing.cut(y, 2 + axis, position)
        if best is None:
            best, offset = y, distance
        else:
            wins = ~(y <= best) & (best == best)
            best, offset = where(wins, y, best), where(wins, distance, offset)
    return [best, layout.broadcast(offset + taps[None, ..., 0], (x.shape[0], *size))]


def unpool(part: Value, places: Value, kernel: Shape) -> Value:
    """Flat planes of zeros, with `part` at `places`. Each element looks at its own window."""
    planes, *size = part.shape
    shape, each = _interleaved(tuple(size), kernel), (planes, *_interleaved(tuple(size), (1,) * len(size)))
    is_best = layout.reshape(places, each) == np.arange(math.prod(shape)).reshape(1, *shape)
    return layout.reshape(
        where(is_best, layout.reshape(part, each), constant(0, part)), (planes, math.prod(shape))
    )
