"""Joining, splitting and turning arrays."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, AxisError, ShapeError
from fandhe.core.spec import describe
from fandhe.numpy import creation, manipulation
from fandhe.numpy.operands import (
    as_array,
    as_integers,
    normalize_axes,
    normalize_axis,
)


def _at_least(operation: str, x: ArrayLike, rank: int) -> Array:
    array = as_array(operation, x)
    return array if array.ndim >= rank else manipulation.expand_dims(array, range(rank - array.ndim))


def atleast_1d(*arys: ArrayLike) -> Any:
    """Each argument with at least one axis: an array if there is one argument, or else a tuple."""
    found = tuple(_at_least("atleast_1d", x, 1) for x in arys)
    return found[0] if len(found) == 1 else found


def atleast_2d(*arys: ArrayLike) -> Any:
    """Each argument with at least two axes: an array if there is one argument, or else a tuple."""
    found = tuple(_at_least("atleast_2d", x, 2) for x in arys)
    return found[0] if len(found) == 1 else found


def _joined(parts: list[Array], axis: int, dtype: Any) -> Array:
    return manipulation.concat(parts if dtype is None else [creation.astype(x, dtype) for x in parts], axis)


def hstack(tup: Iterable[ArrayLike], *, dtype: Any = None) -> Array:
    """The arrays joined along their second axis, or if they are vectors, end to end."""
    parts = [_at_least("hstack", x, 1) for x in tup]
    return _joined(parts, 1 if parts and parts[0].ndim > 1 else 0, dtype)


def vstack(tup: Iterable[ArrayLike], *, dtype: Any = None) -> Array:
    """The arrays joined along their first axis. A vector counts as a row."""
    return _joined([_at_least("vstack", x, 2) for x in tup], 0, dtype)


def column_stack(tup: Iterable[ArrayLike]) -> Array:
    """The arrays joined along their second axis. A vector counts as a column."""
    parts = [_at_least("column_stack", x, 1) for x in tup]
    return manipulation.concat([x if x.ndim > 1 else x[:, None] for x in parts], 1)


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    """`values` joined to the end of `arr` along `axis`, or with both flattened."""
    return manipulation.concat([as_array("append", arr), as_array("append", values)], axis)


def _pieces(operation: str, x: ArrayLike, sections: Any, axis: int) -> list[Array]:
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
    """Views of `ary` along `axis`: a number of equal pieces, or the pieces between the given positions."""
    return _pieces("split", ary, indices_or_sections, axis)


def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """`split`, but if the pieces cannot be equal, the first are longer by one.

    >>> [piece.tolist() for piece in array_split([1, 2, 3], 2)]
    [[1, 2], [3]]
    """
    return _pieces("array_split", ary, indices_or_sections, axis)


def rot90(m: ArrayLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> Array:
    """A view of `m` turned `k` quarters, from the first of `axes` towards the second."""
    array = as_array("rot90", m)
    plane = normalize_axes("rot90", axes, array.ndim)
    if len(plane) != 2:
        raise AxisError(f"rot90: axes must be a pair, not {axes}.")
    turns = as_integers("rot90", k)[0] % 4
    flipped = manipulation.flip(array, ((), plane[1], plane, plane[0])[turns])
    return manipulation.swapaxes(flipped, *plane) if turns % 2 else flipped
