from fandhe.compiler import ir
from fandhe.compiler.loop_passes.fuse import fuse
from tests.compiler.building import buffers, exponential, loop, program, total


def test_a_value_passes_between_like_nests_without_being_stored():
    x, between, out = buffers(99, "input", "temporary", "output")
    (nest,) = fuse(program(exponential(between, x), exponential(out, between))).steps
    assert (list(nest.reads()), list(nest.writes())) == ([x], [out])


def test_a_value_that_a_later_step_reads_is_still_stored():
    x, between, out, other = buffers(99, "input", "temporary", "output", "output")
    nest, _ = fuse(program(exponential(between, x), exponential(out, between), ir.Copy(other, between))).steps
    assert list(nest.writes()) == [between, out]


def test_a_nest_that_reads_another_element_stays_apart():
    x, between, out = buffers(99, "input", "temporary", "output")
    given = [exponential(between, x), exponential(out, between, backwards=True)]
    assert fuse(program(*given)).steps == given


def test_a_reduction_joins_its_producer_but_not_its_reader():
    x, between, sums, out = buffers(90, "input", "temporary", "temporary", "output")
    shape = (9, 10)
    given = exponential(between, x, shape), total(sums, between, shape, 0), exponential(out, sums, shape)
    assert [list(nest.writes()) for nest in fuse(program(*given)).steps] == [[sums], [out]]


def test_nothing_moves_ahead_of_a_fence():
    x, first, second = buffers(99, "input", "output", "output")
    assert len(fuse(program(exponential(first, x), exponential(second, x))).steps) == 1
    assert len(fuse(program(exponential(first, x), ir.Fence(), exponential(second, x))).steps) == 3


def test_the_body_of_a_loop_is_fused_too():
    x, between, out = buffers(99, "input", "temporary", "output")
    (outer,) = fuse(program(loop([], exponential(between, x), exponential(out, between)))).steps
    assert len(outer.body) == 1
