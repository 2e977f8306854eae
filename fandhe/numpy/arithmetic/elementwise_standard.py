"""The Array API's elementwise functions. Operands broadcast and promote as in NumPy 2."""

from __future__ import annotations

import builtins
import math
from typing import Any, overload

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike, WeakScalar, view
from fandhe.core.errors import ArgumentError
from fandhe.numpy import operands, views
from fandhe.numpy.compaction import nonzero_positions
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.memory_order import with_order, with_ufunc_order
from fandhe.numpy.operands import as_array, owned, promoted, value_of
from fandhe.numpy.ragged.elementwise import RAGGED, any_ragged, complex_part, elementwise
from fandhe.numpy.ufuncs import Binary, apply, binary, unary
from fandhe.primitives import arithmetic as a
from fandhe.primitives import elementwise as e
from fandhe.primitives import transcendental as t
from fandhe.primitives.arithmetic import clip as clip_p
from fandhe.primitives.arithmetic import rint as rint_p

__all__ = [
    "abs", "absolute", "acos", "acosh", "add", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2",
    "arctanh", "around", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and", "bitwise_invert",
    "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "ceil", "clip", "conj",
    "conjugate", "copysign", "cos", "cosh", "divide", "equal", "exp", "expm1", "floor", "floor_divide",
    "greater", "greater_equal", "hypot", "imag", "invert", "isfinite", "isinf", "isnan", "left_shift", "less",
    "less_equal", "log", "log1p", "log2", "log10", "logaddexp", "logical_and", "logical_not", "logical_or",
    "logical_xor", "maximum", "minimum", "mod", "multiply", "negative", "nextafter", "not_equal", "positive",
    "pow", "power", "real", "reciprocal", "remainder", "right_shift", "round", "sign", "signbit", "sin",
    "sinh", "sqrt", "square", "subtract", "tan", "tanh", "true_divide", "trunc", "where",
]  # fmt: skip

add = binary(e.add, "`x1 + x2`.")
subtract = binary(a.subtract, "`x1 - x2`.")
multiply = binary(e.multiply, "`x1 * x2`.")
divide = true_divide = binary(a.divide, "`x1 / x2`. Integers give float64.")
remainder = mod = binary(a.remainder, "`x1 % x2`, with the sign of `x2`.")
negative = unary(e.negative, "`-x`.")
square = unary(a.square, "`x * x`.")
sqrt = unary(a.sqrt, "The square root.")
copysign = binary(a.copysign, "The magnitude of `x1` with the sign of `x2`.")
nextafter = binary(a.nextafter, "The float next to `x1` in the direction of `x2`.")
signbit = unary(a.signbit, "Whether the sign bit is set.")
maximum = binary(a.maximum, "The larger operand, or NaN if either is. A tie shares the gradient equally.")
minimum = binary(a.minimum, "The smaller operand, or NaN if either is. A tie shares the gradient equally.")
hypot = binary(t.hypot, "`sqrt(x1**2 + x2**2)`, without overflow.")

exp = unary(t.exp, "The exponential.")
log = unary(t.log, "The natural logarithm.")
log1p = unary(t.log1p, "`log(1 + x)`, accurate near 0.")
log2 = unary(t.log2, "The logarithm to base 2.")
log10 = unary(t.log10, "The logarithm to base 10.")
logaddexp = binary(t.logaddexp, "`log(exp(x1) + exp(x2))`, without overflow.")
sin = unary(t.sin, "The sine.")
cos = unary(t.cos, "The cosine.")
tan = unary(t.tan, "The tangent.")
asin = arcsin = unary(t.asin, "The inverse sine.")
acos = arccos = unary(t.acos, "The inverse cosine.")
atan = arctan = unary(t.atan, "The inverse tangent.")
atan2 = arctan2 = binary(t.atan2, "The angle of the point with y-coordinate `x1` and x-coordinate `x2`.")
sinh = unary(t.sinh, "The hyperbolic sine.")
cosh = unary(t.cosh, "The hyperbolic cosine.")
asinh = arcsinh = unary(t.asinh, "The inverse hyperbolic sine.")
acosh = arccosh = unary(t.acosh, "The inverse hyperbolic cosine.")
atanh = arctanh = unary(t.atanh, "The inverse hyperbolic tangent.")

equal = binary(a.equal, "`x1 == x2`.")
not_equal = binary(a.not_equal, "`x1 != x2`.")
less = binary(a.less, "`x1 < x2`.")
less_equal = binary(a.less_equal, "`x1 <= x2`.")
bitwise_and = binary(a.bitwise_and, "`x1 & x2`.")
bitwise_or = binary(a.bitwise_or, "`x1 | x2`.")
bitwise_xor = binary(a.bitwise_xor, "`x1 ^ x2`.")
bitwise_invert = invert = unary(a.bitwise_invert, "`~x`.")
bitwise_left_shift = left_shift = binary(a.left_shift, "`x1 << x2`.")
bitwise_right_shift = right_shift = binary(a.right_shift, "`x1 >> x2`.")
abs = absolute = unary(a.absolute, "The magnitude. Its slope at 0 is 0.")


@names_its_errors
def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 // x2`. With an infinite operand it is `x1 / x2`, as the standard prefers, and unlike NumPy."""
    if type(x1) in RAGGED or type(x2) in RAGGED:
        return elementwise("floor_divide", floor_divide, x1, x2)
    top, bottom = map(Array, promoted("floor_divide", x1, x2))
    if not dtypes.is_inexact(top.dtype):
        return with_ufunc_order(apply(a.floor_divide, top, bottom), x1, x2)
    # Infinite operands are masked, because the primitive would give a NaN that `debug_nans` reports.
    infinite, quotient = isinf(top) | isinf(bottom), apply(a.stop_gradient, divide(top, bottom))
    finite = apply(a.floor_divide, where(infinite, 0, top), where(infinite, 1, bottom))
    return with_ufunc_order(where(infinite, quotient, finite), x1, x2)


def _expm1_of_complex(z: Array) -> Array:
    # NumPy's gives NaN for most infinite arguments. Taking away -0 turns a real part of -0 into +0.
    finite = isfinite(z)
    return where(finite, apply(t.expm1, where(finite, z, 0)) - complex(-0.0, 0.0), exp(z) - 1)


def _tanh_of_complex(z: Array) -> Array:
    # At an infinite real part the standard gives the zero the sign of imag(z). In C it oscillates.
    limit = Array(e.convert(sign(real(z))._value, z.dtype))
    return where(isinf(real(z)), where(signbit(imag(z)), conj(limit), limit), apply(t.tanh, z))


expm1 = unary(t.expm1, "`exp(x) - 1`, accurate near 0.", _expm1_of_complex)
tanh = unary(t.tanh, "The hyperbolic tangent.", _tanh_of_complex)


@names_its_errors
def greater(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 > x2`."""
    return less(x2, x1)


@names_its_errors
def greater_equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 >= x2`."""
    return less_equal(x2, x1)


def positive(x: ArrayLike, /) -> Array:
    """`+x`."""
    if type(x) in RAGGED:
        return elementwise("positive", positive, x)
    return with_ufunc_order(owned(value_of("positive", x)), x)


def pow(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 ** x2`."""
    return square(x1) if type(x2) is int and x2 == 2 else apply(t.power, x1, x2)


power = pow


@names_its_errors
def reciprocal(x: ArrayLike, /) -> Array:
    """`1 / x`."""
    return divide(1, x)


def sign(x: ArrayLike, /) -> Array:
    """-1, 0 or 1. For a complex `x`, `x / abs(x)`."""
    array = as_array("sign", x)
    if array.dtype.kind != "c":
        return apply(a.sign, array)
    with np.errstate(all="ignore"):
        return with_ufunc_order(Array(a.unit(array._value)), x)


def _rounded(primitive: e.Elementwise, x: ArrayLike) -> Array:
    array = as_array(primitive.name, x)
    return apply(primitive, array) if dtypes.is_inexact(array.dtype) else positive(array)


def floor(x: ArrayLike, /) -> Array:
    """`x` rounded down."""
    return _rounded(a.floor, x)


def ceil(x: ArrayLike, /) -> Array:
    """`x` rounded up."""
    return _rounded(a.ceil, x)


def trunc(x: ArrayLike) -> Array:
    """`x` rounded towards zero."""
    return _rounded(a.trunc, x)


def round(a: ArrayLike, decimals: int = 0) -> Array:
    """`a` rounded to `decimals` places, with ties to even.

    >>> round([0.5, 1.5, 2.5])
    Array([0., 2., 2.], dtype=float64)
    """
    if type(a) in RAGGED:
        return elementwise("round", lambda x: round(x, decimals), a)
    array = as_array("round", a)
    if decimals == 0 or (decimals > 0 and not dtypes.is_inexact(array.dtype)):
        return _rounded(rint_p, array)
    dtype = operands.working_dtype(operands.inexact_dtype(array.dtype))
    wide, unit = Array(e.convert(array._value, dtype)), 10.0 ** builtins.abs(decimals)
    out = round(wide * unit) / unit if decimals > 0 else round(wide / unit) * unit
    return Array(e.convert(out._value, array.dtype))


around = round


def real(val: ArrayLike) -> Array:
    """A view of the real part."""
    if type(val) in RAGGED:
        return complex_part(val, False)
    array = as_array("real", val)
    return view(array, views.ComplexPart(False) if array.dtype.kind == "c" else views.Reshaped(array.shape))


def imag(val: ArrayLike) -> Array:
    """A view of the imaginary part."""
    if type(val) in RAGGED:
        return complex_part(val, True)
    array = as_array("imag", val)
    if array.dtype.kind != "c":
        # These zeros are read-only, and alias nothing.
        return view(with_order(Array(array._value), "A", array), views.ComplexPart(True, parts=1))
    return view(array, views.ComplexPart(True))


def conj(x: ArrayLike, /) -> Array:
    """The complex conjugate."""
    if type(x) in RAGGED:
        return elementwise("conj", conj, x)
    return with_ufunc_order(owned(e.conj(value_of("conj", x))), x)


conjugate = conj


def isnan(x: ArrayLike, /) -> Array:
    """Whether each element is NaN."""
    array = as_array("isnan", x)
    return not_equal(array, array)


def isinf(x: ArrayLike, /) -> Array:
    """Whether each element is infinite."""
    array = as_array("isinf", x)
    if array.dtype.kind == "c":
        return isinf(real(array)) | isinf(imag(array))
    return equal(abs(array), math.inf)


def isfinite(x: ArrayLike, /) -> Array:
    """Whether each element is neither infinite nor NaN."""
    array = as_array("isfinite", x)
    if array.dtype.kind == "c":
        return isfinite(real(array)) & isfinite(imag(array))
    return less(abs(array), math.inf)


def _as_bool(operation: str, x: ArrayLike) -> Array:
    if type(x) in RAGGED:
        return not_equal(x, 0)
    return with_ufunc_order(Array(e.convert(value_of(operation, x), dtypes.BOOL)), x)


@names_its_errors
def logical_and(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Whether both are nonzero."""
    return _as_bool("logical_and", x1) & _as_bool("logical_and", x2)


@names_its_errors
def logical_or(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Whether either is nonzero."""
    return _as_bool("logical_or", x1) | _as_bool("logical_or", x2)


@names_its_errors
def logical_xor(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Whether exactly one is nonzero."""
    return _as_bool("logical_xor", x1) ^ _as_bool("logical_xor", x2)


def logical_not(x: ArrayLike, /) -> Array:
    """Whether each element is zero."""
    return ~_as_bool("logical_not", x)


@overload
def where(
    condition: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike = None
) -> tuple[Array, ...]: ...
@overload
def where(condition: ArrayLike, x1: ArrayLike, x2: ArrayLike, /) -> Array: ...
def where(
    condition: ArrayLike,
    x1: ArrayLike = None,
    x2: ArrayLike = None,
    /,
    *,
    size: int | None = None,
    fill_value: ArrayLike = None,
) -> Any:
    """`x1` where `condition` holds, and `x2` elsewhere. No NaN leaks from the other side into a gradient.

    With the condition alone it is `nonzero`, and takes its `size` and `fill_value`.

    >>> where([True, False], 1.0, [5.0, 6.0])
    Array([1., 6.], dtype=float64)
    """
    if x1 is None and x2 is None:
        return nonzero_positions("where", condition, size, fill_value)
    if size is not None or fill_value is not None:
        raise ArgumentError("where: size and fill_value are for the form with a condition alone.")
    if any_ragged(condition, x1, x2):
        return elementwise("where", where, condition, x1, x2)
    mask = e.convert(value_of("where", condition), dtypes.BOOL)
    return with_ufunc_order(Array(e.where(mask, *promoted("where", x1, x2))), condition, x1, x2)


def clip(
    a: ArrayLike,
    min: ArrayLike = None,
    max: ArrayLike = None,
    *,
    a_min: ArrayLike = None,
    a_max: ArrayLike = None,
) -> Array:
    """`a` limited to `[min, max]`. The gradient passes at the bounds, unless they are equal.

    >>> clip([-2, 0, 5], -1, 1)
    Array([-1,  0,  1], dtype=int64)
    """
    if a_min is not None or a_max is not None:
        if (min is not None and a_min is not None) or (max is not None and a_max is not None):
            raise ArgumentError(
                "clip: a_min and a_max are other names for min and max. Give each bound once."
            )
        return clip(a, min if a_min is None else a_min, max if a_max is None else a_max)
    array = as_array("clip", a)
    low, high = bounds = [
        None if bound is None else operands.as_operand("clip", bound) for bound in (min, max)
    ]
    dtype = operands.common_dtype(array, *(bound for bound in bounds if bound is not None))
    if dtype.kind == "b":
        return minimum(maximum(array, False if low is None else low), True if high is None else high)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        low = _clamp_bound(limits.min if low is None else low, maximum, limits.min)
        high = _clamp_bound(limits.max if high is None else high, minimum, limits.max)
    return apply(clip_p, array, -math.inf if low is None else low, math.inf if high is None else high)


def _clamp_bound(bound: ArrayLike, tighter: Binary, limit: int) -> ArrayLike:
    """Limits a Python integer bound to the range of the dtype, so that a loose bound does not overflow."""
    if type(bound) is int:
        return (builtins.max if tighter is maximum else builtins.min)(bound, limit)
    return WeakScalar(tighter(bound, limit)._value) if type(bound) is WeakScalar and limit < 2**63 else bound
