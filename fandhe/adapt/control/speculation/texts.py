"""Text that is made of traced values in a branch, such as the message of an error that the branch raises.

Each value leaves a mark in the text. If the error is raised when the program runs, the marks are filled in.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

from fandhe.adapt.values import as_plain
from fandhe.core.array import Array, fresh
from fandhe.core.spec import Value, spec_of
from fandhe.core.tracebacks import SourceLine, is_library

_MARK = re.compile("\0([0-9]+)\0")


def without_marks(text: Any) -> Any:
    return _MARK.sub("...", text) if isinstance(text, str) else text


class Texts:
    def __init__(self) -> None:
        self.values: list[Value] = []
        # For each mark: what makes its text from the plain values, the place of the first, and their types.
        self.parts: list[tuple[Callable[..., str], int, list[Array]]] = []
        self.line: SourceLine | None = None

    def mark(self, make: Callable[..., str], *arrays: Array) -> str:
        frame: Any = sys._getframe()
        while frame.f_back is not None and is_library(frame.f_code.co_filename):
            frame = frame.f_back
        self.line = self.line or SourceLine(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        self.parts.append((make, len(self.values), [fresh(x, spec_of(x._value)) for x in arrays]))
        self.values += [x._value for x in arrays]
        return f"\0{len(self.parts) - 1}\0"

    def placeholder(self, x: Array) -> _Placeholder:
        return _Placeholder(self, x)

    def filled(self, text: Any, values: Sequence[Value]) -> Any:
        def part(match: re.Match[str]) -> str:
            make, start, likes = self.parts[int(match[1])]
            return make(*map(as_plain, likes, values[start:]))

        return _MARK.sub(part, text) if isinstance(text, str) else text


class _Placeholder:
    def __init__(self, texts: Texts, x: Array) -> None:
        self.texts, self.x = texts, x

    def __format__(self, spec: str) -> str:
        return self.texts.mark(lambda x: format(x, spec), self.x)

    def __str__(self) -> str:
        return self.texts.mark(str, self.x)

    def __repr__(self) -> str:
        return self.texts.mark(repr, self.x)
