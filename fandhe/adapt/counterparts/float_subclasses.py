"""Subclasses of `float`, whose instances are `Subclassed` while their number is traced."""

from __future__ import annotations

import math
from types import MemberDescriptorType
from typing import Any, cast

import numpy as np

from fandhe.adapt import refusals
from fandhe.adapt.attributes import generic_get, generic_set, get_attribute
from fandhe.adapt.calls import MISSING, Function, bound, callee, counterpart, is_python, lookup, replace
from fandhe.adapt.operators import OPERATORS
from fandhe.adapt.values import ARRAYS, Subclassed, class_of, is_traced, number_of, plain_type, weak


@counterpart(float.__new__, complex.__new__, np.float64.__new__)
def _new_number(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    base = next(each for each in (np.float64, complex, float) if issubclass(cls, each))
    number = callee(base)(*args, **kwargs)
    if cls is base:
        return number
    if not is_traced(number):
        return cast(Any, base).__new__(cls, number)
    has_slots = any(type(x) is MemberDescriptorType for each in cls.__mro__ for x in vars(each).values())
    if base is not float or has_slots:
        raise refusals.number_error(cls, "has __slots__" if base is float else f"subclasses {base.__name__}")
    return Subclassed(cls, number)


def _bare(x: Any) -> Any:
    """The Python number that `float`'s own methods see in `x`, or `MISSING`."""
    if type(x := number_of(x)) in ARRAYS:
        return weak(x) if issubclass(plain_type(x), (float, int)) else MISSING
    return float.__float__(x) if isinstance(x, float) else int.__int__(x) if isinstance(x, int) else MISSING


def _inherited(name: str, ours: Function, is_binary: bool = False) -> None:
    """The counterpart of a method of `float`. `ours` takes bare numbers."""
    theirs = vars(float)[name]

    def call(x: Any, /, *args: Any) -> Any:
        if not any(type(number_of(each)) in ARRAYS for each in (x, *args)):
            return theirs(x, *args)
        if not is_binary:
            return ours(_bare(x), *args)
        return NotImplemented if (other := _bare(args[0])) is MISSING else ours(_bare(x), other)

    replace(theirs, call)


_BINARY = {name: OPERATORS[name] for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")}
for _name, _ours in (_BINARY | {"divmod": lambda a, b: callee(divmod)(a, b)}).items():
    _inherited(f"__{_name}__", _ours, True)
    _inherited(f"__r{_name}__", lambda a, b, ours=_ours: ours(b, a), True)
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _inherited(f"__{_name}__", OPERATORS[_name], True)
_function: Any
for _function in (abs, bool, float, format, hash, int, repr, round, math.ceil, math.floor, math.trunc):
    _inherited(f"__{_function.__name__}__", lambda *args, function=_function: callee(function)(*args))
for _name in ("neg", "pos"):
    _inherited(f"__{_name}__", OPERATORS[_name])
for _name in ("as_integer_ratio", "conjugate", "hex", "is_integer"):
    _inherited(_name, lambda x, name=_name: callee(get_attribute(x, name))())


def _special(name: str) -> Function:
    """Python looks for a special method on `Subclassed`, which passes the call on to the class."""

    def call(x: Subclassed, /, *args: Any, **kwargs: Any) -> Any:
        member = lookup(class_of(x), name)
        if member is MISSING:
            raise TypeError(f"{class_of(x).__name__!r} object has no {name}")
        return bound(member, x)(*args, **kwargs) if is_python(member) else callee(member)(x, *args, **kwargs)

    return call


def _get(x: Subclassed, name: str) -> Any:
    cls = class_of(x)
    try:
        get = lookup(cls, "__getattribute__")
        return bound(get, x)(name) if is_python(get) else generic_get(x, name)
    except AttributeError:
        if (fallback := lookup(cls, "__getattr__")) is MISSING:
            raise
    return bound(fallback, x)(name)


def _set(x: Subclassed, name: str, value: Any) -> None:
    store = lookup(class_of(x), "__setattr__")
    bound(store, x)(name, value) if is_python(store) else generic_set(x, name, value)


_OWN = {"__new__", "__getattribute__", "__getformat__", "__getnewargs__", "__doc__", "__float__"}
for _name in {name for name in vars(float) if name.startswith("__")} - _OWN:
    setattr(Subclassed, _name, _special(_name))
for _name, _function in {
    "__getattribute__": _get,
    "__setattr__": _set,
    "__str__": _special("__str__"),
    # Only code that is not adapted gets here, and it is refused.
    "__float__": lambda x: float(number_of(x)),
}.items():
    setattr(Subclassed, _name, _function)
