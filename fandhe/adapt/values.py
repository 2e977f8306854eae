"""What adapted code holds. An `Array` stands for the NumPy array or the number that plain code would have."""

from __future__ import annotations

import functools
import gc
import operator
from collections.abc import Callable, Iterable
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, Permuted, Shared, View, WeakScalar, is_scalar
from fandhe.core.dispatch import WATCHERS
from fandhe.core.errors import TracerConversionError
from fandhe.core.ownership import exclusive_buffers
from fandhe.core.primitive import is_observed
from fandhe.core.trace import DerivativeTracer, Tracer
from fandhe.numpy.memory_order import iteration_order
from fandhe.numpy.ragged.elementwise import RAGGED

ARRAYS = frozenset({Array, View, Permuted, WeakScalar, Shared, *RAGGED})
NUMBERS: frozenset[Any] = frozenset(
    {float, int, bool, complex, *np.sctypeDict.values()} - {np.void, np.object_}
)
# The types that hold no array and have no Python methods.
ATOMS = NUMBERS | {str, bytes, type(None), type(...), range, type, *(type(np.dtype(t)) for t in "?ilfdD")}
SEQUENCES = (list, tuple)
# How many references deep, and how many objects, `reaches` looks.
_MAX_DEPTH, _MAX_OBJECTS = 6, 5000


class Subclassed:
    """Stands for an instance of a subclass of `float` whose number is traced.

    Compiled code reads the number of a real instance without asking, and would drop its derivative. This is
    not a `float`, but `isinstance` and `super` believe its `__class__`. `float_subclasses` adds the methods.
    """

    __slots__ = ("__dict__", "__weakref__", "_class_and_number")

    def __init__(self, cls: type, number: Array) -> None:
        object.__setattr__(self, "_class_and_number", (cls, number))


def class_of(x: Any) -> Any:
    return object.__getattribute__(x, "_class_and_number")[0] if type(x) is Subclassed else type(x)


def number_of(x: Any) -> Any:
    """The traced number of a `Subclassed`. Anything else is returned as it is."""
    return object.__getattribute__(x, "_class_and_number")[1] if type(x) is Subclassed else x


def instance_like(x: Subclassed, number: float) -> Any:
    """A real instance with the class and attributes of `x`."""
    instance = float.__new__(class_of(x), number)
    if attributes := object.__getattribute__(x, "__dict__"):
        vars(instance).update(attributes)
    return instance


def is_traced(x: Any) -> bool:
    return type(x) in ARRAYS and isinstance(x._value, Tracer)


def is_differentiated(value: Any) -> bool:
    """Whether a transform is taking the derivative of a value, inside any `vmap`."""
    while isinstance(value, Tracer) and value.parts:
        if isinstance(value, DerivativeTracer):
            return True
        value = getattr(value, value.parts[0])
    return False


def arrays_in(x: Any) -> list[Array]:
    """The `Array`s in nested lists, tuples, dicts, slices and object arrays."""
    if type(x) in ARRAYS:
        return [x]
    if isinstance(x, SEQUENCES):
        parts: Iterable[Any] = x
    elif type(x) is dict:
        parts = x.values()
    elif type(x) is slice:
        parts = x.start, x.stop, x.step
    elif type(x) is np.ndarray and x.dtype.kind == "O":
        return [each for each in x.flat if type(each) in ARRAYS]
    else:
        return [number_of(x)] if type(x) is Subclassed else []
    if ATOMS.issuperset(map(type, parts)):
        return []
    return [found for part in parts for found in arrays_in(part)]


def holds_traced(x: Any) -> bool:
    return any(isinstance(each._value, Tracer) for each in arrays_in(x))


def _referents(x: Any) -> Iterable[Any]:
    if isinstance(x, FunctionType):
        return *(x.__closure__ or ()), x.__defaults__
    if isinstance(x, np.ndarray):
        return x.flat if x.dtype.kind == "O" else ()
    if isinstance(x, (type, ModuleType, Array)):
        return ()
    is_data = isinstance(x, (list, tuple, dict, slice, CellType, MethodType, functools.partial))
    return gc.get_referents(x) if is_data or type(x).__module__ != "builtins" else ()


def reaches(roots: Iterable[Any], is_wanted: Callable[[Any], bool]) -> bool:
    """Whether something wanted is among `roots`, or near them in containers, attributes or closures."""
    level, seen = list(roots), set[int]()
    for _ in range(_MAX_DEPTH):
        level = [x for x in level if type(x) not in ATOMS and id(x) not in seen]
        if any(map(is_wanted, level)):
            return True
        seen.update(map(id, level))
        if not level or len(seen) > _MAX_OBJECTS:
            break
        level = [part for x in level for part in _referents(x)]
    return False


def plain_type(x: Array) -> type:
    """The type that `x` would have outside a transform."""
    if type(x) is WeakScalar:
        return dtypes.PYTHON_TYPES[x.dtype.kind]
    return x.dtype.type if is_scalar(x) else np.ndarray


def as_plain(x: Array, value: Any) -> Any:
    """A NumPy copy of `value`, with the type and memory order that `x` would have outside a transform."""
    if is_scalar(x):
        return value.item() if type(x) is WeakScalar else value[()]
    if type(x) is not Permuted:
        return np.array(value, order="C")
    axes = iteration_order(x)
    return np.array(value.transpose(axes), order="C").transpose(np.argsort(axes))


def stand_in(x: Any) -> Any:
    """A plain value with the type, shape and dtype of an `Array`, and no elements of its own."""
    if type(x) not in ARRAYS:
        return x
    blank = np.broadcast_to(np.zeros((), x.dtype), (2,) * x.ndim if type(x) in RAGGED else x.shape)
    return as_plain(x, blank) if is_scalar(x) else blank


def known_number(x: Any) -> Any:
    """A quicker `known_value` for a Python number or its stand-in."""
    if type(x) not in ARRAYS:
        return x
    value = x._value
    while isinstance(value, DerivativeTracer):
        value = value.primal
    return known_value(x) if isinstance(value, Tracer) else value.item()


def known_value(x: Any) -> Any:
    """The plain value of `x` without its derivative, or None under `jit` or `vmap`, where it is not known."""
    if type(x := number_of(x)) not in ARRAYS:
        return x
    value = x._value
    try:
        while isinstance(value, Tracer):
            value = value.concrete("", True)
    except TracerConversionError:
        return None
    return as_plain(x, value)


def plain_key(x: Any) -> Any:
    """`x` for a dict or a set, with the traced numbers in it made plain if they are known."""
    if type(x) is tuple:
        return tuple(map(plain_key, x))
    return x if (known := known_value(x)) is None else known


def root_of(x: Array) -> Array:
    return x._root if isinstance(x, View) else x


def demoted(result: Any, operands: Any = ()) -> Any:
    """The result of one of our functions, with NumPy's types wherever it is not traced.

    So masks, indices and constants can be hashed, cached and handed to compiled code. What aliases an `Array`
    among the `operands` stays one, and so does a mask whose tie a second derivative may have to decide.
    """
    if type(result) in ARRAYS:
        if isinstance(result._value, Tracer) or (WATCHERS and is_observed(result._value)):
            return result
        if operands and any(root_of(x) is root_of(result) for x in arrays_in(operands)):
            return result
        if type(result) is Array and result.shape and exclusive_buffers(result, "_value"):
            return np.ascontiguousarray(result._value)
        return as_plain(result, result._value)
    if isinstance(result, SEQUENCES) and not ATOMS.issuperset(map(type, result)):
        return getattr(type(result), "_make", type(result))([demoted(x, operands) for x in result])
    return result


def converted(x: Array, dtype: Any) -> Array:
    """`x`, or its real part if NumPy would discard the rest for `dtype`, with NumPy's warning."""
    if dtype is None or x.dtype.kind != "c" or np.dtype(dtype).kind in "bc":
        return x
    np.zeros(1, x.dtype).astype(dtype)
    return x.real  # type: ignore[no-any-return]


def as_objects(x: Any) -> Any:
    """An array of objects with the scalars of `x`, or `x` itself if there is no `Array` in it."""

    def nested(part: Any) -> Any:
        # In a cell, NumPy does not try to convert a scalar. One from a list keeps its type.
        if isinstance(part, SEQUENCES):
            return [CellType(x) if type(x) in ARRAYS and is_scalar(x) else nested(x) for x in part]
        if type(part) in ARRAYS and part.ndim:
            return list(map(nested, part))
        return CellType(weak(part)) if type(part) in ARRAYS else part

    if not arrays_in(x):
        return x
    result: Any = np.array(nested(x), object)
    for place in np.ndindex(result.shape):
        if type(result[place]) is CellType:
            result[place] = result[place].cell_contents
        elif type(result[place]) is list:  # The rows are ragged.
            result[place] = functools.reduce(operator.getitem, place, x)
    return result


def weak(x: Array) -> Any:
    """The scalar `x` as a Python number, or as the traced value that stands for one."""
    value = x._value
    return WeakScalar(value) if isinstance(value, Tracer) else value.item()
