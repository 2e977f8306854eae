"""Staged code in batches and through the C compiler. With FANDHE_TEST_PROGRAMS set, all are compiled."""

import os

import numpy as np
import pytest

import fandhe as fd
from fandhe.compiler import ir
from tests.adapt.control import programs
from tests.adapt.control.comparing import POINTS, as_vector, check_compiled


@pytest.mark.parametrize("program", programs.ALL)
def test_a_batch_gives_what_python_does(program):
    function = as_vector(program)
    want = list(map(function, POINTS))
    np.testing.assert_allclose(fd.vmap(fd.adapt(function))(POINTS), want, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("program", programs.ROLLED[:: 1 if "FANDHE_TEST_PROGRAMS" in os.environ else 3])
def test_values_and_gradients(program):
    check_compiled(program, POINTS[:2])


def cholesky(a):
    a[0, 0] = np.sqrt(a[0, 0])
    for i in range(1, len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])
    return np.sum(np.tril(a) ** 2)


def test_roots_in_a_large_array_are_not_paired_with_their_squares():
    a = 20 * np.eye(20) + 1
    gradient = fd.jit(fd.grad(fd.adapt(cholesky)))
    np.testing.assert_allclose(gradient(a), np.eye(20), atol=1e-12)  # The function is the trace.
    assert "[20,20,2]" not in str(gradient.lower(a).tape)


@pytest.mark.parametrize("is_while", [False, True])
def test_a_long_loop_on_known_values_leaves_python_numbers(is_while):
    def function(x):
        n, i = 0, 0
        if is_while:
            while i < 500_000:
                n, i = (n * 7 + i) % 11, i + 1
        else:
            for i in range(500_000):
                n = (n * 7 + i) % 11
        return x[0] * np.ones(n + 1)

    lowered = fd.jit(fd.adapt(function)).lower(np.ones(2))
    assert lowered.tape.outputs[0].shape == function(np.ones(2)).shape
    assert [note.rolled for note in lowered.loops] == [True]


def rescaled(x):
    y = x * 1
    for i in range(1, len(x)):
        y[i] += y[i - 1]
        if y[i] > 5:
            y = y / 2
    return y


def test_a_branch_that_replaces_an_array_copies_nothing_when_it_is_not_taken():
    check_compiled(lambda x: rescaled(np.tile(x, 3)), POINTS[:1])
    program = fd.jit(fd.grad(fd.adapt(lambda x: rescaled(x).sum()))).lower(np.ones(5000)).program
    loops = [step for step in program.steps if isinstance(step, ir.For)]
    switches = [step for loop in loops for step in loop.blocks[0] if isinstance(step, ir.Switch)]
    assert [len(switch.blocks[0]) for switch in switches] == [0, 0]
