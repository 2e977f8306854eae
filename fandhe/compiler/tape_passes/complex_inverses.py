"""The complex inverse functions and general powers as formulas, for devices with no C library to call.

The inverse functions follow Kahan, "Branch cuts for complex elementary functions" (1987), so a zero's sign
picks the side of a cut.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from fandhe.compiler.tape_passes.complex_formulas import FORMULAS, Parts, multiply, select, swap
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Value
from fandhe.primitives import arithmetic
from fandhe.primitives import transcendental as t
from fandhe.primitives.arithmetic import absolute, copysign
from fandhe.primitives.elementwise import constant, where

# Past this, 1 is lost beside the square of a number.
_LARGE = 1e9
# NumPy multiplies out powers below this, and takes the others by logarithms.
LARGEST_POWER = 100

_sqrt, _log, _exp, _divide = (FORMULAS[each] for each in (arithmetic.sqrt, t.log, t.exp, arithmetic.divide))


def _is_large(z: Parts) -> Value:
    return (absolute(z.real) > _LARGE) | (absolute(z.imag) > _LARGE)


def _choose(test: Value, x: Parts, y: Parts) -> Parts:
    return Parts(*(select(test, a, b) for a, b in zip(x, y, strict=True)))


def _roots(z: Parts) -> tuple[Parts, Parts, Value]:
    """`sqrt(1 - z)`, `sqrt(1 + z)`, and the imaginary part of `asin(z)`."""
    (x, y), large = z, _is_large(z)
    less, more = _sqrt(Parts(1 - x, -y)), _sqrt(Parts(1 + x, y))
    near = t.asinh(less.real * more.imag - less.imag * more.real)
    return less, more, copysign(where(large, _log(z).real + math.log(2), near), y)


def _asin(z: Parts) -> Parts:
    less, more, imag = _roots(z)
    cosine = where(_is_large(z), absolute(z.imag), less.real * more.real - less.imag * more.imag)
    return Parts(where(z.real == 0, z.real, t.atan2(z.real, cosine)), imag)


def _acos(z: Parts) -> Parts:
    less, more, imag = _roots(z)
    real = where(_is_large(z), t.atan2(absolute(z.imag), z.real), 2 * t.atan2(less.real, more.real))
    return Parts(select(z.real == 0, math.pi / 2, real), -imag)


def _acosh(z: Parts) -> Parts:
    angle, size = _acos(z)
    return Parts(absolute(size), copysign(angle, z.imag))


def _atanh(z: Parts) -> Parts:
    x, y, large = absolute(z.real), absolute(z.imag), _is_large(z)
    near = 0.25 * t.log1p(4 * x / (arithmetic.square(1 - x) + y * y))
    # Beside the pole, the square of y may underflow.
    near = where((x == 1) & (y < 1 / _LARGE), 0.5 * (math.log(2) - t.log(y)), near)
    half = FORMULAS[arithmetic.absolute](Parts(0.5 * x, 0.5 * y))
    real = select((x == 0) | (half == math.inf), 0, where(large, 0.25 * x / half / half, near))
    sine = where(large, 0.5 * y / half / half, 2 * y)
    imag = 0.5 * t.atan2(sine, select(large, -1, (1 - x) * (1 + x) - y * y))
    imag = select(y == math.inf, math.pi / 2, imag)
    return Parts(copysign(real, z.real), copysign(imag, z.imag))


def _power(z: Parts, exponent: Parts) -> Parts:
    """With NumPy's special cases: a base of 0, and small whole exponents, which are multiplied out."""
    count = absolute(exponent.real)
    is_whole = (exponent.imag == 0) & (count < LARGEST_POWER) & (count == arithmetic.floor(count))
    one = Parts(constant(1, count), constant(0, count))
    product, started = z, count < 0
    for bit in reversed(range(LARGEST_POWER.bit_length())):
        is_set, squared = count >= 2**bit, multiply(product, product)
        product = _choose(started, _choose(is_set, multiply(squared, z), squared), z)
        started, count = started | is_set, where(is_set, count - 2**bit, count)
    whole = _choose(exponent.real < 0, _divide(one, product), product)
    out = _choose(is_whole, whole, _exp(multiply(exponent, _log(z))))
    of_zero = select(exponent.real > 0, 0, constant(math.nan, count))
    out = _choose((z.real == 0) & (z.imag == 0), Parts(of_zero, of_zero), out)
    return _choose((exponent.real == 0) & (exponent.imag == 0), one, out)


INVERSES: dict[Primitive, Callable[..., Parts]] = {
    t.asin: _asin,
    t.acos: _acos,
    t.atan: lambda z: swap(_atanh(swap(z))),
    t.asinh: lambda z: swap(_asin(swap(z))),
    t.acosh: _acosh,
    t.atanh: _atanh,
    t.power: _power,
}
