"""Records a traced loop as a primitive. What it computes from known values alone is evaluated at once.

So a counter is still a Python number after the loop, and can be a shape.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress
from typing import NamedTuple

import numpy as np

from fandhe.adapt.control import partial
from fandhe.adapt.control.speculation.attempts import Unrollable
from fandhe.control import step_cost
from fandhe.control.for_loop import for_values
from fandhe.control.while_loop import while_values
from fandhe.core.dtypes import INT64
from fandhe.core.primitive import Flags
from fandhe.core.spec import Spec, Value
from fandhe.core.tape import Tape, record
from fandhe.core.trace import Tracer
from fandhe.interpreters import tape_edits
from fandhe.interpreters.affine import Integer
from fandhe.interpreters.flags import Values, fixed_point, uncompress
from fandhe.primitives.indexing import check_range_p

INDEX = Spec((), INT64)
# Inside another loop, which may be traced again, only this many operations are worth evaluating.
_QUICK = 3000


class Loop(NamedTuple):
    """`body` takes the constants, the index and the carry. With `stops`, it ends when carry 0 is false."""

    body: Tape
    consts: Values
    start: Values
    # The number of steps, or None if only a carry ends them.
    steps: Integer
    stops: bool

    def _inputs_read(self, tape: Tape) -> list[bool]:
        read = {var for equation in tape.equations for var in equation.inputs}.union(tape.outputs)
        return [var in read for var in self.body.inputs[len(self.consts) :]]

    def run(self, wanted: Flags) -> list[Value | None]:
        """The last carry. Only what is `wanted`, or needed for that, is carried."""

        def pruned(flags: Flags) -> Tape:
            return self.body.pruned(list(compress(self.body.outputs, flags)))

        wanted = (True, *wanted[1:]) if self.stops else wanted
        carried = fixed_point(wanted, lambda flags: self._inputs_read(pruned(flags))[1:])
        body, start = pruned(carried), list(compress(self.start, carried))

        def step(k: Value, state: Values) -> list[Value]:
            return body(*self.consts, k, *uncompress(carried, state))

        if not start and not body.effectful:
            return [None] * len(carried)
        if not self.stops:
            return uncompress(carried, for_values(step, self.steps, start))
        if self.steps is None and not self._inputs_read(body)[0]:
            outs = while_values(
                lambda _, state: state[:1], lambda _, state: step(None, state), (), start, None
            )
            return uncompress(carried, outs)
        return uncompress(carried, _counting_while(step, self.steps, start))

    def _known(self, flags: Flags) -> Loop:
        """The loop over just the carries that stay known."""
        unknown = [None] * len(self.consts)

        def step(k: Value, *state: Value) -> list[Value]:
            return partial.known_part(self.body, flags, *unknown, k, *uncompress(flags, state))

        start = list(compress(self.start, flags))
        body = record("for", step, [INDEX, *start])[0]
        return self._replace(body=body.pruned(body.outputs), consts=(), start=start)

    def _evaluated(self, wanted: Flags, is_nested: bool, is_guarded: bool) -> list[Value | None] | None:
        """`run`, for a known loop, or None if that is not worth its time.

        A check that fails whatever the data may stand for something that Python can do: a large integer, a
        slice that is cut short, an error that is caught. So those are run now.
        """
        equations = list(tape_edits.all_equations(self.body))
        errors = {each.params["error"] for each in equations if each.primitive is check_range_p}
        has_doubts = bool(errors if is_guarded else errors - {IndexError})
        if not has_doubts and not any(wanted):
            return None
        last = tape_edits.excerpt(self.body, self.body.inputs, list(compress(self.body.outputs, wanted)))
        if not (self.stops or has_doubts or step_cost.has_loops(last)) and {*last.inputs} <= {
            self.body.inputs[0]
        }:
            return uncompress(wanted, last(*[np.int64(self.steps - 1)] * len(last.inputs)))
        is_slow = self.stops or step_cost.has_loops(self.body) or self.steps * len(equations) > _QUICK
        return None if is_nested and is_slow else self.run(wanted)

    def results(self, wanted: Flags, is_nested: bool, is_guarded: bool) -> list[Value | None]:
        """The `wanted` parts of the last carry."""
        at_first = tuple(not isinstance(x, Tracer) for x in self.start)
        known = partial.known_carry(self.body, (False,) * len(self.consts) + (True,), at_first)
        found: list[Value | None] = [None] * len(wanted)
        if isinstance(self.steps, Tracer) or (self.stops and not known[0]):
            return self.run(wanted)
        try:
            if not self.consts and all(known) and not self.body.has_side_effects:
                return self.run(wanted)
            if self.body.effectful or any(compress(wanted, known)):
                outs = self._known(known)._evaluated(tuple(compress(wanted, known)), is_nested, is_guarded)
                found = found if outs is None else uncompress(known, outs)
        except Exception as error:
            summary = str(error).partition("\n")[0].rstrip(".")
            raise Unrollable(f"compiled, it would raise {type(error).__name__}: {summary}") from None
        outs = self.run(tuple(flag and x is None for flag, x in zip(wanted, found, strict=True)))
        return [out if x is None else x for x, out in zip(found, outs, strict=True)]


def _counting_while(step: Callable[[Value, Values], Values], count: Integer | None, start: Values) -> Values:
    def holds(_: Values, state: Values) -> list[Value]:
        return [state[1] if count is None else state[1] & (state[0] < count)]

    def advance(_: Values, state: Values) -> list[Value]:
        return [state[0] + 1, *step(state[0], state[1:])]

    return while_values(holds, advance, (), [np.zeros((), INT64), *start], None)[1:]
