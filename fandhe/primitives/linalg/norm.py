"""The Euclidean norm, which overflows or underflows only if its result does."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fandhe.core import dtypes
from fandhe.core.primitive import Flags, Primitive
from fandhe.core.spec import Shape, Spec, Value
from fandhe.primitives.arithmetic import sqrt
from fandhe.primitives.elementwise import chain, constant, convert, where
from fandhe.primitives.layout import keep_axes, reduced_shape
from fandhe.primitives.reduction import Reduction, total

# A sum of squares between these bounds has lost nothing. Outside them, the elements are rescaled by a power
# of two, which is exact.
_LOW, _HIGH, _STEP = 2.0**-900, 2.0**900, 2.0**600


class EuclideanNorm(Primitive):
    """The root of the sum of squares of float32 or float64 elements. Its slope at the origin is 0."""

    batch = Reduction.batch

    def evaluate(self, x: Value, *, axes: Shape) -> Value:
        squares = np.add.reduce(np.square(x, dtype=np.float64), axes)
        if x.dtype == dtypes.FLOAT64 and not ((squares > _LOW) & (squares < _HIGH)).all():
            return self.expand(x, axes=axes)
        return np.sqrt(squares).astype(x.dtype, copy=False)

    def infer(self, x: Spec, *, axes: Shape) -> Spec:
        return Spec(reduced_shape(x.shape, axes), x.dtype)

    def expand(self, x: Value, *, axes: Shape) -> Value:
        wide = convert(x, dtypes.FLOAT64)
        squares = total(wide * wide, axes)
        if x.dtype != wide.dtype:
            return convert(sqrt(squares), x.dtype)

        def step(if_low: float) -> Value:
            otherwise = where(squares > _HIGH, constant(1 / if_low, x), constant(1, x))
            return where(squares < _LOW, constant(if_low, x), otherwise)

        scaled = x * keep_axes(step(_STEP), x.shape, axes)
        return sqrt(total(scaled * scaled, axes)) * step(1 / _STEP)

    def jvp(self, tangents: Sequence[Value], out: Value, x: Value, *, axes: Shape) -> Value:
        return total(chain(tangents[0], _direction(x, out, axes)), axes)

    def vjp(self, cotangent: Value, needs: Flags, out: Value, x: Value, *, axes: Shape) -> list[Value]:
        return [chain(keep_axes(cotangent, x.shape, axes), _direction(x, out, axes))]


def _direction(x: Value, length: Value, axes: Shape) -> Value:
    return x / keep_axes(where(length == 0, constant(math.inf, x), length), x.shape, axes)


norm_p = EuclideanNorm("length")
