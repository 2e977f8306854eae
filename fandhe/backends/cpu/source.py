"""A program as one C file, with one entry point, `fd_run`."""

from __future__ import annotations

from dataclasses import dataclass

from fandhe.backends.cpu import interrupts, lapack, regions
from fandhe.backends.cpu.dialect import C, wants_derived
from fandhe.backends.cpu.loops import Function, epilogue_function, kernel_function, stage_function
from fandhe.backends.cpu.restarts import has_side_effects, nests_of
from fandhe.backends.cpu.status import REPORT_HEAD, WATCH, Status, leave_if, pass_on
from fandhe.backends.headers import header
from fandhe.backends.renderer.dialect import block, indent, listed
from fandhe.backends.renderer.statements import Expressions, Frame
from fandhe.compiler import ir
from fandhe.compiler.ir.expressions import Expr
from fandhe.compiler.loop_passes.tile import partial_length
from fandhe.core.dtypes import INT64, is_half
from fandhe.core.lowering import NativeCall
from fandhe.primitives.stack import Stack

# `arrays` are the inputs, the constants, the outputs, and an array of `fd_stack`. status.py says what
# `report` holds. `host` runs a host call on the addresses of its inputs and outputs.
_PARAMETERS = """void *const *arrays, char *arena, const fd_runtime *runtime, int64_t *report,
           int (*host)(void *, int64_t, void *const *), void *caller"""
ENTRY = f"int fd_run({_PARAMETERS})"


_INTEGERS = "".join(
    f"typedef __{name.upper()}{bits}_TYPE__ {name}{bits}_t;\n"
    for name in ("int", "uint")
    for bits in (8, 16, 32, 64)
)
_TASK = "void *context, int64_t task"
_STAGE = "void *context, int64_t first, int64_t count"
_EPILOGUE = (
    "void *context, int64_t batch, int64_t row_start, int64_t row_end, int64_t col_start, int64_t col_end"
)


# Starting another compiler takes about as long as compiling this many lines.
_LINES_PER_PART = 150
_LINES_PER_SPARE_PART = 600
_STEPS_PER_STAGE = 32
_LARGE_PROGRAM = 5000


@dataclass
class Source:
    prelude: str
    # The heading and body of each kernel, and then the text that calls them.
    kernels: list[tuple[str, str]]
    entry: str
    # The steps that `fd_run` refers to by number.
    host_calls: list[ir.HostCall]
    checks: list[ir.Check]
    timed: list[ir.Step]
    stacks: list[Stack]
    # How many of the checks come before the first write to a donated input.
    early_checks: int

    @property
    def text(self) -> str:
        return self.parts(1)[0]

    def parts(self, threads: int) -> list[str]:
        """The source as files of similar size, to compile at once on `threads` processors and link."""
        sizes = [body.count("\n") for _, body in self.kernels]
        # Lines predict the time poorly, so a long source has more parts than processors, to keep all busy.
        most = max(threads, min(3 * threads, sum(sizes) // _LINES_PER_SPARE_PART)) if threads > 1 else 1
        count = max(1, min(most, len(sizes), sum(sizes) // _LINES_PER_PART))
        parts, loads = [[self.prelude] for _ in range(count)], [self.entry.count("\n")] + [0] * (count - 1)
        for size, (head, body) in zip(sizes, self.kernels, strict=True):
            part = 0 if head.startswith("static") else loads.index(min(loads))
            loads[part] += size
            for i, lines in enumerate(parts):
                lines += (
                    [f"{head} {{\n{body}\n}}\n"]
                    if i == part
                    else [f"{head};"] * (not head.startswith("static"))
                )
        parts[0].append(self.entry)
        return ["\n".join(part) for part in parts]


class _EntryFrame(Frame):
    """Finds buffers as `fd_run` does: among its `arrays`, or in its `arena`."""

    def __init__(self, program: ir.Program) -> None:
        super().__init__(C)
        self._offsets = program.offsets
        self._slots = {b: i for i, b in enumerate([*program.inputs, *program.constants, *program.outputs])}
        # Inside a chain, the addresses of the buffers that a task has its own copies of.
        self.private: dict[ir.Buffer, str] = {}
        # For a buffer that the loop being written swaps, the entry of a table that holds its address.
        self.moving: dict[ir.Buffer, str] = {}
        self.stacks: dict[Stack, int] = {}

    def stack(self, stack: Stack) -> str:
        return f"((fd_stack *)arrays[{len(self._slots)}] + {self.stacks.setdefault(stack, len(self.stacks))})"

    def address(self, buffer: ir.Buffer) -> str:
        root = buffer.root
        if root in self.private:
            return self.private[root]
        if root in self.moving:
            return self.moving[root]
        return f"arrays[{self._slots[root]}]" if root in self._slots else f"arena + {self._offsets[root]}"

    def name(self, buffer: ir.Buffer) -> str:
        return f"(({C.storage_type(buffer.dtype)} *)({self.address(buffer)}))"


class _Inline(Expressions):
    """Renders an expression as one C expression, with no variables."""

    def _declare(self, expr: Expr, kind: str, text: str) -> str:
        return f"(({kind})({text}))"


class _Writer:
    """Renders a program's steps as the statements of `fd_run`, and collects the functions that they call."""

    def __init__(self, program: ir.Program, timing: bool) -> None:
        self.frame, self.timing = _EntryFrame(program), timing
        self.address, self.typed = self.frame.address, self.frame.name
        self.timed: list[ir.Step] = []
        self.functions: dict[tuple[str, str], str] = {}
        self.host_calls: list[ir.HostCall] = []
        self.checks: list[ir.Check] = []
        self.stages: list[str] = []
        self.depth = 0
        # The condition under which the copies of the loop being written swap addresses.
        self.swaps_if = ""
        # An angle too large for the vectorised `sin` restarts the program with libm's. After a step with side
        # effects that is too late, so kernels from there on use libm's from the start.
        self.may_restart = True
        self.reused = {program.outputs[i] for i in program.reused.values()}
        self.early_checks: int | None = None
        self.polls = self.has_regions = False
        self.derived: list[Expr] = []
        # A Python loop that was unrolled repeats its kernels, often with other numbers in them.
        self.nests = [nest for step in program.all_steps() for nest in nests_of(step)]
        self.generic = sum(nest.cost for nest in self.nests) > _LARGE_PROGRAM

    def add_function(self, result: str, parameters: str, lines: list[str], inline: bool = False) -> str:
        """Adds a function, unless an equal one exists, and returns its name."""
        # Inlining everything into fd_run would make compile time grow faster than the program.
        linkage = "static inline" if inline else '__attribute__((noinline, visibility("hidden")))'
        key = f"{linkage} {result} NAME({parameters})", "\n".join(indent(lines))
        return self.functions.setdefault(key, f"kernel{len(self.functions)}")

    def define(self, function: Function, parameters: str, *, inline: bool = False) -> tuple[str, str]:
        """Adds a kernel's function. Returns its name, and the context to pass it."""
        exact = ["enum { fd_far_angles = 1 };"] * (function.takes_angles and not self.may_restart)
        name = self.add_function("void", parameters, exact + function.lines, inline)
        addresses = list(map(self.address, function.arguments))
        addresses += [f"(double[]){listed(function.numbers)}"] if function.numbers else []
        addresses += ["far"] * function.takes_angles + ["(void *)runtime"] * function.takes_runtime
        return name, f"(void *[]){listed(addresses or ['0'])}"

    def call_runtime(self, function: str, struct: str, fields: dict[str, object]) -> str:
        """Calls a function of `fd_runtime` on a struct of abi.h."""
        members = listed(f".{name} = {value}" for name, value in fields.items())
        return leave_if(f"runtime->{function}(&({struct}){members})", Status.OUT_OF_MEMORY)

    def kernel(self, kernel: ir.Kernel) -> list[str]:
        function = kernel_function(kernel, self.generic)
        name, context = self.define(function, _TASK, inline=self.depth > 0 and not kernel.nests[0].extents)
        run = (
            f"runtime->parallel({name}, {context}, {kernel.tasks});"
            if kernel.tasks > 1
            else f"{name}({context}, 0);"
        )
        return [f"{{ {run} }}", *[leave_if("*far", Status.FAR_ANGLE)] * function.takes_angles]

    def region(self, region: ir.Region) -> list[str]:
        self.has_regions = True
        file = regions.Program(
            self.add_function, self.checks, not self.may_restart, self.derived, region.stacks
        )
        name, arrays = regions.region_function(region, file)
        arguments = ["&(fd_call){runtime, report, host, caller}"]
        arguments += [
            self.frame.stack(region.stacks[x]) if x in region.stacks else self.typed(x) for x in arrays
        ]
        return [pass_on(f"{name}({', '.join(arguments)})")]

    def start(self, view: ir.Strided) -> str:
        return f"{self.typed(view.buffer)} + {_Inline(self.frame).value(view.offset)}"

    def gemm(self, gemm: ir.Gemm, **changed: str) -> list[str]:
        *batch, m, n = gemm.shape
        fields: dict[str, object] = {"m": m, "n": n, "k": gemm.depth, "c": self.address(gemm.c)}
        for name, operand in (("a", gemm.a), ("b", gemm.b), ("bias", gemm.bias)):
            if operand is not None:
                fields[name] = self.start(operand)
        for name, (*outer, row, column) in (("a", gemm.a.strides), ("b", gemm.b.strides)):
            fields |= {f"{name}_row": row, f"{name}_col": column}
            if is_half(dtype := getattr(gemm, name).buffer.dtype):
                fields[f"{name}_format"] = f"FD_{dtype.name.upper()}"
            fields |= {f"{name}_batch": f"(int64_t[]){listed(outer)}"} if batch else {}
        fields |= {"batch_rank": len(batch), "batch_shape": f"(int64_t[]){listed(batch)}"} if batch else {}
        fields |= {"activation": "FD_RELU" if gemm.relu else "FD_IDENTITY", "zero_wins": int(gemm.zero_wins)}
        after = []
        if gemm.epilogue is not None:
            function = epilogue_function(gemm, self.generic)
            fields["epilogue"], fields["context"] = self.define(function, _EPILOGUE)
            after = [leave_if("*far", Status.FAR_ANGLE)] * function.takes_angles
        return [self.call_runtime(f"gemm_f{8 * gemm.c.dtype.itemsize}", "fd_gemm", fields | changed), *after]

    def chain_stage(self, chain: ir.Chain, stage: ir.Nest | ir.Gemm) -> list[str]:
        """Runs a stage on `count` of the chain's rows from `first`."""
        if isinstance(stage, ir.Nest):
            each = stage.extents[0] // chain.rows
            name, context = self.define(stage_function(stage, each * chain.tile, self.generic), _STAGE)
            return [f"{name}({context}, first * {each}, count * {each});"]
        a, b, c = stage.a, stage.b, self.typed(stage.c)
        if stage.c not in chain.partials:
            each = stage.shape[0] // chain.rows
            rows = f"{self.start(a)} + first * {each * a.strides[0]}"
            return self.gemm(stage, m=f"count * {each}", a=rows, c=f"{c} + first * {each * stage.shape[1]}")
        each, part = (
            stage.depth // chain.rows,
            f"(({C.storage_type(stage.c.dtype)} *)(tiles + {chain.spare}))",
        )
        left, right = (f"{self.start(x)} + first * {each * x.strides[axis]}" for x, axis in ((a, 1), (b, 0)))
        return [
            *self.gemm(stage, k=f"count * {each}", a=left, b=right, c=part),
            "#pragma omp simd",
            f"for (int64_t i = 0; i < {stage.c.size}; i++) {c}[i] += {part}[i];",
        ]

    def chain(self, chain: ir.Chain) -> list[str]:
        share, private = chain.rows_per_task, self.frame.private
        body = ["char *const tiles = runtime->tile_memory();"]
        for root, offset in chain.local.items():
            # Stages count from row 0, whose address may lie outside any object, so it is found as an integer.
            private[root] = f"(char *)((uint64_t)tiles + {offset} - first * {root.nbytes // chain.rows})"
        for buffer, partials in chain.partials.items():
            private[buffer.root] = f"{self.typed(partials)} + task * {partial_length(buffer)}"
            identity = C.identity(chain.combines[buffer], buffer.dtype)
            body.append(f"for (int64_t i = 0; i < {buffer.size}; i++) {self.typed(buffer)}[i] = {identity};")
        stages = [line for stage in chain.stages for line in self.chain_stage(chain, stage)]
        private.clear()
        count = f"const int64_t count = stop - first < {chain.tile} ? stop - first : {chain.tile};"
        body += [
            f"const int64_t stop = task + 1 < {chain.tasks} ? (task + 1) * {share} : {chain.rows};",
            *block(
                f"for (int64_t first = task * {share}; first < stop; first += {chain.tile})", [count, *stages]
            ),
            "return 0;",
        ]
        name = f"chain{len(self.stages)}"
        task = [
            "void *const *given = context;",
            f"if ({name}_rows(given[0], given[1], given[2], given[3], task))",
            "    __atomic_store_n((int *)given[4], 1, __ATOMIC_RELAXED);",
        ]
        parameters = "void *const *arrays, char *arena, const fd_runtime *runtime, int *far, int64_t task"
        functions = [
            *block(f"static int {name}_rows({parameters})", body),
            *block(f"static void {name}({_TASK})", task),
        ]
        self.stages.append("\n".join([*functions, ""]))
        context = "(void *[]){(void *)arrays, arena, (void *)runtime, far, &failed}"
        run = ["int failed = 0;", f"runtime->parallel({name}, {context}, {chain.tasks});"]
        return block("", [*run, leave_if("failed", Status.OUT_OF_MEMORY), leave_if("*far", Status.FAR_ANGLE)])

    def check(self, check: ir.Check) -> list[str]:
        smallest, largest = (f"*{self.typed(buffer)}" for buffer in (check.smallest, check.largest))
        low, high = (C.literal(check.params[end], INT64) for end in ("low", "high"))
        self.checks.append(check)
        report = f"report[0] = {len(self.checks) - 1}, report[1] = {smallest}, report[2] = {largest}"
        return [
            f"if ({smallest} < {low} || {largest} >= {high}) return {report}, {Status.CHECK_FAILED.value};"
        ]

    def native_call(self, call: ir.HostCall, native: NativeCall) -> list[str]:
        lapack.prepare(native)
        fields: dict[str, object] = {**native.numbers}
        if native.windows:
            fields["windows"] = f"(fd_window[]){listed(map(listed, native.windows))}"
        fields |= {name: f"(int64_t[]){listed([*sizes, 0])}" for name, sizes in native.lists.items()}
        views = [f"{{{self.start(view)}, (int64_t[]){listed(view.strides)}}}" for view in call.views]
        operands = views or map(self.address, call.reads())
        fields |= zip(native.arrays, [*operands, *map(self.address, call.writes())], strict=True)
        return [self.call_runtime(native.function, native.struct, fields)]

    def host_call(self, call: ir.HostCall) -> list[str]:
        if isinstance(call.lowering, NativeCall):
            return self.native_call(call, call.lowering)
        self.host_calls.append(call)
        addresses = listed([*map(self.address, (*call.reads(), *call.writes())), "0"])
        return [
            leave_if(f"host(caller, {len(self.host_calls) - 1}, (void *[]){addresses})", Status.HOST_FAILED)
        ]

    def nested(self, steps: list[ir.Step]) -> list[str]:
        self.depth += 1
        lines = indent(self.sequence(steps))
        self.depth -= 1
        return lines

    def poll(self, condition: str = "") -> str:
        self.polls = True
        call = f"interrupted(report + {WATCH}, host, caller)"
        return f"    {leave_if(condition + call, Status.HOST_FAILED)}"

    def charge(self, work: int) -> str:
        """Counts the work of one round of a loop, and polls when enough has been done."""
        return self.poll(f"__builtin_expect((report[{WATCH}] -= {work}) < 0, 0) && ")

    def length(self, loop: ir.For) -> str:
        return f"*{self.typed(loop.length)}" if isinstance(loop.length, ir.Buffer) else str(loop.length)

    def swapping_loop(self, loop: ir.For, swapping: ir.Swapping) -> list[str]:
        table, counter = f"((void **)({self.address(swapping.addresses)}))", f"*{self.typed(loop.counter)}"
        entries = {buffer: f"{table}[{i}]" for i, buffer in enumerate(swapping.buffers)}
        lines = [f"{entry} = {self.address(buffer)};" for buffer, entry in entries.items()]
        outer = self.frame.moving, self.swaps_if
        self.frame.moving = self.frame.moving | entries
        length = self.length(loop)
        spare = f"{length} % {swapping.period}"
        self.swaps_if = f"{counter} >= {spare}" if loop.reverse else f"{counter} < {length} - {spare}"
        lines += self.counted_loop(loop)
        self.frame.moving, self.swaps_if = outer
        return lines

    def copy(self, copy: ir.Copy) -> list[str]:
        target, source = self.address(copy.target), self.address(copy.source)
        plain = f"__builtin_memcpy({target}, {source}, {copy.target.nbytes});"
        swap = f"void *spare = {target}; {target} = {source}, {source} = spare;"
        return [f"if ({self.swaps_if}) {{ {swap} }}", f"else {plain}"] if copy.swaps else [plain]

    def push(self, push: ir.Push) -> list[str]:
        stack, top, size = self.frame.stack(push.stack), f"*{self.typed(push.top)}", push.source.nbytes
        full = f"{top} + {size} > {stack}->capacity && runtime->resize_stack({stack}, {top} + {size})"
        copy = f"__builtin_memcpy({stack}->bytes + {top}, {self.address(push.source)}, {size});"
        return [leave_if(full, Status.STACK_FULL), copy]

    def counted_loop(self, loop: ir.For) -> list[str]:
        """A long loop is strip-mined, with a poll for Ctrl-C after each strip and none in the body."""
        length, work = self.length(loop), interrupts.work(loop.body)
        number = f"    *{self.typed(loop.counter)} = {f'{length} - 1 - step' if loop.reverse else 'step'};"
        body = [number, *self.nested(loop.body), *(self.charge(work) for _ in loop.limits), "}"]
        stretch = interrupts.BUDGET // work
        if isinstance(loop.length, ir.Buffer) or loop.length <= stretch:
            return [f"for (int64_t step = 0; step < {length}; step++) {{", *body]
        stop = f"{length} - step < {stretch} ? {length} : step + {stretch}"
        inner = indent([f"for (const int64_t stop = {stop}; step < stop; step++) {{", *body])
        return [f"for (int64_t step = 0; step < {length};) {{", *inner, self.poll(), "}"]

    def sequence(self, steps: list[ir.Step]) -> list[str]:
        """Many steps are split among functions, since compile time grows faster than a function's length."""
        if len(steps) <= _STEPS_PER_STAGE:
            return [line for step in steps for line in self.step(step)]
        calls = []
        for start in range(0, len(steps), _STEPS_PER_STAGE):
            body = "\n".join(indent([*self.sequence(steps[start : start + _STEPS_PER_STAGE]), "return 0;"]))
            name = f"stage{len(self.stages)}"
            head = f"static __attribute__((noinline, cold)) int {name}({_PARAMETERS}, int *far)"
            self.stages.append(f"{head} {{\n{body}\n}}\n")
            calls.append(f"{name}(arrays, arena, runtime, report, host, caller, far)")
        return list(map(pass_on, calls))

    def step(self, step: ir.Step) -> list[str]:
        if self.reused and self.early_checks is None and any(x.root in self.reused for x in step.writes()):
            self.early_checks, self.may_restart = len(self.checks), False
        self.may_restart = self.may_restart and not has_side_effects(step)
        lines = self._untimed(step)
        if not self.timing or step.blocks or not lines:
            return lines
        slot = REPORT_HEAD + 2 * len(self.timed)
        self.timed.append(step)
        return [f"report[{slot}] -= now();", *lines, f"report[{slot}] += now(), report[{slot + 1}]++;"]

    def _untimed(self, step: ir.Step) -> list[str]:
        match step:
            case ir.Kernel():
                return self.kernel(step)
            case ir.Gemm():
                return self.gemm(step)
            case ir.Region():
                return self.region(step)
            case ir.Chain():
                return self.chain(step)
            case ir.Check():
                return self.check(step)
            case ir.HostCall():
                return self.host_call(step)
            case ir.Copy():
                return self.copy(step)
            case ir.Push():
                return self.push(step)
            case ir.Pop(stack, top, target):
                source = f"{self.frame.stack(stack)}->bytes + *{self.typed(top)}"
                return [f"__builtin_memcpy({self.address(target)}, {source}, {target.nbytes});"]
            case ir.For():
                return self.swapping_loop(step, step.swapping) if step.swapping else self.counted_loop(step)
            case ir.While(test, flag):
                stop = f"    if (!*{self.typed(flag)}) break;"
                body = [*self.nested(test), stop, *self.nested(step.body)]
                return ["for (;;) {", *body, self.charge(interrupts.work([step])), "}"]
            case ir.Switch(selector, branches):
                cases = [
                    line
                    for i, steps in enumerate(branches)
                    for line in (f"case {i}: {{", *self.nested(steps), "} break;")
                ]
                return [f"switch (*{self.typed(selector)}) {{", *cases, "}"]
        assert isinstance(step, ir.Fence), step
        return []


def render(program: ir.Program, *, timing: bool = False) -> Source:
    writer = _Writer(program, timing)
    body = ["int far[1] = {0};", *writer.sequence(program.steps), "return 0;"]
    headers = ["abi.h", "vmath.h", "scalar.h"]
    headers += ["vmath_derived.h"] if writer.derived or any(map(wants_derived, writer.nests)) else []
    prelude = [_INTEGERS, *(header("cpu", name) for name in headers)]
    prelude += [interrupts.source()] if timing or writer.polls or writer.has_regions else []
    prelude += [regions.prelude()] if writer.has_regions else []
    kernels = [(head.replace("NAME", name), text) for (head, text), name in writer.functions.items()]
    entry = "\n".join([*writer.stages, *block(ENTRY, body), ""])
    return Source(
        "\n".join(prelude),
        kernels,
        entry,
        writer.host_calls,
        writer.checks,
        writer.timed,
        list(writer.frame.stacks),
        len(writer.checks) if writer.early_checks is None else writer.early_checks,
    )
