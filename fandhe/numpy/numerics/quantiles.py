"""Medians and quantiles. Each takes its derivative from the elements that it was read from."""

from __future__ import annotations

import math
from collections.abc import Callable

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import FLOAT64, INT64, DType
from fandhe.core.errors import ShapeError
from fandhe.core.primitive import QUIET
from fandhe.core.spec import Shape, Value, describe
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arithmetic import reductions
from fandhe.numpy.arrays import creation, manipulation
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.indexing import sorting
from fandhe.numpy.operands import (
    Axes,
    as_array,
    as_operand,
    check_choice,
    common_dtype,
    inexact_dtype,
    normalize_axes,
    ordered,
    owned,
    value_of,
    working_dtype,
)
from fandhe.primitives import arithmetic, layout
from fandhe.primitives.checks import require
from fandhe.primitives.elementwise import chain, convert, where

__all__ = ["median", "percentile", "quantile"]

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
_DISCRETE: dict[str, Callable[[Array, int], Array]] = {
    "lower": lambda q, n: ew.floor(q * (n - 1)),
    "higher": lambda q, n: ew.ceil(q * (n - 1)),
    "nearest": lambda q, n: ew.round(q * (n - 1)),
    "inverted_cdf": lambda q, n: ew.ceil(q * n) - 1,
    "closest_observation": lambda q, n: ew.round(q * n) - 1,
}


_INTERPOLATING: dict[str, Callable[[Array, int], Array]] = {
    "linear": lambda q, n: q * (n - 1),
    "midpoint": lambda q, n: _halfway(q * (n - 1)),
    "averaged_inverted_cdf": lambda q, n: _halfway(q * n) - 0.5,
}


def _sorted_lines(operation: str, a: ArrayLike, axis: Axes, keepdims: bool) -> tuple[Array, Shape]:
    """The elements along `axis`, sorted along a first axis; and the shape of the other axes after it."""
    array = as_array(operation, a)
    axes = normalize_axes(operation, axis, array.ndim)
    count = math.prod(array.shape[i] for i in axes)
    if not count:
        raise ShapeError(
            f"{operation}: {describe(array)} has no elements along axes {axes}. Check x.size first."
        )
    shape = tuple(1 if i in axes else n for i, n in enumerate(array.shape) if keepdims or i not in axes)
    moved = ordered(operation, manipulation.moveaxis(array, axes, range(len(axes)))._value)
    return sorting.sort(Array(layout.reshape(moved, (count, *shape))), axis=0), shape


def _propagate_nan(out: Array, lines: Array, dtype: DType) -> Array:
    """Gives NaN for each line that holds one. NaN sorts last."""
    if dtypes.is_inexact(lines.dtype):
        out = ew.where(ew.isnan(lines[-1]), lines[-1], out)
    return owned(convert(out._value, dtype))


def median(
    a: ArrayLike, axis: Axes = None, *, keepdims: bool = False, overwrite_input: bool = False
) -> Array:
    """The middle element along `axis`, or the mean of the middle two. It is NaN if any element is.

    `a` is left as it is, even with `overwrite_input`.

    >>> median([1, 9, 2, 3])
    Array(2.5, dtype=float64)
    """
    array = as_array("median", a)
    lines, _ = _sorted_lines("median", array, axis, keepdims)
    middle = reductions.mean(lines[(len(lines) - 1) // 2 : len(lines) // 2 + 1], 0)
    return _propagate_nan(middle, lines, inexact_dtype(array.dtype))


def quantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    overwrite_input: bool = False,
) -> Array:
    """The quantiles at the levels `q`, whose axes come first, along `axis`. `method` is any of NumPy's.

    >>> quantile([1, 2, 4], [0.25, 1.0])
    Array([1.5, 4. ], dtype=float64)
    """
    check_choice("quantile", "method", method, (*_INTERPOLATING, *_DISCRETE, *_CONTINUOUS))
    array, levels = as_array("quantile", a), as_operand("quantile", q)
    dtype = inexact_dtype(common_dtype(array, levels))
    levels = Array(convert(ordered("quantile", value_of("quantile", levels)), FLOAT64))
    require("quantile", ((levels >= 0) & (levels <= 1))._value, "q must be from 0 to 1.")
    lines, shape = _sorted_lines("quantile", array, axis, keepdims)
    count = len(lines)

    def at(place: Array) -> Array:
        return lines[creation.astype(ew.clip(place, 0, count - 1), INT64)]

    if method in _DISCRETE:
        return _propagate_nan(at(_DISCRETE[method](levels, count)), lines, array.dtype)
    if method in _INTERPOLATING:
        place = _INTERPOLATING[method](levels, count)
    else:
        alpha, beta = _CONTINUOUS[method]
        place = levels * (count + 1 - alpha - beta) + (alpha - 1)
    place = ew.clip(place, 0, count - 1)
    whole = ew.clip(ew.floor(place), 0, max(count - 2, 0))
    low, high, fraction = (
        convert(x._value, working_dtype(dtype))
        for x in (at(whole), at(whole + 1), (place - whole)[(..., *[None] * len(shape))])
    )
    return _propagate_nan(Array(QUIET.copy().run(_lerp, low, high, fraction)), lines, dtype)


def _lerp(low: Value, high: Value, fraction: Value) -> Value:
    """Linear interpolation that is exact at both ends, and between equal elements, even infinite ones."""
    gap = high - low
    finite = where(fraction < 0.5, low + gap * fraction, high - gap * (1 - fraction))
    return where(
        arithmetic.absolute(gap) < math.inf, finite, chain(low, 1 - fraction) + chain(high, fraction)
    )


@names_its_errors
def percentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    overwrite_input: bool = False,
) -> Array:
    """`quantile` with `q` from 0 to 100.

    >>> percentile([1, 2, 4], 75)
    Array(3., dtype=float64)
    """
    given = Array(ordered("percentile", value_of("percentile", q)))
    require("percentile", ((given >= 0) & (given <= 100))._value, "q must be from 0 to 100.")
    return quantile(a, as_operand("percentile", q) / 100, axis=axis, method=method, keepdims=keepdims)
