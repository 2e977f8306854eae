"""`with`, `match`, `is`, and the equality tests of hand-written caches, for adapted code."""

from __future__ import annotations

import functools
import operator
import warnings
from typing import Any

import numpy as np

from fandhe.adapt.calls import Function, bound, is_python, lookup, replace
from fandhe.adapt.operators import OPERATORS, WATCHED
from fandhe.adapt.refusals import is_refusal
from fandhe.adapt.shadows import all_live
from fandhe.adapt.values import ARRAYS, NUMBERS, arrays_in, holds_traced, known_value, plain_type, weak
from fandhe.core.array import WeakScalar
from fandhe.core.trace import Tracer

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


def _is_bool(x: Any) -> bool:
    return type(x) is bool or (type(x) is WeakScalar and x.dtype.kind == "b")


def identical(a: Any, b: Any, answer: bool = True) -> Any:
    """`(a is b) == answer`. A traced value may stand for `True` or `False`."""
    if (type(a) is WeakScalar or type(b) is WeakScalar) and _is_bool(a) and _is_bool(b):
        return weak(a == b if answer else a != b)
    return (a is b) is answer


replace(operator.is_, identical)
replace(operator.is_not, lambda a, b: identical(a, b, False))


def decided(x: Any) -> Any:
    """`x` for a test of identity that Python makes itself, which needs `True` or `False` themselves."""
    if type(x) in (list, tuple) and any(map(_is_bool, arrays_in(x))):
        return type(x)(map(decided, x))
    return bool(x) if _is_bool(x) else x


def _level(x: Any) -> int:
    """That of the innermost open trace with a value in `x`."""
    traces = [each._value.trace for each in arrays_in(x) if isinstance(each._value, Tracer)]
    return max((trace.level for trace in traces if not trace.closed), default=-1)


def _is_stale(operands: tuple[Any, ...], place: int, is_assigned: bool) -> bool:
    """Whether a saved key is another value than the traced one that it is compared with.

    Their elements may be equal, but what was saved with the key does not have this value's derivative.
    A key that is not assigned whole is a copy at best, so it is stale only if it is older than the trace.
    """
    key, new = all_live(operands[place]), all_live(operands[1 - place])
    if not holds_traced(new):
        return False
    if not is_assigned:
        return _level(key) < _level(new)
    return [id(x._value) for x in arrays_in(key)] != [id(x._value) for x in arrays_in(new)]


def memo_compare(a: Any, b: Any, place: int, is_assigned: bool, is_equal: bool) -> Any:
    """`a == b` or `a != b`, where the function also saves to the operand at `place`."""
    return _missed(OPERATORS["eq" if is_equal else "ne"](a, b), (a, b), place, is_assigned, not is_equal)


def memo_test(test: Function, place: int, is_assigned: bool) -> Function:
    """The same for a function such as `np.array_equal`."""
    return lambda *args, **kwargs: _missed(test(*args, **kwargs), args, place, is_assigned, False)


def memo_distance(a: Any, b: Any, place: int) -> Any:
    """`a - b` in a test against a tolerance. A stale key with the same elements is infinitely far away."""
    difference = OPERATORS["sub"](a, b)
    if type(difference) in ARRAYS and _is_stale((a, b), place, False):
        known = known_value(difference)
        if known is not None and not np.any(known):
            return known + np.inf
    return difference


def _missed(result: Any, operands: tuple[Any, ...], place: int, is_assigned: bool, answer: bool) -> Any:
    is_known = isinstance(result, (bool, np.bool_, np.ndarray))
    if is_known and np.all(result != answer) and _is_stale(operands, place, is_assigned):
        return not result if type(result) is bool else ~result
    return result
