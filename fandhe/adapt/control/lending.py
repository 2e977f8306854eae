"""A list of arrays that a loop writes to through a traced index, as in `rows[i][j] = x`.

The arrays are stacked once, before the loop, and the list gets views of the stack in their place. So a step
costs what it touches, however long the list is. Their other names cannot be used until the loop has ended.
"""

from __future__ import annotations

import operator
import sys
import weakref
from typing import Any

import numpy as np

from fandhe.adapt import escapes
from fandhe.adapt.control.speculation import aliases, attempts
from fandhe.adapt.control.speculation.aliases import OVERLAP, Origin
from fandhe.adapt.control.speculation.slots import Elements
from fandhe.adapt.shadows import live
from fandhe.adapt.staging import thread
from fandhe.adapt.values import ARRAYS
from fandhe.core.array import Array
from fandhe.core.trace import Tracer
from fandhe.core.tracebacks import SourceLine
from fandhe.numpy.subscripts import getitem
from fandhe.primitives import concatenation
from fandhe.primitives.indexing import cut


def _counts(arrays: list[Any]) -> list[int]:
    return [sys.getrefcount(x) for x in arrays]


_SOLE = _counts([[]])[0]


class Loan:
    """`line` is where the list was first read."""

    def __init__(self, outer: list[Any], line: SourceLine | None) -> None:
        self.outer, self.line, self.arrays = outer, line, list(outer)
        self.before = [aliases.memory_of(x).elements().get() for x in outer]
        self.stack = Array(first := concatenation.stack(self.before, 0))
        self.first, self.views = first, list(self.stack)
        # The index that each view was read at, by its id.
        self.places: dict[int, tuple[weakref.ref[Array], Any]] = {}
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
        found: Array = getitem(self.stack, index)
        self.places[id(found)] = weakref.ref(found), index._value
        return found

    def has(self, value: Any, index: Any) -> bool:
        """Whether `value` is the item at `index` already."""
        reference, place = self.places.get(id(value), (None, None))
        return reference is not None and reference() is value and place is index._value

    def cancel(self) -> None:
        """Starts the attempts again without the loan, if that is still possible."""
        if thread.attempt is not None and self.arrays:
            thread.memory[Loan.cancel, self.line] = True
            attempts.restart(self._end)

    def _end(self) -> None:
        """The arrays take back their elements, unless only the list has them, and the views can stay in it.

        One of NumPy's always does, since its list may outlive the transform.
        """
        value, arrays, self.arrays = self.stack._value, self.arrays, []
        if not arrays or (isinstance(value, Tracer) and value.trace.closed):
            return
        if value is not self.first and np.ndarray not in map(type, arrays) and max(_counts(arrays)) <= _SOLE:
            return
        memory = aliases.memory_of(self.stack)
        for i, x in enumerate(arrays):
            aliases.memory_of(x).elements().set(self.before[i] if value is self.first else cut(value, 0, i))
            for other in memory.links:
                aliases.link(other, aliases.memory_of(x), OVERLAP)
        aliases.unlink(memory)
        Elements(self.stack).set(aliases.spoiled(value))
        own = dict(zip(map(id, self.views), arrays, strict=True))
        self._fill([own.get(id(x), x) for x in self.outer])
        thread.memory.pop((Loan, id(self.outer)), None)


def loan_of(x: Any) -> Loan | None:
    loan: Loan | None = thread.memory.get((Loan, id(x)))
    if loan is not None and not loan.is_current():
        loan.cancel()
        return None
    return loan


def _can_lend(x: Any) -> bool:
    """The arrays must be distinct, of one dtype, and no older than the list."""
    if type(x) is not list or len(set(map(id, x))) < len(x) or len(aliases.group_of(x)) > 1:
        return False
    if not all(type(each) in ARRAYS or type(each) is np.ndarray for each in x):
        return False
    attempt = thread.attempt
    while attempt is not None and not attempt.made(x):
        attempt = attempt.parent
    origins = [Origin.of(each, None) for each in x]
    return (
        all(each.is_whole and not each.memory.links for each in origins)
        and len({each.memory for each in origins}) == len(x)
        and all(type(each) is not np.ndarray or each.flags.writeable for each in x)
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
