"""Partitions, and sorts by several keys. Each is a stable sort of the whole axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.numpy.arrays import creation
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.indexing import selection, sorting
from fandhe.numpy.operands import along_axis, as_array, check_choice
from fandhe.primitives.checks import require

__all__ = ["argpartition", "lexsort", "partition", "sort_complex", "top_k"]


def _check_kth(operation: str, a: ArrayLike, kth: ArrayLike, axis: int | None, kind: str) -> None:
    check_choice(operation, "kind", kind, ("introselect",))
    value, axis = along_axis(operation, a, axis)
    places, length = selection.as_indices(operation, kth), value.shape[axis]
    if value.size:
        fits = (places >= -length) & (places < length)
        require(operation, fits._value, f"kth is out of bounds for an axis of size {length}.")


@names_its_errors
def partition(
    a: ArrayLike, kth: ArrayLike, axis: int | None = -1, kind: str = "introselect", order: None = None
) -> Array:
    """`a` with its `kth` smallest element in place along `axis`, and the smaller ones before it.

    >>> partition([30, 10, 20], 1)
    Array([10, 20, 30], dtype=int64)
    """
    _check_kth("partition", a, kth, axis, kind)
    return sorting.sort(a, axis, order=order)


@names_its_errors
def argpartition(
    a: ArrayLike, kth: ArrayLike, axis: int | None = -1, kind: str = "introselect", order: None = None
) -> Array:
    """The positions of the elements of `partition`.

    >>> argpartition([30, 10, 20], 1)
    Array([1, 2, 0], dtype=int64)
    """
    _check_kth("argpartition", a, kth, axis, kind)
    return sorting.argsort(a, axis, order=order)


@names_its_errors
def lexsort(keys: Any, axis: int = -1) -> Array:
    """The positions that sort by the last of `keys` along `axis`, with ties broken by the earlier ones.

    >>> lexsort([[9, 8, 7], [1, 0, 1]])
    Array([1, 2, 0], dtype=int64)
    """
    columns = [as_array("lexsort", key) for key in keys]
    if not columns:
        raise DTypeError("lexsort: needs at least one key.")
    if len({key.shape for key in columns}) > 1:
        raise ShapeError("lexsort: the keys must have one shape.")
    if not columns[0].ndim:
        return creation.asarray(0)
    order = sorting.argsort(columns[0], axis)
    for key in columns[1:]:
        step = sorting.argsort(selection.take_along_axis(key, order, axis), axis)
        order = selection.take_along_axis(order, step, axis)
    return order


@names_its_errors
def sort_complex(a: ArrayLike) -> Array:
    """`a` as complex numbers, sorted along the last axis by the real part and then by the imaginary part.

    >>> sort_complex([1 + 2j, 1 - 1j])
    Array([1.-1.j, 1.+2.j], dtype=complex128)
    """
    found = sorting.sort(a)
    if found.dtype.kind == "c":
        return found
    return creation.astype(found, np.complex64 if found.dtype.char in "bhBH" else np.complex128)


@names_its_errors
def top_k(
    a: ArrayLike, k: int, /, *, axis: int | None = -1, mode: str = "largest", sorted: bool = True
) -> tuple[Array, Array]:
    """The `k` largest or smallest elements along `axis`, in order, and their indices. NaN comes last.

    >>> top_k([3, 9, 4], 2)
    (Array([9, 4], dtype=int64), Array([1, 2], dtype=int64))
    """
    check_choice("top_k", "mode", mode, ("largest", "smallest"))
    value, axis = along_axis("top_k", a, axis)
    if not 0 <= k <= value.shape[axis]:
        raise ArgumentError(f"top_k: k must be from 0 to the size of the axis, {value.shape[axis]}, not {k}.")
    x = Array(value)
    keys = x if mode == "smallest" else ~x if x.dtype.kind in "biu" else -x
    places = creation.copy(sorting.topk(keys, k, axis, largest=False).indices)
    return selection.take_along_axis(x, places, axis=axis), places
