"""Arrays of other libraries: borrowing their buffers, lending ours, and giving results in their kind."""

from __future__ import annotations

import copy
import ctypes
import sys
import weakref
from typing import Any

import numpy as np

from fandhe.core import dtypes, overrides, ownership
from fandhe.core.array import Array, Shared, View
from fandhe.core.errors import ArgumentError, DTypeError, NotNumericError
from fandhe.core.trace import concrete

NDArray = np.ndarray[Any, Any]

# From dlpack.h: device types, type codes, the offset of the tensor in each capsule, and of two fields.
DLPACK_CPU, DLPACK_CUDA, DLPACK_METAL = 1, 2, 8
_UINT, _BFLOAT = 1, 4
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
DEVICE_OFFSET, _CODE_OFFSET = 8, 20
# The flags are in the word before a versioned capsule's tensor.
_IS_COPIED = 2

# The buffers that other libraries may write to, by id.
_lent: weakref.WeakValueDictionary[int, NDArray] = weakref.WeakValueDictionary()


def _capsule_name(capsule: Any) -> bytes:
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    name: bytes = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return name


def as_copy(capsule: Any) -> Any:
    """The capsule, marked as a copy that its consumer has to itself. Before DLPack 1.0 there is no mark."""
    if _TENSOR_OFFSETS[_capsule_name(capsule)]:
        ctypes.c_uint64.from_address(tensor_address(capsule) - 8).value |= _IS_COPIED
    return capsule


def tensor_address(capsule: Any) -> int:
    """Where the `DLTensor` in a capsule is."""
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = _capsule_name(capsule)
    return int(pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name) + _TENSOR_OFFSETS[name])


class _Relabelled:
    """A DLPack producer under another type code. NumPy carries bfloat16 across DLPack only as uint16."""

    def __init__(self, source: Any, code: int) -> None:
        self.source, self.code = source, code

    def __dlpack_device__(self) -> Any:
        return self.source.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options)
        ctypes.c_uint8.from_address(tensor_address(capsule) + _CODE_OFFSET).value = self.code
        return capsule


def producer(buffer: NDArray) -> Any:
    """Something that exports `buffer` through DLPack."""
    return _Relabelled(buffer.view(np.uint16), _BFLOAT) if buffer.dtype.kind == "V" else buffer


def is_foreign(x: object) -> bool:
    """Whether `x` is an array of another library."""
    if isinstance(x, (np.ndarray, np.generic)):
        return True
    return hasattr(type(x), "__dlpack__") and not isinstance(x, Array)


def has_buffer(x: object) -> bool:
    """Whether `x` is an array of any library."""
    return isinstance(x, Array) or is_foreign(x)


def _is_torch(x: object) -> bool:
    return "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor)


def copy_of(x: Any) -> Any:
    """A copy of a foreign array, in its own library."""
    if isinstance(x, np.ndarray):
        return x.copy(order="K")
    return x.clone() if _is_torch(x) else copy.deepcopy(x)


def _imported(operation: str, x: Any) -> NDArray:
    if _is_torch(x):
        if x.requires_grad:
            raise DTypeError(
                f"{operation}: this tensor requires grad, and would lose its graph. Pass x.detach()."
            )
        x = x.resolve_conj().resolve_neg()
    try:
        if str(getattr(x, "dtype", "")).endswith("bfloat16"):
            return np.from_dlpack(_Relabelled(x, _UINT)).view(dtypes.as_dtype(operation, "bfloat16"))
        return np.from_dlpack(x)
    except (BufferError, RuntimeError) as error:
        raise ArgumentError(
            f"{operation}: this {type(x).__name__} cannot be read in place ({error}). "
            "Pass a dense array that is on the CPU, or take one from a GPU with xp.from_dlpack."
        ) from error


def buffer_of(operation: str, x: Any) -> NDArray:
    """A NumPy array over the memory of `x`, as it is laid out."""
    if type(x) is not np.ndarray:
        if "numpy.ma" in sys.modules and isinstance(x, np.ma.MaskedArray):
            raise DTypeError(
                f"{operation}: a masked array would lose its mask. Pass x.filled(value) and the mask apart."
            )
        if isinstance(x, np.matrix):
            raise DTypeError(f"{operation}: a numpy.matrix would lose its meaning of *. Pass np.asarray(x).")
        if isinstance(x, np.ndarray):
            x = overrides.unwrapped(operation, x)
        x = np.asarray(x) if isinstance(x, (np.ndarray, np.generic)) else _imported(operation, x)
    if x.dtype not in dtypes.SUPPORTED and not dtypes.is_supported(dtypes.native(x.dtype)):
        raise NotNumericError(
            f"{operation}: arrays of dtype {x.dtype} are not supported. Convert with x.astype(float)."
        )
    buffer: NDArray = x
    return buffer


def is_plain(buffer: NDArray) -> bool:
    """Whether kernels can read `buffer` as it is."""
    return buffer.dtype.isnative and buffer.flags.aligned


def borrow(operation: str, x: Any) -> NDArray:
    """A value with the elements of a foreign array: a read-only view, or a copy if its layout is odd."""
    buffer = buffer_of(operation, x)
    if not is_plain(buffer):
        return buffer.astype(dtypes.native(buffer.dtype))
    value = buffer.view()
    value.setflags(write=False)
    return value


def lend(x: Array) -> NDArray:
    """The memory of `x`, for another library to keep and perhaps write to.

    Copies of an array share its value until one is assigned to, so `x` first gets a buffer of its own if it
    needs one. It then holds that buffer as a borrowed one, which makes later copies and tapes real copies.
    """
    concrete(x._value, "DLPack export")
    root = x._root if isinstance(x, View) else x
    if type(root) is Shared:
        can_write = root._buffer.flags.writeable
    else:
        can_write = True
        if id(getattr(root._value, "base", None)) not in _lent:
            if isinstance(x, View):
                x._cached = None
            if not (ownership.exclusive_buffers(root, "_value") and root._value.flags.c_contiguous):
                root._value = np.array(root._value, order="C")
            root._value = borrow("DLPack export", root._value)
            root._version += 1
            _lent[id(root._value.base)] = root._value.base
    buffer: NDArray = np.asarray(x._value).view()
    if not np.may_share_memory(buffer, root._value):
        return buffer.copy()
    if can_write:
        buffer.setflags(write=True)
    return buffer


def library_of(x: Any) -> Any:
    """The namespace of a foreign array."""
    if isinstance(x, (np.ndarray, np.generic)):
        return np
    if _is_torch(x):
        return sys.modules["torch"]
    return x.__array_namespace__() if hasattr(x, "__array_namespace__") else None


def hand_over(buffer: NDArray, library: Any) -> Any:
    """An array of `library` that takes over a buffer which nothing else refers to."""
    return buffer if library is np else library.from_dlpack(producer(buffer))
