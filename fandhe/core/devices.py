"""Devices by name, and the values that live on them. `placement` decides where an operation runs.

A value on a GPU is a tracer of that device's own trace, which is below all other traces and never closes.
Primitives therefore find the device as they find a transform, and NumPy values pay nothing for it.
"""

from __future__ import annotations

import re
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from fandhe.core.errors import ArgumentError, DeviceError
from fandhe.core.spec import Shaped, Value, describe
from fandhe.core.trace import Trace, Tracer, open_traces

CPU = "cpu"

# How to open each kind of GPU, given its index. The back ends fill this in.
BACKENDS: dict[str, Callable[[int], DeviceTrace]] = {}
# The GPUs that have been opened, by name.
OPENED: dict[str, DeviceTrace] = {}
_opening = threading.Lock()


def full_name(operation: str, device: object) -> str:
    """The name that `x.device` gives for a device, which need not be present."""
    if not isinstance(device, str) or not re.fullmatch(r"cpu|metal|cuda(:(0|[1-9][0-9]*))?", device):
        raise ArgumentError(
            f'{operation}: there is no device {device!r}. Use "cpu", "cuda", "cuda:1" or "metal".'
        )
    return "cuda:0" if device == "cuda" else str(device)


def open_gpu(operation: str, name: str) -> DeviceTrace:
    """The trace of the GPU with this full name. The first call opens the device."""
    with _opening:
        if name not in OPENED:
            kind, _, index = name.partition(":")
            try:
                OPENED[name] = BACKENDS[kind](int(index or 0))
            except DeviceError as error:
                raise DeviceError(f"{operation}: {name} cannot be used. {error}") from None
        return OPENED[name]


class _Lease:
    """Shared by every value on a GPU and every `running_on` block for one. It dies with the last of them."""


# Empty while no GPU is in use, which lets the CPU's paths skip every question about devices.
leases: set[weakref.ref[_Lease]] = set()


def _lease() -> _Lease:
    for reference in leases.copy():
        if (lease := reference()) is not None:
            return lease
    lease = _Lease()
    leases.add(weakref.ref(lease, leases.discard))
    return lease


def gpu_in_use() -> bool:
    """Whether any value is on a GPU, or any function is being traced for one, in any thread."""
    return bool(leases)


class _Thread(threading.local):
    device = CPU
    lease: _Lease | None = None


_thread = _Thread()


@contextmanager
def running_on(device: str) -> Iterator[None]:
    """The tapes that this thread starts in the block are for `device`."""
    before = _thread.device, _thread.lease
    _thread.device, _thread.lease = device, _thread.lease if device == CPU else _lease()
    try:
        yield
    finally:
        _thread.device, _thread.lease = before


class LocatedTrace(Trace):
    """A trace whose values are on one device, or will be when its tape runs."""

    def __init__(self, transform: str) -> None:
        super().__init__(transform)
        self.location = _thread.device


class Donation(NamedTuple):
    """The `positions` of the donated arguments. Those that are `owned` may be overwritten after `take`."""

    positions: Sequence[int]
    owned: Sequence[int]
    take: Callable[[], None]


class DeviceTrace(LocatedTrace):
    """The trace of one GPU. Its `process` runs a primitive there."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.location, self.level, self.handle = name, -2, self.process

    def put(self, value: Value) -> Value:
        """Copies a NumPy value to the device."""
        raise NotImplementedError

    def fetch(self, value: DeviceValue) -> Value:
        """Copies a value from the device to NumPy."""
        raise NotImplementedError

    def snapshot(self, value: DeviceValue) -> DeviceValue:
        """`value`, or a copy if another library can write to its memory."""
        return value

    def call(self, tape: Any, args: Sequence[Value]) -> list[Value]:
        """Runs a compiled tape, on operands that `placement` has accepted and no transform follows."""
        raise NotImplementedError

    def call_donating(self, tape: Any, args: Sequence[Value], donation: Donation) -> list[Value]:
        """`call`, with the same donated positions each time."""
        raise NotImplementedError

    def wait(self) -> None:
        """Returns once all queued work is done."""
        raise NotImplementedError


class DeviceValue(Tracer):
    """Contiguous elements in a GPU's `memory`, which fandhe never writes again.

    Widening half precision to float32 is lazy: the result keeps its source in `narrow`, and its `memory` is
    None until a kernel needs it. So is transposing matrices of floats, whose source is in `turned`.
    """

    __slots__ = ("_lease", "memory", "narrow", "turned")
    trace: DeviceTrace

    def __init__(
        self, trace: DeviceTrace, memory: Any, like: Shaped, narrow: DeviceValue | None = None
    ) -> None:
        self.trace, self.memory, self.shape, self.dtype = trace, memory, like.shape, like.dtype
        self.narrow, self._lease = narrow, _lease()
        self.turned: DeviceValue | None = None

    def concrete(self, conversion: str, keeps_derivative: bool) -> Value:
        return self.trace.fetch(self)

    def with_parts(self, change: Callable[[Value], Value]) -> DeviceValue:
        """It has no parts, and only snapshots ask for them."""
        return self.trace.snapshot(self)

    def __repr__(self) -> str:
        return f"{describe(self)} on {self.trace.location}"


def device_values(trace: DeviceTrace, memories: Iterable[Any], likes: Iterable[Shaped]) -> list[Value]:
    """A `DeviceValue` for each memory. A training step has hundreds, so this avoids the constructor."""
    lease, new, values = _lease(), object.__new__, []
    for memory, like in zip(memories, likes, strict=True):
        x = new(DeviceValue)
        x.trace, x.memory, x._lease = trace, memory, lease
        x.shape, x.dtype, x.narrow, x.turned = like.shape, like.dtype, None, None
        values.append(x)
    return values


class DeviceConstant(Tracer):
    """A constant made with `device=` while tracing for that GPU. It stays on the host until the tape runs."""

    __slots__ = ("_lease", "elements")

    def __init__(self, trace: LocatedTrace, elements: Value) -> None:
        self.trace, self.elements, self.shape, self.dtype = trace, elements, elements.shape, elements.dtype
        self._lease = _lease()

    def concrete(self, conversion: str, keeps_derivative: bool) -> Value:
        return self.elements


def is_traced(value: Value) -> bool:
    """Whether a transform follows `value`. One that is merely on a GPU has known elements."""
    return isinstance(value, Tracer) and type(value) is not DeviceValue and type(value) is not DeviceConstant


def recorder() -> LocatedTrace | None:
    """The innermost trace that is recording a whole function, as `jit` and `scan` do."""
    return next((t for t in reversed(open_traces()) if t.epoch and isinstance(t, LocatedTrace)), None)


def device_of(value: Value) -> str:
    """Where a value is, or for one on a tape, where it will be."""
    if not leases or not isinstance(value, Tracer):
        return CPU
    if isinstance(value.trace, LocatedTrace):
        return value.trace.location
    return common_device(getattr(value, part) for part in value.parts)


def common_device(values: Iterable[Value]) -> str:
    """The first GPU that any of the values is on, or else the CPU."""
    return next((device for device in map(device_of, values) if device != CPU), CPU)
