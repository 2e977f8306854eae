"""Medians and quantiles. Each takes its derivative from the elements that it was read from."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.primitive import QUIET
from fandhe.core.spec import Value, describe
from fandhe.numpy import memory_order, operands
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arithmetic import reductions
from fandhe.numpy.arrays import creation, manipulation
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.indexing import sorting
from fandhe.numpy.numerics import statistics
from fandhe.numpy.operands import Axes, as_array, as_operand, inexact_dtype, ordered, value_of
from fandhe.numpy.ragged import sequences as ragged
from fandhe.numpy.ragged.elementwise import RAGGED
from fandhe.numpy.ufuncs import named
from fandhe.primitives import arithmetic, layout
from fandhe.primitives.checks import require
from fandhe.primitives.elementwise import chain, convert, where

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]

# The plotting positions (alpha, beta) of Hyndman and Fan (1996), "Sample quantiles in statistical packages".
_CONTINUOUS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}


def _halfway(place: Array) -> Array:
    return (ew.floor(place) + ew.ceil(place)) / 2


# Each maps the level and the count to a whole position in the sorted elements.
_DISCRETE: dict[str, Callable[[Array, Any], Array]] = {
    "lower": lambda q, n: ew.floor(q * (n - 1)),
    "higher": lambda q, n: ew.ceil(q * (n - 1)),
    "nearest": lambda q, n: ew.round(q * (n - 1)),
    "inverted_cdf": lambda q, n: ew.ceil(q * n) - 1,
    "closest_observation": lambda q, n: ew.round(q * n) - 1,
}

_INTERPOLATING: dict[str, Callable[[Array, Any], Array]] = {
    "linear": lambda q, n: q * (n - 1),
    "midpoint": lambda q, n: _halfway(q * (n - 1)),
    "averaged_inverted_cdf": lambda q, n: _halfway(q * n) - 0.5,
}


def _lines(operation: str, array: Array, axis: Axes, keepdims: bool) -> Array:
    """The elements along `axis` on a first axis, followed by the axes of the result."""
    axes = operands.normalize_axes(operation, axis, array.ndim)
    count = math.prod(array.shape[i] for i in axes)
    if not count:
        raise ShapeError(
            f"{operation}: {describe(array)} has no elements along axes {axes}. Check x.size first."
        )
    shape = tuple(1 if i in axes else n for i, n in enumerate(array.shape) if keepdims or i not in axes)
    moved = ordered(operation, manipulation.moveaxis(array, axes, range(len(axes)))._value)
    return Array(layout.reshape(moved, (count, *shape)))


def _pick(lines: Array, places: Array) -> Array:
    """The element of each line at its own whole place. `places` may have further axes in front."""
    others = (Array(layout.iota(lines.shape[1:], i)) for i in range(lines.ndim - 1))
    return lines[(creation.astype(places, dtypes.INT64), *others)]


def _propagate_nan(out: Array, lines: Array, dtype: dtypes.DType) -> Array:
    """Gives NaN for each line that holds one. NaN sorts last."""
    if dtypes.is_inexact(lines.dtype):
        out = ew.where(ew.isnan(lines[-1]), lines[-1], out)
    return operands.owned(convert(out._value, dtype))


def median(
    a: ArrayLike, axis: Axes = None, *, keepdims: bool = False, overwrite_input: bool = False
) -> Array:
    """The middle element along `axis`, or the mean of the middle two. It is NaN if any element is.

    `a` is left as it is, even with `overwrite_input`.

    >>> median([1, 9, 2, 3])
    Array(2.5, dtype=float64)
    """
    array = as_array("median", a)
    if type(a) in RAGGED:
        return ragged.order_statistic(
            lambda x: nanmedian(x, axis, keepdims=keepdims), a, axis, keepdims, False
        )
    lines = sorting.sort(_lines("median", array, axis, keepdims), 0)
    middle = reductions.mean(lines[(len(lines) - 1) // 2 : len(lines) // 2 + 1], 0)
    return _propagate_nan(middle, lines, inexact_dtype(array.dtype))


@names_its_errors
def nanmedian(
    a: ArrayLike, axis: Axes = None, *, keepdims: bool = False, overwrite_input: bool = False
) -> Array:
    """`median` of the elements that are not NaN, or NaN if there are none.

    >>> nanmedian([1.0, math.nan, 3.0])
    Array(2., dtype=float64)
    """
    array = as_array("nanmedian", a)
    if type(a) in RAGGED:
        return ragged.order_statistic(
            lambda x: nanmedian(x, axis, keepdims=keepdims), a, axis, keepdims, True
        )
    lines = sorting.sort(_lines("nanmedian", array, axis, keepdims), 0)
    count = reductions.sum(~ew.isnan(lines), 0)
    middle = reductions.mean(_pick(lines, creation.asarray([(count - 1) // 2, count // 2])), 0)
    return operands.owned(convert(middle._value, inexact_dtype(array.dtype)))


def _weighted_places(weights: Array, levels: Array, lines: Array) -> Array:
    """For sorted `lines` and their `weights`, the first place where the weight so far reaches each level."""
    weights = ew.where(ew.isnan(lines), 0, weights)
    totals = weights.cumsum(0)
    valid = (weights >= 0) & ew.isfinite(totals[-1]) & ((totals[-1] > 0) | ew.isnan(lines[-1]))
    require("quantile", valid._value, "the weights must be finite and not negative, and not all be 0.")
    shares = totals / totals[-1]
    axis = levels.ndim - (lines.ndim - 1)
    return reductions.sum((shares < manipulation.expand_dims(levels, axis)) | (shares == 0), axis)


def _quantile(
    a: ArrayLike, q: ArrayLike, axis: Axes, method: str, keepdims: bool, weights: ArrayLike, *, skip_nan: bool
) -> Array:
    operands.check_choice("quantile", "method", method, (*_INTERPOLATING, *_DISCRETE, *_CONTINUOUS))
    if type(a) in RAGGED and weights is None and (dtypes.is_inexact(a.dtype) or method not in _DISCRETE):
        of_padded = partial(
            _quantile, q=q, axis=axis, method=method, keepdims=keepdims, weights=None, skip_nan=True
        )
        return ragged.order_statistic(of_padded, a, axis, keepdims, skip_nan)
    array, levels = as_array("quantile", a), as_operand("quantile", q)
    dtype = inexact_dtype(operands.common_dtype(array, levels))
    levels = Array(convert(ordered("quantile", value_of("quantile", levels)), dtypes.FLOAT64))
    require("quantile", ((levels >= 0) & (levels <= 1))._value, "q must be from 0 to 1.")
    unsorted = _lines("quantile", array, axis, keepdims)
    lines, levels = sorting.sort(unsorted, 0), levels[(..., *[None] * (unsorted.ndim - 1))]
    count: Any = ew.maximum(reductions.sum(~ew.isnan(lines), 0), 1) if skip_nan else len(lines)

    def at(place: Array) -> Array:
        return _pick(lines, ew.clip(place, 0, count - 1))

    def finished(out: Array, dtype: dtypes.DType) -> Array:
        if not skip_nan:
            return _propagate_nan(out, lines, dtype)
        # NumPy works line by line, so the levels are adjacent in memory.
        leading, result = out.ndim - (lines.ndim - 1), operands.owned(convert(out._value, dtype))
        return memory_order.with_axis_order(result, (*range(leading, out.ndim), *range(leading)))

    if weights is not None:
        if method != "inverted_cdf":
            raise ArgumentError(f'quantile: weights need method="inverted_cdf", not {method!r}.')
        given = statistics.align_weights(creation.astype(weights, dtypes.FLOAT64), array, axis)
        given = _lines("quantile", manipulation.broadcast_to(given, array.shape), axis, keepdims)
        places = _weighted_places(_pick(given, sorting.argsort(unsorted, 0)), levels, lines)
        return finished(at(places), array.dtype)
    if method in _DISCRETE:
        return finished(at(_DISCRETE[method](levels, count)), array.dtype)
    if method in _INTERPOLATING:
        place = _INTERPOLATING[method](levels, count)
    else:
        alpha, beta = _CONTINUOUS[method]
        place = levels * (count + 1 - alpha - beta) + (alpha - 1)
    place = ew.clip(place, 0, count - 1)
    whole = ew.clip(ew.floor(place), 0, ew.maximum(count - 2, 0))
    low, high, fraction = (
        convert(x._value, operands.working_dtype(dtype)) for x in (at(whole), at(whole + 1), place - whole)
    )
    return finished(Array(QUIET.copy().run(_lerp, low, high, fraction)), dtype)


def _lerp(low: Value, high: Value, fraction: Value) -> Value:
    """Linear interpolation that is exact at both ends, and between equal elements, even infinite ones."""
    gap = high - low
    finite = where(fraction < 0.5, low + gap * fraction, high - gap * (1 - fraction))
    unbounded = chain(low, 1 - fraction) + chain(high, fraction)
    return where(arithmetic.absolute(gap) < math.inf, finite, unbounded)


def _levels(percent: ArrayLike) -> ArrayLike:
    given = Array(ordered("percentile", value_of("percentile", percent)))
    require("percentile", ((given >= 0) & (given <= 100))._value, "q must be from 0 to 100.")
    return as_operand("percentile", percent) / 100


def _define_quantile(name: str, doc: str) -> Callable[..., Array]:
    percent, skip_nan = name.endswith("percentile"), name.startswith("nan")

    def function(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axes = None,
        *,
        method: str = "linear",
        keepdims: bool = False,
        overwrite_input: bool = False,
        weights: ArrayLike = None,
    ) -> Array:
        return _quantile(a, _levels(q) if percent else q, axis, method, keepdims, weights, skip_nan=skip_nan)

    return names_its_errors(named(function, name, doc, __name__))


quantile = _define_quantile(
    "quantile",
    """The quantiles at the levels `q`, whose axes come first, along `axis`. `method` is any of NumPy's.

    As in NumPy, `weights` need `method="inverted_cdf"`.

    >>> quantile([1, 2, 4], [0.25, 1.0])
    Array([1.5, 4. ], dtype=float64)
    """,
)
percentile = _define_quantile(
    "percentile",
    """`quantile` with `q` from 0 to 100.

    >>> percentile([1, 2, 4], 75)
    Array(3., dtype=float64)
    """,
)
nanquantile, nanpercentile = (
    _define_quantile(f"nan{name}", f"`{name}` of the elements that are not NaN, or NaN if there are none.")
    for name in ("quantile", "percentile")
)
