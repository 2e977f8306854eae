"""NVIDIA GPUs, through the driver, NVRTC and cuBLAS. Importing this loads none of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fandhe.backends.cuda import libraries
from fandhe.core.errors import DeviceError

if TYPE_CHECKING:
    from fandhe.backends.gpu.device import Device
    from fandhe.backends.gpu.dialect import GpuDialect


def get_dialect() -> GpuDialect:
    from fandhe.backends.cuda.dialect import CudaDialect

    return CudaDialect()


def count() -> int:
    """How many GPUs can be used."""
    try:
        return libraries.usable_devices()
    except DeviceError:
        return 0


def open_device(index: int) -> Device:
    found = libraries.usable_devices()
    if index >= found:
        raise DeviceError(f"The driver sees {found} GPU{'s' * (found != 1)}, numbered from 0.")
    from fandhe.backends.cuda.device import CudaDevice

    return CudaDevice(index)
