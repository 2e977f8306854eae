"""Finding positions: in a sorted vector, or of the nonzero elements."""

from __future__ import annotations

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.spec import describe
from fandhe.numpy.arithmetic import reductions
from fandhe.numpy.compaction import nonzero_positions, select_true
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.index_items import is_unknown
from fandhe.numpy.indexing import selection
from fandhe.numpy.memory_order import with_order
from fandhe.numpy.operands import Axes, as_array, check_choice, ordered, promoted_outside_ufunc, value_of
from fandhe.numpy.ragged import sequences as ragged
from fandhe.numpy.ragged.elementwise import RAGGED
from fandhe.primitives import concatenation
from fandhe.primitives.elementwise import convert
from fandhe.primitives.sort import search

__all__ = ["argwhere", "count_nonzero", "flatnonzero", "nonzero", "searchsorted"]


def searchsorted(
    a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike = None, *, method: str = "scan"
) -> Array:
    """The positions at which `v` would go in the vector `a`, which is sorted, or is by `sorter`.

    `method` is a hint of JAX's, and changes nothing.

    >>> searchsorted([1, 2, 2, 3], 2, side="right")
    Array(3, dtype=int64)
    """
    check_choice("searchsorted", "side", side, ("left", "right"))
    check_choice("searchsorted", "method", method, ("scan", "scan_unrolled", "sort", "compare_all"))
    table, wanted = (ordered("searchsorted", value) for value in promoted_outside_ufunc("searchsorted", a, v))
    if table.ndim != 1:
        raise ShapeError(f"searchsorted: {describe(table)} is not a vector. Use fd.vmap for a batch.")
    if sorter is not None:
        order = value_of("searchsorted", sorter)
        if order.shape != table.shape:
            raise ShapeError(f"searchsorted: the sorter {describe(order)} does not fit {describe(table)}.")
        table = selection.take(Array(table), Array(order))._value
    return Array(search(table, wanted, right=side == "right"))


def nonzero(a: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = None) -> tuple[Array, ...]:
    """For each axis, the positions of the nonzero elements.

    Under `jit` or `vmap` their number is traced, unless `size` gives it. They are then cut to that, or padded
    with `fill_value` or 0.

    >>> nonzero([0, 7, 7], size=3, fill_value=-1)
    (Array([ 1,  2, -1], dtype=int64),)
    """
    return nonzero_positions("nonzero", a, size, fill_value)


def flatnonzero(a: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = None) -> Array:
    """`nonzero` of the flattened array.

    >>> flatnonzero([[0, 7], [7, 0]])
    Array([1, 2], dtype=int64)
    """
    if size is None and isinstance(a, Array) and is_unknown(a._value):
        return nonzero_positions("flatnonzero", ragged.flattened(a), None, None)[0]
    chosen = select_true("flatnonzero", a, size)
    return chosen.padded(chosen.positions, fill_value)


def argwhere(a: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = None) -> Array:
    """The positions of `nonzero`, one in each row.

    >>> argwhere([[0, 7], [7, 0]])
    Array([[0, 1],
           [1, 0]], dtype=int64)
    """
    array = as_array("argwhere", a)
    columns = nonzero_positions("argwhere", array if array.ndim else array[None], size, fill_value)
    if type(columns[0]) in RAGGED:
        rows = ragged.concat([each[:, None] for each in columns], 1, dtypes.INT64)
    else:
        rows = Array(concatenation.stack([each._value for each in columns], 1))
    return with_order(rows, "F") if array.ndim else rows[:, :0]


@names_its_errors
def count_nonzero(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The number of nonzero elements along `axis`.

    >>> count_nonzero([[0, 7], [7, 7]], axis=1)
    Array([1, 2], dtype=int64)
    """
    hits = a != 0 if type(a) in RAGGED else Array(convert(value_of("count_nonzero", a), dtypes.BOOL))
    return reductions.sum(hits, axis, keepdims=keepdims)
