"""Matrix products over any axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import Shape, Value, describe
from fandhe.numpy.arithmetic.precision import Precision, with_precision
from fandhe.numpy.operands import as_array, normalize_axes, promoted
from fandhe.primitives import layout

__all__ = ["Precision", "batch_matmul", "dot", "dot_general"]

AxisPairs: TypeAlias = tuple[Sequence[int], Sequence[int]]


def _roles(operation: str, x: Value, summed: Sequence[int], batch: Sequence[int]) -> list[Shape]:
    """The batch axes of `x`, its free axes, and its summed axes."""
    named = normalize_axes(operation, (*batch, *summed), x.ndim)
    return [named[: len(batch)], tuple(i for i in range(x.ndim) if i not in named), named[len(batch) :]]


def _sizes(x: Value, axes: Shape) -> Shape:
    return tuple(x.shape[axis] for axis in axes)


def _matrices(x: Value, batch: Shape, rows: Shape, columns: Shape) -> Array:
    shape = (*_sizes(x, batch), math.prod(_sizes(x, rows)), math.prod(_sizes(x, columns)))
    return Array(layout.reshape(layout.transpose(x, batch + rows + columns), shape))


def _contract(operation: str, operands: Sequence[ArrayLike], numbers: Any, *options: Any) -> Array:
    try:
        (left_summed, right_summed), (left_batch, right_batch) = numbers
        left, right = (tuple(left_summed), tuple(left_batch)), (tuple(right_summed), tuple(right_batch))
    except (TypeError, ValueError):
        raise ArgumentError(
            f"{operation}: dimension_numbers must be ((lhs_contracting, rhs_contracting), (lhs_batch, "
            f"rhs_batch)), each a sequence of axes, not {numbers!r}."
        ) from None

    def product(lhs: ArrayLike, rhs: ArrayLike) -> Array:
        a, b = promoted(operation, lhs, rhs)
        a_batch, rows, a_summed = _roles(operation, a, *left)
        b_batch, columns, b_summed = _roles(operation, b, *right)
        for own, other in ((a_batch, b_batch), (a_summed, b_summed)):
            if _sizes(a, own) != _sizes(b, other):
                raise ShapeError(
                    f"{operation}: axes {own} of {describe(a)} and axes {other} of {describe(b)} "
                    "differ in size."
                )
        out = xp.matmul(_matrices(a, a_batch, rows, a_summed), _matrices(b, b_batch, b_summed, columns))
        return Array(layout.reshape(out._value, _sizes(a, a_batch + rows) + _sizes(b, columns)))

    return with_precision(operation, product, operands, *options)


def dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: tuple[AxisPairs, AxisPairs],
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """Sums of products, over the axes `((lhs_contracting, rhs_contracting), (lhs_batch, rhs_batch))`.

    The result has the batch axes, then the other axes of `lhs`, and then those of `rhs`.

    >>> dot_general([[1, 2], [3, 4]], [[1, 1], [0, 1]], (((1,), (1,)), ((0,), (0,))))
    Array([3, 4], dtype=int64)
    """
    return _contract("dot_general", (lhs, rhs), dimension_numbers, precision, preferred_element_type)


def dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    precision: Any = None,
    preferred_element_type: Any = None,
    *,
    dimension_numbers: tuple[AxisPairs, AxisPairs] | None = None,
) -> Array:
    """The product of vectors or matrices, or with `dimension_numbers`, `dot_general`."""
    a, b = as_array("dot", lhs), as_array("dot", rhs)
    if dimension_numbers is None:
        if not {a.ndim, b.ndim} <= {1, 2}:
            raise ShapeError(f"dot: {describe(a)} and {describe(b)} must be vectors or matrices.")
        dimension_numbers = ((-1,), (0,)), ((), ())
    return _contract("dot", (a, b), dimension_numbers, precision, preferred_element_type)


def batch_matmul(lhs: ArrayLike, rhs: ArrayLike, precision: Any = None) -> Array:
    """The products of two stacks of matrices, whose leading axes are the same."""
    a, b = as_array("batch_matmul", lhs), as_array("batch_matmul", rhs)
    if not a.ndim == b.ndim >= 2:
        raise ShapeError(f"batch_matmul: {describe(a)} and {describe(b)} must have one rank, of 2 or more.")
    batch = range(a.ndim - 2)
    return _contract("batch_matmul", (a, b), (((-1,), (-2,)), (batch, batch)), precision, None)
