"""Functions that go along an axis of a ragged array: joins, running sums, sorts, quantiles and softmax."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fandhe.control.for_loop import for_values
from fandhe.control.switch import switch_values
from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import DType
from fandhe.core.errors import ShapeError
from fandhe.core.spec import Value
from fandhe.core.trace import open_traces
from fandhe.interpreters.affine import same
from fandhe.interpreters.flags import Values
from fandhe.numpy import operands
from fandhe.numpy.operands import Axes, as_array, normalize_axes, normalize_axis
from fandhe.numpy.ragged import formulas
from fandhe.numpy.ragged.arrays import deferred, formula_of, from_table, viewed
from fandhe.numpy.ragged.elementwise import RAGGED, any_ragged
from fandhe.numpy.ragged.formulas import Formula, filling
from fandhe.numpy.ragged.masks import Masked, positional
from fandhe.numpy.regions import NEW_AXIS, Place, larger, plus, sized, smaller
from fandhe.primitives import concatenation
from fandhe.primitives.elementwise import convert
from fandhe.primitives.indexing import update_p

# The lengths that a sort in a loop is compiled for, as well as the greatest that it can have.
_BOUNDS = (32, 256, 2048, 16384, 131072, 1048576)


def flattened(x: Array) -> Array:
    """The elements along one axis. The result is not for writing to, as it may or may not be a view."""
    if x.ndim == 1 or not any_ragged(x):
        flat: Array = x.reshape(-1)
        return flat
    axes = formula_of("flatten", positional(x)).axes
    count, bound = math.prod(axis.size for axis in axes), math.prod(axis.bound for axis in axes)
    rest, index = (
        deferred(formulas.counting(sized(None, 1, smaller(larger(count, 0), bound), bound))),
        list[Array](),
    )
    for size in x.shape[:0:-1]:
        index.insert(0, rest % (size + (size == 0)))
        rest = rest // (size + (size == 0))
    return x[(rest, *index)]


def along(operation: str, a: ArrayLike, axis: int | None) -> tuple[Array, int]:
    """An array that is no selection, and a non-negative axis. None means that of the flattened array."""
    x = as_array(operation, a)
    if axis is None:
        return positional(flattened(x)), 0
    return positional(x), normalize_axis(operation, axis, x.ndim)


def _joined_selections(arrays: Sequence[ArrayLike], axis: int, dtype: DType) -> Array | None:
    """Selections by one mask, joined along another axis, are still a selection by that mask."""
    first: Any = arrays[0]
    if not all(isinstance(x, Masked) and x.ndim == first.ndim and first._fits(x) for x in arrays):
        return None
    if (axis := normalize_axis("concat", axis, first.ndim)) == first._axis:
        return None
    parts = [x.astype(dtype, copy=False)._data._value for x in arrays]
    return Masked(Array(concatenation.concat(parts, axis)), first._mask, first._axis)


def is_stack(items: Any) -> bool:
    """Whether nested lists have only ragged arrays, and none whose length is a window's."""
    if type(items) not in (list, tuple) or not items:
        return False
    return all(x._full_shape() is None if type(x) in RAGGED else is_stack(x) for x in items)


def stacked(items: Any) -> Array:
    """The array of nested lists for which `is_stack` holds."""
    rows = [(x if type(x) in RAGGED else stacked(x))[None] for x in items]
    return concat(rows, 0, dtypes.promote(*(row.dtype for row in rows)))


def concat(arrays: Sequence[ArrayLike], axis: int | None, dtype: DType) -> Array:
    if axis is not None and (joined := _joined_selections(arrays, axis, dtype)) is not None:
        return joined
    pairs = [along("concat", x, axis) for x in arrays]
    parts, axis = [formula_of("concat", x.astype(dtype, copy=False)) for x, _ in pairs], pairs[0][1]
    if len({len(part.axes) for part in parts}) > 1:
        raise ShapeError("concat: the arrays must have the same number of axes.")
    axes = []
    for i, sides in enumerate(zip(*(part.axes for part in parts), strict=True)):
        if i == axis:
            size = functools.reduce(plus, (side.size for side in sides))
            axes.append(sized(None, 1, size, sum(side.bound for side in sides)))
            continue
        axes.append(min(sides, key=lambda side: side.is_ragged))
        for side in sides:
            if not same(side.size, axes[i].size):
                formulas.check_lengths("concat", side.size == axes[i].size)
    table = formulas.room(axes, dtype)
    whole, start = filling(axes), 0
    for part in parts:
        starts = tuple(start if i == axis else 0 for i in range(len(axes)))
        table = formulas.assigned(table, whole.then(filling(part.axes)._replace(starts=starts)), part, False)
        start = plus(start, part.axes[axis].size)
    return from_table(table, tuple(axes))


def accumulated(operation: str, a: ArrayLike, axis: int | None, dtype: Any, multiplies: bool) -> Array:
    """`cumsum` or `cumprod`."""
    x, axis = along(operation, a, axis)
    dtype = operands.total_dtype(operation, np.zeros(0, x.dtype), dtype)
    wide = operands.working_dtype(dtype) if multiplies else dtypes.accumulator(dtype)
    terms = formula_of(operation, x.astype(dtype, copy=False).astype(wide, copy=False))

    def step(k: Value, state: Values) -> Values:
        table = Array(state[0])
        rows = viewed(Place(table, filling(terms.axes))).swapaxes(0, axis)
        last, new = rows[Array(k)], rows[Array(k + 1)]
        rows[Array(k + 1)] = last * new if multiplies else last + new
        return [table._value]

    table, side = formulas.table_of(terms), terms.axes[axis]
    if side.bound > 1:
        (table,) = for_values(step, larger(side.size - 1, 0), [table])
    totals: Array = from_table(table, terms.axes).astype(dtype, copy=False)
    return totals


def _within_bounds(formula: Formula, function: Callable[[Formula], Value]) -> Value:
    """`function(formula)`, which costs what the bound does. In a loop, a branch picks one near the length."""
    ragged = [i for i, axis in enumerate(formula.axes) if formulas.is_traced_axis(axis)]
    if len(ragged) != 1 or not any(trace.records_loop for trace in open_traces()):
        return function(formula)
    side = formula.axes[ragged[0]]
    bounds = [*(n for n in _BOUNDS if 4 * n <= side.bound), side.bound]

    def branch(bound: int) -> list[Value]:
        axes = [axis._replace(bound=bound) if axis is side else axis for axis in formula.axes]
        return [function(formula.then(filling(axes)))]

    index = sum((convert(side.size > n, dtypes.INT64) for n in bounds[:-1]), np.int64(0))
    return switch_values(index, [functools.partial(branch, n) for n in bounds], ())[0]


def sorted_along(sort: Callable[..., Array], a: ArrayLike, axis: int | None, descending: bool) -> Array:
    """A stable `sort` or `argsort` of a whole bound, where the padding stays at the end."""
    x, axis = along(sort.__name__, a, axis)
    if x.dtype.kind in "iu":
        last: Any = np.iinfo(x.dtype).min if descending else np.iinfo(x.dtype).max
    else:
        last = not descending if x.dtype.kind == "b" else -math.inf if descending else math.nan
    last = complex(last, last) if x.dtype.kind == "c" else last
    formula = formula_of(sort.__name__, x)
    blank = formulas.room(formula.axes, dtypes.INT64 if sort.__name__ == "argsort" else x.dtype)

    def table(part: Formula) -> Value:
        found = sort(Array(formulas.table_of(part, last)), axis, descending=descending)._value
        window = tuple(map(range, found.shape))
        return found if found.shape == blank.shape else update_p(blank, found, window=window, add=False)

    return from_table(_within_bounds(formula, table), formula.axes)


def order_statistic(
    statistic: Callable[[Array], Array], x: Array, axis: Axes, keepdims: bool, skip_nan: bool
) -> Array:
    """A median or quantiles, from the `statistic` that skips NaN, and so the padding, of a static array."""
    reduced = normalize_axes("quantile", axis, x.ndim)
    formula = formula_of("quantile", positional(x).astype(operands.inexact_dtype(x.dtype), copy=False))

    def computed(part: Formula) -> Value:
        table = formulas.table_of(part, math.nan)
        if not table.size:
            table = np.full([max(size, 1) for size in table.shape], math.nan, table.dtype)
        return statistic(Array(table))._value

    is_static = not any(side.is_ragged for i, side in enumerate(formula.axes) if i not in reduced)
    table = _within_bounds(formula, computed) if is_static else computed(formula)
    kept = [NEW_AXIS if i in reduced else side for i, side in enumerate(formula.axes)]
    kept = [side for i, side in enumerate(kept) if keepdims or i not in reduced]
    levels = (sized(None, 1, size, size) for size in table.shape[: table.ndim - len(kept)])
    out = from_table(table, (*levels, *kept))
    if skip_nan:
        return out
    spoiled: Array = np.where((x != x).any(axis, keepdims=keepdims), math.nan, out)  # type: ignore[assignment]
    return spoiled


def log_sum_exp(x: Any, axis: Axes, keepdims: bool) -> Any:
    """`logsumexp` of real floats."""
    peak = x.max(axis, keepdims=True, initial=-math.inf)
    shift = np.where(np.isinf(peak), 0, peak)
    total = np.log(np.exp(x - shift).sum(axis, keepdims=True)) + shift
    reduced = normalize_axes("logsumexp", axis, x.ndim)
    return total if keepdims else total[tuple(0 if i in reduced else slice(None) for i in range(x.ndim))]
