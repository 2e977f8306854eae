"""Checks that a program in the loop IR is well formed.

Types agree, indices stay inside their buffers, no two steps of an unordered loop touch one element, and every
buffer holds a value when it is read: it has been written, and its place in the arena has not been reused.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from fandhe.compiler.ir import regions
from fandhe.compiler.ir.buffers import Buffer
from fandhe.compiler.ir.expressions import Expr, walk
from fandhe.compiler.ir.indices import terms
from fandhe.compiler.ir.program import Program
from fandhe.compiler.ir.steps import (
    Bundle,
    Call,
    Chain,
    Copy,
    For,
    Gemm,
    Kernel,
    Nest,
    Step,
    Store,
    Strided,
    Switch,
    While,
)
from fandhe.compiler.verification import VerificationError
from fandhe.core.dtypes import BOOL, FLOAT32, INT64, is_half
from fandhe.primitives.elementwise import where


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise VerificationError(fault)


def _at_corner(index: Expr, corner: int) -> int:
    """The index when every loop variable and clamped value is at its least (0) or its greatest (1)."""
    values: dict[Expr, int] = {}

    def value(expr: Expr) -> int:
        if expr not in values:
            if expr.op == "affine":
                values[expr] = sum(k * value(x) for k, x in zip(expr.data[0], expr.args, strict=True))
                values[expr] += expr.data[1]
            else:
                assert expr.bounds is not None
                values[expr] = (
                    value(expr.args[0]) // expr.data if expr.op == "divide" else expr.bounds[corner]
                )
        return values[expr]

    return value(index)


def _verify_index(buffer: Buffer, index: Expr, before: int = 0, after: int = 0) -> None:
    """The access covers the elements from `index + before` to `index + after`."""
    if index.dtype != INT64 or index.bounds is None:
        raise VerificationError("an index comes from data, and is not clamped")
    low, high = index.bounds
    if low + before < 0 or high + after >= buffer.size:
        # A remainder is a difference of quotients, whose bounds are too wide. Two real values are checked.
        if any(atom.op == "divide" for atom in (index, *index.args)):
            low, high = sorted(_at_corner(index, corner) for corner in (0, 1))
        low, high = low + before, high + after
        _require(
            low >= 0 and high < buffer.size, f"indices {low} to {high} reach outside {buffer.size} elements"
        )


def _verify_expression(expr: Expr, nest: Nest) -> None:
    if expr.op == "load":
        _verify_index(expr.data, expr.args[0])
    elif expr.op == "axis":
        fits = expr.data < len(nest.extents) and expr.bounds == (0, nest.extents[expr.data] - 1)
        _require(fits, "a loop variable belongs to no loop of its nest")
    elif expr.op == "apply":
        dtypes = {arg.dtype for arg in expr.args[expr.data is where :]}
        _require(len(dtypes) == 1, "the operands of an operation differ in dtype")


def _verify_store(store: Store, nest: Nest) -> None:
    _require(store.value.dtype == store.buffer.dtype, "a store's value and buffer differ in dtype")
    _verify_index(store.buffer, store.index)
    if store.combine is None and not nest.patch:
        varies = all(size == 1 or store.index.axes >> i & 1 for i, size in enumerate(nest.extents))
        _require(varies, "the steps of a loop store to one element, and do not combine")


def _may_race(read: Expr, written: Expr) -> bool:
    """Whether the indices move differently, or are one step of some loop apart."""
    (coefficients, start), (others, other_start) = terms(read), terms(written)
    return coefficients != others or abs(start - other_start) in map(abs, coefficients.values())


def _verify_nest(nest: Nest) -> None:
    _require(all(size > 0 for size in nest.extents), "a loop has no steps")
    for expr in nest.expressions:
        _verify_expression(expr, nest)
    for store in nest.stores:
        _verify_store(store, nest)
    if nest.extents and not nest.ordered:
        stored: dict[Buffer, list[Expr]] = {}
        for store in nest.stores:
            if store.kept:
                stored.setdefault(store.buffer.root, []).append(store.index)
        for load in nest.loads:
            races = any(_may_race(load.args[0], index) for index in stored.get(load.data.root, ()))
            _require(not races, "a step of an unordered loop reads what another step writes")


def _verify_view(view: Strided, shape: tuple[int, ...]) -> None:
    spans = [stride * (size - 1) for stride, size in zip(view.strides, shape, strict=True)]
    before, after = sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans)
    _verify_index(view.buffer, view.offset, before, after)


def _verify_gemm(gemm: Gemm) -> None:
    *batch, m, n = gemm.shape
    _require(gemm.c.size == math.prod(gemm.shape), "a product does not fill its buffer")
    kinds = {FLOAT32 if is_half(x.buffer.dtype) else x.buffer.dtype for x in (gemm.a, gemm.b)}
    _require(len(kinds) == 1, "the factors of a product differ in dtype")
    for operand, shape in (
        (gemm.a, (*batch, m, gemm.depth)),
        (gemm.b, (*batch, gemm.depth, n)),
        (gemm.bias, (n,)),
    ):
        if operand is not None:
            _verify_view(operand, shape)
    factors = gemm.a.buffer.root, gemm.b.buffer.root
    _require(all(each.root not in factors for each in gemm.writes()), "a product overwrites its factor")


def _verify_scope(block: list[regions.Statement], results: list[Expr], scope: set[Expr]) -> None:
    """Each variable is defined before its uses, and after all that are older. `scope` is used up."""

    def use(*roots: Expr) -> None:
        for expr in walk(roots, scope):
            _require(expr.op != "variable", "a variable is used outside its scope")

    for statement in block:
        match statement:
            case regions.Loop(counter, count, carries, body):
                use(*filter(None, [count, statement.tasks]), *(carry.start for carry in carries))
                own = {counter, *(carry.variable for carry in carries)}
                in_order = all(x.latest < counter.serial for x in scope if x.op == "variable")
                _require(in_order, "a loop's counter is older than a variable outside it")
                _verify_scope(body, [carry.following for carry in carries], scope | own)
                _require(all(len({x.dtype for x in c}) == 1 for c in carries), "a carry changes its dtype")
            case regions.If(condition, then, otherwise, merges):
                use(condition)
                _verify_scope(then, [merge.then for merge in merges], set(scope))
                _verify_scope(otherwise, [merge.otherwise for merge in merges], set(scope))
                _require(all(len({x.dtype for x in m}) == 1 for m in merges), "two branches differ in dtype")
            case _:
                use(*regions.operands(statement))
        if isinstance(statement, regions.Write):
            _require(
                statement.value.dtype == statement.buffer.dtype, "a store's value and buffer differ in dtype"
            )
        scope.update(regions.defined(statement))
    use(*results)


def _verify_step(step: Step) -> None:
    """What can be seen in a step by itself."""
    match step:
        case Nest():
            _verify_nest(step)
        case Kernel():
            for nest in step.nests:
                _verify_nest(nest)
        case Gemm():
            _verify_gemm(step)
            if step.epilogue:
                _verify_nest(step.epilogue)
        case Chain():
            for stage in step.stages:
                _verify_step(stage)
        case regions.Region(body):
            _verify_scope(body, [], set())
        case Copy(target, source):
            _require(
                (target.size, target.dtype) == (source.size, source.dtype), "a copy changes size or dtype"
            )
        case Bundle(members):
            for member in members:
                _verify_step(member)
                used = {x.root for y in members if y is not member for x in (*y.reads(), *y.writes())}
                _require(all(x.root not in used for x in member.writes()), "the steps of a bundle race")
        case Call():
            for view, (_, spec) in zip(step.views, step.inputs, strict=False):
                _verify_view(view, spec.shape)
            for buffer, spec in (*step.inputs[len(step.views) :], *step.outputs):
                _require(
                    (buffer.size, buffer.dtype) == (spec.size, spec.dtype), "a call's buffer does not fit"
                )
        case For(counter):
            for scalar in (counter, *step.limits):
                _require((scalar.size, scalar.dtype) == (1, INT64), "a loop's counter is not one int64")
        case While(_, flag):
            _require((flag.size, flag.dtype) == (1, BOOL), "a loop's condition is not one bool")
        case Switch(selector):
            _require(selector.size == 1 and selector.dtype.kind in "biu", "a selector is not one integer")


class _Dataflow:
    """Follows the program in order, with the set of `ready` buffers: the roots that hold a value."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.ready = {buffer.root for buffer in (*program.inputs, *program.constants)}

    def read(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            holds = buffer.root in self.ready or not buffer.size
            _require(holds, "a buffer is read before it is written, or after its memory is reused")

    def _claim(self, buffers: Iterable[Buffer]) -> list[Buffer]:
        """The roots of buffers that are about to be written. Others in the same memory lose their values."""
        roots, offsets = list(dict.fromkeys(buffer.root for buffer in buffers)), self.program.offsets
        for i, root in enumerate(roots):
            _require(root.role in ("temporary", "output"), "an input or a constant is written")
            if not offsets or root.role == "output" or root in self.ready:
                continue
            start = offsets.get(root, -1)
            end = start + root.nbytes
            _require(start >= 0 and end <= self.program.arena_bytes, "a temporary lies outside the arena")
            others = (*self.ready, *roots[:i])
            lost = {x for x in others if x in offsets and start - x.nbytes < offsets[x] < end}
            _require(lost.isdisjoint(roots), "two results of one step share memory")
            self.ready -= lost
        return roots

    def _nest(self, nest: Nest) -> None:
        seen: set[Expr] = set()
        done: set[Store] = set()
        for store in nest.stores:
            for expr in walk([store.value, store.index], seen):
                if expr in nest.defined:
                    _require(nest.defined[expr] in done, "an element is read before it is written")
                elif expr.op == "load":
                    self.read([expr.data])
            done.add(store)
            if store.kept:
                # A patch keeps the elements that it does not store to.
                self.read([store.buffer] if nest.patch and nest.extents else [])
                self.ready.add(store.buffer.root)

    def _chain(self, chain: Chain) -> None:
        holders: dict[Buffer, range] = {}  # the local buffers whose bytes have not been reused
        for stage in chain.stages:
            for root in (buffer.root for buffer in stage.writes() if buffer.root in chain.local):
                own = range(chain.local[root], chain.local[root] + root.nbytes // chain.rows * chain.tile)
                _require(own.stop <= chain.spare, "a tile lies outside its memory")
                self.ready -= {
                    x
                    for x, at in holders.items()
                    if x is not root and at.start < own.stop and own.start < at.stop
                }
                holders[root] = own
            if isinstance(stage, Nest):
                self._nest(stage)
            else:
                self.read(stage.reads())
                self.ready.add(stage.c.root)
        self.ready -= {buffer.root for buffer in (*chain.local, *chain.partials)}

    def _leaf(self, step: Step) -> None:
        written = self._claim(step.writes())
        if isinstance(step, Nest):
            self._nest(step)
        elif isinstance(step, Kernel):
            for nest in step.nests:
                self._nest(nest)
            self.ready -= {buffer.root for buffer in (*step.local, *step.partials)}
        elif isinstance(step, Chain):
            self._chain(step)
        elif isinstance(step, Bundle):
            for member in step.members:
                self._leaf(member)
        elif isinstance(step, Gemm):
            self.read(buffer for buffer in step.reads() if buffer is not step.c)
        else:
            self.read(step.reads())
        self.ready.update(written)
        if isinstance(step, Copy) and step.swaps:
            self.ready.discard(step.source.root)

    def block(self, steps: list[Step]) -> None:
        for step in steps:
            match step:
                case For():
                    for _ in range(2):  # The second step needs what the first has left.
                        self.ready.update(self._claim([step.counter]))
                        self.read(step.limits)
                        self.block(step.body)
                case While():
                    self.block(step.test)
                    self.read([step.flag])
                    skipped = set(self.ready)
                    self.block([*step.body, *step.test, *step.body, *step.test])
                    self.ready &= skipped
                case Switch():
                    self.read([step.selector])
                    before, after = self.ready, []
                    for branch in step.branches:
                        self.ready = set(before)
                        self.block(branch)
                        after.append(self.ready)
                    self.ready = set.intersection(*after)
                case _:
                    self._leaf(step)


def verify_program(program: Program) -> None:
    """Raises `VerificationError` at the first fault in the program."""
    for step in program.all_steps():
        _verify_step(step)
    flow = _Dataflow(program)
    flow.block(program.steps)
    _require(
        all(output in flow.ready or not output.size for output in program.outputs), "an output is not written"
    )
