"""Discrete cosine and sine transforms of types 1 to 4, each by one Fourier transform.

Types 2 and 3 follow Makhoul, "A fast cosine transform in one and two dimensions" (1980).
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.numpy.operands import as_array, check_choice, inexact_dtype, working_dtype
from fandhe.primitives.fourier import OPPOSITE_NORM
from fandhe.scipy.fft.fourier import Transform, sizes_and_axes
from fandhe.scipy.naming import named

_INVERSE_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}


def _twiddles(x: Array, half_turns: Any) -> Any:
    return np.exp(-1j * np.pi * half_turns).astype(dtypes.complex_dtype(x.dtype))


def _cosine_1(x: Array, n: int) -> Array:
    return xp.real(xp.fft.rfft(xp.concat([x, x[..., -2:0:-1]], axis=-1)))


def _cosine_2(x: Array, n: int) -> Array:
    folded = xp.concat([x[..., ::2], x[..., 1::2][..., ::-1]], axis=-1)
    half = xp.fft.rfft(folded) * (2 * _twiddles(x, np.arange(n // 2 + 1) / (2 * n)))
    return xp.concat([xp.real(half), -xp.imag(half)[..., (n - 1) // 2 : 0 : -1]], axis=-1)


def _cosine_3(x: Array, n: int) -> Array:
    count = n // 2 + 1
    mirrored = xp.concat([xp.zeros_like(x[..., :1]), x[..., : n - count : -1]], axis=-1)
    half = (x[..., :count] - 1j * mirrored) * _twiddles(x, -np.arange(count) / (2 * n))
    folded = xp.fft.irfft(half, n, norm="forward")
    even = (n + 1) // 2
    pairs = xp.stack([folded[..., :even], folded[..., ::-1][..., :even]], axis=-1)
    return xp.reshape(pairs, (*x.shape[:-1], 2 * even))[..., :n]


def _cosine_4(x: Array, n: int) -> Array:
    k = np.arange(n)
    spectrum = xp.fft.fft(x * _twiddles(x, k / (2 * n)), 2 * n)[..., :n]
    return xp.real(spectrum * (2 * _twiddles(x, (2 * k + 1) / (4 * n))))


def _cosine(x: Array, kind: int, orthogonalize: bool) -> Array:
    n = x.shape[-1]
    ends = np.ones(n, x.dtype)
    ends[[0, -1] if kind == 1 else 0] = math.sqrt(2)
    x = x * ends if orthogonalize and kind in (1, 3) else x
    y = (_cosine_1, _cosine_2, _cosine_3, _cosine_4)[kind - 1](x, n)
    return y / ends if orthogonalize and kind in (1, 2) else y


def _sine(x: Array, kind: int, orthogonalize: bool) -> Array:
    if kind == 1:
        zero = xp.zeros_like(x[..., :1])
        return -xp.imag(xp.fft.rfft(xp.concat([zero, x, zero, -x[..., ::-1]], axis=-1)))[..., 1:-1]
    signs = (1 - np.arange(x.shape[-1]) % 2 * 2).astype(x.dtype)
    if kind == 2:
        return _cosine(x * signs, 2, orthogonalize)[..., ::-1]
    return _cosine(x[..., ::-1], kind, orthogonalize) * signs


def _transform(
    operation: str, x: ArrayLike, kind: int, s: Any, axes: Any, norm: str | None, orthogonalize: bool | None
) -> Array:
    check_choice(operation, "type", kind, tuple(_INVERSE_TYPE))
    check_choice(operation, "norm", norm, (*OPPOSITE_NORM, None))
    y = as_array(operation, x)
    if y.dtype.kind == "c":
        real, imag = (_transform(operation, z, kind, s, axes, norm, orthogonalize) for z in (y.real, y.imag))
        return real + 1j * imag
    y, norm, is_sine = (
        xp.astype(y, working_dtype(inexact_dtype(y.dtype))),
        norm or "backward",
        "dst" in operation,
    )
    if operation.startswith("i"):
        kind, norm = _INVERSE_TYPE[kind], OPPOSITE_NORM[norm]
    sizes, found = sizes_and_axes(operation, y, s, axes)
    for axis, size in zip(found, sizes or [-1] * len(found), strict=True):
        n = y.shape[axis] if size == -1 else size
        period = 2 * (n if kind > 1 else n + 1 if is_sine else n - 1)
        if min(n, period) < 1:
            raise ShapeError(f"{operation}: {n} points along axis {axis} are too few for type {kind}.")
        y = xp.moveaxis(y, axis, -1)[..., :n]
        if y.shape[-1] < n:
            y = xp.pad(y, {-1: (0, n - y.shape[-1])})
        y = (_sine if is_sine else _cosine)(
            y, kind, norm == "ortho" if orthogonalize is None else orthogonalize
        )
        y = xp.moveaxis(y * period ** {"backward": 0, "ortho": -0.5, "forward": -1}[norm], -1, axis)
    return y


def _family(name: str, result: str) -> tuple[Transform, Transform]:
    """A transform along one axis, and along any number."""

    def along_one(
        x: ArrayLike,
        type: int = 2,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> Array:
        return _transform(name, x, type, n, [axis], norm, orthogonalize)

    def along_many(
        x: ArrayLike,
        type: int = 2,
        s: Any = None,
        axes: Any = None,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> Array:
        return _transform(f"{name}n", x, type, s, axes, norm, orthogonalize)

    several = f"`{name}` along each of `axes` (by default all), with the lengths `s`."
    return named(along_one, name, result), named(along_many, f"{name}n", several)


dct, dctn = _family(
    "dct", "The discrete cosine transform along `axis`, which is cut or padded to length `n`."
)
idct, idctn = _family("idct", "The inverse of `dct` with the same options.")
dst, dstn = _family("dst", "The discrete sine transform along `axis`, which is cut or padded to length `n`.")
idst, idstn = _family("idst", "The inverse of `dst` with the same options.")
