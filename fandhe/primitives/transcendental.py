"""Elementwise powers, exponentials, logarithms and trigonometry.

Each partial is written to avoid cancellation and overflow that the function itself does not have.

On a branch cut, the sign of a zero picks the side. Subtracting a real constant keeps that sign, while adding
one or multiplying by `1j` loses it: hence `x - -1` for `x + 1`, and `-(x - 1)` for `1 - x`.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from fandhe.core import dtypes
from fandhe.core.lowering import Composition, Lowering
from fandhe.core.spec import Spec, Value
from fandhe.primitives.arithmetic import absolute, imag, imaginary, minimum, sqrt
from fandhe.primitives.elementwise import Elementwise, chain, constant, convert, where
from fandhe.primitives.indexing import check_range_p
from fandhe.primitives.native import native_lowering

# Those in `native/cpu/vmath.h` run in vector registers. The others call the C library for each element.
Vectorised = partial(Elementwise, cost=16)
Scalar = partial(Elementwise, cost=60)


class NativeIfComplex(Elementwise):
    """It is too intricate to split into real parts, so for complex numbers it calls the C library."""

    def lower(self, *args: Spec) -> Lowering:
        return native_lowering(self, args) if args[0].dtype.kind == "c" else super().lower(*args)


class Power(NativeIfComplex):
    def lower(self, *args: Spec) -> Lowering:
        return Composition(_checked_power) if args[0].dtype.kind in "iu" else super().lower(*args)


Inverse = partial(NativeIfComplex, cost=60)


def _checked_power(x: Value, y: Value) -> Value:
    """A negative exponent raises NumPy's error."""
    if y.dtype.kind == "i":
        message = "Integers to negative integer powers are not allowed."
        below = convert(minimum(y, constant(0, y)), dtypes.INT64)
        check_range_p(below, low=0, high=1, error=ValueError, message=message)
    return integer_power(x, y)


def _sigmoid(x: Value) -> Value:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _xlogy(x: Value, y: Value) -> Value:
    return np.where((x == 0) & (y == y), x.dtype.type(0), x * np.log(y))


def _ratio(x: Value, y: Value) -> Value:
    """`x / y`, and 0 where `x` is 0 or `y` is infinite."""
    limit = ((x == 0) & (y == 0)) | (y == math.inf)
    return where(limit, chain(x, 1 / y), x / where(limit, constant(1, y), y))


def _sech2(x: Value) -> Value:
    return np.square(1 / np.cosh(x))


def _asinh_slope(x: Value) -> Value:
    if x.dtype.kind == "c":
        real, other = convert(x, dtypes.real_dtype(x.dtype)), imag(x)
        return _asin_slope(imaginary(real) - convert(other, x.dtype))  # At `1j * x`.
    return 1 / hypot(x, constant(1, x))


def _one_minus_square(x: Value) -> Value:
    """Factored, it keeps its digits near 1, but the two terms of its slope cancel near 0."""
    return where(absolute(x) < 0.5, 1 - x * x, (1 - x) * (1 + x))


def _asin_slope(x: Value) -> Value:
    if x.dtype.kind == "c":
        return 1 / (sqrt(-(x - 1)) * sqrt(x - -1))
    return 1 / sqrt(_one_minus_square(x))


def _atan_slope(x: Value) -> Value:
    """Past 1 it works from `1 / x`, or the second derivative would underflow on the way."""
    far, one = absolute(x) > 1, constant(1, x)
    inverse = 1 / where(far, x, one)
    small = where(far, inverse, x)
    return inverse * inverse / (1 + small * small)


def _exponent_slope(out: Value, x: Value, y: Value) -> Value:
    """As in PyTorch, it is 0 at `0**0`."""
    return chain(out, log(where((x == 0) & (y == 0), constant(1, x), x)))


def _squares_apart(a: Value, b: Value) -> Value:
    return chain(a - b, a + b)


def _gap(x: Value, y: Value) -> Value:
    """`x - y`, and 0 between equal infinities."""
    return where((x == y) & (x - y != 0), constant(0, x), x - y)


power: Elementwise = Power(
    "pow",
    np.power,
    {"f": "pow({x}, {y})"},
    lambda x, y: chain(y, power(x, y - 1)),
    _exponent_slope,
    kinds="iufc",
    cost=60,
)
# What compiled code runs once it has checked that no exponent is negative.
# It avoids NumPy's inner loop, which would raise where that cannot be reported.
integer_power = Elementwise(
    "integer_pow", lambda x, y: np.power(x, y), "integer_pow({x}, {y})", kinds="iu", cost=20
)
hypot = Scalar(
    "hypot",
    np.hypot,
    "hypot({x}, {y})",
    lambda out, x, y: over_radius(x, y, out),
    lambda out, x, y: over_radius(y, x, out),
    kinds="f",
)
# The slopes of hypot and atan2: `x / z` and `x / z**2`, where `z` is `hypot(x, y)`. Their partials take in
# the change of `z`, since by the quotient rule the two parts would cancel.
over_radius: Elementwise = Elementwise(
    "over_radius",
    lambda x, y, z: np.where(np.abs(x) == z, np.sign(x), x / z),
    "fabs({x}) == {z} ? ({x} > 0) - ({x} < 0) : {x} / {z}",
    lambda x, y, z: chain(over_radius(y, x, z), over_square(y, x, z)),
    lambda out, x, y, z: -chain(out, over_square(y, x, z)),
    None,
    kinds="f",
    cost=5,
)
over_square: Elementwise = Elementwise(
    "over_square",
    lambda x, y, z: np.where(z == 2 * z, z.dtype.type(0), x / z / z),
    "{z} == 2 * {z} ? 0 : {x} / {z} / {z}",
    lambda out, x, y, z: _squares_apart(over_square(y, x, z), out),
    lambda out, x, y, z: -2 * chain(out, over_square(y, x, z)),
    None,
    kinds="f",
    cost=9,
)

exp = Vectorised("exp", np.exp, "exp({x})", lambda out: out)
expm1 = Vectorised("expm1", np.expm1, "expm1({x})", lambda x: exp(x))
log: Elementwise = Vectorised("log", np.log, "log({x})", lambda x: 1 / x)
log1p = Vectorised("log1p", np.log1p, "log1p({x})", lambda x: 1 / (1 + x))
log2 = Scalar("log2", np.log2, "log2({x})", lambda x: (1 / math.log(2)) / x)
log10 = Scalar("log10", np.log10, "log10({x})", lambda x: (1 / math.log(10)) / x)
logaddexp = Vectorised(
    "logaddexp",
    np.logaddexp,
    "logaddexp({x}, {y})",
    lambda x, y: sigmoid(_gap(x, y)),
    lambda x, y: sigmoid(_gap(y, x)),
    kinds="f",
)
sigmoid: Elementwise = Vectorised(
    "sigmoid", _sigmoid, "sigmoid({x})", lambda x: 0.25 * sech2(0.5 * x), kinds="f"
)

sin = Vectorised("sin", np.sin, "sin({x})", lambda x: cos(x))
cos: Elementwise = Vectorised("cos", np.cos, "cos({x})", lambda x: -sin(x))
tan = Scalar("tan", np.tan, "tan({x})", lambda out: 1 + out * out)
asin = Inverse("asin", np.arcsin, "asin({x})", _asin_slope)
acos = Inverse("acos", np.arccos, "acos({x})", lambda x: -_asin_slope(x))
atan = Inverse("atan", np.arctan, "atan({x})", _atan_slope)
atan2 = Scalar(
    "atan2",
    np.arctan2,
    "atan2({x}, {y})",
    lambda x, y: over_square(y, x, hypot(x, y)),
    lambda x, y: -over_square(x, y, hypot(x, y)),
    kinds="f",
)

sinh = Scalar("sinh", np.sinh, "sinh({x})", lambda x: cosh(x))
cosh: Elementwise = Scalar("cosh", np.cosh, "cosh({x})", lambda x: sinh(x))
tanh = Vectorised("tanh", np.tanh, "tanh({x})", lambda x: sech2(x))
# The slope of tanh. As `1 - tanh(x)**2` it would have no digits left past x = 19.
sech2: Elementwise = Vectorised("sech2", _sech2, "sech2({x})", lambda out, x: -2 * out * tanh(x))
asinh = Inverse("asinh", np.arcsinh, "asinh({x})", _asinh_slope)
acosh = Inverse("acosh", np.arccosh, "acosh({x})", lambda x: 1 / (sqrt(x - 1) * sqrt(x - -1)))
atanh = Inverse("atanh", np.arctanh, "atanh({x})", lambda x: 1 / _one_minus_square(x))

cbrt = Elementwise("cbrt", np.cbrt, "cbrt({x})", lambda out: 1 / (3 * out * out), kinds="f", cost=60)
# As a product, its second derivative in `y` would overflow in 1 / y**2 before `x` could scale it down.
xlogy = Elementwise(
    "xlogy", _xlogy, "({x} == 0) & ({y} == {y}) ? 0 : {x} * log({y})", lambda y: log(y), _ratio, cost=20
)
