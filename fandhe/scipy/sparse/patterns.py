"""Where the entries of a sparse matrix are. This is NumPy's work, done while a function is traced."""

from __future__ import annotations

from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from fandhe.core.array import ArrayLike
from fandhe.core.dtypes import INT64
from fandhe.core.errors import ArgumentError, DTypeError, TracerConversionError
from fandhe.core.spec import Value, describe
from fandhe.core.trace import Tracer
from fandhe.numpy.compaction import known_elements
from fandhe.numpy.operands import value_of
from fandhe.primitives.elementwise import convert
from fandhe.primitives.indexing import check_range_p

# A NumPy array of int64.
Indices: TypeAlias = Any


def as_indices(operation: str, given: ArrayLike) -> Value:
    """A vector of int64: a copy in NumPy, if its elements are known. As in SciPy, floats are truncated."""
    value = value_of(operation, given)
    if value.ndim != 1 or value.dtype.kind == "c":
        raise DTypeError(f"{operation}: indices must be a vector of integers, not {describe(value)}.")
    known = known_elements(value)
    return convert(value, INT64) if known is None else np.array(known, INT64)


def entry_rows(starts: Indices) -> Indices:
    """The row of each entry, from `indptr`."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def runs(starts: Indices, counts: Indices) -> Indices:
    """The concatenation of `arange(start, start + count)` for each pair."""
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


class Pattern:
    """The row and the column of each stored entry, which are in range. A place may occur more than once."""

    def __init__(self, shape: tuple[int, int], rows: Value, cols: Value) -> None:
        self.shape, self.rows, self.cols = shape, rows, cols
        self.is_static = not isinstance(rows, Tracer) and not isinstance(cols, Tracer)

    @staticmethod
    def checked(operation: str, shape: tuple[int, int], rows: Value, cols: Value) -> Pattern:
        if shape[0] * shape[1] >= 2**63:
            raise ArgumentError(f"{operation}: shape {shape} has more than 2**63 places.")
        for name, index, size in ("row", rows, shape[0]), ("column", cols, shape[1]):
            message = f"{operation}: {name} index {{}} is out of bounds for shape {shape}."
            check_range_p(index, low=0, high=size, error=ArgumentError, message=message)
        return Pattern(shape, rows, cols)

    def __len__(self) -> int:
        return int(self.rows.shape[0])

    def __hash__(self) -> int:
        return hash((self.shape, len(self)))

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, Pattern) or not (self.is_static and other.is_static):
            return self is other
        is_alike = self.shape == other.shape and np.array_equal(self.cols, other.cols)
        return is_alike and np.array_equal(self.rows, other.rows)

    def __repr__(self) -> str:
        return f"Pattern({len(self)} entries in {self.shape})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Pattern, (self.shape, self.rows, self.cols)

    def known(self) -> tuple[Indices, Indices]:
        """The rows and the columns, for work that needs them now."""
        if not self.is_static:
            raise TracerConversionError(
                "sparse: this operation must know where the entries are, and their indices are traced. Close "
                "over the index arrays, or pass the whole fandhe.scipy.sparse matrix as an argument."
            )
        return self.rows, self.cols

    @cached_property
    def keys(self) -> Indices:
        """The place of each entry in the flattened matrix."""
        rows, cols = self.known()
        return rows * self.shape[1] + cols

    @cached_property
    def transposed(self) -> Pattern:
        return Pattern(self.shape[::-1], self.cols, self.rows)

    @cached_property
    def is_canonical(self) -> bool:
        """Whether the entries are in the order of the rows and then the columns, with no place twice."""
        return bool((self.keys[1:] > self.keys[:-1]).all())

    @cached_property
    def merged(self) -> tuple[Pattern, Indices]:
        """The canonical pattern with the same places, and the position there of each entry."""
        order = np.argsort(self.keys, kind="stable")
        is_new = np.diff(self.keys[order], prepend=-1) != 0
        positions = np.empty_like(order)
        positions[order] = np.cumsum(is_new) - 1
        return self.taken(order[is_new]), positions

    @cached_property
    def row_starts(self) -> Indices:
        """CSR's `indptr`, if the entries are in the order of the rows."""
        return np.concatenate([[0], np.cumsum(np.bincount(self.known()[0], minlength=self.shape[0]))])

    def taken(self, positions: Indices) -> Pattern:
        return Pattern(self.shape, *(index[positions] for index in self.known()))

    def in_rows(self, rows: Indices) -> tuple[Indices, Indices]:
        """For each entry of those rows of a canonical pattern: the position of its row there, and its own."""
        starts = self.row_starts[rows]
        counts = self.row_starts[rows + 1] - starts
        return np.repeat(np.arange(len(rows)), counts), runs(starts, counts)

    def find(self, keys: Indices) -> tuple[Indices, Indices]:
        """The positions of those `keys` that a canonical pattern has, and those of its entries for them."""
        positions: Indices = np.searchsorted(self.keys, keys)
        (inside,) = np.nonzero(positions < len(self))
        found = inside[self.keys[positions[inside]] == keys[inside]]
        return found, positions[found]
