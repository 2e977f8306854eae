"""Makes a `Region` of each outermost loop that does only scalar work and small nests, and optimises it."""

from __future__ import annotations

from collections import Counter
from functools import cache

from fandhe.compiler import ir
from fandhe.compiler.ir import Buffer, regions
from fandhe.compiler.ir.expressions import Expr, code_size, literal, variable
from fandhe.compiler.loop_passes.swap_carries import LARGE_BYTES
from fandhe.compiler.region_passes.build_ssa import all_steps, build_ssa
from fandhe.compiler.region_passes.dead_code import remove_dead_code, remove_unread_stores
from fandhe.compiler.region_passes.distribute import distribute
from fandhe.compiler.region_passes.flatten_branches import flatten_branches
from fandhe.compiler.region_passes.fuse_nests import fuse_nests
from fandhe.compiler.region_passes.hoist_reserves import hoist_reserves
from fandhe.compiler.region_passes.parallelise import parallelise
from fandhe.compiler.region_passes.peel_edges import peel_edges
from fandhe.compiler.region_passes.promote import promote
from fandhe.compiler.region_passes.propagate import propagate
from fandhe.compiler.region_passes.skip_loops import skip_loops
from fandhe.compiler.region_passes.skip_zeros import skip_zeros
from fandhe.compiler.region_passes.unrotate import unrotate
from fandhe.compiler.region_passes.version_loops import version_loops
from fandhe.core.dtypes import INT64

# A larger nest is better off as a kernel, which has tiles and threads of its own.
_LARGEST_NEST = 1 << 14
_MOST_NEST_WORK = 1 << 18
# A C compiler's time grows faster than the size of a function. Each loop counts for this much code.
_MOST_CODE = 6000
_LOOP_CODE = 100
# The largest array that goes on the stack, and the most that all may take.
_LOCAL_BYTES = 1 << 10
_STACK_BYTES = 1 << 15


def _is_small(step: ir.Step) -> bool:
    match step:
        case ir.Nest():
            return step.size <= _LARGEST_NEST and step.size * step.cost <= _MOST_NEST_WORK
        case ir.Push(_, _, array) | ir.Pop(_, _, array):
            return array.size <= _LARGEST_NEST
        case ir.Copy(target):
            return target.nbytes < LARGE_BYTES or (target.size <= _LARGEST_NEST and not step.required)
    return isinstance(step, (ir.For, ir.While, ir.Switch, ir.Check, ir.Fence))


def _code(step: ir.Step) -> int:
    if isinstance(step, ir.Nest):
        return _LOOP_CODE * bool(step.extents) + sum(code_size(expr.cost) for expr in step.expressions)
    return _LOOP_CODE if isinstance(step, (ir.For, ir.While)) else 1


def _own_reads(step: ir.Step) -> list[Buffer]:
    match step:
        case ir.For():
            return step.limits
        case ir.While(_, scalar) | ir.Switch(scalar):
            return [scalar]
    return list(step.reads())


def _own_writes(step: ir.Step) -> list[Buffer]:
    return [step.counter] if isinstance(step, ir.For) else [] if step.blocks else list(step.writes())


def _readers(steps: list[ir.Step]) -> Counter[Buffer]:
    return Counter(buffer.root for step in all_steps(steps) for buffer in _own_reads(step))


def _users(steps: list[ir.Step]) -> Counter[Buffer]:
    return _readers(steps) + Counter(buffer.root for step in all_steps(steps) for buffer in _own_writes(step))


def _local(body: list[regions.Statement], private: frozenset[Buffer]) -> frozenset[Buffer]:
    used = dict.fromkeys(access.root for each in regions.flattened(body) for access in regions.accesses(each))
    local, room = [], _STACK_BYTES
    for root in used:
        if root in private and root.nbytes <= min(room, _LOCAL_BYTES):
            local.append(root)
            room -= root.nbytes
    return frozenset(local)


class _Outliner:
    def __init__(self, program: ir.Program) -> None:
        self.readers, self.users = _readers(program.steps), _users(program.steps)
        self.private_to = cache(self._private_to)

    def _private_to(self, step: ir.Step) -> frozenset[Buffer]:
        """The temporaries that only the blocks of a step use, and its counter."""
        inside = _users([step])
        return frozenset(
            root for root, n in inside.items() if n == self.users[root] and root.role == "temporary"
        )

    def region(self, loop: ir.Step, known: dict[Buffer, Expr], carried: set[Buffer]) -> ir.Region:
        inside = _readers([loop])

        def wanted(root: Buffer) -> bool:
            return root.role == "output" or root in carried or self.readers[root] > inside[root]

        region = build_ssa(loop, known, self.private_to, wanted)
        body = remove_dead_code(propagate(remove_dead_code(region.body)))
        # Loads that leave a loop can be tested before it, and loads that have been tested can leave it.
        for change in (unrotate, peel_edges, promote, version_loops, fuse_nests, promote, skip_zeros):
            if change(body):
                body = remove_unread_stores(propagate(body), region.private)
        region.body = hoist_reserves(body)
        if flatten_branches(region.body) | skip_loops(region.body):
            region.body = remove_dead_code(propagate(region.body))
        if distribute(region):
            region.body = remove_dead_code(propagate(region.body))
        region.local = _local(region.body, region.private)
        parallelise(region.body, region.local)
        return region

    def block(self, steps: list[ir.Step], known: dict[Buffer, Expr], carried: set[Buffer]) -> None:
        """`known` is as `build_ssa` takes it. `carried` has the carries of the loops round this block."""
        for i, step in enumerate(steps):
            is_loop, inside = isinstance(step, (ir.For, ir.While)), list(all_steps([step]))
            if is_loop and all(map(_is_small, inside)) and sum(map(_code, inside)) <= _MOST_CODE:
                steps[i] = self.region(step, known, carried)
            written = {buffer.root for buffer in step.writes()}
            known = {root: value for root, value in known.items() if root not in written}
            if isinstance(step, ir.Copy) and step.source.root in known:
                known[step.target.root] = known[step.source.root]
            if isinstance(step, ir.Nest) and not step.extents:
                last = {
                    store.buffer.root: store for store in step.stores if store.kept and store.buffer.size == 1
                }
                known |= {root: s.value for root, s in last.items() if not s.value.args and not s.combine}
            counters = {}
            if isinstance(step, ir.For) and isinstance(step.length, int):
                counters[step.counter] = variable(INT64, (0, step.length - 1))
            own = {carry.root for carry in step.carries} if isinstance(step, (ir.For, ir.While)) else set()
            for inner in steps[i].blocks:
                self.block(inner, known | counters, carried | own)


def outline(program: ir.Program) -> ir.Program:
    """The program, changed in place."""
    if any(step.blocks for step in program.steps):
        scalars = {table: x for table, x in program.constants.items() if table.size == 1}
        known = {table: literal(x.flat[0], table.dtype) for table, x in scalars.items()}
        _Outliner(program).block(program.steps, known, set())
    return program
