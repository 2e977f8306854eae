"""Puts matrix products in the form that BLAS takes: one stride for the batch, and dense rows or columns."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from fandhe.compiler import ir
from fandhe.compiler.ir import indices
from fandhe.compiler.ir.expressions import load
from fandhe.compiler.ir.indices import Index
from fandhe.compiler.lowering.nests import build_nest
from fandhe.core.dtypes import DType
from fandhe.core.spec import Shape


class MatrixLayout(NamedTuple):
    """Where a batch of matrices lies in its buffer, in elements. `row` or `column` is 1, none negative."""

    offset: int
    batch: int
    row: int
    column: int


class GemmLayout(NamedTuple):
    """`batches` products of `m` by `k` and `k` by `n` matrices of `dtype`. The result is contiguous."""

    batches: int
    m: int
    n: int
    k: int
    a: MatrixLayout
    b: MatrixLayout
    dtype: DType
    # The same, but float32 for half precision.
    result: DType


def _shapes(gemm: ir.Gemm) -> tuple[Shape, Shape]:
    return (*gemm.shape[:-1], gemm.depth), (*gemm.shape[:-2], gemm.depth, gemm.shape[-1])


def _matrix(operand: ir.Strided, shape: Shape) -> MatrixLayout | None:
    """None if the operand is not in that form, or if only the running program knows where it starts."""
    batch = [(size, step) for size, step in zip(shape[:-2], operand.strides, strict=False) if size > 1]
    seamless = all(outer == size * inner for (_, outer), (size, inner) in itertools.pairwise(batch))
    if operand.offset.op != "affine" or operand.offset.args or not seamless or min(operand.strides) < 0:
        return None
    start, step = operand.offset.data[1], batch[-1][1] if batch else 0
    (rows, columns), (row, column) = shape[-2:], operand.strides[-2:]
    if (column == 1 or columns == 1) and (row >= columns or rows == 1):
        return MatrixLayout(start, step, max(row, columns), 1)
    if (row == 1 or rows == 1) and column >= rows:
        return MatrixLayout(start, step, 1, column)
    return None


def describe(gemm: ir.Gemm) -> GemmLayout:
    a, b = map(_matrix, (gemm.a, gemm.b), _shapes(gemm))
    assert a is not None and b is not None, "pack_operands has not run"
    *batch, m, n = gemm.shape
    return GemmLayout(math.prod(batch), m, n, gemm.depth, a, b, gemm.a.buffer.dtype, gemm.c.dtype)


def _packed(operand: ir.Strided, shape: Shape, steps: list[ir.Step]) -> ir.Strided:
    if _matrix(operand, shape) is not None:
        return operand
    if not any(operand.strides[:-2]):
        shape = (1,) * (len(shape) - 2) + shape[-2:]
    if abs(operand.strides[-2]) == 1 < abs(operand.strides[-1]) and min(shape[-2:]) > 1:
        # BLAS takes columns as readily as rows, and a copy that transposed would not coalesce.
        return _turned(_copied(_turned(operand), (*shape[:-2], shape[-1], shape[-2]), steps))
    return _copied(operand, shape, steps)


def _turned(x: ir.Strided) -> ir.Strided:
    return x._replace(strides=(*x.strides[:-2], x.strides[-1], x.strides[-2]))


def _copied(operand: ir.Strided, shape: Shape, steps: list[ir.Step]) -> ir.Strided:
    buffer = ir.Buffer(math.prod(shape), operand.buffer.dtype)

    def store(index: Index) -> ir.Store:
        position = indices.combine([(operand.offset, 1), *zip(index, operand.strides, strict=True)])
        return ir.Store(buffer, indices.ravel(index, shape), load(operand.buffer, position))

    steps.append(build_nest(shape, range(len(shape), len(shape)), store))
    strides = (step if size > 1 else 0 for size, step in zip(shape, indices.strides(shape), strict=True))
    return ir.Strided(buffer, indices.fixed(0), tuple(strides))


def pack_operands(program: ir.Program) -> ir.Program:
    """The program, changed in place, with a contiguous copy of each operand that BLAS could not take."""
    for block in program.all_blocks():
        steps: list[ir.Step] = []
        for step in block:
            if isinstance(step, ir.Gemm):
                left, right = _shapes(step)
                step.a, step.b = _packed(step.a, left, steps), _packed(step.b, right, steps)
            steps.append(step)
        block[:] = steps
    return program
