"""`diagonal`, `diag` and `trace`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fandhe.core.array import Array, ArrayLike, view
from fandhe.core.errors import AliasingError, ShapeError
from fandhe.core.spec import Shape, Value, describe
from fandhe.numpy import views
from fandhe.numpy.arithmetic import reductions
from fandhe.numpy.arrays import manipulation
from fandhe.numpy.operands import as_array, as_integers, normalize_axes
from fandhe.primitives import indexing, layout

__all__ = ["diag", "diagonal", "trace"]


class _Diagonal(NamedTuple):
    """The lens from the first two axes to one of their diagonals."""

    offset: int
    writeable: bool

    def _places(self, shape: Shape) -> tuple[Value, Value]:
        row, column = max(-self.offset, 0), max(self.offset, 0)
        steps = np.arange(max(min(shape[0] - row, shape[1] - column), 0), dtype=np.int64)
        return steps + row, steps + column

    def get(self, value: Value) -> Value:
        return indexing.gather_p(value, *self._places(value.shape))

    def put(self, value: Value, part: Value) -> Value:
        if not self.writeable:
            raise AliasingError(
                "assignment: a diagonal is read-only. Write to a copy, or to x[i, i] with i = xp.arange(n)."
            )
        return indexing.scatter_p(value, part, *self._places(value.shape), add=False, unique=True)

    def layout(self, shape: Shape, strides: Shape) -> views.Layout:
        return (len(self._places(shape)[0]), *shape[2:]), (strides[0] + strides[1], *strides[2:])


def diagonal_view(operation: str, x: Array, offset: int, axes: Shape, *, writeable: bool = False) -> Array:
    """A view of `x` in which a diagonal, as the last axis, replaces two `axes`."""
    if x.ndim < 2:
        raise ShapeError(
            f"{operation}: {describe(x)} has fewer than two axes. xp.diag makes a matrix of a vector."
        )
    moved = manipulation.moveaxis(x, normalize_axes(operation, axes, x.ndim), (0, 1))
    lens = _Diagonal(as_integers(operation, [offset])[0], writeable)
    return manipulation.moveaxis(view(moved, lens), 0, -1)


def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """A read-only view of the diagonal `offset` above the main one, as the last axis.

    >>> diagonal([[1, 2, 3], [4, 5, 6]], 1)
    Array([2, 6], dtype=int64)
    """
    return diagonal_view("diagonal", as_array("diagonal", a), offset, (axis1, axis2))


def trace(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    """The sum along `diagonal`.

    >>> trace([[1, 2], [3, 4]])
    Array(5, dtype=int64)
    """
    return reductions.sum(diagonal_view("trace", as_array("trace", a), offset, (axis1, axis2)), -1, dtype)


def diag(v: ArrayLike, k: int = 0) -> Array:
    """The `k`th diagonal of a matrix, or the matrix that has a vector there.

    >>> diag([1, 2])
    Array([[1, 0],
           [0, 2]], dtype=int64)
    """
    array, (k,) = as_array("diag", v), as_integers("diag", [k])
    if array.ndim == 2:
        return diagonal(array, k)
    if array.ndim != 1:
        raise ShapeError(f"diag: {describe(array)} is not a vector or a matrix. Use xp.diagonal or fd.vmap.")
    size = array.size + abs(k)
    return Array(_Diagonal(k, True).put(layout.full((size, size), 0, array.dtype), array._value))
