"""Finds devices by name, and moves values between them. A GPU's back end is imported when it is named."""

from __future__ import annotations

import importlib
import itertools
import re
import threading
from types import ModuleType

from fandhe.core.admission import check_dtypes
from fandhe.core.devices import CPU, OPENED, Bound, Located, Residence, device_of, is_traced, recorder
from fandhe.core.errors import ArgumentError, DeviceError, UnsupportedError
from fandhe.core.ownership import snapshot
from fandhe.core.spec import Value, describe
from fandhe.core.trace import check_live, concrete

_opening = threading.Lock()


def full_name(operation: str, device: object) -> str:
    """The name that `x.device` gives for a device, which need not be present."""
    if not isinstance(device, str) or not re.fullmatch(r"cpu|metal|cuda(:(0|[1-9][0-9]*))?", device):
        raise ArgumentError(
            f'{operation}: there is no device {device!r}. Use "cpu", "cuda", "cuda:1" or "metal".'
        )
    return "cuda:0" if device == "cuda" else device


def backend(name: str) -> ModuleType:
    return importlib.import_module(f"fandhe.backends.{name.partition(':')[0]}")


def gpu(operation: str, name: str) -> Residence:
    with _opening:
        if name not in OPENED:
            try:
                device = backend(name).open_device(int(name.partition(":")[2] or 0))
            except DeviceError as error:
                raise DeviceError(f"{operation}: {name} cannot be used. {error}") from None
            from fandhe.backends.gpu.residence import Gpu

            OPENED[name] = Gpu(device)
        return OPENED[name]


def devices() -> list[str]:
    """The names of the devices that work here, `"cpu"` first.

    >>> devices()[0]
    'cpu'
    """
    cuda = (f"cuda:{index}" for index in range(backend("cuda").count()))
    return list(itertools.chain([CPU], cuda, ["metal"] * backend("metal").count()))


def being_traced_for(name: str) -> Located | None:
    """The trace that is recording a function for the GPU `name`, which need not be present."""
    trace = recorder()
    return trace if name != CPU and trace is not None and trace.location == name else None


def move(operation: str, value: Value, device: object) -> Value:
    """`value` on a device: itself if it is there already."""
    name = full_name(operation, device)
    if device_of(value) == name:
        return value
    if is_traced(value):
        check_live(operation, value)
        raise UnsupportedError(
            f"{operation}: this {describe(value)} value is traced by {value.trace.transform}, and cannot be "
            f"moved to {name}. Move the arguments before the call, or the results after it."
        )
    elements = concrete(value, operation)
    if name == CPU:
        return elements
    check_dtypes(operation, name, [elements])
    trace = being_traced_for(name)
    return gpu(operation, name).put(elements) if trace is None else Bound(trace, snapshot(elements))
