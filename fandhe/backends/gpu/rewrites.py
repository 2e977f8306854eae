"""Tape to tape: `simplify`, with what a GPU lacks or would run on one thread put in other primitives."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np

from fandhe.backends.gpu import windows
from fandhe.backends.gpu.dialect import Dialect
from fandhe.compiler.simplify import Simplifier, simplify
from fandhe.core import dtypes
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Spec, Value
from fandhe.core.tape import Equation, Tape, Var
from fandhe.core.trace import Params
from fandhe.primitives import convolution, indexing, layout, pooling, reduction
from fandhe.primitives.contraction import matmul_p, product_shape
from fandhe.primitives.elementwise import add, constant, convert, convert_p, where
from fandhe.primitives.scatter_extremum import scatter_extremum_p

# The most steps of a running sum, or writes of a scatter, that one thread takes in order.
_IN_ORDER = 128


def _cumsum(x: Value, *, axis: int) -> Any:
    """Sums within pieces, and then adds to each the total of those before it."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if length <= _IN_ORDER or x.dtype != dtypes.accumulator(x.dtype):
        return NotImplemented
    count = -(-length // _IN_ORDER)
    x = layout.concat([x, layout.full((*before, count * _IN_ORDER - length, *after), 0, x.dtype)], axis)
    within = reduction.cumsum_p(layout.reshape(x, (*before, count, _IN_ORDER, *after)), axis=axis + 1)
    totals = indexing.cut(indexing.cut(within, axis + 1, _IN_ORDER - 1), axis, range(count - 1))
    starts = [layout.full((*before, 1, *after), 0, x.dtype), reduction.cumsum_p(totals, axis=axis)]
    whole = add(within, layout.reshape(layout.concat(starts, axis), (*before, count, 1, *after)))
    return indexing.cut(layout.reshape(whole, x.shape), axis, range(length))


def _scatter(x: Value, part: Value, *indices: Value, add: bool, unique: bool) -> Any:
    """Of several writes to one place the last wins, so each place finds its last, and gathers that."""
    places, rest = x.shape[: len(indices)], x.shape[len(indices) :]
    count = part.size // math.prod(rest)
    if add or not _IN_ORDER < count < 2**31:
        return NotImplemented
    flat = indices[0]
    for index, size in zip(indices[1:], places[1:], strict=True):
        flat = flat * size + index
    last = scatter_extremum_p(
        layout.full((math.prod(places),), -1, np.dtype(np.int32)),
        np.arange(count, dtype=np.int32),
        layout.reshape(flat, (count,)),
        largest=True,
    )
    last = layout.reshape(convert(last, dtypes.INT64), places)
    written = indexing.gather_p(
        layout.reshape(part, (count, *rest)), where(last < 0, constant(0, last), last)
    )
    return where(layout.reshape(last < 0, places + (1,) * len(rest)), x, written)


CONVOLUTIONS = (convolution.conv_p, convolution.conv_input_p, convolution.conv_weight_p)
_RULES: dict[Primitive, Callable[..., Any]] = {
    convolution.conv_p: windows.conv,
    convolution.conv_input_p: windows.conv_input,
    convolution.conv_weight_p: windows.conv_weight,
    pooling.max_pool_p: windows.max_pool,
    reduction.cumsum_p: _cumsum,
    indexing.scatter_p: _scatter,
}


def _split_product(a: Value, b: Value, parts: int, zero_wins: bool) -> Value:
    """The sum of a batch of products, each over one part of the depth."""
    axis, depth = a.ndim - 1, a.shape[-1]
    each = depth // parts

    def factors(steps: range) -> tuple[Value, Value]:
        return indexing.cut(a, axis, steps), indexing.cut(b, axis - 1, steps)

    left, right = factors(range(parts * each))
    left = layout.move_axis(layout.reshape(left, (*a.shape[:-1], parts, each)), axis, axis - 1)
    right = layout.reshape(right, (*b.shape[:-2], parts, each, b.shape[-1]))
    total = reduction.total(matmul_p(left, right, zero_wins=zero_wins), (axis - 1,))
    rest = range(parts * each, depth)
    return add(total, matmul_p(*factors(rest), zero_wins=zero_wins)) if rest else total


class _Rewriter(Simplifier):
    def __init__(self, dialect: Dialect, generic: bool) -> None:
        super().__init__()
        self._dialect, self._generic = dialect, generic

    def process(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        rule = self._product if primitive is matmul_p else _RULES.get(primitive)
        applies = rule and 0 not in params.get("size", ()) and all(x.size for x in args)
        operands = self._unwidened(args) if primitive in CONVOLUTIONS else args
        result = rule(*operands, **params) if rule and applies else NotImplemented
        if result is not NotImplemented and primitive in CONVOLUTIONS:
            return convert(result, args[0].dtype)
        return super().process(primitive, args, params) if result is NotImplemented else result

    def _unwidened(self, args: tuple[Value, ...]) -> tuple[Value, ...]:
        """The half-precision values of one dtype that all the operands were widened from, or the operands."""
        a, b = (made[0][0] if (made := self.made_by(x, convert_p)) else x for x in args)
        is_half = a.dtype == b.dtype and dtypes.is_half(a.dtype) and args[0].dtype == dtypes.FLOAT32
        return (a, b) if is_half else args

    def _product(self, a: Value, b: Value, *, zero_wins: bool) -> Any:
        if a.dtype not in (dtypes.FLOAT32, dtypes.FLOAT64):
            return NotImplemented
        if self._generic:
            # As loops, a small one would need new kernels.
            return self.record(matmul_p, a, b, zero_wins=zero_wins)
        parts = self._dialect.depth_parts(product_shape(a, b), a.shape[-1])
        return _split_product(a, b, parts, zero_wins) if parts > 1 else NotImplemented


def _narrow_products(tape: Tape) -> Tape:
    """Gives a product the half-precision values that its operands were widened from."""
    sources: dict[Var, Var] = {}
    equations = []
    for equation in tape.equations:
        if equation.primitive is convert_p and equation.outputs[0].dtype == dtypes.FLOAT32:
            sources[equation.outputs[0]] = equation.inputs[0]
        elif equation.primitive in (layout.reshape_p, layout.transpose_p) and equation.inputs[0] in sources:
            source, (out,) = sources[equation.inputs[0]], equation.outputs
            sources[out] = Var(Spec(out.shape, source.dtype))
            equations.append(Equation(equation.primitive, (source,), (sources[out],), equation.params))
        elif equation.primitive is matmul_p:
            a, b = (sources.get(var, var) for var in equation.inputs)
            if a.dtype == b.dtype and dtypes.is_half(a.dtype):
                equation = Equation(matmul_p, (a, b), equation.outputs, equation.params)
        equations.append(equation)
    return Tape(tape.inputs, tape.constants, equations, tape.outputs).pruned(tape.outputs)


def prepare(tape: Tape, *, dialect: Dialect, generic: bool) -> Tape:
    tape = simplify(tape, cast("type[Simplifier]", partial(_Rewriter, dialect, generic)))
    return _narrow_products(tape) if dialect.half_products else tape
