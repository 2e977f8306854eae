"""Tape passes for GPUs: `simplify`, parallel forms of serial primitives, and split-k and half products."""

from __future__ import annotations

from functools import partial
from typing import Any

from fandhe.backends.gpu.dialect import GpuDialect
from fandhe.compiler.tape_passes.narrow_matmuls import narrow_matmuls
from fandhe.compiler.tape_passes.simplify import Simplifier, simplify
from fandhe.core import dtypes
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Shaped, Value
from fandhe.core.tape import Tape
from fandhe.core.trace import Params
from fandhe.primitives import indexing, layout, reduction
from fandhe.primitives.contraction import matmul_p, product_shape
from fandhe.primitives.elementwise import add, convert, convert_p
from fandhe.primitives.spatial.convolution import Convolution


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
    def __init__(self, dialect: GpuDialect, generic: bool) -> None:
        super().__init__(native=False)
        self._dialect, self._generic = dialect, generic

    def process(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        if all(x.size for x in args) and 0 not in params.get("size", ()):
            rule = self._product if primitive is matmul_p else primitive.lower(*args, **params).parallel
            if rule and isinstance(primitive, Convolution):
                return convert(rule(*self._unwidened(args), **params), args[0].dtype)
            if rule and (result := rule(*args, **params)) is not NotImplemented:
                return result
        return super().process(primitive, args, params)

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
        parts = self._dialect.split_k(product_shape(a, b), a.shape[-1])
        return _split_product(a, b, parts, zero_wins) if parts > 1 else NotImplemented


def _both_half(a: Shaped, b: Shaped) -> tuple[bool, bool]:
    return (a.dtype == b.dtype, a.dtype == b.dtype)


def prepare(tape: Tape, *, dialect: GpuDialect, generic: bool) -> Tape:
    tape = simplify(tape, partial(_Rewriter, dialect, generic))
    return narrow_matmuls(tape, _both_half) if dialect.half_gemm else tape
