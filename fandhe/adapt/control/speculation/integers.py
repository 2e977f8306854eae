"""Python's integers have no limit, and refuse to divide by zero. Their traced stand-ins are int64.

So what cannot be proved safe is checked when the program runs. A loop that would fail such a check whatever
its data is unrolled instead, and Python computes the right value.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fandhe.adapt.operators import OPERATORS
from fandhe.adapt.staging import thread
from fandhe.core.array import WeakScalar
from fandhe.core.dtypes import FLOAT64, INT64
from fandhe.core.spec import Value
from fandhe.interpreters.affine import form_of
from fandhe.primitives.arithmetic import absolute
from fandhe.primitives.checks import require
from fandhe.primitives.elementwise import convert
from fandhe.primitives.transcendental import power

Binary = Callable[[Any, Any], Any]

# Checked results stay this far below 2**63, so that adding small numbers to them need not be checked.
_LIMIT, _SMALL = 9e18, 2**31
_OVERFLOW = "a Python integer that is traced must fit in 64 bits. Use a float, or reduce it sooner."
# For each operator that can overflow: an estimate of its result, from floats.
_ESTIMATES: dict[str, Binary] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "pow": power,
    "lshift": lambda a, b: a * power(np.array(2.0), b),
}
DIVISIONS = ("truediv", "floordiv", "mod")
CHECKED = (*_ESTIMATES, *DIVISIONS)


def fits(n: int) -> bool:
    """Whether `n` can become a traced value."""
    if abs(n) >= _LIMIT:
        thread.memory[fits] = True  # From now on, even adding 1 may overflow.
    return -(2**63) <= n < 2**63


def is_integer(x: Any) -> bool:
    return type(x) in (int, bool) or (type(x) is WeakScalar and x.dtype.kind in "bi")


def _ends(x: Any) -> tuple[float, float]:
    if type(x) is not WeakScalar:
        return x, x
    if x.dtype.kind == "b":
        return 0, 1
    form = form_of(x._value)
    return form.lowest(), form.highest()


def _as(x: Any, dtype: np.dtype[Any]) -> Value:
    return convert(x._value, dtype) if type(x) is WeakScalar else np.array(x, dtype)


def _cannot_overflow(name: str, a: Any, b: Any) -> bool:
    sizes = [np.float64(min(max(map(abs, _ends(x))), 1e300)) for x in (a, b)]
    if name in ("add", "sub") and min(sizes) <= _SMALL and fits not in thread.memory:
        return bool(max(sizes) < _LIMIT or max(sizes) == 1e300)
    with np.errstate(all="ignore"):
        return bool(_ESTIMATES["add" if name == "sub" else name](*sizes) < _LIMIT)


def check_divisor(n: Any) -> None:
    low, high = _ends(n)
    if low <= 0 <= high:
        require("adapt", _as(n, INT64) != 0, "division by zero", ZeroDivisionError)


def operate(name: str, a: Any, b: Any) -> Any:
    """An operator on two Python integers, of which one at least is traced."""
    plain, (low, high) = OPERATORS[name], _ends(b)
    if name in DIVISIONS:
        check_divisor(b)
        return plain(a, b)
    if name == "pow" and type(b) is int and b == 2:
        return operate("mul", a, a)
    if name == "pow" and low < 0 and high <= 0:
        return plain(a * 1.0, b)
    if name in ("pow", "lshift") and low < 0:
        advice = "a negative power of an integer would be a float. Make the base a float."
        require("adapt", _as(b, INT64) >= 0, advice if name == "pow" else "negative shift count", ValueError)
    result = plain(a, b)
    if not _cannot_overflow(name, a, b):
        estimate = _ESTIMATES[name](_as(a, FLOAT64), _as(b, FLOAT64))
        require("adapt", absolute(estimate) < _LIMIT, _OVERFLOW, OverflowError)
    return result
