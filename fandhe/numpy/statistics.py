"""NumPy's everyday statistics, composed from the reductions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import describe
from fandhe.numpy import creation, cumulative, extras, manipulation, reductions
from fandhe.numpy import elementwise as ew
from fandhe.numpy.operands import Axes, as_array, as_operand, check_choice, inexact_dtype, normalize_axes

__all__ = [
    "array_equal",
    "corrcoef",
    "correlate",
    "gradient",
    "nanmax",
    "nanmin",
    "nanstd",
    "nanvar",
    "percentile",
    "ptp",
]


def ptp(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The largest element less the smallest, along `axis`."""
    return reductions.max(x, axis, keepdims=keepdims) - reductions.min(x, axis, keepdims=keepdims)


def _extremum_of_numbers(
    reduce: Callable[..., Array], worst: float, x: Array, axis: Axes, keepdims: bool
) -> Array:
    if not dtypes.is_inexact(x.dtype):
        return reduce(x, axis, keepdims=keepdims)
    missing = ew.isnan(x)
    best = reduce(ew.where(missing, worst, x), axis, keepdims=keepdims)
    return ew.where(reductions.all(missing, axis, keepdims=keepdims), math.nan, best)


def nanmax(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """`max` of the elements that are not NaN, or NaN if there are none."""
    return _extremum_of_numbers(reductions.max, -math.inf, as_array("nanmax", x), axis, keepdims)


def nanmin(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """`min` of the elements that are not NaN, or NaN if there are none."""
    return _extremum_of_numbers(reductions.min, math.inf, as_array("nanmin", x), axis, keepdims)


def nanvar(
    x: ArrayLike, /, axis: Axes = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Array:
    """`var` of the elements that are not NaN."""
    return reductions.var(x, axis, dtype, ddof=ddof, keepdims=keepdims, where=~ew.isnan(x))


def nanstd(
    x: ArrayLike, /, axis: Axes = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Array:
    """`std` of the elements that are not NaN."""
    return reductions.std(x, axis, dtype, ddof=ddof, keepdims=keepdims, where=~ew.isnan(x))


def percentile(
    x: ArrayLike, /, q: ArrayLike, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Array:
    """`quantile` with `q` from 0 to 100."""
    return extras.quantile(x, as_operand("percentile", q) / 100, axis=axis, method=method, keepdims=keepdims)


def corrcoef(x: ArrayLike, /, y: ArrayLike = None, rowvar: bool = True) -> Array:
    """The matrix of Pearson's correlations between the rows of `x` and `y`, or else the columns."""
    covariance = extras.cov(x, y, rowvar=rowvar)
    if not covariance.ndim:
        return covariance / covariance
    spread = ew.sqrt(ew.real(extras.diagonal(covariance)))
    found = covariance / spread[:, None] / spread
    # Rounding can overshoot. The slope is 0 at either bound, so clipping there loses nothing.
    return found if found.dtype.kind == "c" else ew.clip(found, -1, 1)


def correlate(x1: ArrayLike, x2: ArrayLike, /, mode: str = "valid") -> Array:
    """The cross-correlation of two vectors: `c[k] = sum(x1[n + k] * conj(x2[n]))`."""
    a, v = as_array("correlate", x1), ew.conj(x2)
    if a.size >= v.size:
        return extras.convolve(a, manipulation.flip(v), mode)
    return creation.copy(manipulation.flip(extras.convolve(v, manipulation.flip(a), mode)))


def array_equal(x1: ArrayLike, x2: ArrayLike, /, equal_nan: bool = False) -> Array:
    """Whether the arrays have one shape and equal elements."""
    a, b = as_array("array_equal", x1), as_array("array_equal", x2)
    if a.shape != b.shape:
        return creation.asarray(False)
    return reductions.all((a == b) | (ew.isnan(a) & ew.isnan(b)) if equal_nan else a == b)


def _slopes(f: Array, spacing: Array, edge_order: int) -> Array:
    """`gradient` along the last axis, from divided differences."""
    count = f.shape[-1]
    if count <= edge_order or spacing.shape not in ((), (count,)):
        raise ShapeError(
            f"gradient: an axis needs more than {edge_order} points, and a spacing or their coordinates. "
            f"This one has {count}, and {describe(spacing)}."
        )
    steps = cumulative.diff(spacing) if spacing.ndim else manipulation.broadcast_to(spacing, count - 1)
    steps = creation.astype(steps, dtypes.real_dtype(f.dtype))
    first = cumulative.diff(f) / steps
    before, after = steps[:-1], steps[1:]
    inner = (first[..., :-1] * after + first[..., 1:] * before) / (before + after)
    start, end = first[..., :1], first[..., -1:]
    if edge_order == 2:
        start, end = 2 * start - inner[..., :1], 2 * end - inner[..., -1:]
    return manipulation.concat([start, inner, end], -1)


def gradient(f: ArrayLike, /, *varargs: ArrayLike, axis: Axes = None, edge_order: int = 1) -> Any:
    """Finite differences of samples along `axis`: an array for one axis, and a tuple for several.

    `varargs` are the spacings or the coordinates: one spacing for all axes, or one entry for each.

    >>> gradient([0.0, 1.0, 4.0], 0.5)
    Array([2., 4., 6.], dtype=float64)
    """
    check_choice("gradient", "edge_order", edge_order, (1, 2))
    array = as_array("gradient", f)
    array = creation.astype(array, inexact_dtype(array.dtype))
    axes = normalize_axes("gradient", axis, array.ndim)
    spacings = [as_array("gradient", each) for each in varargs or (1.0,)]
    if len(spacings) == 1 and not spacings[0].ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise ArgumentError(f"gradient: there are {len(spacings)} spacings for {len(axes)} axes.")
    found = tuple(
        creation.copy(
            manipulation.moveaxis(_slopes(manipulation.moveaxis(array, i, -1), spacing, edge_order), -1, i)
        )
        for i, spacing in zip(axes, spacings, strict=True)
    )
    return found[0] if len(found) == 1 else found
