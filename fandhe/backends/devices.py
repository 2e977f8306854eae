"""Finds devices by name, and moves values between them. A GPU's back end is imported when it is named."""

from __future__ import annotations

import functools
import importlib
import itertools
import re
import threading
from types import ModuleType
from typing import Any

from fandhe.core.admission import check_dtypes, check_step, check_together
from fandhe.core.devices import (
    CPU,
    OPENED,
    Bound,
    Located,
    Residence,
    Resident,
    device_of,
    is_traced,
    recorder,
)
from fandhe.core.errors import ArgumentError, DeviceError, UnsupportedError
from fandhe.core.ownership import snapshot
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Value, describe
from fandhe.core.trace import Params, Tracer, check_live, concrete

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


def is_traced_for(name: str) -> bool:
    """Whether a function is being recorded for the GPU `name`, which need not be present."""
    return name != CPU and (trace := recorder()) is not None and trace.location == name


class _Constants(Located):
    """The trace of the values that are `Bound` for one GPU. It is below all others but the GPU's own."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.location, self.level, self.handle = name, -1, self.process

    def process(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        check_together(primitive.name, self.location, args)
        if not is_traced_for(self.location) or Resident in map(type, args):
            put = gpu(primitive.name, self.location).put
            return primitive(*(put(x.elements) if type(x) is Bound else x for x in args), **params)
        out = primitive(*(x.elements if type(x) is Bound else x for x in args), **params)
        if primitive.multiple:
            return [each if isinstance(each, Tracer) else Bound(self, snapshot(each)) for each in out]
        check_step(self.location, primitive, args, out)
        return Bound(self, snapshot(out))


_constants = functools.cache(_Constants)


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
    return (
        Bound(_constants(name), snapshot(elements))
        if is_traced_for(name)
        else gpu(operation, name).put(elements)
    )
