"""The passes, in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fandhe.compiler.coalesce import coalesce
from fandhe.compiler.epilogues import fuse_epilogues
from fandhe.compiler.expressions import forget_expressions
from fandhe.compiler.fuse import fuse
from fandhe.compiler.ir import Program
from fandhe.compiler.lower import Prepare, lower
from fandhe.compiler.memory import plan_memory
from fandhe.compiler.simplify import simplify
from fandhe.compiler.tile import tile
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
