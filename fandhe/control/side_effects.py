"""The primitives that run Python code for what it does: `debug.callback`, and the updates of a progress bar.

They have no results. What keeps them in place is described at `core.tape.SideEffect`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress

from fandhe.control import masking
from fandhe.control.scan import scan_values
from fandhe.control.switch import switch_values
from fandhe.core.errors import UnsupportedError
from fandhe.core.lowering import PythonCall, always
from fandhe.core.primitive import Flags
from fandhe.core.spec import Spec, Value
from fandhe.core.tape import SideEffect, Tape, recording_under
from fandhe.interpreters.flags import Values, merged
from fandhe.interpreters.jvp import recording
from fandhe.primitives import layout

# It is given NumPy values, whose memory is reused once it returns.
Host = Callable[[Values], object]


@dataclass(frozen=True, eq=False)
class _OverBatch:
    """Calls a host for each example, or once with the largest of each batched operand."""

    host: Host
    batched: Flags
    size: int
    each: bool

    def __call__(self, values: Values) -> None:
        rows = list(compress(values, self.batched))
        if self.each:
            for i in range(self.size):
                self.host(merged(self.batched, (x[i, ...] for x in rows), values))
        elif self.size:
            self.host(merged(self.batched, (x.max(axis=0) for x in rows), values))

    def __repr__(self) -> str:
        return f"vmap({self.host!r})"


class HostEffect(SideEffect):
    def __init__(self, name: str, *, each_example: bool) -> None:
        super().__init__(name)
        self.each_example = each_example

    def evaluate(self, *args: Value, host: Host) -> list[Value]:
        if (trace := recording()) is not None:
            return list(trace.handle(self, args, {"host": host}))
        with recording_under(0):
            host(args)
        return []

    def infer(self, *args: Spec, host: Host) -> list[Spec]:
        return []

    def batch(self, batched: Flags, *args: Value, host: Host) -> tuple[list[Value], Flags]:
        size = layout.batch_size(batched, args)
        return self(*args, host=_OverBatch(host, batched, size, self.each_example)), ()

    lower = always(PythonCall("the user's function"))


debug_callback_p = HostEffect("debug_callback", each_example=True)
progress_p = HostEffect("progress", each_example=False)


def _lane_by_lane(tape: Tape, active: Value, args: Values, batched: Flags) -> list[Value]:
    """`masking.run_active`, as a loop that skips the inactive lanes."""
    if tape.has_collectives:
        raise UnsupportedError(
            "vmap: a branch or a loop that only some examples run cannot hold both a callback and a "
            "collective. Move one of them out of it."
        )

    def skip(*_: Value) -> list[Value]:
        return list(map(layout.zeros, tape.outputs))

    def step(_: Values, __: Values, rows: Values) -> list[Value]:
        return switch_values(rows[0], [skip, tape], merged(batched, rows[1:], args))

    return scan_values(step, (), (), [active, *compress(args, batched)], active.shape[0])


masking.LANE_BY_LANE.append(_lane_by_lane)
