"""Random vectors and matrices that need a factorisation."""

from __future__ import annotations

from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.spec import describe
from fandhe.numpy import operands
from fandhe.random import sampling
from fandhe.random.continuous import normal, standard_normal
from fandhe.random.sampling import in_dtype
from fandhe.transforms.options import as_count
from fandhe.transforms.stop_gradient import stop_gradient

__all__ = ["multivariate_normal", "orthogonal"]

_NAME = "random.multivariate_normal"


def _square_root(cov: Array, method: str) -> Array:
    """A matrix whose product with its own transpose is `cov`."""
    size = xp.max(xp.abs(stop_gradient(cov)), axis=(-2, -1), keepdims=True, initial=0)
    # A covariance that was computed as an inverse is symmetric only roughly.
    sampling.check(_NAME, xp.abs(cov - cov.mT) <= 0.01 * size, "cov must be symmetric and finite.")
    cov = 0.5 * (cov + cov.mT)
    if method == "cholesky":
        factor: Array = xp.linalg.cholesky(cov)
        return factor
    if method == "eigh":
        values, vectors = xp.linalg.eigh(cov)
        signed = values
    else:
        vectors, values, _ = xp.linalg.svd(cov)
        signed = xp.linalg.eigvalsh(stop_gradient(cov))
    least = -(float(np.finfo(cov.dtype).eps) ** 0.5) * size[..., 0]
    sampling.check(_NAME, signed >= least, "cov must be positive semidefinite.")
    factor = vectors * xp.where(values > 0, xp.sqrt(values), 0)[..., None, :]
    return factor


def multivariate_normal(
    key: ArrayLike,
    mean: ArrayLike,
    cov: ArrayLike,
    shape: Any = None,
    dtype: Any = None,
    method: str = "cholesky",
) -> Array:
    """Normal vectors of shape `(*shape, n)`, by default in the dtype of `mean` and `cov`.

    `mean` is `[..., n]` and `cov` is `[..., n, n]`. The methods "svd" and "eigh" also take a singular `cov`.

    >>> from fandhe import random
    >>> multivariate_normal(random.key(0), [0.0, 1.0], [[2.0, 1.0], [1.0, 2.0]], (5,)).shape
    (5, 2)
    """
    operands.check_choice(_NAME, "method", method, ("cholesky", "eigh", "svd"))
    mean, cov = (Array(sampling.real_parameter(_NAME, *pair)) for pair in (("mean", mean), ("cov", cov)))
    given = operands.inexact_dtype(operands.common_dtype(mean, cov))
    dtype = sampling.sample_dtype(_NAME, dtype, "f", given)
    if not mean.ndim or cov.shape[-2:] != mean.shape[-1:] * 2:
        raise ShapeError(
            f"{_NAME}: mean must be [..., n] and cov [..., n, n], not {describe(mean)} and {describe(cov)}."
        )
    shape = sampling.sample_shape(_NAME, shape, mean.shape[:-1], cov.shape[:-2])
    working = operands.working_dtype(dtype)
    # A covariance that is barely definite may not survive being rounded to `dtype`.
    wider = np.promote_types(operands.working_dtype(given), working)
    factor = in_dtype(_square_root(in_dtype(cov, wider), method), working)
    z = sampling.draw(_NAME, key, (*shape, mean.shape[-1]), working, standard_normal)
    spread = z @ factor.mT if factor.ndim == 2 else (factor @ z[..., None])[..., 0]
    return in_dtype(in_dtype(mean, working) + spread, dtype)


def orthogonal(key: ArrayLike, n: int, shape: Any = (), dtype: Any = None, m: int | None = None) -> Array:
    """Matrices of shape `(*shape, n, m)`, uniform among those whose rows or columns are orthonormal.

    `m` is `n` by default. A complex `dtype` gives unitary matrices.
    """
    name = "random.orthogonal"
    dtype, n = sampling.sample_dtype(name, dtype, "fc"), as_count(name, "n", n)
    m = n if m is None else as_count(name, "m", m)
    sampling.key_bits(name, key)
    tall = (*operands.as_shape(name, shape), max(n, m), min(n, m))
    q, r = xp.linalg.qr(normal(key, tall, operands.working_dtype(dtype)))
    # The signs that QR happens to choose would bias the distribution (Mezzadri, 2007).
    q = q * xp.sign(xp.linalg.diagonal(r))[..., None, :]
    return in_dtype(q.mT if n < m else q, dtype)
