"""Reverses a loop in segments whose saved values fit the cache, for steps that are cheap to run again.

The forward loop saves only its carry, at the start of each segment. The backward loop runs a segment again
from there, saving what its steps overwrite, and reverses it at once. So the same memory serves them all.
"""

from __future__ import annotations

from itertools import compress

from fandhe.compiler.tape_passes.reversal.schedule import Control
from fandhe.compiler.tape_passes.reversal.sweeps import ZERO, Log, in_operand_order, step_operands
from fandhe.control.copies.dead_carries import remove_dead_carries
from fandhe.control.for_loop import for_p, for_values
from fandhe.control.while_loop import while_values
from fandhe.core.primitive import Flags
from fandhe.core.spec import Value
from fandhe.core.tape import record
from fandhe.interpreters.flags import Values, groups, merged
from fandhe.primitives import layout
from fandhe.primitives.arithmetic import floor_divide, maximum, minimum
from fandhe.primitives.stack import Stack


def _run_again(control: Control, log: Log, args: Values, start: Value, steps: Value) -> list[Value]:
    """Logs some steps, from the carry in `args`. Returns the arrays that their reverse restores."""
    first, (schedule,) = control.equation.params["num_consts"], control.schedules

    def step(k: Value, state: Values) -> list[Value]:
        return log.step_forward(schedule, state[0], *step_operands(control, args, start + k), *state[1:])

    log.top, *carry = for_values(step, steps, [log.top, *args[first:]])
    return [carry[i - first] for i in control.restores]


def checkpointed_carries(control: Control) -> Flags:
    """Which carries the log depends on. An array that only collects results is not among them."""

    def logged(top: Value, *args: Value) -> list[Value]:
        return _run_again(control, Log(Stack(limited=False), top), args, top, top)

    tape = remove_dead_carries(record("vjp", logged, [ZERO, *control.equation.inputs])[0])
    used = {*tape.outputs, *(var for equation in tape.equations for var in equation.inputs)}
    return tuple(var in used for var in tape.inputs[1 + control.equation.params["num_consts"] :])


def _segment_count(steps: Value, length: int) -> Value:
    return floor_divide(maximum(steps, ZERO) - 1, ZERO + length) + 1


class Segments(Log):
    """The log of one loop, with `length` steps in a segment. Its own stack holds the checkpoints."""

    def __init__(self, control: Control, length: int, bottom: Value) -> None:
        super().__init__(Stack(limited=True), bottom)
        self._kept, self._length, self._bottom = checkpointed_carries(control), length, bottom
        self._operands: Values = ()

    def _checkpoint(self, top: Value, carry: Values) -> Value:
        log = Log(self.stack, top)
        log.save(compress(carry, self._kept))
        return log.top

    def forward(self, control: Control, args: Values) -> list[Value]:
        params, length, self._operands = control.equation.params, self._length, args
        consts, initial = groups(args, params["num_consts"])

        def counted(segment: Value, state: Values) -> list[Value]:
            def step(k: Value, carry: Values) -> list[Value]:
                return list(params["body"](*step_operands(control, args, start + k), *carry))

            start, top = segment * length, self._checkpoint(state[0], state[1:])
            return [top, *for_values(step, minimum(args[0] - start, ZERO + length), state[1:])]

        def holds(_: Values, state: Values) -> list[Value]:
            return list(params["cond"](*consts, *state[1:-1]))

        def until_done(_: Values, state: Values) -> list[Value]:
            return while_values(
                lambda _, now: [holds((), now)[0] & (now[-1] < state[-1] + length)],
                lambda _, now: [now[0], *params["body"](*consts, *now[1:-1]), now[-1] + 1],
                (),
                [self._checkpoint(state[0], state[1:-1]), *state[1:]],
                None,
            )

        if control.equation.primitive is for_p:
            self.top, *outs = for_values(counted, _segment_count(args[0], length), [self.top, *initial])
        else:
            self.top, *outs = while_values(holds, until_done, (), [self.top, *initial, ZERO], None)
        return outs

    def backward(self, control: Control, args: Values, state: Values, count: Value) -> list[Value]:
        args, length, scratch = self._operands, self._length, Stack(limited=True, in_cache=True)
        consts, initial = groups(args, control.equation.params["num_consts"])
        count = args[0] if control.equation.primitive is for_p else count

        def reverse(segment: Value, now: Values) -> list[Value]:
            checkpoints, log, start = Log(self.stack, now[0]), Log(scratch, self._bottom), segment * length
            kept = checkpoints.load(list(compress(initial, self._kept)))
            carry = merged(self._kept, kept, map(layout.zeros, initial))
            steps = minimum(count - start, ZERO + length)
            ends = _run_again(control, log, [*consts, *carry], start, steps)
            given = [*ends, *now[1:]]
            return [checkpoints.top, *log.steps_backward(control, args, given, start, steps)[len(ends) :]]

        seeds = state[len(control.restores) :]
        self.top, *cotangents = for_values(reverse, _segment_count(count, length), [self.top, *seeds], True)
        return in_operand_order(control, [*(args[i] for i in control.restores), *cotangents])
