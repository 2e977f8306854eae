"""NumPy's everyday elementwise functions that the standard lacks."""

from __future__ import annotations

import math

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.numpy import creation
from fandhe.numpy import elementwise as ew
from fandhe.numpy.operands import as_array, inexact_dtype, ordered, promoted
from fandhe.numpy.ufuncs import apply
from fandhe.primitives import arithmetic

__all__ = [
    "angle",
    "deg2rad",
    "degrees",
    "divmod",
    "fabs",
    "fix",
    "float_power",
    "fmax",
    "fmin",
    "fmod",
    "heaviside",
    "iscomplex",
    "isneginf",
    "isposinf",
    "isreal",
    "logaddexp2",
    "modf",
    "rad2deg",
    "radians",
    "rint",
]


def _floating(operation: str, x: ArrayLike) -> Array:
    array = as_array(operation, x)
    return creation.astype(array, inexact_dtype(array.dtype), copy=False)


def deg2rad(x: ArrayLike, /) -> Array:
    """Degrees as radians."""
    return _floating("deg2rad", x) * (math.pi / 180)


def rad2deg(x: ArrayLike, /) -> Array:
    """Radians as degrees."""
    return _floating("rad2deg", x) * (180 / math.pi)


radians, degrees, fix = deg2rad, rad2deg, ew.trunc


def angle(z: ArrayLike, /, deg: bool = False) -> Array:
    """The argument of a complex number, in radians or with `deg` in degrees."""
    found = ew.atan2(ew.imag(z), ew.real(z))
    return rad2deg(found) if deg else found


def fabs(x: ArrayLike, /) -> Array:
    """`abs` in floating point."""
    return ew.abs(_floating("fabs", x))


def rint(x: ArrayLike, /) -> Array:
    """`round` in floating point."""
    return ew.round(_floating("rint", x))


def float_power(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 ** x2` in double precision."""
    base = as_array("float_power", x1)
    return ew.pow(creation.astype(base, dtypes.promote(base.dtype, dtypes.FLOAT64)), x2)


def fmax(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`maximum` that gives NaN only if both are NaN."""
    a, b = map(Array, promoted("fmax", x1, x2))
    return ew.where(ew.isnan(b), a, ew.where(ew.isnan(a), b, ew.maximum(a, b)))


def fmin(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`minimum` that gives NaN only if both are NaN."""
    a, b = map(Array, promoted("fmin", x1, x2))
    return ew.where(ew.isnan(b), a, ew.where(ew.isnan(a), b, ew.minimum(a, b)))


def fmod(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The remainder with the sign of `x1`, as in C."""
    a, b = map(Array, promoted("fmod", x1, x2))
    if a.dtype.kind == "i":
        # The most negative integer has no opposite, so `b` cannot be negated as below.
        rest = a % b
        return ew.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)
    # `remainder` is the same, and exact, when the signs agree.
    return a % ew.where(ew.signbit(a) == ew.signbit(b), b, -b) if a.dtype.kind in "fV" else a % b


def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Array, Array]:
    """The floor of the quotient and the remainder, with Python's results for infinities."""
    return apply(arithmetic.floor_divide, x1, x2), ew.remainder(x1, x2)


def modf(x: ArrayLike, /) -> tuple[Array, Array]:
    """The fractional and the whole part, each with the sign of `x`."""
    array = _floating("modf", x)
    finite = ew.where(ew.isinf(array), 0, array)
    return finite - ew.trunc(finite), ew.trunc(array)


def heaviside(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """0 where `x1` is negative, `x2` where it is zero, and 1 where it is positive."""
    a, b = (_floating("heaviside", Array(value)) for value in promoted("heaviside", x1, x2))
    return ew.where(a == 0, b, ew.maximum(ew.sign(a), 0))


def logaddexp2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`log2(2**x1 + 2**x2)`, without overflow."""
    a, b = (Array(value) * math.log(2) for value in promoted("logaddexp2", x1, x2))
    return ew.logaddexp(a, b) / math.log(2)


def isposinf(x: ArrayLike, /) -> Array:
    """Whether each element is positive infinity."""
    return Array(ordered("isposinf", as_array("isposinf", x)._value)) == math.inf


def isneginf(x: ArrayLike, /) -> Array:
    """Whether each element is negative infinity."""
    return Array(ordered("isneginf", as_array("isneginf", x)._value)) == -math.inf


def isreal(x: ArrayLike, /) -> Array:
    """Whether the imaginary part of each element is zero."""
    return ew.imag(x) == 0


def iscomplex(x: ArrayLike, /) -> Array:
    """Whether the imaginary part of each element is not zero."""
    return ew.imag(x) != 0
