"""`scipy.fftpack`, in terms of `fandhe.scipy.fft`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import fftpack

import fandhe.numpy as xp
from fandhe.adapt import calls
from fandhe.adapt.calls import Function
from fandhe.adapt.shadows import all_live
from fandhe.core.array import Array
from fandhe.scipy import fft


def _fourier(ours: Function, x: Any, *args: Any, overwrite_x: bool = False, **kwargs: Any) -> Any:
    return ours(x, *args[:2], **kwargs)


def _trigonometric(ours: Function, x: Any, *args: Any, **kwargs: Any) -> Any:
    """Without `norm`, neither direction is scaled."""
    if len(args) < 4 and ours.__name__.startswith("i"):
        kwargs["norm"] = kwargs.get("norm") or "forward"
    elif ours.__name__.startswith("i"):
        args = (*args[:3], args[3] or "forward")
    return ours(x, *args, **kwargs)


def _rfft(x: Any, n: int | None = None, axis: int = -1, overwrite_x: bool = False) -> Array:
    """The real and imaginary parts take turns, without those that are always 0."""
    x = xp.moveaxis(xp.asarray(x), axis, -1)
    half = fft.rfft(x, n)
    parts = xp.reshape(xp.stack([half.real, half.imag], axis=-1), (*x.shape[:-1], -1))
    return xp.moveaxis(xp.concat([parts[..., :1], parts[..., 2 : (n or x.shape[-1]) + 1]], axis=-1), -1, axis)


def _irfft(x: Any, n: int | None = None, axis: int = -1, overwrite_x: bool = False) -> Array:
    x = xp.moveaxis(xp.asarray(x), axis, -1)[..., :n]
    parts = xp.pad(xp.concat([x[..., :1], x], axis=-1), {-1: (0, 1 - x.shape[-1] % 2)})
    return xp.moveaxis(fft.irfft(parts[..., ::2] + 1j * parts[..., 1::2], n or x.shape[-1]), -1, axis)


def _multiply_spectrum(x: Any, factor: Function) -> Array:
    """By a function of the positive wave numbers. The mean and the Nyquist term become 0."""
    x = xp.asarray(x)
    if x.dtype.kind == "c":
        return _multiply_spectrum(x.real, factor) + 1j * _multiply_spectrum(x.imag, factor)
    n = x.shape[-1]
    return fft.irfft(xp.pad(fft.rfft(x)[1 : (n + 1) // 2] * factor(np.arange(1.0, (n + 1) // 2)), (1, 0)), n)


def _diff(x: Any, order: int = 1, period: Any = None) -> Array:
    scale = 1.0 if period is None else 2 * np.pi / period
    return _multiply_spectrum(x, lambda k: 1j**order * (scale * k) ** order) if order else xp.asarray(x)


def _register(name: str, ours: Function) -> None:
    def call(*args: Any, **kwargs: Any) -> Any:
        return ours(
            *all_live(args), **{"s" if key == "shape" else key: all_live(x) for key, x in kwargs.items()}
        )

    calls.register(getattr(fftpack, name), call)


for _name in ("fft", "ifft", "fft2", "ifft2", "fftn", "ifftn"):
    _register(_name, functools.partial(_fourier, getattr(fft, _name)))
for _name in ("dct", "idct", "dst", "idst", "dctn", "idctn", "dstn", "idstn"):
    _register(_name, functools.partial(_trigonometric, getattr(fft, _name)))
_register("rfft", _rfft)
_register("irfft", _irfft)
_register("diff", _diff)
_register("hilbert", lambda x: _multiply_spectrum(x, lambda k: 1j))
_register("ihilbert", lambda x: _multiply_spectrum(x, lambda k: -1j))
