"""Cumulative sums, products and extrema."""

from __future__ import annotations

from typing import Any

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import FLOAT64
from fandhe.core.errors import ShapeError
from fandhe.core.primitive import QUIET, Primitive
from fandhe.core.spec import Value, describe
from fandhe.core.trace import Tracer
from fandhe.numpy import operands
from fandhe.numpy.float_operands import floating
from fandhe.numpy.indexing.sorting import Picked
from fandhe.numpy.ragged import sequences as ragged
from fandhe.numpy.ragged.elementwise import RAGGED
from fandhe.primitives import arithmetic, concatenation, indexing, layout, transcendental
from fandhe.primitives.checks import mark_kink
from fandhe.primitives.cumulative import cumprod_p, cumsum_p
from fandhe.primitives.elementwise import Elementwise, constant, convert, where
from fandhe.primitives.sort import along

__all__ = ["cummax", "cummin", "cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "logcumsumexp"]


def _cumulative(
    operation: str, primitive: Primitive, x: ArrayLike, axis: int | None, dtype: Any, include_initial: bool
) -> Array:
    needs_axis = axis is None and operation.startswith("cumulative")
    if type(x) in RAGGED and not include_initial and not (needs_axis and x.ndim > 1):
        return ragged.accumulated(operation, x, axis, dtype, primitive is cumprod_p)
    value = operands.value_of(operation, x)
    if needs_axis and value.ndim > 1:
        raise ShapeError(f"{operation}: {describe(value)} has several axes. Say which with axis=.")
    value, axis = operands.along_axis(operation, Array(layout.reshape(value, value.shape or (1,))), axis)
    dtype = operands.total_dtype(operation, value, dtype)
    out = convert(primitive(convert(convert(value, dtype), operands.working_dtype(dtype)), axis=axis), dtype)
    if include_initial:
        first = layout.full((*out.shape[:axis], 1, *out.shape[axis + 1 :]), primitive is cumprod_p, dtype)
        out = concatenation.concat([first, out], axis)
    return Array(out)


def cumulative_sum(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """Running sums along `axis`, starting from a 0 with `include_initial`.

    >>> cumulative_sum([1, 2, 3], include_initial=True)
    Array([0, 1, 3, 6], dtype=int64)
    """
    return _cumulative("cumulative_sum", cumsum_p, x, axis, dtype, include_initial)


def cumulative_prod(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """Running products along `axis`, from a 1 with `include_initial`. Derivatives are right at zeros.

    >>> cumulative_prod([2, 3, 4], include_initial=True)
    Array([ 1,  2,  6, 24], dtype=int64)
    """
    return _cumulative("cumulative_prod", cumprod_p, x, axis, dtype, include_initial)


def cumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None) -> Array:
    """Running sums along `axis`, or of the flattened array.

    >>> cumsum([[1, 2], [3, 4]])
    Array([ 1,  3,  6, 10], dtype=int64)
    """
    return _cumulative("cumsum", cumsum_p, a, axis, dtype, False)


def cumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None) -> Array:
    """Running products along `axis`, or of the flattened array.

    >>> cumprod([1, 2, 3])
    Array([1, 2, 6], dtype=int64)
    """
    return _cumulative("cumprod", cumprod_p, a, axis, dtype, False)


def running(combine: Elementwise, x: Value, axis: int) -> Value:
    """Running results of an associative `combine`, by merging neighbours: linear work in log(n) steps."""
    count = x.shape[axis]
    if count <= 1:
        return x
    if not isinstance(x, Tracer) and isinstance(combine.reference, np.ufunc):
        return QUIET.copy().run(combine.reference.accumulate, x, axis)
    odd, even = range(1, count, 2), range(2, count, 2)
    pairs = combine(indexing.cut(x, axis, range(0, count - 1, 2)), indexing.cut(x, axis, odd))
    pairs = running(combine, pairs, axis)
    rest = combine(indexing.cut(pairs, axis, range(len(even))), indexing.cut(x, axis, even))
    return indexing.paste(indexing.paste(x, axis, odd, pairs), axis, even, rest)


def _cumulative_extremum(operation: str, combine: Elementwise, x: ArrayLike, axis: int) -> Picked:
    value = operands.value_of(operation, x)
    axis = operands.normalize_axis(operation, axis, value.ndim)
    keys = arithmetic.stop_gradient(operands.ordered(operation, value))
    best, each = running(combine, keys, axis), range(value.shape[axis])
    mark_kink(
        operation, value, lambda: indexing.cut(keys, axis, each[1:]) == indexing.cut(best, axis, each[:-1])
    )
    record = (keys == best) | (keys != keys)
    steps = layout.iota(value.shape, axis)
    places = running(arithmetic.maximum, where(record, steps, constant(0, steps)), axis)
    return Picked(Array(along(value, places, axis)), Array(places))


def cummax(x: ArrayLike, axis: int = -1) -> Picked:
    """The largest element so far along `axis`, and its position. A tie, and its gradient, go to the last.

    >>> cummax([1, 3, 2]).values
    Array([1, 3, 3], dtype=int64)
    """
    return _cumulative_extremum("cummax", arithmetic.maximum, x, axis)


def cummin(x: ArrayLike, axis: int = -1) -> Picked:
    """The smallest element so far along `axis`, and its position. A tie, and its gradient, go to the last.

    >>> cummin([3, 1, 2]).indices
    Array([0, 1, 1], dtype=int64)
    """
    return _cumulative_extremum("cummin", arithmetic.minimum, x, axis)


def logcumsumexp(x: ArrayLike, axis: int = -1) -> Array:
    """`log(cumsum(exp(x)))` along `axis`, without overflow or underflow.

    >>> logcumsumexp([1000.0, 1000.0]) - 1000
    Array([0.        , 0.69314718], dtype=float64)
    """
    (value,), dtype = floating("logcumsumexp", x)
    axis = operands.normalize_axis("logcumsumexp", axis, value.ndim)
    totals = running(transcendental.logaddexp, convert(value, FLOAT64), axis)
    return operands.owned(convert(totals, dtype))
