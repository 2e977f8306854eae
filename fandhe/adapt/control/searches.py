"""Searching and sorting lists in staged code, where Python's own comparisons would need traced values."""

from __future__ import annotations

import bisect
from typing import Any

import numpy as np

from fandhe.adapt import escapes
from fandhe.adapt.calls import Function, callee
from fandhe.adapt.control import effects, tables
from fandhe.adapt.control.branches import truth
from fandhe.adapt.control.comparisons import COMPARISONS, is_number
from fandhe.adapt.shadows import live
from fandhe.adapt.staging import note_new, thread
from fandhe.adapt.values import ARRAYS, arrays_in, known_value
from fandhe.core.array import WeakScalar
from fandhe.core.dtypes import INT64
from fandhe.core.ragged import Ragged
from fandhe.primitives.arithmetic import floor_divide
from fandhe.primitives.checks import forbid, require
from fandhe.primitives.elementwise import convert, where

_SEQUENCES = (list, tuple, tables.Row)


def _has_unknown(*things: Any) -> bool:
    return any(known_value(x) is None for x in arrays_in(things))


def _flag(x: Any) -> Any:
    return np.array(flag) if type(flag := truth(x)) is bool else flag._value


def _matches(items: Any, args: Any) -> list[Any] | None:
    """Which items equal the one argument, if all are numbers and Python cannot tell."""
    if len(args) != 1 or not is_number(x := args[0]) or not all(map(is_number, items := tables.plain(items))):
        return None
    if not items or not _has_unknown(x, items):
        return None
    return [_flag(each is x or COMPARISONS["eq"](each, x)) for each in items]


def _count(items: Any, /, *args: Any) -> Any:
    if (flags := _matches(items, args)) is None:
        return effects.guarded(tables.plain(items).count)(*args)
    return _integer(sum(convert(flag, INT64) for flag in flags))


def _index(items: Any, /, *args: Any) -> Any:
    # An `except` clause could not catch the compiled error.
    if thread.tries or (flags := _matches(items, args)) is None:
        return effects.guarded(tables.plain(items).index)(*args)
    place: Any = np.array(-1)
    for i in reversed(range(len(flags))):
        place = where(flags[i], np.array(i), place)
    require("index", place >= 0, "the value is not in the sequence.", ValueError)
    return _integer(place)


def _integer(value: Any) -> Any:
    return WeakScalar(value) if _has_unknown(WeakScalar(value)) else int(WeakScalar(value))


def _bisecting(theirs: Function, is_right: bool) -> None:
    def search(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
        """Takes Python's own steps, so it agrees even if `a` is not sorted."""
        is_list = type(a) in _SEQUENCES
        if is_list:
            is_table = all(map(is_number, tables.plain(a)))
        else:
            is_table = (type(a) in ARRAYS or type(a) is np.ndarray) and not isinstance(a, Ragged)
            is_table = is_table and a.ndim == 1
        end = len(a) if hi is None and is_table else hi
        is_plain = is_table and key is None and type(lo) is type(end) is int and 0 <= lo < end <= len(a)
        if not (is_plain and is_number(x) and _has_unknown(x, tables.plain(a) if is_list else live(a))):
            return effects.guarded(theirs)(a, x, lo, hi, key=key)
        low, high = np.array(lo), np.array(end)
        for _ in range((end - lo).bit_length()):
            # A search that has ended reads the last item, and keeps its ends.
            middle, is_open = floor_divide(low + high, np.array(2)), low < high
            item = effects.get_item(a, _integer(where(is_open, middle, np.array(end - 1))))
            is_before = _flag(COMPARISONS["lt"](x, item)) if is_right else ~_flag(COMPARISONS["lt"](item, x))
            low, high = where(is_open & ~is_before, middle + 1, low), where(is_before, middle, high)
        return _integer(low)

    effects.replace(theirs, search)


def _ordered(items: list[Any], keys: list[Any], reverse: bool) -> list[Any] | None:
    """The items by their keys, if those are numbers or tuples of numbers, and Python cannot compare them."""
    rows = [x if isinstance(x, tuple) else (x,) for x in keys]
    is_even = len({(isinstance(x, tuple), len(row)) for x, row in zip(keys, rows, strict=True)}) == 1
    if len(rows) < 2 or not is_even or not all(is_number(x) for row in rows for x in row):
        return None
    if not _has_unknown(rows):
        return None
    # Equal items keep their order, also in reverse.
    columns = [callee(np.array)(x) for x in zip(*(rows[::-1] if reverse else rows), strict=True)]
    if any(x.dtype.kind == "c" for x in columns):
        raise TypeError("sorted: complex numbers have no order.")
    for x in columns:
        is_nan = x != x
        forbid(getattr(is_nan, "_value", is_nan), "sorted: a key is NaN, which has no place.", ValueError)
    order = callee(np.lexsort)(columns[::-1])
    if reverse:
        order = len(rows) - 1 - order[::-1]
    return tables.taken_in_order(items, order)


def _sorted(items: Any, /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    items = list(effects.iterable(items))
    keys = items if key is None else [effects.callee(key)(x) for x in items]
    if (result := _ordered(items, keys, reverse)) is None:
        result = [items[i] for i in callee(sorted)(range(len(items)), key=keys.__getitem__, reverse=reverse)]
    note_new(result)
    return result


def _sort(items: list[Any], /, **options: Any) -> None:
    effects.before_change(items, "calls .sort on")
    items[:] = _sorted(items, **options)
    if escapes.may_escape(items):
        escapes.note(items)


_bisecting(bisect.bisect_left, False)
_bisecting(bisect.bisect_right, True)
effects.replace(sorted, _sorted)
effects.METHODS[list, "sort"] = _sort
for _cls in _SEQUENCES:
    effects.METHODS[_cls, "count"], effects.METHODS[_cls, "index"] = _count, _index
