"""Prepares coefficients, and maps one interval onto another."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.polynomial.polyutils import format_float, mapparms

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import describe
from fandhe.numpy.arrays import creation, manipulation
from fandhe.numpy.numerics.polynomial_algebra import floating, without_leading_zeros
from fandhe.numpy.operands import as_array, as_operand, common_dtype
from fandhe.numpy.subscripts import concrete_mask

__all__ = ["as_series", "format_float", "getdomain", "mapdomain", "mapparms", "trimcoef", "trimseq"]


def trimseq(seq: ArrayLike) -> Array:
    """`seq` without the zeros at its end, apart from a first element. A traced `seq` is left whole."""
    return without_leading_zeros(as_array("trimseq", seq)[::-1])[::-1]


def as_series(alist: Iterable[ArrayLike], trim: bool = True) -> list[Array]:
    """Copies of the coefficients, as vectors of one floating dtype, and with `trim` after `trimseq`.

    >>> as_series([2, [1, 0]])
    [Array([2.], dtype=float64), Array([1.], dtype=float64)]
    """
    vectors = [floating(manipulation.atleast_1d(each)) for each in alist]
    for each in vectors:
        if each.ndim != 1 or not each.size:
            raise ShapeError(f"as_series: needs vectors that are not empty, not {describe(each)}.")
    dtype = common_dtype(*vectors)
    return [creation.astype(trimseq(each) if trim else each, dtype) for each in vectors]


def trimcoef(c: ArrayLike, tol: float = 0) -> Array:
    """`c` without the coefficients at its end that are no larger than `tol`."""
    if tol < 0:
        raise ArgumentError(f"trimcoef: tol must not be negative, but is {tol}.")
    (series,) = as_series([c])
    kept = np.flatnonzero(concrete_mask("trimcoef", abs(series) > tol))
    return series[: kept[-1] + 1] if kept.size else series[:1] * 0


def getdomain(x: ArrayLike) -> Array:
    """The ends of the smallest interval that holds `x`, or the corners of the smallest complex rectangle."""
    (points,) = as_series([x], trim=False)
    if points.dtype.kind == "c":
        return getdomain(points.real) + 1j * getdomain(points.imag)
    return creation.asarray([points.min(), points.max()])


def as_variable(x: Any) -> Any:
    """`x` as an operand, or as one of our series, which can be put in for the variable of another."""
    if type(x).__module__.startswith("numpy.polynomial."):
        ours = getattr(sys.modules[__package__], type(x).__name__)
        return ours(x.coef, x.domain, x.window, x.symbol)
    return x if hasattr(x, "coef") else as_operand("polynomial", x)


def mapdomain(x: ArrayLike, old: Any, new: Any) -> Any:
    """`x` under the linear map that takes the interval `old` to `new`.

    >>> mapdomain([0, 5], (0, 10), (-1, 1))
    Array([-1.,  0.], dtype=float64)
    """
    offset, scale = mapparms(old, new)
    return as_variable(x) * scale + offset
