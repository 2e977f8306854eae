"""Marks the loops whose steps are independent: inner ones for vector lanes, and outer ones for threads.

The number of tasks depends on the counts alone, and their partial results are combined in order. So results
are the same for any number of threads.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from fandhe.compiler.ir import Buffer, regions
from fandhe.compiler.ir.expressions import Expr, apply, convert, literal, walk
from fandhe.compiler.ir.indices import bounds
from fandhe.compiler.ir.regions import LANES, If, Let, Loop, Reserve, Statement, Write
from fandhe.compiler.region_passes.dependences import MOST_ACCESSES, Dependences, Use, uses_in
from fandhe.compiler.region_passes.ranges import Facts, constant_of, negated, with_facts
from fandhe.compiler.region_passes.reductions import reduction_operator
from fandhe.core.dtypes import FLOAT64, INT64
from fandhe.primitives.arithmetic import maximum, minimum
from fandhe.primitives.elementwise import add, multiply

MOST_TASKS = 64
# Instructions that make a task worth handing to another thread.
_TASK_WORK = 1 << 16
# The steps that a loop is taken to have if the data decide.
_USUAL_STEPS = 8
# The most memory that a task's own buffers may take.
_PRIVATE_BYTES = 1 << 18


def _independent(
    loop: Loop, facts: Facts, private: Iterable[Buffer], ordered: Callable[[Use, Use], bool]
) -> bool:
    """Whether no step touches what another writes, apart from pairs that stay `ordered` anyway."""
    dependences, uses = Dependences(loop, facts, across_steps=True), uses_in(loop, facts)
    for root in private:
        uses.pop(root, None)
    # Records on a stack may overlap in part, unless the loop only pushes or only pops.
    if any(root.role == "stack" and len({use.writes for use in each}) > 1 for root, each in uses.items()):
        return False
    written = [each for each in uses.values() if any(use.writes for use in each)]
    return all(len(each) <= MOST_ACCESSES for each in written) and all(
        ordered(first, second) or dependences.apart(first, second)
        for each in written
        for first in each
        for second in each
        if first.writes or second.writes
    )


def _feeds(first: Use, second: Use) -> bool:
    """A vector is loaded before what is computed from it is stored, so `x[i] = x[i + 1]` may use lanes."""
    read, write = first.statement, second.statement
    return isinstance(read, Let) and isinstance(write, Write) and read.variable in walk([write.value])


def _takes_lanes(loop: Loop, facts: Facts) -> bool:
    return (
        bounds(loop.counter)[1] >= LANES
        and all(isinstance(each, (Let, Write, If)) for each in regions.flattened(loop.body))
        # A vector instruction's maximum drops NaN.
        and all(
            op is add or c.variable.dtype.kind != "f"
            for c, op in zip(loop.carries, loop.combines, strict=True)
        )
        and _independent(loop, facts, (), _feeds)
    )


class _Work(NamedTuple):
    """An estimate of some instructions, to compute at run time, and the most that it can be."""

    usual: Expr
    most: float


def _steps(loop: Loop, facts: Facts, outer: Loop) -> _Work:
    """How many steps a loop takes, in terms of what is known before `outer`."""
    share = 1 / LANES if loop.lanes else 1.0
    ends = (
        facts.lower_bounds(negated(loop.count), lambda x: x.latest >= outer.counter.serial)
        if loop.count
        else []
    )
    count = next((negated(end) for end in ends if (constant_of(end) or 0) > -(2**31)), None)
    if count is None:
        return _Work(literal(share * _USUAL_STEPS, FLOAT64), share * _USUAL_STEPS)
    share /= 1 if count is loop.count else 2
    if (known := constant_of(count)) is not None:
        return _Work(literal(share * known, FLOAT64), share * known)
    steps = apply(maximum, convert(count, FLOAT64), literal(0, FLOAT64))
    return _Work(apply(multiply, steps, literal(share, FLOAT64)), share * (bounds(loop.counter)[1] + 1))


def _work(loop: Loop, facts: Facts, outer: Loop) -> _Work:
    own, inside = regions.step_cost(loop), set(regions.at_each_step(loop.body))
    usual, most = literal(own, FLOAT64), float(own)
    for statement, known in with_facts([loop], facts):
        if isinstance(statement, Loop) and statement in inside:
            inner = _work(statement, known, outer)
            usual, most = apply(add, usual, inner.usual), most + inner.most
    steps = _steps(loop, facts, outer)
    return _Work(apply(multiply, usual, steps.usual), most * steps.most)


def _share(loop: Loop, facts: Facts, local: frozenset[Buffer]) -> bool:
    """Splits a loop among tasks, if that is safe and may pay."""
    work = _work(loop, facts, loop)
    if work.most < 2 * _TASK_WORK or any(isinstance(each, Reserve) for each in regions.flattened(loop.body)):
        return False
    private = [root for root in uses_in(loop, facts) if root in loop.private and root not in local]
    if sum(root.nbytes for root in private) > _PRIVATE_BYTES:
        return False
    if not _independent(loop, facts, loop.private, lambda first, second: False):
        return False
    tasks = apply(multiply, work.usual, literal(1 / _TASK_WORK, FLOAT64))
    loop.tasks = convert(apply(minimum, tasks, literal(MOST_TASKS, FLOAT64)), INT64)
    loop.copies = {root: Buffer(MOST_TASKS * root.size, root.dtype) for root in private}
    return True


def parallelise(body: list[Statement], local: frozenset[Buffer]) -> None:
    """Marks the loops in place. The `local` buffers lie on the stack, so each thread has its own."""
    candidates = []
    for loop, facts in with_facts(body, Facts()):
        if isinstance(loop, Loop) and loop.count:
            operators = [reduction_operator(loop, carry) for carry in loop.carries]
            if all(operators):
                loop.combines = list(filter(None, operators))
                loop.lanes = _takes_lanes(loop, facts)
                candidates.append((loop, facts))
    shared: set[Statement] = set()
    for loop, facts in candidates:
        if loop not in shared and _share(loop, facts, local):
            shared.update(regions.flattened(loop.body))
