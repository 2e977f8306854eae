"""Sorting, `topk` and `kthvalue`. NaN sorts after every number."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError
from fandhe.core.spec import Value, describe
from fandhe.numpy import operands
from fandhe.numpy.operands import along_axis, check_choice
from fandhe.numpy.ragged import sequences as ragged
from fandhe.numpy.ragged.elementwise import RAGGED
from fandhe.primitives import indexing
from fandhe.primitives.elementwise import convert
from fandhe.primitives.sort import along, argsort_p

__all__ = ["argsort", "kthvalue", "sort", "topk"]

_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")


class Picked(NamedTuple):
    values: Array
    indices: Array


def _stable_argsort(value: Value, axis: int, descending: bool, count: int | None = None) -> Value:
    value = convert(value, operands.working_dtype(value.dtype))
    count = value.shape[axis] if count is None else count
    return argsort_p(value, axis=axis, descending=bool(descending), count=count)


def _ties_are_identical(x: np.ndarray[Any, Any]) -> bool:
    """Whether NumPy's unstable sort, which is many times quicker, gives what a stable one does."""
    return x.dtype.kind in "biu" or (x.dtype.kind == "f" and not np.signbit(x[x == 0]).any())


def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Array:
    """The positions that sort `a` along `axis`, or flattened. Every `kind` of sort is stable.

    >>> argsort([20, 30, 10])
    Array([2, 0, 1], dtype=int64)
    """
    check_choice("argsort", "kind", kind, _KINDS)
    check_choice("argsort", "order", order, (None,))
    if type(a) in RAGGED:
        return ragged.sorted_along(argsort, a, axis, descending)
    return Array(_stable_argsort(*along_axis("argsort", a, axis), descending))


def sort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Array:
    """`a` sorted along `axis`, or flattened. Derivatives are permuted in the same way.

    >>> sort([2, 3, 1], descending=True)
    Array([3, 2, 1], dtype=int64)
    """
    check_choice("sort", "kind", kind, _KINDS)
    check_choice("sort", "order", order, (None,))
    if type(a) in RAGGED:
        return ragged.sorted_along(sort, a, axis, descending)
    value, axis = along_axis("sort", a, axis)
    if type(value) is np.ndarray and not descending and _ties_are_identical(value):
        return Array(np.sort(value, axis))
    return Array(along(value, _stable_argsort(value, axis, descending), axis))


def _first_k(operation: str, x: ArrayLike, k: int, axis: int, descending: bool) -> tuple[Array, Array, int]:
    """`x`, the positions of its first `k` elements in order, and the axis."""
    array, (k,) = operands.as_array(operation, x), operands.as_integers(operation, [k])
    axis, least = operands.normalize_axis(operation, axis, array.ndim), int(operation == "kthvalue")
    if not least <= k <= array.shape[axis]:
        raise ArgumentError(
            f"{operation}: k={k} must be from {least} to the size of axis {axis} of {describe(array)}."
        )
    order = _stable_argsort(operands.ordered(operation, array._value), axis, descending, k)
    return array, Array(indexing.cut(order, axis, range(k - 1 if least else 0, k))), axis


def topk(x: ArrayLike, k: int, axis: int = -1, largest: bool = True, sorted: bool = True) -> Picked:
    """The `k` largest elements along `axis`, or smallest, and their positions. They always come sorted.

    NaN counts as the largest, and of equal elements the earlier comes first.

    >>> topk([1, 5, 3], 2).indices
    Array([1, 2], dtype=int64)
    """
    array, places, axis = _first_k("topk", x, k, axis, largest)
    return Picked(Array(along(array._value, places._value, axis)), places)


def kthvalue(x: ArrayLike, k: int, axis: int = -1, keepdims: bool = False) -> Picked:
    """The `k`th smallest element along `axis`, counting from 1, and its position.

    >>> kthvalue([20, 30, 10], 2).values
    Array(20, dtype=int64)
    """
    array, places, axis = _first_k("kthvalue", x, k, axis, False)
    found = along(array._value, places._value, axis), places._value
    return Picked(*(Array(each if keepdims else indexing.cut(each, axis, 0)) for each in found))
