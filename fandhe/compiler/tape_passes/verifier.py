"""Checks that a tape is well formed: each variable is defined once, before its uses, and types agree."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fandhe.compiler.verification import VerificationError, run_pass
from fandhe.control.call import call_p
from fandhe.control.for_loop import for_p
from fandhe.control.scan import row_of, scan_p
from fandhe.control.switch import cond_p
from fandhe.control.while_loop import while_p
from fandhe.core.dtypes import BOOL
from fandhe.core.errors import FandheError
from fandhe.core.spec import Spec, Value, describe
from fandhe.core.tape import Equation, Tape, Var, tapes_in
from fandhe.primitives.elementwise import Elementwise, where


def _match(what: str, found: Sequence[Value], wanted: Sequence[Value]) -> None:
    if [(x.shape, x.dtype) for x in found] != [(x.shape, x.dtype) for x in wanted]:
        left, right = (", ".join(map(describe, values)) for values in (found, wanted))
        raise VerificationError(f"{what} should be ({right}), not ({left})")


def _verify_signature(what: str, tape: Tape, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
    _match(f"the inputs of {what}", tape.inputs, inputs)
    _match(f"the outputs of {what}", tape.outputs, outputs)


def _verify_control(equation: Equation) -> None:
    """The tapes that a control primitive holds must fit its operands and results."""
    primitive, inputs, outputs, params = (
        equation.primitive,
        equation.inputs,
        equation.outputs,
        equation.params,
    )
    if primitive is scan_p:
        first, count = params["num_consts"], params["num_carry"]
        xs = inputs[first + count :]
        if any(x.shape[:1] != (params["length"],) for x in xs):
            raise VerificationError(
                f"scan has a length of {params['length']}, but one of its arrays does not"
            )
        results = [*inputs[first : first + count], *map(row_of, outputs[count:])]
        _verify_signature(
            "scan's body", params["body"], [*inputs[: first + count], *map(row_of, xs)], results
        )
    elif primitive is while_p:
        _verify_signature("while's condition", params["cond"], inputs, [Spec((), BOOL)])
        _verify_signature("while's body", params["body"], inputs, inputs[params["num_consts"] :])
    elif primitive is for_p:
        _verify_signature("for's body", params["body"], inputs, inputs[params["num_consts"] :])
    elif primitive in (cond_p, call_p):
        for tape in tapes_in(params):
            _verify_signature(f"a tape of {primitive}", tape, inputs[primitive is cond_p :], outputs)


def _verify_types(equation: Equation) -> None:
    primitive, inputs = equation.primitive, equation.inputs
    try:
        inferred = primitive.infer(*inputs, **equation.params)
    except FandheError as error:
        raise VerificationError(f"{primitive} does not take its operands: {error}") from None
    _match(f"the results of {primitive}", equation.outputs, inferred if primitive.multiple else [inferred])
    if isinstance(primitive, Elementwise) and len({x.dtype for x in inputs[primitive is where :]}) > 1:
        raise VerificationError(f"the operands of {primitive} differ in dtype")


def verify_tape(tape: Tape) -> None:
    """Raises `VerificationError` at the first fault in the tape, or in a tape inside it."""
    defined: set[Var] = set()

    def define(variables: Iterable[Var], by: object) -> None:
        for var in variables:
            if var in defined:
                raise VerificationError(f"{by} defines a {describe(var)} that is already defined")
            defined.add(var)

    define([*tape.inputs, *tape.constants], "an input or a constant")
    _match("the constants", list(tape.constants.values()), list(tape.constants))
    for equation in tape.equations:
        if not defined.issuperset(equation.inputs):
            raise VerificationError(f"{equation.primitive} reads a variable before it is defined")
        _verify_types(equation)
        _verify_control(equation)
        for inner in tapes_in(equation.params):
            verify_tape(inner)
        define(equation.outputs, equation.primitive)
    if not defined.issuperset(tape.outputs):
        raise VerificationError("an output is not defined")


def run_tape_pass(function: Callable[..., Tape], tape: Tape, *args: Any) -> Tape:
    """`run_pass` for a pass that keeps the types of the tape's inputs and outputs."""

    def verify(result: Tape) -> None:
        verify_tape(result)
        _verify_signature("the tape", result, tape.inputs, tape.outputs)

    return run_pass(verify, function, tape, *args)
