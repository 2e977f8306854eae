"""Counterparts of NumPy's constructors, conversions and type tests, which its protocols do not cover."""

from __future__ import annotations

import array
import ast
import decimal
import functools
import itertools
import json
import pickle
import struct
import time
from typing import Any, cast

import numpy as np
from numpy._core._multiarray_umath import _array_converter  # type: ignore[import-not-found]

import fandhe.numpy as xp
from fandhe.adapt import calls, refusals
from fandhe.adapt.attributes import get_attribute
from fandhe.adapt.calls import Function, callee, counterpart, replace, special
from fandhe.adapt.counterparts.numpy_calls import call_function, elements, finished, without_like
from fandhe.adapt.idioms import text
from fandhe.adapt.items import get_item, iterable, set_item
from fandhe.adapt.shadows import all_live, live, reaches_traced
from fandhe.adapt.values import (
    ARRAYS,
    ATOMS,
    NUMBERS,
    arrays_in,
    as_objects,
    as_plain,
    converted,
    demoted,
    holds_traced,
    known_value,
    number_of,
    stand_in,
)
from fandhe.core import dtypes
from fandhe.core.array import Array, WeakScalar, is_scalar, new_array
from fandhe.core.errors import UnsupportedError
from fandhe.core.trace import Tracer
from fandhe.numpy.ragged.elementwise import any_ragged
from fandhe.numpy.views import numpy_layout
from fandhe.primitives.concatenation import stack

_function: Any


def _has_objects(x: Any) -> bool:
    """Whether nested lists have `None` in them, which makes NumPy's array one of objects."""
    return x is None or (type(x) in (list, tuple) and any(map(_has_objects, x)))


def _array(x: Any, dtype: Any, copy: Any, order: Any, **axes: Any) -> Any:
    if _has_objects(x) if dtype is None else np.dtype(dtype).kind == "O":
        return np.array(as_objects(x), **axes)
    if dtype is not None and not dtypes.is_supported(np.dtype(dtype)):
        raise UnsupportedError(f"array: a traced value cannot be held in an array of {np.dtype(dtype)}.")
    source = converted(x, dtype) if type(x) in ARRAYS else x
    if type(source) in ARRAYS and is_scalar(source):
        source, copy = new_array(source._value), None
    copy = None if copy is np._CopyMode.IF_NEEDED else copy
    return finished(xp.array(source, dtype, copy=copy, order=(order or "K").upper(), **axes), (x,))


def _as_numbers(x: Any, kind: type) -> Any:
    """Nested lists, with each object that has a `__float__` and may hold a traced value converted by it."""
    if type(x) in (list, tuple):
        return x if ATOMS.issuperset(map(type, x)) else [_as_numbers(part, kind) for part in x]
    if type(x) is np.ndarray and x.dtype.kind == "O" and reaches_traced(x):
        return _as_numbers(x.tolist(), kind)
    is_number = type(x) not in ARRAYS and (special(x, "__float__") or special(x, "__complex__"))
    return callee(kind)(x) if is_number and not hasattr(x, "__array__") and reaches_traced(x) else x


def _vector(items: list[Any]) -> Array | None:
    """The array of the usual list, which has only traced float64 scalars. None for any other."""
    values = []
    for x in items:
        if type(x) is not Array and type(x) is not WeakScalar:
            return None
        if not isinstance(value := x._value, Tracer) or value.shape or value.dtype is not dtypes.FLOAT64:
            return None
        values.append(value)
    return Array(stack(values, 0)) if values else None


def _constructor(theirs: Function, ours: Function) -> None:
    """`ours` takes NumPy's arguments, and runs if the first has an `Array` in it."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if not args:
            name = "object" if theirs is np.array else "a"
            return call(kwargs.pop(name), **kwargs) if name in kwargs else theirs(**kwargs)
        x = args[0]
        if type(x) is list and not kwargs and len(args) == 1 and (vector := _vector(x)) is not None:
            return vector
        kwargs.pop("like", None)
        if text.is_text(x) and not arrays_in(x):
            return text.parse(theirs, *args, **kwargs)
        if type(x) in ATOMS:
            return theirs(*args, **kwargs)
        dtype = args[1] if args[1:] else kwargs.get("dtype")
        x = live(x) if type(x) is np.ndarray and dtype is None else elements(x)
        if dtype is not None and type(x) not in ARRAYS and np.dtype(dtype).kind in "fc":
            x = _as_numbers(x, complex if np.dtype(dtype).kind == "c" else float)
        if type(x) in ARRAYS or (type(x) is not np.ndarray and arrays_in(x)):
            return ours(x, *args[1:], **kwargs)
        return theirs(x if isinstance(x, np.ndarray) else args[0], *args[1:], **kwargs)

    replace(theirs, call)


def _asarray(a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: Any = None) -> Any:
    return _array(a, dtype, copy, order)


def _new_array(
    a: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", subok: bool = False, **axes: int
) -> Any:
    return _array(a, dtype, copy, order, **axes)


_constructor(np.array, _new_array)
_constructor(np.asarray, _asarray)
_constructor(np.asanyarray, _asarray)
_constructor(np.ascontiguousarray, lambda a, dtype=None: _array(a, dtype, None, "C", ndmin=1))
_constructor(np.asfortranarray, lambda a, dtype=None: _array(a, dtype, None, "F", ndmin=1))


def _scalar_type(cls: type) -> None:
    def call(*args: Any) -> Any:
        if len(args) != 1 or type(args[0]) in ATOMS or not arrays_in(x := elements(args[0])):
            return text.parse(cls, *args) if text.is_text(args) else cls(*args)
        result = xp.astype(converted(xp.asarray(x), cls), cls, copy=False)
        return demoted(result if result.ndim else Array(result._value))

    replace(cls, call)


for _cls in NUMBERS:
    if issubclass(_cls, (np.number, np.bool)) and not issubclass(_cls, np.timedelta64):
        _scalar_type(_cls)


def _reader(theirs: Function) -> None:
    replace(theirs, functools.partial(text.parse, theirs))


for _function in (np.loadtxt, np.genfromtxt, np.fromstring, json.load, json.loads, ast.literal_eval):
    _reader(_function)
replace(decimal.Decimal, text.decimal_number)
# These read an array's memory, or give an error of their own in place of ours.
for _function in (array.array, memoryview, pickle.dump, pickle.dumps, struct.pack, struct.pack_into):
    replace(_function, refusals.opaque(_function))
replace(time.sleep, lambda seconds, /: time.sleep(known_value(seconds) or 0))


def _each(theirs: Function) -> None:
    """`np.atleast_1d` and its kin return a NumPy array itself, even beside a traced one."""

    def call(*arrays: Any) -> Any:
        found = [call_function(theirs, callee(np.asanyarray)(x)) for x in arrays]
        return found[0] if len(found) == 1 else tuple(found)

    replace(theirs, call)


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _each(_function)


def _of_any_shape(theirs: Function, ours: Function) -> None:
    """`ours` runs if a size is traced."""
    usual = calls.TABLE.get(id(theirs), theirs)

    def call(shape: Any, *args: Any, **kwargs: Any) -> Any:
        is_known = type(shape) is int or all(known_value(x) is not None for x in arrays_in(shape))
        return (usual if is_known else ours)(shape, *args, **kwargs)

    replace(theirs, call)


def _by_its_source(theirs: Function) -> None:
    def ours(*args: Any, **kwargs: Any) -> Any:
        return calls.followed(theirs)(*args, **without_like(kwargs))

    replace(theirs, calls.when_traced(ours, theirs))


for _function in (np.full, np.require, np.asarray_chkfinite):
    _by_its_source(_function)
for _name in ("zeros", "empty", "full"):
    _of_any_shape(getattr(np, _name), getattr(xp, _name))


def _stand_in(x: Any) -> Any:
    return stand_in(live(number_of(x)))


def _about_types(theirs: Function) -> None:
    """`theirs` reads only the types, shapes and dtypes of its arguments."""

    def blank(x: Any) -> Any:
        return type(x)(map(blank, x)) if type(x) in (list, tuple) and arrays_in(all_live(x)) else _stand_in(x)

    def call(*args: Any, **kwargs: Any) -> Any:
        if not all(type(x) in ATOMS or type(x) in ARRAYS or type(x) is np.ndarray for x in args):
            args = tuple(map(blank, args))
            return (
                theirs(*args, **kwargs) if theirs is np.isscalar else call_function(theirs, *args, **kwargs)
            )
        if theirs in _ABOUT_SIZES and any_ragged(*args):
            return call_function(theirs, *args, **kwargs)
        return theirs(*map(_stand_in, args), **kwargs)

    replace(theirs, call)


_ABOUT_SIZES = (np.shape, np.size, np.tril_indices_from, np.triu_indices_from, np.diag_indices_from)
for _function in (np.isscalar, np.ndim, np.iscomplexobj, np.isrealobj, np.result_type, np.can_cast):
    _about_types(_function)
for _function in (np.common_type, np.finfo, np.iinfo, *_ABOUT_SIZES):
    _about_types(_function)


@counterpart(np.broadcast)
def _broadcast(*args: Any) -> Any:
    args = elements(args)
    return _Broadcast(*args) if arrays_in(args) else np.broadcast(*args)


class _Broadcast:
    def __init__(self, *args: Any) -> None:
        self.iters = tuple(x.flat for x in xp.broadcast_arrays(*map(xp.asarray, args)))
        self.shape = np.broadcast_shapes(*(xp.asarray(x).shape for x in args))
        self.size, self.numiter = len(self.iters[0]), len(args)
        self.nd = self.ndim = len(self.shape)

    def __iter__(self) -> Any:
        return map(demoted, zip(*self.iters, strict=True))


@counterpart(np.broadcast_arrays)
def _broadcast_arrays(*args: Any, subok: bool = False) -> Any:
    if not reaches_traced(args):
        return np.broadcast_arrays(*args, subok=subok)
    arrays = list(map(callee(np.asanyarray if subok else np.asarray), args))
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x if x.shape == shape else callee(np.broadcast_to)(x, shape, subok) for x in arrays)


@counterpart(np.ndarray.__new__)
def _new_ndarray(cls: type, *args: Any, **kwargs: Any) -> Any:
    if cls is not np.ndarray and holds_traced(all_live((args, kwargs))):
        raise refusals.subclass_error(cls)
    return refusals.call_opaque(np.ndarray.__new__, refusals.COMPILED, cls, *args, **kwargs)


@counterpart(np.nditer)
def _nditer(op: Any, flags: Any = None, op_flags: Any = None, *args: Any, **kwargs: Any) -> Any:
    operands = list(op) if isinstance(op, (list, tuple)) else [op]
    if not arrays_in([x if type(x) is np.ndarray and x.dtype.hasobject else elements(x) for x in operands]):
        return np.nditer(op, flags, op_flags, *args, **kwargs)
    kwargs |= zip(("op_dtypes", "order", "casting", "op_axes", "itershape"), args, strict=False)
    order, flags = kwargs.pop("order", "K"), {*(flags or ())}
    if lacking := flags - _ITERATOR_FLAGS or {key for key, x in kwargs.items() if x is not None}:
        raise UnsupportedError(f"nditer: {min(lacking)} is not supported beside a traced array.")
    arrays = [None if x is None else callee(np.asarray)(x) for x in operands]
    given = [x for x in arrays if x is not None]
    blank = np.empty(np.broadcast_shapes(*(x.shape for x in given)), callee(np.result_type)(*given))
    return _Iterator([blank.copy() if x is None else x for x in arrays], flags, order)


_INDEX_FLAGS = {"c_index", "f_index", "multi_index", "zerosize_ok"}
_ITERATOR_FLAGS = {*_INDEX_FLAGS, "buffered", "external_loop", "grow_inner", "reduce_ok", "refs_ok"}


class _Iterator:
    """`np.nditer`, which goes over the positions of the elements in their place."""

    def __init__(self, operands: list[Any], flags: set[str], order: Any) -> None:
        self.operands = tuple(operands)
        positions: Any = [np.empty_like(_in_memory_order(x), int) for x in operands]
        for each in positions:
            each.flat = np.arange(each.size)
        self._positions = np.nditer(positions, cast(Any, [*flags & _INDEX_FLAGS]), order=order)
        # An external loop may have chunks of any length. These have one element.
        self._axes = (..., None) if "external_loop" in flags else (...,)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._positions, name)

    def __getitem__(self, i: int) -> Any:
        x = self.operands[i]
        return get_item(x, (*np.unravel_index(self._positions[i], x.shape), *self._axes))

    def __setitem__(self, i: int, value: Any) -> None:
        set_item(value, self[i], ...)

    @property
    def value(self) -> Any:
        return self[0] if len(self.operands) == 1 else tuple(self[i] for i in range(len(self.operands)))

    def __iter__(self) -> Any:
        return (self.value for _ in self._positions)

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._positions.close()


def _in_memory_order(x: Any) -> Any:
    x = live(x)
    if min(x.strides if type(x) not in ARRAYS else numpy_layout(x)[1], default=0) < 0:
        raise UnsupportedError("nditer: a reversed view is not supported beside a traced array.")
    return as_plain(x, np.zeros(x.shape, bool)) if type(x) in ARRAYS else x


@counterpart(np.frompyfunc)
def _frompyfunc(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return np.frompyfunc(callee(function), *args, **kwargs)


@counterpart(_array_converter)
def _converter(*args: Any) -> Any:
    return _Converter(*args) if arrays_in(elements(args)) else _array_converter(*args)


class _Converter(list[Any]):
    """NumPy's own functions convert their arguments with this, and give their results back in kind."""

    def __init__(self, *args: Any) -> None:
        super().__init__(map(callee(np.asanyarray), args))
        self.scalar_input = tuple(callee(np.isscalar)(x) for x in args)

    def as_arrays(self, **options: Any) -> tuple[Any, ...]:
        return tuple(self)

    def result_type(self, extra_dtype: Any = None, ensure_inexact: bool = False) -> Any:
        extra = [] if extra_dtype is None else [extra_dtype]
        return callee(np.result_type)(*self, *extra, *[0.0] * ensure_inexact)

    def wrap(self, x: Any, to_scalar: bool | None = None) -> Any:
        return get_item(x, ()) if not x.ndim and to_scalar is not False else x


@counterpart(np.fromiter)
def _fromiter(iter: Any, dtype: Any, count: int = -1, *, like: Any = None) -> Any:
    items = list(itertools.islice(iterable(iter), None if count < 0 else count))
    if not arrays_in(found := elements(items)) or len(items) < count:
        given = items, dtype, count
        return text.parse(np.fromiter, *given) if text.is_text(items) else np.fromiter(*given)
    return _array(found, np.dtype(dtype).base, True, None)


@counterpart(np.ndenumerate)
def _ndenumerate(arr: Any) -> Any:
    x = callee(np.asarray)(arr)
    return ((place, get_item(x, place)) for place in np.ndindex(x.shape))


@counterpart(np.arange)
def _arange(*args: Any, like: Any = None, **kwargs: Any) -> Any:
    """The length is piecewise constant, and the elements move with the start and the step."""
    args, kwargs = all_live((args, kwargs))
    if not holds_traced((args, kwargs)):
        return np.arange(*demoted(args), **kwargs)
    given = dict(zip(("start", "stop", "step", "dtype"), args, strict=False)) | kwargs
    given.setdefault("start", 0)
    if given.get("stop") is None:
        given["start"], given["stop"] = 0, given["start"]
    if any(known_value(x) is None for x in arrays_in(given)):
        return xp.arange(**given)
    plain = np.arange(
        *(known_value(given.get(name)) for name in ("start", "stop", "step")), dtype=given.get("dtype")
    )
    start, step = given.get("start", 0), 1 if given.get("step") is None else given["step"]
    if plain.dtype.kind != "f" or not holds_traced((start, step)):
        return plain
    return xp.astype(start + np.arange(plain.size) * step, plain.dtype)


@counterpart(np.vectorize.__call__)
def _vectorized(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not reaches_traced(self, args, kwargs) or self.pyfunc is np._NoValue:
        return np.vectorize.__call__(self, *args, **kwargs)
    if self.signature is not None:
        return calls.followed(np.vectorize.__call__)(self, *args, **kwargs)
    given: dict[Any, Any] = dict(enumerate(args)) | kwargs
    keys = [key for key in given if key not in self.excluded]
    arrays = callee(np.broadcast_arrays)(*(callee(np.asanyarray)(given[key]) for key in keys))
    shape = arrays[0].shape if arrays else ()

    def at(place: tuple[int, ...], as_python: bool) -> Any:
        items = [get_item(x, place) for x in arrays]
        items = [callee(get_attribute(x, "item"))() if as_python and hasattr(x, "item") else x for x in items]
        merged = given | dict(zip(keys, items, strict=True))
        return callee(self.pyfunc)(*(merged[i] for i in range(len(args))), **{k: merged[k] for k in kwargs})

    places = list(np.ndindex(shape))
    if not places:
        return np.vectorize.__call__(self, *map(_stand_in, args), **kwargs)
    # NumPy calls the function once more, for the dtypes of its results.
    results = [at(places[0], False)] if self.otypes is None else []
    skipped = len(results) * self.cache
    probe, results = results, results[:skipped] + [at(place, True) for place in places[skipped:]]
    rows = [each if type(each) is tuple else (each,) for each in probe + results]
    otypes = self.otypes or [callee(np.asarray)(x).dtype for x in rows[0]]
    columns = zip(zip(*rows[len(probe) :], strict=True), otypes, strict=True)
    outs = [callee(np.array)(list(column), dtype).reshape(shape) for column, dtype in columns]
    return outs[0] if len(outs) == 1 else tuple(outs)
