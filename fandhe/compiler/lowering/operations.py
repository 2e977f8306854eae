"""Lowers the operations that need steps of their own: reductions, writes, products, checks and calls."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from fandhe.compiler import ir
from fandhe.compiler.ir import Buffer, Store, expressions, indices
from fandhe.compiler.ir.indices import Index, ravel
from fandhe.compiler.lowering import views
from fandhe.compiler.lowering.block import Block
from fandhe.compiler.tape_passes.equations import emit
from fandhe.core.lowering import (
    Accumulation,
    IndexMap,
    MatrixProduct,
    NativeCall,
    NativeComposition,
    PythonCall,
    Reduction,
    Write,
    Writes,
)
from fandhe.core.spec import Shape, Spec, spec_of
from fandhe.core.tape import Equation, Var
from fandhe.primitives import arithmetic, layout
from fandhe.primitives.elementwise import Elementwise, add

# The most rows or columns of a thin product, and the elements from which it minds a copy of an operand.
_THIN = 32
_COSTLY_COPY = 1 << 12


def lower_call(
    block: Block, equation: Equation, lowering: NativeCall | NativeComposition | PythonCall
) -> None:
    outputs = [(block.define(var), spec_of(var)) for var in equation.outputs]
    operands: list[ir.Strided] = []
    if isinstance(lowering, NativeCall) and lowering.strided:
        splits = {var: views.unsplit(var.shape) for var in equation.inputs}
        if "shape" in lowering.lists:
            batch = views.batch_split(block, equation.inputs, lowering.lists["shape"])
            splits, shape = {var: views.with_batch(var, batch) for var in splits}, views.joined(batch)
            numbers = {**lowering.numbers, "rank": len(shape)}
            lowering = replace(lowering, numbers=numbers, lists={"shape": shape})
        operands = [views.strided(block, var, splits[var]) for var in equation.inputs]
        specs = (Spec(views.joined(splits[var]), var.dtype) for var in equation.inputs)
        inputs = [(view.buffer, spec) for view, spec in zip(operands, specs, strict=True)]
    else:
        inputs = [(block.whole(var), spec_of(var)) for var in equation.inputs]
    block.steps.append(
        ir.HostCall(equation.primitive, equation.params, lowering, inputs, outputs, equation.line, operands)
    )


def _fold(block: Block, target: Buffer, x: Var, kept: list[int], combine: Elementwise) -> None:
    def store(index: Index) -> Store:
        position = ravel([index[axis] for axis in kept], tuple(x.shape[axis] for axis in kept))
        return Store(target, position, block.element(x, index), combine)

    block.nest(x.shape, store)


def lower_reduction(block: Block, equation: Equation, reduction: Reduction) -> None:
    (x,), (out,), axes = equation.inputs, equation.outputs, reduction.axes
    order = tuple(range(out.ndim))
    short = sum(axis not in axes for axis in block.unrolled(x.shape))
    rows = next((axis for axis, size in enumerate(x.shape) if size != 1), None)
    if rows in axes and 0 < short < out.ndim:
        # Every row adds to the whole result, so its long axis goes last, where vectors can run along it.
        order = order[-short:] + order[:-short]
        turned = Var(Spec(tuple(out.shape[axis] for axis in order), out.dtype))
        back = Equation(layout.transpose_p, (turned,), (out,), {"axes": layout.inverse_permutation(order)})
        block.element.formulas[out] = back, layout.transpose_p.lower(turned, **back.params)
        out = turned
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    _fold(block, block.define(out), x, [kept[axis] for axis in order], reduction.combine or add)


def lower_check(block: Block, equation: Equation) -> None:
    (x,) = equation.inputs
    smallest, largest = Buffer(1, x.dtype), Buffer(1, x.dtype)
    _fold(block, smallest, x, [], arithmetic.minimum)
    _fold(block, largest, x, [], arithmetic.maximum)
    block.steps.append(ir.Check(smallest, largest, equation.params, equation.line))


def lower_writes(block: Block, equation: Equation, writes: Writes) -> None:
    (out,), b = equation.outputs, block.element
    target = block.define(out, block.copy(equation.inputs[0], patched=True) if writes.patches else None)

    def store(loop: Write, index: Index) -> Store:
        return Store(target, ravel(loop.place(b, index), out.shape), loop.value(b, index), loop.combine)

    for loop in writes.loops:
        block.nest(loop.shape, partial(store, loop), patch=writes.patches, ordered=loop.ordered)


def lower_accumulation(block: Block, equation: Equation, accumulation: Accumulation) -> None:
    (x,), axis = equation.inputs, accumulation.axis
    target = block.define(equation.outputs[0], block.copy(x, patched=True))

    def store(index: Index) -> Store:
        before = ravel(index, x.shape)
        after = indices.shift(before, indices.strides(x.shape)[axis])
        return Store(target, after, expressions.load(target, before), accumulation.combine)

    shape = (*x.shape[:axis], x.shape[axis] - 1, *x.shape[axis + 1 :])
    block.nest(shape, store, patch=True, ordered=range(axis, axis + 1))


def _fold_batch(gemm: ir.Gemm) -> None:
    """Matrices that share `b` and continue the rows of `a` become one, so that `b` is read once."""
    while len(gemm.shape) > 2 and gemm.shape[-3] > 1 and not gemm.b.strides[-3]:
        (*batch, count, m, n), (*outer, step, row, column) = gemm.shape, gemm.a.strides
        if m > 1 and step != m * row:
            return
        gemm.shape = (*batch, count * m, n)
        gemm.a = gemm.a._replace(strides=(*outer, row if m > 1 else step, column))
        gemm.b = gemm.b._replace(strides=gemm.b.strides[:-3] + gemm.b.strides[-2:])


def _lower_by_heads(block: Block, a: Var, b: Var, out: Var, heads: Shape, zero_wins: bool) -> None:
    """Splits the columns into axes of the sizes `heads`, and makes a batch of all but the last."""
    (*outer, n), (m, depth) = heads, a.shape
    left, right = views.strided(block, a, views.unsplit(a.shape)), views.strided(block, b, [(depth,), heads])
    row, *steps, column = right.strides
    left = left._replace(strides=(*(0 for _ in outer), *left.strides))
    right = right._replace(strides=(*steps, row, column))
    result, back = Var(Spec((math.prod(outer), m, n), out.dtype)), list[Equation]()
    block.steps.append(ir.Gemm(left, right, block.define(result), (*outer, m, n), depth, zero_wins))
    turned = emit(back, layout.transpose_p, result, axes=(1, 0, 2))
    back.append(Equation(layout.reshape_p, (turned,), (out,), {"shape": out.shape}))
    for each in back:
        formula = each.primitive.lower(*each.inputs, **each.params)
        assert isinstance(formula, IndexMap)
        block.element.formulas[each.outputs[0]] = each, formula


def lower_matmul(block: Block, equation: Equation, product: MatrixProduct) -> None:
    """A copy of an operand would cost more than a thin product does, so axes are split to avoid one."""
    (a, b), (out,) = equation.inputs, equation.outputs
    is_thin = min(out.shape[-2:]) <= _THIN and max(a.size, b.size) >= _COSTLY_COPY
    if is_thin and out.ndim == 2 and out.shape[0] <= _THIN:
        depth, heads = views.seams(block, b)
        if len(depth) == 1 < len(heads) and heads[-1] >= _THIN:
            _lower_by_heads(block, a, b, out, heads, product.zero_wins)
            return
    batch = views.batch_split(block, (a, b), out.shape[:-2]) if is_thin else views.unsplit(out.shape[:-2])
    left, right = (views.strided(block, x, views.with_batch(x, batch)) for x in (a, b))
    shape = (*views.joined(batch), *out.shape[-2:])
    gemm = ir.Gemm(left, right, block.define(out), shape, a.shape[-1], product.zero_wins)
    if is_thin:
        _fold_batch(gemm)
    block.steps.append(gemm)
