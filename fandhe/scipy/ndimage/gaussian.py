"""Gaussian filters and their derivatives, differentiable in `sigma` too."""

from __future__ import annotations

from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError
from fandhe.core.spec import Shape
from fandhe.numpy.compaction import is_known_true, known_elements
from fandhe.numpy.operands import as_integers
from fandhe.scipy.iteration import as_double, require
from fandhe.scipy.ndimage.images import Job, fold
from fandhe.scipy.ndimage.linear import correlated
from fandhe.scipy.stencils import oriented
from fandhe.transforms.control.loops import fori_loop

# Up to this `sigma`, an axis is left as it is.
_NO_WIDTH = 1e-15


def _bell(offsets: Array, sigma: Array, order: int) -> tuple[Array, Array]:
    """The Gaussian, and the weights that give its derivative: it times a Hermite polynomial."""
    t = offsets / sigma
    bell = xp.exp(-0.5 * t * t)
    before, weights = 0 * bell, bell
    for k in range(order):
        before, weights = weights, (offsets * weights - k * before) / sigma**2
    return bell, weights


def _by_loop(
    job: Job, x: Array, sigma: Array, order: int, radius: Array, axis: int, mode: str, cval: Any
) -> Array:
    """For a radius that is not known until the program runs. Each step adds one shifted image."""
    n, pad = x.shape[axis], job.pad_of(mode)

    def step(k: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        bell, weight = _bell(as_double(k), sigma, order)
        places = xp.arange(n) + k
        moved = xp.take(x, fold(places, n, pad), axis=axis)
        if pad == "constant":
            moved = xp.where(oriented((places >= 0) & (places < n), axis, x.ndim), moved, job.working(cval))
        return sums[0] + job.working(weight) * moved, sums[1] + bell

    total, scale = fori_loop(-radius, radius + 1, step, (xp.zeros_like(x), xp.zeros(())))
    return xp.asarray(total / job.working(scale))


def _blurred(
    job: Job, x: Array, sigma: Array, order: int, axis: int, mode: str, cval: Any, truncate: Any, radius: Any
) -> Array:
    if order < 0 or (radius is not None and as_integers(job.name, radius)[0] < 0):
        raise ArgumentError(f"{job.name}: order and radius must not be negative.")
    if radius is None:
        reach = truncate * sigma + 0.5
        require(
            job.name, (reach > -1) & xp.isfinite(reach), "sigma and truncate must be finite and positive."
        )
        radius = xp.astype(reach, xp.int64)
        if known_elements(radius._value) is None:
            return job.stored(_by_loop(job, x, sigma, order, radius, axis, mode, cval))
    bell, weights = _bell(xp.arange(-int(radius), int(radius) + 1.0), sigma, order)
    return job.stored(correlated(job, x, weights / xp.sum(bell), axis, mode, cval))


def _smoothed(
    job: Job, sigma: Any, order: Any, mode: Any, cval: Any, axes: Any, truncate: Any = 4.0, radius: Any = None
) -> Array:
    x, options = job.x, {"sigma": sigma, "order": order, "mode": mode, "radius": radius}
    for axis, *given in zip(axes, *(job.each(*option, axes) for option in options.items()), strict=True):
        width, derivative, boundary, reach = as_double(given[0]), *given[1:]
        is_wide = width > _NO_WIDTH
        if not is_known_true(~is_wide):
            y = _blurred(
                job, x, xp.where(is_wide, width, 1), derivative, axis, boundary, cval, truncate, reach
            )
            x = y if is_known_true(is_wide) else xp.where(is_wide, y, x)
    return x


def gaussian_filter(
    input: ArrayLike,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: ArrayLike = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    """The image blurred by a Gaussian, or the derivative of that of the given `order` along each axis.

    If `sigma` is compiled or batched, passing `radius` makes it quicker.
    """
    job = Job("gaussian_filter", input, output)
    return job.result(_smoothed(job, sigma, order, mode, cval, job.axes(axes), truncate, radius))


def gaussian_filter1d(
    input: ArrayLike,
    sigma: ArrayLike,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: ArrayLike = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Any:
    """`gaussian_filter` along one axis."""
    job, width = Job("gaussian_filter1d", input, output), xp.reshape(as_double(sigma), ())
    require(job.name, width != 0, "sigma must not be 0.")
    return job.result(_blurred(job, job.x, width, order, job.axes([axis])[0], mode, cval, truncate, radius))


def _derivatives(
    job: Job, sigma: Any, order: int, mode: Any, cval: Any, axes: Shape, options: Any
) -> list[Array]:
    """The derivative along each of `axes`, whose mode holds for all the passes that make it."""
    every = job.axes(None)
    return [
        _smoothed(job, sigma, [order * (each == axis) for each in every], boundary, cval, every, **options)
        for axis, boundary in zip(axes, job.each("mode", mode, axes), strict=True)
    ]


def gaussian_laplace(
    input: ArrayLike,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: ArrayLike = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Any:
    """The Laplacian of the blurred image. `kwargs` are `truncate` and `radius`."""
    job = Job("gaussian_laplace", input, output)
    axes = job.axes(axes)
    widths = dict(zip(axes, job.each("sigma", sigma, axes), strict=True))
    terms = _derivatives(job, [widths.get(axis, 0) for axis in job.axes(None)], 2, mode, cval, axes, kwargs)
    return job.result(sum(terms[1:], terms[0]) if terms else job.x)


def gaussian_gradient_magnitude(
    input: ArrayLike,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: ArrayLike = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Any:
    """The length of the gradient along `axes`, after blurring along all. It has the slope 0 where it is 0."""
    job = Job("gaussian_gradient_magnitude", input, output)
    slopes = _derivatives(job, sigma, 1, mode, cval, job.axes(axes), kwargs)
    terms = [slope * slope for slope in slopes]
    return job.result(xp.sqrt(job.stored(sum(terms[1:], terms[0]))) if terms else job.x)
