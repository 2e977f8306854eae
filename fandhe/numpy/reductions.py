"""Sums, means, extrema and their kin. float32 is accumulated in float64."""

from __future__ import annotations

import builtins
import math
from typing import Any

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import DType
from fandhe.core.errors import ArgumentError
from fandhe.core.spec import Shape, Value
from fandhe.numpy import elementwise
from fandhe.numpy.operands import (
    Axes,
    inexact_dtype,
    normalize_axes,
    normalize_axis,
    ordered,
    total_dtype,
    value_of,
    working_dtype,
)
from fandhe.primitives import layout, reduction
from fandhe.primitives.elementwise import convert

__all__ = [
    "all",
    "any",
    "argmax",
    "argmin",
    "max",
    "mean",
    "min",
    "prod",
    "std",
    "sum",
    "var",
]


def _operand(operation: str, x: ArrayLike, axis: Axes) -> tuple[Value, Shape]:
    value = value_of(operation, x)
    return value, tuple(sorted(normalize_axes(operation, axis, value.ndim)))


def _result(out: Value, value: Value, axes: Shape, keepdims: bool) -> Array:
    return Array(reduction.keep_axes(out, value.shape, axes) if keepdims else out)


def _summand(value: Value, dtype: DType) -> Value:
    """`value` converted for a sum in `dtype`, unless the sum's own widening does the same."""
    return value if dtype == dtypes.accumulator(value.dtype) else convert(value, dtype)


def sum(x: ArrayLike, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """The sum along `axis`: by default, of all elements.

    >>> sum(np.float32([1e8, 1, -1e8]))
    Array(1., dtype=float32)
    """
    value, axes = _operand("sum", x, axis)
    dtype = total_dtype("sum", value, dtype)
    return _result(reduction.sum_p(_summand(value, dtype), axes=axes, dtype=dtype), value, axes, keepdims)


def prod(x: ArrayLike, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """The product along `axis`. Its derivatives are right where elements are zero."""
    value, axes = _operand("prod", x, axis)
    dtype = total_dtype("prod", value, dtype)
    out = reduction.prod_p(convert(convert(value, dtype), working_dtype(dtype)), axes=axes)
    return _result(convert(out, dtype), value, axes, keepdims)


def _wide_mean(value: Value, axes: Shape, correction: float = 0) -> Array:
    wide = dtypes.accumulator(inexact_dtype(value.dtype))
    count = builtins.max(math.prod(value.shape[axis] for axis in axes) - correction, 0)
    return Array(reduction.sum_p(_summand(value, wide), axes=axes, dtype=wide)) / count


def _statistic_dtype(operation: str, value: Value, dtype: Any) -> DType:
    return inexact_dtype(value.dtype) if dtype is None else dtypes.as_dtype(operation, dtype)


def mean(x: ArrayLike, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """The mean along `axis`. It is NaN if there are no elements."""
    value, axes = _operand("mean", x, axis)
    out = convert(_wide_mean(value, axes)._value, _statistic_dtype("mean", value, dtype))
    return _result(out, value, axes, keepdims)


def _spread(
    operation: str, x: ArrayLike, axis: Axes, dtype: Any, correction: float, ddof: float, keepdims: bool
) -> Array:
    if correction and ddof:
        raise ArgumentError(f"{operation}: correction and ddof mean the same. Give one of them.")
    value, axes = _operand(operation, x, axis)
    centred = Array(value) - _result(_wide_mean(value, axes)._value, value, axes, True)
    if value.dtype.kind == "c":
        squares = elementwise.real(centred) ** 2 + elementwise.imag(centred) ** 2
    else:
        squares = centred**2
    out = _wide_mean(squares._value, axes, correction or ddof)
    out = elementwise.sqrt(out) if operation == "std" else out
    dtype = dtypes.real_dtype(_statistic_dtype(operation, value, dtype))
    return _result(convert(out._value, dtype), value, axes, keepdims)


def var(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    correction: float = 0.0,
    ddof: float = 0,
    keepdims: bool = False,
) -> Array:
    """The variance along `axis`, with the number of elements less `correction` (or `ddof`) as divisor."""
    return _spread("var", x, axis, dtype, correction, ddof, keepdims)


def std(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    correction: float = 0.0,
    ddof: float = 0,
    keepdims: bool = False,
) -> Array:
    """The square root of `var`. Where it is 0, so is its gradient."""
    return _spread("std", x, axis, dtype, correction, ddof, keepdims)


def _extremum(primitive: reduction.Extremum, x: ArrayLike, axis: Axes, keepdims: bool) -> Array:
    value, axes = _operand(primitive.name, x, axis)
    out = primitive(ordered(primitive.name, value), axes=axes)
    return _result(convert(out, value.dtype), value, axes, keepdims)


def max(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The largest element along `axis`, or NaN if there is one. Ties share the gradient equally."""
    return _extremum(reduction.max_p, x, axis, keepdims)


def min(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The smallest element along `axis`, or NaN if there is one. Ties share the gradient equally."""
    return _extremum(reduction.min_p, x, axis, keepdims)


def _position(primitive: reduction.ArgExtremum, x: ArrayLike, axis: int | None, keepdims: bool) -> Array:
    value = ordered(primitive.name, value_of(primitive.name, x))
    if axis is None:
        out = primitive(layout.reshape(value, (value.size,)), axis=0)
        return _result(out, value, tuple(range(value.ndim)), keepdims)
    axis = normalize_axis(primitive.name, axis, value.ndim)
    return _result(primitive(value, axis=axis), value, (axis,), keepdims)


def argmax(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The first position of the largest element along `axis`, or in the flattened array."""
    return _position(reduction.argmax_p, x, axis, keepdims)


def argmin(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The first position of the smallest element along `axis`, or in the flattened array."""
    return _position(reduction.argmin_p, x, axis, keepdims)


def all(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Whether every element along `axis` is nonzero."""
    value, axes = _operand("all", x, axis)
    return _result(reduction.prod_p(convert(value, dtypes.BOOL), axes=axes), value, axes, keepdims)


def any(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Whether some element along `axis` is nonzero."""
    value, axes = _operand("any", x, axis)
    out = reduction.sum_p(convert(value, dtypes.BOOL), axes=axes, dtype=dtypes.BOOL)
    return _result(out, value, axes, keepdims)
