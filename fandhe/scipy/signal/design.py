"""Recursive filters from an analogue prototype, differentiable in their critical frequencies."""

from __future__ import annotations

from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.numpy.operands import check_choice
from fandhe.scipy.iteration import EPS, as_double, require
from fandhe.scipy.options import refuse
from fandhe.transforms.stop_gradient import stop_gradient

_BANDS = {
    name: names[0]
    for names in (
        ("lowpass", "low", "lp", "l"),
        ("highpass", "high", "hp", "h"),
        ("bandpass", "band", "pass", "bp"),
        ("bandstop", "bands", "stop", "bs"),
    )
    for name in names
}


def _moved(z: Array, p: Array, k: Any, band: str, w: Array) -> tuple[Array, Array, Array]:
    """The zeros, poles and gain of a low-pass prototype, moved to the frequencies `w`."""
    extra, width = p.size - z.size, w[0] if w.size == 1 else w[1] - w[0]
    if band in ("lowpass", "bandpass"):
        z, p, k = z * width, p * width, k * width**extra
    else:
        z, p, k = xp.pad(width / z, (0, extra)), width / p, k * xp.real(xp.prod(-z) / xp.prod(-p))
    if w.size == 1:
        return z, p, k

    def split(roots: Array) -> Array:
        offset = xp.sqrt(roots * roots / 4 - w[0] * w[1])
        return xp.concat([roots / 2 + offset, roots / 2 - offset])

    return xp.pad(split(z), (0, extra if band == "bandpass" else 0)), split(p), k


def _polynomial(roots: Array) -> Array:
    """The roots along the last axis come in conjugate pairs."""
    c = xp.ones((*roots.shape[:-1], 1), roots.dtype)
    for k in range(roots.shape[-1]):
        c = xp.pad(c, {-1: (0, 1)}) - roots[..., k, None] * xp.pad(c, {-1: (1, 0)})
    return xp.real(c)


def _pairs(z: Array, p: Array) -> tuple[Array, Array]:
    """The indices of the zeros and poles of each section. The pole nearest instability chooses first."""
    margin = abs(1 - abs(p))

    def take(roots: Array, free: Array, cost: Array) -> tuple[Array, Array]:
        """The cheapest free root and its conjugate, or the next real one. Also those left free."""
        is_real, places = abs(xp.imag(roots)) <= 100 * EPS * abs(roots), xp.arange(roots.size)
        first = xp.argmin(xp.where(free, cost, np.inf))
        free = free & (places != first)
        cost = xp.where(is_real[first], xp.where(is_real, cost, np.inf), abs(roots - xp.conj(roots[first])))
        second = xp.argmin(xp.where(free, cost, np.inf))
        return xp.stack([first, second]), free & (places != second)

    free_zeros = free_poles = xp.ones(p.size, bool)
    zeros, poles = [], []
    for _ in range(p.size // 2):
        pair, free_poles = take(p, free_poles, margin)
        near, free_zeros = take(z, free_zeros, abs(z - p[pair[0]]))
        zeros.append(near)
        poles.append(pair)
    return xp.stack(zeros[::-1]), xp.stack(poles[::-1])


def _sections(z: Array, p: Array, k: Array) -> Array:
    """The second-order sections of a digital filter. The first has the gain."""
    z, p = (xp.pad(roots, (0, p.size % 2 if p.size else 2)) for roots in (z, p))
    zeros, poles = _pairs(stop_gradient(z), stop_gradient(p))
    gains = xp.where(np.arange(p.size // 2) == 0, k, 1)
    return xp.concat([gains[:, None] * _polynomial(z[zeros]), _polynomial(p[poles])], axis=1)


def from_prototype(
    operation: str,
    prototype: tuple[Any, Any, Any],
    Wn: ArrayLike,
    btype: str,
    analog: bool,
    output: str,
    fs: Any,
) -> Any:
    """A filter from the zeros, poles and gain of an analogue low-pass one whose cutoff is 1."""
    check_choice(operation, "btype", btype.lower(), tuple(_BANDS))
    check_choice(operation, "output", output := output.lower(), ("ba", "zpk", "sos"))
    refuse(operation, **{"output='sos' of an analog filter": bool(analog) and output == "sos"})
    band, w = _BANDS[btype.lower()], xp.reshape(as_double(Wn), (-1,))
    if w.size != 1 + band.startswith("band"):
        raise ShapeError(f"{operation}: a {band} filter cannot have {w.size} critical frequencies.")
    if analog and fs is not None:
        raise ArgumentError(f"{operation}: an analog filter takes no fs.")
    require(operation, xp.diff(w, prepend=0) > 0, "the critical frequencies must be positive, and increase.")
    if not analog:
        w = w if fs is None else 2 * w / fs
        require(operation, w < 1, "the critical frequencies must be below half of fs, which is 2 by default.")
        w = xp.tan(np.pi / 2 * w)
    z, p = (xp.reshape(xp.asarray(roots, xp.complex128), (-1,)) for roots in prototype[:2])
    z, p, k = _moved(z, p, prototype[2], band, w)
    if not analog:
        k = k * xp.real(xp.prod(1 - z) / xp.prod(1 - p))
        z, p = xp.pad((1 + z) / (1 - z), (0, p.size - z.size), constant_values=-1), (1 + p) / (1 - p)
    if output == "zpk":
        return xp.real(z) if w.size == 1 and not np.size(prototype[0]) else z, p, k
    return (k * _polynomial(z), _polynomial(p)) if output == "ba" else _sections(z, p, k)


def butter(
    N: int, Wn: ArrayLike, btype: str = "low", analog: bool = False, output: str = "ba", fs: ArrayLike = None
) -> Any:
    """The Butterworth filter of order `N`: `(b, a)`, `(z, p, k)`, or the sections of a digital one.

    >>> butter(1, 0.5)[0]
    Array([0.5, 0.5], dtype=float64)
    """
    if N < 0 or int(N) != N:
        raise ArgumentError(f"butter: the order must be an integer that is not negative, not {N}.")
    poles = -np.exp(1j * np.pi * np.arange(1 - N, N, 2) / (2 * N))
    return from_prototype("butter", ([], poles, 1.0), Wn, btype, analog, output, fs)
