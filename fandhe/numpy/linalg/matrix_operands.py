"""Checks the operands of linear algebra, and converts them to and from the dtypes that LAPACK has."""

from __future__ import annotations

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.spec import Shape, Value, describe
from fandhe.numpy.operands import inexact_dtype, value_of, working_dtype
from fandhe.primitives import layout
from fandhe.primitives.elementwise import convert


def floating(value: Value) -> tuple[Value, dtypes.DType]:
    """`value` in the dtype to compute in, and the dtype to give `result`."""
    dtype = inexact_dtype(value.dtype)
    return convert(value, working_dtype(dtype)), dtype


def result(value: Value, dtype: dtypes.DType) -> Array:
    """A result, rounded to half precision if the operand had it."""
    return Array(convert(value, dtype) if dtypes.is_half(dtype) and value.dtype.kind == "f" else value)


def check_matrices(operation: str, value: Value, *, square: bool = False) -> None:
    if value.ndim < 2:
        raise ShapeError(
            f"{operation}: {describe(value)} is not a matrix or a stack of them. Add an axis with x[None]."
        )
    if square and value.shape[-1] != value.shape[-2]:
        raise ShapeError(f"{operation}: {describe(value)} is not square. Its last two axes must be equal.")


def matrices(operation: str, x: ArrayLike, *, square: bool = False) -> tuple[Value, dtypes.DType]:
    """`floating` for an operand that must be a stack of matrices."""
    value = value_of(operation, x)
    check_matrices(operation, value, square=square)
    return floating(value)


def right_hand_side(operation: str, a: Value, b: Value) -> tuple[Value, Shape]:
    """`b` as a stack of matrices that fit `a`, and the batch shape that the two broadcast to."""
    sides = layout.reshape(b, (*b.shape, 1)) if b.ndim == 1 else b
    if b.ndim == 0 or sides.shape[-2] != a.shape[-2]:
        raise ShapeError(
            f"{operation}: {describe(a)} has {a.shape[-2]} rows, and the right-hand side {describe(b)} must "
            "too. It counts as a vector only if it has one axis; for a stack of vectors pass b[..., None]."
        )
    return sides, layout.broadcast_shapes(operation, a.shape[:-2], sides.shape[:-2])
