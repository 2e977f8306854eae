"""Pytrees, over optree, with errors that say where two trees differ."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import optree

from fandhe.core.array import Array, Permuted, View, WeakScalar
from fandhe.core.errors import DTypeError, ShapeError, TreeDepthError, TreeError
from fandhe.core.spec import describe
from fandhe.core.thread_stack import stack

Tree: TypeAlias = Any
Structure: TypeAlias = optree.PyTreeSpec
IsLeaf: TypeAlias = Callable[[Any], bool] | None

NAMESPACE = "fandhe"
# Here a dict's order is part of its structure. A function may iterate over a dict, so a cache of traces
# must tell two orders apart.
ORDERED = "fandhe.ordered"
_keep_order = optree.dict_insertion_ordered(True, namespace=ORDERED)
_keep_order.__enter__()


# Most trees are one array, or a tuple of arrays. Taking those apart in optree costs several small kernels.
LEAVES = frozenset({Array, View, Permuted, WeakScalar, np.ndarray, np.float64, float, int})
_LEAF = optree.treespec_leaf()
_ROWS = [optree.treespec_tuple([_LEAF] * count) for count in range(16)]

# optree recurses in C++. A level takes about 800 bytes of stack, and the rest is left for the callers.
_LEVEL_BYTES = 1280


class _Thread(threading.local):
    """`max_depth` is the deepest tree that this thread's stack has room for, or 0 if that is no limit."""

    def __init__(self) -> None:
        is_small = stack.size < _LEVEL_BYTES * optree.MAX_RECURSION_DEPTH
        self.max_depth = int(stack.size // _LEVEL_BYTES) if is_small else 0


_thread = _Thread()


def _check_depth(tree: Tree, is_leaf: IsLeaf) -> None:
    pending = [(tree, 0)]
    while pending:
        node, depth = pending.pop()
        if not optree.tree_is_leaf(node, is_leaf, namespace=NAMESPACE):
            if depth == _thread.max_depth:
                raise _depth_error(tree, f"{depth} levels, on this thread's small stack")
            children = optree.tree_flatten_one_level(node, namespace=NAMESPACE).children
            pending += [(child, depth + 1) for child in children if type(child) not in LEAVES]


def flatten(tree: Tree, is_leaf: IsLeaf = None) -> tuple[list[Any], Structure]:
    if is_leaf is None:
        if type(tree) in LEAVES:
            return [tree], _LEAF
        if type(tree) is tuple and len(tree) < len(_ROWS) and LEAVES.issuperset(map(type, tree)):
            return list(tree), _ROWS[len(tree)]
    if _thread.max_depth:
        _check_depth(tree, is_leaf)
    try:
        return optree.tree_flatten(tree, is_leaf, namespace=NAMESPACE)
    except RecursionError as error:
        raise _too_deep(tree, error) from None


def _too_deep(tree: Tree, error: RecursionError) -> RecursionError:
    if "flatten" not in str(error):
        return error  # Python's own limit, which the caller had all but reached.
    return _depth_error(tree, f"{optree.MAX_RECURSION_DEPTH} levels")


def _depth_error(tree: Tree, limit: str) -> TreeDepthError:
    return TreeDepthError(
        f"This {type(tree).__name__} is a pytree that contains itself, or is nested too deeply to walk: more "
        f"than {limit}. Break the cycle, or keep a long chain in a flat list."
    )


def unflatten(structure: Structure, leaves: list[Any]) -> Tree:
    if structure is _LEAF and len(leaves) == 1:
        return leaves[0]
    is_row = len(leaves) < len(_ROWS) and structure is _ROWS[len(leaves)]
    return tuple(leaves) if is_row else structure.unflatten(leaves)


def flatten_ordered(tree: Tree) -> tuple[list[Any], Structure]:
    if _thread.max_depth:
        _check_depth(tree, None)
    try:
        return optree.tree_flatten(tree, namespace=ORDERED)
    except RecursionError as error:
        raise _too_deep(tree, error) from None


def map_leaves(function: Callable[[Any], Any], tree: Tree) -> Tree:
    leaves, structure = flatten(tree)
    return unflatten(structure, list(map(function, leaves)))


def register(
    cls: type, split: Callable[[Any], tuple[Iterable[Any], Any]], join: Callable[[Any, Any], Any]
) -> None:
    for namespace in (NAMESPACE, ORDERED):
        optree.register_pytree_node(cls, split, join, namespace=namespace)


def path_of(structure: Structure, leaf: int) -> str:
    """` at ['w'][0]`, to follow a noun in an error. Empty for a tree that is one leaf."""
    path = structure.accessors()[leaf].codify("")
    return f" at {path}" if path else ""


def show(structure: Structure) -> str:
    return repr(structure).removeprefix("PyTreeSpec(").removesuffix(")").split(", namespace=")[0]


def leaves_like(operation: str, name: str, tree: Tree, other: str, structure: Structure) -> list[Any]:
    """The leaves of `tree`, which must have the structure of the tree called `other`."""
    leaves, found = flatten(tree)
    if found != structure:
        raise TreeError(
            f"{operation}: the {name} must have the structure of the {other}, {show(structure)}, "
            f"not {show(found)}. Build one from the other with fd.tree.map."
        )
    return leaves


def check_alike(
    operation: str,
    name: str,
    leaves: Sequence[Any],
    other: str,
    models: Sequence[Any],
    structure: Structure,
    *,
    dtypes: bool = True,
) -> None:
    """Raises unless each leaf has the shape, and with `dtypes` the dtype, of its model."""
    for i, (leaf, model) in enumerate(zip(leaves, models, strict=True)):
        if leaf.shape != model.shape or (dtypes and leaf.dtype != model.dtype):
            problem = (
                f"{operation}: the {name} must match the {other}, but{path_of(structure, i)} "
                f"{describe(leaf)} stands against {describe(model)}."
            )
            if leaf.shape != model.shape:
                raise ShapeError(f"{problem} Nothing is broadcast here: give it shape {model.shape}.")
            raise DTypeError(f"{problem} Convert it with xp.astype(x, xp.{model.dtype}).")


def broadcast_prefix(operation: str, name: str, prefix: Tree, tree: Tree) -> list[Any]:
    """One entry of `prefix` for each leaf of `tree`. In `prefix`, None is a leaf."""
    entries, structure = flatten(prefix, lambda node: node is None)
    try:
        branches = structure.flatten_up_to(tree)
    except ValueError:
        raise TreeError(
            f"{operation}: {name} {prefix!r} does not fit the structure {show(flatten(tree)[1])}. "
            "Give one entry for each branch, or one for a whole subtree."
        ) from None
    return [entry for entry, branch in zip(entries, branches, strict=True) for _ in flatten(branch)[0]]
