"""Buffer donation: puts an output in the memory of an input that the caller has given up.

It runs after the passes that move or merge steps, since they take it that no input is written.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Callable, Sequence

from fandhe.compiler import ir
from fandhe.compiler.ir import indices
from fandhe.compiler.ir.expressions import walk
from fandhe.core.dtypes import DType


def _reads_before_writing(step: ir.Step, old: ir.Buffer, new: ir.Buffer) -> bool:
    """Whether a step that reads `old` and writes `new` is done with each element when it replaces it."""
    if isinstance(step, ir.Kernel):
        nests = step.nests
    elif isinstance(step, ir.Gemm) and step.epilogue:
        operands = (step.a.buffer, step.b.buffer, step.c, *([step.bias.buffer] if step.bias else []))
        if any(x.root in (old, new) for x in operands):
            return False
        nests = [step.epilogue]
    else:
        return False
    stores = [(i, store) for i, nest in enumerate(nests) for store in nest.stores if store.buffer.root is new]
    position, store = stores[0]
    writer = nests[position]
    if len(stores) > 1 or store.combine or writer.patch:
        return False
    earlier = writer.stores[: writer.stores.index(store) + 1]
    loaded = set(walk(expr for each in earlier for expr in (each.value, each.index)))
    row = indices.row_length(store.index)
    return all(
        load.args[0] is store.index and load in loaded
        if i == position
        else i < position and row is not None and indices.row_length(load.args[0]) == row
        for i, nest in enumerate(nests)
        for load in nest.loads
        if load.data.root is old
    )


def reuse_inputs(
    program: ir.Program, donated: Sequence[int], may_overwrite: Callable[[int, ir.Buffer], bool]
) -> ir.Program:
    """The program, changed in place, with `reused` filled in.

    `may_overwrite` says whether the back end lets the step at a position be the first to write to an input.
    """
    steps, places = program.steps, {output: i for i, output in enumerate(program.outputs)}
    readers, writers = defaultdict[ir.Buffer, list[int]](list), defaultdict[ir.Buffer, list[int]](list)
    for i, step in enumerate(steps):
        for table, buffers in ((readers, step.reads()), (writers, step.writes())):
            for root in {buffer.root for buffer in buffers}:
                table[root].append(i)
    copies: set[ir.Step] = set()

    def merge(position: int, new: ir.Buffer, start: int) -> bool:
        """Merges the two if it is safe for `new` to be written from the step `start` on."""
        old = program.inputs[position]
        if new not in places or (new.size, new.dtype) != (old.size, old.dtype):
            return False
        last = max(readers[old], default=-1)
        if last > start or (last == start and not _reads_before_writing(steps[start], old, new)):
            return False
        if not may_overwrite(start, old):
            return False
        old.home, program.reused[position] = new, places.pop(new)
        return True

    # An output that starts as a copy of the input gains most, since the copy goes.
    for position in donated:
        for i in readers[program.inputs[position]]:
            copy = steps[i]
            if not isinstance(copy, ir.Copy):
                continue
            first, second, *_ = *writers[copy.target.root], len(steps), len(steps)
            if first == i and merge(position, copy.target.root, second):
                copies.add(copy)
                break
    free = defaultdict[tuple[int, DType], list[tuple[int, int]]](list)
    for start, i in sorted((writers[new][0], i) for new, i in places.items() if writers[new]):
        free[program.outputs[i].size, program.outputs[i].dtype].append((start, i))
    for position in (position for position in donated if position not in program.reused):
        old = program.inputs[position]
        fitting = free[old.size, old.dtype]
        for k in range(bisect.bisect(fitting, (max(readers[old], default=0),)), len(fitting)):
            if merge(position, program.outputs[fitting[k][1]], fitting[k][0]):
                del fitting[k]
                break
    steps[:] = [step for step in steps if step not in copies]
    return program
