"""A tape as a program for a GPU, and the source of that program's kernels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from fandhe.backends.gpu import kernels
from fandhe.backends.gpu.bundles import bundle, joined
from fandhe.backends.gpu.dialect import GpuDialect
from fandhe.backends.gpu.gemm_layout import GemmLayout, describe, pack_operands
from fandhe.backends.gpu.rewrites import prepare
from fandhe.backends.gpu.routines.factorisations import stays_on_device
from fandhe.backends.gpu.routines.primitives import KernelPrimitive, mark_device_calls
from fandhe.backends.gpu.schedule import Grid, count_users, schedule
from fandhe.backends.gpu.thread_statements import Body, KernelFrame, Rendered
from fandhe.backends.renderer.dialect import block
from fandhe.compiler import ir
from fandhe.compiler.loop_passes.coalesce import coalesce
from fandhe.compiler.loop_passes.fuse import fuse
from fandhe.compiler.loop_passes.fuse_epilogues import fuse_epilogues
from fandhe.compiler.loop_passes.plan_memory import plan_memory
from fandhe.compiler.loop_passes.reuse_inputs import reuse_inputs
from fandhe.compiler.pipeline import compile_tape
from fandhe.core.dtypes import INT64
from fandhe.core.tape import Tape

_SET = Body(((INT64, True),), 1, (), ("if (fd_thread == 0) b0[0] = n0;",))
_CHECK = Body(
    ((INT64, True), (INT64, False), (INT64, False)),
    3,
    (),
    tuple(
        block(
            "if (fd_thread == 0 && b0[0] < 0 && (b1[0] < n1 || b2[0] >= n2))",
            ["b0[0] = n0, b0[1] = b1[0], b0[2] = b2[0];"],
        )
    ),
)


class Launch(NamedTuple):
    kernel: int
    blocks: int
    buffers: list[ir.Buffer]
    numbers: list[int]


def _reuse(program: ir.Program, donated: Sequence[int]) -> ir.Program:
    def may_overwrite(start: int, old: ir.Buffer) -> bool:
        """Between the nests of a kernel, one block may be ahead of another that has still to read."""
        kernels = [step for step in program.steps[start : start + 1] if isinstance(step, ir.Kernel)]
        return not any(len(step.nests) > 1 and x.root is old for step in kernels for x in step.reads())

    return reuse_inputs(program, donated, may_overwrite)


class Plan:
    """A tape's program, its kernels, and what each step launches.

    A `generic` plan is for a single primitive. Its sizes are kernel arguments, so it shares its kernels with
    the plans for other sizes. Results may take the memory of the inputs at the positions `donated`.
    """

    def __init__(
        self, tape: Tape, dialect: GpuDialect, *, generic: bool, donated: Sequence[int] = ()
    ) -> None:
        self._dialect, self._generic = dialect, generic
        self._kernels: dict[ir.Step, Rendered | None] = {}
        self._users: Counter[ir.Buffer] = Counter()
        # What each step queues: a product by the device's library, and then a kernel.
        self.library_gemms: dict[ir.Step, GemmLayout] = {}
        self.launches: dict[ir.Step, Launch] = {}
        to_grids = partial(schedule, dialect=dialect, generic=generic)
        donation = (partial(_reuse, donated=donated),) if donated else ()
        fusion = () if generic else (fuse, partial(fuse_epilogues, wanted=self._takes_epilogue))
        self.program = compile_tape(
            tape,
            (
                mark_device_calls,
                pack_operands,
                coalesce,
                *fusion,
                to_grids,
                *donation,
                self._bundle,
                plan_memory,
            ),
            partial(prepare, dialect=dialect, generic=generic),
            unroll=not generic,
            native=partial(stays_on_device, dialect),
        )
        # The kernels, with their numbers.
        self.bodies: dict[Body, int] = {}
        # Kernels run on safely after a failed check. The first failure leaves its number and extremes here.
        self.checks: list[ir.Check] = []
        self.report = ir.Buffer(3, INT64)
        for steps in self.program.all_blocks():
            for step in steps:
                self._add(step)
        counts = self.checks or any(isinstance(step, ir.For) for step in self.program.all_steps())
        # The kernel that sets an int64.
        self.setter = self._number(_SET) if counts else -1
        self._kernels.clear()

    def _number(self, body: Body) -> int:
        return self.bodies.setdefault(body, len(self.bodies))

    def _add(self, step: ir.Step) -> None:
        if isinstance(step, ir.Check):
            numbers = [len(self.checks), int(step.params["low"]), int(step.params["high"])]
            self.launches[step] = Launch(self._number(_CHECK), 1, [self.report, *step.reads()], numbers)
            self.checks.append(step)
        elif isinstance(step, ir.Bundle):
            self._launch(step, joined([kernel for each in step.members if (kernel := self._kernels[each])]))
        elif kernel := self._kernels[step]:
            self._launch(step, kernel)

    def _launch(self, step: ir.Step, kernel: Rendered) -> None:
        self.launches[step] = Launch(self._number(kernel.body), kernel.blocks, kernel.buffers, kernel.numbers)

    def _takes_epilogue(self, gemm: ir.Gemm) -> bool:
        """After a library's product a nest is better off alone, with vectors, unless NaN is sought anyway."""
        return gemm.zero_wins or self._dialect.fuses(describe(gemm), generic=False, plain=False)

    def _bundle(self, program: ir.Program) -> ir.Program:
        """Renders each step's kernel, since what it needs decides which can share a launch."""
        self._users = count_users(program)
        self._kernels = {step: self._render(step) for step in program.all_steps()}
        if self._generic:
            return program
        return bundle(program, lambda step: None if step in self.library_gemms else self._kernels[step])

    def _render(self, step: ir.Step) -> Rendered | None:
        frame = KernelFrame(self._dialect, self._generic)
        if isinstance(step, Grid):
            return frame.finish(kernels.grid_lines(frame, step), step.tasks)
        if isinstance(step, ir.DeviceCall) and isinstance(step.primitive, KernelPrimitive):
            return frame.finish(*step.primitive.render(frame, step))
        return self._gemm(step, frame) if isinstance(step, ir.Gemm) else None

    def _gemm(self, gemm: ir.Gemm, frame: KernelFrame) -> Rendered | None:
        product, plain = describe(gemm), not (gemm.zero_wins or gemm.bias or gemm.epilogue)
        fused = self._dialect.fuses(product, generic=self._generic, plain=plain)
        needed = gemm.c.root.role == "output" or self._users[gemm.c.root] > 1 or not gemm.epilogue
        epilogue = kernels.epilogue_lines(frame, gemm, product, stored=not fused, needed=needed)
        if fused:
            operands = frame.name(gemm.a.buffer), frame.name(gemm.b.buffer)
            return frame.finish(*self._dialect.gemm_kernel(product, frame, *operands, epilogue))
        self.library_gemms[gemm] = product
        return None if plain else frame.finish(*kernels.epilogue_kernel(frame, gemm, epilogue))
