"""The frequencies of a transform's terms, and their order."""

from __future__ import annotations

from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError
from fandhe.core.placement import placed
from fandhe.core.spec import Value
from fandhe.numpy.operands import Axes, as_array, as_integers, normalize_axis, owned
from fandhe.numpy.rearranging.repetition import roll
from fandhe.primitives.elementwise import convert

__all__ = ["fftfreq", "fftshift", "ifftshift", "rfftfreq"]


def _frequencies(operation: str, n: int, d: ArrayLike, dtype: Any, device: Any) -> Array:
    (n,) = as_integers(operation, [n])
    if n < 1:
        raise ArgumentError(f"{operation}: n must be at least 1, not {n}.")
    dtype = dtypes.FLOAT64 if dtype is None else dtypes.as_dtype(operation, dtype)
    if dtypes.kind(dtype) != "f":
        raise DTypeError(f"{operation}: dtype must be real floating-point, not {dtype}.")
    cycles: Value = np.arange(n // 2 + 1) if operation == "rfftfreq" else (np.arange(n) + n // 2) % n - n // 2
    spaced = Array(cycles) * (1 / (n * as_array(operation, d)))
    return placed(operation, Array(convert(spaced._value, dtype)), device)


def fftfreq(n: int, d: ArrayLike = 1.0, device: Any = None, *, dtype: Any = None) -> Array:
    """The frequency of each term of the `fft` of `n` samples that are `d` apart.

    >>> fftfreq(4, d=0.25)
    Array([ 0.,  1., -2., -1.], dtype=float64)
    """
    return _frequencies("fftfreq", n, d, dtype, device)


def rfftfreq(n: int, d: ArrayLike = 1.0, device: Any = None, *, dtype: Any = None) -> Array:
    """The frequency of each term of the `rfft` of `n` samples that are `d` apart.

    >>> rfftfreq(4, d=0.25)
    Array([0., 1., 2.], dtype=float64)
    """
    return _frequencies("rfftfreq", n, d, dtype, device)


def _shifted(operation: str, x: ArrayLike, axes: Axes, direction: int) -> Array:
    array = as_array(operation, x)
    listed = range(array.ndim) if axes is None else as_integers(operation, axes)
    named = [normalize_axis(operation, axis, array.ndim) for axis in listed]
    shifts = [direction * (array.shape[axis] // 2) for axis in named]
    return roll(array, shifts, named) if named else owned(array._value)


def fftshift(x: ArrayLike, axes: Axes = None) -> Array:
    """`x` with the zero frequency moved to the middle of `axes`: by default, of all.

    >>> fftshift([0, 1, -2, -1])
    Array([-2, -1,  0,  1], dtype=int64)
    """
    return _shifted("fftshift", x, axes, 1)


def ifftshift(x: ArrayLike, axes: Axes = None) -> Array:
    """The inverse of `fftshift`."""
    return _shifted("ifftshift", x, axes, -1)
