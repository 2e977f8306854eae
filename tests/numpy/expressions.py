"""Checks an expression in `lib` and `x` against NumPy, under each transform."""

import functools
import warnings

import numpy as np

import fandhe as fd
import fandhe.numpy as xp
from tests.numpy.support import assert_same, replayed

X = np.array([[0.52, -1.27, 2.53, 0.9], [3.14, 0.75, -0.4, 1.6], [-2.2, 1.1, 0.15, -0.83]])
DIRECTION = np.cos(np.arange(12.0)).reshape(X.shape)
HOLES = np.array([[1, np.nan, 1, 1], [1, 1, 1, 1], [np.nan, np.nan, 1, 1]])


def lines(text):
    """One expression from each line. An indented line continues the one before."""
    return text.strip().replace("\n    ", " ").splitlines()


def as_function(text, lib, **names):
    """`v` and `w` are the first two rows of `x`, and `h` is `x` with some NaN."""
    code = compile(text, text, "eval")

    def function(x):
        holes = HOLES.astype(x.dtype) if x.dtype.kind in "fc" else 1
        scope = {"lib": lib, "np": np, "x": x, "v": x[0], "w": x[1], "h": x * holes, **names}
        with warnings.catch_warnings(action="ignore" if isinstance(x, np.ndarray) else "error"):
            return fd.tree.leaves(eval(code, scope))

    return function


def _floats(function, x):
    parts = [xp.asarray(y).ravel() for y in function(x)]
    return xp.concat([x[0, :0], *(p for y in parts if y.dtype.kind in "fc" for p in (y.real, y.imag))])


def assert_values_and_derivatives(ours, theirs):
    assert_same(ours(xp.asarray(X)), theirs(X.copy()), 1e-11)
    ahead, behind = (np.asarray(_floats(theirs, X + step * DIRECTION)) for step in (1e-6, -1e-6))
    want = np.nan_to_num((ahead - behind) / 2e-6)
    values, pullback = fd.vjp(functools.partial(_floats, ours), X)
    weights = np.where(np.isfinite(values), np.sin(1.0 + np.arange(want.size)), 0)
    np.testing.assert_allclose(np.vdot(pullback(weights)[0], DIRECTION), weights @ want, rtol=1e-6, atol=1e-7)


def assert_traces(ours, theirs):
    """Runs the tape that `jit(vmap(ours))` compiles. A real result may have become complex."""
    batch = np.stack([X, 0.9 * X[::-1]])
    want = map(np.stack, zip(*(theirs(x.copy()) for x in batch), strict=True))
    for a, b in zip(replayed(fd.vmap(ours), batch), want, strict=True):
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, rtol=1e-10, atol=1e-10)
