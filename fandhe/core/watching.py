"""Lets a debugger see every call of a primitive."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from fandhe.core.dispatch import WATCHERS
from fandhe.core.primitive import Primitive, unwatched
from fandhe.core.spec import Value
from fandhe.core.trace import Params

__all__ = ["WATCHERS", "unwatched", "watcher", "watching"]

Watcher = Callable[[Primitive, tuple[Value, ...], Params], Any]


def watcher() -> Watcher | None:
    """This thread's watcher."""
    return WATCHERS.get(threading.get_ident()) if WATCHERS else None


def _install(new: Watcher | None) -> None:
    if new is None:
        WATCHERS.pop(threading.get_ident(), None)
    else:
        WATCHERS[threading.get_ident()] = new


@contextmanager
def watching(new: Watcher | None) -> Iterator[None]:
    """Sends this thread's calls of primitives to `new`, which can make them through `unwatched`."""
    before = watcher()
    _install(new)
    try:
        yield
    finally:
        _install(before)
