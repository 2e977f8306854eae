"""The gamma distribution, and those built from it. Samples are differentiable in their parameters."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import UINT64, DType
from fandhe.core.errors import ShapeError
from fandhe.core.spec import Shape, describe
from fandhe.numpy.operands import as_shape, working_dtype
from fandhe.primitives.formulas import horner
from fandhe.random import sampling
from fandhe.random.continuous import exponential, standard_normal
from fandhe.random.discrete import rademacher
from fandhe.random.gamma_slope import log_slope
from fandhe.random.rejection import substream, until_accepted
from fandhe.random.sampling import in_dtype
from fandhe.transforms.custom import custom_jvp
from fandhe.transforms.options import as_count
from fandhe.transforms.stop_gradient import stop_gradient

__all__ = ["ball", "beta", "chisquare", "dirichlet", "f", "gamma", "generalized_normal", "loggamma", "t"]


def _uniform(keys: Array, dtype: DType) -> Array:
    return Array(sampling.unit_interval(substream(keys, 0)._value, dtype))


def _log1p_remainder(t: Array) -> Array:
    """`log1p(t) - t + t**2 / 2 - t**3 / 3`."""
    series = horner(t, [(-1) ** (k + 1) / k for k in range(4, 18 if t.dtype.itemsize == 8 else 10)])
    return xp.where(xp.abs(t) < 0.1, xp.square(t * t) * series, xp.log1p(t) - t * (1 - t * (0.5 - t / 3)))


def _marsaglia_tsang(streams: list[Array], base: Array, spread: Array) -> tuple[list[Array], Array, Array]:
    """One attempt at `t`, for the sample `base * (1 + t)**3` (Marsaglia and Tsang, 2000).

    Their test is rearranged so that it does not cancel for a large shape. The keys are split as JAX's are:
    when `1 + t` is not positive, only the normal is drawn again.
    """
    keys, normal_keys = streams
    t = spread * Array(standard_normal(substream(substream(normal_keys, 1), 0)._value, base.dtype))
    inside = t > -1
    rejected = (t <= -1) | (xp.log(_uniform(substream(keys, 2), base.dtype)) > base * _log1p_remainder(t) * 3)
    keys = xp.where(inside, substream(keys, 0), keys)
    return [keys, substream(xp.where(inside, keys, normal_keys), in_dtype(inside, UINT64))], t, rejected


@custom_jvp
def _reparameterised(a: Array, base: Array, exponent: Array) -> Array:
    return exponent


@_reparameterised.defjvp
def _(primals: tuple[Array, Array, Array], tangents: tuple[Array, Array, Array]) -> tuple[Array, Array]:
    a, base, _ = primals
    exponent = _reparameterised(*primals)
    return exponent, log_slope(a, base, exponent) * tangents[0]


def _standard_gamma(operation: str, key: ArrayLike, a: Array, shape: Shape) -> tuple[Array, Array]:
    """Samples as `base * exp(exponent)`, which neither underflows for tiny `a` nor loses digits for huge.

    Only the exponent has a derivative.
    """
    fixed, own = stop_gradient(a), Array(sampling.random_bits(operation, key, shape))
    # Below 1, a sample for `a + 1` is multiplied by `uniform ** (1 / a)`.
    base = xp.where(fixed < 1, fixed + 1, fixed) - 1 / 3
    keys, parameters = substream(own, 0), (base, 1 / 3 / xp.sqrt(base))
    start = xp.zeros((), a.dtype), xp.asarray(True)
    t = until_accepted(_marsaglia_tsang, [keys, substream(keys, 1)], parameters, *start)
    boost = xp.maximum(xp.log1p(-_uniform(substream(own, 1), a.dtype)) / fixed, float(np.finfo(a.dtype).min))
    exponent = xp.where(fixed == 0, -math.inf, 3 * xp.log1p(t) + xp.where(fixed < 1, boost, 0))
    return base, _reparameterised(a, base, exponent)


def _one_gamma(
    operation: str, key: ArrayLike, a: ArrayLike, shape: Any, dtype: Any
) -> tuple[Array, Array, DType]:
    dtype, shape, (a,) = sampling.parameters(operation, shape, dtype, a=a)
    sampling.check_positive(operation, or_zero=True, a=a)
    return *_standard_gamma(operation, key, a, shape), dtype


def gamma(key: ArrayLike, a: ArrayLike, shape: Any = None, dtype: Any = None) -> Array:
    """Samples with density proportional to `x ** (a - 1) * exp(-x)`. Divide by a rate to apply it.

    >>> from fandhe import random
    >>> gamma(random.key(0), [0.5, 5.0], (3, 2)).shape
    (3, 2)
    """
    base, exponent, dtype = _one_gamma("random.gamma", key, a, shape, dtype)
    return in_dtype(base * xp.exp(exponent), dtype)


def loggamma(key: ArrayLike, a: ArrayLike, shape: Any = None, dtype: Any = None) -> Array:
    """The logarithms of `gamma`'s samples, also where a tiny `a` makes those underflow."""
    base, exponent, dtype = _one_gamma("random.loggamma", key, a, shape, dtype)
    return in_dtype(xp.log(base) + exponent, dtype)


def _log_ratio(operation: str, key: ArrayLike, a: Array, b: Array, shape: Shape) -> tuple[Array, Array]:
    """The ratio of gamma samples for `a` and for `b`, as a base and an exponent."""
    first, second = sampling.two_keys(operation, key)
    top, bottom = _standard_gamma(operation, first, a, shape), _standard_gamma(operation, second, b, shape)
    return top[0] / bottom[0], top[1] - bottom[1]


def beta(key: ArrayLike, a: ArrayLike, b: ArrayLike, shape: Any = None, dtype: Any = None) -> Array:
    """Samples from `[0, 1]`, with density proportional to `x ** (a - 1) * (1 - x) ** (b - 1)`."""
    name = "random.beta"
    dtype, shape, (a, b) = sampling.parameters(name, shape, dtype, a=a, b=b)
    sampling.check_positive(name, a=a, b=b)
    base, exponent = _log_ratio(name, key, a, b, shape)
    return in_dtype(xp.special.expit(xp.log(base) + exponent), dtype)


def dirichlet(key: ArrayLike, alpha: ArrayLike, shape: Any = None, dtype: Any = None) -> Array:
    """Vectors that sum to 1, with the concentrations along the last axis of `alpha`.

    `shape` is that of the batch, without the last axis.

    >>> from fandhe import random
    >>> dirichlet(random.key(0), [1.0, 2.0, 3.0], (5,)).shape
    (5, 3)
    """
    name = "random.dirichlet"
    dtype, _, (alpha,) = sampling.parameters(name, None, dtype, alpha=alpha)
    if not alpha.ndim or not alpha.shape[-1]:
        raise ShapeError(f"{name}: alpha needs a last axis of concentrations, and is {describe(alpha)}.")
    shape = sampling.sample_shape(name, shape, alpha.shape[:-1])
    sampling.check_positive(name, or_zero=True, alpha=alpha)
    sampling.check(name, xp.any(alpha > 0, axis=-1), "each vector alpha needs an element above 0.")
    base, exponent = _standard_gamma(name, key, alpha, (*shape, alpha.shape[-1]))
    weights = base * xp.exp(exponent - xp.max(stop_gradient(exponent), axis=-1, keepdims=True))
    return in_dtype(weights / xp.sum(weights, axis=-1, keepdims=True), dtype)


def chisquare(key: ArrayLike, df: ArrayLike, shape: Any = None, dtype: Any = None) -> Array:
    """Samples from the chi-squared distribution with `df` degrees of freedom."""
    name = "random.chisquare"
    dtype, shape, (df,) = sampling.parameters(name, shape, dtype, df=df)
    sampling.check_positive(name, df=df)
    base, exponent = _standard_gamma(name, key, df / 2, shape)
    return in_dtype(2 * base * xp.exp(exponent), dtype)


def f(key: ArrayLike, dfnum: ArrayLike, dfden: ArrayLike, shape: Any = None, dtype: Any = None) -> Array:
    """Samples from the F distribution, with these degrees of freedom in its numerator and denominator."""
    name = "random.f"
    dtype, shape, (dfnum, dfden) = sampling.parameters(name, shape, dtype, dfnum=dfnum, dfden=dfden)
    sampling.check_positive(name, dfnum=dfnum, dfden=dfden)
    base, exponent = _log_ratio(name, key, dfden / 2, dfnum / 2, shape)
    return in_dtype(dfden / dfnum / base * xp.exp(-exponent), dtype)


def t(key: ArrayLike, df: ArrayLike, shape: Any = None, dtype: Any = None) -> Array:
    """Samples from Student's t distribution with `df` degrees of freedom."""
    name = "random.t"
    dtype, shape, (df,) = sampling.parameters(name, shape, dtype, df=df)
    sampling.check_positive(name, df=df)
    first, second = sampling.two_keys(name, key)
    base, exponent = _standard_gamma(name, second, df / 2, shape)
    z = sampling.draw(name, first, shape, df.dtype, standard_normal)
    return in_dtype(z * xp.sqrt(df / 2 / base) * xp.exp(-0.5 * exponent), dtype)


def _generalized_normal(operation: str, key: ArrayLike, p: Array, shape: Shape) -> Array:
    sampling.check_positive(operation, p=p)
    first, second = sampling.two_keys(operation, key)
    base, exponent = _standard_gamma(operation, first, 1 / p, shape)
    return rademacher(second, shape, p.dtype) * xp.exp((xp.log(base) + exponent) / p)


def generalized_normal(key: ArrayLike, p: ArrayLike, shape: Any = (), dtype: Any = None) -> Array:
    """Samples with density proportional to `exp(-abs(x) ** p)`."""
    name = "random.generalized_normal"
    dtype, shape, (p,) = sampling.parameters(name, shape, dtype, p=p)
    return in_dtype(_generalized_normal(name, key, p, shape), dtype)


def ball(key: ArrayLike, d: int, p: ArrayLike = 2, shape: Any = (), dtype: Any = None) -> Array:
    """Points of shape `(*shape, d)`, uniform in the unit ball of the `p`-norm (Barthe et al., 2005)."""
    name = "random.ball"
    dtype, _, (p,) = sampling.parameters(name, (), dtype, p=p)
    shape, (first, second) = as_shape(name, shape), sampling.two_keys(name, key)
    points = _generalized_normal(name, first, p, (*shape, as_count(name, "d", d)))
    total = xp.sum(xp.abs(points) ** p, axis=-1) + exponential(second, shape, working_dtype(dtype))
    return in_dtype(points / total[..., None] ** (1 / p), dtype)
