"""Arithmetic on pytrees, and access to the fields of a nested state. Follows `optax.tree_utils`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import fandhe.numpy as xp
from fandhe import random
from fandhe import tree as trees
from fandhe.core.array import Array, ArrayLike
from fandhe.core.pytree import Tree
from fandhe.numpy.operands import check_choice
from fandhe.optim.rules import debias
from fandhe.optim.updates import (
    as_working_dtype,
    cast_like,
    flatten_arrays,
    global_norm,
    moving_average,
    scalar_like,
)

__all__ = [
    "tree_add", "tree_add_scale", "tree_bias_correction", "tree_cast", "tree_cast_like", "tree_clip",
    "tree_div", "tree_full_like", "tree_get", "tree_max", "tree_min", "tree_mul", "tree_norm",
    "tree_ones_like", "tree_random_like", "tree_scale", "tree_set", "tree_size", "tree_sub", "tree_sum",
    "tree_update_moment", "tree_update_moment_per_elem_norm", "tree_vdot", "tree_where", "tree_zeros_like",
]  # fmt: skip


def tree_add(tree_x: Tree, tree_y: Tree, *other_trees: Tree) -> Tree:
    """The sum of trees, leaf by leaf."""
    return trees.map(lambda *xs: functools.reduce(xp.add, xs), tree_x, tree_y, *other_trees)


def tree_sub(tree_x: Tree, tree_y: Tree) -> Tree:
    """`x - y`, leaf by leaf."""
    return trees.map(xp.subtract, tree_x, tree_y)


def tree_mul(tree_x: Tree, tree_y: Tree) -> Tree:
    """`x * y`, leaf by leaf."""
    return trees.map(xp.multiply, tree_x, tree_y)


def tree_div(tree_x: Tree, tree_y: Tree) -> Tree:
    """`x / y`, leaf by leaf."""
    return trees.map(xp.divide, tree_x, tree_y)


def _times(scalar: ArrayLike, leaf: ArrayLike) -> Array:
    x = xp.asarray(leaf)
    keeps_dtype = x.dtype.kind not in "biu" and not xp.iscomplexobj(scalar)
    product: Array = x * (scalar_like(scalar, x) if keeps_dtype else scalar)
    return product


def tree_scale(scalar: ArrayLike, tree: Tree) -> Tree:
    """`scalar * x` for each leaf. A real scalar does not widen a floating-point leaf."""
    return trees.map(functools.partial(_times, scalar), tree)


def tree_add_scale(tree_x: Tree, scalar: ArrayLike, tree_y: Tree) -> Tree:
    """`x + scalar * y`, leaf by leaf."""
    return tree_add(tree_x, tree_scale(scalar, tree_y))


def tree_update_moment(updates: Tree, moments: Tree, decay: ArrayLike, order: int) -> Tree:
    """The next moving average of `updates ** order`."""
    return trees.map(
        lambda g, old: moving_average(xp.asarray(old), xp.pow(g, order), decay), updates, moments
    )


def tree_update_moment_per_elem_norm(updates: Tree, moments: Tree, decay: ArrayLike, order: int) -> Tree:
    """`tree_update_moment`, of the magnitudes of any complex updates."""
    real = trees.map(lambda g: xp.abs(g) if xp.iscomplexobj(g) else g, updates)
    return tree_update_moment(real, moments, decay, order)


def tree_bias_correction(moment: Tree, decay: ArrayLike, count: ArrayLike) -> Tree:
    """A moving average over `count` steps, corrected for having started at zero."""
    return tree_scale(debias(decay, xp.asarray(count)), moment)


def tree_sum(tree: Tree) -> Array:
    """The sum of all the elements."""
    return xp.asarray(sum(map(xp.sum, trees.leaves(tree))))


def tree_max(tree: Tree) -> Array:
    """The largest element."""
    return functools.reduce(xp.maximum, (xp.max(x) for x in trees.leaves(tree) if xp.size(x)))


def tree_min(tree: Tree) -> Array:
    """The smallest element."""
    return functools.reduce(xp.minimum, (xp.min(x) for x in trees.leaves(tree) if xp.size(x)))


def tree_size(tree: Tree) -> int:
    """The number of elements."""
    return sum(map(xp.size, trees.leaves(tree)))


def tree_vdot(tree_x: Tree, tree_y: Tree) -> Array:
    """The inner product of two trees, with the first conjugated. It is at least float32."""
    return tree_sum(trees.map(lambda x, y: xp.conj(as_working_dtype(xp.asarray(x))) * y, tree_x, tree_y))


def tree_norm(tree: Tree, ord: float | str | None = None, squared: bool = False) -> Array:
    """The norm of all the elements as one vector: Euclidean by default, or with `ord` 1 or infinity."""
    check_choice("tree_norm", "ord", ord, (None, 1, 2, math.inf, "inf", "infinity"))
    if ord in (None, 2):
        norm = global_norm(tree)
    else:
        norm = (tree_sum if ord == 1 else tree_max)(trees.map(xp.abs, tree))
    return xp.square(norm) if squared else norm


def tree_full_like(tree: Tree, fill_value: ArrayLike, dtype: Any = None) -> Tree:
    """A tree with the same shapes, full of one value."""
    return trees.map(lambda x: xp.full_like(x, fill_value, dtype), tree)


def tree_zeros_like(tree: Tree, dtype: Any = None) -> Tree:
    """A tree of zeros with the same shapes."""
    return tree_full_like(tree, 0, dtype)


def tree_ones_like(tree: Tree, dtype: Any = None) -> Tree:
    """A tree of ones with the same shapes."""
    return tree_full_like(tree, 1, dtype)


def tree_random_like(
    rng_key: ArrayLike, target_tree: Tree, sampler: Callable[..., Array] = random.normal, dtype: Any = None
) -> Tree:
    """A tree with the same shapes, of `sampler(key, shape, dtype)` with a new key for each leaf."""
    leaves, structure = flatten_arrays("tree_random_like", target_tree)
    pairs = zip(random.split(rng_key, len(leaves)), leaves, strict=True)
    return structure.unflatten(sampler(key, x.shape, x.dtype if dtype is None else dtype) for key, x in pairs)


def tree_cast(tree: Tree, dtype: Any) -> Tree:
    """The tree with every leaf in `dtype`, unless that is None."""
    return tree if dtype is None else trees.map(lambda x: xp.astype(x, dtype), tree)


def tree_cast_like(tree: Tree, other_tree: Tree) -> Tree:
    """The tree with the dtypes of the other's leaves."""
    return cast_like(tree, other_tree)


def tree_clip(tree: Tree, min_value: ArrayLike = None, max_value: ArrayLike = None) -> Tree:
    """The tree with every element clipped to the bounds."""
    return trees.map(lambda x: xp.clip(x, min_value, max_value), tree)


def tree_where(condition: ArrayLike, tree_x: Tree, tree_y: Tree) -> Tree:
    """The first tree if `condition` holds, and otherwise the second."""
    return trees.map(lambda x, y: xp.where(condition, x, y), tree_x, tree_y)


def _children(node: Tree) -> dict[Any, Tree]:
    if isinstance(node, (tuple, list)):
        return dict(zip(getattr(node, "_fields", range(len(node))), node, strict=True))
    return dict(node) if isinstance(node, dict) else {}


Filter = Callable[[tuple[Any, ...], Any], bool] | None


def _find(node: Tree, key: str, filtering: Filter, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, Tree]]:
    for name, child in _children(node).items():
        if key in (name, type(child).__name__) and (filtering is None or filtering((*path, name), child)):
            yield (*path, name), child
        else:
            yield from _find(child, key, filtering, (*path, name))


def tree_get(tree: Tree, key: str, default: Any = None, filtering: Filter = None) -> Any:
    """The one field, dict entry or named tuple called `key`, at any depth of a state, or else `default`.

    If there are several it raises `KeyError`, unless `filtering(path, value)` picks one. A path is a tuple of
    names and positions.

    >>> from fandhe import optim
    >>> tree_get(optim.chain(optim.clip(1.0), optim.adam(0.1)).init(1.0), "count")
    Array(0, dtype=int64)
    """
    found = list(_find(tree, key, filtering))
    if len(found) > 1:
        raise KeyError(f"tree_get: {key!r} is at each of {[path for path, _ in found]}. Pass filtering=.")
    return found[0][1] if found else default


def _replaced(node: Tree, path: tuple[Any, ...], value: Any) -> Tree:
    if not path:
        return value
    children = _children(node)
    children[path[0]] = _replaced(children[path[0]], path[1:], value)
    if hasattr(node, "_fields"):
        return type(node)(**children)
    return type(node)(children if isinstance(node, dict) else children.values())


def tree_set(tree: Tree, filtering: Filter = None, /, **kwargs: Any) -> Tree:
    """A copy of a state, with a new value for everything that has one of these names."""
    for key, value in kwargs.items():
        paths = [path for path, _ in _find(tree, key, filtering)]
        if not paths:
            raise KeyError(f"tree_set: the state has nothing called {key!r}.")
        for path in paths:
            tree = _replaced(tree, path, value)
    return tree
