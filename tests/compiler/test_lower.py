import numpy as np

import fandhe as fd
import fandhe.numpy as xp
from fandhe.compiler import ir
from fandhe.compiler.lowering.lower import lower
from tests.compiler.helpers import normal, steps


def lowered(function, *args):
    return lower(fd.make_tape(function)(*args))


def test_views_become_index_arithmetic_and_the_program_prints():
    assert repr(lowered(lambda x: xp.exp(x).T[1:], normal(20, 30))).splitlines() == [
        "program(in0), arena of 0 bytes:",
        "  for i0 < 29, i1 < 20:",
        "    v4 = exp(in0[i0 + 30 * i1 + 1])",
        "    t1[20 * i0 + i1] = v4",
        "  out2 = copy(t1)",
        "  return out2",
    ]


def test_a_value_that_is_read_many_times_is_stored_only_if_it_is_costly():
    for function, count in ((xp.negative, 1), (xp.exp, 2)):
        program = lowered(lambda x, function=function: (y := function(x)) * y[::-1], normal(20))
        assert len(steps(program, ir.Nest)) == count


def test_a_short_last_axis_is_unrolled():
    (nest,) = steps(lowered(xp.exp, normal(50, 3)), ir.Nest)
    assert (nest.extents, len(nest.stores)) == ((50,), 3)


def test_a_product_reads_a_transpose_by_its_strides():
    program = lowered(lambda x: x.T @ x, normal(20, 30))
    (gemm,) = steps(program, ir.Gemm)
    assert (gemm.a.strides, gemm.b.strides, steps(program, ir.Nest)) == ((1, 30), (30, 1), [])


def test_what_has_no_loops_is_called_and_an_index_is_checked():
    program = lowered(lambda x, i: xp.argsort(x)[i], normal(20), np.array([1, 2]))
    assert [call.primitive.name for call in steps(program, ir.HostCall)] == ["argsort"]
    assert len(steps(program, ir.Check)) == 1


def test_evenly_spaced_indices_are_a_stride_and_not_a_table():
    for positions, tables in (([2, 5, 8, 11, 14], 0), ([2, 5, 8, 11, 15], 1)):
        program = lowered(lambda x, positions=positions: x[np.array(positions)], normal(20))
        assert len(program.constants) == tables


def test_a_scan_is_one_loop():
    program = lowered(lambda x: fd.scan(lambda carry, row: (carry * row, carry), x[0], x), normal(20, 30))
    assert [(each.length, len(each.carries)) for each in steps(program, ir.For)] == [(20, 1)]
