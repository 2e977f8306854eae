"""Lets Ctrl-C stop a compiled loop.

Python runs a signal's handler only when it has control. So loops count down the work that they do, look at
the clock when that runs out, and call the host a few times a second.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterable

from fandhe.backends.headers import header
from fandhe.compiler import ir

# The number of the host call that does nothing.
POLL = -1
# The work between two looks at the clock, in operations on one element: about a millisecond.
BUDGET = 1 << 21
# Taking the GIL from a busy thread costs 5 ms.
_NANOSECONDS = 100_000_000
_STEP, _HOST_CALL = 8, 4096


def source() -> str:
    """The C functions `now` and `interrupted`."""
    constants = {"CLOCK": time.CLOCK_MONOTONIC, "BUDGET": BUDGET, "NANOSECONDS": _NANOSECONDS, "POLL": POLL}
    definitions = "".join(f"#define FD_{name} {value}\n" for name, value in constants.items())
    return definitions + header("cpu", "interrupts.h")


def work(steps: Iterable[ir.Step]) -> int:
    """Roughly what some steps cost, up to `BUDGET`. A loop of unknown length counts its own rounds."""
    return min(BUDGET, _STEP + sum(_STEP + _work(step) for step in steps))


def _work(step: ir.Step) -> int:
    match step:
        case ir.Kernel():
            return sum(nest.size * nest.cost for nest in step.nests)
        case ir.Chain():
            return sum(
                each.size * each.cost if isinstance(each, ir.Nest) else _work(each) for each in step.stages
            )
        case ir.Gemm():
            return math.prod(step.shape) * (1 + step.depth // 8)
        case ir.HostCall():
            return _HOST_CALL + _STEP * sum(buffer.size for buffer in (*step.reads(), *step.writes()))
        case ir.Region():
            return BUDGET // 64  # It counts all but its brief loops itself.
        case ir.Copy():
            return step.target.size
        case ir.For(_, int(length)):
            return length * work(step.body)
    return sum(map(work, step.blocks))
