"""Dicts that remember results by a key made from an argument, such as `round(x, 9)` or `x.tobytes()`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fandhe.adapt import escapes, refusals
from fandhe.adapt.calls import MISSING, callee
from fandhe.adapt.printing import printable
from fandhe.adapt.shadows import all_live, reaches_traced
from fandhe.adapt.values import arrays_in, holds_traced, is_traced, known_value


def _numbers(x: Any) -> list[Any] | None:
    """The floats and arrays of floats that make up `x`. None if it has anything else, or nothing."""
    if isinstance(x, (tuple, list, dict)):
        parts = [_numbers(part) for part in (x.values() if isinstance(x, dict) else x)]
        return [each for part in parts for each in part or ()] if parts and None not in parts else None
    is_inexact = isinstance(x, (float, complex)) or getattr(getattr(x, "dtype", None), "kind", "O") in "fc"
    return [x] if is_inexact else None


def _is_known(x: Any) -> bool:
    return all(known_value(each) is not None for each in arrays_in(x))


class _Memo:
    """A dict, for one call with traced arguments. It has the numbers that were computed from those very ones.

    The dict itself gets the plain values, as it would from the plain call. Entries that are not numbers, such
    as the nodes of a mesh, are read and written as they are.
    """

    def __init__(self, entries: dict[Any, Any], own: dict[Any, Any], is_known: bool) -> None:
        self.entries, self.own, self.is_known = entries, own, is_known

    def _key(self, key: Any) -> Any:
        return printable(key) if self.is_known else repr(key)

    def get(self, key: Any, default: Any = None) -> Any:
        if (key := self._key(key)) in self.own:
            return self.own[key]
        found = self.entries.get(key, MISSING)
        return default if found is MISSING or _numbers(found) else found

    def __contains__(self, key: Any) -> bool:
        return self.get(key, MISSING) is not MISSING

    def __getitem__(self, key: Any) -> Any:
        if (found := self.get(key, MISSING)) is MISSING:
            raise KeyError(key)
        return found

    def __setitem__(self, key: Any, value: Any) -> None:
        key, current = self._key(key), all_live(value)
        self.own[key] = value
        if not self.is_known or not _is_known(current):
            return
        if not (new := _numbers(current)):
            self.entries[key] = value
            escapes.note(self.entries)
        elif not (old := _numbers(self.entries.get(key))):
            self.entries[key] = printable(current)
        elif len(old) != len(new) or not all(map(_agree, old, printable(new))):
            raise refusals.cache_error()


class _Unchecked:
    """The dict for a call with plain arguments, whose text may happen to be that of a traced number."""

    def __init__(self, entries: dict[Any, Any]) -> None:
        self.entries = entries

    def get(self, key: Any, default: Any = None) -> Any:
        return self.entries.get(key, default)

    def __contains__(self, key: Any) -> bool:
        return key in self.entries

    def __getitem__(self, key: Any) -> Any:
        return self.entries[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value
        escapes.note(self.entries)


def _agree(old: Any, new: Any) -> bool:
    return np.shape(old) == np.shape(new) and np.allclose(old, new, rtol=1e-6, atol=1e-12, equal_nan=True)


def memo(entries: Any, *sources: Any) -> Any:
    """What to use for the dict `entries`, whose keys and values are both computed from `sources`."""
    sources = all_live(sources)
    if not isinstance(entries, dict) or (record := escapes.current()) is None:
        return entries
    if not holds_traced(sources):
        return _Unchecked(entries) if escapes.PRINTING and not reaches_traced(sources) else entries
    values = [x._value for x in arrays_in(sources) if is_traced(x)]
    own = record.cached.setdefault((id(entries), *map(id, values)), ({}, entries, values))[0]
    return _Memo(entries, own, _is_known(sources))


def key_part(function: Callable[[Any], Any] | str, x: Any) -> Any:
    """`hash(x)` or `x.tobytes()` in such a key. Where the value is not known, any key will do."""
    if not _is_known(x := all_live(x)):
        return 0
    x = printable(x)
    return callee(getattr(x, function))() if isinstance(function, str) else function(x)
