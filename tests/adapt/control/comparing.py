"""Compares staged code with plain Python, and its gradients with finite differences."""

import numpy as np

import fandhe as fd

SIZE = 12
POINTS = np.random.default_rng(0).uniform(-1, 2, (3, SIZE))


def flat(result):
    parts = result if isinstance(result, (tuple, list)) else [result]
    return np.concatenate([np.ravel(np.asarray(part, float)) for part in parts])


def as_vector(program):
    return lambda x: flat(program(x.copy()))


def replayed(function, *args):
    """The function's tape, which is what `jit` compiles, run op by op."""
    tape = fd.make_tape(fd.adapt(function))(*args)
    return lambda *values: tape(*map(np.asarray, values))[0]


def slopes(function, x, step=1e-6):
    return np.array([function(x + step * e) - function(x - step * e) for e in np.eye(len(x))]) / (2 * step)


def loss_of(program):
    def loss(x):
        y = flat(program(x.copy()))
        return np.sum(np.sin(y + np.arange(len(y))))

    return loss


def check_compiled(program, points=POINTS):
    function, loss = as_vector(program), loss_of(program)
    compiled = fd.jit(lambda x: (fd.adapt(function)(x), fd.grad(fd.adapt(loss))(x)))
    for x in points:
        value, gradient = compiled(x)
        np.testing.assert_allclose(value, function(x), rtol=1e-10, atol=1e-11)
        np.testing.assert_allclose(gradient, slopes(loss, x), rtol=1e-4, atol=1e-5)
