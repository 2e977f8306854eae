"""Keeps the versions of an array in one buffer, as in `where(accept, y.at[i].set(v), y)`.

A version that is used after a write to it would make that write a copy. Instead the buffer is moved from one
version to another, by undoing and redoing the small writes between them, as Baker's persistent arrays are. A
selection between two versions masks their writes, and a branch that takes several makes them for itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fandhe.control.copies import choices
from fandhe.control.in_place import COSTLY_TO_COPY, READS, as_assignment, as_edits, as_read, masked_part
from fandhe.control.switch import cond_p
from fandhe.core.spec import Value
from fandhe.core.tape import Equation, Tape, Var, record
from fandhe.interpreters import tape_edits
from fandhe.interpreters.higher_order import HigherOrder
from fandhe.interpreters.schedule_reads import schedule_reads
from fandhe.primitives import layout
from fandhe.primitives.elementwise import where
from fandhe.primitives.layout import reshape_p
from fandhe.primitives.windows import scatter_window_p

# A write is undone only if it has at most one in this many of the array's elements.
_SMALL_SHARE = 8


@dataclass(eq=False)
class _Write:
    equation: Equation
    part: Value
    indices: Sequence[Value]

    def onto(self, x: Value) -> Value:
        return self.equation.apply(self.shaped(x), self.part, *self.indices)[0]

    def shaped(self, x: Value) -> Value:
        return layout.reshape(x, self.equation.inputs[0].shape)

    def read(self, x: Value) -> Value:
        return as_read(self.equation).apply(self.shaped(x), *self.indices)[0]


# The writes that lead to a version from the first.
Version = tuple[_Write, ...]


def _ancestor(*versions: Version) -> Version:
    shared = [len(set(step)) == 1 for step in zip(*versions, strict=False)]
    return versions[0][: [*shared, False].index(False)]


class _Buffer:
    def __init__(self, value: Value) -> None:
        self.value, self.version, self.undoing = value, Version(), list[_Write]()

    def at(self, version: Version) -> Value:
        kept = len(_ancestor(self.version, version))
        while len(self.undoing) > kept:
            self.value = self.undoing.pop().onto(self.value)
        for write in version[kept:]:
            self.undoing.append(_Write(as_assignment(write.equation), write.read(self.value), write.indices))
            self.value = write.onto(self.value)
        self.version = version
        return self.value

    def selected(self, mask: Value, shape: tuple[int, ...], chosen: Version, other: Version) -> Version:
        found = shared = _ancestor(chosen, other)
        for flag, version in ((mask, chosen), (~mask, other)):
            for write in version[len(shared) :]:
                own = write.read(layout.broadcast(flag, shape)) if flag.shape else flag
                x = write.shaped(self.at(found))
                part = masked_part(write.equation, own, x, write.part, *write.indices)
                found = (*found, _Write(write.equation, part, write.indices))
        return found


def _is_undoable(equation: Equation) -> bool:
    """Windows that are added to may overlap, which those that are set may not."""
    if equation.primitive not in READS:
        return False
    x, part, *indices = equation.inputs
    overlaps = equation.primitive is scatter_window_p and equation.params["add"] and indices[0].shape
    return 0 < _SMALL_SHARE * part.size <= x.size and not overlaps


def _is_small_read(equation: Equation) -> bool:
    is_read = equation.primitive in READS.values()
    return is_read and _SMALL_SHARE * equation.outputs[0].size <= equation.inputs[0].size


def _forked(tape: Tape) -> dict[Var, Var]:
    """Each version and the first, for the arrays of which one is used after a write to it.

    An array that is read whole anyway has nothing to gain.
    """
    first, overwritten, forked, whole = dict[Var, Var](), set[Var](), set[Var](), set[Var]()
    # A reshape is the same version under another name. A read by an older one would get a whole cotangent.
    names, latest, renamed = dict[Var, Var](), dict[Var, Var](), set[Var]()
    for each in tape.equations:
        inputs = [names.get(var, var) for var in each.inputs]
        roots = [first.get(var, var) for var in inputs]
        for var, version, root in zip(each.inputs, inputs, roots, strict=True):
            forked.update([root] * (version in overwritten))
            renamed.update([root] * (latest.get(version, var) is not var))
        if isinstance(each.primitive, HigherOrder) or _is_small_read(each):
            continue
        if not each.outputs or (out := each.outputs[0]).size < COSTLY_TO_COPY:
            whole.update(roots)
        elif each.primitive is reshape_p:
            names[out], first[out], latest[inputs[0]] = inputs[0], roots[0], out
        elif _is_undoable(each):
            overwritten.add(inputs[0])
            first[out] = roots[0]
        elif each.primitive is where and roots[1] is roots[2] and _has_one_shape(out, *each.inputs[1:]):
            overwritten.update(inputs[1:])
            first[out] = roots[1]
        elif not choices.overwrites_all(each):
            whole.update(roots)
    forked.update(first.get(var, var) for var in tape.outputs if names.get(var, var) in overwritten)
    written = {first.get(var, var) for var in overwritten}
    forked = (forked | (renamed & written)) - whole
    return {var: root for var, root in first.items() if root in forked} | {var: var for var in forked}


def _has_one_shape(*variables: Var) -> bool:
    return len({var.shape for var in variables}) == 1


class _Replay:
    def __init__(self, tape: Tape, first: dict[Var, Var]) -> None:
        self.tape, self.first = tape, first
        self.values: dict[Var, Value] = {}
        self.buffers: dict[Var, _Buffer] = {}
        self.versions: dict[Var, Version] = {}

    def define(self, variables: Sequence[Var], values: Sequence[Value]) -> None:
        for var, value in zip(variables, values, strict=True):
            if var in self.first:
                self.buffers[var], self.versions[var] = _Buffer(value), ()
            else:
                self.values[var] = value

    def value(self, var: Var) -> Value:
        if var not in self.first:
            return self.values[var]
        return layout.reshape(self.buffers[self.first[var]].at(self.versions[var]), var.shape)

    def _branch(self, equation: Equation) -> Sequence[Value]:
        """The branches take the last version that their operands share, and do the writes after it."""
        operands, versions = equation.inputs[1:], self.versions
        shared = {
            root: _ancestor(*(versions[var] for var in operands if self.first.get(var) is root))
            for root in dict.fromkeys(self.first[var] for var in operands if var in self.first)
        }
        # An array is changed in place only if it comes in the shape of a result.
        results = {var.shape for var in equation.outputs}
        shapes = {self.first.get(x): x.shape for x in sorted(operands, key=lambda x: x.shape in results)}
        arrays = {x: layout.reshape(self.buffers[x].at(version), shapes[x]) for x, version in shared.items()}

        def operand(var: Var) -> Value:
            if (root := self.first.get(var)) is None:
                return self.values[var]
            value = arrays[root]
            for write in versions[var][len(shared[root]) :]:
                value = write.onto(value)
            return layout.reshape(value, var.shape)

        def branch(tape: Tape) -> list[Value]:
            return tape.replay(list(map(operand, operands)), _unless_whole)

        recorded = [record("cond", partial(branch, tape), ()) for tape in equation.params["branches"]]
        tapes, captured = tape_edits.share_captured(recorded)
        tapes = [in_one_buffer(schedule_reads(tape.pruned(tape.outputs))) for tape in tapes]
        return list(cond_p(self.values[equation.inputs[0]], *captured, branches=tuple(as_edits(tapes))))

    def _version(self, equation: Equation, buffer: _Buffer) -> Version:
        x, *rest = equation.inputs
        if equation.primitive is reshape_p:
            return self.versions[x]
        if equation.primitive is where:
            return buffer.selected(self.value(x), rest[0].shape, *map(self.versions.__getitem__, rest))
        part, *indices = map(self.value, rest)
        return (*self.versions[x], _Write(equation, part, indices))

    def run(self, *args: Value) -> list[Value]:
        tape = self.tape
        self.define([*tape.constants, *tape.inputs], [*tape.constants.values(), *args])
        for each in tape.equations:
            if each.outputs and (root := self.first.get(out := each.outputs[0], out)) is not out:
                self.versions[out] = self._version(each, self.buffers[root])
            elif each.primitive is cond_p and not self.first.keys().isdisjoint(each.inputs):
                self.define(each.outputs, self._branch(each))
            else:
                self.define(each.outputs, each.apply(*map(self.value, each.inputs)))
        return list(map(self.value, tape.outputs))


def _unless_whole(equation: Equation, *args: Value) -> Sequence[Any]:
    """Leaves out the writes that `as_edits` added."""
    return args[1:] if choices.overwrites_all(equation) else equation.apply(*args)


def _in_branches(equation: Equation) -> Equation:
    if equation.primitive is cond_p:
        branches = tuple(in_one_buffer(tape) for tape in equation.params["branches"])
        if branches != equation.params["branches"]:
            return replace(equation, params={"branches": tuple(as_edits(branches))})
    return equation


def in_one_buffer(tape: Tape) -> Tape:
    """The tape itself, if it would copy no large array to keep an old version."""
    if (equations := [_in_branches(each) for each in tape.equations]) != tape.equations:
        tape = Tape(tape.inputs, tape.constants, equations, tape.outputs)
    if not (first := _forked(tape)):
        return tape
    found = record("jit", _Replay(tape, first).run, tape.inputs)[0]
    return found.pruned(found.outputs)
