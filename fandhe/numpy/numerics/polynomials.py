"""Polynomials: `polyval` and `vander`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.spec import describe
from fandhe.numpy.arrays import creation, manipulation
from fandhe.numpy.numerics import cumulative_reductions
from fandhe.numpy.operands import as_array, as_shape, promoted_outside_ufunc, working_dtype
from fandhe.primitives import layout
from fandhe.primitives.elementwise import convert

__all__ = ["polyval", "vander"]


def polyval(p: ArrayLike, x: ArrayLike) -> Any:
    """The polynomial with coefficients `p`, highest power first, at `x`.

    >>> polyval([1, 0, -1], 3)
    Array(8, dtype=int64)
    """
    p = p.coeffs if isinstance(p, np.poly1d) else p
    if isinstance(x, np.poly1d):
        first, *others = as_array("polyval", p)
        return functools.reduce(lambda total, term: total * x + term, others, type(x)(first))
    coefficients, at = promoted_outside_ufunc("polyval", p, x)
    if not coefficients.shape:
        raise ShapeError(f"polyval: the coefficients {describe(coefficients)} need an axis. Pass a list.")
    shape = layout.broadcast_shapes("polyval", coefficients.shape[1:], at.shape)
    terms = list(Array(convert(coefficients, working_dtype(at.dtype))))
    point = Array(convert(at, working_dtype(at.dtype)))
    total = terms[0] if terms else creation.zeros_like(point)
    for term in terms[1:]:
        total = total * point + term
    return creation.full(shape, total, at.dtype) if len(terms) < 2 else Array(convert(total._value, at.dtype))


def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    """The matrix whose columns are the first `N` powers of the vector `x`: by default, highest first.

    >>> vander([2, 3], 3)
    Array([[4, 2, 1],
           [9, 3, 1]], dtype=int64)
    """
    array = as_array("vander", x)
    if array.ndim != 1:
        raise ShapeError(f"vander: {describe(array)} is not a vector.")
    (count,) = as_shape("vander", [array.size if N is None else N])
    factors = manipulation.broadcast_to(array[:, None], (array.size, max(count - 1, 0)))
    dtype = dtypes.promote(array.dtype, dtypes.INT64)
    powers = cumulative_reductions.cumulative_prod(factors, axis=1, dtype=dtype, include_initial=count > 0)
    return powers if increasing else creation.copy(manipulation.fliplr(powers))
