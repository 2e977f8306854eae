"""A sparse matrix as a vector of entries and their places, and the arithmetic that all formats share.

All of it is gathers and scatters of the entries, so it costs what they do under every transform.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import BOOL, INT64
from fandhe.core.spec import Shape, Value
from fandhe.core.trace import Tracer
from fandhe.primitives import concatenation, layout
from fandhe.primitives.elementwise import convert
from fandhe.primitives.indexing import gather_p, scatter_p
from fandhe.scipy.sparse.patterns import Indices, Pattern


def gathered(x: Array, *indices: Value) -> Array:
    """`x[indices]`, for vectors of indices that are in range."""
    if not indices[0].size:
        return xp.zeros((0, *x.shape[len(indices) :]), x.dtype)
    return Array(gather_p(x._value, *indices))


def summed(shape: Shape, terms: Array, *indices: Value) -> Array:
    """An array of zeros, with each of `terms` added at its place."""
    if not terms.size:
        return xp.zeros(shape, terms.dtype)
    value = convert(terms._value, INT64) if terms.dtype == BOOL else terms._value
    total = scatter_p(layout.full(shape, 0, value.dtype), value, *indices, add=True, unique=False)
    return Array(convert(total, terms.dtype))


class Triplets(NamedTuple):
    """Entries in the same place add up. `data` is never written to."""

    pattern: Pattern
    data: Array

    @staticmethod
    def empty(shape: tuple[int, int], dtype: ArrayLike) -> Triplets:
        return Triplets(Pattern(shape, np.zeros(0, INT64), np.zeros(0, INT64)), xp.zeros(0, dtype))

    @staticmethod
    def from_dense(x: Array) -> Triplets:
        """Every element of a traced matrix is an entry, since a zero may have a derivative."""
        (m, n), value = x.shape, x._value
        if isinstance(value, Tracer):
            rows, cols = np.repeat(np.arange(m), n), np.tile(np.arange(n), m)
            return Triplets(Pattern((m, n), rows, cols), Array(layout.reshape(value, (x.size,))))
        rows, cols = map(np.ascontiguousarray, np.nonzero(value))
        return Triplets(Pattern((m, n), rows, cols), Array(value[rows, cols]))

    @staticmethod
    def joined(shape: tuple[int, int], parts: Sequence[Triplets]) -> Triplets:
        """All the entries of `parts`, which is their sum."""
        rows = concatenation.concat([part.pattern.rows for part in parts], 0)
        cols = concatenation.concat([part.pattern.cols for part in parts], 0)
        return Triplets(Pattern(shape, rows, cols), xp.concat([part.data for part in parts]))

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.shape

    @property
    def T(self) -> Triplets:
        return Triplets(self.pattern.transposed, self.data)

    def holding(self, data: Array) -> Triplets:
        return Triplets(self.pattern, data)

    def at(self, shape: tuple[int, int], rows: Value, cols: Value) -> Triplets:
        return Triplets(Pattern(shape, rows, cols), self.data)

    def taken(self, positions: Indices) -> Triplets:
        return Triplets(self.pattern.taken(positions), gathered(self.data, positions))

    def where(self, mask: Indices) -> Triplets:
        return self if mask.all() else self.taken(np.flatnonzero(mask))

    def without_zeros(self) -> Triplets:
        """Traced entries all stay."""
        value = self.data._value
        return self if isinstance(value, Tracer) or not self.pattern.is_static else self.where(value != 0)

    def canonical(self) -> Triplets:
        """Sorted by rows, with the duplicates summed."""
        if self.pattern.is_canonical:
            return self
        pattern, positions = self.pattern.merged
        return Triplets(pattern, summed((len(pattern),), self.data, positions))

    def dense(self) -> Array:
        return summed(self.shape, self.data, self.pattern.rows, self.pattern.cols)

    def times(self, x: Array) -> Array:
        """The product with a dense vector or matrix."""
        terms = xp.reshape(self.data, (-1, *(1,) * (x.ndim - 1))) * gathered(x, self.pattern.cols)
        return summed((self.shape[0], *x.shape[1:]), terms, self.pattern.rows)

    def plus(self, other: Triplets) -> Triplets:
        if self.pattern == other.pattern:
            return self.holding(self.data + other.data)
        return Triplets.joined(self.shape, [self, other])

    def matmul(self, other: Triplets) -> Triplets:
        """One entry for each product of two."""
        left, right = self.canonical(), other.canonical()
        ours, theirs = right.pattern.in_rows(left.pattern.cols)
        pattern = Pattern(
            (self.shape[0], other.shape[1]), left.pattern.rows[ours], right.pattern.cols[theirs]
        )
        return Triplets(pattern, gathered(left.data, ours) * gathered(right.data, theirs))

    def multiply(self, other: Triplets) -> Triplets:
        """The elementwise product."""
        left, right = self.canonical(), other.canonical()
        ours, theirs = right.pattern.find(left.pattern.keys)
        return Triplets(left.pattern.taken(ours), gathered(left.data, ours) * gathered(right.data, theirs))

    def aligned(self, other: Triplets) -> tuple[Pattern, Array, Array]:
        """The places of both, and the entries of each there."""
        pattern, positions = Triplets.joined(self.shape, [self, other]).pattern.merged
        parts = zip((self.data, other.data), np.split(positions, [len(self.pattern)]), strict=True)
        left, right = (summed((len(pattern),), data, places) for data, places in parts)
        return pattern, left, right

    def kron(self, other: Triplets) -> Triplets:
        (m, n), ours, theirs = other.shape, self.pattern, other.pattern
        rows, cols = (
            xp.ravel(Array(outer)[:, None] * size + Array(inner))._value
            for outer, size, inner in ((ours.rows, m, theirs.rows), (ours.cols, n, theirs.cols))
        )
        pattern = Pattern((self.shape[0] * m, self.shape[1] * n), rows, cols)
        return Triplets(pattern, xp.ravel(self.data[:, None] * other.data))

    def broadcast(self, shape: tuple[int, int]) -> Triplets:
        """With a single row or column repeated to fill `shape`."""
        if shape == self.shape:
            return self
        copies = tuple(1 if old == new else new for old, new in zip(self.shape, shape, strict=True))
        return self.kron(Triplets.from_dense(xp.ones(copies, self.data.dtype)))

    def sample(self, x: Array) -> Array:
        """The elements at our places of a matrix that broadcasts to our shape."""
        indices = [
            index
            for index, size in zip((self.pattern.rows, self.pattern.cols), x.shape, strict=True)
            if size != 1
        ]
        whole = xp.reshape(x, tuple(size for size in x.shape if size != 1))
        return gathered(whole, *indices) if indices else whole

    def diagonal(self, k: int) -> Array:
        (m, n), rows, cols = self.shape, self.pattern.rows, self.pattern.cols
        length = max(min(m + min(k, 0), n - max(k, 0)), 0)
        if self.pattern.is_static:
            part = self.where(cols - rows == k)
            return summed((length,), part.data, part.pattern.rows if k >= 0 else part.pattern.cols)
        places = xp.where(Array(cols) - Array(rows) == k, Array(rows if k >= 0 else cols), length)
        return summed((length + 1,), self.data, places._value)[:length]

    def of_rows(self, rows: Indices) -> Triplets:
        """Those rows, in that order."""
        whole = self.canonical()
        new_rows, positions = whole.pattern.in_rows(rows)
        pattern = Pattern((len(rows), self.shape[1]), new_rows, whole.pattern.cols[positions])
        return Triplets(pattern, gathered(whole.data, positions))

    def at_points(self, rows: Indices, cols: Indices) -> Triplets:
        """The matrix of the elements at a matrix of places."""
        whole = self.canonical()
        found, positions = whole.pattern.find(np.ravel(rows * self.shape[1] + cols))
        return Triplets(
            Pattern(rows.shape, *np.divmod(found, rows.shape[1])), gathered(whole.data, positions)
        )

    def overwritten(self, new: Triplets) -> Triplets:
        """With the entries of `new` in place of ours. Of several for one place, the last wins."""
        keys, last = np.unique(new.pattern.keys[::-1], return_index=True)
        kept = self.where(~np.isin(self.pattern.keys, keys))
        return Triplets.joined(self.shape, [kept, new.taken(len(new.pattern) - 1 - last).without_zeros()])
