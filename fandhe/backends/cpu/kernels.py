"""The native kernels, called on NumPy arrays.

The library reads each array's address, shape and strides from the array object itself
(native/cpu/arrays.c), so everything that could make it read out of bounds is checked here.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fandhe.backends.cpu.library import load

MAPS = ("exp", "log", "tanh", "sin", "cos", "log1p", "expm1", "erf")  # in the order of abi.h

_MAP_CODES = {name: code for code, name in enumerate(MAPS)}
_ITEMSIZES: dict[np.dtype[Any], int] = {np.dtype(np.float32): 4, np.dtype(np.float64): 8}
_HEADER = object.__basicsize__
_LONG_ROW = 16  # indices that repay the cost of starting a row of them


def matmul(
    a: NDArray[Any],
    b: NDArray[Any],
    *,
    zero_wins: bool = False,
    bias: NDArray[Any] | None = None,
    relu: bool = False,
) -> NDArray[Any]:
    """A new array holding `a @ b`, then plus `bias` along the last axis, then through `relu`.

    The operands are both float32 or both float64, of one rank, at least 2. Batch axes of size 1
    broadcast. With `zero_wins`, zero times infinity or NaN counts as zero.

    >>> matmul(np.array([[0.0, 2.0]]), np.array([[np.inf], [3.0]]), zero_wins=True)
    array([[6.]])
    """
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        raise TypeError(f"matmul: expected NumPy arrays, got {type(a).__name__} and {type(b).__name__}.")
    dtype, left, right = a.dtype, a.shape, b.shape
    itemsize = _ITEMSIZES.get(dtype)
    if itemsize is None or b.dtype != dtype:
        raise ValueError(f"matmul: expected two float32 or two float64 arrays, got {dtype} and {b.dtype}.")
    if len(left) == 2 == len(right) and left[1] == right[0]:
        out = np.empty((left[0], right[1]), dtype)
    else:
        out = np.empty(_product_shape(left, right), dtype)
    bias_address = 0
    if bias is not None:
        bias = np.asarray(bias, order="C")
        if bias.dtype != dtype or bias.shape != right[-1:]:
            raise ValueError(
                f"matmul: the bias must be {dtype} of shape {right[-1:]}, "
                f"got {bias.dtype} of shape {bias.shape}."
            )
        bias_address = id(bias) + _HEADER
    if _library().fd_array_matmul(
        itemsize, id(a) + _HEADER, id(b) + _HEADER, id(out) + _HEADER, bias_address, relu, zero_wins
    ):
        raise MemoryError(f"matmul: no working memory for shapes {left} and {right}.")
    return out


def vector_map(name: str, x: NDArray[Any]) -> NDArray[Any]:
    """A new C-ordered array holding one of `MAPS` at each element of a float32 or float64 array.

    >>> vector_map("exp", np.array([0.0, -np.inf]))
    array([1., 0.])
    """
    code = _MAP_CODES.get(name)
    if code is None:
        raise ValueError(f"vector_map: expected one of {', '.join(MAPS)}, got {name!r}.")
    x = np.asarray(x, order="C")
    itemsize = _ITEMSIZES.get(x.dtype)
    if itemsize is None:
        raise ValueError(f"vector_map: expected a float32 or float64 array, got {x.dtype}.")
    out = np.empty(x.shape, x.dtype)
    _library().fd_array_map(itemsize, code, id(x) + _HEADER, id(out) + _HEADER, x.size)
    return out


def gather(x: NDArray[Any], indices: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """A new array holding `x[*indices]`, for a C-ordered float32 or float64 array and int64 indices.

    >>> gather(np.array([[1.0, 2.0], [3.0, 4.0]]), [np.array([1, 0]), np.array([0])])
    array([3., 1.])
    """
    shape = np.broadcast(*indices).shape
    out = np.empty(shape + x.shape[len(indices) :], x.dtype)
    _move_rows("gather", x, out, indices, shape)
    return out


def scatter_add(x: NDArray[Any], part: NDArray[Any], indices: Sequence[NDArray[Any]]) -> None:
    """`np.add.at(x, indices, part)`, bit for bit, for arrays as in `gather`.

    An index out of range raises IndexError, and may leave `x` partly updated.

    >>> x = np.zeros(3)
    >>> scatter_add(x, np.array([1.0, 2.0, 4.0]), [np.array([2, 0, 2])])
    >>> x
    array([2., 0., 5.])
    """
    if part.dtype != x.dtype or not x.flags.writeable:
        raise ValueError(f"scatter_add: expected a writeable array of the part's dtype, {part.dtype}.")
    shape = np.broadcast(*indices).shape
    part = np.ascontiguousarray(_broadcast(part, shape + x.shape[len(indices) :]))
    _move_rows("scatter_add", x, part, indices, shape)


def _broadcast(x: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    return np.asarray(x) if x.shape == shape else np.broadcast_to(x, shape)


def _move_rows(
    name: str, x: NDArray[Any], part: NDArray[Any], indices: Sequence[NDArray[Any]], shape: tuple[int, ...]
) -> None:
    itemsize = _ITEMSIZES.get(x.dtype)
    if itemsize is None or not (isinstance(x, np.ndarray) and x.flags.c_contiguous):
        raise ValueError(f"{name}: expected a C-ordered float32 or float64 array, got {x.dtype}.")
    if not 0 < len(indices) <= x.ndim or any(index.dtype != np.int64 for index in indices):
        raise ValueError(f"{name}: expected 1 to {x.ndim} int64 indices for shape {x.shape}.")
    # Keeping the first axis apart spares a copy of an index that only counts along it.
    cols = math.prod(shape[1:])
    flat = (shape[0], cols) if cols >= _LONG_ROW else (1, math.prod(shape))
    matrices = [_broadcast(index, shape).reshape(flat) for index in indices]
    addresses = [id(matrix) + _HEADER for matrix in matrices]
    if _library().fd_array_index(
        itemsize, name != "gather", id(x) + _HEADER, id(part) + _HEADER, len(addresses), addresses
    ):
        raise IndexError(f"{name}: an index is out of bounds for shape {x.shape}.")


def _product_shape(left: tuple[int, ...], right: tuple[int, ...]) -> tuple[int, ...]:
    if len(left) != len(right) or len(left) < 2:
        raise ValueError(f"matmul: expected equal ranks of at least 2, got shapes {left} and {right}.")
    if left[-1] != right[-2]:
        raise ValueError(f"matmul: the inner sizes of shapes {left} and {right} differ.")
    batch = left[:-2]
    if batch != right[:-2]:
        pairs = list(zip(batch, right[:-2], strict=True))
        if any(p != q and p != 1 and q != 1 for p, q in pairs):
            raise ValueError(f"matmul: the batch axes of shapes {left} and {right} do not broadcast.")
        batch = tuple(q if p == 1 else p for p, q in pairs)
    return (*batch, left[-2], right[-1])


@functools.cache
def _library() -> Any:
    """The library, once it is certain that array objects are laid out as it expects."""
    ffi, lib = load()
    probe = np.empty((3, 5))
    fields = ffi.cast("intptr_t **", id(probe) + _HEADER)
    if not (
        fields[0] == ffi.from_buffer("intptr_t[]", probe)
        and ffi.cast("int *", fields + 1)[0] == probe.ndim
        and (*fields[2][0:2], *fields[3][0:2]) == probe.shape + probe.strides
    ):
        raise ImportError(f"fandhe does not know the array layout of NumPy {np.__version__} on this Python.")
    return lib
