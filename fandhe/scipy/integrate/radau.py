"""Radau IIA of order 5, for stiff equations.

See Hairer and Wanner, Solving Ordinary Differential Equations II, section IV.8.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.scipy.integrate.dense_output import rise
from fandhe.scipy.integrate.method import Attempt, Method, combine, rms
from fandhe.scipy.iteration import EPS, Function, State, dense_solve, loop, solve_or_nan
from fandhe.transforms.implicit import at_root, without_derivatives
from fandhe.transforms.jacobians import jacfwd

_NODES = np.array([0.4 - 6**0.5 / 10, 0.4 + 6**0.5 / 10, 1])
# Collocation: the rows integrate 1, x and x**2 exactly, from 0 to each node.
_POWERS = np.vander(_NODES, 3, increasing=True)
_MATRIX = (_POWERS * _NODES[:, None] / [1, 2, 3]) @ np.linalg.inv(_POWERS)
_ERROR_WEIGHTS = np.array([-13 - 7 * 6**0.5, -13 + 7 * 6**0.5, -1]) / 3
# From the stages to the rows of the cubic through them.
_TO_ROWS = np.linalg.inv(np.stack([rise(list(row), _NODES) for row in np.eye(3)], axis=1))
_MAX_ITERATIONS = 7

# The matrix has a real eigenvalue and a complex pair, so Newton's 3n equations split into two systems of n.
_values, _vectors = np.linalg.eig(_MATRIX)
_real, _complex = np.argmin(np.abs(_values.imag)), np.argmax(_values.imag)
_REAL = float(_values[_real].real), _vectors[:, _real].real, np.linalg.inv(_vectors)[_real].real
_COMPLEX = complex(_values[_complex]), 2 * _vectors[:, _complex], np.linalg.inv(_vectors)[_complex]


def _defects(fun: Function, t: Array, y: Array, h: Array, stages: Array) -> Array:
    """The collocation equations, for the changes of `y` at the three nodes."""
    slopes = [fun(t + node * h, y + z) for node, z in zip(_NODES.tolist(), stages, strict=True)]
    return stages - h * xp.stack([combine(row, slopes) for row in _MATRIX])


def _simplified_newton(fun: Function, t: Array, y: Array, h: Array, guess: Array, tolerances: Any) -> State:
    """The stages, by Newton's method with the Jacobian of the step's start."""
    rtol, atol = tolerances
    jacobian, identity = jacfwd(lambda y: fun(t, y))(y), xp.eye(y.size)
    # An infinite slope, as of a square root at 0, would only spoil the iteration.
    jacobian = xp.where(xp.isfinite(jacobian), jacobian, 0)
    inverses = [solve_or_nan(identity - value * h * jacobian, identity) for value, _, _ in (_REAL, _COMPLEX)]
    scale, tightest = atol + rtol * xp.abs(y), xp.min(xp.asarray(rtol))
    goal = xp.maximum(10 * EPS / tightest, xp.minimum(0.03, xp.sqrt(tightest)))

    def step(s: State) -> State:
        defects = list(_defects(fun, t, y, h, s["stages"]))
        parts = zip((_REAL, _COMPLEX), inverses, strict=True)
        real, paired = (
            xp.real(right[:, None] * (inverse @ combine(left, defects)))
            for (_, right, left), inverse in parts
        )
        size, count = rms((real + paired) / scale), s["count"] + 1
        rate = size / s["size"]
        left = size * rate / (1 - rate)
        converged = (size < goal / 1000) | ((count > 1) & (rate < 1) & (left < goal))
        hopeful = (rate < 1) & (left * rate ** (_MAX_ITERATIONS - count) <= goal) & (count < _MAX_ITERATIONS)
        stages = s["stages"] - real - paired
        return {"stages": stages, "size": size, "count": count, "converged": converged, "hopeful": hopeful}

    start = {"stages": guess, "size": np.inf, "count": 0, "converged": False, "hopeful": True}
    return loop(lambda s: s["hopeful"] & ~s["converged"], step, start) | {"filter": inverses[0]}


class Radau(Method):
    """Its memory is the last step's length and dense output, from which the stages are extrapolated."""

    order, degree, is_implicit = 4, 3, True

    def start(self, y: Array, slope: Array) -> tuple[Array, list[Array]]:
        return xp.asarray(np.inf), [xp.zeros_like(y)] * 3

    def attempt(self, fun: Function, t: Array, y: Array, h: Array, memory: Any, tolerances: Any) -> Attempt:
        def search() -> State:
            before, rows = memory
            guess = rise(rows, 1 + xp.where(before == 0, 0, h / before) * _NODES[:, None]) - rows[0]
            return _simplified_newton(fun, t, y, h, guess, tolerances)

        found = without_derivatives("solve_ivp", search)
        # A failed iteration counts as a step of no length, whose derivatives are finite.
        span, root = xp.where(found["converged"], h, 0), xp.where(found["converged"], found["stages"], 0)
        stages: Any = list(at_root("solve_ivp", lambda z: _defects(fun, t, y, span, z), root, dense_solve))
        error = _REAL[0] * found["filter"] @ (h * fun(t, y) + combine(_ERROR_WEIGHTS, stages))
        rows = [stages[2], *(combine(weights, stages) for weights in _TO_ROWS[1:])]
        safety = 0.9 * (2 * _MAX_ITERATIONS + 1) / (2 * _MAX_ITERATIONS + found["count"])
        errors = [xp.where(found["converged"], error, np.inf)]
        return Attempt(y + stages[2], errors, rows, (h, rows), 3 * found["count"] + 1, safety)
