"""Convolution and correlation, by sums or by Fourier transforms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import Shape, describe
from fandhe.numpy.operands import as_array, check_choice, normalize_axes, normalize_axis, working_dtype
from fandhe.scipy.fft import next_fast_len
from fandhe.scipy.stencils import shifted, window_sums

_PADS = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
_PADS |= {"symm": "symmetric", "symmetric": "symmetric"}
_EXTENSIONS = (
    "constant",
    "edge",
    "reflect",
    "symmetric",
    "wrap",
    "antireflect",
    "antisymmetric",
    "line",
    "smooth",
)
# Fourier transforms of n points cost about as much as this many products, times n log2(n).
_FOURIER_COST = 12


def _pair(operation: str, in1: ArrayLike, in2: ArrayLike, mode: str) -> tuple[Array, Array]:
    check_choice(operation, "mode", mode, ("full", "same", "valid"))
    a, b = as_array(operation, in1), as_array(operation, in2)
    if a.ndim != b.ndim:
        raise ShapeError(f"{operation}: {describe(a)} and {describe(b)} must have the same number of axes.")
    return a, b


def _kept(operation: str, a: Shape, b: Shape, mode: str, axes: Shape) -> tuple[Shape, Shape]:
    """The corner and the shape of the result in the full convolution along `axes`. Other axes broadcast."""
    if mode == "valid" and any(a[i] < b[i] for i in axes) and any(a[i] > b[i] for i in axes):
        raise ShapeError(f"{operation}: in mode 'valid', one of the shapes {a} and {b} must hold the other.")
    full = [n + k - 1 if i in axes else max(n, k) for i, (n, k) in enumerate(zip(a, b, strict=True))]
    valid = [abs(a[i] - b[i]) + 1 if i in axes else size for i, size in enumerate(full)]
    shape = tuple(a if mode == "same" else full if mode == "full" else valid)
    return tuple((whole - size) // 2 for whole, size in zip(full, shape, strict=True)), shape


def _by_sums(a: Array, b: Array, corner: Shape, shape: Shape, pad: str = "constant", **fill: Any) -> Array:
    """A part of the full convolution, with `a` extended by `pad`."""
    spans = zip(a.shape, b.shape, corner, shape, strict=True)
    widths = [(k - 1 - start, start + size - n) for n, k, start, size in spans]
    padded = xp.pad(a, [[max(width, 0) for width in pair] for pair in widths], pad, **fill)
    needed = tuple(size + k - 1 for size, k in zip(shape, b.shape, strict=True))
    dtype = xp.result_type(a, b)
    weights = xp.astype(xp.flip(b), working_dtype(dtype) if dtype.kind == "f" else b.dtype)
    sums = window_sums(shifted(padded, [max(-before, 0) for before, _ in widths], needed), weights)
    return xp.astype(sums, dtype, copy=False)


def _by_transforms(operation: str, a: Array, b: Array, mode: str, axes: Any = None) -> Array:
    if not a.size or not b.size:
        return xp.asarray([])
    named = normalize_axes(operation, axes, a.ndim)
    if axes is not None and not named:
        raise ArgumentError(f"{operation}: axes must not be empty.")
    long = tuple(i for i in named if min(a.shape[i], b.shape[i]) > 1)
    if any(i not in long and 1 != a.shape[i] != b.shape[i] != 1 for i in range(a.ndim)):
        raise ShapeError(f"{operation}: the other axes of {describe(a)} and {describe(b)} do not broadcast.")
    corner, shape = _kept(operation, a.shape, b.shape, mode, long)
    if not long:
        return shifted(a * b, corner, shape)
    # What wraps round in a shorter transform lands before the part that is kept.
    sizes = [next_fast_len(a.shape[i] + b.shape[i] - 1 - corner[i], real=True) for i in long]
    is_complex = "c" in (a.dtype.kind, b.dtype.kind)
    forward, back = (xp.fft.fftn, xp.fft.ifftn) if is_complex else (xp.fft.rfftn, xp.fft.irfftn)
    return shifted(back(forward(a, sizes, long) * forward(b, sizes, long), sizes, long), corner, shape)


def _convolve(operation: str, a: Array, b: Array, mode: str, method: str) -> Array:
    check_choice(operation, "method", method, ("auto", "direct", "fft"))
    if not a.size or not b.size:
        raise ShapeError(f"{operation}: {describe(a)} and {describe(b)} must not be empty.")
    if not a.ndim:
        return a * b
    dtype = xp.result_type(a, b)
    corner, shape = _kept(operation, a.shape, b.shape, mode, tuple(range(a.ndim)))
    if method == "auto":
        points = math.prod(n + k - 1 - start for n, k, start in zip(a.shape, b.shape, corner, strict=True))
        is_long = math.prod(shape) * min(a.size, b.size) > _FOURIER_COST * points * math.log2(2 * points)
        # A double holds every sum of integers that are narrower than 64 bits, short of overflow.
        method = "fft" if is_long and (dtype.kind in "fc" or dtype.itemsize < 8) else "direct"
    if method == "direct":
        return _by_sums(a, b, corner, shape) if a.size >= b.size else _by_sums(b, a, corner, shape)
    out = _by_transforms(operation, a, b, mode)
    return xp.astype(out if dtype.kind in "fc" else xp.astype(xp.round(out), xp.int64), dtype, copy=False)


def convolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Array:
    """The convolution of two arrays of one rank. By default it takes the quicker of sums and transforms.

    >>> convolve([1.0, 2.0, 3.0], [1.0, 1.0], "same")
    Array([1., 3., 5.], dtype=float64)
    """
    return _convolve("convolve", *_pair("convolve", in1, in2, mode), mode, method)


def correlate(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Array:
    """The cross-correlation: `convolve`, with `in2` reversed and conjugated."""
    a, b = _pair("correlate", in1, in2, mode)
    return _convolve("correlate", a, _reflected(b), mode, method)


def _reflected(x: Array) -> Array:
    return xp.flip(xp.conj(x) if x.dtype.kind == "c" else x)


def fftconvolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: Any = None) -> Array:
    """The convolution along `axes` (by default all), by Fourier transforms. The other axes broadcast."""
    return _by_transforms("fftconvolve", *_pair("fftconvolve", in1, in2, mode), mode, axes)


def oaconvolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: Any = None) -> Array:
    """The same as `fftconvolve`."""
    return _by_transforms("oaconvolve", *_pair("oaconvolve", in1, in2, mode), mode, axes)


def _planar(operation: str, in1: ArrayLike, in2: ArrayLike, mode: str, boundary: str, fill: Any) -> Array:
    a, b = _pair(operation, in1, in2, mode)
    check_choice(operation, "boundary", boundary, tuple(_PADS))
    if a.ndim != 2 or not a.size or not b.size:
        raise ShapeError(f"{operation}: {describe(a)} and {describe(b)} must be matrices that are not empty.")
    corner, shape = _kept(operation, a.shape, b.shape, mode, (0, 1))
    if operation == "correlate2d":
        b, corner = _reflected(b), (b.shape[0] // 2, b.shape[1] // 2) if mode == "same" else corner
    if mode == "valid" and b.size > a.size:
        # SciPy then conjugates the first operand, and not the second.
        a, b = (xp.conj(b), xp.conj(a)) if operation == "correlate2d" else (b, a)
    options = {"constant_values": fill} if _PADS[boundary] == "constant" else {}
    return _by_sums(xp.astype(a, xp.result_type(a, b)), b, corner, shape, _PADS[boundary], **options)


def convolve2d(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", boundary: str = "fill", fillvalue: ArrayLike = 0
) -> Array:
    """The convolution of two matrices, with the first extended by `boundary`: "fill", "wrap" or "symm"."""
    return _planar("convolve2d", in1, in2, mode, boundary, fillvalue)


def correlate2d(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", boundary: str = "fill", fillvalue: ArrayLike = 0
) -> Array:
    """The cross-correlation of two matrices, with the boundaries of `convolve2d`."""
    return _planar("correlate2d", in1, in2, mode, boundary, fillvalue)


def _extended(x: Array, width: int, mode: str, cval: ArrayLike) -> Array:
    """`x`, with `width` more elements at each end of its last axis."""
    n, widths = x.shape[-1], {-1: (width, width)}
    if mode == "antisymmetric":
        return xp.concat([x, -x[..., ::-1]], axis=-1)[..., np.arange(-width, n + width) % (2 * n)]
    if mode in ("line", "smooth"):
        first, last, steps = x[..., :1], x[..., -1:], np.arange(1, width + 1, dtype=x.dtype)
        line = (last - first) / (n - 1)
        before, after = (line, line) if mode == "line" else (x[..., 1:2] - first, last - x[..., -2:-1])
        return xp.concat([first - steps[::-1] * before, x, last + steps * after], axis=-1)
    if mode == "antireflect":
        return xp.pad(x, widths, "reflect", reflect_type="odd")
    return xp.pad(x, widths, constant_values=cval) if mode == "constant" else xp.pad(x, widths, mode)


def upfirdn(
    h: ArrayLike,
    x: ArrayLike,
    up: int = 1,
    down: int = 1,
    axis: int = -1,
    mode: str = "constant",
    cval: ArrayLike = 0,
) -> Array:
    """Every `down`th element of the convolution of `h` with `x`, after spreading `x` by zeros `up` times."""
    taps, signal, up, down = as_array("upfirdn", h), as_array("upfirdn", x), int(up), int(down)
    check_choice("upfirdn", "mode", mode.lower(), _EXTENSIONS)
    if taps.ndim != 1 or not taps.size or min(up, down) < 1:
        raise ArgumentError("upfirdn: h must be a vector that is not empty, and up and down at least 1.")
    axis, dtype = normalize_axis("upfirdn", axis, signal.ndim), xp.result_type(taps, signal, xp.float32)
    count, depth = ((signal.shape[axis] - 1) * up + taps.size - 1) // down + 1, -(-taps.size // up)
    lines = _extended(xp.moveaxis(xp.astype(signal, dtype), axis, -1), depth - 1, mode.lower(), cval)
    taps, ones = xp.astype(taps, dtype), (1,) * (signal.ndim - 1)
    if up == 1:
        return xp.moveaxis(window_sums(lines, xp.reshape(taps[::-1], (*ones, -1)), (*ones, down)), -1, axis)
    # Each result meets only every `up`th tap.
    phases = xp.reshape(xp.pad(taps, (0, depth * up - taps.size)), (depth, up)).T[:, ::-1]
    starts, phase = np.divmod(np.arange(count) * down, up)
    windows = lines[..., xp.asarray(starts)[:, None] + xp.arange(depth)]
    return xp.moveaxis(xp.sum(windows * phases[phase], axis=-1), -1, axis)
