"""Pytrees: nested dicts, lists, tuples, named tuples and registered classes. Follows `jax.tree`.

`None` is a tree with no leaves, and a dict's leaves come in the order of its sorted keys.
"""

from __future__ import annotations

import builtins
import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from fandhe.core import pytree
from fandhe.core.errors import ArgumentError, DTypeError, TreeError
from fandhe.core.pytree import IsLeaf, Structure, Tree

__all__ = [
    "all", "flatten", "flatten_with_path", "leaves", "leaves_with_path", "map", "map_with_path", "reduce",
    "register_dataclass", "register_node", "structure", "transpose", "unflatten",
]  # fmt: skip

Path = tuple[Any, ...]
Class = TypeVar("Class", bound=type)
_MISSING: Any = object()


def flatten(tree: Tree, is_leaf: IsLeaf = None) -> tuple[list[Any], Structure]:
    """The leaves of `tree`, and its structure.

    >>> flatten({"w": 1, "b": [2, None]})[0]
    [2, 1]
    """
    return pytree.flatten(tree, is_leaf)


def unflatten(treedef: Structure, leaves: Iterable[Any]) -> Tree:
    """The tree with this structure and these leaves.

    >>> unflatten(structure({"w": 0, "b": 0}), [1, 2])
    {'w': 2, 'b': 1}
    """
    listed = list(leaves)
    if len(listed) != treedef.num_leaves:
        raise TreeError(
            f"tree.unflatten: {pytree.show(treedef)} has {treedef.num_leaves} leaves, not {len(listed)}."
        )
    return treedef.unflatten(listed)


def leaves(tree: Tree, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves of `tree`.

    >>> leaves({"w": 1, "b": (2, 3)}, is_leaf=lambda node: isinstance(node, tuple))
    [(2, 3), 1]
    """
    return flatten(tree, is_leaf)[0]


def structure(tree: Tree, is_leaf: IsLeaf = None) -> Structure:
    """The structure of `tree`."""
    return flatten(tree, is_leaf)[1]


def _flatten_up_to(operation: str, treedef: Structure, tree: Tree) -> list[Any]:
    try:
        return treedef.flatten_up_to(tree)
    except ValueError:
        raise TreeError(
            f"{operation}: the trees must have one structure, not {pytree.show(treedef)} and "
            f"{pytree.show(structure(tree))}."
        ) from None


def map(f: Callable[..., Any], tree: Tree, *rest: Tree, is_leaf: IsLeaf = None) -> Tree:
    """The tree of `f(leaf, *matching parts of the other trees)`.

    >>> map(lambda a, b: a + b, {"w": 1, "b": [2, 3]}, {"w": 10, "b": [20, 30]})
    {'w': 11, 'b': [22, 33]}
    """
    found, treedef = flatten(tree, is_leaf)
    others = [_flatten_up_to("tree.map", treedef, other) for other in rest]
    return treedef.unflatten(builtins.map(f, found, *others))


def flatten_with_path(tree: Tree, is_leaf: IsLeaf = None) -> tuple[list[tuple[Path, Any]], Structure]:
    """`flatten`, with `(path, leaf)` for each leaf. A path is a tuple of keys and positions."""
    found, treedef = flatten(tree, is_leaf)
    return list(zip(treedef.paths(), found, strict=True)), treedef


def leaves_with_path(tree: Tree, is_leaf: IsLeaf = None) -> list[tuple[Path, Any]]:
    """`(path, leaf)` for each leaf.

    >>> leaves_with_path({"layer": [1, 2]})
    [(('layer', 0), 1), (('layer', 1), 2)]
    """
    return flatten_with_path(tree, is_leaf)[0]


def map_with_path(f: Callable[..., Any], tree: Tree, *rest: Tree, is_leaf: IsLeaf = None) -> Tree:
    """`map`, with the path of each leaf as the first argument of `f`.

    >>> map_with_path(lambda path, x: 0 if path == ("b",) else x, {"w": 1, "b": 2})
    {'w': 1, 'b': 0}
    """
    paths = iter(structure(tree, is_leaf).paths())
    return map(lambda *parts: f(next(paths), *parts), tree, *rest, is_leaf=is_leaf)


def reduce(
    function: Callable[[Any, Any], Any], tree: Tree, initializer: Any = _MISSING, is_leaf: IsLeaf = None
) -> Any:
    """`functools.reduce` over the leaves.

    >>> reduce(lambda a, b: a + b, {"w": 1, "b": [2, 3]})
    6
    """
    start = () if initializer is _MISSING else (initializer,)
    found = leaves(tree, is_leaf)
    if not found and not start:
        raise DTypeError("tree.reduce: the tree has no leaves. Give an initializer.")
    return functools.reduce(function, found, *start)


def all(tree: Tree, *, is_leaf: IsLeaf = None) -> bool:
    """Whether every leaf is true."""
    return builtins.all(leaves(tree, is_leaf))


def transpose(outer_treedef: Structure, inner_treedef: Structure | None, pytree_to_transpose: Tree) -> Tree:
    """Swaps the outer and inner levels of a tree. If `inner_treedef` is None, the first subtree gives it.

    >>> transpose(structure([0, 0]), None, [{"w": 1}, {"w": 2}])
    {'w': [1, 2]}
    """
    subtrees = _flatten_up_to("tree.transpose", outer_treedef, pytree_to_transpose)
    if inner_treedef is None:
        if not subtrees:
            raise TreeError("tree.transpose: there is no branch to take the inner structure from. Pass one.")
        inner_treedef = structure(subtrees[0])
    rows = [_flatten_up_to("tree.transpose", inner_treedef, branch) for branch in subtrees]
    return inner_treedef.unflatten(
        outer_treedef.unflatten(row[i] for row in rows) for i in range(inner_treedef.num_leaves)
    )


def register_node(
    nodetype: type,
    flatten_func: Callable[[Any], tuple[Iterable[Any], Any]],
    unflatten_func: Callable[[Any, Any], Any],
) -> None:
    """Registers a class as a pytree node.

    `flatten_func(node)` gives `(children, aux)`, and `unflatten_func(aux, children)` gives the node back.
    """
    pytree.register(nodetype, flatten_func, unflatten_func)


def register_dataclass(nodetype: Class, *, meta_fields: Sequence[str] = ()) -> Class:
    """Registers a dataclass as a pytree node, and returns it.

    Its fields are children, except `meta_fields` and those with `metadata={"static": True}`, which must be
    hashable and become part of the structure.

    >>> @register_dataclass
    ... @dataclasses.dataclass
    ... class Layer:
    ...     weight: float
    ...     name: str = dataclasses.field(metadata={"static": True})
    >>> leaves(Layer(2.0, "first"))
    [2.0]
    """
    if not dataclasses.is_dataclass(nodetype):
        raise DTypeError(f"tree.register_dataclass: {nodetype!r} is not a dataclass. Use tree.register_node.")
    fields = [field for field in dataclasses.fields(nodetype) if field.init]
    names = [field.name for field in fields]
    meta_fields = [meta_fields] if isinstance(meta_fields, str) else list(meta_fields)
    if not set(meta_fields) <= set(names):
        raise ArgumentError(f"tree.register_dataclass: meta_fields {meta_fields} must be among {names}.")
    static = [field.name for field in fields if field.name in meta_fields or field.metadata.get("static")]
    data = [field.name for field in fields if field.name not in static]
    register_node(
        nodetype,
        lambda node: ([getattr(node, name) for name in data], tuple(getattr(node, name) for name in static)),
        lambda aux, children: nodetype(**dict(zip([*static, *data], [*aux, *children], strict=True))),
    )
    return nodetype
