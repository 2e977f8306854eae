"""Finds the carries and arrays that are sums, maxima or minima, whose terms may be combined in any order."""

from __future__ import annotations

from fandhe.compiler.ir import Buffer, Nest, regions
from fandhe.compiler.ir.expressions import Expr, load
from fandhe.compiler.ir.regions import Carry, If, Let, Loop, Statement, Write
from fandhe.primitives.arithmetic import maximum, minimum, subtract
from fandhe.primitives.elementwise import Elementwise, add, where


def _operator(expr: Expr, partial: set[Expr]) -> Elementwise | None:
    """How `expr` adds to the one partial result among its operands."""
    flags = [x in partial for x in expr.args]
    if sum(flags) != 1:
        return None
    if expr.op == "affine":
        return add if expr.data[0][flags.index(True)] == 1 else None
    if expr.data is subtract and flags[0]:
        return add
    return expr.data if expr.op == "apply" and expr.data in (add, maximum, minimum) else None


def combines_in_lanes(carry: Carry, operator: Elementwise | None) -> bool:
    """A vector instruction's maximum drops NaN."""
    return operator is add or (operator is not None and carry.variable.dtype.kind != "f")


class Flows:
    """Where the values in a loop go."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        # The values that a variable chooses between, and what uses each value in any other way.
        self._sources: dict[Expr, tuple[Expr, ...]] = {}
        self._ends: list[tuple[Expr, Statement | Carry | None]] = [(c.following, c) for c in loop.carries]
        for statement in regions.flattened(loop.body):
            match statement:
                case Loop(_, count, carries):
                    self._sources |= {each.variable: (each.start, each.following) for each in carries}
                    self._sources |= {each.result: (each.variable,) for each in carries}
                    self._ends += [(count, None)] if count else []
                case If(condition, merges=merges):
                    self._sources |= {merge.result: merge[1:] for merge in merges}
                    self._ends.append((condition, None))
                case Let(name, value) if value.op != "load":
                    self._sources[name] = (value,)
                case Write(_, index, value):
                    self._ends += (index, None), (value, statement)
                case _:
                    self._ends += [(x, None) for x in regions.operands(statement)]
        self._users: dict[Expr, list[Expr]] = {}
        for expr in (*regions.expressions([loop]), *self._sources):
            for operand in self._sources.get(expr, expr.args):
                self._users.setdefault(operand, []).append(expr)

    def _follow(self, name: Expr) -> tuple[set[Elementwise | None], list[Statement | Carry | None]]:
        """The operators that a value passes through, and where it ends. None stands for any other."""
        partial, pending = set(), [name]
        while pending:
            if (expr := pending.pop()) not in partial:
                partial.add(expr)
                pending += self._users.get(expr, ())
        operators: set[Elementwise | None] = set() if name.dtype.kind in "iuf" else {None}
        for expr in partial - {name}:
            if expr not in self._sources and expr.data is not where:
                operators.add(_operator(expr, partial))
            elif not partial.issuperset(self._sources.get(expr, expr.args[1:])):
                operators.add(None)
        return operators, [end for x, end in self._ends if x in partial]

    def operator(self, carry: Carry) -> Elementwise | None:
        """The one operator through which the carry passes, if nothing else depends on its value."""
        operators, ends = self._follow(carry.variable)
        return operators.pop() if len(operators) == 1 and ends == [carry] else None

    def increments(self, root: Buffer) -> list[tuple[Let, Write]] | None:
        """If the loop only adds to elements of an array, each load of one with each store of its sum."""
        pairs, writes = list[tuple[Let, Write]](), list[Write]()
        for statement in regions.flattened(self._loop.body):
            if all(access.root is not root for access in regions.accesses(statement)):
                continue
            if isinstance(statement, Nest):
                stores = [store for store in statement.stores if store.buffer.root is root]
                if any(buffer.root is root for buffer in statement.reads()) or not all(
                    store.combine is add and store.buffer.patched for store in stores
                ):
                    return None
            elif isinstance(statement, Write):
                writes.append(statement)
            elif isinstance(statement, Let):
                operators, ends = self._follow(statement.variable)
                for end in ends:
                    if not (isinstance(end, Write) and load(end.buffer, end.index) is statement.value):
                        return None
                    pairs.append((statement, end))
                if operators - {add}:
                    return None
        return pairs if root.dtype.kind in "iuf" and {write for _, write in pairs} == {*writes} else None
