"""Elementwise functions. On Python scalars they give weakly typed results, as operators do."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable

import numpy as np

import fandhe.numpy as xp
from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike, WeakScalar
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.spec import describe
from fandhe.numpy import special, ufuncs
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.operands import as_array, is_weak, promoted
from fandhe.numpy.ufuncs import Binary, Unary
from fandhe.primitives import arithmetic

__all__ = [
    "RoundingMethod", "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atan2", "atanh", "bessel_i0e",
    "bessel_i1e", "betainc", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "cbrt", "ceil",
    "clamp", "clz", "complex", "conj", "cos", "cosh", "digamma", "div", "eq", "erf", "erf_inv", "erfc", "exp",
    "exp2", "expm1", "floor", "ge", "gt", "igamma", "igammac", "imag", "integer_pow", "is_finite", "le",
    "lgamma", "log", "log1p", "logistic", "lt", "max", "min", "mul", "ne", "neg", "nextafter", "polygamma",
    "population_count", "pow", "real", "reciprocal", "rem", "round", "rsqrt", "select", "select_n",
    "shift_left", "shift_right_arithmetic", "shift_right_logical", "sign", "sin", "sinh", "sqrt", "square",
    "sub", "tan", "tanh",
]  # fmt: skip


def _weak_like(result: Array, *operands: ArrayLike) -> Array:
    is_default = result.dtype in (dtypes.INT64, dtypes.default_float(), dtypes.default_complex())
    return (
        WeakScalar(result._value)
        if is_default and not result.shape and all(map(is_weak, operands))
        else result
    )


def _unary(name: str, function: Unary) -> Unary:
    def apply(x: ArrayLike) -> Array:
        return _weak_like(function(x), x)

    return ufuncs.named(apply, name, _summary(function), "fandhe.lax")


def _binary(name: str, function: Binary) -> Binary:
    def apply(x: ArrayLike, y: ArrayLike) -> Array:
        return _weak_like(function(x, y), x, y)

    return ufuncs.named(apply, name, _summary(function), "fandhe.lax")


def _summary(function: Callable[..., Array]) -> str:
    return (function.__doc__ or "").partition("\n")[0]


abs = _unary("abs", xp.abs)
acos = _unary("acos", xp.acos)
acosh = _unary("acosh", xp.acosh)
asin = _unary("asin", xp.asin)
asinh = _unary("asinh", xp.asinh)
atan = _unary("atan", xp.atan)
atanh = _unary("atanh", xp.atanh)
bitwise_not = _unary("bitwise_not", xp.invert)
cbrt = _unary("cbrt", xp.cbrt)
ceil = _unary("ceil", xp.ceil)
conj = _unary("conj", xp.conj)
cos = _unary("cos", xp.cos)
cosh = _unary("cosh", xp.cosh)
digamma = _unary("digamma", special.digamma)
erf = _unary("erf", special.erf)
erf_inv = _unary("erf_inv", special.erfinv)
erfc = _unary("erfc", special.erfc)
exp = _unary("exp", xp.exp)
exp2 = _unary("exp2", xp.exp2)
expm1 = _unary("expm1", xp.expm1)
floor = _unary("floor", xp.floor)
imag = _unary("imag", xp.imag)
is_finite = _unary("is_finite", xp.isfinite)
lgamma = _unary("lgamma", special.gammaln)
log = _unary("log", xp.log)
log1p = _unary("log1p", xp.log1p)
logistic = _unary("logistic", special.expit)
neg = _unary("neg", xp.negative)
real = _unary("real", xp.real)
reciprocal = _unary("reciprocal", xp.reciprocal)
rsqrt = _unary("rsqrt", xp.rsqrt)
sign = _unary("sign", xp.sign)
sin = _unary("sin", xp.sin)
sinh = _unary("sinh", xp.sinh)
sqrt = _unary("sqrt", xp.sqrt)
square = _unary("square", xp.square)
tan = _unary("tan", xp.tan)
tanh = _unary("tanh", xp.tanh)

add = _binary("add", xp.add)
atan2 = _binary("atan2", xp.atan2)
bitwise_and = _binary("bitwise_and", xp.bitwise_and)
bitwise_or = _binary("bitwise_or", xp.bitwise_or)
bitwise_xor = _binary("bitwise_xor", xp.bitwise_xor)
eq = _binary("eq", xp.equal)
ge = _binary("ge", xp.greater_equal)
gt = _binary("gt", xp.greater)
igamma = _binary("igamma", special.gammainc)
igammac = _binary("igammac", special.gammaincc)
le = _binary("le", xp.less_equal)
lt = _binary("lt", xp.less)
max = _binary("max", xp.maximum)
min = _binary("min", xp.minimum)
mul = _binary("mul", xp.multiply)
ne = _binary("ne", xp.not_equal)
nextafter = _binary("nextafter", xp.nextafter)
shift_left = _binary("shift_left", xp.left_shift)
sub = _binary("sub", xp.subtract)


def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularised incomplete beta function."""
    return _weak_like(special.betainc(a, b, x), a, b, x)


def polygamma(m: ArrayLike, x: ArrayLike) -> Array:
    """The derivative of `digamma` of order `m`, which is one known number."""
    return _weak_like(special.polygamma(int(m) if m == int(m) else m, x), x)


def bessel_i0e(x: ArrayLike) -> Array:
    """The modified Bessel function of order 0, times `exp(-abs(x))`."""
    from fandhe.scipy.special import i0e  # slow to import

    return _weak_like(i0e(as_array("bessel_i0e", x)), x)


def bessel_i1e(x: ArrayLike) -> Array:
    """The modified Bessel function of order 1, times `exp(-abs(x))`."""
    from fandhe.scipy.special import i1e  # slow to import

    return _weak_like(i1e(as_array("bessel_i1e", x)), x)


def complex(x: ArrayLike, y: ArrayLike) -> Array:
    """`x + 1j * y`, in which an infinite part leaves the other as it is."""
    return _weak_like(ufuncs.apply(arithmetic.complex_p, x, y), x, y)


def div(x: ArrayLike, y: ArrayLike) -> Array:
    """`x / y`. A quotient of integers is an integer, rounded towards zero, or all ones if `y` is 0.

    >>> div([-7, 7], 2)
    Array([-3,  3], dtype=int64)
    """
    a, b = map(Array, promoted("div", x, y))
    if a.dtype.kind not in "iu":
        return _weak_like(a / b, x, y)
    floored = a // b
    quotient = xp.where((floored * b != a) & ((a < 0) != (b < 0)), floored + 1, floored)
    return _weak_like(xp.where(b == 0, ~np.zeros((), a.dtype), quotient), x, y)


def rem(x: ArrayLike, y: ArrayLike) -> Array:
    """The remainder of `div`, which has the sign of `x`.

    >>> rem([-7, 7], 2)
    Array([-1,  1], dtype=int64)
    """
    a, b = map(Array, promoted("rem", x, y))
    rest = xp.fmod(a, b)
    return _weak_like(xp.where(b == 0, a, rest) if a.dtype.kind in "iu" else rest, x, y)


@names_its_errors
def pow(x: ArrayLike, y: ArrayLike) -> Array:
    """`x ** y`. An integer `y` does not widen a floating-point `x`."""
    base, exponent = as_array("pow", x), as_array("pow", y)
    if dtypes.is_inexact(base.dtype) and exponent.dtype.kind in "iu" and not is_weak(y):
        return _weak_like(xp.pow(base, xp.astype(exponent, base.dtype)), x)
    return _weak_like(xp.pow(x, y), x, y)


@names_its_errors
def integer_pow(x: ArrayLike, y: int) -> Array:
    """`x ** y`, for a known integer `y`."""
    if not hasattr(y, "__index__"):
        raise DTypeError(f"integer_pow: the exponent must be an integer, not {y!r}. Use lax.pow.")
    return _weak_like(xp.pow(x, operator.index(y)), x)


class RoundingMethod(enum.IntEnum):
    """What `round` does with a half."""

    AWAY_FROM_ZERO = 0
    TO_NEAREST_EVEN = 1


def round(x: ArrayLike, rounding_method: RoundingMethod = RoundingMethod.AWAY_FROM_ZERO) -> Array:
    """The nearest integers. Unlike `xp.round`, it takes a half away from zero by default.

    >>> round([-0.5, 2.5])
    Array([-1.,  3.], dtype=float64)
    """
    if rounding_method not in list(RoundingMethod):
        raise ArgumentError(f"round: rounding_method must be a lax.RoundingMethod, not {rounding_method!r}.")
    array = as_array("round", x)
    if rounding_method == RoundingMethod.TO_NEAREST_EVEN:
        return _weak_like(xp.round(array), x)
    whole = xp.trunc(array)
    return _weak_like(xp.where(xp.abs(array - whole) >= 0.5, whole + xp.sign(array), whole), x)


@names_its_errors
def clamp(min: ArrayLike, x: ArrayLike, max: ArrayLike) -> Array:
    """`xp.clip(x, min, max)`."""
    return _weak_like(ufuncs.apply(arithmetic.clip, x, min, max), min, x, max)


def _as_kind(operation: str, x: Array, kind: str) -> Array:
    """The same bits, as a signed or an unsigned integer."""
    if x.dtype.kind not in "iu":
        raise DTypeError(f"{operation}: needs integers, not {describe(x)}.")
    return xp.astype(x, f"{kind}{x.dtype.itemsize}", copy=False)


def _shift_right(operation: str, x: ArrayLike, y: ArrayLike, kind: str) -> Array:
    a, b = map(Array, promoted(operation, x, y))
    return _weak_like(xp.astype(_as_kind(operation, a, kind) >> _as_kind(operation, b, kind), a.dtype), x, y)


def shift_right_arithmetic(x: ArrayLike, y: ArrayLike) -> Array:
    """`x >> y`, with copies of the highest bit shifted in, even if `x` is unsigned."""
    return _shift_right("shift_right_arithmetic", x, y, "i")


def shift_right_logical(x: ArrayLike, y: ArrayLike) -> Array:
    """`x >> y`, with zeros shifted in, even if `x` is negative."""
    return _shift_right("shift_right_logical", x, y, "u")


def _count_ones(bits: Array) -> Array:
    """Sums neighbouring fields of 1, 2 and 4 bits. A product then gathers the bytes in the highest."""
    width = 8 * bits.dtype.itemsize
    ones = (1 << width) - 1
    for field in (1, 2, 4):
        mask = ones // ((1 << field) + 1)
        bits = (bits & mask) + ((bits >> field) & mask)
    return (bits * (ones // 255)) >> (width - 8)


def population_count(x: ArrayLike) -> Array:
    """The number of bits that are set in each integer.

    >>> population_count([7, -1])
    Array([ 3, 64], dtype=int64)
    """
    array = as_array("population_count", x)
    return _weak_like(xp.astype(_count_ones(_as_kind("population_count", array, "u")), array.dtype), x)


def clz(x: ArrayLike) -> Array:
    """The number of zero bits above the highest that is set in each integer."""
    array = as_array("clz", x)
    bits = _as_kind("clz", array, "u")
    for step in range((8 * array.dtype.itemsize - 1).bit_length()):
        bits = bits | (bits >> 2**step)
    return _weak_like(xp.astype(_count_ones(~bits), array.dtype), x)


def _check_cases(operation: str, which: Array, cases: tuple[ArrayLike, ...]) -> None:
    arrays = [as_array(operation, case) for case in cases]
    if len({each.shape for each in (*arrays, *([which] if which.shape else []))}) > 1:
        raise ShapeError(
            f"{operation}: the cases {', '.join(map(describe, arrays))} must have one shape, and the choice "
            f"{describe(which)} that shape or none. xp.where broadcasts."
        )


def select(pred: ArrayLike, on_true: ArrayLike, on_false: ArrayLike) -> Array:
    """`xp.where`, with no broadcasting but that of a scalar `pred`."""
    which = as_array("select", pred)
    _check_cases("select", which, (on_true, on_false))
    return _weak_like(xp.where(which, on_true, on_false), on_true, on_false)


def select_n(which: ArrayLike, *cases: ArrayLike) -> Array:
    """For each element, that of `cases[which]`. `which` is clamped to the range.

    >>> select_n([1, 0], [1, 2], [10, 20])
    Array([10,  2], dtype=int64)
    """
    index = as_array("select_n", which)
    if index.dtype.kind not in "biu":
        raise DTypeError(f"select_n: the choice must be of booleans or integers, not {describe(index)}.")
    if not cases:
        raise ArgumentError("select_n: needs at least one case.")
    _check_cases("select_n", index, cases)
    result, *others = map(Array, promoted("select_n", *cases))
    for k, case in enumerate(others, 1):
        result = xp.where(index >= k, case, result)
    return _weak_like(result if others else result.copy(), *cases)
