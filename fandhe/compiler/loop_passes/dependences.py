"""Dependence analysis: how far up a block a step may move, and which nests can then be grouped."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypeVar

from fandhe.compiler import ir

# Nests this small join others that they have nothing in common with, since a call costs more than they do.
_TINY = 64


class Hazards:
    """The last position in a block at which each piece of memory was read, and written."""

    def __init__(self) -> None:
        self.read: dict[ir.Buffer, int] = {}
        self.written: dict[ir.Buffer, int] = {}
        self.fence = -1

    def earliest(self, step: ir.Step) -> int:
        """The last position that `step` must not come before, or -1."""
        after = [self.written.get(buffer.root, -1) for buffer in step.reads()]
        for buffer in step.writes():
            after += self.read.get(buffer.root, -1), self.written.get(buffer.root, -1)
        return max([self.fence, *after])

    def note(self, step: ir.Step, position: int) -> None:
        if isinstance(step, ir.Fence):
            self.fence = position
        for table, buffers in ((self.read, step.reads()), (self.written, step.writes())):
            for buffer in buffers:
                table[buffer.root] = max(position, table.get(buffer.root, -1))

    def neighbours(self, step: ir.Step) -> list[int]:
        """The positions that `step` could join, best first: its last producer, then those with its inputs."""
        earliest = self.earliest(step)
        sharing = {self.read.get(buffer.root, -1) for buffer in step.reads() if buffer.size > 1}
        return [position for position in sorted({earliest, *sharing}) if position >= max(earliest, 0)]


class Group(Protocol):
    def accepts(self, nest: ir.Nest) -> bool: ...

    def add(self, nest: ir.Nest) -> None: ...


G = TypeVar("G", bound=Group)


def group_nests(
    steps: list[ir.Step], start: Callable[[ir.Nest], G], finish: Callable[[G], list[ir.Step]]
) -> list[ir.Step]:
    """Moves each nest up into the best group that accepts it, or starts a group. Other steps stay put."""
    placed: list[ir.Step] = []
    groups: dict[int, G] = {}
    latest: dict[tuple[int, ...], int] = {}
    hazards = Hazards()
    for step in steps:
        position = len(placed)
        if isinstance(step, ir.Nest):
            candidates = hazards.neighbours(step)
            if step.size <= _TINY and latest.get(step.extents, -1) > hazards.earliest(step):
                candidates.append(latest[step.extents])
            position = next((i for i in candidates if i in groups and groups[i].accepts(step)), position)
            if position in groups:
                groups[position].add(step)
            else:
                groups[position], latest[step.extents] = start(step), position
        if position == len(placed):
            placed.append(step)
        hazards.note(step, position)
    return [each for i, step in enumerate(placed) for each in (finish(groups[i]) if i in groups else [step])]
