"""Comparing whole arrays, and comparing to a tolerance."""

from __future__ import annotations

from fandhe.core.array import Array, ArrayLike
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arithmetic import reductions
from fandhe.numpy.arrays import creation
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.float_operands import floating
from fandhe.numpy.operands import as_array
from fandhe.numpy.ragged.elementwise import maps_ragged

__all__ = ["allclose", "array_equal", "array_equiv", "isclose"]


@names_its_errors
@maps_ragged
def isclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-5, atol: ArrayLike = 1e-8, equal_nan: bool = False
) -> Array:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself.

    >>> isclose([1.0, 1e-9], [1.1, 0.0])
    Array([False,  True], dtype=bool)
    """
    x, y = map(Array, floating("isclose", a, b, real=False)[0])
    finite = ew.isfinite(y)
    target = ew.where(finite, y, 0)
    close: Array = ((ew.abs(x - target) <= ew.abs(target) * rtol + atol) & finite) | (x == y)
    return close | (ew.isnan(x) & ew.isnan(y)) if equal_nan else close


@names_its_errors
def allclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-5, atol: ArrayLike = 1e-8, equal_nan: bool = False
) -> Array:
    """Whether `isclose` holds everywhere, as a 0-d array.

    >>> allclose([1.0, 2.0], [1.0, 2.000001])
    Array(True, dtype=bool)
    """
    return reductions.all(isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> Array:
    """Whether the arrays have one shape and equal elements.

    >>> array_equal([1, 2], [[1, 2]])
    Array(False, dtype=bool)
    """
    a, b = as_array("array_equal", a1), as_array("array_equal", a2)
    if a.shape != b.shape:
        return creation.asarray(False)
    return reductions.all((a == b) | (ew.isnan(a) & ew.isnan(b)) if equal_nan else a == b)


def array_equiv(a1: ArrayLike, a2: ArrayLike) -> Array:
    """Whether the arrays broadcast to one shape, and then have equal elements.

    >>> array_equiv([1, 2], [[1, 2], [1, 2]])
    Array(True, dtype=bool)
    """
    a, b = as_array("array_equiv", a1), as_array("array_equiv", a2)
    if any(m != n and 1 not in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False)):
        return creation.asarray(False)
    return reductions.all(a == b)
