"""The matrix exponential, by scaling and squaring (Higham, 2005; Al-Mohy and Higham, 2009)."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fandhe.core import dtypes
from fandhe.core.lowering import Lowering
from fandhe.core.primitive import Flags
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.primitives import concatenation, layout
from fandhe.primitives.linalg import matrices as m
from fandhe.primitives.linalg import routines
from fandhe.primitives.linalg.matrices import MatrixPrimitive, dagger
from fandhe.primitives.linalg.solve import solve

# The coefficients of the Padé approximant of degree 13, and the norm up to which it is exact in float64.
_PADE = [math.comb(13, k) / math.perm(26, k) for k in range(14)]
_REACH = 5.371920351148152


def _norm(a: Value) -> Value:
    return np.abs(a).sum(-2, keepdims=True).max(-1, keepdims=True, initial=0)


def _exponential(a: Value) -> Value:
    size = m.binary_exponent(_norm(a))
    second = np.linalg.matrix_power(m.shifted(a, -size), 2)
    fourth = second @ second
    sixth = fourth @ second
    # Roots of the norms of powers can be far below the norm, and each needless squaring costs accuracy.
    radius = np.maximum(_norm(fourth) ** (1 / 4), _norm(sixth) ** (1 / 6))
    squarings = np.where(radius > 0, np.maximum(m.binary_exponent(radius / _REACH) + size, 0), 0)
    powers = [m.shifted(x, k * (size - squarings)) for k, x in ((2, second), (4, fourth), (6, sixth))]

    def series(c: Sequence[float]) -> Value:
        low, high = (sum(k * x for k, x in zip(part, powers, strict=True)) for part in (c[1:4], c[4:]))
        return c[0] * np.eye(a.shape[-1]) + low + powers[2] @ high

    even, odd = series(_PADE[::2]), m.shifted(a, -squarings) @ series(_PADE[1::2])
    out = solve(even - odd, even + odd)
    for step in range(squarings.max(initial=0)):
        out = np.where(step < squarings, out @ out, out)
    return out


class Exponential(MatrixPrimitive):
    def evaluate(self, a: Value) -> Value:
        wide = a.astype(dtypes.accumulator(a.dtype))
        return m.on_finite(lambda finite: [_exponential(finite)], wide)[0].astype(a.dtype)

    def infer(self, a: Spec) -> Spec:
        return spec_of(a)

    def _along(self, a: Value, direction: Value) -> Value:
        """The derivative is a corner of the exponential of `[[a, direction], [0, a]]`."""
        # The size of the direction must not decide the number of squarings.
        size, side = m.magnitude(direction), a.shape[-1]
        halves = [
            concatenation.concat(pair, a.ndim - 1) for pair in ((a, direction / size), (layout.zeros(a), a))
        ]
        return m.columns(m.rows(self(concatenation.concat(halves, a.ndim - 2)), 0, side), side) * size

    def jvp(self, tangents: Sequence[Value], out: Value, a: Value) -> Value:
        return self._along(a, tangents[0])

    def saves(self, needs: Flags) -> Flags:
        return False, True

    def vjp(self, cotangent: Value, needs: Flags, out: Spec, a: Value) -> list[Value]:
        return [self._along(dagger(a), cotangent)]

    def lower(self, a: Spec) -> Lowering:
        return routines.by_routines(self, lambda a: routines.expm(routines.widened(a))[0])


expm_p = Exponential("expm")
