"""Marks the loops whose steps are independent: inner ones for vector lanes, and outer ones for threads.

The number of tasks depends on the counts alone, and their partial results are combined in order. So results
are the same for any number of threads.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fandhe.compiler.ir import Buffer, regions
from fandhe.compiler.ir.expressions import Expr, apply, convert, literal, walk
from fandhe.compiler.ir.indices import bounds, terms
from fandhe.compiler.ir.regions import LANES, If, Let, Loop, Reserve, Statement, Write
from fandhe.compiler.region_passes.dependences import MOST_ACCESSES, Dependences, Use, feeds, strides, uses_in
from fandhe.compiler.region_passes.ranges import Facts, constant_of, negated, with_facts
from fandhe.compiler.region_passes.reductions import Flows, combines_in_lanes
from fandhe.core.dtypes import FLOAT64, INT64, is_half
from fandhe.primitives.arithmetic import maximum, minimum
from fandhe.primitives.elementwise import add, multiply

MOST_TASKS = 64
# Instructions that make a task worth handing to another thread.
_TASK_WORK = 1 << 16
# The steps that a loop is taken to have if the data decide.
_USUAL_STEPS = 8
# The most memory that a task's own buffers may take.
_PRIVATE_BYTES = 1 << 18
# Where steps add to an array, each task has a copy to clear and add up: the work that pays for one element of
# it, and the most memory for all the copies.
_WORK_PER_SUMMED = 32
_SUMMED_BYTES = 1 << 24


def _carries_nothing(uses: list[Use], dependences: Dependences, *, in_lanes: bool = False) -> bool:
    """Whether no step touches what another writes in one root."""
    writes = {use.writes for use in uses}
    return True not in writes or (
        len(uses) <= MOST_ACCESSES
        and all(
            (in_lanes and feeds(first, second)) or dependences.apart(first, second)
            for first in uses
            for second in uses
            if first.writes or second.writes
        )
    )


def _dependent(loop: Loop, facts: Facts, private: Iterable[Buffer] = (), **how: bool) -> Iterator[Buffer]:
    """The roots that may pass something from one step to another. No two pushes are to one place."""
    dependences = Dependences(loop, facts, across_steps=True)
    for root, uses in uses_in(loop, facts).items():
        if root.role == "stack":
            yield from [root] * (len({use.writes for use in uses}) > 1)
        elif root not in private and not _carries_nothing(uses, dependences, **how):
            yield root


def _scatters_in_branch(loop: Loop) -> bool:
    """Only neighbouring elements can be stored under a mask."""
    inside = regions.flattened(each for each in loop.body if isinstance(each, If))
    return not set(strides(loop, [each for each in inside if isinstance(each, Write)])) <= {-1, 1}


def may_take_lanes(loop: Loop, facts: Facts) -> bool:
    return (
        bool(loop.count)
        and bounds(loop.counter)[1] >= LANES
        and all(isinstance(each, (Let, Write, If)) for each in regions.flattened(loop.body))
        and not _scatters_in_branch(loop)
        and all(map(combines_in_lanes, loop.carries, map(Flows(loop).operator, loop.carries)))
        and not any(_dependent(loop, facts, in_lanes=True))
    )


def _descends(loop: Loop, facts: Facts) -> bool:
    """Vectors that run down through memory have to be turned round, so such steps are taken last first."""
    moves = [step for step in strides(loop, loop.body) if step]
    return 2 * sum(step < 0 for step in moves) > len(moves) and not any(_dependent(loop, facts))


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
    counters = {each.counter for each in regions.flattened([outer]) if isinstance(each, Loop)}
    inner = {x for x in walk([loop.count or count]) if x.latest >= outer.counter.serial}
    if any(x.op == "variable" for x in inner - counters):
        # Rows whose lengths are data, as a sparse matrix's are, usually divide one array between them.
        usual = max(_USUAL_STEPS, facts.highest(count) / (bounds(outer.counter)[1] + 1))
        usual = usual if usual < 2**31 else _USUAL_STEPS
        return _Work(literal(share * usual, FLOAT64), share * usual)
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
    flows, sums = Flows(loop), []
    for root in _dependent(loop, facts, loop.private):
        if root.role == "stack" or is_half(root.dtype) or flows.increments(root) is None:
            return False
        sums.append(root)
    least = max(_TASK_WORK, _WORK_PER_SUMMED * sum(root.size for root in sums))
    most = min(MOST_TASKS, _SUMMED_BYTES // max(sum(root.nbytes for root in sums), 1))
    if work.most < 2 * least or most < 2:
        return False
    tasks = apply(multiply, work.usual, literal(1 / least, FLOAT64))
    loop.tasks = convert(apply(minimum, tasks, literal(most, FLOAT64)), INT64)
    loop.copies = {root: Buffer(most * root.size, root.dtype) for root in (*private, *sums)}
    return True


def _short_rows(loop: Loop, facts: Facts) -> Iterator[Loop]:
    """The loops in it whose lengths it reads from memory, as for a sparse matrix, if most are short.

    Asking at each row whether to share it would take longer than the row.
    """
    loaded = {x.variable for x in loop.body if isinstance(x, Let)}
    for inner, known in with_facts([loop], facts):
        if isinstance(inner, Loop) and inner.count and inner in regions.at_each_step(loop.body):
            varying = {x for x in terms(inner.count)[0] if x.latest >= loop.counter.serial}
            if varying and varying <= loaded and _work(inner, known, loop).most < 2 * _TASK_WORK:
                yield inner


def parallelise(body: list[Statement], local: frozenset[Buffer]) -> None:
    """Marks the loops in place. The `local` buffers lie on the stack, so each thread has its own."""
    candidates = []
    for loop, facts in with_facts(body, Facts()):
        if isinstance(loop, Loop) and loop.count:
            operators = list(map(Flows(loop).operator, loop.carries))
            if all(operators):
                loop.combines = list(filter(None, operators))
                loop.lanes = may_take_lanes(loop, facts)
                loop.descends = loop.lanes and _descends(loop, facts)
                candidates.append((loop, facts))
    counted = ((x, facts) for x, facts in with_facts(body, Facts()) if isinstance(x, Loop) and x.count)
    serial: set[Statement] = {row for loop, facts in counted for row in _short_rows(loop, facts)}
    for loop, facts in candidates:
        if loop not in serial and _share(loop, facts, local):
            serial.update(regions.flattened(loop.body))
