"""Fourier transforms: the Array API's extension with NumPy's signatures, and `stft` and `istft`."""

import numpy as _numpy

from fandhe.core.namespaces import export_operations as _export_operations
from fandhe.numpy import memory_order as _memory_order
from fandhe.numpy.fft.frequencies import fftfreq, fftshift, ifftshift, rfftfreq
from fandhe.numpy.fft.short_time import istft, stft
from fandhe.numpy.fft.transforms import (
    fft,
    fft2,
    fftn,
    hfft,
    ifft,
    ifft2,
    ifftn,
    ihfft,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftn,
)

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "istft",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
    "stft",
]

_export_operations(__name__)
_memory_order.follow_numpy_order(globals(), _numpy.fft, {*__all__} & {*_numpy.fft.__all__})
