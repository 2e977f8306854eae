"""The functions with PyTorch's meaning, against loops and closed forms."""

import itertools
from math import inf, nan

import numpy as np
import pytest
import scipy.spatial

import fandhe as fd
import fandhe.numpy as xp
from tests.numpy.checks import assert_batches, assert_compiles, assert_differentiates, assert_same

PLACES = np.array([[0, 0, 2, 0, -1], [1, 1, 1, 3, 3]])
REDUCTIONS = {"sum": np.sum, "prod": np.prod, "mean": np.mean, "max": np.max, "min": np.min}

FUNCTIONS = [
    lambda x, y: (xp.cummax(x), xp.cummin(y, 0), xp.logcumsumexp(x, 1), xp.rsqrt(y * y + 1)),
    lambda x, y: (xp.topk(x, 2), xp.topk(y, 1, 0, largest=False), xp.kthvalue(x, 3)),
    lambda x, y: [xp.cdist(x, y, p) for p in (1, 2, 3, inf)],
    lambda x, y: [xp.scatter(x, PLACES, y, 1, reduce) for reduce in (None, *REDUCTIONS)],
    lambda x, y: [xp.scatter(x, xp.argsort(y) // 2, y, 1, reduce, False) for reduce in REDUCTIONS],
]


def draw(seed=0):
    return list(np.random.default_rng(seed).normal(size=(2, 2, 5)))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_derivatives_and_batches(function):
    assert_differentiates(function, draw())
    assert_batches(function, [draw(1), draw(2)])


def test_compiled():
    assert_compiles(FUNCTIONS, [draw() for _ in FUNCTIONS])


@pytest.mark.parametrize("count", [0, 1, 2, 3, 8, 13])
def test_running_results(count):
    x = np.random.default_rng(count).normal(size=(3, count)) * 500
    for run in (lambda f: f, fd.vmap):
        assert_same(run(xp.logcumsumexp)(x), np.logaddexp.accumulate(x, 1))
        for ours, theirs in ((xp.cummax, np.maximum), (xp.cummin, np.minimum)):
            values, places = run(ours)(x)
            assert_same([values, np.take_along_axis(x, np.asarray(places), 1)], [theirs.accumulate(x, 1)] * 2)


def test_ties_and_nan():
    x = [1, 3, 3, 2, nan, 9]
    assert_same(xp.cummax(x), [np.array([1, 3, 3, 3, nan, nan]), np.array([0, 1, 2, 2, 4, 4])])
    assert_same(xp.topk(x, 4), [np.array([nan, 9, 3, 3]), np.array([4, 5, 1, 2])])
    assert_same(xp.topk(x, 2, largest=False), [np.array([1.0, 2]), np.array([0, 3])])
    assert_same(xp.kthvalue(x, 5, keepdims=True), [np.array([9.0]), np.array([5])])


def test_logcumsumexp_has_a_gradient_after_minus_infinity():
    gradient = fd.grad(lambda x: xp.logcumsumexp(x)[2:].sum())(np.array([-inf, -inf, 900, 900]))
    assert_same(gradient, np.array([0, 0, 1.5, 0.5]))


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, inf])
def test_cdist(p):
    x, y = draw()
    want = scipy.spatial.distance.cdist(x, y, "minkowski", p=p)
    assert_same(xp.cdist(np.stack([x, x]), y, p), np.stack([want, want]))


def test_cdist_of_near_points():
    assert xp.cdist([[1e8, 0.0]], [[1e8, 1e-8]]).item() == 1e-8
    gradient = fd.grad(lambda x: xp.cdist(x, x).sum())(np.array([[0.0, 0.0], [3.0, 4.0]]))
    assert_same(gradient, np.array([[-1.2, -1.6], [1.2, 1.6]]))


@pytest.mark.parametrize("dtype", [np.float64, np.float16, np.int32])
@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reduce", [None, *REDUCTIONS])
def test_scatter(reduce, include_self, dtype):
    x, updates = ((3 * each).astype(dtype) for each in draw())
    want = x.copy()
    for i, j in itertools.product(range(2), range(5)):
        if arrivals := list(updates[i][PLACES[i] % 5 == j]):
            combined = REDUCTIONS.get(reduce, lambda items: items[-1])([x[i, j]] * include_self + arrivals)
            want[i, j] = np.floor(combined) if dtype is np.int32 else combined
    assert_same(xp.scatter(x, PLACES, updates, 1, reduce, include_self), want)
    assert_same(xp.scatter(x.T, PLACES.T, updates.T, 0, reduce, include_self), want.T)


def test_scatter_broadcasts_like_take_along_axis():
    assert_same(xp.scatter(np.zeros((2, 2)), [[1], [1]], 2, reduce="sum"), np.array([[0.0, 0], [4, 4]]))


def test_unique_consecutive():
    x = np.array([[1.0, 1.0], [1.0, 1.0], [2.0, 1.0]])
    flat = [np.array([1.0, 2, 1]), np.array([[0, 0], [0, 0], [1, 2]]), np.array([4, 1, 1])]
    assert_same(xp.unique_consecutive(x, True, True), flat)
    assert_same(xp.unique_consecutive(x, return_counts=True, axis=0), [x[1:], np.array([2, 1])])
    assert_same(xp.unique_consecutive(x[:0], return_counts=True), [np.zeros(0), np.zeros(0, int)])
    assert_same(fd.grad(lambda x: xp.unique_consecutive(x).sum())(x), np.array([[1.0, 0], [0, 0], [1, 1]]))
