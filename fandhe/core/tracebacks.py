"""Leaves fandhe's own frames out of tracebacks, unless `FANDHE_TRACEBACK=full` is set."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from types import TracebackType
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

# Their frames are hidden too, where fandhe called them.
_DEPENDENCIES = frozenset({"contextlib", "functools", "inspect", "numpy", "opt_einsum", "optree"})


def _user_frames(entry: TracebackType | None) -> TracebackType | None:
    kept, is_ours = [], False
    while entry is not None:
        package = str(entry.tb_frame.f_globals.get("__name__")).partition(".")[0]
        is_ours = package == "fandhe" or (is_ours and package in _DEPENDENCIES)
        if not is_ours:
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
            each.with_traceback(_user_frames(each.__traceback__))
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
