"""Kernels and epilogues as C functions. Loops are scalar code that the C compiler is told to vectorise."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from fandhe.backends.cpu.dialect import C, takes_angles
from fandhe.backends.cpu.loop_order import Span, loop_order, strip_length
from fandhe.backends.cpu.peeling import Interior, Sum
from fandhe.backends.renderer.dialect import block, wrapping_type
from fandhe.backends.renderer.statements import Frame, Statements
from fandhe.compiler import ir
from fandhe.compiler.ir import indices
from fandhe.compiler.ir.expressions import Expr
from fandhe.compiler.loop_passes.tile import partial_length
from fandhe.core.dtypes import FLOAT32, FLOAT64
from fandhe.primitives import arithmetic
from fandhe.primitives.elementwise import add, multiply

CLAUSES = {add: "+", multiply: "*", arithmetic.maximum: "max", arithmetic.minimum: "min"}
_FEW_STEPS = 8
_LONG_BODY = 300
_MANY_STEPS = 128
_MANY_STATEMENTS = 100
_MOST_SCATTERED = 24
_LARGEST_GROUP = 16
# The cost of a function such as exp.
_ELEMENTARY = 16
# A quarter of the stack that musl gives a thread.
_STACK_BYTES = 1 << 15

# A loop's variable, its start and its stop.
_Loop = tuple[str, object, object]


class FunctionFrame(Frame):
    """A C function's arguments. A `generic` one takes its floating-point literals as arguments too.

    A `local` buffer holds only the rows of the current tile, each of the given length.
    """

    def __init__(self, generic: bool, local: dict[ir.Buffer, int] | None = None) -> None:
        super().__init__(C)
        self.generic = generic
        self.numbers: dict[Expr, str] = {}
        self.local = {buffer.root: length for buffer, length in (local or {}).items()}
        # The bits of the widest angle. A narrower `far` would double the code of a vector loop.
        self.angle_bits = 0
        # The names of the expressions that the function has computed before a nest.
        self.known: dict[Expr, str] = {}

    def literal(self, expr: Expr) -> str:
        if self.generic and expr.dtype in (FLOAT32, FLOAT64):
            return self.numbers.setdefault(expr, f"n{len(self.numbers)}")
        return super().literal(expr)

    def element(self, buffer: ir.Buffer, index: str, *, write: bool = False) -> str:
        length = self.local.get(buffer.root)
        return super().element(buffer, f"{index} - {length} * first" if length else index)

    @property
    def takes_angles(self) -> bool:
        return self.angle_bits > 0

    @property
    def arguments(self) -> list[ir.Buffer]:
        return [buffer for buffer in self.buffers if buffer not in self.local]


@dataclass
class Function:
    """The body of a C function. Its context points to `arguments`, `numbers`, `far` and `runtime`."""

    lines: list[str]
    arguments: list[ir.Buffer]
    numbers: list[str]
    takes_angles: bool
    takes_runtime: bool


class _NestWriter(Statements):
    """Writes a nest's loops, with each expression hoisted to the outermost loop that it varies with."""

    frame: FunctionFrame

    def __init__(self, nest: ir.Nest, frame: FunctionFrame, spans: list[Span], rows: int) -> None:
        super().__init__(frame)
        self.nest, self.extents = nest, (rows, *nest.extents[1:]) if nest.extents else ()
        self.masks = [sum(1 << position for position in span) for span in spans]
        self.innermost = spans[-1][-1] if spans else None
        self.levels: list[list[str]] = [[] for _ in range(len(spans) + 1)]
        self.after: list[str] = []
        self.clauses: dict[str, dict[str, None]] = {}
        # The reductions that the innermost loop completes, and which so need no starting value in memory.
        self.complete: set[ir.Buffer] = set()
        # What a statement of the innermost loop becomes in the loop's interior.
        self.interior = Interior(nest, spans[-1][-1]) if spans and self._takes_vectors else None
        self.in_interior: dict[str, str] = {}
        self._names.update(frame.known)
        self._seen.update(frame.known)
        self.add_stores(nest)

    def _emit(self, statement: str) -> None:
        self.levels[-1].append(statement)

    def _declare(self, expr: Expr, kind: str, text: str) -> str:
        if takes_angles(expr):
            self.frame.angle_bits = max(self.frame.angle_bits, 8 * expr.dtype.itemsize)
            self.clauses.setdefault("|", {})["far"] = None
        level = max((i + 1 for i, mask in enumerate(self.masks) if expr.axes & mask), default=0)
        name = f"v{len(self._names)}"
        self.levels[level].append(f"{kind} {name} = {text};")
        if self.interior and expr in self.interior.tests:
            holds = self.interior.tests[expr]
            known = self._name(expr.args[0]) if holds and expr.op == "clamp" else int(holds)
            self.in_interior[self.levels[level][-1]] = f"{kind} {name} = {known};"
        return name

    def _factor(self, atom: Expr, factor: int) -> str:
        """gcc will not vectorise a loop with a long stride, unless it cannot see what the stride is.

        Worse, it takes neighbouring accesses for one group as long as the stride, and shuffles all of that.
        """
        if abs(factor) <= 4 or atom.op != "axis" or atom.data != self.innermost:
            return str(factor)
        if not self._is_heavy and (abs(factor) <= _LARGEST_GROUP or not self._is_grouped(factor)):
            return str(factor)
        name = f"stride{factor}".replace("-", "_")
        declaration = f"int64_t {name} = {factor}; FD_HIDE({name});"
        if declaration not in self.levels[0]:
            self.levels[0].insert(0, declaration)
        return name

    def _is_grouped(self, stride: int) -> bool:
        assert self.innermost is not None
        buffers = [b for b, i in self.nest.accesses() if indices.usual_step(i, self.innermost) == stride]
        return len(set(buffers)) < len(buffers) or any(buffer.dtype.kind == "c" for buffer in buffers)

    @cached_property
    def _is_heavy(self) -> bool:
        """Whether vectors would pay although some elements have to be moved on their own."""
        elementary = any(expr.cost >= _ELEMENTARY for expr in self.nest.expressions)
        steps = [indices.usual_step(index, self.innermost or 0) for _, index in self.nest.accesses()]
        scattered = sum(step is None or abs(step) > 1 for step in steps)
        return elementary or self.nest.cost > 5 * min(len(steps), 4 * scattered)

    def _combine(self, store: ir.Store, value: str) -> None:
        assert store.combine is not None
        place = self._place(store)
        if store.buffer.patched or store.index.axes & self.masks[-1]:
            self._emit(f"{place} = {C.call(store.combine, store.buffer.dtype, place, value)};")
        else:
            self._accumulate(store, place, value)

    def _accumulate(self, store: ir.Store, place: str, value: str) -> None:
        """A reduction along the innermost loop, in a variable."""
        assert store.combine is not None
        dtype, clause, total = store.buffer.dtype, CLAUSES[store.combine], f"total{len(self.after)}"
        declared = "int" if dtype.kind == "b" else C.variable_type(dtype)
        if dtype.kind in "iu" and clause in "+*":
            declared = wrapping_type(dtype)
        start, result = C.identity(store.combine, dtype), total
        if dtype.kind == "b":
            clause = "|" if clause in ("+", "max") else "&"
        elif clause in ("max", "min") and dtype.kind == "f":
            bits = 8 * dtype.itemsize
            declared, result = f"int{bits}_t", f"fd_from_rank_f{bits}({total})"
            start, value = (f"fd_rank_f{bits}({x}, {int(clause == 'max')})" for x in (start, value))
        self.levels[-2].append(f"{declared} {total} = {start};")
        self.clauses.setdefault(clause, {})[total] = None
        if clause in ("max", "min"):
            self._emit(f"{declared} {total}_next = {value};")
            self._emit(
                f"{total} = {total}_next {'>' if clause == 'max' else '<'} {total} ? {total}_next : {total};"
            )
        else:
            self._emit(f"{total} {clause}= {value};")
        if store.index.axes & 1 and store.index.axes | self.masks[-1] == sum(self.masks):
            self.complete.add(store.buffer)
            self.after.append(f"{place} = {result};")
        else:
            self.after.append(f"{C.variable_type(dtype)} {total}_last = {result};")
            self.after.append(f"{place} = {C.call(store.combine, dtype, place, f'{total}_last')};")

    @property
    def _scattered(self) -> int:
        """How many accesses a vector loop would make one lane at a time."""
        assert self.innermost is not None
        steps = (indices.usual_step(index, self.innermost) for _, index in set(self.nest.accesses()))
        return sum(step is None or abs(step) > 4 for step in steps)

    @cached_property
    def _takes_vectors(self) -> bool:
        """A long body is slow to vectorise, and in a loop of a few steps it would gain little."""
        steps = math.prod(n for position, n in enumerate(self.extents) if self.masks[-1] >> position & 1)
        if self.nest.size < _MANY_STEPS and self._scattered > _MOST_SCATTERED:
            return False
        return not self.nest.ordered & self.masks[-1] and (steps >= _FEW_STEPS or self.nest.cost < _LONG_BODY)

    def _limit(self, limit: Sum) -> str:
        return " + ".join(
            [*(f"{k} * {self._name(x)}" for x, k in limit.factors.items()), str(limit.constant)]
        )

    def _peeled(self, loop: _Loop, pragma: str, interior: Interior) -> list[str]:
        """The interior in vectors, and then one loop that takes the steps on both sides of it."""
        i, start, stop = loop
        lines = [f"int64_t low = {start}, high = {stop};"]
        lines += [f"if (low < {limit}) low = {limit};" for limit in map(self._limit, interior.starts)]
        lines += [f"if (high > {limit}) high = {limit};" for limit in map(self._limit, interior.stops)]
        lines += [f"if (high < low) low = high = {start};", pragma]
        lines += block(_for(i, "low", "high"), [self.in_interior.get(line, line) for line in self.levels[-1]])
        first, following = f"{start} < low ? {start} : high", f"{i} + 1 == low ? high : {i} + 1"
        edges = f"int64_t {i} = {first}; {i} < {stop}; {i} = {following}"
        return block("", [*lines, "FD_NO_VECTORS", *block(f"for ({edges})", self.levels[-1])])

    @property
    def _is_bulky(self) -> bool:
        """Whether a second copy of the body, in half vectors for the last steps, is not worth compiling."""
        steps = math.prod(n for position, n in enumerate(self.nest.extents) if self.masks[-1] >> position & 1)
        return steps >= _MANY_STEPS and len(self.levels[-1]) >= _MANY_STATEMENTS

    def _in_whole_vectors(self, loop: _Loop, pragma: str) -> list[str]:
        """A loop that fills its vectors, and a scalar one for the rest."""
        i, start, stop = loop
        narrowest = min(buffer.dtype.itemsize for buffer, _ in self.nest.accesses())
        whole = f"const int64_t whole = ({stop} - {start}) & -(FD_VECTOR_BYTES / {narrowest});"
        body = [f"const int64_t {i} = {start} + step;", *self.levels[-1]]
        vectors = block(_for("step", 0, "whole"), body)
        rest = block(_for(i, f"{start} + whole", stop), self.levels[-1])
        return block("", [whole, pragma, *vectors, "FD_NO_VECTORS", *rest])

    def lines(self, loops: list[_Loop]) -> list[str]:
        body = self.levels[-1]
        for depth in reversed(range(len(loops))):
            loop = block(_for(*loops[depth]), body)
            is_innermost = depth == len(loops) - 1
            if not self._takes_vectors:
                loop = ["FD_NO_VECTORS", *loop]
            elif is_innermost:
                clauses = "".join(
                    f" reduction({op}: {', '.join(names)})" for op, names in self.clauses.items()
                )
                loop = [f"#pragma omp simd{clauses}", *loop]
                if self.interior and self.interior.tests:
                    loop = self._peeled(loops[depth], loop[0], self.interior)
                elif self._is_bulky:
                    loop = self._in_whole_vectors(loops[depth], loop[0])
            body = [*self.levels[depth], *loop, *(self.after if is_innermost else ())]
        return body


def _for(variable: str, start: object, stop: object) -> str:
    return f"for (int64_t {variable} = {start}; {variable} < {stop}; {variable}++)"


def _loop(nest: ir.Nest, span: Span) -> _Loop:
    """Merged loops run on the innermost one's variable, while the others stay at their start."""
    inner = math.prod(nest.extents[position] for position in span if position)
    if span == range(1):
        return "i0", "first", "first + count"
    return f"i{span[-1]}", 0, inner if span.start else f"count * {inner}"


def _start(frame: FunctionFrame, store: ir.Store, start: str, stop: str) -> str:
    """A loop that fills part of a reduction's buffer with its identity."""
    assert store.combine is not None
    value = C.identity(store.combine, store.buffer.dtype)
    return f"{_for('i', start, stop)} {frame.element(store.buffer, 'i')} = {value};"


def _start_across_rows(frame: FunctionFrame, nests: list[ir.Nest]) -> list[str]:
    across = {s.buffer: s for nest in nests for s in nest.reductions if not s.index.axes & 1}
    return [_start(frame, store, "0", str(buffer.size)) for buffer, store in across.items()]


def _tile(nest: ir.Nest, frame: FunctionFrame, rows: int) -> list[str]:
    """The nest over `count` rows from `first`."""
    spans = loop_order(nest, rows)
    writer = _NestWriter(nest, frame, spans, rows)
    lines = [f"const int64_t i{p} = {0 if p else 'first'};" for span in spans for p in span[:-1]]
    for store in {store.buffer: store for store in nest.reductions}.values():
        if store.index.axes & 1 and store.buffer not in writer.complete:
            length = store.buffer.size // nest.extents[0]
            lines.append(_start(frame, store, f"first * {length}", f"(first + count) * {length}"))
    loops = [_loop(nest, span) for span in spans]
    if not writer.complete and (strip := strip_length(nest, spans, rows)):
        variable, _, stop = loops.pop()
        loops.append((variable, "strip", "strip_end"))
        end = f"const int64_t strip_end = strip + {strip} < {stop} ? strip + {strip} : {stop};"
        strips = f"for (int64_t strip = 0; strip < {stop}; strip += {strip})"
        return block("", lines + block(strips, [end, *writer.lines(loops)]))
    return block("", lines + writer.lines(loops))


def _tile_buffers(frame: FunctionFrame, tile: int, runtime: str | None) -> list[str]:
    """Declares the buffers that hold one tile: on the stack, or given a `runtime`, in the thread's memory."""
    lines, end = [], 0
    for buffer, length in frame.local.items():
        kind, name = C.storage_type(buffer.dtype), frame.name(buffer)
        if runtime is None:
            lines.append(f"_Alignas(64) {kind} {name}[{tile * length}];")
        else:
            lines.append(f"{kind} *const restrict {name} = __builtin_assume_aligned(tiles + {end}, 64);")
            end += -(-tile * length * buffer.dtype.itemsize // 64) * 64
    if runtime is None:
        return lines
    fits = f'_Static_assert({end} <= FD_TILE_BYTES, "the tiles are too large");'
    return [fits, f"char *const tiles = ({runtime})->tile_memory();", *lines]


def _function(
    frame: FunctionFrame, body: list[str], tile: int = 1, partials: Iterable[ir.Buffer] = ()
) -> Function:
    """Puts before `body` the declarations that unpack its context."""
    lines = ["void *const *addresses = context;"]
    arguments, private = frame.arguments, {buffer.root for buffer in partials}
    for i, buffer in enumerate(arguments):
        kind = C.storage_type(buffer.dtype)
        own = f" + task * {partial_length(buffer)}" if buffer in private else ""
        lines.append(f"{kind} *const {frame.name(buffer)} = ({kind} *)addresses[{i}]{own};")
    spilled = sum(tile * length * b.dtype.itemsize for b, length in frame.local.items()) > _STACK_BYTES
    runtime = f"(const fd_runtime *)addresses[{len(arguments) + bool(frame.numbers) + frame.takes_angles}]"
    lines += _tile_buffers(frame, tile, runtime if spilled else None)
    for i, (number, name) in enumerate(frame.numbers.items()):
        kind = C.variable_type(number.dtype)
        lines.append(f"const {kind} {name} = ((double *)addresses[{len(arguments)}])[{i}];")
    numbers = [C.literal(number.number, FLOAT64) for number in frame.numbers]
    if frame.takes_angles:
        flag = f"(int *)addresses[{len(arguments) + bool(numbers)}]"
        report = f"if (far) __atomic_store_n({flag}, 1, __ATOMIC_RELAXED);"
        body = [f"int{min(frame.angle_bits, 64)}_t far = 0;", *body, report]
    return Function(lines + body, arguments, numbers, frame.takes_angles, spilled)


def kernel_function(kernel: ir.Kernel, generic: bool) -> Function:
    """A kernel as an `fd_task`, which works through one task's rows a tile at a time."""
    frame = FunctionFrame(generic, kernel.local)
    body = _start_across_rows(frame, kernel.nests)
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
        tiles = f"for (int64_t first = task * {share}; first < stop; first += {tile})"
        body += [f"const int64_t stop = {stop};", *block(tiles, [f"const int64_t count = {count};", *nests])]
    function = _function(frame, body, tile, kernel.partials)
    partials = {buffer.root: own for buffer, own in kernel.partials.items()}
    function.arguments = [partials.get(buffer, buffer) for buffer in function.arguments]
    return function


def nest_lines(nest: ir.Nest, frame: FunctionFrame, known: dict[Expr, str]) -> list[str]:
    """A whole nest, inside a function that has already computed the `known` expressions."""
    frame.known, rows = known, nest.extents[0]
    lines = [f"const int64_t first = 0, count = {rows};", *_start_across_rows(frame, [nest])]
    return lines + _tile(nest, frame, rows)


def stage_function(nest: ir.Nest, tile: int, generic: bool) -> Function:
    """A nest of a chain as a function of `first` and `count`, the steps of its first loop."""
    frame = FunctionFrame(generic)
    return _function(frame, _tile(nest, frame, tile))


def epilogue_function(gemm: ir.Gemm, generic: bool) -> Function:
    """A matrix product's epilogue as an `fd_epilogue`, which takes one finished block of the result."""
    assert gemm.epilogue is not None
    frame, extents, rows = FunctionFrame(generic), gemm.epilogue.extents, gemm.shape[-2]
    last = len(extents) - 1
    writer = _NestWriter(gemm.epilogue, frame, [range(last), range(last, last + 1)], extents[0])
    writer.levels[1][:0] = [
        f"const int64_t i{position} = row / {stride}{f' % {extents[position]}' if position else ''};"
        for position, stride in enumerate(indices.strides(extents[:-1]))
    ]
    outer = ("row", f"batch * {rows} + row_start", f"batch * {rows} + row_end")
    return _function(frame, writer.lines([outer, (f"i{last}", "col_start", "col_end")]))
