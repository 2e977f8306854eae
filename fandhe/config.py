"""Settings: the default float, turning `jit` off, and `update` for the flags that JAX programs set."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.errors import ArgumentError, DTypeError, UnsupportedError
from fandhe.core.primitive import set_watcher, watcher
from fandhe.core.settings import Settings, override, overriding, own, settings
from fandhe.numpy.operands import check_choice
from fandhe.transforms import debugging

__all__ = ["read", "update"]

_PRECISIONS = (None, "default", "high", "highest", "bfloat16", "tensorfloat32", "float32")
_serials = itertools.count()


def _is_single(operation: str, dtype: Any) -> bool:
    try:
        found = None if dtype is None else np.dtype(dtype)
    except (TypeError, ValueError):
        found = None
    if found is None or found not in (dtypes.FLOAT32, dtypes.FLOAT64):
        raise DTypeError(f"{operation}: the default float must be float32 or float64, not {dtype!r}.")
    return bool(found == dtypes.FLOAT32)


class _Choice:
    """What `default_float(dtype)` returns.

    The call cannot know whether a `with` follows, and other threads must never see a block's value. So the
    calling thread has the value at once, and the process gets it when this is dropped unentered.
    """

    _published = -1

    def __init__(self, single: bool) -> None:
        self._single, self._serial, self._pending = single, next(_serials), True
        self._before = [override("single", single)]
        self._own = vars(own)
        self._own["choice"] = self._serial

    def __enter__(self) -> None:
        if not self._pending:
            self._before.append(override("single", self._single))
        self._pending = False
        own.blocks = getattr(own, "blocks", 0) + 1

    def __exit__(self, *exception: object) -> None:
        own.blocks -= 1
        override("single", self._before.pop())

    def __del__(self) -> None:
        if self._pending and self._serial > _Choice._published:
            Settings.single, _Choice._published = self._single, self._serial
            if self._own["choice"] == self._serial and not self._own.get("blocks"):
                self._own.pop("single", None)


def default_float(dtype: Any = ...) -> Any:
    """Sets the dtype of floats that nothing else gives one: float64, which is the default, or float32.

    As a statement it sets that of the process, and in a `with` that of this thread, for the block. With no
    argument it returns the current one. `FANDHE_DEFAULT_FLOAT` gives the first.

    With float32, integers do not widen floats, and other libraries' float64 arrays are narrowed as they
    enter, as in JAX. An `Array` keeps its dtype, `dtype=` is obeyed, and `fd.adapt` keeps NumPy's rules.

    >>> import fandhe.numpy as xp
    >>> with default_float("float32"):
    ...     xp.arange(3) / 2
    Array([0. , 0.5, 1. ], dtype=float32)
    """
    return dtypes.default_float() if dtype is ... else _Choice(_is_single("default_float", dtype))


def enable_x64(new_val: bool = True) -> AbstractContextManager[None]:
    """JAX's spelling of a `default_float` block: float64, or with False float32."""
    return overriding("single", not _as_flag("enable_x64", new_val))


def disable_jit(disable: bool = True) -> AbstractContextManager[None]:
    """A context in which this thread runs compiled functions, loops and checkpoints as plain Python.

    `print` and a debugger then see values, and Python may branch on them.

    >>> import fandhe as fd
    >>> with disable_jit():
    ...     total = fd.fori_loop(0, 2, lambda i, total: print(i, total) or total + 5, 0)
    0 0
    1 5
    """
    return overriding("jit_disabled", _as_flag("disable_jit", disable))


def default_matmul_precision(precision: str | None) -> AbstractContextManager[None]:
    """Checks JAX's name for the least precision that products may have. Here they always have the most."""
    check_choice("default_matmul_precision", "precision", precision, _PRECISIONS)
    return nullcontext()


def _as_flag(operation: str, value: Any) -> bool:
    if not isinstance(value, (int, np.bool_)) or value not in (0, 1):
        raise ArgumentError(f"{operation}: expected True or False, not {value!r}.")
    return bool(value)


def _check_platform(value: Any) -> None:
    if value not in (None, "", "cpu"):
        raise UnsupportedError(
            f"config.update: new arrays go on the CPU, not on {value!r}. Move them with fd.device_put."
        )


def _set_debug_nans(value: Any) -> None:
    set_watcher(debugging.Debugger(strict=False) if _as_flag("config.update", value) else None)


_SETTERS: dict[str, Callable[[Any], object]] = {
    "default_float": lambda value: _Choice(_is_single("config.update", value)),
    "enable_x64": lambda value: _Choice(not _as_flag("config.update", value)),
    "disable_jit": lambda value: setattr(Settings, "jit_disabled", _as_flag("config.update", value)),
    "debug_nans": _set_debug_nans,
    "default_matmul_precision": default_matmul_precision,
    "platform_name": _check_platform,
    "platforms": _check_platform,
}
_GETTERS: dict[str, Callable[[], Any]] = {
    "default_float": dtypes.default_float,
    "enable_x64": lambda: not settings.single,
    "disable_jit": lambda: settings.jit_disabled,
    "debug_nans": lambda: isinstance(watcher(), debugging.Debugger),
    "default_matmul_precision": lambda: "highest",
    "platform_name": lambda: "cpu",
    "platforms": lambda: "cpu",
}


def _flag(operation: str, name: str) -> str:
    short = str(name).removeprefix("jax_")
    if short not in _SETTERS:
        raise UnsupportedError(f"{operation}: there is no flag {name!r}. These exist: {', '.join(_SETTERS)}.")
    return short


def update(name: str, val: Any) -> None:
    """Sets a flag for the process, or `debug_nans` for this thread. A name may start with `jax_`.

    The flags are `default_float`, `enable_x64`, `disable_jit`, `debug_nans`, `default_matmul_precision`, and
    `platform_name` and `platforms`, which must be "cpu". Any other raises.
    """
    _SETTERS[_flag("config.update", name)](val)


def read(name: str) -> Any:
    """The value that a flag has in this thread. `config.jax_enable_x64` and the like give it too.

    >>> read("jax_enable_x64")
    True
    """
    return _GETTERS[_flag("config.read", name)]()


def __getattr__(name: str) -> Any:
    if name.removeprefix("jax_") not in _GETTERS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return read(name)
