"""Tape passes for GPUs: `simplify`, parallel forms of serial primitives, and split-k and half products."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fandhe.backends.gpu.dialect import GpuDialect
from fandhe.backends.gpu.routines import attention, convolution, factorisations, fourier, pooling, sorting
from fandhe.backends.gpu.routines.primitives import Target
from fandhe.compiler.tape_passes.narrow_matmuls import narrow_matmuls
from fandhe.compiler.tape_passes.simplify import Simplifier, simplify
from fandhe.compiler.tape_passes.split_complex import record, split_complex
from fandhe.control.fused_attention import attention_gradient_p, attention_p
from fandhe.core import dtypes
from fandhe.core.lowering import NativeCall
from fandhe.core.ownership import compact
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Shape, Shaped, Value
from fandhe.core.tape import Tape, Var
from fandhe.core.trace import Params, Tracer
from fandhe.primitives import indexing, layout, reduction
from fandhe.primitives.contraction import matmul_p, product_shape
from fandhe.primitives.elementwise import add, convert, convert_p
from fandhe.primitives.fourier import fourier_p
from fandhe.primitives.sort import argsort_p
from fandhe.primitives.spatial.convolution import Convolution
from fandhe.primitives.spatial.pooling import max_pool_p

Rule = Callable[..., Any]

# Each takes the `Target`, and then the primitive's operands and parameters.
_ROUTINES: dict[Primitive, Rule] = {
    attention_p: attention.attend,
    attention_gradient_p: attention.attend_back,
    argsort_p: sorting.argsort,
    fourier_p: fourier.transform,
    **factorisations.RULES,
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
    def __init__(self, dialect: GpuDialect, generic: bool) -> None:
        super().__init__(partial(factorisations.stays_on_device, dialect))
        self._dialect, self._generic = dialect, generic
        # For the positions that `pooling.pool` has found: its kernel, and the elements of a plane.
        self._pooled: dict[Var, tuple[Shape, int]] = {}

    def process(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        if args and all(x.size for x in args) and 0 not in params.get("size", ()):
            for rule in self._rules(primitive, args, params):
                if rule and (result := rule(*args, **params)) is not NotImplemented:
                    return result
        return super().process(primitive, args, params)

    def _rules(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Iterator[Rule | None]:
        """What may take the primitive's place, best first."""
        if primitive is matmul_p:
            yield self._product
        elif isinstance(primitive, Convolution):
            yield partial(self._convolution, primitive)
        else:
            if primitive is max_pool_p and not self._generic:
                yield self._pool
            if primitive is indexing.scatter_p and self._pooled:
                yield self._unpool
            dtype = args[0].dtype
            emulated = dtype == dtypes.FLOAT64 and dtype not in self._dialect.floats
            if primitive in _ROUTINES and not emulated:
                yield partial(self._routine, primitive)
            yield primitive.lower(*args, **params).parallel

    def _routine(self, primitive: Primitive, *args: Value, **params: Any) -> Any:
        """The pass that splits complex arithmetic has already run, so it runs again on what a rule adds."""
        rule = partial(_ROUTINES[primitive], Target(self._dialect, self._generic), **params)
        if primitive is not fourier_p and args[0].dtype.kind != "c":
            return rule(*args)

        def results(args: list[Value]) -> list[Value]:
            out = rule(*args)
            return [] if out is NotImplemented else out if primitive.multiple else [out]

        tape = record(results, args)
        if not tape.outputs:
            return NotImplemented
        outs = split_complex(tape, self._native)(*args)
        return outs if primitive.multiple else outs[0]

    def _convolution(self, member: Convolution, *args: Value, **params: Any) -> Any:
        """Half precision goes through im2col, if that leads to tensor cores."""
        narrow, lowering = self._unwidened(args), member.lower(*args, **params)
        has_library = self._dialect.half_gemm and dtypes.is_half(narrow[0].dtype)
        if isinstance(lowering, NativeCall) and args[0].dtype in self._dialect.floats and not has_library:
            result = convolution.convolve(member, self._generic, *args, **params)
            if result is not NotImplemented:
                return result
        assert lowering.parallel is not None
        return convert(lowering.parallel(*narrow, **params), args[0].dtype)

    def _pool(self, x: Value, **params: Any) -> Any:
        if not pooling.tiles(x.shape[1:], **params):
            return NotImplemented
        best, places = pooling.pool(x, **params)
        self._pooled[self.var_of(places)] = params["kernel"], x.size // x.shape[0]
        return [best, places]

    def _unpool(self, blank: Value, part: Value, *index: Value, add: bool, unique: bool) -> Any:
        """Recognises the scatter that is the gradient of `_pool`."""
        found = self._pooled.get(self.var_of(index[1])) if len(index) == 2 else None
        if found is None or isinstance(index[0], Tracer) or self.scalar(blank) != 0:
            return NotImplemented
        (kernel, plane), (planes, places) = found, index
        fits = blank.shape == (places.shape[0], plane) and part.shape == places.shape
        if not fits or not np.array_equal(compact(planes), layout.iota(places.shape, 0)):
            return NotImplemented
        return pooling.unpool(part, places, kernel)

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
