"""An interpolant that SciPy built from constants is converted to ours when a method gets a traced value."""

from __future__ import annotations

from typing import Any

from scipy import interpolate as theirs

import fandhe.numpy as xp
from fandhe.adapt import calls, shadows
from fandhe.adapt.calls import Function
from fandhe.scipy import interpolate as ours


def _piecewise(curve: Any) -> Any:
    curve = theirs.PPoly.from_bernstein_basis(curve) if isinstance(curve, theirs.BPoly) else curve
    converted = ours.PPoly(curve.c, curve.x, curve.extrapolate)
    converted.axis = curve.axis
    return converted


def _bspline(curve: Any) -> Any:
    converted = ours.BSpline(curve.t, curve.c, curve.k, curve.extrapolate)
    converted.axis = curve.axis
    return converted


def _table(table: Any) -> Any:
    converted = ours.interp1d._of(
        x=xp.asarray(table.x), y=xp.asarray(table.y), axis=table.axis, _kind=table._kind
    )
    converted._spline = None
    if table._kind == "spline":
        t, c, k = table._spline.tck
        converted._spline = ours.BSpline(t, c.reshape(-1, *table._y_extra_shape), k)
    converted._set_outside(table.bounds_error, table.fill_value)
    return converted


def _grid(grid: Any) -> Any:
    return ours.RegularGridInterpolator(
        grid.grid, grid.values, grid.method, grid.bounds_error, grid.fill_value
    )


def _univariate(curve: Any) -> Any:
    return ours.UnivariateSpline._of(_spline=ours.BSpline(*curve._eval_args), ext=curve.ext)


def _bivariate(surface: Any) -> Any:
    *knots, c = map(xp.asarray, surface.tck)
    shape = [t.size - k - 1 for t, k in zip(knots, surface.degrees, strict=True)]
    return ours.RectBivariateSpline._of(_knots=knots, _c=xp.reshape(c, shape), degrees=tuple(surface.degrees))


def _convert(kinds: tuple[type, ...], convert: Function, *names: str) -> None:
    """A method may be inherited from a base that other kinds share."""

    def replace(name: str) -> None:
        method = getattr(kinds[0], name)

        def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            if isinstance(self, kinds) and shadows.reaches_traced(args, kwargs):
                return calls.callee(getattr(convert(self), name))(*args, **kwargs)
            return calls.ordinary(method)(self, *args, **kwargs)

        calls.replace(method, call)

    for name in names:
        replace(name)


_convert((theirs.PPoly, theirs.BPoly), _piecewise, "__call__", "integrate", "solve")
_convert((theirs.BSpline,), _bspline, "__call__", "integrate")
_convert((theirs.interp1d,), _table, "__call__")
_convert((theirs.RegularGridInterpolator,), _grid, "__call__")
_convert((theirs.UnivariateSpline,), _univariate, "__call__", "integral", "derivatives")
_convert((theirs.BivariateSpline,), _bivariate, "__call__", "ev")
