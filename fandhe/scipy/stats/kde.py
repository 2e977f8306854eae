"""Kernel density estimation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.precision import methods_compute_in_double
from fandhe.scipy import special as sp
from fandhe.scipy.special.definitions import frozen
from fandhe.scipy.stats.real_line import HALF_LOG_TAU

__all__ = ["gaussian_kde"]


def _log_kernels(points: ArrayLike, dataset: ArrayLike, factor: ArrayLike) -> Array:
    """The log density at each point of a normal about each sample, whose Cholesky factor is `factor`."""
    x, data, factor = xp.atleast_2d(xp.asarray(points)), xp.asarray(dataset), xp.asarray(factor)
    size = len(data)
    if x.shape == (1, size):
        x = x.T
    if x.ndim != 2 or len(x) != size:
        raise ShapeError(f"gaussian_kde: points of shape {x.shape} do not have the data's {size} rows.")
    # Data far from the origin would lose their differences once they were whitened.
    centre = frozen(data[:, :1])
    x, data = (xp.linalg.solve_triangular(factor, each - centre, lower=True) for each in (x, data))
    squares = sum((x[i][:, None] - data[i]) ** 2 for i in range(size))
    return xp.subtract(squares / -2, xp.sum(xp.log(xp.diagonal(factor))) + size * HALF_LOG_TAU)


def density(points: ArrayLike, dataset: ArrayLike, weights: ArrayLike, factor: ArrayLike, log: bool) -> Array:
    """A mixture of normal densities about the columns of `dataset`, or its logarithm."""
    kernels = _log_kernels(points, dataset, factor)
    return (
        xp.asarray(sp.logsumexp(kernels, axis=1, b=weights))
        if log
        else xp.sum(xp.exp(kernels) * weights, axis=1)
    )


@methods_compute_in_double
class gaussian_kde:
    """A density estimate with Gaussian kernels, differentiable in the data, weights, bandwidth and points.

    `dataset` has a column for each sample. It has no `resample` or `integrate_box`.

    >>> gaussian_kde([-1.0, 1.0], bw_method=0.5**0.5)(0.0)
    Array([0.24197072], dtype=float64)
    """

    def __init__(self, dataset: ArrayLike, bw_method: Any = None, weights: ArrayLike | None = None) -> None:
        self.dataset = xp.astype(xp.atleast_2d(xp.asarray(dataset)), xp.float64)
        if self.dataset.ndim != 2 or self.dataset.size < 2 or self.dataset.shape[0] > self.dataset.shape[1]:
            raise ShapeError(
                f"gaussian_kde: needs a column for each of several samples, and no more rows than columns, "
                f"not shape {self.dataset.shape}."
            )
        self.d, self.n = self.dataset.shape
        given = xp.ones(self.n) if weights is None else xp.astype(xp.asarray(weights), xp.float64)
        if given.shape != (self.n,):
            raise ShapeError(f"gaussian_kde: needs {self.n} weights, not shape {given.shape}.")
        self.weights = given / xp.sum(given)
        self.neff = 1 / xp.sum(self.weights**2)
        self.set_bandwidth(bw_method)

    def scotts_factor(self) -> Array:
        """Scott's ratio of the kernel's width to the data's."""
        return self.neff ** (-1 / (self.d + 4))

    def silverman_factor(self) -> Array:
        """Silverman's ratio of the kernel's width to the data's."""
        return (self.neff * (self.d + 2) / 4) ** (-1 / (self.d + 4))

    covariance_factor: Callable[..., Any] = scotts_factor

    def set_bandwidth(self, bw_method: Any = None) -> None:
        """Takes "scott", "silverman", a number, a function of the estimate, or None to keep the method."""
        if isinstance(bw_method, str) and bw_method in ("scott", "silverman"):
            self.covariance_factor = self.scotts_factor if bw_method == "scott" else self.silverman_factor
        elif callable(bw_method):
            self.covariance_factor = lambda: bw_method(self)
        elif isinstance(bw_method, str) or xp.ndim(0 if bw_method is None else bw_method):
            raise ArgumentError(
                "gaussian_kde: bw_method must be 'scott', 'silverman', a number or a function."
            )
        elif bw_method is not None:
            self.covariance_factor = lambda: bw_method
        self.factor = self.covariance_factor()
        centred = self.dataset - (self.dataset @ self.weights)[:, None]
        self.covariance = (centred * self.weights) @ centred.T * (self.factor**2 / (1 - 1 / self.neff))
        self.cho_cov = xp.linalg.cholesky(self.covariance)

    @property
    def inv_cov(self) -> Array:
        """The inverse of the kernel's covariance."""
        return xp.linalg.inv(self.covariance)

    def evaluate(self, points: ArrayLike) -> Array:
        """The density at each column of `points`."""
        return density(points, self.dataset, self.weights, self.cho_cov, log=False)

    __call__ = evaluate

    def pdf(self, x: ArrayLike) -> Array:
        """The density at each column of `x`."""
        return self.evaluate(x)

    def logpdf(self, x: ArrayLike) -> Array:
        """The logarithm of the density, also where that underflows."""
        return density(x, self.dataset, self.weights, self.cho_cov, log=True)

    def integrate_box_1d(self, low: ArrayLike, high: ArrayLike) -> Array:
        """The mass between two points, in one dimension."""
        if self.d != 1:
            raise ShapeError(f"integrate_box_1d: needs data of one dimension, not {self.d}.")
        below, above = (sp.ndtr((end - self.dataset[0]) / self.cho_cov[0, 0]) for end in (low, high))
        return xp.sum(self.weights * (above - below))

    def integrate_gaussian(self, mean: ArrayLike, cov: ArrayLike) -> Array:
        """The integral of the density times that of a normal distribution."""
        centre, matrix = xp.reshape(xp.asarray(mean), (-1, 1)), xp.atleast_2d(xp.asarray(cov))
        if matrix.shape != (self.d, self.d):
            raise ShapeError(f"integrate_gaussian: needs a covariance of {self.d} rows, not {matrix.shape}.")
        return density(
            centre, self.dataset, self.weights, xp.linalg.cholesky(self.covariance + matrix), False
        )[0]

    def integrate_kde(self, other: Any) -> Array:
        """The integral of the density times that of another estimate."""
        if other.d != self.d:
            raise ShapeError(f"integrate_kde: the estimates have {self.d} and {other.d} dimensions.")
        factor = xp.linalg.cholesky(self.covariance + other.covariance)
        return xp.sum(density(other.dataset, self.dataset, self.weights, factor, False) * other.weights)

    def marginal(self, dimensions: Any) -> gaussian_kde:
        """The estimate for some of the rows."""
        rows = self.dataset[xp.atleast_1d(xp.asarray(dimensions))]
        return gaussian_kde(rows, self.covariance_factor(), self.weights)
