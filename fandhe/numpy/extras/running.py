"""Running extrema and sums of exponentials."""

from __future__ import annotations

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import FLOAT64
from fandhe.core.primitive import QUIET
from fandhe.core.spec import Value
from fandhe.core.trace import Tracer
from fandhe.numpy.extras.quantiles import Picked
from fandhe.numpy.formulas import floating
from fandhe.numpy.operands import (
    normalize_axis,
    ordered,
    owned,
    value_of,
)
from fandhe.primitives import (
    arithmetic,
    indexing,
    layout,
    ordering,
    transcendental,
)
from fandhe.primitives.elementwise import Elementwise, constant, convert, where


def _accumulate(combine: Elementwise, x: Value, axis: int) -> Value:
    """Running results of an associative `combine`, by merging neighbours: linear work in log(n) steps."""
    count = x.shape[axis]
    if count <= 1:
        return x
    if not isinstance(x, Tracer) and isinstance(combine.reference, np.ufunc):
        return QUIET.copy().run(combine.reference.accumulate, x, axis)
    odd, even = range(1, count, 2), range(2, count, 2)
    pairs = combine(indexing.cut(x, axis, range(0, count - 1, 2)), indexing.cut(x, axis, odd))
    pairs = _accumulate(combine, pairs, axis)
    rest = combine(indexing.cut(pairs, axis, range(len(even))), indexing.cut(x, axis, even))
    for places, part in ((odd, pairs), (even, rest)):
        if places:
            window = tuple(places if i == axis else range(size) for i, size in enumerate(x.shape))
            x = indexing.update_p(x, part, window=window, add=False)
    return x


def _running_extremum(operation: str, combine: Elementwise, x: ArrayLike, axis: int) -> Picked:
    value = value_of(operation, x)
    axis = normalize_axis(operation, axis, value.ndim)
    keys = arithmetic.stop_gradient(ordered(operation, value))
    record = (keys == _accumulate(combine, keys, axis)) | (keys != keys)
    steps = layout.iota(value.shape, axis)
    places = _accumulate(arithmetic.maximum, where(record, steps, constant(0, steps)), axis)
    return Picked(Array(ordering.along(value, places, axis)), Array(places))


def cummax(x: ArrayLike, axis: int = -1) -> Picked:
    """The largest element so far along `axis`, and its position. A tie, and its gradient, go to the last.

    >>> cummax([1, 3, 2]).values
    Array([1, 3, 3], dtype=int64)
    """
    return _running_extremum("cummax", arithmetic.maximum, x, axis)


def cummin(x: ArrayLike, axis: int = -1) -> Picked:
    """The smallest element so far along `axis`, and its position. A tie, and its gradient, go to the last."""
    return _running_extremum("cummin", arithmetic.minimum, x, axis)


def logcumsumexp(x: ArrayLike, axis: int = -1) -> Array:
    """`log(cumsum(exp(x)))` along `axis`, without overflow or underflow."""
    (value,), dtype = floating("logcumsumexp", x)
    axis = normalize_axis("logcumsumexp", axis, value.ndim)
    return owned(convert(_accumulate(transcendental.logaddexp, convert(value, FLOAT64), axis), dtype))
