"""Memory planning: packs the temporaries into one arena. Those with disjoint live ranges share memory."""

from __future__ import annotations

import bisect

from fandhe.compiler import ir

ALIGNMENT = 64


class _Lifetimes:
    """The first and last moment at which each temporary is used."""

    def __init__(self, program: ir.Program) -> None:
        self.spans: dict[ir.Buffer, list[int]] = {}
        self._now = 0
        self._loops: list[tuple[int, int, set[ir.Buffer]]] = []
        self._visit(program.steps)
        for start, end, touched in self._loops:
            for span in map(self.spans.__getitem__, touched):
                # What outlives one step of a loop is alive throughout the loop.
                if span[0] <= start or span[1] >= end:
                    span[:] = min(span[0], start), max(span[1], end)

    def _touch(self, buffers: list[ir.Buffer]) -> list[ir.Buffer]:
        self._now += 1
        roots = [buffer.root for buffer in buffers if buffer.root.role == "temporary"]
        for root in roots:
            self.spans.setdefault(root, [self._now, self._now])[1] = self._now
        return roots

    def _visit(self, steps: list[ir.Step]) -> set[ir.Buffer]:
        touched: set[ir.Buffer] = set()
        for step in steps:
            if not step.blocks:
                touched.update(self._touch([*step.reads(), *step.writes()]))
                continue
            own = [step.selector] if isinstance(step, ir.Switch) else _loop_state(step)
            inside = set(self._touch(own))
            start = self._now
            for block in step.blocks:
                inside |= self._visit(block)
            self._touch(own)
            if not isinstance(step, ir.Switch):
                self._loops.append((start, self._now, inside))
            touched |= inside
        return touched


def _loop_state(step: ir.Step) -> list[ir.Buffer]:
    assert isinstance(step, (ir.For, ir.While))
    if isinstance(step, ir.While):
        return [step.flag, *step.carries]
    swapped = [*step.swapping.buffers, step.swapping.addresses] if step.swapping else []
    return [step.counter, *step.limits, *step.carries, *swapped]


class _Arena:
    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []  # starts and ends, in order

    def take(self, size: int) -> int:
        fitting = [(end - start, i) for i, (start, end) in enumerate(self._gaps) if end - start >= size]
        if fitting:
            start, end = self._gaps.pop(min(fitting)[1])
            if start + size < end:
                bisect.insort(self._gaps, (start + size, end))
            return start
        start = self._gaps.pop()[0] if self._gaps and self._gaps[-1][1] == self.size else self.size
        self.size = start + size
        return start

    def give(self, start: int, size: int) -> None:
        end, i = start + size, bisect.bisect(self._gaps, (start,))
        if i < len(self._gaps) and self._gaps[i][0] == end:
            end = self._gaps.pop(i)[1]
        if i and self._gaps[i - 1][1] == start:
            start = self._gaps.pop(i - 1)[0]
        bisect.insort(self._gaps, (start, end))


def place_spans(
    spans: dict[ir.Buffer, list[int]], sizes: dict[ir.Buffer, int]
) -> tuple[dict[ir.Buffer, int], int]:
    """An offset for each buffer, given its first and last moment and its bytes, and the bytes in all."""
    events = [(moment, ends, i) for i, span in enumerate(spans.values()) for ends, moment in enumerate(span)]
    buffers, arena, offsets = list(spans), _Arena(), dict[ir.Buffer, int]()
    for _, ends, i in sorted(events):
        size = max(1, -(-sizes[buffers[i]] // ALIGNMENT)) * ALIGNMENT
        if ends:
            arena.give(offsets[buffers[i]], size)
        else:
            offsets[buffers[i]] = arena.take(size)
    return offsets, arena.size


def plan_memory(program: ir.Program) -> ir.Program:
    """The program, with its `offsets` and `arena_bytes` filled in."""
    spans = _Lifetimes(program).spans
    program.offsets, program.arena_bytes = place_spans(spans, {buffer: buffer.nbytes for buffer in spans})
    return program
