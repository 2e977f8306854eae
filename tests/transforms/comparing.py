"""What the tests of the transforms share."""

import numpy as np
import pytest

import fandhe as fd

both_ways = pytest.mark.parametrize("run", [lambda f: f, fd.jit], ids=["op_by_op", "compiled"])


def assert_close(got, want, rtol=1e-9, atol=1e-13):
    """Two trees agree. In `want`, a list stands for an array."""
    got, want = fd.tree.leaves(got), fd.tree.leaves(want, is_leaf=lambda node: type(node) is list)
    assert len(got) == len(want)
    for a, b in zip(map(np.asarray, got), map(np.asarray, want), strict=True):
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, rtol=rtol, atol=atol)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def forward(f):
    """The derivative of a function of one scalar, by forward mode."""
    return lambda x: fd.jvp(f, (x,), (1.0,))[1]


def second_derivatives(f, x):
    """By all four nestings of the two modes."""
    return tuple(outer(inner(f))(x) for outer in (forward, fd.grad) for inner in (forward, fd.grad))


def equations(tape, name):
    return [equation for equation in tape.equations if equation.primitive.name == name]
