"""Calls and stores in staged code. In an attempt, each is known to be pure, or is journaled, or stops it."""

from __future__ import annotations

import collections
import functools
import operator
import sys
import warnings
from collections.abc import Callable
from types import (
    BuiltinFunctionType,
    FunctionType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from fandhe.adapt import attributes, calls, escapes, items, refusals, statements
from fandhe.adapt.calls import Function, is_python, lookup, package_of
from fandhe.adapt.control import prints, raising, tables, windows
from fandhe.adapt.control.branches import for_each_option
from fandhe.adapt.control.speculation import aliases, attempts, clocks
from fandhe.adapt.control.speculation.choices import Choice
from fandhe.adapt.control.speculation.slots import Item, Member
from fandhe.adapt.counterparts.numpy_calls import written
from fandhe.adapt.idioms import memos
from fandhe.adapt.shadows import all_live, has_shadow, live, owner_of, reaches_traced
from fandhe.adapt.staging import UNCHANGING, PathError, side_effect, thread
from fandhe.adapt.transform import Adapted
from fandhe.adapt.values import ARRAYS, ATOMS, holds_traced, is_traced, known_value
from fandhe.core.ragged import Ragged
from fandhe.numpy.memory_order import with_buffer_strides
from fandhe.numpy.subscripts import getitem
from fandhe.transforms.custom import custom_jvp, custom_vjp
from fandhe.transforms.jit import Compiled
from fandhe.transforms.wrappers import Transformed

# The compiled functions and classes of these modules change nothing but the iterators that they are given.
_PURE = {"builtins", "cmath", "math", "itertools", "operator", "_operator", "functools", "_functools"}
_PURE |= {
    "collections",
    "_collections",
    "_bisect",
    "_statistics",
    "_struct",
    "abc",
    "enum",
    "re",
    "types",
    "typing",
}
_IMPURE = {"breakpoint", "delattr", "eval", "exec", "globals", "input", "locals", "open", "print", "vars"}
_IMPURE |= {"__import__", "delitem", "iconcat", "insort_left", "insort_right", "setitem", "setattr"}
_IMPURE |= {f"i{name}" for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")}
_IMPURE |= {f"i{name}" for name in ("and", "or", "xor", "lshift", "rshift")}
_IMPURE_NUMPY = {
    "dump",
    "fromfile",
    "genfromtxt",
    "load",
    "loadtxt",
    "memmap",
    "nditer",
    "save",
    "savetxt",
    "savez",
}
_IMPURE_NUMPY |= {"savez_compressed", "set_printoptions", "seterr", "seterrcall", "setflags", "tofile"}
_WRITING_METHODS = {"byteswap", "fill", "partition", "put", "setfield", "sort", "__setitem__"}
_CONTAINERS = (list, dict, set, bytearray, collections.deque)
_READING_METHODS = {"copy", "count", "get", "index", "items", "keys", "values", "difference", "intersection"}
_READING_METHODS |= {
    "isdisjoint",
    "issubset",
    "issuperset",
    "union",
    "__contains__",
    "__getitem__",
    "__len__",
}
_OBJECT_METHODS = {
    "__eq__",
    "__getattribute__",
    "__hash__",
    "__init__",
    "__ne__",
    "__reduce_ex__",
    "__repr__",
}
_IMMUTABLE = (str, bytes, int, float, complex, tuple, frozenset, range, slice, np.generic, np.dtype)
_TABLES = (list, tuple, tables.Row)
_STATEFUL = ("fandhe.nn", "fandhe.optim", "fandhe.io")

# What staged code calls in place of a callable, by its id, before the table of `calls`.
_OWN: dict[int, Function] = {}
# The same for a method, by the exact class of its owner and its name.
METHODS: dict[tuple[type, str], Function] = {}


def replace(theirs: Any, ours: Function) -> None:
    _OWN[id(theirs)] = ours


def before_write(x: Any) -> None:
    """A NumPy array gets a shadow if a write to it may have to be undone, or to reach another array."""
    if isinstance(x, np.ndarray):
        attempts.check_untransformed(x)
    if isinstance(x, np.ndarray) and not has_shadow(x):
        attempt = thread.attempt
        if attempt is not None and x.dtype.kind not in "biufc":
            before_change(x)
        elif (attempt is not None and not attempt.made(x)) or aliases.is_linked(x):
            escapes.writable(x, ())
        elif attempt is not None:
            attempts.check_borrowed(owner_of(x))


def before_change(x: Any, how: str = "changes") -> None:
    """Comes before a change to a Python object that cannot be undone."""
    if tables.is_taken(x):
        side_effect(f"{how} a list that it writes at a traced index")
    if thread.attempt is not None and not thread.attempt.made(x):
        side_effect(f"{how} a {type(x).__name__} from outside it")
    aliases.check_unshared(x)


def _before_reading(x: Any) -> None:
    if type(x) not in ATOMS and hasattr(type(x), "__next__") and not thread.attempt.made(x):
        side_effect(f"takes items from a {type(x).__name__} that began outside it")


def _is_followed(function: Any) -> bool:
    """Whether the calls and stores of a callable come through here in turn."""
    while type(function) is MethodType:
        function = function.__func__
    if isinstance(function, type):
        members = (lookup(function, name) for name in ("__init__", "__new__"))
        is_made = issubclass(function, BaseException) or function.__flags__ & calls.HEAP_TYPE
        is_compiled = any(
            type(x) is BuiltinFunctionType and package_of(x.__self__) != "builtins" for x in members
        )
        return bool(is_made) and not is_compiled and calls.is_followed_package(package_of(function))
    if type(function) is FunctionType:
        return calls.is_followed_package(package_of(function))
    return type(call := lookup(type(function), "__call__")) is FunctionType and _is_followed(call)


def _admit_outputs(function: Any, args: Any, kwargs: Any) -> None:
    outs = [kwargs.get("out")]
    if isinstance(function, np.ufunc):
        outs += args[function.nin :]
    elif callable(function) and not isinstance(function, type):
        outs += [args[int(i)] if i < len(args) else kwargs.get(name) for i, name in written(function)]
    for out in outs:
        for each in out if type(out) is tuple else (out,):
            before_write(each)


def _admit_method(owner: Any, name: str, args: Any, kwargs: Any) -> None:
    if isinstance(owner, np.ndarray) or type(owner) in ARRAYS:
        if name in _IMPURE_NUMPY or name == "resize":
            before_change(owner, f"calls .{name} on")
        if name in _WRITING_METHODS or (name.startswith("__i") and name.strip("_") in _IMPURE):
            before_write(owner)
        _admit_outputs(getattr(np, name, None), (owner, *args), kwargs)
    elif isinstance(owner, np.ufunc):
        outs = args[:1] if name == "at" else args[owner.nin :] if name == "__call__" else args[3:4]
        _admit_outputs(None, (), {"out": (*outs, kwargs.get("out"))})
    elif name == "__setattr__":
        before_store(owner, args[0])
    elif isinstance(owner, _CONTAINERS) or hasattr(type(owner), "__next__"):
        if name not in _READING_METHODS or tables.is_taken(owner):
            before_change(owner, f"calls .{name} on")
    elif type(owner) in UNCHANGING:
        return
    elif not (isinstance(owner, _IMMUTABLE) or name in _OBJECT_METHODS or package_of(type(owner)) == "re"):
        side_effect(f"calls {type(owner).__name__}.{name}")


def _admit(function: Any, args: Any, kwargs: Any) -> None:
    """Comes before a call of something that is not followed."""
    cls, name = type(function), getattr(function, "__name__", type(function).__name__)
    # A function with a custom rule is pure, since `jit` and `scan` trace it once too.
    if _is_followed(function) or isinstance(function, (custom_jvp, custom_vjp)):
        return None
    if isinstance(function, (Adapted, Transformed, Compiled)):  # The function inside is adapted too.
        if thread.attempt is not None and not isinstance(function, Adapted):
            thread.attempt.calls_transform = True
        return _admit(function._fun, args, kwargs)
    if isinstance(function, functools.partial):
        return _admit(function.func, (*function.args, *args), function.keywords | kwargs)
    owner = getattr(function, "__self__", None)
    if cls in (MethodDescriptorType, WrapperDescriptorType) and args:
        return _admit_method(args[0], name, args[1:], kwargs)
    is_compiled_method = cls in (BuiltinFunctionType, MethodWrapperType) and not isinstance(
        owner, (type, ModuleType)
    )
    if (is_compiled_method and owner is not None) or type(owner) in ARRAYS:
        return _admit_method(owner, name, args, kwargs)
    if cls is MethodType:
        return _admit(function.__func__, (owner, *args), kwargs)
    module = getattr(owner if isinstance(owner, type) else function, "__module__", None) or cls.__module__
    package, operands = module.partition(".")[0], (*args, *kwargs.values())
    if isinstance(function, np.ufunc) or package == "numpy":
        is_unfollowed = isinstance(function, np.vectorize) or any(map(_is_followed_function, operands))
        overwrites = kwargs.get("overwrite_input") or (name == "nan_to_num" and not kwargs.get("copy", True))
        if name in _IMPURE_NUMPY or module.startswith("numpy.random") or overwrites:
            side_effect(f"calls {refusals.name_of(function)}")
        if is_unfollowed and not reaches_traced(args, kwargs):
            side_effect(f"has NumPy's {name} call Python code")
        _admit_outputs(function, args, kwargs)
    elif package == "fandhe":
        if (
            any(type(x).__module__.startswith(_STATEFUL) for x in (function, *operands))
            or module == "fandhe.io"
        ):
            side_effect("calls a layer or an optimizer, which may have a state")
    elif name in clocks.HARMLESS.get(package, ()):
        pass
    elif package == "_heapq" and args:
        before_change(args[0], f"calls {name} on")
    elif package in _PURE and name not in _IMPURE:
        for each in operands if function not in (isinstance, issubclass, callable, type) else ():
            if callable(each):
                _admit(each, (), {})
    elif package != "scipy" and not hasattr(
        function, "py_func"
    ):  # Those stop where they reach compiled code.
        side_effect(f"calls {refusals.name_of(function).removeprefix('builtins.')}")
    return None


def _is_followed_function(x: Any) -> bool:
    return callable(x) and not isinstance(x, type) and _is_followed(x)


def _call(function: Any, found: Function, /, *args: Any, **kwargs: Any) -> Any:
    if thread.attempt is not None and function not in (isinstance, type, id, callable):
        for x in (*args, *kwargs.values()):
            _before_reading(x)
    _admit(function, args, kwargs)
    if function is not len and any(map(tables.is_taken, args)):
        args = tuple(map(tables.plain, args))
    return windows.call(getattr(function, "__name__", "adapt"), found, *args, **kwargs)


def callee(function: Any) -> Function:
    if type(function) is Choice:
        return lambda *args, **kwargs: for_each_option(function, lambda each: callee(each)(*args, **kwargs))
    if thread.attempt is not None and thread.attempt.flag is not None and raising.is_report(function):
        return functools.partial(raising.report_later, function)
    if thread.attempt is not None and clocks.is_clock(function):
        return lambda *args, **kwargs: clocks.UNKNOWN_TIME
    if function is print:
        return prints.deferred(guarded(print))
    return _OWN.get(id(function)) or guarded(function)


def guarded(function: Any) -> Function:
    """What to call for a callable that has no counterpart of its own in staged code."""
    found = calls.callee(function)
    if function is super:
        return found
    if thread.attempt is None and not aliases.has_aliases():
        return windows.retrying(function, found)
    if thread.attempt is None and (
        isinstance(function, type) or getattr(function, "__module__", "") == "builtins"
    ):
        return found  # Some of these look at the frame that calls them.
    return found if _is_followed(function) else functools.partial(_call, function, found)


def get_attribute(x: Any, name: str) -> Any:
    if type(x) is Choice:
        return for_each_option(x, lambda option: attributes.get_attribute(option, name))
    return attributes.get_attribute(x, name)


def method(x: Any, name: str) -> Function:
    if isinstance(x, Ragged):
        return functools.partial(windows.call, name, functools.partial(_by_name, name), x)
    return _method(x, name)


def _by_name(name: str, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _method(x, name)(*args, **kwargs)


def _method(x: Any, name: str) -> Function:
    if type(x) is Choice:
        return lambda *args, **kwargs: for_each_option(x, lambda each: _method(each, name)(*args, **kwargs))
    if type(x) in _TABLES and (type(x), name) in METHODS:
        return functools.partial(METHODS[type(x), name], x)
    if name == "tolist" and tables.is_long_vector(vector := live(x)) and vector.dtype in (float, int):
        return lambda: tables.listed(vector._value, True)
    return callee(getattr(x, name) if type(x) is ModuleType else attributes.get_attribute(x, name))


def _is_unknown(index: Any) -> bool:
    return is_traced(index) and known_value(index) is None


def item_for_update(x: Any, index: Any) -> Any:
    """`x[index]` in `x[index] += y`."""
    is_table = type(x) in _TABLES and type(x) is not tuple and (_is_unknown(index) or tables.is_taken(x))
    return tables.for_update(x, index) if is_table else get_item(x, index)


def get_item(x: Any, index: Any) -> Any:
    cls = type(x)
    if type(index) is Choice:
        return for_each_option(index, functools.partial(get_item, x))
    if cls is Choice:
        return for_each_option(x, lambda option: get_item(option, index))
    if cls in _TABLES and (_is_unknown(index) or tables.is_taken(x)):
        return tables.read(x, index)
    if cls is str and _is_unknown(index):
        return tables.chosen(x, index)
    if thread.attempt is None:
        return items.get_item(x, index)
    if cls is np.ndarray and type(index) is not int and not has_shadow(x) and holds_traced(all_live(index)):
        frame = sys._getframe(1)
        reader = frame.f_code, frame.f_lasti, x.shape, x.dtype
        if not attempts.needs_shadow(reader) or not x.flags.writeable:
            return getitem(with_buffer_strides(attempts.borrow(x, reader)), all_live(index), clips=True)
        escapes.writable(x, ())
    elif isinstance(x, collections.defaultdict) and not is_traced(index) and index not in x:
        before_change(x, "adds a key to")
    return items.get_item(x, index)


def _journal(slot: Item | Member, owner: Any) -> None:
    aliases.check_unshared(owner)
    attempts.check_untransformed(owner)
    if thread.attempt is not None and not thread.attempt.made(owner):
        thread.attempt.save(slot)


def set_item(value: Any, x: Any, index: Any) -> None:
    if type(index) is Choice:
        return for_each_option(index, functools.partial(set_item, value, x))  # type: ignore[no-any-return]
    if (
        type(x) in _TABLES
        and type(x) is not tuple
        and (_is_unknown(index) or tables.takes_write(value, x, index))
    ):
        return tables.write(value, x, index)
    if isinstance(x, (np.ndarray, np.flatiter)):
        before_write(x if isinstance(x, np.ndarray) else x.base)
    elif (
        type(x) not in ARRAYS
        and package_of(type(x)) != "fandhe"
        and not is_python(lookup(type(x), "__setitem__"))
    ):
        if isinstance(x, dict) and not holds_traced(index):
            _journal(Item(x, index), x)
        elif type(x) is list and isinstance(index, (int, np.integer)) and -len(x) <= index < len(x):
            _journal(Item(x, int(index) % len(x)), x)
        elif not is_traced(index):
            before_change(x, "assigns to")
    return items.set_item(value, x, index)


def before_store(x: Any, name: str) -> None:
    """Comes before `object.__setattr__`."""
    member = lookup(type(x), name)
    if isinstance(x, np.ndarray) or type(x) in ARRAYS:
        before_write(x) if name in ("flat", "imag", "real") else before_change(x, f"sets .{name} of")
    elif type(member) is MemberDescriptorType:
        _journal(Member(x, member), x)
    elif isinstance(member, property) or is_python(lookup(type(member), "__set__")):
        return
    elif (
        type(x).__dictoffset__
        and not isinstance(x, (type, ModuleType))
        and not hasattr(type(member), "__set__")
    ):
        _journal(Item(object.__getattribute__(x, "__dict__"), name), x)
    else:
        before_change(x, f"sets .{name} of")


def set_attribute(value: Any, x: Any, name: str) -> None:
    if not is_python(lookup(type(x), "__setattr__")):
        before_store(x, name)
    attributes.set_attribute(value, x, name)


def changed(x: Any) -> Any:
    """Returns `x`, from which something is about to be deleted."""
    before_change(x, "deletes from")
    return x


def in_place(name: str, plain: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def apply(a: Any, b: Any) -> Any:
        if isinstance(a, np.ndarray):
            before_write(a)
        elif type(a) in ARRAYS:
            aliases.check_unshared(a)  # A merged number may stand for a 0-d array.
        elif not is_python(member := lookup(type(a), f"__{name}__")):
            if member is not calls.MISSING or type(a) is tables.Row:
                before_change(a)
            if thread.attempt is not None:
                _before_reading(b)
        return plain(a, b)

    return apply


def _reading(plain: Function) -> Function:
    def read(x: Any, *args: Any) -> Any:
        if thread.attempt is not None:
            _before_reading(x)
        return plain(tables.iterate(x) if tables.is_taken(x) else x, *args)

    return read


iterable, iterables, unpacked = map(_reading, (items.iterable, items.iterables, items.unpacked))


def memo(entries: Any, *sources: Any) -> Any:
    """A cache with a loop's index as its key may be there to keep a value from an earlier step."""
    if thread.attempt is not None and any(_is_unknown(x) and x.dtype.kind in "iu" for x in sources):
        side_effect("keeps results in a dict by a traced integer")
    return memos.memo(entries, *sources)


def context(manager: Any) -> Any:
    enter = lookup(type(manager), "__enter__")
    if not isinstance(manager, (np.errstate, warnings.catch_warnings)) and not is_python(enter):
        side_effect(f"enters a {type(manager).__name__}")
    return statements.context(manager)


def check_caught(names: tuple[str, ...]) -> None:
    error = sys.exception()
    if isinstance(error, (attempts.Unrollable, attempts.Retrace, PathError)):
        raise error
    if thread.attempt is not None and type(error) is TypeError and "unhashable" in str(error):
        thread.attempt.stop("it needs a traced value as a key")
    refusals.check_caught(names)


class Trying:
    """The body of a `try` or a `with` that may catch an error."""

    def __enter__(self) -> None:
        thread.tries += 1
        if thread.attempt is not None and thread.attempt.in_loop is not None:
            thread.attempt.in_loop.loop.has_tries = True

    def __exit__(self, *exception: Any) -> None:
        thread.tries -= 1


replace(setattr, lambda x, name, value: set_attribute(value, x, name))
replace(operator.setitem, lambda x, index, value: set_item(value, x, index))
replace(operator.getitem, get_item)
