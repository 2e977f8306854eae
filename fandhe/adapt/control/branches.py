"""`if`, conditional expressions, `and`, `or` and `not`, on conditions that may be traced."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fandhe.adapt.calls import special
from fandhe.adapt.control import report
from fandhe.adapt.control.raising import raise_where
from fandhe.adapt.control.speculation.attempts import (
    Attempt,
    Unrollable,
    attempted,
    callers_code,
    settle,
    users_line,
)
from fandhe.adapt.control.speculation.choices import Choice, number_for
from fandhe.adapt.control.speculation.optional import Maybe, present
from fandhe.adapt.control.speculation.slots import Slot
from fandhe.adapt.control.speculation.state import RESULT, Flat, Layout, Site, Snapshot, Variables, fitted
from fandhe.adapt.shadows import live
from fandhe.adapt.values import ARRAYS, ATOMS, Subclassed, known_value, number_of
from fandhe.control.switch import switch_values
from fandhe.core.array import WeakScalar
from fandhe.core.errors import TracerBoolError
from fandhe.core.spec import Spec, Value
from fandhe.core.tape import Equation, Tape
from fandhe.core.trace import Tracer
from fandhe.primitives import arithmetic, elementwise, indexing, layout
from fandhe.primitives.elementwise import Elementwise, where

Body = Callable[[], Any]

# Both sides of a branch are computed, and the result selected, if they have no more operations than this.
_TINY = 16
_CHEAP = {
    x for module in (arithmetic, elementwise) for x in vars(module).values() if isinstance(x, Elementwise)
} | {elementwise.convert_p, indexing.slice_p, indexing.gather_p}


def truth(x: Any) -> Any:
    """`bool(x)`, which may be traced."""
    if type(x) in ATOMS:
        return bool(x)
    if type(x) is Choice:
        return for_each_option(x, truth)
    if type(x) is Maybe:
        return both(x.flag, lambda: x.value) if x.absent is None else truth(present(x, ""))
    if type(x := live(x)) in ARRAYS:
        if not isinstance(x._value, Tracer) or type(x.size) is not int or x.size != 1:
            return bool(x)
        if (plain := known_value(x)) is not None:
            return bool(plain)
        value = layout.reshape(x._value, ())
        return WeakScalar(value if x.dtype.kind == "b" else value != np.zeros((), x.dtype))
    if (follow := special(x, "__bool__")) is not None:
        return truth(follow())
    return truth(number_of(x)) if type(x) is Subclassed else bool(x)


def not_(x: Any) -> Any:
    return not flag if type(flag := truth(x)) is bool else WeakScalar(~flag._value)


def nothing() -> None:
    """The missing side of a branch."""


def _is_cheap(equation: Equation) -> bool:
    """A gather that could be out of range has a check before it, which is not cheap."""
    return equation.primitive in _CHEAP and not equation.outputs[0].shape


class _Side:
    """One side of a branch, once it has been traced."""

    def __init__(self, attempt: Attempt, values: Flat) -> None:
        self.keys = list(values)
        tape, self.captured = attempt.finish(values.values())
        self.tape: Tape = tape.pruned(tape.outputs)

    def __call__(self, specs: dict[Any, Spec]) -> list[Value]:
        found = dict(zip(self.keys, self.tape(*self.captured), strict=True))
        return [fitted(found.get(key), spec) for key, spec in specs.items()]


def _merge(flag: Value, attempts: list[Attempt], snapshots: list[Snapshot], variables: Variables) -> None:
    merged = Layout(variables.line, ("on one path", "on the other"))
    for slot in {**snapshots[0].forms, **snapshots[1].forms}:
        for snapshot in snapshots:
            if slot not in snapshot.forms:
                snapshot.forms[slot] = variables.form(slot)
            merged.join(slot, snapshot.forms[slot])
    for snapshot in snapshots:
        merged.add_arrays(snapshot)
        merged.add_pairs(snapshot)
    first, second = map(merged.flatten, snapshots)
    specs, results = merged.specs(), {}
    for key in first.keys() & second.keys():
        if type(key) is frozenset and not isinstance(first[key], Tracer) and _equal(first[key], second[key]):
            results[key] = first[key]
            del specs[key]
    sides = [_Side(attempt, values) for attempt, values in zip(attempts, (first, second), strict=True)]
    equations = [equation for side in sides for equation in side.tape.equations]
    if len(equations) <= _TINY and all(map(_is_cheap, equations)):
        for key, a, b in zip(specs, sides[0](specs), sides[1](specs), strict=True):
            results[key] = a if key not in second else b if key not in first else where(flag, a, b)
    else:
        outs = switch_values(flag, [lambda: sides[1](specs), lambda: sides[0](specs)], [])
        results.update(zip(specs, outs, strict=True))
    variables.clear_dead()
    merged.install(results)


def _equal(a: Value, b: Value) -> bool:
    return not isinstance(b, Tracer) and bool(a == b)


def traced_branch(flag: WeakScalar, then: Body, otherwise: Body, variables: Variables) -> Body:
    """Records the branch, and returns what is left to run: one side, if the other only raises."""
    slots: list[Slot] = [*variables.slots(variables.site.outputs)]
    sides = [then, otherwise]
    attempts: dict[int, Attempt] = {}
    snapshots: dict[int, Snapshot] = {}

    def run(attempt: Attempt) -> Snapshot:
        variables.save(attempt)
        attempt.flag, attempt.holds = flag._value, not i
        sides[i]()
        return Snapshot.of(attempt, variables, slots)

    try:
        for i in (1, 0) if variables.site.raises_otherwise else (0, 1):
            attempts[i], snapshots[i] = attempted(run, variables.code)
            if attempts[i].raised is not None:
                raise_where(~flag._value if i else flag._value, attempts[i])
                return sides[1 - i]
            slots = list(snapshots[i].forms)
        # The first side may have written to an array in a slot that only the second assigns to.
        if snapshots[i := 1 - i].elements and len(snapshots[i].forms) < len(slots):
            attempts[i], snapshots[i] = attempted(run, variables.code)
        _merge(flag._value, [attempts[0], attempts[1]], [snapshots[0], snapshots[1]], variables)
    except Unrollable as failure:
        if not failure.may_retry():
            failure.give_up("this condition", users_line(), TracerBoolError)
        attempts.clear()
    finally:
        settle()
    if not attempts:
        return traced_branch(flag, then, otherwise, variables)
    for attempt in attempts.values():
        report.keep(attempt)
    return nothing


def branch(test: Any, then: Body, otherwise: Body | None, site: tuple[Any, ...]) -> Body:
    """What to call for an `if` statement."""
    if test is True or (flag := truth(test)) is True:
        return then
    if flag is False:
        return otherwise or nothing
    variables = Variables(Site(*site), [then, otherwise or nothing], then.__code__)
    return traced_branch(flag, then, otherwise or nothing, variables)


def known(test: Any, in_generator: bool) -> bool:
    """The condition of a statement that only Python can run."""
    if type(flag := truth(test)) is bool:
        return flag
    reason = (
        "it decides whether a generator yields, and Python must know how many items there are"
        if in_generator
        else "its function looks at its own variables, jumps out of `finally`, or is a coroutine"
    )
    Unrollable(reason).give_up("this condition", users_line(), TracerBoolError)


def _chosen(flag: WeakScalar, then: Body, otherwise: Body, where_from: Body | None) -> Any:
    result = None

    def first() -> None:
        nonlocal result
        result = then()

    def second() -> None:
        nonlocal result
        result = otherwise()

    variables = Variables(
        Site((RESULT,), (RESULT,)), [], callers_code() if where_from is None else where_from.__code__
    )
    variables.cells[RESULT] = dict(zip(first.__code__.co_freevars, first.__closure__ or (), strict=True))[
        "result"
    ]
    traced_branch(flag, first, second, variables)()
    return result


def choose(test: Any, then: Body, otherwise: Body) -> Any:
    """`then() if test else otherwise()`."""
    if type(flag := truth(test)) is bool:
        return then() if flag else otherwise()
    return _chosen(flag, then, otherwise, then)


def and_then(x: Any, rest: Body) -> Any:
    """`x and rest()`."""
    if type(flag := truth(x)) is bool:
        return rest() if flag else x
    return _chosen(flag, rest, lambda: x, rest)


def or_else(x: Any, rest: Body) -> Any:
    """`x or rest()`."""
    if type(flag := truth(x)) is bool:
        return x if flag else rest()
    return _chosen(flag, lambda: x, rest, rest)


def both(x: Any, rest: Body) -> Any:
    """`bool(x and rest())`."""
    if type(flag := truth(x)) is bool:
        return flag and truth(rest())
    return _chosen(flag, lambda: truth(rest()), lambda: False, rest)


def either(x: Any, rest: Body) -> Any:
    """`bool(x or rest())`."""
    if type(flag := truth(x)) is bool:
        return flag or truth(rest())
    return _chosen(flag, lambda: True, lambda: truth(rest()), rest)


def for_each_option(choice: Choice, function: Callable[[Any], Any]) -> Any:
    """`function` of whichever option was chosen."""

    def from_place(i: int) -> Any:
        option = choice.options[i]
        if i == len(choice.options) - 1:
            return function(option)
        is_chosen = choice.number == number_for(option)
        return _chosen(is_chosen, lambda: function(option), lambda: from_place(i + 1), None)

    return from_place(0)


def at_position(function: Callable[[int], Any], position: Any, among: range) -> Any:
    """`function(position)`, by a branch for each position."""
    if len(among) == 1:
        return function(among[0])
    low, high = among[: len(among) // 2], among[len(among) // 2 :]
    return choose(
        position < high.start,
        lambda: at_position(function, position, low),
        lambda: at_position(function, position, high),
    )
