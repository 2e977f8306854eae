"""Reductions and products of ragged arrays. Each takes the arguments of the function that calls it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import BOOL, INT64, DType
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.core.spec import Shape, Value
from fandhe.interpreters.affine import at_most, same
from fandhe.numpy import operands
from fandhe.numpy.operands import Axes, as_array, common_dtype, inexact_dtype, normalize_axes
from fandhe.numpy.ragged import formulas
from fandhe.numpy.ragged.arrays import Lazy, deferred, formula_of, from_table
from fandhe.numpy.ragged.elementwise import elementwise
from fandhe.numpy.ragged.formulas import Formula, Positions, at, filling, static_shape
from fandhe.numpy.ragged.masks import Masked, positional
from fandhe.primitives import arithmetic, layout, reduction
from fandhe.primitives.checks import require
from fandhe.primitives.elementwise import add, conj, convert, multiply
from fandhe.primitives.elementwise import where as where_p


class _Fold(NamedTuple):
    """How to reduce the static axes of a value, how to combine two results, and the result for none."""

    reduce: Callable[..., Value]
    combine: Callable[[Value, Value], Value]
    identity: Any


_SUM = _Fold(lambda x, axes: layout.sum_p(x, axes=axes, dtype=x.dtype), add, 0)
_PRODUCT = _Fold(reduction.prod_p, multiply, 1)


def _extreme(primitive: reduction.Extremum, dtype: DType) -> _Fold:
    limits = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-math.inf, math.inf)
    low, high = (False, True) if dtype == BOOL else limits
    return _Fold(primitive, primitive.combine, low if primitive is reduction.max_p else high)


def _map(function: Callable[..., Value], *xs: ArrayLike) -> Array:
    """`elementwise`, for a function of values."""
    return elementwise("reduction", lambda *each: Array(function(*(x._value for x in each))), *xs)


def _as(x: Array, dtype: DType) -> Array:
    return x if x.dtype == dtype else _map(lambda value: convert(value, dtype), x)


def _fold_formula(whole: Formula, axes: Shape, fold: _Fold) -> Array:
    x = formulas.by_rows(whole) if fold is _SUM else whole
    kept, result = (tuple(axis for i, axis in enumerate(y.axes) if i not in axes) for y in (x, whole))
    static = [i in axes for i, axis in enumerate(x.axes) if not axis.is_ragged]
    ragged = [i in axes for i, axis in enumerate(x.axes) if axis.is_ragged]
    inner = tuple(i for i, flag in enumerate(static) if flag)
    start, blank = layout.full(static_shape(kept), fold.identity, x.dtype), formulas.room(kept, x.dtype)

    def partial(positions: Positions) -> Value:
        return fold.reduce(x.element(positions), axes=inner) if inner else x.element(positions)

    def element(outer: Positions) -> Value:
        def step(within: Positions, total: Value) -> Value:
            sources = iter(outer), iter(within)
            return fold.combine(total, partial(tuple(next(sources[flag]) for flag in ragged)))

        if any(x.axes[i].bound == 0 for i in axes):
            return start
        return formulas.loop([x.axes[i] for i in axes], step, start) if any(ragged) else partial(outer)

    def add_row(positions: Positions, table: Value) -> Value:
        outer = tuple(k for k, flag in zip(positions, ragged, strict=True) if not flag)
        return at(filling(kept), outer).put(table, partial(positions), add=True)

    if fold is _SUM and any(ragged) and not ragged[-1] and all(axis.bound for axis in x.axes):
        # Adding whole rows reads the array in the order of its memory.
        zeros = formulas.tabulate(kept, blank, lambda _: start)
        return from_table(formulas.loop(x.axes, add_row, zeros), result)
    return from_table(formulas.tabulate(kept, blank, element), result)


def _fold(x: Array, axes: Shape, fold: _Fold) -> Array:
    if not isinstance(x, Masked):
        return _fold_formula(formula_of("reduction", x), axes, fold)
    data = x._filled(fold.identity)
    shape = layout.reduced_shape(data.shape, axes)
    out = Array(fold.reduce(data, axes=axes) if data.size else layout.full(shape, fold.identity, x.dtype))
    return out if x._axis in axes else Masked(out, x._mask, x._axis - sum(i < x._axis for i in axes))


def _axes(operation: str, x: Array, axis: Axes) -> Shape:
    return tuple(sorted(normalize_axes(operation, axis, x.ndim)))


def _keep(out: Array, x: Array, axes: Shape, keepdims: bool = True) -> Array:
    return out[tuple(None if i in axes else slice(None) for i in range(x.ndim))] if keepdims else out


def _only(x: Array, where: ArrayLike, neutral: Any) -> Array:
    if where is True:
        return x
    rest = np.asarray(neutral, x.dtype)
    return _map(
        lambda value, mask: where_p(convert(mask, BOOL), value, rest), x, as_array("reduction", where)
    )


def _count(x: Array, axes: Shape, where: ArrayLike = True) -> Any:
    """How many elements go into each result."""
    if where is True:
        return math.prod(size for i, size in enumerate(x.shape) if i in axes)
    ones = _map(lambda value: layout.full(value.shape, 1, INT64), x)
    return _fold(_only(ones, where, 0), axes, _SUM)


def total(
    operation: str, x: Array, axis: Axes, dtype: Any, keepdims: bool, initial: ArrayLike, where: ArrayLike
) -> Array:
    """`sum` or `prod`, or in booleans `any` or `all`."""
    fold, axes = _SUM if operation in ("sum", "any") else _PRODUCT, _axes(operation, x, axis)
    dtype = operands.total_dtype(operation, np.zeros(0, x.dtype), dtype)
    wide = dtypes.accumulator(dtype) if fold is _SUM else operands.working_dtype(dtype)
    out = _fold(_only(_as(_as(x, dtype), wide), where, fold.identity), axes, fold)
    if initial is not None:
        out = _map(fold.combine, out, _as(as_array(operation, initial), wide))
    return _keep(_as(out, dtype), x, axes, keepdims)


def _wide_mean(x: Array, axes: Shape, where: ArrayLike, correction: Any = 0) -> Array:
    wide = dtypes.accumulator(inexact_dtype(x.dtype))
    count = as_array("mean", _count(x, axes, where) - correction)
    return _fold(_only(_as(x, wide), where, 0), axes, _SUM) / (count * (count > 0))


def _statistic_dtype(operation: str, x: Array, dtype: Any) -> DType:
    return (
        inexact_dtype(x.dtype)
        if dtype is None
        else operands.total_dtype(operation, np.zeros(0, x.dtype), dtype)
    )


def mean(x: Array, axis: Axes, dtype: Any, keepdims: bool, where: ArrayLike) -> Array:
    axes = _axes("mean", x, axis)
    return _keep(_as(_wide_mean(x, axes, where), _statistic_dtype("mean", x, dtype)), x, axes, keepdims)


def _squared(x: Array) -> Array:
    return x.real**2 + x.imag**2 if x.dtype.kind == "c" else x**2


def variance(
    operation: str,
    x: Array,
    axis: Axes,
    dtype: Any,
    correction: float,
    keepdims: bool,
    where: ArrayLike,
    centre: ArrayLike,
) -> Array:
    """`var` or `std`."""
    axes = _axes(operation, x, axis)
    centre = _keep(_wide_mean(x, axes, where), x, axes) if centre is None else centre
    out = _wide_mean(_squared(x - centre), axes, where, correction)
    out = _map(arithmetic.sqrt, out) if operation == "std" else out
    return _keep(_as(out, dtypes.real_dtype(_statistic_dtype(operation, x, dtype))), x, axes, keepdims)


def _comparable(operation: str, x: Array) -> Array:
    return _as(x, operands.ordered(operation, np.zeros(0, x.dtype)).dtype)


def _peak(primitive: reduction.Extremum, x: Array, axes: Shape) -> tuple[Array, Array]:
    """The extreme along `axes`, with no derivative, and which elements reach it."""
    peak = _fold(_map(arithmetic.stop_gradient, x), axes, _extreme(primitive, x.dtype))
    return peak, _map(lambda value, best: (value == best) | (value != value), x, _keep(peak, x, axes))


def _refuse_empty(operation: str, x: Array, axes: Shape) -> None:
    for size in (as_array(operation, x.shape[i])._value for i in axes):
        if not at_most(1, size):
            require(operation, size > 0, "the array is empty, so there is no such element.", ShapeError)


def extremum(
    primitive: reduction.Extremum, x: Array, axis: Axes, keepdims: bool, initial: ArrayLike, where: ArrayLike
) -> Array:
    name = primitive.name
    axes, values = _axes(name, x, axis), _comparable(name, x)
    if initial is None:
        if where is not True:
            raise ArgumentError(f"{name}: where= needs initial=, the result if no element is selected.")
        _refuse_empty(name, x, axes)
    values = _only(values, where, _extreme(primitive, values.dtype).identity)
    out, hits = _peak(primitive, values, axes)
    if values.dtype.kind == "f":
        # Ties share the gradient equally. The compiler drops these loops if there is none.
        ties = _as(_fold(_as(hits, INT64), axes, _SUM), values.dtype)
        shares = _fold(_only(values, hits, 0), axes, _SUM) / (ties + (ties == 0))
        out = _map(arithmetic.surrogate, out, shares)
    if initial is not None:
        out = _map(primitive.combine, out, _as(as_array(name, initial), values.dtype))
    return _keep(_as(out, x.dtype), x, axes, keepdims)


def arg_extremum(operation: str, x: Array, axis: int | None, keepdims: bool) -> Array:
    """`argmax` or `argmin`: the first position that has the extreme."""
    x = positional(x)
    axes = _axes(operation, x, axis)
    _refuse_empty(operation, x, axes)
    primitive = reduction.max_p if operation == "argmax" else reduction.min_p
    hits, own = _peak(primitive, _comparable(operation, x), axes)[1], formula_of(operation, x).axes
    flat: Any = 0
    for i in axes:
        flat = flat * x.shape[i] + deferred(formulas.counting(own[i]))[(..., *[None] * (x.ndim - i - 1))]
    first = _extreme(reduction.min_p, INT64)
    return _keep(_fold(_only(flat, hits, first.identity), axes, first), x, axes, keepdims)


def norm(operation: str, x: Array, order: Any, axis: Axes, keepdims: bool) -> Array:
    """The norm of the vectors along the axes."""
    axes, dtype = _axes(operation, x, axis), dtypes.real_dtype(inexact_dtype(x.dtype))
    x = _as(x, dtypes.accumulator(inexact_dtype(x.dtype)))
    if order == 2:
        out = _map(arithmetic.sqrt, _fold(_squared(x), axes, _SUM))
    elif order == 0:
        out = _fold(_as(x != 0, INT64), axes, _SUM)
    elif order in (math.inf, -math.inf):
        primitive, initial = (reduction.max_p, 0) if order > 0 else (reduction.min_p, math.inf)
        out = extremum(primitive, abs(x), axes, False, initial, True)
    else:
        out = _fold(abs(x) ** order, axes, _SUM) ** (1 / order) if order != 1 else _fold(abs(x), axes, _SUM)
    return _keep(_as(out, dtype), x, axes, keepdims)


def _matched(operation: str, a: Array, i: int, b: Array, j: int) -> tuple[Array, Array]:
    """The two, with the very same length along an axis of each. Raises if the lengths differ."""
    if isinstance(a, Masked) and isinstance(b, Masked) and (a._axis, b._axis) == (i, j) and a._has_mask_of(b):
        return a, b
    a, b = (positional(x) if isinstance(x, Masked) and x._axis == k else x for x, k in ((a, i), (b, j)))
    sizes = [as_array(operation, x.shape[k])._value for x, k in ((a, i), (b, j))]
    if same(*sizes):
        return a, b
    if type(a.shape[i]) is type(b.shape[j]) is int:
        raise ShapeError(f"{operation}: axes of sizes {a.shape[i]} and {b.shape[j]} must be equal.")
    formulas.check_lengths(operation, sizes[0] == sizes[1])
    left, right = (formula_of(operation, positional(x)) for x in (a, b))
    common = min(left.axes[i], right.axes[j], key=lambda axis: not formulas.is_traced_axis(axis))
    common = common._replace(bound=min(left.axes[i].bound, right.axes[j].bound))
    a, b = (
        deferred(x.then(filling([*x.axes[:k], common, *x.axes[k + 1 :]]))) for x, k in ((left, i), (right, j))
    )
    return a, b


def _masked_product(a: Array, b: Array, inner: tuple[int, int]) -> Array | None:
    """The product of vectors or matrices as a dense one, if it has at most one selected axis."""
    masked = [(x, k) for x, k in zip((a, b), inner, strict=True) if isinstance(x, Masked)]
    summed = [x._axis == k for x, k in masked]
    if Lazy in (type(a), type(b)) or max(a.ndim, b.ndim) > 2 or summed not in ([False], [True, True]):
        return None
    left, right = (Array(x._filled(0)) if isinstance(x, Masked) else x for x in (a, b))
    out, x = left @ right, masked[0][0]
    return out if summed[0] else Masked(out, x._mask, 0 if isinstance(a, Masked) else out.ndim - 1)


def matmul(operation: str, x1: ArrayLike, x2: ArrayLike) -> Array:
    a, b = as_array(operation, x1), as_array(operation, x2)
    if not a.ndim or not b.ndim:
        raise ShapeError(f"{operation}: one operand is a scalar. Use * instead.")
    inner, dtype = (a.ndim - 1, max(b.ndim - 2, 0)), common_dtype(a, b)
    a, b = _matched(operation, a, inner[0], b, inner[1])
    if (dense := _masked_product(a, b, inner)) is not None:
        return dense
    if b.ndim > 1:
        a, b = a[..., None], b[..., None, :, :] if a.ndim > 1 else b
    working = operands.working_dtype(dtype)
    terms = _as(_as(a, working) * _as(b, working), dtypes.accumulator(dtype))
    return _as(_fold(terms, (terms.ndim - min(b.ndim, 2),), _SUM), dtype)


def vecdot(operation: str, x1: ArrayLike, x2: ArrayLike, axis: int) -> Array:
    a, b = as_array(operation, x1), as_array(operation, x2)
    a, b = (
        x.transpose(*(i for i in range(x.ndim) if i != k), k)
        for x in (a, b)
        for k in _axes(operation, x, axis)
    )
    a, b = _matched(operation, a, a.ndim - 1, b, b.ndim - 1)
    return total("sum", _map(conj, a) * b, -1, common_dtype(a, b), False, None, True)
