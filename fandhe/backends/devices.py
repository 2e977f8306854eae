"""Lists the devices, and registers the GPU back ends. A back end is imported when its device is named."""

from __future__ import annotations

import functools
import importlib
from collections import Counter
from types import ModuleType

from fandhe.core.devices import BACKENDS, CPU, DeviceTrace, full_name, open_gpu
from fandhe.core.errors import DeviceError


def backend(name: str) -> ModuleType:
    """The package for a GPU. It has `get_dialect` and `open_device`."""
    return importlib.import_module(f"fandhe.backends.{name.partition(':')[0]}")


def _open(kind: str, index: int) -> DeviceTrace:
    device = backend(kind).open_device(index)
    from fandhe.backends.gpu.trace import GpuTrace

    return GpuTrace(device)


BACKENDS.update({kind: functools.partial(_open, kind) for kind in ("cuda", "metal")})


def counters(device: str) -> Counter[str]:
    """What a GPU has been asked to do so far. Subtract one result from a later one to measure a call.

    - `launches`, `library_calls` and `copies` within the GPU, whether or not they were in a graph;
    - `graphs` recorded, `failed_graphs` and `replays`;
    - bytes `uploaded` and `downloaded`, and `waits` by the host;
    - `allocations` from the driver, and `modules` loaded.
    """
    from fandhe.backends.gpu.trace import GpuTrace

    gpu = open_gpu("counters", name) if (name := full_name("counters", device)) != CPU else None
    return gpu.device.counts.copy() if isinstance(gpu, GpuTrace) else Counter()


class DeviceName(str):
    """A device's name, with the attributes that JAX programs read from a device."""

    __slots__ = ()

    @property
    def platform(self) -> str:
        return CPU if self == CPU else "gpu"

    @property
    def id(self) -> int:
        return int(self.partition(":")[2] or 0)


def _gpus() -> list[DeviceName]:
    cuda = (f"cuda:{index}" for index in backend("cuda").indices())
    return list(map(DeviceName, [*cuda, *["metal"] * backend("metal").count()]))


def devices(backend: str | None = None) -> list[DeviceName]:
    """The names of the devices that work here, `"cpu"` first.

    With `backend`, only those of one kind: "cpu", "cuda", "metal" or "gpu". It raises if there are none.

    >>> devices()[0]
    'cpu'
    """
    if backend == CPU:
        return [DeviceName(CPU)]
    if backend is None:
        return [DeviceName(CPU), *_gpus()]
    if found := [name for name in _gpus() if backend in ("gpu", name.partition(":")[0])]:
        return found
    raise DeviceError(f"devices: there is no {backend!r} device here, only {', '.join(devices())}.")
