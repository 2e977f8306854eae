"""A tape as a program for a GPU, and the source of that program's kernels."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from fandhe.backends.gpu import kernels
from fandhe.backends.gpu.dialect import GpuDialect
from fandhe.backends.gpu.gemm_layout import GemmLayout, describe, pack_operands
from fandhe.backends.gpu.rewrites import prepare
from fandhe.backends.gpu.schedule import Grid, schedule
from fandhe.backends.gpu.thread_statements import Body, KernelFrame
from fandhe.backends.renderer.dialect import block
from fandhe.compiler import ir
from fandhe.compiler.loop_passes.coalesce import coalesce
from fandhe.compiler.loop_passes.fuse import fuse
from fandhe.compiler.loop_passes.fuse_epilogues import fuse_epilogues
from fandhe.compiler.loop_passes.plan_memory import plan_memory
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


class Plan:
    """A tape's program, its kernels, and what each step launches.

    A `generic` plan is for a single primitive. Its sizes are kernel arguments, so it shares its kernels with
    the plans for other sizes.
    """

    def __init__(self, tape: Tape, dialect: GpuDialect, *, generic: bool) -> None:
        self._dialect, self._generic = dialect, generic
        to_grids = partial(schedule, atomic=dialect.atomic, generic=generic)
        fusion = () if generic else (fuse, fuse_epilogues)
        self.program = compile_tape(
            tape,
            (pack_operands, coalesce, *fusion, to_grids, plan_memory),
            partial(prepare, dialect=dialect, generic=generic),
            unroll=not generic,
            native=False,
        )
        # The kernels, with their numbers.
        self.bodies: dict[Body, int] = {}
        # What each step queues: a product by the device's library, and then a kernel.
        self.library_gemms: dict[ir.Step, GemmLayout] = {}
        self.launches: dict[ir.Step, Launch] = {}
        # Kernels run on safely after a failed check. The first failure leaves its number and extremes here.
        self.checks: list[ir.Check] = []
        self.report = ir.Buffer(3, INT64)
        for step in self.program.all_steps():
            self._render(step)
        counts = self.checks or any(isinstance(step, ir.For) for step in self.program.all_steps())
        # The kernel that sets an int64.
        self.setter = self._number(_SET) if counts else -1

    def _number(self, body: Body) -> int:
        return self.bodies.setdefault(body, len(self.bodies))

    def _add(self, step: ir.Step, frame: KernelFrame, lines: list[str], blocks: int) -> None:
        number = self._number(frame.body(lines))
        self.launches[step] = Launch(number, blocks, list(frame.buffers), frame.numbers)

    def _render(self, step: ir.Step) -> None:
        frame = KernelFrame(self._dialect, self._generic)
        if isinstance(step, Grid):
            self._add(step, frame, kernels.grid_lines(frame, step), step.tasks)
        elif isinstance(step, ir.Gemm):
            self._gemm(step, frame)
        elif isinstance(step, ir.Check):
            numbers = [len(self.checks), int(step.params["low"]), int(step.params["high"])]
            self.launches[step] = Launch(self._number(_CHECK), 1, [self.report, *step.reads()], numbers)
            self.checks.append(step)

    def _gemm(self, gemm: ir.Gemm, frame: KernelFrame) -> None:
        product = describe(gemm)
        operands = frame.name(gemm.a.buffer), frame.name(gemm.b.buffer)
        epilogue = kernels.epilogue_lines(frame, gemm, product)
        fused = self._dialect.gemm_kernel(product, frame, *operands, epilogue)
        if fused is None:
            self.library_gemms[gemm] = product
        if fused or gemm.zero_wins or gemm.bias or gemm.epilogue:
            self._add(gemm, frame, *(fused or kernels.epilogue_kernel(frame, gemm, epilogue)))
