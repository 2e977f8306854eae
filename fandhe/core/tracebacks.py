"""What errors show of the user's code.

Tracebacks leave fandhe's own frames out, unless `FANDHE_TRACEBACK=full` is set. An error that is raised after
the code that caused it was traced ends with that code's `SourceLine`.
"""

from __future__ import annotations

import contextlib
import functools
import linecache
import os
from collections.abc import Callable
from types import CodeType, FrameType, TracebackType
from typing import NamedTuple, ParamSpec, TypeVar

import numpy as np

from fandhe.core.errors import NaNError, RuleRecursionError

P = ParamSpec("P")
R = TypeVar("R")

# Their frames are hidden too, where fandhe called them.
_DEPENDENCIES = frozenset({"contextlib", "functools", "inspect", "numpy", "opt_einsum", "optree"})

_LIBRARIES = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(np.__file__) + os.sep,
    contextlib.__file__,
)


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_block(inner: CodeType, outer: CodeType) -> bool:
    """Whether `inner` is a branch or a loop's body in `outer`, of which `fd.adapt` has made a function."""
    return inner.co_qualname == outer.co_qualname and inner in outer.co_consts


def _line_of(entry: TracebackType) -> tuple[CodeType, int]:
    return entry.tb_frame.f_code, entry.tb_lineno


def _user_frames(entry: TracebackType | None, once: bool) -> TracebackType | None:
    """With `once`, a line that a recursion comes back to is shown only the first time."""
    kept, is_ours = list[TracebackType](), False
    while entry is not None:
        package = package_of(entry.tb_frame)
        is_ours = package == "fandhe" or (is_ours and package in _DEPENDENCIES)
        is_repeat = once and any(_line_of(each) == _line_of(entry) for each in kept)
        if not (is_ours or is_repeat):
            if kept and _is_block(entry.tb_frame.f_code, kept[-1].tb_frame.f_code):
                kept.pop()
            kept.append(entry)
        entry = entry.tb_next
    for each in reversed(kept):
        entry = TracebackType(entry, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return entry


def hide_frames(error: Exception) -> None:
    """Leaves only the user's frames in the traceback of `error`, and of the errors chained to it."""
    pending: list[BaseException | None] = [] if os.environ.get("FANDHE_TRACEBACK") == "full" else [error]
    seen = set()
    while pending:
        if (each := pending.pop()) is not None and id(each) not in seen:
            seen.add(id(each))
            each.with_traceback(_user_frames(each.__traceback__, isinstance(each, RuleRecursionError)))
            pending += each.__cause__, each.__context__
            pending += each.exceptions if isinstance(each, BaseExceptionGroup) else ()


def entry_point(function: Callable[P, R]) -> Callable[P, R]:
    """Decorates a public function, so that the tracebacks of its errors show the user's frames."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            hide_frames(error)
            raise error  # Set FANDHE_TRACEBACK=full to see fandhe's own frames.

    return call


def is_library(file: str) -> bool:
    return file.startswith(_LIBRARIES)


class SourceLine(NamedTuple):
    file: str
    number: int
    function: str

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        return f'  File "{self.file}", line {self.number}, in {self.function}\n    {text}'.rstrip()


def add_line(error: BaseException, line: SourceLine | None) -> None:
    """Ends the error's message with the line, as a traceback shows one. A `NaNError` has its own."""
    if line is not None and len(error.args) == 1 and not isinstance(error, NaNError):
        error.args = (f"{error}\n{line}",)
