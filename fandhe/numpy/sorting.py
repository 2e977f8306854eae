"""Sorting and searching. NaN sorts after every number."""

from __future__ import annotations

from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.spec import Value, describe
from fandhe.numpy import reductions, selection
from fandhe.numpy.operands import (
    Axes,
    along_axis,
    check_choice,
    ordered,
    promoted,
    value_of,
    working_dtype,
)
from fandhe.numpy.placement import found_in
from fandhe.numpy.subscripts import known_mask, positions_of
from fandhe.primitives import indexing, ordering
from fandhe.primitives.elementwise import convert

__all__ = ["argsort", "argwhere", "count_nonzero", "flatnonzero", "nonzero", "searchsorted", "sort"]

_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")


def _order(value: Value, axis: int, descending: bool) -> Value:
    value = convert(value, working_dtype(value.dtype))
    if not descending:
        return ordering.argsort_p(value, axis=axis)
    # Reversing before as well as after keeps equal elements in their order.
    backwards = range(value.shape[axis])[::-1]
    order = ordering.argsort_p(indexing.cut(value, axis, backwards), axis=axis)
    return len(backwards) - 1 - indexing.cut(order, axis, backwards)


def _ties_are_identical(x: np.ndarray[Any, Any]) -> bool:
    """Whether NumPy's unstable sort, which is many times quicker, gives what a stable one does."""
    return x.dtype.kind in "biu" or (x.dtype.kind == "f" and not np.signbit(x[x == 0]).any())


def argsort(
    x: ArrayLike,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Array:
    """The positions that sort `x` along `axis`, or flattened. Every `kind` of sort is stable."""
    check_choice("argsort", "kind", kind, _KINDS)
    return Array(_order(*along_axis("argsort", x, axis), descending))


def sort(
    x: ArrayLike,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Array:
    """`x` sorted along `axis`, or flattened. Each element takes its derivative with it.

    >>> sort([2, 3, 1], descending=True)
    Array([3, 2, 1], dtype=int64)
    """
    check_choice("sort", "kind", kind, _KINDS)
    value, axis = along_axis("sort", x, axis)
    if type(value) is np.ndarray and not descending and _ties_are_identical(value):
        return Array(np.sort(value, axis))
    return Array(ordering.along(value, _order(value, axis, descending), axis))


def searchsorted(x1: ArrayLike, x2: ArrayLike, /, side: str = "left", sorter: ArrayLike = None) -> Array:
    """The positions at which `x2` would go in the vector `x1`, which is sorted, or is by `sorter`."""
    check_choice("searchsorted", "side", side, ("left", "right"))
    table, wanted = (ordered("searchsorted", value) for value in promoted("searchsorted", x1, x2))
    if table.ndim != 1:
        raise ShapeError(f"searchsorted: {describe(table)} is not a vector. Use fd.vmap for a batch.")
    if sorter is not None:
        order = value_of("searchsorted", sorter)
        if order.shape != table.shape:
            raise ShapeError(f"searchsorted: the sorter {describe(order)} does not fit {describe(table)}.")
        table = selection.take(Array(table), Array(order))._value
    return Array(ordering.search(table, wanted, right=side == "right"))


def nonzero(x: ArrayLike, /) -> tuple[Array, ...]:
    """For each axis, the positions of the nonzero elements. It cannot be compiled or batched."""
    return positions_of("nonzero", x)


def flatnonzero(x: ArrayLike, /) -> Array:
    """The positions of the nonzero elements in the flattened array."""
    return found_in(x, np.flatnonzero(known_mask("flatnonzero", x)))


def argwhere(x: ArrayLike, /) -> Array:
    """The positions of the nonzero elements, one in each row."""
    return found_in(x, np.argwhere(known_mask("argwhere", x)))


def count_nonzero(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The number of nonzero elements along `axis`."""
    hits = convert(value_of("count_nonzero", x), dtypes.BOOL)
    return reductions.sum(Array(hits), axis, keepdims=keepdims)
