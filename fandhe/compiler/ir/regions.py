"""Regions: trees of loops and branches whose scalars are variables, in static single assignment form.

A region becomes one C function. Its expressions are pure, so a back end computes them where it likes, and
only a `Let` or a `Nest` reads memory. Variables are made in the order of the statements that define them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from fandhe.compiler.ir.buffers import Buffer
from fandhe.compiler.ir.expressions import Expr, walk
from fandhe.compiler.ir.steps import Check, Nest, Step
from fandhe.primitives.elementwise import Elementwise
from fandhe.primitives.stack import Stack

# What vectors are taken to gain, in estimates of work.
LANES = 4


@dataclass(eq=False)
class Let:
    """Defines a variable, as a load or as a pure expression."""

    variable: Expr
    value: Expr


@dataclass(eq=False)
class Write:
    buffer: Buffer
    index: Expr
    value: Expr


@dataclass(eq=False)
class Guard:
    """A `check` of two scalars. For one index, it may define its `position`, counted from the start."""

    smallest: Expr
    largest: Expr
    check: Check
    position: Expr | None = None

    @property
    def limits(self) -> tuple[int, int]:
        return int(self.check.params["low"]), int(self.check.params["high"])


@dataclass(eq=False)
class Reserve:
    """Grows a stack to at least `size` bytes."""

    stack: Buffer
    size: Expr


@dataclass(eq=False)
class Continue:
    """Ends the loop whose body it is in, unless the condition holds."""

    condition: Expr


class Carry(NamedTuple):
    """`variable` is `start` in a loop's first step, and then `following`. After the loop it is `result`."""

    variable: Expr
    start: Expr
    following: Expr
    result: Expr


@dataclass(eq=False)
class Loop:
    """Runs `body` `count` times, or with None until its `Continue` fails. `counter` counts from 0.

    The `private` buffers pass nothing from one step to the next. If the steps are independent, they may run
    in vector `lanes`, last first if it `descends`, or be split among a number of `tasks`. Each carry is then
    a reduction, with its operator in `combines`. Tasks have their own `copies` of the private buffers, and
    of any others that they add to.
    """

    counter: Expr
    count: Expr | None
    carries: list[Carry]
    body: list[Statement]
    private: frozenset[Buffer] = frozenset()
    lanes: bool = False
    descends: bool = False
    tasks: Expr | None = None
    combines: list[Elementwise] = field(default_factory=list)
    copies: dict[Buffer, Buffer] = field(default_factory=dict)


class Merge(NamedTuple):
    """After an `If`, `result` is the value from the branch that ran."""

    result: Expr
    then: Expr
    otherwise: Expr


@dataclass(eq=False)
class If:
    condition: Expr
    then: list[Statement]
    otherwise: list[Statement]
    merges: list[Merge]


Statement: TypeAlias = Let | Write | Guard | Reserve | Continue | Loop | If | Nest


def blocks(statement: Statement) -> list[list[Statement]]:
    if isinstance(statement, If):
        return [statement.then, statement.otherwise]
    return [statement.body] if isinstance(statement, Loop) else []


def flattened(block: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement, at any depth."""
    for statement in block:
        yield statement
        for inner in blocks(statement):
            yield from flattened(inner)


def at_each_step(block: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement that is not inside a loop of the block."""
    for statement in block:
        yield statement
        if isinstance(statement, If):
            yield from at_each_step([*statement.then, *statement.otherwise])


def operands(statement: Statement) -> list[Expr]:
    """The expressions that a statement uses, apart from those of the statements inside it."""
    match statement:
        case Let(_, value) | Reserve(_, value) | Continue(value):
            return [value]
        case Write(_, index, value):
            return [index, value]
        case Guard(smallest, largest):
            return [smallest, largest]
        case Loop():
            ends = [x for carry in statement.carries for x in (carry.start, carry.following)]
            return [*filter(None, [statement.count, statement.tasks]), *ends]
        case If(condition, merges=merges):
            return [condition, *(x for merge in merges for x in merge[1:])]
    assert isinstance(statement, Nest)
    return [x for store in statement.stores for x in (store.value, store.index)]


def defined(statement: Statement) -> list[Expr]:
    """The variables that a statement defines for those after it."""
    match statement:
        case Let(variable) | Guard(position=Expr() as variable):
            return [variable]
        case Loop(carries=carries):
            return [carry.result for carry in carries]
        case If(merges=merges):
            return [merge.result for merge in merges]
    return []


def expressions(block: Iterable[Statement], seen: set[Expr] | None = None) -> list[Expr]:
    """All the expressions in a block, as `walk` gives them."""
    return walk((x for statement in flattened(block) for x in operands(statement)), seen)


def step_cost(loop: Loop) -> int:
    """A rough count of the instructions in one step, without those of the loops inside it."""
    cost, roots = 1, [carry.following for carry in loop.carries]
    for statement in at_each_step(loop.body):
        if isinstance(statement, Nest):
            cost += statement.size * statement.cost // LANES + 1
        elif not isinstance(statement, Loop):
            cost += 1
            roots += operands(statement)
    return cost + sum(expr.cost for expr in walk(roots) if expr.latest >= loop.counter.serial)


class Access(NamedTuple):
    root: Buffer
    position: Expr
    writes: bool


def accesses(statement: Statement) -> list[Access]:
    """What a statement itself does to memory."""
    match statement:
        case Let(_, value) if value.op == "load":
            return [Access(value.data.root, value.args[0], False)]
        case Write(buffer, index):
            return [Access(buffer.root, index, True)]
        case Nest(_, stores):
            reads = [Access(load.data.root, load.args[0], False) for load in statement.loads]
            return reads + [Access(store.buffer.root, store.index, True) for store in stores if store.kept]
    return []


@dataclass(eq=False)
class Region(Step):
    """Nothing outside it uses the `private` buffers. Those that are `local` need no place in the arena."""

    body: list[Statement]
    private: frozenset[Buffer]
    local: frozenset[Buffer]
    stacks: dict[Buffer, Stack]

    def _accesses(self) -> Iterator[Access]:
        found = (access for statement in flattened(self.body) for access in accesses(statement))
        return (access for access in found if access.root not in self.stacks)

    def reads(self) -> Iterable[Buffer]:
        return (root for root, _, writes in self._accesses() if not writes and root not in self.private)

    def writes(self) -> Iterable[Buffer]:
        yield from (root for root, _, writes in self._accesses() if writes and root not in self.local)
        for statement in flattened(self.body):
            yield from statement.copies.values() if isinstance(statement, Loop) else ()
