"""Arrays that may be the same array, depending on which branch was taken or how many steps were run.

After `x = a if c else b`, `x` is a new array with a link to each of the two, and a traced flag that says
whether it is that one. A write to one end of a link is repeated at the other, where the flag holds. If `x`
may be only a part of `a`, the link has no flag: a write to `a` spoils `x`, and a write to `x` raises.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from fandhe.adapt import escapes, staging
from fandhe.adapt.control.speculation.slots import Elements, Item, Slot
from fandhe.adapt.shadows import BY_HANDLE, SHADOWS, Shadow, live, owner_of
from fandhe.adapt.staging import thread
from fandhe.adapt.values import root_of
from fandhe.core.array import AFTER_WRITE, Array, Shared
from fandhe.core.errors import AliasingError
from fandhe.core.spec import Value
from fandhe.core.trace import Trace, Tracer
from fandhe.primitives.elementwise import convert, where

# The flag of a link between arrays that may overlap in an unknown way.
OVERLAP: Any = object()
_ADVICE = "Take a copy where the variable is assigned, or choose the index rather than the view."


class Memory:
    """The elements that an array and its views share. `owner` gives the NumPy array or the root `Array`."""

    def __init__(self, owner: Any) -> None:
        self.owner = weakref.ref(owner, functools.partial(self._forget, id(owner)))
        self.links: dict[Memory, Any] = {}
        # Whether it stands in for one of several arrays.
        self.is_merged = False
        # Runs before a write to it, or to what it may be a part of, raises or spoils it.
        self.on_conflict: Callable[[], None] | None = None

    def _forget(self, key: int, _: object) -> None:
        MEMORIES.pop(key, None)
        unlink(self)

    def elements(self) -> Elements:
        """Where its value is. A NumPy array gets a shadow for that."""
        return Elements(root_of(escapes.writable(self.owner(), ())))

    def is_traced(self) -> bool:
        owner = self.owner()
        root = SHADOWS[id(owner)].root if id(owner) in SHADOWS else owner
        return isinstance(root, Array) and isinstance(root._value, Tracer)


# By the id of the owner.
MEMORIES: dict[int, Memory] = {}


def owner(x: Any) -> Any:
    """What owns the elements of an array."""
    if isinstance(x, np.ndarray):
        return owner_of(x)
    if type(root := root_of(x)) is Shared:
        return owner_of(root._buffer)
    shadow = BY_HANDLE.get(id(root)) or next((s for s in list(SHADOWS.values()) if s.root is root), None)
    found = None if shadow is None else shadow.owner()
    return root if found is None else found


def memory_of(x: Any) -> Memory:
    if id(found := owner(x)) not in MEMORIES:
        MEMORIES[id(found)] = Memory(found)
    return MEMORIES[id(found)]


def is_linked(x: Any) -> bool:
    return bool(MEMORIES and getattr(MEMORIES.get(id(owner(x))), "links", None))


def _references(slot: Slot) -> int:
    x = slot.get()
    return sys.getrefcount(x)


def _root_references(shadow: Any) -> int:
    return sys.getrefcount(shadow.root)


_HELD_BY_SLOT = _references(Item([[]], 0))
_HELD_BY_SHADOW = _root_references(SimpleNamespace(root=[])) + 1  # It is also the shadow's handle.


def is_private(slot: Slot) -> bool:
    """Whether nothing but `slot` refers to what it holds. A view would refer to the array under it."""
    shadow = SHADOWS.get(id(slot.get()))
    return _references(slot) <= _HELD_BY_SLOT and (
        shadow is None or _root_references(shadow) <= _HELD_BY_SHADOW
    )


class Origin(NamedTuple):
    """What an array was, or may have been, when it was looked at."""

    memory: Memory
    is_whole: bool
    # The flag for each memory that it may share, its own included, and those that are older than the attempt.
    shared: dict[Memory, Any]
    outer: set[Memory]
    owners: list[Any]

    @classmethod
    def of(cls, x: Any, attempt: Any) -> Origin:
        memory = memory_of(x)
        is_whole = type(x) is Array or (
            isinstance(x, np.ndarray) and x.flags.c_contiguous and x is memory.owner()
        )
        shared = {key: flag if is_whole else OVERLAP for key, flag in {memory: True, **memory.links}.items()}
        owners = [each.owner() for each in shared]
        outer = {each for each in shared if attempt is None or not attempt.made(each.owner())}
        return cls(memory, is_whole, shared, outer, owners)

    def flag(self, other: Origin) -> Any:
        """Whether the two are the same array: None if they are certain not to overlap."""
        flag = self.shared.get(other.memory)
        return flag if flag is None or other.is_whole else OVERLAP


def link(a: Memory, b: Memory, flag: Any) -> None:
    for memory, other in ((a, b), (b, a)):
        memory.links[other] = flag
        if isinstance(found := memory.owner(), np.ndarray):
            thread.memory[has_aliases] = True
        if isinstance(root := SHADOWS[id(found)].root if id(found) in SHADOWS else found, Array):
            _watch(root, memory)
    if thread.attempt is not None:
        thread.attempt.cleanups.append(lambda: (a.links.pop(b, None), b.links.pop(a, None)))


def unlink(memory: Memory) -> None:
    while memory.links:
        memory.links.popitem()[0].links.pop(memory, None)


def _watch(root: Array, memory: Memory) -> None:
    if id(root) not in AFTER_WRITE:
        AFTER_WRITE[id(root)] = functools.partial(write_through, memory)
        weakref.finalize(root, AFTER_WRITE.pop, id(root), None).atexit = False


def _note_shadow(shadow: Shadow) -> None:
    if (memory := MEMORIES.get(id(shadow.owner()))) is not None:
        _watch(shadow.root, memory)


def selected(flag: Any, new: Value, old: Value) -> Value:
    new = convert(new, old.dtype)
    return where(flag, new, old) if isinstance(flag, Tracer) else new if flag else old


def write_through(memory: Memory) -> None:
    """Follows a write to `memory`. A loop may put this off until its end."""
    loop = thread.attempt and thread.attempt.in_loop
    for other, flag in list(memory.links.items()):
        if isinstance(flag, Tracer) and flag.trace.closed:
            continue  # Its transform has returned.
        if flag is OVERLAP:
            for each in (memory, other):
                if each.on_conflict is not None:
                    each.on_conflict()
            if not other.is_merged:
                raise AliasingError(
                    "assignment: this array may be a view of another, depending on a traced condition or on "
                    f"the steps of a loop, so the write cannot be followed. {_ADVICE}"
                )
            other.elements().assign(spoiled(other.elements().get()))
        elif not (loop and loop.loop.defers(loop, memory, other)):
            target = other.elements()
            target.assign(selected(flag, memory.elements().get(), target.get()))


class _Spoiled(Trace):
    def __init__(self, on_use: Callable[[], None] | None) -> None:
        super().__init__("jit")
        self.on_use = on_use
        self.closed, self.level, self.handle = True, sys.maxsize, self._refuse

    def _refuse(self, primitive: Any, *_: object) -> None:
        raise self.expired(primitive.name)

    def expired(self, operation: str) -> Exception:
        if self.on_use is not None:
            self.on_use()
        return AliasingError(
            f"{operation}: this array may be a view of another, depending on a traced condition or on the "
            f"steps of a loop, and that one has been written to since. {_ADVICE}"
        )


def spoiled(like: Value, on_use: Callable[[], None] | None = None) -> Tracer:
    """A value that raises when it is used, unless `on_use` does."""
    value = Tracer()
    value.trace, value.shape, value.dtype = _Spoiled(on_use), like.shape, like.dtype
    return value


def is_spoiled(value: Value) -> bool:
    return isinstance(value, Tracer) and type(value.trace) is _Spoiled


def is_lent(value: Value) -> bool:
    return is_spoiled(value) and value.trace.on_use is not None


def link_to_one(result: Array, arrays: list[Any], position: Value) -> None:
    """Links `result` to the one of `arrays` that is at a traced position."""
    flags: dict[Memory, Any] = {}
    for i, x in enumerate(arrays):
        is_chosen = position == np.int64(i)
        for other, flag in Origin.of(x, None).shared.items():
            if flag is OVERLAP or flags.get(other) is OVERLAP or live(x).dtype != result.dtype:
                flags[other] = OVERLAP
            else:
                flags[other] = flags.get(other, False) | (is_chosen & flag)
    for other, flag in flags.items():
        link(memory_of(result), other, flag)


def group(objects: list[Any]) -> None:
    """Records that these lists, dicts or instances may be one object."""
    thread.memory[has_aliases] = True
    keys = [(group, id(x)) for x in objects]
    if thread.attempt is not None:
        before = {key: thread.memory[key] for key in keys if key in thread.memory}
        thread.attempt.cleanups.append(
            lambda: ([thread.memory.pop(x, None) for x in keys], thread.memory.update(before))
        )
    thread.memory.update(dict.fromkeys(keys, objects))


def has_aliases() -> bool:
    """Whether a call that writes to a NumPy array or changes an object may have to be checked."""
    return has_aliases in thread.memory


def group_of(x: Any) -> list[Any]:
    return thread.memory.get((group, id(x)), [x])  # type: ignore[no-any-return]


def _counts(objects: list[Any]) -> list[int]:
    return [sys.getrefcount(x) for x in objects]


_UNUSED = _counts([[]])[0]


def stands_for(copy: Any, others: list[Any], follow: Callable[[], None]) -> None:
    """Records that `copy` is one of `others`. `follow` runs before a change to any of them."""
    thread.memory[has_aliases] = True
    thread.memory[group, id(copy)] = [copy, others[0]]
    for x in (copy, *others):
        thread.memory.setdefault((tell_copies, id(x)), []).append(follow)


def tell_copies(x: Any) -> None:
    for follow in thread.memory.pop((tell_copies, id(x)), ()):
        follow()


def check_unshared(x: Any) -> None:
    """Comes before a change to a list, a dict or an instance."""
    tell_copies(x)
    objects = group_of(x)
    if any(count > _UNUSED and each is not x for count, each in zip(_counts(objects), objects, strict=True)):
        raise AliasingError(
            f"assignment: this {type(x).__name__} may be the same object as another, depending on a traced "
            "condition or on the steps of a loop, so a change cannot be followed. Make a new one, or a copy."
        )


staging.ON_SHADOW.append(_note_shadow)
