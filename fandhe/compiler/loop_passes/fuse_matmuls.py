"""Groups narrow matrix products, and the nests between them, into chains that take a few rows at a time.

A network of narrow layers and its gradient then stay in cache from end to end. A product that sums over the
rows, as the gradient of a weight does, is a reduction like any other.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from fandhe.compiler import ir
from fandhe.compiler.ir import expressions, indices
from fandhe.compiler.loop_passes.dependences import Hazards
from fandhe.compiler.loop_passes.flatten_costly import flatten_costly
from fandhe.compiler.loop_passes.plan_memory import place_spans
from fandhe.compiler.loop_passes.tile import partial_length
from fandhe.primitives.elementwise import add

# A product is narrow if its small matrix stays in cache beside the tiles.
_NARROW_BYTES = 1 << 16
# Below these, there are too few tiles to share, or whole arrays stay in cache anyway.
_LEAST_ROWS = 2048
_LEAST_BYTES = 1 << 18
_TILE_BYTES = 1 << 17
# FD_TILE_BYTES in abi.h, less room for a sum over one tile.
_LOCAL_BYTES = (1 << 19) - _NARROW_BYTES
# Whole vectors, and whole tiles of the product's microkernel.
_ROW_UNIT = 48
_LONGEST_TILE = 8 * _ROW_UNIT
_MOST_TASKS = 32
_TILES_PER_TASK = 4
# A chain ends once this many steps in a row have not joined it, which keeps the pass linear.
_LOOKAHEAD = 64

Stage = ir.Nest | ir.Gemm
# For each access to memory, how many elements belong to a row. None if it does not keep to its own row.
Lengths = list[tuple[ir.Buffer, int | None]]


def _row_length(view: ir.Strided, row_axis: int, columns: int) -> int | None:
    row, column = view.strides[row_axis], view.strides[1 - row_axis]
    low, high = view.offset.bounds or (-1, -1)
    return row if low >= 0 and column >= 0 and high + column * (columns - 1) < row else None


def _narrow_rows(step: ir.Step) -> int:
    """The number of rows that a narrow product runs over, or sums over. 0 for any other step."""
    if not isinstance(step, ir.Gemm) or len(step.shape) != 2:
        return 0
    (m, n), itemsize = step.shape, step.c.dtype.itemsize
    rows, width = max(m, step.depth), min(m, step.depth)
    large = rows >= _LEAST_ROWS and rows * max(width, n) * itemsize >= _LEAST_BYTES
    return rows if large and width * n * itemsize <= _NARROW_BYTES else 0


def _sums(stage: Stage) -> list[ir.Buffer]:
    """The buffers that it reduces to across the rows."""
    if isinstance(stage, ir.Gemm):
        return [stage.c] if stage.depth > stage.shape[0] else []
    return [store.buffer for store in stage.reductions if not store.index.axes & 1]


def _lengths(step: ir.Step, rows: int) -> Lengths | None:
    """None if the step cannot be run on some of `rows` at a time."""
    found: Lengths
    if isinstance(step, ir.Nest) and step.extents and not step.patch and not step.ordered:
        own, found = step.extents[0], [(buffer, indices.row_length(i)) for buffer, i in step.accesses()]
    elif isinstance(step, ir.Gemm) and (own := _narrow_rows(step)):
        (m, n), a, b = step.shape, step.a, step.b
        if _sums(step):
            found = [(a.buffer, _row_length(a, 1, m)), (b.buffer, _row_length(b, 0, n)), (step.c, None)]
        else:
            found = [(a.buffer, _row_length(a, 0, step.depth)), (b.buffer, None), (step.c, n)]
        found += [(buffer, None) for buffer in ir.steps.loaded([a.offset, b.offset])]
    else:
        return None
    return (
        None if own % rows else [(buffer.root, length and length * own // rows) for buffer, length in found]
    )


class _Group:
    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.stages: list[Stage] = []
        self.lengths: dict[ir.Buffer, int | None] = {}
        self.written: set[ir.Buffer] = set()

    def take(self, step: ir.Step) -> bool:
        """Adds the step, if all that it shares with the others through writes is shared row by row."""
        found = _lengths(step, self.rows)
        if found is None:
            return False
        assert isinstance(step, Stage)
        lengths: dict[ir.Buffer, int | None] = {}
        for root, length in found:
            lengths[root] = length if lengths.get(root, self.lengths.get(root, length)) == length else None
        written = {buffer.root for buffer in step.writes()}
        new_sums = {buffer.root for buffer in _sums(step)} - self.lengths.keys()
        if any(
            not n and (root in written or root in self.written)
            for root, n in lengths.items()
            if root not in new_sums
        ):
            return False
        self.stages.append(step)
        self.lengths |= lengths
        self.written |= written
        return True


def _roots(step: ir.Step) -> list[ir.Buffer]:
    return list(dict.fromkeys(buffer.root for buffer in (*step.reads(), *step.writes())))


def _place_tiles(chain: ir.Chain, private: Iterable[ir.Buffer]) -> None:
    """Chooses the size of a tile, and where in the thread's memory each private buffer has its rows."""
    spans: dict[ir.Buffer, list[int]] = {root: [] for root in private}
    for moment, stage in enumerate(chain.stages):
        for root in spans.keys() & _roots(stage):
            spans[root] = [*(spans[root][:1] or [moment]), moment]
    unit_bytes = {root: root.nbytes // chain.rows * _ROW_UNIT for root in spans}
    offsets, size = place_spans(spans, unit_bytes)
    units = max(1, min(_TILE_BYTES // max(size, 1), _LONGEST_TILE // _ROW_UNIT))
    chain.tile = units * _ROW_UNIT
    chain.local = {
        root: units * at for root, at in offsets.items() if units * (at + unit_bytes[root]) <= _LOCAL_BYTES
    }
    chain.spare = min(units * size, _LOCAL_BYTES)


def _gather_partials(chain: ir.Chain) -> list[ir.Step]:
    """The nests that fold the tasks' copies of each reduction, always in the same order."""
    nests: list[ir.Step] = []
    for buffer, combine in chain.combines.items():
        element = indices.axis(1, buffer.size) if buffer.size > 1 else indices.fixed(0)
        position = indices.combine([(indices.axis(0, chain.tasks), partial_length(buffer)), (element, 1)])
        store = ir.Store(buffer, element, expressions.load(chain.partials[buffer], position), combine)
        nests.append(ir.Nest((chain.tasks, buffer.size) if buffer.size > 1 else (chain.tasks,), [store]))
    return nests


def _finish(group: _Group, users: Counter[ir.Buffer]) -> list[ir.Step]:
    """A chain, unless the stages would gain nothing that an epilogue does not."""
    inside = Counter(root for stage in group.stages for root in _roots(stage))
    stages = [
        part
        for each in group.stages
        for part in ([each] if isinstance(each, ir.Gemm) else flatten_costly(each))
    ]
    lengths = {root: length for stage in stages for root, length in _lengths(stage, group.rows) or ()}
    private = [
        buffer.root
        for stage in stages
        for buffer in stage.writes()
        if buffer.root.role == "temporary" and inside[buffer.root] == users[buffer.root]
        if not buffer.patched and (lengths[buffer.root] or 0) * group.rows == buffer.root.size
    ]
    if len(group.stages) < 3 or not private or not any(isinstance(stage, ir.Gemm) for stage in stages):
        return list(group.stages)
    chain = ir.Chain(stages, group.rows)
    _place_tiles(chain, private)
    tiles = -(-chain.rows // chain.tile)
    tasks = 1 << max(2, min(_MOST_TASKS, tiles // _TILES_PER_TASK)).bit_length() - 1
    chain.rows_per_task = -(-chain.rows // (tasks * _ROW_UNIT)) * _ROW_UNIT
    for stage in stages:
        combines = (
            {store.buffer: store.combine for store in stage.reductions} if isinstance(stage, ir.Nest) else {}
        )
        for buffer in _sums(stage):
            chain.combines[buffer] = combines.get(buffer) or add
            chain.partials[buffer] = ir.Buffer(chain.tasks * partial_length(buffer), buffer.dtype)
    return [chain, *_gather_partials(chain)]


def _grow(group: _Group, pending: list[ir.Step]) -> list[ir.Step]:
    """Moves steps into the group from the end of `pending`. Returns the others that can run before it."""
    ahead: list[ir.Step] = []
    behind: list[ir.Step] = []
    # Position 0 is the group, and 1 is after it.
    hazards, misses = Hazards(), 0
    hazards.note(group.stages[0], 0)
    while pending and misses < _LOOKAHEAD:
        step = pending.pop()
        earliest, misses = hazards.earliest(step), misses + 1
        if earliest < 1 and group.take(step):
            hazards.note(step, 0)
            misses = 0
        elif earliest < 0 and isinstance(step, Stage):
            ahead.append(step)
        else:
            hazards.note(step, 1)
            behind.append(step)
    pending += reversed(behind)
    return ahead


def _fuse_block(steps: list[ir.Step], users: Counter[ir.Buffer]) -> list[ir.Step]:
    done: list[ir.Step] = []
    pending = steps[::-1]
    narrow = {step: rows for step in steps if (rows := _narrow_rows(step))}
    while narrow and pending:
        step = pending.pop()
        nearby = (step, *pending[: -_LOOKAHEAD - 1 : -1])
        group = _Group(next((narrow[each] for each in nearby if each in narrow), 0))
        if group.rows and group.take(step):
            done += [*_grow(group, pending), *_finish(group, users)]
        else:
            done.append(step)
    return done + pending[::-1]


def fuse_matmuls(program: ir.Program) -> ir.Program:
    """The program, changed in place, with each run of narrow products over many rows as one `Chain`."""
    if any(map(_narrow_rows, program.all_steps())):
        users = Counter(root for step in program.all_steps() if not step.blocks for root in _roots(step))
        for block in program.all_blocks():
            block[:] = _fuse_block(block, users)
    return program
