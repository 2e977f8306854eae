"""Who may write to a buffer.

Values are immutable, with two wrinkles. A buffer that only one handle can reach may be overwritten,
since nobody can tell. A buffer borrowed from another library may change under us, so whatever keeps
it must copy it. Borrowed buffers are held through read-only views, a mark that their own views inherit.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from fandhe.core.spec import Value
from fandhe.core.trace import Tracer

# Below this many bytes, copying a borrowed buffer again is cheaper than looking for an earlier copy.
_WORTH_SHARING = 2048

# The ids of the buffers that an `overwrite` in progress has given up. No other thread can reach them.
_donated: set[int] = set()


def _references(holder: object, name: str) -> int:
    return sys.getrefcount(getattr(holder, name))


_SOLE = _references(SimpleNamespace(probe=object()), "probe")


def is_sole_owner(holder: object, name: str) -> bool:
    """Whether nothing but the attribute `holder.name` refers to its value."""
    return _references(holder, name) <= _SOLE


def exclusive_buffers(holder: object, name: str) -> list[int]:
    """The ids of the writeable buffers that can be reached only through the attribute `holder.name`."""
    if _references(holder, name) > _SOLE:
        return []
    value = getattr(holder, name)
    if type(value) is np.ndarray:
        if not value.flags.writeable:
            return []
        if value.flags.owndata:
            return [id(value)]
        return exclusive_buffers(value, "base")
    if isinstance(value, Tracer):
        return [buffer for part in value.parts for buffer in exclusive_buffers(value, part)]
    return []


def overwrite(holder: object, name: str, edit: Callable[[Value], Value]) -> Value:
    """`edit(holder.name)`, in place where possible. The caller must then drop the old value."""
    buffers = exclusive_buffers(holder, name)
    try:
        _donated.update(buffers)
        return edit(getattr(holder, name))
    finally:
        _donated.difference_update(buffers)


def writeable(x: Value) -> np.ndarray[Any, Any]:
    """For a kernel that updates `x`: `x` itself if it was given up, or else a copy."""
    if type(x) is np.ndarray and id(x if x.base is None else x.base) in _donated and x.flags.writeable:
        return x
    return np.array(x, order="C")


def is_borrowed(value: Value) -> bool:
    return type(value) is np.ndarray and not value.flags.writeable


def address_of(x: np.ndarray[Any, Any]) -> int:
    """Where the first element is.

    Not from `__array_interface__`, whose keys NumPy interns and frees at each use. In a long run, that makes
    Python rebuild its table of interned strings.
    """
    return x.ctypes.data


def compact(x: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """`x` with each axis that it is merely broadcast along cut to size 1."""
    if 0 not in x.strides:
        return x
    return x[tuple(slice(None) if stride else slice(0, 1) for stride in x.strides)]


def snapshot(value: Value) -> Value:
    """A value that will not change, whatever happens to a buffer that it borrows."""
    if type(value) is not np.ndarray:
        return value.with_parts(snapshot) if isinstance(value, Tracer) else value
    if value.flags.writeable:
        return value
    copy = compact(value).copy(order="K")
    return copy if copy.shape == value.shape else np.broadcast_to(copy, value.shape)


class Snapshots:
    """`snapshot` for a tape: a large buffer that is saved again unchanged is copied only once."""

    def __init__(self) -> None:
        self._copies: dict[tuple[Any, ...], np.ndarray[Any, Any]] = {}

    def __call__(self, value: Value) -> Value:
        if isinstance(value, Tracer):
            return value.with_parts(self)
        if type(value) is not np.ndarray or value.flags.writeable:
            return value
        if value.nbytes < _WORTH_SHARING or 0 in value.strides:
            return snapshot(value)
        key = (address_of(value), value.shape, value.strides, value.dtype)
        copy = self._copies.get(key)
        if copy is None or not _same_bits(copy, value):
            copy = self._copies[key] = value.copy(order="K")
        return copy


def _same_bits(a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> bool:
    if a.dtype.kind == "c":
        return _same_bits(a.real, b.real) and _same_bits(a.imag, b.imag)
    bits = f"u{a.itemsize}"
    return bool((a.view(bits) == b.view(bits)).all())
