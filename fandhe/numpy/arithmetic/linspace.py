"""Evenly spaced numbers, on a linear or a logarithmic scale."""

from __future__ import annotations

from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.numpy import operands
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arrays import creation, manipulation
from fandhe.numpy.error_names import names_its_errors
from fandhe.primitives.elementwise import convert

__all__ = ["geomspace", "linspace", "logspace"]


def _endpoints(operation: str, start: ArrayLike, stop: ArrayLike, dtype: Any) -> tuple[Array, Array, Any]:
    """The ends in double precision, and the dtype of the result."""
    first, last = operands.promoted_outside_ufunc(operation, start, stop)
    natural = operands.inexact_dtype(first.dtype)
    wide = dtypes.accumulator(natural)
    return Array(convert(first, wide)), Array(convert(last, wide)), natural if dtype is None else dtype


def _steps(num: int, first: Array, last: Array) -> Any:
    return np.arange(num).reshape(num, *(1,) * max(first.ndim, last.ndim))


@names_its_errors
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
    (num,) = operands.as_shape("linspace", num)
    first, last, dtype = _endpoints("linspace", start, stop, dtype)
    count, intervals = _steps(num, first, last), num - 1 if endpoint else num
    step = (last - first) / max(intervals, 1)
    points = ew.where(count == 0, first, ew.where(count == intervals, last, first + count * step))
    if dtypes.as_dtype("linspace", dtype).kind in "iu":
        points = ew.floor(points)
    points = creation.astype(manipulation.moveaxis(points, 0, axis), dtype, device=device)
    return (points, step if intervals > 0 else step * np.nan) if retstep else points


@names_its_errors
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
    first, last, dtype = _endpoints("logspace", start, stop, dtype)
    first, last, base = manipulation.broadcast_arrays(first, last, base)
    points = base ** linspace(first, last, num, endpoint)
    return creation.astype(manipulation.moveaxis(points, 0, axis), dtype)


@names_its_errors
def geomspace(
    start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Array:
    """`num` values from `start` to `stop` with a constant ratio. The ends must be nonzero and of one sign."""
    first, last, dtype = _endpoints("geomspace", start, stop, dtype)
    direction = ew.sign(first)
    exponents = linspace(ew.log10(first / direction), ew.log10(last / direction), num, endpoint)
    count = _steps(num, first, last)
    points = ew.where(endpoint & (count == num - 1), last, direction * 10.0**exponents)
    return creation.astype(manipulation.moveaxis(ew.where(count == 0, first, points), 0, axis), dtype)
