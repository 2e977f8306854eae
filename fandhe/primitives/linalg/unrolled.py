"""LAPACK's algorithms written out element by element, for the compiler to use on small real matrices.

They fuse with their neighbours and vectorise along the batch, where LAPACK would cost a call into Python.
As in NumPy, float32 is computed in float64.
"""

from __future__ import annotations

import functools
import itertools
import operator

import numpy as np

from fandhe.core import dtypes
from fandhe.core.spec import Value
from fandhe.primitives import concatenation, layout
from fandhe.primitives.arithmetic import absolute, sqrt
from fandhe.primitives.elementwise import chain, constant, convert, where
from fandhe.primitives.indexing import check_range_p, cut
from fandhe.primitives.linalg.matrices import LinAlgError, as_column

# The code grows with the cube of the size.
_LARGEST = 4

Table = list[list[Value]]


def is_small(a: Value, largest: int = _LARGEST) -> bool:
    return bool(a.dtype.kind == "f" and a.size and a.shape[-1] <= largest)


def _rows(x: Value) -> list[Value]:
    wide = convert(x, dtypes.FLOAT64)
    return [cut(wide, x.ndim - 2, i) for i in range(x.shape[-2])]


def _elements(a: Value) -> Table:
    return [[cut(row, row.ndim - 1, j) for j in range(a.shape[-1])] for row in _rows(a)]


def _assemble(table: Table, like: Value) -> Value:
    axis = table[0][0].ndim
    return convert(concatenation.stack([concatenation.stack(row, axis) for row in table], axis), like.dtype)


def _any(flags: list[Value]) -> Value:
    return functools.reduce(operator.or_, flags)


def raise_if(failed: Value, message: str) -> None:
    """Raises `LinAlgError` when the code runs, if any matrix has `failed`."""
    check_range_p(convert(failed, dtypes.INT64), low=0, high=1, error=LinAlgError, message=message)


def _eliminate(m: Table, sides: list[Value]) -> Value:
    """Makes `m` upper triangular with partial pivoting, updates `sides`, and returns the swaps' sign."""
    size, sign = len(m), np.array(1.0)
    for k in range(size):
        for i in range(k + 1, size):
            swap = absolute(m[i][k]) > absolute(m[k][k])
            sign = where(swap, -sign, sign)
            for j in range(k, size):
                m[k][j], m[i][j] = where(swap, m[i][j], m[k][j]), where(swap, m[k][j], m[i][j])
            if sides:
                swap = as_column(swap)
                sides[k], sides[i] = where(swap, sides[i], sides[k]), where(swap, sides[k], sides[i])
        pivot = where(m[k][k] == 0, np.array(1.0), m[k][k])
        for i in range(k + 1, size):
            factor = m[i][k] / pivot
            for j in range(k + 1, size):
                m[i][j] = m[i][j] - factor * m[k][j]
            if sides:
                sides[i] = sides[i] - as_column(factor) * sides[k]
    return sign


def pivots(a: Value) -> list[Value]:
    """Numbers in float64 whose product is the determinant."""
    m = _elements(a)
    sign = _eliminate(m, [])
    return [sign * m[0][0], *(m[k][k] for k in range(1, len(m)))]


def det(a: Value) -> Value:
    factors = pivots(a)
    for i, j in itertools.combinations(range(len(factors)), 2):
        swap = absolute(factors[j]) < absolute(factors[i])
        factors[i], factors[j] = where(swap, factors[j], factors[i]), where(swap, factors[i], factors[j])
    # The smallest meets the largest first, so that no partial product leaves the range needlessly.
    return convert(functools.reduce(operator.mul, [factors[-1], *factors[:-1]]), a.dtype)


def solve(a: Value, b: Value, form: str) -> tuple[Value, Value]:
    """The solution, and which matrices are singular."""
    m, x = _elements(a), _rows(b)
    if form == "full":
        _eliminate(m, x)
    order = range(len(m))[:: 1 if form == "lower" else -1]
    for done, i in enumerate(order):
        for j in order[:done]:
            x[i] = x[i] - as_column(m[i][j]) * x[j]
        x[i] = x[i] / as_column(m[i][i])
    return convert(concatenation.stack(x, b.ndim - 2), b.dtype), _any([m[i][i] == 0 for i in order])


def cholesky(a: Value) -> tuple[Value, Value]:
    """The lower factor, and which finite matrices are not positive definite."""
    m, failures = _elements(a), []
    size = len(m)
    finite = ~_any([~(absolute(m[i][j]) < np.inf) for i in range(size) for j in range(i + 1)])
    for i, j in itertools.product(range(size), repeat=2):
        if j > i:
            m[i][j] = layout.zeros(m[i][j])
            continue
        rest = m[i][j]
        for k in range(j):
            rest = rest - m[i][k] * m[j][k]
        if i == j:
            failures.append(rest <= 0)
        m[i][j] = sqrt(rest) if i == j else rest / m[j][j]
    factor = _assemble([[where(finite, x, constant(np.nan, x)) for x in row] for row in m], a)
    return factor, finite & _any(failures)


def cofactors(a: Value, *directions: Value) -> Value:
    """For two or three rows, where each cofactor is a polynomial of degree one or two."""
    size = a.shape[-1]
    shape = layout.broadcast_shapes("cofactors", *(x.shape for x in (a, *directions)))
    if len(directions) >= size:
        return layout.full(shape, 0, a.dtype)
    tables = [_elements(x) for x in (*directions, a, a)[: size - 1]]
    if size == 2:
        (p, q), (r, s) = tables[0]
        return layout.broadcast(_assemble([[s, -r], [-q, p]], a), shape)

    def minor(x: Table, y: Table, i: int, j: int) -> Value:
        return chain(x[i - 2][j - 2], y[i - 1][j - 1]) - chain(x[i - 2][j - 1], y[i - 1][j - 2])

    def element(i: int, j: int) -> Value:
        x, y = tables
        return minor(x, y, i, j) + minor(y, x, i, j) if directions else minor(x, y, i, j)

    return layout.broadcast(_assemble([[element(i, j) for j in range(3)] for i in range(3)], a), shape)
