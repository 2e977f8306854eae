"""Functions that return tuples of several lengths. For a caller that unpacks, only one can be right."""

from __future__ import annotations

import functools
import sys
import traceback
from types import FunctionType, MethodType
from typing import Any

from fandhe.adapt.control.speculation.attempts import Attempt
from fandhe.adapt.rewrite import REWRITTEN, is_function
from fandhe.adapt.staging import PathError


def _call(count: int, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def unpacking(function: Any, count: int) -> Any:
    """What to call for a result that is unpacked into `count` names."""
    is_adapted = (
        type(function) in (FunctionType, MethodType) and id(getattr(function, "__code__", 0)) in REWRITTEN
    )
    return functools.partial(_call, count, function) if is_adapted else function


def check_length(result: tuple[Any, ...]) -> tuple[Any, ...]:
    """For a `return`. Under a traced condition of its function's, it raises what the caller would."""
    is_traced = False
    for frame, _ in traceback.walk_stack(sys._getframe()):
        is_traced |= frame.f_code is Attempt.run.__code__
        if is_function(frame.f_code):
            break
    caller = frame.f_back
    if not is_traced or caller is None or caller.f_code is not _call.__code__:
        return result
    if (count := caller.f_locals["count"]) < len(result):
        raise PathError(ValueError(f"too many values to unpack (expected {count})"))
    if count > len(result):
        raise PathError(ValueError(f"not enough values to unpack (expected {count}, got {len(result)})"))
    return result
