"""Roots between two points at which a function has opposite signs, in loops that can be compiled."""

from __future__ import annotations

from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.scipy.iteration import Function, State, loop, pick

Point = tuple[Array, Array]


def brent(
    f: Function, a: Point, b: Point, xtol: Any, rtol: Any, maxiter: int, *, hyperbolic: bool = False
) -> State:
    """Brent's method (Algorithms for Minimization without Derivatives, 1973), from two pairs `(x, f(x))`.

    `best` and `far` bracket the root. `old` is the previous `best`, and `steps` are the last two steps.
    """

    def ordered(s: State) -> Any:
        (old, f_old), (best, f_best) = s["old"], s["best"]
        crossed = (f_old < 0) != (f_best < 0)
        s = s | pick(
            crossed, {"far": s["old"], "steps": (best - old,) * 2}, {k: s[k] for k in ("far", "steps")}
        )
        swapped = {"old": s["best"], "best": s["far"], "far": s["best"]}
        return s | pick(xp.abs(s["far"][1]) < xp.abs(f_best), swapped, {k: s[k] for k in swapped})

    def limits(s: State) -> tuple[Array, Array]:
        """The shortest step, and the step of a bisection."""
        return (xtol + rtol * xp.abs(s["best"][0])) / 2, (s["far"][0] - s["best"][0]) / 2

    def converged(s: State) -> Any:
        shortest, half = limits(s)
        return (s["best"][1] == 0) | (xp.abs(half) < shortest)

    def step(s: State) -> Any:
        (old, f_old), (best, f_best), (far, f_far) = s["old"], s["best"], s["far"]
        (before, last), (shortest, half) = s["steps"], limits(s)
        to_old, to_far = (f_old - f_best) / (old - best), (f_far - f_best) / (far - best)
        if hyperbolic:
            curved = (f_far - f_old) / (f_far * to_old - f_old * to_far)
        else:
            curved = (f_far * to_far - f_old * to_old) / (to_far * to_old * (f_far - f_old))
        trial = -f_best * xp.where(old == far, 1 / to_old, curved)
        trusted = (xp.abs(before) > shortest) & (xp.abs(f_best) < xp.abs(f_old))
        trusted = trusted & (2 * xp.abs(trial) < xp.minimum(xp.abs(before), 3 * xp.abs(half) - shortest))
        steps = pick(trusted, (last, trial), (half, half))
        new = best + xp.where(xp.abs(steps[1]) > shortest, steps[1], xp.where(half > 0, shortest, -shortest))
        return ordered(s | {"old": s["best"], "best": (new, f(new)), "steps": steps, "count": s["count"] + 1})

    def going(s: State) -> Any:
        return ~converged(s) & (s["count"] < maxiter) & ~xp.isnan(s["best"][1])

    start = {"old": a, "best": b, "far": a, "steps": (b[0] - a[0],) * 2, "count": 0}
    end = loop(going, step, ordered(start))
    return _found(end["best"][0], converged(end) & ~xp.isnan(end["best"][1]), end["count"])


def bisection(f: Function, a: Point, b: Point, xtol: Any, rtol: Any, maxiter: int) -> State:
    """Halves the bracket between two pairs `(x, f(x))`."""

    def step(s: State) -> State:
        width = s["width"] / 2
        x = s["left"] + width
        value = f(x)
        done = (value == 0) | (xp.abs(width) < xtol + rtol * xp.abs(x))
        left = xp.where((value < 0) == (a[1] < 0), x, s["left"])
        count = xp.where(xp.isnan(value), maxiter, s["count"] + 1)
        return {"x": x, "left": left, "width": width, "done": done & ~xp.isnan(value), "count": count}

    start = {"x": xp.where(a[1] == 0, a[0], b[0]), "left": a[0], "width": b[0] - a[0], "count": 0}
    start["done"] = (a[1] == 0) | (b[1] == 0)
    end = loop(lambda s: ~s["done"] & (s["count"] < maxiter), step, start)
    return _found(end["x"], end["done"], end["count"])


def _found(root: Array, converged: Array, count: Array) -> State:
    return {"root": root, "converged": converged, "iterations": count, "function_calls": count + 2}
