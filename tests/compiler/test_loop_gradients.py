"""What the compiler makes of plain loops and their reverses, against Python and finite differences."""

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.backends.cpu import library
from fandhe.compiler import ir
from fandhe.compiler.ir import regions
from fandhe.compiler.tape_passes.reversal.reverse_loops import reverse_loops
from fandhe.compiler.tape_passes.simplify import simplify
from fandhe.interpreters.tape_edits import all_equations
from fandhe.primitives.stack import push_p
from fandhe.scipy.special import logsumexp
from tests.compiler import plain_loops
from tests.compiler.helpers import program_of, steps
from tests.compiler.plain_loops import PROGRAMS, X


def found(function, kind, x=X):
    bodies = (region.body for region in steps(program_of(function, x), ir.Region))
    return [each for body in bodies for each in regions.flattened(body) if isinstance(each, kind)]


def inner_loops(function):
    loops = found(function, regions.Loop)
    return [x for x in loops if not any(isinstance(y, regions.Loop) for y in regions.flattened(x.body))]


def gradient(program):
    return fd.grad(fd.adapt(program))


def pushed(function, *args):
    tape = reverse_loops(fd.make_tape(function)(*args))
    return [each.inputs[1] for each in all_equations(tape) if each.primitive is push_p]


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_value_and_the_gradient(program):
    value, slopes = fd.jit(fd.value_and_grad(fd.adapt(program)))(X)
    assert value == pytest.approx(program(X), rel=1e-12)
    for way in np.random.default_rng(1).normal(size=(3, len(X))):
        assert slopes @ way == pytest.approx((program(X + 1e-8 * way) - program(X - 1e-8 * way)) / 2e-8, 1e-4)


@pytest.mark.parametrize("program", [plain_loops.diffusion, plain_loops.tree])
def test_a_stencil_and_its_reverse_run_in_lanes(program):
    loops = inner_loops(gradient(program))
    assert len(loops) > 2
    assert all(loop.lanes for loop in loops)


def test_a_logarithm_leaves_the_recurrence_beside_it():
    assert [loop.lanes for loop in inner_loops(fd.adapt(plain_loops.likelihood))] == [False, True]


def test_the_reverse_of_pairs_saves_nothing_skips_far_ones_and_agrees_for_any_threads():
    function, x = gradient(plain_loops.pairs), np.random.default_rng(2).uniform(0, 2, 1500)
    assert not pushed(function, x)
    (branch,) = found(function, regions.If, x)
    assert (bool(branch.then), branch.otherwise) == (True, [])
    assert found(function, regions.Loop, x)[0].copies
    compiled, usual, results = fd.jit(function), library.get_threads(), set()
    try:
        for threads in (1, 2, 5):
            library.set_threads(threads)
            results.add(compiled(x).tobytes())
    finally:
        library.set_threads(usual)
    assert len(results) == 1
    way = np.random.default_rng(3).normal(size=1500)
    slope = fd.jit(lambda x: fd.jvp(fd.adapt(plain_loops.pairs), (x,), (way,))[1])(x)
    assert compiled(x) @ way == pytest.approx(slope, rel=1e-10)


def test_a_while_loop_knows_its_condition_and_does_not_save_its_counter():
    (loop,) = inner_loops(fd.adapt(plain_loops.insertion_sort))
    assert not any(isinstance(each, regions.Guard) for each in regions.flattened(loop.body))
    assert not pushed(gradient(plain_loops.counting), X)


def test_a_loop_from_a_constant_array_runs_forward_once():
    def function(x):
        return xp.sum(fd.while_loop(lambda y: y[0] < 9, lambda y: y * x[0] + 1, np.ones(5)) ** 2)

    names = [each.primitive.name for each in reverse_loops(fd.make_tape(fd.grad(function))(X)).equations]
    assert names.count("while") == 1
    assert "reversible" not in names


@pytest.mark.parametrize("measure", [xp.sum, lambda y: xp.exp(y[0]), lambda y: logsumexp(y[:2])])
def test_a_branch_that_rounding_could_change_is_saved_and_not_worked_out_again(measure):
    def function(x):
        def step(i, total):
            return fd.cond(measure(x * i) > 9, lambda: total + x[i], lambda: total)

        return fd.fori_loop(0, xp.sum(x > 0), step, 0.0)

    assert len(pushed(fd.grad(function), X)) == 1


def test_a_carry_that_nothing_needs_is_removed():
    def function(x, n):
        def step(i, state):
            return fd.cond(i > 2, lambda a, b, c: (a + b, b + 1, c * a), lambda *same: same, *state)

        return fd.fori_loop(0, n, step, (x[0], x[1], x))[0]

    tape = simplify(fd.make_tape(function)(X, 5))
    assert all(var.size == 1 for each in all_equations(tape) for var in each.outputs)
    assert tape(X, np.int64(5))[0] == pytest.approx(X[0] + 2 * X[1] + 1)


def test_sums_into_elements_that_may_be_the_same_run_in_lanes():
    def polynomial(c):
        y = np.zeros(40, c.dtype)
        for k in range(len(c)):
            for i in range(len(y)):
                y[i] = y[i] * c[0] * X[i] + c[k]
        return y.sum()

    assert all(loop.lanes for loop in inner_loops(gradient(polynomial)))
    way = np.random.default_rng(4).normal(size=len(X))
    slope = polynomial(X + 1e-30j * way).imag * 1e30
    assert fd.jit(gradient(polynomial))(X) @ way == pytest.approx(slope, rel=1e-12)


def test_stores_that_undo_one_another_are_not_taken_for_sums():
    def added(x, i, k):
        for j in range(len(x)):
            x[0] += j
            x[k] += 2 * j

    def interleaved(x, i, k):
        for j in range(len(x)):
            x[0], x[k] = x[0] + j, x[k] + 2 * j

    def from_before(x, i, k):
        for _ in range(len(x)):
            old = x[0]
            for j in range(i):
                x[0] = old + j
                x[k] += 2 * j

    def each(i, k):
        rows = [np.arange(20.0) for _ in range(3)]
        added(rows[0], i, k), interleaved(rows[1], i, k), from_before(rows[2], i, k)
        return rows

    compiled = fd.jit(fd.adapt(each))
    for k in (0, 3):
        np.testing.assert_array_equal(compiled(np.array(5), np.array(k)), each(5, k))


def test_threads_share_the_rows_of_a_sparse_matrix_and_never_one_row():
    def product(x, columns, starts):
        y = x.copy()
        for row in range(len(x)):
            total = 0.0
            for entry in range(starts[row], starts[row + 1]):
                total += x[columns[entry]]
            y[row] *= total
        return y.sum()

    args = np.ones(20_000), np.zeros(200_000, int), np.arange(0, 200_001, 10)
    bodies = [
        region.body for region in steps(program_of(fd.value_and_grad(fd.adapt(product)), *args), ir.Region)
    ]
    shared = [
        x for body in bodies for x in regions.flattened(body) if isinstance(x, regions.Loop) and x.tasks
    ]
    assert shared
    assert all(loop.count.bounds == (20_000, 20_000) for loop in shared)


def test_a_loop_that_carries_the_squares_of_its_roots_runs_once():
    def function(x):
        def step(i, state):
            return xp.hypot(state[0] * state[0], x[i]), xp.sqrt(state[1] ** 2 + x[i])

        a, b = fd.fori_loop(0, xp.sum(x > 1.19), step, (x[0], x[1]))
        return xp.hypot(a * a, b * b) ** 2

    names = [each.primitive.name for each in all_equations(simplify(fd.make_tape(fd.grad(function))(X)))]
    assert names.count("reverse_loop") == 1
    both, way = fd.jit(fd.value_and_grad(function)), np.random.default_rng(5).normal(size=len(X))
    assert both(X)[1] @ way == pytest.approx((both(X + 1e-7 * way)[0] - both(X - 1e-7 * way)[0]) / 2e-7, 1e-5)
