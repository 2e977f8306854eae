"""What the passes over regions make of loops, and that the results are Python's."""

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.backends.cpu import library
from fandhe.compiler import ir
from fandhe.compiler.ir import regions
from fandhe.compiler.ir.expressions import variable
from fandhe.compiler.ir.indices import combine, fixed, shift
from fandhe.compiler.region_passes import folding
from fandhe.compiler.region_passes.ranges import Facts, minus
from fandhe.core.dtypes import INT64
from fandhe.primitives.arithmetic import floor_divide, less, maximum, minimum
from tests.compiler.helpers import normal, program_of, steps
from tests.compiler.looping import assert_as_python, branch, put, repeat, until


def body_of(function, *args):
    program = program_of(lambda *given: function(*map(xp.copy, given)), *args)
    return [statement for region in steps(program, ir.Region) for statement in region.body]


def found(body, kind):
    return [statement for statement in regions.flattened(body) if isinstance(statement, kind)]


def is_unchecked(body):
    return not found(body, regions.Guard) and all(x.op != "clamp" for x in regions.expressions(body))


def lu(a):
    def reduced(a, i, j, count):
        return repeat(count, lambda k, total: total - a[i, k] * a[k, j], a[i, j])

    def row(i, a):
        a = repeat(i, lambda j, a: put(a, (i, j), reduced(a, i, j, j) / a[j, j]), a)
        return repeat(len(a) - i, lambda j, a: put(a, (i, i + j), reduced(a, i, i + j, i)), a)

    return repeat(len(a), row, a)


def test_facts_bound_sums_that_depend_on_each_other():
    i, k, n = variable(INT64, (0, 99)), variable(INT64, (0, 98)), variable(INT64)
    facts = Facts().inside(k, minus(fixed(99), i))
    assert facts.range_of(combine([(i, 1), (k, 1)], 1)) == (1, 99)
    half = folding.apply(facts, floor_divide, i, fixed(2))
    assert facts.proves(combine([(i, 1), (half, -2)]))
    assert not facts.proves(combine([(i, 1), (half, -2)], -1))
    start = folding.apply(facts, maximum, shift(i, -3), fixed(0))
    assert facts.range_of(minus(folding.apply(facts, minimum, shift(i, 3), fixed(100)), start))[1] == 6
    # n + 1 wraps for the largest n, so it proves nothing to find it below 5.
    assert facts.assuming(folding.apply(facts, less, shift(n, 1), fixed(5))).highest(n) == 2**63 - 1
    assert facts.assuming(folding.apply(facts, less, n, fixed(5))).highest(n) == 4


def test_a_triangular_nest_has_no_checks_and_sums_in_lanes():
    a = normal(40, 40) + 40 * np.eye(40)
    body = body_of(lu, a)
    assert is_unchecked(body)
    assert [loop.lanes for loop in found(body, regions.Loop)] == [False, False, True, False, True]
    assert_as_python(lu, a)


def test_an_unknown_count_is_tested_once_and_fails_where_python_does():
    def differences(x, y, start, count):
        return repeat(count, lambda k, y: put(y, k, x[start + k] - x[start + k - 1]), y)

    x, y = normal(50), np.zeros(60)
    (test,) = found(body_of(differences, x, y, 1, 9), regions.If)
    assert is_unchecked(test.then)
    assert found(test.then, regions.Loop)[0].lanes
    compiled = fd.jit(lambda x, y, *rest: differences(x, xp.copy(y), *rest))
    for start, count in [(1, 49), (0, 50), (-20, 60), (99, 0), (2**63 - 1, -5)]:
        np.testing.assert_array_equal(compiled(x, y, start, count), differences(x, y.copy(), start, count))
    for start, count, index in [(1, 50, 50), (-50, 3, -51), (2**63 - 1, 9, 2**63 - 1), (1, 2**63 - 1, 50)]:
        with pytest.raises(IndexError, match=f"index {index} is out of bounds for axis 0 with size 50"):
            compiled(x, y, start, count)


def test_a_branch_guards_the_index_inside_it():
    def smooth(x, y):
        return repeat(50, lambda k, y: branch(k + 1 < 50, lambda y: put(y, k, x[k + 1]), lambda y: y, y), y)

    assert is_unchecked(body_of(smooth, normal(50), np.zeros(50)))
    assert_as_python(smooth, normal(50), np.zeros(50))


@pytest.mark.parametrize(
    ("write", "read", "lanes", "tasks"),
    [
        (lambda k: k, lambda k: k, True, True),
        (lambda k: k, lambda k: k + 1, True, False),
        (lambda k: k + 1, lambda k: k, False, False),
        (lambda k: 2 * k, lambda k: 2 * k + 3, True, True),
        (lambda k: k, lambda k: k + 200_000, True, True),
        (lambda k: k + 199_999, lambda k: k, False, False),
        (lambda k: k // 2, lambda k: k, False, False),
    ],
)
def test_only_independent_steps_run_together(write, read, lanes, tasks):
    def function(x):
        return repeat(200_000, lambda k, x: put(x, write(k), 0.5 * x[read(k)] + 1), x)

    (loop,) = found(body_of(function, np.zeros(400_010)), regions.Loop)
    assert (loop.lanes, bool(loop.tasks)) == (lanes, tasks)


def test_a_sum_in_memory_is_carried_and_columns_are_independent():
    def column_sums(a, sums):
        def column(j, state):
            def step(i, state):
                put(state[1], j, state[1][j] + state[0][i, j])
                return put(state[0], (i, j), 0.0), state[1]

            return repeat(len(a), step, state)

        return repeat(len(sums), column, (a, sums))

    outer, inner = found(body_of(column_sums, np.zeros((600, 500)), np.zeros(500)), regions.Loop)
    assert (bool(outer.tasks), inner.lanes, len(inner.carries)) == (True, True, 1)
    assert_as_python(column_sums, normal(40, 30), normal(30))


def test_a_sum_that_is_read_on_the_way_keeps_its_order():
    def compensated(x):
        def step(k, state):
            total = state[0] + (x[k] - state[1])
            return total, (total - state[0]) - (x[k] - state[1])

        return repeat(len(x), step, (x[0] * 0, x[0] * 0))

    assert_as_python(compensated, normal(300) * 10.0 ** np.arange(-15, 15, 0.1), rtol=0)


def test_tasks_agree_for_any_number_of_threads_and_report_the_first_failure():
    def nearest(points, chosen, distances):
        def step(k, state):
            distance = np.min(np.sum((points - points[chosen[k]] - 0.1) ** 2, axis=1) ** 3)
            return put(state[0], k, distance), state[1] + np.sin(distance)

        return repeat(len(chosen), step, (distances, distances[0]))

    args = normal(300, 6), np.arange(2000) % 300, np.zeros(2000)
    assert found(body_of(nearest, *args), regions.Loop)[0].tasks
    assert_as_python(nearest, *args, rtol=1e-10)
    compiled, usual = fd.jit(lambda *given: nearest(*map(xp.copy, given))), library.get_threads()
    wrong = args[1].copy()
    wrong[[700, 1500, 1999]] = 301, 302, 303
    try:
        totals = set()
        for threads in (1, 2, 5):
            library.set_threads(threads)
            totals.add(float(compiled(*args)[1]))
            with pytest.raises(IndexError, match="index 301"):
                compiled(args[0], wrong, args[2])
        assert len(totals) == 1
    finally:
        library.set_threads(usual)


def test_a_while_loop_that_only_counts_is_a_counted_loop():
    def total(x, n):
        return until(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] + x[s[0]]), (np.int64(1), x[0]))

    assert any(loop.lanes for loop in found(body_of(total, normal(99), 9), regions.Loop))
    for n in (-(2**63), 1, 99):
        assert_as_python(total, normal(99), np.int64(n))


def test_far_angles_are_right_in_lanes_and_out_of_them():
    def sines(x):
        x = repeat(len(x), lambda k, x: put(x, k, 1e22 * np.floor(3 * np.sin(x[k]))), x)
        return repeat(len(x), lambda k, last: np.cos(x[k] + last), x[0])

    assert_as_python(sines, 1e15 * normal(64))


def test_pushes_are_stores_in_lanes_after_one_reserve():
    def squares(x):
        return xp.sum(repeat(len(x), lambda k, x: put(x, k, x[k] * x[k]), xp.copy(x)))

    x = normal(100)
    forward = found(body_of(fd.value_and_grad(squares), x), regions.Loop)[0]
    assert forward.lanes
    np.testing.assert_array_equal(fd.jit(fd.grad(squares))(x), 2 * x)
