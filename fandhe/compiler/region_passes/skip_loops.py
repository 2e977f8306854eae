"""Branches round an inner loop of a gradient that does nothing if one cotangent is zero.

The reverse of a maximum passes its cotangent to one term. So in dynamic programming, only the cells on the
best path have any, and the loops of all the others are skipped.
"""

from __future__ import annotations

from fandhe.compiler.ir import regions
from fandhe.compiler.ir.expressions import Expr, apply, literal, load, variable
from fandhe.compiler.ir.regions import If, Let, Loop, Merge, Statement, Write
from fandhe.compiler.region_passes.skip_zeros import is_zero
from fandhe.primitives.arithmetic import not_equal, subtract
from fandhe.primitives.elementwise import add, chain, negative, where


class _Values:
    """What the expressions of a step equal, if some variables are zero."""

    def __init__(self, zeros: list[Expr]) -> None:
        self.same = {x: literal(0, x.dtype) for x in zeros}

    def __call__(self, x: Expr) -> Expr:
        return literal(0, x.dtype) if is_zero(x) else self.same.get(x, x)

    def _simplified(self, x: Expr) -> Expr:
        args = list(map(self, x.args))
        if x.data in (chain, negative) and any(map(is_zero, args)):
            return literal(0, x.dtype)
        if x.data in (add, subtract) and is_zero(args[1]):
            return args[0]
        if (x.data is add and is_zero(args[0])) or (x.data is where and args[1] is args[2]):
            return args[1]
        return x

    def note(self, block: list[Statement]) -> None:
        for x in regions.expressions(block):
            if x.op == "apply" and x.dtype.kind == "f":
                self.same[x] = self._simplified(x)

    def change_nothing(self, block: list[Statement], loads: dict[Expr, Expr]) -> bool:
        """Whether each write stores what was loaded from its place. `loads` collects the definitions."""
        for statement in block:
            if isinstance(statement, If):
                if not all(self.change_nothing(side, loads) for side in regions.blocks(statement)):
                    return False
                self.note([statement])
                self.same |= {x: self(a) for x, a, b in statement.merges if self(a) is self(b)}
            elif isinstance(statement, Let):
                self.note([statement])
                loads[statement.variable] = statement.value
                if statement.value.op != "load":
                    self.same[statement.variable] = self(statement.value)
            elif isinstance(statement, Write):
                self.note([statement])
                if loads.get(self(statement.value)) is not load(statement.buffer, statement.index):
                    return False
            else:
                return False
        return True


def _is_idle(loop: Loop, cotangent: Expr) -> bool:
    values = _Values([cotangent, *(c.variable for c in loop.carries if c.start is cotangent)])
    if not values.change_nothing(loop.body, {}):
        return False
    values.note([loop])
    return all(values(carry.following) is values(carry.variable) for carry in loop.carries)


def _guarded(loop: Loop) -> If | None:
    """Only a loop that pops decisions: it is a reverse, so the signs of its zeros do not count."""
    lets = (each for each in regions.flattened(loop.body) if isinstance(each, Let))
    if not any(
        x.value.op == "load" and x.value.data.role == "stack" and x.value.dtype.kind == "b" for x in lets
    ):
        return None
    for x in regions.expressions([loop]):
        is_outer = x.op == "variable" and x.dtype.kind == "f" and x.latest < loop.counter.serial
        if is_outer and _is_idle(loop, x):
            merges = [
                Merge(carry.result, variable(carry.result.dtype), carry.start) for carry in loop.carries
            ]
            loop.carries = [c._replace(result=m.then) for c, m in zip(loop.carries, merges, strict=True)]
            return If(apply(not_equal, x, literal(0, x.dtype)), [loop], [], merges)
    return None


def skip_loops(body: list[Statement]) -> bool:
    """Changes the statements in place, and returns whether it found anything to do."""
    changed = False
    for block in [inner for each in regions.flattened(body) for inner in regions.blocks(each)]:
        for i, statement in enumerate(block):
            if isinstance(statement, Loop) and statement.count and (branch := _guarded(statement)):
                block[i], changed = branch, True
    return changed
