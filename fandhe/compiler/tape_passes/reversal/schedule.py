"""Decides how the backward pass of a block gets each forward value that it reads.

An array that the block changes in place is restored, by undoing the changes from the last to the first. A
value that can be computed again from such arrays and from constants is. Only the rest is saved.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

from fandhe.compiler.tape_passes.reversal.joint import CONTROL, Adjoint, Derivative, Joint, derive
from fandhe.compiler.tape_passes.simplify import simplify
from fandhe.control.for_loop import counters, for_p
from fandhe.control.in_place import FEW_ELEMENTS, edited_input, edited_operand, edits
from fandhe.control.switch import cond_p
from fandhe.core.lowering import Composition
from fandhe.core.primitive import Flags
from fandhe.core.spec import Value
from fandhe.core.tape import Equation, Tape, Var, is_effectful
from fandhe.interpreters.tape_edits import dependents
from fandhe.primitives.elementwise import Elementwise
from fandhe.primitives.indexing import check_range_p, gather_p, scatter_p
from fandhe.primitives.layout import reshape_p
from fandhe.primitives.transcendental import exp, log

# A value is computed again from one that has to be saved, if that is at most this many times as large.
_LARGER_SOURCE = 4

# A sum of this many terms is unrolled, so it is always added in one order.
_SHORT_SUM = 4

# An input and the output that is made from it by edits.
Pairs = tuple[tuple[int, int], ...]


class Version(NamedTuple):
    """A variable that holds the `array`th input, from position `first` until an edit after `last`."""

    array: int
    first: int
    last: int


class Control(NamedTuple):
    """The reverse of a loop or a branch."""

    equation: Equation
    derivative: Derivative
    schedules: list[Schedule]
    # The operands that it reads, and those that it restores, each with the result that it starts from.
    reads: Flags
    restores: dict[int, int]
    # The operands that start a counter, with its stride. Its value follows from the number of the step.
    strides: dict[int, Value]


@dataclass
class Stage:
    """What the backward pass does at one position, in this order."""

    saved: list[Var] = field(default_factory=list)
    recomputed: list[Equation] = field(default_factory=list)
    backward: list[Equation] = field(default_factory=list)
    # Of the forward equation that ends here: the array whose update is to be undone, or its `Control`.
    undoes: int | None = None
    control: Control | None = None
    # What that update overwrote, if the backward pass has it anyway. Otherwise it is saved.
    overwritten: Var | None = None

    @property
    def saves_part(self) -> bool:
        return self.undoes is not None and self.overwritten is None


@dataclass(eq=False)
class Schedule:
    joint: Joint
    stages: list[Stage]
    versions: dict[Var, Version]
    # The inputs that the backward pass must be given, and those that it gives back for an output.
    reads: Flags
    restores: dict[int, int]


def _versions(joint: Joint, pairs: Pairs) -> dict[Var, Version]:
    tape, found = joint.forward, dict[Var, Version]()
    for array, output in pairs:
        if edited_input(tape, output) == array:
            same, last = [tape.outputs[output]], len(tape.equations)
            for number, operand, _ in edits(tape, output):
                if tape.equations[number].primitive is not reshape_p:
                    found |= dict.fromkeys(same, Version(array, number + 1, last))
                    same, last = [], number
                same.append(tape.equations[number].inputs[operand])
            found |= dict.fromkeys(same, Version(array, 0, last))
    return found


def _nbytes(variables: Iterable[Var]) -> int:
    return sum(var.size * var.dtype.itemsize for var in variables)


def _rounds_variously(equation: Equation) -> bool:
    """Whether its last bits may depend on the loop that it is in.

    The terms of a long sum may be added in any order, and outside vector lanes `exp` and `log` are libm's.
    """
    primitive, inputs, outputs = equation.primitive, equation.inputs, equation.outputs
    floats = [var for var in inputs if var.dtype.kind in "fc"]
    if primitive.multiple or primitive.moves or not floats:
        return False
    if primitive in (exp, log) or max(var.size for var in floats) > _SHORT_SUM * outputs[0].size:
        return True
    if isinstance(primitive.lower(*inputs, **equation.params), Composition):
        expanded = simplify(Tape(list(dict.fromkeys(inputs)), {}, [equation], list(outputs)))
        return any(each.primitive.multiple or _rounds_variously(each) for each in expanded.equations)
    return isinstance(primitive, Elementwise) and primitive.cost >= exp.cost and floats[0].dtype.kind == "c"


def _unrepeatable(tape: Tape) -> set[Var]:
    """The values that a branch or an index may depend on, and which might differ if computed again.

    A backward step that took another branch than the forward one would pop what that had not pushed.
    """
    decisive, found = set[Var](), set[Var]()
    for equation in reversed(tape.equations):
        outputs, is_control = equation.outputs, equation.primitive in CONTROL
        if is_control or any(var in decisive or var.dtype.kind in "biu" for var in outputs):
            decisive.update(equation.inputs)
            found.update(outputs if _rounds_variously(equation) else ())
    return found


class _Scheduler:
    """One walk from the last position to the first. `restored` grows by the arrays that it finds it needs.

    The `kept` values are saved, though they could be computed again.
    """

    def __init__(
        self, joint: Joint, given: Flags, versions: dict[Var, Version], restored: set[int], kept: set[Var]
    ) -> None:
        self.joint, self.versions, self.restored = joint, versions, restored
        tape = joint.forward
        self.given, self.known = set(compress(tape.inputs, given)), set(tape.constants)
        self.own = {*tape.inputs, *(var for equation in tape.equations for var in equation.outputs)}
        unrepeatable = _unrepeatable(tape) | kept
        self.formulas = {
            equation.outputs[0]: equation
            for equation in tape.equations
            if not equation.primitive.multiple
            and equation.outputs[0] not in versions
            and equation.outputs[0] not in unrepeatable
            and (equation.primitive is check_range_p or not is_effectful(equation))
        }
        self.stages = [Stage() for _ in range(len(tape.equations) + 1)]
        self.position = len(tape.equations)
        self._costs: dict[Var, frozenset[Var]] = {}

    def _is_current(self, var: Var) -> bool:
        version = self.versions.get(var)
        return version is not None and version.first <= self.position <= version.last

    def _is_free(self, var: Var) -> bool:
        return var in self.known or var in self.given or self._is_current(var)

    def _sources(self, var: Var) -> list[Var]:
        """`var` and what it is computed from, each after its operands, down to the values that are free."""
        order, seen, pending = [], set(), [(var, False)]
        while pending:
            each, finished = pending.pop()
            if finished:
                order.append(each)
            elif each not in seen and each not in self._costs:
                seen.add(each)
                pending.append((each, True))
                if each in self.formulas and not self._is_free(each):
                    pending += [(x, False) for x in self.formulas[each].inputs]
        return order

    def _cost(self, var: Var) -> frozenset[Var]:
        """The values to save, in order to have `var`."""
        for each in self._sources(var):
            cost = frozenset() if self._is_free(each) else frozenset([each])
            if cost and each in self.formulas:
                below = frozenset().union(*map(self._costs.__getitem__, self.formulas[each].inputs))
                if _nbytes(below) <= _nbytes(cost) * (_LARGER_SOURCE if len(below) == 1 else 1):
                    cost = below
            self._costs[each] = cost
        return self._costs[var]

    def obtain(self, var: Var) -> None:
        stage, pending = self.stages[self.position], [(var, False)]
        self._costs = {}
        while pending:
            each, finished = pending.pop()
            if each in self.known or each not in self.own:
                continue
            if self._is_current(each):
                self.restored.add(self.versions[each].array)
            elif each in self.given:
                self.known.add(each)
            elif finished:
                self.known.add(each)
                stage.recomputed.append(self.formulas[each])
            elif each in self._cost(each):
                self.known.add(each)
                stage.saved.append(each)
            else:
                pending += [(each, True), *((x, False) for x in self.formulas[each].inputs)]

    def _edited(self, equation: Equation) -> dict[Var, int]:
        """The results that are the next versions of restored arrays, with those arrays."""
        found = {var: self.versions[var] for var in equation.outputs if var in self.versions}
        return {
            var: at.array
            for var, at in found.items()
            if at.array in self.restored and at.first == self.position
        }

    def _reverse(self, stage: Stage, equation: Equation) -> None:
        edited = self._edited(equation)
        if equation.primitive in CONTROL:
            adjoints = [each.derivative for each in stage.backward if isinstance(each, Adjoint)]
            if adjoints or edited:
                wanted = [equation.outputs.index(var) for var in edited]
                stage.control = control = _control(equation, adjoints[0] if adjoints else None, wanted)
                results = map(equation.outputs.__getitem__, control.restores.values())
                for var in (*compress(equation.inputs, control.reads), *results):
                    self.obtain(var)
        elif edited and equation.primitive.updates:
            (stage.undoes,) = edited.values()
            for index in equation.inputs[2:]:
                self.obtain(index)
            if equation.primitive is scatter_p:
                place = (equation.inputs[0], *equation.inputs[2:])
                reads = (each for each in self.joint.forward.equations if each.primitive is gather_p)
                old = (each.outputs[0] for each in reads if each.inputs == place)
                stage.overwritten = next((var for var in old if var in self.known), None)

    def run(self, early: Iterable[Var]) -> list[Stage]:
        tape, backward = self.joint.forward, self.joint.backward
        for equation, position in zip(backward.equations, self.joint.positions, strict=True):
            self.stages[position].backward.append(equation)
        for var in early:
            self.obtain(var)
        for position, stage in reversed(list(enumerate(self.stages))):
            self.position = position
            for equation in stage.backward:
                for var in equation.inputs:
                    self.obtain(var)
            if self.position:
                self._reverse(stage, tape.equations[self.position - 1])
        for var in backward.outputs:
            self.obtain(var)
        return self.stages


def schedule(joint: Joint, given: Flags, pairs: Pairs, wanted: frozenset[int]) -> Schedule:
    """The parent has the `given` inputs and the outputs in `pairs` to hand, and wants some inputs back."""
    known = joint.forward.derived
    if (given, pairs, wanted) not in known:
        known[given, pairs, wanted] = _schedule(joint, given, pairs, wanted)
    found: Schedule = known[given, pairs, wanted]
    return found


def _decisions(tape: Tape, arrays: Iterable[int]) -> set[Var]:
    """The flags that come from comparing elements of these inputs."""
    flagged = set(arrays)
    varying = dependents(tape, tuple(i in flagged for i in range(len(tape.inputs))))
    return {
        var
        for each in tape.equations
        for var in each.outputs
        if var.dtype.kind == "b" and any(x in varying and x.dtype.kind != "b" for x in each.inputs)
    }


def _saved_bytes(found: Schedule) -> int:
    """About what one run saves, if each loop in it takes one step."""
    total = _nbytes(var for stage in found.stages for var in stage.saved)
    for equation, stage in zip(found.joint.forward.equations, found.stages[1:], strict=True):
        total += _nbytes(equation.inputs[1:2]) * stage.saves_part
        total += max(map(_saved_bytes, stage.control.schedules)) if stage.control else 0
    return total


def _schedule(joint: Joint, given: Flags, pairs: Pairs, wanted: frozenset[int]) -> Schedule:
    """An array that is read only to decide, as by a maximum, is not restored: a decision takes one byte."""
    found = _keeping(joint, given, pairs, wanted, set())
    if decisions := _decisions(joint.forward, found.restores.keys() - wanted):
        other = _keeping(joint, given, pairs, wanted, decisions)
        if other.restores.keys() < found.restores.keys() and _saved_bytes(other) < _saved_bytes(found):
            return other
    return found


def _keeping(joint: Joint, given: Flags, pairs: Pairs, wanted: frozenset[int], kept: set[Var]) -> Schedule:
    inputs, versions = joint.forward.inputs, _versions(joint, pairs)
    restored, early = set(wanted), list[Var]()
    while True:
        scheduler = _Scheduler(joint, given, versions, set(restored), kept)
        stages = scheduler.run(early)
        # An input that is saved anyway is read first, so that nothing computed from it is saved too.
        saved = {var for stage in stages for var in stage.saved}
        more = [var for var in inputs if var in saved and var not in early and var not in versions]
        if scheduler.restored == restored and not more:
            break
        restored, early = scheduler.restored, early + more
    for array in sorted(restored):
        if inputs[array] not in versions:
            scheduler.obtain(inputs[array])
    reads = tuple(flag and var in scheduler.known for var, flag in zip(inputs, given, strict=True))
    return Schedule(joint, stages, versions, reads, {i: j for i, j in pairs if i in restored})


def _control(equation: Equation, derivative: Derivative | None, results: list[int]) -> Control:
    """The reverse of a loop or a branch, which must also give back what its `results` were made from."""
    count, offset = len(equation.inputs), int(equation.primitive is cond_p)
    if derivative is None:
        none = (False,) * count
        derivative = derive(equation.primitive, equation.params, none, (False,) * len(equation.outputs), none)
    large = [j for j, var in enumerate(equation.outputs) if var.size > FEW_ELEMENTS]
    edited = {i - offset: j for j in large[::-1] if (i := edited_operand(equation, j)) is not None}
    edited |= {i - offset: j for j in results if (i := edited_operand(equation, j)) is not None}
    constants = equation.params.get("num_consts", count)
    carried = counters(derivative.joints[0].forward, constants, count - constants)
    strides = {constants + j: stride for j, stride in carried.items()}
    given = tuple((i < constants or i in strides) and i not in edited for i in range(count - offset))
    wanted = frozenset(i for i, j in edited.items() if j in results)
    while True:
        found = [schedule(each, given, tuple(edited.items()), wanted) for each in derivative.joints]
        if all(each.restores.keys() == wanted for each in found):
            break
        wanted = wanted.union(*(each.restores for each in found))
    reads = [*(True,) * offset, *map(any, zip(*(each.reads for each in found), strict=True))]
    reads[0] |= equation.primitive is for_p
    restores = {i + offset: edited[i] for i in sorted(wanted)}
    return Control(equation, derivative, found, tuple(reads), restores, strides)
