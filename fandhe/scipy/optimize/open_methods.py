"""Iterations from a starting point, elementwise, in loops that can be compiled."""

from __future__ import annotations

from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.scipy.iteration import EPS, Function, State, loop, pick


def _until_settled(change: Function, start: State, tolerance: Function, maxiter: int, calls: int) -> State:
    """Subtracts `change(state)` from `x` until that is within the tolerance, or is not finite."""

    def step(s: State) -> Any:
        correction, rest = change(s)
        moving = ~s["done"] & ~s["stuck"]
        stuck = s["stuck"] | (moving & ~xp.isfinite(correction))
        done = s["done"] | (moving & (xp.abs(correction) <= tolerance(s["x"])))
        x = xp.where(moving & ~stuck, s["x"] - correction, s["x"])
        return rest | {"x": x, "done": done, "stuck": stuck, "count": s["count"] + 1}

    nowhere = xp.zeros(start["x"].shape, dtype=xp.bool)
    end = loop(
        lambda s: xp.any(~s["done"] & ~s["stuck"]) & (s["count"] < maxiter),
        step,
        start | {"done": nowhere, "stuck": nowhere, "count": 0},
    )
    counts = {"iterations": end["count"], "function_calls": calls * end["count"]}
    return {"root": end["x"], "converged": end["done"], "zero_der": end["stuck"], **counts}


def newton_halley(
    f: Function, slope: Function, curvature: Function | None, x0: Array, tolerance: Function, maxiter: int
) -> State:
    """Newton's method, or Halley's if there is a second derivative."""

    def change(s: State) -> tuple[Array, State]:
        value, first = f(s["x"]), slope(s["x"])
        step = value / first
        if curvature is not None:
            bend = step * curvature(s["x"]) / (2 * first)
            step = xp.where(xp.abs(bend) < 1, step / (1 - bend), step)
        return xp.where(value == 0, 0, step), {}

    return _until_settled(change, {"x": x0}, tolerance, maxiter, 2 if curvature is None else 3)


def secant(f: Function, x0: Array, x1: Array | None, tolerance: Function, maxiter: int) -> State:
    """The secant method. Without `x1`, it starts a little way from `x0`, where SciPy does."""
    if x1 is None:
        nudge = 1e-4 if x0.size == 1 else EPS**0.33
        x1 = x0 * (1 + nudge) + xp.where(xp.real(x0) >= 0, nudge, -nudge)
    first, second = (x0, f(x0)), (x1, f(x1))
    if x0.size == 1:
        first, second = pick(xp.abs(second[1]) < xp.abs(first[1]), (second, first), (first, second))

    def change(s: State) -> tuple[Array, State]:
        value, (old, f_old) = f(s["x"]), s["old"]
        return xp.where(value == 0, 0, value * (s["x"] - old) / (value - f_old)), {"old": (s["x"], value)}

    return _until_settled(change, {"x": second[0], "old": first}, tolerance, maxiter, 1)


def iterate(f: Function, x0: Array, xtol: Any, maxiter: int, *, accelerate: bool) -> State:
    """Repeats `x = f(x)`, with or without Steffensen's acceleration."""

    def step(s: State) -> State:
        old = s["x"]
        new = f(old)
        if accelerate:
            again = f(new)
            bend = again - 2 * new + old
            new = xp.where(bend != 0, old - (new - old) ** 2 / bend, again)
        done = xp.all(xp.abs(new - old) < xtol * xp.where(old != 0, xp.abs(old), 1))
        return {"x": new, "success": done, "nit": s["nit"] + 1}

    return loop(lambda s: ~s["success"] & (s["nit"] < maxiter), step, {"x": x0, "success": False, "nit": 0})
