"""`jvp` and `linearize`: forward mode on pytrees."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fandhe.control.curvature.marks import run_forward
from fandhe.core.pytree import Tree
from fandhe.core.spec import Value
from fandhe.core.tape import TapeTrace
from fandhe.core.tracebacks import entry_point
from fandhe.interpreters.jvp import ForwardTrace, LinearizingTrace
from fandhe.primitives.layout import or_zeros
from fandhe.transforms import boundary, options
from fandhe.transforms.boundary import Call, Flat
from fandhe.transforms.wrappers import in_its_precision

TO_FLOAT = "Pass 1.0 rather than 1, or convert with xp.astype(x, xp.float64)."


def push_tree(
    function: Callable[[Any], Any], arguments: Flat, tangents: Sequence[Any], has_aux: bool
) -> tuple[Tree, Tree, Tree]:
    """The result of a function of one pytree, its tangent, and the auxiliary result."""
    call, trace = Call(function, arguments, has_aux), ForwardTrace(arguments.operation)
    outs, slopes = run_forward(trace, call, arguments.values, tangents)
    aux = boundary.map_arrays(trace.primal, call.aux)
    return call.out.rebuild(outs), call.out.rebuild(map(or_zeros, slopes, outs)), aux


def _flat_primals(operation: str, primals: Sequence[Any]) -> Flat:
    arguments = Flat.of(operation, "primals", tuple(primals))
    arguments.check_inexact(f"{TO_FLOAT} Close over what should stay constant.")
    return arguments


def primals_and_tangents(operation: str, primals: Any, tangents: Any) -> tuple[Flat, list[Value]]:
    options.check_sequence(operation, "primals", primals)
    options.check_sequence(operation, "tangents", tangents)
    arguments = _flat_primals(operation, primals)
    return arguments, arguments.matching(operation, "tangents", tuple(tangents))


@entry_point
@in_its_precision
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


@entry_point
@in_its_precision
def linearize(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """`(fun(*primals), a function from tangents to the derivative along them)`, and with `has_aux` the rest.

    The second does not run `fun` again.

    >>> y, slope = linearize(lambda x: x**3, 2.0)
    >>> slope(0.5)
    Array(6., dtype=float64)
    """
    boundary.check_callable("linearize", fun)
    primals, library = boundary.adopt_tree("linearize", primals)
    arguments = _flat_primals("linearize", primals)
    call = Call(lambda xs: fun(*xs), arguments, has_aux)
    with TapeTrace("linearize", capture=False) as recorder:
        trace = LinearizingTrace(recorder)
        outs, slopes = run_forward(
            trace, call, arguments.values, list(map(recorder.new_input, arguments.values))
        )
        tape, captured = recorder.finish(map(or_zeros, slopes, outs))
    tape = tape.pruned(tape.outputs)

    def linear(*tangents: Any) -> Tree:
        return call.out.rebuild(tape(*captured, *arguments.matching("linearize", "tangents", tangents)))

    result, aux = boundary.export(
        lambda: (call.out.rebuild(outs), boundary.map_arrays(trace.primal, call.aux)), library
    )
    slope = boundary.outermost("linearize", linear, library)
    return (result, slope, aux) if has_aux else (result, slope)
