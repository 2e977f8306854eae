"""The frequencies of a transform, and the lengths at which it is fast."""

from __future__ import annotations

from typing import Any

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError
from fandhe.numpy import fft
from fandhe.numpy.fft import fftshift, ifftshift
from fandhe.numpy.operands import as_integers

__all__ = ["fftfreq", "fftshift", "ifftshift", "next_fast_len", "prev_fast_len", "rfftfreq"]


def fftfreq(n: int, d: ArrayLike = 1.0, *, xp: Any = None, device: Any = None) -> Array:
    """The frequency of each term of the `fft` of `n` samples that are `d` apart. `xp` has no effect."""
    return fft.fftfreq(n, d, device)


def rfftfreq(n: int, d: ArrayLike = 1.0, *, xp: Any = None, device: Any = None) -> Array:
    """`fftfreq` for the terms of `rfft`."""
    return fft.rfftfreq(n, d, device)


def _fast_lengths(operation: str, target: int, real: bool) -> list[int]:
    """0, and the products of small primes up to twice `target`."""
    (target,) = as_integers(operation, [target])
    if target < 0:
        raise ArgumentError(f"{operation}: the target length must not be negative, but is {target}.")
    lengths = [1]
    for prime in (2, 3, 5) if real else (2, 3, 5, 7, 11):
        for length in lengths:
            if length * prime <= 2 * target:
                lengths.append(length * prime)
    return [0, *lengths]


def next_fast_len(target: int, real: bool = False) -> int:
    """The least length from `target` that has no prime factor above 11, or above 5 for a `real` transform.

    >>> next_fast_len(97), next_fast_len(97, real=True)
    (98, 100)
    """
    return min(n for n in _fast_lengths("next_fast_len", target, real) if n >= target)


def prev_fast_len(target: int, real: bool = False) -> int:
    """The greatest length up to `target` that `next_fast_len` can give."""
    return max(n for n in _fast_lengths("prev_fast_len", target, real) if n <= target)
