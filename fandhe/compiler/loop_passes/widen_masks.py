"""Keeps boolean arrays as floats where a long loop body reads or writes them.

A C compiler takes as many steps at once as a vector holds of the loop's narrowest type. So one array of bytes
among doubles makes eight copies of the body, which are slow to compile and spill their registers.
"""

from __future__ import annotations

import dataclasses

from fandhe.compiler import ir
from fandhe.compiler.ir import expressions, indices
from fandhe.compiler.ir.expressions import Expr, code_size
from fandhe.core.dtypes import BOOL, FLOAT32, FLOAT64, DType
from fandhe.primitives.arithmetic import not_equal

# The code in a body that is worth wider elements: for an array that stays in cache, and for any.
_LONG_BODY, _VERY_LONG_BODY = 60, 300
_IN_CACHE = 1 << 16
# The code for an access whose elements are moved one at a time.
_SCATTERED = 150


def _wanted(nest: ir.Nest) -> dict[ir.Buffer, DType]:
    """The boolean arrays that the nest would like wider, and how wide."""
    masks = [buffer for buffer, index in nest.accesses() if buffer.dtype == BOOL and index.axes]
    if not masks:
        return {}
    code = sum(code_size(expr.cost) for expr in nest.expressions)
    steps = [indices.usual_step(index, len(nest.extents) - 1) for _, index in nest.accesses()]
    code += _SCATTERED * sum(step is None or abs(step) > 4 for step in steps)
    dtype = FLOAT64 if any(buffer.dtype == FLOAT64 for buffer, _ in nest.accesses()) else FLOAT32
    return {b: dtype for b in masks if code >= (_LONG_BODY if b.size <= _IN_CACHE else _VERY_LONG_BODY)}


def _fixed(step: ir.Step) -> list[ir.Buffer]:
    """The buffers that the step needs as they are."""
    if isinstance(step, ir.Nest):
        aliases = [buffer.root for buffer, _ in step.accesses() if buffer.home]
        return aliases + [store.buffer for store in step.stores if store.combine]
    if isinstance(step, (ir.For, ir.While)):
        return [buffer.root for buffer in step.carries]
    return [] if step.blocks else [buffer.root for buffer in (*step.reads(), *step.writes())]


def _rewritten(nest: ir.Nest, wide: dict[ir.Buffer, ir.Buffer]) -> ir.Nest:
    new: dict[Expr, Expr] = {}
    for expr in nest.expressions:
        args = tuple(map(new.__getitem__, expr.args))
        if expr.op == "load" and expr.data in wide:
            number = expressions.load(wide[expr.data], args[0])
            new[expr] = expressions.apply(not_equal, number, expressions.literal(0, number.dtype))
        else:
            new[expr] = expressions.make(expr.op, expr.dtype, args, expr.data, expr.bounds)
    stores = []
    for store in nest.stores:
        buffer = wide.get(store.buffer, store.buffer)
        value = expressions.convert(new[store.value], buffer.dtype)
        stores.append(ir.Store(buffer, new[store.index], value, store.combine, store.kept))
    return dataclasses.replace(nest, stores=stores)


def widen_masks(program: ir.Program) -> ir.Program:
    """The program, changed in place. Only temporaries and constants that nests alone use can change."""
    wanted: dict[ir.Buffer, DType] = {}
    for step in program.all_steps():
        wanted |= _wanted(step) if isinstance(step, ir.Nest) else {}
    if not wanted:
        return program
    fixed = {buffer for step in program.all_steps() for buffer in _fixed(step)}
    wide = {
        buffer: dataclasses.replace(buffer, dtype=dtype)
        for buffer, dtype in wanted.items()
        if buffer.role in ("temporary", "constant") and buffer.root not in fixed
    }
    program.constants = {
        wide.get(buffer, buffer): value.astype(wide[buffer].dtype) if buffer in wide else value
        for buffer, value in program.constants.items()
    }
    for block in program.all_blocks():
        for i, step in enumerate(block):
            if isinstance(step, ir.Nest) and any(buffer in wide for buffer, _ in step.accesses()):
                block[i] = _rewritten(step, wide)
    return program
