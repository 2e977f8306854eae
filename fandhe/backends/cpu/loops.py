"""Kernels and epilogues as C functions. Loops are scalar code that the C compiler is told to vectorise."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from fandhe.backends.cpu import dialect
from fandhe.backends.cpu.loop_order import Span, loop_order
from fandhe.compiler import ir
from fandhe.compiler.ir import indices
from fandhe.compiler.ir.expressions import Expr, walk
from fandhe.compiler.ir.printer import affine_text
from fandhe.compiler.loop_passes.tile import partial_length
from fandhe.core.dtypes import FLOAT32, FLOAT64
from fandhe.primitives import arithmetic
from fandhe.primitives.elementwise import add, multiply

_CLAUSES = {add: "+", multiply: "*", arithmetic.maximum: "max", arithmetic.minimum: "min"}
_FEW_STEPS = 8
_LONG_BODY = 300
# A quarter of the stack that musl gives a thread.
_STACK_BYTES = 1 << 15


def indent(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


class Frame:
    """The buffers of one C function. It gets their addresses as an array, so equal kernels are equal text.

    A `generic` one gets its floating-point literals that way too.
    """

    def __init__(self, generic: bool, local: dict[ir.Buffer, int] | None = None) -> None:
        self.generic = generic
        self.numbers: dict[Expr, str] = {}
        self.local = {buffer.root: length for buffer, length in (local or {}).items()}
        self.names: dict[ir.Buffer, str] = {}
        self.takes_angles = False

    def name(self, buffer: ir.Buffer) -> str:
        return self.names.setdefault(buffer.root, f"b{len(self.names)}")

    def literal(self, expr: Expr) -> str:
        if self.generic and expr.dtype in (FLOAT32, FLOAT64):
            return self.numbers.setdefault(expr, f"n{len(self.numbers)}")
        return dialect.expression(expr, {})

    def element(self, buffer: ir.Buffer, index: str) -> str:
        length = self.local.get(buffer.root)
        return f"{self.name(buffer)}[{index}{f' - {length} * first' if length else ''}]"

    @property
    def arguments(self) -> list[ir.Buffer]:
        return [buffer for buffer in self.names if buffer not in self.local]


@dataclass
class Function:
    """The body of a C function. Its context points to `arguments`, `numbers`, `far` and `runtime`."""

    lines: list[str]
    arguments: list[ir.Buffer]
    numbers: list[str]
    takes_angles: bool
    takes_runtime: bool


class _NestWriter:
    """Writes each expression in the outermost loop that it varies with."""

    def __init__(self, nest: ir.Nest, frame: Frame, spans: list[Span]) -> None:
        self.nest, self.frame = nest, frame
        self.masks = [sum(1 << position for position in span) for span in spans]
        self.innermost = spans[-1][-1] if spans else None
        self.levels: list[list[str]] = [[] for _ in range(len(spans) + 1)]
        self.after: list[str] = []
        self.clauses: dict[str, dict[str, None]] = {}
        self.names: dict[Expr, str] = {}
        self.seen: set[Expr] = set()
        # The reductions that the innermost loop completes, and which so need no starting value in memory.
        self.complete: set[ir.Buffer] = set()
        for store in nest.stores:
            self._store(store)

    def _evaluate(self, root: Expr) -> str:
        for expr in walk([root], self.seen):
            if expr.op == "axis" or not expr.args:
                self.names[expr] = f"i{expr.data}" if expr.op == "axis" else self.frame.literal(expr)
                continue
            if expr.op == "load":
                text = self.frame.element(expr.data, self.names[expr.args[0]])
            elif expr.op == "affine":
                text = affine_text(expr, self.names, self._factor)
            else:
                text = dialect.expression(expr, self.names)
            level = max((i + 1 for i, mask in enumerate(self.masks) if expr.axes & mask), default=0)
            if dialect.takes_angles(expr):
                self.frame.takes_angles = True
                self.clauses.setdefault("|", {})["far"] = None
            self.names[expr] = f"v{len(self.names)}"
            self.levels[level].append(f"{dialect.variable_type(expr.dtype)} {self.names[expr]} = {text};")
        return self.names[root]

    def _factor(self, atom: Expr, factor: int) -> str:
        """gcc will not vectorise a loop with a long stride, unless it cannot see what the stride is."""
        if abs(factor) <= 4 or atom.op != "axis" or atom.data != self.innermost or not self._is_heavy:
            return str(factor)
        name = f"stride{factor}".replace("-", "_")
        declaration = f'int64_t {name} = {factor}; __asm__("" : "+r"({name}));'
        if declaration not in self.levels[0]:
            self.levels[0].insert(0, declaration)
        return name

    @cached_property
    def _is_heavy(self) -> bool:
        """Whether vectors would pay even if every element had to be moved on its own."""
        return self.nest.cost > 5 * len(self.nest.accesses())

    def _store(self, store: ir.Store) -> None:
        value = self._evaluate(store.value)
        at_hand = self._at_hand.get(store)
        if at_hand is not None:
            self.seen.add(at_hand)
            self.names[at_hand] = value
        if not store.kept:
            return
        place = self.frame.element(store.buffer, self._evaluate(store.index))
        if store.combine is None:
            self.levels[-1].append(f"{place} = {value};")
        elif store.buffer.patched or store.index.axes & self.masks[-1]:
            self.levels[-1].append(
                f"{place} = {dialect.call(store.combine, store.buffer.dtype, place, value)};"
            )
        else:
            self._accumulate(store, place, value)

    @cached_property
    def _at_hand(self) -> dict[ir.Store, Expr]:
        return {store: load for load, store in self.nest.defined.items()}

    def _accumulate(self, store: ir.Store, place: str, value: str) -> None:
        """A reduction along the innermost loop, in a variable."""
        assert store.combine is not None
        dtype, clause, total = store.buffer.dtype, _CLAUSES[store.combine], f"total{len(self.after)}"
        declared = "int" if dtype.kind == "b" else dialect.variable_type(dtype)
        if dtype.kind in "iu" and clause in "+*":
            declared = dialect.wrapping_type(dtype)
        self.levels[-2].append(f"{declared} {total} = {dialect.identity(store.combine, dtype)};")
        if dtype.kind == "b":
            clause = "|" if clause in ("+", "max") else "&"
        is_real_extremum = clause in ("max", "min") and dtype.kind == "f"
        self.clauses.setdefault(f"fd_real_{clause}" if is_real_extremum else clause, {})[total] = None
        if clause in ("max", "min"):
            self.levels[-1].append(
                f"{total} = {value} {'>' if clause == 'max' else '<'} {total} ? {value} : {total};"
            )
        else:
            self.levels[-1].append(f"{total} {clause}= {value};")
        if is_real_extremum:
            # Vector maxima drop NaN, so it is looked for apart.
            self.levels[-2].append(f"int {total}_nan = 0;")
            self.levels[-1].append(f"{total}_nan |= {value} != {value};")
            self.clauses.setdefault("|", {})[f"{total}_nan"] = None
            self.after.append(f"if ({total}_nan) {total} = {dialect.literal(math.nan, dtype)};")
        if store.index.axes & 1 and store.index.axes | self.masks[-1] == sum(self.masks):
            self.complete.add(store.buffer)
            self.after.append(f"{place} = {total};")
        else:
            self.after.append(f"{place} = {dialect.call(store.combine, dtype, place, total)};")

    @cached_property
    def _takes_vectors(self) -> bool:
        """A long body is slow to vectorise, and in a loop of a few steps it would gain little."""
        steps = math.prod(n for position, n in enumerate(self.nest.extents) if self.masks[-1] >> position & 1)
        return not self.nest.ordered & self.masks[-1] and (steps >= _FEW_STEPS or self.nest.cost < _LONG_BODY)

    def lines(self, headers: list[str]) -> list[str]:
        body = self.levels[-1]
        for depth in reversed(range(len(headers))):
            loop = [f"{headers[depth]} {{", *indent(body), "}"]
            is_innermost = depth == len(headers) - 1
            if not self._takes_vectors:
                loop = ["FD_NO_VECTORS", *loop]
            elif is_innermost:
                clauses = "".join(
                    f" reduction({op}: {', '.join(names)})" for op, names in self.clauses.items()
                )
                loop = [f"#pragma omp simd{clauses}", *loop]
            body = [*self.levels[depth], *loop, *(self.after if is_innermost else ())]
        return body


def _for(variable: str, start: object, stop: object) -> str:
    return f"for (int64_t {variable} = {start}; {variable} < {stop}; {variable}++)"


def _header(nest: ir.Nest, span: Span) -> str:
    """Merged loops run on the innermost one's variable, while the others stay at their start."""
    inner = math.prod(nest.extents[position] for position in span if position)
    if span == range(1):
        return _for("i0", "first", "first + count")
    return _for(f"i{span[-1]}", 0, inner if span.start else f"count * {inner}")


def _start(frame: Frame, store: ir.Store, start: str, stop: str) -> str:
    assert store.combine is not None
    value = dialect.identity(store.combine, store.buffer.dtype)
    return f"{_for('i', start, stop)} {frame.element(store.buffer, 'i')} = {value};"


def _tile(nest: ir.Nest, frame: Frame, rows: int) -> list[str]:
    """The nest over `count` rows from `first`."""
    spans = loop_order(nest, rows)
    writer = _NestWriter(nest, frame, spans)
    lines = [f"const int64_t i{p} = {0 if p else 'first'};" for span in spans for p in span[:-1]]
    for store in {store.buffer: store for store in nest.reductions}.values():
        if store.index.axes & 1 and store.buffer not in writer.complete:
            length = store.buffer.size // nest.extents[0]
            lines.append(_start(frame, store, f"first * {length}", f"(first + count) * {length}"))
    return ["{", *indent(lines + writer.lines([_header(nest, span) for span in spans])), "}"]


def _tile_buffers(frame: Frame, tile: int, runtime: str | None) -> list[str]:
    """Declares the buffers that hold one tile: on the stack, or given a `runtime`, in the thread's memory."""
    lines, end = [], 0
    for buffer, length in frame.local.items():
        kind, name = dialect.storage_type(buffer.dtype), frame.name(buffer)
        if runtime is None:
            lines.append(f"_Alignas(64) {kind} {name}[{tile * length}];")
        else:
            lines.append(f"{kind} *const restrict {name} = __builtin_assume_aligned(tiles + {end}, 64);")
            end += -(-tile * length * buffer.dtype.itemsize // 64) * 64
    if runtime is None:
        return lines
    fits = f'_Static_assert({end} <= FD_TILE_BYTES, "the tiles are too large");'
    return [fits, f"char *const tiles = ({runtime})->tile_memory();", *lines]


def _function(frame: Frame, body: list[str], tile: int = 1, partials: Iterable[ir.Buffer] = ()) -> Function:
    lines, arguments, private = (
        ["void *const *addresses = context;"],
        frame.arguments,
        {b.root for b in partials},
    )
    for i, buffer in enumerate(arguments):
        kind = dialect.storage_type(buffer.dtype)
        own = f" + task * {partial_length(buffer)}" if buffer in private else ""
        lines.append(f"{kind} *const {frame.name(buffer)} = ({kind} *)addresses[{i}]{own};")
    spilled = sum(tile * length * b.dtype.itemsize for b, length in frame.local.items()) > _STACK_BYTES
    runtime = f"(const fd_runtime *)addresses[{len(arguments) + bool(frame.numbers) + frame.takes_angles}]"
    lines += _tile_buffers(frame, tile, runtime if spilled else None)
    for i, (number, name) in enumerate(frame.numbers.items()):
        kind = dialect.variable_type(number.dtype)
        lines.append(f"const {kind} {name} = ((double *)addresses[{len(arguments)}])[{i}];")
    numbers = [dialect.literal(number.number, FLOAT64) for number in frame.numbers]
    if frame.takes_angles:
        flag = f"(int *)addresses[{len(arguments) + bool(numbers)}]"
        report = f"if (far) __atomic_store_n({flag}, 1, __ATOMIC_RELAXED);"
        body = ["int far = 0;", *body, report]
    return Function(lines + body, arguments, numbers, frame.takes_angles, spilled)


def kernel_function(kernel: ir.Kernel, generic: bool) -> Function:
    """For the signature `fd_task`."""
    frame = Frame(generic, kernel.local)
    across = {s.buffer: s for nest in kernel.nests for s in nest.reductions if not s.index.axes & 1}
    body = [_start(frame, store, "0", str(buffer.size)) for buffer, store in across.items()]
    nests = [line for nest in kernel.nests for line in _tile(nest, frame, kernel.tile)]
    rows, share, tile = kernel.rows, kernel.rows_per_task, kernel.tile
    # Where sizes divide, trip counts are constants, and the C compiler leaves out the code for remainders.
    if not kernel.nests[0].extents:
        body += nests
    elif tile == rows:
        body += [f"const int64_t first = 0, count = {rows};", *nests]
    else:
        stop = f"(task + 1) * {share}"
        stop = stop if rows % share == 0 else f"{stop} < {rows} ? {stop} : {rows}"
        count = (
            tile if rows % share == share % tile == 0 else f"stop - first < {tile} ? stop - first : {tile}"
        )
        body += [
            f"const int64_t stop = {stop};",
            f"for (int64_t first = task * {share}; first < stop; first += {tile}) {{",
        ]
        body += [*indent([f"const int64_t count = {count};", *nests]), "}"]
    function = _function(frame, body, tile, kernel.partials)
    partials = {buffer.root: own for buffer, own in kernel.partials.items()}
    function.arguments = [partials.get(buffer, buffer) for buffer in function.arguments]
    return function


def epilogue_function(gemm: ir.Gemm, generic: bool) -> Function:
    """For the signature `fd_epilogue`."""
    assert gemm.epilogue is not None
    frame, extents, rows = Frame(generic), gemm.epilogue.extents, gemm.shape[-2]
    last = len(extents) - 1
    writer = _NestWriter(gemm.epilogue, frame, [range(last), range(last, last + 1)])
    writer.levels[1][:0] = [
        f"const int64_t i{position} = row / {stride}{f' % {extents[position]}' if position else ''};"
        for position, stride in enumerate(indices.strides(extents[:-1]))
    ]
    outer = _for("row", f"batch * {rows} + row_start", f"batch * {rows} + row_end")
    return _function(frame, writer.lines([outer, _for(f"i{last}", "col_start", "col_end")]))
