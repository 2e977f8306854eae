"""The lookup that every call goes through: a counterpart, a rewritten function, or the callable as it is."""

from __future__ import annotations

import dataclasses
import dis
import functools
import operator
import sys
from collections.abc import Callable
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from fandhe.adapt import escapes, numba_functions, refusals, shadows, staging
from fandhe.adapt.rewrite import REWRITTEN, rewritten
from fandhe.adapt.source import nested_code
from fandhe.adapt.staging import STAGED
from fandhe.adapt.values import class_of, is_traced, reaches
from fandhe.core.trace import open_traces

Function = Callable[..., Any]

# What to call in place of a callable, by its id. `_KEPT` keeps the ids in use.
TABLE: dict[int, Function] = {}
_KEPT: list[Any] = []
# For callables of one exact type, such as `np.ufunc`: a function from the callable to what to call.
BY_TYPE: dict[type, Callable[[Any], Function]] = {}
# The same for the functions and classes of a top-level package.
BY_PACKAGE: dict[str, Callable[[Any], Function]] = {}
# For the methods of a class, such as `np.ndarray`: a function of the bound method, `self` and the arguments.
ANY_METHOD: dict[type, Function] = {}
# By the name of a compiled class that does not say which package it is from: what loads its rules.
BEFORE_METHOD: dict[str, Callable[[], None]] = {}

# The parts of the standard library that compute with numbers or call back. The rest is not followed.
_FOLLOWED = {"_collections_abc", "collections", "colorsys", "contextlib", "copy", "dataclasses", "functools"}
_FOLLOWED |= {"fractions", "heapq", "numbers", "operator", "random", "statistics"}
_UNFOLLOWED = (sys.stdlib_module_names - _FOLLOWED) | {"_pytest", "IPython", "pytest", "tqdm"}
_NO_SOURCE = "whose source is missing, or was edited after it was imported"
_NUMERICAL = ("builtins", "cmath", "fandhe", "math", "numpy")
_TYPE_TESTS = ("__class__", "getattr", "hasattr", "isinstance", "isscalar", "iterable", "type")
MISSING: Any = object()
# The flag of a class that was made at run time, as Python's all are.
HEAP_TYPE = 1 << 9


# The code and the rewritten twin of functions that were called lately. A closure would keep its values alive.
_recent: dict[Any, tuple[Any, Any]] = {}
_NOTHING: tuple[Any, Any] = (None, None)
_MAX_RECENT = 4096


def replace(theirs: Any, ours: Function) -> None:
    """Has adapted code call `ours` wherever it would call `theirs`."""
    _KEPT.append(theirs)
    TABLE[id(theirs)] = ours


def counterpart(*theirs: Any) -> Callable[[Function], Function]:
    """`replace`, as a decorator."""

    def decorate(ours: Function) -> Function:
        for each in theirs:
            replace(each, ours)
        return ours

    return decorate


def lookup(cls: type, name: str) -> Any:
    """The member of a class or its bases, without calling any descriptor, or `MISSING`."""
    for base in cls.__mro__:
        members = base.__dict__
        if name in members:
            return members[name]
    return MISSING


def package_of(x: Any) -> str:
    name = x.__globals__.get("__name__") if type(x) is FunctionType else getattr(x, "__module__", None)
    return name.partition(".")[0] if isinstance(name, str) else ""


def is_python(member: Any) -> bool:
    """Whether a member of a class is Python code that is worth following."""
    if type(member) is FunctionType:
        if (package := package_of(member)) == "fandhe":
            # These classes stand for SciPy's, so their methods too must see the shadows of their operands.
            return bool(member.__module__.startswith(("fandhe.scipy.sparse", "fandhe.scipy.dense_matrix")))
        return package not in _UNFOLLOWED
    return member is not MISSING and bool(type(member).__flags__ & HEAP_TYPE) and callable(member)


def is_foreign(x: Any) -> bool:
    """Whether `x` is of a class in Python that takes no part in NumPy's dispatch, so NumPy converts it."""
    cls = type(x)
    if not cls.__flags__ & HEAP_TYPE or package_of(cls) == "fandhe" or isinstance(x, (float, int, complex)):
        return False
    return not any(
        hasattr(cls, name) for name in ("__array_function__", "__array_priority__", "__array_ufunc__")
    )


def bound(member: Any, instance: Any) -> Function:
    """What to call for a special method, which Python finds on the type of `instance`."""
    if type(member) is FunctionType:
        return MethodType(TABLE.get(id(member)) or _function(member), instance)
    get = getattr(type(member), "__get__", None)
    return callee(member if get is None else get(member, instance, class_of(instance)))


def special(x: Any, name: str) -> Function | None:
    """What to call for a special method of `x`, if it is written in Python."""
    member = lookup(class_of(x), name)
    return bound(member, x) if is_python(member) else None


def callee(function: Any) -> Function:
    """What adapted code calls in place of `function`."""
    found = TABLE.get(id(function))
    if found is not None:
        return found
    return BY_TYPE.get(type(function), _other)(function)


def followed(function: Any) -> Function:
    """The rewritten `function`, whatever its package."""
    return rewritten(function) or functools.partial(_call_without_source, function)


def _function(function: FunctionType) -> Function:
    code, is_staged = function.__code__, STAGED and staging.is_needed()
    if REWRITTEN.get(id(code)) is True:
        return followed(function) if is_staged else function
    known, twin = _recent.get(None if is_staged else function, _NOTHING)
    if known is code and twin.__defaults__ is function.__defaults__:
        twin.__kwdefaults__ = function.__kwdefaults__
        return twin  # type: ignore[no-any-return]
    package = package_of(function)
    if package in BY_PACKAGE:
        return BY_PACKAGE[package](function)
    if package in _UNFOLLOWED and _is_installed(package):
        return function
    twin = followed(function)
    if type(twin) is FunctionType and not function.__closure__ and not is_staged:
        if len(_recent) >= _MAX_RECENT:
            _recent.clear()
        _recent[function] = code, twin
    return twin  # type: ignore[no-any-return]


def is_followed_package(package: str) -> bool:
    """Whether all of its Python functions are rewritten."""
    return package not in BY_PACKAGE and not (package in _UNFOLLOWED and _is_installed(package))


@functools.cache
def _is_installed(package: str) -> bool:
    """False for a module of the user's that only has the name of one in the standard library."""
    file = getattr(sys.modules.get(package), "__file__", None)
    library = functools.__file__.removesuffix("functools.py")
    return package not in sys.stdlib_module_names or file is None or file.startswith(library)


def _call_without_source(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    name = function.__name__
    if function.__code__.co_filename == "<string>" and args and dataclasses.is_dataclass(args[0]):
        if name == "__init__":
            return _init_dataclass(function, *args, **kwargs)
        if name in ("__eq__", "__lt__", "__le__", "__gt__", "__ge__"):
            return _compare_dataclasses(name, *args)
        if name in ("__repr__", "__hash__", "__setattr__", "__delattr__"):
            return function(*args)
    staging.side_effect(f"calls {name}, {_NO_SOURCE}")
    args, kwargs = shadows.all_live((args, kwargs))
    names = {name for code in nested_code(function.__code__) for name in code.co_names}
    known = [*(function.__closure__ or ()), args, kwargs, *map(function.__globals__.get, names)]
    is_stale = shadows.SHADOWS and reaches(known, shadows.has_shadow)
    if is_stale or (reaches(known, is_traced) and _may_test_types(function, names, known)):
        raise refusals.edge_error(function, _NO_SOURCE)
    return refusals.call_opaque(function, _NO_SOURCE, *args, **kwargs)


def _may_test_types(function: FunctionType, names: set[str], known: list[Any]) -> bool:
    """Whether code that runs as it is could take another branch for a traced value than for a plain one."""

    def is_other(x: Any) -> bool:
        if isinstance(x, ModuleType):
            return x.__name__.partition(".")[0] not in _NUMERICAL
        return package_of(x if isinstance(x, (type, FunctionType)) else type(x)) not in _NUMERICAL

    steps = (step.opname for code in nested_code(function.__code__) for step in dis.get_instructions(code))
    asks = not names.isdisjoint(_TYPE_TESTS) or not {"MATCH_CLASS", "PUSH_EXC_INFO"}.isdisjoint(steps)
    return asks or reaches([x for x in known if x is not function], is_other)


def _init_dataclass(init: FunctionType, instance: Any, /, *args: Any, **kwargs: Any) -> None:
    """A generated `__init__` has no source, so it runs on a stand-in, and its stores are then repeated."""
    stand_in = _Fields()
    init(stand_in, *args, **kwargs)
    store = callee(object.__setattr__ if instance.__dataclass_params__.frozen else setattr)
    for name, value in vars(stand_in).items():
        store(instance, name, value)
    if hasattr(stand_in, "_post_init_args"):
        callee(instance.__post_init__)(*stand_in._post_init_args)


def _compare_dataclasses(name: str, a: Any, b: Any) -> Any:
    if type(a) is not type(b):
        return NotImplemented
    names = [field.name for field in dataclasses.fields(a) if field.compare]
    return callee(getattr(operator, name))(*([callee(getattr)(x, each) for each in names] for x in (a, b)))


class _Fields:
    __slots__ = ("__dict__", "_post_init_args")

    def __post_init__(self, *args: Any) -> None:
        self._post_init_args = args


def _method(method: MethodType) -> Function:
    owner = method.__self__
    if type(owner) in ANY_METHOD:
        return functools.partial(ANY_METHOD[type(owner)], method, owner)
    function = method.__func__
    found = TABLE.get(id(function)) or BY_TYPE.get(type(function), _other)(function)
    return method if found is function else MethodType(found, owner)


def _compiled_method(method: Any, cls: type, owner: Any) -> Function:
    """For a compiled `method` that is bound to `owner`, and defined by `cls` or a base of it."""
    if cls.__name__ in BEFORE_METHOD:
        BEFORE_METHOD[cls.__name__]()
    for base in cls.__mro__:
        if method.__name__ in base.__dict__ and not is_python(member := base.__dict__[method.__name__]):
            if id(member) in TABLE:
                return functools.partial(TABLE[id(member)], owner)
            if base in ANY_METHOD:
                return functools.partial(ANY_METHOD[base], method, owner)
            return method if package_of(base) in sys.stdlib_module_names else refusals.opaque(method)
    return refusals.opaque(method)


def _builtin(function: Any) -> Function:
    owner = function.__self__
    if owner is not None and not isinstance(owner, (type(sys), type)):
        return _compiled_method(function, type(owner), owner)
    package = package_of(owner if isinstance(owner, type) else function)
    if package in BY_PACKAGE:
        return BY_PACKAGE[package](function)
    return function if package in sys.stdlib_module_names else refusals.opaque(function)


def _unbound(descriptor: Any) -> Function:
    def call(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        cls = descriptor.__objclass__
        if cls in ANY_METHOD and type(owner) in ANY_METHOD:
            return callee(getattr(shadows.live(owner), descriptor.__name__))(*args, **kwargs)
        return _compiled_method(descriptor.__get__(owner), cls, owner)(*args, **kwargs)

    return call


def _class(cls: type) -> Function:
    if type(init := cls.__dict__.get("__init__")) is FunctionType and init in _recent:
        return functools.partial(construct, cls)
    package = package_of(cls)
    if package in BY_PACKAGE:
        return BY_PACKAGE[package](cls)
    return constructor(cls)


def constructor(cls: type) -> Function:
    if is_python(lookup(cls, "__init__")) or is_python(
        getattr(new := lookup(cls, "__new__"), "__func__", new)
    ):
        return functools.partial(construct, cls)
    if issubclass(cls, (float, complex)) and cls.__flags__ & HEAP_TYPE:
        return functools.partial(construct, cls)
    is_compiled = (
        not isinstance(new, staticmethod) and package_of(new.__self__) not in sys.stdlib_module_names
    )
    return refusals.opaque(cls) if is_compiled or issubclass(cls, (float, complex)) else cls


@counterpart(type.__call__)
def construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`type.__call__`, with `__new__` and `__init__` followed."""
    new, init = cls.__new__, lookup(cls, "__init__")
    if new is object.__new__ and init is not object.__init__:
        staging.note_new(instance := new(cls))
    else:
        instance = (new if issubclass(cls, tuple) and not is_python(new) else callee(new))(
            cls, *args, **kwargs
        )
        made = class_of(instance)
        init = lookup(made, "__init__") if cls in made.__mro__ else object.__init__
    if init is not object.__init__ and (result := bound(init, instance)(*args, **kwargs)) is not None:
        raise TypeError(f"__init__() should return None, not {type(result).__name__!r}")
    return instance


def _partial(function: Any) -> Function:
    return functools.partial(callee(function.func), *function.args, **function.keywords)


def surroundings(function: Any) -> list[Any]:
    """A function, and the globals that it names."""
    names = function.__code__.co_names if type(function) is FunctionType else ()
    return [function, *(function.__globals__.get(name) for name in names)]


@counterpart(type(_is_installed).cache_clear)
def _clear_cache(function: Any) -> None:
    for trace in open_traces():
        getattr(trace.on_exit, "cached", {}).clear()
    function.cache_clear()


def _cached(function: Any) -> Function:
    """`functools.lru_cache` must not keep a traced value, nor answer for one."""

    def call(*args: Any, **kwargs: Any) -> Any:
        record = escapes.current()
        if record is None or not shadows.reaches_traced(args, kwargs, *surroundings(function.__wrapped__)):
            return function(*args, **kwargs)
        inner = callee(function.__wrapped__)
        try:
            key = id(function), args, tuple(kwargs.items())
            if key in record.cached:
                return record.cached[key][0]
        except TypeError:  # A traced number has no hash.
            key = None
        result = inner(*args, **kwargs)
        record.cached[key] = result, function
        return result

    return call


def _other(function: Any) -> Function:
    if (package := package_of(type(function))) in BY_PACKAGE and not isinstance(function, type):
        return BY_PACKAGE[package](function)
    return _instance(function)


def ordinary(thing: Any) -> Function:
    """What `callee` would give if the package of `thing` had no rule of its own."""
    if type(thing) is FunctionType:
        return followed(thing)
    if type(thing) is BuiltinFunctionType:
        return refusals.opaque(thing)
    return constructor(thing) if isinstance(thing, type) else _instance(thing)


def _instance(function: Function) -> Function:
    """For an instance with `__call__`, which includes a class with a metaclass."""
    cls = type(function)
    package, call = package_of(cls), lookup(cls, "__call__")
    if call is MISSING:
        return function
    if package == "numba" and hasattr(function, "_dispatcher") and cls.__name__ == "DUFunc":
        return when_traced(np.vectorize(function._dispatcher.py_func), function)
    if is_python(call):
        return bound(call, function)
    if isinstance(function, type):
        return _class(function) if call is type.__dict__["__call__"] else function
    if isinstance(function, functools.partial):
        return _partial(function)
    if isinstance(function, BuiltinFunctionType):
        return _builtin(function)
    if package == "numba" and hasattr(function, "py_func"):
        return when_traced(function.py_func, functools.partial(_call_numba, function))
    is_standard = package in sys.stdlib_module_names and cls.__flags__ & HEAP_TYPE and package != "builtins"
    return function if is_standard or package == "weakref" else refusals.opaque(function)


def _call_numba(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For known arguments. In an attempt, only following the source can undo a write or stop at an effect."""
    if staging.thread.attempt is None:
        return refusals.opaque(function)(*args, **kwargs)
    is_pure = numba_functions.is_pure(function, (*args, *kwargs.values()))
    return (function if is_pure else callee(function.py_func))(*args, **kwargs)


def when_traced(ours: Function, otherwise: Function) -> Function:
    """Calls `ours` if the arguments lead to a traced value."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return (callee(ours) if shadows.reaches_traced(args, kwargs) else otherwise)(*args, **kwargs)

    return call


def register(theirs: Any, ours: Function) -> None:
    """Has adapted code call `ours` in place of `theirs`, when the arguments lead to a traced value."""
    default = _DEFAULTS.setdefault(id(theirs), TABLE.get(id(theirs)))

    def otherwise(*args: Any, **kwargs: Any) -> Any:
        return (default or BY_TYPE.get(type(theirs), _other)(theirs))(*args, **kwargs)

    replace(theirs, when_traced(ours, otherwise))


_DEFAULTS: dict[int, Function | None] = {}

BY_TYPE |= {
    FunctionType: _function,
    MethodType: _method,
    BuiltinFunctionType: _builtin,
    MethodWrapperType: lambda method: _compiled_method(method, method.__objclass__, method.__self__),
    MethodDescriptorType: _unbound,
    WrapperDescriptorType: _unbound,
    type: _class,
    staticmethod: lambda function: callee(function.__func__),
    functools.partial: _partial,
    type(_is_installed): _cached,
}
