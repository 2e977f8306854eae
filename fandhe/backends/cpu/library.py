"""Finds and loads the native library. Importing this module loads nothing."""

import functools
import importlib
import os
from typing import Any

_PACKAGE = os.path.dirname(os.path.abspath(__file__))
_LIBRARY = os.path.join(_PACKAGE, "libfandhe.so")
_MAX_THREADS = 256
_HOW_TO_BUILD = (
    "Build it with `pip install .` or `pip install -e .` in fandhe's source folder; it needs a C compiler."
)


@functools.cache
def load() -> tuple[Any, Any]:
    """The cffi `FFI` that knows `abi.h`, and the library, with its thread count set."""
    threads = _requested_threads()
    try:
        ffi = importlib.import_module("fandhe.backends.cpu._abi").ffi  # written by setup.py
        # Never unloaded, since the pool's threads run its code until the process ends.
        lib: Any = ffi.dlopen(_LIBRARY, os.RTLD_NOW | os.RTLD_NODELETE)
    except (ImportError, OSError) as error:
        problem = "cannot be loaded" if os.path.exists(_LIBRARY) else "is missing"
        raise ImportError(f"fandhe's native library {_LIBRARY} {problem}. {_HOW_TO_BUILD}") from error
    if threads is not None:
        lib.fd_set_threads(threads)
    return ffi, lib


def get_threads() -> int:
    """The number of threads that share a job, the caller included."""
    return int(load()[1].fd_get_threads())


def set_threads(count: int) -> None:
    load()[1].fd_set_threads(count)


def variants() -> list[str]:
    """The instruction sets that this machine can run, best first. The first is the default."""
    ffi, lib = load()
    names: list[str] = []
    while name := lib.fd_variant_name(len(names)):
        names.append(ffi.string(name).decode())
    return names


def use_variant(name: str) -> None:
    """Makes the whole process use the kernels for one of `variants()`."""
    names = variants()
    if name not in names:
        raise ValueError(f"use_variant: this machine runs {', '.join(names)}, not {name!r}.")
    load()[1].fd_set_variant(names.index(name))


def _requested_threads() -> int | None:
    text = os.environ.get("FANDHE_NUM_THREADS", "").strip()
    if not text:
        return None
    if not (text.isdecimal() and 1 <= int(text) <= _MAX_THREADS):
        raise ValueError(
            f"FANDHE_NUM_THREADS must be a whole number from 1 to {_MAX_THREADS}, not {text!r}. "
            "Unset it to use every CPU that the process may run on."
        )
    return int(text)
