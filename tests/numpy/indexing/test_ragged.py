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
