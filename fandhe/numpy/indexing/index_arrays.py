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

__all__ = [
    "diag_indices",
    "diag_indices_from",
    "indices",
    "ix_",
    "ravel_multi_index",
    "tril_indices",
    "tril_indices_from",
    "triu_indices",
    "triu_indices_from",
    "unravel_index",
]


def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    """Every element's position along each axis of the shape `dimensions`: stacked, unless `sparse`."""
    shape, dtype = as_shape("indices", dimensions), dtypes.as_dtype("indices", dtype)
    return tuple(map(Array, np.indices(shape, dtype, True))) if sparse else Array(np.indices(shape, dtype))


def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    """The index of the main diagonal."""
    n, ndim = as_shape("diag_indices", (n, ndim))
    return (Array(np.arange(n)),) * ndim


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
        is_mask = line.dtype.kind == "b"
        line = nonzero_indices("ix_", line)[0] if is_mask else selection.as_indices("ix_", given)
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


def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Array:
    """The positions in the flattening of an array of shape `dims`, for an index into it.

    An index out of range is an error, unless `mode`, or its item for that axis, is "wrap" or "clip".

    >>> ravel_multi_index((1, 2), (2, 3))
    Array(5, dtype=int64)
    """
    name = "ravel_multi_index"
    operands.check_choice(name, "order", order, ("C", "F"))
    sizes = as_shape(name, dims)
    modes = [mode] * len(sizes) if isinstance(mode, str) else mode
    if not len(multi_index) == len(sizes) == len(modes):
        raise ShapeError(f"{name}: the index and mode need an item for each axis of shape {sizes}.")
    flat = Array(np.zeros((), np.int64))
    for given, size, rule in list(zip(multi_index, sizes, modes, strict=True))[:: 1 if order == "C" else -1]:
        index = selection.apply_index_mode(name, selection.as_indices(name, given), size, rule)
        message = f"{name}: index {{}} is out of bounds for an axis of size {size}"
        value = convert(index._value, dtypes.INT64)
        flat = flat * size + Array(check_range_p(value, low=0, high=size, error=ShapeError, message=message))
    return flat


def _blank(operation: str, x: ArrayLike) -> Any:
    return np.broadcast_to(0, as_array(operation, x).shape)


def diag_indices_from(arr: ArrayLike) -> tuple[Array, ...]:
    """`diag_indices` for the shape of `arr`."""
    return tuple(map(Array, np.diag_indices_from(_blank("diag_indices_from", arr))))


def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """`tril_indices` for the shape of `arr`."""
    return tuple(map(Array, np.tril_indices_from(_blank("tril_indices_from", arr), k)))


def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """`triu_indices` for the shape of `arr`."""
    return tuple(map(Array, np.triu_indices_from(_blank("triu_indices_from", arr), k)))
