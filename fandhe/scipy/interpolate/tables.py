"""`interp1d`: a table of values, read between its rows."""

from __future__ import annotations

from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.scipy.interpolate.bsplines import make_interp_spline
from fandhe.scipy.interpolate.interpolant import Interpolant, in_place_of, interval, over
from fandhe.scipy.iteration import as_double, require

_DEGREES = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3}
_LOOKUPS = ("linear", "nearest", "nearest-up", "previous", "next")


class interp1d(Interpolant):
    """The function through `(x, y)` that is linear between the points, or of another `kind`."""

    _static = ("axis", "bounds_error", "_kind")

    def __init__(
        self,
        x: Any,
        y: Any,
        kind: str | int = "linear",
        axis: int = -1,
        copy: bool = True,
        bounds_error: bool | None = None,
        fill_value: Any = np.nan,
        assume_sorted: bool = False,
    ) -> None:
        x, y, degree = as_double(x), as_double(y), _DEGREES.get(kind, kind) if isinstance(kind, str) else kind
        if x.ndim != 1 or not y.ndim or y.shape[axis] != x.size:
            raise ShapeError("interp1d: x must be 1-D, and as long as y along the interpolation axis.")
        if isinstance(degree, str) and kind not in _LOOKUPS:
            raise ArgumentError(f"interp1d: kind must be a degree or one of {[*_LOOKUPS, *_DEGREES]}.")
        if not assume_sorted:
            order = xp.argsort(x, stable=True)
            x, y = x[order], xp.take(y, order, axis=axis)
        self.x, self.y, self.axis, self._kind = x, y, axis % y.ndim, kind
        rows = xp.moveaxis(y, axis, 0)
        self._spline = (
            None if isinstance(degree, str) else make_interp_spline(x, rows, degree, check_finite=False)
        )
        self._set_outside(bounds_error, fill_value)

    def _set_outside(self, bounds_error: bool | None, fill_value: Any) -> None:
        extrapolates = isinstance(fill_value, str) and fill_value == "extrapolate"
        if extrapolates and bounds_error:
            raise ArgumentError("interp1d: Cannot extrapolate and raise at the same time.")
        self.bounds_error = not extrapolates if bounds_error is None else bounds_error
        pair = fill_value if isinstance(fill_value, tuple) and len(fill_value) == 2 else (fill_value,) * 2
        self._fills = None if extrapolates else tuple(map(as_double, pair))

    def _read(self, x: Array, rows: Array) -> Any:
        grid = self.x
        if self._spline is not None:
            return self._spline(x)
        if self._kind == "linear":
            i = interval(grid, x)
            return rows[i] + over((x - grid[i]) / (grid[i + 1] - grid[i]), rows) * (rows[i + 1] - rows[i])
        if self._kind == "previous":
            return xp.where(
                over(x >= grid[0], rows), rows[xp.searchsorted(grid[1:], x, side="right")], np.nan
            )
        if self._kind == "next":
            return xp.where(over(x <= grid[-1], rows), rows[xp.searchsorted(grid[:-1], x)], np.nan)
        middles = grid[1:] / 2 + grid[:-1] / 2
        return rows[xp.searchsorted(middles, x, side="left" if self._kind == "nearest" else "right")]

    def __call__(self, x: Any) -> Array:
        x, rows = as_double(x), xp.moveaxis(self.y, self.axis, 0)
        values, below, above = self._read(x, rows), x < self.x[0], x > self.x[-1]
        if self.bounds_error:
            require("interp1d", ~(below | above), "A value in x_new is outside the interpolation range.")
        elif self._fills is not None:
            values = xp.where(
                over(below, rows), self._fills[0], xp.where(over(above, rows), self._fills[1], values)
            )
        return in_place_of(values, x.ndim, self.axis)
