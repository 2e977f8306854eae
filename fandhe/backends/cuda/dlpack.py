"""Exchanges GPU arrays with other libraries, in stream order.

NumPy makes and consumes the capsules. It is shown the GPU's addresses as if they were the CPU's, in arrays
whose elements nothing reads.
"""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from fandhe.backends.cuda.device import CudaDevice
from fandhe.backends.cuda.libraries import ffi
from fandhe.backends.gpu.device import Address
from fandhe.backends.gpu.trace import GpuTrace
from fandhe.backends.gpu.verdicts import verdicts_of
from fandhe.core import foreign
from fandhe.core.array import Array, View
from fandhe.core.devices import DeviceTrace, DeviceValue
from fandhe.core.errors import ArgumentError
from fandhe.core.ownership import is_sole_owner
from fandhe.core.spec import Spec

_LEGACY_STREAM, _NO_STREAM = 1, -1


def _device(gpu: DeviceTrace) -> CudaDevice:
    assert isinstance(gpu, GpuTrace) and isinstance(gpu.device, CudaDevice)
    return gpu.device


def _with_device(capsule: Any, kind: int, index: int) -> Any:
    device = (ctypes.c_int32 * 2).from_address(foreign.tensor_address(capsule) + foreign.DEVICE_OFFSET)
    device[0], device[1] = kind, index
    return capsule


def _unshare(gpu: GpuTrace, x: Array) -> None:
    """Copies of an array share its memory, so `x` first gets its own, as in `foreign.lend`."""
    gpu.memory_of(x._value)
    if not (x._value.memory.lent or (is_sole_owner(x, "_value") and is_sole_owner(x._value, "memory"))):
        x._value = gpu.duplicate(x._value)
        x._version += 1
    x._value.narrow = None


def export(x: Array, *, stream: Any, max_version: Any, copy: bool | None) -> Any:
    """A capsule with the memory of `x`, or with a copy.

    On a GPU a view has memory apart from its base, which a write would not reach. So it is copied, or with
    `copy=False` marked read-only.
    """
    if stream is not None and (type(stream) is not int or stream == 0 or stream < _NO_STREAM):
        raise ArgumentError(f"__dlpack__: stream must be None, -1 or a CUDA stream's number, not {stream!r}.")
    gpu, is_view = x._value.trace, isinstance(x, View)
    device, copies = _device(gpu), is_view if copy is None else copy
    with device.active():
        verdicts_of(device).require([gpu.memory_of(x._value)])
        if not (copies or is_view):
            _unshare(gpu, x)
        memory = (gpu.duplicate(x._value) if copies else x._value).memory
        memory.lend()
        if stream != _NO_STREAM:
            device.make_stream_wait(stream or _LEGACY_STREAM)
    interface = {
        "version": 3,
        "shape": x.shape,
        "typestr": f"V{x.dtype.itemsize}",
        "data": (memory.pointer, is_view and not copies),
    }
    owner = SimpleNamespace(__array_interface__=interface, memory=memory)
    capsule = foreign.producer(np.asarray(owner).view(x.dtype)).__dlpack__(max_version=max_version)
    return _with_device(foreign.as_copy(capsule) if copies else capsule, foreign.DLPACK_CUDA, device.index)


class _HostProducer:
    """A producer that is told of our stream, and claims to be on the CPU."""

    def __init__(self, source: Any, stream: int) -> None:
        self._source, self._stream, self.dtype = source, stream, getattr(source, "dtype", "")

    def __dlpack__(self, *, max_version: Any = None, **options: Any) -> Any:
        # If the source is too old for `max_version`, NumPy catches the TypeError and asks again without it.
        version = {"max_version": max_version} if max_version else {}
        return _with_device(self._source.__dlpack__(stream=self._stream, **version), foreign.DLPACK_CPU, 0)


def take(gpu: DeviceTrace, source: Any) -> DeviceValue:
    """A copy of another library's array on this GPU.

    It cannot be shared safely: the library's later writes would not wait for the reads on our stream.
    """
    device = _device(gpu)
    with device.active():
        view = foreign.buffer_of(
            "from_dlpack", _HostProducer(source, int(ffi().cast("uintptr_t", device.stream)))
        )
        try:
            if not view.flags.c_contiguous:
                raise ArgumentError(
                    "from_dlpack: an array on a GPU must be contiguous, in C order. Copy it first."
                )
            memory = device.allocate(view.nbytes)
            if view.nbytes:
                device.copy(Address(memory), Address(SimpleNamespace(pointer=view.ctypes.data)), view.nbytes)
            # The producer may reuse its memory as soon as the view is gone.
            device.synchronize()
            return DeviceValue(gpu, memory, Spec(view.shape, view.dtype))
        finally:
            del view  # A debugger that showed this frame would read the elements.
