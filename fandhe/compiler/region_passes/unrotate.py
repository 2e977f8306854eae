"""Recovers the test of a loop that carries its condition as a flag, worked out at the end of the step before.

`fd.adapt` makes such loops of `while` and `break`. With the comparisons of integers back at the top, range
analysis can use them, and a loop that only counts becomes a counted one.
"""

from __future__ import annotations

from collections.abc import Iterator

from fandhe.compiler.ir import regions
from fandhe.compiler.ir.expressions import Expr, apply, literal, walk
from fandhe.compiler.ir.indices import fixed, shift
from fandhe.compiler.ir.regions import Continue, If, Loop, Merge, Statement
from fandhe.compiler.region_passes import folding
from fandhe.compiler.region_passes.ranges import Facts, is_bounded, with_facts
from fandhe.core.dtypes import BOOL
from fandhe.primitives.arithmetic import bitwise_and, bitwise_invert, less, less_equal

# The condition of the branch that defines each variable, and the values that it chooses between.
Choices = dict[Expr, tuple[Expr, Merge]]


def _conjuncts(condition: Expr, choices: Choices) -> Iterator[Expr]:
    """Conditions that all hold exactly when this one does. They are taken in order, as by Python's `and`."""
    parts: tuple[Expr, ...] = condition.args if condition.data is bitwise_and else ()
    if condition in choices:
        test, (_, then, otherwise) = choices[condition]
        if otherwise is literal(False, BOOL):
            parts = test, then
        elif then is literal(False, BOOL):
            parts = apply(bitwise_invert, test), otherwise
    if not parts:
        yield condition
    for part in parts:
        yield from _conjuncts(part, choices)


def _substituted(root: Expr, values: dict[Expr, Expr], facts: Facts) -> Expr:
    values = dict(values)
    for expr in walk([root], set(values)):
        values[expr] = folding.rebuilt(expr, [values[x] for x in expr.args], facts)
    return values[root]


def _in_next_step(condition: Expr, loop: Loop) -> Expr | None:
    """A comparison of integers at the end of a step, in terms of what the next step starts with."""
    if condition.data not in (less, less_equal) or not is_bounded(*condition.args):
        return None
    carried = {c.following: c.variable for c in loop.carries if c.following.latest >= loop.counter.serial}
    operands, earlier = [], {loop.counter: shift(loop.counter, -1)}
    for x in condition.args:
        own = {y for y in walk([x]) if y.op == "variable" and y.latest > loop.counter.serial}
        if own and x not in carried:
            return None
        operands.append(carried[x] if own else _substituted(x, earlier, Facts()))
    return apply(condition.data, *operands)


def _unrotate(loop: Loop, facts: Facts, choices: Choices) -> bool:
    test = loop.body[0] if loop.body else None
    flags = {carry.variable: carry for carry in loop.carries}
    flag = flags.get(test.condition) if isinstance(test, Continue) else None
    if flag is None:
        return False
    entering = [x for x in _conjuncts(flag.start, choices) if x is not literal(True, BOOL)]
    starts = {loop.counter: fixed(0)} | {carry.variable: carry.start for carry in loop.carries}
    recovered, at_first, is_whole = list[Statement](), set[Expr](), True
    for condition in _conjuncts(flag.following, choices):
        again = _in_next_step(condition, loop)
        first = again and _substituted(again, starts, facts)
        if again and first and (first in entering or first is literal(True, BOOL)):
            recovered.append(Continue(again))
            at_first.add(first)
        else:
            is_whole = False
    # If they say all that the flag does, it need not be tested.
    loop.body[: is_whole and at_first.issuperset(entering)] = recovered
    return bool(recovered)


def unrotate(body: list[Statement]) -> bool:
    """Changes the statements in place, and returns whether it found anything to do."""
    branches = [each for each in regions.flattened(body) if isinstance(each, If)]
    choices = {merge.result: (each.condition, merge) for each in branches for merge in each.merges}
    loops = [(x, facts) for x, facts in with_facts(body, Facts()) if isinstance(x, Loop) and not x.count]
    return sum(_unrotate(loop, facts, choices) for loop, facts in loops) > 0
