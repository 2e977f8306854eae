"""Errors, warnings and logs under a traced condition, which happen when the program takes that branch."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from fandhe.adapt.control.speculation.attempts import Attempt, line_of, users_line
from fandhe.adapt.control.speculation.texts import Texts, without_marks
from fandhe.adapt.staging import thread
from fandhe.adapt.values import ARRAYS
from fandhe.control.callback import callback_p
from fandhe.control.switch import switch_values
from fandhe.core.dtypes import INT64
from fandhe.core.spec import Spec, Value
from fandhe.core.tape import Equation
from fandhe.core.tracebacks import SourceLine
from fandhe.primitives.arithmetic import stop_gradient
from fandhe.primitives.elementwise import convert
from fandhe.primitives.indexing import check_range_p

_LEVELS = ("debug", "info", "warning", "error", "critical")
_UNCAUGHT = "An `except` clause cannot catch an error that a traced condition raises under jit or vmap."


class _Copies:
    """Makes copies of an error. Its class may take any arguments, so `__init__` is not called."""

    def __init__(self, error: Exception, args: Iterable[Any]) -> None:
        self.kind, self.args, self.attributes = type(error), tuple(args), dict(vars(error))
        if thread.tries:
            self.attributes["__notes__"] = [*getattr(error, "__notes__", ()), _UNCAUGHT]

    def __call__(self, _: str = "") -> Exception:
        error = self.kind.__new__(self.kind)
        error.args = self.args
        vars(error).update(self.attributes)
        return error

    def __repr__(self) -> str:
        return self.kind.__name__


def _forbid(flag: Value, error: Callable[[str], Exception], line: SourceLine | None) -> None:
    params = {"low": 0, "high": 1, "error": error, "message": ""}
    Equation(check_range_p, (), (), params, line).apply(convert(flag, INT64))


def call_host(
    host: Callable[..., Any], values: Sequence[Value], flag: Value, line: SourceLine | None
) -> None:
    """The flag keeps the call in its branch, and the check keeps it from being removed."""
    params = {"host": host, "results": (Spec((), INT64),), "method": "sequential"}
    (result,) = Equation(callback_p, (), (), params, line).apply(*map(stop_gradient, values), flag)
    _forbid(result, RuntimeError, line)


def is_report(function: Any) -> bool:
    """Whether `function` only warns or logs."""
    is_logging = (
        getattr(function, "__module__", "") == "logging" and getattr(function, "__name__", "") in _LEVELS
    )
    return is_logging or function is warnings.warn


def report_later(function: Any, /, *args: Any, **kwargs: Any) -> None:
    """Has the program warn or log when it takes the branch that is being traced."""
    attempt, line = thread.attempt, users_line()
    texts, attempt.texts = attempt.texts, Texts()
    given = [*args, *kwargs.values()]
    places = {
        i: len(texts.values) + k for k, i in enumerate(i for i, x in enumerate(given) if type(x) in ARRAYS)
    }
    operands = [*texts.values, *(given[i]._value for i in places)]

    def host(values: Sequence[Value], _: Any) -> list[Value]:
        known = [
            values[places[i]][()] if i in places else texts.filled(x, values) for i, x in enumerate(given)
        ]
        positional, named = known[: len(args)], dict(zip(kwargs, known[len(args) :], strict=True))
        if function is warnings.warn and line is not None:
            named |= zip(("message", "category"), positional, strict=False)
            warnings.warn_explicit(
                named["message"], named.get("category") or UserWarning, line.file, line.number
            )
        else:
            function(*positional, **named)
        return [np.zeros((), INT64)]

    call_host(host, operands, attempt.flag, line)


def raise_where(flag: Value, attempt: Attempt) -> None:
    """Has the program raise what `attempt` raised if the traced `flag` holds, after the attempt's checks."""
    error, texts = attempt.raised, attempt.texts
    assert error is not None
    line, args = line_of(error), [texts.mark(str, x) if type(x) in ARRAYS else x for x in error.args]
    copies = _Copies(error, args if texts.values else map(without_marks, args))
    tape, captured = attempt.finish(texts.values)
    tape = tape.pruned(tape.outputs)

    def host(values: Sequence[Value], _: Any) -> list[Value]:
        filled = copies()
        filled.args = tuple(texts.filled(x, values) for x in filled.args)
        raise filled

    def fail() -> list[Value]:
        if values := tape(*captured):
            call_host(host, values, flag, line)
        return []

    if texts.values or tape.effectful:
        switch_values(flag, [list, fail], [])
    _forbid(flag, copies, line)
