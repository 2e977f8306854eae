"""Matrix products."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.overrides import refuse_alignment
from fandhe.core.spec import Value, describe
from fandhe.numpy.arithmetic.precision import with_precision
from fandhe.numpy.memory_order import is_permuted, with_numpy_order
from fandhe.numpy.operands import as_operand, normalize_axes, normalize_axis, promoted, working_dtype
from fandhe.numpy.ragged import reductions as ragged
from fandhe.numpy.ragged.elementwise import RAGGED, any_ragged
from fandhe.primitives import contraction, layout, reduction
from fandhe.primitives.elementwise import conj, convert, multiply

__all__ = ["matmul", "tensordot", "vecdot"]


def _operands(x1: ArrayLike, x2: ArrayLike) -> tuple[Value, Value, dtypes.DType]:
    """Their values and common dtype. Half precision beside float32 is not widened yet."""
    refuse_alignment("matmul", x1, x2)
    a, b = as_operand("matmul", x1), as_operand("matmul", x2)
    if isinstance(a, Array) and isinstance(b, Array) and type(a._value) is type(b._value) is np.ndarray:
        narrow, wide = (a, b) if dtypes.is_half(a.dtype) else (b, a)
        if dtypes.is_half(narrow.dtype) and wide.dtype == dtypes.FLOAT32:
            return a._value, b._value, dtypes.FLOAT32
    left, right = promoted("matmul", a, b)
    return left, right, left.dtype


def _widened_product(a: Value, b: Value) -> Value:
    """`a @ b` in float32. Op by op, the kernel widens large weights as it reads them."""
    if type(a) is type(b) is np.ndarray and any(narrow := contraction.half_weights(a, b)):
        a, b = (x if stays else convert(x, dtypes.FLOAT32) for x, stays in zip((a, b), narrow, strict=True))
        return contraction.matmul_p(a, b, zero_wins=False, dtype=dtypes.FLOAT32)
    return contraction.matmul(convert(a, dtypes.FLOAT32), convert(b, dtypes.FLOAT32))


def matmul(
    x1: ArrayLike, x2: ArrayLike, /, *, precision: Any = None, preferred_element_type: Any = None
) -> Array:
    """`x1 @ x2`. Leading axes are batches, and broadcast. A vector acts as a row or a column.

    As in JAX, `preferred_element_type` is the dtype to sum in and return. Any `precision` gets the highest.

    >>> matmul([[1.0, 2.0], [3.0, 4.0]], [1.0, 1.0])
    Array([3., 7.], dtype=float64)
    """
    if precision is not None or preferred_element_type is not None:
        return with_precision("matmul", matmul, (x1, x2), precision, preferred_element_type)
    if type(x1) is Array and type(x2) is Array and x1._value.dtype is x2._value.dtype:
        a, b, dtype = x1._value, x2._value, x1._value.dtype
    elif type(x1) in RAGGED or type(x2) in RAGGED:
        return ragged.matmul("matmul", x1, x2)
    else:
        a, b, dtype = _operands(x1, x2)
    if not a.shape or not b.shape:
        raise ShapeError(f"matmul: {describe(a)} @ {describe(b)} has a scalar operand. Use * instead.")
    left = a.shape if len(a.shape) > 1 else (1, *a.shape)
    right = b.shape if len(b.shape) > 1 else (*b.shape, 1)
    if left[-1] != right[-2]:
        raise ShapeError(
            f"matmul: {describe(a)} @ {describe(b)} would sum over axes of sizes {left[-1]} and {right[-2]}. "
            "They must be equal; transpose or reshape one operand."
        )
    rank, widens = max(len(left), len(right)), dtypes.is_half(a.dtype) or dtypes.is_half(b.dtype)
    out = (_widened_product if widens else contraction.matmul)(
        layout.reshape(a, (1,) * (rank - len(left)) + left),
        layout.reshape(b, (1,) * (rank - len(right)) + right),
    )
    shape = (*out.shape[:-2], *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    result = Array(convert(layout.reshape(out, shape), dtype))
    # Only the axes of a batch can be out of order.
    return with_numpy_order(result, np.matmul, x1, x2) if rank > 3 and is_permuted((x1, x2)) else result


def tensordot(
    a: ArrayLike, b: ArrayLike, axes: Any = 2, *, precision: Any = None, preferred_element_type: Any = None
) -> Array:
    """Sums of products over the last `axes` axes of `a` and the first of `b`, or over two lists of axes.

    >>> tensordot([1, 2], [[1, 0], [3, 1]], axes=1)
    Array([7, 2], dtype=int64)
    """
    if precision is not None or preferred_element_type is not None:
        return with_precision(
            "tensordot", partial(tensordot, axes=axes), (a, b), precision, preferred_element_type
        )
    a, b = promoted("tensordot", a, b)
    if not isinstance(axes, (tuple, list)) and not getattr(axes, "shape", None):
        if not 0 <= axes <= min(a.ndim, b.ndim):
            raise ShapeError(f"tensordot: {describe(a)} and {describe(b)} have no {axes} axes to sum over.")
        axes = range(a.ndim - axes, a.ndim), range(axes)
    if len(axes) != 2:
        raise ShapeError(f"tensordot: axes must be a number or a pair of lists of axes, not {axes}.")
    left, right = normalize_axes("tensordot", axes[0], a.ndim), normalize_axes("tensordot", axes[1], b.ndim)
    summed = [a.shape[axis] for axis in left]
    if summed != [b.shape[axis] for axis in right]:
        raise ShapeError(
            f"tensordot: axes {left} of {describe(a)} and axes {right} of {describe(b)} differ in size."
        )
    a = layout.transpose(a, (*(axis for axis in range(a.ndim) if axis not in left), *left))
    b = layout.transpose(b, (*right, *(axis for axis in range(b.ndim) if axis not in right)))
    rows, columns, depth = a.shape[: a.ndim - len(left)], b.shape[len(right) :], math.prod(summed)
    a, b = layout.reshape(a, (math.prod(rows), depth)), layout.reshape(b, (depth, math.prod(columns)))
    return Array(layout.reshape(matmul(Array(a), Array(b))._value, rows + columns))


def vecdot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axis: int = -1,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """The sum of `conj(x1) * x2` along `axis`. The other axes broadcast."""
    if precision is not None or preferred_element_type is not None:
        return with_precision(
            "vecdot", partial(vecdot, axis=axis), (x1, x2), precision, preferred_element_type
        )
    if any_ragged(x1, x2):
        return ragged.vecdot("vecdot", x1, x2, axis)
    a, b = promoted("vecdot", x1, x2)
    dtype = a.dtype
    u, v = (
        layout.move_axis(convert(x, working_dtype(dtype)), normalize_axis("vecdot", axis, x.ndim), x.ndim - 1)
        for x in (a, b)
    )
    if u.shape[-1] != v.shape[-1]:
        raise ShapeError(f"vecdot: {describe(a)} and {describe(b)} must have one size along axis {axis}.")
    rank = len(layout.broadcast_shapes("vecdot", u.shape, v.shape))
    return Array(convert(reduction.total(multiply(conj(u), v), (rank - 1,)), dtype))
