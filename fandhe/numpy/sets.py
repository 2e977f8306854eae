"""Arrays as sets. The shapes of the `unique` family depend on the data, so it is not compiled or batched."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.trace import Tracer, concrete
from fandhe.numpy import reductions, sorting
from fandhe.numpy.operands import promoted, value_of, working_dtype
from fandhe.numpy.placement import found_in
from fandhe.primitives import arithmetic, indexing, layout, ordering
from fandhe.primitives.elementwise import convert

__all__ = ["isin", "unique_all", "unique_counts", "unique_inverse", "unique_values"]


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


def _unique(operation: str, x: ArrayLike) -> UniqueAllResult:
    value = value_of(operation, x)
    known = concrete(value, f"{operation}, whose shape varies,", piecewise_constant=True)
    _, first, inverse, counts = np.unique_all(convert(known, working_dtype(known.dtype)))
    values = indexing.gather_p(layout.reshape(value, (value.size,)), first)
    found = (found_in(x, each) for each in (first, inverse.reshape(value.shape), counts))
    return UniqueAllResult(Array(values), *found)


def unique_all(x: ArrayLike, /) -> UniqueAllResult:
    """The distinct values, sorted; the first position of each; how to rebuild `x`; and the counts.

    Each NaN is distinct. A value takes its derivative from its first position.
    """
    return _unique("unique_all", x)


def unique_counts(x: ArrayLike, /) -> UniqueCountsResult:
    """The distinct values, sorted, and how often each occurs."""
    found = _unique("unique_counts", x)
    return UniqueCountsResult(found.values, found.counts)


def unique_inverse(x: ArrayLike, /) -> UniqueInverseResult:
    """The distinct values, sorted, and the indices into them that rebuild `x`."""
    found = _unique("unique_inverse", x)
    return UniqueInverseResult(found.values, found.inverse_indices)


def unique_values(x: ArrayLike, /) -> Array:
    """The distinct values, sorted.

    >>> unique_values([3, 1, 3])
    Array([1, 3], dtype=int64)
    """
    return _unique("unique_values", x).values


def isin(x1: ArrayLike, x2: ArrayLike, /, *, invert: bool = False) -> Array:
    """Whether each element of `x1` is among those of `x2`, or with `invert` is not."""
    wanted, table = (
        arithmetic.stop_gradient(convert(value, working_dtype(value.dtype)))
        for value in promoted("isin", x1, x2)
    )
    table = layout.reshape(table, (table.size,))
    if not isinstance(wanted, Tracer) and not isinstance(table, Tracer):
        found = Array(np.isin(wanted, table))
    elif table.size <= 32 or table.dtype.kind == "c":
        found = reductions.any(Array(wanted)[..., None] == Array(table), -1)
    else:
        table = sorting.sort(Array(table))._value
        places = ordering.search(indexing.cut(table, 0, range(table.size - 1)), wanted, right=False)
        found = Array(indexing.gather_p(table, places) == wanted)
    return ~found if invert else found
