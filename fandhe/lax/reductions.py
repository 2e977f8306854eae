"""Reductions, running reductions and sorts along axes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core import dtypes, pytree
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.pytree import Tree
from fandhe.core.spec import Value, describe
from fandhe.lax import elementwise
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.numerics.cumulative_reductions import running
from fandhe.numpy.operands import as_array, normalize_axes, normalize_axis, ordered, owned, value_of
from fandhe.numpy.subscripts import assigned_value
from fandhe.primitives import arithmetic, concatenation, indexing, layout
from fandhe.primitives.casts import convert, widen
from fandhe.primitives.cumulative import cumprod_p, cumsum_p
from fandhe.primitives.sort import along
from fandhe.transforms import boundary
from fandhe.transforms.vmap import vmap

__all__ = [
    "approx_max_k", "approx_min_k", "argmax", "argmin", "cumlogsumexp", "cummax", "cummin", "cumprod",
    "cumsum", "reduce", "reduce_and", "reduce_max", "reduce_min", "reduce_or", "reduce_prod", "reduce_sum",
    "sort", "sort_key_val", "top_k",
]  # fmt: skip

# The functions that have a reduction of their own, under each of their spellings.
_MONOIDS: dict[str, tuple[Any, ...]] = {
    "sum": (elementwise.add, xp.add, np.add, operator.add),
    "prod": (elementwise.mul, xp.multiply, np.multiply, operator.mul),
    "max": (elementwise.max, xp.maximum, np.maximum),
    "min": (elementwise.min, xp.minimum, np.minimum),
}


class Reducer:
    """The operands of `reduce` or `reduce_window`, their initial values, and the function that joins them."""

    def __init__(self, operation: str, operands: Tree, inits: Tree, function: Callable[..., Any]) -> None:
        boundary.check_callable(operation, function)
        leaves, self.structure = pytree.flatten(operands)
        self.operation, self.function = operation, function
        self.values = [value_of(operation, leaf) for leaf in leaves]
        if len({x.shape for x in self.values}) != 1:
            raise ShapeError(
                f"{operation}: needs operands of one shape, not {list(map(describe, self.values))}."
            )
        self.inits = self._like_operands("initial values", inits)
        if any(init.shape for init in self.inits):
            raise ShapeError(f"{operation}: the initial values must be scalars.")
        known = (name for name, spellings in _MONOIDS.items() if any(function is f for f in spellings))
        self.monoid = next(known, None) if self.structure.is_leaf() else None

    def _like_operands(self, name: str, tree: Tree) -> list[Value]:
        leaves = pytree.leaves_like(self.operation, name, tree, "operands", self.structure)
        return [assigned_value(self.operation, *pair) for pair in zip(leaves, self._dtypes(), strict=True)]

    def _dtypes(self) -> list[dtypes.DType]:
        return [x.dtype for x in self.values]

    def rebuild(self, values: Sequence[Value]) -> Tree:
        return self.structure.unflatten(map(owned, map(convert, values, self._dtypes())))

    def join(self, left: Sequence[Value], right: Sequence[Value]) -> list[Value]:
        """The function, which takes scalars, on each element. `left` broadcasts."""
        function, shape = self.function, right[0].shape
        for _ in () if self.monoid else shape:
            function = vmap(function)
        pair = ([layout.broadcast(x, shape) for x in left], right)
        results = function(*(self.structure.unflatten(map(Array, side)) for side in pair))
        return self._like_operands("function's result", results)

    def after_inits(self, totals: Sequence[Value]) -> Tree:
        """The result, from the reductions of the elements alone."""
        return self.rebuild(self.join(self.inits, totals))


def _halved(reducer: Reducer, rows: list[Value]) -> list[Value]:
    """Joins neighbouring rows, so that the function need not be commutative."""
    count = rows[0].shape[0]
    joined = reducer.join(*([indexing.cut(x, 0, range(k, count - 1 + k, 2)) for x in rows] for k in (0, 1)))
    if count % 2 == 0:
        return joined
    last = (indexing.cut(x, 0, range(count - 1, count)) for x in rows)
    return [concatenation.concat(pair, 0) for pair in zip(joined, last, strict=True)]


def reduce(
    operands: Tree, init_values: Tree, computation: Callable[..., Any], dimensions: Sequence[int]
) -> Any:
    """The reduction of an array, or a pytree of arrays of one shape, by an associative function of scalars.

    >>> reduce(xp.asarray([4, 6, 3]), 0, lambda a, b: a ^ b, (0,))
    Array(1, dtype=int64)
    """
    reducer = Reducer("reduce", operands, init_values, computation)
    first = reducer.values[0]
    axes = tuple(sorted(normalize_axes("reduce", dimensions, first.ndim)))
    shape = layout.reduced_shape(first.shape, axes)
    if not first.size:
        return reducer.rebuild([layout.broadcast(init, shape) for init in reducer.inits])
    if reducer.monoid:
        total = getattr(xp, reducer.monoid)(Array(first), axes)
        return reducer.after_inits([convert(total._value, first.dtype)])
    order = (*axes, *(axis for axis in range(first.ndim) if axis not in axes))
    rows = [xp.reshape(Array(layout.transpose(x, order)), (-1, *shape))._value for x in reducer.values]
    while rows[0].shape[0] > 1:
        rows = _halved(reducer, rows)
    return reducer.after_inits([indexing.cut(x, 0, 0) for x in rows])


@names_its_errors
def reduce_sum(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The sum along `axes`. Unlike `xp.sum`, it does not widen integers."""
    return xp.sum(x := as_array("reduce_sum", operand), tuple(axes), x.dtype)


@names_its_errors
def reduce_prod(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The product along `axes`. Unlike `xp.prod`, it does not widen integers."""
    return xp.prod(x := as_array("reduce_prod", operand), tuple(axes), x.dtype)


@names_its_errors
def reduce_max(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The maximum along `axes`."""
    return xp.max(operand, tuple(axes))


@names_its_errors
def reduce_min(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The minimum along `axes`."""
    return xp.min(operand, tuple(axes))


@names_its_errors
def reduce_and(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The bitwise `and` along `axes`."""
    x = as_array("reduce_and", operand)
    return xp.all(x, tuple(axes)) if x.dtype.kind == "b" else ~reduce_or(~x, axes)


@names_its_errors
def reduce_or(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The bitwise `or` along `axes`."""
    x = as_array("reduce_or", operand)
    return xp.any(x, tuple(axes)) if x.dtype.kind == "b" else xp.asarray(reduce(x, 0, operator.or_, axes))


def argmax(operand: ArrayLike, axis: int, index_dtype: Any) -> Array:
    """The first position of the maximum along `axis`, in `index_dtype`."""
    return xp.astype(xp.argmax(operand, axis), index_dtype, copy=False)


def argmin(operand: ArrayLike, axis: int, index_dtype: Any) -> Array:
    """The first position of the minimum along `axis`, in `index_dtype`."""
    return xp.astype(xp.argmin(operand, axis), index_dtype, copy=False)


def _cumulative(
    operation: str, operand: ArrayLike, axis: int, reverse: bool, run: Callable[[Value, int], Value]
) -> Array:
    x = value_of(operation, operand)
    axis = normalize_axis(operation, axis, x.ndim)
    if x.dtype.kind == "b":
        raise DTypeError(f"{operation}: needs numbers, not {describe(x)}. Convert with xp.astype.")
    order = range(x.shape[axis])[:: -1 if reverse else 1]
    return owned(convert(indexing.cut(run(indexing.cut(widen(x), axis, order), axis), axis, order), x.dtype))


def cumsum(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """Running sums along `axis`, from its end with `reverse`. Integers are not widened.

    >>> cumsum([1, 2, 3], reverse=True)
    Array([6, 5, 3], dtype=int64)
    """
    return _cumulative("cumsum", operand, axis, reverse, lambda x, axis: cumsum_p(x, axis=axis))


def cumprod(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """Running products along `axis`, from its end with `reverse`."""
    return _cumulative("cumprod", operand, axis, reverse, lambda x, axis: cumprod_p(x, axis=axis))


def cummax(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """Running maxima along `axis`, from its end with `reverse`."""
    return _cumulative(
        "cummax", operand, axis, reverse, lambda x, i: running(arithmetic.maximum, ordered("cummax", x), i)
    )


def cummin(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """Running minima along `axis`, from its end with `reverse`."""
    return _cumulative(
        "cummin", operand, axis, reverse, lambda x, i: running(arithmetic.minimum, ordered("cummin", x), i)
    )


def cumlogsumexp(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """`log(cumsum(exp(operand)))` without overflow, from the end of the axis with `reverse`."""
    if dtypes.kind((x := as_array("cumlogsumexp", operand)).dtype) != "f":
        raise DTypeError(f"cumlogsumexp: needs real floating-point numbers, not {describe(x)}.")
    return _cumulative("cumlogsumexp", x, axis, reverse, lambda x, i: xp.logcumsumexp(Array(x), i)._value)


@names_its_errors
def sort(operand: Any, dimension: int = -1, is_stable: bool = True, num_keys: int = 1) -> Any:
    """An array sorted along an axis, or a tuple of arrays of one shape, sorted by the first `num_keys`.

    The sort is always stable.

    >>> sort((xp.asarray([2, 1]), xp.asarray([20, 10])))
    (Array([1, 2], dtype=int64), Array([10, 20], dtype=int64))
    """
    several = isinstance(operand, Sequence)
    arrays = [as_array("sort", x) for x in (operand if several else [operand])]
    if not 1 <= num_keys <= len(arrays):
        raise ArgumentError(f"sort: num_keys must be from 1 to the {len(arrays)} operands, not {num_keys}.")
    if len({x.shape for x in arrays}) > 1:
        raise ShapeError(f"sort: the operands must have one shape, not {list(map(describe, arrays))}.")
    axis = normalize_axis("sort", dimension, arrays[0].ndim)
    if not several:
        return xp.sort(arrays[0], axis)
    order = xp.lexsort(arrays[:num_keys][::-1], axis)._value
    return tuple(Array(along(x._value, order, axis)) for x in arrays)


@names_its_errors
def sort_key_val(
    keys: ArrayLike, values: ArrayLike, dimension: int = -1, is_stable: bool = True
) -> tuple[Array, Array]:
    """`keys` sorted along an axis, and `values` in the same order."""
    sorted_keys, moved = sort((keys, values), dimension)
    return sorted_keys, moved


def _first_k(operand: ArrayLike, k: int, axis: int, largest: bool) -> tuple[Array, Array]:
    values, places = xp.topk(operand, k, axis, largest)
    return values, xp.astype(places, np.int32)


@names_its_errors
def top_k(operand: ArrayLike, k: int, *, axis: int = -1) -> tuple[Array, Array]:
    """The `k` largest elements along `axis`, in order, and their int32 positions. Of equals, the first wins.

    >>> top_k([3, 9, 4, 9], 3)
    (Array([9, 9, 4], dtype=int64), Array([1, 3, 2], dtype=int32))
    """
    return _first_k(operand, k, axis, True)


@names_its_errors
def approx_max_k(
    operand: ArrayLike, k: int, reduction_dimension: int = -1, recall_target: float = 0.95
) -> tuple[Array, Array]:
    """`top_k`. It is exact, and so meets any `recall_target`."""
    return _first_k(operand, k, reduction_dimension, True)


@names_its_errors
def approx_min_k(
    operand: ArrayLike, k: int, reduction_dimension: int = -1, recall_target: float = 0.95
) -> tuple[Array, Array]:
    """`approx_max_k`, for the smallest elements."""
    return _first_k(operand, k, reduction_dimension, False)
