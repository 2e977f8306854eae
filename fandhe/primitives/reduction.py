"""Reductions other than `layout.sum_p`. `axes` is sorted, and the reduced axes are dropped."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fandhe.core import dtypes, lowering
from fandhe.core.errors import ShapeError
from fandhe.core.lowering import NO_ARITHMETIC, Lowering, has_arithmetic
from fandhe.core.primitive import Flags, Primitive
from fandhe.core.spec import Shape, Spec, Value, describe
from fandhe.primitives import arithmetic, concatenation, indexing, layout
from fandhe.primitives.casts import in_float32
from fandhe.primitives.elementwise import Elementwise, conj, constant, convert, multiply, scale, where
from fandhe.primitives.layout import keep_axes, reduced_shape


def _check_not_empty(name: str, x: Spec, axes: Shape) -> None:
    if any(x.shape[axis] == 0 for axis in axes):
        raise ShapeError(f"{name}: {describe(x)} has no elements along axes {axes}. Check x.size first.")


class Reduction(Primitive):
    """Folds axes with the elementwise primitive `combine`."""

    def __init__(self, name: str, combine: Elementwise) -> None:
        super().__init__(name)
        self.combine = combine

    def evaluate(self, x: Value, *, axes: Shape) -> Value:
        ufunc: Any = self.combine.reference
        return ufunc.reduce(x, axes, x.dtype)

    def infer(self, x: Spec, *, axes: Shape) -> Spec:
        return Spec(reduced_shape(x.shape, axes), x.dtype)

    def slopes(self, out: Value, x: Value, axes: Shape) -> Value:
        """The partial derivative of the result in each element that went into it."""
        raise NotImplementedError

    def jvp(self, tangents: Sequence[Value], out: Value, x: Value, *, axes: Shape) -> Value:
        return total(scale(tangents[0], self.slopes(out, x, axes)), axes)

    def vjp(self, cotangent: Value, needs: Flags, out: Value, x: Value, *, axes: Shape) -> list[Value]:
        return [scale(keep_axes(cotangent, x.shape, axes), conj(self.slopes(out, x, axes)))]

    def batch(self, batched: Flags, x: Value, *, axes: Shape, **params: Any) -> Value:
        return self(x, axes=tuple(axis + 1 for axis in axes), **params)

    def lower(self, x: Spec, *, axes: Shape) -> Lowering:
        if dtypes.is_half(x.dtype):
            return in_float32(self)
        return lowering.Reduction(axes, self.combine) if has_arithmetic(x) else NO_ARITHMETIC


class Extremum(Reduction):
    def infer(self, x: Spec, *, axes: Shape) -> Spec:
        _check_not_empty(self.name, x, axes)
        return super().infer(x, axes=axes)

    def slopes(self, out: Value, x: Value, axes: Shape) -> Value:
        ties = convert((x == keep_axes(out, x.shape, axes)) | (x != x), x.dtype)
        return ties * keep_axes(1 / total(ties, axes), x.shape, axes)


class Product(Reduction):
    def slopes(self, out: Value, x: Value, axes: Shape) -> Value:
        order = (*axes, *(axis for axis in range(x.ndim) if axis not in axes))
        moved = layout.transpose(x, order)
        rows = layout.reshape(moved, (math.prod(moved.shape[: len(axes)]), *out.shape))
        others = layout.reshape(_product_of_others(rows), moved.shape)
        return layout.transpose(others, layout.inverse_permutation(order))


def _product_of_others(x: Value) -> Value:
    """For each row, the product of the other rows. It never divides, so zeros are right to any order."""
    count = x.shape[0]
    if count <= 1:
        return layout.full(x.shape, 1, x.dtype)
    if count % 2:
        x = concatenation.concat([x, layout.full((1, *x.shape[1:]), 1, x.dtype)], 0)
    half = x.shape[0] // 2
    first, second = indexing.cut(x, 0, range(half)), indexing.cut(x, 0, range(half, 2 * half))
    rest = _product_of_others(scale(first, second))
    return indexing.cut(concatenation.concat([scale(rest, second), scale(rest, first)], 0), 0, range(count))


class ArgExtremum(Primitive):
    """The first position of the extremum along one axis, or of the first NaN."""

    differentiable = False

    def __init__(self, name: str, extremum: Extremum) -> None:
        super().__init__(name)
        self.extremum = extremum

    def evaluate(self, x: Value, *, axis: int) -> Value:
        return getattr(x, self.name)(axis)

    def infer(self, x: Spec, *, axis: int) -> Spec:
        _check_not_empty(self.name, x, (axis,))
        return Spec(reduced_shape(x.shape, (axis,)), dtypes.INT64)

    batch = layout.batch_along_axis

    def expand(self, x: Value, *, axis: int) -> Value:
        best = keep_axes(self.extremum(x, axes=(axis,)), x.shape, (axis,))
        positions = layout.iota(x.shape, axis)
        return min_p(
            where((x == best) | (x != x), positions, constant(x.shape[axis], positions)), axes=(axis,)
        )


prod_p = Product("prod", multiply)
max_p = Extremum("max", arithmetic.maximum)
min_p = Extremum("min", arithmetic.minimum)
argmax_p = ArgExtremum("argmax", max_p)
argmin_p = ArgExtremum("argmin", min_p)


def total(x: Value, axes: Shape) -> Value:
    return layout.sum_p(x, axes=axes, dtype=x.dtype) if axes else x
