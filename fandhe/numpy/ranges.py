"""Evenly spaced numbers, and arrays of positions."""

from __future__ import annotations

from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.spec import describe
from fandhe.numpy import creation, elementwise, manipulation, operands, selection
from fandhe.numpy.composing import composed, promoted_by_value
from fandhe.numpy.operands import as_array, as_integers, as_shape
from fandhe.numpy.subscripts import positions_of
from fandhe.primitives.elementwise import convert
from fandhe.primitives.indexing import check_range_p

__all__ = [
    "diag_indices",
    "geomspace",
    "indices",
    "ix_",
    "linspace",
    "logspace",
    "tril_indices",
    "triu_indices",
    "unravel_index",
]


def _ends(operation: str, start: ArrayLike, stop: ArrayLike, dtype: Any) -> tuple[Array, Array, Any]:
    """The ends in double precision, and the dtype of the result."""
    first, last = promoted_by_value(operation, start, stop)
    natural = operands.inexact_dtype(first.dtype)
    wide = dtypes.accumulator(natural)
    return Array(convert(first, wide)), Array(convert(last, wide)), natural if dtype is None else dtype


def _steps(num: int, first: Array, last: Array) -> Any:
    return np.arange(num).reshape(num, *(1,) * max(first.ndim, last.ndim))


@composed
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, and with `retstep` also their spacing.

    It is differentiable in both ends. If they are arrays, the values run along `axis`.

    >>> linspace(0, 1, 3)
    Array([0. , 0.5, 1. ], dtype=float64)
    """
    (num,) = as_shape("linspace", num)
    first, last, dtype = _ends("linspace", start, stop, dtype)
    count, intervals = _steps(num, first, last), num - 1 if endpoint else num
    step = (last - first) / max(intervals, 1)
    points = elementwise.where(
        count == 0, first, elementwise.where(count == intervals, last, first + count * step)
    )
    if dtypes.as_dtype("linspace", dtype).kind in "iu":
        points = elementwise.floor(points)
    points = creation.astype(manipulation.moveaxis(points, 0, axis), dtype, device=device)
    return (points, step if intervals > 0 else step * np.nan) if retstep else points


@composed
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    """`base ** linspace(start, stop, num)`.

    >>> logspace(0, 3, 4, base=2)
    Array([1., 2., 4., 8.], dtype=float64)
    """
    first, last, dtype = _ends("logspace", start, stop, dtype)
    first, last, base = manipulation.broadcast_arrays(first, last, base)
    return creation.astype(
        manipulation.moveaxis(base ** linspace(first, last, num, endpoint), 0, axis), dtype
    )


@composed
def geomspace(
    start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Array:
    """`num` values from `start` to `stop` with a constant ratio. The ends must be nonzero and of one sign."""
    first, last, dtype = _ends("geomspace", start, stop, dtype)
    direction = elementwise.sign(first)
    exponents = linspace(
        elementwise.log10(first / direction), elementwise.log10(last / direction), num, endpoint
    )
    count = _steps(num, first, last)
    points = elementwise.where(endpoint & (count == num - 1), last, direction * 10.0**exponents)
    return creation.astype(
        manipulation.moveaxis(elementwise.where(count == 0, first, points), 0, axis), dtype
    )


def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    """Every element's position along each axis of the shape `dimensions`: stacked, unless `sparse`."""
    shape, dtype = as_shape("indices", dimensions), dtypes.as_dtype("indices", dtype)
    return tuple(map(Array, np.indices(shape, dtype, True))) if sparse else Array(np.indices(shape, dtype))


def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    """The index of the main diagonal."""
    return tuple(map(Array, np.diag_indices(*as_shape("diag_indices", (n, ndim)))))


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The index of the elements on and below diagonal `k` of a matrix with `n` rows and `m` columns.

    >>> tril_indices(2)
    (Array([0, 1, 1], dtype=int64), Array([0, 0, 1], dtype=int64))
    """
    return tuple(map(Array, np.tril_indices(*as_integers("tril_indices", (n, k, n if m is None else m)))))


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The index of the elements on and above diagonal `k` of a matrix with `n` rows and `m` columns."""
    return tuple(map(Array, np.triu_indices(*as_integers("triu_indices", (n, k, n if m is None else m)))))


def ix_(*args: ArrayLike) -> tuple[Array, ...]:
    """The index that takes the positions, or the mask, `args[i]` along each axis `i`."""
    found = []
    for axis, given in enumerate(args):
        line = as_array("ix_", given)
        if line.ndim != 1:
            raise ShapeError(f"ix_: {describe(line)} is not a vector.")
        line = (
            positions_of("ix_", line)[0] if line.dtype.kind == "b" else selection.as_positions("ix_", given)
        )
        found.append(line[(None,) * axis + (slice(None),) + (None,) * (len(args) - axis - 1)])
    return tuple(found)


def unravel_index(indices: ArrayLike, shape: Any, order: str = "C") -> tuple[Array, ...]:
    """The index into an array of `shape` for positions in its flattening.

    >>> unravel_index(5, (2, 3))
    (Array(1, dtype=int64), Array(2, dtype=int64))
    """
    operands.check_choice("unravel_index", "order", order, ("C", "F"))
    sizes, step = as_shape("unravel_index", shape), -1 if order == "C" else 1
    flat = convert(selection.as_positions("unravel_index", indices)._value, dtypes.INT64)
    message = f"unravel_index: index {{}} is out of bounds for shape {sizes}"
    rest = Array(check_range_p(flat, low=0, high=int(np.prod(sizes)), error=ShapeError, message=message))
    found = []
    for size in sizes[::step]:
        found.append(rest % size)
        rest = rest // size
    return tuple(found[::step])
