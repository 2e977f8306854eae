"""Exponential and trigonometric integrals, the dilogarithm, and Lambert's W function."""

from __future__ import annotations

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.primitives.formulas import horner
from fandhe.scipy.special.bessel import spherical_in, spherical_jn
from fandhe.scipy.special.definitions import Function, formula, select, ufunc

__all__ = ["exp1", "expi", "expn", "lambertw", "shichi", "sici", "spence", "wrightomega"]


def _unless_nan(out: Array, slope: Array) -> Array:
    """`slope`, or NaN outside the function's domain."""
    return xp.where(xp.isnan(out), xp.nan, slope)


def _expn_slope(out: Array, n: Array, x: Array) -> Array:
    return -select(n == 0, lambda: out * (1 + 1 / x), lambda: _expn(n - 1, x))


def _spence_slope(out: Array, z: Array) -> Array:
    """`log(z) / (1 - z)`. Near 1 the logarithm is `2 * atanh(ratio)`."""
    ratio = (z - 1) / (z + 1)
    return select(
        xp.abs(ratio) < 0.2,
        lambda: horner(ratio * ratio, [-2 / (2 * k + 1) for k in range(18)]) / (z + 1),
        lambda: xp.log(z) / (1 - z),
    )


expi = ufunc("expi x", "The exponential integral Ei.", lambda out, x: xp.exp(x) / x)
exp1 = ufunc("exp1 z", "The exponential integral E1.", lambda out, z: _unless_nan(out, -xp.exp(-z) / z))
_expn: Function = ufunc("expn n x", None, None, _expn_slope, whole="n")
sici = ufunc(
    "sici x", "The sine and cosine integrals `(Si, Ci)`.", lambda out, x: (spherical_jn(0, x), xp.cos(x) / x)
)
shichi = ufunc(
    "shichi x",
    "The hyperbolic sine and cosine integrals `(Shi, Chi)`.",
    lambda out, x: (spherical_in(0, x), xp.cosh(x) / x),
)
spence = ufunc("spence z", "Spence's function, which is the dilogarithm of `1 - z`.", _spence_slope)
wrightomega = ufunc("wrightomega z", "The `w` that solves `w + log(w) = z`.", lambda out, z: out / (1 + out))
_lambertw = ufunc(
    "_lambertw z k tol",
    None,
    lambda out, z, k, tol: xp.where(xp.abs(out) < 1, xp.exp(-out), out / z) / (1 + out),
    None,
    None,
    whole="k",
)


@formula()
def expn(n: Array, x: Array) -> Array:
    """The generalised exponential integral. The order is truncated to an integer."""
    return xp.asarray(_expn(xp.astype(n, xp.int64), x))


def lambertw(z: ArrayLike, k: ArrayLike = 0, tol: float = 1e-8) -> Array:
    """The complex `w` on branch `k` that solves `w * exp(w) = z`.

    >>> lambertw(1.0).real
    Array(0.56714329, dtype=float64)
    """
    return xp.asarray(_lambertw(z, xp.astype(xp.asarray(k), xp.int64), tol))
