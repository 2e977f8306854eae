"""Filters that are sums of neighbours with fixed weights."""

from __future__ import annotations

from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError
from fandhe.numpy.operands import as_array
from fandhe.scipy.ndimage.images import Job
from fandhe.scipy.stencils import oriented, window_sums


def correlated(
    job: Job, x: Array, weights: ArrayLike, axis: int, mode: str, cval: Any, origin: int = 0
) -> Array:
    """One pass of a separable filter."""
    window = oriented(job.working(weights), axis, x.ndim)
    return window_sums(job.extended(x, window.shape, {axis: origin}, mode, cval), window)


def _weighted(
    name: str, input: ArrayLike, weights: ArrayLike, output: Any, mode: str, cval: Any, origin: Any, axes: Any
) -> Any:
    window = as_array(name, weights)
    job = Job(name, input, output, window)
    axes = job.axes(axes)
    window = job.spread(job.working(window), axes)
    if name.startswith("convolve"):
        window, origins = xp.flip(window), job.origins(origin, axes, window.shape)
    else:
        window, origins = xp.conj(window), job.origins(origin, axes)
    extended = job.extended(job.x, window.shape, origins, mode, cval)
    return job.result(window_sums(extended, window, zero_wins=not name.endswith("1d")))


def correlate(
    input: ArrayLike,
    weights: ArrayLike,
    output: Any = None,
    mode: str = "reflect",
    cval: ArrayLike = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The sum of the window round each element, times the conjugated `weights`.

    >>> correlate([1.0, 2.0, 4.0], [1.0, 0.0, 1.0], mode="constant")
    Array([2., 5., 2.], dtype=float64)
    """
    return _weighted("correlate", input, weights, output, mode, cval, origin, axes)


def convolve(
    input: ArrayLike,
    weights: ArrayLike,
    output: Any = None,
    mode: str = "reflect",
    cval: ArrayLike = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The sum of the window round each element, times the reversed `weights`."""
    return _weighted("convolve", input, weights, output, mode, cval, origin, axes)


def correlate1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: ArrayLike = 0.0,
    origin: int = 0,
) -> Any:
    """`correlate` along one axis."""
    return _weighted("correlate1d", input, weights, output, mode, cval, origin, [axis])


def convolve1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: ArrayLike = 0.0,
    origin: int = 0,
) -> Any:
    """`convolve` along one axis."""
    return _weighted("convolve1d", input, weights, output, mode, cval, origin, [axis])


def _uniform(job: Job, size: Any, mode: Any, cval: ArrayLike, origin: Any, axes: Any) -> Any:
    x, axes = job.x, job.axes(axes)
    options = job.each("size", size, axes), job.each("mode", mode, axes), job.each("origin", origin, axes)
    for axis, count, boundary, at in zip(axes, *options, strict=True):
        if count > 1:
            x = job.stored(correlated(job, x, xp.ones(int(count)), axis, boundary, cval, at) / int(count))
    return job.result(x)


def uniform_filter(
    input: ArrayLike,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: ArrayLike = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The mean of the box round each element."""
    return _uniform(Job("uniform_filter", input, output), size, mode, cval, origin, axes)


def uniform_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: ArrayLike = 0.0,
    origin: int = 0,
) -> Any:
    """`uniform_filter` along one axis."""
    if size < 1:
        raise ArgumentError(f"uniform_filter1d: size must be at least 1, not {size}.")
    return _uniform(Job("uniform_filter1d", input, output), size, mode, cval, origin, [axis])


def _edges(job: Job, smoothing: list[int], axis: int, mode: Any, cval: ArrayLike) -> Any:
    (axis,), axes = job.axes([axis]), job.axes(None)
    x, modes = job.x, job.each("mode", mode, axes)
    for each in sorted(axes, key=lambda each: each != axis):
        x = job.stored(correlated(job, x, [-1, 0, 1] if each == axis else smoothing, each, modes[each], cval))
    return job.result(x)


def sobel(
    input: ArrayLike, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: ArrayLike = 0.0
) -> Any:
    """The central difference along `axis`, smoothed along the others with the weights 1, 2, 1."""
    return _edges(Job("sobel", input, output), [1, 2, 1], axis, mode, cval)


def prewitt(
    input: ArrayLike, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: ArrayLike = 0.0
) -> Any:
    """The central difference along `axis`, smoothed along the others with the weights 1, 1, 1."""
    return _edges(Job("prewitt", input, output), [1, 1, 1], axis, mode, cval)


def laplace(
    input: ArrayLike, output: Any = None, mode: Any = "reflect", cval: ArrayLike = 0.0, *, axes: Any = None
) -> Any:
    """The sum of the second differences along `axes`."""
    job = Job("laplace", input, output)
    axes = job.axes(axes)
    passes = zip(axes, job.each("mode", mode, axes), strict=True)
    terms = [
        job.stored(correlated(job, job.x, [1, -2, 1], axis, boundary, cval)) for axis, boundary in passes
    ]
    return job.result(sum(terms[1:], terms[0]) if terms else job.x)
