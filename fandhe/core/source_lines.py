"""Lines of the user's source, for errors that are raised after the code that caused them was traced."""

from __future__ import annotations

import contextlib
import linecache
import os
from typing import NamedTuple

import numpy as np

from fandhe.core.errors import NaNError

_LIBRARIES = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(np.__file__) + os.sep,
    contextlib.__file__,
)


def is_library(file: str) -> bool:
    return file.startswith(_LIBRARIES)


class SourceLine(NamedTuple):
    file: str
    number: int
    function: str

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        return f'  File "{self.file}", line {self.number}, in {self.function}\n    {text}'.rstrip()


def add_line(error: BaseException, line: SourceLine | None) -> None:
    """Ends the error's message with the line, as a traceback shows one. A `NaNError` has its own."""
    if line is not None and len(error.args) == 1 and not isinstance(error, NaNError):
        error.args = (f"{error}\n{line}",)
