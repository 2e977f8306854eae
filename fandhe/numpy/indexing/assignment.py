"""Ways to change elements other than `x[index] = v`: `x.at`, `x.flat`, `out=` and NumPy's functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from fandhe.control.for_loop import for_values
from fandhe.core import devices, dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.devices import is_traced
from fandhe.core.dtypes import DType
from fandhe.core.errors import DeviceError, DTypeError, ShapeError, TracerConversionError
from fandhe.core.spec import Value, describe
from fandhe.core.trace import Tracer
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arrays import creation, manipulation
from fandhe.numpy.arrays.datatypes import can_cast, check_casting
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.index_items import is_array, normalize_index
from fandhe.numpy.indexing import index_arrays, index_modes, selection
from fandhe.numpy.indexing.index_modes import Bounded, bounded
from fandhe.numpy.operands import (
    as_array,
    as_operand,
    common_dtype,
    inexact_dtype,
    is_weak,
    normalize_axis,
    owned,
)
from fandhe.numpy.ragged.elementwise import RAGGED
from fandhe.numpy.regions import is_recorded_view
from fandhe.numpy.subscripts import assigned_value, broadcast_for_assignment, getitem, may_repeat, updated
from fandhe.numpy.ufuncs import Binary
from fandhe.primitives.elementwise import convert
from fandhe.primitives.elementwise import where as select
from fandhe.primitives.indexing import check_index

__all__ = ["copyto", "fill_diagonal", "put", "put_along_axis", "putmask"]


def _check_kind(operation: str, result: Array, target: Any) -> None:
    if result.dtype != target.dtype and not can_cast(result.dtype, dtypes.native(target.dtype), "same_kind"):
        raise DTypeError(
            f"{operation}: the result {describe(result)} cannot be stored in {describe(target)}. "
            "Convert the array first, or assign the result to a name, as in x = x + y."
        )


def reduction_operand(operation: str, x: ArrayLike, out: Any, dtype: Any) -> Array:
    """The operand of a reduction into `out`, in the dtype that NumPy would compute it in."""
    array, target = as_array(operation, x), as_array(operation, out)
    if devices.is_traced(array._value) and target.dtype.kind in "iu":
        assigned_value(operation, array, target.dtype)  # refuses to drop a derivative
    return creation.astype(array, common_dtype(array, target), copy=False) if dtype is None else array


def with_out(function: Callable[..., Array]) -> Callable[..., Any]:
    """`function`, with an `out=` to store its result in."""

    @functools.wraps(function)
    def storing(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return result if out is None else store(function.__name__, out, result)

    return storing


def store(operation: str, target: Any, result: Array, *, unsafe: bool = False) -> Any:
    """Writes `result` over `target`, an `Array` or a NumPy array, under NumPy's rules for `out=`."""
    if not isinstance(target, (Array, np.ndarray)):
        raise DTypeError(f"{operation}: can write only to an array, not to {type(target).__name__}.")
    is_ragged = type(result) in RAGGED or type(target) in RAGGED
    if result.ndim > target.ndim if is_ragged else result.shape != target.shape:
        raise ShapeError(
            f"{operation}: the result {describe(result)} does not fit {describe(target)} in place. "
            "Assign it to a name instead, as in x = x + y."
        )
    if unsafe:
        result = creation.astype(result, target.dtype, copy=False)
    _check_kind(operation, result, target)
    if is_ragged and isinstance(target, Array):
        target[...] = result
    elif isinstance(target, Array):
        value = owned(convert(result._value, target.dtype))._value
        if is_recorded_view(target):
            target[...] = Array(value)
        else:
            target._edit(lambda _: value)
    elif type(result._value) is devices.DeviceValue:
        raise DeviceError(
            f"{operation}: a NumPy array cannot be updated in place with a value on {result.device}. "
            "Write total = total + x, or total += np.asarray(x)."
        )
    elif isinstance(result._value, Tracer):
        raise TracerConversionError(
            f"{operation}: a NumPy array cannot be updated in place with a traced value. "
            "Wrap the function in fd.adapt, write total = total + x, or make the array with np.zeros_like(x)."
        )
    else:
        target[...] = result._value
    return target


def written(operation: str, x: Any, inplace: bool) -> Any:
    """The array that a function with JAX's option `inplace` writes to: `x`, or else a copy to return."""
    return x if inplace else creation.copy(as_array(operation, x))


def assign(operation: str, target: Any, index: Any, values: ArrayLike) -> None:
    """`target[index] = values`, for an `Array` or a NumPy array."""
    if isinstance(target, Array):
        target[index] = values
    else:
        store(operation, target, At(as_array(operation, target), index).set(values))


class _Options(TypedDict, total=False):
    mode: str | None
    wrap_negative_indices: bool
    indices_are_sorted: bool
    unique_indices: bool


class At:
    """`x.at[index]`: updates that return a new array and leave `x` as it is.

    An integer out of range raises `IndexError`. With `mode="clip"` it moves to the nearest end, and with
    "drop" or "fill" an update skips it and `get` gives `fill_value`. A negative one first counts from the
    end, unless `wrap_negative_indices` is False. `indices_are_sorted` and `unique_indices` change nothing.

    >>> import fandhe.numpy as xp
    >>> xp.ones(3).at[[0, 0, 2]].multiply([2.0, 3.0, 4.0])
    Array([6., 1., 4.], dtype=float64)
    """

    def __init__(self, x: Array, index: Any = ...) -> None:
        self._x, self._index = x, index

    def __getitem__(self, index: Any) -> At:
        return At(self._x, index)

    def __iter__(self) -> Iterator[Any]:
        raise DTypeError("x.at is not a sequence. Write x.at[index].set(values).")

    def _bounded(
        self,
        mode: str | None = None,
        wrap_negative_indices: bool = True,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
    ) -> Bounded:
        return bounded("x.at", self._x, self._index, mode, wrap_negative_indices)

    def get(self, *, fill_value: ArrayLike = None, **options: Unpack[_Options]) -> Array:
        """A copy of `x[index]`. `fill_value` defaults to NaN, True, or the integer farthest from 0."""
        return index_modes.read("x.at", self._x, self._bounded(**options), fill_value)

    def set(self, values: ArrayLike, **options: Unpack[_Options]) -> Array:
        """`x` with `values` at the index. For a repeated position, the last value is kept."""
        return index_modes.write(self._x, self._bounded(**options), values)

    def add(self, values: ArrayLike, **options: Unpack[_Options]) -> Array:
        """`x` with `values` added at the index. Repeated positions accumulate."""
        at = self._bounded(**options)
        return updated(self._x, at.index, index_modes.with_neutral(self._x, at, values, -0.0), add=True)

    def subtract(self, values: ArrayLike, **options: Unpack[_Options]) -> Array:
        """`x` with `values` subtracted at the index. Repeated positions accumulate."""
        return self.add(ew.negative(Array(assigned_value("assignment", values, self._x.dtype))), **options)

    def multiply(self, values: ArrayLike, **options: Unpack[_Options]) -> Array:
        """`x` multiplied by `values` at the index. Repeated positions accumulate."""
        return self._reduced(ew.multiply, "prod", values, options)

    mul = multiply

    def divide(self, values: ArrayLike, **options: Unpack[_Options]) -> Array:
        """`x` divided by `values` at the index. Repeated positions accumulate, and integers become floats."""
        return self._by_product(ew.divide, inexact_dtype(self._x.dtype), values, options)

    def power(self, values: ArrayLike, **options: Unpack[_Options]) -> Array:
        """`x` raised to the power `values` at the index. Repeated positions accumulate."""
        return self._by_product(ew.pow, self._x.dtype, values, options)

    def min(self, values: ArrayLike, **options: Unpack[_Options]) -> Array:
        """`x` with each indexed element replaced by the minimum of itself and its `values`."""
        return self._reduced(ew.minimum, "min", values, options)

    def max(self, values: ArrayLike, **options: Unpack[_Options]) -> Array:
        """`x` with each indexed element replaced by the maximum of itself and its `values`."""
        return self._reduced(ew.maximum, "max", values, options)

    def apply(self, func: Callable[[Array], Array], **options: Unpack[_Options]) -> Array:
        """`x` with the elementwise `func` applied at the index, once for each time that it names a place."""
        x, at = self._x, self._bounded(**options)
        part = getitem(x, at.index)._value
        if not may_repeat(at.index) or not part.size:
            return index_modes.write(x, at, func(owned(part)))
        counts = At(creation.zeros(x.shape, int), self._index).add(1, **options)[at.index]

        def step(k: Value, parts: Sequence[Value]) -> list[Value]:
            new = assigned_value("x.at", func(owned(parts[0])), x.dtype)
            return [select(k < counts._value, new, parts[0])]

        if is_traced((most := counts.max())._value):
            return updated(x, at.index, Array(for_values(step, most._value, [part])[0]))
        for k in range(int(most)):
            (part,) = step(k, [part])
        return updated(x, at.index, Array(part))

    def _by_product(self, combine: Binary, dtype: DType, values: ArrayLike, options: _Options) -> Array:
        """`combine` of each indexed element and the product of its `values`."""
        x, at = creation.astype(self._x, dtype, copy=False), self._bounded(**options)
        values = Array(assigned_value("assignment", index_modes.with_neutral(x, at, values, 1), dtype))
        if any(map(is_array, normalize_index(at.index))):
            return combine(x, At(creation.ones_like(x), at.index).multiply(values))
        return updated(x, at.index, combine(getitem(x, at.index), values))

    def _reduced(self, combine: Binary, reduce: str, values: ArrayLike, options: _Options) -> Array:
        x, at = self._x, self._bounded(**options)
        values = index_modes.with_neutral(x, at, values, index_modes.identity_element(reduce, x.dtype))
        return At(x, at.index)._combined(combine, reduce, values)

    def _combined(self, combine: Binary, reduce: str, values: ArrayLike) -> Array:
        x, index = self._x, self._index
        if not any(map(is_array, normalize_index(index))):
            old = getitem(x, index)
            return updated(x, index, combine(old, Array(assigned_value("assignment", values, x.dtype))))
        if not may_repeat(index):
            hit = At(creation.zeros(x.shape, bool), index).set(True)
            return ew.where(hit, combine(x, At(creation.ones_like(x), index).set(values)), x)
        from fandhe.numpy.indexing.scatter import scatter  # loads on first use

        places = creation.arange(x.size).reshape(x.shape)[index]
        new = Array(broadcast_for_assignment(assigned_value("assignment", values, x.dtype), places.shape))
        if 0 < places.size**2 < x.size and any(is_traced(each._value) for each in (x, places, new)):
            # Only the named elements are combined. Repeats of a position meet at its first mention.
            flat = places.ravel()
            slots = (flat[:, None] == flat).argmax(1)
            part = scatter(getitem(x, index).ravel(), slots, new.ravel(), reduce=reduce)[slots]
            return updated(x, index, part.reshape(places.shape))
        return manipulation.reshape(scatter(x.ravel(), places.ravel(), new.ravel(), reduce=reduce), x.shape)


class Flat:
    """`x.flat`: the elements of `x` along one axis, to read or to assign."""

    def __init__(self, x: Array) -> None:
        self._x = x

    def __len__(self) -> int:
        return self._x.size

    def __iter__(self) -> Iterator[Array]:
        return (self._x[place] for place in np.ndindex(self._x.shape))

    def _place(self, index: Any) -> tuple[Any, ...]:
        if not -len(self) <= index < len(self):
            raise IndexError(f"index {index} is out of bounds for size {len(self)}")
        return np.unravel_index(index % len(self), self._x.shape)

    def __getitem__(self, index: Any) -> Array:
        if isinstance(index, (int, np.integer)):
            return self._x[self._place(index)]
        return creation.copy(manipulation.ravel(self._x)[index])

    def __setitem__(self, index: Any, values: ArrayLike) -> None:
        if isinstance(index, (int, np.integer)):
            self._x[self._place(index)] = values
        else:
            put(self._x, creation.arange(len(self))[index], values)


def _repeat_to_length(operation: str, values: ArrayLike, target: Array, count: int) -> Array:
    """`values`, flattened and repeated or cut to `count` elements."""
    flat = manipulation.ravel(Array(assigned_value(operation, values, target.dtype)))
    if count and not flat.size:
        raise ShapeError(f"{operation}: there are no values for {count} places.")
    return flat if flat.size == count else flat[np.arange(count) % max(flat.size, 1)]


def put(a: Any, ind: ArrayLike, v: ArrayLike, mode: str = "raise", *, inplace: bool = True) -> Any:
    """Sets the elements at the positions `ind` of the flattened `a`, repeating `v` as often as needed.

    A position out of range is an error, unless `mode` is "wrap" or "clip". With `inplace=False`, as in JAX,
    it returns a changed copy.

    >>> import fandhe.numpy as xp
    >>> x = xp.zeros(3)
    >>> put(x, [0, -1], [5, 6])
    >>> x
    Array([5., 0., 6.], dtype=float64)
    """
    target, positions = as_array("put", a), manipulation.ravel(selection.as_indices("put", ind))
    positions = selection.apply_index_mode("put", positions, target.size, mode)
    flat = Array(check_index(convert(positions._value, dtypes.INT64), target.size, 0))
    index = index_arrays.unravel_index(flat, target.shape)
    assign("put", a := written("put", a, inplace), index, _repeat_to_length("put", v, target, flat.size))
    return None if inplace else a


@names_its_errors
def putmask(a: Any, /, mask: ArrayLike, values: ArrayLike) -> None:
    """Sets `a` to `values`, repeated up to its size, where `mask` holds.

    >>> import fandhe.numpy as xp
    >>> x = xp.zeros(3)
    >>> putmask(x, [True, False, True], [5, 6, 7])
    >>> x
    Array([5., 0., 7.], dtype=float64)
    """
    target = as_array("putmask", a)
    new = manipulation.reshape(_repeat_to_length("putmask", values, target, target.size), target.shape)
    store("putmask", a, ew.where(manipulation.reshape(mask, target.shape), new, target))


def put_along_axis(
    arr: Any, indices: ArrayLike, values: ArrayLike, axis: int, *, inplace: bool = True
) -> Any:
    """Sets the elements of `arr` that `take_along_axis` would take. See `put` for `inplace`.

    >>> import fandhe.numpy as xp
    >>> x = xp.zeros((1, 3))
    >>> put_along_axis(x, [[2]], 7, axis=1)
    >>> x
    Array([[0., 0., 7.]], dtype=float64)
    """
    target = as_array("put_along_axis", arr := written("put_along_axis", arr, inplace))
    axis = normalize_axis("put_along_axis", axis, target.ndim)
    assign("put_along_axis", arr, selection.along_axis_index("put_along_axis", target, indices, axis), values)
    return None if inplace else arr


def fill_diagonal(a: Any, val: ArrayLike, wrap: bool = False, *, inplace: bool = True) -> Any:
    """Sets the main diagonal of `a`, repeating `val` as often as needed.

    With `wrap`, the diagonal of a tall matrix starts again after a gap of one row. See `put` for `inplace`.

    >>> import fandhe.numpy as xp
    >>> x = xp.zeros((2, 2))
    >>> fill_diagonal(x, [1, 2])
    >>> x
    Array([[1., 0.],
           [0., 2.]], dtype=float64)
    """
    target = as_array("fill_diagonal", a := written("fill_diagonal", a, inplace))
    if target.ndim < 2 or (target.ndim > 2 and len(set(target.shape)) > 1):
        raise ShapeError(f"fill_diagonal: {describe(target)} must be a matrix, or have axes of one size.")
    index = (np.arange(min(target.shape)),) * target.ndim
    if wrap and target.ndim == 2:
        index = np.unravel_index(np.arange(0, target.size, target.shape[1] + 1), target.shape)
    assign("fill_diagonal", a, index, _repeat_to_length("fill_diagonal", val, target, len(index[0])))
    return None if inplace else a


@names_its_errors
def copyto(dst: Any, src: ArrayLike, casting: str = "same_kind", where: ArrayLike = True) -> None:
    """Sets `dst` to `src` where `where` holds.

    >>> import fandhe.numpy as xp
    >>> x = xp.zeros(3)
    >>> copyto(x, 7, where=[True, False, True])
    >>> x
    Array([7., 0., 7.], dtype=float64)
    """
    target, source = as_array("copyto", dst), as_operand("copyto", src)
    if is_weak(source):
        source = Array(assigned_value("copyto", source, common_dtype(target, source)))
    if casting == "same_kind":
        _check_kind("copyto", source, target)
    else:
        check_casting("copyto", source, target.dtype, casting)
    new = Array(broadcast_for_assignment(convert(source._value, target.dtype), target.shape))
    store("copyto", dst, new if where is True else ew.where(where, new, target))
