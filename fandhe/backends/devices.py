"""Lists the devices, and registers the GPU back ends. A back end is imported when its device is named."""

from __future__ import annotations

import functools
import importlib
from types import ModuleType

from fandhe.core.devices import BACKENDS, CPU, DeviceTrace


def backend(name: str) -> ModuleType:
    """The package for a GPU. It has `count`, `get_dialect` and `open_device`."""
    return importlib.import_module(f"fandhe.backends.{name.partition(':')[0]}")


def _open(kind: str, index: int) -> DeviceTrace:
    device = backend(kind).open_device(index)
    from fandhe.backends.gpu.trace import GpuTrace

    return GpuTrace(device)


BACKENDS.update({kind: functools.partial(_open, kind) for kind in ("cuda", "metal")})


def devices() -> list[str]:
    """The names of the devices that work here, `"cpu"` first.

    >>> devices()[0]
    'cpu'
    """
    cuda = (f"cuda:{index}" for index in range(backend("cuda").count()))
    return [CPU, *cuda, *["metal"] * backend("metal").count()]
