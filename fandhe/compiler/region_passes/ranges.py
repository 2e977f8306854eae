"""Range analysis: what is known about integers at a point in a region, and what follows from it.

A fact is an affine sum that is not negative, called a margin. A sum is bounded by Fourier-Motzkin
elimination, newest atom first. Sums are exact here, but wrap at run time, so a comparison teaches nothing
unless both its sides are known to fit in int64.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from fandhe.compiler.ir.expressions import INT64_RANGE, Expr, may_wrap
from fandhe.compiler.ir.indices import bounds, combine, fixed, shift, terms
from fandhe.compiler.ir.regions import Continue, Guard, If, Loop, Statement
from fandhe.core.dtypes import INT64
from fandhe.primitives import arithmetic
from fandhe.primitives.elementwise import where

# How many ways of eliminating a sum's atoms are tried, and how many questions deep one may lead.
_WAYS = 48
_EFFORT = 2


def minus(x: Expr, y: Expr, constant: int = 0) -> Expr:
    return combine([(x, 1), (y, -1)], constant)


def negated(x: Expr) -> Expr:
    return combine([(x, -1)])


def constant_of(x: Expr) -> int | None:
    return int(x.data[1]) if x.op == "affine" and not x.args else None


def are_neighbours(x: Expr, y: Expr) -> bool:
    """Whether two loads are of elements a constant distance apart. Records on a stack may overlap in part."""
    return x.data.role != "stack" and bool(constant_of(minus(x.args[0], y.args[0])))


def is_bounded(*xs: Expr) -> bool:
    """Whether all are int64 and may be atoms of a sum. What a nest loads is not."""
    return all(x.dtype == INT64 and x.bounds is not None for x in xs)


def _newest(x: Expr) -> tuple[Expr, int] | None:
    return max(terms(x)[0].items(), key=lambda term: (term[0].latest, term[0].serial), default=None)


class Facts:
    """Each margin is filed under its newest atom. The methods that add facts return a new object."""

    def __init__(self, margins: dict[Expr, tuple[Expr, ...]] | None = None) -> None:
        self._margins = margins or {}
        self._lowest: dict[tuple[Expr, int], int] = {}

    def given(self, *margins: Expr) -> Facts:
        table = dict(self._margins)
        for margin in margins:
            newest, (coefficients, constant) = _newest(margin), terms(margin)
            if newest and bounds(margin)[0] < 0:
                common = math.gcd(*coefficients.values())
                least = combine([(x, k // common) for x, k in coefficients.items()], constant // common)
                table[newest[0]] = tuple(dict.fromkeys((least, *table.get(newest[0], ()))))
        return Facts(table)

    def assuming(self, condition: Expr, holds: bool = True, effort: int = _EFFORT) -> Facts:
        operator, args = condition.data if condition.op == "apply" else None, condition.args
        if operator is arithmetic.bitwise_invert:
            return self.assuming(args[0], not holds, effort)
        if operator is (arithmetic.bitwise_and if holds else arithmetic.bitwise_or):
            return self.assuming(args[0], holds, effort).assuming(args[1], holds, effort)
        if len(args) != 2 or not is_bounded(*args) or not all(self.fits(x, effort) for x in args):
            return self
        gap = minus(args[1], args[0])
        if operator in (arithmetic.less, arithmetic.less_equal):
            margin = shift(gap, -(operator is arithmetic.less))
            return self.given(margin if holds else shift(negated(margin), -1))
        if operator is (arithmetic.equal if holds else arithmetic.not_equal):
            return self.given(gap, negated(gap))
        if operator in (arithmetic.equal, arithmetic.not_equal):
            return self.given(*(shift(x, -1) for x in (gap, negated(gap)) if self.lowest(x, effort) >= 0))
        return self

    def inside(self, counter: Expr, count: Expr | None) -> Facts:
        """The facts at the start of a loop's body."""
        if count is None or not self.fits(count):
            return self
        return self.given(shift(count, -1), minus(count, counter, -1))

    def after(self, statement: Statement) -> Facts:
        if isinstance(statement, Continue):
            return self.assuming(statement.condition)
        if isinstance(statement, Guard) and self.fits(statement.smallest) and self.fits(statement.largest):
            low, high = statement.limits
            return self.given(shift(statement.smallest, -low), minus(fixed(high - 1), statement.largest))
        return self

    def _implied(self, atom: Expr, effort: int) -> list[Expr]:
        """The margins that an atom's own operation gives."""
        if atom.op != "apply" or not is_bounded(*atom.args):
            return []
        if atom.data in (arithmetic.minimum, arithmetic.maximum):
            gaps = [minus(x, atom) for x in atom.args if self.fits(x, effort)]
            return gaps if atom.data is arithmetic.minimum else list(map(negated, gaps))
        x, divisor = atom.args[0], constant_of(atom.args[-1]) or 0
        if atom.data is arithmetic.floor_divide and divisor > 0 and self.fits(x, effort):
            rest = combine([(x, 1), (atom, -divisor)])
            return [rest, minus(fixed(divisor - 1), rest)]
        if atom.data is arithmetic.remainder and self.fits(atom.args[1], effort):
            return [atom, minus(atom.args[1], atom, -1)] if self.lowest(atom.args[1], effort) > 0 else []
        return []

    def _cases(self, atom: Expr, effort: int) -> list[tuple[Expr, Facts]]:
        """The values that an atom chooses between, with what holds for each."""
        if atom.op != "apply" or atom.data not in (where, arithmetic.minimum, arithmetic.maximum):
            return []
        cases = [(x, self) for x in atom.args[-2:]]
        if atom.data is where:
            cases = [(atom.args[i], self.assuming(atom.args[0], i == 1, effort)) for i in (1, 2)]
        return cases if all(is_bounded(x) and facts.fits(x, effort) for x, facts in cases) else []

    def _lower_bounds(self, x: Expr, varies: Callable[[Expr], bool], effort: int) -> Iterator[Expr]:
        newest = _newest(x)
        if newest is None or not varies(newest[0]):
            yield x
            return
        atom, k = newest
        for margin in (*self._margins.get(atom, ()), *(self._implied(atom, effort - 1) if effort else ())):
            own = terms(margin)[0].get(atom, 0)
            if own * k > 0 and k % own == 0:
                yield from self._lower_bounds(combine([(x, 1), (margin, -(k // own))]), varies, effort)
        yield from self._lower_bounds(combine([(x, 1), (atom, -k)], k * bounds(atom)[k < 0]), varies, effort)
        if effort and (cases := self._cases(atom, effort - 1)):
            ends = [facts.lowest(combine([(x, 1), (atom, -k), (y, k)]), effort - 1) for y, facts in cases]
            yield fixed(min(ends))

    def lower_bounds(self, x: Expr, varies: Callable[[Expr], bool]) -> list[Expr]:
        """Sums that are at most `x`, without the atoms for which `varies`. Those must be its newest."""
        best: dict[tuple[tuple[Expr, int], ...], Expr] = {}
        for bound in islice(self._lower_bounds(x, varies, _EFFORT), _WAYS):
            key = tuple(terms(bound)[0].items())
            best[key] = max(bound, best.get(key, bound), key=lambda each: terms(each)[1])
        return list(best.values())

    def _floors(self, x: Expr, effort: int) -> Iterator[int]:
        yield bounds(x)[0]
        yield from (bounds(each)[0] for each in islice(self._lower_bounds(x, lambda _: True, effort), _WAYS))

    def lowest(self, x: Expr, effort: int = _EFFORT) -> int:
        if (x, effort) not in self._lowest:
            self._lowest[x, effort] = max(self._floors(x, effort))
        return self._lowest[x, effort]

    def highest(self, x: Expr, effort: int = _EFFORT) -> int:
        return -self.lowest(negated(x), effort)

    def proves(self, margin: Expr) -> bool:
        """Whether it is certainly not negative."""
        return bounds(margin)[1] >= 0 and any(floor >= 0 for floor in self._floors(margin, _EFFORT))

    def within(self, x: Expr, low: int, high: int) -> bool:
        """Whether `low <= x < high` for certain."""
        return self.proves(shift(x, -low)) and self.proves(minus(fixed(high - 1), x))

    def fits(self, x: Expr, effort: int = _EFFORT) -> bool:
        """Whether the exact value of a sum is the one that it has at run time."""
        if not may_wrap(x):
            return True
        return INT64_RANGE[0] <= self.lowest(x, effort) and self.highest(x, effort) <= INT64_RANGE[1]

    def range_of(self, x: Expr) -> tuple[int, int]:
        """The bounds of an int64 at run time."""
        return (self.lowest(x), self.highest(x)) if self.fits(x) else INT64_RANGE


def inner_blocks(statement: Statement, facts: Facts) -> list[tuple[list[Statement], Facts]]:
    """The blocks of a statement, each with the facts at its start."""
    match statement:
        case Loop(counter, count, _, body):
            return [(body, facts.inside(counter, count))]
        case If(condition, then, otherwise):
            return [(then, facts.assuming(condition)), (otherwise, facts.assuming(condition, False))]
    return []


def with_facts(block: Iterable[Statement], facts: Facts) -> Iterator[tuple[Statement, Facts]]:
    """Every statement at any depth, with the facts just before it."""
    for statement in block:
        yield statement, facts
        for inner in inner_blocks(statement, facts):
            yield from with_facts(*inner)
        facts = facts.after(statement)
