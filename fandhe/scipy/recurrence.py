"""Linear recurrences with constant coefficients, as triangular Toeplitz systems.

A derivative of any order is then a few more runs of the native recurrence, and saves only its result.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.core.spec import Value
from fandhe.primitives.linalg import structured
from fandhe.primitives.linalg.structured_solve import Structure, structured_solve_p
from fandhe.scipy.stencils import window_sums
from fandhe.transforms.vmap import vmap


def _for_each_matrix(function: Callable[[Array, Array], Array], a: Value, x: Value) -> Value:
    for _ in x.shape[:-2]:
        function = vmap(function)
    return function(Array(a), Array(x))._value


@dataclass(frozen=True)
class Recurrence(Structure):
    """The diagonal is 1, and entry `j` fills the diagonal `j + 1` below it. `product` leaves out the ones."""

    order: int

    def _earlier(self, x: Array) -> Array:
        return xp.pad(x[:-1], ((self.order, 0), (0, 0)))

    def solve(self, entries: Value, b: Value, *extras: Value, adjoint: bool) -> Value:
        return structured.recurrence(entries, b, adjoint=adjoint)[0]

    def product(self, entries: Value, x: Value, *extras: Value, adjoint: bool) -> Value:
        def times(a: Array, x: Array) -> Array:
            if adjoint:
                return window_sums(xp.pad(x[1:], ((0, self.order), (0, 0))), xp.conj(a)[:, None])
            return window_sums(self._earlier(x), a[::-1, None])

        return _for_each_matrix(times, entries, x)

    def outer(self, y: Value, x: Value, *extras: Value) -> Value:
        def lagged(y: Array, x: Array) -> Array:
            flat = xp.reshape(xp.conj(self._earlier(x)), (-1,))
            return window_sums(flat, xp.reshape(y, (-1,)), y.shape[1:], zero_wins=True)[::-1]

        return _for_each_matrix(lagged, y, x)


def recur(a: Array, x: Array, axis: int, *, reverse: bool = False) -> Array:
    """The `y` with `y[i] = x[i] - a[0] * y[i - 1] - a[1] * y[i - 2] - ...`, along `axis`."""
    if not a.size or not x.size:
        return x
    lines, a = xp.moveaxis(x, axis, 0), xp.astype(a, x.dtype)
    y = structured_solve_p(
        (xp.conj(a) if reverse else a)._value,
        xp.reshape(lines, (lines.shape[0], -1))._value,
        structure=Recurrence(a.size),
        adjoint=reverse,
    )
    return xp.moveaxis(xp.reshape(Array(y), lines.shape), 0, axis)
