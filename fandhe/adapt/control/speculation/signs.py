"""Ends a reflection such as `if x < 0: return f(-x)`, whose condition is known to be false in the call."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from fandhe.adapt import operators
from fandhe.adapt.staging import thread
from fandhe.adapt.values import is_traced
from fandhe.core.array import Array, WeakScalar


def _is_followed(x: Any) -> bool:
    is_number = type(x) in (Array, WeakScalar) and not x.ndim and x.dtype.kind == "f"
    return is_number and thread.depth > 0 and is_traced(x)


def negative(x: Any) -> Any:
    result = operators.OPERATORS["neg"](x)
    if _is_followed(x) and _is_followed(result):
        thread.memory[negative, id(result._value)] = result._value, x._value
    return result


def compared(name: str, a: Any, b: Any) -> Any:
    """A comparison, which is known if `a` is the negative of what an open branch has compared with 0."""
    result = operators.OPERATORS[name](a, b)
    if type(b) not in (int, float) or b or not _is_followed(a) or type(result) not in (Array, WeakScalar):
        return result
    thread.memory[compared, id(result._value)] = result._value, a._value, name
    source, attempt = thread.memory.get((negative, id(a._value)), (None, None))[1], thread.attempt
    while source is not None and attempt is not None:
        _, operand, test = thread.memory.get((compared, id(attempt.flag)), (None, None, ""))
        if operand is source:
            signs = (x for x in (-1, 0, 1, np.nan) if getattr(operator, test)(x, 0) == attempt.holds)
            if len(answers := {getattr(operator, name)(-x, 0) for x in signs}) == 1:
                return (bool if type(result) is WeakScalar else np.bool)(answers.pop())
        attempt = attempt.parent
    return result
