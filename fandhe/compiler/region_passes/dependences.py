"""Dependence analysis: whether two accesses in a loop can reach one element."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from fandhe.compiler.ir import Buffer, regions
from fandhe.compiler.ir.expressions import Expr, variable, walk
from fandhe.compiler.ir.indices import bounds, combine, shift, terms
from fandhe.compiler.ir.regions import Let, Loop, Statement, Write
from fandhe.compiler.region_passes.ranges import Facts, minus, negated, with_facts
from fandhe.core.dtypes import INT64

# Pairs of accesses are compared, so a buffer with more than this many is taken to have dependences.
MOST_ACCESSES = 64


class Use(NamedTuple):
    """An access, with the statement that makes it and the facts there."""

    position: Expr
    writes: bool
    statement: Statement
    facts: Facts


def uses_in(loop: Loop, facts: Facts) -> dict[Buffer, list[Use]]:
    uses: dict[Buffer, list[Use]] = {}
    for statement, known in with_facts([loop], facts):
        for root, position, writes in regions.accesses(statement):
            uses.setdefault(root, []).append(Use(position, writes, statement, known))
    return uses


def feeds(first: Use, second: Use) -> bool:
    """A vector is loaded before what is computed from it is stored, so `x[i] = x[i + 1]` may use lanes."""
    read, write = first.statement, second.statement
    return isinstance(read, Let) and isinstance(write, Write) and read.variable in walk([write.value])


def strides(loop: Loop, block: list[Statement]) -> list[float | None]:
    """How many elements each access of a block moves in a step of its loop, or None where that varies."""
    found: list[float | None] = []
    for statement in regions.flattened(block):
        for root, position, _ in regions.accesses(statement):
            moving = {x: k for x, k in terms(position)[0].items() if x.latest >= loop.counter.serial}
            assert isinstance(statement, (Let, Write))
            unit = statement.value.dtype.itemsize if root.role == "stack" else 1
            step = moving.pop(loop.counter, 0) / unit
            found.append(None if moving else step)
    return found


def _column(use: Use, stride: int) -> Expr | None:
    """The position modulo `stride`, if that is affine."""
    coefficients, constant = terms(use.position)
    rest = combine([term for term in coefficients.items() if term[1] % stride], constant)
    rest = shift(rest, -(use.facts.lowest(rest) // stride * stride))
    return rest if use.facts.highest(rest) < stride else None


class Dependences:
    """Compares accesses in a loop: those of two different steps, or else those of any steps.

    Each position is bounded by sums of what the two have in common. The accesses are apart if their ranges
    are, or if their columns are, in a matrix whose rows are as long as one of their strides.
    """

    def __init__(self, loop: Loop, facts: Facts, *, across_steps: bool) -> None:
        self._counter = counter = loop.counter
        self._facts = facts.inside(counter, loop.count)
        self._later = counter
        self._ranges: dict[tuple[Expr, Facts], tuple[list[Expr], list[Expr]]] = {}
        self._varies: Callable[[Expr], bool] = lambda atom: atom.latest >= counter.serial
        if across_steps:
            self._later = variable(INT64, bounds(counter))
            self._facts = self._facts.inside(self._later, loop.count).given(minus(self._later, counter, -1))
            self._varies = lambda atom: atom.latest >= counter.serial and atom is not counter

    def _range(self, x: Expr, facts: Facts) -> tuple[list[Expr], list[Expr]]:
        if (x, facts) not in self._ranges:
            lows, highs = (facts.lower_bounds(each, self._varies) for each in (x, negated(x)))
            self._ranges[x, facts] = lows, list(map(negated, highs))
        return self._ranges[x, facts]

    def _in_later_step(self, x: Expr) -> Expr:
        k = terms(x)[0].get(self._counter, 0)
        return combine([(x, 1), (self._counter, -k), (self._later, k)])

    def _differ(self, x: Expr, first: Use, y: Expr, second: Use) -> bool:
        x_lows, x_highs = self._range(x, first.facts)
        y_lows, y_highs = (list(map(self._in_later_step, ends)) for ends in self._range(y, second.facts))
        return any(
            self._facts.proves(minus(low, high, -1))
            for lows, highs in ((y_lows, x_highs), (x_lows, y_highs))
            for low in lows
            for high in highs
        )

    def apart(self, first: Use, second: Use) -> bool:
        """Whether they never meet. Across steps, `second` is made in a later step than `first`."""
        if self._differ(first.position, first, second.position, second):
            return True
        strides = {abs(k) for use in (first, second) for k in terms(use.position)[0].values()} - {1}
        for stride in sorted(strides):
            x, y = _column(first, stride), _column(second, stride)
            if x and y and self._differ(x, first, y, second):
                return True
        return False
