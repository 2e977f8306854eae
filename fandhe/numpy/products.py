"""Matrix products."""

from __future__ import annotations

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.spec import describe
from fandhe.numpy.operands import promoted, working_dtype
from fandhe.primitives import contraction, layout
from fandhe.primitives.elementwise import convert

__all__ = ["matmul"]


def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 @ x2`. Leading axes are batches, and broadcast. A vector acts as a row or a column.

    >>> matmul([[1.0, 2.0], [3.0, 4.0]], [1.0, 1.0])
    Array([3., 7.], dtype=float64)
    """
    a, b = promoted("matmul", x1, x2)
    if not a.shape or not b.shape:
        raise ShapeError(f"matmul: {describe(a)} @ {describe(b)} has a scalar operand. Use * instead.")
    left = a.shape if a.ndim > 1 else (1, *a.shape)
    right = b.shape if b.ndim > 1 else (*b.shape, 1)
    if left[-1] != right[-2]:
        raise ShapeError(
            f"matmul: {describe(a)} @ {describe(b)} would sum over axes of sizes {left[-1]} and {right[-2]}. "
            "They must be equal; transpose or reshape one operand."
        )
    rank, working = max(len(left), len(right)), working_dtype(a.dtype)
    out = contraction.matmul(
        layout.reshape(convert(a, working), (1,) * (rank - len(left)) + left),
        layout.reshape(convert(b, working), (1,) * (rank - len(right)) + right),
    )
    shape = (*out.shape[:-2], *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    return Array(convert(layout.reshape(out, shape), a.dtype))
