"""Continuous distributions whose samples are a formula in uniform or normal ones, and so differentiable."""

from __future__ import annotations

import math
from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import FLOAT64
from fandhe.numpy.operands import as_shape
from fandhe.primitives.formulas import horner
from fandhe.random import sampling
from fandhe.random.continuous import standard_exponential, standard_normal
from fandhe.random.discrete import rademacher
from fandhe.random.sampling import draw, in_dtype, parameters
from fandhe.transforms.custom import custom_jvp
from fandhe.transforms.stop_gradient import stop_gradient

__all__ = [
    "cauchy", "double_sided_maxwell", "gumbel", "laplace", "logistic", "lognormal", "maxwell", "pareto",
    "rayleigh", "triangular", "wald", "weibull_min",
]  # fmt: skip


def cauchy(key: ArrayLike, shape: Any = (), dtype: Any = None) -> Array:
    """Samples with density `1 / (pi * (1 + x**2))`."""
    name = "random.cauchy"
    dtype = sampling.sample_dtype(name, dtype, "f")
    u = draw(name, key, shape, dtype, sampling.unit_interval)
    step = 2.0 ** -sampling.mantissa_bits(u.dtype)
    u = u * (1 - step) + step
    # This is `tan(pi * (u - 0.5))`, with the digits that it would lose near its poles.
    return in_dtype(xp.sin(math.pi * (u - 0.5)) / xp.sin(math.pi * xp.minimum(u, 1 - u)), dtype)


def gumbel(key: ArrayLike, shape: Any = (), dtype: Any = None, mode: str | None = None) -> Array:
    """Samples with density `exp(-x - exp(-x))`. With `mode="high"`, each has 52 random bits in any dtype."""
    name = "random.gumbel"
    dtype = sampling.sample_dtype(name, dtype, "f")
    sampling.check_mode(name, mode)
    u = draw(name, key, shape, dtype if mode in (None, "low") else FLOAT64, sampling.positive_interval)
    return in_dtype(-xp.log(-xp.log(u)), dtype)


def laplace(key: ArrayLike, shape: Any = (), dtype: Any = None) -> Array:
    """Samples with density `exp(-abs(x)) / 2`."""
    name = "random.laplace"
    dtype = sampling.sample_dtype(name, dtype, "f")
    u = 2 * draw(name, key, shape, dtype, sampling.centred_interval)
    return in_dtype(xp.sign(u) * xp.log1p(-xp.abs(u)), dtype)


def logistic(key: ArrayLike, shape: Any = (), dtype: Any = None) -> Array:
    """Samples whose distribution function is the sigmoid."""
    name = "random.logistic"
    dtype = sampling.sample_dtype(name, dtype, "f")
    u = draw(name, key, shape, dtype, sampling.positive_interval)
    return in_dtype(xp.log(u / (1 - u)), dtype)


def lognormal(key: ArrayLike, sigma: ArrayLike = 1.0, shape: Any = None, dtype: Any = None) -> Array:
    """`exp(sigma * z)`, for standard normal `z`."""
    name = "random.lognormal"
    dtype, shape, (sigma,) = parameters(name, shape, dtype, sigma=sigma)
    sampling.check_positive(name, or_zero=True, sigma=sigma)
    return in_dtype(xp.exp(sigma * draw(name, key, shape, dtype, standard_normal)), dtype)


def pareto(key: ArrayLike, b: ArrayLike, shape: Any = None, dtype: Any = None) -> Array:
    """Samples from 1 up, with density `b / x ** (b + 1)`."""
    name = "random.pareto"
    dtype, shape, (b,) = parameters(name, shape, dtype, b=b)
    sampling.check_positive(name, b=b)
    return in_dtype(xp.exp(draw(name, key, shape, dtype, standard_exponential) / b), dtype)


def rayleigh(key: ArrayLike, scale: ArrayLike, shape: Any = None, dtype: Any = None) -> Array:
    """The lengths of normal vectors in two dimensions, with standard deviation `scale` in each."""
    name = "random.rayleigh"
    dtype, shape, (scale,) = parameters(name, shape, dtype, scale=scale)
    sampling.check_positive(name, or_zero=True, scale=scale)
    u = draw(name, key, shape, dtype, sampling.positive_interval)
    return in_dtype(scale * xp.sqrt(-2 * xp.log(u)), dtype)


def weibull_min(
    key: ArrayLike, scale: ArrayLike, concentration: ArrayLike, shape: Any = (), dtype: Any = None
) -> Array:
    """Samples that exceed `x` with probability `exp(-(x / scale) ** concentration)`."""
    name = "random.weibull_min"
    dtype, shape, (scale, k) = parameters(name, shape, dtype, scale=scale, concentration=concentration)
    sampling.check_positive(name, scale=scale, concentration=k)
    return in_dtype(scale * draw(name, key, shape, dtype, standard_exponential) ** (1 / k), dtype)


def maxwell(key: ArrayLike, shape: Any = (), dtype: Any = None) -> Array:
    """The lengths of standard normal vectors in three dimensions."""
    name = "random.maxwell"
    dtype = sampling.sample_dtype(name, dtype, "f")
    z = draw(name, key, (*as_shape(name, shape), 3), dtype, standard_normal)
    return in_dtype(xp.sqrt(xp.sum(z * z, axis=-1)), dtype)


def double_sided_maxwell(
    key: ArrayLike, loc: ArrayLike, scale: ArrayLike, shape: Any = (), dtype: Any = None
) -> Array:
    """`loc + scale * maxwell`, with random signs. The shape is `shape` followed by the parameters' own."""
    name = "random.double_sided_maxwell"
    dtype, own, (loc, scale) = parameters(name, None, dtype, loc=loc, scale=scale)
    sampling.check_positive(name, or_zero=True, scale=scale)
    shape, (first, second) = (*as_shape(name, shape), *own), sampling.two_keys(name, key)
    signed = maxwell(first, shape, loc.dtype) * rademacher(second, shape, loc.dtype)
    return in_dtype(loc + scale * signed, dtype)


def triangular(
    key: ArrayLike, left: ArrayLike, mode: ArrayLike, right: ArrayLike, shape: Any = None, dtype: Any = None
) -> Array:
    """Samples whose density rises in a line from `left` to `mode`, and falls in a line to `right`."""
    name = "random.triangular"
    dtype, shape, (left, mode, right) = parameters(name, shape, dtype, left=left, mode=mode, right=right)
    rise, fall, width = mode - left, right - mode, right - left
    ordered = (rise >= 0) & (fall >= 0) & (width > 0) & (width < math.inf)
    sampling.check(name, ordered, "it needs finite left <= mode <= right, and left < right.")
    u = draw(name, key, shape, dtype, sampling.unit_interval)
    below, above = left + width * xp.sqrt(u * rise / width), right - width * xp.sqrt((1 - u) * fall / width)
    return in_dtype(xp.where(u * width < rise, below, above), dtype)


def wald(key: ArrayLike, mean: ArrayLike, shape: Any = None, dtype: Any = None) -> Array:
    """Samples from the inverse Gaussian distribution with this `mean`, and a shape parameter of 1."""
    name = "random.wald"
    dtype, shape, (mean,) = parameters(name, shape, dtype, mean=mean)
    sampling.check_positive(name, mean=mean)
    first, second = sampling.two_keys(name, key)
    fixed = stop_gradient(mean)
    # Michael, Schucany and Haas (1976). The two roots are `mean / ratio` and `mean * ratio`.
    half = 0.5 * fixed * xp.square(draw(name, first, shape, dtype, standard_normal))
    ratio = 1 + half + xp.sqrt(half) * xp.sqrt(2 + half)
    smaller = draw(name, second, shape, dtype, sampling.unit_interval) * (1 + ratio) <= ratio
    return in_dtype(_reparameterised_wald(mean, xp.where(smaller, fixed / ratio, fixed * ratio)), dtype)


@custom_jvp
def _reparameterised_wald(mean: Array, x: Array) -> Array:
    """`x`, moving with the mean at a fixed quantile. The sampler's own derivative would miss its branch."""
    return x


@_reparameterised_wald.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    mean, x = primals[0], _reparameterised_wald(*primals)
    ratio, wide = in_dtype(x / mean, FLOAT64), in_dtype(x, FLOAT64)
    z = (ratio + 1) / xp.sqrt(2 * wide)
    # `erfcx(z)`, which far out comes from its asymptotic series.
    series = horner(-0.5 / (z * z), [1, 1, 3, 15, 105, 945]) / (z * math.sqrt(math.pi))
    tail = xp.where(z < 20, xp.exp(z * z) * xp.special.erfc(z), series)
    return x, in_dtype(ratio * ratio * xp.sqrt(2 * math.pi / wide) * tail, x.dtype) * tangents[0]
