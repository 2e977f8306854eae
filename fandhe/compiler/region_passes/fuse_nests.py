"""Loop fusion for the rows of a step: consecutive nests of one length become one loop.

`fuse` has to keep apart nests that write parts of one array. Here the ranges of the indices are known. So a
statement on whole rows, or its reverse, passes over them once, and its temporary rows become variables.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import product

from fandhe.compiler.ir import Buffer, Nest, regions
from fandhe.compiler.ir.expressions import Expr, apply, literal, load, variable
from fandhe.compiler.ir.indices import fixed, terms
from fandhe.compiler.ir.regions import Access, Carry, Guard, Let, Loop, Reserve, Statement, Write
from fandhe.compiler.region_passes.build_ssa import named, stored_values
from fandhe.compiler.region_passes.dependences import Dependences, Use
from fandhe.compiler.region_passes.ranges import Facts, inner_blocks
from fandhe.core.dtypes import FLOAT32, FLOAT64, INT64
from fandhe.primitives.elementwise import add

_FEWEST_STEPS = 8
# A longer loop would have more addresses than there are registers.
_MOST_ACCESSES = 32


def _is_dense(buffer: Buffer, index: Expr) -> bool:
    moving = {x: k for x, k in terms(index)[0].items() if x.axes}
    unit = buffer.dtype.itemsize if buffer.role == "stack" else 1
    return buffer.dtype in (FLOAT32, FLOAT64) and all(x.op == "axis" and k == unit for x, k in moving.items())


def _is_row(nest: Nest) -> bool:
    """Whether it maps or sums neighbouring floats, which a loop does as well as a nest."""
    if len(nest.extents) != 1 or nest.size < _FEWEST_STEPS or nest.ordered:
        return False
    sums = nest.reductions
    return all(_is_dense(*access) for access in nest.accesses()) and all(
        store.combine is add and store.buffer.size == 1 and [x.buffer for x in sums].count(store.buffer) == 1
        if store in sums
        else store.index.axes
        for store in nest.stores
    )


def _accesses(statements: list[Statement]) -> list[Access]:
    return [access for statement in statements for access in regions.accesses(statement)]


def _conflicts(firsts: list[Statement], seconds: list[Statement]) -> list[tuple[Access, Access]]:
    """The accesses to one root, of which one is a write. No two pushes are to one place."""
    return [
        (x, y)
        for x, y in product(_accesses(firsts), _accesses(seconds))
        if x.root is y.root and (x.writes != y.writes if x.root.role == "stack" else x.writes or y.writes)
    ]


@dataclass
class _Group:
    """Some nests, the loop that they make, and the scalar statements that have to come after it."""

    loop: Loop
    nests: list[Statement] = field(default_factory=list)
    totals: list[Statement] = field(default_factory=list)
    after: list[Statement] = field(default_factory=list)

    def _as_steps(self, nest: Nest) -> _Group:
        part = _Group(Loop(self.loop.counter, self.loop.count, [], []))

        def read(buffer: Buffer, index: Expr) -> Expr:
            part.loop.body.append(Let(name := variable(buffer.dtype), load(named(buffer), index)))
            return name

        for store, index, value in stored_values(nest, read, self.loop.counter):
            if store in nest.reductions:
                total, result = variable(value.dtype), variable(value.dtype)
                part.loop.carries.append(
                    Carry(total, literal(0, value.dtype), apply(add, total, value), result)
                )
                part.totals.append(Write(named(store.buffer), index, result))
            else:
                new = apply(store.combine, read(store.buffer, index), value) if store.combine else value
                part.loop.body.append(Write(named(store.buffer), index, new))
        return part

    def take(self, nest: Nest, facts: Facts) -> bool:
        """Adds the nest, if the steps of the loop are then still known to be independent."""
        if fixed(nest.size) is not self.loop.count or self._must_wait(nest):
            return False
        part, dependences = self._as_steps(nest), Dependences(self.loop, facts, across_steps=True)
        body, inside = self.loop.body + part.loop.body, facts.inside(self.loop.counter, self.loop.count)
        if len(body) > _MOST_ACCESSES:
            return False
        for pair in _conflicts(body, part.loop.body):
            x, y = (Use(access.position, access.writes, nest, inside) for access in pair)
            if pair[0].root.role == "stack" or not (dependences.apart(x, y) and dependences.apart(y, x)):
                return False
        self.loop.body = body
        self.loop.carries += part.loop.carries
        self.nests.append(nest)
        self.totals += part.totals
        return True

    def _must_wait(self, statement: Statement) -> bool:
        defined = {x for each in self.after for x in regions.defined(each)}
        uses = regions.expressions([statement])
        return bool(_conflicts([*self.totals, *self.after], [statement])) or not defined.isdisjoint(uses)

    def lets_pass(self, statement: Statement) -> bool:
        """Whether a statement that follows the nests may go before them."""
        is_scalar = isinstance(statement, (Let, Write, Guard, Reserve))
        return is_scalar and not (self._must_wait(statement) or _conflicts(self.nests, [statement]))

    @property
    def statements(self) -> list[Statement]:
        return [*([self.loop, *self.totals] if len(self.nests) > 1 else self.nests), *self.after]


def _starting_with(nest: Nest, facts: Facts) -> _Group | None:
    group = _Group(Loop(variable(INT64, (0, nest.size - 1)), fixed(nest.size), [], []))
    return group if group.take(nest, facts) else None


def _fuse(block: list[Statement], facts: Facts) -> bool:
    changed, out, group = False, list[Statement](), None
    for statement in block:
        changed |= any([_fuse(*inner) for inner in inner_blocks(statement, facts)])  # noqa: C419
        row = statement if isinstance(statement, Nest) and _is_row(statement) else None
        if group and row and group.take(row, facts):
            changed = True
        elif group and group.lets_pass(statement):
            out.append(statement)
        elif group and isinstance(statement, (Let, Write)):
            group.after.append(statement)
        else:
            out += group.statements if group else []
            group = _starting_with(row, facts) if row else None
            out += [] if group else [statement]
        facts = facts.after(statement)
    block[:] = [*out, *(group.statements if group else ())]
    return changed


def fuse_nests(body: list[Statement]) -> bool:
    """Changes them in place, and returns whether it found anything to do. `propagate` must follow."""
    return _fuse(body, Facts())
