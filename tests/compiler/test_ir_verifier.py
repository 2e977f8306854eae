"""Each test breaks a valid program in one way."""

import dataclasses

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.compiler import ir
from fandhe.compiler.ir import expressions, indices
from fandhe.compiler.ir.verifier import verify_program
from fandhe.compiler.loop_passes.coalesce import coalesce
from fandhe.compiler.loop_passes.plan_memory import plan_memory
from fandhe.compiler.loop_passes.tile import tile
from fandhe.compiler.pipeline import compile_tape
from fandhe.compiler.verification import VerificationError
from fandhe.core.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from fandhe.primitives.elementwise import add
from tests.compiler.building import buffers, exponential, loop, program, total
from tests.compiler.helpers import normal, program_of, steps

LOOP = indices.axis(0, 8)


def assert_rejected(broken, fault):
    with pytest.raises(VerificationError, match=fault):
        verify_program(broken)


def moving(read=LOOP, write=LOOP, change=lambda value: value):
    """`out[write] = change(x[read])`, in a loop of 8 steps."""
    x, out = buffers(8, "input", "output")
    return program(ir.Nest((8,), [ir.Store(out, write, change(expressions.load(x, read)))]))


def test_indices_must_stay_inside_their_buffers():
    verify_program(moving(read=indices.combine([(LOOP, -1)], 7)))
    assert_rejected(moving(read=indices.shift(LOOP, 1)), "1 to 8 reach outside 8")
    assert_rejected(moving(write=indices.shift(LOOP, -1)), "-1 to 6 reach outside 8")


def test_a_remainder_is_judged_by_its_values_and_not_by_its_bounds():
    shuffled = indices.ravel(indices.unravel(LOOP, (2, 4))[::-1], (4, 2))
    assert indices.bounds(shuffled)[1] > 7
    verify_program(moving(read=shuffled))
    assert_rejected(moving(read=indices.shift(shuffled, 1)), "reach outside")


def test_an_index_from_data_must_be_clamped():
    position = expressions.load(ir.Buffer(8, INT64, "input"), LOOP)
    verify_program(moving(read=indices.clamp(position, 8)))
    assert_rejected(moving(read=position), "not clamped")


@pytest.mark.parametrize("variable", [(1, 8), (0, 4)])
def test_a_loop_variable_must_be_the_nests_own(variable):
    assert_rejected(moving(read=indices.axis(*variable)), "belongs to no loop")


def test_dtypes_must_agree():
    assert_rejected(moving(change=lambda x: expressions.convert(x, FLOAT32)), "value and buffer differ")
    mixed = moving(change=lambda x: expressions.apply(add, expressions.convert(x, FLOAT32), x))
    assert_rejected(mixed, "operands of an operation differ")
    assert_rejected(program(ir.Copy(*buffers(8, "output"), *buffers(9, "input"))), "changes size")


def test_the_steps_of_a_loop_must_not_race():
    assert_rejected(moving(write=indices.fixed(0)), "store to one element")
    x, first, out = buffers(8, "input", "temporary", "output")
    for backwards in (False, True):
        in_place = program(exponential(first, x), exponential(out, first, backwards=backwards))
        first.home = out
        if backwards:
            assert_rejected(in_place, "reads what another step writes")
        else:
            verify_program(in_place)


@pytest.mark.parametrize("shape", [(9, 2, 7), (9, 3), (9, 8, 7)])
def test_a_running_sum_must_be_ordered_if_it_takes_a_loop(shape):
    compiled = compile_tape(fd.make_tape(lambda x: xp.cumsum(x, axis=1))(normal(*shape)), [])
    (nest,) = (nest for nest in steps(compiled, ir.Nest) if nest.patch)
    assert bool(nest.ordered) == (shape[1] == 8)
    if nest.ordered:
        nest.ordered = 0
        assert_rejected(compiled, "reads what another step writes")


def test_a_buffer_must_be_written_before_it_is_read():
    x, between, out = buffers(8, "input", "temporary", "output")
    first, second = exponential(between, x), exponential(out, between)
    verify_program(program(first, second))
    verify_program(program(ir.Nest((8,), first.stores + second.stores)))
    assert_rejected(program(second, first), "before it is written")
    assert_rejected(program(ir.Nest((8,), second.stores + first.stores)), "before it is written")
    first.stores[0].kept = False
    assert_rejected(program(first, second), "before it is written")


def test_a_patch_needs_the_elements_that_it_keeps():
    patch = dataclasses.replace(exponential(*buffers(8, "output", "input")), patch=True)
    assert_rejected(program(patch), "before it is written")


def test_inputs_are_not_written_and_outputs_are():
    x, y, out = buffers(8, "input", "input", "output")
    assert_rejected(program(ir.Copy(y, x)), "input or a constant is written")
    assert_rejected(ir.Program([x], {}, [out], []), "output is not written")


def test_what_only_some_paths_write_is_not_defined():
    x, out = buffers(8, "input", "output")
    copy, flag = ir.Copy(out, x), ir.Buffer(1, BOOL, "input")
    verify_program(program(ir.Switch(flag, [[copy], [copy]])))
    assert_rejected(program(ir.Switch(flag, [[copy], []])), "output is not written")
    assert_rejected(program(ir.While([], flag, [], [copy])), "output is not written")
    assert_rejected(program(ir.While([copy], ir.Buffer(1, FLOAT64, "input"), [], [])), "not one bool")


def test_a_tiles_buffer_ends_with_its_kernel():
    (x, between, out), (sums,) = buffers(4000 * 300, "input", "temporary", "output"), buffers(4000, "output")
    tiled = tile(program(exponential(between, x, (4000, 300)), total(sums, between, (4000, 300), 0)))
    verify_program(tiled)
    assert_rejected(program(*tiled.steps, ir.Copy(out, between)), "before it is written")


@pytest.mark.parametrize("in_loop", [False, True])
def test_memory_must_not_be_reused_while_it_is_live(in_loop):
    x, before, early, late, out = buffers(64, "input", "temporary", "temporary", "temporary", "output")
    body = [ir.Copy(early, before), ir.Copy(late, early), ir.Copy(out, late)]
    rest = [loop([], *body)] if in_loop else [*body, ir.Copy(out, before)]
    planned = plan_memory(program(ir.Copy(before, x), *rest))
    verify_program(planned)
    planned.offsets[late] = planned.offsets[before] + 8
    assert_rejected(planned, "memory is reused")
    planned.offsets[late] = planned.arena_bytes
    assert_rejected(planned, "outside the arena")


def test_a_product_must_stay_inside_its_factors_and_leave_them_alone():
    def product():
        compiled = program_of(lambda a: xp.exp(a) @ a.T, normal(30, 30))
        return compiled, *steps(compiled, ir.Gemm)

    broken, gemm = product()
    gemm.depth += 1
    assert_rejected(broken, "reach outside 900")
    broken, gemm = product()
    gemm.a.buffer.root.home = gemm.c.root
    assert_rejected(broken, "overwrites its factor")


def test_the_error_names_the_pass_that_broke_the_program(monkeypatch):
    def drop_first_step(program):
        del program.steps[0]
        return program

    tape = fd.make_tape(lambda x: xp.sum(xp.exp(x)) * x)(np.ones(50))
    with pytest.raises(
        VerificationError, match=r"(?s)^after drop_first_step: a buffer is read.*program\(in0"
    ):
        compile_tape(tape, [coalesce, drop_first_step])
    monkeypatch.delenv("FANDHE_VERIFY_IR")
    assert len(compile_tape(tape, [coalesce, drop_first_step]).steps) == 1
