"""The compiler's entry point: tape passes, then lowering, then the back end's choice of loop passes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from fandhe.compiler.ir import Program
from fandhe.compiler.ir.expressions import forget_expressions
from fandhe.compiler.ir.verifier import verify_program
from fandhe.compiler.lowering.lower import lower
from fandhe.compiler.tape_passes.simplify import Native, simplify
from fandhe.compiler.tape_passes.split_complex import has_complex, split_complex
from fandhe.compiler.tape_passes.verifier import run_tape_pass
from fandhe.compiler.verification import run_pass
from fandhe.core.tape import Tape


def compile_tape(
    tape: Tape,
    loop_passes: Sequence[Callable[[Program], Program]],
    tape_pass: Callable[[Tape], Tape] = simplify,
    *,
    unroll: bool = True,
    native: Native = True,
) -> Program:
    """The program that computes a tape, ready for a back end to render.

    `tape_pass` also runs on the body of each loop and branch. It must include `simplify`, with a
    `Simplifier` that has the same `native`.
    """
    prepare = partial(run_tape_pass, tape_pass)
    simplified = prepare(run_tape_pass(split_complex, tape, native) if has_complex(tape) else tape)
    try:
        program = run_pass(verify_program, lower, simplified, prepare, unroll=unroll)
        for loop_pass in loop_passes:
            program = run_pass(verify_program, loop_pass, program)
        for step in program.all_steps():
            list(step.reads())  # Fills the nests' caches while their expressions are still interned.
        return program
    finally:
        forget_expressions()
