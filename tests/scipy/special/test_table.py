"""Each function against SciPy's values, and against finite differences of them.

With FANDHE_TEST_ALL=1 it checks every second derivative, and not only that in the last argument.
"""

import os

import numpy as np
import pytest
import scipy.special

import fandhe as fd
import fandhe.numpy as xp
from fandhe.scipy import special
from tests.scipy.special.cases import CASES

each_case = pytest.mark.parametrize(("name", "arguments"), CASES, ids=[name for name, _ in CASES])


def grid(arguments):
    return [x.ravel() for x in np.meshgrid(*map(np.array, arguments))]


def stacked(module, name):
    return lambda *args: xp.asarray(getattr(module, name)(*args))


def directions(args):
    """One for each real number that can move, since a scaled function need not be holomorphic."""
    for i, x in enumerate(args):
        for unit in {"i": (), "f": (1,), "c": (1, 1j)}[x.dtype.kind]:
            yield i, np.full(x.shape, unit, x.dtype)


def along(function, args, i):
    return lambda x: function(*args[:i], x, *args[i + 1 :])


def differences(function, x, direction):
    step = 2e-4 * np.clip(abs(x), 0.05, 1) ** 0.5
    wide, narrow = (function(x + k * step * direction) - function(x - k * step * direction) for k in (2, 1))
    return np.asarray(8 * narrow - wide) / (12 * step)


def assert_close(got, want, size):
    got, want = np.asarray(got), np.asarray(want)
    assert np.isfinite(want).all()
    assert (abs(got - want) <= 2e-7 * abs(want) + 2e-9 * (abs(np.asarray(size)) + 0.01)).all(), (got, want)


def test_every_function_has_a_case():
    elsewhere = {"logsumexp", "softmax", "log_softmax", "multigammaln"}
    assert {name for name, _ in CASES} == set(special.__all__) - elsewhere


@each_case
def test_value_and_derivatives(name, arguments):
    args, ours, theirs = grid(arguments), stacked(special, name), stacked(scipy.special, name)
    value = np.asarray(theirs(*args))
    np.testing.assert_allclose(np.asarray(ours(*args)), value, rtol=1e-12, atol=1e-15, strict=True)
    for i, direction in directions(args):

        def rate(*args, i=i, direction=direction):
            return fd.jvp(along(ours, args, i), (args[i],), (direction,))[1]

        first = np.asarray(rate(*args))
        assert_close(first, differences(along(theirs, args, i), args[i], direction), value)
        for j, other in list(directions(args))[0 if os.environ.get("FANDHE_TEST_ALL") else -1 :]:
            pulled = fd.grad(along(lambda *args: xp.sum(xp.real(rate(*args))), args, j))(args[j])
            want = differences(along(rate, args, j), args[j], other).real.reshape(-1, len(other)).sum(0)
            size = (abs(first) + abs(value)).reshape(-1, len(other)).sum(0)
            assert_close((np.conj(pulled) * other).real, want, size)
