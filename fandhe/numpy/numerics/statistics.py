"""Weighted means, ranges, covariances and correlations. `reductions` has `mean`, `var` and `std`."""

from __future__ import annotations

import math
from typing import Any

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.spec import describe
from fandhe.numpy import operands
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arithmetic import matmul, reductions
from fandhe.numpy.arrays import creation, manipulation
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.indexing import diagonals
from fandhe.numpy.operands import Axes, as_array, inexact_dtype, normalize_axes
from fandhe.numpy.ragged.elementwise import any_ragged
from fandhe.numpy.rearranging import joining
from fandhe.primitives.checks import require
from fandhe.primitives.elementwise import convert

__all__ = ["average", "corrcoef", "cov", "minmax", "ptp"]


def align_weights(weights: Array, x: Array, axis: Axes) -> Array:
    """`weights`, which have the shape of `x` or of its axes `axis`, shaped to broadcast with `x`."""
    if weights.ndim == x.ndim if any_ragged(weights, x) else weights.shape == x.shape:
        return weights
    axes = normalize_axes("average", axis, x.ndim)
    if axis is None or not (any_ragged(weights, x) or weights.shape == tuple(x.shape[i] for i in axes)):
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
        aligned = align_weights(as_array("average", weights), x, axis)
        dtype = dtypes.promote(inexact_dtype(x.dtype), aligned.dtype)
        aligned = creation.astype(aligned, operands.working_dtype(dtype), copy=False)
        total = reductions.sum(aligned, axis, keepdims=keepdims)
        require("average", (total != 0)._value, "the weights sum to zero.", ZeroDivisionError)
        out = creation.astype(reductions.sum(x * aligned, axis, keepdims=keepdims) / total, dtype, copy=False)
    return (out, creation.full(out.shape, total, out.dtype)) if returned else out


@names_its_errors
def ptp(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The largest element minus the smallest, along `axis`.

    >>> ptp([3, 9, 4])
    Array(6, dtype=int64)
    """
    return reductions.max(a, axis, keepdims=keepdims) - reductions.min(a, axis, keepdims=keepdims)


def minmax(
    a: ArrayLike, axis: Axes = None, *, keepdims: bool = False, initial: Any = None, where: ArrayLike = True
) -> tuple[Array, Array]:
    """The smallest element and the largest, along `axis`. `initial` may be a pair, with one for each.

    >>> minmax([3, 9, 4])
    (Array(3, dtype=int64), Array(9, dtype=int64))
    """
    low, high = initial if isinstance(initial, tuple) else (initial, initial)
    return (
        reductions.min(a, axis, keepdims=keepdims, initial=low, where=where),
        reductions.max(a, axis, keepdims=keepdims, initial=high, where=where),
    )


def _variables(x: ArrayLike, rowvar: bool) -> Array:
    array = as_array("cov", x)
    if array.ndim > 2:
        raise ShapeError(f"cov: {describe(array)} has more than two axes. Use fd.vmap for a batch.")
    if array.ndim < 2:
        return manipulation.reshape(array, (1, array.size))
    return array if rowvar else manipulation.permute_dims(array)


def _observation_weights(name: str, given: ArrayLike, data: Array) -> Array:
    weights = Array(
        convert(operands.ordered("cov", operands.value_of("cov", given)), dtypes.real_dtype(data.dtype))
    )
    if weights.shape != data.shape[1:]:
        raise ShapeError(
            f"cov: {name}, {describe(weights)}, must be a vector of {data.shape[1]}, one per observation."
        )
    require("cov", (~(weights < 0))._value, f"{name} must not be negative.")
    if name == "fweights":
        require("cov", (weights == ew.round(weights))._value, "fweights must be whole numbers. Use aweights.")
    return weights


@names_its_errors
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
    """The covariances of the rows of `m` and `y`, or without `rowvar` the columns: float64 by default.

    >>> cov([1, 2, 3], [6, 4, 2])
    Array([[ 1., -2.],
           [-2.,  4.]], dtype=float64)
    """
    data = joining.concat([_variables(x, rowvar) for x in ((m,) if y is None else (m, y))])
    dtype = dtypes.promote(data.dtype, dtypes.FLOAT64) if dtype is None else dtypes.as_dtype("cov", dtype)
    data = creation.astype(data, operands.working_dtype(inexact_dtype(dtype)), copy=False)
    correction = int(not bias) if ddof is None else ddof
    frequency, reliability = (
        creation.ones(data.shape[1], dtypes.real_dtype(data.dtype))
        if given is None
        else _observation_weights(name, given, data)
        for name, given in (("fweights", fweights), ("aweights", aweights))
    )
    weights = frequency * reliability
    total = reductions.sum(weights)
    centred = data - reductions.sum(data * weights, 1, keepdims=True) / total
    degrees_of_freedom = ew.clip(total - correction * reductions.sum(weights * reliability) / total, 0)
    out = matmul.matmul(centred, ew.conj(centred * weights).mT) / degrees_of_freedom
    return Array(convert(manipulation.squeeze(out)._value, dtype))


@names_its_errors
def corrcoef(x: ArrayLike, y: ArrayLike = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    """The matrix of Pearson's correlations between the rows of `x` and `y`, or else the columns.

    >>> corrcoef([1, 2, 3], [6, 4, 2])
    Array([[ 1., -1.],
           [-1.,  1.]], dtype=float64)
    """
    covariance = cov(x, y, rowvar=rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviations = ew.sqrt(ew.real(diagonals.diagonal(covariance)))
    found = covariance / deviations[:, None] / deviations
    # Rounding can overshoot. The slope is 0 at either bound, so clipping there loses nothing.
    return found if found.dtype.kind == "c" else ew.clip(found, -1, 1)
