"""An array's `flags`, under `fd.adapt`, against plain NumPy."""

import numpy as np
import pytest

import fandhe as fd

X = np.array([1.0, 2.0, 3.0])


def holding(x):
    a = np.zeros(3)
    a[:] = x
    return a


def earlier_view(x):
    a = np.zeros(4)
    part = a[1:]
    a[1:] = x
    return part


MAKERS = [lambda x: x * 1, lambda x: (x * 1)[::-1], holding, earlier_view]


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("part", [lambda a: a, lambda a: a[:2]])
def test_a_read_only_array_refuses_writes(make, part):
    def f(x):
        a = make(x)
        a.setflags(write=False)
        part(a)[0] = 7.0
        return a.sum()

    for run in f, fd.grad(fd.adapt(f)), fd.jit(fd.adapt(f)):
        with pytest.raises(ValueError, match="read-only"):
            run(X)


@pytest.mark.parametrize("make", MAKERS)
def test_writeable_can_be_cleared_and_set(make):
    def f(x):
        a = make(x)
        seen = [a.flags.writeable, a.flags.owndata]
        a.flags.writeable = False
        seen += [a.flags["W"], a[:2].flags.writeable, a.copy().flags.writeable]
        total = 0.0
        for i in range(200):
            total += a[i % 3] ** 2
        a.setflags(write=True, align=True)
        seen.append(a.flags.writeable)
        a[0] = 7.0
        a.setflags(write=False)
        return total + a.sum(), np.array([*seen, a.flags.writeable])

    want, seen = f(X)
    slope = [(f(X + step)[0] - f(X - step)[0]) / 2 for step in np.eye(3)]
    run = fd.value_and_grad(fd.adapt(f), has_aux=True)
    for (value, flags), gradient in run(X), fd.jit(run)(X):
        assert (value, flags.tolist(), gradient.tolist()) == (want, seen.tolist(), slope)


def test_a_flag_outlasts_the_traced_values_and_precedes_them():
    a = np.zeros(3)
    frozen = a[:2]
    frozen.flags.writeable = False

    def f(x):
        a[:] = x
        assert not frozen.flags.writeable
        a.flags.writeable = False
        return a.sum()

    fd.grad(fd.adapt(f))(X)
    assert (a.tolist(), a.flags.writeable) == (X.tolist(), False)


def test_a_broadcast_may_be_marked_writeable_as_in_numpy():
    def f(x):
        rows = np.broadcast_arrays(x, np.ones((2, 3)))[0]
        rows.flags.writeable = True
        return rows.sum()

    assert fd.grad(fd.adapt(f))(X).tolist() == [2, 2, 2]


def test_what_cannot_be_followed_raises():
    def in_branch(x):
        if x[0] > 0:
            x.flags.writeable = False
        return x

    with pytest.raises(fd.errors.TracerConversionError, match="sets the flags"):
        fd.jit(fd.adapt(in_branch))(X)
    with pytest.raises(fd.errors.UnsupportedError, match="only writeable"):
        fd.jit(fd.adapt(lambda x: x.setflags(align=False)))(X)
