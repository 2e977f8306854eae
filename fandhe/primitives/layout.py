"""Reshape, transpose and broadcast; and sum, since it and broadcast are each other's adjoints."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.dtypes import DType
from fandhe.core.errors import ShapeError
from fandhe.core.lowering import NO_ARITHMETIC, IndexMap, Lowering, Reduction, always, has_arithmetic
from fandhe.core.primitive import Flags, Linear, Primitive
from fandhe.core.spec import Shape, Shaped, Spec, Value, describe
from fandhe.primitives.casts import convert, derivative_dtype


def batch_along_axis(self: Primitive, batched: Flags, x: Value, *, axis: int, **params: Any) -> Value:
    """The batching rule of a primitive that works along one `axis` of its one operand."""
    return self(x, axis=axis + 1, **params)


class Reshape(Linear):
    moves = True

    def evaluate(self, x: Value, *, shape: Shape) -> Value:
        return x.reshape(shape)

    def infer(self, x: Spec, *, shape: Shape) -> Spec:
        if math.prod(shape) != x.size:
            raise ShapeError(
                f"reshape: {describe(x)} has {x.size} elements and cannot take shape {shape}. "
                "The sizes must multiply to the same number; -1 stands for the rest."
            )
        return Spec(shape, x.dtype)

    def adjoint(self, cotangent: Value, x: Spec, *, shape: Shape) -> Value:
        return reshape(cotangent, x.shape)

    def batch(self, batched: Flags, x: Value, *, shape: Shape) -> Value:
        return reshape(x, (x.shape[0], *shape))

    def lower(self, x: Spec, *, shape: Shape) -> Lowering:
        return IndexMap(lambda b, index: b.reshape(index, shape, x.shape), reshapes=True)


class Transpose(Linear):
    moves = True

    def evaluate(self, x: Value, *, axes: Shape) -> Value:
        return x.transpose(axes)

    def infer(self, x: Spec, *, axes: Shape) -> Spec:
        return Spec(tuple(x.shape[axis] for axis in axes), x.dtype)

    def adjoint(self, cotangent: Value, x: Spec, *, axes: Shape) -> Value:
        return transpose(cotangent, inverse_permutation(axes))

    def batch(self, batched: Flags, x: Value, *, axes: Shape) -> Value:
        return transpose(x, (0, *(axis + 1 for axis in axes)))

    def lower(self, x: Shaped, *, axes: Shape) -> IndexMap:
        return IndexMap(lambda b, index: tuple(index[axis] for axis in inverse_permutation(axes)))


class Broadcast(Linear):
    moves = True

    def evaluate(self, x: Value, *, shape: Shape) -> Value:
        # Every gradient of a sum starts here, and these two ways are several times quicker than NumPy's.
        if not x.shape:
            return np.ndarray(shape, x.dtype, x.tobytes(), 0, (0,) * len(shape))
        if x.shape == (*shape[:-1], 1) and len(shape) and x.dtype.kind == "f" and x.flags.c_contiguous:
            view = np.ndarray(shape, x.dtype, x, 0, (*x.strides[:-1], 0))
            view.setflags(write=False)
            return view
        return np.broadcast_to(x, shape)

    def infer(self, x: Spec, *, shape: Shape) -> Spec:
        pairs = zip(reversed(x.shape), reversed(shape), strict=False)
        if x.ndim > len(shape) or any(old not in (1, new) for old, new in pairs):
            raise ShapeError(
                f"broadcast_to: {describe(x)} cannot be broadcast to shape {shape}. "
                "Counting from the last axis, each size must be the same, or 1."
            )
        return Spec(shape, x.dtype)

    def adjoint(self, cotangent: Value, x: Spec, *, shape: Shape) -> Value:
        return sum_to(cotangent, x.shape)

    def batch(self, batched: Flags, x: Value, *, shape: Shape) -> Value:
        # Bound even if the shape stays, so that the result is read-only and cannot be updated in place.
        return self(pad_batched_rank(x, len(shape)), shape=(x.shape[0], *shape))

    lower = always(IndexMap(lambda b, index: index))


class Sum(Linear):
    """Drops the sorted `axes`. Floating-point sums are taken in double precision, and rounded to `dtype`."""

    widens = True

    def evaluate(self, x: Value, *, axes: Shape, dtype: DType) -> Value:
        out = np.add.reduce(x, axes, dtypes.accumulator(dtype))
        return out if out.dtype == dtype else out.astype(dtype)

    def infer(self, x: Spec, *, axes: Shape, dtype: DType) -> Spec:
        return Spec(reduced_shape(x.shape, axes), dtype)

    def jvp(self, tangents: Sequence[Value], out: Value, x: Value, **params: Any) -> Value:
        return self(tangents[0], axes=params["axes"], dtype=derivative_dtype(params["dtype"]))

    def adjoint(self, cotangent: Value, x: Spec, *, axes: Shape, dtype: DType) -> Value:
        cotangent = convert(cotangent, x.dtype)
        if cotangent.shape:
            cotangent = keep_axes(cotangent, x.shape, axes)
        return broadcast(cotangent, x.shape)

    def batch(self, batched: Flags, x: Value, *, axes: Shape, dtype: DType) -> Value:
        return self(x, axes=tuple(axis + 1 for axis in axes), dtype=dtype)

    def lower(self, x: Spec, *, axes: Shape, dtype: DType) -> Lowering:
        if x.dtype == dtype == dtypes.accumulator(dtype):
            return Reduction(axes) if has_arithmetic(x) else NO_ARITHMETIC
        return Reduction(axes, widened=self._widened)

    def _widened(self, x: Value, *, axes: Shape, dtype: DType) -> Value:
        wide = convert(x, dtypes.accumulator(dtype))
        return convert(self(wide, axes=axes, dtype=wide.dtype) if axes else wide, dtype)


reshape_p = Reshape("reshape")
transpose_p = Transpose("transpose")
broadcast_p = Broadcast("broadcast")
sum_p = Sum("sum")


def reshape(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else reshape_p(x, shape=shape)


def transpose(x: Value, axes: Shape) -> Value:
    return x if axes == tuple(range(len(axes))) else transpose_p(x, axes=axes)


def broadcast(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else broadcast_p(x, shape=shape)


def inverse_permutation(axes: Shape) -> Shape:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def move_axis(x: Value, source: int, destination: int) -> Value:
    axes = [axis for axis in range(x.ndim) if axis != source]
    axes.insert(destination, source)
    return transpose(x, tuple(axes))


def matrix_transpose(x: Value) -> Value:
    return transpose_p(x, axes=(1, 0) if (rank := x.ndim) == 2 else (*range(rank - 2), rank - 1, rank - 2))


def full(shape: Shape, fill: complex, dtype: DType) -> Value:
    """A constant that takes no memory."""
    return broadcast(np.array(fill, dtype), shape)


def zeros(like: Value) -> Value:
    return full(like.shape, 0, like.dtype)


def or_zeros(tangent: Value | None, like: Value) -> Value:
    return zeros(like) if tangent is None else tangent


def iota(shape: Shape, axis: int) -> Value:
    """The positions along one axis of `shape`, with size 1 along the others."""
    sizes = [size if i == axis else 1 for i, size in enumerate(shape)]
    return np.arange(shape[axis], dtype=np.int64).reshape(sizes)


def reduced_shape(shape: Shape, axes: Shape) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def keep_axes(out: Value, shape: Shape, axes: Shape) -> Value:
    """A reduction of an array of `shape`, with the reduced axes put back at size 1."""
    return reshape(out, tuple([1 if axis in axes else size for axis, size in enumerate(shape)]))


def sum_to(x: Value, shape: Shape) -> Value:
    """The adjoint of broadcasting from `shape`."""
    if x.shape == shape:
        return x
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != x.shape[axis])
    return reshape(sum_p(x, axes=axes, dtype=x.dtype) if axes else x, shape)


def broadcast_shapes(operation: str, *shapes: Shape) -> Shape:
    found: Shape = ()
    for shape in shapes:
        if shape and shape != found:
            if found:
                break
            found = shape
    else:
        return found
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeError(
            f"{operation}: shapes {' and '.join(map(str, shapes))} cannot be broadcast together. Counting "
            "from the last axis, sizes must be equal or 1; x[:, None] adds an axis."
        ) from None


def pad_batched_rank(x: Value, rank: int) -> Value:
    """A batched value, with axes of size 1 after the batch axis until each example has `rank`."""
    return reshape(x, (x.shape[0], *(1,) * (rank + 1 - x.ndim), *x.shape[1:]))


def batch_size(batched: Flags, xs: Sequence[Value]) -> int:
    size: int = xs[batched.index(True)].shape[0]
    return size


def batch_all(batched: Flags, xs: Sequence[Value]) -> list[Value]:
    """The operands of a batching rule, with a batch axis given to those that lack one."""
    size = batch_size(batched, xs)
    return [x if flag else broadcast(x, (size, *x.shape)) for x, flag in zip(xs, batched, strict=True)]
