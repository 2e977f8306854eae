"""The primitive under `scan`: a loop of known length over the rows of arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from operator import or_
from typing import Any

import numpy as np

from fandhe.control import divergence, scratch, step_cost
from fandhe.control.call import call_p
from fandhe.control.copies.loops import apply_loop
from fandhe.control.in_place import edited_input
from fandhe.control.reverse_loop import BUDGET, Loop, stack_loses_nothing
from fandhe.control.switch import through_branches
from fandhe.core.devices import gpu_in_use
from fandhe.core.lowering import ForLoop, Lowering
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import Flags, Pullback, watcher
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.tape import Tape, TapeTrace, record
from fandhe.core.trace import Params, open_traces
from fandhe.interpreters import tape_edits
from fandhe.interpreters.batch import with_batch_axes
from fandhe.interpreters.flags import Values, dense_wide, fixed_point, groups, merged, present, uncompress
from fandhe.interpreters.residuals import for_live_outputs, split_vjp
from fandhe.interpreters.schedule_reads import schedule_reads
from fandhe.interpreters.tape_transforms import batch_tape, jvp_tape
from fandhe.interpreters.vjp import Selective
from fandhe.interpreters.widening import with_exact_products
from fandhe.primitives import layout
from fandhe.primitives.casts import derivative_spec
from fandhe.primitives.concatenation import stack
from fandhe.primitives.indexing import cut

# From constants, the carry and one row of each array, to the next carry followed by the rows to stack.
Step = Callable[[Values, Values, Values], Iterable[Value]]


def row_of(x: Value) -> Spec:
    return Spec(x.shape[1:], x.dtype)


def scan_values(
    step: Step, consts: Values, carry: Values, xs: Values, length: int, reverse: bool = False
) -> list[Value]:
    """The last carry followed by the stacked rows, for a function of flat values."""
    specs = [*consts, *carry, *map(row_of, xs)]
    body, captured = record("scan", lambda *values: step(*groups(values, len(consts), len(carry))), specs)
    return scan_tape(body, [*captured, *consts], carry, xs, length, reverse)


def scan_tape(
    body: Tape, consts: Values, carry: Values, xs: Values, length: int, reverse: bool
) -> list[Value]:
    n = len(carry)
    (body,), spare = scratch.lifted([body], len(consts) + n, n, [*carry, *consts, *xs])
    if spare:
        outs = scan_tape(body, consts, [*carry, *spare], xs, length, reverse)
        return [*outs[:n], *outs[n + len(spare) :]]
    body, consts, changing = without_invariants(body, consts, carry)
    count = sum(changing)
    params = {"length": length, "reverse": reverse, "num_consts": len(consts), "num_carry": count}
    outs = apply_loop(scan_p, [*consts, *compress(carry, changing), *xs], {"body": body} | params)
    return [*merged(changing, outs[:count], carry), *outs[count:]]


def without_invariants(body: Tape, consts: Values, carry: Values) -> tuple[Tape, list[Value], Flags]:
    """The body and constants of a loop, with the carries that it only passes on made constants too.

    The flags say which carries are left. The others are then never stacked, selected or copied.
    """
    fixed, before, rest = groups(body.inputs, len(consts), len(carry))
    after, ys = groups(body.outputs, len(carry))
    changing = tuple(old is not new for old, new in zip(before, after, strict=True))
    same = [not flag for flag in changing]
    inputs = [*fixed, *compress(before, same), *compress(before, changing), *rest]
    body = tape_edits.rewired(schedule_reads(body), inputs, [*compress(after, changing), *ys])
    return body, [*consts, *compress(carry, same)], changing


class Scan(Loop):
    """Operands: constants, carry, xs. `body` takes a row of xs, and gives the carry and a row of ys."""

    def carry(self, params: Params) -> range:
        return range(params["num_consts"], params["num_consts"] + params["num_carry"])

    def evaluate(
        self, *args: Value, body: Tape, length: int, reverse: bool, num_consts: int, num_carry: int
    ) -> list[Value]:
        consts, start, xs = groups(args, num_consts, num_carry)
        carry = list(start)
        ys = [np.empty((length, *var.shape), var.dtype) for var in body.outputs[num_carry:]]
        for i in reversed(range(length)) if reverse else range(length):
            carry[:0] = consts
            carry += [x[i] for x in xs]
            carry = tape_edits.consume(body, carry)
            for y in reversed(ys):
                y[i] = carry.pop()
        return [*carry, *ys]

    def unrolled(self, *args: Value, **params: Any) -> list[Value]:
        consts, carry, xs = groups(args, params["num_consts"], params["num_carry"])
        steps, rows = range(params["length"]), list[Values]()
        for i in steps[:: -1 if params["reverse"] else 1]:
            carry, row = groups(params["body"](*consts, *carry, *(cut(x, 0, i) for x in xs)), len(carry))
            rows.append(row)
        ys = [stack(column[:: -1 if params["reverse"] else 1], 0) for column in zip(*rows, strict=True)]
        return [*carry, *(ys or map(layout.zeros, self.infer(**params)[len(carry) :]))]

    def infer(self, *args: Spec, body: Tape, **params: Any) -> list[Spec]:
        carry, ys = groups(body.outputs, params["num_carry"])
        return [*map(spec_of, carry), *(Spec((params["length"], *y.shape), y.dtype) for y in ys)]

    def push(self, args: Values, tangents: Sequence[Any], params: Params) -> tuple[Any, Any]:
        body, counts = params["body"], (params["num_consts"], params["num_carry"])
        consts, carry, xs = groups(args, *counts)
        d_consts, d_carry, d_xs = groups(tangents, *counts)
        in_consts, in_carry, in_xs = groups(present(tangents), *counts)
        in_carry = fixed_point(in_carry, lambda flags: jvp_tape(body, in_consts + flags + in_xs)[1])
        pushed, moving = jvp_tape(body, in_consts + in_carry + in_xs)
        n, count = len(carry), len(body.outputs)

        def step(fixed: Values, state: Values, rows: Values) -> list[Value]:
            a, b = len(consts), len(xs)
            outs = pushed(*fixed[:a], *state[:n], *rows[:b], *fixed[a:], *state[n:], *rows[b:])
            slopes = uncompress(moving, outs[count:])
            carried = dense_wide(in_carry, slopes[:n], carry)
            return [*outs[:n], *carried, *outs[n:count], *compress(slopes[n:], moving[n:])]

        fixed = [*consts, *compress(d_consts, in_consts)]
        start, rows = [*carry, *dense_wide(in_carry, d_carry, carry)], [*xs, *compress(d_xs, in_xs)]
        outs = scan_values(step, fixed, start, rows, params["length"], params["reverse"])
        last, d_last, ys, d_ys = groups(outs, n, sum(in_carry), count - n)
        return [*last, *ys], uncompress(in_carry + moving[n:], d_last + d_ys)

    def pull_otherwise(
        self, args: Values, needs: Flags, params: Params, keep: Snapshots
    ) -> tuple[Any, Pullback] | None:
        """Stacks the carries, or what a step reads of them, as rows for a scan the other way."""
        body, counts = params["body"], (params["num_consts"], params["num_carry"])
        if step_cost.has_costly_pullbacks(body) and stack_loses_nothing(body):
            return None
        length, reverse = params["length"], params["reverse"]
        consts, carry, xs = groups(args, *counts)
        in_consts, in_carry, in_xs = groups(needs, *counts)

        def affected(flags: Flags) -> Iterable[bool]:
            found = tape_edits.dependents(body, in_consts + flags + in_xs, smooth=True)
            return (var in found for var in body.outputs)

        in_carry = fixed_point(in_carry, affected)
        body = with_exact_products(body, self.carry(params)) if gpu_in_use() else body
        # As an output, a constant is seeded with its gradient so far. Indexing then adds to that in place.
        passing = tape_edits.rewired(body, body.inputs, [*body.outputs, *compress(body.inputs, in_consts)])
        passing = through_branches(passing)
        costly = (False,) * len(consts) + (True,) * len(carry) + (False,) * len(xs)
        wanted = in_consts + in_carry + in_xs
        parts = split_vjp(passing, wanted, costly, BUDGET.nbytes // (8 * length + 1), len(consts))
        kept_consts, kept_carry, kept_xs = groups(parts.kept, *counts)
        n, count, forward = len(carry), len(body.outputs), parts.forward
        stacked = [*compress(forward.inputs[len(consts) :], kept_carry), *parts.saved]
        edited = [j for j in compress(range(n), kept_carry) if edited_input(body, j) == len(consts) + j]
        copied = sum(carry[j].size for j in edited)
        too_much = length * sum(var.size * var.dtype.itemsize for var in stacked) > BUDGET.nbytes
        if (too_much or step_cost.outweighs(copied, body)) and stack_loses_nothing(body):
            return None
        forward = tape_edits.rewired(forward, forward.inputs, [*forward.outputs[:count], *stacked])
        outs, history = groups(scan_tape(forward, consts, carry, xs, length, reverse), count)
        states, saved = groups(history, sum(kept_carry))
        constants = list(map(keep, compress(consts, kept_consts)))
        residuals = [*states, *map(keep, compress(xs, kept_xs)), *saved]
        sums = [layout.zeros(derivative_spec(x)) for x in compress(consts, in_consts)]
        specs = list(map(spec_of, outs))

        def pullback(cotangents: Sequence[Any]) -> list[Any]:
            at_last, live_ys = groups(present(cotangents), n)
            live = fixed_point(at_last, lambda flags: _carries_read(body, len(consts), flags, live_ys))
            second = for_live_outputs(passing, wanted, parts, live + live_ys + (True,) * len(sums))
            seeded_carry, seeded_ys, _ = groups(second.seeded, n, count - n)
            _, reached_carry, reached_xs = groups(second.reached, *counts)
            carried = tuple(map(or_, seeded_carry, reached_carry))

            def step(fixed: Values, state: Values, rows: Values) -> list[Value]:
                seeds = compress(uncompress(carried, state), seeded_carry)
                known, later = groups(rows, len(residuals))
                gradients = second.backward(*fixed, *known, *seeds, *later, *state[sum(carried) :])
                d_consts, d_carry, d_xs = groups(uncompress(second.reached, gradients), *counts)
                d_state = dense_wide(carried, d_carry, specs[:n])
                return [*d_state, *compress(d_consts, in_consts), *compress(d_xs, reached_xs)]

            state = [*dense_wide(carried, cotangents[:n], specs[:n]), *sums]
            rows = [*residuals, *dense_wide(seeded_ys, cotangents[n:], specs[n:])]
            gradients = scan_values(step, constants, state, rows, length, not reverse)
            d_carry, d_consts, d_xs = groups(gradients, sum(carried), len(sums))
            d_first = uncompress(carried, d_carry) if length else cotangents[:n]
            return [*uncompress(in_consts, d_consts), *d_first, *uncompress(reached_xs, d_xs)]

        return outs, Selective(pullback, in_carry + parts.seeded[n:count])

    def batch(self, batched: Flags, *args: Value, **params: Any) -> tuple[list[Value], Flags]:
        return by_example(self, batched, args, params) or self._in_lockstep(batched, *args, **params)

    def _in_lockstep(
        self, batched: Flags, *args: Value, body: Tape, length: int, reverse: bool, **counts: int
    ) -> tuple[list[Value], Flags]:
        size, sizes = layout.batch_size(batched, args), (counts["num_consts"], counts["num_carry"])
        consts, carry, xs = groups(args, *sizes)
        in_consts, at_first, in_xs = groups(batched, *sizes)
        in_carry = fixed_point(at_first, lambda flags: batch_tape(body, in_consts + flags + in_xs, size)[1])
        mapped, found = batch_tape(body, in_consts + in_carry + in_xs, size)
        n = len(carry)

        def step(fixed: Values, state: Values, rows: Values) -> list[Value]:
            outs = mapped(*fixed, *state, *rows)
            return [*with_batch_axes(outs[:n], found[:n], in_carry, size), *outs[n:]]

        start = with_batch_axes(carry, at_first, in_carry, size)
        outs = scan_values(step, consts, start, _swapped(xs, in_xs), length, reverse)
        return [*outs[:n], *_swapped(outs[n:], found[n:])], in_carry + found[n:]

    def lower(self, *args: Spec, **params: Any) -> Lowering:
        return ForLoop(**params)


def _carries_read(body: Tape, num_consts: int, carry: Flags, ys: Flags) -> list[bool]:
    """Which carries a step reads, to compute the flagged carries and rows."""
    before = body.inputs[num_consts : num_consts + len(carry)]
    read = set(tape_edits.excerpt(body, before, list(compress(body.outputs, carry + ys))).inputs)
    return [var in read for var in before]


def by_example(loop: Loop, batched: Flags, args: Values, params: Params) -> tuple[list[Value], Flags] | None:
    """The batching rule that scans over the examples, for a loop that would be costly in lockstep."""
    size = layout.batch_size(batched, args)
    if not size or not divergence.lockstep_is_costly(loop, params, batched):
        return None
    flags = divergence.varying_results(loop, params, batched)

    def run(*values: Value) -> list[Value]:
        def step(_: Values, __: Values, rows: Values) -> list[Value]:
            return list(loop(*merged(batched, rows, values), **params))

        outs = scan_values(step, (), (), list(compress(values, batched)), size)
        return [x if flag else cut(x, 0, 0) for x, flag in zip(outs, flags, strict=True)]

    if watcher() or any(isinstance(trace, TapeTrace) for trace in open_traces()):
        return run(*args), flags
    # Op by op, each example would pay for Python's dispatch of every step.
    return call_p(*args, tape=record("vmap", run, args)[0]), flags


def _swapped(xs: Values, batched: Flags) -> list[Value]:
    """Exchanges the batch axis and the axis of steps."""
    return [layout.move_axis(x, 0, 1) if flag else x for x, flag in zip(xs, batched, strict=True)]


scan_p = Scan("scan")
