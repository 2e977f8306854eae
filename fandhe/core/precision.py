"""What float32 as the default float means for arguments, and for the library's own steps.

Only an `Array` or a `dtype=` can then ask for double precision. The float64 arrays of other libraries are
narrowed as they enter, since NumPy makes them without being asked.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from fandhe.core import pytree
from fandhe.core.array import Array, WeakScalar
from fandhe.core.dtypes import SINGLE
from fandhe.core.primitive import QUIET
from fandhe.core.settings import overriding, settings
from fandhe.core.spec import Value

P = ParamSpec("P")
R = TypeVar("R")

_DOUBLE_NAMES = ("float64", "complex128", "double", "f8", "c16")


@contextmanager
def in_double() -> Iterator[None]:
    """A block, or a decorated function, in which float64 is this thread's default."""
    with overriding("single", False):
        yield


def narrowed(value: Value) -> Value:
    """A NumPy value that is entering. A copy is read-only, as the borrowed buffer that it stands for is."""
    if not settings.single or value.dtype not in SINGLE:
        return value
    copy = QUIET.copy().run(value.astype, SINGLE[value.dtype])
    copy.setflags(write=False)
    return copy


def asks_for_double(arguments: Iterable[Any]) -> bool:
    """Whether any of these is an `Array` in double precision, or names such a dtype."""
    for x in arguments:
        if isinstance(x, Array):
            found = type(x) is not WeakScalar and x.dtype in SINGLE
        elif isinstance(x, type):
            found = issubclass(x, (np.float64, np.complex128))
        else:
            found = isinstance(x, (np.dtype, str)) and str(x) in _DOUBLE_NAMES
        if found:
            return True
    return False


def _in_single(x: Any) -> Any:
    return x.astype(SINGLE[x.dtype]) if isinstance(x, Array) and x.dtype in SINGLE else x


def call_in_single(function: Callable[..., R], args: Any, kwargs: Any, *, double_steps: bool = False) -> R:
    """Calls a function of the library. Its results are in double precision only if an argument asks."""
    is_asked = asks_for_double(pytree.flatten_ordered((args, kwargs))[0])
    with overriding("single", not (is_asked or double_steps)):
        result = function(*args, **kwargs)
    if is_asked:
        return result
    leaves, structure = pytree.flatten_ordered(result)
    if asks_for_double(x for x in leaves if isinstance(x, Array)):
        return cast(R, structure.unflatten(map(_in_single, leaves)))
    return result


def computes_in_double(function: Callable[P, R]) -> Callable[P, R]:
    """Decorates a function whose tables or tolerances need float64 as the default. Results are narrowed."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        if settings.single:
            return call_in_single(function, args, kwargs, double_steps=True)
        return function(*args, **kwargs)

    return wrapper


def methods_compute_in_double(cls: type[R]) -> type[R]:
    """`computes_in_double` for the methods of a class that a user calls."""
    for name, member in list(vars(cls).items()):
        if type(member) is FunctionType and (name[0] != "_" or name in ("__call__", "__init__")):
            setattr(cls, name, computes_in_double(member))
    return cls
