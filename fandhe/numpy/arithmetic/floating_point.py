"""The parts of a floating-point number: `frexp`, `ldexp` and `spacing`."""

from __future__ import annotations

import math

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import INT64
from fandhe.core.errors import DTypeError
from fandhe.core.spec import Value, describe
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.float_operands import floating
from fandhe.numpy.memory_order import with_ufunc_order
from fandhe.numpy.operands import as_array
from fandhe.numpy.ragged.elementwise import maps_ragged
from fandhe.primitives.arithmetic import absolute, stop_gradient
from fandhe.primitives.elementwise import convert
from fandhe.primitives.sort import search

__all__ = ["frexp", "ldexp", "spacing"]


def _powers_of_two(x: Value, exponents: range) -> Value:
    """A table, since `pow` is not exact on every back end."""
    return np.ldexp(np.ones((), x.dtype), np.array(exponents, np.int32))


def _scaled(x: Value, exponent: Array) -> Value:
    """`x * 2**exponent`. Three factors span any exponent that matters, and only the last can round."""
    limits = np.finfo(x.dtype)
    normal = range(limits.minexp, limits.maxexp)
    table, factors = Array(_powers_of_two(x, normal)), []
    for _ in range(3):
        step = ew.clip(exponent, normal[0], normal[-1])
        factors.append(table[step - normal[0]])
        exponent = exponent - step
    return (Array(x) * factors[2] * factors[1] * factors[0])._value


@names_its_errors
@maps_ragged
def ldexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 * 2**x2`, for integers `x2`.

    >>> ldexp(0.75, 3)
    Array(6., dtype=float64)
    """
    (value,), dtype = floating("ldexp", x1)
    exponent = as_array("ldexp", x2)
    if exponent.dtype.kind not in "biu":
        raise DTypeError(f"ldexp: the exponent must be an integer, not {describe(exponent)}.")
    result = _scaled(value, Array(convert(exponent._value, INT64)))
    return with_ufunc_order(Array(convert(result, dtype)), x1, x2)


def frexp(x: ArrayLike, /) -> tuple[Array, Array]:
    """The mantissa, whose size is in `[0.5, 1)`, and the exponent that `ldexp` takes to rebuild `x`.

    >>> frexp(6.0)
    (Array(0.75, dtype=float64), Array(3, dtype=int32))
    """
    (value,), dtype = floating("frexp", x)
    limits = np.finfo(value.dtype)
    exponents = range(limits.minexp - limits.nmant, limits.maxexp)
    below = Array(search(_powers_of_two(value, exponents), absolute(value), right=True))
    exponent = ew.where(ew.isfinite(Array(value)) & (Array(value) != 0), below + exponents[0], 0)
    parts = convert(_scaled(value, -exponent), dtype), convert(exponent._value, np.dtype(np.int32))
    return with_ufunc_order(Array(parts[0]), x), with_ufunc_order(Array(parts[1]), x)


@maps_ragged
def spacing(x: ArrayLike, /) -> Array:
    """The step from `x` to the next number away from zero. Its derivative is 0.

    >>> spacing(1.0) == 2.0**-52
    Array(True, dtype=bool)
    """
    (value,), dtype = floating("spacing", x)
    fixed = Array(stop_gradient(convert(value, dtype)))
    away = Array(convert(ew.where(fixed < 0, -math.inf, math.inf)._value, dtype))
    return with_ufunc_order(ew.nextafter(fixed, away) - fixed, x)
