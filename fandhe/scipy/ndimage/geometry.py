"""An image at other coordinates, by splines of order 0 to 5."""

from __future__ import annotations

import functools
import math
import operator
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.spec import Shape, describe
from fandhe.core.trace import concrete
from fandhe.numpy.operands import as_array, as_shape, check_choice
from fandhe.scipy.iteration import as_double, require
from fandhe.scipy.ndimage.images import PADS, Job, fold
from fandhe.scipy.ndimage.splines import basis, coefficients, spline_pad
from fandhe.scipy.stencils import oriented

# The modes that the prefilter lacks are imitated by this many more elements at each end, as in SciPy.
_MARGIN = 12
_FAR = 2.0**52


class _Spline:
    """The spline through an image along some of its axes."""

    def __init__(
        self, job: Job, axes: Shape, order: int, mode: str, cval: ArrayLike, prefilter: bool
    ) -> None:
        check_choice(job.name, "order", order, range(6))
        pad, c, self.margin = job.pad_of(mode), job.x, 0
        if not c.ndim or not c.size:
            raise ShapeError(f"{job.name}: the image is {describe(c)}. It needs an axis, and an element.")
        self.job, self.axes, self.order, self.mode, self.cval = job, axes, order, mode, job.working(cval)
        if prefilter and order > 1:
            if mode in ("nearest", "grid-constant"):
                c = self._widened(c, _MARGIN, pad)
            for axis in axes:
                c = coefficients(c, order, axis, mode)
        self.c = self._widened(c, 1, pad) if mode == "grid-constant" else c

    def _widened(self, c: Array, width: int, pad: str) -> Array:
        self.margin += width
        fill: dict[str, Any] = {"constant_values": self.cval} if pad == "constant" else {}
        return xp.pad(c, dict.fromkeys(self.axes, width), pad, **fill)

    def _inside(self, x: Array, n: int) -> Array:
        """A coordinate moved into the image, where folding the indices of its neighbours is not enough."""
        if self.mode == "wrap" and n > 1:
            turns = xp.where(x < 0, xp.trunc(x / (n - 1)) - 1, xp.where(x > n - 1, xp.trunc(x / (n - 1)), 0))
            return x - turns * (n - 1)
        if self.order or PADS[self.mode] not in ("reflect", "symmetric") or n == 1:
            return x
        # Halfway between two elements, the nearest is the later one in the image.
        is_mirror = self.mode == "mirror"
        turned = x % (2 * n - 2 * is_mirror)
        is_back = (turned >= n) | ((x < 0) & (turned > n - 1) & is_mirror)
        return xp.where(is_back, 2 * n - 1 - is_mirror - turned, turned)

    def taps(self, x: Array, axis: int) -> tuple[Array, Array]:
        """The indices and weights of the coefficients that reach each coordinate, along a new first axis."""
        n, order = self.c.shape[axis], self.order
        x = self._inside(x + self.margin, n) + (0.0 if order % 2 else 0.5)
        cell = xp.floor(xp.where(abs(x) < _FAR, x, xp.where(x > 0, _FAR, -_FAR)))
        if order % 2 and self.mode in ("constant", "wrap"):
            cell = xp.minimum(cell, n - 2)  # At the last element, the slope is that from inside.
        steps = oriented(np.arange(order + 1) - order // 2, 0, x.ndim + 1)
        pad = "edge" if self.mode in ("nearest", "grid-constant") else spline_pad(self.mode)
        t = self.job.working(xp.where(abs(x) >= _FAR, 0, x - cell))
        return fold(xp.astype(cell, xp.int64) + steps, n, pad), xp.stack(
            basis(t, order) if order else [xp.ones_like(t)]
        )

    def _result(self, values: Array, coordinates: Sequence[Array]) -> Any:
        """`coordinates` broadcast against `values`."""
        if self.mode == "constant":
            spans = zip(coordinates, self.axes, strict=True)
            inside = functools.reduce(
                operator.and_, ((x >= 0) & (x <= self.c.shape[i] - 1) for x, i in spans)
            )
            values = xp.where(inside, values, self.cval)
        if self.job.dtype.kind in "iu":
            limits = np.iinfo(self.job.dtype)
            values = xp.clip(
                xp.trunc(values + xp.where(values > 0, 0.5, -0.5)), float(limits.min), float(limits.max)
            )
        return self.job.result(values)

    def at_points(self, coordinates: Sequence[Array]) -> Any:
        """The coordinates have one shape. If the image has other axes, it takes the place of the spline's."""
        count, rest = len(self.axes), self.c.ndim - len(self.axes)
        c = xp.moveaxis(self.c, self.axes, tuple(range(count)))
        places, weights = zip(*map(self.taps, coordinates, self.axes), strict=True)
        flat = places[0]
        for k in range(1, count):
            flat = xp.expand_dims(flat, axis=k) * c.shape[k] + places[k]
        values = xp.reshape(c, (-1, *c.shape[count:]))[flat]
        wide = (..., *(None,) * rest)
        for k in reversed(range(count)):
            values = xp.sum(values * weights[k][wide], axis=k)
        if rest:
            values, *coordinates = (
                xp.moveaxis(x, tuple(range(count)), self.axes)
                for x in (values, *(x[wide] for x in coordinates))
            )
        return self._result(values, coordinates)

    def on_grid(self, coordinates: Sequence[Array]) -> Any:
        """At every combination of a vector of coordinates for each axis, which is done one axis at a time."""
        values = self.c
        for axis, x in enumerate(coordinates):
            places, weights = self.taps(x, axis)
            weights = weights[(..., *(None,) * (values.ndim - 1 - axis))]
            values = xp.sum(xp.take(values, places, axis=axis) * weights, axis=axis)
        return self._result(values, [oriented(x, axis, values.ndim) for axis, x in enumerate(coordinates)])


def _real(job: Job, option: str, x: ArrayLike) -> Array:
    x = as_array(job.name, x)
    if x.dtype.kind == "c":
        raise DTypeError(f"{job.name}: {option} must be real, not {describe(x)}.")
    return x if x.dtype == job.real == np.float32 else as_double(x)


def map_coordinates(
    input: ArrayLike,
    coordinates: ArrayLike,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
    prefilter: bool = True,
) -> Any:
    """The image at `coordinates`, whose first axis runs over the axes of the image.

    With `order=1`, the slope at an element is that toward the next one.

    >>> map_coordinates([0.0, 2.0, 6.0], [[0.5, 1.5]], order=1)
    Array([1., 4.], dtype=float64)
    """
    job = Job("map_coordinates", input, output)
    points = _real(job, "the coordinates", coordinates)
    if not points.ndim or points.shape[0] != job.x.ndim:
        raise ShapeError(
            f"map_coordinates: coordinates must have the shape ({job.x.ndim}, ...), not {points.shape}."
        )
    return _Spline(job, job.axes(None), order, mode, cval, prefilter).at_points(xp.unstack(points))


def _affine_points(matrix: Array, offset: Sequence[Any], shape: Shape) -> list[Array]:
    grid = [oriented(np.arange(float(n)), axis, len(shape)) for axis, n in enumerate(shape)]
    return [sum(map(operator.mul, row, grid), start) for row, start in zip(matrix, offset, strict=True)]


def affine_transform(
    input: ArrayLike,
    matrix: ArrayLike,
    offset: Any = 0.0,
    output_shape: Any = None,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
    prefilter: bool = True,
) -> Any:
    """The image at `matrix @ index + offset`, for each index. `matrix` may be a diagonal, or homogeneous."""
    job = Job("affine_transform", input, output)
    rank, axes, linear = job.x.ndim, job.axes(None), _real(job, "the matrix", matrix)
    shape = as_shape(
        job.name, (output if job.is_filled else job.x).shape if output_shape is None else output_shape
    )
    if linear.shape == (rank + 1, rank + 1):
        require(
            job.name, linear[-1] == np.eye(rank + 1)[-1], "the last row of the matrix must be 0, ..., 0, 1."
        )
        linear = linear[:-1]
    if linear.shape == (rank, rank + 1):
        linear, offset = linear[:, :-1], linear[:, -1]
    if linear.shape != (rank, len(shape)) and linear.shape != (rank,) * (len(shape) == rank):
        raise ShapeError(
            f"{job.name}: a matrix of shape {linear.shape} does not map {len(shape)} axes to {rank}."
        )
    spline, starts = _Spline(job, axes, order, mode, cval, prefilter), job.each("offset", offset, axes)
    if linear.ndim == 1:
        return spline.on_grid([linear[k] * np.arange(shape[k]) + starts[k] for k in axes])
    return spline.at_points(_affine_points(linear, starts, shape))


def shift(
    input: ArrayLike,
    shift: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
    prefilter: bool = True,
) -> Any:
    """The image moved by `shift` along each axis."""
    job = Job("shift", input, output)
    axes = job.axes(None)
    moves = zip(job.x.shape, job.each("shift", shift, axes), strict=True)
    grid = [xp.arange(float(n)) - _real(job, "the shift", move) for n, move in moves]
    return _Spline(job, axes, order, mode, cval, prefilter).on_grid(grid)


def _known(size: Any, what: str) -> Any:
    return concrete(
        as_double(size)._value, f"{what} sets the shape of the result, so it", piecewise_constant=True
    )


def zoom(
    input: ArrayLike,
    zoom: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Any:
    """The image with `zoom` times as many elements along each axis. Only that rounded number matters.

    The centres of the outer elements stay in place, or with `grid_mode` their outer edges.
    """
    job = Job("zoom", input, output)
    axes, grid = job.axes(None), []
    factors = [float(_known(factor, "zoom's factor")) for factor in job.each("zoom", zoom, axes)]
    if prefilter and set(factors) == {1}:
        return job.result(job.image)
    if grid_mode and mode in ("constant", "wrap"):
        warnings.warn(
            f"It is recommended to use mode = grid-{mode} instead of {mode} when grid_mode is True.",
            stacklevel=3,
        )
    for n, factor in zip(job.x.shape, factors, strict=True):
        (count,) = as_shape("zoom", round(n * factor))
        k = xp.arange(float(count))
        grid.append((k + 0.5) * (n / max(count, 1)) - 0.5 if grid_mode else k * ((n - 1) / max(count - 1, 1)))
    return _Spline(job, axes, order, mode, cval, prefilter).on_grid(grid)


def _rotation(degrees: Array) -> Array:
    """The matrix is exact at right angles, where a rounding error would put the border outside the image."""
    quarters = xp.round(degrees / 90)
    rest, turn = (degrees - 90 * quarters) * (math.pi / 180), xp.astype(quarters % 4, xp.int64)
    cosines = xp.stack([xp.cos(rest), -xp.sin(rest), -xp.cos(rest), xp.sin(rest)])
    c, s = cosines[turn % 4], cosines[(turn + 3) % 4]
    return xp.asarray([[c, s], [-s, c]])


def rotate(
    input: ArrayLike,
    angle: ArrayLike,
    axes: Sequence[int] = (1, 0),
    reshape: bool = True,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
    prefilter: bool = True,
) -> Any:
    """The image turned by `angle` degrees in the plane of `axes`.

    With `reshape` the result holds all of the image, so the angle cannot be compiled or batched.
    """
    job = Job("rotate", input, output)
    if len(axes) != 2:
        raise ArgumentError(f"rotate: axes must name the two axes of a plane, not {axes}.")
    plane = tuple(sorted(job.axes(tuple(axes))))
    matrix = _rotation(xp.reshape(as_double(_real(job, "the angle", angle)), ()))
    old = new = np.array([job.x.shape[axis] for axis in plane])
    if reshape:
        new = (abs(_known(matrix, "Unless reshape is False, rotate's angle")) @ old + 0.5).astype(int)
    offset = (old - 1) / 2 - matrix @ ((new - 1) / 2)
    points = _affine_points(matrix, xp.unstack(offset), tuple(new.tolist()))
    return _Spline(job, plane, order, mode, cval, prefilter).at_points(points)
