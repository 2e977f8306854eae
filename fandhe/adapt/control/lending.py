"""A list of arrays that a loop writes to through a traced index, as in `rows[i][j] = x`.

The arrays are stacked once, before the loop, and the list gets views of the stack in their place. So a step
costs what it touches, however long the list is. Their other names cannot be used until the loop has ended.
"""

from __future__ import annotations

import operator
import weakref
from typing import Any, cast

import numpy as np

from fandhe.adapt import escapes
from fandhe.adapt.control.row_order import RowOrder
from fandhe.adapt.control.speculation import aliases, attempts
from fandhe.adapt.control.speculation.aliases import OVERLAP, Origin
from fandhe.adapt.control.speculation.slots import TAKEN, Elements
from fandhe.adapt.shadows import live
from fandhe.adapt.staging import thread
from fandhe.adapt.values import ARRAYS
from fandhe.core.array import Array, View
from fandhe.core.ragged import Ragged
from fandhe.core.spec import Value
from fandhe.core.trace import Tracer
from fandhe.core.tracebacks import SourceLine
from fandhe.numpy.regions import Axis, Place
from fandhe.numpy.subscripts import getitem
from fandhe.primitives import concatenation
from fandhe.primitives.indexing import cut


class Loan:
    """`line` is where the list was first read."""

    def __init__(self, outer: list[Any], line: SourceLine | None) -> None:
        self.outer, self.line, self.arrays = outer, line, list(outer)
        self.before = [aliases.memory_of(x).elements().get() for x in outer]
        self.stack = Array(first := concatenation.stack(self.before, 0))
        self.first, self.views = first, list(self.stack)
        self.order: RowOrder | None = None
        # The row that each view shows, by its id.
        self.places = {id(x): (weakref.ref(x), cast(Any, i)) for i, x in enumerate(self.views)}
        for x in self.arrays:
            (slot := aliases.memory_of(x).elements()).assign(aliases.spoiled(slot.get(), self.cancel))
        self._fill(self.views)
        thread.memory[Loan, id(outer)] = self
        attempts.at_end(self._end)

    def _fill(self, arrays: list[Any]) -> None:
        self.outer[:] = arrays
        escapes.note(self.outer)

    def is_current(self) -> bool:
        return len(self.outer) == len(self.views) and all(map(operator.is_, self.outer, self.views))

    def get(self, index: Any) -> Array:
        row = index if self.order is None else self.order.get(index)
        found: Array = getitem(self.stack, row)
        self.places[id(found)] = weakref.ref(found), row
        return found

    def set(self, index: Any, value: Any, may_move: bool) -> bool:
        """Whether `value` is one of the items, and is now at `index`."""
        reference, row = self.places.get(id(value), (None, None))
        if reference is None or reference() is not value:
            return False
        if self.order is None:
            if row is index or (type(row) is type(index) is int and row == index % len(self.views)):
                return True
            if not may_move:
                return False
            attempts.outside(self.stack, self._start_moving)
        cast(RowOrder, self.order).set(index, row)
        return True

    def _start_moving(self) -> None:
        self.order, self.views = RowOrder(len(self.views)), [TAKEN] * len(self.views)
        self._fill(self.views)

    def cancel(self) -> None:
        """Starts the attempts again without the loan, if any are open."""
        if thread.attempt is not None and self.arrays:
            thread.memory[Loan.cancel, self.line] = True
            attempts.restart(self._end)

    def _end(self) -> None:
        """The list gets its arrays back, with their new elements."""
        value, arrays, self.arrays = self.stack._value, self.arrays, []
        if not arrays:
            return
        thread.memory.pop((Loan, id(self.outer)), None)
        if _has_ended(value) or (self.order is not None and _has_ended(self.order.rows._value)):
            return  # The list was made in an attempt.
        order = None if self.order is None else self.order.known()
        if self.order is not None and order is None:
            # Another name for an array could not follow it to a traced position, so it stays unusable.
            value, arrays = self.order.applied(value), list(map(Array, self.before))
        memory = aliases.memory_of(self.stack)
        for i, x in enumerate(arrays):
            aliases.memory_of(x).elements().set(self.before[i] if value is self.first else cut(value, 0, i))
            for other in memory.links:
                aliases.link(other, aliases.memory_of(x), OVERLAP)
        aliases.unlink(memory)
        Elements(self.stack).set(aliases.spoiled(value))
        if self.order is None:
            own = dict(zip(map(id, self.views), arrays, strict=True))
            self._fill([own.get(id(x), x) for x in self.outer])
        else:
            self._fill(arrays if order is None else [arrays[i] for i in order])


def _has_ended(value: Value) -> bool:
    return isinstance(value, Tracer) and value.trace.closed


def loan_of(x: Any) -> Loan | None:
    loan: Loan | None = thread.memory.get((Loan, id(x)))
    if loan is not None and not loan.is_current():
        loan.cancel()
        return None
    return loan


def is_array(x: Any) -> bool:
    return (type(x) in ARRAYS or type(x) is np.ndarray) and not isinstance(x, Ragged) and x.shape != ()


def _can_lend(x: Any) -> bool:
    """The arrays must be distinct, of one dtype, and no older than the list."""
    if type(x) is not list or len(set(map(id, x))) < len(x) or len(aliases.group_of(x)) > 1:
        return False
    if not all(map(is_array, x)):
        return False
    attempt = thread.attempt
    while attempt is not None and not attempt.made(x):
        attempt = attempt.parent
    origins = [Origin.of(each, None) for each in x]
    return (
        all(each.is_whole and not each.memory.links for each in origins)
        and len({each.memory for each in origins}) == len(x)
        and all(type(each) is not np.ndarray or each.flags.writeable for each in map(live, x))
        and len({(each.shape, each.dtype) for each in map(live, x)}) == 1
        and (attempt is None or all(map(attempt.made_within, x)))
    )


def lend(x: Any, line: SourceLine | None) -> Loan | None:
    if (Loan.cancel, line) in thread.memory or not _can_lend(x):
        return None

    def start() -> None:
        # An attempt that has been undone may have changed the list.
        if _can_lend(x):
            Loan(x, line)
        else:
            thread.memory[Loan.cancel, line] = True

    attempts.outside(x, start)
    return loan_of(x)


def rows_of_one(x: Any) -> tuple[Array, list[int]] | None:
    """For views that differ only in their position along one axis: all such views, and the positions."""
    if not all(isinstance(y, View) for y in map(live, x)):
        return None
    first, *others = places = [Place.of(live(y)) for y in x]
    starts, spanned = first.region.starts, {axis.source for axis in first.region.axes}
    for axis in (axis for axis in range(len(starts)) if axis not in spanned):
        rows = [each.region.starts[axis] for each in places]
        moved = [(*starts[:axis], row, *starts[axis + 1 :]) for row in (0, *rows[1:])]
        regions = [first.region._replace(starts=each) for each in moved]
        pairs = zip(others, regions[1:], strict=True)
        if all(type(row) is int for row in rows) and all(
            y.equals(first._replace(region=r)) for y, r in pairs
        ):
            size = first.region.under[axis]
            whole = regions[0]._replace(axes=(Axis(axis, 1, size, size), *first.region.axes))
            return first._replace(region=whole).view(), rows
    return None
