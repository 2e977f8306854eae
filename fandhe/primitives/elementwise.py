"""The class of elementwise primitives, and the few that its derivative rules use: add, multiply, where."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from fandhe.core import dispatch, dtypes
from fandhe.core.dispatch import UfuncKernel
from fandhe.core.lowering import NO_ARITHMETIC, Expression, Lowering
from fandhe.core.ownership import Snapshots, compact
from fandhe.core.primitive import Flags, Primitive, Pullback, accelerated
from fandhe.core.spec import Spec, Value
from fandhe.core.trace import Params
from fandhe.primitives import layout
from fandhe.primitives.casts import conj as conj
from fandhe.primitives.casts import convert as convert
from fandhe.primitives.casts import convert_p as convert_p
from fandhe.primitives.casts import in_float32

# A partial derivative: a constant, None for zero, or a function. The function's parameters name what it
# reads, out of `out`, `x`, `y` and `z`, and reverse mode saves only that. It may return a boolean mask.
Partial = float | Callable[..., Value] | None

# The number of elements from which it pays to look for a tangent that only repeats itself.
_LARGE = 1 << 16
_NAMES = ("out", "x", "y", "z")


def _reads(partial: Partial) -> tuple[int, ...]:
    if not callable(partial):
        return ()
    code = partial.__code__
    return tuple(map(_NAMES.index, code.co_varnames[: code.co_argcount]))


class Elementwise(Primitive):
    """A primitive that acts on each element by itself. Operands broadcast, as in NumPy.

    `c` is the operation in C over `{x}`, `{y}` and `{z}`: one for all, or one for each group of dtype
    kinds. With None, a subclass gives `lower` or `expand`. `kinds` are those that the operands may
    have, and `cost` is a rough count of instructions, which decides what is recomputed.
    """

    def __init__(
        self,
        name: str,
        reference: Callable[..., Value],
        c: str | Mapping[str, str] | None,
        *partials: Partial,
        kinds: str = "fc",
        predicate: bool = False,
        cost: int = 1,
    ) -> None:
        super().__init__(name)
        self.reference = self.kernel = reference
        self.kinds = kinds
        self.predicate = predicate
        self.cost = cost
        self.partials = partials
        self.differentiable = any(partial is not None for partial in partials)
        self._reads = tuple(map(_reads, partials))
        groups = {kinds: c} if isinstance(c, str) else c or {}
        self.c = {kind: text for group, text in groups.items() for kind in group if kind != "c"}
        if isinstance(reference, np.ufunc):
            # Where C can do it, NumPy's loop has no error to raise.
            self.kernel = UfuncKernel(reference, "".join(self.c))

    def evaluate(self, *args: Value) -> Value:
        return self.reference(*args)

    def infer(self, *args: Spec) -> Spec:
        shape = layout.broadcast_shapes(self.name, *[arg.shape for arg in args])
        return Spec(shape, dtypes.BOOL if self.predicate else args[-1].dtype)

    def slope(self, operand: int, values: Sequence[Value] | Mapping[int, Value]) -> Any:
        partial = self.partials[operand]
        return partial(*[values[i] for i in self._reads[operand]]) if callable(partial) else partial

    def jvp(self, tangents: Sequence[Any], out: Value, *args: Value) -> Value:
        total = None
        for operand, tangent in enumerate(tangents):
            if tangent is not None and self.partials[operand] is not None:
                total = plus(total, scale(tangent, self.slope(operand, (out, *args))))
        return None if total is None else layout.broadcast(total, out.shape)

    def saves(self, needs: Flags) -> Flags:
        """Only the values that the needed partials read."""
        read = {k for i, need in enumerate(needs) if need for k in self._reads[i]}
        return tuple(k in read for k in range(1 + len(needs)))

    def vjp(self, cotangent: Value, needs: Flags, out: Value, *args: Value) -> list[Any]:
        def term(i: int) -> Value:
            return self.sum_to(self.scale_back(self.slope(i, (out, *args)), cotangent), args[i].shape)

        return [term(i) if need and self.partials[i] is not None else None for i, need in enumerate(needs)]

    @accelerated(dispatch.pull_partials)
    def pull(
        self, args: Sequence[Value], needs: Flags, params: Params, keep: Snapshots
    ) -> tuple[Value, Pullback]:
        return super().pull(args, needs, params, keep)

    sum_to = staticmethod(layout.sum_to)

    def scale_back(self, slope: Any, cotangent: Value) -> Value:
        """The adjoint of scaling a tangent by `slope`."""
        if type(slope) is ndarray and slope.dtype.kind == "f" and cotangent.size < _LARGE:
            return chain(cotangent, slope)
        return scale(cotangent, conj(slope))

    def batch(self, batched: Flags, *args: Value, **params: Any) -> Value:
        pairs = list(zip(args, batched, strict=True))
        rank = max(arg.ndim - flag for arg, flag in pairs)
        layout.broadcast_shapes(self.name, *(arg.shape[flag:] for arg, flag in pairs))
        return self(*(layout.pad_batched_rank(arg, rank) if flag else arg for arg, flag in pairs), **params)

    def lower(self, *args: Spec) -> Lowering:
        if dtypes.is_half(args[-1].dtype):
            return in_float32(self)
        if args[-1].dtype.kind == "c":
            return NO_ARITHMETIC
        return self._expression(args) if args[-1].dtype.kind in self.c else super().lower(*args)

    def _expression(self, args: Sequence[Spec]) -> Expression:
        return Expression(lambda b, index: b.apply(self, *[b.element(x, index) for x in args]), self.cost)


class Select(Elementwise):
    """It only moves elements, so compiled code takes every dtype as it is."""

    def lower(self, *args: Spec) -> Lowering:
        return self._expression(args)


def scale(tangent: Value, slope: Any) -> Value:
    """One link of the chain rule: a product in which zero beats infinity and NaN."""
    if type(tangent) is ndarray and tangent.size >= _LARGE and (few := compact(tangent)).size < tangent.size:
        # The gradient of a sum is a broadcast. Under jit it is a constant, which must not be written out.
        shape = layout.broadcast_shapes("chain", tangent.shape, getattr(slope, "shape", ()))
        return layout.broadcast(scale(few, compact(slope) if type(slope) is ndarray else slope), shape)
    if type(slope) in (int, float):
        if slope == 1:
            return tangent
        return negative(tangent) if slope == -1 else multiply(tangent, np.array(slope, tangent.dtype))
    if slope.dtype.kind == "b":
        return where(slope, tangent, np.zeros((), tangent.dtype))
    return chain(tangent, slope)


def may_hold_nan(x: Value) -> bool:
    """A quick test that is never wrong when it says no."""
    if x.ndim:
        if x.size >= 4096 or x.itemsize <= 2:
            x = np.min(x, initial=0)
        else:
            x = x.dot(x) if x.ndim == 1 else np.vdot(x, x)
    return x != x  # type: ignore[no-any-return]


def _chain(x: Value, y: Value) -> Value:
    product = x * y
    if may_hold_nan(product):
        return np.where(np.isnan(product) & ((x == 0) | (y == 0)), product.dtype.type(0), product)
    return product


add = Elementwise("add", np.add, {"iuf": "{x} + {y}", "b": "{x} | {y}"}, 1, 1, kinds="biufc")
negative = Elementwise("negative", np.negative, "-{x}", -1, kinds="iufc")
multiply = Elementwise("multiply", np.multiply, "{x} * {y}", lambda y: y, lambda x: x, kinds="biufc")
# Its own derivative is the ordinary product rule: masking the zeros instead would lose second derivatives.
chain = Elementwise("chain", _chain, "chain({x}, {y})", lambda y: y, lambda x: x, cost=2)
where = Select("where", np.where, "{x} ? {y} : {z}", None, lambda x: x, lambda x: ~x, kinds="biufc")


def plus(a: Value | None, b: Value | None) -> Value:
    """A sum in which None is zero."""
    return b if a is None else a if b is None else add(a, b)


def constant(number: complex, like: Value) -> Value:
    """A 0-d value with the dtype of `like`."""
    return np.array(number, like.dtype)
