"""Raises, when the program runs, the error that Python code raised under a traced condition."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from fandhe.adapt.control.attempts import Attempt, line_of, users_line
from fandhe.adapt.control.texts import Texts, without_marks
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


class _Copies:
    """Makes copies of an error. Its class may take any arguments, so `__init__` is not called."""

    def __init__(self, error: Exception, args: Iterable[Any]) -> None:
        self.kind, self.args, self.attributes = type(error), tuple(args), dict(vars(error))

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


def _call_host(
    host: Callable[..., Any], values: Sequence[Value], flag: Value, line: SourceLine | None
) -> None:
    """The flag keeps the call in its branch, and the check keeps it from being removed."""
    params = {"host": host, "results": (Spec((), INT64),), "method": "sequential"}
    (result,) = Equation(callback_p, (), (), params, line).apply(*map(stop_gradient, values), flag)
    _forbid(result, RuntimeError, line)


def warn(message: Any, category: Any = None, *args: Any, **kwargs: Any) -> None:
    """`warnings.warn`, in an attempt. The program warns when it takes the branch that this is in."""
    attempt, line = thread.attempt, users_line()
    if attempt.flag is None or line is None:
        attempt.stop("it calls warnings.warn")
    texts, attempt.texts = attempt.texts, Texts()
    kind = type(message) if isinstance(message, Warning) else category or UserWarning

    def host(values: Sequence[Value], _: Any) -> list[Value]:
        warnings.warn_explicit(texts.filled(str(message), values), kind, line.file, line.number)
        return [np.zeros((), INT64)]

    _call_host(host, texts.values, attempt.flag, line)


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
            _call_host(host, values, flag, line)
        return []

    if texts.values or tape.effectful:
        switch_values(flag, [list, fail], [])
    _forbid(flag, copies, line)
