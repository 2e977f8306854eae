"""Which calls of Numba's functions have no side effect."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

from fandhe.adapt.source import nested_code
from fandhe.adapt.values import ATOMS

_EFFECTS = {"objmode", "print", "random"}
_NUMERICAL = ("cmath", "math", "numba", "numpy")


def _is_immutable(x: Any) -> bool:
    return type(x) in ATOMS or (type(x) is tuple and all(map(_is_immutable, x)))


def _named(x: Any, names: set[str], depth: int = 3) -> list[Any]:
    """`x`, and if it is a module, those of its members that code with these names may use."""
    if not isinstance(x, ModuleType) or not depth or x.__name__ in _NUMERICAL:
        return [x]
    return [x, *(each for name in names for each in _named(vars(x).get(name), names, depth - 1))]


def _only_computes(x: Any, seen: set[int]) -> bool:
    """For something that a function refers to. Numba takes whatever is not called as a constant."""
    if not callable(x) or isinstance(x, (type, np.ufunc)) or id(x) in seen:
        return True
    if not hasattr(x, "py_func"):
        return getattr(x, "__module__", None) in _NUMERICAL
    seen.add(id(x))
    source = x.py_func
    names = {name for code in nested_code(source.__code__) for name in code.co_names}
    roots = [*map(source.__globals__.get, names), *(cell.cell_contents for cell in source.__closure__ or ())]
    used = (each for root in roots for each in _named(root, names))
    return names.isdisjoint(_EFFECTS) and all(_only_computes(each, seen) for each in used)


def is_pure(function: Any, args: tuple[Any, ...]) -> bool:
    return _is_immutable(args) and _only_computes(function, set())
