"""Reads and writes single entries and small blocks in constant time, as finite-element assembly needs."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable

import numpy as np

from fandhe.core.array import Array
from fandhe.core.dtypes import INT64
from fandhe.core.spec import Value
from fandhe.core.trace import Tracer
from fandhe.primitives import concatenation, layout
from fandhe.primitives.indexing import cut
from fandhe.scipy.sparse.patterns import Pattern
from fandhe.scipy.sparse.triplets import Triplets, gathered

# An element of a vector, or a scalar and 0.
Term = tuple[Value, int]
Row = dict[int, tuple[Term, ...]]


class Table:
    """A matrix in which each entry is a sum of references to elements.

    Moving a block, or adding one to it, therefore calls no primitive. `triplets` does all the arithmetic at
    once. A row is taken from `base` when it is first used.
    """

    def __init__(self, base: Triplets) -> None:
        self.base, self.rows = base.canonical(), dict[int, Row]()

    def row(self, i: int) -> Row:
        if i not in self.rows:
            pattern, value = self.base.pattern, self.base.data._value
            positions = range(*pattern.row_starts[i : i + 2]) if len(pattern) else ()
            self.rows[i] = {int(pattern.cols[k]): ((value, k),) for k in positions}
        return self.rows[i]

    def element(self, i: int, j: int) -> Array:
        terms = [Array(cut(value, 0, k) if value.ndim else value) for value, k in self.row(i).get(j, ())]
        return functools.reduce(operator.add, terms) if terms else Array(np.zeros((), self.base.data.dtype))

    def block(self, rows: list[int], cols: list[int]) -> Table:
        part = Table(Triplets.empty((len(rows), len(cols)), self.base.data.dtype))
        for new, row in enumerate(map(self.row, rows)):
            part.rows[new] = {k: row[j] for k, j in enumerate(cols) if j in row}
        return part

    def clear(self, rows: list[int], cols: set[int]) -> None:
        for i in rows:
            self.rows[i] = {j: terms for j, terms in self.row(i).items() if j not in cols}

    def write(self, places: Iterable[tuple[int, int]], value: Value, *, add: bool = False) -> None:
        """Sets or adds the elements of a vector, or one scalar. A constant zero is not stored."""
        is_traced = isinstance(value, Tracer)
        for k, (i, j) in enumerate(places):
            row = self.row(i)
            if is_traced or (value[k] if value.ndim else value) != 0:
                row[j] = (*(row.get(j, ()) if add else ()), (value, k if value.ndim else 0))
            elif not add:
                row.pop(j, None)

    def paste(self, rows: list[int], cols: list[int], part: Table) -> None:
        sources = [dict(part.row(k)) for k in range(len(rows))]
        for i, source in zip(rows, sources, strict=True):
            row = self.row(i)
            for k, j in enumerate(cols):
                if k in source:
                    row[j] = source[k]
                else:
                    row.pop(j, None)

    def replace_values(self, change: Callable[[Value], Value]) -> None:
        self.base = self.base.holding(Array(change(self.base.data._value)))
        for row in self.rows.values():
            row |= {j: tuple((change(value), k) for value, k in terms) for j, terms in row.items()}

    def triplets(self) -> Triplets:
        listed = [(i, j, *term) for i, row in self.rows.items() for j, terms in row.items() for term in terms]
        untouched = self.base.where(~np.isin(self.base.pattern.rows, list(self.rows)))
        if not listed:
            return untouched
        rows, cols, values, positions = zip(*listed, strict=True)
        whole, starts = _laid_end_to_end({id(value): value for value in values}.values())
        data = gathered(Array(whole), np.array([starts[id(value)] for value in values], INT64) + positions)
        pattern = Pattern(self.base.shape, np.array(rows, INT64), np.array(cols, INT64))
        return Triplets.joined(self.base.shape, [untouched, Triplets(pattern, data)])


def _laid_end_to_end(values: Iterable[Value]) -> tuple[Value, dict[int, int]]:
    """One vector, and where each value starts in it, by its id. The constants become a single operand."""
    constants, traced = list[Value](), list[Value]()
    for value in values:
        (traced if isinstance(value, Tracer) else constants).append(value)
    starts = np.cumsum([0, *(value.size for value in (*constants, *traced))]).tolist()
    parts = [np.concatenate(constants, axis=None)] if constants else []
    whole = concatenation.concat([*parts, *(layout.reshape(x, (x.size,)) for x in traced)], 0)
    return whole, dict(zip(map(id, (*constants, *traced)), starts, strict=False))
