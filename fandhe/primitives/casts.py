"""Changes of dtype, and the complex conjugate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fandhe.core import dtypes
from fandhe.core.dtypes import DType
from fandhe.core.lowering import NO_ARITHMETIC, Composition, Expression, Lowering, always
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import Flags, Linear, Pointwise, Primitive, Pullback
from fandhe.core.spec import Spec, Value
from fandhe.core.trace import Params


class Unrounded(NamedTuple):
    """A cotangent of a float16 or bfloat16 value of `dtype`, still in float32. It may be a `Patch`."""

    value: Value
    dtype: DType


@dataclass(frozen=True, slots=True)
class RoundingPullback:
    """The pullback of rounding from `dtype` to half precision. It takes a cotangent in float32 too."""

    dtype: DType

    def __call__(self, cotangent: Value) -> list[Value]:
        return [convert(cotangent, self.dtype)]


@dataclass(frozen=True, slots=True)
class WidePullback:
    """A pullback for values in half precision, `dtype`, that takes and gives float32 too."""

    pullback: Pullback
    dtype: DType

    def __call__(self, cotangent: Value) -> Sequence[Any]:
        terms = self.pullback(cotangent)
        if cotangent.dtype == self.dtype:
            return terms
        return [None if term is None else Unrounded(term, self.dtype) for term in terms]


class Rearrangement(Linear):
    """It only moves or adds up elements, so its adjoint can work in the dtype of any cotangent."""

    def pull(
        self, args: Sequence[Value], needs: Flags, params: Params, keep: Snapshots
    ) -> tuple[Value, Pullback]:
        (x,) = args
        out, shape, dtype = self(x, **params), x.shape, x.dtype
        if dtype.itemsize != 2 or out.dtype != dtype or not self.is_worth_widening(x, out):
            spec = Spec(shape, dtype)
            return out, lambda cotangent: [self.adjoint(cotangent, spec, **params)]
        return out, WidePullback(lambda y: [self.adjoint(y, Spec(shape, y.dtype), **params)], dtype)

    def is_worth_widening(self, x: Value, out: Value) -> bool:
        return True


class Convert(Pointwise):
    """A change of dtype. From complex to real it takes the real part."""

    widens = True

    def evaluate(self, x: Value, *, dtype: DType) -> Value:
        return (x.real if x.dtype.kind == "c" and dtype.kind not in "bc" else x).astype(dtype)

    def infer(self, x: Spec, *, dtype: DType) -> Spec:
        return Spec(x.shape, dtype)

    def pull(
        self, args: Sequence[Value], needs: Flags, params: Params, keep: Snapshots
    ) -> tuple[Value, Pullback]:
        # Half-precision arithmetic widens, computes and rounds. Sums of its cotangents skip the rounding, so
        # that a long chain of such steps does not lose small terms.
        out, dtype = self(*args, **params), args[0].dtype
        if dtypes.is_half(out.dtype):
            return out, RoundingPullback(dtype)
        if dtypes.is_half(dtype):
            return out, lambda cotangent: [Unrounded(convert(cotangent, dtypes.FLOAT32), dtype)]
        return out, lambda cotangent: [convert(cotangent, dtype)]

    def jvp(self, tangents: Sequence[Value], out: Value, x: Value, **params: Any) -> Value:
        return self(tangents[0], **params) if dtypes.is_inexact(out.dtype) else None

    def lower(self, x: Spec, *, dtype: DType) -> Lowering:
        if x.dtype.kind == "c" and dtype == dtypes.real_dtype(x.dtype):
            return Expression(lambda b, index: b.real(b.element(x, index)), cost=0)
        if "c" in (x.dtype.kind, dtype.kind):
            return NO_ARITHMETIC
        return Expression(lambda b, index: b.convert(b.element(x, index), dtype))


class Conjugate(Pointwise):
    def evaluate(self, x: Value) -> Value:
        return np.conj(x)

    def adjoint(self, cotangent: Value, x: Spec) -> Value:
        return self(cotangent)

    lower = always(NO_ARITHMETIC)


convert_p = Convert("convert")
conj_p = Conjugate("conj")


def convert(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else convert_p(x, dtype=dtype)


def in_float32(primitive: Primitive) -> Composition:
    """The lowering of a primitive that has operands in half precision."""

    def widened(*args: Value, **params: Any) -> Value:
        return convert(primitive(*map(widen, args), **params), primitive.infer(*args, **params).dtype)

    return Composition(widened)


def conj(x: Value) -> Value:
    return conj_p(x) if type(x) not in (int, float) and x.dtype.kind == "c" else x


def widen(x: Value) -> Value:
    return convert(x, dtypes.FLOAT32) if dtypes.is_half(x.dtype) else x
