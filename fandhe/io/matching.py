"""`load(like=...)`: checks loaded data against a template tree, and gives it that tree's containers."""

from __future__ import annotations

from typing import Any

import numpy as np
import optree

from fandhe.core import foreign, placement, pytree
from fandhe.core.array import Array
from fandhe.core.errors import DTypeError, ShapeError, TreeError
from fandhe.core.pytree import Tree
from fandhe.core.spec import describe
from fandhe.io.encoding import PYTHON_SCALARS, Opaque, Path, dotted_name, format_path, is_leaf, one_level


def _describe_node(node: Tree) -> str:
    """A description of the node. Two nodes are compatible if their descriptions are equal."""
    if node is None:
        return "None"
    if isinstance(node, Opaque):
        return f"a {node.name} of {len(node.children)} entries"
    if is_leaf(node):
        return "a string" if isinstance(node, str) else "an array or a number"
    if isinstance(node, dict):
        return f"a dict with the keys {sorted(node, key=repr)}"
    if optree.is_namedtuple(node):
        return f"a named tuple with the fields {list(node._fields)}"
    return f"a {type(node).__name__} of {len(one_level(node)[0])} entries"


def _as_shaped(leaf: Any) -> Any:
    if foreign.is_foreign(leaf):
        return foreign.buffer_of("load", leaf)
    return np.asarray(leaf) if type(leaf) in PYTHON_SCALARS else leaf


def _match_leaf(found: Any, like: Any, place: str) -> Any:
    if type(like) in PYTHON_SCALARS and getattr(found, "shape", ()) == ():
        return found
    have, want = _as_shaped(found), _as_shaped(like)
    if not hasattr(want, "shape"):
        raise DTypeError(f"load: like= must hold arrays or numbers, but {place} is a {type(like).__name__}.")
    if (have.shape, have.dtype) != (want.shape, want.dtype):
        error = ShapeError if have.shape != want.shape else DTypeError
        raise error(f"load: {place} is {describe(have)} in the file, but {describe(want)} in like=.")
    is_placed = isinstance(like, Array) and isinstance(found, Array)
    return placement.placed("load", found, like.device) if is_placed else found


def match_like(found: Tree, like: Tree, path: Path = ()) -> Tree:
    """The leaves of `found` in the containers of `like`. The two must agree in shapes and dtypes."""
    if _describe_node(found) != _describe_node(like):
        raise TreeError(
            f"load: {format_path(path)} is {_describe_node(found)} in the file, "
            f"but {_describe_node(like)} in like=."
        )
    if like is None:
        return None
    if is_leaf(like):
        return _match_leaf(found, like, format_path(path))
    wanted, structure = one_level(like)
    if isinstance(found, dict):
        children = [found[key] for key, _ in wanted]
    else:
        children = found.children if isinstance(found, Opaque) else found
    return structure.unflatten(
        match_like(child, model, (*path, key)) for child, (key, model) in zip(children, wanted, strict=True)
    )


def named_leaves(like: Tree, path: Path = ()) -> list[tuple[str, Any]]:
    """`(dotted name, leaf)` for each leaf."""
    if is_leaf(like):
        return [(dotted_name(path), like)]
    children = [] if like is None else one_level(like)[0]
    return [leaf for key, child in children for leaf in named_leaves(child, (*path, key))]


def nest_like(tensors: dict[str, Array], like: Tree) -> Tree:
    """Another tool's tensors as the tree `like`, each at the path that its dotted name spells."""
    named = named_leaves(like)
    names = {name for name, _ in named}
    if names != tensors.keys():
        missing, extra = sorted(names - tensors.keys()), sorted(tensors.keys() - names)
        raise TreeError(
            f"load: like= does not fit the file, which lacks {len(missing)} of its tensors {missing[:5]} "
            f"and has {len(extra)} others {extra[:5]}. Load with no like= for a flat dict to pick from."
        )
    leaves = (_match_leaf(tensors[name], model, repr(name)) for name, model in named)
    return pytree.flatten_ordered(like)[1].unflatten(leaves)


def check_no_opaque(tree: Tree) -> None:
    for leaf in pytree.flatten(tree, lambda node: isinstance(node, Opaque))[0]:
        if isinstance(leaf, Opaque):
            raise TreeError(
                f"load: the file holds a {leaf.name}, and no code to build one. "
                "Pass a tree of the same structure as like=."
            )
