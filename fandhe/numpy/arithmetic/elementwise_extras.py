"""Elementwise functions beyond the standard, under NumPy's or PyTorch's names."""

from __future__ import annotations

import math

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike, is_scalar
from fandhe.core.errors import AliasingError
from fandhe.core.spec import Value
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arrays import creation, datatypes
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.float_operands import evaluate, floating
from fandhe.numpy.operands import as_array, ordered, owned, promoted, value_of
from fandhe.numpy.ragged.elementwise import RAGGED, maps_ragged
from fandhe.numpy.subscripts import assigned_value
from fandhe.numpy.ufuncs import apply
from fandhe.primitives import arithmetic, formulas, transcendental
from fandhe.primitives.elementwise import constant, convert, where

__all__ = [
    "angle", "cbrt", "deg2rad", "degrees", "divmod", "exp2", "fabs", "fix", "float_power", "fmax", "fmin",
    "fmod", "heaviside", "iscomplex", "isneginf", "isposinf", "isreal", "logaddexp2", "modf", "nan_to_num",
    "rad2deg", "radians", "rint", "rsqrt", "sinc",
]  # fmt: skip

# sin(t) / t, in powers of t**2. It has converged for |t| < 1.
_SINC = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]


def deg2rad(x: ArrayLike, /) -> Array:
    """Degrees as radians."""
    return creation.as_inexact("deg2rad", x) * (math.pi / 180)


def rad2deg(x: ArrayLike, /) -> Array:
    """Radians as degrees."""
    return creation.as_inexact("rad2deg", x) * (180 / math.pi)


radians, degrees, fix = deg2rad, rad2deg, ew.trunc


@names_its_errors
def angle(z: ArrayLike, deg: bool = False) -> Array:
    """The argument of a complex number, in radians or with `deg` in degrees.

    >>> angle(1j, deg=True)
    Array(90., dtype=float64)
    """
    found = ew.atan2(ew.imag(z), ew.real(z))
    return rad2deg(found) if deg else found


def fabs(x: ArrayLike, /) -> Array:
    """`abs` in floating point."""
    return ew.abs(creation.as_inexact("fabs", x))


def rint(x: ArrayLike, /) -> Array:
    """`round` in floating point."""
    return ew.round(creation.as_inexact("rint", x))


@names_its_errors
def float_power(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 ** x2` in double precision."""
    base = as_array("float_power", x1)
    return ew.pow(creation.astype(base, dtypes.promote(base.dtype, dtypes.FLOAT64)), x2)


@names_its_errors
@maps_ragged
def fmax(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`maximum` that gives NaN only if both are NaN.

    >>> fmax([1.0, math.nan], 0.0)
    Array([1., 0.], dtype=float64)
    """
    a, b = map(Array, promoted("fmax", x1, x2))
    return ew.where(ew.isnan(b), a, ew.where(ew.isnan(a), b, ew.maximum(a, b)))


@names_its_errors
@maps_ragged
def fmin(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`minimum` that gives NaN only if both are NaN."""
    a, b = map(Array, promoted("fmin", x1, x2))
    return ew.where(ew.isnan(b), a, ew.where(ew.isnan(a), b, ew.minimum(a, b)))


@names_its_errors
@maps_ragged
def fmod(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The remainder with the sign of `x1`, as in C.

    >>> fmod([-7, 7], 2)
    Array([-1,  1], dtype=int64)
    """
    a, b = map(Array, promoted("fmod", x1, x2))
    if a.dtype.kind == "i":
        # The most negative integer has no opposite, so `b` cannot be negated as below.
        rest = a % b
        return ew.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)
    # `remainder` is the same, and exact, when the signs agree.
    return a % ew.where(ew.signbit(a) == ew.signbit(b), b, -b) if a.dtype.kind in "fV" else a % b


@names_its_errors
def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Array, Array]:
    """The floor of the quotient and the remainder, with Python's results for infinities.

    >>> divmod(-7, 2)
    (Array(-4, dtype=int64), Array(1, dtype=int64))
    """
    return apply(arithmetic.floor_divide, x1, x2), ew.remainder(x1, x2)


@names_its_errors
def modf(x: ArrayLike, /) -> tuple[Array, Array]:
    """The fractional and the whole part, each with the sign of `x`.

    >>> modf(-2.5)
    (Array(-0.5, dtype=float64), Array(-2., dtype=float64))
    """
    array = creation.as_inexact("modf", x)
    finite = ew.where(ew.isinf(array), 0, array)
    whole = ew.trunc(finite)
    # `copysign` would give a zero its sign too, but not the slope of 1.
    return ew.where(ew.signbit(array), -(whole - finite), finite - whole), ew.trunc(array)


@maps_ragged
def heaviside(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """0 where `x1` is negative, `x2` where it is zero, and 1 where it is positive.

    >>> heaviside([-1.0, 0.0, 2.0], 0.5)
    Array([0. , 0.5, 1. ], dtype=float64)
    """
    values, dtype = floating("heaviside", x1, x2)
    a, b = map(Array, values)
    return creation.astype(ew.where(a == 0, b, ew.maximum(ew.sign(a), 0)), dtype, copy=False)


def logaddexp2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`log2(2**x1 + 2**x2)`, without overflow."""
    unit = math.log(2)
    return evaluate("logaddexp2", lambda a, b: transcendental.logaddexp(a * unit, b * unit) / unit, x1, x2)


@maps_ragged
def isposinf(x: ArrayLike) -> Array:
    """Whether each element is positive infinity."""
    return Array(ordered("isposinf", as_array("isposinf", x)._value)) == math.inf


@maps_ragged
def isneginf(x: ArrayLike) -> Array:
    """Whether each element is negative infinity."""
    return Array(ordered("isneginf", as_array("isneginf", x)._value)) == -math.inf


@names_its_errors
def isreal(x: ArrayLike) -> Array:
    """Whether the imaginary part of each element is zero."""
    return ew.imag(x) == 0


@names_its_errors
def iscomplex(x: ArrayLike) -> Array:
    """Whether the imaginary part of each element is not zero."""
    return ew.imag(x) != 0


def cbrt(x: ArrayLike, /) -> Array:
    """The real cube root."""
    return evaluate("cbrt", transcendental.cbrt, x)


def exp2(x: ArrayLike, /) -> Array:
    """`2 ** x`."""
    return evaluate("exp2", lambda x: transcendental.power(constant(2, x), x), x, real=False)


def rsqrt(x: ArrayLike, /) -> Array:
    """`1 / sqrt(x)`."""
    return evaluate("rsqrt", lambda x: 1 / arithmetic.sqrt(x), x, real=False)


def _sinc(x: Value) -> Value:
    angle = math.pi * x
    small = arithmetic.absolute(angle) < 1
    near, far = where(small, angle, constant(0, x)), where(small, constant(1, x), angle)
    return where(small, formulas.horner(near * near, _SINC), transcendental.sin(far) / far)


def sinc(x: ArrayLike) -> Array:
    """`sin(pi * x) / (pi * x)`, smooth at 0.

    >>> sinc([0.0, 0.5])
    Array([1.        , 0.63661977], dtype=float64)
    """
    return evaluate("sinc", _sinc, x, real=False)


def nan_to_num(
    x: ArrayLike, copy: bool = True, nan: ArrayLike = 0.0, posinf: ArrayLike = None, neginf: ArrayLike = None
) -> Array:
    """`x` with NaN and the infinities replaced: by default, by 0 and the largest finite numbers.

    >>> nan_to_num([math.nan, math.inf], posinf=9.0)
    Array([0., 9.], dtype=float64)
    """
    if not copy and not isinstance(x, (Array, float, int, complex, list, tuple)):
        raise AliasingError(
            "nan_to_num: copy=False cannot write to another library's array. Assign the result."
        )

    def cleaned(part: Value) -> Value:
        largest = float(datatypes.finfo(part.dtype).max)
        for hit, given, default in (
            (ew.isnan(Array(part)), nan, 0.0),
            (Array(part) == math.inf, posinf, largest),
            (Array(part) == -math.inf, neginf, -largest),
        ):
            fill = assigned_value("nan_to_num", default if given is None else given, part.dtype)
            part = where(hit._value, fill, part)
        return part

    if type(x) in RAGGED and copy:
        return maps_ragged(nan_to_num)(x, nan=nan, posinf=posinf, neginf=neginf)
    value = value_of("nan_to_num", x)
    if value.dtype.kind == "c":
        real = cleaned(convert(value, dtypes.real_dtype(value.dtype)))
        value = convert(real, value.dtype) + arithmetic.imaginary(cleaned(arithmetic.imag(value)))
    elif dtypes.is_inexact(value.dtype):
        value = cleaned(value)
    if copy or not isinstance(x, Array) or is_scalar(x):
        return owned(value)
    x[...] = Array(value)
    return x if x.shape else owned(value)
