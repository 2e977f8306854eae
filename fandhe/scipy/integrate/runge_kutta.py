"""Explicit Runge-Kutta pairs whose last stage is the first of the next step."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.scipy.integrate.method import Attempt, Method, combine, rms
from fandhe.scipy.iteration import Function


@dataclasses.dataclass
class RungeKutta(Method):
    order: int
    # The rows of Butcher's matrix from the second on. Row `end` has the weights of the solution.
    matrix: list[Any]
    end: int
    error_weights: list[Any]
    # The weights of the dense output's rows after the three of Hermite's cubic.
    dense_weights: list[Any]

    def __post_init__(self) -> None:
        self.degree = 3 + len(self.dense_weights)

    def start(self, y: Array, slope: Array) -> Array:
        return slope

    def attempt(self, fun: Function, t: Array, y: Array, h: Array, memory: Any, tolerances: Any) -> Attempt:
        slopes, states = [memory], [y]
        for row in self.matrix:
            states.append(y + h * combine(row, slopes))
            slopes.append(fun(t + round(float(sum(row)), 14) * h, states[-1]))
        new, last, change = states[self.end], slopes[self.end], h * combine(self.matrix[self.end - 1], slopes)
        rows = [change, h * memory - change, 2 * change - h * (memory + last)]
        rows += [h * combine(weights, slopes) for weights in self.dense_weights]
        errors = [h * combine(weights, slopes) for weights in self.error_weights]
        # Dormand and Prince's last two stages are at one time, so they differ by the Jacobian alone.
        stiffness = xp.abs(h) * rms(last - slopes[self.end - 1]) / rms(new - states[self.end - 1])
        return Attempt(new, errors, rows, last, len(self.matrix), stiffness=stiffness)

    def error_norm(self, scaled: list[Array]) -> Array:
        if len(scaled) == 1:
            return rms(scaled[0])
        fifth, third = map(rms, scaled)
        return xp.where(fifth == 0, 0, fifth**2 / xp.hypot(fifth, third / 10))


def _rows(*rows: str) -> list[Any]:
    def number(text: str) -> float:
        above, _, below = text.partition("/")
        return int(above) / int(below or 1)

    return [np.array(list(map(number, row.split()))) for row in rows]


# Bogacki and Shampine, A 3(2) pair of Runge-Kutta formulas, 1989.
RK23 = RungeKutta(3, _rows("1/2", "0 3/4", "2/9 1/3 4/9"), 3, _rows("-5/72 1/12 1/9 -1/8"), [])

# Dormand and Prince, A family of embedded Runge-Kutta formulae, 1980, with Shampine's dense output (1986).
RK45 = RungeKutta(
    5,
    _rows(
        "1/5",
        "3/40 9/40",
        "44/45 -56/15 32/9",
        "19372/6561 -25360/2187 64448/6561 -212/729",
        "9017/3168 -355/33 46732/5247 49/176 -5103/18656",
        "35/384 0 500/1113 125/192 -2187/6784 11/84",
    ),
    6,
    _rows("71/57600 0 -71/16695 71/1920 -17253/339200 22/525 -1/40"),
    _rows(
        "-12715105075/11282082432 0 87487479700/32700410799 -10690763975/1880347072 "
        "701980252875/199316789632 -1453857185/822651844 69997945/29380423"
    ),
)


@functools.cache
def dop853() -> RungeKutta:
    """Dormand and Prince's method of order 8. Its 200 coefficients are read from SciPy."""
    from scipy.integrate import DOP853

    matrix = [*DOP853.A[1:], DOP853.B, *DOP853.A_EXTRA]
    return RungeKutta(8, matrix, DOP853.n_stages, [DOP853.E5, DOP853.E3], list(DOP853.D))
