"""Interpolation on a rectilinear grid."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.scipy.interpolate.bsplines import basis, make_interp_spline, tensor_product
from fandhe.scipy.interpolate.interpolant import Interpolant, over
from fandhe.scipy.iteration import as_double, is_known, require
from fandhe.scipy.options import refuse

_DEGREES = {"nearest": 0, "linear": 1, "slinear": 1, "cubic": 3, "quintic": 5}


def tensor_spline(grid: Sequence[Array], values: Array, degrees: Sequence[int]) -> tuple[list[Array], Array]:
    """The knots along each axis, and the coefficients, of the spline through values on a grid."""
    knots = []
    for axis, (x, k) in enumerate(zip(grid, degrees, strict=True)):
        if k:
            spline = make_interp_spline(x, values, k, axis=axis, check_finite=False)
            values = xp.moveaxis(spline.c, 0, axis)
        knots.append(spline.t if k else xp.concat([x[:1], (x[1:] + x[:-1]) / 2, x[-1:]]))
    return knots, values


class RegularGridInterpolator(Interpolant):
    """The function with `values` on the grid that has the coordinates `points` along each axis.

    The methods are "nearest", "linear", "slinear", "cubic" and "quintic". The last two are solved directly.
    """

    _static = ("method", "bounds_error")

    def __init__(
        self,
        points: Any,
        values: Any,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: Any = np.nan,
        *,
        solver: Any = None,
        solver_args: Any = None,
    ) -> None:
        name = "RegularGridInterpolator"
        refuse(name, solver=solver, solver_args=solver_args)
        grid, values = list(map(as_double, points)), xp.asarray(values)
        values = values if values.dtype.kind in "fc" else as_double(values)
        if [x.shape for x in grid] != [(size,) for size in values.shape[: len(grid)]]:
            raise ShapeError(
                f"{name}: the grid has shapes {[x.shape for x in grid]}, and the values {values.shape}."
            )
        for axis, x in enumerate(grid):
            if not is_known(descends := x[0] > x[-1]) or descends:
                grid[axis] = xp.where(descends, x[::-1], x)
                values = xp.where(descends, xp.flip(values, axis=axis), values)
            require(name, xp.diff(grid[axis]) > 0, "the points must be strictly ascending or descending.")
        self.grid, self.values, self.method = tuple(grid), values, method
        self.bounds_error, self.fill_value = bounds_error, fill_value
        self._spline = tensor_spline(grid, values, self._degrees(method))

    def _degrees(self, method: str) -> list[int]:
        if method not in _DEGREES:
            refuse("RegularGridInterpolator", **{f"method={method!r}": method.endswith(("pchip", "legacy"))})
            raise ArgumentError(f"RegularGridInterpolator: Method {method!r} is not defined.")
        return [0 if x.size == 1 else _DEGREES[method] for x in self.grid]

    def _coordinates(self, xi: Any) -> Sequence[Array]:
        rank = len(self.grid)
        if isinstance(xi, tuple) and len(xi) == rank > 1:
            return xp.broadcast_arrays(*map(as_double, xi))
        xi = as_double(xi[0] if isinstance(xi, tuple) and len(xi) == 1 else xi)
        xi = xp.reshape(xi, (-1, rank)) if xi.ndim <= 1 else xi
        if xi.shape[-1] != rank:
            raise ShapeError(
                f"RegularGridInterpolator: the points have dimension {xi.shape[-1]}, not {rank}."
            )
        return xp.unstack(xi, axis=-1)

    def __call__(self, xi: Any, method: str | None = None, *, nu: Any = None) -> Array:
        xs, degrees = self._coordinates(xi), self._degrees(method or self.method)
        knots, c = (
            self._spline if method in (None, self.method) else tensor_spline(self.grid, self.values, degrees)
        )
        # Halfway between two points, the nearest is the lower.
        places = [x if k else xp.nextafter(x, -np.inf) for x, k in zip(xs, degrees, strict=True)]
        orders = [0] * len(xs) if nu is None else nu
        values = tensor_product(c, list(map(basis, knots, degrees, places, orders)))
        outside = xp.any(
            xp.stack([(x < g[0]) | (x > g[-1]) for x, g in zip(xs, self.grid, strict=True)]), axis=0
        )
        if self.bounds_error:
            require("RegularGridInterpolator", ~outside, "One of the requested xi is out of bounds.")
        elif self.fill_value is not None:
            values = xp.where(over(outside, c, len(xs)), self.fill_value, values)
        return xp.asarray(values)


def interpn(
    points: Any,
    values: Any,
    xi: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> Array:
    """`RegularGridInterpolator` at `xi`. The method "splinef2d" is "cubic"."""
    method = "cubic" if method == "splinef2d" else method
    return RegularGridInterpolator(points, values, method, bounds_error, fill_value)(xi)
