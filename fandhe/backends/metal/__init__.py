"""Apple's GPUs, through Metal. Nothing of Apple's is loaded until the device is asked for."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from fandhe.core.errors import DeviceError

if TYPE_CHECKING:
    from fandhe.backends.gpu.device import Device
    from fandhe.backends.gpu.dialect import GpuDialect


@functools.cache
def get_dialect() -> GpuDialect:
    from fandhe.backends.metal.dialect import MetalDialect

    return MetalDialect()


def count() -> int:
    from fandhe.backends.metal.objc import find_gpu

    try:
        runtime, gpu = find_gpu()
    except DeviceError:
        return 0
    runtime.send(gpu, "release")
    return 1


def open_device(index: int) -> Device:
    from fandhe.backends.metal.objc import find_gpu

    runtime, gpu = find_gpu()
    from fandhe.backends.metal.device import MetalDevice

    return MetalDevice(runtime, gpu, get_dialect())
