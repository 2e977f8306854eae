"""Variables that have a value on only some paths. On the others they are unbound, None, or still a scalar."""

from __future__ import annotations

import sys
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from fandhe.adapt.control.speculation.slots import UNBOUND
from fandhe.core.array import WeakScalar
from fandhe.core.errors import UnsupportedError
from fandhe.primitives.checks import require

# As in `total = 0` before `total += row`. The value is then that scalar, broadcast.
SCALAR: Any = object()


class Maybe(NamedTuple):
    """`value` where the traced `flag` holds, and otherwise `absent`. Only variables ever hold one."""

    value: Any
    flag: Any
    absent: Any


def bound(x: Any, name: str) -> Any:
    """The value of a variable, which may still be None or a scalar on some paths."""
    if type(x) is not Maybe or x.absent is not UNBOUND:
        return x
    advice = f"cannot access local variable {name!r} where it is not associated with a value"
    require("adapt", x.flag._value, advice, UnboundLocalError)
    return x.value


def present(x: Any, name: str) -> Any:
    """The value of a variable. The program raises if it runs this on a path where there is none."""
    while type(x := bound(x, name)) is Maybe:
        subject = "a function's result" if name.startswith(".") else f"`{name}`" if name else "a value"
        advice = (
            f"{subject} is {'None' if x.absent is None else 'a scalar'} on this path and an array or a "
            "number on another, and the path depends on a traced value. Give it one type and shape on all."
        )
        require("adapt", x.flag._value, advice, UnsupportedError)
        x = x.value
    return x


def call_for_optional(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call whose result may be None on some paths."""
    is_direct = type(function) in (FunctionType, MethodType)
    return (function if is_direct else lambda *a, **k: function(*a, **k))(*args, **kwargs)


def returned(x: Any) -> Any:
    """The result of a function."""
    is_expected = (
        type(x) is Maybe and x.absent is None and sys._getframe(2).f_code is call_for_optional.__code__
    )
    return x if is_expected else present(x, ".result")


def is_none(x: Any, name: str, answer: bool) -> Any:
    """`(x is None) == answer`."""
    if type(x := bound(x, name)) is Maybe and x.absent is None:
        return WeakScalar(~x.flag._value) if answer else x.flag
    return (x is None) is answer
