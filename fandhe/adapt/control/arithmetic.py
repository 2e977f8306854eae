"""Operators and conversions in staged code, where a traced value may stand for one of Python's integers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fandhe.adapt import calls
from fandhe.adapt.control import effects, tables
from fandhe.adapt.control.branches import for_each_option, truth
from fandhe.adapt.control.speculation import integers
from fandhe.adapt.control.speculation.choices import Choice, is_text
from fandhe.adapt.control.speculation.optional import SCALAR, Maybe, present
from fandhe.adapt.operators import OPERATORS as PLAIN
from fandhe.adapt.shadows import live
from fandhe.adapt.staging import thread
from fandhe.adapt.values import ARRAYS, NUMBERS, is_traced, known_value, weak
from fandhe.core.array import WeakScalar
from fandhe.numpy.arrays.creation import astype
from fandhe.primitives.checks import require

Binary = Callable[[Any, Any], Any]

# Those that act on each element, so that a scalar and its broadcast give the same.
ELEMENTWISE = ("add", "sub", "mul", "truediv", "pow")
_FLOATS = (float, complex, WeakScalar)
_LISTS = (list, tables.Row)
_BINARY = (*ELEMENTWISE, "floordiv", "mod", "matmul", "lshift", "rshift", "and", "or", "xor")


def _is_unknown(x: Any) -> bool:
    return is_traced(x) and known_value(x) is None


def _formatted(text: str, values: Any) -> str:
    """`text % values`, with a mark for the text if that depends on traced values."""
    parts = values if type(values) is tuple else (values,)
    places = [i for i, x in enumerate(parts) if _is_unknown(x)]
    if not places:
        return PLAIN["mod"](text, values)  # type: ignore[no-any-return]

    def make(*known: Any) -> str:
        given = dict(zip(places, known, strict=True))
        return text % tuple(given.get(i, x) for i, x in enumerate(parts))

    return thread.attempt.texts.mark(make, *(parts[i] for i in places))  # type: ignore[no-any-return]


def _with_scalar(apply: Binary, a: Any, b: Any) -> Any:
    """An elementwise operator on an array that is still a scalar on some paths. So may its result be."""
    a, b = (x if type(x) is not Maybe or x.absent is SCALAR else present(x, "") for x in (a, b))
    maybes = [x for x in (a, b) if type(x) is Maybe]
    others = [live(x) for x in (a, b) if type(x) is not Maybe]
    shapes = {x.value.shape for x in maybes} | {
        getattr(x, "shape", None if type(x) not in NUMBERS else ()) for x in others
    }
    if len(shapes - {()}) != 1 or None in shapes:
        return apply(present(a, ""), present(b, ""))
    result = apply(*(x.value if type(x) is Maybe else x for x in (a, b)))
    if any(getattr(x, "shape", ()) for x in others):
        return result
    return Maybe(result, WeakScalar(maybes[0].flag._value | maybes[-1].flag._value), SCALAR)


def _staged(name: str, plain: Binary, is_in_place: bool = False) -> Binary:
    is_checked = name in integers.CHECKED

    def apply(a: Any, b: Any) -> Any:
        left, right = type(a), type(b)
        if left is Maybe or right is Maybe:
            return _with_scalar(apply, a, b)
        # Text is left out, since joining it in a loop would multiply the options at each step.
        if left is Choice and not is_text(a):
            return for_each_option(a, lambda option: apply(option, b))
        if right is Choice and not is_text(b) and left is not str:
            return for_each_option(b, lambda option: apply(a, option))
        if is_checked and WeakScalar in (left, right) and integers.is_integer(a) and integers.is_integer(b):
            return integers.operate(name, a, b)
        if name in integers.DIVISIONS and right is WeakScalar and integers.is_integer(b) and left in _FLOATS:
            integers.check_divisor(b)
        if left in _LISTS or right in _LISTS:
            a, b = a if is_in_place else tables.plain(a), tables.plain(b)
        if left is str and name == "mod" and thread.attempt is not None:
            return _formatted(a, b)
        return plain(a, b)

    return apply


OPERATORS = {name: _staged(name, PLAIN[name]) for name in _BINARY}
OPERATORS |= {
    f"i{name}": _staged(name, effects.in_place(f"i{name}", PLAIN[f"i{name}"]), True) for name in _BINARY
}


def set_broadcast(value: Any, x: Any, index: Any) -> None:
    """A store, for which an array that is still a scalar on some paths will do if it would be broadcast."""
    if type(value) is Maybe:
        is_array = type(x) in ARRAYS or type(x) is np.ndarray
        fits = value.absent is SCALAR and is_array and effects.get_item(x, index).shape == value.value.shape
        value = value.value if fits else present(value, "")
    effects.set_item(value, x, index)


def _int(*args: Any, **kwargs: Any) -> Any:
    if args and type(args[0]) is Choice:
        return for_each_option(args[0], lambda option: _int(option, *args[1:], **kwargs))
    if len(args) != 1 or kwargs or not _is_unknown(x := live(args[0])) or x.shape or x.dtype.kind == "c":
        return calls.callee(int)(*args, **kwargs)
    if x.dtype.kind not in "biu":
        require(
            "int",
            (abs(x) < 2.0**63)._value,
            "this float is not finite, or does not fit in 64 bits.",
            ValueError,
        )
    return weak(astype(x, int))


effects.replace(int, _int)
effects.replace(bool, lambda x=False, /: truth(x))
