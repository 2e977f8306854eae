"""The variables and arrays that a loop or a branch changes, as flat values for its primitive."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from fandhe.adapt import escapes
from fandhe.adapt.control.speculation import aliases, forms
from fandhe.adapt.control.speculation.aliases import OVERLAP, Memory
from fandhe.adapt.control.speculation.attempts import Attempt, Unrollable
from fandhe.adapt.control.speculation.forms import IGNORED, Conflict, Form, Leaf, Path, Tag
from fandhe.adapt.control.speculation.optional import SCALAR
from fandhe.adapt.control.speculation.slots import TAKEN, UNBOUND, Elements, Slot, Variable
from fandhe.adapt.staging import note_new, thread
from fandhe.core.array import Array
from fandhe.core.dtypes import BOOL
from fandhe.core.ragged import Ragged
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.trace import Tracer
from fandhe.core.tracebacks import SourceLine
from fandhe.primitives import layout
from fandhe.primitives.elementwise import convert

# The variables that stand for jumps: whether the function has yet to return, and what it returns.
RUNNING, RESULT = ".running", ".result"

# The path of an array in a variable, and either another or the memory of an array from outside.
Pair = frozenset[Any]
# By a leaf's path, an array's `Elements`, or a pair, for the flag that says whether the two are one array.
Flat = dict[Any, Value]


class Site(NamedTuple):
    """What the source says of one statement. Each of the first fields has names of variables."""

    # Those that it assigns and that are read after it.
    outputs: tuple[str, ...] = ()
    assigned: tuple[str, ...] = ()
    # Those whose value at the start of a step matters, and all that the body reads before it assigns them.
    inputs: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    # Those whose readers are ready for each kind of absence.
    unbound: tuple[str, ...] = ()
    nullable: tuple[str, ...] = ()
    scalars: tuple[str, ...] = ()
    # Those that a closure or a `finally` block may read after a `return`.
    lasting: tuple[str, ...] = ()
    # The variable that a loop clears to stop.
    going: str = ""
    has_loops: bool = False
    # Whether it takes a midpoint. Only a rolled loop looks for bisection in every example of a batch.
    halves: bool = False
    # Whether the `else` part of a branch ends by raising.
    raises_otherwise: bool = False
    # Whether Python runs the loop for as long as it can tell that it goes on.
    is_lazy: bool = False


class Variables:
    """The variables of one run of a statement, from the closures of its bodies."""

    def __init__(self, site: Site, bodies: Iterable[Any], code: CodeType) -> None:
        self.site, self.code = site, code
        self.cells: dict[str, Any] = {}
        for body in bodies:
            self.cells.update(zip(body.__code__.co_freevars, body.__closure__ or (), strict=True))

    @property
    def line(self) -> SourceLine:
        return SourceLine(self.code.co_filename, self.code.co_firstlineno, self.code.co_name)

    def slots(self, names: Iterable[str]) -> list[Variable]:
        site = self.site
        kinds = (site.unbound, UNBOUND), (site.nullable, None), (site.scalars, SCALAR)
        return [Variable(self.cells[x], x, tuple(kind for group, kind in kinds if x in group)) for x in names]

    def save(self, attempt: Attempt) -> None:
        for slot in self.slots(self.site.assigned):
            attempt.save(slot)

    def clear_dead(self) -> None:
        for slot in self.slots(x for x in self.site.assigned if x not in self.site.outputs):
            slot.set(UNBOUND)

    def form(self, slot: Slot, attempt: Attempt | None = None) -> Form:
        """What a slot holds at the end of an attempt, or before any."""
        value = slot.get()
        if type(slot) is Variable:
            has_returned = RUNNING in self.cells and Variable(self.cells[RUNNING]).get() is False
            if value is UNBOUND and UNBOUND not in slot.absent:
                return IGNORED
            if has_returned and slot.key[0] != "." and slot.key not in self.site.lasting:
                return IGNORED
        return forms.form_of(value, attempt, set(map(id, attempt.saved.values() if attempt else ())))


class Snapshot(NamedTuple):
    forms: dict[Slot, Form]
    elements: dict[Elements, Value]

    @classmethod
    def of(cls, attempt: Attempt, variables: Variables, slots: Iterable[Slot]) -> Snapshot:
        """What `slots` hold now, and the items, attributes and arrays that the attempt has changed."""
        changed = (slot for slot in attempt.saved if type(slot) not in (Variable, Elements))
        wanted = [*slots, *changed]
        for slot in wanted:
            _fix_length(slot, attempt)
        found = {slot: variables.form(slot, attempt) for slot in wanted}
        written = (x for x, old in attempt.saved.items() if isinstance(x, Elements) and x.get() is not old)
        return cls(found, {slot: slot.get() for slot in written})


def _fix_length(slot: Slot, attempt: Attempt) -> None:
    """A slice such as `x[i:i + 3]` has its full length after a branch, or in place of an array of that."""
    if isinstance(x := slot.get(), Ragged) and (old := attempt.saved.get(slot, x)) is not x:
        shape, is_static = (
            x._full_shape(),
            isinstance(old, (Array, np.ndarray)) and not isinstance(old, Ragged),
        )
        if shape and (attempt.loop is None or (is_static and old.shape == shape)):
            slot.set(x._with_shape("assignment", shape))


def fitted(value: Value | None, spec: Spec) -> Value:
    """`value` with the type of its leaf. A path that leaves no value has zeros."""
    if value is None:
        return layout.zeros(spec)
    return layout.broadcast(convert(value, spec.dtype), spec.shape)


class Layout:
    """The types that hold what every path leaves."""

    def __init__(self, line: SourceLine, paths: tuple[str, str]) -> None:
        self.line, self.paths = line, paths
        self.kinds: dict[Slot, Form] = {}
        # Each array that is written to, and whether it is spoiled.
        self.arrays: dict[Elements, bool] = {}
        # Each two arrays that may be one, and whether they may overlap in some other way.
        self.pairs: dict[Pair, bool] = {}

    def join(self, slot: Slot, form: Form, absent: tuple[Any, ...] | None = None) -> None:
        if type(slot.holder) is list and any(x is TAKEN for x in slot.holder[:1]):
            raise Unrollable("it writes to a list both at known indices and at traced ones", self.line)
        try:
            kind = forms.join(self.kinds.get(slot, IGNORED), form, slot.absent if absent is None else absent)
            forms.check_mergeable(kind)
        except Conflict as conflict:
            a, b = conflict.args
            reason = f"{slot} is {a} {self.paths[0]} and {b} {self.paths[1]}"
            raise Unrollable(
                f"it leaves a new {a.key} in {slot}" if a is b else reason, self.line, True
            ) from None
        self.kinds[slot] = kind

    def add_arrays(self, snapshot: Snapshot) -> None:
        for slot, value in snapshot.elements.items():
            self.arrays[slot] = self.arrays.get(slot, False) or aliases.is_spoiled(value)

    def leaves(self, snapshot: Snapshot) -> dict[Path, Leaf]:
        pairs = ((slot, kind, snapshot.forms.get(slot, IGNORED)) for slot, kind in self.kinds.items())
        return {path: x for slot, kind, form in pairs for path, x in forms.leaves(kind, form, (slot,))}

    def flags(self, snapshot: Snapshot) -> dict[Pair, Any]:
        origins = [(path, x.form.origin) for path, x in self.leaves(snapshot).items() if x.form.origin]
        found = {
            frozenset((path, each)): x.shared[each]
            for path, x in origins
            for each in x.shared
            if each in x.outer
        }
        for (first, a), (second, b) in itertools.combinations(origins, 2):
            if (flag := a.flag(b)) is not None:
                found[frozenset((first, second))] = flag
        return found

    def add_pairs(self, snapshot: Snapshot) -> None:
        for pair, flag in self.flags(snapshot).items():
            self.pairs[pair] = self.pairs.get(pair, False) or flag is OVERLAP

    def specs(self) -> dict[Any, Spec]:
        found: dict[Any, Spec] = {
            path: spec_of(x.kind.value) for path, x in self.leaves(Snapshot({}, {})).items()
        }
        found |= {slot: spec_of(slot.get()) for slot, is_spoiled in self.arrays.items() if not is_spoiled}
        return found | {pair: Spec((), BOOL) for pair, overlaps in self.pairs.items() if not overlaps}

    def flatten(self, snapshot: Snapshot) -> Flat:
        """The values on one path, not yet `fitted`. An array that it did not write to is as it is now."""
        found: Flat = {
            path: x.form.value for path, x in self.leaves(snapshot).items() if x.form is not IGNORED
        }
        found |= {x: snapshot.elements.get(x, x.get()) for x, spoiled in self.arrays.items() if not spoiled}
        flags = self.flags(snapshot)
        for pair in (pair for pair, overlaps in self.pairs.items() if not overlaps):
            flag = flags.get(pair, False)
            found[pair] = flag if isinstance(flag, Tracer) else np.array(flag)
        return found

    def install(self, values: Flat) -> dict[Path, Any]:
        """Gives the slots and arrays these values, and returns the arrays that it made."""
        for array, is_spoiled in self.arrays.items():
            if is_spoiled or values.get(array, array.get()) is not array.get():
                array.assign(aliases.spoiled(array.get()) if is_spoiled else values[array])
        arrays: dict[Path, Any] = {}
        made: dict[Path, Any] = {}
        flags = {
            pair: OVERLAP if overlaps else values.get(pair, False) for pair, overlaps in self.pairs.items()
        }

        def end(key: Any) -> Any:
            return key.owner() if type(key) is Memory else arrays.get(key)

        def leaf(kind: Form, path: Path) -> Any:
            if kind.tag is Tag.NUMBER:
                return forms.number(values[path], kind.is_weak)
            certain = (pair for pair, flag in flags.items() if path in pair and _is_certain(flag))
            found = next((x for pair in certain for key in pair if (x := end(key)) is not None), None)
            if found is None:
                value = values[path]
                found = made[path] = Array(value) if isinstance(value, Tracer) else np.array(value)
                note_new(found)
            arrays[path] = found
            return found

        records: list[tuple[Any, Form]] = []
        for slot, kind in self.kinds.items():
            store(slot, forms.build(kind, (slot,), leaf, records))
        for pair, flag in flags.items():
            a, b = map(end, pair)
            is_possible = isinstance(flag, Tracer) or flag is OVERLAP
            if is_possible and a is not None and b is not None and a is not b and not pair.isdisjoint(made):
                for path in pair & made.keys():
                    aliases.memory_of(made[path]).is_merged = True
                aliases.link(aliases.memory_of(a), aliases.memory_of(b), flag)
        _group(records)
        return made


def _is_certain(flag: Any) -> bool:
    return flag is not OVERLAP and not isinstance(flag, Tracer) and bool(flag)


def _group(records: list[tuple[Any, Form]]) -> None:
    """Notes which of the new lists, dicts and instances may be each other, or an older one."""
    groups: dict[int, dict[int, Any]] = {}
    for record, kind in records:
        merged = {id(record): record} | {id(x): x for x, outlives in kind.sources if outlives}
        for x, _ in kind.sources:
            merged |= groups.get(id(x), {})
        groups = {key: merged if old.keys() & merged.keys() else old for key, old in groups.items()}
        groups |= {id(x): merged for x, _ in kind.sources}
    for members in {id(each): each for each in groups.values()}.values():
        if len(members) > 1:
            aliases.group(list(members.values()))


def store(slot: Slot, value: Any) -> None:
    """Assigns to a slot on behalf of adapted code."""
    if type(slot) is not Variable:
        if thread.attempt is not None and not thread.attempt.made(slot.holder):
            thread.attempt.save(slot)
        escapes.note(slot.holder)
    slot.set(value)
