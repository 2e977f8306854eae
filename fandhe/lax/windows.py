"""`reduce_window`: pooling with any function."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fandhe.control.for_loop import for_values
from fandhe.core import dtypes
from fandhe.core.array import Array
from fandhe.core.pytree import Tree
from fandhe.core.spec import Value
from fandhe.interpreters.affine import Integer
from fandhe.interpreters.flags import Values
from fandhe.lax import geometry
from fandhe.lax.geometry import Padding, Window, per_axis
from fandhe.lax.reductions import Reducer
from fandhe.numpy.indexing.index_modes import identity_element
from fandhe.numpy.regions import Axis, Region
from fandhe.primitives import layout, reduction
from fandhe.primitives.casts import convert, widen
from fandhe.primitives.elementwise import negative
from fandhe.primitives.spatial.convolution import conv_p
from fandhe.primitives.spatial.pooling import max_pool_p

__all__ = ["reduce_window"]

_NAME = "reduce_window"
# Up to this many taps are unrolled into one fused loop.
_FEW_TAPS = 27


def _fold(
    join: Callable[[Values, Values], Values], first: Values, xs: Values, axes: Sequence[Window]
) -> Values:
    """Joins the taps of all windows to `first`, one tap at a time and in order. `xs` need no padding."""
    strided = tuple(Axis(i, w.stride, w.positions, w.positions) for i, w in enumerate(axes))

    def over_taps(starts: tuple[Integer, ...], totals: Values) -> Values:
        if not (rest := axes[len(starts) :]):
            return join(totals, list(map(Region(xs[0].shape, starts, strided).get, xs)))

        def step(tap: Integer, totals: Values) -> Values:
            return over_taps((*starts, tap * rest[0].dilation), totals)

        if rest[0].kernel > 1 and math.prod(w.kernel for w in rest) > _FEW_TAPS:
            return for_values(step, rest[0].kernel, totals)
        for tap in range(rest[0].kernel):
            totals = step(tap, totals)
        return totals

    return over_taps((), [layout.broadcast(x, tuple(w.positions for w in axes)) for x in first])


def _by_planes(x: Value, axes: Sequence[Window], kernel: Callable[[Value, list[Window]], Value]) -> Value:
    """Applies `kernel` to `[planes, *spatial]`, where the planes are the axes that no window moves along."""
    spatial = [i for i, w in enumerate(axes) if w != Window(w.length, 1)]
    if not spatial:
        return x
    order = (*(i for i in range(x.ndim) if i not in spatial), *spatial)
    x = layout.transpose(x, order)
    leading, lengths = x.shape[: -len(spatial)], x.shape[-len(spatial) :]
    out = kernel(layout.reshape(x, (math.prod(leading), *lengths)), [axes[i] for i in spatial])
    return layout.transpose(layout.reshape(out, leading + out.shape[1:]), layout.inverse_permutation(order))


def _maxima(x: Value, axes: list[Window]) -> Value:
    return max_pool_p(x, kernel=tuple(w.kernel for w in axes), **geometry.as_params(axes))[0]


def _sums(x: Value, axes: list[Window]) -> Value:
    ones = np.ones((1, 1, *(w.kernel for w in axes)), x.dtype)
    images = layout.reshape(x, (x.shape[0], 1, *x.shape[1:]))
    out = conv_p(images, ones, groups=1, zero_wins=False, **geometry.as_params(axes))
    return layout.reshape(out, (x.shape[0], *out.shape[2:]))


def _always_meets_input(w: Window) -> bool:
    """Whether the native kernels can skip the padding: each window then has an element."""
    reach = w.span if w.dilation == 1 else 1
    return w.base_dilation == 1 and w.length > 0 and 0 <= w.low < reach and w.high < reach


def _native(monoid: str, x: Value, identity: Value, axes: Sequence[Window]) -> Value:
    if not all(map(_always_meets_input, axes)):
        x, axes = geometry.padded_input(_NAME, x, identity, axes)
    if monoid == "min":
        return negative(_by_planes(negative(x), axes, _maxima))
    return _by_planes(x, axes, _maxima if monoid == "max" else _sums)


def _tile_sums(x: Value, axes: Sequence[Window]) -> Value:
    covered = tuple(Axis(i, 1, n := w.positions * w.kernel, n) for i, w in enumerate(axes))
    tiles = Region(x.shape, (0,) * x.ndim, covered).get(x)
    tiles = layout.reshape(tiles, tuple(itertools.chain(*((w.positions, w.kernel) for w in axes))))
    return reduction.total(tiles, tuple(range(1, tiles.ndim, 2)))


def _monoid_windows(reducer: Reducer, monoid: str, axes: Sequence[Window]) -> Value:
    x = widen(reducer.values[0])
    identity, taps = np.array(identity_element(monoid, x.dtype), x.dtype), math.prod(w.kernel for w in axes)
    is_tiled = all(w.stride == w.kernel == w.span for w in axes)
    is_long_sum = monoid == "sum" and taps > _FEW_TAPS
    if dtypes.kind(x.dtype) == "f" and (monoid in ("max", "min") or (is_long_sum and not is_tiled)):
        return _native(monoid, x, identity, axes)
    x, axes = geometry.padded_input(_NAME, x, identity, axes)
    if is_long_sum and is_tiled:
        return _tile_sums(x, axes)

    def join(totals: Values, taps: Values) -> Values:
        return [reducer.function(Array(totals[0]), Array(taps[0]))._value]

    return _fold(join, [identity], [x], axes)[0]


def reduce_window(
    operand: Tree,
    init_value: Tree,
    computation: Callable[..., Any],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Any:
    """The reduction of each window by `computation`, from `init_value`, which should be its identity.

    The options have an entry for every axis, and mean what those of `conv_general_dilated` do. With
    `lax.max` or `lax.min`, the first of equal elements takes the whole gradient.

    >>> from fandhe import lax
    >>> reduce_window(np.array([1.0, 3.0, 2.0, 0.0]), -np.inf, lax.max, (2,), (2,))
    Array([3., 2.], dtype=float64)
    """
    reducer = Reducer(_NAME, operand, init_value, computation)
    first = reducer.values[0]
    given = {"window_dimensions": window_dimensions, "window_strides": window_strides}
    given |= {"base_dilation": base_dilation, "window_dilation": window_dilation}
    rows = zip(first.shape, *(per_axis(_NAME, *item, first.ndim) for item in given.items()), strict=True)
    axes = [Window(n, k, stride, 0, 0, base, gap) for n, k, stride, base, gap in rows]
    axes = geometry.with_padding(_NAME, axes, padding)
    if 0 in (shape := tuple(w.positions for w in axes)):
        return reducer.rebuild([layout.broadcast(init, shape) for init in reducer.inits])
    if reducer.monoid:
        return reducer.after_inits([convert(_monoid_windows(reducer, reducer.monoid, axes), first.dtype)])
    pairs = zip(reducer.values, reducer.inits, strict=True)
    xs, plain = zip(*(geometry.padded_input(_NAME, x, init, axes) for x, init in pairs), strict=True)
    return reducer.rebuild(_fold(reducer.join, reducer.inits, xs, plain[0]))
