"""Zero beats NaN in vector loops too, though they start out with plain products."""

import numpy as np
import pytest

import fandhe as fd


def masked_sum(x, weights):
    total = 0.0
    for i in range(len(x)):
        total += x[0] * x[i] * weights[i] if weights[i] < 10 else 0.0
    return total


def masked_store(x, weights):
    y = np.zeros_like(x)
    for i in range(len(x)):
        y[i] = x[i] * weights[i]
    return np.sum(np.where(weights < 10, y, 0))


def masked_factor(x, weights):
    """The factor that is not finite is the same in every step of the inner loop."""
    y = np.zeros((len(weights), len(x)), x.dtype)
    for k in range(len(weights)):
        for i in range(len(x)):
            y[k, i] = x[i] * x[0] * weights[k]
    return np.sum(np.where(weights[:, None] < 10, y, 0))


def wanted(function, x, weights):
    clean, first = np.where(weights < 10, weights, 0), np.arange(len(x)) == 0
    if function is masked_store:
        return clean
    each = clean if function is masked_sum else clean.sum()
    return x[0] * each + first * np.sum(x * each)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", [masked_sum, masked_store, masked_factor])
def test_a_masked_nan_or_infinity_reaches_no_gradient(function, dtype):
    x, weights = np.random.default_rng(0).uniform(-1, 1, (2, 70)).astype(dtype)
    weights[5] = 11
    slope = fd.jit(fd.grad(fd.adapt(function)))
    assert "FD_LANE_CHAIN(s" in slope.lower(x, weights).source
    first = slope(x, weights)
    for value in (11, np.inf, np.nan):
        weights[5] = value
        np.testing.assert_allclose(slope(x, weights), wanted(function, x, weights), atol=1e-5)
    weights[5] = 11
    assert slope(x, weights).tobytes() == first.tobytes()


def test_a_nan_that_is_not_masked_is_kept():
    x, weights = np.ones((2, 70))
    x[3] = np.nan
    slopes = fd.jit(fd.grad(fd.adapt(masked_sum)))(x, weights)
    assert np.isnan(slopes[0])
    assert (slopes[1:] == 1).all()


def test_a_callback_before_the_loop_runs_once():
    calls = []

    def function(x, weights):
        fd.debug.callback(calls.append, x[0])
        return fd.grad(fd.adapt(masked_store))(x, weights)

    weights = np.where(np.arange(70) == 5, np.nan, 2)
    assert (fd.jit(function)(np.ones(70), weights) == np.nan_to_num(weights)).all()
    assert len(calls) == 1


def test_an_infinite_constant_in_a_loop_that_threads_share():
    def function(x):
        total = 0.0
        for i in range(len(x)):
            total += x[0] * (x[i] * np.inf if x[i] > 1 else x[i])
        return total

    slopes = fd.jit(fd.grad(fd.adapt(function)))(np.full(200_000, 0.5))
    assert slopes[0] == 100_000.5
    assert (slopes[1:] == 0.5).all()
