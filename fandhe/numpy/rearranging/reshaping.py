"""NumPy's less common ways to give elements a shape."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import AxisError
from fandhe.numpy.arrays import creation, manipulation
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.indexing import diagonals
from fandhe.numpy.operands import as_array, as_operand, as_shape, common_dtype, normalize_axis
from fandhe.numpy.rearranging import joining, repetition

__all__ = ["broadcast", "diagflat", "mgrid", "ogrid", "resize", "rollaxis"]


@names_its_errors
def resize(a: ArrayLike, new_shape: Any) -> Array:
    """The elements of `a`, repeated or cut to fill `new_shape`.

    >>> resize([1, 2, 3], 5)
    Array([1, 2, 3, 1, 2], dtype=int64)
    """
    flat, shape = manipulation.ravel(a), as_shape("resize", new_shape)
    if not flat.size:
        return creation.zeros(shape, flat.dtype)
    count = math.prod(shape)
    return manipulation.reshape(repetition.tile(flat, -(-count // flat.size))[:count], shape)


@names_its_errors
def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Array:
    """A view of `a` with `axis` moved to just before the axis that is now at `start`."""
    array = as_array("rollaxis", a)
    axis, place = normalize_axis("rollaxis", axis, array.ndim), start + array.ndim * (start < 0)
    if not 0 <= place <= array.ndim:
        raise AxisError(f"rollaxis: start must be from {-array.ndim} to {array.ndim}, not {start}.")
    return manipulation.moveaxis(array, axis, place - (axis < place))


@names_its_errors
def diagflat(v: ArrayLike, k: int = 0) -> Array:
    """The matrix that has the flattened `v` on its `k`th diagonal.

    >>> diagflat([[1], [2]])
    Array([[1, 0],
           [0, 2]], dtype=int64)
    """
    return diagonals.diag(manipulation.ravel(v), k)


class broadcast:
    """The shape that arrays broadcast to. Iterating gives a tuple of their elements at each position.

    >>> broadcast([[1], [2]], [1, 2, 3]).shape
    (2, 3)
    """

    def __init__(self, *arrays: ArrayLike) -> None:
        self._arrays = manipulation.broadcast_arrays(*arrays)
        self.shape = self._arrays[0].shape if arrays else ()
        self.size, self.numiter = math.prod(self.shape), len(arrays)
        self.ndim = self.nd = len(self.shape)

    def __iter__(self) -> Iterator[tuple[Array, ...]]:
        return (tuple(x[place] for x in self._arrays) for place in np.ndindex(self.shape))


class _Grid:
    """`mgrid[0:2, 0:1:5j]` stacks the coordinates of a grid, and `ogrid` gives vectors that broadcast to it.

    An imaginary step counts points, from end to end. The ends may then be traced.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __getitem__(self, key: Any) -> Any:
        lines = [joining.r_[each] for each in (key if isinstance(key, tuple) else (key,))]
        if not isinstance(key, tuple):
            return lines[0]
        dtype = common_dtype(*(as_operand(self._name, line) for line in lines))
        grids = repetition.meshgrid(
            *(creation.astype(line, dtype) for line in lines), indexing="ij", sparse=self._name == "ogrid"
        )
        return grids if self._name == "ogrid" else joining.stack(grids)


mgrid, ogrid = _Grid("mgrid"), _Grid("ogrid")
