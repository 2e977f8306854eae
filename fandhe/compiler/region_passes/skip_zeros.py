"""Tail duplication: the rest of a step moves into both sides of a branch that gives a zero cotangent on one.

`propagate` then folds that side away. So a pair of particles beyond the cutoff costs the reverse of a loop as
little as it costs the loop.
"""

from __future__ import annotations

from fandhe.compiler.ir import regions
from fandhe.compiler.ir.expressions import Expr, code_size, literal, symbolic_zero, variable, walk
from fandhe.compiler.ir.regions import Continue, If, Let, Loop, Merge, Statement
from fandhe.primitives.elementwise import chain

_MOST_CODE = 400


def _side(branch: If, side: int, factors: set[Expr], rest: list[Statement]) -> list[Statement]:
    def given(merge: Merge) -> Expr:
        return symbolic_zero(merge.result.dtype) if _is_zero(merge, side, factors) else merge[side]

    return [*regions.blocks(branch)[side - 1], *(Let(m.result, given(m)) for m in branch.merges), *rest]


def _is_zero(merge: Merge, side: int, factors: set[Expr]) -> bool:
    dtype = merge.result.dtype
    return merge.result in factors and merge[side] in (literal(0, dtype), symbolic_zero(dtype))


def _duplicate_tail(loop: Loop) -> bool:
    for i, branch in enumerate(loop.body):
        if not isinstance(branch, If):
            continue
        rest, following = loop.body[i + 1 :], [carry.following for carry in loop.carries]
        used = {*regions.expressions(rest), *walk(following)}
        later = [x for x in used if x.latest > branch.condition.latest]
        factors = {x.args[0] for x in later if x.data is chain}
        if (
            any(_is_zero(merge, side, factors) for merge in branch.merges for side in (1, 2))
            and sum(code_size(x.cost) for x in later) <= _MOST_CODE
            and not any(isinstance(each, Continue) for each in rest)
        ):
            merges = [Merge(variable(x.dtype), x, x) for x in following]
            then, otherwise = (_side(branch, side, factors, rest) for side in (1, 2))
            loop.body[i:] = [If(branch.condition, then, otherwise, merges)]
            loop.carries = [c._replace(following=m.result) for c, m in zip(loop.carries, merges, strict=True)]
            return True
    return False


def skip_zeros(body: list[Statement]) -> bool:
    """Changes the statements in place, and returns whether it found anything to do."""
    loops = [each for each in regions.flattened(body) if isinstance(each, Loop)]
    return sum(map(_duplicate_tail, loops)) > 0
