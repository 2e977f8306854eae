"""Cuts a program into segments: runs of steps that the host only queues, and so can record and replay."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from fandhe.backends.gpu.device import Device
from fandhe.backends.gpu.routines.primitives import DevicePrimitive
from fandhe.compiler import ir

# Past this many steps, a recording would take more memory than it is worth.
LONGEST_RECORDING = 1 << 14


def length_of(steps: list[ir.Step]) -> float:
    """How many steps run, or infinity if the host has to look at a value on the way."""
    total = 0.0
    for step in steps:
        match step:
            case ir.For(_, int(length)):
                total += length and length * (1 + length_of(step.body))
            case ir.For() | ir.While() | ir.Switch() | ir.HostCall():
                return math.inf
            case ir.DeviceCall(DevicePrimitive(replays=False)):
                return math.inf
            case _:
                total += 1
    return total


@dataclass(eq=False)
class Segment:
    steps: list[ir.Step]
    length: float

    @property
    def is_worth_recording(self) -> bool:
        return 1 < self.length <= LONGEST_RECORDING


def segments_of(steps: list[ir.Step]) -> list[Segment]:
    """A step that cannot be recorded is a segment of its own."""
    segments: list[Segment] = []
    for step in steps:
        length = length_of([step])
        if not segments or segments[-1].length + length > LONGEST_RECORDING:
            segments.append(Segment([], 0))
        segments[-1].steps.append(step)
        segments[-1].length += length
    return segments


class Recordings:
    """The recorded segments of a program, for one set of addresses. Each first runs `patience` times."""

    def __init__(self, patience: int) -> None:
        self._patience = patience
        self._runs: dict[Segment, int] = {}
        self._replays: dict[Segment, Callable[[], None] | None] = {}

    def run(self, device: Device, segment: Segment, queue: Callable[[list[ir.Step]], None]) -> None:
        if segment not in self._replays:
            runs = self._runs[segment] = self._runs.get(segment, 0) + 1
            if runs > self._patience:
                self._replays[segment] = device.capture(lambda: queue(segment.steps))
        if replay := self._replays.get(segment):
            replay()
        else:
            queue(segment.steps)
