"""Recognises bisection on a traced value. Its result depends on that value only through branches.

So the derivative of its steps is that of the first bracket, usually zero, and not that of the root.
"""

from __future__ import annotations

import itertools
import math
import sys
from types import FrameType
from typing import Any

import numpy as np

from fandhe.adapt import escapes, refusals
from fandhe.core.array import Array
from fandhe.core.trace import DerivativeTracer

# Advances whenever adapted code compares a traced value, or takes its sign.
DECISIONS = itertools.count()
# A search with fewer steps may be for a place in a table, or for a first guess.
_STEPS = 18
# The variables are read for this many of the last steps.
_WATCHED_STEPS = 14


def _number(x: Any) -> float:
    """The first element of a real number or array, or NaN if it is anything else or is not known."""
    if isinstance(x, Array):
        x = x._value
        while isinstance(x, DerivativeTracer):
            x = x.primal
    if type(x) is np.ndarray and x.size and x.dtype.kind == "f":
        x = x.item(0)
    return float(x) if isinstance(x, (float, np.floating)) else math.nan


def _halves(before: float, after: float) -> bool:
    return abs(2 * abs(after) - abs(before)) < 1e-3 * abs(before)


class _Search:
    """What one expression that halves has given, in one call of its function."""

    def __init__(self) -> None:
        self.value = self.step = math.nan
        self.streak = self.decisions = 0
        self.variables: list[dict[str, float]] = []

    def is_bisection(self, value: float, frame: FrameType) -> bool:
        step, decisions = value - self.value, next(DECISIONS)
        goes_on = _halves(self.step, step) and decisions > self.decisions + 1
        self.value, self.step, self.decisions = value, step, decisions
        self.streak = self.streak + 1 if goes_on else 0
        if self.streak <= _STEPS - _WATCHED_STEPS:
            self.variables.clear()
            return False
        variables = {name: _number(x) for name, x in frame.f_locals.items()}
        self.variables = [*self.variables[1 - _WATCHED_STEPS :], variables | {"": value}]
        return self.streak >= _STEPS and any(map(self._closes_in, self.variables[0]))

    def _closes_in(self, name: str) -> bool:
        """Whether a variable moves both ways, by steps that halve. A line search moves only one way."""
        steps = [b.get(name, math.nan) - a.get(name, math.nan) for a, b in itertools.pairwise(self.variables)]
        return min(steps) < 0 < max(steps) and all(itertools.starmap(_halves, itertools.pairwise(steps)))


def halved(result: Any, depth: int = 1) -> Any:
    """Returns `result`, which is a midpoint or half of a step, in a loop."""
    if not math.isnan(value := _number(result)) and (record := escapes.current()) is not None:
        frame = sys._getframe(depth)
        key = frame.f_code, frame.f_lasti
        if key not in record.searches:
            record.searches[key] = _Search()
        if record.searches[key].is_bisection(value, frame):
            raise refusals.bisection_error(f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}")
    return result
