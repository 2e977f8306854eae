"""The uniform, normal and exponential distributions. Samples are differentiable in their parameters."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.spec import Value
from fandhe.numpy.operands import as_shape, working_dtype
from fandhe.primitives import arithmetic, indexing, transcendental
from fandhe.primitives.checks import require
from fandhe.primitives.elementwise import convert, where
from fandhe.primitives.special import error_function
from fandhe.random import sampling

__all__ = ["exponential", "normal", "truncated_normal", "uniform"]

# Beyond this many standard deviations, the normal distribution's tail underflows in float64.
_MAX_TAIL = 36


def _bounds(operation: str, dtype: dtypes.DType, **bounds: ArrayLike) -> list[Value]:
    with np.errstate(over="ignore"):
        return [convert(sampling.real_parameter(operation, *bound), dtype) for bound in bounds.items()]


def uniform(
    key: ArrayLike, shape: Any = (), dtype: Any = None, minval: ArrayLike = 0.0, maxval: ArrayLike = 1.0
) -> Array:
    """Samples from `[minval, maxval)`.

    >>> from fandhe import random
    >>> uniform(random.key(0), (2,))
    Array([0.41845711, 0.21629545], dtype=float64)
    """
    name = "random.uniform"
    dtype = sampling.sample_dtype(name, dtype, "f")
    if type(minval) is type(maxval) is float and (minval, maxval) == (0, 1):
        bits = sampling.random_bits(name, key, as_shape(name, shape))
        return Array(convert(sampling.unit_interval(bits, dtype), dtype))
    low, high = _bounds(name, dtype, minval=minval, maxval=maxval)
    bits = sampling.random_bits(name, key, sampling.sample_shape(name, shape, low.shape, high.shape))
    unit = sampling.unit_interval(bits, dtype)
    start = convert(low, unit.dtype)
    width = arithmetic.subtract(convert(high, unit.dtype), start)
    advice = f"maxval - minval must be finite in {dtype}, and not negative."
    require(name, (width >= 0) & (width < math.inf), advice)
    out = convert(unit * width + start, dtype)
    # Rounding can carry a sample up to maxval itself.
    reached = (convert(out, unit.dtype) >= convert(high, unit.dtype)) & (width > 0)
    return Array(where(reached, arithmetic.nextafter(high, low), out))


def standard_normal(bits: Value, dtype: dtypes.DType) -> Value:
    # Both operands of probit are exact.
    centred = sampling.centred_interval(bits, dtype)
    return error_function.probit(centred, 0.5 - arithmetic.absolute(centred))


def normal(key: ArrayLike, shape: Any = (), dtype: Any = None) -> Array:
    """Samples from the standard normal distribution. Complex ones have variance 1.

    >>> from fandhe import random
    >>> normal(random.key(0), (2, 3)).shape
    (2, 3)
    """
    name = "random.normal"
    dtype, shape = sampling.sample_dtype(name, dtype, "fc"), as_shape(name, shape)
    bits = sampling.random_bits(name, key, (2, *shape) if dtype.kind == "c" else shape)
    if dtype.kind != "c":
        return Array(convert(standard_normal(bits, working_dtype(dtype)), dtype))
    parts = standard_normal(bits, dtypes.real_dtype(dtype)) * math.sqrt(0.5)
    return Array(convert(indexing.cut(parts, 0, 0), dtype) + arithmetic.imaginary(indexing.cut(parts, 0, 1)))


def truncated_normal(
    key: ArrayLike, lower: ArrayLike, upper: ArrayLike, shape: Any = None, dtype: Any = None
) -> Array:
    """Samples from the standard normal distribution, given that they lie strictly between the bounds.

    A bound may be infinite. The interval must come within 36 of 0.
    """
    return truncated("random.truncated_normal", key, lower, upper, shape, dtype, dtypes.FLOAT64)


def truncated(
    name: str, key: ArrayLike, lower: ArrayLike, upper: ArrayLike, shape: Any, dtype: Any, grid: dtypes.DType
) -> Array:
    """`truncated_normal`, as the quantiles of uniform samples that have the bits of the dtype `grid`."""
    dtype = sampling.sample_dtype(name, dtype, "f")
    low, high = _bounds(name, dtype, lower=lower, upper=upper)
    bits = sampling.random_bits(name, key, sampling.sample_shape(name, shape, low.shape, high.shape))
    a, b = convert(low, dtypes.FLOAT64), convert(high, dtypes.FLOAT64)
    require(name, a < b, f"lower must be less than upper, in {dtype}.")
    require(name, (a <= _MAX_TAIL) & (b >= -_MAX_TAIL), f"the interval must come within {_MAX_TAIL} of 0.")
    unit = convert(sampling.open_interval(bits, grid), dtypes.FLOAT64)
    # Both tail probabilities are computed, because only the smaller one keeps its precision.
    tails = [error_function.ndtr(x, error_function.library_erfc) for x in (a, b, -a, -b)]
    below, above = (first * (1 - unit) + second * unit for first, second in (tails[:2], tails[2:]))
    out = convert(error_function.probit(0.5 * (below - above), arithmetic.minimum(below, above)), dtype)
    rounded = convert(out, dtypes.FLOAT64)
    out = where(rounded <= a, arithmetic.nextafter(low, high), out)
    return Array(where(rounded >= b, arithmetic.nextafter(high, low), out))


def standard_exponential(bits: Value, dtype: dtypes.DType) -> Value:
    return -transcendental.log1p(-sampling.unit_interval(bits, dtype))


def exponential(key: ArrayLike, shape: Any = (), dtype: Any = None) -> Array:
    """Samples from 0 up, with density `exp(-x)`. Divide by a rate to apply it."""
    name = "random.exponential"
    dtype = sampling.sample_dtype(name, dtype, "f")
    return sampling.in_dtype(sampling.draw(name, key, shape, dtype, standard_exponential), dtype)
