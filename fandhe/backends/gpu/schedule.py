"""Maps loop nests onto GPU threads and blocks.

Neighbouring threads take neighbouring steps of the innermost loop, so that their accesses coalesce. Nests
that work row by row, as in softmax, share a kernel, and pass their results on in shared memory.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
import operator
from collections import Counter
from collections.abc import Iterable
from functools import partial

from fandhe.backends.gpu.dialect import THREADS, WARP
from fandhe.compiler import ir
from fandhe.compiler.ir import indices
from fandhe.compiler.ir.expressions import Expr, load
from fandhe.compiler.loop_passes.dependences import group_nests
from fandhe.core.dtypes import DType
from fandhe.primitives import arithmetic
from fandhe.primitives.elementwise import add

# About how many threads keep a GPU busy.
_BUSY = 1 << 16
# A reduction is split once a thread would take so many steps, and each then takes at least so many.
_LONG, _SHORT = 128, 16
_MOST_PARTS = 256
# Half of what Apple's GPUs have for a block, which leaves room for the reductions.
_SHARED_BYTES = 1 << 14
_LARGEST_KERNEL = 1600

Loops = tuple[int, ...]


@dataclasses.dataclass(eq=False)
class Grid(ir.Kernel):
    """A kernel in which `lanes` threads take each row, and a block takes a `tile` of rows.

    For each nest, the loops `outer` number the rows, and a row's threads share the steps of the others. With
    several `parts`, so many teams of `lanes` take each row, and reduce to their own part of `partials`.
    """

    outer: list[Loops] = dataclasses.field(default_factory=list)
    lanes: int = 1
    parts: int = 1
    # Whether its stores combine atomically.
    atomic: bool = False

    @property
    def tasks(self) -> int:
        """The number of blocks."""
        return -(-self.rows * self.parts // self.tile)


def _grid(nests: list[ir.Nest], outer: list[Loops], lanes: int = 1, *, atomic: bool = False) -> Grid:
    rows = math.prod(nests[0].extents[loop] for loop in outer[0])
    return Grid(nests, rows, THREADS // lanes, outer=outer, lanes=lanes, atomic=atomic)


def _loops(nest: ir.Nest, mask: int = -1) -> Loops:
    return tuple(loop for loop in range(len(nest.extents)) if mask >> loop & 1)


def _lanes(length: int) -> int:
    """How many threads share a row of `length` elements."""
    enough = 1 << (length - 1).bit_length()
    return min(enough, max(WARP, enough // 8), THREADS)


def _split_reductions(nest: ir.Nest) -> list[ir.Nest]:
    """One nest for each set of loops that is reduced. The last also makes the stores that reduce nothing."""
    kinds = list(dict.fromkeys(store.index.axes for store in nest.reductions))
    if len(kinds) < 2:
        return [nest]

    def part(kind: int) -> ir.Nest:
        stores = [
            store if store.combine or kind == kinds[-1] else dataclasses.replace(store, kept=False)
            for store in nest.stores
            if store.combine is None or store.index.axes == kind
        ]
        return ir.Nest(nest.extents, stores)

    return list(map(part, kinds))


def _prefix(nest: ir.Nest, rows: int) -> Loops | None:
    """The leading loops that take `rows` steps together, if every reduction is over just the others."""
    steps = list(itertools.accumulate(nest.extents, operator.mul, initial=1))
    if nest.patch or rows not in steps:
        return None
    count = steps.index(rows)
    return tuple(range(count)) if all(s.index.axes == (1 << count) - 1 for s in nest.reductions) else None


def _stays_in_row(nest: ir.Nest, outer: Loops, buffer: ir.Buffer, index: Expr) -> bool:
    extents = nest.extents[: len(outer)]
    row = indices.ravel(list(map(indices.axis, outer, extents)), extents)
    length, rest = divmod(buffer.size, math.prod(extents))
    low, high = indices.bounds(indices.combine([(index, 1), (row, -length)]))
    return not rest and low >= 0 and high < length


def _row_kernel(nests: list[ir.Nest]) -> Grid | None:
    """One kernel for the nests, if one reduces rows, and no row needs what another row writes."""
    first = next((nest for nest in nests if nest.reductions), None)
    if first is None or sum(nest.cost for nest in nests) > _LARGEST_KERNEL:
        return None
    rows = math.prod(first.extents[loop] for loop in _loops(first, first.reductions[0].index.axes))
    outer = [loops for nest in nests if (loops := _prefix(nest, rows)) is not None]
    length = max(nest.size for nest in nests) // rows
    if len(outer) < len(nests) or (rows * THREADS < _BUSY and length > _SHORT * THREADS):
        return None
    written = {buffer.root for nest in nests for buffer in nest.writes()}
    for nest, loops in zip(nests, outer, strict=True):
        if not all(_stays_in_row(nest, loops, *each) for each in nest.accesses() if each[0].root in written):
            return None
    return _grid(nests, outer, _lanes(length))


def _reduction(nest: ir.Nest, generic: bool) -> list[ir.Step]:
    """The kernel for a reduction, and if it is split into parts, a second that adds them up."""
    kept = _loops(nest, nest.reductions[0].index.axes)
    rows = math.prod(nest.extents[loop] for loop in kept)
    length = nest.size // rows
    by_columns = len(nest.extents) - 1 in kept and rows >= WARP
    grid = _grid([nest], [kept], 1 if by_columns else _lanes(length))
    if length >= _LONG * grid.lanes:
        grid.parts = max(1, min(_MOST_PARTS, _BUSY // (rows * grid.lanes), length // (_SHORT * grid.lanes)))
    steps: list[ir.Step] = [grid]
    two_passes = generic or grid.parts > 1
    for buffer, combine in {s.buffer: s.combine for s in nest.reductions if two_passes}.items():
        partials = grid.partials[buffer] = ir.Buffer(grid.parts * buffer.size, buffer.dtype)
        element = indices.axis(0, buffer.size)
        position = indices.combine([(indices.axis(1, grid.parts), buffer.size), (element, 1)])
        total = ir.Nest(
            (buffer.size, grid.parts), [ir.Store(buffer, element, load(partials, position), combine)]
        )
        steps.append(_grid([total], [(0,)], _lanes(grid.parts)))
    return steps


def _unfused(nest: ir.Nest, atomic: frozenset[DType], generic: bool) -> list[ir.Step]:
    if nest.reductions:
        return _reduction(nest, generic)
    commutes = all(
        store.combine in (add, arithmetic.maximum, arithmetic.minimum) and store.buffer.dtype in atomic
        for store in nest.stores
    )
    if nest.ordered and commutes and _roots(nest.writes()).isdisjoint(_roots(nest.reads())):
        return [_grid([nest], [_loops(nest)], atomic=True)]
    return [_grid([nest], [_loops(nest, ~nest.ordered)])]


def _roots(buffers: Iterable[ir.Buffer]) -> set[ir.Buffer]:
    return {buffer.root for buffer in buffers}


def _users(steps: Iterable[ir.Step]) -> Counter[ir.Buffer]:
    return Counter(root for step in steps for root in _roots([*step.reads(), *step.writes()]))


def _control_buffers(step: ir.Step) -> list[ir.Buffer]:
    """What a loop or a branch needs in memory, whoever else uses it."""
    if isinstance(step, ir.While):
        return [step.flag, *step.carries]
    if isinstance(step, ir.For):
        return [*step.limits, *step.carries]
    return [step.selector] if isinstance(step, ir.Switch) else []


def _use_shared_memory(grid: Grid, users: Counter[ir.Buffer]) -> None:
    """Moves the temporaries that only this kernel uses into shared memory, smallest first."""
    inside, room = _users(grid.nests), _SHARED_BYTES
    for buffer in sorted(dict.fromkeys(grid.writes()), key=lambda buffer: buffer.nbytes):
        needed = grid.tile * buffer.nbytes // grid.rows
        if buffer.root.role == "temporary" and inside[buffer.root] == users[buffer.root] and needed <= room:
            grid.local[buffer] = buffer.size // grid.rows
            room -= needed


class _Group:
    def __init__(self, nest: ir.Nest, *, closed: bool) -> None:
        self.nests, self._closed = [nest], closed

    def accepts(self, nest: ir.Nest) -> bool:
        return not self._closed and _row_kernel([*self.nests, nest]) is not None

    def add(self, nest: ir.Nest) -> None:
        self.nests.append(nest)


def schedule(program: ir.Program, *, atomic: frozenset[DType], generic: bool) -> ir.Program:
    """The program, changed in place, with every nest in a `Grid`.

    A `generic` program's kernels must not depend on its sizes, so nests never share a kernel, and every
    reduction takes two passes.
    """
    for block in program.all_blocks():
        block[:] = [
            each
            for step in block
            for each in (_split_reductions(step) if isinstance(step, ir.Nest) else [step])
        ]
    users = _users(step for step in program.all_steps() if not step.blocks)
    users.update(buffer.root for step in program.all_steps() for buffer in _control_buffers(step))

    def kernels(group: _Group) -> list[ir.Step]:
        grid = _row_kernel(group.nests) if len(group.nests) > 1 else None
        if grid is None:
            return _unfused(group.nests[0], atomic, generic)
        _use_shared_memory(grid, users)
        return [grid]

    for block in program.all_blocks():
        block[:] = group_nests(block, partial(_Group, closed=generic), kernels)
    return program
