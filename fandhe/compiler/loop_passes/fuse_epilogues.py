"""Epilogue fusion: runs the elementwise work after a matmul on each block of it, while that is in cache."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable

from fandhe.compiler import ir
from fandhe.compiler.ir import indices
from fandhe.compiler.ir.expressions import Expr
from fandhe.compiler.loop_passes.dependences import Hazards
from fandhe.primitives.arithmetic import relu
from fandhe.primitives.elementwise import add


def _own_element(nest: ir.Nest) -> Expr:
    return indices.ravel([indices.axis(*loop) for loop in enumerate(nest.extents)], nest.extents)


def _fits(gemm: ir.Gemm, nest: ir.Nest) -> bool:
    """Whether the nest visits each element of the product once, and needs no other."""
    if nest.patch or nest.reductions or not nest.extents or gemm.epilogue or gemm.bias:
        return False
    same_shape = nest.extents[-1] == gemm.shape[-1] and nest.size == math.prod(gemm.shape)
    return same_shape and all(
        load.args[0] is _own_element(nest) for load in nest.loads if load.data.root is gemm.c.root
    )


def _use_bias_and_relu(gemm: ir.Gemm, nest: ir.Nest) -> bool:
    """Has the microkernel add a bias and apply relu in registers, if that is all that the nest does."""
    if len(nest.stores) > 1:
        return False
    value = nest.stores[0].value
    rectified = value.data is relu
    value = value.args[0] if rectified else value
    if value.data is not add or any(arg.op != "load" for arg in value.args):
        return False
    bias = value.args[1] if value.args[0].data is gemm.c else value.args[0]
    column = indices.axis(len(nest.extents) - 1, nest.extents[-1])
    offset = indices.combine([(bias.args[0], 1), (column, -1)])
    if offset.axes or bias.data.root is gemm.c.root:
        return False
    gemm.bias, gemm.relu = ir.Strided(bias.data, offset, (1,)), rectified
    return True


def _attach(gemm: ir.Gemm, nest: ir.Nest, only_reader: bool) -> None:
    last = nest.stores[-1]
    alike = (last.buffer.size, last.buffer.dtype, last.index) == (
        gemm.c.size,
        gemm.c.dtype,
        _own_element(nest),
    )
    if only_reader and last.kept and alike and gemm.c.root.role == "temporary":
        # The product goes straight to where the result will be.
        gemm.c.root.home = last.buffer.root
        if _use_bias_and_relu(gemm, nest):
            return
    gemm.epilogue = nest


def _fusion_point(gemm: ir.Gemm, position: int, nest: ir.Nest, hazards: Hazards, end: int) -> int | None:
    """Where the two can run together: at the product if the nest's operands are ready, or at the nest."""
    if hazards.read.get(gemm.c.root, -1) > position or hazards.fence > position or not _fits(gemm, nest):
        return None
    if hazards.earliest(nest) == position:
        return position
    return end if all(hazards.written.get(each.root, -1) < position for each in gemm.reads()) else None


def _fuse_block(
    steps: list[ir.Step], readers: Counter[ir.Buffer], wanted: Callable[[ir.Gemm], bool]
) -> list[ir.Step]:
    placed: dict[int, ir.Step] = {}
    hazards = Hazards()
    for end, step in enumerate(steps):
        place: int | None = None
        for buffer in step.reads() if isinstance(step, ir.Nest) else ():
            position = hazards.written.get(buffer.root, -1)
            gemm = placed.get(position)
            if isinstance(gemm, ir.Gemm) and gemm.c is buffer and isinstance(step, ir.Nest) and wanted(gemm):
                place = _fusion_point(gemm, position, step, hazards, end)
                if place is not None:
                    _attach(gemm, step, readers[buffer.root] == 1)
                    step = placed.pop(position)
                    break
        place = end if place is None else place
        hazards.note(step, place)
        placed[place] = step
    return [placed[position] for position in sorted(placed)]


def fuse_epilogues(program: ir.Program, wanted: Callable[[ir.Gemm], bool] = lambda gemm: True) -> ir.Program:
    """The program, changed in place, with each nest that fits a `wanted` product attached to it."""
    readers = Counter(
        root
        for step in program.all_steps()
        for root in {buffer.root for buffer in step.reads()}
        if not step.blocks
    )
    for block in program.all_blocks():
        block[:] = _fuse_block(block, readers, wanted)
    return program
