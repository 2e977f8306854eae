"""Joining arrays: `concat`, `stack`, `block`, `r_` and the like."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError, UnsupportedError
from fandhe.core.spec import Value, describe
from fandhe.numpy import operands
from fandhe.numpy.arithmetic import linspace
from fandhe.numpy.arrays import creation, manipulation
from fandhe.numpy.arrays.datatypes import check_casting
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.operands import as_array, as_operand, common_dtype, normalize_axis, promoted
from fandhe.numpy.ragged import sequences as ragged
from fandhe.numpy.ragged.elementwise import any_ragged
from fandhe.primitives import concatenation, layout

__all__ = [
    "append", "block", "c_", "column_stack", "concat", "concatenate", "dstack", "hstack", "r_", "stack",
    "vstack",
]  # fmt: skip


def _parts(operation: str, arrays: Iterable[ArrayLike], dtype: Any, casting: str | None) -> list[Value]:
    listed = list(arrays)
    if not listed:
        raise ArgumentError(f"{operation}: there must be at least one array.")
    if casting is not None:
        target = common_dtype(*(as_operand(operation, x) for x in listed)) if dtype is None else dtype
        for x in listed:
            check_casting(operation, as_array(operation, x), dtypes.as_dtype(operation, target), casting)
    if dtype is None:
        return promoted(operation, *listed)
    dtype = dtypes.as_dtype(operation, dtype)
    return [operands.converted(operation, operands.value_of(operation, x), dtype) for x in listed]


def concat(
    arrays: Iterable[ArrayLike], /, axis: int | None = 0, *, dtype: Any = None, casting: str | None = None
) -> Array:
    """The arrays joined along `axis`, or flattened and joined if it is None.

    >>> concat([[1, 2], [3]])
    Array([1, 2, 3], dtype=int64)
    """
    arrays = list(arrays)
    if any_ragged(*arrays):
        blanks = [np.zeros(0, x.dtype) if any_ragged(x) else x for x in arrays]
        return ragged.concat(arrays, axis, _parts("concat", blanks, dtype, casting)[0].dtype)
    parts = _parts("concat", arrays, dtype, casting)
    if axis is None:
        parts = [layout.reshape(part, (part.size,)) for part in parts]
    return Array(concatenation.concat(parts, normalize_axis("concat", axis or 0, parts[0].ndim)))


concatenate = concat


def stack(
    arrays: Iterable[ArrayLike], axis: int = 0, *, dtype: Any = None, casting: str | None = None
) -> Array:
    """Arrays of one shape, joined along a new axis.

    >>> stack([[1, 2], [3, 4]], axis=1)
    Array([[1, 3],
           [2, 4]], dtype=int64)
    """
    arrays = list(arrays)
    if any_ragged(*arrays):
        return concat([manipulation.expand_dims(x, axis) for x in arrays], axis, dtype=dtype, casting=casting)
    parts = _parts("stack", arrays, dtype, casting)
    for part in parts:
        if part.shape != parts[0].shape:
            raise ShapeError(
                f"stack: {describe(parts[0])} and {describe(part)} differ in shape. "
                "Use xp.concat to join along an existing axis."
            )
    return Array(concatenation.stack(parts, normalize_axis("stack", axis, parts[0].ndim + 1)))


@names_its_errors
def hstack(tup: Iterable[ArrayLike], *, dtype: Any = None, casting: str | None = None) -> Array:
    """The arrays joined along their second axis, or if they are vectors, end to end.

    >>> hstack([[1, 2], 3])
    Array([1, 2, 3], dtype=int64)
    """
    parts = [manipulation.at_least_nd("hstack", x, 1) for x in tup]
    return concat(parts, 1 if parts and parts[0].ndim > 1 else 0, dtype=dtype, casting=casting)


@names_its_errors
def vstack(tup: Iterable[ArrayLike], *, dtype: Any = None, casting: str | None = None) -> Array:
    """The arrays joined along their first axis. A vector counts as a row.

    >>> vstack([[1, 2], [3, 4]])
    Array([[1, 2],
           [3, 4]], dtype=int64)
    """
    return concat([manipulation.at_least_nd("vstack", x, 2) for x in tup], 0, dtype=dtype, casting=casting)


@names_its_errors
def dstack(tup: Iterable[ArrayLike]) -> Array:
    """The arrays joined along the third axis, after `atleast_3d`.

    >>> dstack([[1, 2], [3, 4]]).shape
    (1, 2, 2)
    """
    return concat((manipulation.at_least_nd("dstack", x, 3) for x in tup), 2)


@names_its_errors
def column_stack(tup: Iterable[ArrayLike]) -> Array:
    """The arrays joined along their second axis. A vector counts as a column.

    >>> column_stack([[1, 2], [3, 4]])
    Array([[1, 3],
           [2, 4]], dtype=int64)
    """
    parts = [manipulation.at_least_nd("column_stack", x, 1) for x in tup]
    return concat([x if x.ndim > 1 else x[:, None] for x in parts], 1)


@names_its_errors
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    """`values` joined to the end of `arr` along `axis`, or with both flattened.

    >>> append([[1, 2]], 3)
    Array([1, 2, 3], dtype=int64)
    """
    return concat([as_array("append", arr), as_array("append", values)], axis)


def _depth(blocks: Any) -> int:
    if not isinstance(blocks, list):
        return 0
    depths = set(map(_depth, blocks))
    if len(depths) != 1:
        raise ShapeError("block: the lists must not be empty, and all arrays must lie at one depth in them.")
    return depths.pop() + 1


@names_its_errors
def block(arrays: Any) -> Array:
    """An array from nested lists of blocks. The innermost lists join along the last axis.

    >>> import fandhe.numpy as xp
    >>> block([[xp.ones((1, 2)), 5]])
    Array([[1., 1., 5.]], dtype=float64)
    """

    def joined(blocks: Any, depth: int, rank: int) -> Array:
        if not depth:
            return creation.array(blocks, ndmin=rank)
        parts = [joined(each, depth - 1, rank) for each in blocks]
        rank = max(part.ndim for part in parts)
        return concat([creation.array(part, ndmin=rank) for part in parts], -depth)

    return joined(arrays, _depth(arrays), _depth(arrays))


class _AxisConcatenator:
    """`r_[a, 0, 1:4]` joins its items along the first axis, and `c_[a, b]` as columns."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _part(self, item: Any) -> ArrayLike:
        if isinstance(item, str):
            raise UnsupportedError(
                f"{self._name}: directives such as {item!r} are not supported. Use xp.concat."
            )
        if not isinstance(item, slice):
            return item
        start = 0 if item.start is None else item.start
        if isinstance(item.step, complex):
            return linspace.linspace(start, item.stop, int(abs(item.step)))
        return creation.arange(start, item.stop, 1 if item.step is None else item.step)

    def __getitem__(self, items: Any) -> Array:
        parts = promoted(self._name, *map(self._part, items if isinstance(items, tuple) else (items,)))
        if self._name == "r_":
            return concat(manipulation.atleast_1d(Array(part)) for part in parts)
        return concat((Array(x).reshape(-1, 1) if x.ndim < 2 else Array(x) for x in parts), -1)


r_, c_ = _AxisConcatenator("r_"), _AxisConcatenator("c_")
