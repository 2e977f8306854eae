"""What every function here must satisfy, given a function of arrays and the right result."""

import numpy as np

import fandhe as fd
import fandhe.numpy as xp


def assert_same(got, want):
    for a, b in zip(fd.tree.leaves(got), fd.tree.leaves(want), strict=True):
        a, b = np.asarray(a), np.asarray(b)
        if b.dtype.kind in "fc":
            eps = float(np.finfo(b.dtype).eps)
            np.testing.assert_allclose(a, b, rtol=min(500 * eps, 2e-3), atol=20 * eps, strict=True)
        else:
            np.testing.assert_array_equal(a, b, strict=True)


def smooth(function):
    return lambda *xs: [y for y in fd.tree.leaves(function(*xs)) if y.dtype.kind in "fc"]


def assert_differentiates(function, args):
    if smooth(function)(*map(xp.asarray, args)):
        fd.gradcheck(smooth(function), args, order=2)


def assert_batches(function, examples):
    results = [fd.tree.leaves(function(*map(xp.asarray, args))) for args in examples]
    want = [np.stack(list(map(np.asarray, each))) for each in zip(*results, strict=True)]
    assert_same(fd.vmap(function)(*map(np.stack, zip(*examples, strict=True))), want)


def assert_compiles(functions, arguments):
    """All in one program, since compiling is slow: each value, and a pullback through it."""

    def everything(arguments):
        results = []
        for function, args in zip(functions, arguments, strict=True):
            ys, pullback = fd.vjp(smooth(function), *args)
            results.append((function(*args), pullback(ys)))
        return results

    assert_same(fd.jit(everything)(arguments), everything(fd.tree.map(xp.asarray, arguments)))
