"""FITPACK's interfaces, for splines through the data. Smoothing, which chooses knots, is refused."""

from __future__ import annotations

from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.core.errors import ArgumentError
from fandhe.scipy.interpolate.bsplines import BSpline, basis, clamped, make_interp_spline, tensor_product
from fandhe.scipy.interpolate.grids import tensor_spline
from fandhe.scipy.interpolate.interpolant import Interpolant
from fandhe.scipy.iteration import as_double, require
from fandhe.scipy.options import refuse

_OUTSIDE = {"extrapolate": 0, "zeros": 1, "raise": 2, "const": 3, 0: 0, 1: 1, 2: 2, 3: 3}


def splrep(
    x: Any,
    y: Any,
    w: Any = None,
    xb: Any = None,
    xe: Any = None,
    k: int = 3,
    task: int = 0,
    s: Any = None,
    t: Any = None,
    full_output: int = 0,
    per: int = 0,
    quiet: int = 1,
) -> tuple[Array, Array, int]:
    """The knots, coefficients and degree of the spline through `(x, y)`."""
    refuse("splrep", xb=xb, xe=xe, t=t, task=bool(task), full_output=bool(full_output), per=bool(per))
    refuse("splrep", **{"s other than 0": bool(s) or (s is None and w is not None)})
    spline = make_interp_spline(x, y, k, check_finite=False)
    return spline.t, xp.pad(spline.c, (0, k + 1)), k


def splev(x: Any, tck: Any, der: int = 0, ext: Any = 0) -> Any:
    """A spline or its derivative at `x`. Outside, `ext` 0 extrapolates, 1 gives 0, 2 raises and 3 clamps."""
    t, c, k = getattr(tck, "tck", tck)
    if isinstance(c, list) and xp.ndim(c[0]):
        return [splev(x, (t, each, k), der, ext) for each in c]
    if ext not in _OUTSIDE:
        raise ArgumentError(f"splev: ext must be one of {list(_OUTSIDE)}, not {ext!r}.")
    spline, x, ext = BSpline(t, c, k), as_double(x), _OUTSIDE[ext]
    low, high = spline.t[k], spline.t[-k - 1]
    values, outside = spline(clamped(x, low, high) if ext == 3 else x, der), (x < low) | (x > high)
    if ext == 2:
        require("splev", ~outside, "Found x value not in the domain.")
    return xp.where(outside, 0, values) if ext == 1 else values


def _refuse_smoothing(operation: str, s: Any, bbox: Any) -> None:
    refuse(operation, **{"s other than 0": s != 0}, bbox=any(each is not None for each in bbox))


class UnivariateSpline(Interpolant):
    """The spline through `(x, y)`, for `s=0`."""

    _static = ("ext",)

    def __init__(
        self,
        x: Any,
        y: Any,
        w: Any = None,
        bbox: Any = (None, None),
        k: int = 3,
        s: Any = None,
        ext: Any = 0,
        check_finite: bool = False,
    ) -> None:
        _refuse_smoothing(type(self).__name__, s, bbox)
        self._spline, self.ext = make_interp_spline(x, y, k, check_finite=check_finite), ext

    def __call__(self, x: Any, nu: int = 0, ext: Any = None) -> Any:
        return splev(x, self._spline, nu, self.ext if ext is None else ext)

    def derivative(self, n: int = 1) -> UnivariateSpline:
        """The spline of its derivative."""
        return self._of(_spline=self._spline.derivative(n), ext=1 if _OUTSIDE[self.ext] == 3 else self.ext)

    def antiderivative(self, n: int = 1) -> UnivariateSpline:
        """The spline of its integral."""
        return self._of(_spline=self._spline.antiderivative(n), ext=self.ext)

    def derivatives(self, x: Any) -> Array:
        """Its value and all its derivatives at one point."""
        return xp.stack([self(x, nu) for nu in range(self._spline.k + 1)])

    def integral(self, a: Any, b: Any) -> Any:
        """Its integral from `a` to `b`, with 0 outside the data."""
        return self._spline.integrate(a, b, extrapolate=False)


class InterpolatedUnivariateSpline(UnivariateSpline):
    """The spline through `(x, y)`."""

    def __init__(
        self,
        x: Any,
        y: Any,
        w: Any = None,
        bbox: Any = (None, None),
        k: int = 3,
        ext: Any = 0,
        check_finite: bool = False,
    ) -> None:
        super().__init__(x, y, w, bbox, k, 0, ext, check_finite)


class RectBivariateSpline(Interpolant):
    """The spline through the values `z` on the grid of `x` and `y`, for `s=0`. It is constant outside."""

    _static = ("degrees",)

    def __init__(
        self,
        x: Any,
        y: Any,
        z: Any,
        bbox: Any = (None,) * 4,
        kx: int = 3,
        ky: int = 3,
        s: Any = 0,
        maxit: int = 20,
    ) -> None:
        _refuse_smoothing("RectBivariateSpline", s, bbox)
        self.degrees = kx, ky
        self._knots, self._c = tensor_spline(
            [xp.ravel(as_double(x)), xp.ravel(as_double(y))], as_double(z), (kx, ky)
        )

    def __call__(self, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Any:
        x, y = as_double(x), as_double(y)
        points = (xp.reshape(x, (-1, 1)), xp.reshape(y, (1, -1))) if grid else (x, y)
        inside = [clamped(each, t[0], t[-1]) for each, t in zip(points, self._knots, strict=True)]
        return tensor_product(self._c, list(map(basis, self._knots, self.degrees, inside, (dx, dy))))

    def ev(self, xi: Any, yi: Any, dx: int = 0, dy: int = 0) -> Any:
        """Its values, or derivatives, at the points `(xi, yi)`."""
        return self(xi, yi, dx, dy, grid=False)
