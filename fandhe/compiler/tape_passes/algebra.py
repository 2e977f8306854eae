"""Algebraic peephole rewrites, which `simplify` applies. None changes a result by more than rounding."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fandhe.compiler.tape_passes.rewriter import Rewriter
from fandhe.core.dtypes import DType
from fandhe.core.ownership import compact
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Shape, Value
from fandhe.core.trace import Params, Tracer
from fandhe.primitives import (
    arithmetic,
    concatenation,
    contraction,
    elementwise,
    indexing,
    layout,
    reduction,
    transcendental,
)
from fandhe.primitives.elementwise import Elementwise, chain, constant, convert, convert_p, multiply, where

_LARGEST_POWER = 16
_MOST_PIECES = 16
# A matrix product becomes a loop, which can fuse with its neighbours, if it sums at most this many terms,
_SHALLOW = 4
# or if each matrix takes at most this many multiplications: a product with a vector, and any other.
_SMALL_WITH_VECTOR = 1 << 14
_SMALL = 1 << 8
# A batch of matrices with these sides and elements, such as the heads of a key-value cache, is not small.
_WIDE, _LARGE_IN_BATCH = 32, 1 << 13


def _unbroadcast(trace: Rewriter, x: Value) -> Value:
    if not isinstance(x, Tracer):
        scalar = trace.scalar(x)
        return compact(x) if scalar is None else scalar if x.shape else x
    made = trace.made_by(x, layout.broadcast_p)
    return x if made is None else made[0][0]


def _elementwise(trace: Rewriter, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
    """Computes before broadcasting."""
    narrow = [_unbroadcast(trace, x) for x in args]
    if any(x.shape != y.shape for x, y in zip(args, narrow, strict=True)):
        return layout.broadcast(primitive(*narrow, **params), primitive.infer(*args, **params).shape)
    return NotImplemented


def _multiply(trace: Rewriter, x: Value, y: Value) -> Any:
    for factor, other in ((x, y), (y, x)):
        if other.dtype.kind != "c" and not factor.shape and trace.scalar(factor) == 1:
            return other
    return NotImplemented


def _chain(trace: Rewriter, x: Value, y: Value) -> Any:
    for factor, other in ((x, y), (y, x)):
        if not isinstance(factor, Tracer):
            if not factor.any():
                return layout.zeros(chain.infer(x, y))
            if factor.all() and np.isfinite(factor).all():
                return multiply(other, factor)
    return NotImplemented


def _integer_power(x: Value, exponent: int) -> Value:
    if exponent <= 1:
        return x
    even = arithmetic.square(_integer_power(x, exponent // 2))
    return multiply(even, x) if exponent % 2 else even


def _power(trace: Rewriter, x: Value, y: Value) -> Any:
    exponent = None if y.shape or x.dtype.kind == "c" else trace.scalar(y)
    if exponent is None or not abs(float(exponent)) <= _LARGEST_POWER or 2 * float(exponent) % 1:
        return NotImplemented
    if exponent == 0:
        return layout.full(x.shape, 1, x.dtype)
    if exponent == 0.5:
        return arithmetic.sqrt(x)
    if exponent < 0 and x.dtype.kind != "f":
        return NotImplemented
    count = abs(float(exponent))
    if count % 1:
        # Unlike sqrt, pow takes -0 to 0, and -inf to inf.
        x, count = where(x == -math.inf, constant(math.inf, x), arithmetic.sqrt(x) + 0), 2 * count
    return _integer_power(1 / x if exponent < 0 else x, int(count))


def _where(trace: Rewriter, condition: Value, x: Value, y: Value) -> Any:
    choice = trace.scalar(condition)
    if choice is None:
        return NotImplemented
    return layout.broadcast(x if choice else y, where.infer(condition, x, y).shape)


def _convert(trace: Rewriter, x: Value, *, dtype: DType) -> Any:
    made = trace.made_by(x, convert_p)
    if made is not None:
        (source,) = made[0]
        if source.dtype.kind == x.dtype.kind == "f" and source.dtype.itemsize < x.dtype.itemsize:
            return convert(source, dtype)
    return NotImplemented


def _complex(trace: Rewriter, x: Value, y: Value) -> Any:
    real, imag = trace.made_by(x, convert_p), trace.made_by(y, arithmetic.imag)
    return imag[0][0] if real and imag and real[0][0] is imag[0][0] else NotImplemented


def _reshape(trace: Rewriter, x: Value, *, shape: Shape) -> Any:
    made = trace.made_by(x, layout.reshape_p)
    return NotImplemented if made is None else layout.reshape(made[0][0], shape)


def _broadcast(trace: Rewriter, x: Value, *, shape: Shape) -> Any:
    if x.size == math.prod(shape):
        return layout.reshape(x, shape)
    made = trace.made_by(x, layout.broadcast_p)
    return NotImplemented if made is None else layout.broadcast(made[0][0], shape)


def _transpose(trace: Rewriter, x: Value, *, axes: Shape) -> Any:
    moved = [axis for axis in axes if x.shape[axis] != 1]
    if moved == sorted(moved):
        return layout.reshape(x, tuple(x.shape[axis] for axis in axes))
    made = trace.made_by(x, layout.transpose_p)
    return (
        NotImplemented
        if made is None
        else layout.transpose(made[0][0], tuple(made[1]["axes"][i] for i in axes))
    )


def _slice(trace: Rewriter, x: Value, *, window: indexing.Window) -> Any:
    """A slice that lies within one piece of a concatenation is a slice of that piece."""
    if math.prod(shape := indexing.window_shape(window)) == x.size and all(
        isinstance(entry, int) or entry.step == 1 for entry in window
    ):
        return layout.reshape(x, shape)
    made = trace.made_by(x, concatenation.concat_p)
    if made is None:
        return NotImplemented
    axis, start = made[1]["axis"], 0
    entry = window[axis]
    first, last = (entry, entry) if isinstance(entry, int) else (entry[0], entry[-1])
    for piece in made[0]:
        if start <= min(first, last) and max(first, last) < start + piece.shape[axis]:
            inner = (
                entry - start
                if isinstance(entry, int)
                else range(first - start, entry.stop - start, entry.step)
            )
            return indexing.slice_p(piece, window=(*window[:axis], inner, *window[axis + 1 :]))
        start += piece.shape[axis]
    return NotImplemented


def _concat(trace: Rewriter, *xs: Value, axis: int) -> Any:
    pieces = [x for x in xs if x.size]
    if len(pieces) == 1:
        return pieces[0]
    return concatenation.concat(pieces, axis) if len(pieces) < len(xs) else NotImplemented


def _write(trace: Rewriter, x: Value, part: Value, *indices: Value, **params: Any) -> Any:
    return NotImplemented if part.size else x


def _update(trace: Rewriter, x: Value, part: Value, *, window: indexing.Window, add: bool) -> Any:
    """Writes to bands of a constant, as in the gradient of some slices, make a concatenation.

    Each element is then written once, and the pieces can fuse with what computes them.
    """
    if not part.size:
        return x
    banded = [axis for axis, size in enumerate(x.shape) if window[axis] != range(size)]
    if len(banded) != 1:
        return NotImplemented
    (axis,) = banded
    entry, made = window[axis], trace.made_by(x, concatenation.concat_p)
    band = range(entry, entry + 1) if isinstance(entry, int) else entry
    pieces = made[0] if made and made[1]["axis"] == axis else () if isinstance(x, Tracer) else (x,)
    if band.step != 1 or not 0 < len(pieces) < _MOST_PIECES:
        return NotImplemented
    part = layout.reshape(part, (*x.shape[:axis], len(band), *x.shape[axis + 1 :]))
    edges = sorted({0, band.start, band.stop, *itertools.accumulate(piece.shape[axis] for piece in pieces)})
    result = []
    for start, stop in itertools.pairwise(edges):
        piece = indexing.cut(x, axis, range(start, stop))
        if start in band:
            new = indexing.cut(part, axis, range(start - band.start, stop - band.start))
            piece = piece + new if add and trace.scalar(piece) != 0 else new
        result.append(piece)
    return concatenation.concat(result, axis)


def _matmul(trace: Rewriter, a: Value, b: Value, *, zero_wins: bool) -> Any:
    (m, depth), n = a.shape[-2:], b.shape[-1]
    small = m * n * depth <= (_SMALL_WITH_VECTOR if 1 in (m, n) else _SMALL)
    if min(depth, m * n) >= _WIDE and m * n * depth >= _LARGE_IN_BATCH:
        small = small and math.prod(contraction.product_shape(a, b)[:-2]) == 1
    if a.dtype.kind == "c" or (depth > _SHALLOW and not small):
        return NotImplemented
    products = contraction.product_terms(a, b, zero_wins)
    if depth <= 1 or not isinstance(products, Tracer):
        return reduction.total(products, (a.ndim - 1,))
    # Recorded as it is, the sum stays in the operands' precision, as a matrix product's may.
    return trace.record(layout.sum_p, products, axes=(a.ndim - 1,), dtype=a.dtype)


def _reduce(combine: Any, x: Value, axes: Shape) -> Any:
    """Reductions of no elements, or of one each."""
    shape = layout.reduced_shape(x.shape, axes)
    if not x.size:
        return layout.full(shape, combine.reference.identity, x.dtype)
    return layout.reshape(x, shape) if x.size == math.prod(shape) else NotImplemented


RULES: dict[Primitive, Callable[..., Any]] = {
    arithmetic.stop_gradient: lambda trace, x: x,
    arithmetic.surrogate: lambda trace, x, y: x,
    arithmetic.with_square: lambda trace, x, y: x,
    multiply: _multiply,
    chain: _chain,
    transcendental.power: _power,
    transcendental.integer_power: _power,
    where: _where,
    convert_p: _convert,
    arithmetic.complex_p: _complex,
    layout.reshape_p: _reshape,
    layout.broadcast_p: _broadcast,
    layout.transpose_p: _transpose,
    concatenation.concat_p: _concat,
    indexing.slice_p: _slice,
    indexing.update_p: _update,
    indexing.scatter_p: _write,
    contraction.matmul_p: _matmul,
}


def shrink(trace: Rewriter, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
    """The result with less work, if it is empty or a broadcast or folds nothing. Else `NotImplemented`."""
    if primitive.multiple:
        return NotImplemented
    out = primitive.infer(*args, **params)
    if not out.size:
        return np.zeros(out.shape, out.dtype)
    if isinstance(primitive, Elementwise) or primitive is convert_p:
        return _elementwise(trace, primitive, args, params)
    if isinstance(primitive, reduction.Reduction):
        return _reduce(primitive.combine, args[0], params["axes"])
    if primitive is layout.sum_p and out.dtype == args[0].dtype:
        return _reduce(elementwise.add, args[0], params["axes"])
    return NotImplemented
