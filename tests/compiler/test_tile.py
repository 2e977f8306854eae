import numpy as np

import fandhe as fd
import fandhe.numpy as xp
from fandhe.compiler.loop_passes.tile import partial_length, tile
from tests.compiler.building import buffers, exponential, program, total
from tests.compiler.helpers import assert_compiles_right, normal

ROWS, COLUMNS = SHAPE = (4000, 300)


def test_nests_that_share_rows_pass_one_tile_between_them():
    (x, between), (sums,) = buffers(ROWS * COLUMNS, "input", "temporary"), buffers(ROWS, "output")
    (kernel,) = tile(program(exponential(between, x, SHAPE), total(sums, between, SHAPE, 0))).steps
    assert kernel.local == {between: COLUMNS}
    assert kernel.tile < kernel.rows_per_task < kernel.rows == ROWS
    assert not kernel.partials


def test_a_nest_that_reads_other_rows_gets_its_own_kernel():
    x, between, out = buffers(ROWS * COLUMNS, "input", "temporary", "output")
    given = exponential(between, x, SHAPE), exponential(out, between, SHAPE, backwards=True)
    assert [(len(kernel.nests), kernel.local) for kernel in tile(program(*given)).steps] == [(1, {})] * 2


def test_each_task_sums_across_rows_by_itself_and_one_kernel_adds_them_up():
    (x,), (sums,) = buffers(ROWS * COLUMNS, "input"), buffers(COLUMNS, "output")
    first, last = tile(program(total(sums, x, SHAPE, 1))).steps
    partials = first.partials[sums]
    assert first.tasks > last.tasks == 1
    assert partials.size == first.tasks * partial_length(sums)
    assert partial_length(sums) * sums.dtype.itemsize % 64 == 0
    assert (list(first.writes()), list(last.reads()), list(last.writes())) == ([partials], [partials], [sums])


def test_little_work_or_ordered_work_is_one_task():
    small, ordered = (exponential(*buffers(size, "output", "input")) for size in (100, ROWS * COLUMNS))
    ordered.ordered = 1
    assert [kernel.tasks for kernel in tile(program(small, ordered)).steps] == [1, 1]


def test_a_transpose_is_shared_sooner_than_a_plain_copy():
    x = np.ones((200, 200))
    tasks = [fd.jit(f).lower(x).program.steps[-1].tasks for f in (lambda x: x[::-1], lambda x: x.T)]
    assert tasks[0] == 1 < tasks[1]


def test_a_long_body_runs_in_whole_vectors_and_then_single_steps():
    def function(x, y):
        terms = [xp.abs(x[:, k % 9] + k) * y for k in range(30)]
        return sum(terms), xp.sum(terms[0] * terms[-1])

    args = normal(131, 9), normal(131, dtype=np.float32)
    assert "FD_VECTOR_BYTES / 4" in fd.jit(function).lower(*args).source
    assert_compiles_right(function, *args)
