"""The discrete Fourier transform along one axis: NumPy's op by op, and a native kernel when compiled."""

from __future__ import annotations

import math
from typing import Literal, get_args

import numpy as np

from fandhe.core import dtypes
from fandhe.core.lowering import Lowering, NativeCall
from fandhe.core.primitive import Linear
from fandhe.core.spec import Spec, Value
from fandhe.primitives import layout

Kind = Literal["fft", "ifft", "rfft", "irfft"]  # in the order of native/cpu/abi.h

_INVERSE: dict[Kind, Kind] = {"fft": "ifft", "ifft": "fft", "rfft": "irfft", "irfft": "rfft"}
OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


class Fourier(Linear):
    """NumPy's function `kind`, for a signal of length `n`. The operand has the length that goes with it."""

    def evaluate(self, x: Value, *, kind: Kind, n: int, axis: int, norm: str) -> Value:
        return getattr(np.fft, kind)(x, n, axis, norm)

    def infer(self, x: Spec, *, kind: Kind, n: int, axis: int, norm: str) -> Spec:
        shape = (*x.shape[:axis], n // 2 + 1 if kind == "rfft" else n, *x.shape[axis + 1 :])
        return Spec(shape, (dtypes.real_dtype if kind == "irfft" else dtypes.complex_dtype)(x.dtype))

    def adjoint(self, cotangent: Value, x: Spec, *, kind: Kind, n: int, axis: int, norm: str) -> Value:
        if kind == "rfft":
            cotangent = cotangent * (1 / _multiplicity(cotangent, n, axis))
        out = self(cotangent, kind=_INVERSE[kind], n=n, axis=axis, norm=OPPOSITE_NORM[norm])
        return out * _multiplicity(out, n, axis) if kind == "irfft" else out

    batch = layout.batch_along_axis

    def lower(self, x: Spec, *, kind: Kind, n: int, axis: int, norm: str) -> Lowering:
        scaling = OPPOSITE_NORM[norm] if kind in ("ifft", "irfft") else norm
        numbers = {
            "kind": get_args(Kind).index(kind),
            "half_powers": ("backward", "ortho", "forward").index(scaling),
            "outer": math.prod(x.shape[:axis]),
            "n": n,
            "inner": math.prod(x.shape[axis + 1 :]),
        }
        bits = 8 * dtypes.real_dtype(x.dtype).itemsize
        return NativeCall(f"fourier_f{bits}", "fd_fourier", ("x", "result"), numbers)


def _multiplicity(spectrum: Value, n: int, axis: int) -> Value:
    """How many frequencies each term of a half spectrum stands for: itself, and most also a mirror image."""
    return np.where(2 * layout.iota(spectrum.shape, axis) % n, 2, 1).astype(spectrum.dtype)


fourier_p = Fourier("fourier")
