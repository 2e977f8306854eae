"""Protects the arrays inside residuals that are not pytrees: instances, closures and partial functions."""

from __future__ import annotations

import array
import contextlib
import copy
import functools
import inspect
import types
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from fandhe.core import foreign, pytree
from fandhe.core.array import Array, fresh
from fandhe.core.ownership import snapshot

# How many objects deep arrays are looked for.
_MAX_DEPTH = 8

Fields = dict[Any, Any]
Restore = Callable[[], Any]


def saved(x: Any) -> Restore | None:
    """A function that gives `x` with the arrays that it holds now, or None if it holds none.

    It gives `x` itself unless one has changed, so a rule that writes to its object usually reaches it.
    """
    found: dict[int, Restore | None] = {}

    def visit(x: Any, depth: int) -> Restore | None:
        if id(x) not in found and depth < _MAX_DEPTH:
            found[id(x)] = None  # It may refer to itself.
            found[id(x)] = _saved(x, lambda field: visit(field, depth + 1))
        return found.get(id(x))

    return visit(x, 0)


def _saved(x: Any, visit: Callable[[Any], Restore | None]) -> Restore | None:
    if foreign.has_buffer(x):
        before = fresh(x, snapshot(x._value)) if isinstance(x, Array) else foreign.copy_of(x)
        return lambda: x if _is_unchanged(x, before) else before
    if isinstance(x, (array.array, bytearray, memoryview)):
        plain = np.array(x).data if isinstance(x, memoryview) else copy.copy(x)
        return lambda: x if bytes(x) == bytes(plain) else plain
    fields, rebuild = _taken_apart(x)
    found = {name: get for name, field in fields.items() if (get := visit(field))}

    def restore() -> Any:
        now, then = _taken_apart(x)[0], {name: get() for name, get in found.items()}
        changed = {name: field for name, field in then.items() if now.get(name) is not field}
        return rebuild(changed) if changed else x

    return restore if found else None


def _is_unchanged(x: Any, before: Any) -> bool:
    if isinstance(x, Array):
        x, before = x._value, before._value
        if x is before or not isinstance(x, np.ndarray) or not isinstance(before, np.ndarray):
            return x is before
    if isinstance(x, (np.ndarray, np.generic)):
        return bool(x.shape == before.shape and x.tobytes() == before.tobytes())
    return bool(x.shape == before.shape and (x == before).all())


def _taken_apart(x: Any) -> tuple[Fields, Callable[[Fields], Any]]:
    """What `x` refers to, and a function that makes a shallow copy with some of that replaced."""
    if isinstance(x, (list, tuple, dict, deque)):
        leaves, structure = pytree.flatten(x, lambda node: node is not x)
        fields: Fields = dict(enumerate(leaves))
        return fields, lambda changed: structure.unflatten((fields | changed).values())
    if type(x) is functools.partial:
        fields = {"func": x.func, "args": x.args, "keywords": x.keywords}
        return fields, lambda changed: _partial(**fields | changed)
    if type(x) is types.MethodType:
        return {"self": x.__self__}, lambda changed: types.MethodType(x.__func__, changed["self"])
    # Our own objects, such as the pullback from `vjp`, have copied what they need.
    module = x.__globals__.get("__name__", "") if type(x) is types.FunctionType else type(x).__module__
    if module.partition(".")[0] == "fandhe" or inspect.ismodule(x) or inspect.isclass(x):
        return {}, copy.copy
    if type(x) is types.FunctionType:
        fields = {"defaults": x.__defaults__}
        for i, cell in enumerate(x.__closure__ or ()):
            with contextlib.suppress(ValueError):
                fields[i] = cell.cell_contents
        return fields, functools.partial(_function, x)
    slots = inspect.getmembers_static(type(x), inspect.ismemberdescriptor) if hasattr(x, "__slots__") else ()
    fields = {name: getattr(x, name, None) for name, _ in slots} | dict(getattr(x, "__dict__", {}))
    return fields, functools.partial(_instance, x)


def _partial(func: Callable[..., Any], args: Any, keywords: Any) -> Any:
    return functools.partial(func, *args, **keywords)


def _function(f: types.FunctionType, changed: Fields) -> Any:
    cells = (types.CellType(changed[i]) if i in changed else x for i, x in enumerate(f.__closure__ or ()))
    defaults = changed.get("defaults", f.__defaults__)
    new = types.FunctionType(f.__code__, f.__globals__, f.__name__, defaults, tuple(cells))
    new.__kwdefaults__, new.__dict__ = f.__kwdefaults__, f.__dict__
    return new


def _instance(x: Any, changed: Fields) -> Any:
    new = copy.copy(x)
    for name, field in changed.items():
        object.__setattr__(new, name, field)
    return new
