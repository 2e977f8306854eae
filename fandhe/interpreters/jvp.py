"""Forward mode: each value carries its tangent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fandhe.core import dtypes
from fandhe.core.devices import gpu_in_use
from fandhe.core.dtypes import FLOAT32, is_half
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Value
from fandhe.core.tape import TapeTrace, acts, silenced_params
from fandhe.core.trace import DerivativeTracer, Params, Trace, open_traces
from fandhe.interpreters import half_rules
from fandhe.interpreters.half_rules import any_half
from fandhe.interpreters.squares.trace import DerivativeTrace, is_zero
from fandhe.primitives.casts import convert, convert_p, widen
from fandhe.primitives.contraction import Product


class ForwardTracer(DerivativeTracer):
    # On a GPU, `half` may give the dtype that the primal was widened from.
    __slots__ = ("half", "tangent")
    parts = ("primal", "tangent")

    def __init__(self, trace: Trace, primal: Value, tangent: Value) -> None:
        self.trace, self.primal, self.tangent = trace, primal, tangent
        self.shape, self.dtype = primal.shape, primal.dtype


class ForwardTrace(DerivativeTrace):
    """With `wide`, `run` leaves the tangents of half-precision results in float32."""

    def __init__(self, transform: str, *, wide: bool = False) -> None:
        super().__init__(transform)
        self.wide, self._feeds_tensor_cores = wide, False

    def wrap(self, primal: Value, tangent: Value | None) -> Value:
        if tangent is None or not dtypes.is_inexact(primal.dtype):
            return primal
        return ForwardTracer(self, primal, widen(tangent) if tangent.dtype.itemsize == 2 else tangent)

    def primal(self, value: Value) -> Value:
        return value.primal if type(value) is ForwardTracer and value.trace is self else value

    def tangent(self, value: Value) -> Value | None:
        return value.tangent if type(value) is ForwardTracer and value.trace is self else None

    def has_same_slopes(self, x: Value, y: Value) -> bool:
        return self.owns(y) and is_zero(x.tangent != y.tangent)

    def slope_test(self, x: Value) -> Callable[[], bool]:
        return lambda: not is_zero((x.primal == 0) & (x.tangent != 0))

    def map_tangent(self, x: Value, change: Callable[[Value], Value]) -> Value:
        return self.wrap(x.primal, change(x.tangent)) if self.owns(x) else x

    def push(self, primitive: Primitive, primals: list[Value], tangents: list[Any], params: Params) -> Any:
        """`primitive.push`, for tangents that are in float32 where their primals are in half precision."""
        is_plain = primals[0].dtype.itemsize != 2 and primals[-1].dtype.itemsize != 2
        if (is_plain and not primitive.multiple) or primitive.wide_rules or not any_half(primals):
            return primitive.push(primals, tangents, params)
        if half_rules.has_plain_rules(primitive):
            return half_rules.push_in_float32(primitive, primals, tangents, params)
        given = half_rules.rounded(tangents, primals)
        outs, slopes = primitive.push(primals, given, params)
        return outs, half_rules.restored(slopes, tangents, given)

    def _product_tangent(self, x: Value) -> Value | None:
        """A GPU's product is many times faster if the tangent of a narrow operand is narrow too."""
        is_narrow = self.owns(x) and hasattr(x, "half")
        return widen(convert(x.tangent, x.half)) if is_narrow else self.tangent(x)

    def process(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        primals = list(map(self.primal, args))
        if not primitive.differentiable:
            return primitive(*primals, **params)
        is_product = self._feeds_tensor_cores and isinstance(primitive, Product)
        tangents = list(map(self._product_tangent if is_product else self.tangent, args))
        out, tangent = self.push(primitive, primals, tangents, params)
        if primitive.multiple:
            out = [self.wrap(*pair) for pair in zip(out, tangent, strict=True)]
        else:
            out = self.wrap(out, tangent)
            if primitive is convert_p and out.dtype == FLOAT32 and is_half(args[0].dtype) and gpu_in_use():
                out.half, self._feeds_tensor_cores = args[0].dtype, True
            elif self._feeds_tensor_cores and primitive.moves and hasattr(args[0], "half"):
                out.half = args[0].half
        if primitive.makes_roots:
            self.note_roots(primitive, args, params, out)
        return out

    def run(
        self, function: Callable[..., Sequence[Value]], primals: Sequence[Value], tangents: Sequence[Any]
    ) -> tuple[list[Value], list[Any]]:
        """The results of a function of flat values, and their tangents. None is a zero tangent."""
        with self:
            outs = function(*(self.wrap(*pair) for pair in zip(primals, tangents, strict=True)))
            self.check_results(outs)
        slopes = list(map(self.tangent, outs))
        return list(map(self.primal, outs)), slopes if self.wide else half_rules.rounded(slopes, outs)


class LinearizingTrace(ForwardTrace):
    """Forward mode whose tangents go on a tape, while its primals stay off it."""

    def __init__(self, tape: TapeTrace) -> None:
        super().__init__(tape.transform)
        self.tape = tape

    def push(self, primitive: Primitive, primals: list[Value], tangents: list[Any], params: Params) -> Any:
        if acts(primitive, params):
            out = primitive(*primals, **params)
            return out, super().push(primitive, primals, tangents, silenced_params(params))[1]
        out, tangent = super().push(primitive, primals, tangents, params)
        if any(map(self.tape.owns, out if primitive.multiple else (out,))):
            # The rule computes both in one step, which has gone on the tape as a whole.
            out = primitive(*primals, **params)
        return out, tangent


def recording() -> TapeTrace | None:
    """The innermost tape that primals are going on, as inside `jit` or `scan`."""
    traces = open_traces()
    linear = [trace.tape for trace in traces if isinstance(trace, LinearizingTrace)]
    return next((each for each in traces[::-1] if isinstance(each, TapeTrace) and each not in linear), None)
