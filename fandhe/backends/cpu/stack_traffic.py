"""Finds the loops that would spend longer moving saved values to memory and back than computing them again.

Those are vector loops over a small state, such as an explicit scheme on a modest grid. Only the loop IR shows
that, so such a program is lowered twice, the second time with `reversal/segments.py`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import compress
from typing import NamedTuple, TypeAlias

from fandhe.compiler import ir
from fandhe.compiler.ir import regions
from fandhe.compiler.ir.expressions import Expr, walk
from fandhe.compiler.ir.indices import bounds
from fandhe.compiler.tape_passes.reversal.segments import checkpointed_carries
from fandhe.core.tape import Equation
from fandhe.primitives.stack import Stack

# Writing a byte to memory and reading it back takes longer than this many instructions.
_WORK_PER_BYTE = 0.7
# A stack up to this size stays in the last cache.
_CACHED_BYTES = 1 << 23
# What a segment saves: about a core's own cache, and several times its checkpoint.
_LEAST_BYTES, _MOST_BYTES = 1 << 19, 3 << 19
_BYTES_PER_CHECKPOINT_BYTE = 6
# A step that saves less than this has no long vector loop.
_LEAST_STEP_BYTES = 256

Piece: TypeAlias = ir.Step | regions.Statement
AnyLoop: TypeAlias = ir.For | ir.While | regions.Loop


class _Cost(NamedTuple):
    """The bytes that some code pushes, and its instructions.

    Too high a guess at the bytes would copy the carry too often. So where the data decide, it is the least.
    """

    nbytes: float = 0
    work: float = 0


def _total(costs: Iterable[_Cost], times: float = 1) -> _Cost:
    return _Cost(*(times * sum(column) for column in zip(*costs, strict=True)))


def _blocks(piece: Piece) -> Iterable[Iterable[Piece]]:
    if isinstance(piece, ir.Region):
        return [piece.body]
    return piece.blocks if isinstance(piece, ir.Step) else regions.blocks(piece)


class _Estimate:
    """Follows the pushes on one stack, which regions know as `buffers`."""

    def __init__(self, stack: Stack, buffers: set[ir.Buffer]) -> None:
        self._stack, self._buffers, self._counters = stack, buffers, set[Expr]()

    def _usual_steps(self, loop: AnyLoop) -> float | None:
        """Halfway between the fewest and the most, or None if the data decide."""
        if not isinstance(loop, regions.Loop):
            return loop.length if isinstance(loop, ir.For) and isinstance(loop.length, int) else None
        if loop.count is None or any(x.op == "variable" for x in {*walk([loop.count])} - self._counters):
            return None
        self._counters.add(loop.counter)
        return sum(max(end, 0) for end in bounds(loop.count)) / 2

    def _inside(self, piece: Piece) -> _Cost:
        costs = [self._cost(each) for block in _blocks(piece) for each in block]
        if isinstance(piece, regions.Loop):
            costs.append(_Cost(0, regions.step_cost(piece) / (regions.LANES if piece.lanes else 1)))
        return _total(costs)

    def _cost(self, piece: Piece) -> _Cost:
        match piece:
            case ir.For() | ir.While() | regions.Loop():
                steps = self._usual_steps(piece)
                return _total([self._inside(piece)], 1 if steps is None else steps)
            case ir.Switch() | regions.If():
                return min(_total(map(self._cost, block)) for block in _blocks(piece))
            case regions.Write(buffer, _, value):
                return _Cost(value.dtype.itemsize * (buffer.root in self._buffers))
            case ir.Nest():
                pushed = sum(x.value.dtype.itemsize for x in piece.stores if x.buffer.root in self._buffers)
                return _Cost(piece.size * pushed, piece.size * piece.cost / regions.LANES)
            case ir.Push(stack, _, source):
                return _Cost(source.nbytes * (stack is self._stack))
            case ir.Gemm() | ir.HostCall():
                return _Cost(0, math.inf)
        return self._inside(piece)

    def _pops(self, piece: Piece) -> bool:
        if isinstance(piece, ir.Pop):
            return piece.stack is self._stack
        accesses = regions.accesses(piece) if isinstance(piece, (regions.Let, ir.Nest)) else []
        return any(root in self._buffers and not writes for root, _, writes in accesses) or any(
            self._pops(each) for block in _blocks(piece) for each in block
        )

    def loops(self, block: Iterable[Piece]) -> Iterator[tuple[float | None, _Cost]]:
        """The outermost loops that push on the stack and do not pop it: their steps, and the cost of one."""
        for piece in block:
            if isinstance(piece, (ir.For, ir.While, regions.Loop)) and not self._pops(piece):
                steps, cost = self._usual_steps(piece), self._inside(piece)
                yield from [(steps, cost)] * bool(cost.nbytes)
            else:
                for inner in _blocks(piece):
                    yield from self.loops(inner)


def _segment_length(stack: Stack, steps: float | None, cost: _Cost) -> int:
    """The steps in a segment, or 0 if the loop had better save all of them."""
    is_cheap = cost.work <= _WORK_PER_BYTE * cost.nbytes and _LEAST_STEP_BYTES <= cost.nbytes <= _MOST_BYTES
    if not is_cheap or (steps is not None and steps * cost.nbytes <= _CACHED_BYTES):
        return 0
    carry = compress(stack.loop.equation.outputs, checkpointed_carries(stack.loop))
    nbytes = _BYTES_PER_CHECKPOINT_BYTE * sum(var.size * var.dtype.itemsize for var in carry)
    return math.ceil(max(nbytes, _LEAST_BYTES) / cost.nbytes) if nbytes <= _MOST_BYTES else 0


def segment_lengths(program: ir.Program) -> dict[Equation, int]:
    """For `reverse_loops`, from a program that has just been through `outline`."""
    buffers = {step.stack: set[ir.Buffer]() for step in program.all_steps() if isinstance(step, ir.Push)}
    for step in program.all_steps():
        for buffer, stack in step.stacks.items() if isinstance(step, ir.Region) else ():
            buffers.setdefault(stack, set()).add(buffer)
    lengths = {}
    for stack in (each for each in buffers if each.loop):
        loop = next(_Estimate(stack, buffers[stack]).loops(program.steps), None)
        if loop and (length := _segment_length(stack, *loop)):
            lengths[stack.loop.equation] = length
    return lengths
