"""Strings, enums and functions that differ between paths, as in `"laminar" if c else "rough"`."""

from __future__ import annotations

import enum
from types import BuiltinFunctionType, FunctionType
from typing import Any, NoReturn

import numpy as np

from fandhe.adapt.staging import thread
from fandhe.core.errors import TracerConversionError


def is_option(x: Any) -> bool:
    return type(x) in (str, FunctionType, BuiltinFunctionType, np.ufunc) or isinstance(x, enum.Enum)


def number_for(option: Any) -> int:
    """A number that stands for `option` in every choice."""
    known = thread.memory.setdefault(Choice, {})
    return known.setdefault(option if type(option) is str else id(option), (len(known), option))[0]  # type: ignore[no-any-return]


def is_text(x: Any) -> bool:
    return type(x) is str or (type(x) is Choice and all(type(option) is str for option in x.options))


def lookups() -> int:
    """How many choices have been read from a sequence at a traced index."""
    return thread.memory.get(lookups, 0)  # type: ignore[no-any-return]


class Choice:
    """The option whose `number_for` is the traced `number`. What cannot be done once for each, it refuses."""

    __slots__ = ("number", "options")

    def __init__(self, options: tuple[Any, ...], number: Any) -> None:
        self.options, self.number = options, number

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TracerConversionError(
            f"adapt: this value is one of {', '.join(map(repr, self.options))}, depending on a traced "
            "condition. It can be compared, called, indexed or looked up in a dict, and its attributes "
            "and methods work."
        )

    def __format__(self, spec: str) -> str:
        if thread.attempt is None:
            self._refuse()
        options = {number_for(x): x for x in self.options}
        return thread.attempt.texts.mark(lambda n: format(options[n], spec), self.number)  # type: ignore[no-any-return]

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        return f"one of {self.options}" if thread.attempt is None else format(self)

    __add__ = __radd__ = __bool__ = __contains__ = __getitem__ = __iter__ = __len__ = __call__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = __array__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self._refuse()
