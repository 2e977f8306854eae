"""Reductions and running sums. `axes` is sorted, and the reduced axes are dropped."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.dtypes import DType
from fandhe.core.errors import ShapeError
from fandhe.core.primitive import Flags, Linear, Primitive
from fandhe.core.spec import Shape, Spec, Value, describe
from fandhe.primitives import arithmetic, indexing, layout
from fandhe.primitives.elementwise import Elementwise, add, conj, constant, convert, multiply, scale, where


def reduced_shape(shape: Shape, axes: Shape) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def keep_axes(out: Value, shape: Shape, axes: Shape) -> Value:
    """A reduction of an array of `shape`, with the reduced axes put back at size 1."""
    return layout.reshape(out, tuple([1 if axis in axes else size for axis, size in enumerate(shape)]))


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


class Sum(Linear):
    """Floating-point sums are taken in double precision, and then rounded to `dtype`."""

    combine = add
    batch = Reduction.batch

    def evaluate(self, x: Value, *, axes: Shape, dtype: DType) -> Value:
        out = np.add.reduce(x, axes, dtypes.accumulator(dtype))
        return out if out.dtype == dtype else out.astype(dtype)

    def infer(self, x: Spec, *, axes: Shape, dtype: DType) -> Spec:
        return Spec(reduced_shape(x.shape, axes), dtype)

    def adjoint(self, cotangent: Value, x: Spec, *, axes: Shape, dtype: DType) -> Value:
        cotangent = convert(cotangent, x.dtype)
        if cotangent.shape:
            cotangent = keep_axes(cotangent, x.shape, axes)
        return layout.broadcast(cotangent, x.shape)

    def expand(self, x: Value, *, axes: Shape, dtype: DType) -> Any:
        wide = dtypes.accumulator(dtype)
        if x.dtype == dtype == wide:
            return NotImplemented
        return convert(total(convert(x, wide), axes), dtype)


class Extremum(Reduction):
    def infer(self, x: Spec, *, axes: Shape) -> Spec:
        _check_not_empty(self.name, x, axes)
        return super().infer(x, axes=axes)

    def slopes(self, out: Value, x: Value, axes: Shape) -> Value:
        ties = convert((x == keep_axes(out, x.shape, axes)) | (x != x), x.dtype)
        return ties / keep_axes(total(ties, axes), x.shape, axes)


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
        x = layout.concat([x, layout.full((1, *x.shape[1:]), 1, x.dtype)], 0)
    half = x.shape[0] // 2
    first, second = indexing.cut(x, 0, range(half)), indexing.cut(x, 0, range(half, 2 * half))
    rest = _product_of_others(scale(first, second))
    return indexing.cut(layout.concat([scale(rest, second), scale(rest, first)], 0), 0, range(count))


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

    def batch(self, batched: Flags, x: Value, *, axis: int) -> Value:
        return self(x, axis=axis + 1)

    def expand(self, x: Value, *, axis: int) -> Value:
        best = keep_axes(self.extremum(x, axes=(axis,)), x.shape, (axis,))
        positions = layout.iota(x.shape, axis)
        return min_p(
            where((x == best) | (x != x), positions, constant(x.shape[axis], positions)), axes=(axis,)
        )


class CumulativeSum(Linear):
    def evaluate(self, x: Value, *, axis: int) -> Value:
        return np.cumsum(x, axis, dtypes.accumulator(x.dtype)).astype(x.dtype, copy=False)

    def infer(self, x: Spec, *, axis: int) -> Spec:
        return Spec(x.shape, x.dtype)

    def adjoint(self, cotangent: Value, x: Spec, *, axis: int) -> Value:
        backwards = range(x.shape[axis])[::-1]
        return indexing.cut(self(indexing.cut(cotangent, axis, backwards), axis=axis), axis, backwards)

    def batch(self, batched: Flags, x: Value, *, axis: int) -> Value:
        return self(x, axis=axis + 1)

    def expand(self, x: Value, *, axis: int) -> Any:
        wide = dtypes.accumulator(x.dtype)
        return NotImplemented if x.dtype == wide else convert(self(convert(x, wide), axis=axis), x.dtype)


sum_p = Sum("sum")
prod_p = Product("prod", multiply)
max_p = Extremum("max", arithmetic.maximum)
min_p = Extremum("min", arithmetic.minimum)
argmax_p = ArgExtremum("argmax", max_p)
argmin_p = ArgExtremum("argmin", min_p)
cumsum_p = CumulativeSum("cumsum")


def total(x: Value, axes: Shape) -> Value:
    return sum_p(x, axes=axes, dtype=x.dtype) if axes else x
