"""Subscripts and iteration, for adapted code."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fandhe.adapt import escapes
from fandhe.adapt.calls import callee, is_foreign, special
from fandhe.adapt.escapes import PRINTING
from fandhe.adapt.idioms import text
from fandhe.adapt.operators import Updated, is_absent
from fandhe.adapt.shadows import SHADOWS, all_live, live, owner_of, reaches_traced
from fandhe.adapt.values import (
    ARRAYS,
    ATOMS,
    NUMBERS,
    SEQUENCES,
    Subclassed,
    as_objects,
    converted,
    demoted,
    holds_traced,
    is_traced,
    number_of,
    plain_key,
    root_of,
)
from fandhe.core import dtypes
from fandhe.core.array import Array, Shared
from fandhe.core.trace import Tracer
from fandhe.numpy.arrays.creation import asarray, astype
from fandhe.numpy.index_items import items_of
from fandhe.numpy.indexing.assignment import Flat
from fandhe.numpy.memory_order import with_buffer_strides
from fandhe.numpy.subscripts import getitem, setitem

_BUILT_IN = frozenset({list, tuple, dict, str, range})
_NATIVE = _BUILT_IN | ATOMS | ARRAYS | {np.ndarray}


class _Following(Array):
    """The base of a traced slice of a NumPy array: its memory, or its shadow from when it has one."""

    __slots__ = ("_array", "_borrowed")

    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self._array, self._borrowed = array, Shared(array)

    def _current(self) -> Array:
        current = live(self._array)
        return current if isinstance(current, Array) else self._borrowed

    @property
    def _value(self) -> Any:
        return self._current()._value

    @property
    def _version(self) -> int:  # type: ignore[override]
        current = self._current()
        return root_of(current)._version + (current is not self._borrowed)

    def _edit(self, edit: Callable[[Any], Any]) -> None:
        escapes.writable(self._array, ())._edit(edit)


def _flat(x: Any) -> Any:
    """A NumPy array's `flat` as that of its shadow, if it has one."""
    return Flat(current) if type(current := live(x.base)) in ARRAYS else x


def get_item(x: Any, index: Any) -> Any:
    cls = type(x)
    if cls is np.ndarray:
        if SHADOWS and (x.base is not None or id(x) in SHADOWS) and (current := live(x)) is not x:
            return get_item(current, index)
        if type(index) is int or not holds_traced(index := all_live(index)):
            return x[index]
        if holds_traced([each for each in items_of(index) if type(each) is slice]):
            return getitem(_Following(x), index, clips=True)
        # A write through the result would not reach `x`, and `Shared` refuses it.
        return getitem(with_buffer_strides(Shared(x)), index)
    if cls in ARRAYS:
        result = getitem(x, index if type(index) is int or not SHADOWS else all_live(index), clips=True)
        return result if isinstance(result._value, Tracer) else demoted(result, (x,))
    if cls in _BUILT_IN:
        if cls is dict and type(index) not in ATOMS and is_absent(index, x):
            raise KeyError(plain_key(index))
        if PRINTING and cls is dict:
            text.check_key(x, index, is_test=False)
        return x[index]
    if cls is np.flatiter:
        flat, index = _flat(x), all_live(index)
        return (Flat(Shared(x.base)) if flat is x and holds_traced(index) else flat)[index]
    follow = special(x, "__getitem__")
    if PRINTING and isinstance(x, dict):
        text.check_key(x, index, is_test=False)
    if follow is None and isinstance(x, dict) and index not in x:
        follow = special(x, "__missing__")
    return live(x)[index] if follow is None else follow(index)


def storable(value: Any, dtype: np.dtype[Any]) -> Any:
    """`value` for an array of `dtype`. NumPy cuts off a fraction for integers, which leaves no derivative."""
    if not holds_traced(value):
        return value
    value = converted(value if type(value) in ARRAYS else asarray(value), dtype)
    return value if dtypes.is_inexact(dtype) else astype(value, dtype)


def _is_numeric(x: Any) -> bool:
    return (type(x) in ARRAYS or type(x) is np.ndarray) and live(x).dtype.kind != "O"


def set_item(value: Any, x: Any, index: Any) -> None:
    cls = type(x)
    if type(value) is Subclassed and (cls in ARRAYS or (cls is np.ndarray and x.dtype.kind != "O")):
        value = number_of(value)
    elif type(value) not in _NATIVE and _is_numeric(x) and is_foreign(value) and reaches_traced(value):
        value = callee(np.asarray)(value, live(x).dtype)
    if cls is np.ndarray:
        if not SHADOWS and type(value) in NUMBERS and type(index) is int:
            x[index] = value
            return
        x = live(x)
        if type(x) is np.ndarray:
            if x.dtype.kind == "O":
                return _set_object(value, x, index)
            value, index = all_live(value), all_live(index)
            if x.dtype.kind in "biu":
                value = demoted(storable(value, x.dtype))
            if not (is_traced(value) or holds_traced((value, index))):
                x[index] = value
                return
            x = escapes.writable(x, (value, index))
    elif cls not in ARRAYS:
        return _set_other(value, x, index)
    if SHADOWS and type(value) not in ARRAYS:
        value = all_live(value)
    if type(index) is not int:
        index = all_live(index)
    dtype = x._value.dtype
    is_ready = type(value) in ARRAYS and value._value.dtype is dtype
    setitem(x, index, value if is_ready else storable(value, dtype), clips=True)


def _set_object(value: Any, x: Any, index: Any) -> None:
    """An array of objects holds traced scalars as it does any others."""
    if type(value) in ARRAYS:
        boxed = np.empty(value.shape if isinstance(x[index], np.ndarray) else (), object)
        for place in np.ndindex(boxed.shape):
            boxed[place] = value[place] if boxed.ndim else value
        value = boxed if boxed.ndim or isinstance(x[index], np.ndarray) else value
    elif type(value) in SEQUENCES and isinstance(x[index], np.ndarray):
        value = as_objects(value)
    x[index] = value
    if escapes.may_escape(value):
        escapes.note(owner_of(x))


def _set_other(value: Any, x: Any, index: Any) -> None:
    if PRINTING and isinstance(x, dict):
        text.note_key(x, index)
    if type(x) is np.flatiter or type(x) is Flat:
        value, index = all_live(value), all_live(index)
        if type(x) is np.flatiter and holds_traced((value, index)):
            escapes.writable(x.base, (value, index))
        (x if type(x) is Flat else _flat(x))[index] = all_live(value)
    elif type(x) not in _BUILT_IN and (follow := special(x, "__setitem__")) is not None:
        follow(index, value)
    elif isinstance(x, (list, dict)):
        x[index] = iterable(value) if type(index) is slice and isinstance(x, list) else value
        if escapes.may_escape(value):
            escapes.note(x)
    elif isinstance(x, np.ndarray) and holds_traced(all_live(value)):
        escapes.writable(x, value)[index] = value
    else:
        live(x)[index] = value


class ItemTarget:
    """`x`, where Python assigns to `x[index]` by unpacking, in a `for` or a `with`, or with `+=`."""

    __slots__ = ("x",)

    def __init__(self, x: Any) -> None:
        self.x = x

    def __setitem__(self, index: Any, value: Any) -> None:
        set_item(value, self.x, index)

    def __getitem__(self, index: Any) -> Updated:
        return Updated(get_item(self.x, index))


def _rows(x: Any) -> Iterator[Any]:
    """Each row is read when it is due, since the array may get a shadow in the meantime."""
    for i in range(len(x)):
        yield get_item(x, i) if SHADOWS else x[i]


def _by_next(step: Any) -> Iterator[Any]:
    while True:
        try:
            item = step()
        except StopIteration:
            return
        yield item


def _by_subscript(get: Any) -> Iterator[Any]:
    for i in itertools.count():
        try:
            item = get(i)
        except (IndexError, StopIteration):
            return
        yield item


def iterable(x: Any) -> Any:
    """What to iterate over in place of `x`."""
    cls = type(x)
    if cls in _BUILT_IN or cls in ARRAYS:
        return x
    if cls is np.ndarray:
        return _rows(x) if x.ndim else x
    if cls is np.flatiter:
        return (
            get_item(x.base, place) for place in itertools.islice(np.ndindex(x.base.shape), x.index, None)
        )
    if (start := special(x, "__iter__")) is not None:
        iterator = start()
        return iterator if (step := special(iterator, "__next__")) is None else _by_next(step)
    if not hasattr(cls, "__iter__") and (get := special(x, "__getitem__")) is not None:
        return _by_subscript(get)
    return x


def unpacked(x: Any) -> Any:
    """`iterable`, for a target whose parts are unpacked in turn."""
    return map(all_live, iterable(x)) if SHADOWS and hasattr(x, "__iter__") else iterable(x)


def iterables(x: Any, is_nested: bool = False) -> Any:
    """`iterable`, where each item is unpacked."""
    return map(unpacked if is_nested else iterable, iterable(x))
