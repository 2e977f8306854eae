"""Attributes, for adapted code. Properties, descriptors and `__getattr__` are followed."""

from __future__ import annotations

import gc
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from fandhe.adapt import escapes
from fandhe.adapt.calls import (
    BY_TYPE,
    HEAP_TYPE,
    MISSING,
    TABLE,
    bound,
    callee,
    counterpart,
    is_python,
    lookup,
)
from fandhe.adapt.flags import flags_member
from fandhe.adapt.operators import Updated
from fandhe.adapt.shadows import SHADOWS, all_live, live, owner_of
from fandhe.adapt.values import (
    ARRAYS,
    ATOMS,
    Subclassed,
    class_of,
    demoted,
    holds_traced,
    number_of,
    plain_type,
    weak,
)
from fandhe.core.array import Array, View, WeakScalar
from fandhe.core.errors import UnsupportedError
from fandhe.numpy import views

# The attributes of an `Array` that are not those of NumPy's array, by name: a function of the `Array`.
ARRAY_ATTRIBUTES: dict[str, Any] = {"__class__": plain_type}
_LAYOUT = frozenset({"shape", "ndim", "size"})
_FLAGS = frozenset({"flags", "setflags"})
_OURS_ONLY = frozenset({"at", "block_until_ready", "__pandas_priority__"})
_PLAIN_MEMBERS = frozenset({FunctionType, staticmethod, classmethod, object, *ATOMS})


def _of_array(x: Array, name: str) -> Any:
    if name in _LAYOUT and type(x) is not WeakScalar:
        return getattr(x, name)
    if name not in _OURS_ONLY and lookup(cls := plain_type(x), name) is MISSING:
        kind = cls.__name__ if cls.__module__ == "builtins" else f"numpy.{cls.__name__}"
        raise AttributeError(f"{kind!r} object has no attribute {name!r}")
    if name in _FLAGS:
        return flags_member(x, name)
    if name in ARRAY_ATTRIBUTES:
        return ARRAY_ATTRIBUTES[name](x)
    if hasattr(Array, name):
        if type(x) is WeakScalar and name in ("real", "imag"):
            return weak(getattr(x, name))
        return demoted(getattr(x, name), (x,))
    raise UnsupportedError(f"adapt: a traced {plain_type(x).__name__} has no counterpart for .{name}.")


def _described(member: Any, x: Any, owner: type) -> Any:
    """What a descriptor gives for `x`, or `MISSING` if there is no Python code in it to follow."""
    get = lookup(type(member), "__get__")
    if is_python(get):
        return callee(get)(member, x, owner)
    if isinstance(member, property) and member.fget is not None and x is not None:
        return callee(member.fget)(x)
    return MISSING


def _member_of_subclassed(member: Any, x: Subclassed) -> Any:
    """`member`, of the class that `x` stands for, as an attribute of `x`."""
    if getattr(member, "__objclass__", None) is float:
        return MethodType(member, x) if callable(member) else get_attribute(number_of(x), member.__name__)
    get = getattr(type(member), "__get__", None)
    return member if get is None else get(member, x, class_of(x))


@counterpart(object.__getattribute__)
def generic_get(x: Any, name: str) -> Any:
    cls = class_of(x)
    member = lookup(cls, name)
    if type(member) not in _PLAIN_MEMBERS:
        is_data = hasattr(type(member), "__set__")
        is_hidden = not is_data and cls.__dictoffset__ and name in object.__getattribute__(x, "__dict__")
        if not is_hidden and (found := _described(member, x, cls)) is not MISSING:
            return found
    if type(x) is Subclassed and name != "__dict__":
        if name == "__class__":
            return cls
        if member is not MISSING and name not in object.__getattribute__(x, "__dict__"):
            return _member_of_subclassed(member, x)
    return object.__getattribute__(x, name)


def _of_super(x: Any, name: str) -> Any:
    bases = x.__self_class__.__mro__ if x.__self_class__ else ()
    for base in bases[bases.index(x.__thisclass__) + 1 :] if x.__self__ is not x.__self_class__ else ():
        if name in vars(base):
            found = _described(vars(base)[name], x.__self__, x.__self_class__)
            if found is MISSING and type(x.__self__) is Subclassed:
                return _member_of_subclassed(vars(base)[name], x.__self__)
            return getattr(x, name) if found is MISSING else found
    return getattr(x, name)


def get_attribute(x: Any, name: str) -> Any:
    cls = type(x)
    if cls is ModuleType or cls in ATOMS:
        return getattr(x, name)
    if cls in ARRAYS:
        return _of_array(x, name)
    if cls is np.ndarray:
        if name in _LAYOUT:
            return getattr(x, name)
        if (current := live(x)) is not x:
            return flags_member(x, name) if name in _FLAGS else _of_array(current, name)
        return getattr(Array(x.copy()) if name in _OURS_ONLY and name[0] != "_" else x, name)
    if cls is super:
        return _of_super(x, name)
    # A compiled class may have its own ways with attributes, and yet show those of `object`.
    get: Any = cls.__getattribute__ if cls.__flags__ & HEAP_TYPE and not isinstance(x, type) else None
    if get is object.__getattribute__:
        if type(lookup(cls, name)) in _PLAIN_MEMBERS:
            try:
                return get(x, name)
            except AttributeError:
                pass  # There may be a `__getattr__`.
    elif not is_python(get):
        if isinstance(x, np.ndarray) and name not in _LAYOUT:
            live(x)  # Raises if this subclass's memory has a shadow.
        if not isinstance(x, (np.ndarray, tuple, list, dict, float)):
            return getattr(x, name)
    try:
        return bound(get, x)(name) if type(get) is FunctionType else generic_get(x, name)
    except AttributeError:
        fallback = lookup(cls, "__getattr__")
        if fallback is MISSING:
            raise
    return bound(fallback, x)(name)


def method(x: Any, name: str) -> Any:
    """What adapted code calls in place of `x.name`."""
    function = getattr(x, name) if type(x) is ModuleType else get_attribute(x, name)
    return TABLE.get(id(function)) or BY_TYPE.get(type(function), callee)(function)


def reshape_in_place(x: Array, shape: Any) -> None:
    """`x.shape = shape`. The views of `x` keep theirs."""
    old, new = x.shape, views.strided_dummy(x.shape, (0,) * x.ndim).reshape(shape).shape
    if not views.reshape_aliases(x, new):
        raise AttributeError("Incompatible shape for in-place modification. Use `.reshape()` to make a copy.")
    if isinstance(x, View):
        x._path, x._layout, x._version = (views.Reshaped(new), x._path), None, -1
        return
    for each in gc.get_referrers(x):
        if isinstance(each, View) and each._root is x:
            lenses, each._path = each._lenses(), (views.Reshaped(old), None)
            for lens in lenses:
                each._path = lens, each._path
    x._edit(views.Reshaped(new).get)


def _set_on_array(value: Any, x: Any, name: str) -> None:
    if name not in ("dtype", "flat", "imag", "real", "shape", "strides"):
        setattr(np.empty(0), name, value)  # NumPy's own error
    value = all_live(value)
    target = escapes.writable(x, value) if holds_traced(value) else live(x)
    if type(target) not in ARRAYS or name in ("real", "imag", "flat"):
        setattr(target, name, all_live(value))
    elif name == "shape" and target is x:
        reshape_in_place(x, value)
    elif name == "shape" and type(x) is np.ndarray and owner_of(x) is not x:
        x.shape = value
    elif name == "shape" and target is SHADOWS[id(x)].root:
        x.shape = value
        reshape_in_place(target, value)
    else:
        raise UnsupportedError(f"adapt: .{name} cannot be set on an array that holds traced values.")


@counterpart(object.__setattr__)
def generic_set(x: Any, name: str, value: Any) -> None:
    member = lookup(class_of(x), name)
    if type(member) not in _PLAIN_MEMBERS:
        if is_python(store := lookup(type(member), "__set__")):
            callee(store)(member, x, value)
            return
        if isinstance(member, property) and member.fset is not None:
            callee(member.fset)(x, value)
            return
    object.__setattr__(x, name, value)
    if escapes.may_escape(value):
        escapes.note(x)


def set_attribute(value: Any, x: Any, name: str) -> None:
    cls = type(x)
    store: Any = cls.__setattr__
    if cls in ARRAYS or cls is np.ndarray:
        _set_on_array(value, x, name)
    elif store is object.__setattr__ and cls.__flags__ & HEAP_TYPE:
        if cls is Subclassed or lookup(cls, name) is not MISSING:
            generic_set(x, name, value)
            return
        setattr(x, name, value)
        if type(value) not in ATOMS and escapes.may_escape(value):
            escapes.note(x)
    elif is_python(store := lookup(type(x), "__setattr__")):
        bound(store, x)(name, value)
    else:
        setattr(x, name, value)
        if isinstance(x, (type, ModuleType)):
            escapes.note_members(x, (name,))
        elif escapes.may_escape(value):
            escapes.note(x)


class AttributeTarget:
    """`x`, where Python assigns to `x.name` by unpacking, in a `for` or a `with`, or with `+=`."""

    __slots__ = ("x",)

    def __init__(self, x: Any) -> None:
        self.x = x

    def __setitem__(self, name: str, value: Any) -> None:
        set_attribute(value, self.x, name)

    def __getitem__(self, name: str) -> Updated:
        return Updated(get_attribute(self.x, name))
