"""`Array`: a mutable handle on an immutable value."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from fandhe.core.devices import CPU, DeviceValue, device_of, is_traced
from fandhe.core.dtypes import DType
from fandhe.core.errors import AliasingError, ArgumentError, DonatedArrayError, DTypeError, NonScalarError
from fandhe.core.ownership import overwrite
from fandhe.core.spec import Shape, Value, describe
from fandhe.core.trace import Tracer, concrete, open_traces

# An Array, an array of another library, a Python scalar, or nested sequences of those.
ArrayLike: TypeAlias = Any

# A handle's version starts at the epoch in which it is made, and each write adds one.
_epoch = 0
EPOCH_LENGTH = 1 << 40
# What to call after a write to a handle, by its id. `fd.adapt` keeps possible aliases in step.
AFTER_WRITE: dict[int, Callable[[], None]] = {}
# The ids of the handles whose `flags.writeable` has been cleared. A view has a lens for that instead.
LOCKED: set[int] = set()


def start_epoch() -> int:
    """A version above that of every handle so far, and not above that of any later one."""
    global _epoch
    _epoch += EPOCH_LENGTH
    return _epoch


def read_only_error() -> AliasingError:
    return AliasingError("assignment: this array is read-only, as its flags say. Write to a copy: x.copy().")


class Array:
    """An n-dimensional array. Make one with `fandhe.numpy.asarray` or another creation function.

    Assignment rebinds the handle to a new value, which is how it can be differentiated and compiled.
    `fandhe.numpy.dispatch.methods` fills in the operators and NumPy's methods.
    """

    __slots__ = ("__weakref__", "_value", "_version")
    __hash__ = None  # type: ignore[assignment]
    _value: Value

    def __init__(self, value: Value) -> None:
        self._value = value
        self._version = _epoch

    def _edit(self, edit: Callable[[Value], Value]) -> None:
        """Rebinds the handle to `edit(value)`. The caller must hold no reference to the old value."""
        self._check_local()
        self._value = overwrite(self, "_value", edit)
        self._version += 1
        if AFTER_WRITE and id(self) in AFTER_WRITE:
            AFTER_WRITE[id(self)]()

    def _check_local(self) -> None:
        if LOCKED and id(self) in LOCKED:
            raise read_only_error()
        for trace in open_traces():
            trace.saw_assignment = True
            if self._version < trace.epoch:
                trace.write_outside(self)

    @property
    def shape(self) -> Shape:
        shape: Shape = self._value.shape
        return shape

    @property
    def dtype(self) -> DType:
        dtype: DType = self._value.dtype
        return dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def device(self) -> str:
        return device_of(self._value)

    def is_deleted(self) -> bool:
        """Whether it has been donated to a compiled function, and so has no elements any more."""
        return type(self) is Donated

    def __len__(self) -> int:
        if not self.shape:
            raise DTypeError("len() of a 0-d array. Use x.size for the number of elements.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    def _item(self, conversion: str, *, piecewise_constant: bool = False) -> Any:
        if self.size != 1:
            raise NonScalarError(
                f"{conversion} needs one element, but this array is {describe(self)}. "
                "Index it, or reduce it with xp.any, xp.all or xp.sum."
            )
        return concrete(self._value, conversion, piecewise_constant=piecewise_constant).item()

    def tolist(self) -> Any:
        """The elements, as nested lists of Python scalars."""
        return concrete(self._value, "tolist()").tolist()

    def __bool__(self) -> bool:
        return bool(self._item("bool()", piecewise_constant=True))

    def __int__(self) -> int:
        return int(self._item("int()", piecewise_constant=True))

    def __float__(self) -> float:
        return float(self._item("float()"))

    def __complex__(self) -> complex:
        return complex(self._item("complex()"))

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise DTypeError(f"An index or a size must be one integer, not {describe(self)}.")
        return int(self._item("Use as an index or a size"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False and type(self._value) is DeviceValue:
            raise ArgumentError(f"asarray: NumPy cannot share memory on {self.device}. Pass copy=None.")
        value = np.asarray(concrete(self._value, "Conversion to a NumPy array"))
        result = np.array(value, dtype=dtype, copy=copy)
        if result is value:
            # Other handles and tapes may share the buffer.
            result = value.view()
            result.flags.writeable = False
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        handle = WeakScalar if type(self) is WeakScalar else Array
        return handle, (np.array(concrete(self._value, "Pickling")),)

    def __repr__(self) -> str:
        value = self._value
        if is_traced(value):
            return f"Array({value!r})"
        elements = np.array2string(np.asarray(self), separator=", ", prefix="Array(")
        place = "" if self.device == CPU else f", device={self.device!r}"
        return f"Array({elements}, dtype={self.dtype}{place})"

    def __str__(self) -> str:
        return repr(self) if is_traced(self._value) else str(concrete(self._value, "str()"))

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self)
        return format(concrete(self._value, "Formatting", piecewise_constant=True), spec)

    if TYPE_CHECKING:

        def __neg__(self) -> Array: ...
        def __add__(self, other: ArrayLike, /) -> Array: ...

        __pos__ = __abs__ = __invert__ = __neg__
        __lt__ = __le__ = __gt__ = __ge__ = __add__
        __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = __add__
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = __add__
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __add__
        __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = __rmatmul__ = __add__

        def __eq__(self, other: object) -> Array: ...  # type: ignore[override]
        def __ne__(self, other: object) -> Array: ...  # type: ignore[override]
        def __getitem__(self, index: Any) -> Array: ...
        def __setitem__(self, index: Any, value: ArrayLike) -> None: ...
        def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType: ...
        def __getattr__(self, name: str) -> Any: ...


class WeakScalar(Array):
    """A Python scalar that a transform has wrapped. It still takes the dtype of the arrays beside it."""

    __slots__ = ()


class Origin(Array):
    """Records when a mutable object was made, so that `_check_local` can guard it. It has no value."""

    __slots__ = ()


class Donated(Array):
    """What an `Array` becomes when a compiled function takes its buffer. It keeps its shape and dtype."""

    __slots__ = ()
    # The slot that the property below hides. It holds the shape, the dtype and the name of the function.
    _slot: Any = staticmethod(vars(Array)["_value"])

    @staticmethod
    def take(handle: Array, function: str) -> None:
        handle._value = handle._value.shape, handle._value.dtype, function
        handle.__class__ = Donated

    @staticmethod
    def give_back(handle: Array, value: Value) -> None:
        handle.__class__ = Array
        handle._value = value

    @property
    def _value(self) -> Value:
        raise DonatedArrayError(
            f"jit: this {describe(self)} array was donated to {Donated._slot.__get__(self)[2]}, and is gone. "
            "Use that function's result in its place, or pass a copy: xp.asarray(x, copy=True)."
        )

    @property
    def shape(self) -> Shape:
        shape: Shape = Donated._slot.__get__(self)[0]
        return shape

    @property
    def dtype(self) -> DType:
        dtype: DType = Donated._slot.__get__(self)[1]
        return dtype

    def __repr__(self) -> str:
        return f"Array(donated {describe(self)})"


class Shared(Array):
    """A handle on another library's buffer, which was asked for with no copy. Writes go to that buffer."""

    __slots__ = ("_buffer",)

    def __init__(self, buffer: np.ndarray[Any, Any]) -> None:
        super().__init__(buffer.view())
        self._value.flags.writeable = False
        self._buffer = buffer

    def _edit(self, edit: Callable[[Value], Value]) -> None:
        self._check_local()
        value = edit(self._value)
        if isinstance(value, Tracer) or not self._buffer.flags.writeable:
            traced = isinstance(value, Tracer)
            reason = "cannot hold a traced value, or one on a GPU" if traced else "is read-only"
            raise AliasingError(
                f"assignment: this array shares another library's buffer, which {reason}. "
                "Write to a copy: xp.asarray(x, copy=True)."
            )
        self._buffer[...] = value
        self._version += 1


class Lens(Protocol):
    """How a view is read from the value under it, and written back."""

    def get(self, value: Value) -> Value:
        """The part of `value` that the view shows."""

    def put(self, value: Value, part: Value) -> Value:
        """`value` with the part that `get` selects replaced."""

    def layout(self, shape: Shape, strides: Shape) -> tuple[Shape, Shape]:
        """The shape and strides that NumPy's view would have, from those of the array under it."""


# The lenses from a root to a view, as a linked list that starts with the last.
_Path: TypeAlias = "tuple[Lens, _Path] | None"


class View(Array):
    """A handle that aliases part of another, as NumPy's slices, reshapes and transposes do."""

    __slots__ = ("_cached", "_layout", "_path", "_root")

    def __init__(self, parent: Array, lens: Lens | None) -> None:
        self._root: Array = parent
        self._path: _Path = None
        # NumPy's shape and strides for this view, once they have been worked out.
        self._layout: tuple[Shape, Shape] | None = None
        self._cached = parent._value
        if isinstance(parent, View):
            self._root, self._path = parent._root, parent._path
        if lens is not None:
            self._cached, self._path = lens.get(self._cached), (lens, self._path)
        self._version = self._root._version

    def _lenses(self) -> list[Lens]:
        lenses, path = [], self._path
        while path is not None:
            lenses.append(path[0])
            path = path[1]
        return lenses[::-1]

    @property
    def _value(self) -> Value:
        value = self._cached
        # One that was last read inside a loop's body was recorded there, and ended with it.
        if self._version != self._root._version or (isinstance(value, Tracer) and value.trace.closed):
            value = self._root._value
            for lens in self._lenses():
                value = lens.get(value)
            self._cached, self._version = value, self._root._version
        return value

    def _edit(self, edit: Callable[[Value], Value]) -> None:
        lenses = self._lenses()

        def edit_root(value: Value) -> Value:
            wholes = []
            for lens in lenses:
                wholes.append(value)
                value = lens.get(value)
            value = edit(value)
            for lens in reversed(lenses):
                value = lens.put(wholes.pop(), value)
            return value

        self._cached, self._version = None, -1
        self._root._edit(edit_root)


class Permuted(View):
    """A view whose axes NumPy may not have in C order. The results of operations on it inherit its order.

    It has a class of its own so that other arrays do not pay for that.
    """

    __slots__ = ()


# Python's own errors then name the class that users know.
View.__name__ = Permuted.__name__ = "Array"


def view(parent: Array, lens: Lens, *, permutes: bool = False) -> Array:
    """The result of an operation that returns a view in NumPy. `permutes`: it may leave C order."""
    if is_scalar(parent):
        return Array(lens.get(parent._value))
    result = View(parent, lens)
    if (permutes or type(parent) is Permuted) and len(result._cached.shape) > 1:
        result.__class__ = Permuted
    return result


def is_scalar(x: Array) -> bool:
    """Whether NumPy would have a scalar here: `+=` then makes a new one, and no view aliases it."""
    return type(x) in (Array, WeakScalar) and not x._value.shape


def new_array(value: Value) -> Array:
    """The result of a creation function, which in NumPy is mutable even if it is 0-d."""
    return Array(value) if value.shape else View(Array(value), None)


def fresh(x: Array, value: Value) -> Array:
    """A new handle on `value`, weak if `x` is."""
    return WeakScalar(value) if type(x) is WeakScalar else Array(value)
