"""The order in which NumPy would lay out a result, which decides whether its `reshape` or `ravel` is a view.

No data is moved. A result that NumPy would not have in C order is a `Permuted` handle, which records its
strides. NumPy's rules differ from function to function, so we run it on miniatures of the operands.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fandhe.core.array import Array, Permuted, View
from fandhe.core.ragged import Ragged
from fandhe.core.spec import Shape
from fandhe.numpy import views

Function = Callable[..., Any]

ORDERS = ("C", "F", "A", "K")
PERMUTABLE = frozenset({Permuted, np.ndarray})
# Options that have no bearing on the layout, and that NumPy or a miniature may not take.
_IGNORED = ("correction", "ddof", "descending", "device", "dtype", "initial", "stable")
# The functions of `fandhe.numpy` that `follow_numpy_order` wraps. The others set the order themselves.
FOLLOWS_NUMPY_ORDER = frozenset(
    name
    for family in (
        "all any average count_nonzero max mean median min percentile prod ptp std trace trapezoid var",
        "nanmax nanmean nanmin nanstd nansum nanvar cumprod cumsum cumulative_prod cumulative_sum",
        "append block column_stack concat diff dstack gradient hstack pad roll sort stack tile vstack",
        "fmax fmin fmod heaviside isclose iscomplex isneginf isposinf isreal nan_to_num round tril triu",
        "nanprod nancumsum nancumprod nanmedian nanpercentile nanquantile partition sort_complex unwrap",
        "angle dot einsum geomspace inner kron linspace logspace polyval unravel_index vecdot",
    )
    for name in family.split()
)
_MINIATURE_DTYPES = {"b": bool, "i": int, "u": int, "c": complex}


class _Miniature(NamedTuple):
    """An array with each axis cut to two elements. Its strides, in elements, compare as the array's do."""

    shape: Shape
    strides: Shape
    kind: str

    def build(self) -> Any:
        dtype: Any = _MINIATURE_DTYPES.get(self.kind, float)
        memory = np.full(sum(self.strides) + 1, self.kind not in "iu", dtype)
        array = as_strided(memory, self.shape, [stride * memory.itemsize for stride in self.strides])
        if self.shape[-2:] == (2, 2) and self.kind not in "biu":
            array[..., 0, 0] = 2  # positive definite, for `linalg`
        return array


@functools.lru_cache(1024)
def _miniature(shape: Shape, strides: Shape, kind: str) -> _Miniature:
    steps = [abs(stride) * (size > 1) for size, stride in zip(shape, strides, strict=True)]
    ranked, gap = sorted({*steps} - {0}), 1 if views.strided_dummy(shape, strides).flags.forc else 2
    small = tuple(step and gap << ranked.index(step) for step in steps)
    return _Miniature(tuple(min(size, 2) for size in shape), small, kind)


def _strides(buffer: np.ndarray[Any, Any]) -> Shape:
    return tuple([stride // buffer.itemsize for stride in buffer.strides])


def _miniaturize(x: Any) -> Any:
    """An argument, cut down to what the layout of the result can depend on."""
    if isinstance(x, Array):
        value = x._value
        strides = views.numpy_layout(x)[1] if type(x) is Permuted else views.dense_strides(value.shape)
        return _miniature(value.shape, strides, value.dtype.kind)
    if isinstance(x, np.ndarray):
        return _miniature(x.shape, _strides(x), x.dtype.kind)
    if type(x) in (list, tuple):
        return (type(x), *map(_miniaturize, x))
    if type(x) is slice:
        return (slice,)
    return 1.0 if isinstance(x, (float, complex, np.inexact)) else x


def _materialize(x: Any) -> Any:
    if type(x) is tuple:
        return slice(None) if x[0] is slice else x[0](map(_materialize, x[1:]))
    return x.build() if type(x) is _Miniature else x


def _slowest_first(strides: Shape) -> Shape:
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


@functools.lru_cache(1024)
def _ask_numpy(function: Function, args: Any, options: Any) -> list[tuple[Shape, Shape]]:
    """The shape of each of NumPy's results, and the order of its axes."""
    try:
        with np.errstate(all="ignore"):
            found = function(*_materialize(args), **dict(_materialize(options)))
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return []  # An argument, such as a position, does not fit the miniatures.
    parts = found if isinstance(found, (tuple, list)) else [found]
    return [(x.shape, _slowest_first(x.strides)) for x in map(np.asarray, parts)]


def _layouts(operands: Iterable[Any]) -> list[tuple[Shape, Shape | None]]:
    """The shape and strides of each array among the operands. Strides of None stand for C order."""
    found: list[tuple[Shape, Shape | None]] = []
    for x in operands:
        if type(x) is Permuted:
            found += (x._layout or views.numpy_layout(x),)
        elif isinstance(x, Array):
            found += ((x._value.shape, None),)
        elif isinstance(x, np.ndarray):
            found += ((x.shape, None if x.flags.c_contiguous else _strides(x)),)
    return found


@functools.lru_cache(1024)
def _ufunc_order(*layouts: tuple[Shape, Shape | None]) -> Shape:
    arrays = [_miniature(n, strides or views.dense_strides(n), "b").build() for n, strides in layouts]
    loop = np.nditer([*arrays, None], ["zerosize_ok"])
    return _slowest_first(loop.operands[-1].strides)


def iteration_order(x: Any) -> Shape:
    """The axes of an array, from the slowest to the fastest, as a ufunc or `order="K"` goes through them."""
    return _ufunc_order(*_layouts([x]))


def is_permuted(x: Any) -> bool:
    """Whether `x` is, or is a list that holds, an array that may not be in C order."""
    kind = type(x)
    if kind is np.ndarray:
        return bool(x.ndim > 1 and not x.flags.c_contiguous)
    if kind is list or kind is tuple:
        return bool(x) and not isinstance(x[0], (int, float)) and any(map(is_permuted, x))
    return kind is Permuted


def is_fortran(x: Any) -> bool:
    """Whether NumPy would have `x` in Fortran order, and not in C order too."""
    if type(x) is Permuted:
        x = views.strided_dummy(*views.numpy_layout(x))
    return isinstance(x, np.ndarray) and x.flags.fnc


def is_in_order(x: Array, order: str) -> bool:
    """Whether `x` meets NumPy's `order=` with no copy."""
    if order == "K" or isinstance(x, Ragged):
        return True
    flags = views.strided_dummy(*views.numpy_layout(x)).flags
    return {"C": flags.c_contiguous, "F": flags.f_contiguous, "A": flags.forc}[order]


@functools.lru_cache(1024)
def _lens(shape: Shape, axes: Shape) -> views.MemoryOrder | None:
    long = [axis for axis in axes if shape[axis] > 1]
    return None if 0 in shape or long == sorted(long) else views.MemoryOrder(views.dense_strides(shape, axes))


def with_axis_order(x: Array, axes: Shape) -> Array:
    """A new handle on the value of `x`, whose `axes` go from the slowest to the fastest."""
    value = x._value
    lens = _lens(value.shape, axes)
    return Array(value) if lens is None else Permuted(Array(value), lens)


def with_buffer_strides(x: Array) -> Array:
    """`x`, whose value is another library's buffer, with the strides of that buffer."""
    buffer = x._value
    if type(buffer) is not np.ndarray or buffer.flags.c_contiguous:
        return x
    return (Permuted if buffer.ndim > 1 else View)(x, views.MemoryOrder(_strides(buffer)))


def with_order(result: Array, order: str | None, model: Any = None) -> Array:
    """A new `result`, in the memory order that NumPy's `order=` asks for. "A" and "K" follow `model`."""
    rank = result.ndim
    if rank < 2 or isinstance(result, Ragged):
        return result
    if order == "F" or (order == "A" and is_fortran(model)):
        return with_axis_order(result, tuple(reversed(range(rank))))
    if order == "K" and type(model) in (Permuted, np.ndarray) and model.ndim == rank:
        return with_axis_order(result, _slowest_first(_miniaturize(model).strides))
    return Array(result._value) if type(result) is Permuted else result


@functools.lru_cache(1024)
def _ufunc_lens(shape: Shape, *layouts: tuple[Shape, Shape | None]) -> views.MemoryOrder | None:
    axes = _ufunc_order(*layouts)
    extra = len(shape) - len(axes)
    return _lens(shape, (*range(extra), *(extra + axis for axis in axes)))


def with_ufunc_order(result: Array, *operands: Any) -> Array:
    """`result`, laid out as that of a ufunc of these operands."""
    value = result._value
    is_plain = len(value.shape) < 2 or PERMUTABLE.isdisjoint(map(type, operands))
    if is_plain or (lens := _ufunc_lens(value.shape, *_layouts(operands))) is None:
        return Array(value) if type(result) is Permuted else result
    result = Permuted(Array(value), lens)
    result._layout = value.shape, lens.strides
    return result


def axis_orders(leaves: Iterable[Any]) -> dict[int, Shape]:
    """The `iteration_order` of each of the leaves that is not in C order, by position."""
    found = {i: iteration_order(x) for i, x in enumerate(leaves) if type(x) in PERMUTABLE and is_permuted(x)}
    return {i: axes for i, axes in found.items() if list(axes) != sorted(axes)} if found else found


def _arrays(args: Iterable[Any]) -> list[Any]:
    """The arrays among the arguments, and those in their lists. A list of numbers is not searched."""
    found = []
    for x in args:
        if isinstance(x, (Array, np.ndarray)):
            found.append(x)
        elif type(x) in (list, tuple) and x and not isinstance(x[0], (int, float)):
            found += _arrays(x)
    return found


def _root(x: Any) -> Any:
    return x._root if isinstance(x, View) else x


def with_numpy_order(result: Any, function: Function, *args: Any, **options: Any) -> Any:
    """`result`, laid out as that of NumPy's `function(*args, **options)`, unless it aliases an argument."""
    parts = result if isinstance(result, (tuple, list)) else (result,)
    if not any(isinstance(part, Array) and part.ndim > 1 for part in parts):
        return result
    kept = tuple(item for item in options.items() if item[0] not in _IGNORED)
    operands = _arrays((*args, *(value for _, value in kept)))
    if any(isinstance(x, Ragged) or _root(x) is _root(parts[0]) for x in operands):
        return result
    try:
        answers = _ask_numpy(function, _miniaturize(args), _miniaturize(kept))
    except TypeError:  # an argument that cannot be hashed
        answers = []
    done = []
    for i, part in enumerate(parts):
        shape, axes = answers[min(i, len(answers) - 1)] if answers else ((), ())
        if len(shape) == part.ndim and all(m >= min(n, 2) for m, n in zip(shape, part.shape, strict=True)):
            done.append(with_axis_order(part, axes) if shape else part)
        else:
            # The miniatures gave no answer. Most functions then follow their first operand.
            done.append(with_order(part, "K", next(iter(operands), None)))
    return getattr(type(result), "_make", type(result))(done) if parts is result else done[0]


def _with_numpy_layout(ours: Function, theirs: Function) -> Function:
    @functools.wraps(ours)
    def function(*args: Any, **options: Any) -> Any:
        result = ours(*args, **options)
        if type(result) is Array and len(result._value.shape) < 2:
            return result
        if any(map(is_permuted, (result, *args, *options.values()))):
            return with_numpy_order(result, theirs, *args, **options)
        return result

    return function


def follow_numpy_order(namespace: dict[str, Any], home: ModuleType, names: Iterable[str]) -> None:
    """Wraps each of `names` so that its results have the memory order of NumPy's function in `home`."""
    for name in names:
        ours = namespace[name]
        function = _with_numpy_layout(ours, getattr(home, name))
        # In its own module too, where pickle looks for it.
        for scope in (namespace, inspect.unwrap(ours).__globals__):
            scope.update({alias: function for alias, value in scope.items() if value is ours})
