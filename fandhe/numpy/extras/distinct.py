"""Distinct elements. The shapes depend on the data, so these are not compiled or batched."""

from __future__ import annotations

from typing import Any

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.spec import Value
from fandhe.core.trace import concrete
from fandhe.numpy import selection
from fandhe.numpy.operands import (
    along_axis,
    as_array,
    working_dtype,
)
from fandhe.numpy.placement import found_in
from fandhe.primitives.elementwise import convert


def _known(operation: str, value: Value) -> Value:
    known = concrete(value, f"{operation}, whose shape varies,", piecewise_constant=True)
    return convert(known, working_dtype(known.dtype))


def _results(value: Value, axis: int, first: Value, *optional: tuple[bool, Value]) -> Any:
    values = selection.take(Array(value), Array(first), axis=axis)
    extra = [found_in(values, part) for wanted, part in optional if wanted]
    return (values, *extra) if extra else values


def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct elements, or slices along `axis`, always sorted. Each has the derivative of its first.

    The flags add their first positions, the indices that rebuild `ar`, and their counts, in a tuple.
    """
    array = as_array("unique", ar)
    value, along = along_axis("unique", array, axis)
    _, first, inverse, counts = np.unique(
        _known("unique", value), True, True, True, None if axis is None else along, equal_nan=equal_nan
    )
    inverse = inverse.reshape(array.shape if axis is None else -1)
    return _results(
        value, along, first, (return_index, first), (return_inverse, inverse), (return_counts, counts)
    )


def unique_consecutive(
    x: ArrayLike, return_inverse: bool = False, return_counts: bool = False, axis: int | None = None
) -> Any:
    """The first of each run of equal elements, or slices along `axis`.

    The flags add the number of each element's run, and the length of each run, in a tuple.

    >>> unique_consecutive([1, 1, 2, 1])
    Array([1, 2, 1], dtype=int64)
    """
    array = as_array("unique_consecutive", x)
    value, along = along_axis("unique_consecutive", array, axis)
    slices = np.moveaxis(_known("unique_consecutive", value), along, 0)
    starts = np.ones(len(slices), bool)
    starts[1:] = (slices[1:] != slices[:-1]).any(tuple(range(1, slices.ndim)))
    first = np.flatnonzero(starts)
    inverse = (np.cumsum(starts) - 1).reshape(array.shape if axis is None else -1)
    return _results(
        value, along, first, (return_inverse, inverse), (return_counts, np.diff(first, append=len(slices)))
    )
