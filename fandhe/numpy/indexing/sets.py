"""`unique` and `isin`. The shape of a `unique` result depends on the data, so it cannot be compiled."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import INT64
from fandhe.core.placement import placed_like
from fandhe.core.spec import Value
from fandhe.core.trace import Tracer, concrete
from fandhe.numpy.arithmetic import reductions
from fandhe.numpy.indexing import selection, sorting
from fandhe.numpy.memory_order import with_axis_order
from fandhe.numpy.operands import (
    along_axis,
    as_array,
    as_operand,
    check_choice,
    promoted_outside_ufunc,
    value_of,
    working_dtype,
)
from fandhe.primitives import arithmetic, indexing, layout
from fandhe.primitives.elementwise import convert
from fandhe.primitives.sort import search

__all__ = [
    "isin",
    "unique",
    "unique_all",
    "unique_consecutive",
    "unique_counts",
    "unique_inverse",
    "unique_values",
]


# Up to this many elements, comparing with each is quicker than sorting them and bisecting.
_SHORT_TABLE = 32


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


def _concrete_value(operation: str, value: Value) -> Value:
    known = concrete(value, f"{operation}, whose shape varies,", piecewise_constant=True)
    return convert(known, working_dtype(known.dtype))


def _unique(operation: str, x: ArrayLike) -> UniqueAllResult:
    value = value_of(operation, x)
    _, first, inverse, counts = np.unique_all(_concrete_value(operation, value))
    values = indexing.gather_p(layout.reshape(value, (value.size,)), first)
    found = (placed_like(x, each) for each in (first, inverse.reshape(value.shape), counts))
    return UniqueAllResult(Array(values), *found)


def unique_all(x: ArrayLike) -> UniqueAllResult:
    """The distinct values, sorted; the first position of each; how to rebuild `x`; and the counts.

    Each NaN is distinct. A value takes its derivative from its first position.

    >>> unique_all([3, 1, 3]).indices
    Array([1, 0], dtype=int64)
    """
    return _unique("unique_all", x)


def unique_counts(x: ArrayLike) -> UniqueCountsResult:
    """The distinct values, sorted, and how often each occurs.

    >>> unique_counts([3, 1, 3]).counts
    Array([1, 2], dtype=int64)
    """
    found = _unique("unique_counts", x)
    return UniqueCountsResult(found.values, found.counts)


def unique_inverse(x: ArrayLike) -> UniqueInverseResult:
    """The distinct values, sorted, and the indices into them that rebuild `x`.

    >>> unique_inverse([3, 1, 3]).inverse_indices
    Array([1, 0, 1], dtype=int64)
    """
    found = _unique("unique_inverse", x)
    return UniqueInverseResult(found.values, found.inverse_indices)


def unique_values(x: ArrayLike) -> Array:
    """The distinct values, sorted.

    >>> unique_values([3, 1, 3])
    Array([1, 3], dtype=int64)
    """
    return _unique("unique_values", x).values


def _results(value: Value, axis: int, first: Value, *optional: tuple[bool, Value]) -> Any:
    values = selection.take(Array(value), Array(first), axis=axis)
    extra = [placed_like(values, part) for wanted, part in optional if wanted]
    return (values, *extra) if extra else values


def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct elements, or slices along `axis`, always sorted. Each has the derivative of its first.

    The flags add their first positions, the indices that rebuild `ar`, and their counts, in a tuple.

    >>> unique([3, 1, 3], return_counts=True)
    (Array([1, 3], dtype=int64), Array([1, 2], dtype=int64))
    """
    array = as_array("unique", ar)
    value, along = along_axis("unique", array, axis)
    _, first, inverse, counts = np.unique(
        _concrete_value("unique", value),
        True,
        True,
        True,
        None if axis is None else along,
        equal_nan=equal_nan,
    )
    inverse = inverse.reshape(array.shape if axis is None else -1)
    found = _results(
        value, along, first, (return_index, first), (return_inverse, inverse), (return_counts, counts)
    )
    axes = (along, *(i for i in range(value.ndim) if i != along))  # NumPy has each slice in one piece
    return (
        (with_axis_order(found[0], axes), *found[1:])
        if isinstance(found, tuple)
        else with_axis_order(found, axes)
    )


def unique_consecutive(
    x: ArrayLike, return_inverse: bool = False, return_counts: bool = False, axis: int | None = None
) -> Any:
    """The first of each run of equal elements, or slices along `axis`.

    The flags add the number of each element's run, and the length of each run, in a tuple.

    >>> unique_consecutive([1, 1, 2, 1])
    Array([1, 2, 1], dtype=int64)
    """
    array = as_array("unique_consecutive", x)
    value, along = along_axis("unique_consecutive", array, axis)
    slices = np.moveaxis(_concrete_value("unique_consecutive", value), along, 0)
    starts = np.ones(len(slices), bool)
    starts[1:] = (slices[1:] != slices[:-1]).any(tuple(range(1, slices.ndim)))
    first = np.flatnonzero(starts)
    inverse = (np.cumsum(starts) - 1).reshape(array.shape if axis is None else -1)
    return _results(
        value, along, first, (return_inverse, inverse), (return_counts, np.diff(first, append=len(slices)))
    )


def _is_member(wanted: Value, table: Value) -> Array:
    wanted, table = (arithmetic.stop_gradient(convert(x, working_dtype(x.dtype))) for x in (wanted, table))
    table = layout.reshape(table, (table.size,))
    if not isinstance(wanted, Tracer) and not isinstance(table, Tracer):
        return Array(np.isin(wanted, table))
    if table.size <= _SHORT_TABLE or table.dtype.kind == "c":
        return reductions.any(Array(wanted)[..., None] == Array(table), -1)
    table = sorting.sort(Array(table))._value
    places = search(indexing.cut(table, 0, range(table.size - 1)), wanted, right=False)
    return Array(indexing.gather_p(table, places) == wanted)


def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> Array:
    """Whether each of `element` is in `test_elements`, or with `invert` is not.

    `assume_unique` and `kind` are hints that change nothing.

    >>> isin([1, 2, 3], [3, 1])
    Array([ True, False,  True], dtype=bool)
    """
    check_choice("isin", "kind", kind, (None, "sort", "table"))
    operands = [as_operand("isin", x) for x in (element, test_elements)]
    if {x.dtype.kind for x in operands if isinstance(x, Array)} == {"i", "u"}:
        # Signed and uint64 would promote to float64, which rounds. A match is never negative as an int64.
        wanted, table = (convert(x._value, INT64) for x in operands)
        found = _is_member(wanted, table) & (Array(wanted) >= 0)
    else:
        found = _is_member(*promoted_outside_ufunc("isin", *operands))
    return ~found if invert else found
