"""Piecewise polynomials in the power basis."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.core.errors import ShapeError
from fandhe.scipy.interpolate.interpolant import Interpolant, in_place_of, integral, interval, over, within
from fandhe.scipy.iteration import as_double, require
from fandhe.transforms.implicit import at_root
from fandhe.transforms.stop_gradient import stop_gradient


def _horner(rows: Any, s: Any) -> Any:
    total = rows[0] + 0 * s if len(rows) == 1 else rows[0]
    for row in rows[1:]:
        total = total * s + row
    return total


def _differentiated(rows: list[Any], nu: int) -> list[Any]:
    degree = len(rows) - 1
    kept = [row * math.perm(degree - j, nu) for j, row in enumerate(rows[: max(degree + 1 - nu, 0)])]
    return rows if not nu else kept or [xp.zeros_like(rows[0])]


class PPoly(Interpolant):
    """The polynomial with coefficients `c[:, i]`, highest first, in `t - x[i]` on each interval of `x`."""

    _static = ("extrapolate", "axis")

    def __init__(self, c: Any, x: Any, extrapolate: Any = None, axis: int = 0) -> None:
        self.c, self.x = xp.moveaxis(as_double(c), (axis, axis + 1), (0, 1)), as_double(x)
        self.extrapolate, self.axis = True if extrapolate is None else extrapolate, axis
        if self.x.ndim != 1 or self.c.shape[1] != self.x.size - 1:
            raise ShapeError("PPoly: c must have a column for each interval of x.")
        require("PPoly", xp.diff(self.x) >= 0, "the breakpoints must increase.")

    def _with(self, rows: list[Any], **changed: Any) -> Self:
        return self._of(**vars(self) | {"c": xp.stack(rows)} | changed)

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Array:
        x = within(
            as_double(x), self.x[0], self.x[-1], self.extrapolate if extrapolate is None else extrapolate
        )
        i = interval(self.x, x)
        rows = _differentiated([row[i] for row in self.c], nu)
        return in_place_of(_horner(rows, over(x - self.x[i], self.c, 2)), x.ndim, self.axis)

    def derivative(self, nu: int = 1) -> Self:
        """The piecewise polynomial of its derivative."""
        return self.antiderivative(-nu) if nu < 0 else self._with(_differentiated(list(self.c), nu))

    def antiderivative(self, nu: int = 1) -> Self:
        """The piecewise polynomial of its integral from the first breakpoint."""
        if nu <= 0:
            return self.derivative(-nu)
        rows, widths = list(self.c), over(xp.diff(self.x), self.c, 2)
        for _ in range(nu):
            rows = [row / (len(rows) - j) for j, row in enumerate(rows)]
            rows.append(xp.cumulative_sum(widths * _horner(rows, widths), axis=0, include_initial=True)[:-1])
        return self._with(rows, extrapolate=self.extrapolate != "periodic" and self.extrapolate)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        """Its integral from `a` to `b`."""
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        return integral(self.antiderivative(), a, b, self.x[0], self.x[-1], extrapolate)

    def solve(self, y: Any = 0.0, discontinuity: bool = True, extrapolate: Any = None) -> Any:
        """Where a scalar polynomial equals `y`. SciPy finds the places, so this works only op by op."""
        from scipy.interpolate import PPoly as Theirs

        if self.c.ndim != 2:
            raise ShapeError("PPoly.solve: the polynomial must have scalar values.")
        c, x, level = map(np.asarray, stop_gradient((self.c, self.x, as_double(y))))
        found = Theirs(c, x, self.extrapolate).solve(level, discontinuity, extrapolate)
        return at_root(
            "PPoly.solve", lambda x: self(x) - y, xp.asarray(found), lambda g, r: r / g(xp.ones_like(r))
        )

    def roots(self, discontinuity: bool = True, extrapolate: Any = None) -> Any:
        """`solve` for 0."""
        return self.solve(0.0, discontinuity, extrapolate)
