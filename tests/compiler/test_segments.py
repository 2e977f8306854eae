"""Loops that are reversed a segment at a time, against finite differences of plain Python."""

from unittest import mock

import numpy as np
import pytest

import fandhe as fd
from fandhe.backends.cpu import passes, stack_traffic
from fandhe.compiler import ir
from tests.compiler.helpers import program_of, steps


def relax(u, rate):
    for i in range(len(u)):
        u[i] -= rate * u[i] * u[i]


def counted(x, count=3000):
    u = x.copy()
    for t in range(count):
        relax(u, 1 / (50 + t))
    return np.sum(u * u)


def until_small(x, limit):
    u = x.copy()
    while u[0] > limit:
        relax(u, 0.05)
    return np.sum(u * u)


def recorded(x):
    u, trace = x.copy(), np.zeros((3000, 100))
    for t in range(3000):
        relax(u, 0.01)
        trace[t] = u[:100]
    return np.sum(trace * trace)


def recurrence(x):
    u = x.copy()
    for _ in range(3000):
        for i in range(1, len(u)):
            u[i] = 0.5 * u[i] * u[i - 1] + 0.3
    return np.sum(u)


def printing(x):
    u = x.copy()
    for t in range(3000):
        relax(u, 0.01)
        fd.debug.print("{}", t)
    return np.sum(u)


def backwards(x):
    def step(u, rate):
        return fd.fori_loop(0, len(u), lambda i, u: u.at[i].add(-rate * u[i] * u[i - 1]), u), None

    return fd.scan(step, x, 0.1 * x, reverse=True)[0].sum()


def is_segmented(function, *args):
    regions = steps(program_of(fd.grad(fd.adapt(function)), *args), ir.Region)
    return any(stack.in_cache for region in regions for stack in region.stacks.values())


def uniform(size):
    return np.random.default_rng(0).uniform(0.5, 1, size)


def assert_is_gradient(found, function, x):
    way = np.random.default_rng(1).normal(size=len(x))
    assert found @ way == pytest.approx((function(x + 1e-6 * way) - function(x - 1e-6 * way)) / 2e-6, 1e-6)


@pytest.fixture
def short_segments():
    with mock.patch.object(stack_traffic, "_segment_length", return_value=4):
        yield


def test_only_cheap_steps_that_would_overflow_the_cache_run_twice():
    x = uniform(1000)
    assert is_segmented(counted, x)
    assert is_segmented(until_small, x, np.array(0.01))
    assert is_segmented(recorded, x)  # Its trace is too large to copy, but no step reads that.
    assert not is_segmented(lambda x: counted(x, 100), x)
    assert not is_segmented(counted, uniform(100_000))
    assert not is_segmented(recurrence, x)
    assert not is_segmented(printing, x)


def test_segments_give_what_one_stack_gives():
    x, function = uniform(1000), fd.value_and_grad(fd.adapt(recorded))
    value, slopes = fd.jit(function)(x)
    with mock.patch.object(passes, "segment_lengths", return_value={}):
        whole = fd.jit(lambda x: function(x))(x)
    assert value == whole[0]
    np.testing.assert_allclose(slopes, whole[1], rtol=1e-13)


@pytest.mark.usefixtures("short_segments")
def test_any_number_of_steps():
    x, slope = uniform(20), fd.jit(fd.grad(fd.adapt(counted)))
    assert is_segmented(counted, x, np.array(3))
    for count in (-2, 0, 1, 4, 5, 8, 11):
        assert_is_gradient(slope(x, np.array(count)), lambda x, count=count: counted(x, count), x)


@pytest.mark.usefixtures("short_segments")
def test_a_while_loop_even_past_the_memory_budget():
    x, slope = uniform(20), fd.jit(fd.grad(fd.adapt(until_small)))
    for limit in (2.0, 0.8, 0.7, 0.3):
        assert_is_gradient(slope(x, np.array(limit)), lambda x, limit=limit: until_small(x, limit), x)
    before = fd.set_memory_budget(2000)
    try:
        assert_is_gradient(slope(x, np.array(0.1)), lambda x: until_small(x, 0.1), x)
    finally:
        fd.set_memory_budget(before)


@pytest.mark.usefixtures("short_segments")
def test_a_reversed_scan_and_a_second_derivative():
    def plain(x):
        u = x.copy()
        for rate in 0.1 * x[::-1]:
            for i in range(len(u)):
                u[i] -= rate * u[i] * u[i - 1]
        return u.sum()

    x, slope = uniform(10), fd.jit(fd.grad(backwards))
    assert is_segmented(backwards, x)
    assert_is_gradient(slope(x), plain, x)
    curvature = fd.jit(fd.grad(lambda x: fd.grad(backwards)(x)[3]))(x)
    assert_is_gradient(curvature, lambda x: slope(x)[3], x)
