"""The native kernels, called on NumPy arrays.

The library reads each array's address, shape and strides from the array object itself
(native/cpu/arrays.c), so everything that could make it read out of bounds is checked here.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fandhe.backends.cpu.library import load

MAPS = ("exp", "log", "tanh", "sin", "cos", "log1p", "expm1", "erf")  # in the order of abi.h

_MAP_CODES = {name: code for code, name in enumerate(MAPS)}
_ITEMSIZES: dict[np.dtype[Any], int] = {np.dtype(np.float32): 4, np.dtype(np.float64): 8}
_HEADER = object.__basicsize__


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
