"""`scatter`: writing by position along an axis."""

from __future__ import annotations

import numpy as np

from fandhe.control.fused_scatter import scatter_product_p
from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.spec import Value, describe
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arrays import creation
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.indexing import selection
from fandhe.numpy.indexing.index_modes import identity_element
from fandhe.numpy.operands import as_array, check_choice, normalize_axis, ordered, owned, working_dtype
from fandhe.numpy.subscripts import assigned_value, broadcast_for_assignment
from fandhe.primitives import indexing, layout
from fandhe.primitives.elementwise import convert

__all__ = ["scatter"]


def scatter_reduce(reduce: str, x: Value, rows: Value, places: Value) -> Value:
    """`x`, with each of `rows` combined into the row at its entry of `places`, which are in range."""
    if not rows.size:
        return x
    if reduce in ("max", "min"):
        return indexing.scatter_extremum_p(ordered("scatter", x), rows, places, largest=reduce == "max")
    if reduce == "prod":
        return (scatter_product_p.expand if x.dtype.kind in "bc" else scatter_product_p)(x, rows, places)[0]
    return indexing.scatter_p(x, rows, places, add=True, unique=False)


def _scatter_vectors(reduce: str, include_self: bool, x: Array, updates: Array, places: Array) -> Array:
    if not include_self:
        x = x.at[places].set(identity_element(reduce, x.dtype))
    total = Array(scatter_reduce(reduce, x._value, updates._value, places._value))
    if reduce != "mean":
        return total
    count = ew.maximum(creation.full(x.shape, int(include_self)).at[places].add(1), 1)
    return total / creation.astype(count, x.dtype) if dtypes.is_inexact(x.dtype) else total // count


@names_its_errors
def scatter(
    x: ArrayLike,
    indices: ArrayLike,
    updates: ArrayLike,
    axis: int = 0,
    reduce: str | None = None,
    include_self: bool = True,
) -> Array:
    """A copy of `x` with `updates` at the places that `take_along_axis(x, indices, axis)` reads.

    Of several updates to one place the last wins, unless `reduce` is "sum", "prod", "mean", "max" or "min".
    With `include_self`, those include the original element. The mean of integers is rounded down.

    >>> scatter([1, 1, 1], [0, 0, 2], [5, 6, 7], reduce="sum")
    Array([12,  1,  8], dtype=int64)
    """
    check_choice("scatter", "reduce", reduce, (None, "sum", "prod", "mean", "max", "min"))
    array, positions = as_array("scatter", x), selection.as_indices("scatter", indices)
    axis = normalize_axis("scatter", axis, array.ndim)
    sizes = enumerate(zip(positions.shape, array.shape, strict=False))
    if positions.ndim != array.ndim or any(i != axis and n not in (1, size) for i, (n, size) in sizes):
        raise ShapeError(
            f"scatter: the indices {describe(positions)} must have the size of {describe(array)}, or 1, "
            f"on every axis but {axis}. To write to a part of the array, use x.at[index]."
        )
    index = selection.along_axis_index("scatter", array, positions, axis)
    values = Array(assigned_value("scatter", updates, array.dtype))
    if reduce is None:
        written: Array = array.at[index].set(values)
        return written
    places = Array(np.arange(array.size, dtype=np.int64).reshape(array.shape))[index]
    dtype = working_dtype(array.dtype)
    new = broadcast_for_assignment(convert(values._value, dtype), places.shape)
    parts = convert(array._value, dtype), new, places._value
    out = _scatter_vectors(reduce, include_self, *(Array(layout.reshape(v, (v.size,))) for v in parts))
    return owned(convert(layout.reshape(out._value, array.shape), array.dtype))
