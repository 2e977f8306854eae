"""Double buffering: a step of a loop exchanges the addresses of two large buffers rather than copy one."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable

from fandhe.compiler import ir
from fandhe.core.dtypes import INT64

# A shorter copy costs less than looking up addresses does.
LARGE_BYTES = 1 << 11


def _roots(step: ir.Step) -> set[ir.Buffer]:
    return {buffer.root for buffer in (*step.reads(), *step.writes())}


def _users(steps: Iterable[ir.Step]) -> Counter[ir.Buffer]:
    users: Counter[ir.Buffer] = Counter()
    for step in steps:
        users.update(_users(each for block in step.blocks for each in block) if step.blocks else _roots(step))
    return users


def _period(swaps: list[ir.Copy]) -> int:
    """The number of steps after which every buffer is back at its own address."""
    moved: dict[ir.Buffer, ir.Buffer] = {}
    for swap in swaps:
        a, b = swap.target.root, swap.source.root
        moved[a], moved[b] = moved.get(b, b), moved.get(a, a)
    period = 1
    for start, buffer in moved.items():
        cycle = 1
        while buffer is not start:
            buffer, cycle = moved[buffer], cycle + 1
        period = math.lcm(period, cycle)
    return period


def _swap(loop: ir.For, users: Counter[ir.Buffer]) -> None:
    carries = {carry.root for carry in loop.carries}
    # The roots whose values nothing needs, going back from the end of the body.
    dead = {root for root, count in _users(loop.body).items() if count == users[root]} - carries
    swaps: list[ir.Copy] = []
    for step in reversed(loop.body):
        if not isinstance(step, ir.Copy):
            dead -= _roots(step)
            continue
        source = step.source.root
        if (
            source in dead
            and source.nbytes >= LARGE_BYTES
            and (source.role == "temporary" or source in carries)
        ):
            swaps.insert(0, step)
        dead.add(step.target.root)
        dead.discard(source)
    period = _period(swaps)
    if swaps and (isinstance(loop.length, ir.Buffer) or loop.length >= period):
        buffers = list(dict.fromkeys(each.root for swap in swaps for each in (swap.target, swap.source)))
        loop.swapping = ir.Swapping(buffers, ir.Buffer(len(buffers), INT64), period)
        for swap in swaps:
            swap.swaps = True


def swap_carries(program: ir.Program) -> ir.Program:
    """The program, changed in place, with each large copy in a `For` marked if its source is then dead."""
    users = _users(program.steps)
    for step in program.all_steps():
        if isinstance(step, ir.For):
            _swap(step, users)
    return program
