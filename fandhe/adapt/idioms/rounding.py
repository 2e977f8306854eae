"""Rounding so fine that it only removes noise, as in `round(x, 9)` and `int(x * 1e9) / 1e9`."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from fandhe.adapt import refusals
from fandhe.adapt.calls import Function
from fandhe.adapt.idioms.flat_results import note_rounding
from fandhe.adapt.operators import OPERATORS
from fandhe.adapt.shadows import live
from fandhe.adapt.values import is_traced, known_number, known_value, weak
from fandhe.core.array import WeakScalar
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.transforms.stop_gradient import stop_gradient

# As many as float32 has.
_FINE_DECIMALS = 7
# With fewer, `floor(x * 100) / 100` is more likely to be meant as a step.
_TIDYING_DECIMALS = 3
# A small step may be the size of a periodic box in metres, but then there are not this many of them.
_MANY_STEPS = 1e6
# Libraries of arbitrary precision read a float by making its mantissa an integer.
_ALL_DIGITS = 2.0**51


def as_cast(rounded: Any, x: Any, decimals: Any) -> Any:
    """`rounded`, with the derivative of `x` if that many `decimals` only remove noise, as a cast does."""
    if not is_traced(x) or x.dtype.kind not in "fc" or decimals is None or decimals <= 0:
        return rounded
    if decimals < _FINE_DECIMALS:
        note_rounding(x)
        return rounded
    result = ew.where(ew.isfinite(x), x - stop_gradient(x), 0.0) + rounded
    return weak(result) if type(x) is WeakScalar else result


def check_digits(x: Any) -> Any:
    """`x`, which is about to become an `int`, unless that would keep all of its digits and no derivative."""
    if (
        is_traced(x)
        and x.dtype.kind == "f"
        and x.size == 1
        and _ALL_DIGITS < abs(known_number(x) or 0) < math.inf
    ):
        raise refusals.digits_error()
    return x


class _Count(NamedTuple):
    """A traced number of steps, and the whole number that it was rounded to."""

    exact: Any
    whole: Any


def counted(function: Function, x: Any) -> Any:
    """`function(x)` for `rescaled`, where the function is named like one that rounds."""
    if type(x) is _Count:
        return _Count(x.exact, function(x.whole))
    whole = function(x)
    return _Count(x, whole) if is_traced(x := live(x)) and x.dtype.kind == "f" else whole


def rescaled(a: Any, b: Any, name: str) -> Any:
    """`a / b` or `a * b`, of which one operand is from `counted`."""
    count, scale = (b, a) if type(b) is _Count else (a, b)
    result = OPERATORS[name](*(x.whole if type(x) is _Count else x for x in (a, b)))
    if (
        type(count) is not _Count
        or not isinstance(scale, (int, float, np.integer))
        or not 0 < scale < math.inf
    ):
        return result
    decimals = math.log10(scale) * (1 if name == "truediv" else -1)
    is_decimal = name == "truediv" and decimals.is_integer()
    if decimals < _FINE_DECIMALS:
        if is_decimal and decimals >= _TIDYING_DECIMALS:
            note_rounding(count.exact)
        return result
    if is_decimal:
        return as_cast(result, count.exact / float(scale), decimals)
    if (known := known_value(count.exact)) is not None and np.any(np.abs(known) > _MANY_STEPS):
        raise refusals.rounding_error(10**-decimals)
    return result
