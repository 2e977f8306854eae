"""Arrays of other libraries: borrowing their buffers, and handing results back in their kind."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array
from fandhe.core.errors import DTypeError

NDArray = np.ndarray[Any, Any]


def is_foreign(x: object) -> bool:
    """Whether `x` is an array of another library."""
    if isinstance(x, (np.ndarray, np.generic)):
        return True
    return hasattr(type(x), "__dlpack__") and not isinstance(x, Array)


def _is_torch(x: object) -> bool:
    return "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor)


def buffer_of(operation: str, x: Any) -> NDArray:
    """A NumPy array over the memory of `x`, as it is laid out."""
    if type(x) is not np.ndarray:
        if "numpy.ma" in sys.modules and isinstance(x, np.ma.MaskedArray):
            raise DTypeError(
                f"{operation}: a masked array would lose its mask. Pass x.filled(value) and the mask apart."
            )
        if _is_torch(x):
            if x.requires_grad:
                raise DTypeError(
                    f"{operation}: this tensor requires grad, and would lose its graph. Pass x.detach()."
                )
            x = x.resolve_conj().resolve_neg()
        x = np.asarray(x) if isinstance(x, (np.ndarray, np.generic)) else np.from_dlpack(x)
    if x.dtype not in dtypes.SUPPORTED and not dtypes.is_supported(x.dtype.newbyteorder("=")):
        raise DTypeError(
            f"{operation}: arrays of dtype {x.dtype} are not supported. Convert with x.astype(float)."
        )
    buffer: NDArray = x
    return buffer


def borrow(operation: str, x: Any) -> NDArray:
    """A value with the elements of a foreign array: a read-only view, or a copy if its layout is odd."""
    buffer = buffer_of(operation, x)
    if not (buffer.dtype.isnative and buffer.flags.aligned):
        return buffer.astype(buffer.dtype.newbyteorder("="))
    value = buffer.view()
    value.setflags(write=False)
    return value


def library_of(x: Any) -> Any:
    """The namespace of a foreign array."""
    if isinstance(x, (np.ndarray, np.generic)):
        return np
    if _is_torch(x):
        return sys.modules["torch"]
    return x.__array_namespace__() if hasattr(x, "__array_namespace__") else None


def hand_over(buffer: NDArray, library: Any) -> Any:
    """An array of `library` that takes over a buffer which nothing else refers to."""
    return buffer if library is np else library.from_dlpack(buffer)
