"""No step copies a whole array, whatever the pattern of writes, the kind of loop and the transform."""

import os
from types import SimpleNamespace

import numpy as np
import pytest

import fandhe as fd
from benchmarks import growth
from benchmarks.growth import BATCH, LOOPS, TRANSFORMS, WIDTH, WRITES, inner_row, program, signal
from fandhe.control import divergence, reverse_loop, scratch
from tests.compiler.helpers import largest_step_in_loops
from tests.compiler.looping import branch, until

# With this set, every write and loop is compiled and run, rather than a sample.
SEARCH = "FANDHE_TEST_PROGRAMS" in os.environ


def assert_linear(write, loop, names):
    for name in names:
        largest = largest_step_in_loops(TRANSFORMS[name](program(write, loop)), signal(1000), exempt=BATCH)
        assert largest <= 4 * WIDTH * BATCH, name


@pytest.mark.parametrize("write", WRITES)
def test_each_write_costs_what_it_names(write):
    assert_linear(write, growth.fori, ["grad", "vmap"])
    assert_linear(write, growth.python_while, ["grad"])


@pytest.mark.parametrize("loop", LOOPS)
def test_each_loop_costs_what_its_writes_do(loop):
    assert_linear(inner_row, loop, TRANSFORMS if SEARCH else ["hvp", "vmap(grad)"])
    assert_linear(growth.copied_segment, loop, ["grad"])


def python_fori(start, stop, step, carry):
    for i in range(start, stop):
        carry = step(np.int64(i), carry)
    return carry


def python_scan(step, carry, xs):
    ys = []
    for x in xs:
        carry, y = step(carry, x)
        ys.append(y)
    return carry, np.array(ys)


@pytest.fixture
def in_python(monkeypatch):
    """Evaluates a program with Python's loops. The compiled ones get scratch arrays of any size."""
    monkeypatch.setattr(scratch, "CHEAP_TO_CLEAR", 0)
    loops = SimpleNamespace(fori_loop=python_fori, scan=python_scan, while_loop=until, cond=branch)

    def evaluate(function, x):
        with monkeypatch.context() as patch:
            patch.setattr(growth, "fd", loops)
            patch.setattr(growth, "xp", np)
            return function(x)

    return evaluate


def assert_as_python(evaluate, function, x, value, gradient):
    step = 1e-6 * np.cos(np.arange(len(x)))
    np.testing.assert_allclose(value, evaluate(function, x), rtol=1e-12)
    difference = (evaluate(function, x + step) - evaluate(function, x - step)) / 2
    np.testing.assert_allclose(gradient @ step, difference, rtol=1e-5)


@pytest.mark.parametrize("write", WRITES)
def test_writes_have_the_values_and_gradients_of_python(write, in_python):
    function, x = program(write, growth.fori), signal(40 if SEARCH else 16)
    both = fd.value_and_grad(function)
    assert_as_python(in_python, function, x, *(fd.jit(both) if SEARCH else both)(x))


@pytest.mark.parametrize("loop", LOOPS if SEARCH else [growth.under_cond, growth.swapped_in_while])
def test_batches_of_loops_have_the_values_and_gradients_of_python(loop, in_python):
    function, xs = program(growth.reversed_segment, loop), signal(200).reshape(2, 100) * [[1], [-1]]
    for x, *found in zip(xs, *fd.jit(fd.vmap(fd.value_and_grad(function)))(xs), strict=True):
        assert_as_python(in_python, function, x, *found)


def test_a_branch_that_replaces_the_array_costs_nothing_when_it_is_not_taken(in_python):
    function, x = program(growth.rare_rescaling, growth.fori), signal(40)
    for name in ("value", "grad", "vmap"):
        transformed = TRANSFORMS[name](function)
        assert largest_step_in_loops(transformed, signal(1000), exempt=BATCH, branch=min) <= WIDTH * BATCH
    assert_as_python(in_python, function, x, *fd.jit(fd.value_and_grad(function))(x))


def test_a_batch_that_runs_by_example_keeps_shared_results_unbatched():
    def function(x):
        def step(i, state):
            return state[0] + i, fd.cond(x[i] > 0, lambda y: y.at[i].set(x[i]), lambda y: y, state[1])

        return fd.fori_loop(0, len(x), step, (0, np.zeros(len(x))))

    xs = signal(600).reshape(2, 300)
    total, kept = fd.vmap(function, out_axes=(None, 0))(xs)
    assert total == sum(range(300))
    np.testing.assert_array_equal(kept, np.maximum(xs, 0))


@pytest.mark.parametrize("steps", [0, 4, 5, 6])
def test_three_arrays_in_rotation_end_in_the_right_order(steps):
    def rotated(fori, arrays, count):
        def step(i, arrays):
            a, b, c = arrays
            a[i] = b[i] + 2 * c[i - 1]
            return b, c, a

        return fori(0, count, step, tuple(x.copy() for x in arrays))

    arrays = tuple(signal(300).reshape(3, 100))
    wanted = rotated(python_fori, arrays, steps)
    tape = fd.make_tape(lambda *args: rotated(fd.fori_loop, *args))(arrays, 0)
    np.testing.assert_array_equal(tape(*arrays, np.int64(steps)), wanted)
    np.testing.assert_array_equal(rotated(fd.fori_loop, arrays, steps), wanted)


@fd.custom_vjp
def clipped(x):
    return np.sin(x)


clipped.defvjp(lambda x: (np.sin(x), x), lambda x, g: (np.clip(g * np.cos(x), -99, 99),))


def accepted(i, y, x):
    new = y.at[i].add(x[i])
    return new, new[i] * new[i - 1] > y[i]


def accepted_in_python(i, y, x):
    y[i] += x[i] * ((y[i] + x[i]) * y[i - 1] > y[i])


def written_in_python(i, y, x):
    y[i] = np.sin(y[i - 1] * x[i]) if x[i] > 0 else y[i]


def by_cond(i, y, x):
    new, accepts = accepted(i, y, x)
    return fd.cond(accepts, lambda: new, lambda: y)


def each_half(i, y, x):
    def step(half, k):
        return fd.cond(
            (x[i] > 0) & (k == 0), lambda: half.at[i].set(np.sin(half[i - 1] * x[i])), lambda: half
        )

    return fd.vmap(step)(y.reshape(2, -1), np.arange(2)).reshape(-1)


FUNCTIONAL = {
    "where": (lambda i, y, x: np.where(x[i] > 0, y.at[i].set(np.sin(y[i - 1] * x[i])), y), written_in_python),
    "accepted by where": (lambda i, y, x: np.where(*accepted(i, y, x)[::-1], y), accepted_in_python),
    "accepted by cond": (by_cond, accepted_in_python),
    "checkpoint": (fd.checkpoint(by_cond), accepted_in_python),
    "vmap": (each_half, written_in_python),
    "nonlinear rule": (
        lambda i, y, x: fd.cond(x[i] > 0, lambda: y.at[i].set(clipped(y[i - 1] * x[i])), lambda: y),
        written_in_python,
    ),
}


@pytest.mark.parametrize("name", FUNCTIONAL)
def test_a_step_that_keeps_an_old_version_copies_nothing(name):
    step, plain = FUNCTIONAL[name]

    def function(x):
        return np.sum(fd.fori_loop(1, 12, lambda i, y: step(i, y, x), np.cos(x)) ** 2)

    def in_python(_, x):
        y = np.cos(x)
        for i in range(1, 12):
            plain(i, y, x)
        return np.sum(y**2)

    x = signal(1000)
    assert largest_step_in_loops(fd.grad(function), x) < 64
    assert_as_python(in_python, None, x, *fd.value_and_grad(function)(x))


@pytest.mark.parametrize("loop", [growth.under_cond, growth.python_while])
def test_a_batch_in_lockstep_masks_only_what_it_writes(loop, monkeypatch, in_python):
    for module in (divergence, reverse_loop):
        monkeypatch.setattr(module, "gpu_in_use", lambda: True)
    function, xs = program(growth.fancy, loop), signal(80).reshape(2, 40) * [[1], [-1]]
    assert largest_step_in_loops(TRANSFORMS["vmap(grad)"](function), signal(1000)) <= 4 * WIDTH * BATCH
    for x, *found in zip(xs, *fd.vmap(fd.value_and_grad(function))(xs), strict=True):
        assert_as_python(in_python, function, x, *found)


def test_a_sort_of_a_segment_costs_about_its_own_length(in_python):
    function, x = program(growth.sorted_segment, growth.fori), signal(200)
    x[5] = 150.5  # This one takes the longest sort.
    assert largest_step_in_loops(fd.grad(function), signal(1000), branch=min) <= 32
    assert_as_python(in_python, function, x, *fd.jit(fd.value_and_grad(function))(x))
