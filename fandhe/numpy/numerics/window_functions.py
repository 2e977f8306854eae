"""Window functions, and the Bessel function that the Kaiser window is made of."""

from __future__ import annotations

import math

import numpy as np

from fandhe.core.array import Array, ArrayLike
from fandhe.core.spec import Value
from fandhe.numpy.arrays import creation
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.float_operands import evaluate
from fandhe.primitives import arithmetic, transcendental
from fandhe.primitives.elementwise import constant, where
from fandhe.primitives.formulas import horner

__all__ = ["bartlett", "blackman", "hamming", "hanning", "i0", "kaiser"]

# On its own side of this point, each series converges to double precision. All their terms are positive.
_SPLIT = 20
# The power series in (x / _SPLIT)**2, and the asymptotic series in _SPLIT / x: DLMF 10.25.2 and 10.40.1.
_POWER_SERIES = [(_SPLIT**2 / 4) ** k / math.factorial(k) ** 2 for k in range(40)]
_ASYMPTOTIC_SERIES = [
    math.prod((2 * j - 1) ** 2 / (8 * j * _SPLIT) for j in range(1, k + 1)) / math.sqrt(2 * math.pi)
    for k in range(30)
]


def _i0(x: Value) -> Value:
    size = arithmetic.absolute(x)
    small = size < _SPLIT
    near, far = where(small, x, constant(0, x)) / _SPLIT, where(small, constant(_SPLIT, x), size)
    large = transcendental.exp(far) * (horner(_SPLIT / far, _ASYMPTOTIC_SERIES) / arithmetic.sqrt(far))
    return where(small, horner(near * near, _POWER_SERIES), large)


def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind, of order 0.

    >>> i0([0.0, 1.0])
    Array([1.        , 1.26606588], dtype=float64)
    """
    return evaluate("i0", _i0, x)


@names_its_errors
def kaiser(M: int, beta: ArrayLike) -> Array:
    """The Kaiser window of `M` points. It is differentiable in `beta`.

    >>> kaiser(3, 1.0)
    Array([0.78984831, 1.        , 0.78984831], dtype=float64)
    """
    shape, half = creation.astype(beta, np.float64), (M - 1) / 2
    offsets = (np.arange(M) - half) / (half or 1)
    return i0(shape * np.sqrt(1 - offsets**2)) / i0(shape)


def bartlett(M: int) -> Array:
    """The triangular window of `M` points."""
    return Array(np.bartlett(M))


def blackman(M: int) -> Array:
    """The Blackman window of `M` points."""
    return Array(np.blackman(M))


def hamming(M: int) -> Array:
    """The Hamming window of `M` points."""
    return Array(np.hamming(M))


def hanning(M: int) -> Array:
    """The Hann window of `M` points."""
    return Array(np.hanning(M))
