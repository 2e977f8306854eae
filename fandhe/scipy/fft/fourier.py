"""The Fourier transforms of `fandhe.numpy.fft`, with SciPy's signatures."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.spec import Shape
from fandhe.numpy.operands import as_array, as_integers, normalize_axes
from fandhe.primitives.fourier import OPPOSITE_NORM
from fandhe.scipy.naming import named
from fandhe.scipy.options import refuse

Transform = Callable[..., Array]


def sizes_and_axes(operation: str, x: Array, s: Any, axes: Any) -> tuple[Shape | None, Shape]:
    """Either may be one integer. Without `axes`, the sizes are for the last ones."""
    sizes = None if s is None else as_integers(operation, s)
    found = normalize_axes(operation, range(-len(sizes), 0) if sizes and axes is None else axes, x.ndim)
    if sizes is not None and len(sizes) != len(found):
        raise ShapeError(f"{operation}: s {s} and axes {axes} must have the same length.")
    return sizes, found


def _hfftn(x: Array, s: Shape | None, axes: Shape, norm: str | None) -> Array:
    return xp.fft.irfftn(xp.conj(x), s, axes, OPPOSITE_NORM.get(norm or "backward", norm))


def _ihfftn(x: Array, s: Shape | None, axes: Shape, norm: str | None) -> Array:
    return xp.conj(xp.fft.rfftn(x, s, axes, OPPOSITE_NORM.get(norm or "backward", norm)))


def _family(name: str, result: str, many: Transform) -> tuple[Transform, Transform, Transform]:
    """A transform along one axis, two and any number."""

    def along_one(
        x: ArrayLike,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        *,
        plan: None = None,
    ) -> Array:
        refuse(name, plan=plan)
        out: Array = getattr(xp.fft, name)(x, n, axis, norm)
        return out

    def along_many(suffix: str, default: Shape | None) -> Transform:
        def transform(
            x: ArrayLike,
            s: Any = None,
            axes: Any = default,
            norm: str | None = None,
            overwrite_x: bool = False,
            workers: int | None = None,
            *,
            plan: None = None,
        ) -> Array:
            refuse(name + suffix, plan=plan)
            array = as_array(name + suffix, x)
            return many(array, *sizes_and_axes(name + suffix, array, s, axes), norm)

        return named(transform, name + suffix, f"`{name}` over several `axes`, with the lengths `s`.")

    return named(along_one, name, result), along_many("2", (-2, -1)), along_many("n", None)


fft, fft2, fftn = _family("fft", "The Fourier transform along `axis`, cut or padded to `n`.", xp.fft.fftn)
ifft, ifft2, ifftn = _family("ifft", "The inverse of `fft`.", xp.fft.ifftn)
rfft, rfft2, rfftn = _family("rfft", "The first half of the `fft` of a real signal.", xp.fft.rfftn)
irfft, irfft2, irfftn = _family("irfft", "The real signal of length `n` whose `rfft` is `x`.", xp.fft.irfftn)
hfft, hfft2, hfftn = _family("hfft", "The real `fft` of a Hermitian signal, from its first half.", _hfftn)
ihfft, ihfft2, ihfftn = _family("ihfft", "The inverse of `hfft`.", _ihfftn)
