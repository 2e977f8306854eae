"""Forward mode: each value carries its tangent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fandhe.core import dtypes
from fandhe.core.primitive import Primitive
from fandhe.core.pytree import Tree
from fandhe.core.spec import Value
from fandhe.core.tape import TapeTrace
from fandhe.core.trace import DerivativeTracer, Params, Trace, open_traces
from fandhe.primitives.layout import or_zeros
from fandhe.transforms import boundary
from fandhe.transforms.boundary import Call, Flat
from fandhe.transforms.options import check_sequence

TO_FLOAT = "Pass 1.0 rather than 1, or convert with xp.astype(x, xp.float64)."


class ForwardTracer(DerivativeTracer):
    __slots__ = ("tangent",)
    parts = ("primal", "tangent")

    def __init__(self, trace: Trace, primal: Value, tangent: Value) -> None:
        self.trace, self.primal, self.tangent = trace, primal, tangent
        self.shape, self.dtype = primal.shape, primal.dtype


class ForwardTrace(Trace):
    def wrap(self, primal: Value, tangent: Value | None) -> Value:
        if tangent is None or not dtypes.is_inexact(primal.dtype):
            return primal
        return ForwardTracer(self, primal, tangent)

    def primal(self, value: Value) -> Value:
        return value.primal if type(value) is ForwardTracer and value.trace is self else value

    def tangent(self, value: Value) -> Value | None:
        return value.tangent if type(value) is ForwardTracer and value.trace is self else None

    def push(self, primitive: Primitive, primals: list[Value], tangents: list[Any], params: Params) -> Any:
        return primitive.push(primals, tangents, params)

    def process(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        primals = list(map(self.primal, args))
        if not primitive.differentiable:
            return primitive(*primals, **params)
        out, tangent = self.push(primitive, primals, list(map(self.tangent, args)), params)
        if primitive.multiple:
            return [self.wrap(*pair) for pair in zip(out, tangent, strict=True)]
        return self.wrap(out, tangent)

    def run(
        self, function: Callable[..., Sequence[Value]], primals: Sequence[Value], tangents: Sequence[Any]
    ) -> tuple[list[Value], list[Any]]:
        """The results of a function of flat values, and their tangents. None is a zero tangent."""
        with self:
            outs = function(*(self.wrap(*pair) for pair in zip(primals, tangents, strict=True)))
        return list(map(self.primal, outs)), list(map(self.tangent, outs))


class LinearizingTrace(ForwardTrace):
    """Forward mode whose tangents go on a tape, while its primals stay off it."""

    def __init__(self, tape: TapeTrace) -> None:
        super().__init__(tape.transform)
        self.tape = tape

    def push(self, primitive: Primitive, primals: list[Value], tangents: list[Any], params: Params) -> Any:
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


def push_tree(
    function: Callable[[Any], Any], arguments: Flat, tangents: Sequence[Any], has_aux: bool
) -> tuple[Tree, Tree, Tree]:
    """The result of a function of one pytree, its tangent, and the auxiliary result."""
    call, trace = Call(function, arguments, has_aux), ForwardTrace(arguments.operation)
    outs, slopes = trace.run(call, arguments.values, tangents)
    aux = boundary.map_arrays(trace.primal, call.aux)
    return call.out.rebuild(outs), call.out.rebuild(map(or_zeros, slopes, outs)), aux


def primals_and_tangents(operation: str, primals: Any, tangents: Any) -> tuple[Flat, list[Value]]:
    check_sequence(operation, "primals", primals)
    check_sequence(operation, "tangents", tangents)
    arguments = Flat.of(operation, "primals", tuple(primals))
    arguments.check_inexact(f"{TO_FLOAT} Close over what should stay constant.")
    return arguments, arguments.matching(operation, "tangents", tuple(tangents))


def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> Any:
    """`(fun(*primals), its derivative along tangents)`, and with `has_aux` the auxiliary result.

    >>> jvp(lambda x: x**3, (2.0,), (1.0,))
    (Array(8., dtype=float64), Array(12., dtype=float64))
    """
    boundary.check_callable("jvp", fun)

    def run(primals: Any, tangents: Any) -> Any:
        results = push_tree(lambda xs: fun(*xs), *primals_and_tangents("jvp", primals, tangents), has_aux)
        return results if has_aux else results[:2]

    return boundary.outermost("jvp", run)(primals, tangents)


def linearize(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """`(fun(*primals), a function from tangents to the derivative along them)`, and with `has_aux` the rest.

    The second does not run `fun` again.

    >>> y, slope = linearize(lambda x: x**3, 2.0)
    >>> slope(0.5)
    Array(6., dtype=float64)
    """
    boundary.check_callable("linearize", fun)
    primals, library = boundary.adopt_tree("linearize", primals)
    arguments = Flat.of("linearize", "primals", primals)
    arguments.check_inexact(f"{TO_FLOAT} Close over what should stay constant.")
    call = Call(lambda xs: fun(*xs), arguments, has_aux)
    with TapeTrace("linearize", capture=False) as recorder:
        trace = LinearizingTrace(recorder)
        outs, slopes = trace.run(call, arguments.values, list(map(recorder.new_input, arguments.values)))
        tape, captured = recorder.finish(map(or_zeros, slopes, outs))
    tape = tape.pruned(tape.outputs)

    def linear(*tangents: Any) -> Tree:
        return call.out.rebuild(tape(*captured, *arguments.matching("linearize", "tangents", tangents)))

    result, aux = boundary.export(
        lambda: (call.out.rebuild(outs), boundary.map_arrays(trace.primal, call.aux)), library
    )
    slope = boundary.outermost("linearize", linear, library)
    return (result, slope, aux) if has_aux else (result, slope)
