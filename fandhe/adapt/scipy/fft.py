"""The Hankel transforms are compiled multimethods, behind which is Python that can be followed."""

from __future__ import annotations

from scipy import fft
from scipy.fft import _fftlog_backend

from fandhe.adapt import calls

for _name in ("fht", "ifht"):
    calls.register(getattr(fft, _name), getattr(_fftlog_backend, _name))
