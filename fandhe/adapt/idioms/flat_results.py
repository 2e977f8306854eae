"""Warns when a function rounds to a few decimals, and its result is left with no derivative at all.

`return round(distance, 6)` is meant to tidy a number, not to make it a constant. Where a part of the
derivative survives, the rounding is taken to be meant.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from fandhe.adapt import escapes
from fandhe.adapt.values import ARRAYS, arrays_in, is_differentiated, is_traced, reaches
from fandhe.core.tape import TapeTrace, users_line
from fandhe.core.trace import open_traces
from fandhe.core.tracebacks import SourceLine
from fandhe.interpreters.higher_order import active_outputs
from fandhe.interpreters.squares.trace import DerivativeTrace
from fandhe.transforms.custom import custom_jvp


class _Thread(threading.local):
    # The last line of the current adapted call that rounded what may have had a derivative.
    line: SourceLine | None = None


_thread = _Thread()


def _innermost() -> Any:
    return next((x for x in reversed(open_traces()) if isinstance(x, (DerivativeTrace, TapeTrace))), None)


def note_rounding(x: Any) -> None:
    if is_differentiated(x._value) or isinstance(_innermost(), TapeTrace):
        _thread.line = users_line()


def _warn(line: SourceLine) -> None:
    message = (
        f"adapt: line {line.number} of {line.function} rounds to a few decimals, which has a slope of zero, "
        "and the result has no other derivative. Remove the rounding, or round to 7 decimals or more, which "
        "keeps the derivative. If a constant is what you want, pass fd.stop_gradient(x)."
    )
    warnings.warn_explicit(message, RuntimeWarning, line.file, line.number)


def _has_floats(x: Any) -> bool:
    if isinstance(x, (list, tuple, dict)):
        return any(map(_has_floats, x.values() if isinstance(x, dict) else x))
    if type(x) in ARRAYS or isinstance(x, (np.ndarray, np.generic)):
        return x.dtype.kind in "fc"
    return not (x is None or isinstance(x, (int, str)))


def _warning_later(result: Any, arguments: Any, trace: TapeTrace, line: SourceLine) -> Any:
    """`result`, which is going on a tape. If it is flat, it warns when the tape is differentiated."""
    outs, inputs = (
        [x for x in arrays_in(y) if is_traced(x) and x.dtype.kind in "fc"] for y in (result, arguments)
    )
    if not (outs and inputs and all(trace.owns(x._value) for x in outs)):
        return result
    tape = trace.finish(x._value for x in outs)[0]
    if any(active_outputs(tape, (True,) * len(tape.inputs))):
        return result

    @custom_jvp
    def flat(x: Any, *_: Any) -> Any:
        return x

    @flat.defjvp
    def rule(primals: Any, tangents: Any) -> Any:
        _warn(line)
        return primals[0], tangents[0]

    marked = flat(outs[0], *inputs)
    return escapes.Replacement(lambda x: marked if x is outs[0] else x).within(result)


def checked_call(run: Callable[[Any, Any], Any], args: Any, kwargs: Any) -> Any:
    """`run(args, kwargs)`, which calls an adapted function."""
    outer, _thread.line = _thread.line, None
    try:
        result = run(args, kwargs)
    finally:
        line, _thread.line = _thread.line, outer
    if line is None or not _has_floats(result):
        return result
    if isinstance(trace := _innermost(), TapeTrace):
        return _warning_later(result, (args, kwargs), trace, line)
    if trace and not reaches([result], lambda x: type(x) in ARRAYS and is_differentiated(x._value)):
        _warn(line)
    return result
