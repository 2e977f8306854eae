"""Values that live on a GPU.

Each is a tracer of its device's own trace, which is below all others and never closes. So primitives find
the device as they find a transform, and NumPy values pay nothing for it.
"""

from __future__ import annotations

from typing import Any

from fandhe.core.spec import Shaped, Value, describe
from fandhe.core.trace import Trace, Tracer

CPU = "cpu"

# The GPUs that have been opened, by name. While there are none, nothing needs to look for one.
OPENED: dict[str, Residence] = {}


class Residence(Trace):
    """The trace of one GPU."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name, self.level, self.handle = name, -1, self.process

    def put(self, operation: str, value: Value) -> Value:
        """A copy here of a NumPy value."""
        raise NotImplementedError

    def fetch(self, value: Resident) -> Value:
        """A NumPy copy of a value that is here."""
        raise NotImplementedError

    def wait(self) -> None:
        """Returns once all the work that was queued is done."""
        raise NotImplementedError


class Resident(Tracer):
    """Contiguous elements in a GPU's `memory`, which is never written again."""

    __slots__ = ("memory",)
    trace: Residence

    def __init__(self, trace: Residence, memory: Any, like: Shaped) -> None:
        self.trace, self.memory, self.shape, self.dtype = trace, memory, like.shape, like.dtype

    def concrete(self, conversion: str, keeps_derivative: bool) -> Value:
        return self.trace.fetch(self)

    def __repr__(self) -> str:
        return f"{describe(self)} on {self.trace.name}"


def is_traced(value: Value) -> bool:
    """Whether a transform follows `value`. One that is merely on a GPU has known elements."""
    return isinstance(value, Tracer) and type(value) is not Resident


def device_of(value: Value) -> str:
    """Where a value is. One that `jit` is tracing is nowhere yet, and counts as on the CPU."""
    if type(value) is Resident:
        return value.trace.name
    for part in value.parts if OPENED and isinstance(value, Tracer) else ():
        if (found := device_of(getattr(value, part))) != CPU:
            return found
    return CPU
