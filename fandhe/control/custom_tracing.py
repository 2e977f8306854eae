"""A function and its custom rule as tapes, with the traced values that they close over made operands."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, NoReturn

from fandhe.control.custom import Rule, Saved, closure_error, custom_jvp_p, custom_vjp_p
from fandhe.core.errors import EscapedTracerError, UnsupportedError
from fandhe.core.ownership import snapshot
from fandhe.core.spec import Value, spec_of
from fandhe.core.tape import Tape, TapeTrace, record
from fandhe.interpreters import tape_edits
from fandhe.interpreters.flags import Values

# A rule usually calls its own function, so rules inside rules cannot all be traced ahead. One that closes
# over traced values has to be, while they are alive, and this many are: enough for fourth derivatives.
_NESTED_RULES = 3


class _Thread(threading.local):
    # While a rule is being traced, how many more levels of rules to trace inside it.
    ahead: int | None = None
    # How many functions with traced values in their closures have had their rules put off.
    put_off = 0


_thread = _Thread()


class _Traced(NamedTuple):
    tape: Tape
    captured: list[Value]
    # From `tape`, once it takes all the operands, to `Rule.run`.
    runner: Callable[[Tape], Callable[..., Any]]


def _trace_jvp(run: Callable[..., Any], args: Values) -> _Traced:
    return _Traced(*record("custom_jvp", run, [*args, *args]), lambda tape: tape)


def _trace_vjp(run: Callable[..., Any], args: Values) -> _Traced:
    with TapeTrace("custom_vjp") as trace:
        outs, residuals, inner = run(*map(trace.new_input, args))
        residuals = list(map(snapshot, residuals))
        backward, saved = record("custom_vjp", lambda *cotangents: inner(*residuals, *cotangents), outs)
        forward, captured = trace.finish([*outs, *saved])
    count = len(outs)

    def runner(tape: Tape) -> Callable[..., Saved]:
        def first(*values: Value) -> Saved:
            results = tape(*values)
            return Saved(results[:count], results[count:], backward)

        return first

    return _Traced(forward, captured, runner)


def _trace_rule(operation: str, run: Callable[..., Any], args: Values, ahead: int) -> _Traced:
    before, _thread.ahead = _thread.ahead, ahead
    try:
        return (_trace_jvp if operation == "custom_jvp" else _trace_vjp)(run, args)
    finally:
        _thread.ahead = before


def _trace_outermost(operation: str, run: Callable[..., Any], args: Values) -> _Traced:
    """Traces the rules inside this one too, but only if there are closures about."""
    before = _thread.put_off
    try:
        traced = _trace_rule(operation, run, args, 0)
        if not traced.captured and _thread.put_off == before:
            return traced
    except UnsupportedError:
        # The rule may have differentiated one of those functions itself.
        if _thread.put_off == before:
            raise
    return _trace_rule(operation, run, args, _NESTED_RULES)


def _deferred(operation: str, rule: Rule, args: Values, num_captured: int) -> Callable[..., Any]:
    """`Rule.run` for a rule that is traced when it is first needed."""

    @cache
    def traced() -> Callable[..., Any]:
        try:
            tape, captured, runner = _trace_outermost(operation, rule.run, args)
        except EscapedTracerError as error:
            raise closure_error(operation, rule.name) from error
        if captured:
            raise closure_error(operation, rule.name)
        return runner(tape)

    return lambda *values: traced()(*values[num_captured:])


def _failing(error: Exception) -> Callable[..., NoReturn]:
    def fail(*values: Value) -> NoReturn:
        raise error

    return fail


def call_as_tapes(operation: str, function: Callable[..., Values], rule: Rule, args: Values) -> list[Value]:
    """The results of `function`, from a primitive that can be compiled and batched."""
    specs, ahead = list(map(spec_of, args)), _thread.ahead
    body, captured = record(operation, function, specs)
    if ahead == 0:
        _thread.put_off += bool(captured)
        run = _deferred(operation, rule, specs, len(captured))
    else:
        try:
            if ahead is None:
                traced = _trace_outermost(operation, rule.run, specs)
            else:
                traced = _trace_rule(operation, rule.run, specs, ahead - 1)
        except Exception as error:
            # A rule that cannot be traced is no fault until a derivative is taken.
            run = _failing(error)
        else:
            (body, tape), captured = tape_edits.share_captured([(body, captured), traced[:2]])
            run = traced.runner(tape)
    primitive = custom_jvp_p if operation == "custom_jvp" else custom_vjp_p
    return list(primitive(*captured, *args, function=body, rule=Rule(rule.name, run, len(captured))))
