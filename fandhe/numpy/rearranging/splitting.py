"""Splitting arrays: `split`, `unstack` and `apply_along_axis`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import describe
from fandhe.numpy.arrays import creation, manipulation
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.operands import as_array, as_integers, normalize_axis
from fandhe.numpy.rearranging import joining

__all__ = ["apply_along_axis", "array_split", "dsplit", "hsplit", "split", "unstack", "vsplit"]


def _split(operation: str, x: ArrayLike, sections: Any, axis: int) -> list[Array]:
    array = as_array(operation, x)
    axis = normalize_axis(operation, axis, array.ndim)
    size, cuts = array.shape[axis], as_integers(operation, sections)
    if not isinstance(sections, Sequence) and not getattr(sections, "shape", None):
        (count,) = cuts
        if count <= 0:
            raise ArgumentError(f"{operation}: the number of pieces must be positive, not {count}.")
        if size % count and operation == "split":
            raise ShapeError(
                f"split: axis {axis} of {describe(array)} does not divide into {count} equal pieces. "
                "Use xp.array_split."
            )
        cuts = tuple(i * (size // count) + min(i, size % count) for i in range(1, count))
    return [array[(*[slice(None)] * axis, slice(*ends))] for ends in itertools.pairwise((0, *cuts, size))]


def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Views of `ary` along `axis`: a number of equal pieces, or the pieces between the given positions.

    >>> [piece.tolist() for piece in split([1, 2, 3, 4], [1, 3])]
    [[1], [2, 3], [4]]
    """
    return _split("split", ary, indices_or_sections, axis)


def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """`split`, but if the pieces cannot be equal, the first are longer by one.

    >>> [piece.tolist() for piece in array_split([1, 2, 3], 2)]
    [[1, 2], [3]]
    """
    return _split("array_split", ary, indices_or_sections, axis)


@names_its_errors
def hsplit(ary: ArrayLike, indices_or_sections: Any) -> Any:
    """`split` into groups of columns."""
    array = as_array("hsplit", ary)
    return split(array, indices_or_sections, int(array.ndim > 1))


@names_its_errors
def vsplit(ary: ArrayLike, indices_or_sections: Any) -> Any:
    """`split` into groups of rows."""
    array = as_array("vsplit", ary)
    if array.ndim < 2:
        raise ShapeError(f"vsplit: {describe(array)} has no rows. Use xp.split for a vector.")
    return split(array, indices_or_sections, 0)


@names_its_errors
def dsplit(ary: ArrayLike, indices_or_sections: Any) -> Any:
    """`split` along the third axis."""
    return split(ary, indices_or_sections, 2)


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The slices of `x` along `axis`.

    >>> unstack([[1, 2], [3, 4]], axis=1)
    (Array([1, 3], dtype=int64), Array([2, 4], dtype=int64))
    """
    array = as_array("unstack", x)
    return tuple(manipulation.moveaxis(array, normalize_axis("unstack", axis, array.ndim), 0))


def apply_along_axis(
    func1d: Callable[..., ArrayLike], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any
) -> Array:
    """`func1d` of each line of `arr` along `axis`, in a Python loop. `fd.vmap` is much faster.

    >>> apply_along_axis(lambda line: line[0] - line[1], 0, [[5, 7], [1, 2]])
    Array([4, 5], dtype=int64)
    """
    array = as_array("apply_along_axis", arr)
    axis = normalize_axis("apply_along_axis", axis, array.ndim)
    lines = manipulation.moveaxis(array, axis, -1)
    outer = lines.shape[:-1]
    if 0 in outer:
        raise ShapeError(f"apply_along_axis: {describe(array)} has no lines along axis {axis}.")
    each = (creation.copy(func1d(lines[place], *args, **kwargs)) for place in np.ndindex(outer))
    results = joining.stack(each)
    results = manipulation.reshape(results, outer + results.shape[1:])
    inner = range(len(outer), results.ndim)
    return manipulation.moveaxis(results, inner, range(axis, axis + len(inner)))
