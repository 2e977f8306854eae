"""Elementwise arithmetic, rounding, comparisons and logic.

The C helpers that the expressions call are in `native/cpu/scalar.h`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.lowering import NO_ARITHMETIC, Expression, Lowering, always
from fandhe.core.primitive import Flags, Pointwise, Primitive
from fandhe.core.spec import Spec, Value
from fandhe.primitives import layout
from fandhe.primitives.elementwise import Elementwise, conj, constant, convert, multiply, scale, where

REAL, NUMERIC, BITS, ANY = "iuf", "iufc", "biu", "biufc"


def _share(x: Value, y: Value, loses: Value) -> Value:
    """The slope of `maximum` or `minimum` in `x`. A tie is shared equally."""
    return where(loses, constant(0, x), where(x == y, constant(0.5, x), constant(1, x)))


class Abs(Elementwise):
    """The one elementwise primitive whose result is real when its operand is complex."""

    def infer(self, *args: Spec) -> Spec:
        return Spec(args[0].shape, dtypes.real_dtype(args[0].dtype))

    def jvp(self, tangents: Sequence[Any], out: Value, *args: Value) -> Value:
        return convert(scale(tangents[0], conj(unit(args[0]))), out.dtype)

    def scale_back(self, slope: Any, cotangent: Value) -> Value:
        return scale(convert(cotangent, slope.dtype), slope)


class NextAfter(Elementwise):
    def lower(self, *args: Spec) -> Lowering:
        # The next float32 would round back to the same half-precision number.
        return NO_ARITHMETIC if dtypes.is_half(args[-1].dtype) else super().lower(*args)


def unit(x: Value) -> Value:
    """`x / abs(x)`, and 0 at 0."""
    if x.dtype.kind != "c":
        return sign(x)
    # Part by part, since a complex division overflows at a subnormal number.
    size = absolute(x)
    size = where(size == 0, constant(np.inf, size), size)
    return complex_p(convert(x, size.dtype) / size, imag(x) / size)


class Imag(Pointwise):
    def evaluate(self, x: Value) -> Value:
        return x.imag.copy()

    def infer(self, x: Spec) -> Spec:
        return Spec(x.shape, dtypes.real_dtype(x.dtype))

    def adjoint(self, cotangent: Value, x: Spec) -> Value:
        return imaginary(cotangent)

    def lower(self, x: Spec) -> Lowering:
        return Expression(lambda b, index: b.imag(b.element(x, index)), cost=0)


class Imaginary(Pointwise):
    """`1j * x` for a real `x`, with a real part of zero even where `x` is infinite."""

    def evaluate(self, x: Value) -> Value:
        out = np.zeros(x.shape, dtypes.complex_dtype(x.dtype))
        out.imag = x
        return out

    def infer(self, x: Spec) -> Spec:
        return Spec(x.shape, dtypes.complex_dtype(x.dtype))

    def adjoint(self, cotangent: Value, x: Spec) -> Value:
        return imag(cotangent)

    lower = always(NO_ARITHMETIC)


class Complex(Elementwise):
    """The number with two given parts. The compiler joins what it has split with this."""

    def infer(self, *args: Spec) -> Spec:
        return Spec(super().infer(*args).shape, dtypes.complex_dtype(args[0].dtype))

    def jvp(self, tangents: Sequence[Any], out: Value, *args: Value) -> Value:
        return self(*map(layout.or_zeros, tangents, args))

    def vjp(self, cotangent: Value, needs: Flags, out: Value, x: Value, y: Value) -> list[Value]:
        return [layout.sum_to(convert(cotangent, x.dtype), x.shape), layout.sum_to(imag(cotangent), y.shape)]

    pull = Primitive.pull

    def lower(self, *args: Spec) -> Lowering:
        return Expression(lambda b, index: b.complex(*(b.element(x, index) for x in args)), cost=0)


def _complex(x: Value, y: Value) -> Value:
    out = np.empty(np.broadcast_shapes(x.shape, y.shape), dtypes.complex_dtype(x.dtype))
    out.real, out.imag = x, y
    return out


def _first(x: Value, y: Value) -> Value:
    return x if x.shape == y.shape else np.broadcast_arrays(x, y)[0].copy()


complex_p = Complex("complex", _complex, None, 1, 1, kinds="f")
imag = Imag("imag")
imaginary = Imaginary("imaginary")
stop_gradient = Elementwise("stop_gradient", lambda x: x, "{x}", kinds=ANY, cost=0)
# The value of `x`, with the derivatives of `y`: another way of computing the same function.
surrogate = Elementwise("surrogate", _first, "{x}", None, 1, cost=0)
# `x`, with the statement that `y` is its square.
with_square = Elementwise("with_square", _first, "{x}", 1, None, cost=0)

subtract = Elementwise("subtract", np.subtract, "{x} - {y}", 1, -1, kinds=NUMERIC)
divide = Elementwise("divide", np.divide, "{x} / {y}", lambda y: 1 / y, lambda out, y: -out / y, cost=4)
square = Elementwise("square", np.square, "{x} * {x}", lambda x: 2 * x, kinds=NUMERIC)
sqrt = Elementwise("sqrt", np.sqrt, "sqrt({x})", lambda out: 0.5 / out, cost=4)
absolute = Abs(
    "abs", np.abs, {"f": "fabs({x})", "i": "magnitude({x})", "bu": "{x}"}, lambda x: unit(x), kinds=ANY
)
sign = Elementwise("sign", np.sign, "{x} > 0 ? 1 : {x} < 0 ? -1 : {x} == 0 ? 0 : {x}", kinds=REAL)
copysign = Elementwise(
    "copysign",
    np.copysign,
    "copysign({x}, {y})",
    lambda out, x: multiply(sign(x), sign(out)),
    None,
    kinds="f",
)
nextafter = NextAfter("nextafter", np.nextafter, "nextafter({x}, {y})", 1, None, kinds="f", cost=20)

floor = Elementwise("floor", np.floor, "floor({x})", kinds="f")
ceil = Elementwise("ceil", np.ceil, "ceil({x})", kinds="f")
trunc = Elementwise("trunc", np.trunc, "trunc({x})", kinds="f")
rint = Elementwise("round", np.rint, "rint({x})")
floor_divide = Elementwise("floor_divide", np.floor_divide, "floor_divide({x}, {y})", kinds=REAL, cost=20)
remainder = Elementwise(
    "remainder", np.remainder, "floor_mod({x}, {y})", 1, lambda x, y: -floor_divide(x, y), kinds=REAL, cost=20
)

maximum = Elementwise(
    "maximum",
    np.maximum,
    "({x} > {y}) | ({x} != {x}) ? {x} : {y}",
    lambda x, y: _share(x, y, x < y),
    lambda x, y: _share(x, y, y < x),
    kinds="biuf",
)
minimum = Elementwise(
    "minimum",
    np.minimum,
    "({x} < {y}) | ({x} != {x}) ? {x} : {y}",
    lambda x, y: _share(x, y, x > y),
    lambda x, y: _share(x, y, y > x),
    kinds="biuf",
)
relu = Elementwise(
    "relu", lambda x: np.maximum(x, 0), "{x} <= 0 ? 0 : {x}", lambda out: ~(out <= 0), kinds=REAL
)
clip = Elementwise(
    "clip",
    lambda x, y, z: np.minimum(np.maximum(x, y), z),
    "clip({x}, {y}, {z})",
    lambda x, y, z: (y <= x) & (x <= z) & (y < z),
    lambda x, y, z: (x < y) & (y < z),
    lambda x, y, z: (x > z) | (y >= z),
    kinds=REAL,
    cost=2,
)

equal = Elementwise("equal", np.equal, "{x} == {y}", kinds=ANY, predicate=True)
not_equal = Elementwise("not_equal", np.not_equal, "{x} != {y}", kinds=ANY, predicate=True)
less = Elementwise("less", np.less, "{x} < {y}", kinds="biuf", predicate=True)
less_equal = Elementwise("less_equal", np.less_equal, "{x} <= {y}", kinds="biuf", predicate=True)
signbit = Elementwise("signbit", np.signbit, "sign_bit({x})", kinds="f", predicate=True)

bitwise_and = Elementwise("bitwise_and", np.bitwise_and, "{x} & {y}", kinds=BITS)
bitwise_or = Elementwise("bitwise_or", np.bitwise_or, "{x} | {y}", kinds=BITS)
bitwise_xor = Elementwise("bitwise_xor", np.bitwise_xor, "{x} ^ {y}", kinds=BITS)
bitwise_invert = Elementwise("bitwise_invert", np.invert, {"iu": "~{x}", "b": "{x} ^ 1"}, kinds=BITS)
left_shift = Elementwise("bitwise_left_shift", np.left_shift, "shift_left({x}, {y})", kinds="iu")
right_shift = Elementwise("bitwise_right_shift", np.right_shift, "shift_right({x}, {y})", kinds="iu")
