"""Finds the strides with which a product or a native call can read its operands where they lie."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from fandhe.compiler import ir
from fandhe.compiler.ir import indices
from fandhe.compiler.ir.expressions import Expr, walk
from fandhe.compiler.ir.indices import fixed
from fandhe.compiler.lowering.block import Block
from fandhe.core.spec import Shape
from fandhe.core.tape import Var

# For each axis, the sizes of the axes that it is split into.
Split = Sequence[Shape]


def unsplit(shape: Shape) -> list[Shape]:
    return [(size,) for size in shape]


def joined(split: Split) -> Shape:
    return tuple(itertools.chain(*split))


def _loops(shape: Shape) -> list[Expr]:
    return [fixed(0) if size == 1 else indices.axis(i, size) for i, size in enumerate(shape)]


def _element(block: Block, var: Var, split: Split) -> Expr:
    loops = iter(_loops(joined(split)))
    return block.element(var, tuple(indices.ravel([next(loops) for _ in part], part) for part in split))


def in_place(block: Block, var: Var, split: Split) -> ir.Strided | None:
    """Where `var` lies, if it has a constant stride along each of the split axes."""
    element, loops = _element(block, var, split), _loops(joined(split))
    if element.op != "load":
        return None
    steps = [indices.step_along(element.args[0], i) for i in range(len(loops))]
    strides = tuple(step for step in steps if step is not None)
    if len(strides) < len(loops):
        return None
    offset = indices.combine([(element.args[0], 1), *zip(loops, (-s for s in strides), strict=True)])
    return ir.Strided(element.data, offset, strides)


def strided(block: Block, var: Var, split: Split) -> ir.Strided:
    """`var` as a buffer with strides. Only a view that has no constant strides is copied."""
    contiguous = zip(joined(split), indices.strides(joined(split)), strict=True)
    strides = tuple(0 if size == 1 else step for size, step in contiguous)
    return in_place(block, var, split) or ir.Strided(*block.place(var), strides)


def seams(block: Block, var: Var) -> list[Shape]:
    """The split that gives `var` constant strides, if a reshape has merged axes that are apart in memory."""
    element, split = _element(block, var, unsplit(var.shape)), unsplit(var.shape)
    quotients = [x for x in walk([element]) if x.op == "divide"] if element.op == "load" else []
    for axis, size in enumerate(var.shape):
        cuts = sorted({1, size, *(x.data for x in quotients if x.axes == 1 << axis)}, reverse=True)
        if len(cuts) > 2 and cuts[0] == size and not any(a % b for a, b in itertools.pairwise(cuts)):
            split[axis] = tuple(a // b for a, b in itertools.pairwise(cuts))
    return split if quotients and in_place(block, var, split) else unsplit(var.shape)


def batch_split(block: Block, matrices: Sequence[Var], batch: Shape) -> list[Shape]:
    """The split of the batch axes that spares the largest copy. Repeated heads then become a stride of 0."""
    for var in sorted(matrices, key=lambda var: -var.size):
        *split, rows, columns = seams(block, var)
        if len(rows) == len(columns) == 1 and len(joined(split)) > len(batch):
            return [part if len(part) > 1 else (size,) for part, size in zip(split, batch, strict=True)]
    return unsplit(batch)


def with_batch(var: Var, batch: Split) -> list[Shape]:
    """The split of a batch of matrices that may be broadcast."""
    own = (
        part if size == math.prod(part) else (1,) * len(part)
        for size, part in zip(var.shape, batch, strict=False)
    )
    return [*own, *unsplit(var.shape[-2:])]
