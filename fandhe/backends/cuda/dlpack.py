"""Exchanges GPU arrays with other libraries, in stream order.

NumPy makes and consumes the capsules. It is shown the GPU's addresses as if they were the CPU's, in arrays
whose elements nothing reads.
"""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from fandhe.backends.cuda.device import CudaDevice
from fandhe.backends.cuda.libraries import ffi
from fandhe.backends.gpu.device import Address
from fandhe.backends.gpu.trace import GpuTrace
from fandhe.core import foreign
from fandhe.core.devices import DeviceTrace, DeviceValue
from fandhe.core.errors import ArgumentError
from fandhe.core.spec import Spec

_LEGACY_STREAM, _NO_STREAM = 1, -1


def _device(gpu: DeviceTrace) -> CudaDevice:
    assert isinstance(gpu, GpuTrace) and isinstance(gpu.device, CudaDevice)
    return gpu.device


def _with_device(capsule: Any, kind: int, index: int) -> Any:
    device = (ctypes.c_int32 * 2).from_address(foreign.tensor_address(capsule) + foreign.DEVICE_OFFSET)
    device[0], device[1] = kind, index
    return capsule


def _copied(device: CudaDevice, pointer: int, nbytes: int) -> Any:
    memory = device.allocate(nbytes)
    if nbytes:
        device.copy(Address(memory), Address(SimpleNamespace(pointer=pointer)), nbytes)
    return memory


def export(x: DeviceValue, *, stream: Any, max_version: Any, share: bool) -> Any:
    """A capsule with a copy of `x`, or with `share`, its own memory, marked read-only."""
    if stream is not None and (type(stream) is not int or stream == 0 or stream < _NO_STREAM):
        raise ArgumentError(f"__dlpack__: stream must be None, -1 or a CUDA stream's number, not {stream!r}.")
    device = _device(x.trace)
    with device.active():
        own = cast(GpuTrace, x.trace).memory_of(x)
        memory = own if share else _copied(device, own.pointer, x.size * x.dtype.itemsize)
        if stream != _NO_STREAM:
            device.make_stream_wait(stream or _LEGACY_STREAM)
    # The consumer's work may still be queued when it lets go.
    memory.lent = True
    interface = {
        "version": 3,
        "shape": x.shape,
        "typestr": f"V{x.dtype.itemsize}",
        "data": (memory.pointer, share),
    }
    owner = SimpleNamespace(__array_interface__=interface, memory=memory)
    capsule = foreign.producer(np.asarray(owner).view(x.dtype)).__dlpack__(max_version=max_version)
    return _with_device(capsule, foreign.DLPACK_CUDA, device.index)


class _HostProducer:
    """A producer that is told of our stream, and claims to be on the CPU."""

    def __init__(self, source: Any, stream: int) -> None:
        self._source, self._stream, self.dtype = source, stream, getattr(source, "dtype", "")

    def __dlpack__(self, **options: Any) -> Any:
        return _with_device(self._source.__dlpack__(stream=self._stream), foreign.DLPACK_CPU, 0)


def take(gpu: DeviceTrace, source: Any) -> DeviceValue:
    """A copy of another library's array on this GPU."""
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
            memory = _copied(device, view.ctypes.data, view.nbytes)
            # The producer may reuse its memory as soon as the view is gone.
            device.synchronize()
            return DeviceValue(gpu, memory, Spec(view.shape, view.dtype))
        finally:
            del view  # A debugger that showed this frame would read the elements.
