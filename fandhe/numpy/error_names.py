"""What the functions that are written with other public ones share."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from fandhe.core import dtypes
from fandhe.core.array import ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.spec import Value
from fandhe.numpy.operands import as_operand, cast, common_dtype, is_weak

P = ParamSpec("P")
R = TypeVar("R")


def composed(function: Callable[P, R]) -> Callable[P, R]:
    """Has errors about arguments begin with the function that the user called, not with one that it calls."""

    @functools.wraps(function)
    def renaming(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except (ArgumentError, DTypeError, ShapeError) as error:
            problem = re.sub(r"^\w+: ", "", str(error))
            raise type(error)(f"{function.__name__}: {problem}") from None

    return renaming


def promoted_by_value(operation: str, *xs: ArrayLike) -> list[Value]:
    """`promoted`, but a Python integer beside small integers counts as int64, as it does outside ufuncs."""
    operands = [as_operand(operation, x) for x in xs]
    dtype = common_dtype(*operands)
    if dtype.kind in "iu" and dtype.itemsize < 8 and any(map(is_weak, operands)):
        dtype = dtypes.INT64
    return [cast(operation, x, dtype) for x in operands]
