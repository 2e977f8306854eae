"""What interpolants share: being pytrees, checking their samples, and placing points."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np

import fandhe.numpy as xp
from fandhe import tree
from fandhe.core.array import Array
from fandhe.core.errors import ShapeError
from fandhe.scipy.iteration import as_double, require


class Interpolant:
    # The attributes that are options. The others hold arrays.
    _static: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        tree.register_node(
            cls, cls._split, lambda static, arrays: cls._of(**dict(static), **next(iter(arrays)))
        )

    def _split(self) -> tuple[list[Any], Any]:
        arrays = {name: x for name, x in vars(self).items() if name not in self._static}
        return [arrays], tuple((name, getattr(self, name)) for name in self._static)

    @classmethod
    def _of(cls, **attributes: Any) -> Self:
        made = object.__new__(cls)
        vars(made).update(attributes)
        return made


def samples(operation: str, x: Any, y: Any, axis: int, *, finite: bool = True) -> tuple[Array, Array, int]:
    """`x`, `y` with the axis of interpolation first, and that axis as a positive number."""
    x, y = as_double(x), as_double(y)
    if x.ndim != 1 or not y.ndim or y.shape[axis] != x.size:
        raise ShapeError(
            f"{operation}: x must be 1-D and as long as y along axis {axis}: {x.shape}, {y.shape}."
        )
    require(operation, xp.diff(x) > 0, "`x` must be a strictly increasing sequence.")
    if finite:
        require(operation, xp.all(xp.isfinite(x)) & xp.all(xp.isfinite(y)), "the data must be finite.")
    return x, xp.moveaxis(y, axis, 0), axis % y.ndim


def over(x: Any, like: Array, rank: int = 1) -> Any:
    """`x` with an axis of length 1 for each axis of `like` after the first `rank`."""
    return x[(..., *(None,) * (like.ndim - rank))]


def interval(edges: Array, x: Array) -> Array:
    """The index of the interval that holds each `x`, or of the nearest one."""
    return xp.searchsorted(edges[1:-1], x, side="right")


def within(x: Array, low: Any, high: Any, extrapolate: Any) -> Array:
    """`x`, wrapped into the range if `extrapolate` is "periodic", or NaN outside it if that is false."""
    if extrapolate == "periodic":
        return xp.asarray(low + (x - low) % (high - low))
    return x if extrapolate else x + xp.where((x < low) | (x > high), np.nan, 0)


def in_place_of(values: Array, rank: int, axis: int) -> Array:
    """Moves the first `rank` axes, which are those of the points, to `axis`."""
    return xp.moveaxis(values, tuple(range(rank)), tuple(range(axis, axis + rank))) if axis else values


def integral(antiderivative: Any, a: Any, b: Any, low: Array, high: Array, extrapolate: Any) -> Any:
    """From `a` to `b`, of a function that is given between `low` and `high`."""
    ends = xp.stack([as_double(a), as_double(b)])
    if extrapolate != "periodic":
        first, last = (antiderivative(x, extrapolate=extrapolate) for x in ends)
        return last - first
    whole = antiderivative(high, extrapolate=True) - antiderivative(low, extrapolate=True)
    turns = xp.floor((ends - low) / (high - low))
    first, last = (antiderivative(x, extrapolate=True) for x in ends - turns * (high - low))
    return last - first + (turns[1] - turns[0]) * whole
