"""Prints and callbacks that run each time the code does, even compiled, batched or differentiated."""

from __future__ import annotations

import functools
import string
import sys
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from fandhe.control.side_effects import debug_callback_p
from fandhe.core import dtypes, pytree
from fandhe.core.array import Array
from fandhe.core.errors import ArgumentError, DTypeError
from fandhe.core.tracebacks import entry_point
from fandhe.interpreters.flags import Values, merged
from fandhe.transforms import boundary
from fandhe.transforms.boundary import Flat

__all__ = ["callback", "print"]


class _FlatCall:
    """A call whose arrays and numbers are filled in each time that it runs."""

    def __init__(self, function: Callable[..., object], arguments: Any) -> None:
        leaves, self.structure = pytree.flatten(arguments)
        self.function, self.numeric = function, tuple(map(_is_numeric, leaves))
        self.others = merged(self.numeric, (None for _ in leaves), leaves)

    def __call__(self, values: Values) -> None:
        arrays = (Array(np.array(value)) for value in values)
        args, kwargs = self.structure.unflatten(merged(self.numeric, arrays, self.others))
        self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))


def _is_numeric(leaf: Any) -> bool:
    if isinstance(leaf, (np.ndarray, np.generic)):
        return dtypes.is_supported(dtypes.native(leaf.dtype))
    return boundary.is_array(leaf) and not (isinstance(leaf, int) and abs(leaf) >= 2**63)


def _emit(operation: str, function: Callable[..., object], arguments: Any) -> None:
    call = _FlatCall(function, arguments)
    numbers = list(compress(pytree.flatten(arguments)[0], call.numeric))
    debug_callback_p(*Flat.of(operation, "argument", numbers).values, host=call)


@entry_point
def callback(
    callback: Callable[..., object] | None = None,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    **kwargs: Any,
) -> Any:
    """Calls `callback(*args, **kwargs)` each time that the program gets here, with the values it has then.

    Arrays and numbers in the arguments, which are pytrees, arrive as `Array`s on the CPU. Its result is
    dropped, and what it raises reaches the caller. Under `vmap` it runs for each example, if any argument is
    mapped. Calls always keep the program's order, so `ordered` and `partitioned` change nothing. With those
    alone it returns a function that takes the rest.

    >>> import fandhe as fd
    >>> seen = []
    >>> total = fd.fori_loop(0, 3, lambda i, x: callback(seen.append, x) or x + i, 10)
    >>> [int(x) for x in seen]
    [10, 10, 11]
    """
    if callback is None and not args and not kwargs:
        return _call
    return _call(callback, *args, **kwargs)


def _call(function: Any, /, *args: Any, **kwargs: Any) -> None:
    if not callable(function):
        raise DTypeError(f"debug.callback: expected a function first, not {type(function).__name__}.")
    _emit("debug.callback", function, (args, kwargs))


class _Formatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        """As in JAX, a scalar is shown as the Python number that it equals."""
        return format(value.item() if isinstance(value, Array) and not value.shape else value, format_spec)


class _Checker(string.Formatter):
    """Finds the faults of a format without reading any value."""

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        return super().convert_field("", conversion)

    def get_field(self, field_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return super().get_field(field_name.partition(".")[0].partition("[")[0], args, kwargs)

    def format_field(self, value: Any, format_spec: str) -> str:
        return ""

    def check_unused_args(self, used_args: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if unused := [key for key in (*range(len(args)), *kwargs) if key not in used_args]:
            raise ValueError(f"it does not use argument {unused[0]!r}")


def _write(fmt: str, options: Any, /, *args: Any, **kwargs: Any) -> None:
    with np.printoptions(**options):
        sys.stdout.write(_Formatter().vformat(fmt, args, kwargs) + "\n")


@entry_point
def print(
    fmt: str | None = None, *args: Any, ordered: bool = False, partitioned: bool = False, **kwargs: Any
) -> Any:
    """Prints `fmt.format(*args, **kwargs)` each time that the program gets here, as `callback` would.

    Pass the values as arguments. An f-string is filled in while tracing, before they are known.

    >>> import fandhe as fd
    >>> y = fd.vmap(lambda x: print("x is {x:.1f}", x=x) or x)(np.arange(2.0))
    x is 0.0
    x is 1.0
    """
    if fmt is None and not args and not kwargs:
        return _print
    return _print(fmt, *args, **kwargs)


def _print(fmt: Any, /, *args: Any, **kwargs: Any) -> None:
    if not isinstance(fmt, str):
        raise DTypeError(
            f'debug.print: expected a format first, not {type(fmt).__name__}. Write debug.print("{{}}", x).'
        )
    try:
        _Checker().vformat(fmt, args, kwargs)
    except (LookupError, ValueError) as error:
        fault = error if isinstance(error, ValueError) else "one of its fields has no argument"
        raise ArgumentError(
            f"debug.print: the format {fmt!r} does not fit: {fault}. Give each value a {{}} and an argument, "
            "and use no f-string."
        ) from None
    _emit("debug.print", functools.partial(_write, fmt, np.get_printoptions()), (args, kwargs))
