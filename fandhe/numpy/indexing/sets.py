"""`unique` and `isin`.

The length of a `unique` result depends on the data, so under `jit` or `vmap` it needs `size=`. It is then
cut, or padded with `fill_value`, by default its first element. The padding has counts of 0.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import INT64
from fandhe.core.placement import placed_like
from fandhe.core.spec import Value
from fandhe.core.trace import Tracer
from fandhe.numpy import compaction, memory_order, operands
from fandhe.numpy.arithmetic import reductions
from fandhe.numpy.indexing import orderings, sorting
from fandhe.numpy.operands import along_axis, as_array, working_dtype
from fandhe.primitives import arithmetic, concatenation, cumulative, indexing, layout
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


def run_starts(rows: Array, equal_nan: bool = True) -> Array:
    """Whether each row differs from the one before it."""
    if not len(rows):
        return Array(np.zeros(0, bool))
    before, after = rows[:-1], rows[1:]
    differs = before != after
    if equal_nan:
        differs = differs & ((before == before) | (after == after))
    changes = reductions.any(differs, tuple(range(1, rows.ndim)))
    return Array(concatenation.concat([np.ones(1, bool), changes._value], 0))


def _runs(
    operation: str, rows: Array, size: int | None, fill_value: ArrayLike, equal_nan: bool
) -> UniqueAllResult:
    """The first row of each run of equal ones, its position, the run of each row, and each run's length."""
    starts = run_starts(rows, equal_nan)
    chosen = compaction.select_true(operation, starts, size)
    run = Array(cumulative.cumsum_p(convert(starts._value, INT64), axis=0)) - 1
    ends = Array(search(run._value, np.arange(-1, len(chosen.positions)), right=True))
    return UniqueAllResult(chosen.take_sorted(rows, fill_value), chosen.positions, run, ends[1:] - ends[:-1])


def _unique(
    operation: str,
    x: ArrayLike,
    size: int | None,
    fill_value: ArrayLike,
    axis: int | None = None,
    equal_nan: bool = False,
) -> UniqueAllResult:
    array = as_array(operation, x)
    value, along = along_axis(operation, array, axis)
    rows = Array(layout.move_axis(value, along, 0))
    if size is None:
        known = convert(compaction.shaping_elements(operation, rows._value), working_dtype(rows.dtype))
        found = np.unique(known, True, True, True, None if axis is None else 0, equal_nan=equal_nan)
        first, inverse, counts = (placed_like(array, each) for each in found[1:])
        values = rows[first]
    else:
        keys = list(rows.reshape(len(rows), math.prod(rows.shape[1:])).T)
        order = orderings.lexsort(keys[::-1]) if keys else Array(np.arange(len(rows)))
        values, starts, run, counts = _runs(
            operation, rows[order], size, fill_value, equal_nan and rows.ndim == 1
        )
        first, inverse = order[starts] if len(order) else starts, run[sorting.argsort(order)]
    axes = (along, *(i for i in range(value.ndim) if i != along))  # NumPy has each slice in one piece
    values = memory_order.with_axis_order(Array(layout.move_axis(values._value, 0, along)), axes)
    return UniqueAllResult(values, first, inverse.reshape(array.shape if axis is None else len(rows)), counts)


def unique_all(x: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = None) -> UniqueAllResult:
    """The distinct values, sorted; the first position of each; how to rebuild `x`; and the counts.

    Each NaN is distinct. A value takes its derivative from its first position.

    >>> unique_all([3, 1, 3]).indices
    Array([1, 0], dtype=int64)
    """
    return _unique("unique_all", x, size, fill_value)


def unique_counts(
    x: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = None
) -> UniqueCountsResult:
    """The distinct values, sorted, and how often each occurs.

    >>> unique_counts([3, 1, 3]).counts
    Array([1, 2], dtype=int64)
    """
    found = _unique("unique_counts", x, size, fill_value)
    return UniqueCountsResult(found.values, found.counts)


def unique_inverse(
    x: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = None
) -> UniqueInverseResult:
    """The distinct values, sorted, and the indices into them that rebuild `x`.

    >>> unique_inverse([3, 1, 3]).inverse_indices
    Array([1, 0, 1], dtype=int64)
    """
    found = _unique("unique_inverse", x, size, fill_value)
    return UniqueInverseResult(found.values, found.inverse_indices)


def unique_values(x: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = None) -> Array:
    """The distinct values, sorted.

    >>> unique_values([3, 1, 3], size=3, fill_value=0)
    Array([1, 3, 0], dtype=int64)
    """
    return _unique("unique_values", x, size, fill_value).values


def _results(values: Array, *optional: tuple[bool, Array]) -> Any:
    extra = [part for wanted, part in optional if wanted]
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
    size: int | None = None,
    fill_value: ArrayLike = None,
) -> Any:
    """The distinct elements, or slices along `axis`, always sorted. Each has the derivative of its first.

    The flags add their first positions, the indices that rebuild `ar`, and their counts, in a tuple.

    >>> unique([3, 1, 3], return_counts=True)
    (Array([1, 3], dtype=int64), Array([1, 2], dtype=int64))
    """
    values, first, inverse, counts = _unique("unique", ar, size, fill_value, axis, equal_nan)
    return _results(values, (return_index, first), (return_inverse, inverse), (return_counts, counts))


def unique_consecutive(
    x: ArrayLike,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: ArrayLike = None,
) -> Any:
    """The first of each run of equal elements, or slices along `axis`.

    The flags add the number of each element's run, and the length of each run, in a tuple.

    >>> unique_consecutive([1, 1, 2, 1])
    Array([1, 2, 1], dtype=int64)
    """
    array = as_array("unique_consecutive", x)
    value, along = along_axis("unique_consecutive", array, axis)
    rows = Array(layout.move_axis(value, along, 0))
    values, _, run, counts = _runs("unique_consecutive", rows, size, fill_value, False)
    values = Array(layout.move_axis(values._value, 0, along))
    inverse = run.reshape(array.shape) if axis is None else run
    return _results(values, (return_inverse, inverse), (return_counts, counts))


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
    method: str = "auto",
) -> Array:
    """Whether each of `element` is in `test_elements`, or with `invert` is not.

    `assume_unique`, `kind` and `method` are hints that change nothing.

    >>> isin([1, 2, 3], [3, 1])
    Array([ True, False,  True], dtype=bool)
    """
    operands.check_choice("isin", "kind", kind, (None, "sort", "table"))
    given = [operands.as_operand("isin", x) for x in (element, test_elements)]
    if {x.dtype.kind for x in given if isinstance(x, Array)} == {"i", "u"}:
        # Signed and uint64 would promote to float64, which rounds. A match is never negative as an int64.
        wanted, table = (convert(x._value, INT64) for x in given)
        found = _is_member(wanted, table) & (Array(wanted) >= 0)
    else:
        found = _is_member(*operands.promoted_outside_ufunc("isin", *given))
    return ~found if invert else found
