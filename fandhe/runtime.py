"""Fetching and waiting for results, asking about devices, and other everyday names of JAX's."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from fandhe.backends.devices import devices
from fandhe.core import placement, pytree
from fandhe.core.array import Array
from fandhe.core.devices import CPU, OPENED
from fandhe.core.errors import DTypeError
from fandhe.core.pytree import Tree
from fandhe.core.tracebacks import entry_point
from fandhe.transforms.boundary import Function, check_callable

T = TypeVar("T")


@entry_point
def device_get(x: Tree) -> Any:
    """A pytree like `x`, with a NumPy copy of each `Array`. Other leaves are unchanged.

    >>> import fandhe.numpy as xp
    >>> device_get({"w": xp.ones(2), "steps": 3})
    {'w': array([1., 1.]), 'steps': 3}
    """
    return pytree.map_leaves(lambda leaf: np.array(leaf) if isinstance(leaf, Array) else leaf, x)


def block_until_ready(x: T) -> T:
    """The pytree `x`, once the devices of its arrays have done their work. Any other leaf is ready."""
    for leaf in pytree.flatten(x)[0]:
        if isinstance(leaf, Array):
            placement.block_until_ready(leaf)
    return x


def effects_barrier() -> None:
    """Waits for the work queued on every GPU. Callbacks need no waiting: they run before a call returns."""
    for trace in list(OPENED.values()):
        trace.wait()


def default_backend() -> str:
    """Where new arrays go, which is always `"cpu"`."""
    return CPU


def device_count(backend: str | None = None) -> int:
    """The number of devices of one kind, as `devices` takes it. By default that is the CPU, which is one."""
    return len(devices(backend or CPU))


def process_index() -> int:
    """`fd.distributed.rank()`."""
    return int(importlib.import_module("fandhe.distributed").rank())


def process_count() -> int:
    """`fd.distributed.size()`."""
    return int(importlib.import_module("fandhe.distributed").size())


@contextmanager
def named_scope(name: str) -> Iterator[None]:
    """A context or decorator that labels its code. An error raised inside gets a note with the name."""
    if not isinstance(name, str):
        raise DTypeError(f"named_scope: the name must be a string, not {type(name).__name__}.")
    try:
        yield
    except Exception as error:
        error.add_note(f"in the scope {name!r}")
        raise


def named_call(fun: Function, *, name: str | None = None) -> Function:
    """`fun` inside a `named_scope`, which by default has the function's name."""
    check_callable("named_call", fun)
    return named_scope(getattr(fun, "__name__", "call") if name is None else name)(fun)


@contextmanager
def ensure_compile_time_eval() -> Iterator[None]:
    """A context in which operations on constants run at once, even under `jit`. Here they always do."""
    yield


local_devices, local_device_count = devices, device_count
