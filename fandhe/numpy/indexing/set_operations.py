"""Unions, intersections and differences of the elements of two arrays.

Each takes `size=` and `fill_value=`, to fix its length. The default padding is its first element.
"""

from __future__ import annotations

from typing import Any

from fandhe.core.array import Array, ArrayLike
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arrays import manipulation
from fandhe.numpy.compaction import select_true
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.indexing import searching, sets, sorting
from fandhe.numpy.operands import promoted
from fandhe.primitives import concatenation

__all__ = ["intersect1d", "setdiff1d", "setxor1d", "union1d"]


def _vectors(operation: str, ar1: ArrayLike, ar2: ArrayLike) -> list[Array]:
    return [Array(x) for x in promoted(operation, manipulation.ravel(ar1), manipulation.ravel(ar2))]


def _joined(*parts: Array) -> Array:
    return Array(concatenation.concat([part._value for part in parts], 0))


@names_its_errors
def union1d(
    ar1: ArrayLike, ar2: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = None
) -> Array:
    """The distinct elements that are in either array, sorted.

    >>> union1d([3, 1], [2, 3])
    Array([1, 2, 3], dtype=int64)
    """
    both = sorting.sort(_joined(*_vectors("union1d", ar1, ar2)))
    return select_true("union1d", sets.run_starts(both), size).take_sorted(both, fill_value)


@names_its_errors
def intersect1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    return_indices: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike = None,
) -> Any:
    """The distinct elements that are in both arrays, sorted; with `return_indices`, also where each is first.

    >>> intersect1d([3, 1, 4], [4, 3])
    Array([3, 4], dtype=int64)
    """
    first, second = _vectors("intersect1d", ar1, ar2)
    order = sorting.argsort(first)
    first = first[order]
    chosen = select_true("intersect1d", sets.run_starts(first) & sets.isin(first, second), size)
    values = chosen.take_sorted(first, fill_value)
    if not return_indices:
        return values
    other = sorting.argsort(second)
    places = ew.clip(searching.searchsorted(second, first, sorter=other), 0, second.size - 1)
    return values, chosen.take_sorted(order), chosen.take_sorted(other[places] if second.size else other)


@names_its_errors
def setdiff1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike = None,
) -> Array:
    """The distinct elements of `ar1` that are not in `ar2`: sorted, or with `assume_unique` as they come.

    >>> setdiff1d([3, 1, 2, 1], [2])
    Array([1, 3], dtype=int64)
    """
    first = manipulation.ravel(ar1) if assume_unique else sorting.sort(ar1, None)
    alone = sets.isin(first, ar2, invert=True)
    wanted = alone if assume_unique else alone & sets.run_starts(first)
    return select_true("setdiff1d", wanted, size).take_sorted(first, fill_value)


@names_its_errors
def setxor1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike = None,
) -> Array:
    """The distinct elements that are in just one of the arrays, sorted.

    >>> setxor1d([1, 2, 3], [3, 4])
    Array([1, 2, 4], dtype=int64)
    """
    first, second = map(sorting.sort, _vectors("setxor1d", ar1, ar2))
    wanted = _joined(*(sets.run_starts(a) & ~sets.isin(a, b) for a, b in ((first, second), (second, first))))
    both = _joined(first, second)
    order = sorting.argsort(both)
    return select_true("setxor1d", wanted[order], size).take_sorted(both[order], fill_value)
