"""Reads and writes elements, rows, columns and blocks of sparse arrays. Indices must not be traced."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import INT64
from fandhe.core.errors import ArgumentError, ShapeError, UnsupportedError
from fandhe.core.trace import Tracer, concrete
from fandhe.primitives import layout
from fandhe.scipy.sparse.arithmetic import Arithmetic
from fandhe.scipy.sparse.assembly import Table
from fandhe.scipy.sparse.patterns import Indices, Pattern
from fandhe.scipy.sparse.storage import as_sparse, dense, issparse, made
from fandhe.scipy.sparse.triplets import Triplets

# Up to this many elements or rows are handled one by one in a `Table`, and more all at once in NumPy.
_FEW = 2048


class Selection(NamedTuple):
    """All the pairs of `rows` and `cols` if it `is_block`, or else the places that the two arrays name."""

    rows: Indices
    cols: Indices
    is_block: bool
    # The shape of the result, for an array class.
    shape: tuple[int, ...]


def _positions(index: Any, size: int) -> Indices:
    if isinstance(index, slice):
        return np.arange(*index.indices(size))
    if type(index) is not int and not isinstance(index, np.ndarray):
        index = concrete(
            dense("indexing", index)._value, "An index of a sparse array", piecewise_constant=True
        )
    found = np.asarray(index)
    if found.dtype == bool and found.shape == (size,):
        return np.flatnonzero(found)
    if (found.dtype.kind not in "iu" and found.size) or found.ndim > 2:
        raise IndexError(f"A sparse array cannot be indexed by {found.dtype}{list(found.shape)}.")
    found = found.astype(INT64)
    for extreme in (found.min(), found.max()) if found.size else ():
        if not -size <= extreme < size:
            raise IndexError(f"index ({extreme}) out of range for an axis of size {size}")
    return found % size if size else found


class Subscripts(Arithmetic):
    def _select(self, key: Any) -> Selection:
        if issparse(key) or (getattr(key, "shape", None) == self.shape and key.dtype == bool):
            key = as_sparse("indexing", key).nonzero()
        parts = list(key) if type(key) is tuple else [key]
        at = next((k for k, part in enumerate(parts) if part is ...), len(parts))
        parts[at : at + 1] = [slice(None)] * (self.ndim - len(parts) + (at < len(parts)))
        if len(parts) != self.ndim or any(part is None for part in parts):
            raise IndexError(
                f"A sparse array of shape {self.shape} takes {self.ndim} indices, and no new axis."
            )
        i, j = [0, *parts][-2:]
        rows, cols = map(_positions, (i, j), self._pattern.shape)
        is_outer = rows.shape[1:] == (1,) and cols.shape[:-1] in ((), (1,)) and cols.ndim > 0
        if is_outer or (
            max(rows.ndim, cols.ndim) < 2 and (slice in map(type, (i, j)) or not rows.ndim * cols.ndim)
        ):
            return Selection(rows.ravel(), cols.ravel(), True, tuple(x.size for x in (rows, cols) if x.ndim))
        if slice in map(type, (i, j)):
            raise IndexError("These indices would give a sparse array more than two axes.")
        try:
            rows, cols = np.broadcast_arrays(rows, cols)
        except ValueError:
            raise IndexError(f"Indices of shapes {rows.shape} and {cols.shape} do not broadcast.") from None
        return Selection(rows, cols, False, rows.shape)

    def _element(self, key: Any) -> tuple[int, int] | None:
        """The quick path for two integers in range."""
        if type(key) is tuple and len(key) == 2 and not self._is_vector:
            (i, j), (m, n) = key, self._pattern.shape
            if (
                isinstance(i, (int, np.integer))
                and isinstance(j, (int, np.integer))
                and -m <= i < m
                and -n <= j < n
            ):
                return int(i) % m, int(j) % n
        return None

    def _opened(self) -> Table:
        if self._table is None:
            self._table = Table(self._triplets)
        return self._table

    def __getitem__(self, key: Any) -> Any:
        if (place := self._element(key)) is not None:
            if self._table is None and self.format == "csc":
                return Table(self._triplets.T).element(*place[::-1])
            return (self._table or Table(self._triplets)).element(*place)
        rows, cols, is_block, shape = self._select(key)
        format = "csr" if self.format == "dia" else self.format
        if not is_block or not shape:
            part = self._triplets.at_points(np.atleast_2d(rows), np.atleast_2d(cols))
            if len(shape) == 2 or (shape and format in ("lil", "dok")):
                return made(
                    format if self._is_matrix or len(shape) == 2 else "coo",
                    self._is_matrix,
                    part,
                    len(shape) == 1,
                )
            return (
                self._dense_result(part.dense())
                if self._is_matrix and shape
                else xp.reshape(part.dense(), shape)
            )
        if self._table is not None and rows.size * cols.size <= _FEW and (self._is_matrix or len(shape) == 2):
            table = self._table.block(rows.tolist(), cols.tolist())
            block = made(format, self._is_matrix, table.base)
            block._table = table
            return block
        part = self._triplets
        if not np.array_equal(rows, np.arange(part.shape[0])):
            part = part.of_rows(rows)
        if not np.array_equal(cols, np.arange(part.shape[1])):
            part = part.T.of_rows(cols).T
        if self._is_matrix or len(shape) == 2:
            return made(format, self._is_matrix, part)
        return made("coo", False, part if part.shape[0] == 1 else part.T, True)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(self.shape[0]))

    def _fitted(self, value: ArrayLike, shape: tuple[int, ...]) -> Array:
        """The elements for a part of that shape, flattened. Axes of size 1 need not match."""
        x = xp.astype(
            as_sparse("assignment", value).toarray() if issparse(value) else dense("assignment", value),
            self.dtype,
            copy=False,
        )
        if [size for size in x.shape if size != 1] != [size for size in shape if size != 1]:
            if layout.broadcast_shapes("assignment", x.shape, (1, *shape)[-2:]) != (1, *shape)[-2:]:
                raise ShapeError(f"assignment: shape {x.shape} does not broadcast to {shape}.")
            x = xp.broadcast_to(x, (1, *shape)[-2:])
        return Array(layout.reshape(x._value, (x.size,)))

    def _write(self, rows: Indices, cols: Indices, data: Array) -> None:
        if rows.size <= _FEW:
            self._opened().write(zip(rows.tolist(), cols.tolist(), strict=True), data._value)
        else:
            self._store(self._triplets.overwritten(Triplets(Pattern(self._pattern.shape, rows, cols), data)))

    def _clear(self, rows: Indices, cols: Indices) -> None:
        if rows.size <= _FEW and cols.size <= _FEW:
            self._opened().clear(rows.tolist(), set(cols.tolist()))
        elif rows.size <= _FEW and np.array_equal(cols, np.arange(self._pattern.shape[1])):
            self._opened().rows |= {i: {} for i in rows.tolist()}
        else:
            whole = self._triplets
            self._store(
                whole.where(~(np.isin(whole.pattern.known()[0], rows) & np.isin(whole.pattern.cols, cols)))
            )

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        self._before_write()
        if (place := self._element(key)) is not None and type(value) is Array and value.shape == ():
            self._opened().write([place], xp.astype(value, self.dtype, copy=False)._value)
            return
        rows, cols, is_block, shape = self._select(key)
        if not is_block:
            return self._write(rows.ravel(), cols.ravel(), self._fitted(value, shape))
        size = (rows.size, cols.size)
        if issparse(value) and (block := as_sparse("assignment", value))._pattern.shape == size:
            block = block if block.dtype == self.dtype else block.astype(self.dtype)
            if rows.size * cols.size <= _FEW:
                return self._opened().paste(
                    rows.tolist(), cols.tolist(), block._table or Table(block._triplets)
                )
            pattern, data = block._triplets.canonical()
            self._clear(rows, cols)
            return self._write(rows[pattern.rows], cols[pattern.cols], data)
        if (
            not issparse(value)
            and not isinstance(x := dense("assignment", value)._value, Tracer)
            and x.size == 1
            and not x.any()
        ):
            return self._clear(rows, cols)
        return self._write(np.repeat(rows, cols.size), np.tile(cols, rows.size), self._fitted(value, size))

    def _add_in_place(self, other: Any, sign: int) -> Any:
        """Only the LIL format adds in place. A dense block joins the sums of its entries as it is."""
        if self.format != "lil":
            return NotImplemented
        self._before_write()
        if issparse(other) or not (x := dense("add", other)).shape:
            total = self._sum_with("add", other, sign)._triplets
            self._store(total.holding(xp.astype(total.data, self.dtype)))
            return self
        whole = self._fitted(xp.broadcast_to(x if sign > 0 else -x, self.shape), self.shape)
        self._opened().write(
            itertools.product(range(self.shape[0]), range(self.shape[1])), whole._value, add=True
        )
        return self

    def __iadd__(self, other: Any) -> Any:
        return self._add_in_place(other, 1)

    def __isub__(self, other: Any) -> Any:
        return self._add_in_place(other, -1)

    def setdiag(self, values: ArrayLike, k: int = 0) -> None:
        """Sets the diagonal `k` above the main one. A short vector sets only the start of it."""
        (m, n), k, x = self._pattern.shape, operator.index(k), dense("setdiag", values)
        if (k > 0 and k >= n) or (k < 0 and -k >= m) or x.ndim > 1:
            raise ArgumentError(
                f"setdiag: shape {self.shape} has no diagonal {k} for values of shape {x.shape}."
            )
        self._before_write()
        steps = np.arange(min(m + min(k, 0), n - max(k, 0), *x.shape))
        data = self._fitted(x[: len(steps)] if x.ndim else x, steps.shape)
        new = Triplets(Pattern((m, n), steps - min(k, 0), steps + max(k, 0)), data)
        self._store(self._triplets.overwritten(new))

    def resize(self, *shape: Any) -> None:
        if self._is_vector:
            raise UnsupportedError("resize: a sparse vector cannot be resized.")
        self._before_write()
        m, n = map(operator.index, shape[0] if len(shape) == 1 else shape)
        rows, cols = (whole := self._triplets).pattern.known()
        kept = whole.where((rows < m) & (cols < n))
        self._store(kept.at((m, n), *kept.pattern.known()))
