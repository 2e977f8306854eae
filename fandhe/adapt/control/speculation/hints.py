"""What an inner loop was found to carry, kept for the next time that the loop round it is traced.

Each loop takes two or more attempts to find its carry. Without hints, a nest would take exponentially many.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from fandhe.adapt.control.speculation.forms import Form
from fandhe.adapt.control.speculation.optional import Maybe
from fandhe.adapt.control.speculation.slots import Variable
from fandhe.adapt.staging import thread
from fandhe.adapt.values import ARRAYS, ATOMS

# How many objects `nearby` finds, and how many parts of each it looks at.
_MOST_OBJECTS, _MOST_PARTS = 200, 40


class Hints:
    """Objects are made anew each time, so they are known by their place in `nearby`."""

    def __init__(self) -> None:
        self.kinds: dict[Any, Form] = {}
        self.arrays: set[int] = set()
        self.failure: Any = None
        self._inner: dict[Any, Hints] = {}
        self._seen: dict[Any, int] = {}

    def restart(self) -> None:
        self._seen.clear()

    @staticmethod
    def next_for(key: Any) -> Hints:
        """The hints for the next loop with this key, in the step that is being traced."""
        attempt = thread.attempt and thread.attempt.in_loop
        if attempt is None:
            return Hints()
        outer: Hints = attempt.loop.hints
        outer._seen[key] = outer._seen.get(key, 0) + 1
        return outer._inner.setdefault((key, outer._seen[key]), Hints())


def _parts(x: Any) -> Iterable[Any]:
    if type(x) is CellType:
        return [Variable(x).get()]
    if type(x) is Maybe:
        return [x.value]
    if isinstance(x, (list, tuple, dict)):
        return itertools.islice(dict.values(x) if isinstance(x, dict) else x, _MOST_PARTS)
    if type(x) is FunctionType:
        return x.__closure__ or ()
    if type(x) is MethodType:
        return [x.__self__]
    if type(x) in ARRAYS or isinstance(x, (np.ndarray, type, ModuleType)) or not type(x).__dictoffset__:
        return ()
    return [object.__getattribute__(x, "__dict__")]


def nearby(roots: Iterable[Any]) -> list[Any]:
    """`roots`, and the first objects that they lead to."""
    found = [x for x in roots if type(x) not in ATOMS]
    seen = set(map(id, found))
    for x in found:
        if len(found) > _MOST_OBJECTS:
            break
        for part in _parts(x):
            if type(part) not in ATOMS and id(part) not in seen:
                seen.add(id(part))
                found.append(part)
    return found
