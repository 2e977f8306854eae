"""The native kernels, called on NumPy arrays. native/python/arrays.c checks what they are given."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fandhe.backends.cpu.library import load
from fandhe.core import dispatch

MAPS = ("exp", "log", "tanh", "sin", "cos", "log1p", "expm1", "erf")  # in the order of abi.h

_MAP_CODES = {name: code for code, name in enumerate(MAPS)}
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
    return dispatch.matmul(a, b, zero_wins, None if bias is None else np.asarray(bias, order="C"), relu)


def vector_map(name: str, x: NDArray[Any]) -> NDArray[Any]:
    """A new C-ordered array holding one of `MAPS` at each element of a float32 or float64 array.

    >>> vector_map("exp", np.array([0.0, -np.inf]))
    array([1., 0.])
    """
    code = _MAP_CODES.get(name)
    if code is None:
        raise ValueError(f"vector_map: expected one of {', '.join(MAPS)}, got {name!r}.")
    return dispatch.vector_map(code, np.asarray(x, order="C"))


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
    shape = np.broadcast(*indices).shape
    part = np.ascontiguousarray(_broadcast(part, shape + x.shape[len(indices) :]))
    _move_rows("scatter_add", x, part, indices, shape)


def _broadcast(x: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    return np.asarray(x) if x.shape == shape else np.broadcast_to(x, shape)


def _move_rows(
    name: str, x: NDArray[Any], part: NDArray[Any], indices: Sequence[NDArray[Any]], shape: tuple[int, ...]
) -> None:
    # Keeping the first axis apart spares a copy of an index that only counts along it.
    cols = math.prod(shape[1:])
    flat = (shape[0], cols) if cols >= _LONG_ROW else (1, math.prod(shape))
    dispatch.move_rows(name, x, part, tuple([_broadcast(index, shape).reshape(flat) for index in indices]))


def _library_address() -> int:
    ffi, lib = load()
    return int(ffi.cast("intptr_t", lib.fd_get_library()))


dispatch.use_library(_library_address)
