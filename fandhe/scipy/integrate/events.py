"""Finds where functions of the solution cross zero within a step."""

from __future__ import annotations

import dataclasses
import inspect
from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.core.errors import ArgumentError
from fandhe.scipy.bracketing import brent
from fandhe.scipy.iteration import EPS, Function, as_double, with_args
from fandhe.transforms.control.branches import cond
from fandhe.transforms.implicit import at_root, without_derivatives
from fandhe.transforms.stop_gradient import stop_gradient


@dataclasses.dataclass
class Event:
    function: Function
    direction: Any
    # The occurrence at which the integration stops, or 0.
    terminal: int

    @classmethod
    def of(cls, given: Function, args: tuple[Any, ...]) -> Event:
        def attribute(name: str) -> Any:
            """A transform such as `fd.adapt` does not copy the attributes of the function that it wraps."""
            return getattr(inspect.unwrap(given, stop=lambda each: hasattr(each, name)), name, 0)

        terminal, direction, call = attribute("terminal") or 0, attribute("direction"), with_args(given, args)
        if terminal < 0 or int(terminal) != terminal:
            raise ArgumentError("solve_ivp: an event's `terminal` must be a boolean or a positive integer.")
        return cls(lambda t, y: xp.reshape(as_double(call(t, y)), ()), direction, int(terminal))

    def value(self, t: Array, y: Array) -> Array:
        found: Array = stop_gradient(self.function(t, y))
        return found

    def crosses(self, before: Array, after: Array) -> Any:
        rises, falls = (before <= 0) & (after >= 0), (before >= 0) & (after <= 0)
        return (rises & (self.direction >= 0)) | (falls & (self.direction <= 0))

    def locate(
        self, crosses: Array, y_at: Function, start: tuple[Array, Array], end: tuple[Array, Array]
    ) -> Any:
        """The time of the event, or the end of the step. `start` and `end` are pairs `(time, value)`."""

        def residual(t: Array) -> Any:
            return self.function(t, y_at(t))

        def root() -> Any:
            found = without_derivatives(
                "solve_ivp", lambda: brent(residual, start, end, 4 * EPS, 4 * EPS, 200)
            )
            return at_root("solve_ivp", residual, found["root"], lambda g, y: y / g(xp.ones_like(y)))

        return cond(crosses, root, lambda: end[0])
