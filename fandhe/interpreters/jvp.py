"""Forward mode: each value carries its tangent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fandhe.core import dtypes
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Value
from fandhe.core.tape import TapeTrace, acts, silenced_params
from fandhe.core.trace import DerivativeTracer, Params, Trace, open_traces
from fandhe.interpreters.squares import DerivativeTrace, is_zero


class ForwardTracer(DerivativeTracer):
    __slots__ = ("tangent",)
    parts = ("primal", "tangent")

    def __init__(self, trace: Trace, primal: Value, tangent: Value) -> None:
        self.trace, self.primal, self.tangent = trace, primal, tangent
        self.shape, self.dtype = primal.shape, primal.dtype


class ForwardTrace(DerivativeTrace):
    def wrap(self, primal: Value, tangent: Value | None) -> Value:
        if tangent is None or not dtypes.is_inexact(primal.dtype):
            return primal
        return ForwardTracer(self, primal, tangent)

    def primal(self, value: Value) -> Value:
        return value.primal if type(value) is ForwardTracer and value.trace is self else value

    def tangent(self, value: Value) -> Value | None:
        return value.tangent if type(value) is ForwardTracer and value.trace is self else None

    def has_same_slopes(self, x: Value, y: Value) -> bool:
        return self.owns(y) and is_zero(x.tangent != y.tangent)

    def map_tangent(self, x: Value, change: Callable[[Value], Value]) -> Value:
        return self.wrap(x.primal, change(x.tangent)) if self.owns(x) else x

    def push(self, primitive: Primitive, primals: list[Value], tangents: list[Any], params: Params) -> Any:
        return primitive.push(primals, tangents, params)

    def process(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        primals = list(map(self.primal, args))
        if not primitive.differentiable:
            return primitive(*primals, **params)
        out, tangent = self.push(primitive, primals, list(map(self.tangent, args)), params)
        if primitive.multiple:
            out = [self.wrap(*pair) for pair in zip(out, tangent, strict=True)]
        else:
            out = self.wrap(out, tangent)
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
        return list(map(self.primal, outs)), list(map(self.tangent, outs))


class LinearizingTrace(ForwardTrace):
    """Forward mode whose tangents go on a tape, while its primals stay off it."""

    def __init__(self, tape: TapeTrace) -> None:
        super().__init__(tape.transform)
        self.tape = tape

    def push(self, primitive: Primitive, primals: list[Value], tangents: list[Any], params: Params) -> Any:
        if acts(primitive, params):
            return primitive(*primals, **params), primitive.push(primals, tangents, silenced_params(params))[
                1
            ]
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
