"""Which device a value is on.

One on a GPU is a tracer of its device's own trace, which is below all others and never closes. So primitives
find the device as they find a transform, and NumPy values pay nothing for it.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from fandhe.core.spec import Shaped, Value, describe
from fandhe.core.trace import Trace, Tracer, open_traces

CPU = "cpu"

# The GPUs that have been opened, by name.
OPENED: dict[str, Residence] = {}
# The names of those, and of any that a function has been traced for. While there are none, nothing needs
# to look for one.
GPUS: set[str] = set()


class _Thread(threading.local):
    device = CPU


_thread = _Thread()


@contextmanager
def running_on(device: str) -> Iterator[None]:
    """The tapes that this thread starts meanwhile are for `device`."""
    if device != CPU:
        GPUS.add(device)
    before, _thread.device = _thread.device, device
    try:
        yield
    finally:
        _thread.device = before


class Located(Trace):
    """A trace whose values are on one device, or will be when its tape runs."""

    def __init__(self, transform: str) -> None:
        super().__init__(transform)
        self.location = _thread.device


class Residence(Located):
    """The trace of one GPU."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.location, self.level, self.handle = name, -2, self.process
        GPUS.add(name)

    def put(self, value: Value) -> Value:
        """A copy here of a NumPy value."""
        raise NotImplementedError

    def fetch(self, value: Resident) -> Value:
        """A NumPy copy of a value that is here."""
        raise NotImplementedError

    def wait(self) -> None:
        """Returns once all the work that was queued is done."""
        raise NotImplementedError


class Resident(Tracer):
    """Contiguous elements in a GPU's `memory`, which is never written again.

    One that is `narrow` widened to float32 gets memory only when its trace needs it. Until then that is None.
    """

    __slots__ = ("memory", "narrow")
    trace: Residence

    def __init__(self, trace: Residence, memory: Any, like: Shaped, narrow: Resident | None = None) -> None:
        self.trace, self.memory, self.shape, self.dtype = trace, memory, like.shape, like.dtype
        self.narrow = narrow

    def concrete(self, conversion: str, keeps_derivative: bool) -> Value:
        return self.trace.fetch(self)

    def __repr__(self) -> str:
        return f"{describe(self)} on {self.trace.location}"


class Bound(Tracer):
    """A constant that was asked for on a GPU while a function was traced for it. It goes with the tape."""

    __slots__ = ("elements",)

    def __init__(self, trace: Located, elements: Value) -> None:
        self.trace, self.elements, self.shape, self.dtype = trace, elements, elements.shape, elements.dtype

    def concrete(self, conversion: str, keeps_derivative: bool) -> Value:
        return self.elements


def is_traced(value: Value) -> bool:
    """Whether a transform follows `value`. One that is merely on a GPU has known elements."""
    return isinstance(value, Tracer) and type(value) is not Resident and type(value) is not Bound


def recorder() -> Located | None:
    """The innermost trace that is recording a whole function, as `jit` and `scan` do."""
    return next((t for t in reversed(open_traces()) if t.epoch and isinstance(t, Located)), None)


def device_of(value: Value) -> str:
    """Where a value is, or for one on a tape, where it will be."""
    if not GPUS or not isinstance(value, Tracer):
        return CPU
    if isinstance(value.trace, Located):
        return value.trace.location
    return common_device(getattr(value, part) for part in value.parts)


def common_device(values: Iterable[Value]) -> str:
    """The first GPU that any of the values is on, or else the CPU."""
    return next((device for device in map(device_of, values) if device != CPU), CPU)
