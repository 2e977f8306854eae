"""How sets pass through the linear and the elementwise primitives. The rest follow from their derivatives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fandhe.control.for_loop import for_values
from fandhe.core.primitive import Pointwise
from fandhe.core.spec import Value
from fandhe.core.tape import Equation
from fandhe.core.trace import Tracer
from fandhe.primitives import arithmetic, elementwise, indexing, layout, reduction, windows
from fandhe.primitives.checks import forbid_derivative_p
from fandhe.primitives.concatenation import Concat
from fandhe.primitives.contraction import matmul_p
from fandhe.primitives.cumulative import CumulativeSum
from fandhe.primitives.elementwise import Elementwise, where
from fandhe.primitives.fourier import fourier_p
from fandhe.primitives.spatial.convolution import Convolution
from fandhe.primitives.spatial.pooling import MaxPool, pool_taps
from fandhe.sparse_derivatives import index_sets
from fandhe.sparse_derivatives.dependence import Abstract, Interpreter, Sets, ids_of, is_known, joined, rule

Results = list[Abstract]

# Wherever these have a second derivative in real operands, it is zero.
_PIECEWISE_LINEAR = (
    elementwise.add,
    elementwise.negative,
    arithmetic.subtract,
    arithmetic.maximum,
    arithmetic.minimum,
    arithmetic.relu,
    arithmetic.clip,
    arithmetic.copysign,
)


@rule(Elementwise)
def _elementwise(interpreter: Interpreter, equation: Equation, *args: Abstract) -> Results:
    out, primitive = joined(args, equation.outputs[0]), equation.primitive
    is_real_abs = isinstance(primitive, arithmetic.Abs) and equation.inputs[0].dtype.kind != "c"
    if not (is_real_abs or isinstance(primitive, arithmetic.Complex) or primitive in _PIECEWISE_LINEAR):
        interpreter.interact(out, out)
    return [out]


@rule(Pointwise, forbid_derivative_p)
def _same(interpreter: Interpreter, equation: Equation, x: Abstract, *_: Abstract) -> Results:
    return [x]


@rule(elementwise.multiply, elementwise.chain)
def _product(interpreter: Interpreter, equation: Equation, a: Abstract, b: Abstract) -> Results:
    interpreter.interact(a, b)
    out = joined([a, b], equation.outputs[0])
    for factor in filter(is_known, (a, b)):
        if isinstance(factor, Tracer) or not np.all(factor):
            return [Sets(where(factor != 0, out.ids, index_sets.empty(())))]
    return [out]


@rule(arithmetic.divide)
def _quotient(interpreter: Interpreter, equation: Equation, a: Abstract, b: Abstract) -> Results:
    out = joined([a, b], equation.outputs[0])
    interpreter.interact(out, b)
    return [out]


@rule(where)
def _where(interpreter: Interpreter, equation: Equation, mask: Abstract, *args: Abstract) -> Results:
    (out,) = equation.outputs
    if not is_known(mask):
        return [joined(args, out)]
    return [Sets(layout.broadcast(where(mask, *map(ids_of, args, equation.inputs[1:])), out.shape))]


@rule(layout.Reshape, layout.Transpose, layout.Broadcast, indexing.Slice, Concat)
def _moved(interpreter: Interpreter, equation: Equation, *args: Abstract) -> Results:
    return [Sets(equation.primitive(*map(ids_of, args, equation.inputs), **equation.params))]


@rule(layout.Sum, reduction.Extremum)
def _reduced(interpreter: Interpreter, equation: Equation, x: Sets) -> Results:
    return [
        Sets(layout.reshape(index_sets.reduce(x.ids, equation.params["axes"]), equation.outputs[0].shape))
    ]


@rule(CumulativeSum)
def _running(interpreter: Interpreter, equation: Equation, x: Sets) -> Results:
    return [Sets(index_sets.accumulate(x.ids, equation.params["axis"]))]


@rule(fourier_p)
def _along_axis(interpreter: Interpreter, equation: Equation, x: Sets) -> Results:
    return [joined([Sets(index_sets.reduce(x.ids, (equation.params["axis"],)))], equation.outputs[0])]


@rule(MaxPool)
def _pooled(interpreter: Interpreter, equation: Equation, x: Sets) -> Results:
    planes, *spatial = x.ids.shape
    taps = pool_taps(tuple(spatial), **equation.params)
    by_position = layout.matrix_transpose(layout.reshape(x.ids, (planes, math.prod(spatial))))
    best = index_sets.reduce(indexing.gather_p(by_position, taps.reshape(-1, taps.shape[-1])), (1,))
    return [Sets(layout.reshape(layout.move_axis(best, 2, 0), equation.outputs[0].shape)), None]


@rule(Convolution)
def _convolution(interpreter: Interpreter, equation: Equation, *args: Abstract) -> Any:
    unfolded: Any = equation.primitive.lower(*equation.inputs, **equation.params).parallel
    return interpreter.inline(equation, unfolded, args)


def _by_constant(matrices: Value, x: Value) -> Value:
    """The sets of `matrices @ x`, in time that follows the number of entries that are not zero."""
    batch = np.broadcast_shapes(matrices.shape[:-2], x.shape[:-2])
    shape, x = (*batch, matrices.shape[-2], x.shape[-1]), layout.broadcast(x, (*batch, *x.shape[-2:]))
    *which, rows, columns = np.nonzero(np.broadcast_to(matrices != 0, (*batch, *matrices.shape[-2:])))
    targets = np.arange(math.prod(shape)).reshape(shape)[(*which, rows)]
    return index_sets.scatter(indexing.gather_p(x, *which, columns), targets, shape)


def _has_zeros(x: Abstract) -> bool:
    return is_known(x) and not isinstance(x, Tracer) and not np.all(x)


@rule(matmul_p)
def _matmul(interpreter: Interpreter, equation: Equation, a: Abstract, b: Abstract) -> Results:
    (out,), flip = equation.outputs, layout.matrix_transpose
    if _has_zeros(a):
        return [Sets(_by_constant(a, b.ids))]
    if _has_zeros(b):
        return [Sets(flip(_by_constant(flip(b), flip(a.ids))))]
    rows, columns = (out.ndim - 2,), (out.ndim - 1,)
    if interpreter.second_order and isinstance(a, Sets) and isinstance(b, Sets):
        index_sets.interact(index_sets.reduce(a.ids, rows), flip(index_sets.reduce(b.ids, columns)))
    pairs = (a, columns), (b, rows)
    return [joined([Sets(index_sets.reduce(x.ids, axes)) for x, axes in pairs if isinstance(x, Sets)], out)]


def _split_indices(equation: Equation, indices: Sequence[Abstract]) -> tuple[list[Value], tuple[int, ...]]:
    """The indices with 0 for each unknown one, and the axes of those."""
    variables, axes = equation.inputs[len(equation.inputs) - len(indices) :], equation.params.get("axes")
    known = [layout.zeros(var) if x is None else x for x, var in zip(indices, variables, strict=True)]
    return known, tuple(i if axes is None else axes[i] for i, x in enumerate(indices) if x is None)


@rule(indexing.gather_p, windows.gather_window_p)
def _gather(interpreter: Interpreter, equation: Equation, x: Sets, *indices: Abstract) -> Results:
    (known, anywhere), ids = _split_indices(equation, indices), x.ids
    if anywhere:
        ids = layout.reshape(ids, equation.params.get("shape", ids.shape))
        ids = layout.broadcast(index_sets.reduce(ids, anywhere), ids.shape)
    return [Sets(equation.primitive(ids, *known, **equation.params))]


def _add_at(equation: Equation, x: Value, part: Value, indices: Sequence[Value]) -> Value:
    """`x`, with the sets of `part` added where the equation writes."""
    write: Any = equation.primitive
    params = equation.params | {"add": False}

    def read(x: Value, *indices: Value) -> Value:
        return write.survivors(x, *indices, **params | {"add": True})

    def add_once(x: Value, part: Value, indices: Sequence[Value]) -> Value:
        return write(x, index_sets.unite(read(x, *indices), part), *indices, **params)

    places = indexing.index_shape(indices) if indices else ()
    if math.prod(places) <= 1 or params["unique"]:
        return add_once(x, part, indices)
    if 16 * part.size >= x.size:
        targets = read(np.arange(x.size, dtype=index_sets.ID).reshape(x.shape), *indices)
        return index_sets.unite(x, index_sets.scatter(part, targets, x.shape))
    # A few writes to a large array, as in the step of a loop, must not cost its whole size.
    count = math.prod(places)
    rows = layout.reshape(part, (count, *part.shape[len(places) :]))
    lists = [layout.reshape(layout.broadcast(each, places), (count,)) for each in indices]

    def step(k: Value, state: Sequence[Value]) -> list[Value]:
        return [
            add_once(state[0], indexing.gather_p(rows, k), [indexing.gather_p(each, k) for each in lists])
        ]

    return for_values(step, count, [x])[0]


@rule(indexing.update_p, indexing.scatter_p, windows.scatter_window_p)
def _write(interpreter: Interpreter, equation: Equation, *args: Abstract) -> Results:
    (x, part), (known, anywhere) = map(ids_of, args[:2], equation.inputs), _split_indices(equation, args[2:])
    if not (anywhere or equation.params["add"] or interpreter.writes_weakly):
        return [Sets(equation.primitive(x, part, *known, **equation.params))]
    if not isinstance(args[1], Sets):
        return [args[0]]
    if not anywhere:
        return [Sets(_add_at(equation, x, part, known))]
    repeating = Equation(equation.primitive, (), (), equation.params | {"unique": False})
    written = _add_at(repeating, index_sets.empty(x.shape), part, known)
    return [Sets(index_sets.unite(x, index_sets.reduce(written, anywhere)))]
