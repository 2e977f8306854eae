"""Decides which values get a buffer. The rest are recomputed inside the loops that read them."""

from __future__ import annotations

import math
from collections import defaultdict

import numpy as np

from fandhe.compiler.ir.expressions import Expr
from fandhe.compiler.ir.indices import Index, fixed
from fandhe.compiler.lowering.elements import fold
from fandhe.compiler.lowering.unrolling import Unrolling
from fandhe.core.lowering import (
    Accumulation,
    Builder,
    Expression,
    IndexMap,
    Lowering,
    MatrixProduct,
    NativeCall,
    Reduction,
    Writes,
)
from fandhe.core.tape import Equation, Tape, Var
from fandhe.interpreters.schedule_reads import overwritten_by
from fandhe.primitives.elementwise import add
from fandhe.primitives.layout import transpose_p

# A value is stored once recomputing it would waste more than this many instructions for each element,
_CHEAP = 6
# or once its expression is this large or this deep. Fusion can still keep it in a register.
_LARGEST = 256
_DEEPEST = 32
# A part of an array with this many elements is worth reading where it lies.
_LONG_PART = 1 << 12

# The other lowerings need each operand in a buffer.
_READ_BY_ELEMENT = (IndexMap, Expression, Reduction, Accumulation, Writes, MatrixProduct)


def _unrolled_reduction(x: Var, reduction: Reduction) -> Expression:
    axes = reduction.axes

    def element(b: Builder, index: Index) -> Expr:
        parts = []
        for reduced in np.ndindex(*(x.shape[axis] for axis in axes)):
            kept, taken = iter(index), map(fixed, reduced)
            parts.append(b.element(x, tuple(next(taken if axis in axes else kept) for axis in range(x.ndim))))
        return fold(reduction.combine or add, parts)

    return Expression(element, copies=math.prod(x.shape[axis] for axis in axes), broadcasts=False)


def lowering_of(equation: Equation, unrolled: Unrolling) -> Lowering:
    """The primitive's lowering, or an expression in its place where unrolling leaves no loop to run."""
    lowering = equation.primitive.lower(*equation.inputs, **equation.params)
    if isinstance(lowering, Writes):
        return lowering.inline(unrolled(equation.outputs[0].shape)) or lowering
    if isinstance(lowering, Reduction):
        (x,), (out,) = equation.inputs, equation.outputs
        return _unrolled_reduction(x, lowering) if x.size <= unrolled.short * out.size else lowering
    return lowering


def inline_stencils(tape: Tape, lowerings: list[Lowering]) -> list[Lowering]:
    """The lowerings, with expressions for the shifts, pads and updates that make up a stencil.

    An update of an edge alone stays in place, unless a larger update of its result is inlined. What is
    transposed is not inlined, since each of its pieces would then be read with a stride.
    """
    result = list(lowerings)
    updated, transposed = set[Var](), set[Var]()
    for i in reversed(range(len(result))):
        equation, lowering = tape.equations[i], lowerings[i]
        is_read_transposed = not transposed.isdisjoint(equation.outputs)
        if equation.primitive is transpose_p or (isinstance(lowering, IndexMap) and is_read_transposed):
            transposed.add(equation.inputs[0])
        elif isinstance(lowering, Writes) and lowering.stencil and not is_read_transposed:
            (out,) = equation.outputs
            if not lowering.patches or out in updated or 2 * equation.inputs[1].size > out.size:
                result[i] = lowering.stencil
                updated.update(equation.inputs[:1] if lowering.patches else ())
    return result


def _is_subarray(equation: Equation, lowering: Lowering) -> bool:
    """Whether it is a large `x[i]` for a traced `i`: a view, whose start is found at run time."""
    gathers = isinstance(lowering, Expression) and lowering.gathers
    return (
        gathers and equation.outputs[0].size >= _LONG_PART and all(i.size == 1 for i in equation.inputs[1:])
    )


def _demands(tape: Tape, lowerings: list[Lowering]) -> tuple[dict[Var, float], set[Var]]:
    """How often each element of a value is read, and the values that have to be in a buffer."""
    reads: dict[Var, float] = defaultdict(float)
    whole, strided, overwritten, views = set(tape.outputs), set[Var](), set[Var](), set[Var]()
    # For a view: the value whose buffer it reads. For a buffer: the next step that changes it in place.
    under: dict[Var, Var] = {}
    edited: dict[Var, int] = {}
    # The last step that could read a value, were every expression inlined.
    last_read: dict[Var, int] = defaultdict(int, dict.fromkeys(tape.outputs, len(lowerings)))
    for equation, lowering in zip(tape.equations, lowerings, strict=True):
        if isinstance(lowering, IndexMap) or _is_subarray(equation, lowering):
            under[equation.outputs[0]] = under.get(equation.inputs[0], equation.inputs[0])
    for step, (equation, lowering) in reversed(list(enumerate(zip(tape.equations, lowerings, strict=True)))):
        inputs = equation.inputs
        latest = last_read[equation.outputs[0]] if isinstance(lowering, (IndexMap, Expression)) else step
        for var in inputs:
            last_read[var] = max(last_read[var], latest, step)
        if not isinstance(lowering, Expression):
            edited.update((under.get(var, var), step) for var in overwritten_by(equation))
        if not isinstance(lowering, _READ_BY_ELEMENT):
            (strided if isinstance(lowering, NativeCall) and lowering.strided else whole).update(inputs)
            continue
        (out,) = equation.outputs
        view = lowering if isinstance(lowering, IndexMap) else None
        gathers = isinstance(lowering, Expression) and lowering.gathers
        if view and view.reshapes and out in whole:
            whole.add(inputs[0])
        elif isinstance(lowering, MatrixProduct):
            strided.update(inputs)
        elif gathers or (view and out in strided):
            strided.add(inputs[0])
        elif isinstance(lowering, Writes) and lowering.patches:
            overwritten.add(inputs[0])
        source = under.get(inputs[0], inputs[0]) if inputs else out
        is_edited = source in edited and 4 * out.size <= source.size
        is_read_first = out.size >= _LONG_PART and latest < edited.get(source, 0)
        if (
            (gathers or (view and view.slices))
            and (inputs[0] in overwritten or is_edited)
            and not is_read_first
        ):
            # Read later, as a view would be, it would stop the write from happening in place.
            whole.add(out)
        if out in strided and _is_subarray(equation, lowering):
            views.add(out)
            whole.update(inputs[1:])
        if view:
            views.add(out)
            reads[inputs[0]] += (reads[out] + (out in whole)) * out.size / inputs[0].size
            continue
        broadcasts = isinstance(lowering, Expression) and lowering.broadcasts
        for x in inputs:
            reads[x] += out.size / x.size if broadcasts and not (gathers and x is inputs[0]) else 1
    return reads, whole | (strided - views)


def choose_stored(tape: Tape, lowerings: list[Lowering]) -> set[Var]:
    """The results of index maps and expressions that should be in a buffer."""
    reads, stored = _demands(tape, lowerings)
    costs: dict[Var, float] = {}
    depths: dict[Var, int] = {}
    for equation, lowering in zip(tape.equations, lowerings, strict=True):
        if not isinstance(lowering, (IndexMap, Expression)):
            continue
        (out,), inputs = equation.outputs, dict.fromkeys(equation.inputs)
        # A load from an array as large as the result costs memory traffic; one from a smaller array does not.
        cost, wasteful = sum(costs.get(x, float(x.size >= out.size)) for x in inputs), False
        if isinstance(lowering, Expression):
            cost = lowering.copies * (cost + lowering.cost)
            wasteful = (reads[out] - 1) * cost > _CHEAP
        depth = 1 + max(depths.get(x, 0) for x in inputs)
        if out in stored or wasteful or cost > _LARGEST or depth > _DEEPEST:
            stored.add(out)
        else:
            costs[out], depths[out] = cost, depth
    return stored
