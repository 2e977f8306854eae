"""NumPy's everyday ways to put arrays together and take them apart."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError, UnsupportedError
from fandhe.core.spec import describe
from fandhe.numpy import creation, cumulative, extras, manipulation, ranges
from fandhe.numpy.operands import as_array, as_shape, normalize_axis, promoted

__all__ = [
    "apply_along_axis",
    "atleast_3d",
    "block",
    "c_",
    "dstack",
    "fliplr",
    "flipud",
    "hsplit",
    "r_",
    "vander",
    "vsplit",
]


def flipud(x: ArrayLike, /) -> Array:
    """`x` with its rows reversed."""
    return manipulation.flip(x, 0)


def fliplr(x: ArrayLike, /) -> Array:
    """`x` with its columns reversed."""
    return manipulation.flip(x, 1)


def _three_axes(x: ArrayLike) -> Array:
    array = extras.atleast_2d(x)
    return manipulation.expand_dims(array, 2) if array.ndim == 2 else array


def atleast_3d(*arrays: ArrayLike) -> Any:
    """Each array with three axes or more: a vector becomes `[1, n, 1]`, and a matrix `[m, n, 1]`."""
    found = tuple(map(_three_axes, arrays))
    return found[0] if len(found) == 1 else found


def dstack(arrays: Iterable[ArrayLike], /) -> Array:
    """The arrays joined along the third axis, after `atleast_3d`."""
    return manipulation.concat(map(_three_axes, arrays), 2)


def hsplit(x: ArrayLike, /, indices_or_sections: Any) -> Any:
    """`split` into groups of columns."""
    array = as_array("hsplit", x)
    return extras.split(array, indices_or_sections, min(array.ndim - 1, 1))


def vsplit(x: ArrayLike, /, indices_or_sections: Any) -> Any:
    """`split` into groups of rows."""
    return extras.split(x, indices_or_sections, 0)


def _depth(blocks: Any) -> int:
    if not isinstance(blocks, list):
        return 0
    depths = set(map(_depth, blocks))
    if len(depths) != 1:
        raise ShapeError("block: the lists must not be empty, and all arrays must lie at one depth in them.")
    return depths.pop() + 1


def block(arrays: Any, /) -> Array:
    """An array from nested lists of blocks. The innermost lists join along the last axis.

    >>> block([[creation.ones((1, 2)), 5]])
    Array([[1., 1., 5.]], dtype=float64)
    """

    def joined(blocks: Any, depth: int, rank: int) -> Array:
        if not depth:
            return creation.array(blocks, ndmin=rank)
        parts = [joined(each, depth - 1, rank) for each in blocks]
        rank = max(part.ndim for part in parts)
        return manipulation.concat([creation.array(part, ndmin=rank) for part in parts], -depth)

    return joined(arrays, _depth(arrays), _depth(arrays))


class _Joiner:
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
            return ranges.linspace(start, item.stop, int(abs(item.step)))
        return creation.arange(start, item.stop, 1 if item.step is None else item.step)

    def __getitem__(self, items: Any) -> Array:
        parts = promoted(self._name, *map(self._part, items if isinstance(items, tuple) else (items,)))
        if self._name == "r_":
            return manipulation.concat(extras.atleast_1d(Array(part)) for part in parts)
        return manipulation.concat((Array(x).reshape(-1, 1) if x.ndim < 2 else Array(x) for x in parts), -1)


r_, c_ = _Joiner("r_"), _Joiner("c_")


def vander(x: ArrayLike, /, N: int | None = None, increasing: bool = False) -> Array:
    """The matrix whose columns are the first `N` powers of the vector `x`: by default, highest first."""
    array = as_array("vander", x)
    if array.ndim != 1:
        raise ShapeError(f"vander: {describe(array)} is not a vector.")
    (count,) = as_shape("vander", array.size if N is None else N)
    factors = manipulation.broadcast_to(array[:, None], (array.size, max(count - 1, 0)))
    dtype = dtypes.promote(array.dtype, dtypes.INT64)
    powers = cumulative.cumulative_prod(factors, axis=1, dtype=dtype, include_initial=count > 0)
    return powers if increasing else creation.copy(fliplr(powers))


def apply_along_axis(
    func1d: Callable[..., ArrayLike], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any
) -> Array:
    """`func1d` of each line of `arr` along `axis`, in a Python loop. `fd.vmap` is much faster."""
    array = as_array("apply_along_axis", arr)
    axis = normalize_axis("apply_along_axis", axis, array.ndim)
    lines = manipulation.moveaxis(array, axis, -1)
    outer = lines.shape[:-1]
    if 0 in outer:
        raise ShapeError(f"apply_along_axis: {describe(array)} has no lines along axis {axis}.")
    results = manipulation.stack(
        creation.copy(func1d(lines[place], *args, **kwargs)) for place in np.ndindex(outer)
    )
    results = manipulation.reshape(results, outer + results.shape[1:])
    inner = range(len(outer), results.ndim)
    return manipulation.moveaxis(results, inner, range(axis, axis + len(inner)))
