"""What the functions of `ndimage` share: options for each axis, boundary modes, and the `output` argument."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from fandhe.core.spec import Shape, describe
from fandhe.numpy.operands import as_array, as_integers, check_choice, normalize_axes

# For each mode, what `pad` calls the way in which a filter extends the image.
PADS = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
    "constant": "constant",
    "grid-constant": "constant",
}


def fold(places: Array, n: int, pad: str) -> Array:
    """The elements of an axis of length `n` that extending it by `pad` puts at integer `places`."""
    if pad in ("edge", "constant") or n == 1:
        return xp.clip(places, 0, n - 1)
    if pad == "wrap":
        return places % n
    period = 2 * n if pad == "symmetric" else 2 * n - 2
    places = places % period
    return xp.where(places < n, places, period - period // (2 * n) - places)


class Job:
    """One call on an image. `x` is the image in the dtype to compute in, and `dtype` is the result's."""

    def __init__(self, name: str, input: ArrayLike, output: Any, *others: Array) -> None:
        self.name, self.image, self.output = name, as_array(name, input), output
        self.is_filled = isinstance(output, (Array, np.ndarray))
        self.dtype = (
            self.image.dtype if output is None else np.dtype(output.dtype if self.is_filled else output)
        )
        if any(x.dtype.kind == "c" for x in (self.image, *others)):
            if self.is_filled and self.dtype.kind != "c":
                raise DTypeError(f"{name}: output must be complex, as the result is.")
            self.dtype = np.promote_types(self.dtype, np.complex64)
        is_single = all(
            each.kind in "fc" and np.finfo(each).bits <= 32 for each in (self.image.dtype, self.dtype)
        )
        self.real = np.dtype(np.float32 if is_single else np.float64)
        self.x = self.working(self.image)

    def working(self, x: ArrayLike) -> Array:
        x = as_array(self.name, x)
        return xp.astype(x, np.promote_types(self.real, np.complex64) if x.dtype.kind == "c" else self.real)

    def stored(self, x: Array) -> Array:
        """`x` between two passes, which SciPy keeps in the result's dtype."""
        return x if self.dtype.kind in "fc" else self.working(self._converted(x))

    def _converted(self, x: Array) -> Array:
        # A negative number wraps round in an unsigned result.
        return xp.astype(xp.astype(x, xp.int64) if self.dtype.kind == "u" else x, self.dtype)

    def result(self, x: Array) -> Any:
        if not self.is_filled:
            return self._converted(x)
        if self.output.shape != x.shape:
            raise ShapeError(
                f"{self.name}: output is {describe(self.output)}, but the result has shape {x.shape}."
            )
        self.output[...] = self._converted(x)
        return self.output

    def axes(self, axes: Any) -> Shape:
        return normalize_axes(self.name, axes, self.x.ndim)

    def each(self, option: str, given: Any, axes: Sequence[int]) -> list[Any]:
        """An option for each of `axes`, from one for all or a sequence."""
        if not isinstance(given, (list, tuple, range)) and not getattr(given, "ndim", 0):
            return [given] * len(axes)
        if len(given) != len(axes):
            raise ShapeError(f"{self.name}: {option} has {len(given)} entries, for {len(axes)} axes.")
        return list(given)

    def pad_of(self, mode: str) -> str:
        check_choice(self.name, "mode", mode, tuple(PADS))
        return PADS[mode]

    def spread(self, window: Any, axes: Shape) -> Any:
        """A window over `axes` as one with the rank of the image."""
        # For other orders, SciPy's functions disagree about which axis of the window is which.
        if list(axes) != sorted(axes):
            raise UnsupportedError(
                f"{self.name}: with this window, list the axes {axes} in increasing order."
            )
        if window.ndim != len(axes) or not window.size:
            raise ShapeError(f"{self.name}: a window of shape {window.shape} does not fit {len(axes)} axes.")
        sizes = dict(zip(axes, window.shape, strict=True))
        return window.reshape([sizes.get(axis, 1) for axis in range(self.x.ndim)])

    def extended(self, x: Array, window: Shape, origins: dict[int, int], mode: str, cval: ArrayLike) -> Array:
        """`x` with room for a window round each element."""
        widths, pad = [], self.pad_of(mode)
        for axis, size in enumerate(window):
            before = size // 2 + as_integers(self.name, origins.get(axis, 0))[0]
            if not 0 <= before < size:
                raise ArgumentError(f"{self.name}: the origin lies outside the window of {size} elements.")
            widths.append((before, size - 1 - before))
        if not x.ndim:
            return x
        return (
            xp.pad(x, widths, constant_values=cval)
            if pad == "constant" or not x.size
            else xp.pad(x, widths, pad)
        )

    def origins(self, origin: Any, axes: Shape, flipped: Shape | None = None) -> dict[int, int]:
        """The origin along each of `axes`, for a window that has been `flipped` if its shape is given."""
        given = dict(zip(axes, self.each("origin", origin, axes), strict=True))
        return given if flipped is None else {axis: flipped[axis] % 2 - 1 - at for axis, at in given.items()}
