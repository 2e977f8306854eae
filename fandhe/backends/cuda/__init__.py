"""NVIDIA GPUs, through the driver, NVRTC and cuBLAS. Importing this loads none of them."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from fandhe.backends.cuda import compiler, libraries
from fandhe.core.errors import DeviceError

if TYPE_CHECKING:
    from fandhe.backends.gpu.device import Device
    from fandhe.backends.gpu.dialect import GpuDialect


def get_dialect() -> GpuDialect:
    from fandhe.backends.cuda.dialect import CudaDialect

    return CudaDialect()


def indices() -> list[int]:
    """The numbers of the GPUs that can be used."""
    usable: list[int] = []
    with contextlib.suppress(DeviceError):
        for index in range(libraries.usable_devices()):
            with contextlib.suppress(DeviceError):
                compiler.architecture_for(libraries.capabilities()[index])
                usable.append(index)
    return usable


def open_device(index: int) -> Device:
    found = libraries.usable_devices()
    if index >= found:
        raise DeviceError(f"The driver sees {found} GPU{'s' * (found != 1)}, numbered from 0.")
    from fandhe.backends.cuda.device import CudaDevice

    return CudaDevice(index)
