"""`with`, `match`, and the equality tests of hand-written caches, for adapted code."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import numpy as np

from fandhe.adapt.calls import Function, bound, is_python, lookup
from fandhe.adapt.operators import OPERATORS, WATCHED
from fandhe.adapt.refusals import is_refusal
from fandhe.adapt.shadows import all_live
from fandhe.adapt.values import ARRAYS, NUMBERS, arrays_in, holds_traced, plain_type

_QUIET = frozenset({"ignore", "warn"})


class _Context:
    def __init__(self, manager: Any) -> None:
        self.manager = manager

    def __enter__(self) -> Any:
        self.exit = bound(lookup(type(self.manager), "__exit__"), self.manager)
        return bound(lookup(type(self.manager), "__enter__"), self.manager)()

    def __exit__(self, *exception: Any) -> Any:
        return self.exit(*exception) and not is_refusal(exception[1])


class _Watching:
    """`np.errstate` or `warnings.catch_warnings`, in which NumPy may raise floating-point errors."""

    def __init__(self, manager: Any) -> None:
        self.manager = manager

    def __enter__(self) -> Any:
        entered = self.manager.__enter__()
        is_watched = not isinstance(self.manager, np.errstate) or not _QUIET.issuperset(np.geterr().values())
        self.count = int(is_watched)
        WATCHED.extend([None] * self.count)
        return entered

    def __exit__(self, *exception: Any) -> Any:
        del WATCHED[: self.count]
        return self.manager.__exit__(*exception)


def context(manager: Any) -> Any:
    """A context manager whose methods are followed, and which cannot suppress a refusal."""
    cls = type(manager)
    if isinstance(manager, warnings.catch_warnings | np.errstate):
        return _Watching(manager)
    return _Context(manager) if hasattr(cls, "__enter__") and is_python(lookup(cls, "__exit__")) else manager


def is_instance(x: Any, classes: Any) -> bool:
    """`isinstance`, with the answer that the plain value would give."""
    if type(x) not in ARRAYS:
        return isinstance(x, classes)
    if isinstance(classes, tuple):
        return any(is_instance(x, each) for each in classes)
    if classes in ARRAYS:
        return isinstance(x, classes)
    cls = plain_type(x)
    return isinstance(np.empty(0, x.dtype) if cls is np.ndarray else cls(), classes)


class _Pattern(type):
    cls: type

    def __instancecheck__(self, x: Any) -> bool:
        return is_instance(x, self.cls)


@functools.cache
def _pattern(cls: type) -> type:
    # As a subclass of `float`, it binds the subject itself in `case float(x)`.
    return _Pattern(cls.__name__, (float,) if issubclass(cls, (float, int)) else (), {"cls": cls})


def class_pattern(cls: Any) -> Any:
    """What `case cls():` tests against."""
    is_numeric = isinstance(cls, type) and (cls in NUMBERS or cls.__module__ in ("numpy", "numbers"))
    return _pattern(cls) if is_numeric else cls


def _is_stale(operands: tuple[Any, ...], place: int) -> bool:
    """Whether a saved key is another value than the traced one that it is compared with.

    Their elements may be equal, but what was saved with the key does not have this value's derivative.
    """
    key, new = all_live(operands[place]), all_live(operands[1 - place])
    if not holds_traced(new):
        return False
    return [id(x._value) for x in arrays_in(key)] != [id(x._value) for x in arrays_in(new)]


def memo_compare(a: Any, b: Any, place: int, is_equal: bool) -> Any:
    """`a == b` or `a != b`, where the function also assigns to the operand at `place`."""
    return _missed(OPERATORS["eq" if is_equal else "ne"](a, b), (a, b), place, not is_equal)


def memo_test(test: Function, place: int) -> Function:
    """The same for a function such as `np.array_equal`."""
    return lambda *args, **kwargs: _missed(test(*args, **kwargs), args, place, False)


def _missed(result: Any, operands: tuple[Any, ...], place: int, answer: bool) -> Any:
    is_known = isinstance(result, (bool, np.bool_, np.ndarray))
    if is_known and np.all(result != answer) and _is_stale(operands, place):
        return not result if type(result) is bool else ~result
    return result
