"""The primitive for a counted loop, whose number of steps may be known only at run time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from fandhe.control.scan import scan_values, with_batch_axes, without_invariants
from fandhe.control.while_loop import while_values
from fandhe.core.dtypes import INT64
from fandhe.core.lowering import CountedLoop, Lowering
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import Flags, Pullback
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.tape import Tape, record
from fandhe.core.trace import Params, Tracer
from fandhe.interpreters import tape_edits
from fandhe.interpreters.batch import BatchTrace
from fandhe.interpreters.flags import Values, dense, fixed_point, groups, merged, present, uncompress
from fandhe.interpreters.higher_order import HigherOrder
from fandhe.interpreters.tape_transforms import batch_tape, jvp_tape
from fandhe.interpreters.vjp import ReverseTrace
from fandhe.primitives import layout

_INDEX = Spec((), INT64)


def for_values(
    step: Callable[[Value, Values], Iterable[Value]], count: Value, carry: Values, reverse: bool = False
) -> list[Value]:
    """The last carry of `for k in range(count): carry = step(k, carry)`. `count` is an int or an int64."""
    body, captured = record("for", lambda k, *state: step(k, state), [_INDEX, *carry])
    consts, (index,), state = groups(body.inputs, len(captured), 1)
    body = tape_edits.rewired(body, [index, *consts, *state], body.outputs)
    count = count if isinstance(count, Tracer) else np.asarray(count, INT64)
    body, fixed, changing = without_invariants(body, [count, *captured], carry)
    outs = for_p(*fixed, *compress(carry, changing), body=body, num_consts=len(fixed), reverse=reverse)
    return merged(changing, outs, carry)


class For(HigherOrder):
    """Operands: constants, of which the first is the count, and the carry.

    `body` takes the same, but with the index in place of the count, and gives the next carry.
    """

    def carry(self, params: Params) -> range:
        return range(params["num_consts"], len(params["body"].inputs))

    def evaluate(self, *args: Value, body: Tape, num_consts: int, reverse: bool) -> list[Value]:
        carry, steps = list(args[num_consts:]), range(args[0])
        for k in reversed(steps) if reverse else steps:
            carry[:0] = np.int64(k), *args[1:num_consts]
            carry = tape_edits.consume(body, carry)
        return carry

    def infer(self, *args: Spec, body: Tape, **params: Any) -> list[Spec]:
        return list(map(spec_of, body.outputs))

    def push(self, args: Values, tangents: Sequence[Any], params: Params) -> tuple[Any, Any]:
        body, a = params["body"], params["num_consts"]
        carry, n = args[a:], len(body.outputs)
        in_consts, in_carry = groups(present(tangents), a)
        in_carry = fixed_point(in_carry, lambda flags: jvp_tape(body, in_consts + flags)[1])
        pushed, moving = jvp_tape(body, in_consts + in_carry)

        def step(k: Value, state: Values) -> list[Value]:
            outs = pushed(k, *args[1:a], *state[:n], *compress(tangents, in_consts), *state[n:])
            return [*outs[:n], *dense(in_carry, uncompress(moving, outs[n:]), carry)]

        outs = for_values(step, args[0], [*carry, *dense(in_carry, tangents[a:], carry)], params["reverse"])
        return outs[:n], uncompress(in_carry, outs[n:])

    def pull(self, args: Values, needs: Flags, params: Params, keep: Snapshots) -> tuple[Any, Pullback]:
        loop = _as_while if isinstance(args[0], Tracer) else _as_scan
        return ReverseTrace("vjp").run(lambda *values: loop(*values, **params), args, needs)

    def batch(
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


for_p = For("for")
