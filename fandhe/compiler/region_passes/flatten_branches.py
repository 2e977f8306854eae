"""If-conversion: a short branch in a vector loop that pushes or pops becomes selections and plain stores.

Masked by a flag that takes one byte, the accesses to numbers would be slow, or leave the loop scalar.
"""

from __future__ import annotations

from fandhe.compiler.ir import regions
from fandhe.compiler.ir.expressions import Expr, apply, load, variable
from fandhe.compiler.ir.regions import If, Let, Loop, Statement, Write
from fandhe.compiler.region_passes.dependences import strides
from fandhe.compiler.region_passes.parallelise import may_take_lanes
from fandhe.compiler.region_passes.ranges import Facts, with_facts
from fandhe.primitives.elementwise import where

_MOST_COST = 80


def _is_safe(loop: Loop, facts: Facts) -> bool:
    """Whether each step may do what any of its branches does."""
    inside = list(regions.flattened(each for each in loop.body if isinstance(each, If)))
    known = facts.inside(loop.counter, loop.count)
    accesses = [access for each in inside for access in regions.accesses(each)]
    return (
        all(root.role != "stack" and known.within(position, 0, root.size) for root, position, _ in accesses)
        and set(strides(loop, inside)) <= {-1, 0, 1}
        and all(x.op == "affine" or x.dtype.kind in "fb" or not x.args for x in regions.expressions(inside))
    )


def _where_taken(block: list[Statement], condition: Expr, holds: bool) -> list[Statement]:
    out: list[Statement] = []
    for each in _flat(block):
        if isinstance(each, Write):
            out.append(Let(old := variable(each.value.dtype), load(each.buffer, each.index)))
            sides = (each.value, old) if holds else (old, each.value)
            out.append(Write(each.buffer, each.index, apply(where, condition, *sides)))
        else:
            out.append(each)
    return out


def _flat(block: list[Statement]) -> list[Statement]:
    out: list[Statement] = []
    for each in block:
        if isinstance(each, If):
            out += _where_taken(each.then, each.condition, True)
            out += _where_taken(each.otherwise, each.condition, False)
            out += [Let(result, apply(where, each.condition, a, b)) for result, a, b in each.merges]
        else:
            out.append(each)
    return out


def flatten_branches(body: list[Statement]) -> bool:
    """Changes the statements in place, and returns whether it found anything to do."""
    changed = False
    for loop, facts in list(with_facts(body, Facts())):
        if not (isinstance(loop, Loop) and any(isinstance(each, If) for each in loop.body)):
            continue
        has_stack = any(
            access.root.role == "stack" for each in loop.body for access in regions.accesses(each)
        )
        is_short = has_stack and regions.step_cost(loop) <= _MOST_COST
        if is_short and may_take_lanes(loop, facts) and _is_safe(loop, facts):
            loop.body, changed = _flat(loop.body), True
    return changed
