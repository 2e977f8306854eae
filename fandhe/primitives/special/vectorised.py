"""The base of the primitives that apply a compiled function, named by a parameter, to each element."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fandhe.core.lowering import Composition, Lowering, NativeCall
from fandhe.core.primitive import Flags, Primitive
from fandhe.core.spec import Spec, Value
from fandhe.primitives import layout
from fandhe.primitives.elementwise import conj, convert, plus, scale


class Vectorised(Primitive):
    """Its operands broadcast, and may differ in dtype. It has one or more results, each holomorphic."""

    multiple = True

    def slopes(
        self, operand: int, outs: Sequence[Value], args: Sequence[Value], **params: Any
    ) -> list[Value]:
        """The partial derivative of each result in one operand."""
        raise NotImplementedError

    def call(self, args: Sequence[Spec], outs: Sequence[Spec], **params: Any) -> NativeCall:
        """The native call, for operands that are whole or single elements."""
        raise NotImplementedError

    def jvp(self, tangents: Sequence[Any], outs: Sequence[Value], *args: Value, **params: Any) -> list[Value]:
        totals: list[Any] = [None] * len(outs)
        for operand, tangent in enumerate(tangents):
            if tangent is not None:
                for i, slope in enumerate(self.slopes(operand, outs, args, **params)):
                    dtype = outs[i].dtype
                    totals[i] = plus(totals[i], scale(convert(tangent, dtype), convert(slope, dtype)))
        return [layout.broadcast(total, outs[0].shape) for total in totals]

    def vjp(
        self, cotangents: Sequence[Any], needs: Flags, outs: Sequence[Value], *args: Value, **params: Any
    ) -> list[Value]:
        def pulled(operand: int) -> Value:
            total = None
            for cotangent, slope in zip(cotangents, self.slopes(operand, outs, args, **params), strict=True):
                if cotangent is not None:
                    total = plus(total, scale(cotangent, conj(convert(slope, cotangent.dtype))))
            x = args[operand]
            return None if total is None else convert(layout.sum_to(total, x.shape), x.dtype)

        return [pulled(operand) if need else None for operand, need in enumerate(needs)]

    def batch(self, batched: Flags, *args: Value, **params: Any) -> tuple[list[Value], list[bool]]:
        pairs = list(zip(args, batched, strict=True))
        rank = max(x.ndim - flag for x, flag in pairs)
        outs = self(*(layout.pad_batched_rank(x, rank) if flag else x for x, flag in pairs), **params)
        return outs, [True] * len(outs)

    def expand(self, *args: Value, **params: Any) -> Any:
        """Makes whole the operands that the native call could not broadcast."""
        shape = self.infer(*args, **params)[0].shape
        return self(*(x if x.size == 1 else layout.broadcast(x, shape) for x in args), **params)

    def lower(self, *args: Spec, **params: Any) -> Lowering:
        outs = self.infer(*args, **params)
        if any(x.size not in (1, outs[0].size) for x in args):
            return Composition(self.expand)
        return self.call(args, outs, **params)
