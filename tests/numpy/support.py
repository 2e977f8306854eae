"""What the tests of the namespace share."""

import numpy as np
from hypothesis import HealthCheck, settings

import fandhe as fd


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def assert_same(got, want, rtol=0.0):
    """The same structure, shapes and dtypes, and equal elements, or with `rtol` close ones."""
    got, want = fd.tree.leaves(got), fd.tree.leaves(want)
    assert len(got) == len(want)
    for a, b in zip(map(np.asarray, got), map(np.asarray, want), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if rtol and b.dtype.kind in "fc":
            np.testing.assert_allclose(a, b, rtol=rtol, atol=rtol)
        else:
            np.testing.assert_array_equal(a, b)


def central_differences(function, x, step=1e-6):
    """The Jacobian of a function that is run on NumPy arrays alone."""
    columns = [
        (np.asarray(function(x + step * unit)) - np.asarray(function(x - step * unit))) / (2 * step)
        for unit in np.eye(x.size).reshape(x.size, *x.shape)
    ]
    return np.stack(columns, -1).reshape(columns[0].shape + x.shape)


def affine_jacobian(function, x):
    """The exact Jacobian of an affine function of small integers."""
    return central_differences(function, x, 1.0) if x.size else np.zeros(np.shape(function(x)) + x.shape)


def replayed(function, *args):
    """The flat results of the function's tape: what `jit` compiles, without the time that compiling takes."""
    return fd.make_tape(function)(*args)(*map(np.asarray, args))
