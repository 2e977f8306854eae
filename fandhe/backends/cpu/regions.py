"""A region as a C function: scalars in local variables, and arrays behind `restrict` pointers.

The steps of a loop that is shared among threads are a function of their own.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fandhe.backends.cpu import interrupts
from fandhe.backends.cpu.dialect import C, is_derived, takes_angles
from fandhe.backends.cpu.loops import CLAUSES, FunctionFrame, nest_lines
from fandhe.backends.cpu.plain_products import Products, products_in
from fandhe.backends.cpu.status import WATCH, Status, leave_if, pass_on
from fandhe.backends.headers import header
from fandhe.backends.renderer.dialect import block, listed
from fandhe.backends.renderer.statements import Expressions
from fandhe.compiler import ir
from fandhe.compiler.ir import regions
from fandhe.compiler.ir.expressions import INT64_RANGE, PINNED, Expr, walk
from fandhe.compiler.ir.indices import bounds, combine, terms
from fandhe.compiler.ir.regions import Continue, Guard, If, Let, Loop, Reserve, Statement, Write
from fandhe.compiler.region_passes.parallelise import MOST_TASKS
from fandhe.core.dtypes import INT64
from fandhe.primitives.elementwise import add, chain
from fandhe.primitives.stack import Stack
from fandhe.primitives.transcendental import exp, log

_POLL = leave_if("FD_UNLIKELY(budget < 0) && (budget = FD_BUDGET, fd_must_stop(call))", Status.HOST_FAILED)
# The work until the next poll is kept in the report between calls. A task counts by itself.
_RESTORE = "if (!call->team) budget = call->report[FD_WATCH];"
_SAVE = "if (!call->team) call->report[FD_WATCH] = budget;"
# Setting up a sum in vector lanes, and adding them up, takes as long as this many steps.
_SHORT_SUM = 16
_LONG_BODY = 32
_PREFETCH_BYTES = 2048
_NO_PRODUCTS = Products(set(), set(), [])


def prelude() -> str:
    """What the functions call, apart from `interrupts.source`."""
    constants = {"WATCH": WATCH, "HOST_FAILED": Status.HOST_FAILED.value, "MOST_TASKS": MOST_TASKS}
    return "".join(f"#define FD_{name} {value}\n" for name, value in constants.items()) + header(
        "cpu", "regions.h"
    )


class Program(NamedTuple):
    """What a region needs of the file that it is written into."""

    # Adds a function, given its result's type, its parameters and its body, and returns its name.
    define: Callable[[str, str, list[str]], str]
    checks: list[ir.Check]
    # Whether it is too late to start again, for any of the reasons in restarts.py.
    exact: bool
    # Collects the calls in vector loops that need `vmath_derived.h`.
    derived: list[Expr]
    stacks: dict[ir.Buffer, Stack]


def _most_steps(loop: Loop) -> int:
    return bounds(loop.counter)[1] + 1


def _brief_work(loop: Loop) -> int:
    """All its work, if that is fixed and too little for a poll, or else 0. The loop round it counts that."""
    if loop.tasks or not loop.count or loop.count.args or loop.count.latest:
        return 0
    work = _most_steps(loop) * _work(loop)
    return work if work <= interrupts.BUDGET else 0


def _work(loop: Loop) -> int:
    inner = (each for each in regions.at_each_step(loop.body) if isinstance(each, Loop))
    return regions.step_cost(loop) + sum(map(_brief_work, inner))


def _captured(loop: Loop) -> list[Expr]:
    """The values that the steps take from before the loop. Sums are computed again from their atoms."""
    pending = [x for statement in regions.flattened(loop.body) for x in regions.operands(statement)]
    pending += [carry.following for carry in loop.carries]
    seen: dict[Expr, None] = {}
    while pending:
        if (expr := pending.pop()) not in seen:
            seen[expr] = None
            pending += expr.args if expr.latest >= loop.counter.serial or expr.op == "affine" else ()
    return [x for x in seen if 0 < x.latest < loop.counter.serial and x.op != "affine"]


def _each(array: ir.Buffer, statement: str) -> list[str]:
    return ["#pragma omp simd", f"for (int64_t i = 0; i < {array.size}; i++) {statement}"]


class _Frame(FunctionFrame):
    """A stack is an `fd_stack`, whose fields the function keeps in variables. Its records are not aligned."""

    def __init__(self) -> None:
        super().__init__(generic=False)
        self.types: dict[str, None] = {}

    def element(self, buffer: ir.Buffer, index: str, *, write: bool = False) -> str:
        if buffer.role != "stack":
            return super().element(buffer, index)
        name = f"loose_{buffer.dtype.name}"
        self.types[f"typedef {C.storage_type(buffer.dtype)} {name} __attribute__((aligned(1)));"] = None
        return f"(*({name} *)({self.name(buffer)}_bytes + {index}))"


class _Writer(Expressions):
    """Writes one function. An expression is computed where first needed, but outside loops if it can be."""

    frame: _Frame

    def __init__(self, on_stack: frozenset[ir.Buffer], program: Program) -> None:
        super().__init__(_Frame())
        self.on_stack, self.program = on_stack, program
        self.lines: list[str] = []
        self.count = 0
        # The counter of the vector loop that is being written.
        self.lane: Expr | None = None
        self.products = _NO_PRODUCTS
        self.strides: dict[str, int] = {}
        self.short_stride = self.longest_group = 0

    def fresh(self, prefix: str) -> str:
        self.count += 1
        return f"{prefix}{self.count}"

    def bind(self, expr: Expr, name: str) -> str:
        self._seen.add(expr)
        self._names[expr] = name
        return name

    def local(self, like: Expr, value: str = "") -> str:
        name = self.fresh("s")
        self.lines.append(f"{C.variable_type(like.dtype)} {name}{value and ' = '}{value};")
        return name

    def _declare(self, expr: Expr, kind: str, text: str) -> str:
        if self.lane and is_derived(expr):
            self.program.derived.append(expr)
        if takes_angles(expr) and self.lane:
            self.frame.angle_bits = max(self.frame.angle_bits, 8 * expr.dtype.itemsize)
        elif takes_angles(expr):
            text = f"({{ enum {{ fd_far_angles = 1 }}; {text}; }})"
        elif expr.op == "apply" and expr.data in (exp, log) and not self.lane:
            # Its tables give the answer in half the time, and a recurrence has to wait for that.
            text = f"FD_LIBM({expr.data.name}, {self._name(*expr.args)})"
        elif expr.data is chain and (not self.lane or expr in self.products.plain):
            text = f"FD_{'LANE' if self.lane else 'SCALAR'}_CHAIN({', '.join(map(self._name, expr.args))})"
        name = self.local(expr, text)
        self.lines += [f"lost |= FD_LOST({name});"] * (expr in self.products.at_each_step)
        return name

    def _text(self, expr: Expr, kind: str) -> str:
        """Without AVX-512, only a vector of int32 can be converted to floats."""
        low, high = expr.args[0].bounds or INT64_RANGE
        if self.lane and expr.op == "convert" and expr.args[0].dtype == INT64 and max(-low, high) < 2**31:
            return C.convert(f"(int32_t){self._name(expr.args[0])}", INT64, expr.dtype)
        return super()._text(expr, kind)

    def _factor(self, atom: Expr, factor: int) -> str:
        """gcc will not vectorise a loop with a long stride, unless it cannot see what the stride is."""
        if atom is not self.lane or abs(factor) <= self.short_stride:
            return str(factor)
        self.strides[name := f"stride{factor}".replace("-", "_")] = factor
        return name

    @contextmanager
    def scope(self, head: str) -> Iterator[None]:
        outer = self.lines, self._names, self._seen
        self.lines, self._names, self._seen = [], dict(self._names), set(self._seen)
        yield
        lines = block(head, self.lines)
        self.lines, self._names, self._seen = outer
        self.lines += lines

    def compute(self, exprs: Iterable[Expr]) -> None:
        for expr in exprs:
            self.value(expr)

    def element(self, buffer: ir.Buffer, index: Expr) -> str:
        self.short_stride = self.longest_group * (buffer.dtype.itemsize if buffer.role == "stack" else 1)
        return self.frame.element(buffer, self.index(index))

    def guard(self, guard: Guard) -> None:
        checks, (low, high) = self.program.checks, guard.limits
        checks += [] if guard.check in checks else [guard.check]
        smallest, largest = self.value(guard.smallest), self.value(guard.largest)
        report = (checks.index(guard.check), smallest, largest)
        stores = ", ".join(f"call->report[{i}] = {each}" for i, each in enumerate(report))
        fails = f"{smallest} < {C.literal(low, INT64)} || {largest} >= {C.literal(high, INT64)}"
        test = f"if (FD_UNLIKELY({fails})) return {stores}, {Status.CHECK_FAILED.value};"
        if guard.position is None:
            self.lines.append(test)
            return
        position = self.bind(guard.position, self.local(guard.position, smallest))
        # Hidden, the sum stays in the branch, where it delays no access.
        wrap = [test, f"{position} += {high};", f"FD_HIDE({position});"]
        self.lines += block(f"if (FD_UNLIKELY((uint64_t){position} >= {high}))", wrap)

    def reserve(self, stack: str, size: str) -> None:
        grow = leave_if(f"call->runtime->resize_stack({stack}, {size})", Status.STACK_FULL)
        fields = f"{stack}_bytes = {stack}->bytes, {stack}_capacity = {stack}->capacity;"
        self.lines += block(f"if (FD_UNLIKELY({size} > {stack}_capacity))", [grow, fields])

    def branch(self, branch: If) -> None:
        condition = self.value(branch.condition)
        results = [self.local(merge.result) for merge in branch.merges]
        for side, head, statements in ((1, f"if ({condition})", branch.then), (2, "else", branch.otherwise)):
            if side == 1 or statements or results:
                with self.scope(head):
                    values = self.block(statements, [merge[side] for merge in branch.merges])
                    self.lines += [f"{x} = {y};" for x, y in zip(results, values, strict=True)]
        for merge, name in zip(branch.merges, results, strict=True):
            self.bind(merge.result, name)

    def step(self, loop: Loop) -> None:
        """The body of a loop, and then the next values of all its carries at once."""
        values = self.block(loop.body, [carry.following for carry in loop.carries])
        names = [self._name(carry.variable) for carry in loop.carries]
        pairs = zip(loop.carries, values, strict=True)
        staged = [self.local(carry.variable, value) if value in names else value for carry, value in pairs]
        self.lines += [f"{name} = {value};" for name, value in zip(names, staged, strict=True)]

    def plain_steps(self, loop: Loop, start: str, stop: str) -> None:
        k = self.bind(loop.counter, self.fresh("k"))
        up, down = f"{start}; {k} < {stop}; {k}++", f"{stop} - 1; {k} >= {start}; {k}--"
        with self.scope(f"for (int64_t {k} = {down if loop.descends else up})"):
            self.step(loop)

    def watched(self, lines: list[str]) -> list[str]:
        """A vector loop that has just been written, with a test for angles that were too large for it."""
        bits, self.frame.angle_bits = min(self.frame.angle_bits, 64), 0
        return block(
            "", [f"int{bits}_t far = 0;", *lines, leave_if("far", Status.FAR_ANGLE)] if bits else lines
        )

    def vector_steps(self, loop: Loop, start: str, stop: str) -> None:
        first, self.lane = len(self.lines), loop.counter
        # To store a group of neighbours, gcc would compute a long body once for each of them.
        stores = [each for each in regions.flattened(loop.body) if isinstance(each, Write)]
        has_groups = len({each.buffer for each in stores if each.buffer.role != "stack"}) < len(stores)
        self.longest_group = 1 if has_groups and regions.step_cost(loop) > _LONG_BODY else 4
        self.products = products = _NO_PRODUCTS if self.program.exact else products_in(loop)
        self.plain_steps(loop, start, stop)
        pairs = zip(loop.combines, loop.carries, strict=True)
        clauses = [f" reduction({CLAUSES[op]}: {self._name(carry.variable)})" for op, carry in pairs]
        clauses += [" reduction(|: far)"] * self.frame.takes_angles
        strides = [f"int64_t {name} = {k}; FD_HIDE({name});" for name, k in self.strides.items()]
        lost, flag = [f"FD_LOST({self.value(x)})" for x in products.after], []
        if products.at_each_step:
            flag = [f"uint{8 * max(x.dtype.itemsize for x in products.at_each_step)}_t lost = 0;"]
            clauses.append(" reduction(|: lost)")
            lost.append("lost")
        lines = [*strides, *flag, f"#pragma omp simd{''.join(clauses)}", *self.lines[first:]]
        lines += [leave_if(" || ".join(lost), Status.NAN_PRODUCT)] if lost else []
        self.lines[first:] = self.watched(lines)
        self.lane, self.strides, self.products = None, {}, _NO_PRODUCTS

    def some_steps(self, loop: Loop, start: str, stop: str) -> None:
        if loop.descends:
            self.prefetch(loop, start, stop)
        if not loop.lanes:
            self.lines.append("FD_NO_VECTORS")
            self.plain_steps(loop, start, stop)
        elif not loop.carries or _brief_work(loop):
            self.vector_steps(loop, start, stop)
        else:
            with self.scope(f"if ({stop} < {start} + {_SHORT_SUM})"):
                self.plain_steps(loop, start, stop)
            with self.scope("else"):
                self.vector_steps(loop, start, stop)

    def prefetch(self, loop: Loop, start: str, stop: str) -> None:
        """Such a loop reads a stack in runs upwards, each below the last, which no processor foresees."""
        distant = {root for root, stack in self.program.stacks.items() if not stack.in_cache}
        for each in loop.body:
            if isinstance(each, Let) and each.value.op == "load" and each.value.data.root in distant:
                (position,), stack = each.value.args, self.frame.name(each.value.data)
                stride = terms(position)[0].get(loop.counter, 0)
                first = combine([(position, 1), (loop.counter, -stride)], -_PREFETCH_BYTES)
                if stride < 0 and first.latest < loop.counter.serial:
                    address = f"(char *)((uint64_t){stack}_bytes + {self.value(first)} + at)"
                    head = f"for (int64_t at = {stride} * {start}; at > {stride} * {stop}; at -= 64)"
                    self.lines.append(f"{head} __builtin_prefetch({address}, 0, 2);")

    def steps(self, loop: Loop, start: str, stop: str) -> None:
        """A long loop is strip-mined, with a poll for Ctrl-C after each strip and none in the body."""
        work = _work(loop)
        # gcc removes a loop of one step, and then no longer vectorises the sums inside it.
        stretch = max(interrupts.BUDGET // work, _SHORT_SUM if loop.lanes else 2)
        if _brief_work(loop):
            self.some_steps(loop, start, stop)
        elif _most_steps(loop) <= stretch:
            with self.scope(f"if ({start} < {stop})"):
                self.some_steps(loop, start, stop)
                self.lines += [f"budget -= ({stop} - {start}) * {work};", _POLL]
        else:
            first, end = self.fresh("first"), self.fresh("end")
            with self.scope(f"for (int64_t {first} = {start}, {end}; {first} < {stop}; {first} = {end})"):
                self.lines.append(f"{end} = {stop} - {first} < {stretch} ? {stop} : {first} + {stretch};")
                self.some_steps(loop, first, end)
                self.lines += [f"budget -= ({end} - {first}) * {work};", _POLL]

    def task_function(self, loop: Loop, captured: list[Expr]) -> tuple[str, list[ir.Buffer]]:
        """Defines the `fd_steps` of a shared loop. Returns its name, and the arrays that it is given.

        After those it is given the copies of the arrays that it adds to, a row of totals for each carry, and
        the `captured` values. Task 0 adds to the arrays and carries themselves; the others start afresh.
        """
        task = _Writer(self.on_stack & loop.private, self.program)
        scalars = [f"{C.variable_type(x.dtype)} {task.bind(x, task.fresh('s'))}" for x in captured]
        totals = [f"{C.variable_type(c.variable.dtype)} *totals{i}" for i, c in enumerate(loop.carries)]
        for i, (carry, operator) in enumerate(zip(loop.carries, loop.combines, strict=True)):
            start = f"call->task ? {C.identity(operator, carry.variable.dtype)} : totals{i}[0]"
            task.bind(carry.variable, task.local(carry.variable, start))
        task.steps(loop, "start", "stop")
        for i, carry in enumerate(loop.carries):
            task.lines.append(f"totals{i}[call->task] = {task._name(carry.variable)};")
        name, arrays = task.function([*totals, *scalars, "int64_t start", "int64_t stop"])

        given = (f"given[{i}]" for i in itertools.count())
        places, lines = {root: next(given) for root in arrays}, list[str]()
        for root in loop.copies:
            own, kind = f"own{len(lines)}", C.storage_type(root.dtype)
            if root in loop.private:
                places[root] = f"(char *){places[root]} + call->task * {root.nbytes}"
                continue
            copy = f"({kind} *){next(given)} + call->task * {root.size}"
            lines.append(f"{kind} *const {own} = call->task ? {copy} : {places[root]};")
            lines += block("if (call->task)", _each(root, f"{own}[i] = {C.literal(-0.0, root.dtype)};"))
            places[root] = own
        unpacked = [*places.values(), *(next(given) for _ in totals)]
        unpacked += [f"*({C.variable_type(x.dtype)} *){next(given)}" for x in captured]
        parameters = "const fd_call *call, void *const *given, int64_t start, int64_t stop"
        lines.append(f"return {name}({', '.join(['call', *unpacked])}, start, stop);")
        return self.program.define("int", parameters, lines), arrays

    def shared_steps(self, loop: Loop, count: str, most: str) -> None:
        """The tasks' results are combined in order."""
        captured, name = _captured(loop), self.frame.name
        entry, arrays = self.task_function(loop, captured)
        sums = {root: copies for root, copies in loop.copies.items() if root not in loop.private}
        given = [f"(void *){name(x if x in sums else loop.copies.get(x, x))}" for x in arrays]
        given += [*map(name, sums.values()), *(f"totals{i}" for i in range(len(loop.carries)))]
        given += [f"&({C.variable_type(x.dtype)}){{{self.value(x)}}}" for x in captured]
        lines = [f"const int64_t tasks = {most} < 2 ? 1 : {most} < {count} ? {most} : {count};"]
        first, others = [], []
        for i, (carry, operator) in enumerate(zip(loop.carries, loop.combines, strict=True)):
            total, dtype = self._name(carry.variable), carry.variable.dtype
            lines += [f"{C.variable_type(dtype)} totals{i}[FD_MOST_TASKS];", f"totals{i}[0] = {total};"]
            first.append(f"{total} = totals{i}[0];")
            others.append(f"{total} = {C.call(operator, dtype, total, f'totals{i}[task]')};")
        for root, copies in sums.items():
            total, part = f"{name(root)}[i]", f"{name(copies)}[task * {root.size} + i]"
            others += _each(root, f"{total} = {C.call(add, root.dtype, total, part)};")
        run = pass_on(f"fd_share(call, {entry}, (void *[]){listed([*given, 0])}, {count}, tasks)")
        after = [*first, *block("for (int64_t task = 1; task < tasks; task++)", others)] if others else []
        self.lines += block(f"if ({count} > 0)", [*lines, _SAVE, run, _RESTORE, *after])

    def loop(self, loop: Loop) -> None:
        self.compute(
            x for x in regions.expressions([loop], set(self._seen)) if x.latest < loop.counter.serial
        )
        names = [self.bind(c.variable, self.local(c.variable, self.value(c.start))) for c in loop.carries]
        if loop.count is None:
            k = self.bind(loop.counter, self.fresh("k"))
            with self.scope(f"for (int64_t {k} = 0;; {k}++)"):
                self.step(loop)
                self.lines += [f"budget -= {_work(loop)};", _POLL]
        elif loop.tasks:
            self.shared_steps(loop, self.value(loop.count), self.value(loop.tasks))
        else:
            self.steps(loop, "0", self.value(loop.count))
        for carry, name in zip(loop.carries, names, strict=True):
            self.bind(carry.result, name)

    def statement(self, statement: Statement) -> None:
        match statement:
            case Let(name, value) if value.op == "load":
                self.bind(name, self.local(name, self.element(value.data, *value.args)))
            case Let(name, value):
                self.bind(name, self.value(value))
            case Write(buffer, index, value):
                place = self.element(buffer, index)
                self.lines.append(f"{place} = {self.value(value)};")
            case Guard():
                self.guard(statement)
            case Reserve(stack, size):
                self.reserve(self.frame.name(stack), self.value(size))
            case Continue(condition):
                self.lines.append(f"if (!{self.value(condition)}) break;")
            case If():
                self.branch(statement)
            case Loop():
                self.loop(statement)
            case ir.Nest():
                self.lines += self.watched(nest_lines(statement, self.frame, self._names))

    def block(self, statements: list[Statement], results: list[Expr]) -> list[str]:
        """Writes the statements, and returns names for the results.

        What a branch shares with later statements is computed before it, and so only once.
        """
        later, shared = set(self._seen), dict[Statement, list[Expr]]()
        walk(results, later)
        for statement in reversed(statements):
            if isinstance(statement, If):
                shared[statement] = [
                    x
                    for x in regions.expressions([statement], set(self._seen))
                    if x in later and x.latest < PINNED
                ]
            regions.expressions([statement], later)
        for statement in statements:
            self.compute(shared.get(statement, ()))
            self.statement(statement)
        return list(map(self.value, results))

    def function(self, others: list[str]) -> tuple[str, list[ir.Buffer]]:
        """Defines the function. Returns its name, and the arrays that it takes after `call`."""
        arrays = [root for root in self.frame.buffers if root not in self.on_stack]
        kinds = {root: "fd_stack" if root.role == "stack" else C.storage_type(root.dtype) for root in arrays}
        pointers = [f"{kind} *restrict {self.frame.name(root)}" for root, kind in kinds.items()]
        lines = [*self.frame.types, *["enum { fd_far_angles = 1 };"] * self.program.exact]
        for name in (self.frame.name(root) for root in arrays if root.role == "stack"):
            lines += [f"char *{name}_bytes = {name}->bytes;", f"int64_t {name}_capacity = {name}->capacity;"]
        lines += ["int far = 0;", "int64_t budget = FD_BUDGET;", _RESTORE]
        for root in (root for root in self.frame.buffers if root in self.on_stack):
            lines.append(f"_Alignas(64) {C.storage_type(root.dtype)} {self.frame.name(root)}[{root.size}];")
        parameters = ", ".join(["const fd_call *call", *pointers, *others])
        return self.program.define("int", parameters, [*lines, *self.lines, _SAVE, "return 0;"]), arrays


def region_function(region: ir.Region, program: Program) -> tuple[str, list[ir.Buffer]]:
    """The name of the region's function, and the arrays that it takes after an `fd_call`."""
    writer = _Writer(region.local, program)
    writer.block(region.body, [])
    return writer.function([])
