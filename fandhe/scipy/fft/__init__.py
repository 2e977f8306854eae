"""Fourier, cosine and sine transforms, as in `scipy.fft`. All take O(n log n) time.

`overwrite_x` and `workers` are hints, and change no result.
"""

from fandhe.core import namespaces as _namespaces
from fandhe.scipy.fft.fourier import (
    fft,
    fft2,
    fftn,
    hfft,
    hfft2,
    hfftn,
    ifft,
    ifft2,
    ifftn,
    ihfft,
    ihfft2,
    ihfftn,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftn,
)
from fandhe.scipy.fft.helpers import fftfreq, fftshift, ifftshift, next_fast_len, prev_fast_len, rfftfreq
from fandhe.scipy.fft.trigonometric import dct, dctn, dst, dstn, idct, idctn, idst, idstn

__all__ = [
    "dct", "dctn", "dst", "dstn", "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "hfft2", "hfftn",
    "idct", "idctn", "idst", "idstn", "ifft", "ifft2", "ifftn", "ifftshift", "ihfft", "ihfft2", "ihfftn",
    "irfft", "irfft2", "irfftn", "next_fast_len", "prev_fast_len", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

_namespaces.export_in_double(__name__)
