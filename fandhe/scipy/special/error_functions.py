"""The error function and its relatives: Faddeeva's, Dawson's, Voigt's, Fresnel's and Owen's functions."""

from __future__ import annotations

import math

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.numpy import special as real
from fandhe.numpy.special import erfinv, ndtri
from fandhe.scipy.special.definitions import Function, is_complex, select, slopes_of, times, ufunc

__all__ = [
    "dawsn", "erf", "erfc", "erfcinv", "erfcx", "erfi", "erfinv", "fresnel", "log_ndtr", "ndtr", "ndtri",
    "ndtri_exp", "owens_t", "voigt_profile", "wofz",
]  # fmt: skip

_ROOT_PI, _ROOT_TAU = math.sqrt(math.pi), math.sqrt(2 * math.pi)
# From this modulus on, Laplace's continued fraction converges within `_LEVELS`.
_FAR, _LEVELS = 7, 18


def _remainder(z: Array, variance: ArrayLike) -> Array:
    """The `r` of `wofz(z) = 1j / sqrt(pi) / (z - r)`, at a variance of 1/2. At -1/2 it is that of `erfcx`."""
    rest = _LEVELS * variance / z
    for k in range(_LEVELS - 1, 0, -1):
        rest = k * variance / (z - rest)
    return xp.asarray(rest)


def _wofz_slope(out: Array, z: Array) -> Array:
    """Far out, the two terms of the plain rule would cancel."""

    def far() -> Array:
        rest, height = _remainder(z, 0.5), xp.imag(z)
        # The fraction lacks the Gaussian, which counts twice below the real axis and once along it.
        count = xp.where(xp.abs(height) < 1e-8, 1.0, xp.where(height < 0, 2.0, 0.0))
        return -2j / _ROOT_PI * rest / (z - rest) - times(count, 2 * times(z, xp.exp(-z * z)))

    return select(xp.abs(z) > _FAR, far, lambda: 2j / _ROOT_PI - 2 * z * out)


def _erfcx_slope(out: Array, z: Array) -> Array:
    if is_complex(z):
        return 1j * _wofz_slope(out, 1j * z)
    return select(z > _FAR, lambda: 2 * out * _remainder(z, -0.5), lambda: 2 * z * out - 2 / _ROOT_PI)


def _dawsn_slope(out: Array, z: Array) -> Array:
    def far() -> Array:
        if is_complex(z):
            return 0.5j * _ROOT_PI * (-2 * times(z, xp.exp(-z * z)) - _wofz_slope(wofz(z), z))
        return -2 * out * _remainder(z, 0.5)

    return select(xp.abs(z) > _FAR, far, lambda: 1 - 2 * z * out)


def _voigt(x: Array, sigma: Array, gamma: Array) -> Array:
    """The continued fraction is smooth at `sigma = 0`, where the profile is Lorentz's."""
    z, width = x + 1j * gamma, sigma * math.sqrt(2)

    def far() -> Array:
        gaussian = times(xp.exp(-((x / width) ** 2)), 1 / (width * _ROOT_PI))
        return (
            xp.where(gamma < 1e-8 * sigma, gaussian, 0)
            - xp.imag(1 / (z - _remainder(z, sigma * sigma))) / math.pi
        )

    return select(xp.abs(z) > _FAR * width, far, lambda: xp.real(wofz(z / width)) / (width * _ROOT_PI))


def _hazard(z: Array) -> Array:
    """The slope of `log_ndtr`."""
    return xp.divide(2 / _ROOT_TAU, erfcx(-z / math.sqrt(2)))


wofz: Function = ufunc("wofz z", "Faddeeva's function, `exp(-z**2) * erfc(-1j * z)`.", _wofz_slope)
erfcx: Function = ufunc("erfcx x", "`exp(x**2) * erfc(x)`.", _erfcx_slope)
erfi = ufunc("erfi z", "`-1j * erf(1j * z)`.", lambda out, z: xp.exp(z * z) * (2 / _ROOT_PI))
dawsn = ufunc("dawsn x", "Dawson's integral, `sqrt(pi) / 2 * exp(-x**2) * erfi(x)`.", _dawsn_slope)
erfcinv = ufunc("erfcinv y", "The inverse of `erfc`.", lambda out, y: xp.exp(out * out) * (-_ROOT_PI / 2))
ndtri_exp = ufunc("ndtri_exp y", "The inverse of `log_ndtr`.", lambda out, y: 1 / _hazard(out))
voigt_profile = ufunc(
    "voigt_profile x sigma gamma",
    "The convolution of a normal density of deviation `sigma` and a Cauchy density of half-width `gamma`.",
    *slopes_of(_voigt),
)
fresnel = ufunc(
    "fresnel z",
    "The Fresnel integrals `(S, C)`, of the sine and cosine of `pi / 2 * t**2`.",
    lambda out, z: (xp.sin(math.pi / 2 * z * z), xp.cos(math.pi / 2 * z * z)),
)
owens_t = ufunc(
    "owens_t h a",
    "Owen's T function: the probability that `x > h` and `0 < y < a * x`, for standard normal `x` and `y`.",
    lambda out, h, a: xp.exp(-h * h / 2) * real.erf(times(a, h) / math.sqrt(2)) / (-2 * _ROOT_TAU),
    lambda out, h, a: xp.exp(-times(h * h, 1 + a * a) / 2) / (2 * math.pi * (1 + a * a)),
)
_erf = ufunc("erf z", None, lambda out, z: xp.exp(-z * z) * (2 / _ROOT_PI))
_erfc = ufunc("erfc z", None, lambda out, z: xp.exp(-z * z) * (-2 / _ROOT_PI))
_ndtr = ufunc("ndtr z", None, lambda out, z: xp.exp(-z * z / 2) / _ROOT_TAU)
_log_ndtr = ufunc("log_ndtr z", None, lambda out, z: _hazard(z))


def erf(z: ArrayLike, /) -> Array:
    """The error function."""
    return xp.asarray(_erf(z)) if xp.iscomplexobj(z) else real.erf(z)


def erfc(x: ArrayLike, /) -> Array:
    """`1 - erf(x)`, accurate for large `x`."""
    return xp.asarray(_erfc(x)) if xp.iscomplexobj(x) else real.erfc(x)


def ndtr(x: ArrayLike, /) -> Array:
    """The standard normal distribution function."""
    return xp.asarray(_ndtr(x)) if xp.iscomplexobj(x) else real.ndtr(x)


def log_ndtr(x: ArrayLike, /) -> Array:
    """The logarithm of `ndtr`, accurate in both tails."""
    return xp.asarray(_log_ndtr(x)) if xp.iscomplexobj(x) else real.log_ndtr(x)
