"""Lowers constants. Uniform, evenly spaced, diagonal and banded ones are computed from the index."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fandhe.compiler.ir import Buffer, expressions, indices
from fandhe.compiler.ir.expressions import Expr, apply, literal
from fandhe.compiler.ir.indices import Index, broadcast_index
from fandhe.compiler.tape_passes.rewriter import uniform_element
from fandhe.core import dtypes
from fandhe.core.ownership import compact
from fandhe.core.spec import Shape, Value
from fandhe.primitives.arithmetic import equal, less, not_equal
from fandhe.primitives.elementwise import where

Reader = Callable[[Index], Expr]


def _arithmetic_progression(table: Value) -> Reader | None:
    """Evenly spaced integers are index arithmetic, so a gather along them is a plain stride."""
    flat = table.reshape(-1)
    if table.dtype != dtypes.INT64:
        return None
    start, step = int(flat[0]), int(flat[1]) - int(flat[0])
    if max(abs(start), abs(step)) >= 2**31 or (np.diff(flat) != step).any():
        return None
    return lambda index: indices.combine([(indices.ravel(index, table.shape), step)], start)


def _diagonal(table: Value) -> Reader | None:
    """One number along one diagonal of a matrix, as in the basis of a Jacobian."""
    axes = [axis for axis, size in enumerate(table.shape) if size != 1]
    if len(axes) != 2 or table.dtype.kind != "f" or not 0 < np.count_nonzero(table) <= max(table.shape):
        return None
    matrix = table.squeeze()
    row, column = np.argwhere(matrix)[0]
    offset, number = int(column - row), matrix[row, column]
    if (matrix.diagonal(offset) != number).any() or np.count_nonzero(matrix) != len(matrix.diagonal(offset)):
        return None
    if np.signbit(matrix[matrix == 0]).any():
        return None
    choices = literal(number, table.dtype), literal(0, table.dtype)
    return lambda index: apply(
        where, apply(equal, indices.shift(index[axes[0]], offset), index[axes[1]]), *choices
    )


def _band(table: Value) -> Reader | None:
    """A mask that changes at one or two diagonals, such as a triangle."""
    axes = [axis for axis, size in enumerate(table.shape) if size != 1]
    if len(axes) != 2 or table.dtype != dtypes.BOOL:
        return None
    matrix = table.squeeze()
    diagonals = np.concatenate([matrix[:0:-1, 0], matrix[0]])
    changes = np.flatnonzero(np.diff(diagonals)) + 2 - len(matrix)
    if len(changes) > 2 or (matrix[1:, 1:] != matrix[:-1, :-1]).any():
        return None

    def read(index: Index) -> Expr:
        row, column = (index[axis] for axis in axes)
        before = [apply(less, column, indices.shift(row, int(offset))) for offset in changes]
        inside = before[0] if len(before) == 1 else apply(not_equal, *before)
        return apply(not_equal, inside, literal(True, dtypes.BOOL)) if diagonals[-1] else inside

    return read


def _stored(buffer: Buffer, shape: Shape) -> Reader:
    return lambda index: expressions.load(buffer, indices.ravel(index, shape))


def constant_reader(value: Value, store: Callable[[Value], Buffer]) -> Reader:
    """The expression for an element of a constant. `store` puts a table in a buffer."""
    scalar = uniform_element(value)
    if scalar is not None:
        return lambda index: literal(scalar, value.dtype)
    table = compact(value)
    computed = _arithmetic_progression(table) or _diagonal(table) or _band(table)
    varying = computed or _stored(store(table), table.shape)

    def read(index: Index) -> Expr:
        index = broadcast_index(index, table.shape)
        if all(i.op == "affine" and not i.args for i in index):
            return literal(table[tuple(i.data[1] for i in index)], table.dtype)
        return varying(index)

    return read
