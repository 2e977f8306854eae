"""Loop interchange: a short outer loop goes inside a long one, where its steps read the same large arrays.

That is the shape of a batch of tangents, which all read one set of primal values. Each tile of those then
comes from memory once, or stays in cache from the nest that computed it.
"""

from __future__ import annotations

from fandhe.compiler import ir
from fandhe.compiler.ir import expressions, indices
from fandhe.compiler.ir.expressions import Expr

# Less than this stays in the second-level cache from one step of the outer loop to the next.
_SHARED_BYTES = 1 << 19
_MOST_STEPS = 64


def _is_worth_it(nest: ir.Nest) -> bool:
    if len(nest.extents) < 2 or nest.patch or nest.ordered or nest.reductions:
        return False
    shared = [load for load in nest.loads if load.axes & 3 == 2]
    own = [index for _, index in nest.accesses() if index.axes & 1 and indices.usual_step(index, 0)]
    sizes = (min(load.data.size, nest.size // nest.extents[0]) * load.dtype.itemsize for load in shared)
    is_short = nest.extents[0] <= min(_MOST_STEPS, nest.extents[1] // _MOST_STEPS)
    return is_short and 2 * len(shared) >= len(own) and sum(sizes) >= _SHARED_BYTES


def _swapped(nest: ir.Nest) -> ir.Nest:
    first, second, *rest = nest.extents
    new: dict[Expr, Expr] = {}
    for expr in nest.expressions:
        if expr.op == "axis" and expr.data < 2:
            new[expr] = indices.axis(1 - expr.data, nest.extents[expr.data])
        else:
            args = tuple(map(new.__getitem__, expr.args))
            new[expr] = expressions.make(expr.op, expr.dtype, args, expr.data, expr.bounds)
    stores = [ir.Store(s.buffer, new[s.index], new[s.value], s.combine, s.kept) for s in nest.stores]
    return ir.Nest((second, first, *rest), stores)


def interchange(program: ir.Program) -> ir.Program:
    """The program, changed in place."""
    for block in program.all_blocks():
        block[:] = [
            _swapped(step) if isinstance(step, ir.Nest) and _is_worth_it(step) else step for step in block
        ]
    return program
