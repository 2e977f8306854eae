"""Tail duplication: where a cotangent is zero on one side of a choice, the rest of the step moves into both.

`propagate` then folds that side away. So a pair of particles beyond the cutoff costs the reverse of a loop as
little as it costs the loop.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from fandhe.compiler.ir import regions
from fandhe.compiler.ir.expressions import Expr, code_size, literal, symbolic_zero, variable, walk
from fandhe.compiler.ir.regions import If, Let, Loop, Merge, Statement, Write
from fandhe.compiler.region_passes.dependences import strides
from fandhe.primitives.elementwise import add, chain, multiply, negative, where

_MOST_CODE = 400
# The instructions that must be saved to pay for a branch, which the processor may mispredict.
_LEAST_SAVING = 20


class _Choice(NamedTuple):
    """A branch that is to replace the statements from `start`, followed by those from `rest` on each side."""

    branch: If
    start: int
    rest: int


def is_zero(x: Expr) -> bool:
    return x.dtype.kind == "f" and x in (literal(0, x.dtype), symbolic_zero(x.dtype))


def _scales(x: Expr) -> bool:
    return x.data is negative or (x.data is multiply and any(arg.op == "literal" for arg in x.args))


def _cotangents(merges: list[Merge], side: int, exprs: list[Expr]) -> set[Expr]:
    """The results that are zero on one side, and which the chain rule has made or uses."""
    factors = set[Expr]()
    for x in reversed(exprs):
        factors.update(x.args if x.data is chain or (x in factors and _scales(x)) else ())
    return {m.result for m in merges if is_zero(m[side]) and (m[side].bounds or m.result in factors)}


def _saving(merges: list[Merge], exprs: list[Expr]) -> int:
    """The work that folds away on one side or the other."""
    savings = []
    for side in (1, 2):
        zeros, saving = _cotangents(merges, side, exprs), 0
        for x in exprs:
            flags = [arg in zeros for arg in x.args]
            if any(flags) and x.data in (add, chain, multiply, negative):
                saving += x.cost
                zeros.update([x] if all(flags) or x.data is chain or _scales(x) else [])
        savings.append(saving)
    return max(savings)


def _choices(loop: Loop, exprs: list[Expr]) -> Iterator[_Choice]:
    for i, statement in enumerate(loop.body):
        if isinstance(statement, If) and _saving(statement.merges, exprs) >= _LEAST_SAVING // 4:
            yield _Choice(statement, i, i + 1)
    # A selection costs nothing in lanes, so it stays one if the loop may have them.
    has_loops = any(isinstance(each, Loop) for each in loop.body)
    if has_loops or not set(strides(loop, [x for x in loop.body if isinstance(x, Write)])) <= {-1, 0, 1}:
        scope = {x.serial: i + 1 for i, each in enumerate(loop.body) for x in regions.defined(each)}
        scope |= dict.fromkeys([loop.counter.serial, *(carry.variable.serial for carry in loop.carries)], 0)
        selections: dict[Expr, list[Merge]] = {}
        for x in exprs:
            if x.data is where and x.latest in scope and any(map(is_zero, x.args[1:])):
                selections.setdefault(x.args[0], []).append(Merge(x, *x.args[1:]))
        for condition, merges in selections.items():
            if _saving(merges, exprs) >= _LEAST_SAVING:
                start = max(scope[merge.result.latest] for merge in merges)
                yield _Choice(If(condition, [], [], merges), start, start)


def _duplicate_tail(loop: Loop) -> bool:
    following, exprs = [carry.following for carry in loop.carries], regions.expressions([loop])
    if not loop.count or not any(x.data is chain for x in exprs):
        return False
    for branch, start, first in _choices(loop, exprs):
        rest = loop.body[first:]
        if sum(code_size(x.cost) for x in {*regions.expressions(rest), *walk(following)}) > _MOST_CODE:
            continue
        sides = []
        for side, block in enumerate(regions.blocks(branch), 1):
            zeros = {x: symbolic_zero(x.dtype) for x in _cotangents(branch.merges, side, exprs)}
            lets = [Let(merge.result, zeros.get(merge.result, merge[side])) for merge in branch.merges]
            sides.append([*block, *lets, *rest])
        merges = [Merge(variable(x.dtype), x, x) for x in following]
        loop.body[start:] = [If(branch.condition, sides[0], sides[1], merges)]
        loop.carries = [c._replace(following=m.result) for c, m in zip(loop.carries, merges, strict=True)]
        return True
    return False


def skip_zeros(body: list[Statement]) -> bool:
    """Changes the statements in place, and returns whether it found anything to do."""
    loops = [each for each in regions.flattened(body) if isinstance(each, Loop)]
    return sum(map(_duplicate_tail, loops)) > 0
