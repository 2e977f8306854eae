"""Runs tapes and primitives on a device. Only this package uses cffi.

`renderer` writes C-style source for every target. `cpu` builds it with the C compiler. `gpu` schedules and
launches kernels, for `cuda` and `metal`. The compiler is imported on first use, so that programs that never
call `jit` do not wait for it.
"""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fandhe.backends import cpu as cpu
from fandhe.backends.devices import backend
from fandhe.core.devices import CPU
from fandhe.core.errors import CompileError
from fandhe.core.spec import Value
from fandhe.core.tape import Tape, tapes_in
from fandhe.interpreters.tape_edits import all_equations

if TYPE_CHECKING:
    from fandhe.compiler.ir import Program

Runner = Callable[[Sequence[Value]], list[Value]]


def can_compile() -> bool:
    """Whether there is a compiler, for code that runs as well without one."""
    from fandhe.backends.cpu.toolchain import find_compiler

    try:
        return find_compiler() is not None
    except CompileError:
        return False


@functools.cache
def _warn_of_no_compiler(chosen: str) -> None:
    where = f" at CC={chosen!r}" if chosen else ""
    warnings.warn(
        f"jit: no C compiler was found{where}, so functions will run op by op. Install gcc or clang, or set "
        "CC to one that is installed.",
        RuntimeWarning,
        stacklevel=5,
    )


def _build(tape: Tape, donated: Sequence[int] = ()) -> tuple[Callable[..., list[Value]], Collection[int]]:
    from fandhe.backends.cpu.executable import Executable
    from fandhe.backends.cpu.toolchain import find_compiler

    compiler = find_compiler()
    try:
        if compiler is not None:
            code = Executable(tape, compiler, donated=donated)
            return code.__call__, code.reused
        _warn_of_no_compiler(os.environ.get("CC", "").strip())
    except TimeoutError:
        raise  # An OSError too, but the caller's own, from an alarm.
    except OSError as error:
        warnings.warn(
            f"jit: code cannot be built or loaded here ({error.strerror or error}), so this function will "
            "run op by op. Set TMPDIR to a folder that has room and allows programs to run.",
            RuntimeWarning,
            stacklevel=4,
        )
    return lambda args, on_intact=None: [np.array(out, order="C") for out in tape(*args)], ()


def executable(tape: Tape) -> Runner:
    """The compiled tape, which is cached on it. It takes NumPy values, and returns new arrays."""
    found: Runner | None = tape.derived.get("executable")
    if found is None:
        found = tape.derived["executable"] = _build(tape)[0]
    return found


def donating_executable(
    tape: Tape, donated: Sequence[int]
) -> tuple[Callable[..., list[Value]], Collection[int]]:
    """The compiled tape, and the positions among `donated` of the inputs that it overwrites.

    It takes the arguments, and `on_intact`, which it calls if it fails before it has written to any.
    """
    return _build(tape, donated)


class Lowered:
    """A function at one signature, for one device: its `tape`, its `program` of loops, and its `source`.

    `loops` says which of Python's loops `fd.adapt` rolled, and why it unrolled the others.
    """

    def __init__(self, tape: Tape, program: Program, source: str) -> None:
        self.tape, self.program, self.source = tape, program, source
        inner = (each for equation in all_equations(tape) for each in tapes_in(equation.params))
        notes = dict.fromkeys(note for each in (tape, *inner) for note in each.loops)
        self.loops = sorted(notes, key=lambda note: note.line)

    def __str__(self) -> str:
        return "\n".join([*map(str, self.loops), str(self.tape)])


def lowered(tape: Tape, device: str, donated: Sequence[int] = ()) -> Lowered:
    """Compiles a tape as far as source. The device need not be present."""
    if device == CPU:
        from fandhe.backends.cpu.passes import cpu_program
        from fandhe.backends.cpu.source import render

        program = cpu_program(tape, donated=donated)
        return Lowered(tape, program, render(program).text)
    from fandhe.backends.gpu.plan import Plan

    dialect = backend(device).get_dialect()
    plan = Plan(tape, dialect, generic=False, donated=donated)
    return Lowered(tape, plan.program, dialect.source(list(plan.bodies))[0])
