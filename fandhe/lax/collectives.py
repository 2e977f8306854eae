"""Operations over the examples of a `vmap` that has an `axis_name`."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core import dtypes, pytree
from fandhe.core.array import Array, WeakScalar
from fandhe.core.errors import ArgumentError
from fandhe.core.pytree import Tree
from fandhe.core.spec import Value
from fandhe.core.trace import open_traces
from fandhe.interpreters.batch import BatchTrace, NamedAxis
from fandhe.numpy.operands import normalize_axis, owned, value_of
from fandhe.primitives import layout
from fandhe.primitives.casts import convert, widen
from fandhe.primitives.collective import collective_p

__all__ = ["all_gather", "axis_index", "axis_size", "pmax", "pmean", "pmin", "psum"]


def _axes(operation: str, axis_name: Any) -> list[NamedAxis]:
    """The innermost `vmap` of this name, or of each of a tuple of names."""
    named = [trace.axis for trace in open_traces() if isinstance(trace, BatchTrace) and trace.axis]
    known = {axis.name: axis for axis in named}
    names = axis_name if isinstance(axis_name, (tuple, list)) else [axis_name]
    for name in names:
        if name not in known:
            raise ArgumentError(
                f"{operation}: no axis is named {name!r}. Call it in vmap(f, axis_name={name!r})."
            )
    return [known[name] for name in names]


def _over(axis: NamedAxis, x: Value, gathers: bool) -> Value:
    return collective_p(x, axis.position, size=axis.size, gathers=gathers)[0]


def axis_size(axis_name: Hashable) -> int:
    """The number of examples along a named axis."""
    return math.prod(axis.size for axis in _axes("axis_size", axis_name))


def axis_index(axis_name: Hashable) -> Array:
    """This example's position along a named axis, as an int32."""
    index: Value = np.zeros((), dtypes.INT64)
    for axis in _axes("axis_index", axis_name):
        index = index * axis.size + axis.position
    return Array(convert(index, np.dtype(np.int32)))


def psum(x: Tree, axis_name: Hashable) -> Any:
    """The sum of each leaf of `x` over the examples along a named axis, or a tuple of those.

    >>> import fandhe as fd
    >>> fd.vmap(lambda x: x / psum(x, "i"), axis_name="i")(xp.asarray([1.0, 3.0]))
    Array([0.25, 0.75], dtype=float64)
    """
    axes = _axes("psum", axis_name)

    def total(leaf: Any) -> Any:
        if type(leaf) in dtypes.DEFAULTS:
            return leaf * math.prod(axis.size for axis in axes)
        value = value_of("psum", leaf)
        dtype = np.dtype(np.int32) if value.dtype.kind == "b" else value.dtype
        value = widen(convert(value, dtype))
        for axis in axes:
            value = _over(axis, value, False)
        return (WeakScalar if type(leaf) is WeakScalar else owned)(convert(value, dtype))

    return pytree.map_leaves(total, x)


def pmean(x: Tree, axis_name: Hashable) -> Any:
    """`psum`, divided by the number of examples."""
    count = math.prod(axis.size for axis in _axes("pmean", axis_name))
    return pytree.map_leaves(lambda total: total / count, psum(x, axis_name))


def _gathered(operation: str, x: Tree, axis_name: Hashable, finish: Callable[[Array], Array]) -> Tree:
    axes = _axes(operation, axis_name)

    def gather(leaf: Any) -> Array:
        value = value_of(operation, leaf)
        shape = (math.prod(axis.size for axis in axes), *value.shape)
        for axis in reversed(axes):
            value = _over(axis, value, True)
        return finish(owned(layout.reshape(value, shape)))

    return pytree.map_leaves(gather, x)


def pmax(x: Tree, axis_name: Hashable) -> Any:
    """The maximum of each leaf of `x` over the examples along a named axis."""
    return _gathered("pmax", x, axis_name, lambda stack: xp.max(stack, 0))


def pmin(x: Tree, axis_name: Hashable) -> Any:
    """The minimum of each leaf of `x` over the examples along a named axis."""
    return _gathered("pmin", x, axis_name, lambda stack: xp.min(stack, 0))


def all_gather(x: Tree, axis_name: Hashable, *, axis: int = 0, tiled: bool = False) -> Any:
    """Each leaf of `x` for all the examples, stacked along a new `axis`, or with `tiled` joined along it."""

    def place(stack: Array) -> Array:
        at = normalize_axis("all_gather", axis, stack.ndim - tiled)
        moved = layout.move_axis(stack._value, 0, at)
        shape = (
            *moved.shape[:at],
            math.prod(moved.shape[at : at + 1 + tiled]),
            *moved.shape[at + 1 + tiled :],
        )
        return Array(layout.reshape(moved, shape))

    return _gathered("all_gather", x, axis_name, place)
