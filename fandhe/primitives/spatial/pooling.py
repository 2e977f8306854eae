"""The maximum over sliding windows, for any number of spatial axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.lowering import Lowering, NativeCall, PythonCall
from fandhe.core.primitive import Flags, Primitive
from fandhe.core.spec import Shape, Spec, Value
from fandhe.primitives import layout, reduction
from fandhe.primitives.indexing import gather_p, scatter_p

_LARGEST_PLANE = (1 << 31) - 1  # The native kernel holds positions in 32-bit lanes.


def window_taps(count: int, kernel: int, stride: int, padding: int, dilation: int) -> Value:
    """`[count, kernel]`: along one axis, the positions that each window reads. Some may be out of range."""
    return np.arange(count)[:, None] * stride + np.arange(kernel) * dilation - padding


def flat_taps(per_axis: Sequence[Value], shape: Shape) -> Value:
    """`[*counts, taps]`: positions in a flattened `shape`, from those that windows read along each axis."""
    rank = len(shape)
    flat: Value = 0
    for axis, taps in enumerate(per_axis):
        others = [i for i in range(2 * rank) if i % rank != axis]
        flat = flat * shape[axis] + np.expand_dims(taps, others)
    return flat.reshape(*flat.shape[:rank], math.prod(flat.shape[rank:]))


def pool_taps(
    shape: Shape, *, size: Shape, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape
) -> Value:
    """`flat_taps` for a maximum. A tap outside repeats the nearest one inside, which changes nothing."""
    per_axis = []
    for length, *window in zip(shape, size, kernel, stride, padding, dilation, strict=True):
        taps, gap = window_taps(*window), window[-1]
        per_axis.append(np.clip(taps, taps % gap, length - 1 - (length - 1 - taps) % gap))
    return flat_taps(per_axis, shape)


def native_windows(*sizes: Shape, stride: Shape, padding: Shape, dilation: Shape) -> list[tuple[int, ...]]:
    """An `fd_window` for each axis, from the sizes of the input, the kernel and the output."""
    return list(zip(*sizes, stride, padding, dilation, strict=True))


def _planes(x: Value) -> Value:
    return layout.reshape(x, (x.shape[0], math.prod(x.shape[1:])))


def pick(x: Value, places: Value) -> Value:
    """From each plane `x[i]`, the elements at the flat positions `places[i]`."""
    return gather_p(_planes(x), layout.iota(places.shape, 0), places)


def place(part: Value, places: Value, shape: Shape, *, add: bool) -> Value:
    """Zeros of `shape`, with `part[i]` added or set at the flat positions `places[i]` of each plane."""
    blank = layout.full((shape[0], math.prod(shape[1:])), 0, part.dtype)
    filled = scatter_p(blank, part, layout.iota(places.shape, 0), places, add=add, unique=False)
    return layout.reshape(filled, shape)


class MaxPool(Primitive):
    """For `x` as `[planes, *spatial]`: the maximum of each window, and its flat position in the plane.

    Window `p` of `size` reads `p*stride + k*dilation - padding` for each `k` of `kernel`, skipping what is
    outside `x`; something must be inside. The first NaN wins, or else the first of equal maxima, and it
    takes the whole gradient.
    """

    multiple = True

    def evaluate(self, x: Value, *, size: Shape, **geometry: Shape) -> list[Value]:
        flat = pool_taps(x.shape[1:], size=size, **geometry)
        planes = _planes(x)
        best = planes.take(flat, axis=1).argmax(-1)
        places = flat.ravel().take(best + np.arange(0, flat.size, flat.shape[-1]).reshape(size))
        return [planes[layout.iota(places.shape, 0), places], places]

    def infer(self, x: Spec, *, size: Shape, **params: Any) -> list[Spec]:
        return [Spec((x.shape[0], *size), dtype) for dtype in (x.dtype, dtypes.INT64)]

    def jvp(self, tangents: Sequence[Value], out: Sequence[Value], x: Value, **params: Any) -> list[Any]:
        return [pick(tangents[0], out[1]), None]

    def saves(self, needs: Flags) -> Flags:
        return True, False

    def vjp(
        self, cotangents: Sequence[Any], needs: Flags, out: Sequence[Value], x: Spec, **params: Any
    ) -> list[Any]:
        return [None if cotangents[0] is None else place(cotangents[0], out[1], x.shape, add=True)]

    def batch(self, batched: Flags, x: Value, **params: Any) -> tuple[list[Value], Flags]:
        outs = self(layout.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:])), **params)
        return [layout.reshape(out, (*x.shape[:2], *out.shape[1:])) for out in outs], (True, True)

    def lower(self, x: Spec, *, size: Shape, kernel: Shape, **geometry: Shape) -> Lowering:
        fits = size and all(kernel) and 0 < math.prod(x.shape[1:]) <= _LARGEST_PLANE
        if not fits or x.dtype not in (dtypes.FLOAT32, dtypes.FLOAT64):
            return PythonCall("the native kernel takes planes of float32 or float64", parallel=_by_gather)
        return NativeCall(
            f"max_pool_f{8 * x.dtype.itemsize}",
            "fd_max_pool",
            ("x", "values", "places"),
            {"planes": x.shape[0], "rank": len(size)},
            native_windows(x.shape[1:], kernel, size, **geometry),
            parallel=_by_gather,
        )


def _by_gather(x: Value, **params: Any) -> list[Value]:
    taps = pool_taps(x.shape[1:], **params)[None]
    windows = pick(x, np.broadcast_to(taps, (x.shape[0], *taps.shape[1:])))
    best = reduction.argmax_p(windows, axis=x.ndim)
    places = gather_p(taps[0], *(layout.iota(best.shape, axis) for axis in range(1, x.ndim)), best)
    return [pick(x, places), places]


max_pool_p = MaxPool("max_pool")
