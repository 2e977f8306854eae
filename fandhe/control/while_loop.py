"""The primitive under `while_loop`: a loop that runs for as long as its predicate holds."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import Any

from fandhe.control import masking, predication, scratch
from fandhe.control.copies.loops import apply_loop
from fandhe.control.in_place import edited_input
from fandhe.control.reverse_loop import Loop, stack_loses_nothing
from fandhe.control.scan import by_example, scan_values, without_invariants
from fandhe.control.switch import Branch, cond_p, switch_values
from fandhe.core.lowering import Lowering, WhileLoop
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import Flags, Pullback
from fandhe.core.spec import Spec, Value
from fandhe.core.tape import Tape, Var, record
from fandhe.core.trace import Params
from fandhe.interpreters import tape_edits
from fandhe.interpreters.batch import with_batch_axes
from fandhe.interpreters.flags import Values, dense_wide, fixed_point, groups, merged, present, uncompress
from fandhe.interpreters.tape_transforms import batch_tape, jvp_tape
from fandhe.interpreters.vjp import ReverseTrace
from fandhe.primitives import layout

# A function of the constants and the carry.
Part = Callable[[Values, Values], Iterable[Value]]

# With a larger bound, reverse mode goes in blocks of its square root. That runs each step once more, but
# skips the blocks after the end, and saves the carries of one block at a time.
_FEW_STEPS = 128


def while_values(
    holds: Part, step: Part, consts: Values, carry: Values, max_steps: int | None, first: Value | None = None
) -> list[Value]:
    """The last carry, for functions of flat values. `step` must raise if it is run past `max_steps`.

    `first` is the result of `holds` at the start, if the caller has run that already.
    """

    def traced(part: Part) -> tuple[Tape, list[Value]]:
        return record("while_loop", lambda *values: part(*groups(values, len(consts))), [*consts, *carry])

    (cond, body), captured = tape_edits.share_captured([traced(holds), traced(step)])
    n, consts = len(carry), [*captured, *consts]
    if cond.has_side_effects:
        # The rules run a predicate more often than the loop does, so its work moves to the end of the body.
        def then_test(fixed: Values, state: Values) -> list[Value]:
            new = body(*fixed, *state[1:])
            return [*cond(*fixed, *new), *new]

        start = [*(cond(*consts, *carry) if first is None else [first]), *carry]
        return while_values(lambda _, state: state[:1], then_test, consts, start, max_steps)[1:]
    (body,), spare = scratch.lifted([body], len(body.inputs), n, [*carry, *consts])
    cond, carry = tape_edits.rewired(cond, [*cond.inputs, *map(Var, spare)], cond.outputs), [*carry, *spare]
    renamed = dict(zip(body.inputs, cond.inputs, strict=True))
    body, consts, changing = without_invariants(body, consts, carry)
    cond = tape_edits.rewired(cond, map(renamed.__getitem__, body.inputs), cond.outputs)
    params = {"cond": cond, "body": body, "num_consts": len(consts), "max_steps": max_steps}
    outs = apply_loop(while_p, [*consts, *compress(carry, changing)], params)
    return merged(changing, outs, carry)[:n]


class While(Loop):
    """Operands: constants and carry. `cond` maps them to a boolean, and `body` to the next carry.

    `max_steps`, unless it is None, says that `body` raises if it is run more often than that.
    """

    def evaluate(self, *args: Value, cond: Tape, body: Tape, num_consts: int, **params: Any) -> list[Value]:
        values = list(args)
        while cond(*values)[0]:
            values = [*args[:num_consts], *tape_edits.consume(body, values)]
        return values[num_consts:]

    def push(self, args: Values, tangents: Sequence[Any], params: Params) -> tuple[Any, Any]:
        cond, body, a = params["cond"], params["body"], params["num_consts"]
        carry, n = args[a:], len(body.outputs)
        in_consts, in_carry = groups(present(tangents), a)
        in_carry = fixed_point(in_carry, lambda flags: jvp_tape(body, in_consts + flags)[1])
        pushed, moving = jvp_tape(body, in_consts + in_carry)

        def step(fixed: Values, state: Values) -> list[Value]:
            outs = pushed(*fixed[:a], *state[:n], *fixed[a:], *state[n:])
            return [*outs[:n], *dense_wide(in_carry, uncompress(moving, outs[n:]), carry)]

        outs = while_values(
            lambda fixed, state: cond(*fixed[:a], *state[:n]),
            step,
            [*args[:a], *compress(tangents, in_consts)],
            [*carry, *dense_wide(in_carry, tangents[a:], carry)],
            params["max_steps"],
        )
        return outs[:n], uncompress(in_carry, outs[n:])

    def pull_otherwise(
        self, args: Values, needs: Flags, params: Params, keep: Snapshots
    ) -> tuple[Any, Pullback] | None:
        """Where there is no stack, a loop with a bound is a scan whose late steps do nothing."""
        cond, body, a = params["cond"], params["body"], params["num_consts"]
        if params["max_steps"] is None or stack_loses_nothing(body):
            return None

        def repeated(advance: Branch, times: int) -> Branch:
            def step(fixed: Values, state: Values, _: Values) -> list[Value]:
                return switch_values(cond(*fixed, *state)[0], [lambda *xs: xs[a:], advance], [*fixed, *state])

            return lambda *values: scan_values(step, values[:a], values[a:], (), times)

        # In the one step too many, the body raises if the loop is still running.
        steps, trace = params["max_steps"] + 1, ReverseTrace("vjp", wide=True)
        if steps > _FEW_STEPS:
            block = math.isqrt(steps)
            return trace.run(repeated(repeated(body, block), -(-steps // block)), args, needs)
        return trace.run(repeated(body, steps), args, needs)

    def batch(self, batched: Flags, *args: Value, **params: Any) -> tuple[list[Value], Flags]:
        return by_example(self, batched, args, params) or self._in_lockstep(batched, *args, **params)

    def _in_lockstep(
        self, batched: Flags, *args: Value, cond: Tape, body: Tape, num_consts: int, max_steps: int | None
    ) -> tuple[list[Value], Flags]:
        size = layout.batch_size(batched, args)
        consts, carry = groups(args, num_consts)
        in_consts, at_first = groups(batched, num_consts)
        in_carry = fixed_point(at_first, lambda flags: batch_tape(body, in_consts + flags, size)[1])
        holds, (differs,) = batch_tape(cond, in_consts + in_carry, size)
        if differs:
            in_carry = (True,) * len(carry)
            start = with_batch_axes(carry, at_first, in_carry, size)
            return _until_all_finish(cond, body, consts, in_consts, start, size, max_steps), in_carry
        mapped, found = batch_tape(body, in_consts + in_carry, size)
        outs = while_values(
            lambda fixed, state: holds(*fixed, *state),
            lambda fixed, state: with_batch_axes(mapped(*fixed, *state), found, in_carry, size),
            consts,
            with_batch_axes(carry, at_first, in_carry, size),
            max_steps,
        )
        return outs, in_carry

    def lower(self, *args: Spec, cond: Tape, body: Tape, num_consts: int, **params: Any) -> Lowering:
        return WhileLoop(cond, body, num_consts)


def _until_all_finish(
    cond: Tape, body: Tape, consts: Values, in_consts: Flags, carry: Values, size: int, max_steps: int | None
) -> list[Value]:
    """A batch of loops of different lengths. Which lanes are still active is one more carry."""
    batched = in_consts + (True,) * len(carry)
    holds = batch_tape(cond, batched, size)[0]
    edited = tuple(edited_input(body, j) == len(consts) + j for j in range(len(carry)))
    is_predicated = predication.pays(body, batched, edited)

    def step(fixed: Values, state: Values) -> list[Value]:
        active, *old = state
        if is_predicated:
            new = predication.run_active(body, edited, cond_p, active, [*fixed, *old], batched)
        else:
            new = masking.run_active(body, active, [*fixed, *old], batched)
        triples = zip(new, old, edited, strict=True)
        merged = [x if is_predicated and flag else masking.select(active, x, y) for x, y, flag in triples]
        return [*holds(*fixed, *merged), *merged]

    start = [*holds(*consts, *carry), *carry]
    return while_values(lambda _, state: [masking.any_active(state[0])], step, consts, start, max_steps)[1:]


while_p = While("while")
