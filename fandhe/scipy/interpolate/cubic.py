"""Piecewise cubics through data, which differ in how they choose the slope at each point."""

from __future__ import annotations

from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.scipy.interpolate.bsplines import make_interp_spline
from fandhe.scipy.interpolate.interpolant import over, samples
from fandhe.scipy.interpolate.piecewise import PPoly
from fandhe.scipy.iteration import as_double
from fandhe.scipy.linalg.banded import solve_banded


class CubicHermiteSpline(PPoly):
    """The piecewise cubic with the values `y` and the slopes `dydx` at `x`."""

    def __init__(self, x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> None:
        if xp.shape(dydx) != xp.shape(y):
            raise ShapeError("CubicHermiteSpline: The shapes of `y` and `dydx` must be identical.")
        self._fit(x, y, axis, extrapolate, lambda *_: xp.moveaxis(as_double(dydx), axis, 0))

    def _fit(self, x: Any, y: Any, axis: int, extrapolate: Any, choose: Any) -> None:
        """`choose(x, y, widths, chords)` gives the slopes."""
        self.x, y, self.axis = samples(type(self).__name__, x, y, axis)
        if self.x.size < 2:
            raise ShapeError(f"{type(self).__name__}: `x` must contain at least 2 elements.")
        widths = over(xp.diff(self.x), y)
        chords = xp.diff(y, axis=0) / widths
        slopes = choose(self.x, y, widths, chords)
        excess = (slopes[:-1] + slopes[1:] - 2 * chords) / widths
        self.c = xp.stack([excess / widths, (chords - slopes[:-1]) / widths - excess, slopes[:-1], y[:-1]])
        self.extrapolate = True if extrapolate is None else extrapolate


def _end_equation(condition: Any, h: Array, chords: Array, sign: int, alone: bool) -> tuple[Any, Any, Any]:
    """The factors of the end's slope and of its neighbour's, and the right side. `h` runs from that end."""
    if isinstance(condition, str) and condition == "not-a-knot":
        if h.size == 1:
            return 1.0, 0.0, chords[0]
        if h.size == 2 and alone:  # Three points give a parabola.
            return 1.0, 1.0, 2 * chords[0]
        both = h[0] + h[1]
        return h[1], both, ((h[0] + 2 * both) * h[1] * chords[0] + h[0] ** 2 * chords[1]) / both
    named = {"clamped": (1, 0.0), "natural": (2, 0.0)}
    order, value = named.get(condition, (0, 0)) if isinstance(condition, str) else condition
    if order not in (1, 2):
        raise ArgumentError(f"CubicSpline: bc_type={condition!r} is not allowed.")
    value = xp.zeros_like(chords[0]) + xp.asarray(value)
    return (1.0, 0.0, value) if order == 1 else (2.0, 1.0, 3 * chords[0] - sign * value * h[0] / 2)


class CubicSpline(CubicHermiteSpline):
    """The piecewise cubic through `(x, y)` whose second derivative is continuous.

    >>> import fandhe as fd
    >>> fd.grad(CubicSpline([0, 1, 2, 3], [0, 1, 8, 27]))(2.0).round(9)
    Array(12., dtype=float64)
    """

    def __init__(
        self, x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
    ) -> None:
        sides = (bc_type,) * 2 if isinstance(bc_type, str) else tuple(bc_type)
        names = {side if isinstance(side, str) else None for side in sides}

        def choose(x: Array, y: Array, widths: Array, chords: Array) -> Array:
            if names == {"periodic"}:
                return make_interp_spline(x, y, bc_type="periodic")(x, 1)
            h, alone = xp.diff(x), names == {"not-a-knot"}
            first = _end_equation(sides[0], h, chords, 1, alone)
            last = _end_equation(sides[1], h[::-1], chords[::-1], -1, alone)
            band = xp.zeros((3, x.size))
            band[0, 2:], band[1, 1:-1], band[2, :-2] = h[:-1], 2 * (h[:-1] + h[1:]), h[1:]
            (band[1, 0], band[0, 1]), (band[1, -1], band[2, -2]) = first[:2], last[:2]
            inner = 3 * (widths[1:] * chords[:-1] + widths[:-1] * chords[1:])
            right = xp.reshape(xp.concat([first[2][None], inner, last[2][None]]), (x.size, -1))
            return xp.reshape(solve_banded((1, 1), band, right, check_finite=False), y.shape)

        self._fit(
            x, y, axis, "periodic" if extrapolate is None and "periodic" in names else extrapolate, choose
        )


def _monotone_end(h: Array, chords: Array) -> Array:
    """A one-sided estimate, limited so that it keeps the data's shape."""
    slope = ((2 * h[0] + h[1]) * chords[0] - h[0] * chords[1]) / (h[0] + h[1])
    overshoots = (xp.sign(chords[0]) != xp.sign(chords[1])) & (xp.abs(slope) > 3 * xp.abs(chords[0]))
    return xp.where(xp.sign(slope) != xp.sign(chords[0]), 0, xp.where(overshoots, 3 * chords[0], slope))[None]


def _monotone_slopes(x: Array, y: Array, h: Array, chords: Array) -> Array:
    """Weighted harmonic means of the chords, after Fritsch and Butland (1984)."""
    if x.size == 2:
        return xp.concat([chords, chords])
    before, after, weights = chords[:-1], chords[1:], (2 * h[1:] + h[:-1], h[1:] + 2 * h[:-1])
    mean = (weights[0] + weights[1]) / (weights[0] / before + weights[1] / after)
    inner = xp.where(xp.sign(before) * xp.sign(after) > 0, mean, 0)
    return xp.concat([_monotone_end(h, chords), inner, _monotone_end(h[::-1], chords[::-1])])


class PchipInterpolator(CubicHermiteSpline):
    """The piecewise cubic through `(x, y)` that is monotonic wherever the data are."""

    def __init__(self, x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> None:
        self._fit(x, y, axis, extrapolate, _monotone_slopes)


def pchip_interpolate(xi: Any, yi: Any, x: Any, der: Any = 0, axis: int = 0) -> Any:
    """`PchipInterpolator(xi, yi)` at `x`, or its derivative `der`, or a list for a list of those."""
    curve = PchipInterpolator(xi, yi, axis)
    return [curve(x, nu) for nu in der] if xp.ndim(der) else curve(x, der)


class Akima1DInterpolator(CubicHermiteSpline):
    """Akima's piecewise cubic through `(x, y)`, which leans to the side where the chords change less."""

    def __init__(
        self, x: Any, y: Any, axis: int = 0, *, method: str = "akima", extrapolate: Any = None
    ) -> None:
        if method not in ("akima", "makima"):
            raise ArgumentError(f'Akima1DInterpolator: method must be "akima" or "makima", not {method!r}.')

        def choose(x: Array, y: Array, widths: Array, m: Array) -> Array:
            if x.size == 2:
                return xp.concat([m, m])
            for _ in range(2):
                m = xp.concat([2 * m[:1] - m[1:2], m, 2 * m[-1:] - m[-2:-1]])
            change = xp.abs(xp.diff(m, axis=0)) + (xp.abs(m[1:] + m[:-1]) / 2 if method == "makima" else 0)
            total = change[2:] + change[:-2]
            mean = (change[2:] * m[1:-2] + change[:-2] * m[2:-1]) / total
            return xp.where(total > 1e-9 * xp.max(total), mean, (m[3:] + m[:-3]) / 2)

        self._fit(x, y, axis, extrapolate or False, choose)
