"""The Fourier transform along one axis, by cuFFT."""

from __future__ import annotations

import math
from typing import Any

from fandhe.backends.gpu.routines.primitives import DevicePrimitive, Target
from fandhe.core import dtypes
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.primitives import arithmetic, layout
from fandhe.primitives.elementwise import constant, convert, where
from fandhe.primitives.fourier import OPPOSITE_NORM, Kind, fourier_p

# Unscaled, along the middle axis of three. The first or the last has size 1. The transform to real numbers
# overwrites its operand, and so has a second result to copy that to.
fft_p = DevicePrimitive("fft", replays=True)


def transform(target: Target, x: Value, *, kind: Kind, n: int, axis: int, norm: str) -> Any:
    out = fourier_p.infer(x, kind=kind, n=n, axis=axis, norm=norm)
    if n == 1:
        return convert(x, out.dtype)
    if not target.dialect.has_library("cufft"):
        return NotImplemented
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    real = dtypes.real_dtype(x.dtype)
    x = layout.reshape(
        x if kind == "rfft" else convert(x, dtypes.complex_dtype(real)), (outer, x.shape[axis], inner)
    )
    if kind == "irfft":
        # NumPy ignores the imaginary parts of the terms that are their own mirror images. cuFFT may not.
        x = where(2 * layout.iota(x.shape, 1) % n == 0, convert(convert(x, real), x.dtype), x)
    moves = inner > 1 and (outer > 1 or kind in ("rfft", "irfft"))
    if moves:
        x = layout.reshape(layout.matrix_transpose(x), (outer * inner, x.shape[1], 1))
    results = [Spec((x.shape[0], out.shape[axis], x.shape[2]), out.dtype), *[spec_of(x)] * (kind == "irfft")]
    y = fft_p(x, results=tuple(results), kind=kind, n=n, lasting=not target.generic)[0]
    if moves:
        y = layout.matrix_transpose(layout.reshape(y, (outer, inner, out.shape[axis])))
    scaling = OPPOSITE_NORM[norm] if kind in ("ifft", "irfft") else norm
    if scaling != "backward":
        factor = real.type(1 / math.sqrt(n) if scaling == "ortho" else 1 / n)
        if out.dtype == real:
            y = y * constant(factor, y)
        else:
            y = arithmetic.complex_p(
                *(part * constant(factor, part) for part in (convert(y, real), arithmetic.imag(y)))
            )
    return layout.reshape(y, out.shape)
