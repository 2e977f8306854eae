"""Conversions that check or choose something, and questions about memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.numpy import views
from fandhe.numpy.arrays import creation
from fandhe.numpy.compaction import is_known_true
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.memory_order import is_fortran
from fandhe.primitives import checks

__all__ = [
    "asarray_chkfinite", "fromiter", "isfortran", "may_share_memory", "real_if_close", "require",
    "shares_memory",
]  # fmt: skip

_ORDERS = {"C": "C", "C_CONTIGUOUS": "C", "CONTIGUOUS": "C", "F": "F", "F_CONTIGUOUS": "F", "FORTRAN": "F"}


@names_its_errors
def asarray_chkfinite(a: ArrayLike, dtype: Any = None, order: str | None = None) -> Array:
    """`asarray`, which raises `ValueError` if an element is infinite or NaN."""
    array = creation.asarray(a, dtype, order)
    if array.dtype.kind not in "biu":
        checks.require(
            "asarray_chkfinite", (array - array == 0)._value, "array must not contain infs or NaNs"
        )
    return array


@names_its_errors
def require(a: ArrayLike, dtype: Any = None, requirements: Any = None) -> Array:
    """`asarray`, copied if need be to meet NumPy's `requirements`, such as "C", "F" or "W" (writeable)."""
    wanted = {each.upper() for each in requirements or ()}
    orders = {_ORDERS[each] for each in wanted & _ORDERS.keys()}
    if len(orders) > 1:
        raise ArgumentError('require: an array cannot be in both "C" and "F" order.')
    array = creation.asarray(a, dtype, orders.pop() if orders else None)
    must_own = wanted & {"O", "OWNDATA"} and not views.owns_data(array)
    must_write = wanted & {"W", "WRITEABLE"} and not views.is_writeable(array)
    return creation.copy(array, "A") if must_own or must_write else array


@names_its_errors
def fromiter(iter: Iterable[ArrayLike], dtype: Any, count: int = -1) -> Array:
    """A vector of the first `count` items of `iter`, or of all of them. They may be traced.

    >>> fromiter((k * k for k in range(3)), float)
    Array([0., 1., 4.], dtype=float64)
    """
    items = list(itertools.islice(iter, None if count < 0 else count))
    if len(items) < count:
        raise ShapeError(f"fromiter: the iterator has {len(items)} items, not {count}.")
    return creation.asarray(items, dtype if isinstance(dtype, type) else np.dtype(dtype).base)


@names_its_errors
def real_if_close(a: ArrayLike, tol: float = 100) -> Array:
    """The real part, if every imaginary part is below `tol`, which counts epsilons if it is above 1.

    A compiled or batched array stays complex.

    >>> real_if_close([1 + 1e-15j])
    Array([1.], dtype=float64)
    """
    array = creation.asarray(a)
    if array.dtype.kind != "c":
        return array
    limit = tol * float(np.finfo(array.dtype).eps) if tol > 1 else tol
    return array.real if is_known_true(abs(array.imag) < limit) else array


def isfortran(a: ArrayLike) -> bool:
    """Whether NumPy would have `a` in Fortran order, and not in C order too."""
    return is_fortran(a)


def shares_memory(a: ArrayLike, b: ArrayLike, /, max_work: int | None = None) -> bool:
    """Whether a write to one array would show in the other."""
    return views.shares_memory(a, b)


may_share_memory = shares_memory
