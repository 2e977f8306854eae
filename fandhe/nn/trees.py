"""The containers that may hold layers, and the check that a tree of parameters fits its model."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, MutableSequence
from types import SimpleNamespace
from typing import Any

import optree

from fandhe.core import dtypes, pytree
from fandhe.core.errors import ShapeError, TreeError
from fandhe.core.spec import Spec


def children(value: Any) -> dict[Any, Any] | list[Any] | None:
    """The entries of a container, as a dict if they have names. None if `value` is not a container."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, (tuple, MutableSequence)):
        return list(value)
    if value is None or callable(value):
        return None
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if optree.tree_is_leaf(value, namespace=pytree.NAMESPACE):
        return None
    return optree.tree_flatten_one_level(value, namespace=pytree.NAMESPACE).children


def by_key(entries: Any) -> dict[Any, Any]:
    """A mapping or a sequence as a dict, by key or by position."""
    return dict(entries if isinstance(entries, Mapping) else enumerate(entries))


def check_tree(operation: str, path: str, given: Any, wanted: Any) -> None:
    """Raises unless `given` has the structure and shapes of `wanted`, a tree of `Spec`s."""
    if isinstance(wanted, Spec):
        shape = getattr(given, "shape", () if type(given) in dtypes.DEFAULTS else None)
        if shape is None:
            raise TreeError(
                f"{operation}: {path} must be an array of shape {wanted.shape}, not {_describe(given)}."
            )
        if shape != wanted.shape:
            raise ShapeError(
                f"{operation}: {path} has shape {tuple(shape)}, but the model needs {wanted.shape}. "
                "Print the model to see the shapes that it takes."
            )
        return
    if isinstance(wanted, dict):
        names: Any = wanted.keys()
        fits = isinstance(given, Mapping) and given.keys() == names
    else:
        names = range(len(wanted))
        fits = isinstance(given, (list, tuple)) and len(given) == len(wanted)
    if not fits:
        raise TreeError(f"{operation}: {path} must be {_describe(wanted)}, not {_describe(given)}.")
    for name in names:
        check_tree(operation, f"{path}[{name!r}]", given[name], wanted[name])


def _describe(node: Any) -> str:
    if isinstance(node, Mapping):
        return f"a dict with the keys {list(node)}"
    if isinstance(node, (list, tuple)):
        return f"a list of {len(node)} entries"
    return f"an array of shape {tuple(node.shape)}" if hasattr(node, "shape") else repr(node)
