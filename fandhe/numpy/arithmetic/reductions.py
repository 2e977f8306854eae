"""Reductions: sums, products, means, variances and extrema. float32 is accumulated in float64."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fandhe.core import dtypes, overrides
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.ownership import snapshot
from fandhe.core.spec import Shape, Value, describe
from fandhe.numpy import operands
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.memory_order import PERMUTABLE, is_permuted, with_numpy_order
from fandhe.numpy.operands import Axes, inexact_dtype, normalize_axes, total_dtype, value_of
from fandhe.numpy.ragged import reductions as ragged
from fandhe.numpy.ragged.elementwise import RAGGED
from fandhe.numpy.subscripts import assigned_value
from fandhe.numpy.ufuncs import named
from fandhe.primitives import layout, reduction
from fandhe.primitives.elementwise import add, convert, multiply
from fandhe.primitives.elementwise import where as where_p
from fandhe.primitives.reduction import ArgExtremum, Extremum

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "max", "mean", "min", "prod", "std", "sum", "var",
]  # fmt: skip


def _operand(operation: str, x: ArrayLike, axis: Axes) -> tuple[Value, Shape]:
    if type(x) is Array:
        value = x._value
    else:
        value = value_of(operation, x)
        if axis is not None and type(x) not in overrides.PLAIN and value.ndim > 1:
            overrides.refuse_labels(operation, x)
    axes = normalize_axes(operation, axis, len(value.shape))
    return value, axes if axis is None else tuple(sorted(axes))


def _result(out: Value, value: Value, axes: Shape, keepdims: bool) -> Array:
    return Array(layout.keep_axes(out, value.shape, axes) if keepdims else out)


def _masked(operation: str, value: Value, where: ArrayLike, neutral: Any) -> Value:
    """`value` with `neutral` in place of the elements that `where` leaves out."""
    if where is True:
        return value
    mask = value_of(operation, where)
    if mask.dtype.kind != "b":
        raise DTypeError(f"{operation}: where= must be boolean, not {describe(mask)}. Compare it with 0.")
    if layout.broadcast_shapes(operation, mask.shape, value.shape) != value.shape:
        raise ShapeError(f"{operation}: where= is {describe(mask)}, which does not fit {describe(value)}.")
    return where_p(mask, value, assigned_value(operation, neutral, value.dtype))


def _initial_value(operation: str, initial: ArrayLike, dtype: dtypes.DType) -> Value:
    start = assigned_value(operation, initial, dtype)
    if start.shape:
        raise ShapeError(f"{operation}: initial= must be one number, not {describe(start)}.")
    return start


def _summand(value: Value, dtype: dtypes.DType) -> Value:
    """`value` converted for a sum in `dtype`, unless the sum's own widening does the same."""
    return value if dtype == dtypes.accumulator(value.dtype) else convert(value, dtype)


def sum(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> Array:
    """The sum along `axis`: by default, of all elements. Those that `where` leaves out do not count.

    >>> import numpy as np
    >>> sum(np.float32([1e8, 1, -1e8]))
    Array(1., dtype=float32)
    """
    if type(a) in RAGGED:
        return ragged.total("sum", a, axis, dtype, keepdims, initial, where)
    value, axes = _operand("sum", a, axis)
    if type(a) in PERMUTABLE and value.ndim > len(axes) + 1 and is_permuted(a):
        result = sum(Array(value), axis, dtype, keepdims=keepdims, initial=initial, where=where)
        return with_numpy_order(result, np.sum, a, axis, keepdims=keepdims)  # type: ignore[no-any-return]
    if value.dtype.kind == "f" and dtype is None and initial is None and where is True:
        return _result(layout.sum_p(value, axes=axes, dtype=value.dtype), value, axes, keepdims)
    dtype = total_dtype("sum", value, dtype)
    terms = _summand(_masked("sum", value, where, 0), dtype)
    if initial is None:
        return _result(layout.sum_p(terms, axes=axes, dtype=dtype), value, axes, keepdims)
    wide = dtypes.accumulator(dtype)
    out = add(layout.sum_p(terms, axes=axes, dtype=wide), _initial_value("sum", initial, wide))
    return _result(convert(out, dtype), value, axes, keepdims)


def prod(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> Array:
    """The product along `axis`. Its derivatives are right where elements are zero.

    >>> prod([2, 3, 4])
    Array(24, dtype=int64)
    """
    if type(a) in RAGGED:
        return ragged.total("prod", a, axis, dtype, keepdims, initial, where)
    value, axes = _operand("prod", a, axis)
    dtype = total_dtype("prod", value, dtype)
    factors = convert(convert(_masked("prod", value, where, 1), dtype), operands.working_dtype(dtype))
    out = reduction.prod_p(factors, axes=axes)
    if initial is not None:
        out = multiply(out, _initial_value("prod", initial, out.dtype))
    return _result(convert(out, dtype), value, axes, keepdims)


def _wide_mean(operation: str, value: Value, axes: Shape, where: ArrayLike, correction: float = 0) -> Array:
    wide = dtypes.accumulator(inexact_dtype(value.dtype))
    terms = _summand(_masked(operation, value, where, 0), wide)
    total = Array(layout.sum_p(terms, axes=axes, dtype=wide))
    if where is True and not isinstance(correction, Array):
        return total / builtins.max(math.prod(value.shape[axis] for axis in axes) - correction, 0)
    count = sum(Array(layout.broadcast(value_of(operation, where), value.shape)), axes)
    return total / ew.maximum(count - correction, 0)


def _statistic_dtype(operation: str, value: Value, dtype: Any) -> dtypes.DType:
    return inexact_dtype(value.dtype) if dtype is None else total_dtype(operation, value, dtype)


def mean(
    a: ArrayLike, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, where: ArrayLike = True
) -> Array:
    """The mean along `axis`. It is NaN if there are no elements.

    >>> mean([[1, 2], [3, 4]], axis=0)
    Array([2., 3.], dtype=float64)
    """
    if type(a) in RAGGED:
        return ragged.mean(a, axis, dtype, keepdims, where)
    value, axes = _operand("mean", a, axis)
    out = convert(_wide_mean("mean", value, axes, where)._value, _statistic_dtype("mean", value, dtype))
    return _result(out, value, axes, keepdims)


def _define_variance(operation: str, root: bool, doc: str) -> Callable[..., Array]:
    def function(
        a: ArrayLike,
        axis: Axes = None,
        dtype: Any = None,
        *,
        correction: float = 0.0,
        ddof: float = 0,
        keepdims: bool = False,
        where: ArrayLike = True,
        mean: ArrayLike = None,
    ) -> Array:
        if correction and ddof:
            raise ArgumentError(f"{operation}: correction and ddof mean the same. Give one of them.")
        if type(a) in RAGGED:
            return ragged.variance(operation, a, axis, dtype, correction or ddof, keepdims, where, mean)
        value, axes = _operand(operation, a, axis)
        if mean is None:
            mean = _result(_wide_mean(operation, value, axes, where)._value, value, axes, True)
        centred = Array(value) - mean
        if centred.shape != value.shape:
            raise ShapeError(f"{operation}: mean must broadcast to {describe(value)}. Use keepdims=True.")
        squares = ew.real(centred) ** 2 + ew.imag(centred) ** 2 if centred.dtype.kind == "c" else centred**2
        out = _wide_mean(operation, squares._value, axes, where, correction or ddof)
        out = ew.sqrt(out) if root else out
        dtype = dtypes.real_dtype(_statistic_dtype(operation, value, dtype))
        return _result(convert(out._value, dtype), value, axes, keepdims)

    return named(function, operation, doc)


var = _define_variance(
    "var", False, "The variance along `axis`. Its divisor is the count less `correction` (or `ddof`)."
)
std = _define_variance("std", True, "The square root of `var`. Where it is 0, so is its gradient.")


def _extremum(
    primitive: Extremum, x: ArrayLike, axis: Axes, keepdims: bool, initial: ArrayLike, where: ArrayLike
) -> Array:
    if type(x) in RAGGED:
        return ragged.extremum(primitive, x, axis, keepdims, initial, where)
    name = primitive.name
    value, axes = _operand(name, x, axis)
    candidates = operands.ordered(name, value)
    if initial is None:
        if where is not True:
            raise ArgumentError(f"{name}: where= needs initial=, the result if no element is selected.")
        out = primitive(candidates, axes=axes)
    else:
        start = _initial_value(name, initial, candidates.dtype)
        out = layout.broadcast(snapshot(start), layout.reduced_shape(value.shape, axes))
        if value.size:
            out = primitive.combine(primitive(_masked(name, candidates, where, Array(start)), axes=axes), out)
    return _result(convert(out, value.dtype), value, axes, keepdims)


def max(
    a: ArrayLike,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> Array:
    """The largest element along `axis`, or NaN if there is one. Ties share the gradient equally."""
    return _extremum(reduction.max_p, a, axis, keepdims, initial, where)


def min(
    a: ArrayLike,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> Array:
    """The smallest element along `axis`, or NaN if there is one. Ties share the gradient equally."""
    return _extremum(reduction.min_p, a, axis, keepdims, initial, where)


amax, amin = max, min


def _arg_extremum(primitive: ArgExtremum, x: ArrayLike, axis: int | None, keepdims: bool) -> Array:
    if type(x) in RAGGED:
        return ragged.arg_extremum(primitive.name, x, axis, keepdims)
    value = operands.ordered(primitive.name, value_of(primitive.name, x))
    if axis is None:
        out = primitive(layout.reshape(value, (value.size,)), axis=0)
        return _result(out, value, tuple(range(value.ndim)), keepdims)
    axis = operands.normalize_axis(primitive.name, axis, value.ndim)
    return _result(primitive(value, axis=axis), value, (axis,), keepdims)


def argmax(a: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The first position of the largest element along `axis`, or in the flattened array."""
    return _arg_extremum(reduction.argmax_p, a, axis, keepdims)


def argmin(a: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The first position of the smallest element along `axis`, or in the flattened array."""
    return _arg_extremum(reduction.argmin_p, a, axis, keepdims)


def all(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False, where: ArrayLike = True) -> Array:
    """Whether every element along `axis` is nonzero."""
    if type(a) in RAGGED:
        return ragged.total("all", a, axis, bool, keepdims, None, where)
    value, axes = _operand("all", a, axis)
    truths = _masked("all", convert(value, dtypes.BOOL), where, True)
    return _result(reduction.prod_p(truths, axes=axes), value, axes, keepdims)


def any(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False, where: ArrayLike = True) -> Array:
    """Whether some element along `axis` is nonzero."""
    if type(a) in RAGGED:
        return ragged.total("any", a, axis, bool, keepdims, None, where)
    value, axes = _operand("any", a, axis)
    truths = _masked("any", convert(value, dtypes.BOOL), where, False)
    return _result(layout.sum_p(truths, axes=axes, dtype=dtypes.BOOL), value, axes, keepdims)
