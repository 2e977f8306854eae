"""Splines in the B-spline basis."""

from __future__ import annotations

import functools
from typing import Any, Self

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.scipy.interpolate.interpolant import (
    Interpolant,
    in_place_of,
    integral,
    interval,
    over,
    samples,
    within,
)
from fandhe.scipy.iteration import as_double, require
from fandhe.scipy.linalg.banded import solve_banded


def basis(t: Array, k: int, x: Array, nu: int = 0) -> tuple[Array, list[Any]]:
    """The first B-spline that is not zero at each `x`, and the derivative `nu` of that one and the next `k`.

    This is the recurrence of Cox and de Boor, whose last `nu` rounds differentiate.
    """
    first = interval(t[k : t.size - k], x)
    knots = [t[first + j] for j in range(1, 2 * k + 1)]
    values: list[Any] = [xp.where(xp.isnan(x), np.nan, float(nu <= k))]
    for degree in range(1, k + 1):
        raised = [0.0]
        for j, value in enumerate(values):
            left, right = knots[k + j - degree], knots[k + j]
            share = value / (right - left)
            down, up = (right - x, x - left) if degree <= k - nu else (-degree, degree)
            raised[-1:] = raised[-1] + down * share, up * share
        values = raised
    return first, values


def tensor_product(c: Array, bases: list[tuple[Array, list[Any]]]) -> Any:
    """The spline with coefficients `c`, from the results of `basis` for each of its first axes."""
    rank, indices, weights = len(bases), [], []
    for axis, (first, values) in enumerate(bases):
        shape = (*first.shape, *(len(values) if each == axis else 1 for each in range(rank)))
        indices.append(xp.reshape(first[..., None] + np.arange(len(values)), shape))
        weights.append(xp.reshape(xp.stack(values, axis=-1), shape))
    terms = over(functools.reduce(xp.multiply, weights), c, rank) * c[tuple(indices)]
    return xp.sum(terms, axis=tuple(range(-c.ndim, rank - c.ndim)))


class BSpline(Interpolant):
    """The spline of degree `k` with knots `t` and coefficients `c`."""

    _static = ("k", "extrapolate", "axis")

    def __init__(self, t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> None:
        self.t, self.c, self.k = as_double(t), xp.moveaxis(as_double(c), axis, 0), int(k)
        self.extrapolate, self.axis = extrapolate, axis % self.c.ndim
        if self.t.ndim != 1 or not k < self.t.size - k - 1 <= self.c.shape[0]:
            raise ShapeError("BSpline: Knots, coefficients and degree are inconsistent.")
        require("BSpline", xp.diff(self.t) >= 0, "Knots must be in a non-decreasing order.")

    @property
    def tck(self) -> tuple[Array, Array, int]:
        """The knots, the coefficients and the degree."""
        return self.t, self.c, self.k

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Array:
        t, k = self.t, self.k
        x = within(as_double(x), t[k], t[-k - 1], self.extrapolate if extrapolate is None else extrapolate)
        return in_place_of(tensor_product(self.c, [basis(t, k, x, nu)]), x.ndim, self.axis)

    def derivative(self, nu: int = 1) -> Self:
        """The spline of its derivative."""
        if nu <= 0:
            return self.antiderivative(-nu) if nu else self
        t, c, k = self.tck
        if nu > k:
            raise ArgumentError(f"BSpline.derivative: the order {nu} is above the degree {k}.")
        slopes = k * xp.diff(c[: t.size - k - 1], axis=0) / over(t[k + 1 : -1] - t[1 : -k - 1], c)
        return self._of(**vars(self) | {"t": t[1:-1], "c": slopes, "k": k - 1}).derivative(nu - 1)

    def antiderivative(self, nu: int = 1) -> Self:
        """The spline of its integral."""
        if nu <= 0:
            return self.derivative(-nu)
        t, c, k = self.tck
        areas = c[: t.size - k - 1] * over(t[k + 1 :] - t[: -k - 1], c) / (k + 1)
        raised = {
            "t": xp.concat([t[:1], t, t[-1:]]),
            "c": xp.cumulative_sum(areas, axis=0, include_initial=True),
        }
        options = {"k": k + 1, "extrapolate": self.extrapolate != "periodic" and self.extrapolate}
        return self._of(**vars(self) | raised | options).antiderivative(nu - 1)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        """Its integral from `a` to `b`. Without extrapolation, it is 0 outside its knots."""
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        low, high = self.t[self.k], self.t[-self.k - 1]
        if not extrapolate:
            a, b = clamped(a, low, high), clamped(b, low, high)
        return integral(self.antiderivative(), a, b, low, high, extrapolate or True)


def clamped(x: Any, low: Any, high: Any) -> Array:
    """As `clip`, but at a bound the slope is that of `x`."""
    return xp.where(x < low, low, xp.where(x > high, high, x))


def _with_ends(x: Array, inner: Array, k: int) -> Array:
    return xp.concat([xp.repeat(x[:1], k + 1), inner, xp.repeat(x[-1:], k + 1)])


def _not_a_knot(x: Array, k: int) -> Array:
    candidates, dropped = (x, (k + 1) // 2) if k % 2 else ((x[1:] + x[:-1]) / 2, k // 2)
    return _with_ends(x, candidates[dropped : candidates.size - dropped], k)


def _solve_rows(rows: list[tuple[Array, list[Any]]], right: Array, k: int) -> Array:
    """Solves the banded system whose rows, in order, are results of `basis`."""
    columns = xp.concat([first for first, _ in rows])[:, None] + np.arange(k + 1)
    entries = xp.concat([xp.stack(values, axis=1) for _, values in rows])
    diagonals = k + np.arange(right.shape[0])[:, None] - columns
    require("make_interp_spline", (diagonals >= 0) & (diagonals <= 2 * k), "the knots do not suit the data.")
    band = xp.zeros((2 * k + 1, right.shape[0]))
    band[diagonals, columns] = entries
    return xp.reshape(
        solve_banded((k, k), band, xp.reshape(right, (right.shape[0], -1)), check_finite=False), right.shape
    )


def _periodic(x: Array, y: Array, k: int) -> tuple[Array, Array]:
    """The knots and coefficients. A small system makes `k - 1` derivatives agree at the two ends."""
    require(
        "make_interp_spline", xp.isclose(y[0], y[-1], atol=1e-15), "a periodic `y` must end as it starts."
    )
    inner = x if k % 2 else xp.concat([x[:1], (x[:-2] + x[1:-1]) / 2, x[-1:]])
    turns, places = np.divmod(np.arange(-k, x.size + k), x.size - 1)
    t = inner[places] + turns * (x[-1] - x[0])
    size, before, flat = x.size + k - 1, (k - 1) // 2, xp.reshape(y, (x.size, -1))

    def ends(at: Array, orders: range) -> list[tuple[Array, list[Any]]]:
        return [basis(t, k, at, nu) for nu in orders]

    # One solution for the data, and one for each derivative that is fixed at an end.
    rows = [*ends(x[:1], range(1, before + 1)), basis(t, k, x), *ends(x[-1:], range(1, k - before))]
    free = xp.zeros((size, k - 1), dtype=y.dtype)
    free[np.r_[:before, before + x.size : size], np.arange(k - 1)] = 1
    data = xp.pad(flat, ((before, k - 1 - before), (0, 0)))
    both = _solve_rows(rows, xp.concat([free, data], axis=1), k)
    pairs = zip(ends(x[:1], range(1, k)), ends(x[-1:], range(1, k)), strict=True)
    gaps = xp.concat([tensor_product(both, [a]) - tensor_product(both, [b]) for a, b in pairs])
    c = both[:, k - 1 :] - both[:, : k - 1] @ xp.linalg.solve(gaps[:, : k - 1], gaps[:, k - 1 :])
    return t, xp.reshape(c, (size, *y.shape[1:]))


def _conditions(given: Any) -> list[tuple[int, Any]]:
    named = {"clamped": [(1, 0.0)], "natural": [(2, 0.0)], "not-a-knot": []}
    if isinstance(given, str) and given not in named:
        raise ArgumentError(f"make_interp_spline: Unknown boundary condition: {given}.")
    return named[given] if isinstance(given, str) else list(given or ())


def make_interp_spline(
    x: Any, y: Any, k: int = 3, t: Any = None, bc_type: Any = None, axis: int = 0, check_finite: bool = True
) -> BSpline:
    """The `BSpline` of degree `k` through the points `(x, y)`.

    >>> make_interp_spline([0, 1, 2, 3], [0, 1, 8, 27])(1.5).round(9)
    Array(3.375, dtype=float64)
    """
    x, y, axis = samples("make_interp_spline", x, y, axis, finite=check_finite)
    is_periodic = isinstance(bc_type, str) and bc_type == "periodic"
    sides = (None, None) if is_periodic else (bc_type,) * 2 if isinstance(bc_type, str) else bc_type
    left, right = map(_conditions, sides or (None, None))
    if t is not None and (is_periodic or not k):
        raise ArgumentError("make_interp_spline: the knots of this spline follow from x. Leave out t.")
    if k <= 1 and t is None and not left + right:
        t, c = xp.concat([x[:k], x, x[-1:]]), y
    elif is_periodic:
        t, c = _periodic(x, y, k)
    else:
        t = (
            as_double(t)
            if t is not None
            else _with_ends(x, x[1:-1], k)
            if left + right
            else _not_a_knot(x, k)
        )
        if t.size - k - 1 != x.size + len(left + right):
            raise ShapeError(
                f"make_interp_spline: {t.size} knots of degree {k} need {t.size - k - 1} points and boundary "
                f"conditions, not {x.size + len(left + right)}."
            )
        rows = [basis(t, k, x[:1], nu) for nu, _ in left], [basis(t, k, x[-1:], nu) for nu, _ in right]
        values = [[xp.zeros_like(y[:1]) + value for _, value in side] for side in (left, right)]
        c = _solve_rows([*rows[0], basis(t, k, x), *rows[1]], xp.concat([*values[0], y, *values[1]]), k)
    return BSpline._of(t=t, c=c, k=k, extrapolate="periodic" if is_periodic and k > 1 else True, axis=axis)
