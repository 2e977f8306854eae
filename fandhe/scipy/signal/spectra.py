"""Spectral densities by Welch's method, with all segments in one transform."""

from __future__ import annotations

import importlib
import itertools
import warnings
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.numpy.operands import as_array, check_choice, inexact_dtype, normalize_axis


def detrend(
    data: ArrayLike, axis: int = -1, type: str = "linear", bp: Any = 0, overwrite_data: bool = False
) -> Array:
    """`data` less its mean, or less the line that fits it best between each two breakpoints `bp`.

    >>> detrend([1.0, 2.0, 6.0])
    Array([ 0.5, -1. ,  0.5], dtype=float64)
    """
    check_choice("detrend", "type", type, ("linear", "l", "constant", "c"))
    x = as_array("detrend", data)
    axis = normalize_axis("detrend", axis, x.ndim)
    if type.startswith("c"):
        return x - xp.mean(x, axis=axis, keepdims=True)
    x, edges = xp.moveaxis(x, axis, -1), np.unique([0, *np.ravel(bp), x.shape[axis]])
    if edges[0] < 0 or edges[-1] > x.shape[-1]:
        raise ArgumentError(f"detrend: the breakpoints {bp} must lie within the {x.shape[-1]} points.")
    parts = []
    for start, stop in itertools.pairwise(edges):
        part = detrend(x[..., start:stop], type="constant")
        t = (np.arange(stop - start) - (stop - start - 1) / 2).astype(dtypes.real_dtype(part.dtype))
        parts.append(part - (part @ t / (t @ t or 1))[..., None] * t)
    return xp.moveaxis(xp.concat(parts, axis=-1), -1, axis)


def _window(operation: str, window: Any, nperseg: int | None, n: int) -> Array:
    if not isinstance(window, (str, tuple)):
        taper = as_array(operation, window)
        if taper.ndim != 1 or nperseg not in (None, taper.size) or not 0 < taper.size <= n:
            raise ShapeError(f"{operation}: the window must be a vector of nperseg points, and at most {n}.")
        return taper
    size = 256 if nperseg is None else int(nperseg)
    if size < 1:
        raise ArgumentError(f"{operation}: nperseg must be positive, not {nperseg}.")
    if size > n:
        warnings.warn(f"nperseg={size} is greater than signal length {n}, using nperseg = {n}", stacklevel=5)
    if window in ("hann", "hann_periodic") and min(size, n) > 1:
        return xp.hanning(min(size, n) + 1)[:-1]
    try:
        return xp.asarray(importlib.import_module("scipy.signal").get_window(window, min(size, n)))
    except ImportError:
        raise ImportError(
            f"{operation}: the window {window!r} needs SciPy. Install it, or pass an array."
        ) from None


def _density(
    operation: str,
    signals: list[ArrayLike],
    fs: ArrayLike,
    window: Any,
    nperseg: int | None,
    noverlap: int | None,
    nfft: int | None,
    trend: Any,
    onesided: bool,
    scaling: str,
    axis: int,
    average: str,
) -> tuple[Array, Array]:
    """The frequencies, and the density of one signal or between two."""
    check_choice(operation, "scaling", scaling, ("density", "spectrum"))
    check_choice(operation, "average", average, ("mean", "median"))
    xs = [as_array(operation, x) for x in signals]
    xs = [xp.moveaxis(x, normalize_axis(operation, axis, x.ndim), -1) for x in xs]
    dtype = dtypes.real_dtype(xp.result_type(*xs, xp.complex64))
    if not all(x.size for x in xs):
        shape = (*np.broadcast_shapes(*(x.shape[:-1] for x in xs)), min(x.shape[-1] for x in xs))
        return xp.moveaxis(xp.zeros(shape), -1, axis), xp.moveaxis(xp.zeros(shape), -1, axis)
    n = max(x.shape[-1] for x in xs)
    taper = _window(operation, window, nperseg, n)
    size = taper.size
    nfft, hop = size if nfft is None else int(nfft), size - (size // 2 if noverlap is None else int(noverlap))
    if nfft < size or hop < 1:
        raise ArgumentError(f"{operation}: nfft must be at least nperseg ({size}), and noverlap less.")
    onesided = onesided and all(x.dtype.kind != "c" for x in xs)
    places = xp.arange(0, n - size + 1, hop)[:, None] + xp.arange(size)

    def spectra(x: Array) -> Array:
        frames = xp.pad(xp.astype(x, inexact_dtype(x.dtype)), {-1: (0, n - x.shape[-1])})[..., places]
        if trend:
            frames = trend(frames) if callable(trend) else detrend(frames, type=trend)
        return (xp.fft.rfft if onesided else xp.fft.fft)(frames * xp.conj(taper), nfft)

    first, *second = map(spectra, xs)
    power = xp.conj(first) * second[0] if second else first.real**2 + first.imag**2
    if average == "mean":
        power = xp.mean(power, axis=-2)
    else:
        even = 2 * np.arange(1, (places.shape[0] - 1) // 2 + 1)
        middle = xp.median(power.real, axis=-2)
        middle = middle + 1j * xp.median(power.imag, axis=-2) if second else middle
        power = middle / (1 + np.sum(1 / (even + 1) - 1 / even))
    power = power / (fs * xp.sum(abs(taper) ** 2) if scaling == "density" else abs(xp.sum(taper)) ** 2)
    if onesided:
        power = power * np.where(2 * np.arange(power.shape[-1]) % nfft, 2, 1)
    frequencies = (xp.fft.rfftfreq if onesided else xp.fft.fftfreq)(nfft, 1 / fs)
    return frequencies, xp.moveaxis(
        xp.astype(power, dtypes.complex_dtype(dtype) if second else dtype), -1, axis
    )


def csd(
    x: ArrayLike,
    y: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """The frequencies, and the cross spectral density of `x` and `y`: the average of `conj(X) * Y`."""
    options = (fs, window, nperseg, noverlap, nfft, detrend, return_onesided, scaling, axis, average)
    return _density("csd", [x] if y is x else [x, y], *options)


def welch(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """The frequencies, and the power spectral density of `x`. Named windows but Hann's need SciPy."""
    options = (fs, window, nperseg, noverlap, nfft, detrend, return_onesided, scaling, axis, average)
    return _density("welch", [x], *options)
