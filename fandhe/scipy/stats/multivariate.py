"""Distributions of vectors."""

from __future__ import annotations

import inspect
import math
from typing import Any, NamedTuple

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.precision import methods_compute_in_double
from fandhe.primitives.checks import require
from fandhe.scipy import special as sp
from fandhe.scipy.special.definitions import frozen, select
from fandhe.scipy.stats.discrete import binom
from fandhe.scipy.stats.numerics import sum_between
from fandhe.scipy.stats.real_line import HALF_LOG_TAU

__all__ = ["dirichlet", "multinomial", "multivariate_normal", "multivariate_t"]

# SciPy takes an eigenvalue for zero if it is below this share of the largest.
_SINGULAR = 1e6 * 2.0**-52


def _double(x: ArrayLike) -> Array:
    return xp.astype(xp.asarray(x), xp.float64)


class Multivariate:
    """Calling one of these fixes its parameters."""

    def __call__(self, *args: Any, **kwargs: Any) -> Fixed:
        """The distribution with its parameters fixed. It has no `rvs`, and so no use for a `seed`."""
        return Fixed(self, self._parameters(*args, **kwargs))

    def _parameters(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        raise NotImplementedError


class Fixed:
    """A distribution of vectors with its parameters, which are its attributes. Its methods leave them out."""

    def __init__(self, dist: Multivariate, parameters: dict[str, Any]) -> None:
        vars(self).update(parameters, _dist=dist, _parameters=parameters)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        method = getattr(self._dist, name)
        taken = inspect.signature(method).parameters
        given = {key: value for key, value in self._parameters.items() if key in taken}
        return lambda *args, **kwargs: method(*args, **kwargs, **given)


def _centre_and_matrix(operation: str, centre: ArrayLike | None, spread: Any) -> tuple[Array, Array]:
    """The mean as a vector, and the covariance as a matrix or its diagonal."""
    matrix = _double(1.0 if spread is None else getattr(spread, "covariance", spread))
    mean = xp.zeros(matrix.shape[0] if matrix.ndim > 1 else 1) if centre is None else _double(centre)
    if mean.size == matrix.size == 1:
        return xp.reshape(mean, (1,)), xp.reshape(matrix, (1,))
    if mean.ndim != 1 or matrix.ndim > 2 or set(matrix.shape) - {mean.size}:
        raise ShapeError(
            f"{operation}: a mean of shape {mean.shape} does not fit a matrix of shape {matrix.shape}."
        )
    return mean, matrix if matrix.ndim else xp.broadcast_to(matrix, mean.shape)


def _square(matrix: Array) -> Array:
    return matrix if matrix.ndim == 2 else xp.diag(matrix)


class Distances(NamedTuple):
    """The squares of Mahalanobis distances, which are infinite off the support."""

    squares: Array
    half_log_det: Array
    rank: ArrayLike


def _degenerate_distances(operation: str, offsets: Array, matrix: Array) -> Distances:
    """A projector fills in the null space. Unlike eigenvectors, it is smooth at repeated values."""
    values = xp.linalg.eigvalsh(frozen(matrix))
    largest = xp.max(xp.abs(values))
    require(operation, (values >= -_SINGULAR * largest)._value, "the matrix must be positive semidefinite.")
    rank, inverse = (
        xp.sum(values > _SINGULAR * largest),
        xp.linalg.pinv(matrix, rtol=_SINGULAR, hermitian=True),
    )
    null, fill = xp.eye(len(matrix)) - matrix @ inverse, xp.where(largest > 0, largest, 1)
    log_det = xp.linalg.slogdet(matrix + fill * null)[1] - (len(matrix) - rank) * xp.log(fill)
    strays = (rank < len(matrix)) & (
        xp.linalg.vector_norm(offsets @ null, axis=-1) > 1e3 * _SINGULAR * largest
    )
    return Distances(
        xp.where(strays, math.inf, xp.sum(offsets @ inverse * offsets, axis=-1)), log_det / 2, rank
    )


def _distances(operation: str, x: ArrayLike, centre: Any, spread: Any, allow_singular: bool) -> Distances:
    mean, matrix = _centre_and_matrix(operation, centre, spread)
    points, size = _double(x), mean.size
    if size == 1 and points.ndim < 2:
        points = points[..., None]
    if points.ndim and points.shape[-1] not in (1, size):
        raise ShapeError(f"{operation}: points of shape {points.shape} do not have {size} components.")
    offsets = points - mean
    if allow_singular or getattr(spread, "_allow_singular", False):
        return _degenerate_distances(operation, offsets, _square(matrix))
    if matrix.ndim == 1:
        require(
            operation, (matrix > 0)._value, "the matrix must be positive definite.", xp.linalg.LinAlgError
        )
        return Distances(xp.sum(offsets * offsets / matrix, axis=-1), xp.sum(xp.log(matrix)) / 2, size)
    factor = xp.linalg.cholesky(matrix)
    white = xp.linalg.solve_triangular(factor, xp.reshape(offsets, (-1, size)).T, lower=True)
    squares = xp.reshape(xp.sum(white * white, axis=0), offsets.shape[:-1])
    return Distances(squares, xp.sum(xp.log(xp.diagonal(factor))), size)


def _has_batches(mean: Any, cov: Any) -> bool:
    if mean is None or cov is None or hasattr(cov, "covariance"):
        return False
    centre, matrix = xp.asarray(mean), xp.asarray(cov)
    return (centre.ndim > 1 or matrix.ndim > 2) and centre.size * matrix.size != 1


def _batched_normal(x: ArrayLike, mean: Any, cov: Any) -> Array:
    points, centre, matrix = _double(x), _double(mean), _double(cov)
    size = centre.shape[-1] if centre.ndim else 0
    matrix = matrix if matrix.ndim else matrix * xp.eye(size)
    if matrix.shape[-2:] != (size, size) or points.shape[-1:] != (size,):
        raise ShapeError(
            f"multivariate_normal: points of shape {points.shape}, a mean of shape {centre.shape} and a "
            f"matrix of shape {matrix.shape} do not fit."
        )
    factor = xp.linalg.cholesky(matrix)
    # One inverse for each matrix, where a solve would repeat the factor for every point.
    inverse = xp.linalg.solve_triangular(factor, xp.broadcast_to(xp.eye(size), factor.shape), lower=True)
    white = xp.einsum("...ij,...j->...i", inverse, points - centre)
    half_log_det = xp.sum(xp.log(xp.linalg.diagonal(factor)), axis=-1)
    return -xp.sum(white * white, axis=-1) / 2 - (half_log_det + size * HALF_LOG_TAU)


@methods_compute_in_double
class MultivariateNormal(Multivariate):
    """The normal distribution of a vector, whose components are along the last axis. It has no `cdf`.

    `cov` is a matrix, its diagonal, or a multiple of the identity.
    """

    def _parameters(
        self, mean: ArrayLike | None = None, cov: Any = 1, allow_singular: bool = False, seed: Any = None
    ) -> dict[str, Any]:
        centre, matrix = _centre_and_matrix("multivariate_normal", mean, cov)
        singular = allow_singular or getattr(cov, "_allow_singular", False)
        return {"mean": centre, "cov": _square(matrix), "allow_singular": singular, "dim": centre.size}

    def logpdf(
        self, x: ArrayLike, mean: ArrayLike | None = None, cov: Any = 1, allow_singular: bool = False
    ) -> Array:
        """The logarithm of the density, without its axes of length 1.

        As in JAX, `mean` and `cov` may have leading axes, which broadcast with those of `x` and all stay.
        """
        if _has_batches(mean, cov) and not allow_singular:
            return _batched_normal(x, mean, cov)
        squares, half_log_det, rank = _distances("multivariate_normal", x, mean, cov, allow_singular)
        return xp.squeeze(-squares / 2 - (half_log_det + rank * HALF_LOG_TAU))

    def pdf(
        self, x: ArrayLike, mean: ArrayLike | None = None, cov: Any = 1, allow_singular: bool = False
    ) -> Array:
        """The density."""
        return xp.exp(self.logpdf(x, mean, cov, allow_singular))

    def entropy(self, mean: ArrayLike | None = None, cov: Any = 1) -> Array:
        """The entropy, in nats."""
        _, half_log_det, rank = _distances("multivariate_normal", 0.0, mean, cov, True)
        return xp.add(half_log_det, rank * (HALF_LOG_TAU + 0.5))


@methods_compute_in_double
class MultivariateT(Multivariate):
    """Student's t distribution of a vector, whose components are along the last axis. It has no `cdf`."""

    def _parameters(
        self,
        loc: ArrayLike | None = None,
        shape: ArrayLike = 1,
        df: ArrayLike = 1,
        allow_singular: bool = False,
        seed: Any = None,
    ) -> dict[str, Any]:
        centre, matrix = _centre_and_matrix("multivariate_t", loc, shape)
        return {
            "loc": centre,
            "shape": _square(matrix),
            "df": df,
            "allow_singular": allow_singular,
            "dim": centre.size,
        }

    def logpdf(
        self, x: ArrayLike, loc: ArrayLike | None = None, shape: ArrayLike = 1, df: ArrayLike = 1,
        *, allow_singular: bool = False,
    ) -> Array:  # fmt: skip
        """The logarithm of the density, without its axes of length 1."""
        squares, half_log_det, rank = _distances("multivariate_t", x, loc, shape, allow_singular)
        nu, half = _double(df), _double(rank) / 2
        require("multivariate_t", (nu > 0)._value, "df must be greater than zero.")

        def finite() -> Array:
            ratio = sp.gammaln(half) - sp.betaln(nu / 2, half) - half * xp.log(nu / 2)
            return ratio - (nu / 2 + half) * xp.log1p(squares / nu)

        kernel = select(nu == math.inf, lambda: -squares / 2, finite)
        return xp.squeeze(kernel - (half_log_det + rank * HALF_LOG_TAU))

    def pdf(
        self, x: ArrayLike, loc: ArrayLike | None = None, shape: ArrayLike = 1, df: ArrayLike = 1,
        allow_singular: bool = False,
    ) -> Array:  # fmt: skip
        """The density."""
        return xp.exp(self.logpdf(x, loc, shape, df, allow_singular=allow_singular))

    def entropy(self, loc: ArrayLike | None = None, shape: ArrayLike = 1, df: ArrayLike = 1) -> Array:
        """The entropy, in nats."""
        centre, nu = _centre_and_matrix("multivariate_t", loc, shape)[0], _double(df)
        top = (nu + centre.size) / 2
        spread = xp.where(nu == math.inf, centre.size / 2, top * (sp.digamma(top) - sp.digamma(nu / 2)))
        return spread - self.logpdf(centre, centre, shape, df)


def _concentrations(alpha: ArrayLike) -> Array:
    array = _double(alpha)
    if array.ndim != 1:
        raise ShapeError(f"dirichlet: alpha must be a vector, not of shape {array.shape}.")
    require("dirichlet", (array > 0)._value, "alpha must be positive.")
    return array


def _log_beta(alpha: Array) -> Array:
    return xp.sum(sp.gammaln(alpha)) - sp.gammaln(xp.sum(alpha))


@methods_compute_in_double
class Dirichlet(Multivariate):
    """The Dirichlet distribution. Components are along the first axis, and the last may be left out."""

    def _parameters(self, alpha: ArrayLike, seed: Any = None) -> dict[str, Any]:
        return {"alpha": _concentrations(alpha)}

    def logpdf(self, x: ArrayLike, alpha: ArrayLike) -> Array:
        """The logarithm of the density. A point off the simplex raises."""
        alpha, points = _concentrations(alpha), _double(x)
        if points.ndim not in (1, 2) or len(alpha) - len(points) not in (0, 1):
            raise ShapeError(f"dirichlet: points of shape {points.shape} do not fit {len(alpha)} parameters.")
        if len(points) < len(alpha):
            points = xp.concat([points, 1 - xp.sum(points, axis=0, keepdims=True)])
        rounding = len(points) * float(xp.finfo(xp.result_type(xp.asarray(x), 1.0)).eps)
        inside = xp.all(points >= 0, axis=0) & (xp.abs(xp.sum(points, axis=0) - 1) <= max(1e-9, rounding))
        require("dirichlet", inside._value, "the components of a point must be non-negative and sum to 1.")
        return xp.squeeze(xp.sum(sp.xlogy(alpha - 1, points.T), axis=-1) - _log_beta(alpha))

    def pdf(self, x: ArrayLike, alpha: ArrayLike) -> Array:
        """The density."""
        return xp.exp(self.logpdf(x, alpha))

    def mean(self, alpha: ArrayLike) -> Array:
        """The mean."""
        alpha = _concentrations(alpha)
        return xp.squeeze(alpha / xp.sum(alpha))

    def var(self, alpha: ArrayLike) -> Array:
        """The variance of each component."""
        mean = self.mean(alpha)
        return mean * (1 - mean) / (xp.sum(_double(alpha)) + 1)

    def cov(self, alpha: ArrayLike) -> Array:
        """The covariance matrix."""
        mean = xp.atleast_1d(self.mean(alpha))
        return xp.squeeze((xp.diag(mean) - xp.outer(mean, mean)) / (xp.sum(_double(alpha)) + 1))

    def entropy(self, alpha: ArrayLike) -> Array:
        """The entropy, in nats."""
        alpha = _concentrations(alpha)
        return _log_beta(alpha) + xp.sum((alpha - 1) * (sp.digamma(xp.sum(alpha)) - sp.digamma(alpha)))


def _trials(n: ArrayLike, p: ArrayLike) -> tuple[Array, Array, Array]:
    """The count, the probabilities, and where they are valid."""
    count, given = xp.trunc(_double(n)), xp.asarray(p)
    chances, slack = _double(given), 10 * xp.finfo(xp.result_type(given, xp.float32)).eps
    rest = 1 - xp.sum(chances[..., :-1], axis=-1, keepdims=True)
    last = xp.where(xp.abs(rest - chances[..., -1:]) > slack, rest, chances[..., -1:])
    chances = xp.concat([chances[..., :-1], last], axis=-1)
    return count, chances, (count >= 0) & xp.all((chances >= 0) & (chances <= 1), axis=-1)


@methods_compute_in_double
class Multinomial(Multivariate):
    """The counts of the outcomes of `n` trials, along the last axis.

    As in SciPy 1.17, if `p` does not sum to 1, its last element is replaced so that it does.
    """

    def _parameters(self, n: ArrayLike, p: ArrayLike, seed: Any = None) -> dict[str, Any]:
        return {"n": n, "p": p}

    def logpmf(self, x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
        """The logarithm of the mass."""
        (count, chances, valid), k = _trials(n, p), _double(x)
        if k.shape[-1:] != chances.shape[-1:]:
            raise ShapeError(f"multinomial: counts of shape {k.shape} do not fit p of shape {chances.shape}.")
        out = sp.gammaln(count + 1) + xp.sum(sp.xlogy(k, chances) - sp.gammaln(k + 1), axis=-1)
        inside = xp.all((k >= 0) & (k == xp.floor(k)), axis=-1) & (xp.sum(k, axis=-1) == count)
        return xp.where(valid, xp.where(inside, out, -math.inf), math.nan)

    def pmf(self, x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
        """The mass."""
        return xp.exp(self.logpmf(x, n, p))

    def mean(self, n: ArrayLike, p: ArrayLike) -> Array:
        """The mean."""
        count, chances, valid = _trials(n, p)
        return xp.where(valid, count, math.nan)[..., None] * chances

    def cov(self, n: ArrayLike, p: ArrayLike) -> Array:
        """The covariance matrix."""
        chances = _trials(n, p)[1]
        return self.mean(n, p)[..., None] * (xp.eye(chances.shape[-1]) - chances[..., None, :])

    def entropy(self, n: ArrayLike, p: ArrayLike) -> Array:
        """The entropy, in nats."""
        count, chances, valid = _trials(n, p)
        each = count[..., None]
        logs = sum_between(
            lambda k, n, p: binom.pmf(k, n, p) * sp.gammaln(k + 1), 0 * each, each, each, chances
        )
        out = xp.sum(each * sp.entr(chances) + logs, axis=-1) - sp.gammaln(count + 1)
        return xp.where(valid, out, math.nan)


multivariate_normal = MultivariateNormal()
multivariate_t = MultivariateT()
dirichlet = Dirichlet()
multinomial = Multinomial()
