"""Integrals from given samples, or from a fixed number of them."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from numpy.polynomial import legendre

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.scipy.iteration import Function, require
from fandhe.scipy.options import refuse


def _samples(operation: str, y: Any, x: Any, dx: Any, axis: int) -> tuple[Array, Array]:
    """The samples and the widths between them, along the last axis."""
    y = xp.moveaxis(xp.asarray(y) * 1.0, axis, -1)
    count = y.shape[-1]
    if not count:
        raise ShapeError(f"{operation}: At least one point is required along `axis`.")
    if x is None:
        dx = xp.moveaxis(xp.asarray(dx), axis, -1) if xp.ndim(dx) else dx
        return y, xp.ones(count - 1, dtype=xp.real(y).dtype) * dx
    x = xp.asarray(x)
    x = xp.moveaxis(x, axis, -1) if x.ndim == y.ndim else x
    if x.ndim not in (1, y.ndim) or x.shape[-1] != count:
        raise ShapeError(f"{operation}: x must be 1-D or of y's rank, and as long as y along `axis`.")
    return y, xp.diff(x)


def _parabola(first: Array, second: Array, third: Array, near: Array, far: Array) -> Array:
    """The integral over the first interval, of width `near`, of the parabola through three samples."""
    slopes = [
        xp.where(width == 0, 0, rise / width)
        for rise, width in ((second - first, near), (third - second, far))
    ]
    bend = xp.where(near + far == 0, 0, (slopes[1] - slopes[0]) / (near + far))
    return near * (first + second) / 2 - bend * near**3 / 6


def _simpson_intervals(y: Array, widths: Array) -> Array:
    """The integral over each interval. They share parabolas in pairs, and an odd last one looks back."""
    if y.shape[-1] < 3:
        return widths * (y[..., 1:] + y[..., :-1]) / 2
    triples, pairs = (y[..., :-2:2], y[..., 1:-1:2], y[..., 2::2]), (widths[..., :-1:2], widths[..., 1::2])
    halves = xp.stack([_parabola(*triples, *pairs), _parabola(*triples[::-1], *pairs[::-1])], axis=-1)
    paired = xp.reshape(halves, (*halves.shape[:-2], 2 * halves.shape[-2]))
    if y.shape[-1] % 2:
        return paired
    last = _parabola(y[..., -1], y[..., -2], y[..., -3], widths[..., -1], widths[..., -2])
    return xp.concat([paired, last[..., None]], axis=-1)


def _running(intervals: Array, axis: int, initial: Any) -> Array:
    sums = xp.moveaxis(xp.cumulative_sum(intervals, axis=-1, include_initial=initial is not None), -1, axis)
    return sums if initial is None else sums + initial


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    """The integral of the samples `y` by the trapezoidal rule."""
    return xp.trapezoid(y, x, dx, axis)


def cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Array:
    """The running integral of the samples `y` by the trapezoidal rule, which starts at 0 with `initial=0`."""
    if initial not in (None, 0):
        raise ArgumentError("cumulative_trapezoid: `initial` must be `None` or `0`.")
    y, widths = _samples("cumulative_trapezoid", y, x, dx, axis)
    return _running(widths * (y[..., 1:] + y[..., :-1]) / 2, axis, initial)


def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Array:
    """The integral of the samples `y` by Simpson's rule."""
    return xp.sum(_simpson_intervals(*_samples("simpson", y, x, dx, axis)), axis=-1)


def cumulative_simpson(y: Any, *, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Array:
    """The running integral of the samples `y` by Simpson's rule, after `initial` if that is given."""
    y, widths = _samples("cumulative_simpson", y, x, dx, axis)
    if x is not None:
        require("cumulative_simpson", widths > 0, "Input x must be strictly increasing.")
    return _running(_simpson_intervals(y, widths), axis, initial)


def romb(y: Any, dx: Any = 1.0, axis: int = -1, show: bool = False) -> Array:
    """The integral of `2**k + 1` evenly spaced samples by Romberg's method."""
    refuse("romb", show=show)
    y = xp.moveaxis(xp.asarray(y), axis, -1)
    if (count := y.shape[-1] - 1) < 1 or count & (count - 1):
        raise ShapeError("romb: Number of samples must be one plus a non-negative power of 2.")
    sums = [xp.trapezoid(y[..., :: 2**k], dx=dx * 2**k) for k in range(count.bit_length())]
    for k in range(1, len(sums)):
        sums = [fine + (fine - coarse) / (4**k - 1) for fine, coarse in pairwise(sums)]
    return sums[0]


def fixed_quad(func: Function, a: Any, b: Any, args: Any = (), n: int = 5) -> tuple[Array, None]:
    """The integral of `func`, which takes a vector, by the Gauss-Legendre rule of `n` points, and None."""
    a, b, (nodes, weights) = xp.asarray(a), xp.asarray(b), legendre.leggauss(n)
    require(
        "fixed_quad", ~xp.isinf(a) & ~xp.isinf(b), "Gaussian quadrature is only available for finite limits."
    )
    values = xp.asarray(func(a + (b - a) * (nodes + 1) / 2, *args))
    return (b - a) / 2 * xp.sum(weights * values, axis=-1), None
