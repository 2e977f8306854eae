"""The pass itself: pairs each `reverse_loop` with the call that runs its loop, and records both sweeps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from fandhe.compiler.tape_passes.equations import count_uses
from fandhe.compiler.tape_passes.reversal.checkpoints import checkpointed_backward, counting_steps
from fandhe.compiler.tape_passes.reversal.joint import joint
from fandhe.compiler.tape_passes.reversal.schedule import Control, Schedule, schedule
from fandhe.compiler.tape_passes.reversal.segments import Segments
from fandhe.compiler.tape_passes.reversal.sweeps import ZERO, Log, sweep_backward, sweep_forward
from fandhe.control.call import barrier_p, call_p, checkpoint_p
from fandhe.control.reverse_loop import reverse_loop_p, reversible_p
from fandhe.control.switch import cond_p
from fandhe.core.primitive import QUIET
from fandhe.core.spec import Value
from fandhe.core.tape import Equation, Tape, TapeTrace, Var, tapes_in
from fandhe.core.trace import Params, Tracer
from fandhe.interpreters.flags import Values, dense, groups, uncompress
from fandhe.interpreters.higher_order import map_tapes
from fandhe.interpreters.tape_edits import all_equations
from fandhe.primitives.stack import Stack

# For some of the outermost loops, the number of steps in a segment.
Lengths = Mapping[Equation, int]


class _Outermost(Log):
    """The log of code that runs once. It holds values as they are, and gives each loop a stack of its own."""

    def __init__(self, operands: Values, loop: Tape, budget: int | None, segments: Lengths) -> None:
        # The barrier hides that the height is known, or what is pushed on it would be run as a constant.
        traced = min((x for x in operands if isinstance(x, Tracer)), key=lambda x: x.size)
        self._bottom = barrier_p(ZERO, traced)[0]
        # Processes must agree on the collectives that they run again, and their sizes can differ.
        self._budget, self._limited = (None, False) if loop.has_collectives else (budget, budget is None)
        self._segments, self._may_repeat = segments, not (loop.has_collectives or loop.has_side_effects)
        self._saved: list[Values] = []
        self._logs: list[tuple[Log | None, Values]] = []

    def save(self, values: Iterable[Value]) -> None:
        self._saved.append(list(values))

    def load(self, likes: Values) -> list[Value]:
        return list(self._saved.pop())

    def forward(self, control: Control, args: Values) -> list[Value]:
        if self._budget is not None and control.equation.primitive is not cond_p:
            self._logs.append((None, args))
            return counting_steps(control, args)
        if control.equation in self._segments:
            log: Log = Segments(control, self._segments[control.equation], self._bottom)
        else:
            may_repeat = self._may_repeat and control.equation.primitive is not cond_p
            log = Log(Stack(self._limited, loop=control if may_repeat else None), self._bottom)
        self._logs.append((log, args))
        return log.forward(control, args)

    def backward(self, control: Control, args: Values, state: Values, count: Value) -> list[Value]:
        log, operands = self._logs.pop()
        if log is not None:
            return log.backward(control, args, state, count)
        assert self._budget is not None
        return checkpointed_backward(control, operands, state, count, self._budget, self._bottom)


def _schedule_of(params: Params) -> Schedule:
    none = (False,) * len(params["needs"])
    found = joint(params["tape"], params["needs"], params["seeded"], none)
    return schedule(found, (True,) * len(none), (), frozenset())


def has_reverse_loops(tape: Tape) -> bool:
    return any(equation.primitive is reverse_loop_p for equation in all_equations(tape))


def _replayed(tape: Tape, apply: Callable[..., Sequence[Value]]) -> Tape:
    with TapeTrace("jit", capture=False) as trace:
        return trace.finish(QUIET.copy().run(tape.replay, list(map(trace.new_input, tape.inputs)), apply))[0]


def _inline(equation: Equation, *args: Value) -> Sequence[Value]:
    if equation.primitive in (call_p, checkpoint_p):
        return equation.params["tape"].replay(args, _inline)  # type: ignore[no-any-return]
    return equation.apply(*args)


def _without_dead_reverses(tape: Tape) -> Tape:
    """A `reverse_loop` makes no check that its forward loop has not made, so it can go if it is unused."""
    while True:
        tape = tape.pruned(tape.outputs)
        used = count_uses(tape)
        live = [
            each
            for each in tape.equations
            if each.primitive is not reverse_loop_p
            or each.params["tape"].has_collectives
            or any(var in used for var in each.outputs)
        ]
        if len(live) == len(tape.equations):
            return tape
        tape = replace(tape, equations=live, derived={})


def _is_reverse_of(call: Equation, reverse: Equation, tape: Tape) -> bool:
    """The two may have separate snapshots of a constant."""

    def same(x: Var, y: Var) -> bool:
        known = tape.constants
        return x is y or (x in known and y in known and known[x].tobytes() == known[y].tobytes())

    return call.params["tape"].silenced is reverse.params["tape"] and all(
        map(same, call.inputs, reverse.inputs)
    )


def reverse_loops(tape: Tape, budget: int | None = None, segments: Lengths | None = None) -> Tape:
    """A tape with no `reverse_loop` at any depth.

    With a `budget` in bytes, the outermost loops are checkpointed to stay within it. With none, they save all
    their steps, on stacks that stop the program if they pass the budget that is set when it runs. Those
    in `segments` save one segment's steps at a time.
    """
    if not has_reverse_loops(tape):
        return tape
    tape = _without_dead_reverses(_replayed(tape, _inline))
    reverses = [each for each in tape.equations if each.primitive is reverse_loop_p]
    logs: dict[Equation, Log] = {}
    schedules: dict[Equation, Schedule] = {}
    again = partial(reverse_loops, budget=budget, segments=segments)

    def forward(reverse: Equation, operands: Values, loop: Tape) -> list[Value]:
        logs[reverse] = _Outermost(operands, loop, budget, segments or {})
        schedules[reverse] = _schedule_of(reverse.params | {"tape": loop})
        return sweep_forward(schedules[reverse], logs[reverse], operands[: len(reverse.params["needs"])])

    def apply(equation: Equation, *args: Value) -> Sequence[Value]:
        params = equation.params
        for reverse in reverses if equation.primitive is reversible_p else ():
            # Checkpoints run steps again, so side effects then keep a run of their own.
            may_repeat = budget is not None and params["tape"].has_side_effects
            if reverse not in logs and not may_repeat and _is_reverse_of(equation, reverse, tape):
                return forward(reverse, args, params["tape"])
        if equation.primitive is not reverse_loop_p:
            inner = map_tapes(params, again) if tapes_in(params) else params
            return replace(equation, params=inner).apply(*args)
        if equation not in logs:
            forward(equation, args, params["tape"])
        primals, seeds = groups(args, len(params["needs"]))
        seeded, none = uncompress(params["seeded"], seeds), [None] * len(primals)
        gradients = sweep_backward(schedules[equation], logs[equation], primals, (), seeded, none)[1]
        return dense(params["needs"], gradients, primals)

    # The derivative of a step may itself reverse a loop, as that of a checkpointed function does.
    return again(_replayed(tape, apply))
