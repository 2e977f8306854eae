"""Records the forward and backward sweeps of a block, as its schedule says."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from fandhe.compiler.tape_passes.reversal.joint import Adjoint
from fandhe.compiler.tape_passes.reversal.schedule import Control, Schedule
from fandhe.control.for_loop import for_p, for_values
from fandhe.control.switch import cond_p, switch_values
from fandhe.control.while_loop import while_p, while_values
from fandhe.core.dtypes import INT64
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.tape import Equation, Var
from fandhe.interpreters.flags import Values, dense, groups, merged, uncompress
from fandhe.primitives import layout
from fandhe.primitives.arithmetic import floor_divide, maximum, minimum
from fandhe.primitives.stack import Stack, pop_p, push_p

ZERO = np.zeros((), INT64)
# With more columns than this, a loop would write to too many places at once.
_MOST_COLUMNS = 6
# No machine has room for this many steps, and positions up to there do not wrap.
_MOST_ROWS = 1 << 48
_LANES, _VECTOR_BYTES = 8, 64


class Log:
    """Where a forward sweep saves values, and its backward sweep finds them: a stack, and its height."""

    def __init__(self, stack: Stack, top: Value) -> None:
        self.stack, self.top = stack, top

    def _room(self, x: Value) -> int:
        nbytes: int = x.size * x.dtype.itemsize
        return nbytes + -nbytes % _VECTOR_BYTES * self.stack.in_cache

    def _rows(self, count: Value) -> Value:
        """The height of the columns for a loop of `count` steps."""
        rows = minimum(maximum(count, ZERO), ZERO + _MOST_ROWS)
        return floor_divide(rows + (_LANES - 1), ZERO + _LANES) * _LANES if self.stack.in_cache else rows

    def save(self, values: Iterable[Value]) -> None:
        for x in values:
            if x.size:
                push_p(self.top, x, stack=self.stack)
                self.top = self.top + self._room(x)

    def load(self, likes: Values) -> list[Value]:
        """The values of the last `save`, which are removed."""
        values = []
        for x in reversed(likes):
            self.top = self.top - self._room(x) if x.size else self.top
            values.append(pop_p(self.top, stack=self.stack, like=spec_of(x)) if x.size else layout.zeros(x))
        return values[::-1]

    def forward(self, control: Control, args: Values) -> list[Value]:
        """The results of a loop or a branch, and then for a `while` loop its number of steps."""
        equation, params = control.equation, control.equation.params
        if equation.primitive is cond_p:
            branches = [partial(self.step_forward, each) for each in control.schedules]
            self.top, *outs = switch_values(args[0], branches, [self.top, *args[1:]])
            return outs
        consts, carry = groups(args, params["num_consts"])
        step = partial(self.step_forward, control.schedules[0])
        if width := _row_bytes(control):
            (schedule,), rows = control.schedules, self._rows(args[0])

            def in_columns(k: Value, state: Values) -> list[Value]:
                log = _Columns(self, rows, _index_of(control, args, k), 0)
                return sweep_forward(schedule, log, [k, *consts[1:], *state])

            outs = for_values(in_columns, consts[0], carry, params["reverse"])
            self.top = self.top + rows * width
            return outs
        if equation.primitive is for_p:
            self.top, *outs = for_values(
                lambda k, state: step(state[0], k, *consts[1:], *state[1:]),
                consts[0],
                [self.top, *carry],
                params["reverse"],
            )
            return outs
        self.top, *outs = while_values(
            lambda _, state: params["cond"](*consts, *state[1:-1]),
            lambda _, state: [*step(state[0], *consts, *state[1:-1]), state[-1] + 1],
            (),
            [self.top, *carry, ZERO],
            None,
        )
        return outs

    def backward(self, control: Control, args: Values, state: Values, count: Value) -> list[Value]:
        """The restored operands and the cotangents, from the results they start as, the seeds and the sums.

        `args` has None for an operand that is not read. `count` is the last value that `forward` gave.
        """
        if control.equation.primitive is cond_p:
            branches = [partial(self._branch_backward, control, each, args[1:]) for each in control.schedules]
            self.top, *outs = switch_values(args[0], branches, [self.top, *state])
            return outs
        count = count if control.equation.primitive is while_p else args[0]
        if width := _row_bytes(control):
            rows = self._rows(count)
            self.top = self.top - rows * width

            def in_columns(k: Value, carried: Values) -> list[Value]:
                return _step_backward(control, args, _Columns(self, rows, k, width), k, carried)

            return in_operand_order(control, for_values(in_columns, count, state, True))
        return in_operand_order(control, self.steps_backward(control, args, state, ZERO, count))

    def step_forward(self, schedule: Schedule, top: Value, *args: Value) -> list[Value]:
        """The height of the stack after a block, and the block's outputs."""
        log = Log(self.stack, top)
        outs = sweep_forward(schedule, log, args)
        return [log.top, *outs]

    def steps_backward(
        self, control: Control, args: Values, state: Values, start: Value, count: Value
    ) -> list[Value]:
        """Reverses `count` steps of a loop, which it took after `start` others."""

        def step(k: Value, carried: Values) -> list[Value]:
            log = Log(self.stack, carried[0])
            outs = _step_backward(control, args, log, k if start is ZERO else start + k, carried[1:])
            return [log.top, *outs]

        self.top, *outs = for_values(step, count, [self.top, *state], True)
        return outs

    def _branch_backward(
        self, control: Control, schedule: Schedule, args: Values, top: Value, *state: Value
    ) -> list[Value]:
        log, derivative = Log(self.stack, top), control.derivative
        ends, seeds, sums = groups(state, len(control.restores), sum(derivative.seeded))
        restored, gradients = sweep_backward(
            schedule,
            log,
            args,
            ends,
            uncompress(derivative.seeded, seeds),
            uncompress(derivative.accumulated[1:], sums),
        )
        return [log.top, *restored, *dense(derivative.reached[1:], gradients, control.equation.inputs[1:])]


class _Columns(Log):
    """The log of step number `row`, in a table that starts at the top of another log.

    Each value that a step saves has a column, so steps in vector lanes store to neighbouring places.
    `offset` is the width of the columns before the next.
    """

    def __init__(self, outer: Log, rows: Value, row: Value, offset: int) -> None:
        super().__init__(outer.stack, outer.top)
        self._start, self._height, self._row, self._offset = outer.top, rows, row, offset

    def _place(self, x: Value) -> Value:
        return self._start + self._height * self._offset + self._row * x.dtype.itemsize

    def save(self, values: Iterable[Value]) -> None:
        for x in values:
            push_p(self._place(x), x, stack=self.stack)
            self._offset += x.dtype.itemsize

    def load(self, likes: Values) -> list[Value]:
        values = []
        for x in reversed(likes):
            self._offset -= x.dtype.itemsize
            values.append(pop_p(self._place(x), stack=self.stack, like=spec_of(x)))
        return values[::-1]


def _saved(schedule: Schedule) -> list[Var] | None:
    """What one run of a block saves, or None if its loops or branches save anything."""
    saved = list(schedule.stages[0].saved)
    for equation, stage in zip(schedule.joint.forward.equations, schedule.stages[1:], strict=True):
        inner = stage.control.schedules if stage.control else []
        if inner and (equation.primitive is while_p or any(_saved(each) != [] for each in inner)):
            return None
        saved += [*stage.saved, *equation.inputs[1:2] * stage.saves_part]
    return saved


def _row_bytes(control: Control) -> int:
    """What a step saves, if the loop keeps its log in `_Columns`. Otherwise 0."""
    saved = _saved(control.schedules[0]) if control.equation.primitive is for_p else None
    if saved is None or len(saved) > _MOST_COLUMNS or any(var.size != 1 for var in saved):
        return 0
    return sum(var.dtype.itemsize for var in saved)


def _step_backward(control: Control, args: Values, log: Log, step: Value, state: Values) -> list[Value]:
    """Reverses the step that a loop took after `step` others."""
    (schedule,), derivative, equation = control.schedules, control.derivative, control.equation
    ends, seeds, sums = groups(state, len(control.restores), sum(derivative.seeded))
    given = [*step_operands(control, args, step), *args[equation.params["num_consts"] :]]
    for i, stride in control.strides.items():
        given[i] = args[i] + stride * step if control.reads[i] else None
    restored, gradients = sweep_backward(
        schedule,
        log,
        given,
        ends,
        uncompress(derivative.seeded, seeds),
        uncompress(derivative.accumulated, sums),
    )
    carry = dense(derivative.seeded, gradients[equation.params["num_consts"] :], equation.outputs)
    return [*restored, *carry, *compress(gradients, derivative.accumulated)]


def _index_of(control: Control, args: Values, step: Value) -> Value:
    """The index of a counted loop in the step that it takes after `step` others."""
    return args[0] - 1 - step if control.equation.params.get("reverse") else step


def step_operands(control: Control, args: Values, step: Value) -> list[Value]:
    """What the body of a loop takes before its carry, in the step that follows `step` others."""
    consts = list(args[: control.equation.params["num_consts"]])
    return [_index_of(control, args, step), *consts[1:]] if control.equation.primitive is for_p else consts


def in_operand_order(control: Control, state: Values) -> list[Value]:
    """A backward loop carries the cotangents of the carry before those of the constants."""
    restored, carry, consts = groups(state, len(control.restores), sum(control.derivative.seeded))
    return [*restored, *consts, *carry]


def _overwritten(equation: Equation, x: Value, *indices: Value) -> Value:
    survivors: Any = equation.primitive.survivors  # type: ignore[attr-defined]
    return survivors(x, *indices, **equation.params | {"add": True})


def sweep_forward(schedule: Schedule, log: Log, args: Values) -> list[Value]:
    """The outputs of a block. What its backward sweep will need goes to `log`."""
    tape = schedule.joint.forward
    values = tape.constants | dict(zip(tape.inputs, args, strict=True))
    log.save([values[var] for var in schedule.stages[0].saved])
    for equation, stage in zip(tape.equations, schedule.stages[1:], strict=True):
        operands = [values[var] for var in equation.inputs]
        old = [_overwritten(equation, operands[0], *operands[2:])] if stage.saves_part else []
        results = log.forward(stage.control, operands) if stage.control else equation.apply(*operands)
        values.update(zip(equation.outputs, results, strict=False))
        log.save([*(values[var] for var in stage.saved), *old, *results[len(equation.outputs) :]])
    return [values[var] for var in tape.outputs]


def sweep_backward(
    schedule: Schedule, log: Log, args: Sequence[Any], ends: Values, seeds: Sequence[Any], sums: Sequence[Any]
) -> tuple[list[Value], list[Any]]:
    """The restored inputs of a block, and the cotangents of all its inputs. None is zero.

    `args` has the inputs that the schedule reads, and `ends` the outputs that it restores inputs from.
    """
    joint, versions = schedule.joint, schedule.versions
    tape, backward = joint.forward, joint.backward
    values = (
        tape.constants
        | backward.constants
        | dict(compress(zip(tape.inputs, args, strict=True), schedule.reads))
    )
    given = [*compress(seeds, joint.seeded), *compress(sums, joint.accumulated)]
    values.update(zip(backward.inputs, given, strict=True))
    arrays = dict(zip(sorted(schedule.restores), ends, strict=True))

    def value(var: Var) -> Value:
        return values[var] if var in values else layout.reshape(arrays[versions[var].array], var.shape)

    def reverse(control: Control, adjoint: Adjoint | None, count: Value) -> None:
        inputs, outputs = control.equation.inputs, control.equation.outputs
        operands = uncompress(control.reads, map(value, compress(inputs, control.reads)))
        state = [value(outputs[j]) for j in control.restores.values()]
        results = log.backward(
            control, operands, [*state, *map(value, adjoint.inputs if adjoint else ())], count
        )
        for j, restored in zip(control.restores.values(), results, strict=False):
            if outputs[j] in versions:
                arrays[versions[outputs[j]].array] = restored
        values.update(zip(adjoint.outputs if adjoint else (), results[len(state) :], strict=True))

    for position, stage in reversed(list(enumerate(schedule.stages))):
        equation = tape.equations[position - 1] if position else None
        extra: list[Value] = (
            [Spec((), INT64)] if stage.control and stage.control.equation.primitive is while_p else []
        )
        if equation and stage.saves_part:
            extra = [equation.inputs[1]]
        loaded = log.load([*stage.saved, *extra])
        values.update(zip(stage.saved, loaded, strict=False))
        for each in (*stage.recomputed, *stage.backward):
            if isinstance(each, Adjoint) and stage.control:
                reverse(stage.control, each, loaded[-1] if extra else None)
            else:
                values.update(zip(each.outputs, each.apply(*map(value, each.inputs)), strict=True))
        if stage.control and not any(isinstance(each, Adjoint) for each in stage.backward):
            reverse(stage.control, None, loaded[-1] if extra else None)
        if equation and stage.undoes is not None:
            old = value(stage.overwritten) if stage.overwritten else loaded[-1]
            operands = value(equation.outputs[0]), old, *map(value, equation.inputs[2:])
            arrays[stage.undoes] = equation.primitive(*operands, **equation.params | {"add": False})
    restored = [value(tape.inputs[i]) for i in sorted(schedule.restores)]
    return restored, merged(joint.reached, map(value, backward.outputs), sums)
