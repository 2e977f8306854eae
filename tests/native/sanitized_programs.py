"""Runs random programs with a sanitized native library and generated code. sanitize.sh starts it.

Arguments: the first seed, and how many seeds.
"""

import ctypes
import sys

import numpy as np
import pytest

from fandhe.backends.cpu import executable
from fandhe.compiler.loop_passes import plan_memory
from tests.backends.cpu.test_generated_code import test_integers_wrap_and_never_trap
from tests.compiler import plain_loops
from tests.compiler.test_loop_gradients import test_the_value_and_the_gradient
from tests.compiler.test_random_loops import test_a_random_nest_does_what_python_does
from tests.compiler.test_random_programs import KINDS, check
from tests.transforms.test_reverse_loops import (
    swapped_buffers,
    test_the_gradient_with_and_without_checkpoints,
)

ASAN = ctypes.CDLL(None)


def mark(function, arena, start, size):
    function(ctypes.c_void_p(arena.ctypes.data + start), ctypes.c_size_t(size))


def guard_temporaries():
    """To ASan the arena is one allocation. So each buffer gets memory of its own, with poison between."""
    cpu_program, workspace, layouts, kept = executable.cpu_program, executable.Workspace, {}, []

    def spread_out(tape, *options):
        program = cpu_program(tape, *options)
        program.arena_bytes = plan_memory.ALIGNMENT
        for buffer in program.offsets:
            program.offsets[buffer] = program.arena_bytes
            program.arena_bytes += (buffer.nbytes // plan_memory.ALIGNMENT + 2) * plan_memory.ALIGNMENT
        layouts[tuple(tape.outputs)] = program.offsets
        return program

    def poisoned(arena_bytes, outputs, stacks):
        made = workspace(arena_bytes, outputs, stacks)
        mark(ASAN["__asan_poison_memory_region"], made.arena, 0, arena_bytes)
        for buffer, offset in layouts[tuple(outputs)].items():
            mark(ASAN["__asan_unpoison_memory_region"], made.arena, offset, buffer.nbytes)
        kept.append(made)  # NumPy would hand a small block out again, poison and all.
        return made

    executable.cpu_program, executable.Workspace = spread_out, poisoned


if __name__ == "__main__":
    first, count = int(sys.argv[1]), int(sys.argv[2])
    guard_temporaries()
    for seed in range(first, first + count):
        kind = list(KINDS)[seed % len(KINDS)]
        print(f"{kind} program {seed}", flush=True)
        check(kind, seed, min(8, KINDS[kind][-2] * 2 // 3))
    for seed in range(first, first + count // 2):
        print(f"nest of loops {seed}", flush=True)
        with pytest.MonkeyPatch.context() as patch:
            test_a_random_nest_does_what_python_does(seed, patch)
    for program in plain_loops.PROGRAMS:
        print(f"the reverse of {program.__name__}", flush=True)
        test_the_value_and_the_gradient(program)
    test_the_gradient_with_and_without_checkpoints(swapped_buffers)
    for dtype in (np.int32, np.int64):
        test_integers_wrap_and_never_trap(dtype)
