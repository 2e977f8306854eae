"""Counterparts of Python's built-in functions, and of those in `itertools`, `functools` and `operator`."""

from __future__ import annotations

import collections
import copy
import functools
import itertools
import operator
import sys
from typing import Any, cast

import numpy as np

from fandhe.adapt import escapes
from fandhe.adapt.attributes import get_attribute, set_attribute
from fandhe.adapt.calls import (
    BY_PACKAGE,
    BY_TYPE,
    MISSING,
    Function,
    callee,
    counterpart,
    followed,
    lookup,
    replace,
    special,
)
from fandhe.adapt.idioms.rounding import as_cast, check_digits
from fandhe.adapt.idioms.text import check_program, is_text, parse
from fandhe.adapt.items import get_item, iterable, iterables, set_item
from fandhe.adapt.operators import OPERATORS, Operand, contains
from fandhe.adapt.printing import formattable, printable
from fandhe.adapt.rewrite import rewritten_text
from fandhe.adapt.shadows import all_live, live, reaches_traced
from fandhe.adapt.statements import is_instance
from fandhe.adapt.values import (
    ARRAYS,
    ATOMS,
    Subclassed,
    arrays_in,
    class_of,
    is_traced,
    known_value,
    number_of,
    plain_type,
    stand_in,
    weak,
)
from fandhe.core.array import Array, WeakScalar
from fandhe.core.dtypes import FLOAT64
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arrays.creation import astype
from fandhe.numpy.ragged.elementwise import RAGGED
from fandhe.numpy.rearranging.joining import concat

_SIZED = frozenset({list, tuple, dict, str, np.ndarray, *ARRAYS})

_function: Any
replace(isinstance, is_instance)
replace(abs, OPERATORS["abs"])
replace(operator.getitem, get_item)
replace(operator.contains, contains)
replace(operator.setitem, lambda x, index, value: set_item(value, x, index))
replace(setattr, lambda x, name, value: set_attribute(value, x, name))
for _function in (range, id, issubclass, callable, super, slice, locals, vars, globals):
    replace(_function, _function)


@counterpart(len)
def _len(x: Any, /) -> Any:
    if type(x) in _SIZED or (follow := special(x, "__len__")) is None:
        return x.shape[0] if type(x) in RAGGED else len(x)
    return operator.index(follow())


def _evaluator(theirs: Function) -> None:
    def call(code: Any, /, globals: Any = None, locals: Any = None, **options: Any) -> Any:
        frame = sys._getframe(1)
        if globals is None:
            globals, locals = frame.f_globals, frame.f_locals if locals is None else locals
            locals = locals if type(locals).__name__ != "FrameLocalsProxy" else dict(locals)
        check_program(theirs.__name__, code)
        # What `exec` defines may outlast the transform, so it is rewritten only where it has to be.
        if isinstance(code, str) and (theirs is eval or reaches_traced(locals or globals)):
            code = rewritten_text(code, theirs.__name__, frame.f_code)
        return theirs(code, globals, locals, **options)

    replace(theirs, call)


_evaluator(eval)
_evaluator(exec)


@counterpart(type)
def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and type(args[0]) in ARRAYS:
        return plain_type(args[0])
    if len(args) == 1 and not kwargs:
        return class_of(args[0])
    if len(args) == 3:  # `type` takes a class's module from the frame that calls it.
        args = *args[:2], {"__module__": sys._getframe(1).f_globals.get("__name__"), **args[2]}
    return type(*args, **kwargs)


@counterpart(hasattr)
def _hasattr(x: Any, name: str, /) -> bool:
    if type(x) in ARRAYS:
        return lookup(plain_type(x), name) is not MISSING or name == "__pandas_priority__"
    return hasattr(x, name) if type(x) is np.ndarray else _getattr(x, name, MISSING) is not MISSING


@counterpart(dir)
def _dir(*args: Any) -> list[str]:
    return dir(*map(stand_in, args)) if args else sorted(sys._getframe(1).f_locals)


@counterpart(getattr)
def _getattr(x: Any, name: str, /, *default: Any) -> Any:
    if default and (type(x) in ARRAYS or type(x) is np.ndarray) and not _hasattr(x, name):
        return default[0]
    try:
        return get_attribute(x, name)
    except AttributeError:
        if not default:
            raise
    return default[0]


def scalar(x: Array, dtype: Any) -> Any:
    """`float(x)` or `complex(x)`."""
    if type(x) is WeakScalar and x.dtype == dtype:
        return x
    if x.shape:
        dtype(np.zeros(x.shape))  # NumPy decides whether an array may stand for a number.
        x = x.reshape(())
    if x.dtype.kind == "c" and dtype is float:
        dtype(cast(Any, 1j if type(x) is WeakScalar else x.dtype.type()))  # an error or a warning
        x = x.real
    return weak(x if x.dtype == dtype else astype(x, dtype))


@counterpart(float)
def to_float(x: Any = 0.0, /) -> Any:
    if isinstance(x, (str, bytes)):
        return parse(float, x)
    if type(x) in ATOMS:
        return float(x)
    if type(x) is Array and (value := x._value).dtype is FLOAT64 and not value.shape:
        return weak(x)
    if type(x := live(x)) in ARRAYS:
        return scalar(x, float)
    if type(x) is np.ndarray and arrays_in(x):
        return to_float(x.item())
    if (follow := special(x, "__float__")) is not None:
        return to_float(number_of(follow()))
    return number_of(x) if type(x) is Subclassed else float(x)


@counterpart(complex)
def to_complex(*args: Any, **kwargs: Any) -> Any:
    args, kwargs = all_live((args, kwargs))
    if len(args) == 1 and (follow := special(args[0], "__complex__") or special(args[0], "__float__")):
        args = (follow(),)
    args = tuple(map(number_of, args))
    if not arrays_in((args, kwargs)):
        return parse(complex, *args) if is_text(args) else complex(*args, **kwargs)
    parts = dict(zip(("real", "imag"), args, strict=False)) | kwargs
    real, imag = (
        scalar(x, complex) if type(x) in ARRAYS else x for x in (parts.get("real", 0), parts.get("imag"))
    )
    return real if imag is None else real + 1j * imag


def _conversion(function: Function, name: str, plain: Function = live) -> None:
    def convert(*args: Any, **kwargs: Any) -> Any:
        if not args or type(args[0]) in ATOMS:
            return function(*args, **kwargs)
        follow = special(args[0], name) if len(args) == 1 and not kwargs else None
        return function(plain(args[0]) if follow is None else follow(), *args[1:], **kwargs)

    replace(function, convert)


_conversion(int, "__int__", lambda x: check_digits(live(x)))
_conversion(bool, "__bool__")
_conversion(operator.index, "__index__")
for _function in (str, repr, format):
    _conversion(_function, "", formattable)
replace(print, lambda *args, **kwargs: print(*map(formattable, args), **kwargs))


def _of_plain(theirs: Function) -> None:
    replace(theirs, lambda *args, **kwargs: theirs(*map(printable, args), **kwargs))


for _function in (np.array2string, np.array_repr, np.array_str):
    _of_plain(_function)
for _function in (np.format_float_positional, np.format_float_scientific):
    _of_plain(_function)


@counterpart(str.format)
def _format(text: str, /, *args: Any, **kwargs: Any) -> str:
    return text.format(*map(printable, args), **{key: printable(x) for key, x in kwargs.items()})


replace(str.format_map, lambda text, fields, /: text.format_map(printable(fields)))


@counterpart(round)
def _round(number: Any, ndigits: Any = None) -> Any:
    if (follow := special(number, "__round__")) is not None:
        return follow() if ndigits is None else follow(ndigits)
    if type(number := number_of(number)) not in ARRAYS:
        return round(number, ndigits)
    result = piecewise_constant(
        lambda x: round(x, ndigits), lambda x: ew.round(x, ndigits or 0), number, ndigits is None
    )
    return as_cast(result, number, ndigits)


def piecewise_constant(theirs: Function, ours: Function, x: Array, is_integer: bool) -> Any:
    """`theirs` of the plain value, which has no derivative to lose, or `ours` if that is not known."""
    known = known_value(check_digits(x) if is_integer else x)
    if known is not None:
        return theirs(known)
    result = astype(ours(x), int) if is_integer else ours(x)
    return weak(result) if is_integer or type(x) is WeakScalar else result


@counterpart(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    return OPERATORS["pow"](base, exp) if mod is None else pow(base, exp, mod)


@counterpart(divmod)
def _divmod(a: Any, b: Any, /) -> Any:
    a, b = live(a), live(b)
    if {type(a), type(b)} & ARRAYS and Subclassed not in (type(a), type(b)):
        return OPERATORS["floordiv"](a, b), OPERATORS["mod"](a, b)
    if (follow := special(a, "__divmod__")) is not None and type(a) is not Subclassed:
        return result if (result := follow(b)) is not NotImplemented else divmod(a, b)
    return divmod(a, b)


@counterpart(sum)
def _sum(items: Any, /, start: Any = 0) -> Any:
    if type(items) in RAGGED:
        dtype = OPERATORS["add"](start, np.zeros((), items.dtype)).dtype
        return OPERATORS["add"](start, items.sum(0, dtype))
    # Python's own sum of floats is compensated, so it gets the items for as long as they are plain.
    iterator, rest = iter(iterable(items)), []

    def is_plain(x: Any) -> bool:
        if type(x) not in ATOMS:
            rest.append(x)
        return not rest

    total = sum(itertools.takewhile(is_plain, iterator), start) if type(start) in ATOMS else start
    return functools.reduce(OPERATORS["add"], itertools.chain(rest, iterator), total)


def _ragged_extreme(x: Any, largest: bool, default: Any = MISSING) -> Any:
    """As in Python, the first of equals wins, and so does a NaN that comes first. Any other NaN loses."""
    if default is not MISSING:
        x = concat([x, [default]])[: ew.maximum(x.shape[0], 1)]
    if x.dtype.kind != "f":
        return x[x.argmax() if largest else x.argmin()]
    place = ew.where(ew.isnan(x), -np.inf, x if largest else -x).argmax()
    return x[ew.where(ew.isnan(x[0]), 0, place)]


def _extreme(theirs: Function, beats: Function) -> Function:
    def ours(*args: Any, key: Any = None, **default: Any) -> Any:
        if key is None and len(args) > 1 and ATOMS.issuperset(map(type, args)):
            return theirs(*args, **default)
        if not args or default.keys() - {"default"} or (default and len(args) > 1):
            return theirs(*args, **default)
        is_vector = len(args) == 1 and type(args[0]) in RAGGED and args[0].ndim == 1
        if is_vector and key is None and default.get("default", 0) is not None:
            return _ragged_extreme(args[0], theirs is max, **default)
        best = score = MISSING
        for item in iterable(args[0]) if len(args) == 1 else args:
            new = item if key is None else callee(key)(item)
            wins = best is MISSING or beats(new, score)
            if is_traced(wins) and key is None and known_value(wins) is None:
                is_weak = all(type(x) in (WeakScalar, float, int) for x in (item, best))
                best = ew.where(wins, live(item), live(best))
                best = score = weak(best) if is_weak else best
            elif wins:
                best, score = item, new
        return theirs((), **default) if best is MISSING else best

    return ours


replace(max, _extreme(max, OPERATORS["gt"]))
replace(min, _extreme(min, OPERATORS["lt"]))


def _higher_order(theirs: Function, functions: tuple[Any, ...], sequences: slice) -> None:
    """`theirs` calls the arguments at `functions`, by position or name, and iterates over `sequences`."""

    def ours(*args: Any, **kwargs: Any) -> Any:
        given = list(args)
        given[sequences] = map(iterable, given[sequences])
        for place in functions:
            if place in kwargs:
                kwargs[place] = callee(kwargs[place])
            elif type(place) is int and place < len(given):
                given[place] = callee(given[place])
        return theirs(*given, **kwargs)

    replace(theirs, ours)


_FIRST, _SECOND, _ALL = slice(1), slice(1, 2), slice(None)
for _function in (list, tuple, frozenset, enumerate, collections.deque, itertools.islice):
    _higher_order(_function, (), _FIRST)
for _function in (itertools.combinations, itertools.permutations, itertools.pairwise, itertools.cycle):
    _higher_order(_function, (), _FIRST)
for _function in (itertools.combinations_with_replacement, itertools.tee):
    _higher_order(_function, (), _FIRST)
for _function in (tuple.__new__, list.__init__):
    _higher_order(_function, (), _SECOND)
for _function in (zip, itertools.chain, itertools.product, itertools.zip_longest, itertools.compress):
    _higher_order(_function, (), _ALL)
for _function in (filter, itertools.filterfalse, itertools.takewhile, itertools.dropwhile, functools.reduce):
    _higher_order(_function, (0,), _SECOND)
_higher_order(map, (0,), slice(1, None))

_higher_order(itertools.groupby, (1, "key"), _FIRST)


def _quantifier(theirs: Function) -> None:
    def ours(items: Any, /) -> Any:
        if type(items) in RAGGED and items.ndim == 1:
            return weak(getattr(items, theirs.__name__)())
        return theirs(map(live, iterable(items)))

    replace(theirs, ours)


_quantifier(any)
_quantifier(all)
replace(itertools.starmap, lambda function, items, /: itertools.starmap(callee(function), iterables(items)))


def _of_itertools(thing: Any) -> Any:
    """A class method is a new object each time, so the table cannot have it."""
    if thing == itertools.chain.from_iterable:
        return lambda items, /: itertools.chain.from_iterable(iterables(items))
    return thing


BY_PACKAGE["itertools"] = _of_itertools


@counterpart(list.sort)
def _sort(items: list[Any], /, *, key: Any = None, reverse: bool = False) -> None:
    if key is None and ATOMS.issuperset(map(type, items)):
        list.sort(items, reverse=reverse)
    else:
        list.sort(
            items, key=lambda x: cast(Any, Operand(x if key is None else callee(key)(x))), reverse=reverse
        )


@counterpart(sorted)
def _sorted(items: Any, /, **options: Any) -> list[Any]:
    _sort(result := list(iterable(items)), **options)
    return result


@counterpart(itertools.accumulate)
def _accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    return itertools.accumulate(callee(iter)(iterable), callee(func or operator.add), initial=initial)


@counterpart(iter)
def _iter(x: Any, /, *sentinel: Any) -> Any:
    if sentinel:
        return iter(callee(x), *sentinel)
    return iter(iterable(x)) if (follow := special(x, "__iter__")) is None else follow()


@counterpart(next)
def _next(x: Any, /, *default: Any) -> Any:
    follow = special(x, "__next__")
    return next(x if follow is None else iter(follow, MISSING), *default)


@counterpart(reversed)
def _reversed(x: Any, /) -> Any:
    if type(x) is np.ndarray and x.ndim:
        return iterable(x[::-1])
    return reversed(x) if (follow := special(x, "__reversed__")) is None else follow()


def _storing(method: Function, iterates: bool = False) -> None:
    """A container's `method`, after which it may hold a traced value."""

    def ours(container: Any, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs or iterates or any(map(escapes.may_escape, args)):
            escapes.note(container)
        return method(container, *(map(iterable, args) if iterates else args), **kwargs)

    replace(method, ours)


for _function in (list.append, list.insert, list.__setitem__, dict.update, dict.__setitem__):
    _storing(_function)
for _function in (collections.deque.append, collections.deque.appendleft):
    _storing(_function)
for _function in (list.extend, collections.deque.extend, collections.deque.extendleft):
    _storing(_function, iterates=True)


@counterpart(copy.copy)
def _copy(x: Any) -> Any:
    return copy.copy(live(x)) if isinstance(x, (np.ndarray, Array)) else followed(copy.copy)(x)


def _attribute_getter(getter: Any) -> Function:
    names = getter.__reduce__()[1]

    def get(x: Any, /) -> Any:
        found = tuple(functools.reduce(get_attribute, name.split("."), x) for name in names)
        return found if len(names) > 1 else found[0]

    return get


def _item_getter(getter: Any) -> Function:
    indices = getter.__reduce__()[1]
    return lambda x: tuple(get_item(x, i) for i in indices) if len(indices) > 1 else get_item(x, *indices)


def _method_caller(caller: Any) -> Function:
    make, given = caller.__reduce__()
    name, *args = make.args if hasattr(make, "args") else given
    return lambda x: callee(get_attribute(x, name))(*args, **getattr(make, "keywords", {}))


BY_TYPE[operator.attrgetter] = _attribute_getter
BY_TYPE[operator.itemgetter] = _item_getter
BY_TYPE[operator.methodcaller] = _method_caller
