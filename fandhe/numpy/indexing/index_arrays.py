"""Arrays of indices: grids, triangles and diagonals."""

from __future__ import annotations

from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.spec import describe
from fandhe.numpy import operands
from fandhe.numpy.indexing import selection
from fandhe.numpy.operands import as_array, as_integers, as_shape
from fandhe.numpy.subscripts import nonzero_indices
from fandhe.primitives.elementwise import convert
from fandhe.primitives.indexing import check_range_p

__all__ = ["diag_indices", "indices", "ix_", "tril_indices", "triu_indices", "unravel_index"]


def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    """Every element's position along each axis of the shape `dimensions`: stacked, unless `sparse`."""
    shape, dtype = as_shape("indices", dimensions), dtypes.as_dtype("indices", dtype)
    return tuple(map(Array, np.indices(shape, dtype, True))) if sparse else Array(np.indices(shape, dtype))


def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    """The index of the main diagonal."""
    return tuple(map(Array, np.diag_indices(*as_shape("diag_indices", (n, ndim)))))


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The index of the elements on and below diagonal `k` of a matrix with `n` rows and `m` columns.

    >>> tril_indices(2)
    (Array([0, 1, 1], dtype=int64), Array([0, 0, 1], dtype=int64))
    """
    return tuple(map(Array, np.tril_indices(*as_integers("tril_indices", (n, k, n if m is None else m)))))


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The index of the elements on and above diagonal `k` of a matrix with `n` rows and `m` columns."""
    return tuple(map(Array, np.triu_indices(*as_integers("triu_indices", (n, k, n if m is None else m)))))


def ix_(*args: ArrayLike) -> tuple[Array, ...]:
    """The index that takes the positions, or the mask, `args[i]` along each axis `i`."""
    found = []
    for axis, given in enumerate(args):
        line = as_array("ix_", given)
        if line.ndim != 1:
            raise ShapeError(f"ix_: {describe(line)} is not a vector.")
        line = (
            nonzero_indices("ix_", line)[0] if line.dtype.kind == "b" else selection.as_indices("ix_", given)
        )
        found.append(line[(None,) * axis + (slice(None),) + (None,) * (len(args) - axis - 1)])
    return tuple(found)


def unravel_index(indices: ArrayLike, shape: Any, order: str = "C") -> tuple[Array, ...]:
    """The index into an array of `shape` for positions in its flattening.

    >>> unravel_index(5, (2, 3))
    (Array(1, dtype=int64), Array(2, dtype=int64))
    """
    operands.check_choice("unravel_index", "order", order, ("C", "F"))
    sizes, step = as_shape("unravel_index", shape), -1 if order == "C" else 1
    flat = convert(selection.as_indices("unravel_index", indices)._value, dtypes.INT64)
    message = f"unravel_index: index {{}} is out of bounds for shape {sizes}"
    rest = Array(check_range_p(flat, low=0, high=int(np.prod(sizes)), error=ShapeError, message=message))
    found = []
    for size in sizes[::step]:
        found.append(rest % size)
        rest = rest // size
    return tuple(found[::step])
