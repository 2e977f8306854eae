"""Encodes a pytree as named tensors and a JSON description of its structure, and decodes it."""

from __future__ import annotations

import collections
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import optree

from fandhe._moved import MOVED
from fandhe.core import dtypes, foreign, pytree
from fandhe.core.array import Array, WeakScalar
from fandhe.core.errors import DTypeError
from fandhe.core.foreign import NDArray
from fandhe.core.pytree import Tree
from fandhe.core.trace import concrete
from fandhe.numpy.operands import value_of

Path: TypeAlias = tuple[Any, ...]

PYTHON_SCALARS = (bool, int, float, complex, str)


class Opaque(NamedTuple):
    """A node of a class that a file cannot describe. Only `like=` can rebuild it."""

    name: str
    children: list[Tree]


def dotted_name(path: Path) -> str:
    """The name of the tensor at `path`."""
    return ".".join(map(str, path)) if path else "array"


def format_path(path: Path) -> str:
    return "tree" + "".join(f"[{step!r}]" for step in path)


def one_level(node: Tree) -> tuple[list[tuple[Any, Tree]], pytree.Structure]:
    """The children of a node with their keys or positions, and the structure that rebuilds the node."""
    asked = iter([False])
    children, structure = optree.tree_flatten(node, lambda _: next(asked, True), namespace=pytree.ORDERED)
    keys = node._fields if optree.is_namedtuple(node) else structure.entries()
    return list(zip(keys, children, strict=True)), structure


def is_leaf(node: Tree) -> bool:
    return optree.tree_is_leaf(node, namespace=pytree.ORDERED)


class Encoder:
    """Encodes a tree as JSON, and collects its arrays in `tensors`."""

    def __init__(self) -> None:
        self.tensors: dict[str, NDArray] = {}

    def encode(self, node: Tree, path: Path = ()) -> Any:
        kind = type(node)
        if node is None or kind in (bool, str):
            return node
        if kind is int:
            return {"int": str(node)}
        if kind is float:
            return {"float": repr(node)}
        if kind is complex:
            return {"complex": [repr(node.real), repr(node.imag)]}
        if is_leaf(node):
            return self._array(node, path)
        children = [(key, self.encode(child, (*path, key))) for key, child in one_level(node)[0]]
        if isinstance(node, dict):
            items = [[self._key(key, path), child] for key, child in children]
            return {"ordered_dict" if kind is collections.OrderedDict else "dict": items}
        if optree.is_namedtuple(node):
            return {"named_tuple": children, "module": kind.__module__, "class": kind.__qualname__}
        entries = [child for _, child in children]
        if kind in (list, tuple):
            return {kind.__name__: entries}
        return {"object": entries, "class": kind.__name__}

    def _key(self, key: Any, path: Path) -> Any:
        if isinstance(key, str):
            return str.__str__(key)
        if type(key) is not int:
            raise DTypeError(
                f"save: the keys of {format_path(path)} must be strings or integers, not {key!r}."
            )
        return self.encode(key)

    def _array(self, leaf: Any, path: Path) -> dict[str, Any]:
        if not foreign.has_buffer(leaf):
            raise DTypeError(
                f"save: {format_path(path)} is a {type(leaf).__name__}, and files hold no code. "
                "Leaves must be arrays, numbers or strings."
            )
        tensor = np.asarray(concrete(value_of(f"save: {format_path(path)}", leaf), "save"), order="C")
        stem = name = dotted_name(path).encode(errors="backslashreplace").decode()
        copies = 1
        while name in self.tensors or name == "__metadata__":
            copies += 1
            name = f"{stem}#{copies}"
        flags = {"weak": True} if type(leaf) is WeakScalar else {}
        if tensor.dtype.kind == "c":
            tensor, flags["pairs"] = np.stack([tensor.real, tensor.imag], -1), True
        self.tensors[name] = tensor
        return {"array": name, **flags}


def _named_tuple(module: str, name: str, fields: list[str], values: Iterable[Tree]) -> Tree:
    """A named tuple of the saved class if that is already imported, or else of a new class."""
    found: Any = sys.modules.get(MOVED.get(module, module))
    for step in name.split("."):
        found = getattr(found, "__dict__", {}).get(step)
    if not (optree.is_namedtuple_class(found) and list(found._fields) == fields):
        define: Any = collections.namedtuple
        found = define(name.rpartition(".")[2], fields, rename=True, module=module)
    return tuple.__new__(found, values)


def decode(encoded: Any, tensors: dict[str, NDArray]) -> Tree:
    """The tree that `encoded` describes. Each tensor that it uses is removed from `tensors`."""
    match encoded:
        case None | bool() | str():
            return encoded
        case {"int": str(text)}:
            return int(text)
        case {"float": str(text)}:
            return float(text)
        case {"complex": [str(real), str(imag)]}:
            return complex(float(real), float(imag))
        case {"array": str(name)}:
            if name not in tensors:
                raise ValueError(f"the tensor {name!r} is missing")
            tensor = tensors.pop(name)
            if encoded.get("pairs"):
                if tensor.shape[-1:] != (2,) or tensor.dtype not in (dtypes.FLOAT32, dtypes.FLOAT64):
                    raise ValueError(f"the tensor {name!r} does not hold pairs of floats")
                tensor = tensor.view(dtypes.complex_dtype(tensor.dtype))[..., 0]
            return WeakScalar(tensor) if encoded.get("weak") else Array(tensor)
        case {"list": list(items)}:
            return [decode(item, tensors) for item in items]
        case {"tuple": list(items)}:
            return tuple(decode(item, tensors) for item in items)
        case {"dict": list(items)} | {"ordered_dict": list(items)}:
            pairs = [(decode(key, {}), decode(item, tensors)) for key, item in items]
            return dict(pairs) if "dict" in encoded else collections.OrderedDict(pairs)
        case {"named_tuple": list(items), "module": str(module), "class": str(name)}:
            values = [decode(item, tensors) for _, item in items]
            return _named_tuple(module, name, [field for field, _ in items], values)
        case {"object": list(items), "class": str(name)}:
            return Opaque(name, [decode(item, tensors) for item in items])
    raise ValueError(f"{encoded!r:.60} describes no node")
