"""The entries of a path into a pytree, as in `jax.tree_util`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import optree

from fandhe.core.pytree import Structure

# The names of the children of each registered dataclass.
FIELD_NAMES: dict[type, Sequence[str]] = {}


class KeyEntry:
    """One step of a path: from a node to one of its children."""

    _attribute: ClassVar[str]
    _format: ClassVar[str]
    _label: Any

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, KeyEntry):
            return NotImplemented
        return (self._format, self._label) == (other._format, other._label)

    def __hash__(self) -> int:
        return hash(self._label)

    def __str__(self) -> str:
        return self._format.format(self._label)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._attribute}={self._label!r})"


class DictKey(KeyEntry):
    """The step to the item `key` of a dict."""

    __match_args__ = ("key",)
    _attribute, _format = "key", "[{!r}]"

    def __init__(self, key: Any) -> None:
        self.key = self._label = key


class SequenceKey(KeyEntry):
    """The step to the position `idx` of a list or a tuple."""

    __match_args__ = ("idx",)
    _attribute, _format = "idx", "[{}]"

    def __init__(self, idx: int) -> None:
        self.idx = self._label = idx


class GetAttrKey(KeyEntry):
    """The step to the field `name` of a named tuple or a dataclass."""

    __match_args__ = ("name",)
    _attribute, _format = "name", ".{}"

    def __init__(self, name: str) -> None:
        self.name = self._label = name


class FlattenedIndexKey(KeyEntry):
    """The step to the child number `key` of a registered class that does not name its children."""

    __match_args__ = ("key",)
    _attribute, _format = "key", "[<flat index {}>]"

    def __init__(self, key: int) -> None:
        self.key = self._label = key


def _entry(step: optree.PyTreeEntry) -> Any:
    if step.kind != optree.PyTreeKind.CUSTOM:
        if isinstance(step, (optree.NamedTupleEntry, optree.StructSequenceEntry)):
            return GetAttrKey(step.field)
        return (DictKey if issubclass(step.type, dict) else SequenceKey)(step.entry)
    if type(step.entry) is not int:
        return step.entry
    names = FIELD_NAMES.get(step.type)
    return FlattenedIndexKey(step.entry) if names is None else GetAttrKey(names[step.entry])


def key_paths(structure: Structure) -> list[tuple[Any, ...]]:
    """The path to each leaf, as `KeyEntry`s."""
    return [tuple(map(_entry, accessor)) for accessor in structure.accessors()]


@functools.cache
def _mixed_class(plain: type, kind: type) -> type:
    """A class that compares, prints and pickles as `plain` does, and has the attributes of `kind`."""
    methods = {
        "__str__": str.__str__ if plain is str else plain.__repr__,
        "__reduce__": lambda self: (plain, (plain(self),)),
    }
    return type(kind.__name__, (plain, kind), methods)


def _labelled(plain: Any, entry: Any) -> Any:
    if type(plain) not in (str, int, float, tuple) or not isinstance(entry, KeyEntry):
        return plain
    classes: tuple[Any, Any] = type(plain), type(entry)
    mixed = _mixed_class(*classes)(plain)
    vars(mixed).update(vars(entry))
    return mixed


def plain_paths(structure: Structure) -> list[tuple[Any, ...]]:
    """The path to each leaf, as keys and positions. Those of built-in types are `KeyEntry`s as well."""
    return [
        tuple(_labelled(step.entry, _entry(step)) for step in accessor) for accessor in structure.accessors()
    ]


def keystr(keys: Sequence[Any], *, simple: bool = False, separator: str = "") -> str:
    """A path as text, such as `['layers'][0].weight`. With `simple`, each entry is just its label.

    >>> keystr((DictKey("layers"), SequenceKey(0)), simple=True, separator="/")
    'layers/0'
    """

    def show(key: Any) -> str:
        if not isinstance(key, KeyEntry):
            return str(key)
        return str(key._label) if simple else KeyEntry.__str__(key)

    return separator.join(map(show, keys))
