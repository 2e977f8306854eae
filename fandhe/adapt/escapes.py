"""What a transform leaves behind in the user's objects, and how that becomes plain NumPy again.

Adapted code notes each object that it stores to. When the transform returns, traced values in the objects
that are still alive are replaced by their plain values, and NumPy arrays take back their shadows' elements.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import CellType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, Protocol

import numpy as np

from fandhe.adapt import shadows, staging
from fandhe.adapt.rewrite import REWRITTEN
from fandhe.adapt.shadows import NDArray, Shadow
from fandhe.adapt.values import (
    ARRAYS,
    ATOMS,
    Subclassed,
    arrays_in,
    as_plain,
    instance_like,
    number_of,
    root_of,
)
from fandhe.core.array import Array, View, is_scalar
from fandhe.core.errors import AliasingError, UnsupportedError
from fandhe.core.spec import Value
from fandhe.core.trace import DerivativeTracer, Trace, Tracer, open_traces

# The transforms that trace a function once and may run it any number of times.
_CONTROL_FLOW = ("checkpoint", "cond", "fori_loop", "scan", "switch", "while_loop")
# The records of the open traces in which a traced value has been made into text.
PRINTING: set[Escapes] = set()
_CONTAINERS = (tuple, list, dict, deque, SimpleNamespace, FunctionType, functools.partial)


class Replacement:
    """Applies `change` to the arrays in containers and objects, in place except in tuples."""

    def __init__(self, change: Callable[[Any], Any], changed: Callable[[Any], None] | None = None) -> None:
        self.change, self.changed = change, changed
        self.seen: set[int] = set()

    def within(self, x: Any, objects: int = 0) -> Any:
        """`x` after the change, which goes `objects` objects deep."""
        if type(x) in ATOMS:
            return x
        if type(x) in ARRAYS or (isinstance(x, np.ndarray) and x.dtype.kind != "O"):
            return self.change(x)
        if isinstance(x, tuple):
            parts = [self.within(part, objects) for part in x]
            if list(map(id, parts)) == list(map(id, x)) or not (type(x) is tuple or hasattr(x, "_make")):
                return x
            return tuple.__new__(type(x), parts)
        if id(x) not in self.seen:
            self.seen.add(id(x))
            if isinstance(x, dict):
                self._update(x, dict.items(x), dict.__setitem__, objects)
            elif type(x) is CellType:
                with contextlib.suppress(ValueError):  # It is empty.
                    x.cell_contents = self.within(x.cell_contents)
            elif type(x) is SimpleNamespace:
                self.within(vars(x), objects)
            elif type(x) in (list, deque) and not ATOMS.issuperset(map(type, x)):
                self._update(x, enumerate(x), operator.setitem, objects)
            if objects and type(x).__module__ != "builtins" and not isinstance(x, (type, ModuleType)):
                self._update(x, _slots(x), lambda x, slot, new: slot.__set__(x, new), objects - 1)
                if type(x).__dictoffset__:
                    self.within(object.__getattribute__(x, "__dict__"), objects - 1)
        return x

    def _update(self, x: Any, items: Iterable[Any], store: Callable[..., Any], objects: int) -> None:
        for key, old in list(items):
            if (new := self.within(old, objects)) is not old:
                store(x, key, new)
                if self.changed is not None:
                    self.changed(x)


class _Leftovers(Replacement):
    """Also looks in arrays of objects, partial functions, and the functions that adapted code made."""

    def __init__(self, change: Callable[[Any], Any]) -> None:
        super().__init__(change)
        self.instances: dict[int, tuple[Any, Any]] = {}

    def _instance(self, x: Subclassed) -> Any:
        if id(x) not in self.instances:
            number = self.change(number_of(x))
            new = instance_like(x, number) if type(number) is float else x
            self.instances[id(x)] = x, new
            self.within(getattr(new, "__dict__", None))
        return self.instances[id(x)][1]

    def within(self, x: Any, objects: int = 0) -> Any:
        if type(x) is Subclassed:
            return self._instance(x)
        if id(x) in self.seen:
            return x
        if type(x) is np.ndarray and x.dtype.kind == "O":
            self.seen.add(id(x))
            if x.flags.writeable:
                self._update(x, np.ndenumerate(x), operator.setitem, 0)
        elif type(x) is FunctionType and REWRITTEN.get(id(x.__code__)) is True:
            self.seen.add(id(x))
            x.__defaults__ = self.within(x.__defaults__)
            self.within((x.__kwdefaults__, x.__closure__, vars(x)))
        elif type(x) is functools.partial:
            self.seen.add(id(x))
            partial: Any = x
            partial.__setstate__(self.within((x.func, x.args, x.keywords, vars(x))))
        return super().within(x, objects)


def _slots(x: Any) -> Iterator[tuple[Any, Any]]:
    for cls in type(x).__mro__:
        for member in vars(cls).values() if "__slots__" in vars(cls) else ():
            if type(member) is MemberDescriptorType:
                with contextlib.suppress(AttributeError):
                    yield member, member.__get__(x)


def without_closed(value: Value) -> Value:
    """`value` without the derivatives of transforms that have returned."""
    while isinstance(value, DerivativeTracer) and value.trace.closed:
        value = value.primal
    return value


class Changed(Protocol):
    def owner(self) -> Any:
        """The object, or None once nothing else refers to it."""

    def restore(self, may_wait: bool) -> bool:
        """Gives the object its own form back, unless it is still traced and `may_wait`. True if it did."""


class Escapes:
    """What adapted code has stored while one trace was the innermost. It is that trace's `on_exit`."""

    def __init__(self) -> None:
        self.shadows: list[Shadow] = []
        self.holders: dict[int, Any] = {}
        # Objects of other libraries that stand in a changed form until the transform returns.
        self.changed: list[Changed] = []
        # Classes, modules and dicts of globals, by their id and the name that was assigned to.
        self.members: dict[tuple[int, str], Any] = {}
        # The results of functions under `lru_cache`, and entries of dicts like it, that may be traced.
        self.cached: dict[Any, Any] = {}
        # For each loop, how often `bisection` has watched it and seen no search.
        self.trials: dict[Any, int] = {}
        # The traced numbers that were made into text, which must not come back as constants.
        self.printed: set[Any] = set()
        # The refusals that a `finally` block may have discarded.
        self.refusals: list[BaseException] = []
        # Holders that nothing else refers to are dropped when there are this many.
        self.limit = 64
        # For the id of each root `Array` that was replaced: itself, and the NumPy array with its elements.
        self._memory: dict[int, tuple[Array, NDArray]] = {}

    def drop_dead(self) -> None:
        self.shadows = [shadow for shadow in self.shadows if shadow.owner() is not None]
        self.changed = [each for each in self.changed if each.owner() is not None]
        self.holders[0] = object()
        unused = sys.getrefcount(self.holders[0])
        for key in list(self.holders):
            if sys.getrefcount(self.holders[key]) <= unused:
                del self.holders[key]
        self.limit = 64 + 2 * max(len(self.holders), len(self.shadows), len(self.changed))

    def __call__(self, trace: Trace, failed: bool) -> None:
        self.cached.clear()
        PRINTING.discard(self)
        self.drop_dead()
        if trace.refused is not None and trace.refused.thread != threading.get_ident():
            self.refusals.append(trace.refused.error)
        outer, errors = current(), [error for error in self.refusals if not hasattr(error, "is_handled")]
        for shadow in self.shadows:
            shadow.root._value = value = without_closed(shadow.root._value)
            shadow.root._version += 1
            if trace.transform in _CONTROL_FLOW and shadow.owner() is not None:
                errors.append(_outer_write(trace))
            if isinstance(value, Tracer) and outer is not None:
                outer.shadows.append(shadow)
                continue
            try:
                memory = shadow.release(shadow.before if isinstance(value, Tracer) else value)
            except AliasingError as error:
                errors.append(error)
                continue
            if memory is not None:
                self._memory[id(shadow.root)] = shadow.root, memory
                self._memory[id(shadow.handle)] = shadow.handle, shadow.owner()  # type: ignore[assignment]
        for each in self.changed:
            if trace.transform in _CONTROL_FLOW:
                errors.append(_outer_write(trace))
            if not each.restore(may_wait=outer is not None) and outer is not None:
                outer.changed.append(each)
        replacement = _Leftovers(self._plain)
        for holder in self.holders.values():
            replacement.within(holder, 1)
        for (_, name), owner in self.members.items():
            old = (owner if type(owner) is dict else vars(owner)).get(name)
            if (new := replacement.within(old)) is not old:
                (dict.__setitem__ if type(owner) is dict else setattr)(owner, name, new)
        if outer is not None:
            outer.holders |= self.holders
            outer.members |= self.members
        if errors and not failed:
            raise errors[0]

    def _plain(self, x: Any) -> Any:
        if type(x) not in ARRAYS:
            return x
        if id(x) in self._memory:
            return self._memory[id(x)][1]
        root = root_of(x)
        if id(root) not in self._memory:
            value = without_closed(root._value)
            if value is root._value:
                return x
            if isinstance(value, Tracer):
                root._value = value
                root._version += 1
                return x
            if is_scalar(x):
                return as_plain(x, value)
            self._memory[id(root)] = root, np.array(value, order="C")
        memory = self._memory[id(root)][1]
        for lens in x._lenses() if isinstance(x, View) else ():
            memory = lens.get(memory)
        self._memory[id(x)] = x, np.asarray(memory)
        return self._memory[id(x)][1]


def _outer_write(trace: Trace) -> AliasingError:
    return AliasingError(
        f"assignment: the function that {trace.transform} traced stored to a NumPy array from outside it. "
        "That would happen once, not each time the function runs. Pass the array in, and return it."
    )


def current() -> Escapes | None:
    """The record of this thread's innermost trace."""
    traces = open_traces()
    if not traces:
        return None
    if traces[-1].on_exit is None:
        traces[-1].on_exit = Escapes()
    return traces[-1].on_exit  # type: ignore[return-value]


def may_escape(value: Any) -> bool:
    """Whether `value` may be traced, or hold what is. Other objects are noted when they are stored to."""
    if type(value) is np.ndarray:
        return bool(value.dtype.kind == "O")
    return type(value) in ARRAYS or type(value) is Subclassed or isinstance(value, _CONTAINERS)


def note(holder: Any) -> None:
    """Records that `holder` may now have a traced value in it."""
    if (escapes := current()) is not None:
        escapes.holders[id(holder)] = holder
        if len(escapes.holders) > escapes.limit:
            escapes.drop_dead()


def note_changed(changed: Changed) -> None:
    if (escapes := current()) is not None:
        escapes.changed.append(changed)
        if len(escapes.changed) > escapes.limit:
            escapes.drop_dead()


def note_globals(names: tuple[str, ...]) -> None:
    """Records the globals that the calling function may assign to."""
    note_members(sys._getframe(1).f_globals, names)


def note_cells(closure: Any) -> None:
    """Records the nonlocal variables that the calling function may assign to, which `closure` names."""
    for cell in closure.__closure__:
        note(cell)


def note_members(owner: Any, names: tuple[str, ...]) -> None:
    if (escapes := current()) is not None:
        escapes.members |= {(id(owner), name): owner for name in names}


def refused(error: Exception, values: Any) -> Exception:
    """`error`, which the traces of `values` will raise again if it ends another thread than theirs."""
    if not open_traces():
        for x in arrays_in(values):
            if isinstance(x._value, Tracer):
                x._value.trace.note_refusal(error)
    return error


def writable(x: Any, values: Any) -> Any:
    """`x` as something that traced `values` can be stored in: for a NumPy array, its shadow."""
    x = shadows.live(x)
    if not isinstance(x, np.ndarray) or x.dtype.kind == "O":
        return x
    if not x.flags.writeable:
        raise ValueError("assignment destination is read-only")
    escapes = current()
    if escapes is None or type(x) is not np.ndarray:
        where = "in a thread that the transform did not start" if escapes is None else "in this subclass"
        error = UnsupportedError(
            f"assignment: a traced value cannot be stored {where}: the array is a {type(x).__name__}. "
            "Store it in a plain NumPy array, in the thread that called the transform."
        )
        raise refused(error, values)
    escapes.shadows.append(shadow := Shadow(shadows.owner_of(x)))
    for listener in staging.ON_SHADOW:
        listener(shadow)
    if len(escapes.shadows) > escapes.limit:
        escapes.drop_dead()
    return shadows.live(x)
