"""Turns a loop of steps into statements, with a variable in place of each scalar in memory (mem2reg)."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from fandhe.compiler import ir
from fandhe.compiler.ir import Buffer, regions
from fandhe.compiler.ir.expressions import Expr, literal, load, variable, walk
from fandhe.compiler.ir.indices import axis, combine, fixed, shift
from fandhe.compiler.ir.regions import (
    LANES,
    Carry,
    Continue,
    Guard,
    If,
    Let,
    Loop,
    Merge,
    Reserve,
    Statement,
    Write,
)
from fandhe.compiler.region_passes import folding
from fandhe.compiler.region_passes.ranges import Facts, constant_of, minus
from fandhe.core.dtypes import INT64, DType
from fandhe.primitives import arithmetic
from fandhe.primitives.stack import Stack

# The elements of an array this small may be variables too.
_FEW_ELEMENTS = 16
_ENDLESS = 1 << 62

# A root, and a position in it.
Element = tuple[Buffer, int]


def all_steps(steps: Iterable[ir.Step]) -> Iterator[ir.Step]:
    for step in steps:
        yield step
        for block in step.blocks:
            yield from all_steps(block)


def _registers(loop: ir.Step) -> list[Buffer]:
    """The small roots that are used only at constant positions, and that no loop of a nest writes."""
    small = [b.root for b in (*loop.reads(), *loop.writes()) if b.size <= _FEW_ELEMENTS]
    in_memory = set()
    for nest in (step for step in all_steps([loop]) if isinstance(step, ir.Nest)):
        in_memory |= {buffer.root for buffer, index in nest.accesses() if constant_of(index) is None}
        in_memory |= {buffer.root for buffer in nest.writes() if nest.extents}
    return [root for root in dict.fromkeys(small) if root not in in_memory]


def named(buffer: Buffer) -> Buffer:
    """The one buffer by which statements refer to its memory, in its dtype."""
    return buffer if buffer.role == "stack" else buffer.root


def stored_values(
    nest: ir.Nest, read: Callable[[Buffer, Expr], Expr], counter: Expr | None = None
) -> Iterator[tuple[ir.Store, Expr, Expr]]:
    """Each store of one step of a nest, with its index and value. `counter` stands for its loop, if any."""
    new = {axis(0, nest.size): counter} if counter else {}
    seen, facts = set(new), Facts()
    forwarded = {store: loaded for loaded, store in nest.defined.items()}
    for store in nest.stores:
        for expr in walk([store.value, store.index], seen):
            args = [new[x] for x in expr.args]
            new[expr] = read(expr.data, *args) if expr.op == "load" else folding.rebuilt(expr, args, facts)
        if store in forwarded:
            new[forwarded[store]] = new[store.value]
            seen.add(forwarded[store])
        if store.kept:
            yield store, new[store.index], new[store.value]


def _may_precede(guard: Guard, statement: Statement) -> bool:
    """Nothing sees the memory of a program that has failed, so only other failures have an order."""
    newest = max(guard.smallest.latest, guard.largest.latest)
    return all(x.serial > newest for x in regions.defined(statement)) and not any(
        isinstance(inner, (Guard, Continue)) for inner in regions.flattened([statement])
    )


class _Builder:
    def __init__(self, registers: list[Buffer], private_to: Callable[[ir.Step], frozenset[Buffer]]) -> None:
        self.registers, self.private_to = set(registers), private_to
        self.values: dict[Element, Expr] = {}
        self.out: list[Statement] = []
        self.facts = Facts()
        self.stacks: dict[Stack, Buffer] = {}
        self.views: dict[tuple[Stack, DType], Buffer] = {}

    def let(self, value: Expr) -> Expr:
        self.out.append(Let(name := variable(value.dtype), value))
        return name

    def held(self, element: Element) -> Expr:
        """One that has not been written yet is never used."""
        return self.values.get(element) or literal(0, element[0].dtype)

    def read(self, buffer: Buffer, index: Expr) -> Expr:
        if buffer.root in self.registers:
            return self.held((buffer.root, index.data[1]))
        return self.let(load(named(buffer), index))

    def write(self, buffer: Buffer, index: Expr, value: Expr) -> None:
        if buffer.root in self.registers:
            self.values[buffer.root, index.data[1]] = value
        else:
            self.out.append(Write(named(buffer), index, value))

    def scalars(self, nest: ir.Nest) -> None:
        for store, index, value in stored_values(nest, self.read):
            if store.combine:
                value = folding.apply(self.facts, store.combine, self.read(store.buffer, index), value)
            self.write(store.buffer, index, value)

    def nest(self, nest: ir.Nest) -> None:
        new: dict[Expr, Expr] = {}
        for expr in nest.expressions:
            if expr.op == "load" and expr.data.root in self.registers and expr not in nest.defined:
                new[expr] = self.let(self.read(expr.data, expr.args[0]))
            else:
                new[expr] = folding.rebuilt(expr, [new[x] for x in expr.args], self.facts)
        stores = [replace(store, index=new[store.index], value=new[store.value]) for store in nest.stores]
        self.out.append(replace(nest, stores=stores))

    def copy(self, target: Buffer, source: Buffer, top: Expr | None = None) -> None:
        """One of the two may be a stack, from byte `top` on."""

        def at(buffer: Buffer, index: Expr) -> Expr:
            return (
                combine([(top, 1), (index, buffer.dtype.itemsize)])
                if top and buffer.role == "stack"
                else index
            )

        size = min(target.size, source.size)
        if size <= LANES or not self.registers.isdisjoint([target.root, source.root]):
            for index in map(fixed, range(size)):
                self.write(target, at(target, index), self.read(source, at(source, index)))
        else:
            store = ir.Store(target, at(target, axis(0, size)), load(source, at(source, axis(0, size))))
            self.out.append(ir.Nest((size,), [store]))

    def view(self, stack: Stack, dtype: DType) -> Buffer:
        root = self.stacks.setdefault(stack, Buffer(_ENDLESS, np.dtype(np.uint8), "stack"))
        return self.views.setdefault((stack, dtype), Buffer(_ENDLESS, dtype, "stack", home=root))

    def push(self, push: ir.Push) -> None:
        view, top = self.view(push.stack, push.source.dtype), self.read(push.top, fixed(0))
        self.out.append(Reserve(view.root, shift(top, push.source.nbytes)))
        self.copy(view, push.source, top)

    def check(self, check: ir.Check) -> None:
        """Fusion has moved accesses ahead of their check. Put back ahead, it spares their clamps."""
        guard = Guard(self.read(check.smallest, fixed(0)), self.read(check.largest, fixed(0)), check)
        position = len(self.out)
        while position and _may_precede(guard, self.out[position - 1]):
            position -= 1
        self.out.insert(position, guard)

    def changed(self, step: ir.Step) -> list[Element]:
        """The registers that a step leaves for later ones."""
        private = self.private_to(step)
        roots = dict.fromkeys(b.root for b in step.writes() if b.root in self.registers)
        return [(root, i) for root in roots if root not in private for i in range(root.size)]

    def loop(self, loop: ir.For | ir.While) -> None:
        count = None
        if isinstance(loop, ir.For):
            length = loop.length
            count = fixed(length) if isinstance(length, int) else self.let(self.read(length, fixed(0)))
        counter, elements, outer = variable(INT64), self.changed(loop), self.out
        starts, names = list(map(self.held, elements)), [variable(root.dtype) for root, _ in elements]
        self.values.update(zip(elements, names, strict=True))
        self.out = []
        if isinstance(loop, ir.While):
            self.block(loop.test)
            self.out.append(Continue(self.read(loop.flag, fixed(0))))
        elif count:
            self.write(loop.counter, fixed(0), minus(count, counter, -1) if loop.reverse else counter)
        self.block(loop.body)
        following, results = list(map(self.held, elements)), [variable(x.dtype) for x in names]
        self.values.update(zip(elements, results, strict=True))
        carries = list(map(Carry, names, starts, following, results))
        self.out = [*outer, Loop(counter, count, carries, self.out, self.private_to(loop))]

    def branches(self, switch: ir.Switch, selector: Expr, first: int) -> None:
        """The branches from `first` on. The selector is known to choose one of them."""
        if first == len(switch.branches) - 1:
            self.block(switch.branches[first])
            return
        elements, outer, before = self.changed(switch), self.out, self.values
        self.out, self.values = [], dict(before)
        self.branches(switch, selector, first + 1)
        then, later = self.out, list(map(self.held, elements))
        self.out, self.values = [], dict(before)
        self.block(switch.branches[first])
        merges = list(map(Merge, [variable(x.dtype) for x in later], later, map(self.held, elements)))
        condition = folding.apply(self.facts, arithmetic.not_equal, selector, fixed(first))
        self.out = [*outer, If(condition, then, self.out, merges)]
        self.values = before | {element: m.result for element, m in zip(elements, merges, strict=True)}

    def block(self, steps: Iterable[ir.Step]) -> None:
        for step in steps:
            match step:
                case ir.Nest(extents):
                    (self.nest if extents else self.scalars)(step)
                case ir.Copy(target, source):
                    self.copy(target, source)
                case ir.Push():
                    self.push(step)
                case ir.Pop(stack, top, target):
                    self.copy(target, self.view(stack, target.dtype), self.read(top, fixed(0)))
                case ir.Check():
                    self.check(step)
                case ir.For() | ir.While():
                    self.loop(step)
                case ir.Switch(selector):
                    self.branches(step, folding.convert(self.read(selector, fixed(0)), INT64), 0)
                case _:
                    assert isinstance(step, ir.Fence), step


def build_ssa(
    loop: ir.Step,
    known: dict[Buffer, Expr],
    private_to: Callable[[ir.Step], frozenset[Buffer]],
    wanted: Callable[[Buffer], bool],
) -> ir.Region:
    """The region for a loop, which loads its scalars first, and at the end stores those that are `wanted`.

    `known` has the value of some scalars before the loop, or a variable with their bounds.
    """
    registers, private = _registers(loop), private_to(loop)
    builder = _Builder(registers, private_to)
    for root, i in [(each, i) for each in registers if each not in private for i in range(each.size)]:
        value = known.get(root)
        if value is None or value.op == "variable":
            value = variable(root.dtype, value.bounds) if value and value.bounds else variable(root.dtype)
            builder.out.append(Let(value, load(root, fixed(i))))
        builder.values[root, i] = value
    builder.block([loop])
    results = [Write(root, fixed(i), builder.values[root, i]) for root, i in builder.changed(loop)]
    body = [*builder.out, *(write for write in results if wanted(write.buffer))]
    return ir.Region(body, private, frozenset(), {root: stack for stack, root in builder.stacks.items()})
