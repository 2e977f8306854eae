"""The methods of NumPy's ufuncs, for our binary functions: reduce, reduceat, accumulate, outer and at."""

from __future__ import annotations

from typing import Any

import numpy as np

from fandhe.core import devices, dtypes, placement
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import AxisError, ShapeError, UnsupportedError
from fandhe.core.spec import describe
from fandhe.core.trace import concrete
from fandhe.numpy.arithmetic import elementwise_extras, reductions
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arrays import creation, manipulation
from fandhe.numpy.dispatch.signatures import namespace, unsupported_option
from fandhe.numpy.indexing.assignment import At, assign, reduction_operand, store
from fandhe.numpy.indexing.selection import as_indices
from fandhe.numpy.memory_order import is_permuted, with_numpy_order, with_order, with_ufunc_order
from fandhe.numpy.numerics import cumulative_reductions
from fandhe.numpy.operands import Axes, as_array, normalize_axes, normalize_axis, total_dtype
from fandhe.numpy.rearranging import joining
from fandhe.numpy.subscripts import assigned_value, broadcast_for_assignment, may_repeat, setitem
from fandhe.numpy.ufuncs import Binary

_REDUCTIONS: dict[Any, Any] = {
    ew.add: reductions.sum,
    ew.multiply: reductions.prod,
    ew.maximum: reductions.max,
    ew.minimum: reductions.min,
}
_CUMULATIVE = {ew.add: cumulative_reductions.cumsum, ew.multiply: cumulative_reductions.cumprod}
_UPDATES = {ew.add: At.add, ew.multiply: At.multiply, ew.maximum: At.max, ew.minimum: At.min}
_LOGICAL = (ew.logical_and, ew.logical_or, ew.logical_xor)
# The order of their operands does not matter, so they fold in a logarithmic number of steps.
_REORDERABLE = (
    *_REDUCTIONS,
    *_LOGICAL,
    *(ew.bitwise_and, ew.bitwise_or, ew.bitwise_xor, ew.hypot, ew.logaddexp),
    *(elementwise_extras.fmax, elementwise_extras.fmin, elementwise_extras.logaddexp2),
)


class UfuncMethods:
    """The methods of `ufunc`, computed with our `function`."""

    def __init__(self, ufunc: np.ufunc, function: Binary) -> None:
        self._ufunc, self._function, self._name = ufunc, function, ufunc.__name__

    def _operand(self, operation: str, x: ArrayLike, dtype: Any) -> Array:
        """`x` in the dtype that the fold runs in."""
        array = as_array(operation, x)
        if dtype is None:
            blank = np.zeros((), array.dtype)
            dtype = self._function(blank, blank).dtype
        return creation.astype(array, dtype)

    def reduce(
        self,
        array: ArrayLike,
        axis: Axes = 0,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: ArrayLike = None,
        where: ArrayLike = True,
    ) -> Any:
        """The function reduced along `axis`."""
        name = f"{self._name}.reduce"
        if out is not None:
            array = reduction_operand(name, array, out, dtype)
        if self._function in (ew.add, ew.multiply):
            reduce = _REDUCTIONS[self._function]
            result = reduce(array, axis, dtype, keepdims=keepdims, initial=initial, where=where)
        elif self._function in _REDUCTIONS:
            rows = self._operand(name, array, dtype)
            result = _REDUCTIONS[self._function](rows, axis, keepdims=keepdims, initial=initial, where=where)
        else:
            rows = self._operand(name, array, dtype)
            axes = normalize_axes(name, axis, rows.ndim)
            result = self._fold(name, rows, axes, initial, where)
            result = manipulation.expand_dims(result, axes) if keepdims else result
        if out is None and is_permuted(array):
            return with_numpy_order(result, np.add.reduce, array, axis, keepdims=keepdims)
        return result if out is None else store(name, out, result, unsafe=True)

    def _fold(
        self, name: str, x: Array, axes: tuple[int, ...], initial: ArrayLike, where: ArrayLike
    ) -> Array:
        function, identity = self._function, self._ufunc.identity
        if len(axes) > 1 and function not in _REORDERABLE:
            raise AxisError(f"{name}: the result depends on the order, so give one axis, not {axes}.")
        neutral = None if identity is None else creation.astype(identity, x.dtype)
        if where is not True:
            if neutral is None:
                raise unsupported_option(name, "where", where)
            x = ew.where(manipulation.broadcast_to(where, x.shape), x, neutral)
        x = manipulation.moveaxis(x, axes, range(len(axes)))
        rest = x.shape[len(axes) :]
        rows = manipulation.reshape(x, (int(np.prod(x.shape[: len(axes)])), *rest))
        if (start := neutral if initial is None else initial) is not None:
            rows = joining.concat([creation.full((1, *rest), start, x.dtype), rows])
        if not len(rows):
            raise ShapeError(f"{name}: {describe(x)} has no elements to reduce. Give initial=.")
        if function is ew.logaddexp:
            found: Array = namespace().special.logsumexp(rows, axis=0)
            return found
        if function not in _REORDERABLE:
            return creation.copy(self.accumulate(rows, dtype=x.dtype)[-1])
        while (half := len(rows) // 2) > 0:
            rows = joining.concat([function(rows[:half], rows[half : 2 * half]), rows[2 * half :]])
        return Array(creation.copy(rows[0])._value)

    def accumulate(self, array: ArrayLike, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
        """The partial results of `reduce` along `axis`."""
        name, function = f"{self._name}.accumulate", self._function
        axis = normalize_axis(name, axis, as_array(name, array).ndim)
        if out is not None:
            array = reduction_operand(name, array, out, dtype)
        if function in _CUMULATIVE:
            result = _CUMULATIVE[function](array, axis, dtype)
        else:
            rows = manipulation.moveaxis(self._operand(name, array, dtype), axis, 0)
            if function in _REORDERABLE:
                for step in range(max(len(rows) - 1, 0).bit_length()):
                    rows[1 << step :] = function(rows[: -(1 << step)], rows[1 << step :])
            else:
                for i in range(1, len(rows)):
                    rows[i] = function(rows[i - 1], rows[i])
            result = creation.copy(manipulation.moveaxis(rows, 0, axis))
        return with_ufunc_order(result, array) if out is None else store(name, out, result, unsafe=True)

    def reduceat(
        self, array: ArrayLike, indices: ArrayLike, axis: int = 0, dtype: Any = None, out: Any = None
    ) -> Any:
        """`reduce` of the slice from each of `indices` to the next. An empty one gives its first element."""
        name = f"{self._name}.reduceat"
        if out is not None:
            array = reduction_operand(name, array, out, dtype)
        if self._function in _CUMULATIVE:
            dtype = total_dtype(name, as_array(name, array)._value, dtype)
        rows = manipulation.moveaxis(self._operand(name, array, dtype), axis, 0)
        starts = concrete(as_indices(name, indices)._value, f"{name}'s indices").astype(np.int64)
        if starts.ndim != 1:
            raise ShapeError(f"{name}: the indices {describe(starts)} must be a vector.")
        if ((starts < 0) | (starts >= len(rows))).any():
            raise IndexError(f"{name}: an index is out of bounds for an axis of size {len(rows)}.")
        # Each result starts as the first element of its slice, and `at` brings in the others.
        counts = np.maximum(np.diff(starts, append=len(rows)) - 1, 0)
        slots = np.repeat(np.arange(starts.size), counts)
        others = np.arange(slots.size) + (starts + 1 - np.cumsum(counts) + counts)[slots]
        result = rows[starts]
        if slots.size:
            self.at(result, slots, rows[others])
        result = with_order(manipulation.moveaxis(result, 0, axis), "K", array)
        return result if out is None else store(name, out, result, unsafe=True)

    def outer(self, x1: ArrayLike, x2: ArrayLike, /) -> Array:
        """The function of every pair of an element of `x1` and one of `x2`."""
        first, second = (as_array(f"{self._name}.outer", x) for x in (x1, x2))
        return self._function(first[(..., *[None] * second.ndim)], second)

    def at(self, a: Any, indices: Any, b: ArrayLike, /) -> None:
        """Applies the function to `a[indices]` and `b` in place. A repeated position counts each time.

        Each step is computed in the common dtype, in which `b` is not weak, and then cast to that of `a`.
        """
        name, function = f"{self._name}.at", self._function
        target, operand = as_array(name, a), as_array(name, b)
        dtype = function(np.zeros(0, target.dtype), np.zeros(0, operand.dtype)).dtype
        if dtype != target.dtype and (operand.dtype.kind == "c" or devices.is_traced(operand._value)):
            assigned_value(name, operand, target.dtype)  # refuses to drop an imaginary part or a derivative
        scatters = function in _UPDATES or function is ew.subtract
        wraps = function not in (ew.maximum, ew.minimum) and {dtype.kind, target.dtype.kind} <= {*"iu"}
        if scatters and (dtype == target.dtype or wraps):
            self._scatter(name, a, indices, operand)
        elif not may_repeat(indices):
            assign(name, a, indices, creation.astype(function(target[indices], operand), target.dtype))
        elif scatters and dtypes.is_inexact(target.dtype) and _is_traced((target, indices, operand)):
            # This differs from NumPy's result by rounding alone.
            self._scatter(name, a, indices, operand)
        else:
            self._at_sequentially(name, a, indices, operand)

    def _scatter(self, name: str, a: Any, indices: Any, b: Array) -> None:
        function, target = self._function, as_array(name, a)
        b = creation.astype(b, target.dtype, copy=False)
        if function is ew.subtract:
            function, b = ew.add, ew.negative(b)
        if function is ew.add and isinstance(a, Array):
            setitem(a, indices, b, add=True)
        else:
            store(name, a, _UPDATES[function](At(target, indices), b))

    def _at_sequentially(self, name: str, a: Any, indices: Any, b: Array) -> None:
        """`at` where the order matters. Each round updates a position at most once."""
        target = as_array(name, a)
        grids = np.indices(target.shape, sparse=True)
        chosen = [manipulation.broadcast_to(grid, target.shape)[indices] for grid in grids]
        if _is_traced(chosen):
            raise UnsupportedError(
                f"{name}: with {describe(target)} and {describe(b)} the order of repeated positions matters, "
                "so the indices cannot be traced. Use add, multiply, maximum or minimum, in one dtype."
            )
        places = np.ravel_multi_index(tuple(map(np.asarray, chosen)), target.shape).ravel()
        operands = Array(broadcast_for_assignment(b._value, chosen[0].shape)).ravel()
        distinct, slots, counts = np.unique(places, return_inverse=True, return_counts=True)
        index = np.unravel_index(distinct, target.shape)
        part = target[index]
        if not _is_traced((part, operands)):
            buffer = np.array(part)
            with np.errstate(all="ignore"):
                self._ufunc.at(buffer, slots, *[np.asarray(operands)][: self._ufunc.nin - 1])
            return assign(name, a, index, buffer)
        order, starts = np.argsort(slots, kind="stable"), np.cumsum(counts) - counts
        for turn in range(counts.max(initial=0)):
            (due,) = np.nonzero(counts > turn)
            updated = self._function(part[due], operands[order[starts[due] + turn]])
            part[due] = creation.astype(updated, part.dtype)
        return assign(name, a, index, part)


def _is_traced(tree: Any) -> bool:
    return any(map(devices.is_traced, placement.values_in(tree)))
