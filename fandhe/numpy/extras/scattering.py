"""Writing by position along an axis."""

from __future__ import annotations

import math

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import INT64, DType
from fandhe.core.errors import DTypeError, ShapeError
from fandhe.core.spec import describe
from fandhe.numpy import creation
from fandhe.numpy import elementwise as ew
from fandhe.numpy.operands import (
    as_array,
    check_choice,
    normalize_axis,
    working_dtype,
)
from fandhe.numpy.subscripts import assigned_value
from fandhe.primitives import (
    layout,
)
from fandhe.primitives.elementwise import convert


def _neutral(reduce: str, dtype: DType) -> ArrayLike:
    if reduce not in ("max", "min"):
        return np.array(reduce == "prod", dtype)
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if reduce == "max" else np.iinfo(dtype).max
    return reduce == "min" if dtype.kind == "b" else -math.inf if reduce == "max" else math.inf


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
    Those take in the element that was there, if `include_self`. The mean of integers is rounded down.

    >>> scatter([1, 1, 1], [0, 0, 2], [5, 6, 7], reduce="sum")
    Array([12,  1,  8], dtype=int64)
    """
    check_choice("scatter", "reduce", reduce, (None, "sum", "prod", "mean", "max", "min"))
    array, positions = as_array("scatter", x), as_array("scatter", indices)
    axis = normalize_axis("scatter", axis, array.ndim)
    if positions.dtype.kind not in "iu":
        raise DTypeError(f"scatter: indices must be integers, not {describe(positions)}.")
    sizes = enumerate(zip(positions.shape, array.shape, strict=False))
    if positions.ndim != array.ndim or any(i != axis and n not in (1, size) for i, (n, size) in sizes):
        raise ShapeError(
            f"scatter: the indices {describe(positions)} must have the shape of {describe(array)}, or size 1, "
            f"on every axis but {axis}. To write to a part of the array, use x.at[index]."
        )
    index = tuple(positions if i == axis else Array(layout.iota(array.shape, i)) for i in range(array.ndim))
    if reduce is None:
        written: Array = array.at[index].set(updates)
        return written
    dtype = array.dtype
    new = Array(convert(assigned_value(updates, dtype), working_dtype(dtype)))
    start = Array(convert(array._value, new.dtype))
    if not include_self:
        start = start.at[index].set(_neutral(reduce, new.dtype))
    method = {"sum": "add", "mean": "add", "prod": "multiply"}.get(reduce, reduce)
    out = getattr(start.at[index], method)(new)
    if reduce == "mean":
        hits = creation.full(array.shape, int(include_self)).at[index].add(1)
        count = creation.astype(ew.maximum(hits, 1), out.dtype if dtypes.is_inexact(dtype) else INT64)
        out = out / count if dtypes.is_inexact(dtype) else out // count
    return Array(convert(out._value, dtype))
