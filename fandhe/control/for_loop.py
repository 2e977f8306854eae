"""The primitive for a counted loop, whose number of steps may be known only at run time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from fandhe.control import scratch, step_cost
from fandhe.control.copies.loops import apply_loop
from fandhe.control.reverse_loop import Loop, stack_loses_nothing
from fandhe.control.scan import by_example, scan_values, without_invariants
from fandhe.control.while_loop import while_values
from fandhe.core.dtypes import INT64
from fandhe.core.lowering import CountedLoop, Lowering
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import Flags, Pullback
from fandhe.core.spec import Spec, Value
from fandhe.core.tape import Tape, record
from fandhe.core.trace import Params, Tracer
from fandhe.interpreters import tape_edits
from fandhe.interpreters.affine import note_range
from fandhe.interpreters.batch import BatchTrace, with_batch_axes
from fandhe.interpreters.flags import Values, dense_wide, fixed_point, groups, merged, present, uncompress
from fandhe.interpreters.tape_transforms import batch_tape, jvp_tape
from fandhe.interpreters.vjp import ReverseTrace
from fandhe.primitives import layout
from fandhe.primitives.arithmetic import subtract
from fandhe.primitives.elementwise import add
from fandhe.primitives.indexing import gather_p, scatter_p

_INDEX = Spec((), INT64)


def for_values(
    step: Callable[[Value, Values], Iterable[Value]], count: Value, carry: Values, reverse: bool = False
) -> list[Value]:
    """The last carry of `for k in range(count): carry = step(k, carry)`. `count` is an int or an int64."""

    def traced(k: Value, *state: Value) -> Iterable[Value]:
        note_range(k, 0, count)
        return step(k, state)

    body, captured = record("for", traced, [_INDEX, *carry])
    consts, (index,), state = groups(body.inputs, len(captured), 1)
    body = tape_edits.rewired(body, [index, *consts, *state], body.outputs)
    count = count if isinstance(count, Tracer) else np.asarray(count, INT64)
    n = len(carry)
    (body,), spare = scratch.lifted([body], len(body.inputs), n, [*carry, count, *captured])
    carry = [*carry, *spare]
    body, fixed, changing = without_invariants(body, [count, *captured], carry)
    params = {"body": body, "num_consts": len(fixed), "reverse": reverse}
    outs = apply_loop(for_p, [*fixed, *compress(carry, changing)], params)
    return merged(changing, outs, carry)[:n]


class For(Loop):
    """Operands: constants, of which the first is the count, and the carry.

    `body` takes the same, but with the index in place of the count, and gives the next carry.
    """

    steered = True

    def evaluate(self, *args: Value, body: Tape, num_consts: int, reverse: bool) -> list[Value]:
        carry, steps = list(args[num_consts:]), range(args[0])
        for k in reversed(steps) if reverse else steps:
            carry[:0] = np.int64(k), *args[1:num_consts]
            carry = tape_edits.consume(body, carry)
        return carry

    def push(self, args: Values, tangents: Sequence[Any], params: Params) -> tuple[Any, Any]:
        body, a = params["body"], params["num_consts"]
        carry, n = args[a:], len(body.outputs)
        in_consts, in_carry = groups(present(tangents), a)
        in_carry = fixed_point(in_carry, lambda flags: jvp_tape(body, in_consts + flags)[1])
        pushed, moving = jvp_tape(body, in_consts + in_carry)

        def step(k: Value, state: Values) -> list[Value]:
            outs = pushed(k, *args[1:a], *state[:n], *compress(tangents, in_consts), *state[n:])
            return [*outs[:n], *dense_wide(in_carry, uncompress(moving, outs[n:]), carry)]

        outs = for_values(
            step, args[0], [*carry, *dense_wide(in_carry, tangents[a:], carry)], params["reverse"]
        )
        return outs[:n], uncompress(in_carry, outs[n:])

    def pull_otherwise(
        self, args: Values, needs: Flags, params: Params, keep: Snapshots
    ) -> tuple[Any, Pullback] | None:
        """Steps on whole arrays are better off in a scan, which hoists and batches their work."""
        body = params["body"]
        suits = (step_cost.is_array_work(body) and not step_cost.has_loops(body)) or not stack_loses_nothing(
            body
        )
        if isinstance(args[0], Tracer) or not suits:
            return None
        return ReverseTrace("vjp", wide=True).run(lambda *values: _as_scan(*values, **params), args, needs)

    def batch(self, batched: Flags, *args: Value, **params: Any) -> tuple[list[Value], Flags]:
        return by_example(self, batched, args, params) or self._in_lockstep(batched, *args, **params)

    def _in_lockstep(
        self, batched: Flags, *args: Value, body: Tape, num_consts: int, reverse: bool
    ) -> tuple[list[Value], Flags]:
        if batched[0]:
            params = {"body": body, "num_consts": num_consts, "reverse": reverse}
            return BatchTrace("vmap").run(lambda *values: self.expand(*values, **params), args, batched)
        size = layout.batch_size(batched, args)
        in_consts, at_first = groups(batched, num_consts)
        in_carry = fixed_point(at_first, lambda flags: batch_tape(body, in_consts + flags, size)[1])
        mapped, found = batch_tape(body, in_consts + in_carry, size)

        def step(k: Value, state: Values) -> list[Value]:
            return with_batch_axes(mapped(k, *args[1:num_consts], *state), found, in_carry, size)

        start = with_batch_axes(args[num_consts:], at_first, in_carry, size)
        return for_values(step, args[0], start, reverse), in_carry

    def expand(self, *args: Value, **params: Any) -> list[Value]:
        return _as_while(*args, **params)

    def lower(self, *args: Spec, **params: Any) -> Lowering:
        return CountedLoop(**params)


def _as_while(*args: Value, body: Tape, num_consts: int, reverse: bool) -> list[Value]:
    def step(fixed: Values, state: Values) -> list[Value]:
        k = fixed[0] - 1 - state[0] if reverse else state[0]
        return [state[0] + 1, *body(k, *fixed[1:], *state[1:])]

    start = [np.zeros((), INT64), *args[num_consts:]]
    return while_values(lambda fixed, state: [state[0] < fixed[0]], step, args[:num_consts], start, None)[1:]


def _as_scan(*args: Value, body: Tape, num_consts: int, reverse: bool) -> list[Value]:
    def step(fixed: Values, state: Values, _: Values) -> list[Value]:
        return [state[0] + (-1 if reverse else 1), *body(state[0], *fixed, *state[1:])]

    length = max(int(args[0]), 0)
    first = np.asarray(length - 1 if reverse else 0, INT64)
    return scan_values(step, args[1:num_consts], [first, *args[num_consts:]], (), length)[1:]


def scan_as_for(
    *args: Value, body: Tape, length: int, reverse: bool, num_consts: int, num_carry: int
) -> list[Value]:
    """The results of `scan_p`, from a counted loop that carries the stacked ones too."""
    consts, carry, xs = groups(args, num_consts, num_carry)
    stacked = [layout.full((length, *y.shape), 0, y.dtype) for y in body.outputs[num_carry:]]
    strides = counters(body, num_consts, num_carry)

    def counted(values: Values, steps: Value) -> list[Value]:
        """The carry, with each counter worked out from the number of steps, so that it need not be saved."""
        return [carry[j] + strides[j] * steps if j in strides else x for j, x in enumerate(values)]

    def step(k: Value, state: Values) -> list[Value]:
        before = counted(state[:num_carry], length - 1 - k if reverse else k)
        after, rows = groups(body(*consts, *before, *(gather_p(x, k) for x in xs)), num_carry)
        pairs = zip(state[num_carry:], rows, strict=True)
        kept = [state[j] if j in strides else x for j, x in enumerate(after)]
        return [*kept, *(scatter_p(y, row, k, add=False, unique=True) for y, row in pairs)]

    start = [*carry, *stacked]
    return counted(for_values(step, length, start, reverse), np.int64(length)) if length else start


def counters(body: Tape, num_consts: int, num_carry: int) -> dict[int, Value]:
    """The int64 carries to which each step adds one constant, with that constant."""
    strides = {
        (each.inputs[0], each.outputs[0]): each.primitive(np.int64(0), body.constants[each.inputs[1]])
        for each in body.equations
        if each.primitive in (add, subtract) and each.inputs[1] in body.constants
        if each.outputs[0].dtype == INT64
    }
    pairs = enumerate(zip(body.inputs[num_consts:], body.outputs[:num_carry], strict=False))
    return {j: strides[pair] for j, pair in pairs if pair in strides}


for_p = For("for")
