"""The gradient of dynamic programming saves one byte for each decision, and follows only the best path."""

import numpy as np
import pytest

import fandhe as fd
from fandhe.compiler import ir
from fandhe.compiler.ir import regions
from tests.compiler.helpers import normal, program_of, steps

STATES = 20


def by_columns(scores):
    best = scores[0].copy()
    for _ in range(10):
        following = np.empty(STATES)
        for j in range(STATES):
            following[j] = max(best[i] + scores[i, j] for i in range(STATES))
        best = following
    return best[3] + 2 * best[5]


def by_rows(scores):
    best = scores[0].copy()
    for _ in range(10):
        following = np.full(STATES, -np.inf)
        for i in range(STATES):
            for j in range(STATES):
                following[j] = max(following[j], best[i] + scores[i, j])
        best = following
    return best[3] + 2 * best[5]


def with_a_branch(scores):
    best = scores[0].copy()
    for _ in range(10):
        following = np.full(STATES, -np.inf)
        for i in range(STATES):
            for j in range(STATES):
                if best[i] + scores[i, j] > following[j]:
                    following[j] = best[i] + scores[i, j]
        best = following
    return best[3] + 2 * best[5]


def statements(program, kind):
    found = regions.flattened(x for region in steps(program, ir.Region) for x in region.body)
    return [each for each in found if isinstance(each, kind)]


def pushes(program):
    return [each for each in statements(program, regions.Write) if each.buffer.role == "stack"]


def test_gradients_match_differences():
    x, step, functions = (
        normal(STATES, STATES),
        1e-7 * normal(STATES, STATES, seed=1),
        (by_columns, by_rows, with_a_branch),
    )
    gradients = fd.jit(lambda x: [fd.grad(fd.adapt(f))(x) for f in functions])(x)
    for f, gradient in zip(functions, gradients, strict=True):
        assert gradient.sum() == 3 * 11
        np.testing.assert_allclose(np.vdot(gradient, step), (f(x + step) - f(x - step)) / 2, rtol=1e-6)


@pytest.mark.parametrize("function", [by_rows, with_a_branch])
def test_vector_loops_save_flags_and_have_no_branches(function):
    program = program_of(fd.grad(fd.adapt(function)), normal(STATES, STATES))
    assert [each.value.dtype for each in pushes(program)] == [bool]
    assert not statements(program, regions.If)
    sums = [loop for loop in statements(program, regions.Loop) if loop.lanes and loop.carries]
    assert sums
    assert not any(root.role == "stack" for x in sums for y in x.body for root, _, _ in regions.accesses(y))


def test_a_maximum_with_no_cotangent_is_skipped():
    program = program_of(fd.grad(fd.adapt(by_columns)), normal(STATES, STATES))
    (branch,) = statements(program, regions.If)
    assert [type(each) for each in branch.then] == [regions.Loop]
    assert max(len(loop.carries) for loop in statements(program, regions.Loop)) == 1
