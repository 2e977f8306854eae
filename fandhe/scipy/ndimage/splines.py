"""Uniform B-splines: their values, and the coefficients with which they pass through an image.

The recursive filter is from Unser, Aldroubi and Eden, "B-spline signal processing" (1993).
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.numpy.operands import check_choice
from fandhe.scipy.ndimage.images import Job
from fandhe.scipy.recurrence import recur
from fandhe.scipy.release import is_before


def basis(t: Any, order: int) -> list[Any]:
    """The `order + 1` B-splines that reach a cell, at the fraction `t` of the way across it."""
    values: list[Any] = [1.0]
    for degree in range(1, order + 1):
        rising = [(t + (degree - 1 - k)) * value / degree for k, value in enumerate(values)]
        falling = [(k + 1 - t) * value / degree for k, value in enumerate(values)]
        values = [falling[0], *(a + b for a, b in zip(rising, falling[1:], strict=False)), rising[-1]]
    return values


@functools.cache
def _poles(order: int) -> list[float]:
    roots = np.roots(np.trim_zeros(basis(0.0 if order % 2 else 0.5, order))).real
    return sorted(float(z) for z in roots if abs(z) < 1)


def _first_weights(z: float, n: int, pad: str) -> Any:
    """The weights that give the first result of the causal filter, on a line that `pad` extends for ever."""
    powers = z ** np.arange(n)
    if pad == "wrap":
        return np.roll(powers[::-1], 1) / (1 - z**n)
    if pad == "reflect":
        return (powers + np.pad(z ** (n - 1) * powers[-2:0:-1], 1)) / (1 - z ** (2 * n - 2))
    if not is_before(1, 18):
        return (powers + z**n * powers[::-1]) * z / (1 - z ** (2 * n)) + np.pad([1.0], (0, n - 1))
    # For the last term, older SciPy reads the sum so far in place of the first element.
    partial = np.pad(powers[:-1], (0, 1)) + np.pad(z**n * powers[-2::-1], (1, 0))
    weights = (partial * (1 + z ** (2 * n - 1)) + np.pad(powers[-1:], (n - 1, 0))) * z / (1 - z ** (2 * n))
    return weights + np.pad([1.0], (0, n - 1))


def _last_weights(z: float, n: int, pad: str) -> Any:
    """The same for the filter that runs back."""
    if pad == "wrap":
        return np.roll(z ** np.arange(n), -1) * z / (z**n - 1)
    return np.pad([0, z / (z - 1)] if pad == "symmetric" else np.array([z, 1]) * z / (z * z - 1), (n - 2, 0))


def _weighted_sum(weights: Any, lines: Array) -> Array:
    (used,) = np.nonzero(weights)
    span = slice(used[0], used[-1] + 1)
    return xp.tensordot(weights[None, span].astype(lines.dtype), lines[span], 1)


def spline_pad(mode: str) -> str:
    """How a mode extends the coefficients, in the words of `pad`."""
    return (
        "wrap"
        if mode == "grid-wrap"
        else "symmetric"
        if mode in ("reflect", "grid-mirror", "nearest")
        else "reflect"
    )


def coefficients(x: Array, order: int, axis: int, mode: str) -> Array:
    """The coefficients of the splines along an axis that pass through `x`."""
    c, n, pad = xp.moveaxis(x, axis, 0), x.shape[axis], spline_pad(mode)
    for z in _poles(order) if n > 1 else ():
        c, feedback = c * ((1 - z) * (1 - 1 / z)), xp.asarray([-z])
        c = recur(feedback, xp.concat([_weighted_sum(_first_weights(z, n, pad), c), c[1:]]), 0)
        c = recur(
            feedback, xp.concat([-z * c[:-1], _weighted_sum(_last_weights(z, n, pad), c)]), 0, reverse=True
        )
    return xp.moveaxis(c, 0, axis)


def _spline_filter(job: Job, order: int, axes: Any, mode: str) -> Any:
    check_choice(job.name, "order", order, range(0 if axes else 2, 6))
    job.pad_of(mode)
    x = job.x
    for axis in job.axes(axes):
        x = job.stored(coefficients(x, order, axis, mode))
    return job.result(x)


def spline_filter(input: ArrayLike, order: int = 3, output: Any = np.float64, mode: str = "mirror") -> Any:
    """The coefficients of the spline through the image, which the transforms take with `prefilter=False`."""
    return _spline_filter(Job("spline_filter", input, output), order, None, mode)


def spline_filter1d(
    input: ArrayLike, order: int = 3, axis: int = -1, output: Any = np.float64, mode: str = "mirror"
) -> Any:
    """`spline_filter` along one axis."""
    return _spline_filter(Job("spline_filter1d", input, output), order, [axis], mode)
