"""Loop peeling: finds the interior of a loop, where the tests for the edges of an array all go one way."""

from __future__ import annotations

from typing import NamedTuple

from fandhe.compiler import ir
from fandhe.compiler.ir import indices
from fandhe.compiler.ir.expressions import Expr, may_wrap
from fandhe.primitives.arithmetic import less

# The steps that are peeled run one at a time, so a test may send at most one in this many that way.
_RARE = 6


class Sum(NamedTuple):
    """An affine index: the coefficient of each atom, and the constant."""

    factors: dict[Expr, int]
    constant: int

    def plus(self, other: Sum, factor: int = 1) -> Sum:
        atoms = self.factors | other.factors
        factors = {x: self.factors.get(x, 0) + factor * other.factors.get(x, 0) for x in atoms}
        return Sum({x: k for x, k in factors.items() if k}, self.constant + factor * other.constant)

    def bounds(self) -> tuple[int, int]:
        ends = [sorted(k * end for end in indices.bounds(x)) for x, k in self.factors.items()]
        return self.constant + sum(low for low, _ in ends), self.constant + sum(high for _, high in ends)


def _number(value: int) -> Sum:
    return Sum({}, value)


class Interior:
    """The steps of `loop` that are at least each of `starts` and below each of `stops`.

    There, each comparison in `tests` has the given result, and each clamp in `tests` either changes nothing
    (True) or is out of range (False).
    """

    def __init__(self, nest: ir.Nest, loop: int) -> None:
        self._loop = loop
        self.tests: dict[Expr, bool] = {}
        self.starts: list[Sum] = []
        self.stops: list[Sum] = []
        self._clamps: dict[Expr, Sum] = {}
        for expr in nest.expressions:
            if not expr.axes >> loop & 1 or any(map(may_wrap, expr.args)):
                continue
            if expr.op == "clamp" and expr.args[0].bounds:
                self._clamp(expr)
            elif expr.data is less and all(x.bounds and x.op != "literal" for x in expr.args):
                self._comparison(expr)

    def _sum(self, index: Expr) -> Sum:
        factors, constant = indices.terms(index)
        total = _number(constant)
        for atom, factor in factors.items():
            total = total.plus(self._clamps.get(atom, Sum({atom: 1}, 0)), factor)
        return total

    def _comparison(self, test: Expr) -> None:
        left, right = map(self._sum, test.args)
        for result, margin in ((True, right.plus(left, -1).plus(_number(-1))), (False, left.plus(right, -1))):
            if self._assume(margin):
                self.tests[test] = result
                return

    def _clamp(self, clamp: Expr) -> None:
        position = self._sum(clamp.args[0])
        if self._assume(position, _number(clamp.data).plus(position, -1)):
            self.tests[clamp], self._clamps[clamp] = True, position
        elif self._assume(_number(-1).plus(position, -1)) or self._assume(
            position.plus(_number(-clamp.data - 1))
        ):
            self.tests[clamp], self._clamps[clamp] = False, _number(0)

    def _assume(self, *margins: Sum) -> bool:
        """Narrows the interior to where no margin is negative, unless that would lose too much of it."""
        limits = []
        for margin in margins:
            low, high = margin.bounds()
            if low >= 0:
                continue
            moving = [atom for atom in margin.factors if atom.axes >> self._loop & 1]
            if -low * _RARE > high - low + 1 or len(moving) != 1 or moving[0].op != "axis":
                return False
            step = margin.factors[moving[0]]
            rest = margin.plus(Sum({moving[0]: step}, 0), -1)
            if rest.factors and abs(step) > 1:
                return False
            rest = Sum(rest.factors, rest.constant // abs(step))
            limits.append(
                (self.starts, _number(0).plus(rest, -1)) if step > 0 else (self.stops, rest.plus(_number(1)))
            )
        for side, limit in limits:
            side += [] if limit in side else [limit]
        return True
