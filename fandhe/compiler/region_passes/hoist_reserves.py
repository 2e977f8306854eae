"""Makes room on a stack once for a whole block or loop, which leaves each push a plain store."""

from __future__ import annotations

from dataclasses import replace

from fandhe.compiler.ir import regions
from fandhe.compiler.ir.expressions import Expr
from fandhe.compiler.ir.indices import bounds, combine, fixed, terms
from fandhe.compiler.ir.regions import Continue, Guard, If, Loop, Reserve, Statement
from fandhe.compiler.region_passes import folding
from fandhe.compiler.region_passes.ranges import Facts, constant_of, minus
from fandhe.primitives.arithmetic import maximum, minimum

# No machine has this much, and sizes up to it do not wrap.
_MOST_BYTES = 1 << 60
_FEW_BYTES = 1 << 26


def _at_last_step(size: Expr, loop: Loop) -> Expr | None:
    """A size that grows by a constant at each step, in terms of what is known before the loop."""
    stride = terms(size)[0].get(loop.counter, 0)
    first = combine([(size, 1), (loop.counter, -stride)])
    if not loop.count or stride <= 0 or first.latest >= loop.counter.serial:
        return None
    steps = folding.apply(Facts(), maximum, loop.count, fixed(1))
    steps = folding.apply(Facts(), minimum, steps, fixed(_MOST_BYTES // stride))
    return combine([(first, 1), (steps, stride)], -stride)


def _out_of(loop: Loop) -> list[Statement]:
    """A loop that can fail may do so long before it would fill the memory, so its large reserves stay."""
    body = hoist_reserves(loop.body)
    hoisted: dict[Statement, Statement] = {}
    may_fail = any(isinstance(each, Guard) for each in regions.flattened(body))
    for each in body:
        if isinstance(each, Reserve) and (size := _at_last_step(each.size, loop)):
            growth = terms(each.size)[0][loop.counter] * bounds(loop.counter)[1]
            hoisted |= {} if may_fail and growth > _FEW_BYTES else {each: Reserve(each.stack, size)}
    return [*hoisted.values(), replace(loop, body=[each for each in body if each not in hoisted])]


def hoist_reserves(block: list[Statement]) -> list[Statement]:
    out: list[Statement] = []
    last: Reserve | None = None
    for statement in block:
        if isinstance(statement, If):
            then, otherwise = map(hoist_reserves, regions.blocks(statement))
            statement = replace(statement, then=then, otherwise=otherwise)
        for each in _out_of(statement) if isinstance(statement, Loop) else [statement]:
            if not isinstance(each, Reserve):
                last = None if isinstance(each, Continue) else last
                out.append(each)
            elif (
                last
                and last.stack is each.stack
                and (more := constant_of(minus(each.size, last.size))) is not None
            ):
                last.size = each.size if more > 0 else last.size
            else:
                out.append(last := replace(each))
    return out
