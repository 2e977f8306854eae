"""Reverses a loop whose steps save more than the memory budget, one segment of steps at a time."""

from __future__ import annotations

from fandhe.compiler.tape_passes.reversal.schedule import Control
from fandhe.compiler.tape_passes.reversal.sweeps import ZERO, Log, in_operand_order, step_operands
from fandhe.control.for_loop import for_p
from fandhe.control.switch import switch_values
from fandhe.control.while_loop import while_values
from fandhe.core.spec import Value
from fandhe.interpreters.flags import Values, groups
from fandhe.primitives.elementwise import where
from fandhe.primitives.stack import Stack

# Each checkpoint lies at least this fraction of the way to the end, so there are few times its inverse.
_CHECKPOINTS_PER_FRACTION = 8


def counting_steps(control: Control, args: Values) -> list[Value]:
    """The results of a loop that saves nothing, and then for a `while` loop its number of steps."""
    equation, params = control.equation, control.equation.params
    if equation.primitive is for_p:
        return list(equation.apply(*args))
    consts, carry = groups(args, params["num_consts"])
    return while_values(
        lambda _, state: params["cond"](*consts, *state[:-1]),
        lambda _, state: [*params["body"](*consts, *state[:-1]), state[-1] + 1],
        (),
        [*carry, ZERO],
        None,
    )


def checkpointed_backward(
    control: Control, args: Values, state: Values, count: Value, budget: int, bottom: Value
) -> list[Value]:
    """As `Log.backward`, from all the operands. `bottom` is a traced zero.

    Half the budget is for the log of a segment, and half for checkpoints: copies of the carry. It runs from
    the last checkpoint up to the steps that are reversed already, and keeps the log of the last segment.
    Where there is room for a checkpoint at each segment, a step runs twice here. Where there is room for
    none, it takes one halfway to the end, and the work and the memory grow by a logarithm.
    """
    equation, (schedule,) = control.equation, control.schedules
    consts, initial = groups(args, equation.params["num_consts"])
    log, kept = Stack(limited=False), Stack(limited=False)
    size = sum(x.size * x.dtype.itemsize for x in (ZERO, *initial))
    fraction = min(max(2, budget // (2 * _CHECKPOINTS_PER_FRACTION * size)), 1 << 20)
    restored = [i - len(consts) for i in control.restores]

    def checkpoint(height: Value, *values: Value) -> list[Value]:
        checkpoints = Log(kept, height)
        checkpoints.save(values)
        return [checkpoints.top]

    def step(_: Values, now: Values) -> list[Value]:
        i, top, *carry = now
        return [i + 1, *Log(log, top).step_forward(schedule, top, *step_operands(control, args, i), *carry)]

    def segment(ends: Values, now: Values) -> list[Value]:
        (end,), (height, last, _, i, _, *carry) = ends, now
        is_far = (i - last) * fraction >= end - last
        (height,) = switch_values(is_far, [lambda height, *_: [height], checkpoint], [height, i, *carry])
        after = while_values(
            lambda _, now: [(now[0] < end) & (now[1] <= budget // 2)], step, (), [i, bottom, *carry], None
        )
        return [height, where(is_far, i, last), i, *after]

    def reverse_segment(_: Values, now: Values) -> list[Value]:
        end, height, *cotangents = now
        first, *carry = Log(kept, height).load([ZERO, *initial])
        height, last, start, _, top, *carry = while_values(
            lambda ends, now: [now[3] < ends[0]],
            segment,
            [end],
            [height, first, first, first, bottom, *carry],
            None,
        )
        given = [*(carry[i] for i in restored), *cotangents]
        cotangents = Log(log, top).steps_backward(control, args, given, start, end - start)[len(restored) :]
        return [start, where(last == start, height - size, height), *cotangents]

    count = args[0] if equation.primitive is for_p else count
    now = [count, *checkpoint(bottom, ZERO, *initial), *state[len(restored) :]]
    cotangents = while_values(lambda _, now: [now[0] > 0], reverse_segment, (), now, None)[2:]
    return in_operand_order(control, [*(initial[i] for i in restored), *cotangents])
