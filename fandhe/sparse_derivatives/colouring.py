"""Chooses the products that give all the entries of a sparse matrix, and where each entry lies in them.

Columns of one colour share a forward product, and rows of one colour share a reverse one.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fandhe.backends.cpu import graphs
from fandhe.backends.cpu.graphs import NDArray
from fandhe.scipy.sparse.patterns import entry_rows

# The cost of a reverse product, and of being able to take one at all, in forward products.
_REVERSE, _REVERSE_SETUP = 1.25, 1


class Colouring(NamedTuple):
    """A column or row that no product needs has the colour -1."""

    columns: NDArray
    rows: NDArray
    # The place of each entry in the forward products, one after another, followed by the reverse ones.
    places: NDArray

    @property
    def counts(self) -> tuple[int, int]:
        return _count(self.columns), _count(self.rows)


def _count(colours: NDArray) -> int:
    return int(colours.max(initial=-1)) + 1


def _cost(forward: int, reverse: int) -> float:
    return forward + (reverse and _REVERSE_SETUP + _REVERSE * reverse)


def _only(pattern: Any, kept: NDArray, data: NDArray | None = None) -> Any:
    """The matrix of the entries that are flagged."""
    starts = np.concatenate([[0], np.cumsum(kept)])[pattern.indptr]
    return csr_array(
        ((pattern.data if data is None else data)[kept], pattern.indices[kept], starts), pattern.shape
    )


def _greedy(degrees: NDArray, vertices: NDArray, colour: Any, enough: int) -> NDArray:
    """The better of the natural order, which suits grids, and the order of falling degree."""
    best: NDArray = colour(vertices)
    if _count(best) > enough:
        best = min(best, colour(vertices[np.argsort(-degrees[vertices], kind="stable")]), key=_count)
    return best


def _by_columns(pattern: Any) -> NDArray:
    rows, columns = pattern.tocsr(), pattern.tocsc()
    degrees, least = np.diff(columns.indptr), np.diff(rows.indptr).max(initial=0)
    return _greedy(
        degrees, np.flatnonzero(degrees), lambda order: graphs.colour_columns(rows, columns, order), least
    )


def _thresholds(degrees: NDArray) -> Iterator[int]:
    """Degrees that split off the densest vertices: the largest, and the largest below each power of 4."""
    top = int(degrees.max(initial=0))
    bounds = (4**k for k in range(top.bit_length() // 2 + 2))
    yield from {int(degrees[degrees < bound].max(initial=0)) for bound in bounds}


def _splits(pattern: Any, rows: NDArray) -> Iterator[tuple[float, NDArray]]:
    """Ways to give the dense rows to reverse mode, or the dense columns to forward mode.

    Each is a lower bound on its cost, and a flag for the entries that forward mode gives.
    """
    columns, (height, width) = pattern.indices, pattern.shape
    in_row, in_column = np.diff(pattern.indptr), np.bincount(columns, minlength=width)
    ways = [(in_row <= limit)[rows] for limit in _thresholds(in_row)]
    ways += [(in_column > limit)[columns] for limit in _thresholds(in_column) if 0 < limit < in_column.max()]
    for forward in ways:
        counts = np.bincount(rows[forward], minlength=height), np.bincount(columns[~forward], minlength=width)
        yield _cost(*(each.max(initial=0) for each in counts)), forward


def colour_jacobian(pattern: Any, max_products: float = np.inf) -> Colouring | None:
    """The cheapest colouring by columns, by rows or by both. None if it would take too many products."""
    rows, columns, (height, width) = entry_rows(pattern.indptr), pattern.indices, pattern.shape
    best, least = None, _cost(0, 1) * max_products
    for bound, forward in sorted(_splits(pattern, rows), key=lambda way: way[0]):
        if bound >= least:
            break
        # Each mode seeds or reads only lines that have none of the other's entries, so they do not conflict.
        of_columns, of_rows = _by_columns(_only(pattern, forward)), _by_columns(_only(pattern, ~forward).T)
        if (cost := _cost(_count(of_columns), _count(of_rows))) < least:
            best, least = (of_columns, of_rows, forward), cost
    if best is None:
        return None
    of_columns, of_rows, forward = best
    in_reverse = _count(of_columns) * height + of_rows.astype(np.int64)[rows] * width + columns
    return Colouring(
        of_columns,
        of_rows,
        np.where(forward, of_columns.astype(np.int64)[columns] * height + rows, in_reverse),
    )


def colour_hessian(pattern: Any, max_products: float = np.inf) -> Colouring | None:
    """A star colouring of a symmetric pattern. A dense row is left out, and gets a colour of its own."""
    size, rows, columns = pattern.shape[0], entry_rows(pattern.indptr), pattern.indices
    degrees = np.diff(pattern.indptr)

    def estimate(limit: int) -> float:
        is_light = degrees <= limit
        rest = np.bincount(rows[is_light[rows] & is_light[columns]]).max(initial=0)
        return float(np.count_nonzero(~is_light) + 0.6 * rest)

    is_hub = degrees > (limit := min(_thresholds(degrees), key=estimate))
    if estimate(limit) > max_products:
        return None
    graph = _only(pattern, ~is_hub[rows] & ~is_hub[columns] & (rows != columns))
    graph.data = np.arange(graph.nnz, dtype=np.int32)
    mirrors, light = graph.T.tocsr().data, np.flatnonzero(~is_hub & (degrees > 0))
    colours = _greedy(degrees, light, lambda order: graphs.colour_stars(graph, mirrors, order), 2)
    colours[is_hub] = _count(colours) + np.arange(np.count_nonzero(is_hub))
    if _count(colours) > max_products:
        return None
    # An entry is read where it is alone in its colour. Its transpose is read there too, for exact symmetry.
    starts = colours.astype(np.int64) * size
    high, low = np.maximum(rows, columns), np.minimum(rows, columns)
    sharers = np.bincount(starts[columns] + rows, minlength=_count(colours) * size)
    below = starts[low] + high
    return Colouring(colours, np.full(size, -1), np.where(sharers[below] == 1, below, starts[high] + low))
