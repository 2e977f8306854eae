"""Loop fusion: merges nests that have the same loops, so that values pass between them in registers."""

from __future__ import annotations

from fandhe.compiler import ir
from fandhe.compiler.ir.expressions import Expr, code_size
from fandhe.compiler.loop_passes.dependences import group_nests

# A C compiler's time grows faster than the size of a loop's body.
_LARGEST_BODY = 1500


class _Group:
    """Nests that will become one."""

    def __init__(self, nest: ir.Nest) -> None:
        self.nests: list[ir.Nest] = []
        self.extents = nest.extents
        self.size = 0
        self.computed: set[Expr] = set()
        self.defined: set[Expr] = set()
        self.written: set[ir.Buffer] = set()
        self.add(nest)

    def add(self, nest: ir.Nest) -> None:
        self.nests.append(nest)
        self.size += self._added_size(nest)
        self.computed.update(nest.expressions, nest.defined)
        self.defined.update(nest.defined)
        self.written.update(buffer.root for buffer in nest.writes())

    def _added_size(self, nest: ir.Nest) -> int:
        return sum(code_size(expr.cost) for expr in nest.expressions if expr not in self.computed)

    def accepts(self, nest: ir.Nest) -> bool:
        if nest.extents != self.extents or self.size + self._added_size(nest) > _LARGEST_BODY:
            return False
        if not nest.extents:
            return True  # With no loops, statements simply run in order.
        if nest.patch or self.nests[0].patch:
            return False
        # It may read what the group writes only at the element that was just written.
        return all(load in self.defined or load.data.root not in self.written for load in nest.loads)

    def merged(self) -> list[ir.Step]:
        if len(self.nests) == 1:
            return [self.nests[0]]
        stores = [store for nest in self.nests for store in nest.stores]
        return [ir.Nest(self.extents, stores, patch=any(nest.patch for nest in self.nests))]


def fuse(program: ir.Program) -> ir.Program:
    """The program, changed in place, with nests merged and only the stores kept that are read later."""
    for block in program.all_blocks():
        block[:] = group_nests(block, _Group, _Group.merged)
    read = {buffer.root for step in program.steps for buffer in step.reads()}
    for step in program.all_steps():
        for store in step.stores if isinstance(step, ir.Nest) else ():
            store.kept = store.buffer.root in read or store.buffer.root.role == "output"
    for block in program.all_blocks():
        block[:] = [step for step in block if not isinstance(step, ir.Nest) or any(step.writes())]
    return program
