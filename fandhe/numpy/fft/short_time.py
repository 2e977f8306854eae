"""The short-time Fourier transform and its inverse, with PyTorch's signatures."""

from __future__ import annotations

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.spec import describe
from fandhe.numpy.arithmetic import reductions
from fandhe.numpy.arrays import manipulation
from fandhe.numpy.fft.transforms import fft, ifft, irfft, rfft
from fandhe.numpy.operands import as_array, as_integers, check_choice, inexact_dtype, working_dtype
from fandhe.numpy.rearranging.padding import pad
from fandhe.primitives.elementwise import convert
from fandhe.primitives.indexing import check_range_p

__all__ = ["istft", "stft"]

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
# Where the squared windows add up to less than this, the signal cannot be recovered.
_MIN_WINDOW_POWER = 1e-11


def _pad_last(x: Array, before: int, after: int, mode: str = "constant") -> Array:
    return pad(x, [*[(0, 0)] * (x.ndim - 1), (before, after)], mode) if before or after else x


def _framing(
    operation: str, n_fft: int, hop: int | None, width: int | None, window: ArrayLike, dtype: dtypes.DType
) -> tuple[int, Array]:
    """The hop, and the window centred in `n_fft` samples."""
    (n_fft,) = as_integers(operation, [n_fft])
    given = (n_fft, n_fft // 4 if hop is None else hop, n_fft if width is None else width)
    n_fft, hop, width = as_integers(operation, given)
    if hop < 1 or not 0 < width <= n_fft:
        raise ArgumentError(
            f"{operation}: n_fft, hop_length and win_length are {given}. All must be positive, and "
            "win_length at most n_fft."
        )
    real = dtypes.real_dtype(working_dtype(inexact_dtype(dtype)))
    taper = as_array(operation, np.ones(width, real) if window is None else window)
    if taper.shape != (width,):
        raise ShapeError(f"{operation}: the window is {describe(taper)}, but win_length is {width}.")
    before = (n_fft - width) // 2
    return hop, _pad_last(taper, before, n_fft - width - before)


def stft(
    x: ArrayLike,
    /,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: ArrayLike = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
) -> Array:
    """The complex spectra of windowed frames along the last axis, shaped `(..., frequencies, frames)`.

    Frames have `n_fft` samples and start every `hop_length`: by default a quarter of that. The `window` has
    `win_length` samples, and is by default flat. `center` pads both ends by half a frame. A real signal
    gives only the `n_fft // 2 + 1` frequencies of `rfft`, unless `onesided` is False.

    >>> stft(np.ones(64), 16).shape
    (9, 17)
    """
    signal = as_array("stft", x)
    check_choice("stft", "pad_mode", pad_mode, tuple(_PAD_MODES))
    hop, taper = _framing("stft", n_fft, hop_length, win_length, window, signal.dtype)
    margin = n_fft // 2 if center else 0
    if not signal.ndim or signal.shape[-1] < max(n_fft - 2 * margin, 1):
        raise ShapeError(f"stft: {describe(signal)} is too short for a frame of {n_fft} samples. Pad it.")
    signal = _pad_last(signal, margin, margin, _PAD_MODES[pad_mode])
    starts = np.arange(0, signal.shape[-1] - n_fft + 1, hop)
    frames = signal[..., starts[:, None] + np.arange(n_fft)] * taper
    if onesided and frames.dtype.kind == "c":
        raise DTypeError("stft: a complex signal or window has no one-sided spectrum. Pass onesided=False.")
    transform = rfft if (frames.dtype.kind != "c" if onesided is None else onesided) else fft
    return manipulation.matrix_transpose(transform(frames, norm="ortho" if normalized else "backward"))


def _overlap_add(frames: Array, hop: int) -> Array:
    """The sum of `(..., count, width)` frames, each `hop` samples after the one before."""
    *batch, count, width = frames.shape
    places = hop * np.arange(count)[:, None] + np.arange(width)
    blank = Array(np.zeros((*batch, hop * (count - 1) + width), frames.dtype))
    total: Array = blank.at[..., places].add(frames)
    return total


def istft(
    x: ArrayLike,
    /,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: ArrayLike = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Array:
    """The signal whose `stft` with the same options is nearest to `x`, cut or padded to `length`.

    It is real unless `return_complex` is set. The windows must together cover every sample.

    >>> istft(stft(np.ones(64), 16), 16).shape
    (64,)
    """
    spectra = as_array("istft", x)
    hop, taper = _framing("istft", n_fft, hop_length, win_length, window, spectra.dtype)
    if onesided is None:
        onesided = spectra.shape[-2:-1] != (n_fft,)
    height = n_fft // 2 + 1 if onesided else n_fft
    if spectra.ndim < 2 or spectra.shape[-2] != height or not spectra.shape[-1]:
        raise ShapeError(f"istft: {describe(spectra)} must have the shape (..., {height}, frames).")
    if (onesided and return_complex) or (taper.dtype.kind == "c" and not return_complex):
        raise ArgumentError(
            "istft: a one-sided spectrum needs return_complex=False, and a complex window needs it True."
        )
    if length is not None and length < 0:
        raise ArgumentError(f"istft: length must not be negative, but is {length}.")
    transform = ifft if return_complex else irfft
    frames = transform(spectra.mT, n_fft, norm="ortho" if normalized else "backward") * taper.conj()
    power = manipulation.broadcast_to((taper * taper.conj()).real, frames.shape[-2:])
    margin = n_fft // 2 if center else 0
    kept = slice(margin, (-margin or None) if length is None else margin + length)
    signal, cover = (_overlap_add(each, hop)[..., kept] for each in (frames, power))
    message = "istft: the windows leave {} samples uncovered. Use a shorter hop_length, or center=True."
    gaps = reductions.sum(cover < _MIN_WINDOW_POWER)._value
    check_range_p(convert(gaps, dtypes.INT64), low=0, high=1, error=ArgumentError, message=message)
    return _pad_last(signal / cover, 0, 0 if length is None else length - signal.shape[-1])
