"""Filters, convolutions and spectra, as in `scipy.signal`, differentiable in the signal and the coefficients.

`fd.adapt` follows the rest of `scipy.signal` down to these. That covers `savgol_filter`, `medfilt`, `wiener`,
`hilbert`, `resample`, `resample_poly`, `decimate`, `freqz`, `periodogram` and `spectrogram`.
"""

from fandhe.core import namespaces as _namespaces
from fandhe.scipy.signal.convolution import (
    convolve,
    convolve2d,
    correlate,
    correlate2d,
    fftconvolve,
    oaconvolve,
    upfirdn,
)
from fandhe.scipy.signal.design import butter
from fandhe.scipy.signal.recursive import filtfilt, lfilter, lfilter_zi, sosfilt, sosfilt_zi, sosfiltfilt
from fandhe.scipy.signal.spectra import csd, detrend, welch

__all__ = [
    "butter", "convolve", "convolve2d", "correlate", "correlate2d", "csd", "detrend", "fftconvolve",
    "filtfilt", "lfilter", "lfilter_zi", "oaconvolve", "sosfilt", "sosfilt_zi", "sosfiltfilt", "upfirdn",
    "welch",
]  # fmt: skip

_namespaces.export_in_double(__name__)
