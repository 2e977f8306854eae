"""Finds the carry of a loop, by tracing its body until the types and the written arrays settle."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fandhe.adapt.control import bisection, emission, report
from fandhe.adapt.control.speculation import aliases, choices, forms
from fandhe.adapt.control.speculation.aliases import OVERLAP, Memory
from fandhe.adapt.control.speculation.attempts import Attempt, Unrollable, attempted, is_orphan
from fandhe.adapt.control.speculation.forms import IGNORED, VARIES, Path, Tag
from fandhe.adapt.control.speculation.hints import Hints, nearby
from fandhe.adapt.control.speculation.slots import UNBOUND, Elements, Slot, Variable
from fandhe.adapt.control.speculation.state import Flat, Layout, Snapshot, Variables, fitted
from fandhe.adapt.shadows import live
from fandhe.adapt.staging import thread
from fandhe.adapt.values import ARRAYS, root_of
from fandhe.control.copies.remaining import watching_copies
from fandhe.core.array import is_scalar
from fandhe.core.dtypes import BOOL
from fandhe.core.ragged import Ragged
from fandhe.core.spec import Spec, Value
from fandhe.core.tape import record
from fandhe.core.trace import Tracer
from fandhe.interpreters.affine import Integer, note_range

# A ring of arrays takes an attempt for each, to find all the places that an array may come to.
_MOST_ATTEMPTS = 28
_PATHS = "before a step", "after it"
# The key of the flag that says whether the loop goes on.
_GOING = "going"


class Raised(Unrollable):
    """The body raises whenever it runs."""

    def __init__(self, attempt: Attempt) -> None:
        assert attempt.raised is not None
        found = Unrollable.caused_by(attempt.raised)
        super().__init__(found.reason, found.line)
        self.attempt = attempt


class LeavesViewError(Exception):
    """A variable would be a view after the loop. It stays one if Python runs the last step."""


class _Step(NamedTuple):
    given: Flat
    after: Snapshot
    going: Any


class Rolling:
    """One try at recording the rest of a loop. `step` runs its body, for a traced number of steps so far.

    `runs` says that there is certain to be a step. With `may_peel`, the caller can have Python run the first,
    so a carry that changes its type in that step is refused rather than widened.
    """

    def __init__(
        self,
        variables: Variables,
        step: Callable[[Value], None],
        count: Integer | None,
        runs: bool,
        may_peel: bool,
    ) -> None:
        self.variables, self.step, self.count, self.runs, self.may_peel = (
            variables,
            step,
            count,
            runs,
            may_peel,
        )
        site = variables.site
        self.going = variables.slots([site.going])[0] if site.going else None
        self.outputs = variables.slots(x for x in site.outputs if x != site.going)
        self.hints = Hints.next_for((variables.code, runs, may_peel))
        self.carried, self.before = Layout(variables.line, _PATHS), Snapshot({}, {})
        # A write is repeated at once in an alias that the body uses: an `eager` one. The others wait.
        self.eager: set[Memory] = set()
        self.waiting: set[Memory] = set()
        self.written: set[Memory] = set()
        self.handles: dict[Memory, tuple[Path, Any]] = {}
        self.waits_for_end = False
        self.has_tries = self.may_keep_last = False
        self.lookups = choices.lookups()
        # The size of an array that the steps copy, if that is most of their cost.
        self.copied = 0
        # Why the last attempt would be better unrolled, if it would.
        self.objection: Unrollable | None = None

    def defers(self, attempt: Attempt, memory: Memory, other: Memory) -> bool:
        """Whether a write to `memory` need not be repeated in `other` yet."""
        is_outer = not attempt.made_within(memory.owner())
        if (
            other in self.eager
            or attempt.made_within(other.owner())
            or not (is_outer or memory in self.handles)
        ):
            return False
        self.waiting.add(other)
        self.written.update([memory] * is_outer)
        return True

    def _carry(self, slot: Slot) -> None:
        is_private = aliases.is_private(slot)
        form = self.before.forms[slot] = self.variables.form(slot)
        if is_private and form.origin is not None and form.origin.is_whole:
            form.origin.outer.discard(form.origin.memory)  # Nothing could see a write to it.
        if is_private and form.tag is Tag.NUMBER and len(form.sources) == 1:
            form = replace(form, sources=())
        # A 0-d array that has another name may well be changed only in place.
        varies = form.tag in (Tag.NUMBER, Tag.ARRAY) and type(slot) is Variable and not form.sources
        self.carried.kinds[slot] = replace(form, same=VARIES) if varies else form

    @functools.cached_property
    def _nearby(self) -> list[Any]:
        found = nearby(self.variables.cells[name] for name in self.variables.site.reads)
        return [x for x in found if type(x) not in ARRAYS or not (isinstance(x, Ragged) or is_scalar(x))]

    def _take_hints(self) -> None:
        places = dict(enumerate(self._nearby)) if self.hints.arrays or self.hints.kinds else {}
        for x in (live(places.get(i)) for i in self.hints.arrays):
            if type(x) in ARRAYS or (type(x) is np.ndarray and x.flags.writeable and x.dtype.kind in "biufc"):
                self._lift(aliases.memory_of(x))
        slots: dict[Any, Slot] = {slot.key: slot for slot in self.carried.kinds}
        for label, kind in self.hints.kinds.items():
            with contextlib.suppress(Unrollable, LookupError):
                if type(label) is tuple and type(places[label[0]]) is label[1]:
                    self._carry(slots.setdefault(label, label[2](places[label[0]], label[3])))
                self.carried.join(slots[label], kind)

    def _lift(self, memory: Memory) -> None:
        for each in (
            memory,
            *(x for x, flag in memory.links.items() if flag is not OVERLAP and x.is_traced()),
        ):
            self.carried.arrays.setdefault(each.elements(), False)

    def _leave_hints(self, step: _Step) -> None:
        places = {id(x): i for i, x in enumerate(self._nearby)}
        for slot, kind in self.carried.kinds.items():
            if type(slot) is Variable:
                self.hints.kinds[slot.key] = forms.generalised(kind)
            elif id(slot.holder) in places:
                label = places[id(slot.holder)], type(slot.holder), type(slot), slot.key
                self.hints.kinds[label] = forms.generalised(kind)
        for i, x in enumerate(map(live, self._nearby)):
            if type(x) in ARRAYS and (array := Elements(root_of(x))) in step.after.elements:
                self.hints.arrays.update([i] * (step.after.elements[array] is not step.given.get(array)))

    def _trace(self, attempt: Attempt) -> _Step:
        self.hints.restart()
        self.variables.save(attempt)
        self.objection = None
        self.carried.arrays = {
            x: flag for x, flag in self.carried.arrays.items() if not aliases.is_lent(x.get())
        }
        index = attempt.new_input(emission.INDEX)
        note_range(index, 0, sys.maxsize if self.count is None else self.count)
        given = {key: attempt.new_input(spec) for key, spec in self.carried.specs().items()}
        self.handles = _linked(self.carried.install(given))
        self.waiting, self.written = set(), set()
        self.step(index)
        after = Snapshot.of(attempt, self.variables, [*self.carried.kinds, *self.outputs])
        if self.waiting:
            self._settle_aliases(attempt, given, after)
        return _Step(given, after, True if self.going is None else self.going.get())

    def _settle_aliases(self, attempt: Attempt, given: Flat, after: Snapshot) -> None:
        """Buffers that only change places reach their aliases after the loop, and others after each step."""
        kept = [x for form in after.forms.values() for x in forms.values_in(form)]
        kept += [value for slot, value in after.elements.items() if value is not given.get(slot)]
        kept += [] if self.going is None else [_flag(self.going.get())]
        tape = attempt.finish(kept)[0]
        tape = tape.pruned(tape.outputs)
        used = {var for equation in tape.equations for var in equation.inputs}.union(tape.outputs)
        for other in self.waiting:
            array = other.elements()
            after.elements.setdefault(array, array.get())
            if array in given and (given[array].var in used or array.get() is not given[array]):
                self.eager.add(other)
        origins = [
            x
            for form in after.forms.items()
            if form[0] in self.carried.kinds
            for x in forms.origins_in(form[1])
        ]
        staying = {x.memory for x in origins if x.is_whole}
        self.waits_for_end = all(x in staying or self.waiting.isdisjoint(x.links) for x in self.handles)
        for memory, (path, handle) in {} if self.waits_for_end else self.handles.items():
            for other in self.waiting & memory.links.keys() if handle._value is not given[path] else ():
                array = other.elements()
                after.elements[array] = aliases.selected(
                    memory.links[other], handle._value, after.elements[array]
                )

    def _signature(self) -> Any:
        kinds = {slot: forms.signature(kind) for slot, kind in self.carried.kinds.items()}
        return kinds, dict(self.carried.arrays), dict(self.carried.pairs), len(self.eager)

    def _widen(self, after: Snapshot) -> None:
        for slot, form in after.forms.items():
            if slot not in self.carried.kinds and type(slot) is not Variable:
                self._carry(slot)
            if slot in self.carried.kinds:
                is_sure = self.may_peel and Tag.OPTIONAL not in (form.tag, self.carried.kinds[slot].tag)
                self.carried.join(slot, form, tuple(x for x in slot.absent if x is UNBOUND or not is_sure))
        for array in list(after.elements):
            if is_orphan(array.holder) and array not in self.carried.arrays:
                del after.elements[array]
            else:
                self._lift(aliases.memory_of(array.holder))
        self.carried.add_arrays(after)
        self.carried.add_pairs(self.before)
        self.carried.add_pairs(after)
        last = self.carried.leaves(after)
        for path, (kind, first) in self.carried.leaves(self.before).items() if self.may_peel else ():
            if IGNORED not in (first, last[path].form) and not _keeps_meaning(first, last[path].form, kind):
                reason = f"{path[0]} is {first} {_PATHS[0]} and {last[path].form} {_PATHS[1]}"
                raise Unrollable(reason, may_pass=True)

    def run(self) -> None:
        if self.hints.failure is not None:
            raise self.hints.failure
        try:
            self._run()
        except Unrollable as failure:
            self.hints.failure = None if isinstance(failure, Raised) else failure
            raise

    def _run(self) -> None:
        for slot in self.variables.slots(
            x for x in self.variables.site.inputs if x != self.variables.site.going
        ):
            self._carry(slot)
        self._take_hints()
        self.carried.add_pairs(self.before)
        for count in range(_MOST_ATTEMPTS):
            signature, guesses = self._signature(), forms.guesses()
            attempt, step = attempted(self._trace, self.variables.code, self)
            if attempt.raised is not None:
                raise Raised(attempt)
            self._widen(step.after)
            if self._signature() == signature and (count or forms.guesses() == guesses):
                break
        else:
            raise Unrollable("each step changes something new")
        if self.objection is not None:
            raise self.objection
        if attempt.parent and attempt.parent.in_loop:
            self._leave_hints(step)
            attempt.parent.in_loop.loop.has_tries |= self.has_tries
        self._finish(attempt, step)
        report.keep(attempt)

    def _late_aliases(self, first: Flat, inputs: set[Slot]) -> dict[Memory, tuple[Value, list[Any]]]:
        """For each array that waits: whether a variable has it, and the pair and path of each that may.

        The flag is computed before the loop, which then need not keep the old elements where it holds.
        """
        found: dict[Memory, tuple[Value, list[Any]]] = {}
        for pair in (x for x in self.carried.pairs if x in first and not self.waiting.isdisjoint(x)):
            (other,), (path,) = pair & self.waiting, pair - self.waiting
            if path[0] in inputs:
                flag, pairs = found.get(other, (np.False_, []))
                found[other] = flag | first[pair], [*pairs, (pair, path)]
        return found

    def _finish(self, attempt: Attempt, step: _Step) -> None:
        whole = self.carried
        inputs = set(whole.kinds)
        for slot in (x for x in self.outputs if x not in inputs):
            if not self.runs:
                self._carry(slot)
            whole.join(slot, step.after.forms[slot])
        whole.add_pairs(self.before)
        whole.add_pairs(step.after)
        if self.may_keep_last and any(
            flag is OVERLAP and _is_wanted(pair, {*self.outputs})
            for pair, flag in whole.flags(step.after).items()
        ):
            raise LeavesViewError
        specs, first, last = whole.specs(), whole.flatten(self.before), whole.flatten(step.after)
        stops = self.going is not None and (
            self.count is None or self.going.get() is not True or step.going is not True
        )
        live_slots = {x for x in whole.kinds if type(x) is not Variable}.union(self.outputs)
        if choices.lookups() > self.lookups and not isinstance(self.count, Tracer):
            for kept in live_slots:
                if _has_choice(whole.kinds[kept]):  # Python would leave a plain string, which can do more.
                    raise Unrollable(f"{kept} is {whole.kinds[kept]} after it")
        is_late = bool(self.waiting and self.waits_for_end)
        wanted = {key for key in specs if _is_wanted(key, live_slots) or (is_late and _of_arrays(key, specs))}
        if stops:
            specs = {_GOING: Spec((), BOOL)} | specs
            first[_GOING], last[_GOING] = (_flag(x) for x in (self.going.get(), step.going))  # type: ignore[union-attr]
            wanted.update([_GOING] * (self.variables.site.going in self.variables.site.outputs))
        late = self._late_aliases(first, inputs) if is_late else {}
        values = self._emit(attempt, step.given, specs, first, last, wanted, stops)
        for other, (is_carried, pairs) in late.items():
            array, ends = other.elements(), [(values[pair], values[path]) for pair, path in pairs]
            found = ends[0][1]
            for flag, value in ends[1:]:
                found = aliases.selected(flag, value, found)
            values[array] = aliases.selected(is_carried, found, values[array])
        if self.runs:
            possible = whole.flags(step.after)
            whole.pairs = {pair: overlaps for pair, overlaps in whole.pairs.items() if pair in possible}
        whole.kinds = {slot: kind for slot, kind in whole.kinds.items() if slot in live_slots}
        for slot in self.outputs if self.runs else ():
            if whole.kinds[slot].tag is step.after.forms[slot].tag is Tag.NUMBER:
                whole.kinds[slot] = replace(whole.kinds[slot], types=step.after.forms[slot].types)
        self.variables.clear_dead()
        if self.going is not None:
            self.going.set(forms.number(values[_GOING], True) if _GOING in values else True)
        whole.install(values)
        for memory in self.written:
            aliases.write_through(memory)

    def _emit(
        self,
        attempt: Attempt,
        given: Flat,
        specs: Flat,
        first: Flat,
        last: Flat,
        wanted: set[Any],
        stops: bool,
    ) -> Flat:
        start = {key: fitted(first.get(key), spec) for key, spec in specs.items()}
        keys = [key for key in specs if key not in given or last.get(key) is not given[key]]
        settled = {key: start[key] for key in specs.keys() - keys}
        if self.runs:
            settled |= {
                x: fitted(last[x], specs[x]) for x in keys if x in last and not isinstance(last[x], Tracer)
            }
        found = [key for key in keys if key in last]
        tape, captured = attempt.finish(last[key] for key in found)
        tape = tape.pruned(tape.outputs)

        def step(k: Value, *carry: Value) -> list[Value]:
            state = start | dict(zip(keys, carry, strict=True))
            outs = dict(zip(found, tape(*captured, k, *map(state.get, given)), strict=True))
            return [fitted(outs.get(key), specs[key]) for key in keys]

        body, consts = record("for", step, [emission.INDEX, *map(specs.__getitem__, keys)])
        loop = emission.Loop(body, consts, [start[key] for key in keys], self.count, stops)
        flags = tuple(key in wanted and key not in settled for key in keys)
        is_nested = bool(attempt.parent and attempt.parent.in_loop)
        is_guarded = self.has_tries or thread.tries > 0
        with watching_copies() as sizes:
            outs = bisection.checked_results(loop, self.variables.code, flags, is_nested, is_guarded)
        self.copied = max([self.copied, *sizes])
        return {key: x for key, x in zip(keys, outs, strict=True) if x is not None} | settled


def _linked(arrays: dict[Path, Any]) -> dict[Memory, tuple[Path, Any]]:
    """Those with aliases. The others must be free to die when their variables are assigned to."""
    return {aliases.memory_of(x): (path, x) for path, x in arrays.items() if aliases.is_linked(x)}


def _has_choice(kind: forms.Form) -> bool:
    return kind.same is VARIES and (kind.tag is Tag.CHOICE or any(map(_has_choice, kind.parts)))


def _flag(x: Any) -> Value:
    return np.array(x) if type(x) is bool else x._value


def _is_wanted(key: Any, slots: set[Slot]) -> bool:
    if type(key) is frozenset:
        return all(type(end) is Memory or end[0] in slots for end in key)
    return type(key) is Elements or key[0] in slots


def _of_arrays(key: Any, specs: Flat) -> bool:
    return type(key) is frozenset or bool(specs[key].shape)


def _keeps_meaning(first: forms.Form, last: forms.Form, kind: forms.Form) -> bool:
    """Whether the steps compute the same with a carry of type `kind`."""
    dtype = kind.value.dtype
    if not last.is_weak and last.value.dtype != dtype:
        return first.is_weak and dtype.kind in "iu"
    return bool(first.value.dtype == dtype or (first.is_weak and forms.is_exact_in(first, dtype)))
