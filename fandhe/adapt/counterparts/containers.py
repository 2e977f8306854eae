"""Counterparts of what hashes or orders its items in compiled code: sets, dicts and `bisect`."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Iterator, MutableSet
from typing import Any

from fandhe.adapt import escapes
from fandhe.adapt.calls import Function, callee, counterpart, replace
from fandhe.adapt.idioms import text
from fandhe.adapt.items import get_item, iterable
from fandhe.adapt.operators import Operand, is_absent
from fandhe.adapt.values import ARRAYS, ATOMS, holds_traced, plain_key
from fandhe.core.errors import UnsupportedError


class _Set(MutableSet[Any]):
    """A set with traced numbers in it. It has the order of the set of their plain values."""

    def __init__(self, items: Iterable[Any] = ()) -> None:
        self.keys: set[Any] = set()
        self.items: dict[Any, Any] = {}
        for item in items:
            self.add(item)

    def add(self, value: Any) -> None:
        self.keys.add(key := plain_key(value))
        self.items.setdefault(key, value)

    def discard(self, value: Any) -> None:
        self.keys.discard(key := plain_key(value))
        self.items.pop(key, None)

    def __contains__(self, value: Any) -> bool:
        return plain_key(value) in self.keys

    def __iter__(self) -> Iterator[Any]:
        return map(self.items.__getitem__, self.keys)

    def __len__(self) -> int:
        return len(self.keys)

    def __getattr__(self, name: str) -> Any:
        if name[0] != "_" and hasattr(set, name):
            raise UnsupportedError(f"adapt: a set of traced values has no .{name}. Use its operators.")
        raise AttributeError(name)


def _set(items: Any = (), /) -> Any:
    if type(items) in (set, frozenset, dict):
        return set(items)
    items = list(iterable(items))
    return _Set(items) if holds_traced(items) else set(items)


replace(set, _set)


@counterpart(dict.get)
def _get(entries: dict[Any, Any], key: Any, default: Any = None, /) -> Any:
    if escapes.PRINTING:
        text.check_key(entries, key, is_test=True)
    return default if is_absent(key, entries) else dict.get(entries, key, default)


@counterpart(dict.setdefault)
def _setdefault(entries: dict[Any, Any], key: Any, default: Any = None, /) -> Any:
    if escapes.PRINTING:
        text.check_key(entries, key, is_test=True)
        text.note_key(entries, key)
    if escapes.may_escape(default):
        escapes.note(entries)
    return dict.setdefault(entries, key, default)


def _search(theirs: Function, insert: Function) -> None:
    def search(a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> Any:
        if key is None and type(a) is list and (type(x) in ATOMS or type(x) in ARRAYS):
            return theirs(a, x, lo, hi)

        def at(i: int) -> Operand:
            item = get_item(a, i)
            return Operand(item if key is None else callee(key)(item))

        return theirs(range(len(a)), Operand(x), lo, hi, key=at)

    def insort(a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> None:
        callee(a.insert)(search(a, x if key is None else callee(key)(x), lo, hi, key=key), x)

    replace(theirs, search)
    replace(insert, insort)


_search(bisect.bisect_left, bisect.insort_left)
_search(bisect.bisect_right, bisect.insort_right)
