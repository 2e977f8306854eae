"""The passes that make a program for the CPU of a tape."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fandhe.backends.cpu.restarts import overwriting_rule
from fandhe.backends.cpu.stack_traffic import segment_lengths
from fandhe.compiler import ir
from fandhe.compiler.loop_passes.coalesce import coalesce
from fandhe.compiler.loop_passes.fuse import fuse
from fandhe.compiler.loop_passes.fuse_epilogues import fuse_epilogues
from fandhe.compiler.loop_passes.fuse_matmuls import fuse_matmuls
from fandhe.compiler.loop_passes.interchange import interchange
from fandhe.compiler.loop_passes.outline import outline
from fandhe.compiler.loop_passes.plan_memory import plan_memory
from fandhe.compiler.loop_passes.reuse_inputs import reuse_inputs
from fandhe.compiler.loop_passes.swap_carries import swap_carries
from fandhe.compiler.loop_passes.tile import tile
from fandhe.compiler.loop_passes.widen_masks import widen_masks
from fandhe.compiler.pipeline import compile_tape
from fandhe.compiler.tape_passes.carry_rows import carry_rows
from fandhe.compiler.tape_passes.narrow_matmuls import narrow_matmuls
from fandhe.compiler.tape_passes.reversal.reverse_loops import reverse_loops
from fandhe.compiler.tape_passes.simplify import simplify
from fandhe.compiler.tape_passes.streamed_weights import narrow_constants, sink_views
from fandhe.compiler.tape_passes.verifier import run_tape_pass
from fandhe.core.tape import Equation, Tape
from fandhe.primitives.contraction import half_weights


def prepare(tape: Tape) -> Tape:
    """What a tape goes through before it is lowered."""
    tape = run_tape_pass(narrow_constants, run_tape_pass(carry_rows, simplify(tape)))
    return sink_views(narrow_matmuls(tape, half_weights, attention=True))


# What a program goes through before `render`.
LOOP_PASSES = (
    coalesce,
    fuse,
    widen_masks,
    outline,
    fuse_matmuls,
    fuse_epilogues,
    interchange,
    tile,
    swap_carries,
    plan_memory,
)


def cpu_program(tape: Tape, budget: int | None = None, donated: Sequence[int] = ()) -> ir.Program:
    """With a `budget`, the reverses of loops are checkpointed to stay within it.

    The inputs at the positions `donated` may be overwritten.
    """

    def donate(program: ir.Program) -> ir.Program:
        return reuse_inputs(program, donated, overwriting_rule(program))

    def find_segments(program: ir.Program) -> ir.Program:
        segments.update(segment_lengths(program))
        return program

    def compiled(*after_outline: Callable[[ir.Program], ir.Program]) -> ir.Program:
        added = {outline: after_outline, swap_carries: [donate] if donated else []}
        passes = [each for loop_pass in LOOP_PASSES for each in (loop_pass, *added.get(loop_pass, ()))]
        return compile_tape(run_tape_pass(reverse_loops, tape, budget, segments), passes, prepare)

    segments: dict[Equation, int] = {}
    program = compiled(find_segments)
    return compiled() if segments else program
