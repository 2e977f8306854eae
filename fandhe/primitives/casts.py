"""Changes of dtype, and the complex conjugate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.dtypes import DType
from fandhe.core.lowering import NO_ARITHMETIC, Composition, Expression, Lowering, always
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import Flags, Pointwise, Primitive, Pullback
from fandhe.core.spec import Spec, Value
from fandhe.core.trace import Params


@dataclass(frozen=True, slots=True)
class ConversionPullback:
    """That of a conversion to or from half precision, which a backward pass for a GPU looks for."""

    source: DType
    target: DType

    def __call__(self, cotangent: Value) -> list[Value]:
        return [convert(cotangent, derivative_dtype(self.source))]


class Convert(Pointwise):
    """A change of dtype. From complex to real it takes the real part."""

    widens = wide_rules = True

    def evaluate(self, x: Value, *, dtype: DType) -> Value:
        return (x.real if x.dtype.kind == "c" and dtype.kind not in "bc" else x).astype(dtype)

    def infer(self, x: Spec, *, dtype: DType) -> Spec:
        return Spec(x.shape, dtype)

    def pull(
        self, args: Sequence[Value], needs: Flags, params: Params, keep: Snapshots
    ) -> tuple[Value, Pullback]:
        out, dtype = self(*args, **params), args[0].dtype
        if dtypes.is_half(out.dtype) or dtypes.is_half(dtype):
            return out, ConversionPullback(dtype, out.dtype)
        return out, lambda cotangent: [convert(cotangent, dtype)]

    def jvp(self, tangents: Sequence[Value], out: Value, x: Value, **params: Any) -> Value:
        return convert(tangents[0], derivative_dtype(out.dtype)) if dtypes.is_inexact(out.dtype) else None

    def lower(self, x: Spec, *, dtype: DType) -> Lowering:
        if x.dtype.kind == "c" and dtype == dtypes.real_dtype(x.dtype):
            return Expression(lambda b, index: b.real(b.element(x, index)), cost=0)
        if "c" in (x.dtype.kind, dtype.kind):
            return NO_ARITHMETIC
        return Expression(lambda b, index: b.convert(b.element(x, index), dtype))


class ConvertValue(Convert):
    """Rounds a value to half precision, but never its cotangent, as a GPU may for a product."""

    def pull(
        self, args: Sequence[Value], needs: Flags, params: Params, keep: Snapshots
    ) -> tuple[Value, Pullback]:
        dtype = derivative_dtype(args[0].dtype)
        return convert_p(*args, **params), lambda cotangent: [convert(cotangent, dtype)]

    def lower(self, x: Spec, *, dtype: DType) -> Lowering:
        return Composition(convert_p)


class Conjugate(Pointwise):
    def evaluate(self, x: Value) -> Value:
        return np.conj(x)

    def adjoint(self, cotangent: Value, x: Spec) -> Value:
        return self(cotangent)

    lower = always(NO_ARITHMETIC)


convert_p = Convert("convert")
convert_value_p = ConvertValue("convert_value")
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


def derivative_dtype(dtype: DType) -> DType:
    """That of a tangent or a cotangent, within a transform."""
    return dtypes.FLOAT32 if dtypes.is_half(dtype) else dtype


def derivative_spec(x: Value) -> Spec:
    return Spec(x.shape, derivative_dtype(x.dtype))


def widen(x: Value) -> Value:
    return convert(x, dtypes.FLOAT32) if dtypes.is_half(x.dtype) else x
