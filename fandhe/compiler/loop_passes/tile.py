"""Tiling and parallelisation: groups nests into kernels that take a few rows at a time, split among tasks.

A chain such as softmax then runs on each tile while it is in cache, and what it passes along needs only a
tile's worth of memory.
"""

from __future__ import annotations

import math
from collections import Counter

from fandhe.compiler import ir
from fandhe.compiler.ir import expressions, indices
from fandhe.compiler.loop_passes.dependences import group_nests

_TILE_BYTES = 1 << 15
_LOCAL_BYTES = 1 << 17
# Instructions that make a task worth waking a thread for.
_TASK_WORK = 1 << 18
_MOST_TASKS = 64
# Each task has its own copy of a reduction across rows, which pays only if it has this many rows to add.
_ROWS_PER_PARTIAL = 8
_LARGEST_KERNEL = 1600
# Nests with so few elements are in cache anyway, so they share only a small kernel, quick to compile.
_FEW_ELEMENTS = 256
_SMALL_KERNEL = 100
# A deep stack of like layers then repeats its kernels, and each is compiled once.
_MOST_NESTS = 12
# Tiles and tasks start at multiples of this where they can, so that vectors are full.
_VECTOR = 16


class _Group:
    def __init__(self, nest: ir.Nest) -> None:
        self.nests: list[ir.Nest] = []
        # For each piece of memory that is written: its row length, or None if it has no rows.
        self.rows: dict[ir.Buffer, int | None] = {}
        self.add(nest)

    def add(self, nest: ir.Nest) -> None:
        self.nests.append(nest)
        for store in nest.stores:
            if store.kept:
                length = indices.row_length(store.index)
                self.rows[store.buffer.root] = (
                    length if self.rows.get(store.buffer.root, length) == length else None
                )

    def accepts(self, nest: ir.Nest) -> bool:
        first = self.nests[0]
        if nest.patch or first.patch or not nest.extents or nest.extents[:1] != first.extents[:1]:
            return False
        together = (nest, *self.nests)
        largest = _LARGEST_KERNEL if max(n.size for n in together) > _FEW_ELEMENTS else _SMALL_KERNEL
        if len(self.nests) == _MOST_NESTS or sum(n.cost for n in together) > largest:
            return False
        return all(
            self.rows[buffer.root] is not None and self.rows[buffer.root] == indices.row_length(index)
            for buffer, index in nest.accesses()
            if buffer.root in self.rows
        )


def _round_up(rows: int) -> int:
    return -(-rows // _VECTOR) * _VECTOR if rows > _VECTOR else rows


def _work(nest: ir.Nest) -> int:
    """An element that has to be moved on its own, as in a transpose, takes as long as a whole vector."""
    steps = [indices.usual_step(index, len(nest.extents) - 1) for _, index in nest.accesses()]
    return nest.size * (nest.cost + _VECTOR * sum(step is None or abs(step) >= _VECTOR for step in steps))


def _split(kernel: ir.Kernel, lengths: dict[ir.Buffer, int | None]) -> None:
    nests, rows = kernel.nests, kernel.rows
    across = {store.buffer for nest in nests for store in nest.reductions if not store.index.axes & 1}
    tasks = min(_MOST_TASKS, sum(map(_work, nests)) // _TASK_WORK)
    if any(buffer.size > 1 for buffer in across):
        tasks = min(tasks, rows // _ROWS_PER_PARTIAL, _MOST_TASKS // 4)
    if nests[0].ordered or tasks < 2:
        tasks = 1
    # A power of two divides evenly among the usual numbers of cores.
    kernel.rows_per_task = min(rows, _round_up(-(-rows // (1 << tasks.bit_length() - 1))))
    row_bytes = sum(length * buffer.dtype.itemsize for buffer, length in lengths.items() if length)
    fitting = _round_up(max(1, _TILE_BYTES // max(row_bytes, 1)))
    if fitting < _VECTOR:
        fitting = 1 << round(math.log2(fitting))
    kernel.tile = min(fitting, kernel.rows_per_task) if len(nests) > 1 else kernel.rows_per_task
    if kernel.tasks > 1:
        ordered = [store.buffer for nest in nests for store in nest.reductions if store.buffer in across]
        kernel.partials = {
            b: ir.Buffer(kernel.tasks * partial_length(b), b.dtype) for b in dict.fromkeys(ordered)
        }


def partial_length(buffer: ir.Buffer) -> int:
    """The distance between two tasks' copies of a reduction: whole cache lines, so that they share none."""
    return -(-buffer.nbytes // 64) * 64 // buffer.dtype.itemsize


def _localise(kernel: ir.Kernel, lengths: dict[ir.Buffer, int | None], users: Counter[ir.Buffer]) -> None:
    inside = Counter(root for nest in kernel.nests for root in _roots(nest))
    room = _LOCAL_BYTES
    for buffer in dict.fromkeys(buffer for nest in kernel.nests for buffer in nest.writes()):
        length = lengths[buffer.root]
        private = buffer.root.role == "temporary" and inside[buffer.root] == users[buffer.root]
        if (
            length
            and private
            and not buffer.patched
            and (needed := kernel.tile * length * buffer.dtype.itemsize) <= room
        ):
            kernel.local[buffer] = length
            room -= needed


def _gather_partials(kernel: ir.Kernel) -> list[ir.Kernel]:
    """The kernels that fold the tasks' copies of each reduction, always in the same order."""
    stores: dict[int, list[ir.Store]] = {}
    combines = {store.buffer: store.combine for nest in kernel.nests for store in nest.reductions}
    for buffer, partials in kernel.partials.items():
        element = indices.axis(1, buffer.size) if buffer.size > 1 else indices.fixed(0)
        position = indices.combine([(indices.axis(0, kernel.tasks), partial_length(buffer)), (element, 1)])
        store = ir.Store(buffer, element, expressions.load(partials, position), combines[buffer])
        stores.setdefault(buffer.size, []).append(store)
    nests = [
        ir.Nest((kernel.tasks, size) if size > 1 else (kernel.tasks,), each) for size, each in stores.items()
    ]
    return [ir.Kernel(nests, kernel.tasks, kernel.tasks, kernel.tasks)] if nests else []


def _kernels(group: _Group, users: Counter[ir.Buffer]) -> list[ir.Step]:
    kernel = ir.Kernel(group.nests)
    if not group.nests[0].extents:
        return [kernel]
    kernel.rows = group.nests[0].extents[0]
    _split(kernel, group.rows)
    _localise(kernel, group.rows, users)
    return [kernel, *_gather_partials(kernel)]


def _roots(step: ir.Step) -> set[ir.Buffer]:
    return {buffer.root for buffer in (*step.reads(), *step.writes())}


def tile(program: ir.Program) -> ir.Program:
    """The program, changed in place, with every nest in a `Kernel`."""
    users = Counter(root for step in program.all_steps() for root in _roots(step) if not step.blocks)
    for block in program.all_blocks():
        block[:] = group_nests(block, _Group, lambda group: _kernels(group, users))
    return program
