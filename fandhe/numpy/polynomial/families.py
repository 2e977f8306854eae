"""The six families of `numpy.polynomial`, and what they share beyond arithmetic: calculus, grids and fits."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.numpy.arrays import creation, datatypes, manipulation
from fandhe.numpy.numerics.polynomial_algebra import floating, least_squares_fit
from fandhe.numpy.operands import as_array, as_integers, normalize_axis
from fandhe.numpy.polynomial.polyutils import trimcoef, trimseq
from fandhe.numpy.polynomial.series_algebra import Algebra, Rule, as_degree
from fandhe.numpy.rearranging import joining


def _terms(c: ArrayLike, axis: int) -> list[Array]:
    series = floating(manipulation.atleast_1d(c))
    return list(manipulation.moveaxis(series, normalize_axis("polynomial", axis, series.ndim), 0))


def _check_scalar(name: str, x: ArrayLike) -> None:
    if datatypes.ndim(x):
        raise ShapeError(f"polynomial: {name} must be a scalar.")


@dataclass(frozen=True)
class Family(Algebra):
    """`integral(n)` gives `(u, v, w)`, where `P[n+1] / u + v * P[n] + w * P[n-1]` has the slope `P[n]`."""

    integral: Rule
    prefix: str

    def trim(self, c: ArrayLike, tol: float = 0) -> Array:
        """`c` without the coefficients at its end that are no larger than `tol`."""
        return trimcoef(c, tol)

    def _spill(self, terms: dict[int, Array], n: int) -> list[Array]:
        """What the integrals of the terms of degree `n` and `n + 1` add to degree `n`."""
        weights = {n: self.integral(n)[1], n + 1: self.integral(n + 1)[2]}
        return [weight * terms[k] for k, weight in weights.items() if weight and k in terms]

    def der(self, c: ArrayLike, m: int = 1, scl: ArrayLike = 1, axis: int = 0) -> Array:
        """The `m`th derivative of the series along `axis`, multiplied by `scl` at each step."""
        terms = _terms(c, axis)
        for _ in range(as_degree("the order m", m)):
            # Solves for the series whose integral this is, from the top down.
            slopes: dict[int, Array] = {}
            for n in range(len(terms) - 1, 0, -1):
                rest = functools.reduce(Array.__sub__, self._spill(slopes, n), terms[n])
                slopes[n - 1] = rest * self.integral(n - 1)[0]
            terms = [slopes[n] * scl for n in sorted(slopes)] or [terms[0] * 0]
        return manipulation.moveaxis(joining.stack(terms), 0, axis)

    def integ(
        self, c: ArrayLike, m: int = 1, k: Any = (), lbnd: ArrayLike = 0, scl: ArrayLike = 1, axis: int = 0
    ) -> Array:
        """The `m`th antiderivative along `axis`. Each step multiplies by `scl`, and is `k[i]` at `lbnd`."""
        terms, constants = _terms(c, axis), list(k) if np.iterable(k) else [k]
        if len(constants) > (order := as_degree("the order m", m)):
            raise ArgumentError(f"int: there are {len(constants)} constants for {order} integrations.")
        _check_scalar("lbnd", lbnd)
        _check_scalar("scl", scl)
        for constant in constants + [0] * (order - len(constants)):
            given = {n: term * scl for n, term in enumerate(terms)}
            terms = [creation.zeros_like(given[0])]
            terms += [sum(self._spill(given, n + 1), given[n] / self.integral(n)[0]) for n in given]
            terms[0] = constant - self.val(lbnd, joining.stack(terms), tensor=False)
            if len(terms) == 2 and not terms[0].ndim:
                terms = list(trimseq(joining.stack(terms)))
        return manipulation.moveaxis(joining.stack(terms), 0, axis)

    def _at_points(self, c: ArrayLike, *xs: ArrayLike) -> Any:
        points = [as_array("val", x) for x in xs]
        if len({x.shape for x in points}) > 1:
            raise ShapeError("val: the coordinates must have one shape.")
        for i, x in enumerate(points):
            c = self.val(x, c, tensor=not i)
        return c

    def val2d(self, x: ArrayLike, y: ArrayLike, c: ArrayLike) -> Any:
        """The series in two variables at the points `(x, y)`."""
        return self._at_points(c, x, y)

    def val3d(self, x: ArrayLike, y: ArrayLike, z: ArrayLike, c: ArrayLike) -> Any:
        """The series in three variables at the points `(x, y, z)`."""
        return self._at_points(c, x, y, z)

    def valnd(self, pts: Any, c: ArrayLike) -> Any:
        """The series in any number of variables at the points whose coordinates are the items of `pts`."""
        return self._at_points(c, *pts)

    def grid2d(self, x: ArrayLike, y: ArrayLike, c: ArrayLike) -> Any:
        """The series in two variables at every pair of an `x` and a `y`."""
        return self.val(y, self.val(x, c))

    def grid3d(self, x: ArrayLike, y: ArrayLike, z: ArrayLike, c: ArrayLike) -> Any:
        """The series in three variables at every triple of an `x`, a `y` and a `z`."""
        return self.val(z, self.grid2d(x, y, c))

    def vander(self, x: ArrayLike, deg: int) -> Array:
        """Each polynomial up to degree `deg` at `x`, along a new last axis."""
        points = floating(manipulation.atleast_1d(x))
        rows = self._multiples(lambda p: points * p, creation.ones_like(points), as_degree("deg", deg) + 1)
        return manipulation.moveaxis(joining.stack(rows), 0, -1)

    def _vander_products(self, degrees: Any, *xs: ArrayLike) -> Array:
        if len(degrees) != len(xs):
            raise ShapeError(f"vander: needs {len(xs)} degrees, not {len(degrees)}.")
        found, *others = map(self.vander, creation.asarray(xs), degrees)
        for other in others:
            products = found[..., :, None] * other[..., None, :]
            found = products.reshape(*found.shape[:-1], found.shape[-1] * other.shape[-1])
        return found

    def vander2d(self, x: ArrayLike, y: ArrayLike, deg: Any) -> Array:
        """Each product of a polynomial in `x` and one in `y`, up to the two degrees, along a last axis."""
        return self._vander_products(deg, x, y)

    def vander3d(self, x: ArrayLike, y: ArrayLike, z: ArrayLike, deg: Any) -> Array:
        """`vander2d` in three variables."""
        return self._vander_products(deg, x, y, z)

    def fit(
        self, x: ArrayLike, y: ArrayLike, deg: Any, rcond: Any = None, full: bool = False, w: ArrayLike = None
    ) -> Any:
        """The series that fits `y` at `x`, by least squares with weights `w`.

        `deg` is its degree, or a list of the degrees to use. `full` adds a list of the residuals, rank,
        singular values and `rcond`.
        """
        degrees = sorted(as_degree("deg", each) for each in as_integers("fit", deg))
        if not degrees:
            raise DTypeError("fit: deg must be an integer, or a list of them that is not empty.")
        used = degrees if datatypes.ndim(deg) else slice(None)
        solution, diagnostics, _, _ = least_squares_fit(
            lambda points: self.vander(points, degrees[-1])[:, used], x, y, w, rcond, full
        )
        found = creation.zeros((degrees[-1] + 1, *solution.shape[1:]), solution.dtype)
        found[used] = solution
        return (found, diagnostics) if full else found


POWER = Family(lambda n: (1, 0, 0), lambda n: (n + 1, 0, 0), "poly")
CHEBYSHEV = Family(
    lambda n: (0.5, 0, 0.5) if n else (1, 0, 0),
    lambda n: (2 * (n + 1) if n else 1, 0, -0.5 / (n - 1) if n > 1 else 0),
    "cheb",
)
LEGENDRE = Family(
    lambda n: ((n + 1) / (2 * n + 1), 0, n / (2 * n + 1)), lambda n: (2 * n + 1, 0, -1 / (2 * n + 1)), "leg"
)
HERMITE = Family(lambda n: (0.5, 0, n), lambda n: (2 * (n + 1), 0, 0), "herm")
HERMITE_E = Family(lambda n: (1, 0, n), lambda n: (n + 1, 0, 0), "herme")
LAGUERRE = Family(lambda n: (-(n + 1), 2 * n + 1, -n), lambda n: (-1, 1, 0), "lag")
