"""Elementwise functions beyond the standard."""

from __future__ import annotations

import math

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import AliasingError
from fandhe.core.spec import Value
from fandhe.numpy import datatypes, reductions
from fandhe.numpy import elementwise as ew
from fandhe.numpy.formulas import evaluate, floating
from fandhe.numpy.operands import (
    owned,
    value_of,
)
from fandhe.numpy.subscripts import assigned_value
from fandhe.primitives import (
    arithmetic,
    special,
    transcendental,
)
from fandhe.primitives.elementwise import constant, convert, where
from fandhe.primitives.formulas import horner

# sin(t) / t, in powers of t**2. It has converged for |t| < 1.
_SINC = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]


def cbrt(x: ArrayLike, /) -> Array:
    """The real cube root."""
    return evaluate("cbrt", special.cbrt, x)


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
    return where(small, horner(near * near, _SINC), transcendental.sin(far) / far)


def sinc(x: ArrayLike) -> Array:
    """`sin(pi * x) / (pi * x)`, smooth at 0."""
    return evaluate("sinc", _sinc, x, real=False)


def isclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-5, atol: ArrayLike = 1e-8, equal_nan: bool = False
) -> Array:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
    x, y = map(Array, floating("isclose", a, b, real=False)[0])
    finite = ew.isfinite(y)
    target = ew.where(finite, y, 0)
    close: Array = ((ew.abs(x - target) <= ew.abs(target) * rtol + atol) & finite) | (x == y)
    return close | (ew.isnan(x) & ew.isnan(y)) if equal_nan else close


def allclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-5, atol: ArrayLike = 1e-8, equal_nan: bool = False
) -> Array:
    """Whether `isclose` holds everywhere, as a 0-d array."""
    return reductions.all(isclose(a, b, rtol, atol, equal_nan))


def nan_to_num(
    x: ArrayLike, copy: bool = True, nan: ArrayLike = 0.0, posinf: ArrayLike = None, neginf: ArrayLike = None
) -> Array:
    """`x` with NaN and the infinities replaced: by default, by 0 and the largest finite numbers."""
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
            part = where(
                hit._value,
                assigned_value("nan_to_num", default if given is None else given, part.dtype),
                part,
            )
        return part

    value = value_of("nan_to_num", x)
    if value.dtype.kind == "c":
        real = cleaned(convert(value, dtypes.real_dtype(value.dtype)))
        value = convert(real, value.dtype) + arithmetic.imaginary(cleaned(arithmetic.imag(value)))
    elif dtypes.is_inexact(value.dtype):
        value = cleaned(value)
    if copy or not isinstance(x, Array):
        return owned(value)
    x[...] = Array(value)
    return x
