"""Makes an error name the function that the user called."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from fandhe.core.errors import ArgumentError, DTypeError, ShapeError

P = ParamSpec("P")
R = TypeVar("R")


def names_its_errors(function: Callable[P, R]) -> Callable[P, R]:
    """Decorates a function that calls other public ones, so that their errors begin with its name."""

    @functools.wraps(function)
    def renaming(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except (ArgumentError, DTypeError, ShapeError) as error:
            problem = re.sub(r"^\w+: ", "", str(error))
            raise type(error)(f"{function.__name__}: {problem}") from None

    return renaming
