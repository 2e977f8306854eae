"""Trust-region methods for equations and for least squares, in loops that can be compiled.

They follow the methods that SciPy runs, so that where there are several solutions they head for the same one.
"""

from __future__ import annotations

from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.scipy.iteration import EPS, Function, State, loop, pick, solve_or_nan
from fandhe.transforms.control.branches import cond

_RUNNING = -9


def _norm(x: Array, axis: int | None = None) -> Array:
    return xp.sqrt(xp.sum(x * x, axis=axis))


def _or_one(x: Array) -> Array:
    return xp.where(x > 0, x, 1)


def _dogleg(matrix: Array, value: Array, radius: Array) -> Array:
    """The step within `radius` on the path from the steepest descent's minimum to Newton's point."""
    newton = -solve_or_nan(matrix, value)
    nudged = matrix + EPS * xp.eye(value.size)
    newton = cond(xp.all(xp.isfinite(newton)), lambda: newton, lambda: -solve_or_nan(nudged, value))
    slope = value @ matrix
    downhill = -slope / _or_one(_norm(slope))
    cauchy = downhill * xp.minimum(_norm(slope) / _or_one(_norm(matrix @ downhill) ** 2), radius)
    onward = (newton - cauchy) / _or_one(_norm(newton - cauchy))
    along = cauchy @ onward
    edge = cauchy + onward * (xp.sqrt(xp.maximum(along**2 + radius**2 - cauchy @ cauchy, 0)) - along)
    step = xp.where(_norm(newton) <= radius, newton, edge)
    return xp.where(xp.all(xp.isfinite(step)), step, cauchy)


def hybrid(f: Function, jacobian: Function, x0: Array, xtol: Any, maxfev: int, factor: Any) -> State:
    """Powell's hybrid method, with the rules and the status codes of MINPACK (report ANL-80-74).

    The Jacobian gets Broyden's updates, and is computed again after two poor steps in a row.
    """

    def step(s: State) -> State:
        fresh = s["poor"] == 2
        matrix = cond(fresh, lambda: jacobian(s["x"]), lambda: s["matrix"])
        scale = xp.where(fresh, xp.maximum(s["scale"], _norm(matrix, 0)), s["scale"])
        scaled = _dogleg(matrix / scale, s["f"], s["radius"])
        move, length, before = scaled / scale, _norm(scaled), _norm(s["f"])
        value, predicted = f(s["x"] + move), s["f"] + matrix @ move
        gain = xp.where(_norm(value) < before, 1 - (_norm(value) / before) ** 2, -1)
        expected = 1 - (_norm(predicted) / before) ** 2
        ratio = xp.where(expected > 0, gain / expected, 0)

        poor, good = pick(ratio < 0.1, (xp.where(fresh, 0, s["poor"]) + 1, 0), (0, s["good"] + 1))
        radius = xp.where(s["nit"] == 0, xp.minimum(s["radius"], length), s["radius"])
        radius = xp.where((ratio >= 0.5) | (good > 1), xp.maximum(radius, 2 * length), radius)
        radius = xp.where(ratio < 0.1, radius / 2, xp.where(xp.abs(ratio - 1) <= 0.1, 2 * length, radius))
        x, now, nit = pick(ratio >= 1e-4, (s["x"] + move, value, s["nit"] + 1), (s["x"], s["f"], s["nit"]))
        slow_steps = xp.where(gain >= 1e-3, 0, s["slow"][0] + 1)
        slow_jacobians = xp.where(gain >= 0.1, 0, s["slow"][1] + (fresh | (s["nfev"] == 1)))

        size, nfev = _norm(scale * x), s["nfev"] + 1
        endings = [(radius <= xtol * size) | (_norm(now) == 0), nfev >= maxfev]
        endings += [xp.maximum(radius / 10, length) <= 10 * EPS * size, slow_jacobians == 5, slow_steps == 10]
        updated = matrix + (value - predicted)[:, None] * (scale * scaled / length**2)
        return {
            "x": x, "f": now, "matrix": xp.where(xp.all(xp.isfinite(updated)), updated, matrix),
            "scale": scale, "radius": radius, "poor": poor, "good": good, "nit": nit, "nfev": nfev,
            "slow": (slow_steps, slow_jacobians), "status": xp.select(endings, [1, 2, 3, 4, 5], 0),
        }  # fmt: skip

    matrix = jacobian(x0)
    scale = _or_one(_norm(matrix, 0))
    start = {
        "x": x0,
        "f": f(x0),
        "matrix": matrix,
        "scale": scale,
        "radius": factor * _or_one(_norm(scale * x0)),
    }
    counts = {"poor": 0, "good": 0, "slow": (0, 0), "nit": 0, "nfev": 1, "status": 0}
    end = loop(lambda s: s["status"] == 0, step, start | counts)
    return {"x": end["x"], "success": end["status"] == 1, "status": end["status"], "nfev": end["nfev"]}


def _damped(matrix: Array, value: Array, radius: Array) -> Any:
    """The step within `radius` that minimises `|value + matrix @ step|`."""
    left, singular, right = xp.linalg.svd(xp.where(xp.isfinite(matrix), matrix, 0), full_matrices=False)
    kept = singular > EPS * max(matrix.shape) * singular[0]
    force, square = xp.where(kept, singular * (value @ left), 0), xp.where(kept, singular**2, 1)

    def step(s: State) -> State:
        """Newton's method on the inverse of the step's length, which rises to the damping from below."""
        parts = force / (square + s["damping"])
        length = _norm(parts)
        damping = s["damping"] + (length / radius - 1) * length**2 / xp.sum(
            parts**2 / (square + s["damping"])
        )
        return {"damping": damping, "count": s["count"] + 1}

    def too_long(s: State) -> Any:
        return (_norm(force / (square + s["damping"])) > 1.01 * radius) & (s["count"] < 20)

    return -(force / (square + loop(too_long, step, {"damping": 0.0, "count": 0})["damping"])) @ right


def levenberg_marquardt(
    cost: Function, model: Function, x0: Array, x_scale: Any, factor: Any, tolerances: Any, max_nfev: int
) -> State:
    """Moré's form of the method (1978), with the status codes of `least_squares`.

    `model(x)` gives the residuals and their Jacobian. Without `x_scale`, its columns set the scale.
    """
    ftol, xtol, gtol = (0 if each is None else each for each in tolerances)

    def step(s: State) -> State:
        value, matrix = model(s["x"])
        scale = _or_one(xp.maximum(s["scale"], _norm(matrix, 0))) if x_scale is None else s["scale"]
        radius = xp.where(s["nfev"] == 1, factor * _or_one(_norm(scale * s["x"])), s["radius"])
        scaled = _damped(matrix / scale, value, radius)
        move, length, slope = scaled / scale, _norm(scaled), value @ matrix
        new = cost(s["x"] + move)
        gain, expected = s["cost"] - new, -(slope @ move) - _norm(matrix @ move) ** 2 / 2
        ratio = xp.where((expected > 0) & xp.isfinite(new), gain / expected, 0)
        grown = xp.where((ratio > 0.75) & (length > 0.95 * radius), 2 * radius, radius)

        if x_scale is None:
            flat = xp.max(xp.abs(slope) / scale) <= gtol * _norm(value)
            short = length <= xtol * _norm(scale * s["x"])
        else:
            flat, short = xp.max(xp.abs(slope)) < gtol, _norm(move) < xtol * (xtol + _norm(s["x"]))
        level = (gain < ftol * s["cost"]) & (ratio > 0.25)
        broken = ~xp.isfinite(s["cost"]) | ~xp.all(xp.isfinite(slope))
        endings = [broken, flat, level & short, level, short, s["nfev"] + 1 >= max_nfev]
        x, now = pick(gain > 0, (s["x"] + move, new), (s["x"], s["cost"]))
        return {
            "x": x, "cost": now, "scale": scale, "radius": xp.where(ratio < 0.25, length / 4, grown),
            "nfev": s["nfev"] + 1, "status": xp.select(endings, [-1, 1, 4, 2, 3, 0], _RUNNING),
        }  # fmt: skip

    scale = xp.zeros_like(x0) if x_scale is None else xp.ones_like(x0) / x_scale
    start = {"x": x0, "cost": cost(x0), "scale": scale, "radius": 0.0, "nfev": 1, "status": _RUNNING}
    end = loop(lambda s: s["status"] == _RUNNING, step, start)
    return {"x": end["x"], "success": end["status"] > 0, "status": end["status"], "nfev": end["nfev"]}
