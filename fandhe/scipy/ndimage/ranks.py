"""Filters that pick one element of each window. It takes the derivative, or equal ones share it."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError
from fandhe.core.spec import Shape
from fandhe.core.trace import concrete
from fandhe.numpy.operands import as_array, as_integers, value_of
from fandhe.scipy.naming import named
from fandhe.scipy.ndimage.images import Job
from fandhe.scipy.stencils import along, oriented
from fandhe.transforms.control.loops import scan
from fandhe.transforms.stop_gradient import stop_gradient

# How many elements of windows are sorted at once.
_BLOCK = 1 << 20


def _footprint(job: Job, size: Any, footprint: Any, axes: Shape) -> Any:
    if job.image.dtype.kind == "c":
        raise DTypeError(f"{job.name}: complex numbers have no order.")
    if footprint is None:
        if size is None:
            raise ArgumentError(f"{job.name}: give a size or a footprint.")
        sizes = dict(zip(axes, as_integers(job.name, job.each("size", size, axes)), strict=True))
        is_separable = not job.name.startswith(("median", "percentile", "rank"))
        ordered = tuple(sorted(axes)) if is_separable else axes
        return job.spread(np.ones([sizes[axis] for axis in ordered], bool), ordered)
    if size is not None:
        warnings.warn("ignoring size because footprint is set", stacklevel=5)
    mask = (
        concrete(value_of(job.name, footprint), f"The footprint of {job.name}", piecewise_constant=True) != 0
    )
    if not mask.any():
        raise ArgumentError(f"{job.name}: the footprint is empty.")
    return job.spread(mask, axes)


def _ranked(x: Array, footprint: Any, rank: int, lifts: Array | None = None) -> Array:
    """The element of that rank in each window of the extended image, after adding `lifts` to the window."""
    shape = tuple(n - k + 1 for n, k in zip(x.shape, footprint.shape, strict=True))
    if not math.prod(shape):
        return xp.zeros(shape, x.dtype)
    flat, offsets = xp.reshape(x, (-1,)), np.flatnonzero(np.pad(footprint, [(0, n - 1) for n in shape]))
    corners = xp.reshape(xp.reshape(xp.arange(x.size), x.shape)[tuple(map(slice, shape))], (-1,))
    known, known_lifts = stop_gradient((flat, lifts))

    def choose(starts: Array) -> Array:
        windows = known[starts[:, None] + offsets]
        windows = windows if lifts is None else windows + known_lifts
        if rank in (0, offsets.size - 1):
            return (xp.argmax if rank else xp.argmin)(windows, axis=1)
        return xp.argsort(windows, axis=1)[:, rank]

    blocks = -(-corners.size * offsets.size // _BLOCK)
    if blocks == 1:
        chosen = choose(corners)
    else:
        rows = xp.reshape(xp.pad(corners, (0, -corners.size % blocks)), (blocks, -1))
        chosen = xp.reshape(scan(lambda _, starts: (None, choose(starts)), None, rows)[1], (-1,))[
            : corners.size
        ]
    picked = flat[corners + xp.asarray(offsets)[chosen]]
    return xp.reshape(picked if lifts is None else picked + lifts[chosen], shape)


def _sliding(pick: Callable[[Array, Array], Array], x: Array, size: int, axis: int) -> Array:
    """The extreme of each window along an axis, from windows that double."""
    done = 1
    while done < size:
        step = min(done, size - done)
        x, done = pick(x[along(axis, slice(-step))], x[along(axis, slice(step, None))]), done + step
    return x


def _extreme(
    job: Job, is_max: bool, footprint: Any, mode: Any, cval: Any, origins: dict[int, int], lifts: Any = None
) -> Any:
    if lifts is not None or not footprint.all():
        x = job.extended(job.image if lifts is None else job.x, footprint.shape, origins, mode, cval)
        return job.result(_ranked(x, footprint, is_max * (int(footprint.sum()) - 1), lifts))
    x, axes = job.image, list(origins)
    for axis, boundary in zip(axes, job.each("mode", mode, axes), strict=True):
        if (size := footprint.shape[axis]) > 1:
            x = job.extended(
                x, oriented(np.empty(size), axis, x.ndim).shape, {axis: origins[axis]}, boundary, cval
            )
            x = _sliding(xp.maximum if is_max else xp.minimum, x, size, axis)
    return job.result(x)


def _filter(
    job: Job,
    rank_of: Callable[[int], int],
    size: Any,
    footprint: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
) -> Any:
    """`rank_of` gives the rank from the number of elements in the footprint."""
    axes = job.axes(axes)
    footprint, origins = _footprint(job, size, footprint, axes), job.origins(origin, axes)
    count = int(footprint.sum())
    if not -count <= (rank := rank_of(count)) < count:
        raise ArgumentError(f"{job.name}: a footprint of {count} elements has no rank {rank}.")
    if rank % count in (0, count - 1):
        return _extreme(job, rank % count > 0, footprint, mode, cval, origins)
    return job.result(
        _ranked(job.extended(job.image, footprint.shape, origins, mode, cval), footprint, rank % count)
    )


def _named_filter(name: str, rank_of: Callable[[int], int]) -> Callable[..., Any]:
    def apply(
        input: ArrayLike,
        size: Any = None,
        footprint: Any = None,
        output: Any = None,
        mode: Any = "reflect",
        cval: ArrayLike = 0.0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> Any:
        return _filter(
            Job(f"{name}_filter", input, output), rank_of, size, footprint, mode, cval, origin, axes
        )

    return named(
        apply,
        f"{name}_filter",
        f"The {name} of the box of `size`, or of the `footprint`, round each element.",
    )


def _line_filter(name: str, rank: int) -> Callable[..., Any]:
    def apply(
        input: ArrayLike,
        size: int,
        axis: int = -1,
        output: Any = None,
        mode: str = "reflect",
        cval: ArrayLike = 0.0,
        origin: int = 0,
    ) -> Any:
        return _filter(
            Job(f"{name}1d", input, output), lambda _: rank, size, None, mode, cval, origin, [axis]
        )

    return named(apply, f"{name}1d", f"`{name}` along one axis.")


def _morphology(name: str, result: str, is_max: bool) -> Callable[..., Any]:
    def apply(
        input: ArrayLike,
        size: Any = None,
        footprint: Any = None,
        structure: ArrayLike = None,
        output: Any = None,
        mode: Any = "reflect",
        cval: ArrayLike = 0.0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> Any:
        job, lifts = Job(name, input, output), None
        axes = job.axes(axes)
        if structure is not None and footprint is None:
            size, footprint = None, np.ones(as_array(name, structure).shape, bool)
        mask = _footprint(job, size, footprint, axes)
        if structure is not None:
            lifts = job.spread(job.working(structure), axes)[mask]
            lifts = lifts[::-1] if is_max else -lifts
        origins = job.origins(origin, axes, mask.shape if is_max else None)
        return _extreme(job, is_max, np.flip(mask) if is_max else mask, mode, cval, origins, lifts)

    return named(apply, name, result)


minimum_filter = _named_filter("minimum", lambda _: 0)
maximum_filter = _named_filter("maximum", lambda _: -1)
median_filter = _named_filter("median", lambda count: count // 2)
minimum_filter1d = _line_filter("minimum_filter", 0)
maximum_filter1d = _line_filter("maximum_filter", -1)
grey_erosion = _morphology("grey_erosion", "The minimum of each window less `structure`.", False)
grey_dilation = _morphology("grey_dilation", "The maximum of each reversed window plus `structure`.", True)


def rank_filter(
    input: ArrayLike,
    rank: int,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: ArrayLike = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The element at index `rank` of the sorted window round each element."""
    job = Job("rank_filter", input, output)
    return _filter(job, lambda _: operator.index(rank), size, footprint, mode, cval, origin, axes)


def percentile_filter(
    input: ArrayLike,
    percentile: float,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: ArrayLike = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """`rank_filter` at a percentile. A negative one counts down from 100."""
    if not -100 <= percentile <= 100:
        raise ArgumentError(f"percentile_filter: the percentile must be from -100 to 100, not {percentile}.")
    job, share = Job("percentile_filter", input, output), percentile + 100 * (percentile < 0)
    return _filter(job, lambda n: min(int(n * share / 100), n - 1), size, footprint, mode, cval, origin, axes)
