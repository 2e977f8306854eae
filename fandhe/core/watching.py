"""Lets a debugger see every call of a primitive, at no cost while there is none."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from fandhe.core.primitive import Primitive
from fandhe.core.spec import Value
from fandhe.core.trace import Params

Watcher = Callable[[Primitive, tuple[Value, ...], Params], Any]

# By thread. Code that runs a kernel without calling its primitive must step aside while there are any.
WATCHERS: dict[int, Watcher] = {}

unwatched = Primitive.__call__
_lock = threading.Lock()


def watcher() -> Watcher | None:
    """This thread's watcher."""
    return WATCHERS.get(threading.get_ident()) if WATCHERS else None


def _watched(primitive: Primitive, *args: Value, **params: Any) -> Any:
    found = watcher()
    return unwatched(primitive, *args, **params) if found is None else found(primitive, args, params)


def _install(new: Watcher | None) -> None:
    with _lock:
        if new is None:
            WATCHERS.pop(threading.get_ident(), None)
        else:
            WATCHERS[threading.get_ident()] = new
        Primitive.__call__ = _watched if WATCHERS else unwatched  # type: ignore[method-assign,assignment]


@contextmanager
def watching(new: Watcher | None) -> Iterator[None]:
    """Sends this thread's calls of primitives to `new`, which can make them through `unwatched`."""
    before = watcher()
    _install(new)
    try:
        yield
    finally:
        _install(before)
