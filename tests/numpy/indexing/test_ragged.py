"""Slices with traced ends and selections by traced masks have NumPy's meaning."""

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.errors import TracerConversionError
from tests.compiler.helpers import loop_bodies
from tests.numpy.indexing.ragged_cases import ADAPTED, ENDS, SOURCES, A, X, assert_as_numpy, statements


@pytest.mark.parametrize("source", SOURCES)
def test_values_and_errors(source):
    assert_as_numpy(statements(source), ENDS)


@pytest.mark.parametrize("source", ADAPTED)
def test_built_in_functions_and_numpy_arrays_under_adapt(source):
    assert_as_numpy(statements(source), ENDS, fd.adapt)


@pytest.mark.parametrize(
    "use",
    [
        *(lambda x: x, len, list, float, np.asarray, np.unique, np.fft.fft, lambda x: np.roll(x, 1)),
        *(lambda x: xp.asarray([x, x]), lambda x: np.outer(x, x).ravel(), lambda x: x.reshape(2, -1)),
        lambda x: fd.fori_loop(0, 2, lambda k, y: y, x),
        lambda x: fd.jit(xp.sum)(x),
    ],
)
@pytest.mark.parametrize("part", [lambda x, i: x[i:], lambda x, i: x[x > i]])
def test_what_needs_a_static_shape_is_refused(part, use):
    with pytest.raises(TracerConversionError):
        fd.make_tape(lambda x, i: use(part(x, i)))(X, 0)


def test_a_mask_under_vmap_without_jit():
    means = fd.vmap(lambda row: row[row > -0.5].mean())(A)
    np.testing.assert_allclose(means, [row[row > -0.5].mean() for row in A])


def test_a_result_is_computed_once_for_all_the_steps_of_a_loop():
    def function(x, i):
        t = np.exp(x[i:])
        return fd.fori_loop(0, 3, lambda k, total: total + (t * k).sum(), 0.0)

    tape = fd.make_tape(function)(X, 0)
    np.testing.assert_allclose(tape(X, np.int64(2))[0], 3 * np.exp(X[2:]).sum())
    assert "exp" not in repr(loop_bodies(tape)[-1])


def segment_scores(x, starts):
    scores = np.zeros(len(starts))
    for i in range(len(starts) - 1):
        segment = x[starts[i] : starts[i + 1]]
        if len(segment) > 0:
            weights = np.exp(segment - max(segment))
            weights /= sum(weights)
            for k in range(len(weights)):
                weights[k] *= k + 1
            for weight in weights[::-1]:
                scores[i] = scores[i] / 2 + weight
    position = 0
    while position < len(x):
        scores[-1] += x[position : position + 4].prod()
        position += 4
    return scores @ np.arange(1, len(starts) + 1)


def test_python_loops_over_slices():
    tape = fd.make_tape(fd.value_and_grad(fd.adapt(segment_scores)))(X, np.zeros(4, int))
    starts, step = np.array([0, 2, 2, 9]), 1e-6 * np.cos(X)
    value, gradient = tape(X, starts)
    np.testing.assert_allclose(value, segment_scores(X, starts), rtol=1e-12)
    difference = (segment_scores(X + step, starts) - segment_scores(X - step, starts)) / 2
    np.testing.assert_allclose(gradient @ step, difference, rtol=1e-6)


def test_a_quantile_of_no_elements_is_nan():
    assert np.isnan(fd.vmap(lambda x: np.median(x[x > 9]))(A)).all()
