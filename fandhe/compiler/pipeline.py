"""The passes, in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fandhe.compiler.ir import Program
from fandhe.compiler.ir.expressions import forget_expressions
from fandhe.compiler.loop_passes.coalesce import coalesce
from fandhe.compiler.loop_passes.fuse import fuse
from fandhe.compiler.loop_passes.fuse_epilogues import fuse_epilogues
from fandhe.compiler.loop_passes.plan_memory import plan_memory
from fandhe.compiler.loop_passes.tile import tile
from fandhe.compiler.lowering.lower import Prepare, lower
from fandhe.compiler.tape_passes.simplify import simplify
from fandhe.core.tape import Tape

_FOR_CPU = (coalesce, fuse, fuse_epilogues, tile, plan_memory)


def compile_tape(
    tape: Tape,
    prepare: Prepare = simplify,
    passes: Sequence[Callable[[Program], Program]] = _FOR_CPU,
    *,
    unroll: bool = True,
) -> Program:
    """The program that computes a tape, ready for a back end to render."""
    simplified = prepare(tape)
    try:
        program = lower(simplified, prepare, unroll=unroll)
        for improve in passes:
            program = improve(program)
        for step in program.all_steps():
            list(step.reads())  # Fills the nests' caches while their expressions are still interned.
        return program
    finally:
        forget_expressions()
