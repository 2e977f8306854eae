"""The settings that change what a program does. Each holds for the process, unless a thread overrides it.

They are not context variables, since derivative rules, the user's included, run in a context of their own.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fandhe.core.errors import ArgumentError


def _asks_for_float32() -> bool:
    name = os.environ.get("FANDHE_DEFAULT_FLOAT", "").strip()
    if name not in ("", "float32", "float64"):
        raise ArgumentError(f"FANDHE_DEFAULT_FLOAT must be float32 or float64, not {name!r}.")
    return name == "float32"


class Settings:
    """The attributes of the class are the process's values, and those of `settings` this thread's."""

    # Whether the default float is float32.
    single = _asks_for_float32()
    jit_disabled = False


# Its attributes are this thread's overrides.
own = threading.local()


class _PerThread(Settings):
    """What `settings` becomes at the first override. Until then, reading one costs no look at the thread."""

    single = property(lambda _: getattr(own, "single", Settings.single))
    jit_disabled = property(lambda _: getattr(own, "jit_disabled", Settings.jit_disabled))


settings = Settings()


def override(name: str, value: bool | None) -> bool | None:
    """Sets this thread's value, and returns the one that it replaces. None stands for the process's."""
    settings.__class__ = _PerThread
    before: bool | None = vars(own).pop(name, None)
    if value is not None:
        setattr(own, name, value)
    return before


@contextmanager
def overriding(name: str, value: bool) -> Iterator[None]:
    before = override(name, value)
    try:
        yield
    finally:
        override(name, before)
