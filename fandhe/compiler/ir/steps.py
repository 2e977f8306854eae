"""The statements of the loop IR."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from fandhe.compiler.ir.buffers import Buffer
from fandhe.compiler.ir.expressions import Expr, load, walk
from fandhe.core.lowering import NativeCall, NativeComposition, PythonCall
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Shape, Spec, Value
from fandhe.core.trace import Params
from fandhe.core.tracebacks import SourceLine, add_line
from fandhe.primitives.elementwise import Elementwise
from fandhe.primitives.indexing import check_range_p
from fandhe.primitives.stack import Stack


class Step:
    """A statement of the program. `reads` and `writes` include those of the blocks inside it."""

    @property
    def blocks(self) -> list[list[Step]]:
        return []

    def reads(self) -> Iterable[Buffer]:
        return (buffer for block in self.blocks for step in block for buffer in step.reads())

    def writes(self) -> Iterable[Buffer]:
        return (buffer for block in self.blocks for step in block for buffer in step.writes())


def loaded(exprs: Iterable[Expr]) -> list[Buffer]:
    return [expr.data for expr in walk(exprs) if expr.op == "load"]


@dataclass(eq=False, slots=True)
class Store:
    """`buffer[index] = value`, or with `combine`, `buffer[index] = combine(buffer[index], value)`.

    Outside a patch, a store that combines is a reduction, and starts from the identity. One that is not
    `kept` only names its value, for the loads of that element later in the nest.
    """

    buffer: Buffer
    index: Expr
    value: Expr
    combine: Elementwise | None = None
    kept: bool = True


@dataclass(eq=False)
class Nest(Step):
    """A perfect loop nest of `extents` around some stores. Unless `ordered`, its steps may run in any order.

    A `patch` updates part of an initialised buffer in place. Bit `i` of `ordered` says that loop `i` must
    take its steps one after the other.
    """

    extents: Shape
    stores: list[Store]
    patch: bool = False
    ordered: int = 0

    @cached_property
    def expressions(self) -> list[Expr]:
        return walk(expr for store in self.stores for expr in (store.value, store.index))

    @cached_property
    def defined(self) -> dict[Expr, Store]:
        """The loads of elements that the nest stores itself. Their values are forwarded in registers."""
        plain = (store for store in self.stores if store.combine is None and not store.buffer.patched)
        return {load(store.buffer, store.index): store for store in plain}

    @cached_property
    def loads(self) -> list[Expr]:
        """The loads that go to memory."""
        return [expr for expr in self.expressions if expr.op == "load" and expr not in self.defined]

    @cached_property
    def cost(self) -> int:
        """A rough count of the instructions in its body."""
        return len(self.stores) + sum(expr.cost for expr in self.expressions if expr not in self.defined)

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    @property
    def reductions(self) -> list[Store]:
        return [s for s in self.stores if s.combine is not None and s.kept and not s.buffer.patched]

    def accesses(self) -> list[tuple[Buffer, Expr]]:
        """Each buffer and index that goes to memory."""
        stored = [(store.buffer, store.index) for store in self.stores if store.kept]
        return [(expr.data, expr.args[0]) for expr in self.loads] + stored

    def reads(self) -> Iterable[Buffer]:
        return (expr.data for expr in self.loads)

    def writes(self) -> Iterable[Buffer]:
        return (store.buffer for store in self.stores if store.kept)


@dataclass(eq=False)
class Kernel(Step):
    """Nests that share their outermost loop, of `rows` steps. They run one after the other on each tile.

    The rows are split among `tasks` that run in parallel. A `local` buffer exists for one tile only, and has
    the given number of elements for each row. A reduction across rows goes, if there are several tasks, to
    the task's own part of its `partials` buffer. None of this depends on the number of threads.
    """

    nests: list[Nest]
    rows: int = 1
    tile: int = 1
    rows_per_task: int = 1
    local: dict[Buffer, int] = field(default_factory=dict)
    partials: dict[Buffer, Buffer] = field(default_factory=dict)

    @property
    def tasks(self) -> int:
        return -(-self.rows // self.rows_per_task)

    def reads(self) -> Iterable[Buffer]:
        return (buffer for nest in self.nests for buffer in nest.reads() if buffer not in self.local)

    def writes(self) -> Iterable[Buffer]:
        written = (buffer for nest in self.nests for buffer in nest.writes() if buffer not in self.local)
        return (self.partials.get(buffer, buffer) for buffer in written)


class Strided(NamedTuple):
    buffer: Buffer
    offset: Expr
    strides: Shape


@dataclass(eq=False)
class Gemm(Step):
    """`c = a @ b`, of `shape`, then `bias` and `relu`, then the `epilogue` on each finished block of `c`.

    The last loop of the epilogue runs along the columns of `c`.
    """

    a: Strided
    b: Strided
    c: Buffer
    shape: Shape
    depth: int
    zero_wins: bool
    bias: Strided | None = None
    relu: bool = False
    epilogue: Nest | None = None

    def reads(self) -> Iterable[Buffer]:
        for operand in (self.a, self.b, self.bias):
            if operand is not None:
                yield from (operand.buffer, *loaded([operand.offset]))
        yield from self.epilogue.reads() if self.epilogue else ()

    def writes(self) -> Iterable[Buffer]:
        return (self.c, *(self.epilogue.writes() if self.epilogue else ()))


@dataclass(eq=False)
class Chain(Step):
    """Nests and matrix products that take turns on each tile of `rows`, which are dealt to `tasks`.

    A stage's own rows are the first loop of a nest, the rows of a product, or the depth of a product that is
    among the `partials`. They are a whole multiple of `rows`. A `local` root holds one tile, at the given
    byte of the thread's memory, and from `spare` on that memory is free. A task folds each reduction across
    rows into its own part of the `partials` buffer, with the operator in `combines`.
    """

    stages: list[Nest | Gemm]
    rows: int
    tile: int = 1
    rows_per_task: int = 1
    local: dict[Buffer, int] = field(default_factory=dict)
    spare: int = 0
    partials: dict[Buffer, Buffer] = field(default_factory=dict)
    combines: dict[Buffer, Elementwise] = field(default_factory=dict)

    @property
    def tasks(self) -> int:
        return -(-self.rows // self.rows_per_task)

    def reads(self) -> Iterable[Buffer]:
        return (buffer for stage in self.stages for buffer in stage.reads() if buffer.root not in self.local)

    def writes(self) -> Iterable[Buffer]:
        written = (buffer for stage in self.stages for buffer in stage.writes())
        return (self.partials.get(buffer, buffer) for buffer in written if buffer.root not in self.local)


@dataclass(eq=False)
class Copy(Step):
    """Copies a whole buffer. Unless `required`, `coalesce` may give the two the same memory instead.

    `carry` is set if the target is the next value of that carry of the enclosing loop or switch.
    If it `swaps`, the source is dead afterwards, and the two may exchange addresses: see `Swapping`.
    """

    target: Buffer
    source: Buffer
    required: bool = False
    carry: Buffer | None = None
    swaps: bool = False

    def reads(self) -> Iterable[Buffer]:
        return (self.source,)

    def writes(self) -> Iterable[Buffer]:
        return (self.target,)


@dataclass(eq=False)
class Call(Step):
    """A primitive that is run on whole buffers."""

    primitive: Primitive
    params: Params
    lowering: NativeCall | NativeComposition | PythonCall
    inputs: list[tuple[Buffer, Spec]]
    outputs: list[tuple[Buffer, Spec]]
    line: SourceLine | None = None
    # For a native call that takes strides: where each input lies in its buffer.
    views: list[Strided] = field(default_factory=list)

    def reads(self) -> Iterable[Buffer]:
        return (*(buffer for buffer, _ in self.inputs), *loaded(view.offset for view in self.views))

    def writes(self) -> Iterable[Buffer]:
        return (buffer for buffer, _ in self.outputs)


class HostCall(Call):
    """A call that the CPU runs: by the native library, or by the primitive's op-by-op kernel."""


class DeviceCall(Call):
    """A call that a GPU runs: by a hand-written kernel, or by a library."""


@dataclass(eq=False)
class Bundle(Step):
    """Steps that a GPU runs side by side, in one launch. None uses what another writes."""

    members: list[Step]

    def reads(self) -> Iterable[Buffer]:
        return (buffer for member in self.members for buffer in member.reads())

    def writes(self) -> Iterable[Buffer]:
        return (buffer for member in self.members for buffer in member.writes())


@dataclass(eq=False)
class Check(Step):
    """A bounds check: stops the program unless the least and the greatest index pass `check_range`."""

    smallest: Buffer
    largest: Buffer
    params: Params
    line: SourceLine | None = None

    def fail(self, extremes: Value) -> None:
        """Raises the error for the two scalars, which did not pass."""
        try:
            check_range_p.evaluate(extremes, **self.params)
        except Exception as error:
            add_line(error, self.line)
            raise

    def reads(self) -> Iterable[Buffer]:
        return self.smallest, self.largest


@dataclass(eq=False)
class Push(Step):
    """Copies `source` to a stack, from the byte in the scalar `top`. The stack grows to hold it."""

    stack: Stack
    top: Buffer
    source: Buffer

    def reads(self) -> Iterable[Buffer]:
        return self.top, self.source


@dataclass(eq=False)
class Pop(Step):
    """Fills `target` from a stack, from the byte in the scalar `top`. It must stay after earlier pushes."""

    stack: Stack
    top: Buffer
    target: Buffer

    def reads(self) -> Iterable[Buffer]:
        return (self.top,)

    def writes(self) -> Iterable[Buffer]:
        return (self.target,)


class Fence(Step):
    """No later step may be moved ahead of it."""


class Swapping(NamedTuple):
    """Inside a loop, these `buffers` lie where the table of `addresses` says.

    Each `period` of steps brings every buffer home. Its copies swap addresses in the whole periods, and
    in the steps that are left over they do copy.
    """

    buffers: list[Buffer]
    addresses: Buffer
    period: int


@dataclass(eq=False)
class For(Step):
    """Runs `body` `length` times, with the number of the step in the scalar `counter`.

    A length that is known only at run time lies in a scalar, and may be negative.
    """

    counter: Buffer
    length: int | Buffer
    reverse: bool
    carries: list[Buffer]
    body: list[Step]
    swapping: Swapping | None = None

    @property
    def blocks(self) -> list[list[Step]]:
        return [self.body]

    @property
    def limits(self) -> list[Buffer]:
        return [self.length] if isinstance(self.length, Buffer) else []

    def reads(self) -> Iterable[Buffer]:
        return (*self.limits, *super().reads())

    def writes(self) -> Iterable[Buffer]:
        return (self.counter, *super().writes())


@dataclass(eq=False)
class While(Step):
    """Runs `test`, and then `body` if that left the scalar `flag` true, again and again."""

    test: list[Step]
    flag: Buffer
    carries: list[Buffer]
    body: list[Step]

    @property
    def blocks(self) -> list[list[Step]]:
        return [self.test, self.body]

    def reads(self) -> Iterable[Buffer]:
        return (self.flag, *super().reads())


@dataclass(eq=False)
class Switch(Step):
    """Runs the branch whose number is in the scalar `selector`."""

    selector: Buffer
    branches: list[list[Step]]

    @property
    def blocks(self) -> list[list[Step]]:
        return self.branches

    def reads(self) -> Iterable[Buffer]:
        return (self.selector, *super().reads())
