"""Counting elements in bins. The counts are differentiable in their weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import FLOAT64, INT64
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.spec import Value, describe
from fandhe.core.trace import concrete
from fandhe.numpy import compaction, operands
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arithmetic import linspace, reductions
from fandhe.numpy.arrays import creation, manipulation
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.indexing import index_arrays, searching
from fandhe.numpy.numerics import calculus
from fandhe.numpy.operands import as_array, as_shape, inexact_dtype, ordered, value_of
from fandhe.primitives import indexing, layout
from fandhe.primitives.checks import require
from fandhe.primitives.elementwise import convert

__all__ = ["bincount", "digitize", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd"]

_ESTIMATORS = ("auto", "doane", "fd", "rice", "scott", "sqrt", "stone", "sturges")


def _count_into_bins(operation: str, places: Value, weights: ArrayLike, count: int) -> Value:
    """The number of `places`, which are in range, at each position, or their weight in double precision."""
    amounts = layout.full(places.shape, 1, INT64) if weights is None else value_of(operation, weights)
    if amounts.shape != places.shape:
        raise ShapeError(
            f"{operation}: the weights {describe(amounts)} must have the data's shape, {places.shape}."
        )
    dtype = dtypes.accumulator(amounts.dtype) if dtypes.is_inexact(amounts.dtype) else INT64
    amounts = convert(amounts, dtype)
    flat = (layout.reshape(each, (each.size,)) for each in (amounts, places))
    return indexing.scatter_p(layout.full((count,), 0, amounts.dtype), *flat, add=True, unique=False)


def bincount(
    x: ArrayLike,
    /,
    weights: ArrayLike = None,
    minlength: int = 0,
    *,
    length: int | None = None,
    size: int | None = None,
    fill_value: ArrayLike = None,
) -> Array:
    """How often each whole number occurs in `x`, or the sum of its `weights`.

    Where `x` is compiled or batched, give the `length` of the result, which every element must be below.
    `size` means the same. The bins that NumPy's result would not have hold `fill_value`, by default 0.

    >>> bincount([0, 2, 2], length=4)
    Array([1, 0, 2, 0], dtype=int64)
    """
    value = value_of("bincount", x)
    if value.ndim != 1:
        raise ShapeError(f"bincount: {describe(value)} is not a vector. Use xp.ravel or fd.vmap.")
    if value.size and value.dtype.kind not in "biu":
        raise DTypeError(f"bincount: needs integers, not {describe(value)}. Use xp.histogram.")
    value, (least,) = convert(value, INT64), as_shape("bincount", [minlength])
    if (length := size if length is None else length) is None:
        length = int(compaction.shaping_elements("bincount", value).max(initial=-1)) + 1
    count = max(as_shape("bincount", [length])[0], least)
    message = (
        f"bincount: {{}} has no bin. Elements must be at least 0, and less than the length, {count}. "
        "To drop the others, use xp.segment_sum."
    )
    places = indexing.check_range_p(value, low=0, high=count, error=ArgumentError, message=message)
    out = _count_into_bins("bincount", places, weights, count)
    totals = Array(out if weights is None else convert(out, inexact_dtype(out.dtype)))
    if fill_value is None:
        return totals
    return ew.where(reductions.max(Array(places), initial=least - 1) >= np.arange(count), totals, fill_value)


def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Array:
    """The bin of each element, between edges that rise or fall. `right` says which edge a bin includes.

    >>> digitize([0.5, 1.0, 7.0], [0, 1, 2])
    Array([1, 2, 3], dtype=int64)
    """
    edges = as_array("digitize", bins)
    if edges.ndim != 1:
        raise ShapeError(f"digitize: the bins {describe(edges)} must be a vector.")
    both = operands.promoted_outside_ufunc("digitize", x, edges)
    points, edges = (Array(ordered("digitize", each)) for each in both)
    rising, falling = (~reductions.any(steps) for steps in (edges[1:] < edges[:-1], edges[1:] > edges[:-1]))
    require("digitize", (rising | falling)._value, "the bins must be sorted, in either direction.")
    below = searching.searchsorted(ew.where(rising, edges, edges[::-1]), points, "left" if right else "right")
    return ew.where(rising, below, edges.size - below)


def _even_edges(data: Array, bins: Any, limits: Any) -> Array:
    (count,) = operands.as_integers("histogram", [bins])
    if count < 1:
        raise ArgumentError(f"histogram: the number of bins must be positive, not {count}.")
    if limits is None:
        limits = (reductions.min(data), reductions.max(data)) if data.size else (0, 1)
    if len(limits) != 2:
        raise ArgumentError(f"histogram: range must be a pair, not {limits!r}.")
    dtype = inexact_dtype(
        operands.common_dtype(data, *(operands.as_operand("histogram", end) for end in limits))
    )
    low, high = (creation.asarray(end, FLOAT64) for end in limits)
    valid = ew.isfinite(low) & ew.isfinite(high) & (low <= high)
    require("histogram", valid._value, "the range must be finite and rising. For data with NaN, give range=.")
    margin = ew.where(low == high, 0.5, 0.0)
    edges: Array = linspace.linspace(low - margin, high + margin, count + 1, dtype=dtype)
    return edges


def _edges(data: Array, bins: Any, limits: Any, weights: ArrayLike) -> Array:
    if isinstance(bins, str):
        operands.check_choice("histogram", "bins", bins, _ESTIMATORS)
        if weights is not None:
            raise ArgumentError(f"histogram: bins={bins!r} does not take weights. Give a number of bins.")
        known = concrete(data._value, f"histogram with bins={bins!r}", piecewise_constant=True)
        bins = len(np.histogram_bin_edges(known, bins, limits)) - 1
    edges = as_array("histogram", bins)
    if not edges.ndim:
        return _even_edges(data, bins, limits)
    if edges.ndim > 1 or not edges.size:
        raise ShapeError(f"histogram: bins must be a number or a vector of edges, not {describe(edges)}.")
    require("histogram", (edges[1:] >= edges[:-1])._value, "the edges in bins must not decrease.")
    return edges if edges is bins else operands.owned(edges._value)


def _bin_numbers(data: Array, edges: Array) -> Array:
    """What lies outside goes to a spare bin at either end."""
    return ew.where(data == edges[-1], edges.size - 1, searching.searchsorted(edges, data, "right"))


@names_its_errors
def histogram_bin_edges(a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike = None) -> Array:
    """The edges that `histogram` uses."""
    return _edges(Array(ordered("histogram", value_of("histogram", a))), bins, range, weights)


def histogram(
    a: ArrayLike, bins: Any = 10, range: Any = None, density: bool | None = None, weights: ArrayLike = None
) -> tuple[Array, Array]:
    """The counts, weights or density in each bin, and the edges. Only the last bin holds its right edge.

    `bins` is a number of equal bins over `range`, the edges, or the name of one of NumPy's estimators.

    >>> histogram([0, 1, 1, 2], bins=2)
    (Array([1, 3], dtype=int64), Array([0., 1., 2.], dtype=float64))
    """
    data = Array(ordered("histogram", value_of("histogram", a)))
    edges = _edges(data, bins, range, weights)
    places = _bin_numbers(data, edges)
    counts = Array(_count_into_bins("histogram", places._value, weights, edges.size + 1))[1:-1]
    if density:
        return counts / calculus.coordinate_diff(edges) / reductions.sum(counts), edges
    dtype = INT64 if weights is None else value_of("histogram", weights).dtype
    return Array(convert(counts._value, dtype if dtypes.is_inexact(dtype) else INT64)), edges


@names_its_errors
def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[Array, list[Array]]:
    """`histogram` of points, and the edges along each axis. `bins` and `range` may have one item per axis.

    `sample` is an array with a point in each row, or a list of coordinate vectors.

    >>> histogramdd([[0, 1, 1], [0, 0, 1]], bins=2)[0]
    Array([[1., 0.],
           [1., 1.]], dtype=float64)
    """
    data = Array(ordered("histogramdd", value_of("histogramdd", sample)))
    if data.ndim > 2:
        raise ShapeError(f"histogramdd: the sample {describe(data)} has more than two axes.")
    is_rows = data.ndim == 2 and hasattr(sample, "shape")
    columns = list(data.T if is_rows else manipulation.atleast_2d(data))
    each_bins = list(bins) if _has_items(bins) else [bins] * len(columns)
    limits = [None] * len(columns) if range is None else list(range)
    if not len(columns) == len(each_bins) == len(limits):
        raise ShapeError(f"histogramdd: bins and range need an item for each of the {len(columns)} axes.")
    edges = []
    for column, given, ends in zip(columns, each_bins, limits, strict=True):
        compared = column if ends is None else column.astype(FLOAT64)
        edges.append(_edges(compared, given, None if _has_items(given) else ends, None))
    shape = tuple(each.size + 1 for each in edges)
    places = index_arrays.ravel_multi_index(tuple(map(_bin_numbers, columns, edges)), shape)
    flat = convert(_count_into_bins("histogramdd", places._value, weights, math.prod(shape)), FLOAT64)
    counts = Array(flat).reshape(shape)[(slice(1, -1),) * len(shape)]
    if density:
        counts = counts / reductions.sum(counts)
        for axis, each in enumerate(edges):
            counts = counts / calculus.coordinate_diff(each)[(..., *[None] * (len(shape) - axis - 1))]
    return counts, edges


def _has_items(x: Any) -> bool:
    return isinstance(x, Sequence) or bool(getattr(x, "shape", ()))


@names_its_errors
def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[Array, Array, Array]:
    """`histogramdd` of the points `(x, y)`: the counts, and the edges along each axis."""
    shared = _has_items(bins) and len(bins) > 2
    counts, edges = histogramdd([x, y], [bins, bins] if shared else bins, range, density, weights)
    return counts, edges[0], edges[1]
