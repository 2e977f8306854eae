"""Pytrees: nested dicts, lists, tuples, named tuples and registered classes. Follows `jax.tree`.

It has the names of `jax.tree_util` and `jax.flatten_util` too, and `fandhe` offers it under both.
`None` is a tree with no leaves, and a dict's leaves come in the order of its sorted keys.
"""

from __future__ import annotations

import builtins
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from optree.functools import partial as Partial

from fandhe.core import dtypes, key_paths, pytree
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError, TreeError
from fandhe.core.key_paths import DictKey, FlattenedIndexKey, GetAttrKey, KeyEntry, SequenceKey, keystr
from fandhe.core.pytree import IsLeaf, Structure, Tree
from fandhe.core.spec import Shape, describe
from fandhe.numpy import operands
from fandhe.primitives import concatenation, indexing, layout
from fandhe.primitives.casts import convert

__all__ = [
    "DictKey", "FlattenedIndexKey", "GetAttrKey", "KeyEntry", "KeyPath", "Partial", "PyTreeDef",
    "SequenceKey", "all", "broadcast", "flatten", "flatten_with_path", "keystr", "leaves", "leaves_with_path",
    "map", "map_with_path", "ravel", "ravel_pytree", "reduce", "register_dataclass", "register_node",
    "register_pytree_node", "register_pytree_node_class", "register_pytree_with_keys",
    "register_pytree_with_keys_class", "register_static", "static", "structure", "transpose", "tree_all",
    "tree_broadcast", "tree_flatten", "tree_flatten_with_path", "tree_leaves", "tree_leaves_with_path",
    "tree_map", "tree_map_with_path", "tree_reduce", "tree_structure", "tree_transpose", "tree_unflatten",
    "treedef_is_leaf", "unflatten",
]  # fmt: skip

Path = tuple[Any, ...]
KeyPath = Path
PyTreeDef = Structure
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


def treedef_is_leaf(treedef: Structure) -> bool:
    """Whether the structure has no children, as that of a leaf or of None."""
    return treedef.is_leaf(strict=False)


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
    """`flatten`, with `(path, leaf)` for each leaf. A path is a tuple of keys and positions.

    Each of those also has the attribute of JAX's entry: `key`, `idx` or `name`.
    """
    found, treedef = flatten(tree, is_leaf)
    return list(zip(key_paths.plain_paths(treedef), found, strict=True)), treedef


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
    paths = iter(key_paths.plain_paths(structure(tree, is_leaf)))
    return map(lambda *parts: f(next(paths), *parts), tree, *rest, is_leaf=is_leaf)


def tree_flatten_with_path(tree: Tree, is_leaf: IsLeaf = None) -> tuple[list[tuple[Path, Any]], Structure]:
    """`flatten_with_path`, with entries that print and compare as JAX's do."""
    found, treedef = flatten(tree, is_leaf)
    return list(zip(key_paths.key_paths(treedef), found, strict=True)), treedef


def tree_leaves_with_path(tree: Tree, is_leaf: IsLeaf = None) -> list[tuple[Path, Any]]:
    """`leaves_with_path`, with entries that print and compare as JAX's do.

    >>> tree_leaves_with_path({"layer": [1]})
    [((DictKey(key='layer'), SequenceKey(idx=0)), 1)]
    """
    return tree_flatten_with_path(tree, is_leaf)[0]


def tree_map_with_path(f: Callable[..., Any], tree: Tree, *rest: Tree, is_leaf: IsLeaf = None) -> Tree:
    """`map_with_path`, with entries that print and compare as JAX's do."""
    paths = iter(key_paths.key_paths(structure(tree, is_leaf)))
    return map(lambda *parts: f(next(paths), *parts), tree, *rest, is_leaf=is_leaf)


def broadcast(prefix_tree: Tree, full_tree: Tree, is_leaf: IsLeaf = None) -> Tree:
    """`full_tree`, with each leaf replaced by the leaf of `prefix_tree` that is above it.

    >>> broadcast((0, 1), (5, [6, 7]))
    (0, [1, 1])
    """
    found, treedef = flatten(prefix_tree, is_leaf)
    branches = zip(found, _flatten_up_to("tree.broadcast", treedef, full_tree), strict=True)
    return structure(full_tree).unflatten(leaf for leaf, branch in branches for _ in leaves(branch))


def ravel(tree: Tree) -> tuple[Array, Callable[[ArrayLike], Tree]]:
    """All the elements of all the leaves as one vector, and the function that turns such a vector back.

    Integers do not widen the floats beside them. If the leaves have several dtypes, each gets its own back.
    Otherwise they get that of the vector.

    >>> vector, unravel = ravel({"w": np.ones((1, 2)), "b": 3.0})
    >>> vector
    Array([3., 1., 1.], dtype=float64)
    >>> unravel(2 * vector)["w"]
    Array([[2., 2.]], dtype=float64)
    """
    found, treedef = flatten(tree)
    given = [operands.as_operand("tree.ravel", leaf) for leaf in found]
    values = [operands.value_of("tree.ravel", x) for x in given]
    inexact = [x for x, value in zip(given, values, strict=True) if dtypes.is_inexact(value.dtype)]
    dtype = operands.common_dtype(*(inexact or given)) if given else dtypes.FLOAT32
    types = tuple(
        (
            value.shape,
            dtype if operands.is_weak(x) and value.dtype.kind == dtypes.kind(dtype) else value.dtype,
        )
        for x, value in zip(given, values, strict=True)
    )
    parts = [layout.reshape(convert(x, dtype), (x.size,)) for x in values]
    vector = concatenation.concat(parts, 0) if parts else np.zeros(0, dtype)
    return operands.owned(vector), _Unravel(treedef, types)


@dataclasses.dataclass(frozen=True)
class _Unravel:
    """The inverse of `ravel`. Equal ones share their compiled code as static arguments of `jit`."""

    treedef: Structure
    types: tuple[tuple[Shape, dtypes.DType], ...]

    def __call__(self, vector: ArrayLike) -> Tree:
        flat = operands.value_of("tree.ravel", vector)
        ends = list(itertools.accumulate((math.prod(shape) for shape, _ in self.types), initial=0))
        if flat.shape != (ends[-1],):
            raise ShapeError(
                f"tree.ravel: the tree has {ends[-1]} elements, and cannot hold {describe(flat)}."
            )
        is_mixed, found = len({dtype for _, dtype in self.types}) > 1, []
        for (shape, dtype), bounds in zip(self.types, itertools.pairwise(ends), strict=True):
            part = layout.reshape(indexing.cut(flat, 0, range(*bounds)), shape)
            found.append(operands.owned(convert(part, dtype) if is_mixed else part))
        return self.treedef.unflatten(found)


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


def register_pytree_with_keys(
    nodetype: type,
    flatten_with_keys: Callable[[Any], tuple[Iterable[tuple[Any, Any]], Any]],
    unflatten_func: Callable[[Any, Any], Any],
    flatten_func: Callable[[Any], tuple[Iterable[Any], Any]] | None = None,
) -> None:
    """`register_node`, with each child in a pair `(key entry, child)`. `flatten_func` is not needed."""

    def split(node: Any) -> Any:
        keyed, aux = flatten_with_keys(node)
        pairs = list(keyed)
        return [child for _, child in pairs], aux, [key for key, _ in pairs]

    pytree.register(nodetype, split, unflatten_func)


def register_pytree_node_class(cls: Class) -> Class:
    """Registers a class that has `tree_flatten()` and the class method `tree_unflatten(aux, children)`."""
    register_node(cls, *_methods("register_pytree_node_class", cls, "tree_flatten"))
    return cls


def register_pytree_with_keys_class(cls: Class) -> Class:
    """Registers a class that has `tree_flatten_with_keys()` and the class method `tree_unflatten`."""
    register_pytree_with_keys(
        cls, *_methods("register_pytree_with_keys_class", cls, "tree_flatten_with_keys")
    )
    return cls


def _methods(operation: str, cls: Any, split: str) -> tuple[Any, Any]:
    if not (hasattr(cls, split) and hasattr(cls, "tree_unflatten")):
        raise DTypeError(f"tree.{operation}: {cls!r} needs the methods {split} and tree_unflatten.")
    return getattr(cls, split), cls.tree_unflatten


def register_static(cls: Class) -> Class:
    """Registers a hashable class as a node with no leaves, so that transforms take it as static."""
    register_node(cls, lambda node: ((), node), lambda node, _: node)
    return cls


def static(**options: Any) -> Any:
    """`dataclasses.field`, for a field that `register_dataclass` makes part of the structure."""
    metadata = {**options.pop("metadata", {}), "static": True}
    return dataclasses.field(metadata=metadata, **options)


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def register_dataclass(
    nodetype: Class,
    data_fields: Sequence[str] | None = None,
    meta_fields: Sequence[str] | None = None,
    drop_fields: Sequence[str] = (),
) -> Class:
    """Registers a dataclass as a pytree node, and returns it.

    Its fields are children, except `meta_fields` and those with `metadata={"static": True}`, which must be
    hashable and become part of the structure. `data_fields` lists the children instead, in their order.
    `drop_fields` go back to their defaults. With both lists, the class need only take them as keywords.

    >>> @register_dataclass
    ... @dataclasses.dataclass
    ... class Layer:
    ...     weight: float
    ...     name: str = dataclasses.field(metadata={"static": True})
    >>> leaves(Layer(2.0, "first"))
    [2.0]
    """
    meta, dropped = _listed(meta_fields or ()), _listed(drop_fields)
    if dataclasses.is_dataclass(nodetype):
        fields = [field for field in dataclasses.fields(nodetype) if field.init and field.name not in dropped]
        names = [field.name for field in fields]
        if data_fields is None or meta_fields is None:
            meta += [
                field.name for field in fields if field.metadata.get("static") and field.name not in meta
            ]
        data = [name for name in names if name not in meta] if data_fields is None else _listed(data_fields)
        if sorted(data + meta) != sorted(names):
            raise ArgumentError(
                f"tree.register_dataclass: meta_fields {meta} and data_fields {data} must divide up {names}."
            )
    elif data_fields is None or meta_fields is None:
        raise DTypeError(f"tree.register_dataclass: {nodetype!r} is not a dataclass. Use tree.register_node.")
    else:
        data = _listed(data_fields)
    register_node(
        nodetype,
        lambda node: ([getattr(node, name) for name in data], tuple(getattr(node, name) for name in meta)),
        lambda aux, children: nodetype(**dict(zip([*meta, *data], [*aux, *children], strict=True))),
    )
    key_paths.FIELD_NAMES[nodetype] = data
    return nodetype


# The spellings of `jax.tree_util` and `jax.flatten_util`.
tree_all, tree_broadcast, tree_flatten, tree_leaves, tree_map = all, broadcast, flatten, leaves, map
tree_reduce, tree_structure, tree_transpose, tree_unflatten = reduce, structure, transpose, unflatten
register_pytree_node, ravel_pytree = register_node, ravel
