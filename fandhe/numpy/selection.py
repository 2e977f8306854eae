"""Functions that pick elements by position."""

from __future__ import annotations

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import DTypeError, ShapeError
from fandhe.core.spec import describe
from fandhe.numpy import manipulation
from fandhe.numpy.operands import as_array, normalize_axis, owned
from fandhe.numpy.subscripts import getitem
from fandhe.primitives import layout

__all__ = ["take", "take_along_axis"]


def _positions(operation: str, indices: ArrayLike) -> Array:
    array = as_array(operation, indices)
    if array.dtype.kind not in "iu":
        raise DTypeError(f"{operation}: indices must be integers, not {describe(array)}.")
    return array


def take(x: ArrayLike, indices: ArrayLike, /, axis: int | None = None) -> Array:
    """The elements at `indices` along `axis`, or in the flattened array."""
    array = manipulation.reshape(x, -1) if axis is None else as_array("take", x)
    axis = normalize_axis("take", axis or 0, array.ndim)
    return owned(getitem(array, (*[slice(None)] * axis, _positions("take", indices)))._value)


def take_along_axis(x: ArrayLike, indices: ArrayLike, /, axis: int | None = -1) -> Array:
    """For each line along `axis`, the elements at that line's `indices`."""
    array = manipulation.reshape(x, -1) if axis is None else as_array("take_along_axis", x)
    positions = _positions("take_along_axis", indices)
    axis = normalize_axis("take_along_axis", axis or 0, array.ndim)
    if positions.ndim != array.ndim:
        raise ShapeError(
            f"take_along_axis: {describe(array)} and its indices {describe(positions)} must have the same "
            "number of axes. Add one with indices[..., None]."
        )
    lines = [positions if i == axis else Array(layout.iota(array.shape, i)) for i in range(array.ndim)]
    return getitem(array, tuple(lines))
