"""Numba's functions with known arguments, in loops that must be compiled."""

import numpy as np
import pytest

import fandhe as fd

numba = pytest.importorskip("numba")


@numba.njit
def wrapped(n):
    return n * 6364136223846793005 * 3 % 7


@numba.njit
def bump(counts):
    counts[0] += 1


@numba.njit
def draw():
    return np.random.random()


def test_they_keep_their_values_and_their_writes():
    def function(x):
        counts = np.zeros(1)
        while x < 100:
            x = x * 2 + wrapped(5)
            bump(counts)
        return x + counts[0]

    compiled = fd.jit(fd.adapt(function))
    assert [compiled(x) for x in (1.0, 60.0)] == [function(1.0), function(60.0)]


def test_one_that_draws_is_not_traced_once():
    with pytest.raises(fd.errors.TracerBoolError, match="random"):
        fd.jit(fd.adapt(lambda x: x + draw() if x > 0 else x))(1.0)
