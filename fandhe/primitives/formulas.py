"""Elementwise primitives that are computed by a formula over others, and the parts of such formulas.

A formula runs on NumPy values op by op, and on tracers for the compiler. Where it uses only `+ - * /` and
`sqrt`, which IEEE 754 rounds one way, the two give the same bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fandhe.core.spec import Value
from fandhe.core.trace import Tracer
from fandhe.primitives import layout
from fandhe.primitives.elementwise import Elementwise, Partial, constant, convert, where

# How many elements a long formula works on at once, so that its intermediates stay in cache.
_BLOCK = 1 << 14


def in_blocks(function: Callable[..., Value], *args: Value) -> Value:
    """An elementwise `function` of NumPy values of one dtype. It gets them flat, and of one length."""
    shape = layout.broadcast_shapes(function.__name__, *(arg.shape for arg in args))
    flat = [layout.broadcast(arg, shape).reshape(-1) for arg in args]
    out = np.empty(math.prod(shape), args[-1].dtype)
    for start in range(0, out.size, _BLOCK):
        out[start : start + _BLOCK] = function(*(arg[start : start + _BLOCK] for arg in flat))
    return out.reshape(shape)


class Formula(Elementwise):
    """A primitive that compiles to `formula`. Its partials are more accurate than the formula's own."""

    def __init__(self, name: str, formula: Callable[..., Value], *partials: Partial) -> None:
        super().__init__(name, self._compute, None, *partials, kinds="f")
        self.formula = formula

    def _compute(self, *args: Value) -> Value:
        if any(arg.shape for arg in args):
            return in_blocks(self.formula, *args)
        # Arithmetic on NumPy's scalars skips the machinery of a ufunc.
        return self.formula(*(arg[()] for arg in args))

    def expand(self, *args: Value) -> Any:
        shape = self.infer(*args).shape
        return self.formula(*(layout.broadcast(arg, shape) for arg in args))


def piecewise(
    test: Value, then: Callable[..., Value], otherwise: Callable[..., Value], *args: Value
) -> Value:
    """`where(test, then(*args), otherwise(*args))`. On NumPy values each side gets only its own elements."""
    if any(isinstance(each, Tracer) for each in (test, *args)):
        return where(test, then(*args), otherwise(*args))
    if test.all():
        return then(*args)
    if not test.any():
        return otherwise(*args)
    out = np.empty(test.shape, args[0].dtype)
    for chosen, side in ((test.nonzero(), then), ((~test).nonzero(), otherwise)):
        out[chosen] = side(*(arg[chosen] for arg in args))
    return out


def horner(x: Value, coefficients: Sequence[float]) -> Value:
    """A polynomial of degree 1 or more, from its coefficients in rising order."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


def _frexp(x: Value) -> tuple[Value, Value]:
    """A mantissa in `[0.5, 1)` and an exponent, for `0 < x < 1`."""
    if isinstance(x, np.ndarray | np.generic):
        fraction, power = np.frexp(x)
        return fraction, power.astype(x.dtype)
    mantissa, exponent = x, constant(0, x)
    widest = np.finfo(x.dtype).maxexp // 2
    for step in (widest, *(widest >> i for i in range(widest.bit_length()))):
        small = mantissa < 2.0**-step
        mantissa = where(small, mantissa * 2.0**step, mantissa)
        exponent = where(small, exponent - step, exponent)
    return mantissa, exponent


def repeatable_log(x: Value) -> Value:
    """The logarithm of `0 < x < 1`, within 2 ulp, and with the same bits on every back end."""
    mantissa, exponent = _frexp(x)
    low = convert(mantissa < math.sqrt(0.5), x.dtype)
    mantissa = mantissa + mantissa * low
    # log(m) = 2 atanh(s), and |s| < 0.172.
    s = (mantissa - 1) / (mantissa + 1)
    series = horner(s * s, [2 / (2 * k + 1) for k in range(10 if x.dtype.itemsize == 8 else 5)])
    return (exponent - low) * math.log(2) + s * series
