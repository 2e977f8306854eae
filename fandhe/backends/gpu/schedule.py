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

from fandhe.backends.gpu.dialect import THREADS, WARP, GpuDialect
from fandhe.backends.gpu.vectors import vector_width
from fandhe.compiler import ir
from fandhe.compiler.ir import indices
from fandhe.compiler.ir.expressions import Expr, load
from fandhe.compiler.loop_passes.dependences import group_nests
from fandhe.core.dtypes import DType
from fandhe.primitives import arithmetic
from fandhe.primitives.elementwise import add

# About how many threads keep a GPU busy.
_BUSY = 1 << 18
# A reduction is split once a thread would take so many steps, and each then takes at least so many.
_LONG, _SHORT = 32, 4
# With fewer rows than this, a row that is longer than that is split among blocks, and so is not fused.
_FEW_ROWS, _LONG_ROW = 256, 4096
# Half of what Apple's GPUs have for a block, which leaves room for the reductions.
_SHARED_BYTES = 1 << 14
_LARGEST_KERNEL = 1600

Loops = tuple[int, ...]


@dataclasses.dataclass(eq=False)
class Grid(ir.Kernel):
    """A kernel in which `lanes` threads take each row, and a block takes a `tile` of rows.

    For each nest, the loops `outer` number the rows, and a row's threads share the steps of the others. With
    several `parts`, so many teams of `lanes` take each row, and reduce to their own part of `partials`.
    A row's threads are neighbours, unless the grid runs `across`, where neighbours have neighbouring rows.
    """

    outer: list[Loops] = dataclasses.field(default_factory=list)
    lanes: int = 1
    parts: int = 1
    # Whether its stores combine atomically.
    atomic: bool = False
    across: bool = False
    # For each nest, how many steps of its last loop a thread takes together. If that loop is among the
    # `outer`, they count as one row.
    widths: list[int] = dataclasses.field(default_factory=list)

    @property
    def tasks(self) -> int:
        """The number of blocks."""
        return -(-self.rows * self.parts // self.tile)


def _grid(nests: list[ir.Nest], outer: list[Loops], lanes: int = 1, *, atomic: bool = False) -> Grid:
    rows = math.prod(nests[0].extents[loop] for loop in outer[0])
    return Grid(
        nests, rows, THREADS // lanes, outer=outer, lanes=lanes, atomic=atomic, widths=[1] * len(nests)
    )


def _loops(nest: ir.Nest, mask: int = -1) -> Loops:
    return tuple(loop for loop in range(len(nest.extents)) if mask >> loop & 1)


def _power_of_two(least: int) -> int:
    return 1 << max(0, least - 1).bit_length()


def _lanes(length: int) -> int:
    """How many threads share a row of `length` elements."""
    enough = _power_of_two(length)
    return min(enough, max(WARP, enough // 8), THREADS)


def _reducing(nest: ir.Nest, kept: Loops, *, across: bool, side_by_side: int) -> Grid:
    """If it runs `across`, a block takes at least `side_by_side` rows, where there are so many."""
    rows = math.prod(nest.extents[loop] for loop in kept)
    length = nest.size // rows
    most = THREADS // min(side_by_side, _power_of_two(rows))
    lanes = min(most, _power_of_two(min(length // _SHORT, _BUSY // rows))) if across else _lanes(length)
    return dataclasses.replace(_grid([nest], [kept], lanes), across=across)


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
    if len(outer) < len(nests) or (rows < _FEW_ROWS and length > _LONG_ROW):
        return None
    written = {buffer.root for nest in nests for buffer in nest.writes()}
    for nest, loops in zip(nests, outer, strict=True):
        if not all(_stays_in_row(nest, loops, *each) for each in nest.accesses() if each[0].root in written):
            return None
    return _grid(nests, outer, _lanes(length))


def _reduction(nest: ir.Nest, generic: bool) -> list[ir.Step]:
    """The kernel for a reduction, and if it is split into parts, a second that adds them up."""
    kept = _loops(nest, nest.reductions[0].index.axes)
    grid = _reducing(nest, kept, across=len(nest.extents) - 1 in kept, side_by_side=WARP)
    # Along a row, a step may be a vector.
    taken = nest.size // (grid.rows * grid.lanes * (1 if grid.across else 4))
    if taken >= _LONG:
        grid.parts = max(1, min(_BUSY // (grid.rows * grid.lanes), taken // _SHORT))
    steps: list[ir.Step] = [grid]
    two_passes = generic or grid.parts > 1
    for buffer, combine in {s.buffer: s.combine for s in nest.reductions if two_passes}.items():
        partials = grid.partials[buffer] = ir.Buffer(grid.parts * buffer.size, buffer.dtype)
        element = indices.axis(0, buffer.size)
        position = indices.combine([(indices.axis(1, grid.parts), buffer.size), (element, 1)])
        total = ir.Nest(
            (buffer.size, grid.parts), [ir.Store(buffer, element, load(partials, position), combine)]
        )
        steps.append(_reducing(total, (0,), across=grid.across, side_by_side=8))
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


def count_users(program: ir.Program) -> Counter[ir.Buffer]:
    """How many steps read or write each root."""
    users = _users(step for step in program.all_steps() if not step.blocks)
    users.update(buffer.root for step in program.all_steps() for buffer in _control_buffers(step))
    return users


def _use_shared_memory(grid: Grid, users: Counter[ir.Buffer]) -> None:
    """Moves the temporaries that only this kernel uses into shared memory, smallest first."""
    inside, room = _users(grid.nests), _SHARED_BYTES
    for buffer in sorted(dict.fromkeys(grid.writes()), key=lambda buffer: buffer.nbytes):
        needed = grid.tile * buffer.nbytes // grid.rows
        if buffer.root.role == "temporary" and inside[buffer.root] == users[buffer.root] and needed <= room:
            grid.local[buffer] = buffer.size // grid.rows
            room -= needed


def _use_vectors(grid: Grid, vector_bytes: int) -> None:
    for i, (nest, outer) in enumerate(zip(grid.nests, grid.outer, strict=True)):
        width = vector_width(nest, vector_bytes)
        if len(nest.extents) - 1 not in outer:
            grid.widths[i] = width if nest.size >= width * grid.rows * grid.lanes else 1
        elif len(grid.nests) == 1 and not nest.reductions:
            grid.widths[i], grid.rows = width, grid.rows // width


class _Group:
    def __init__(self, nest: ir.Nest, *, closed: bool) -> None:
        self.nests, self._closed = [nest], closed

    def accepts(self, nest: ir.Nest) -> bool:
        return not self._closed and _row_kernel([*self.nests, nest]) is not None

    def add(self, nest: ir.Nest) -> None:
        self.nests.append(nest)


def schedule(program: ir.Program, *, dialect: GpuDialect, generic: bool) -> ir.Program:
    """The program, changed in place, with every nest in a `Grid`.

    A `generic` program's kernels must not depend on its sizes, so nests never share a kernel, every
    reduction takes two passes, and there are no vectors.
    """
    for block in program.all_blocks():
        block[:] = [
            each
            for step in block
            for each in (_split_reductions(step) if isinstance(step, ir.Nest) else [step])
        ]
    users = count_users(program)

    def kernels(group: _Group) -> list[ir.Step]:
        grid = _row_kernel(group.nests) if len(group.nests) > 1 else None
        if grid is None:
            return _unfused(group.nests[0], dialect.atomic, generic)
        _use_shared_memory(grid, users)
        return [grid]

    for block in program.all_blocks():
        block[:] = group_nests(block, partial(_Group, closed=generic), kernels)
    for step in program.all_steps():
        if isinstance(step, Grid) and not generic:
            _use_vectors(step, dialect.vector_bytes)
    return program
