"""Reductions that skip NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arithmetic import reductions
from fandhe.numpy.arrays import creation
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.operands import Axes, as_array, inexact_dtype
from fandhe.numpy.ragged.elementwise import RAGGED
from fandhe.numpy.ufuncs import named
from fandhe.primitives.checks import require

__all__ = [
    "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmin", "nanprod", "nanstd",
    "nansum", "nanvar",
]  # fmt: skip


def _without_nan(x: Array, replacement: float = 0) -> Array:
    return ew.where(ew.isnan(x), replacement, x) if dtypes.is_inexact(x.dtype) else x


@names_its_errors
def nansum(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> Array:
    """The sum along `axis` of the elements that are not NaN.

    >>> nansum([1.0, math.nan, 3.0])
    Array(4., dtype=float64)
    """
    numbers = _without_nan(as_array("nansum", a))
    return reductions.sum(numbers, axis, dtype, keepdims=keepdims, initial=initial, where=where)


@names_its_errors
def nanprod(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> Array:
    """The product along `axis` of the elements that are not NaN."""
    numbers = _without_nan(as_array("nanprod", a), 1)
    return reductions.prod(numbers, axis, dtype, keepdims=keepdims, initial=initial, where=where)


@names_its_errors
def nancumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None) -> Array:
    """`cumsum`, with NaN counted as 0.

    >>> nancumsum([1.0, math.nan, 3.0])
    Array([1., 1., 4.], dtype=float64)
    """
    totals: Array = _without_nan(as_array("nancumsum", a)).cumsum(axis, dtype)
    return totals


@names_its_errors
def nancumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None) -> Array:
    """`cumprod`, with NaN counted as 1."""
    products: Array = _without_nan(as_array("nancumprod", a), 1).cumprod(axis, dtype)
    return products


def _numbers_to_search(operation: str, a: ArrayLike, axis: int | None, worst: float) -> Array:
    x = as_array(operation, a)
    if type(x) in RAGGED or x.size:
        require(operation, reductions.any(~ew.isnan(x), axis)._value, "All-NaN slice encountered.")
    return _without_nan(x, worst)


@names_its_errors
def nanargmax(a: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """`argmax` of the elements that are not NaN. Raises if there are none.

    >>> nanargmax([1.0, math.nan, 3.0])
    Array(2, dtype=int64)
    """
    return reductions.argmax(_numbers_to_search("nanargmax", a, axis, -math.inf), axis, keepdims=keepdims)


@names_its_errors
def nanargmin(a: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """`argmin` of the elements that are not NaN. Raises if there are none."""
    return reductions.argmin(_numbers_to_search("nanargmin", a, axis, math.inf), axis, keepdims=keepdims)


@names_its_errors
def nanmean(
    a: ArrayLike, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, where: ArrayLike = True
) -> Array:
    """The mean along `axis` of the elements that are not NaN, or NaN if there are none.

    >>> nanmean([1.0, math.nan, 3.0])
    Array(2., dtype=float64)
    """
    x = as_array("nanmean", a)
    total = nansum(x, axis, dtypes.accumulator(inexact_dtype(x.dtype)), keepdims=keepdims, where=where)
    mean = total / reductions.sum(~ew.isnan(x), axis, keepdims=keepdims, where=where)
    dtype = inexact_dtype(x.dtype) if dtype is None else dtypes.as_dtype("nanmean", dtype)
    return creation.astype(mean, dtype, copy=False)


def _nan_extremum(
    reduce: Callable[..., Array], worst: float, x: Array, axis: Axes, initial: ArrayLike, **options: Any
) -> Array:
    if not dtypes.is_inexact(x.dtype):
        return reduce(x, axis, initial=initial, **options)
    missing = ew.isnan(x)
    best = reduce(ew.where(missing, worst, x), axis, initial=initial, **options)
    return ew.where(reductions.all(missing, axis, **options), math.nan, best) if initial is None else best


@names_its_errors
def nanmax(
    a: ArrayLike,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> Array:
    """`max` of the elements that are not NaN, or NaN if there are none.

    >>> nanmax([1.0, math.nan, 3.0])
    Array(3., dtype=float64)
    """
    x = as_array("nanmax", a)
    return _nan_extremum(reductions.max, -math.inf, x, axis, initial, keepdims=keepdims, where=where)


@names_its_errors
def nanmin(
    a: ArrayLike,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> Array:
    """`min` of the elements that are not NaN, or NaN if there are none."""
    x = as_array("nanmin", a)
    return _nan_extremum(reductions.min, math.inf, x, axis, initial, keepdims=keepdims, where=where)


def _define_variance(name: str, reduce: Callable[..., Array], doc: str) -> Callable[..., Array]:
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
            raise ArgumentError(f"{name}: correction and ddof mean the same. Give one of them.")
        x, ddof = as_array(name, a), correction or ddof
        present = ~ew.isnan(x) & as_array(name, where)
        found = reduce(x, axis, dtype, ddof=ddof, keepdims=keepdims, where=present, mean=mean)
        if not dtypes.is_inexact(x.dtype):
            return found
        return ew.where(reductions.sum(present, axis, keepdims=keepdims) > ddof, found, math.nan)

    return names_its_errors(named(function, name, doc, __name__))


nanvar = _define_variance(
    "nanvar",
    reductions.var,
    """`var` of the elements that are not NaN, or NaN if there are at most `ddof`.

    >>> nanvar([1.0, math.nan, 3.0], ddof=1)
    Array(2., dtype=float64)
    """,
)
nanstd = _define_variance(
    "nanstd", reductions.std, "`std` of the elements that are not NaN, or NaN if there are at most `ddof`."
)
