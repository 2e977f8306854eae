"""Closure conversion for custom rules: a function and its rule as tapes, to be compiled or batched.

The traced values that they close over become operands. A rule usually calls its own function, so there is no
end to the rules inside rules, and those are traced on demand, when a derivative of that order is taken.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NoReturn

from fandhe.control.custom import CustomCall, Rule, closure_error
from fandhe.core.devices import is_traced
from fandhe.core.errors import EscapedTracerError
from fandhe.core.spec import Value, spec_of
from fandhe.core.tape import Var, record
from fandhe.core.trace import Tracer, open_traces
from fandhe.interpreters import tape_edits
from fandhe.interpreters.flags import Values

# Operands cannot be added later. So where there is a closure, this many levels of inner rules are traced at
# once, to find what else they close over. It does not limit the order of a derivative.
_LOOKAHEAD = 3


class _Thread(threading.local):
    # How many rules are being traced inside each other, and the traced values that they close over.
    depth = 0
    closure: Values = ()


_thread = _Thread()
_reopening = threading.RLock()


def _same(a: Value, b: Value) -> bool:
    """Whether two values are one, or snapshots of one."""
    if a is b or type(a) is not type(b) or spec_of(a) != spec_of(b):
        return a is b
    if not isinstance(a, Tracer):
        return bool(a.tobytes() == b.tobytes())
    alike = a.parts and a.trace is b.trace and getattr(a, "slot", None) == getattr(b, "slot", None)
    return bool(alike) and all(_same(getattr(a, part), getattr(b, part)) for part in a.parts)


def _position(value: Value, among: Values) -> int | None:
    return next((i for i, other in enumerate(among) if _same(value, other)), None)


def _union(first: Values, second: Iterable[Value]) -> list[Value]:
    return [*first, *(value for value in second if _position(value, first) is None)]


@contextmanager
def _reopened(closure: Values) -> Iterator[None]:
    """Lets a new tape capture these values, though their traces may have ended. It only takes their names."""
    with _reopening:
        ended = {value.trace for value in closure if value.trace.closed}
        open_traces().extend(ended)
        for trace in ended:
            trace.closed = False
        try:
            yield
        finally:
            for trace in ended:
                trace.closed = True
                open_traces().remove(trace)


def _trace_rule(primitive: CustomCall, rule: Rule, args: Values, closure: Values) -> tuple[Any, list[Value]]:
    """`primitive.record_rule`. The calls inside the rule are told of the `closure` found so far."""
    before = _thread.depth, _thread.closure
    _thread.depth, _thread.closure = before[0] + 1, list(filter(is_traced, closure))
    try:
        return primitive.record_rule(rule.run, args)
    finally:
        _thread.depth, _thread.closure = before


def _on_operands(run: Callable[..., Any], captured: Values, closure: Values) -> Callable[..., Any]:
    """`run`, which takes the `captured` values first, as a function that takes the `closure` first."""
    sources = [(_position(value, closure), value) for value in captured]
    count = len(closure)
    return lambda *values: run(*(x if i is None else values[i] for i, x in sources), *values[count:])


def _trace_now(
    primitive: CustomCall, rule: Rule, args: Values, own: Values, known: Values
) -> tuple[Rule, Values]:
    """The traced rule, and the closure of it and the function together. The function's is `own`."""
    try:
        for _ in range(_LOOKAHEAD):
            run, captured = _trace_rule(primitive, rule, args, known)
            count, known = len(known), _union(known, filter(is_traced, captured))
            if len(known) == count:
                break
    except Exception as error:
        # A rule that cannot be traced is no fault until a derivative is taken.
        def fail(*values: Value, error: Exception = error) -> NoReturn:
            raise error

        return Rule(rule.name, fail, len(own)), own
    closure = _union(own, captured)
    quiet = _on_operands(run.silenced, captured, closure) if run.has_side_effects else None
    return Rule(rule.name, _on_operands(run, captured, closure), len(closure), quiet=quiet), closure


def _trace_on_demand(primitive: CustomCall, rule: Rule, args: Values, closure: Values, acts: bool) -> Rule:
    """A rule that is traced when first needed. It is taken to have side effects if its function `acts`."""

    @cache
    def traced() -> tuple[Callable[..., Any], Callable[..., Any]]:
        try:
            with _reopened(closure):
                run, captured = _trace_rule(primitive, rule, args, closure)
        except EscapedTracerError as error:
            raise closure_error(primitive.name, rule.name) from error
        if any(is_traced(value) and _position(value, closure) is None for value in captured):
            raise closure_error(primitive.name, rule.name)
        return _on_operands(run, captured, closure), _on_operands(run.silenced, captured, closure)

    quiet = (lambda *values: traced()[1](*values)) if acts else None
    return Rule(rule.name, lambda *values: traced()[0](*values), len(closure), quiet=quiet)


def call_as_tapes(
    primitive: CustomCall, function: Callable[..., Values], rule: Rule, args: Values
) -> list[Value]:
    """The results of `function`, from an equation that can be compiled and batched."""
    specs = list(map(spec_of, args))
    body, own = record(primitive.name, function, specs)
    closure: Values = _union(own, _thread.closure)
    if _thread.depth > (_LOOKAHEAD if any(map(is_traced, closure)) else 0):
        rule = _trace_on_demand(primitive, rule, specs, closure, body.has_side_effects)
    else:
        rule, closure = _trace_now(primitive, rule, specs, own, closure)
    inputs = [*body.inputs[: len(own)], *map(Var, closure[len(own) :]), *body.inputs[len(own) :]]
    body = tape_edits.rewired(body, inputs, body.outputs)
    return list(primitive(*closure, *args, function=body, rule=rule))
