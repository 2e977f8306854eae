"""Complex elementwise functions as formulas over real and imaginary parts.

They give NumPy's results for signed zeros, infinities and NaN, which for most are those of annex G of the
C standard, and they overflow only where the result does. None has a branch, so they vectorise.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fandhe.core.primitive import Primitive
from fandhe.core.spec import Value
from fandhe.primitives import arithmetic, elementwise
from fandhe.primitives import transcendental as t
from fandhe.primitives.arithmetic import absolute, copysign
from fandhe.primitives.elementwise import constant, where

# Past this, exp(-x) is lost beside exp(x), and so is exp(-x / 2) beside exp(x / 2).
_LARGE = 40


class Parts(NamedTuple):
    real: Value
    imag: Value


def select(test: Value, x: Value, y: Value) -> Value:
    """`where`, with a Python number allowed on one side."""
    if type(x) in (int, float):
        return where(test, constant(x, y), y)
    return where(test, x, constant(y, x) if type(y) in (int, float) else y)


def _is_finite(x: Value) -> Value:
    return absolute(x) < math.inf


def _is_zero(z: Parts) -> Value:
    return (z.real == 0) & (z.imag == 0)


def swap(z: Parts) -> Parts:
    return Parts(z.imag, z.real)


def _one(like: Parts) -> Parts:
    return Parts(constant(1, like.real), constant(0, like.real))


def multiply(x: Parts, y: Parts) -> Parts:
    return Parts(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


def _square(z: Parts) -> Parts:
    return multiply(z, z)


def chain(x: Parts, y: Parts) -> Parts:
    zero = _is_zero(x) | _is_zero(y)
    return Parts(*(select(zero, 0, part) for part in multiply(x, y)))


def _divide(x: Parts, y: Parts) -> Parts:
    """Smith's method (1962), in NumPy's order of operations."""
    (a, b), (c, d) = x, y
    wide, zero = absolute(c) >= absolute(d), _is_zero(y)
    large, small = where(wide, c, d), where(wide, d, c)
    ratio = small / large
    factor = select(zero, math.inf, 1 / (large + small * ratio))
    real, imag = where(wide, a + b * ratio, a * ratio + b), where(wide, b - a * ratio, b * ratio - a)
    return Parts(where(zero, a, real) * factor, where(zero, b, imag) * factor)


def integer_power(z: Parts, exponent: int) -> Parts:
    """By repeated squaring. As in NumPy, 0 to a negative power is NaN."""
    if not exponent:
        return _one(z)
    count, square, product = abs(exponent), z, None
    while count:
        if count % 2:
            product = square if product is None else multiply(product, square)
        count, square = count // 2, _square(square)
    assert product is not None
    out = product if exponent > 0 else _divide(_one(z), product)
    return Parts(*(select(_is_zero(z), 0 if exponent > 0 else math.nan, part) for part in out))


def _scaled_modulus(z: Parts) -> tuple[Value, Callable[[Callable[[int], float]], Value]]:
    """`abs(z) * 2**k`, for an even k that keeps the squares in range, and a way to get functions of k."""
    a, b = absolute(z.real), absolute(z.imag)
    size, top = where(a > b, a, b), int(np.finfo(a.dtype).maxexp)
    huge, tiny, shift = size > 2.0 ** (top // 4), size < 2.0 ** -(top // 4), 3 * top // 4

    def of_shift(function: Callable[[int], float]) -> Value:
        return select(huge, function(-shift), select(tiny, function(shift), constant(function(0), a)))

    scale = of_shift(lambda k: 2.0**k)
    modulus = arithmetic.sqrt(arithmetic.square(a * scale) + arithmetic.square(b * scale))
    return select((a == math.inf) | (b == math.inf), math.inf, modulus), of_shift


def _absolute(z: Parts) -> Value:
    modulus, of_shift = _scaled_modulus(z)
    return modulus * of_shift(lambda k: 2.0**-k)


def _sqrt(z: Parts) -> Parts:
    """The larger part comes from a sum with no cancellation, and the other from it (Kahan, 1987)."""
    (a, b), (modulus, of_shift) = z, _scaled_modulus(z)
    mean = 0.5 * (absolute(a) * of_shift(lambda k: 2.0**k) + modulus)
    large = arithmetic.sqrt(mean) * of_shift(lambda k: 2.0 ** (-k // 2))
    small = select(_is_zero(z), 0, absolute(b) / (2 * large))
    large, small = (select(absolute(b) == math.inf, math.inf, each) for each in (large, small))
    return Parts(where(a < 0, small, large), copysign(where(a < 0, large, small), b))


def _log(z: Parts) -> Parts:
    a, b = absolute(z.real), absolute(z.imag)
    large, small = where(a > b, a, b), where(a > b, b, a)
    modulus, of_shift = _scaled_modulus(z)
    # Near the unit circle, the rounding of the modulus would be most of its logarithm.
    near = 0.5 * t.log1p((large - 1) * (large + 1) + small * small)
    far = t.log(modulus) - of_shift(lambda k: k * math.log(2))
    return Parts(where((large > 0.5) & (large < 2) & (small < 2), near, far), t.atan2(z.imag, z.real))


def _log_in_base(base: float) -> Callable[[Parts], Parts]:
    return lambda z: Parts(*(part * (1 / math.log(base)) for part in _log(z)))


def _xlogy(x: Parts, y: Parts) -> Parts:
    zero = _is_zero(x) & (y.real == y.real) & (y.imag == y.imag)
    return Parts(*(select(zero, 0, part) for part in multiply(x, _log(y))))


def _exp(z: Parts) -> Parts:
    a, b = z
    # exp(a) may overflow where its product with the sine or cosine does not, so it goes in two halves.
    halved = a > 2 * _LARGE
    first = t.exp(where(halved, 0.5 * a, a))
    second = select(halved, first, 1)
    real, imag = first * t.cos(b) * second, first * t.sin(b) * second
    no_angle = (absolute(a) == math.inf) & ~_is_finite(b)
    return Parts(where(no_angle, first, real), where(b == 0, b, select(no_angle & (a < 0), 0, imag)))


def _expm1(z: Parts) -> Parts:
    a, b = z
    return Parts(t.expm1(a) * t.cos(b) - 2 * arithmetic.square(t.sin(0.5 * b)), t.exp(a) * t.sin(b))


def _hyperbolic(a: Value) -> tuple[Value, Value, Value]:
    """`sinh(a) / f`, `cosh(a) / f` and `f`, which is 1 unless they might overflow."""
    size = absolute(a)
    large = size > _LARGE
    less_one = t.expm1(where(large, 0.5 * size, size))
    grown = less_one + 1
    shrunk = 1 / grown
    sinh = 0.5 * (less_one + select(large, 1, less_one * shrunk))
    return copysign(sinh, a), 0.5 * (grown + shrunk), select(large, grown, 1)


def _sinh(z: Parts) -> Parts:
    (a, b), (sinh, cosh, factor) = z, _hyperbolic(z.real)
    # With no angle, a real part of 0 or infinity keeps its size.
    kept = ((a == 0) | (absolute(a) == math.inf)) & ~_is_finite(b)
    real = where(kept, absolute(a), sinh * t.cos(b) * factor)
    return Parts(real, where(b == 0, b, t.sin(b) * factor * cosh))


def _cosh(z: Parts) -> Parts:
    (a, b), (sinh, cosh, factor) = z, _hyperbolic(z.real)
    real = select((absolute(a) == math.inf) & ~_is_finite(b), math.inf, cosh * t.cos(b) * factor)
    imag = select((a == 0) & ~_is_finite(b), 0, t.sin(b) * factor * sinh)
    return Parts(real, where(b == 0, b * copysign(constant(1, a), a), imag))


def _tanh(z: Parts) -> Parts:
    (a, b), (sinh, cosh, factor) = z, _hyperbolic(z.real)
    sine, cosine = t.sin(b), t.cos(b)
    below = sinh * sinh + cosine * cosine
    real = where(absolute(a) > _LARGE, copysign(constant(1, a), a) + 0 * sine, sinh * cosh / below)
    imag = sine * cosine / below / factor / factor
    no_angle, infinite = ~_is_finite(b), absolute(a) == math.inf
    real = where(no_angle & (infinite | (a == 0)), copysign(select(infinite, 1, a), a), real)
    return Parts(real, where(b == 0, b, select(no_angle & infinite, 0, imag)))


FORMULAS: dict[Primitive, Callable[..., Parts | Value]] = {
    elementwise.multiply: multiply,
    elementwise.chain: chain,
    arithmetic.divide: _divide,
    arithmetic.square: _square,
    arithmetic.sqrt: _sqrt,
    arithmetic.absolute: _absolute,
    arithmetic.equal: lambda x, y: (x.real == y.real) & (x.imag == y.imag),
    arithmetic.not_equal: lambda x, y: (x.real != y.real) | (x.imag != y.imag),
    t.exp: _exp,
    t.expm1: _expm1,
    t.log: _log,
    t.log1p: lambda z: _log(Parts(z.real + 1, z.imag)),
    t.log2: _log_in_base(2),
    t.log10: _log_in_base(10),
    t.xlogy: _xlogy,
    t.sinh: _sinh,
    t.cosh: _cosh,
    t.tanh: _tanh,
    t.sech2: lambda z: _square(_divide(_one(z), _cosh(z))),
    t.sin: lambda z: swap(_sinh(swap(z))),
    t.cos: lambda z: _cosh(Parts(-z.imag, z.real)),
    t.tan: lambda z: swap(_tanh(swap(z))),
}
