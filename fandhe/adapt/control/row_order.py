"""The order of a stacked list's rows, so that `a[i], a[j] = a[j], a[i]` moves two integers."""

from __future__ import annotations

from typing import Any

import numpy as np

from fandhe.adapt.control.speculation.slots import Elements
from fandhe.core.array import Array
from fandhe.core.errors import AliasingError
from fandhe.core.spec import Value
from fandhe.core.trace import Tracer
from fandhe.numpy.subscripts import getitem, updated
from fandhe.primitives.checks import require
from fandhe.primitives.indexing import gather_p, scatter_p


class RowOrder:
    """For each position in the list, the row of the stack that is there."""

    def __init__(self, count: int) -> None:
        self.rows = Array(np.arange(count))

    def get(self, index: Any) -> Array:
        row: Array = getitem(self.rows, index)
        return row

    def set(self, index: Any, row: Any) -> None:
        Elements(self.rows).assign(updated(self.rows, index, row)._value)

    def known(self) -> list[int] | None:
        return None if isinstance(self.rows._value, Tracer) else self.rows._value.tolist()

    def applied(self, stack: Value) -> Value:
        """The rows in this order. Each is then an object of its own, so none may be there twice."""
        rows = self.rows._value
        seen = scatter_p(np.zeros(rows.shape, bool), np.ones(rows.shape, bool), rows, add=False, unique=False)
        advice = "a traced index has left one row at two places in a list. Assign a copy of the row."
        require("assignment", seen, advice, AliasingError)
        return gather_p(stack, rows)
