"""Lowers the operations that need steps of their own: reductions, writes, products, checks and calls."""

from __future__ import annotations

from functools import partial

from fandhe.compiler import ir
from fandhe.compiler.ir import Buffer, Store, expressions, indices
from fandhe.compiler.ir.indices import Index, fixed, ravel
from fandhe.compiler.lowering.block import Block
from fandhe.core.lowering import (
    Accumulation,
    MatrixProduct,
    NativeCall,
    NativeComposition,
    PythonCall,
    Reduction,
    Write,
    Writes,
)
from fandhe.core.spec import Spec, spec_of
from fandhe.core.tape import Equation, Var
from fandhe.primitives import arithmetic, layout
from fandhe.primitives.elementwise import Elementwise, add


def lower_call(
    block: Block, equation: Equation, lowering: NativeCall | NativeComposition | PythonCall
) -> None:
    strided = isinstance(lowering, NativeCall) and lowering.strided
    views = [_strided(block, var) for var in equation.inputs] if strided else []
    buffers = [view.buffer for view in views] if strided else map(block.whole, equation.inputs)
    inputs = list(zip(buffers, map(spec_of, equation.inputs), strict=True))
    outputs = [(block.define(var), spec_of(var)) for var in equation.outputs]
    block.steps.append(
        ir.HostCall(equation.primitive, equation.params, lowering, inputs, outputs, equation.line, views)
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


def _strided(block: Block, var: Var) -> ir.Strided:
    """`var` as a buffer with strides. Only a view that has no constant strides is copied."""
    index = tuple(fixed(0) if size == 1 else indices.axis(i, size) for i, size in enumerate(var.shape))
    element = block.element(var, index)
    if element.op == "load":
        steps = [indices.step_along(element.args[0], i) for i in range(var.ndim)]
        strides = tuple(step for step in steps if step is not None)
        if len(strides) == var.ndim:
            offset = indices.combine([(element.args[0], 1), *zip(index, (-s for s in strides), strict=True)])
            return ir.Strided(element.data, offset, strides)
    contiguous = zip(var.shape, indices.strides(var.shape), strict=True)
    return ir.Strided(*block.place(var), tuple(0 if size == 1 else step for size, step in contiguous))


def lower_matmul(block: Block, equation: Equation, product: MatrixProduct) -> None:
    (a, b), (out,) = equation.inputs, equation.outputs
    operands = _strided(block, a), _strided(block, b)
    block.steps.append(ir.Gemm(*operands, block.define(out), out.shape, a.shape[-1], product.zero_wins))
