"""The operators and methods of `Array`. They are attached here because `core` cannot import `numpy`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fandhe.backends import interchange
from fandhe.core import dtypes, foreign, placement
from fandhe.core.array import Array, ArrayLike, WeakScalar, fresh, is_scalar
from fandhe.core.devices import DeviceValue, full_name, is_traced
from fandhe.core.errors import ArgumentError, UnsupportedError
from fandhe.core.overrides import PLAIN, outranks, overrides
from fandhe.core.ownership import snapshot
from fandhe.numpy import subscripts, views
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arithmetic import matmul, reductions
from fandhe.numpy.arrays import creation, datatypes, inspection, manipulation
from fandhe.numpy.dispatch.signatures import SignatureAdapter, namespace
from fandhe.numpy.indexing import assignment, sorting
from fandhe.numpy.memory_order import ORDERS, is_fortran, is_in_order, with_order
from fandhe.numpy.operands import check_choice, is_weak, normalize_axis
from fandhe.numpy.ragged.elementwise import RAGGED, conformed
from fandhe.numpy.ragged.sequences import flattened
from fandhe.numpy.ufuncs import PRIMITIVE_OF, Binary, Unary, named, with_fast_path
from fandhe.primitives.elementwise import convert

_OPERANDS = (Array, float, int, np.ndarray, np.generic, complex, list, tuple, range)
_UNARY = {"neg": ew.negative, "pos": ew.positive, "abs": ew.abs, "invert": ew.invert}
_COMPARISONS = {"eq": ew.equal, "ne": ew.not_equal}
_COMPARISONS |= {"lt": ew.less, "le": ew.less_equal, "gt": ew.greater, "ge": ew.greater_equal}
_LOGICAL = {"and": ew.bitwise_and, "or": ew.bitwise_or, "xor": ew.bitwise_xor}
_ARITHMETIC = {
    "add": ew.add,
    "sub": ew.subtract,
    "mul": ew.multiply,
    "floordiv": ew.floor_divide,
    "mod": ew.remainder,
    "pow": ew.pow,
    "lshift": ew.left_shift,
    "rshift": ew.right_shift,
}
_BINARY = _ARITHMETIC | _LOGICAL | {"truediv": ew.divide, "matmul": matmul.matmul}
# Methods that are NumPy's function of the same name, with the array as its first argument.
_FUNCTIONS = (
    *("all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "std", "sum", "var"),
    *("cumprod", "cumsum", "argsort", "nonzero", "searchsorted", "take", "ravel", "repeat"),
    *("squeeze", "swapaxes", "clip", "round", "diagonal", "dot", "trace", "argpartition", "choose"),
)
_FREE_COMPRESS = SignatureAdapter("compress", np.compress, lambda: namespace().compress)


def _between_python_scalars(function: Callable[..., Array], *xs: ArrayLike) -> Array:
    """Operators on Python scalars give Python scalars, so their traced stand-ins stay weak."""
    if len(xs) == 1 or function in _ARITHMETIC.values():
        xs = tuple(map(_bool_as_int, xs))
    if function is ew.pow and type(xs[1]) is int and xs[1] < 0:
        xs = (xs[0], float(xs[1]))
    return WeakScalar(function(*xs)._value)


def _bool_as_int(x: ArrayLike) -> ArrayLike:
    if isinstance(x, Array):
        return WeakScalar(convert(x._value, dtypes.INT64)) if x.dtype.kind == "b" else x
    return +x


def _unary(function: Unary) -> Callable[[Array], Array]:
    return lambda x: _between_python_scalars(function, x) if type(x) is WeakScalar else function(x)


def _deferred(ufunc: np.ufunc, x: Array, other: Any, reflected: bool) -> Any:
    """The operator's result if NEP 13 says to defer to `other`, or else None."""
    if overrides(type(other), "__array_ufunc__"):
        if other.__array_ufunc__ is None:
            return NotImplemented
        return ufunc(other, x) if reflected else ufunc(x, other)
    if ufunc in (np.equal, np.not_equal) and outranks(other):
        # If both sides decline, as SciPy's sparse arrays do, Python would compare identities.
        method = other.__eq__ if ufunc is np.equal else other.__ne__
        return method(np.asarray(x)) if (result := method(x)) is NotImplemented else result
    if outranks(other) or overrides(type(other), "__array_function__"):
        return NotImplemented
    if isinstance(other, _OPERANDS) or foreign.is_foreign(other) or hasattr(type(other), "__array__"):
        return None
    return NotImplemented


def _divmod(*, reflected: bool = False) -> Callable[[Array, Any], Any]:
    def operator(x: Array, other: Any) -> Any:
        if (result := _deferred(np.divmod, x, other, reflected)) is not None:
            return result
        return (other // x, other % x) if reflected else (x // other, x % other)

    return operator


def _binary(function: Binary, *, reflected: bool = False) -> Callable[[Array, Any], Any]:
    ufunc = getattr(np, function.__name__)

    def operator(x: Array, other: Any) -> Any:
        if type(other) not in PLAIN and (result := _deferred(ufunc, x, other, reflected)) is not None:
            return result
        if type(x) is WeakScalar and is_weak(other):
            return _between_python_scalars(function, *((other, x) if reflected else (x, other)))
        return function(other, x) if reflected else function(x, other)

    primitive = PRIMITIVE_OF.get(function)
    return operator if primitive is None else with_fast_path(primitive, operator, reflected=reflected)


def _in_place(function: Binary) -> Callable[[Array, Any], Any]:
    plain, ufunc = _binary(function), getattr(np, function.__name__)

    def operator(x: Array, other: Any) -> Any:
        if type(other) not in PLAIN and overrides(type(other), "__array_ufunc__") and not is_scalar(x):
            return ufunc(x, other, out=(x,))
        result = plain(x, conformed(other, x) if type(x) in RAGGED and ufunc.signature is None else other)
        if result is NotImplemented or is_scalar(x):
            return result
        return assignment.store(function.__name__, x, result)

    return operator


def _namespace(x: Array, /, *, api_version: str | None = None) -> ModuleType:
    if api_version is not None and api_version not in inspection.VERSIONS:
        raise ArgumentError(f"__array_namespace__: version {api_version!r} of the standard is not supported.")
    return namespace()


def _to_device(x: Array, device: Any, /, *, stream: Any = None) -> Array:
    """`x` on `device`."""
    check_choice("to_device", "stream", stream, (None,))
    return placement.placed("to_device", x, full_name("to_device", device))


def _devices(x: Array) -> set[str]:
    """The set of the one device that holds it."""
    return {x.device}


def _dlpack(
    x: Array,
    /,
    *,
    stream: Any = None,
    max_version: Any = None,
    dl_device: Any = None,
    copy: bool | None = None,
) -> Any:
    if type(x._value) is DeviceValue:
        return interchange.export(x, stream, max_version, dl_device, copy)
    buffer = np.array(x) if copy else foreign.lend(x)
    if copy is None and min(buffer.strides, default=0) < 0:
        # PyTorch aborts on a negative stride.
        buffer, copy = buffer.copy(), True
    capsule = foreign.producer(buffer).__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device)
    return foreign.as_copy(capsule) if copy else capsule


def _reshape(x: Array, *shape: Any, order: str = "C", copy: bool | None = None) -> Array:
    """`xp.reshape`. The sizes may be separate arguments."""
    return manipulation.reshape(x, shape[0] if len(shape) == 1 else shape, order, copy=copy)


def _transpose(x: Array, *axes: Any) -> Array:
    """`xp.permute_dims`. The axes may be separate arguments."""
    return manipulation.permute_dims(x, axes[0] if len(axes) == 1 else axes or None)


def _flatten(x: Array, order: str = "C") -> Array:
    """A copy of the elements along one axis."""
    return creation.copy(flattened(x) if type(x) in RAGGED and order == "C" else manipulation.ravel(x, order))


def _copy(x: Array, order: str = "C") -> Array:
    """An array with the same elements that aliases nothing."""
    check_choice("copy", "order", order, ORDERS)
    return fresh(x, snapshot(x._value)) if is_scalar(x) else with_order(creation.copy(x), order, x)


def _astype(
    x: Array, dtype: Any, order: str = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True
) -> Array:
    """`xp.astype`, with the arguments of NumPy's method."""
    check_choice("astype", "order", order, ORDERS)
    datatypes.check_casting("astype", x, dtypes.as_dtype("astype", dtype), casting)
    result = creation.astype(x, dtype, copy=copy or not is_in_order(x, order))
    return result if result is x or order == "K" else with_order(result, order, x)


def _view(x: Array, dtype: Any = None) -> Array:
    """A new view of all the elements. Reading their bytes as another dtype is not supported."""
    if dtype is not None and dtypes.as_dtype("view", dtype) != x.dtype:
        raise UnsupportedError(
            f"view: {x.dtype} cannot be viewed as another dtype. Use x.astype, or x.real and x.imag."
        )
    return x[...]


def _conj(x: Array) -> Array:
    """The complex conjugate. As in NumPy, a real array returns itself, unless it is of bfloat16."""
    return x if x.dtype.kind in "biuf" else ew.conj(x)


def _fill(x: Array, value: ArrayLike) -> None:
    """Sets every element to `value`."""
    x[...] = value


def _sort(
    x: Array, axis: int = -1, kind: str | None = None, order: None = None, *, stable: bool | None = None
) -> None:
    """Sorts in place along `axis`."""
    x[...] = sorting.sort(x, normalize_axis("sort", axis, x.ndim), kind, order)


def _partition(
    x: Array, kth: ArrayLike, axis: int = -1, kind: str = "introselect", order: None = None
) -> None:
    """Partitions in place along `axis`."""
    x[...] = namespace().partition(x, kth, normalize_axis("partition", axis, x.ndim), kind, order)


def _compress(x: Array, condition: ArrayLike, *args: Any, **kwargs: Any) -> Any:
    """`xp.compress` of this array."""
    return _FREE_COMPRESS(condition, x, *args, **kwargs)


def _item(x: Array, *index: Any) -> Any:
    """An element as a Python scalar: the only one, or that at a flat position or at an index."""
    place = index[0] if len(index) == 1 else index
    return (x if not index else x[place] if isinstance(place, tuple) else x.flat[place])._item("item()")


def _strides(x: Array) -> tuple[int, ...]:
    """The strides that NumPy's array would have, in bytes."""
    return tuple(step * x.dtype.itemsize for step in views.numpy_layout(x)[1])


class Flags:
    """Whether NumPy's array would be contiguous, and writeable. Only `writeable` can be set."""

    def __init__(self, x: Array) -> None:
        vars(self)["_array"] = x

    def _numpy(self) -> Any:
        x = self._array
        return as_strided(
            np.zeros(1, np.uint8), *views.numpy_layout(x), writeable=views.is_writeable(x)
        ).flags

    def __getattr__(self, name: str) -> Any:
        return views.owns_data(self._array) if name == "owndata" else getattr(self._numpy(), name)

    def __getitem__(self, name: str) -> Any:
        return self.owndata if name in ("O", "OWNDATA") else self._numpy()[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("writeable", "WRITEABLE", "W"):
            raise UnsupportedError(f"flags: only writeable can be set, not {name}.")
        views.set_writeable(self._array, bool(value))

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self, name, value)

    def __repr__(self) -> str:
        return repr(self._numpy())


def set_flags(flags: Any, write: Any = None, align: Any = None, uic: Any = None) -> None:
    """`setflags`, for the array that has these `flags`."""
    for name, value, now in ("aligned", align, True), ("writebackifcopy", uic, False):
        if value is not None and bool(value) != now:
            setattr(flags, name, value)
    if write is not None:
        flags.writeable = write


def _setflags(x: Array, write: Any = None, align: Any = None, uic: Any = None) -> None:
    """Sets `flags.writeable`."""
    set_flags(x.flags, write, align, uic)


def _tobytes(x: Array, order: Any = "C") -> bytes:
    """The elements as bytes."""
    return np.asarray(manipulation.ravel(x, order)).tobytes()


def _to_numpy(x: Array) -> Callable[[], Any]:
    """A method that gives a NumPy copy, which is how matplotlib knows an array. A traced array lacks it."""
    if is_traced(x._value):
        raise AttributeError(
            "to_numpy: a traced array has no NumPy copy. Return it from the transform first."
        )
    return lambda: np.array(x)


def _put(x: Array, indices: ArrayLike, values: ArrayLike, mode: str = "raise") -> None:
    """`xp.put` of this array."""
    assignment.put(x, indices, values, mode)


def _round(x: Array, ndigits: int | None = None) -> Any:
    return int(ew.round(x)) if ndigits is None else ew.round(x, ndigits)


def _writable(part: Callable[[Array], Any]) -> property:
    """An attribute that is a view, so that assigning to it fills the view."""
    return property(part, lambda x, values: part(x).__setitem__(..., values), doc=part.__doc__)


def _fixed(name: str, member: property, advice: str) -> property:
    """An attribute that NumPy lets one set, and that here can only be read."""

    def refuse(x: Array, value: Any) -> None:
        raise AttributeError(f"{name}: an Array's {name} cannot be set. {advice}")

    return member.setter(refuse)


def _method(name: str) -> Callable[..., Any]:
    adapter = SignatureAdapter(name, getattr(np, name), lambda: getattr(namespace(), name))

    def method(*args: Any, **kwargs: Any) -> Any:
        return adapter(*args, **kwargs)

    return named(method, name, f"`xp.{name}` of this array, with the arguments of NumPy's method.")


def _reduce(x: Array, protocol: int) -> Any:
    """As in NumPy, a pickle keeps Fortran order: it holds the transpose."""
    return (operator.attrgetter("T"), (x.T,)) if is_fortran(x) else x.__reduce__()


def install() -> None:
    """Gives `Array` its operators and methods."""
    members: dict[str, Any] = {
        "__getitem__": subscripts.getitem,
        "__setitem__": subscripts.setitem,
        "__contains__": lambda x, item: bool(reductions.any(x == item)),
        "__copy__": lambda x: _copy(x, "K"),
        "__deepcopy__": lambda x, memo: _copy(x, "K"),
        "__reduce_ex__": _reduce,
        "__round__": _round,
        "__divmod__": _divmod(),
        "__rdivmod__": _divmod(reflected=True),
        "__array_namespace__": _namespace,
        "__dlpack__": _dlpack,
        "__dlpack_device__": lambda x: interchange.dlpack_device(x.device),
        # Above a DataFrame's, so that pandas' operators leave the work to ours.
        "__pandas_priority__": 5000,
        "T": property(manipulation.permute_dims),
        "mT": property(manipulation.matrix_transpose),
        "real": _writable(ew.real),
        "imag": _writable(ew.imag),
        "flat": _writable(assignment.Flat),
        "at": property(assignment.At),
        "itemsize": property(lambda x: x.dtype.itemsize),
        "nbytes": property(lambda x: x.size * x.dtype.itemsize),
        "block_until_ready": placement.block_until_ready,
        "strides": property(_strides),
        "to_numpy": property(_to_numpy),
        "flags": property(Flags, doc=Flags.__doc__),
        "setflags": _setflags,
        "conjugate": _conj,
    }
    advice = {
        "shape": "Write x = x.reshape(shape), or wrap the function in fd.adapt.",
        "dtype": "To convert the elements, write x = x.astype(dtype).",
        "strides": "Use xp.lib.stride_tricks.as_strided.",
    }
    members |= {name: _fixed(name, (vars(Array) | members)[name], text) for name, text in advice.items()}
    moving = _reshape, _transpose, _flatten, _copy, _fill, _put, _partition, _compress, _sort
    converting = _conj, _to_device, _devices, _item, _tobytes, _astype, _view
    members |= {method.__name__[1:]: method for method in (*moving, *converting)}
    members |= {name: _method(name) for name in _FUNCTIONS}
    members |= {f"__{name}__": _unary(function) for name, function in _UNARY.items()}
    members |= {f"__{name}__": _binary(function) for name, function in (_BINARY | _COMPARISONS).items()}
    members |= {f"__r{name}__": _binary(function, reflected=True) for name, function in _BINARY.items()}
    members |= {f"__i{name}__": _in_place(function) for name, function in _BINARY.items()}
    for name, member in members.items():
        setattr(Array, name, member)
