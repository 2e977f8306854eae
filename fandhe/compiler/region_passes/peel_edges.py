"""Loop peeling: the first and last steps of an inner loop run apart, if the others then need no edge cases.

That is how `u[i - 1]`, `u[(i + 1) % n]` and `if i > 0` come to cost nothing, and to run in vector lanes.
"""

from __future__ import annotations

from fandhe.compiler.ir import regions
from fandhe.compiler.ir.expressions import Expr, code_size, variable
from fandhe.compiler.ir.indices import bounds, combine, fixed, shift, terms
from fandhe.compiler.ir.regions import Guard, Let, Loop, Statement
from fandhe.compiler.region_passes import folding
from fandhe.compiler.region_passes.ranges import Facts, inner_blocks, is_bounded, minus
from fandhe.core.dtypes import INT64
from fandhe.primitives.arithmetic import maximum, minimum, remainder

_WIDEST_EDGE = 3
_FEWEST_STEPS = 16
_MOST_CODE = 300


def _edges(loop: Loop, count: Expr, facts: Facts) -> tuple[int, int]:
    """How many steps to peel at the start, and at the end."""
    counter, exprs = loop.counter, regions.expressions([loop])
    if sum(code_size(x.cost) for x in exprs) > _MOST_CODE:
        return 0, 0
    cases = [
        x
        for x in exprs
        if x.op == "apply" and (x.data.predicate or x.data in (remainder, minimum, maximum))
        if is_bounded(*x.args) and any(counter in terms(arg)[0] for arg in x.args)
    ]
    guards = [each for each in regions.flattened(loop.body) if isinstance(each, Guard) and each.position]

    def settled(first: int, last: int) -> int:
        known = facts.inside(counter, count).given(shift(counter, -first), minus(count, counter, -1 - last))
        folded = (folding.rebuilt(x, x.args, known) for x in cases)
        return sum(x.op != "apply" for x in folded) + sum(known.proves(each.smallest) for each in guards)

    best = settled(_WIDEST_EDGE, _WIDEST_EDGE)
    if not best or best == settled(0, 0):
        return 0, 0
    first = next(n for n in range(_WIDEST_EDGE + 1) if settled(n, _WIDEST_EDGE) >= best)
    return first, next(n for n in range(_WIDEST_EDGE + 1) if settled(first, n) >= best)


def _peeled(loop: Loop, facts: Facts) -> list[Statement]:
    count = loop.count
    if not count or any(isinstance(each, Loop) for each in regions.flattened(loop.body)):
        return [loop]
    if bounds(loop.counter)[1] < _FEWEST_STEPS - 1 or not facts.fits(shift(count, -2 * _WIDEST_EDGE)):
        return [loop]
    first, last = _edges(loop, count, facts)
    if not first + last:
        return [loop]
    tail = folding.apply(facts, maximum, shift(count, -last), fixed(first))
    spans = [
        (fixed(0), folding.apply(facts, minimum, count, fixed(first))),
        (fixed(first), shift(count, -first - last)),
        (tail, minus(count, tail)),
    ]
    loops: list[Statement] = []
    for start, steps in spans:
        step = variable(INT64, bounds(loop.counter))
        carries = [carry._replace(start=carry.result) for carry in loop.carries] if loops else loop.carries
        body = [Let(loop.counter, combine([(start, 1), (step, 1)])), *loop.body]
        loops.append(Loop(step, steps, carries, body, loop.private))
    return loops


def _peel(block: list[Statement], facts: Facts) -> bool:
    changed, out = False, list[Statement]()
    for statement in block:
        loops = _peeled(statement, facts) if isinstance(statement, Loop) else [statement]
        for inner in inner_blocks(statement, facts):
            changed |= _peel(*inner)
        out += loops
        changed, facts = changed or len(loops) > 1, facts.after(statement)
    block[:] = out
    return changed


def peel_edges(body: list[Statement]) -> bool:
    """Changes the statements in place, and returns whether it found anything to do."""
    return _peel(body, Facts())
