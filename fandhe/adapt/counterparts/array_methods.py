"""The methods and attributes of NumPy's arrays and scalars, where the array or an argument is traced."""

from __future__ import annotations

import functools
import gc
import inspect
import math
import sys
from collections.abc import Callable
from typing import Any, cast

import numpy as np

import fandhe.numpy as xp
from fandhe.adapt import escapes, refusals
from fandhe.adapt.attributes import ARRAY_ATTRIBUTES, get_attribute, reshape_in_place
from fandhe.adapt.calls import ANY_METHOD, Function, callee, replace
from fandhe.adapt.counterparts.numpy_calls import call_function, elements, finished, written
from fandhe.adapt.idioms import text
from fandhe.adapt.idioms.rounding import as_cast
from fandhe.adapt.items import get_item, set_item
from fandhe.adapt.shadows import BY_HANDLE, all_live, live, reaches_traced
from fandhe.adapt.values import (
    ARRAYS,
    ATOMS,
    arrays_in,
    as_objects,
    converted,
    demoted,
    holds_traced,
    root_of,
    weak,
)
from fandhe.core import dtypes
from fandhe.core.array import Array, View, WeakScalar
from fandhe.core.errors import DTypeError, UnsupportedError
from fandhe.core.ragged import Ragged
from fandhe.numpy import memory_order, views

_IN_PLACE = frozenset({"fill", "put", "sort", "partition"})
# The methods that are NumPy's functions of the same name.
_FUNCTIONS = {name for name in vars(np.ndarray) if name[0] != "_" and name in np.__all__} - _IN_PLACE
_FUNCTIONS -= {"astype", "compress", "conj", "conjugate", "copy", "reshape", "resize", "transpose"}
# How many references `_call` sees to an array with one name. NumPy's `resize` would take them for views.
_LONE_COUNT: list[int] = []
# The calls of methods that are being tried as NumPy's functions: the id of the array, and the name.
_RETRIED: set[tuple[int, str]] = set()


def _is_lone(count: int) -> bool:
    if not _LONE_COUNT:
        _LONE_COUNT.append(count)
    return count <= _LONE_COUNT[0]


def _plain_method(name: str, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(x, name)(*args, **kwargs)


def _call(method: Any, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a `method` that is bound to `x`: an `Array`, or a NumPy array or scalar."""
    name, current = method.__name__, live(x)
    if current is not x:
        return callee(get_attribute(current, name))(*args, **kwargs)
    if name == "__setitem__" and type(x) in ARRAYS | {np.ndarray}:
        return set_item(args[1], x, args[0])
    if kwargs or not ATOMS.issuperset(map(type, args)):
        args, kwargs = all_live((args, kwargs))
    if type(x) not in ARRAYS:
        if name in ("mean", "std", "var") and arrays_in(x):
            return callee(getattr(np, name))(x, *args, **kwargs)
        if name == "astype" and type(x) is np.ndarray and x.dtype.kind == "O" and reaches_traced(x):
            return callee(np.array)(x, *args[:1], **{key: kwargs[key] for key in kwargs.keys() & {"dtype"}})
        if name == "astype" and text.is_text(x):
            return text.parse(method, *args, **kwargs)
        if name == "resize" and _is_lone(sys.getrefcount(x)):
            kwargs["refcheck"] = False
        if not holds_traced((args, kwargs)):
            return method(*args, **kwargs)
        if not (type(x) is np.ndarray or isinstance(x, np.generic)) or not hasattr(Array, name):
            return refusals.call_opaque(method, refusals.COMPILED, *args, **kwargs)
        is_written = name in _IN_PLACE or (name.startswith("__i") and name != "__invert__")
        method = getattr(escapes.writable(x, (args, kwargs)) if is_written else xp.asarray(x), name)
    if name in _FUNCTIONS and len(args) >= written(getattr(np, name))[0][0]:
        return callee(getattr(np, name))(x, *args, **kwargs)
    if kwargs.get("out") is not None:
        kwargs["out"] = escapes.writable(kwargs["out"], (x, args))
    args, kwargs = all_live((args, kwargs))
    try:
        result = method(*args, **kwargs)
    except (DTypeError, UnsupportedError, ValueError) as error:
        # NumPy's function may well call the method again.
        key = id(x), name
        if name not in _FUNCTIONS or key in _RETRIED:
            refusals.raise_if_numpy_would(error, functools.partial(_plain_method, name), (x, *args), kwargs)
            raise UnsupportedError(str(error)) from error
        _RETRIED.add(key)
        try:
            return callee(getattr(np, name))(x, *args, **kwargs)
        finally:
            _RETRIED.discard(key)
    return (
        weak(result) if type(x) is WeakScalar and name == "conjugate" else finished(result, (x, args, kwargs))
    )


for _cls in (*ARRAYS, np.ndarray, np.generic):
    ANY_METHOD[_cls] = _call
_lone = np.zeros(1)
callee(_lone.resize)(1)  # The count depends on the version of Python, so this call measures it.


def _method(name: str) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        ARRAY_ATTRIBUTES[name] = lambda x: functools.partial(function, x)
        return function

    return decorate


def _python_number(x: Array) -> Any:
    return weak(xp.astype(x, dtypes.PYTHON_TYPES.get(x.dtype.kind, float)))


@_method("item")
def _item(x: Array, *index: Any) -> Any:
    if not index and x.size != 1:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    index = index[0] if len(index) == 1 and type(index[0]) is tuple else index or (0,)
    return _python_number(x.flat[index[0]] if len(index) == 1 and x.ndim else x[index if x.ndim else ()])


@_method("tolist")
def _tolist(x: Array) -> Any:
    return list(map(_tolist, x)) if x.ndim else _python_number(x)


@_method("astype")
def _astype(x: Array, dtype: Any, *args: Any, **kwargs: Any) -> Any:
    if np.dtype(dtype).kind == "O":
        return as_objects(x)
    if not dtypes.is_supported(np.dtype(dtype)):
        raise UnsupportedError(f"astype: a traced value cannot be held in an array of {np.dtype(dtype)}.")
    is_unsafe = kwargs.get("casting", args[1] if args[1:] else "unsafe") == "unsafe"
    return finished((converted(x, dtype) if is_unsafe else x).astype(dtype, *args, **kwargs), (x,))


def _order(x: Array, order: Any) -> Any:
    """`order`, with "A" decided by the layout that NumPy would have."""
    order = order.upper() if isinstance(order, str) else order or "C"
    return ("F" if get_attribute(x, "flags").fnc else "C") if order == "A" else order


@_method("ravel")
def _ravel(x: Array, order: Any = "C") -> Any:
    if (order := _order(x, order)) == "K":
        x, order = xp.permute_dims(x, memory_order.iteration_order(x)), "C"
    return finished(x.ravel(order), (x,))


@_method("flatten")
def _flatten(x: Array, order: Any = "C") -> Any:
    return x.flatten(order) if isinstance(x, Ragged) else finished(_ravel(x, order).copy(), ())


@_method("reshape")
def _reshape(x: Array, *shape: Any, **options: Any) -> Any:
    if "order" in options:
        options["order"] = _order(x, options["order"])
    return _call(x.reshape, x, *shape, **options)


@_method("view")
def _view(x: Array, dtype: Any = None, type: Any = None) -> Any:
    if inspect.isclass(dtype) and issubclass(dtype, np.ndarray):
        dtype, type = None, dtype
    if type not in (None, np.ndarray):
        raise refusals.subclass_error(type)
    return x.view(dtype)


@_method("__array__")
def _array(x: Array, dtype: Any = None, copy: Any = None) -> Any:
    return callee(np.asarray)(x, dtype, copy=copy)


@_method("__array_wrap__")
def _array_wrap(x: Array, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
    return get_item(array, ()) if return_scalar else array


@_method("is_integer")
def _is_integer(x: Array) -> Any:
    return demoted(weak(x == xp.floor(x)))


def _round(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    if not holds_traced(x := elements(a)):
        return call_function(np.round, a, decimals, out)
    result = call_function(np.round, a, decimals)
    result = as_cast(result, xp.asarray(x), decimals) if _is_bare(result) else result
    return result if out is None else callee(np.positive)(result, out=out)


def _is_bare(x: Any) -> bool:
    return type(x) in ARRAYS or type(x) is np.ndarray or isinstance(x, np.generic)


_method("round")(_round)
replace(np.round, _round)
replace(np.around, _round)


@_method("resize")
def _resize(x: Array, *shape: Any, refcheck: bool = True) -> None:
    blank = np.empty(shape[0] if len(shape) == 1 else shape or x.shape, bool)
    if type(x) is Array and id(x) in BY_HANDLE:
        return _resize_owner(x, blank.shape, refcheck)
    if type(x) is not Array:
        raise UnsupportedError("resize: this array cannot be resized in place. Use np.resize or np.pad.")
    if blank.size == x.size:
        return reshape_in_place(x, blank.shape)
    if any(isinstance(each, View) and each._root is x for each in gc.get_referrers(x)):
        raise ValueError("cannot resize an array that references or is referenced by another array")
    flat = xp.concat([x.ravel()[: blank.size], np.zeros(max(blank.size - x.size, 0), x.dtype)])
    new = flat.reshape(blank.shape)._value
    return x._edit(lambda _: new)


def _resize_owner(x: Array, shape: tuple[int, ...], refcheck: bool) -> None:
    """Resizes the NumPy array whose shadow `x` is, and gives it a new one."""
    shadow, flat = BY_HANDLE[id(x)], x.ravel().copy()
    owner: Any = shadow.owner()
    if math.prod(shape) == x.size:
        owner.flags.writeable = True
        owner.resize(shape, refcheck=False)
        owner.flags.writeable = False
        return reshape_in_place(x, shape)
    # Beside the user's one reference, there are the variable and the argument here.
    if refcheck and sys.getrefcount(owner) > _references_of_a_variable() + 1:
        raise ValueError("cannot resize an array that references or is referenced by another array")
    shadow.release(shadow.before)
    shadow.owner = cast(Any, lambda: None)
    owner.resize(shape, refcheck=False)
    set_item(flat[: owner.size], owner.reshape(-1), slice(flat.size))


def _references_of_a_variable() -> int:
    lone = object()
    return sys.getrefcount(lone)


def _wrap_method(x: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """How NumPy's functions call the method of the same name. It is compiled from NumPy 2.6 on."""
    x = x if callee(hasattr)(x, name) else callee(np.asarray)(x)
    return callee(get_attribute(x, name))(*args, **kwargs)


if inspect.isbuiltin(_wrapfunc := getattr(sys.modules["numpy._core.fromnumeric"], "_wrapfunc", None)):
    replace(_wrapfunc, _wrap_method)


@_method("partition")
def _partition(x: Array, *args: Any, **kwargs: Any) -> None:
    x[...] = callee(np.partition)(x, *args, **kwargs)


_method("__float__")(lambda x: callee(float)(x))
_method("__complex__")(lambda x: callee(complex)(x))
_method("__array_namespace__")(lambda x, api_version=None: np)
for _name in ("argpartition", "choose"):
    _method(_name)(lambda x, *args, name=_name, **kwargs: callee(getattr(np, name))(x, *args, **kwargs))
_method("compress")(lambda x, condition, *args, **kwargs: callee(np.compress)(condition, x, *args, **kwargs))
ARRAY_ATTRIBUTES["strides"] = lambda x: tuple(step * x.dtype.itemsize for step in views.numpy_layout(x)[1])
ARRAY_ATTRIBUTES["base"] = lambda x: None if root_of(x) is x else root_of(x)
ARRAY_ATTRIBUTES["__array_priority__"] = lambda x: 0.0
