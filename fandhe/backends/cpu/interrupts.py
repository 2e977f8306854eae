"""Lets Ctrl-C stop a compiled loop.

Python runs a signal's handler only when it has control. So loops count down the work that they do, look at
the clock when that runs out, and call the host a few times a second.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterable

from fandhe.compiler import ir

# The number of the host call that does nothing.
POLL = -1
# The work between two looks at the clock, in operations on one element: about a millisecond.
BUDGET = 1 << 21
# Taking the GIL from a busy thread costs 5 ms.
_NANOSECONDS = 100_000_000
_STEP, _HOST_CALL = 8, 4096

CLOCK = f"""
static int64_t now(void) {{
    struct {{ long seconds, nanoseconds; }} time;
    extern int clock_gettime(int, void *);
    clock_gettime({time.CLOCK_MONOTONIC}, &time);
    return time.seconds * 1000000000 + time.nanoseconds;
}}
"""
# `watch` holds the work that is left, and the time of the last call of the host.
INTERRUPTED = f"""
static __attribute__((noinline, cold))
int interrupted(int64_t *watch, int (*host)(void *, int64_t, void *const *), void *caller) {{
    watch[0] = {BUDGET};
    if (now() - watch[1] < {_NANOSECONDS}) return 0;
    watch[1] = now();
    return host(caller, {POLL}, 0);
}}
"""


def work(steps: Iterable[ir.Step]) -> int:
    """Roughly what some steps cost, up to `BUDGET`. A `while` loop counts its later rounds itself."""
    return min(BUDGET, _STEP + sum(_STEP + _work(step) for step in steps))


def _work(step: ir.Step) -> int:
    match step:
        case ir.Kernel():
            return sum(nest.size * nest.cost for nest in step.nests)
        case ir.Gemm():
            return math.prod(step.shape) * (1 + step.depth // 8)
        case ir.HostCall():
            return _HOST_CALL + _STEP * sum(buffer.size for buffer in (*step.reads(), *step.writes()))
        case ir.Copy():
            return step.target.size
        case ir.For():
            return step.length * work(step.body)
    return sum(map(work, step.blocks))
