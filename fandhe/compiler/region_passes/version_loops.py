"""Loop versioning: one test before a loop shows that its indices will all be in range.

If it passes, a copy of the loop runs, from which `propagate` has removed the checks. Otherwise the loop runs
as it was, and fails where Python would, or counts a negative index from the end.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

from fandhe.compiler.ir import regions
from fandhe.compiler.ir.expressions import Expr, apply, walk
from fandhe.compiler.ir.indices import fixed, shift, terms
from fandhe.compiler.ir.regions import Guard, If, Loop, Merge, Statement
from fandhe.compiler.region_passes.ranges import Facts, inner_blocks, is_bounded, minus, negated, with_facts
from fandhe.primitives.arithmetic import bitwise_and, less_equal

# Where each atom is within this, a sum of them does not wrap.
_MODEST = 1 << 40


def _demands(loop: Loop, facts: Facts) -> Iterator[tuple[list[Expr], Facts]]:
    """For each check or clamp, the margins that would make it needless, and the facts there."""
    seen: set[Expr] = set()
    for statement, known in with_facts([loop], facts):
        if isinstance(statement, Guard):
            low, high = statement.limits
            low = 0 if statement.position else low
            yield [shift(statement.smallest, -low), minus(fixed(high - 1), statement.largest)], known
        for expr in walk(regions.operands(statement), seen) if not regions.blocks(statement) else ():
            if expr.op == "clamp" and is_bounded(*expr.args):
                yield [expr.args[0], minus(fixed(expr.data), expr.args[0])], known


def _tests(loop: Loop, facts: Facts) -> list[Expr]:
    """Invariant margins, which together make some of the loop's checks needless."""
    tests: dict[Expr, None] = {}
    for margins, known in _demands(loop, facts):
        found = []
        for margin in (each for each in margins if not known.proves(each)):
            ends = known.lower_bounds(margin, lambda atom: atom.latest >= loop.counter.serial)
            found.append(next((end for end in ends if end.args or end.op != "affine"), None))
        possible = [end for end in found if end and facts.highest(end) >= 0 and terms(end)[1] > -_MODEST]
        if len(possible) == len(found):
            tests.update(dict.fromkeys(possible))
    return list(tests)


def _condition(tests: list[Expr], facts: Facts) -> Expr:
    atoms = dict.fromkeys(atom for test in tests for atom in terms(test)[0])
    wide = [atom for atom in atoms if not facts.within(atom, -_MODEST, _MODEST)]
    pairs = [pair for atom in wide for pair in ((fixed(-_MODEST), atom), (atom, fixed(_MODEST)))]
    tightest: dict[Expr, int] = {}
    for test in tests:
        constant = terms(test)[1]
        rest = negated(shift(test, -constant))
        tightest[rest] = min(constant, tightest.get(rest, constant))
    pairs += [(rest, fixed(constant)) for rest, constant in tightest.items()]
    return reduce(lambda x, y: apply(bitwise_and, x, y), (apply(less_equal, *pair) for pair in pairs))


def _copied(block: list[Statement]) -> list[Statement]:
    """New blocks, which can be changed in place."""
    out: list[Statement] = []
    for each in block:
        if isinstance(each, Loop):
            each = Loop(each.counter, each.count, each.carries, _copied(each.body), each.private)
        elif isinstance(each, If):
            each = If(each.condition, _copied(each.then), _copied(each.otherwise), each.merges)
        out.append(each)
    return out


def _version(block: list[Statement], facts: Facts) -> bool:
    changed = False
    for i, statement in enumerate(block):
        inside = facts
        if isinstance(statement, Loop) and (tests := _tests(statement, facts)):
            condition, results = _condition(tests, facts), regions.defined(statement)
            block[i] = If(condition, [statement], _copied([statement]), [Merge(x, x, x) for x in results])
            changed, inside = True, facts.assuming(condition)
        for inner in inner_blocks(statement, inside):
            changed |= _version(*inner)
        facts = facts.after(statement)
    return changed


def version_loops(body: list[Statement]) -> bool:
    """Changes the statements in place, and returns whether it found anything to do."""
    return _version(body, Facts())
