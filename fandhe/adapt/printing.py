"""Traced values in strings, logs and CSV files, where they appear as their plain values."""

from __future__ import annotations

import copy
import csv
import dataclasses
import io
import logging
from collections import OrderedDict, defaultdict, deque
from types import SimpleNamespace
from typing import Any

from fandhe.adapt import staging
from fandhe.adapt.calls import ANY_METHOD, Function, callee, is_python, lookup, replace, special
from fandhe.adapt.idioms import text
from fandhe.adapt.shadows import all_live, live, reaches_traced
from fandhe.adapt.values import (
    ARRAYS,
    ATOMS,
    SEQUENCES,
    Subclassed,
    arrays_in,
    instance_like,
    is_traced,
    known_value,
    number_of,
)

_RECORDS = (SimpleNamespace, OrderedDict, defaultdict, deque)


def _has_arrays(x: Any) -> bool:
    try:
        return bool(arrays_in(all_live(x)))
    except RecursionError:  # It contains itself.
        return False


def formattable(x: Any) -> Any:
    """`printable`, with the methods followed by which an object makes its text."""
    if type(x) in ATOMS:
        return x
    x = _with_plain_parts(x)
    return _Formatted(x) if type(x) not in ARRAYS and _makes_text(x) else x


def _makes_text(x: Any) -> bool:
    has_method = any(is_python(lookup(type(x), name)) for name in ("__format__", "__repr__", "__str__"))
    return has_method and type(x) is not Subclassed and reaches_traced(x)


class _Formatted:
    def __init__(self, x: Any) -> None:
        self.x = x

    def __repr__(self) -> str:
        follow = special(self.x, "__repr__")
        return repr(self.x) if follow is None else follow()

    def __str__(self) -> str:
        if lookup(type(self.x), "__str__") is object.__str__:
            return repr(self)
        follow = special(self.x, "__str__")
        return str(self.x) if follow is None else follow()

    def __format__(self, spec: str) -> str:
        if not spec and lookup(type(self.x), "__format__") is object.__format__:
            return str(self)
        follow = special(self.x, "__format__")
        return format(self.x, spec) if follow is None else follow(spec)


def printable(x: Any) -> Any:
    """`x` for a string: its plain value, if that is known."""
    x = live(x)
    if (type(x) in (*SEQUENCES, dict) or (isinstance(x, tuple) and hasattr(x, "_make"))) and _has_arrays(x):
        if type(x) is dict:
            return {key: printable(part) for key, part in x.items()}
        return getattr(x, "_make", type(x))(map(printable, x))
    if type(x) is Subclassed and type(number := printable(number_of(x))) is float:
        return instance_like(x, number)
    if type(x) not in ARRAYS:
        return x
    if (value := known_value(x)) is None:
        text.note_unknown()
        return staging.unknown_text(x)
    if is_traced(x) and not x.shape:
        text.note_printed(value)
    return value


def _with_plain_parts(x: Any, depth: int = 4) -> Any:
    """A copy of a container or a dataclass whose text is made by code that cannot be followed."""
    if not (type(x) in _RECORDS or dataclasses.is_dataclass(type(x))) or not depth or not reaches_traced(x):
        return printable(x)
    if type(x) is deque:
        return deque((_with_plain_parts(part, depth - 1) for part in x), x.maxlen)
    new = copy.copy(x)
    if type(x) in _RECORDS:
        parts = new if isinstance(new, dict) else vars(new)
        parts.update({key: _with_plain_parts(part, depth - 1) for key, part in parts.items()})
    elif new is not x:
        for name in (field.name for field in dataclasses.fields(x) if hasattr(x, field.name)):
            object.__setattr__(new, name, _with_plain_parts(getattr(x, name), depth - 1))
    return new


def _logger(theirs: Function) -> None:
    def log(*args: Any, stacklevel: int = 1, **options: Any) -> None:
        shown = (
            x if isinstance(x, (logging.Logger, logging.LoggerAdapter)) else formattable(x) for x in args
        )
        theirs(*shown, stacklevel=stacklevel + 1, **printable(options))

    replace(theirs, log)


for _owner in (logging, logging.Logger, logging.LoggerAdapter):
    for _name in ("critical", "debug", "error", "exception", "info", "log", "warning"):
        _logger(getattr(_owner, _name))


def _write(method: Function, writer: Any, rows: Any, /) -> Any:
    def plain(row: Any) -> list[Any]:
        return list(map(printable, callee(iter)(row)))

    return method(plain(rows) if method.__name__ == "writerow" else map(plain, callee(iter)(rows)))


ANY_METHOD[type(csv.writer(io.StringIO()))] = _write
replace(csv.DictWriter.writerow, lambda writer, row: writer.writerow(printable(row)))
replace(csv.DictWriter.writerows, lambda writer, rows: writer.writerows(map(printable, rows)))
