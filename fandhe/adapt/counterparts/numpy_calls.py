"""Any call of NumPy's from adapted code.

With plain arguments NumPy runs it. With traced ones, `fandhe.numpy` does, through NumPy's protocols. Where
that lacks a function or an option, NumPy's own Python source is followed.
"""

from __future__ import annotations

import functools
import inspect
import math
from types import FunctionType
from typing import Any

import numpy as np

from fandhe.adapt import calls, escapes, refusals
from fandhe.adapt.calls import ANY_METHOD, BY_PACKAGE, BY_TYPE, Function, bound, is_python, lookup, special
from fandhe.adapt.operators import WATCHED, signal_errors
from fandhe.adapt.shadows import SHADOWS, all_live, original, reaches_traced
from fandhe.adapt.values import (
    ARRAYS,
    ATOMS,
    NUMBERS,
    SEQUENCES,
    arrays_in,
    as_objects,
    demoted,
    holds_traced,
    number_of,
)
from fandhe.core.array import Array, is_scalar, new_array
from fandhe.core.errors import DTypeError, UnsupportedError
from fandhe.core.overrides import holds_only_numpy
from fandhe.core.trace import Tracer
from fandhe.numpy.arrays.creation import asarray
from fandhe.numpy.dispatch import protocols
from fandhe.numpy.ragged.elementwise import RAGGED

_ARRAY: Any = Array
_DISPATCHER = type(np.sum)
# The functions that write to their first argument.
_WRITERS = {np.copyto, np.put, np.putmask, np.place, np.fill_diagonal, np.put_along_axis}
# The functions that call one of their arguments.
_CALLERS = {np.apply_along_axis, np.apply_over_axes, np.piecewise, np.fromfunction}
# The functions that give a 0-d array where the others give a scalar.
_NEVER_SCALAR = {np.where, np.select, np.tensordot, np.copy, np.broadcast_to, np.resize, np.tile, np.pad}
_NEVER_SCALAR |= {np.roll, np.real_if_close}
_SIMPLE = NUMBERS | ARRAYS
_STATIC = _SIMPLE - RAGGED
_OPERANDS = _SIMPLE | {np.ndarray}
# What to try, by NumPy's function, when ours lacks a dtype or an option. `NotImplemented` declines.
FALLBACKS: dict[Any, Function] = {}


def _is_plain(x: Any) -> bool:
    """Whether `x` is certain to lead to no `Array`. Shadows have already taken their arrays' places."""
    if type(x) in ATOMS or (type(x) is np.ndarray and x.dtype.kind != "O") or isinstance(x, np.dtype):
        return True
    return type(x) in SEQUENCES and (ATOMS.issuperset(map(type, x)) or all(map(_is_plain, x)))


def elements(x: Any) -> Any:
    """`x` with each object that NumPy would read elements from replaced by those, if they may be traced."""
    if type(x := number_of(x)) in ATOMS or type(x) in ARRAYS:
        return x
    if isinstance(x, SEQUENCES):
        if ATOMS.issuperset(map(type, x)):
            return x
        return (tuple if isinstance(x, tuple) else list)(map(elements, x))
    if isinstance(x, np.ndarray):
        return elements(x.tolist()) if x.dtype.kind == "O" and arrays_in(x) else all_live(x)
    if callable(x) and not hasattr(x, "__array__"):
        return x
    if reaches_traced(x):
        if (follow := special(x, "__array__")) is not None:
            return elements(follow())
        if hasattr(type(x), "__len__") and hasattr(type(x), "__getitem__") and not isinstance(x, dict):
            return elements(calls.callee(list)(x))
    return x


def _overriding(operands: Any, protocol: str) -> list[Any]:
    """One operand of each type that implements `protocol` in Python, with subclasses before their bases."""
    found: list[Any] = []
    for x in operands:
        if isinstance(x, SEQUENCES) and protocol == "__array_function__":
            more = [] if ATOMS.issuperset(map(type, x)) else _overriding(x, protocol)
        else:
            overrides = type(x) not in _SIMPLE and is_python(lookup(type(x), protocol))
            more = [x] if overrides and not holds_only_numpy(x) else []
        for each in more:
            if type(each) not in map(type, found):
                found.insert(
                    next((i for i, y in enumerate(found) if isinstance(each, type(y))), len(found)), each
                )
    return found


def _defer(others: list[Any], protocol: str, function: Any, *args: Any, **kwargs: Any) -> Any:
    for other in others:
        result = bound(lookup(type(other), protocol), other)(function, *args, **kwargs)
        if result is not NotImplemented:
            return result
    names = " and ".join(type(x).__name__ for x in others)
    raise TypeError(f"{function.__name__} is not implemented by the {protocol} of {names}.")


def finished(result: Any, operands: Any) -> Any:
    """A result of ours, as adapted code should have it."""
    result = demoted(result, operands)
    if not SHADOWS:
        return result
    return tuple(map(original, result)) if type(result) is tuple else original(result)


def _fallback(function: Any, args: Any, kwargs: Any, error: Exception) -> Any:
    """The result of a call that ours failed on, or `NotImplemented`. It raises if NumPy's fails too."""
    if function in FALLBACKS and (result := FALLBACKS[function](*args, **kwargs)) is not NotImplemented:
        return result
    if not isinstance(error, UnsupportedError):
        refusals.raise_if_numpy_would(error, function, args, kwargs)
    return NotImplemented


def _lack(function: Any, error: Exception) -> Exception:
    return refusals.edge_error(function, f"which is compiled code. {error}".rstrip("."), UnsupportedError)


def without_like(kwargs: dict[str, Any]) -> dict[str, Any]:
    """`like=` a NumPy array changes nothing."""
    is_numpy = type(kwargs.get("like")) in _OPERANDS
    return {name: x for name, x in kwargs.items() if name != "like"} if is_numpy else kwargs


def _call_ufunc(ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = all_live((args, kwargs))
    if all(map(_is_plain, args)) and all(map(_is_plain, kwargs.values())):
        return getattr(ufunc, method)(*args, **kwargs)
    if method == "__call__" and len(args) > ufunc.nin:
        args, kwargs = args[: ufunc.nin], {**kwargs, "out": args[ufunc.nin :]}
    elif method in ("reduce", "accumulate"):
        names = ("axis", "dtype", "out", "keepdims", "initial", "where")
        args, kwargs = args[:1], dict(zip(names, args[1:], strict=False)) | kwargs
    outs = kwargs.pop("out", None)
    outs = outs if type(outs) is tuple else (outs,)
    if any(out is not None for out in outs):
        kwargs["out"] = outs
    if not reaches_traced(args, kwargs) and not arrays_in((args, kwargs)):
        return getattr(ufunc, method)(*args, **kwargs)
    if others := _overriding((*args, *outs), "__array_ufunc__"):
        return _defer(others, "__array_ufunc__", ufunc, method, *args, **kwargs)
    operands = list(map(elements, args))
    if not arrays_in((operands, kwargs)):
        return getattr(ufunc, method)(*args, **kwargs)
    for i, x in enumerate(operands):
        if isinstance(x, SEQUENCES) and (method, i) != ("at", 1):
            operands[i] = asarray(x)
    if holds_traced((operands, kwargs)):
        if "out" in kwargs:
            kwargs["out"] = tuple(escapes.writable(out, operands) for out in outs)
        if method == "at":
            operands[0] = escapes.writable(operands[0], operands)
        operands, kwargs = all_live((operands, kwargs))
    try:
        result = _ARRAY.__array_ufunc__(None, ufunc, method, *operands, **kwargs)
    except UnsupportedError as error:
        if method == "__call__" and not kwargs:
            edge = refusals.edge_error(ufunc, refusals.COMPILED, UnsupportedError)
            raise escapes.refused(edge, operands) from error
        raise
    except Exception as error:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        result = _fallback(function, operands, kwargs, error)
        if result is NotImplemented:
            raise _lack(function, error) from error
    if result is NotImplemented:
        return getattr(ufunc, method)(*operands, **kwargs)
    for x in args if method == "__call__" and ufunc.nout == 1 and "out" not in kwargs else ():
        if (wrap := special(x, "__array_wrap__")) is not None:
            return wrap(finished(result, (args, kwargs)), None, False)
    return finished(result, (args, kwargs))


def _ufunc(ufunc: np.ufunc) -> Function:
    if all(set(types) <= set("O->") for types in ufunc.types):
        return lambda *args, **kwargs: ufunc(*(as_objects(x) for x in all_live(args)), **kwargs)
    ours, count = protocols._ufunc_counterpart(ufunc)[1], ufunc.nin

    def call(*args: Any, **kwargs: Any) -> Any:
        if not kwargs and len(args) == count:
            if WATCHED:
                signal_errors(ufunc, *args)
            if ours is not None and type(args[0]) in ARRAYS and _STATIC.issuperset(map(type, args)):
                try:
                    result = ours(*args)
                except (DTypeError, ValueError):
                    return _call_ufunc(ufunc, "__call__", *args)
                is_traced = type(result) is Array and isinstance(result._value, Tracer)
                return result if is_traced else finished(result, args)
            if NUMBERS.issuperset(map(type, args)):
                return ufunc(*args)
        return _call_ufunc(ufunc, "__call__", *args, **kwargs)

    if id(ufunc) not in calls.TABLE and (ours is not None or getattr(np, ufunc.__name__, None) is ufunc):
        calls.replace(ufunc, call)
    return call


def _ufunc_method(method: Any, ufunc: np.ufunc, /, *args: Any, **kwargs: Any) -> Any:
    if method.__name__ not in ("__call__", "accumulate", "at", "outer", "reduce", "reduceat"):
        return method(*args, **kwargs)
    return _call_ufunc(ufunc, method.__name__, *args, **kwargs)


def _follow(function: Any, args: Any, kwargs: Any, error: Exception | None = None) -> Any:
    """Runs NumPy's own Python source for `function`."""
    source = getattr(function, "_implementation", function)
    if type(source) is FunctionType:
        return calls.followed(source)(*args, **kwargs)
    if error is not None:
        raise _lack(function, error)
    return refusals.call_opaque(function, refusals.COMPILED, *args, **kwargs)


@functools.cache
def written(function: Any) -> list[tuple[float, str]]:
    """The position and name of the parameter that `function` writes to, if any."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # Before NumPy 2.4, its functions written in C have no signature.
        return [(0, "")] if function in _WRITERS else [(math.inf, "out")]
    return [
        (math.inf if each.kind is each.KEYWORD_ONLY else i, each.name)
        for i, each in enumerate(parameters)
        if each.name == "out" or (i == 0 and function in _WRITERS)
    ] or [(math.inf, "out")]


def call_function(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = args, (kwargs := kwargs and without_like(kwargs))
    if SHADOWS:
        args, kwargs = all_live(given)
    if all(map(_is_plain, args)) and all(map(_is_plain, kwargs.values())):
        return function(*args, **kwargs)
    if function in _CALLERS:
        return _follow(function, *given)
    if not all(type(x) in ARRAYS or _is_plain(x) for x in (*args, *kwargs.values())):
        if not reaches_traced(args, kwargs) and not arrays_in((args, kwargs)):
            return function(*args, **kwargs)
        operands = *args, *kwargs.values()
        if type(function) is _DISPATCHER and (others := _overriding(operands, "__array_function__")):
            return _defer(others, "__array_function__", function, tuple(map(type, others)), args, kwargs)
        has_source = type(getattr(function, "_implementation", function)) is FunctionType
        if has_source and not all(map(_is_made_of_arrays, operands)):
            return _follow(function, *given)
        args, kwargs = elements(args), {name: elements(x) for name, x in kwargs.items()}
    if type(function) is not _DISPATCHER and protocols._adapter_for(function) is None:
        return _follow(function, *given)
    for position, name in written(function):
        if (position < len(args) or name in kwargs) and holds_traced((args, kwargs)):
            args = tuple(
                escapes.writable(x, (args, kwargs)) if i == position else x for i, x in enumerate(args)
            )
            kwargs = {
                key: escapes.writable(x, (args, kwargs)) if key == name else x for key, x in kwargs.items()
            }
            args, kwargs = all_live((args, kwargs))
    try:
        result = _ARRAY.__array_function__(None, function, (Array,), args, kwargs)
        if function is np.choose and not result.shape and kwargs.get("out") is None:
            result = result[()]
        return finished(_as_array(result) if function in _NEVER_SCALAR else result, (args, kwargs))
    except Exception as error:
        lack = error
    if (result := _fallback(function, args, kwargs, lack)) is not NotImplemented:
        return result
    return _follow(function, *given, lack)


def _as_array(x: Any) -> Any:
    return new_array(x._value) if type(x) in ARRAYS and is_scalar(x) else x


def _is_made_of_arrays(x: Any) -> bool:
    if isinstance(x, SEQUENCES):
        return ATOMS.issuperset(map(type, x)) or all(map(_is_made_of_arrays, x))
    if "numpy.polynomial." in type(x).__module__:
        return True  # A series in place of a variable, which NumPy would put in an array of objects.
    if type(number_of(x)) in ARRAYS or type(x) is slice or isinstance(x, (type, np.ndarray)) or _is_plain(x):
        return True
    return hasattr(type(x), "__array__") and not reaches_traced(x)


def _dispatcher(function: Any) -> Function:
    """`call_function`, with a shorter way for the usual call: positional arrays, none of them written to."""
    adapter, most = protocols._adapter_for(function), written(function)[0][0]
    if adapter is None or function in _CALLERS or function is np.choose:
        return functools.partial(call_function, function)

    is_never_scalar = function in _NEVER_SCALAR

    def call(*args: Any, **kwargs: Any) -> Any:
        types = {*map(type, args)}
        if kwargs or len(args) > most or not types <= _OPERANDS or types.isdisjoint(ARRAYS):
            return call_function(function, *args, **kwargs)
        try:
            result = adapter(*(all_live(args) if SHADOWS else args))
        except (IndexError, TypeError, ValueError):
            return call_function(function, *args)
        if is_never_scalar:
            result = _as_array(result)
        return (
            result if type(result) is Array and isinstance(result._value, Tracer) else finished(result, args)
        )

    if id(function) not in calls.TABLE:  # It is there already if the user has registered a counterpart.
        calls.replace(function, call)
    return call


def _of_numpy(thing: Any) -> Function:
    """For a function, a class or a callable instance of NumPy's."""
    if type(thing) is FunctionType and "." in thing.__qualname__:
        return functools.partial(_call_method, thing)
    if isinstance(thing, type) and issubclass(thing, np.ndarray) and thing is not np.ndarray:
        return functools.partial(_make_subclass, thing)
    if isinstance(thing, type):
        follow = calls.constructor(thing)
    elif type(thing) is not _DISPATCHER and (call := special(thing, "__call__")) is not None:
        return call
    else:
        return functools.partial(call_function, thing)
    return lambda *args, **kwargs: (follow if reaches_traced(args, kwargs) else thing)(*args, **kwargs)


def _make_subclass(cls: type, /, *args: Any, **kwargs: Any) -> Any:
    if holds_traced(all_live((args, kwargs))):
        raise refusals.subclass_error(cls)
    return cls(*args, **kwargs)


def _call_method(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    is_needed = reaches_traced(args, kwargs, function)
    return (calls.followed(function) if is_needed else function)(*args, **kwargs)


BY_TYPE[np.ufunc] = _ufunc
BY_TYPE[_DISPATCHER] = _dispatcher
BY_PACKAGE["numpy"] = _of_numpy
ANY_METHOD[np.ufunc] = _ufunc_method
