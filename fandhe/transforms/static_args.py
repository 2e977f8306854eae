"""Tells apart static values that are equal but trace differently: 2, 2.0 and True, or 0.0 and -0.0.

`jit` looks up a trace by hash and equality. Where that can confuse two values, `differs` looks inside.
"""

from __future__ import annotations

import contextlib
import operator
from collections import deque
from collections.abc import Iterable, Mapping, Set
from numbers import Number
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from fandhe.core.foreign import has_buffer
from fandhe.core.pytree import Structure

# Equal values of these types can differ: in the sign of zero, the unit, or the stop.
_BY_REPR = (float, complex, np.inexact, np.timedelta64, np.datetime64, range)
_UNIQUE = (str, type, FunctionType, type(None))


class Ambiguous(NamedTuple):
    """Static arguments by position or name, and the data of pytree nodes by their order."""

    arguments: dict[Any, Any]
    nodes: dict[int, Any]


def key(value: Any) -> Any:
    """A static argument as part of a cache key. In it a NaN equals a NaN."""
    if type(value) is tuple:
        return tuple(map(key, value))
    return type(value), repr(value) if isinstance(value, _BY_REPR) else value


def _node_data(structure: Structure) -> list[Any]:
    """The keys of each dict, and the auxiliary data of each registered node."""
    found: list[Any] = []
    structure.walk(range(structure.num_leaves), lambda kind, data, children: found.append(data))
    return found


def _consists_of(value: Any, kinds: tuple[type, ...], containers: tuple[type, ...]) -> bool:
    if type(value) in containers:
        return all(_consists_of(each, kinds, containers) for each in value)
    return isinstance(value, kinds)


def ambiguous(static: dict[Any, Any], structure: Structure) -> Ambiguous | None:
    """The static values that could equal a value which traces differently. Usually None."""
    keyed = (*_UNIQUE, *_BY_REPR, int, np.integer)
    found = Ambiguous(
        {name: x for name, x in static.items() if not _consists_of(x, keyed, (tuple,))},
        {i: x for i, x in enumerate(_node_data(structure)) if not _consists_of(x, _UNIQUE, (tuple, list))},
    )
    return found if any(found) else None


def differs(known: Ambiguous, static: Any, structure: Structure) -> bool:
    """Whether a call that equals the `known` one has another type, or sign of zero, somewhere inside."""
    data = _node_data(structure) if known.nodes else []
    pending = [(x, static[name]) for name, x in known.arguments.items() if x is not static[name]]
    pending += [(x, data[i]) for i, x in known.nodes.items() if not _same_items(x, data[i])]
    seen = {}
    while pending:
        a, b = pair = pending.pop()
        if a is b or (id(a), id(b)) in seen:
            continue
        seen[id(a), id(b)] = pair  # Kept alive, so that no other pair gets these ids.
        if type(a) is not type(b) or isinstance(a, (Number, range)) or has_buffer(a):
            if _type_and_bits(a) != _type_and_bits(b) and _equal(a, b):
                return True
        else:
            pending += _paired_children(a, b)
    return False


def _same_items(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) in (tuple, list) and all(map(operator.is_, a, b)))


def _type_and_bits(x: Any) -> Any:
    if isinstance(x, np.ndarray):
        return x.dtype, x.tobytes()
    return type(x), getattr(x, "dtype", None), isinstance(x, (Number, np.generic, range)) and repr(x)


def _equal(a: Any, b: Any) -> bool:
    """Parts that are unequal inside equal objects, such as caches, are ignored, as `__eq__` ignores them."""
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        return bool(np.all(a == b))
    return False


def _paired_children(a: Any, b: Any) -> Iterable[tuple[Any, Any]]:
    """The matching items and attributes of two objects of one type."""
    if isinstance(a, (tuple, list, deque)):
        yield from zip(a, b, strict=False)
    elif isinstance(a, (Set, Mapping)):
        twins = {x: x for x in b}
        for x in filter(twins.__contains__, a):
            yield x, twins[x]
            if isinstance(a, Mapping):
                yield a[x], b[x]
    if not isinstance(a, _UNIQUE):
        yield object.__getstate__(a), object.__getstate__(b)
