"""Discrete Fourier transforms and their frequencies, with NumPy's signatures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fandhe.core import dtypes, placement
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.spec import Value, describe
from fandhe.numpy import operands
from fandhe.numpy.operands import Axes, inexact_dtype, normalize_axis, value_of, working_dtype
from fandhe.numpy.rearranging.repetition import roll
from fandhe.primitives import concatenation, indexing, layout
from fandhe.primitives.elementwise import conj, convert
from fandhe.primitives.fourier import OPPOSITE_NORM, Kind, fourier_p

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift", "ihfft",
    "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

Sizes = Sequence[int] | None


def _crop_or_pad(x: Value, axis: int, length: int) -> Value:
    """`x` cut, or padded with zeros, to `length` along `axis`."""
    if x.shape[axis] >= length:
        return indexing.cut(x, axis, range(length))
    padding = (*x.shape[:axis], length - x.shape[axis], *x.shape[axis + 1 :])
    return concatenation.concat([x, layout.full(padding, 0, x.dtype)], axis)


def _checked_norm(operation: str, norm: str | None) -> str:
    operands.check_choice(operation, "norm", norm, (*OPPOSITE_NORM, None))
    return norm or "backward"


def _transform_axis(
    operation: str, kind: Kind, x: Value, n: int | None, axis: int, norm: str | None
) -> Value:
    axis = normalize_axis(operation, axis, x.ndim)
    if n is None:
        n = 2 * (x.shape[axis] - 1) if kind == "irfft" else x.shape[axis]
    (n,) = operands.as_integers(operation, [n])
    if n < 1:
        raise ShapeError(
            f"{operation}: axis {axis} of {describe(x)} would have {n} points. It needs one or more."
        )
    if kind == "rfft" and x.dtype.kind == "c":
        raise DTypeError(f"{operation}: {describe(x)} is not real. Use fft, or take xp.real first.")
    dtype = working_dtype(inexact_dtype(x.dtype))
    x = convert(x, dtype if kind == "rfft" else dtypes.complex_dtype(dtype))
    x = _crop_or_pad(x, axis, n // 2 + 1 if kind == "irfft" else n)
    return fourier_p(x, kind=kind, n=n, axis=axis, norm=_checked_norm(operation, norm))


def _one_axis(kind: Kind, a: ArrayLike, n: int | None, axis: int, norm: str | None) -> Array:
    return Array(_transform_axis(kind, kind, value_of(kind, a), n, axis, norm))


def _many_axes(operation: str, kind: Kind, a: ArrayLike, s: Sizes, axes: Sizes, norm: str | None) -> Array:
    """`kind` along the last of `axes`, and complex transforms along the others."""
    x = value_of(operation, a)
    for option, given in (("s", s), ("axes", axes)):
        if given is not None and not isinstance(given, Sequence) and not getattr(given, "shape", None):
            raise DTypeError(
                f"{operation}: {option} must be a list with an entry for each axis, not {given!r}."
            )
    if axes is None:
        axes = range(x.ndim) if s is None else range(-len(s), 0)
    named = [normalize_axis(operation, axis, x.ndim) for axis in axes]
    sizes = [None] * len(named) if s is None else list(s)
    if len(sizes) != len(named):
        raise ArgumentError(f"{operation}: s {s} and axes {axes} must have the same length.")
    if not named:
        if kind in ("rfft", "irfft"):
            raise ShapeError(f"{operation}: there is no axis of {describe(x)} to transform.")
        return a if isinstance(a, Array) else operands.owned(x)
    others: Kind = "fft" if kind in ("fft", "rfft") else "ifft"
    steps = list(zip([*[others] * (len(named) - 1), kind], sizes, named, strict=True))
    # A real transform is next to the real signal: it comes first going forward, and last coming back.
    for step, n, axis in steps if kind == "irfft" else reversed(steps):
        x = _transform_axis(operation, step, x, x.shape[axis] if n == -1 else n, axis, norm)
    return Array(x)


def fft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    """The discrete Fourier transform along `axis`, which is first cut or padded with zeros to length `n`.

    `norm` names the direction that divides by `n`, "backward" or "forward". "ortho" shares it between both.

    >>> fft([1.0, 2.0])
    Array([ 3.+0.j, -1.+0.j], dtype=complex128)
    """
    return _one_axis("fft", a, n, axis, norm)


def ifft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    """The inverse of `fft`.

    >>> ifft([3.0, -1.0])
    Array([1.+0.j, 2.+0.j], dtype=complex128)
    """
    return _one_axis("ifft", a, n, axis, norm)


def rfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    """The first `n // 2 + 1` terms of the `fft` of a real signal. The others are their conjugates.

    >>> rfft([1.0, 2.0, 3.0, 4.0])
    Array([10.+0.j, -2.+2.j, -2.+0.j], dtype=complex128)
    """
    return _one_axis("rfft", a, n, axis, norm)


def irfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    """The real signal of length `n` whose `rfft` is `a`. By default the length is even.

    >>> irfft([3.0, -1.0])
    Array([1., 2.], dtype=float64)
    """
    return _one_axis("irfft", a, n, axis, norm)


def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    """The real `fft` of a signal of length `n` with Hermitian symmetry, from its first half `a`."""
    opposite = OPPOSITE_NORM[_checked_norm("hfft", norm)]
    return Array(_transform_axis("hfft", "irfft", conj(value_of("hfft", a)), n, axis, opposite))


def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    """The inverse of `hfft`."""
    opposite = OPPOSITE_NORM[_checked_norm("ihfft", norm)]
    return Array(conj(_transform_axis("ihfft", "rfft", value_of("ihfft", a), n, axis, opposite)))


def fftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = "backward") -> Array:
    """`fft` along each of `axes` (by default all), with the lengths `s`.

    >>> fftn([[1.0, 2.0], [3.0, 4.0]]).real
    Array([[10., -2.],
           [-4.,  0.]], dtype=float64)
    """
    return _many_axes("fftn", "fft", a, s, axes, norm)


def ifftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = "backward") -> Array:
    """The inverse of `fftn`."""
    return _many_axes("ifftn", "ifft", a, s, axes, norm)


def rfftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = "backward") -> Array:
    """`rfft` along the last of `axes` (by default all), and `fft` along the others."""
    return _many_axes("rfftn", "rfft", a, s, axes, norm)


def irfftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = "backward") -> Array:
    """The inverse of `rfftn`."""
    return _many_axes("irfftn", "irfft", a, s, axes, norm)


def fft2(a: ArrayLike, s: Sizes = None, axes: Sizes = (-2, -1), norm: str | None = "backward") -> Array:
    """`fftn`, by default over the last two axes."""
    return _many_axes("fft2", "fft", a, s, axes, norm)


def ifft2(a: ArrayLike, s: Sizes = None, axes: Sizes = (-2, -1), norm: str | None = "backward") -> Array:
    """`ifftn`, by default over the last two axes."""
    return _many_axes("ifft2", "ifft", a, s, axes, norm)


def rfft2(a: ArrayLike, s: Sizes = None, axes: Sizes = (-2, -1), norm: str | None = "backward") -> Array:
    """`rfftn`, by default over the last two axes."""
    return _many_axes("rfft2", "rfft", a, s, axes, norm)


def irfft2(a: ArrayLike, s: Sizes = None, axes: Sizes = (-2, -1), norm: str | None = "backward") -> Array:
    """`irfftn`, by default over the last two axes."""
    return _many_axes("irfft2", "irfft", a, s, axes, norm)


def _frequencies(operation: str, n: int, d: ArrayLike, dtype: Any, device: Any) -> Array:
    (n,) = operands.as_integers(operation, [n])
    if n < 1:
        raise ArgumentError(f"{operation}: n must be at least 1, not {n}.")
    dtype = dtypes.default_float() if dtype is None else dtypes.as_dtype(operation, dtype)
    if dtypes.kind(dtype) != "f":
        raise DTypeError(f"{operation}: dtype must be real floating-point, not {dtype}.")
    cycles: Value = np.arange(n // 2 + 1) if operation == "rfftfreq" else (np.arange(n) + n // 2) % n - n // 2
    spaced = Array(cycles) * (1 / (n * operands.as_array(operation, d)))
    return placement.placed(operation, Array(convert(spaced._value, dtype)), device)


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
    array = operands.as_array(operation, x)
    listed = range(array.ndim) if axes is None else operands.as_integers(operation, axes)
    named = [normalize_axis(operation, axis, array.ndim) for axis in listed]
    shifts = [direction * (array.shape[axis] // 2) for axis in named]
    return roll(array, shifts, named) if named else operands.owned(array._value)


def fftshift(x: ArrayLike, axes: Axes = None) -> Array:
    """`x` with the zero frequency moved to the middle of `axes`: by default, of all.

    >>> fftshift([0, 1, -2, -1])
    Array([-2, -1,  0,  1], dtype=int64)
    """
    return _shifted("fftshift", x, axes, 1)


def ifftshift(x: ArrayLike, axes: Axes = None) -> Array:
    """The inverse of `fftshift`."""
    return _shifted("ifftshift", x, axes, -1)
