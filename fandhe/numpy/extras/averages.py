"""Weighted means, sums that skip NaN, and covariances."""

from __future__ import annotations

import math
from typing import Any

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import FLOAT64
from fandhe.core.errors import ShapeError
from fandhe.core.spec import describe
from fandhe.numpy import creation, manipulation, products, reductions
from fandhe.numpy import elementwise as ew
from fandhe.numpy.operands import (
    Axes,
    as_array,
    inexact_dtype,
    normalize_axes,
    ordered,
    value_of,
    working_dtype,
)
from fandhe.primitives.checks import require
from fandhe.primitives.elementwise import convert


def _laid_along(weights: Array, x: Array, axis: Axes) -> Array:
    """Weights for each element of `x`, from those or from ones for the axes `axis`, in that order."""
    if weights.shape == x.shape:
        return weights
    axes = normalize_axes("average", axis, x.ndim)
    if axis is None or weights.shape != tuple(x.shape[i] for i in axes):
        raise ShapeError(
            f"average: the weights {describe(weights)} must have the shape of {describe(x)}, or of the axes "
            "given in axis=."
        )
    padded = manipulation.expand_dims(weights, range(len(axes), x.ndim))
    return manipulation.moveaxis(padded, range(len(axes)), axes)


def average(
    a: ArrayLike,
    axis: Axes = None,
    weights: ArrayLike = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """The weighted mean along `axis`, and with `returned` also the sum of the weights.

    >>> average([1, 4], weights=[2, 1])
    Array(2., dtype=float64)
    """
    x = as_array("average", a)
    total: ArrayLike = math.prod(x.shape[i] for i in normalize_axes("average", axis, x.ndim))
    if weights is None:
        out = reductions.mean(x, axis, keepdims=keepdims)
    else:
        shares = _laid_along(as_array("average", weights), x, axis)
        dtype = dtypes.promote(inexact_dtype(x.dtype), shares.dtype)
        shares = creation.astype(shares, working_dtype(dtype), copy=False)
        total = reductions.sum(shares, axis, keepdims=keepdims)
        require("average", (total != 0)._value, "the weights sum to zero.", ZeroDivisionError)
        out = Array(convert((reductions.sum(x * shares, axis, keepdims=keepdims) / total)._value, dtype))
    return (out, creation.full(out.shape, total, out.dtype)) if returned else out


def _without_nan(x: Array) -> Array:
    return ew.where(ew.isnan(x), 0, x) if dtypes.is_inexact(x.dtype) else x


def nansum(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> Array:
    """The sum along `axis` of the elements that are not NaN."""
    numbers = _without_nan(as_array("nansum", a))
    return reductions.sum(numbers, axis, dtype, keepdims=keepdims, initial=initial, where=where)


def nanmean(
    a: ArrayLike, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, where: ArrayLike = True
) -> Array:
    """The mean along `axis` of the elements that are not NaN, or NaN if there are none."""
    x = as_array("nanmean", a)
    total = nansum(x, axis, dtypes.accumulator(inexact_dtype(x.dtype)), keepdims=keepdims, where=where)
    mean = total / reductions.sum(~ew.isnan(x), axis, keepdims=keepdims, where=where)
    return Array(
        convert(mean._value, inexact_dtype(x.dtype) if dtype is None else dtypes.as_dtype("nanmean", dtype))
    )


def _variables(x: ArrayLike, rowvar: bool) -> Array:
    array = as_array("cov", x)
    if array.ndim > 2:
        raise ShapeError(f"cov: {describe(array)} has more than two axes. Use fd.vmap for a batch.")
    if array.ndim < 2:
        return manipulation.reshape(array, (1, array.size))
    return array if rowvar else manipulation.permute_dims(array)


def _observation_weights(name: str, given: ArrayLike, data: Array) -> Array:
    weights = Array(convert(ordered("cov", value_of("cov", given)), dtypes.real_dtype(data.dtype)))
    if weights.shape != data.shape[1:]:
        raise ShapeError(
            f"cov: {name}, {describe(weights)}, must be a vector of {data.shape[1]}, one per observation."
        )
    require("cov", (~(weights < 0))._value, f"{name} must not be negative.")
    if name == "fweights":
        require("cov", (weights == ew.round(weights))._value, "fweights must be whole numbers. Use aweights.")
    return weights


def cov(
    m: ArrayLike,
    y: ArrayLike = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike = None,
    aweights: ArrayLike = None,
    *,
    dtype: Any = None,
) -> Array:
    """The covariances of the rows of `m` and `y`, or without `rowvar` the columns: float64 by default."""
    data = manipulation.concat([_variables(x, rowvar) for x in ((m,) if y is None else (m, y))])
    dtype = dtypes.promote(data.dtype, FLOAT64) if dtype is None else dtypes.as_dtype("cov", dtype)
    data = creation.astype(data, working_dtype(inexact_dtype(dtype)), copy=False)
    lost = int(not bias) if ddof is None else ddof
    frequency, reliability = (
        creation.ones(data.shape[1], dtypes.real_dtype(data.dtype))
        if given is None
        else _observation_weights(name, given, data)
        for name, given in (("fweights", fweights), ("aweights", aweights))
    )
    weights = frequency * reliability
    total = reductions.sum(weights)
    centred = data - reductions.sum(data * weights, 1, keepdims=True) / total
    freedom = ew.clip(total - lost * reductions.sum(weights * reliability) / total, 0)
    out = products.matmul(centred, ew.conj(centred * weights).mT) / freedom
    return Array(convert(manipulation.squeeze(out)._value, dtype))
