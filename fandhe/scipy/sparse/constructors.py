"""Sparse arrays from diagonals, blocks and other sparse arrays. Operands may be dense, or SciPy's."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import ArrayLike
from fandhe.core.errors import ArgumentError, ShapeError
from fandhe.numpy.operands import as_shape
from fandhe.scipy.sparse.formats import dia_array, dia_matrix
from fandhe.scipy.sparse.storage import as_sparse, dense, is_matrix, issparse, made, triplets_of
from fandhe.scipy.sparse.triplets import Triplets

__all__ = [
    *("block_array", "block_diag", "bmat", "diags", "diags_array", "eye", "eye_array", "find", "hstack"),
    *("identity", "kron", "kronsum", "spdiags", "tril", "triu", "vstack"),
]


def _are_matrices(operands: Sequence[Any]) -> bool:
    """As in SciPy, the result is an array only if an operand is a sparse array."""
    return not any(issparse(x) and not is_matrix(x) for x in operands)


def _from_diagonals(operation: str, cls: Any, diagonals: Any, offsets: Any, shape: Any, dtype: Any) -> Any:
    if np.ndim(offsets) == 0:
        offsets, diagonals = [offsets], [diagonals]
    vectors = [xp.atleast_1d(dense(operation, each)) for each in diagonals]
    offsets = list(map(operator.index, offsets))
    if len(vectors) != len(offsets) or any(x.ndim > 1 for x in vectors):
        raise ShapeError(f"{operation}: each of the {len(offsets)} offsets needs one scalar or vector.")
    m, n = (len(vectors[0]) + abs(offsets[0]),) * 2 if shape is None else as_shape(operation, shape)
    if dtype is None:
        dtype = xp.result_type(*(x.dtype if x.dtype.kind in "fc" else np.float64 for x in vectors))
    width = max(min(m + k, n) for k in offsets)
    data = xp.zeros((len(offsets), max(width, 0)), dtype)
    for row, (k, x) in enumerate(zip(offsets, vectors, strict=True)):
        length = min(m + min(k, 0), n - max(k, 0))
        if length < 0 or 1 != len(x) < length:
            raise ShapeError(f"{operation}: {len(x)} elements do not fit diagonal {k} of shape {(m, n)}.")
        data[row, max(k, 0) : max(k, 0) + length] = xp.astype(x[:length], dtype)
    return cls((data, offsets), (m, n))


def diags_array(
    diagonals: Any, /, *, offsets: Any = 0, shape: Any = None, format: str | None = None, dtype: Any = None
) -> Any:
    """The array with `diagonals` at `offsets` above the main one. A scalar fills its diagonal.

    >>> diags_array([1.0, -2.0], offsets=[1, 0], shape=(2, 2)).toarray()
    Array([[-2.,  1.],
           [ 0., -2.]], dtype=float64)
    """
    return _from_diagonals("diags_array", dia_array, diagonals, offsets, shape, dtype).asformat(format)


def diags(
    diagonals: Any, offsets: Any = 0, shape: Any = None, format: str | None = None, dtype: Any = None
) -> Any:
    """`diags_array`, as a matrix."""
    return _from_diagonals("diags", dia_matrix, diagonals, offsets, shape, dtype).asformat(format)


def spdiags(
    data: ArrayLike, diags: Any, m: Any = None, n: int | None = None, format: str | None = None
) -> Any:
    """The matrix with `data[k, j]` in column `j` of the diagonal `diags[k]`."""
    rows = xp.atleast_2d(dense("spdiags", data))
    shape = (rows.shape[1],) * 2 if m is None else m if n is None else (m, n)
    return dia_matrix((rows, diags), shape).asformat(format)


def eye_array(
    m: int, n: int | None = None, *, k: int = 0, dtype: Any = float, format: str | None = None
) -> Any:
    """The array with ones on the diagonal `k`."""
    shape = as_shape("eye_array", (m, m if n is None else n))
    return dia_array((xp.ones((1, shape[1]), dtype), k), shape).asformat(format)


def eye(m: int, n: int | None = None, k: int = 0, dtype: Any = float, format: str | None = None) -> Any:
    """`eye_array`, as a matrix."""
    return dia_matrix(eye_array(m, n, k=k, dtype=dtype)).asformat(format)


def identity(n: int, dtype: Any = "d", format: str | None = None) -> Any:
    """The identity matrix."""
    return eye(n, dtype=dtype, format=format)


def kron(A: Any, B: Any, format: str | None = None) -> Any:
    """The Kronecker product, by default in the COO format."""
    product = triplets_of("kron", A).kron(triplets_of("kron", B))
    return made("coo", _are_matrices([A, B]), product).asformat(format)


def kronsum(A: Any, B: Any, format: str | None = None) -> Any:
    """`kron(I, A) + kron(B, I)`, for square operands."""
    a, b = triplets_of("kronsum", A), triplets_of("kronsum", B)
    if a.shape[0] != a.shape[1] or b.shape[0] != b.shape[1]:
        raise ShapeError(f"kronsum: shapes {a.shape} and {b.shape} must both be square.")
    left, right = (eye_array(x.shape[0], dtype=x.data.dtype)._triplets for x in (b, a))
    return made("csr", _are_matrices([A, B]), left.kron(a).plus(b.kron(right))).asformat(format)


def _placed(parts: dict[tuple[int, int], Triplets], heights: Any, widths: Any, dtype: Any) -> Triplets:
    tops, lefts = (np.cumsum([0, *sizes]).tolist() for sizes in (heights, widths))
    shape = tops[-1], lefts[-1]
    moved = [x.at(shape, x.pattern.rows + tops[i], x.pattern.cols + lefts[j]) for (i, j), x in parts.items()]
    whole = Triplets.joined(shape, moved) if moved else Triplets.empty(shape, np.float64)
    return whole if dtype is None else whole.holding(xp.astype(whole.data, dtype))


def _from_blocks(operation: str, blocks: Any, format: str | None, dtype: Any, is_array: bool = False) -> Any:
    if any(issparse(row) for row in blocks) or len({len(row) for row in blocks}) != 1:
        raise ShapeError(f"{operation}: the blocks must be rows of one length, as a list of lists.")
    given = {(i, j): x for i, row in enumerate(blocks) for j, x in enumerate(row) if x is not None}
    parts = {place: triplets_of(operation, x) for place, x in given.items()}
    heights, widths = dict[int, int](), dict[int, int]()
    for (i, j), x in parts.items():
        if (wanted := (heights.setdefault(i, x.shape[0]), widths.setdefault(j, x.shape[1]))) != x.shape:
            raise ShapeError(f"{operation}: block {(i, j)} has shape {x.shape}, where {wanted} would fit.")
    sizes = [heights.get(i, 0) for i in range(len(blocks))], [widths.get(j, 0) for j in range(len(blocks[0]))]
    formats = {x.format if issparse(x) else "coo" for row in blocks for x in row}
    default = formats.pop() if formats in ({"csr"}, {"csc"}) else "coo"
    matrix = not is_array and _are_matrices(list(given.values()))
    return made(format or default, matrix, _placed(parts, *sizes, dtype))


def block_array(blocks: Any, *, format: str | None = None, dtype: Any = None) -> Any:
    """The array with these rows of blocks. None is a block of zeros."""
    return _from_blocks("block_array", blocks, format, dtype, is_array=True)


def bmat(blocks: Any, format: str | None = None, dtype: Any = None) -> Any:
    """`block_array`, as a matrix unless a block is a sparse array."""
    return _from_blocks("bmat", blocks, format, dtype)


def hstack(blocks: Any, format: str | None = None, dtype: Any = None) -> Any:
    """The blocks side by side."""
    return _from_blocks("hstack", [list(blocks)], format, dtype)


def vstack(blocks: Any, format: str | None = None, dtype: Any = None) -> Any:
    """The blocks one below another."""
    return _from_blocks("vstack", [[block] for block in blocks], format, dtype)


def block_diag(mats: Any, format: str | None = None, dtype: Any = None) -> Any:
    """The blocks along the diagonal."""
    given = list(mats)
    if not given:
        raise ArgumentError("block_diag: there must be at least one block.")
    parts = {(i, i): triplets_of("block_diag", x) for i, x in enumerate(given)}
    heights, widths = zip(*(x.shape for x in parts.values()), strict=True)
    return made(format or "coo", _are_matrices(given), _placed(parts, heights, widths, dtype))


def _triangle(operation: str, A: Any, k: int, format: str | None) -> Any:
    whole = triplets_of(operation, A)
    rows, cols = whole.pattern.known()
    kept = cols - rows <= k if operation == "tril" else cols - rows >= k
    return made(format or "coo", _are_matrices([A]), whole.where(kept))


def tril(A: Any, k: int = 0, format: str | None = None) -> Any:
    """The entries on and below the diagonal `k`."""
    return _triangle("tril", A, k, format)


def triu(A: Any, k: int = 0, format: str | None = None) -> Any:
    """The entries on and above the diagonal `k`."""
    return _triangle("triu", A, k, format)


def find(A: Any) -> tuple[Any, Any, Any]:
    """The rows, the columns and the values of the entries. Traced ones are included even if they are zero."""
    found = made("coo", False, as_sparse("find", A)._triplets.canonical().without_zeros())
    return np.array(found.row), np.array(found.col), found.data
