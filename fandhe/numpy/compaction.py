"""Selects by a mask, for the functions whose shape depends on values.

With `size=` the shape is fixed, so the function can be compiled and batched. As in JAX, a longer result is
cut, and a shorter one is padded with `fill_value`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import BOOL, INT64
from fandhe.core.errors import ShapeError, TracerConversionError
from fandhe.core.placement import placed_like
from fandhe.core.spec import Value
from fandhe.core.trace import concrete
from fandhe.numpy.index_items import is_unknown
from fandhe.numpy.operands import as_array, as_shape, owned, value_of
from fandhe.numpy.ragged.masks import nonzero
from fandhe.numpy.subscripts import assigned_value, broadcast_for_assignment
from fandhe.primitives import indexing, layout
from fandhe.primitives.cumulative import cumsum_p
from fandhe.primitives.elementwise import constant, convert, where


def known_elements(value: Value) -> Value | None:
    """The elements, for a choice of shape or dtype. None if they are compiled or batched."""
    try:
        return concrete(value, "This choice", piecewise_constant=True)
    except TracerConversionError:
        return None


def is_known_true(condition: Array) -> bool:
    """Whether `condition` holds everywhere. False if it is compiled or batched."""
    known = known_elements(condition._value)
    return known is not None and bool(known.all())


def shaping_elements(operation: str, value: Value) -> Value:
    """The elements that set the shape of a result. Raises if they are compiled or batched."""
    return concrete(value, f"{operation} without size=, whose shape varies,", piecewise_constant=True)


class Selection(NamedTuple):
    """The `positions` of the true elements of a mask. Those that are not `valid` are padding, and are 0."""

    operation: str
    positions: Array
    valid: Value | None

    def padded(self, x: Array, fill_value: ArrayLike = None) -> Array:
        """`x`, which has a row for each position, with `fill_value`, by default 0, in the padding."""
        if self.valid is None:
            return x
        fill = assigned_value(self.operation, 0 if fill_value is None else fill_value, x.dtype)
        valid = layout.reshape(self.valid, (len(x), *[1] * (x.ndim - 1)))
        return owned(where(valid, x._value, broadcast_for_assignment(fill, x.shape)))

    def take(self, x: Array, fill_value: ArrayLike = None) -> Array:
        """The selected rows of `x`."""
        if not len(x):
            x = Array(layout.full((1, *x.shape[1:]), 0, x.dtype))
        return self.padded(x[self.positions], fill_value)

    def take_sorted(self, x: Array, fill_value: ArrayLike = None) -> Array:
        """`take`, but by default the padding repeats the first row, as in JAX's set functions."""
        rows = self.take(x, fill_value)
        return self.padded(rows, rows[0]) if fill_value is None and len(rows) else rows


def select_true(operation: str, mask: ArrayLike, size: int | None) -> Selection:
    """The nonzero elements of the flattened `mask`: all of them, or the first `size`."""
    value = value_of(operation, mask)
    flat = layout.reshape(convert(value, BOOL), (value.size,))
    if size is None:
        found = np.flatnonzero(shaping_elements(operation, flat))
        return Selection(operation, placed_like(Array(value), found), None)
    (size,) = as_shape(operation, [size])
    if not flat.size:
        flat = np.zeros(1, bool)
    counts = cumsum_p(convert(flat, INT64), axis=0)
    # The elements that are not wanted go to a spare slot at the end.
    slots = where(flat & (counts <= size), counts - 1, constant(size, counts))
    blank = layout.full((size + 1,), 0, INT64)
    positions = indexing.scatter_p(blank, layout.iota(flat.shape, 0), slots, add=True, unique=False)
    valid = Array(counts)[-1] > np.arange(size)
    return Selection(operation, Array(indexing.cut(positions, 0, range(size))), valid._value)


def nonzero_positions(
    operation: str, x: ArrayLike, size: int | None, fill_value: ArrayLike
) -> tuple[Array, ...]:
    """For each axis, the positions of the nonzero elements. `fill_value` may be a tuple with one for each."""
    array = as_array(operation, x)
    if not array.ndim:
        raise ShapeError(f"{operation}: a 0-d array has no positions. Use xp.atleast_1d first.")
    if size is None:
        if is_unknown(array._value):
            return nonzero(array)
        mask = shaping_elements(operation, convert(array._value, BOOL))
        return tuple(placed_like(array, each) for each in np.nonzero(mask))
    fills = fill_value if isinstance(fill_value, tuple) else (fill_value,) * array.ndim
    if len(fills) != array.ndim:
        raise ShapeError(f"{operation}: fill_value has {len(fills)} items for {array.ndim} axes.")
    chosen = select_true(operation, array, size)
    rest, found = chosen.positions, []
    for length, fill in zip(array.shape[::-1], fills[::-1], strict=True):
        found.append(chosen.padded(rest % max(length, 1), fill))
        rest = rest // max(length, 1)
    return tuple(found[::-1])
