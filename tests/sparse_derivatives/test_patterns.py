"""Patterns against the entries of dense derivatives that are other than zero at any of some random points."""

import os

import numpy as np
import pytest
import scipy.sparse
from fandhe.errors import TooDenseError
from scipy import optimize, special

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn

N = 12
BAND = np.eye(N) + np.eye(N, k=2)
PLACES = np.array([3, 3, 7, 0, 11])


def seen(derivative, size=N):
    points = np.random.default_rng(0).normal(size=(24, size))
    found = fd.vmap(derivative)(points)
    return np.any(np.abs(found) > 1e-13, axis=0).reshape(-1, size)


@fd.custom_vjp
def doubled_backwards(x):
    return x


doubled_backwards.defvjp(lambda x: (x, None), lambda _, g: (2 * g[::-1],))


def scattered(x):
    y = xp.zeros(N)
    xp.add.at(y, PLACES, x[:5] * x[5:10])
    y[PLACES[2:]] = x[:3]
    return y


def stencil_loop(x):
    y, k = np.zeros(2 * N), 0
    for i in range(1, N - 1):
        for j in range(i % 3):
            y[k] = x[i - j] * x[i + 1]
            k += 1
    return y


def assembly(x):
    y = np.zeros(80)
    for i in range(N - 1):
        if x[i] > 0:
            np.add.at(y, np.array([i, i + 1, i]), x[i] ** 2)
        else:
            y[i + 40] = np.sin(x[i + 1])
    return y


def newton_for_each(x):
    y = np.zeros(N)
    for i in range(N):
        root = 1.0
        while abs(root * root - 1 - x[i] ** 2) > 1e-9:
            root = (root + (1 + x[i] ** 2) / root) / 2
        y[i] = root
    return y


def counted_while(x):
    return fd.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] * xp.roll(s[1], 1)), (0, x))[1]


def chain_energy(x):
    total = 0.0
    for i in range(N - 2):
        total += np.cos(x[i] - x[i + 2])
    return total


# The pattern of each Jacobian is exactly right.
EXACT = {
    "elementwise": lambda x: xp.sin(x) * x[::-1] / (2 + x[0] ** 2),
    "traced where": lambda x: xp.where(x[:6] > 0, x[6:], xp.exp(x[3:9])),
    "constant where": lambda x: xp.where(np.arange(N) % 2 == 0, x, x[0]) * (np.arange(N) > 2),
    "no slope": lambda x: x * xp.floor(xp.sum(x)) + fd.stop_gradient(x[0]),
    "max": lambda x: xp.max(x.reshape(4, 3), axis=1) + xp.prod(x.reshape(3, 4), axis=0),
    "sort": lambda x: xp.sort(x.reshape(4, 3), axis=1),
    "running": lambda x: xp.cumsum(x.reshape(2, 6), axis=1) + xp.cumprod(x.reshape(2, 6), axis=0),
    "scatter": scattered,
    "constant matrix": lambda x: BAND @ x + x @ BAND,
    "sparse matrix": fd.adapt(lambda x: scipy.sparse.csr_array(BAND) @ x**2),
    "small matrices": lambda x: x.reshape(3, 2, 2) @ x.reshape(3, 2, 2),
    "solves": lambda x: xp.linalg.inv(x.reshape(3, 2, 2)),
    "norms": lambda x: xp.linalg.vector_norm(x.reshape(4, 3), axis=1),
    "softmax": lambda x: nn.softmax(x.reshape(4, 3), axis=-1),
    "convolve": lambda x: xp.convolve(x, np.array([1.0, 0, 2]), "same"),
    "conv2d": lambda x: nn.conv2d(x.reshape(1, 1, 3, 4), np.eye(2).reshape(1, 1, 2, 2), padding=1),
    "pool": lambda x: nn.max_pool1d(x.reshape(1, 1, N), 2),
    "special": lambda x: special.j0(x) + special.erf(x[::-1]),
    "custom rule": lambda x: doubled_backwards(x) ** 2,
    "cond": lambda x: fd.cond(x[0] > 0, lambda: x**2, lambda: xp.roll(x, 1)),
    "scan": lambda x: fd.scan(lambda old, new: (new, old * new), 1.0, x)[1],
    "calls": lambda x: fd.jit(fd.checkpoint(xp.diff))(x**2),
    "counted while": counted_while,
    "roots": fd.vmap(fd.adapt(lambda a: optimize.brentq(lambda y: y**3 + y - a, -9, 9))),
    "nested loops": fd.adapt(stencil_loop),
    "branches in a loop": fd.adapt(assembly),
    "while in a loop": fd.adapt(newton_for_each),
    "gradient of a loop": fd.grad(fd.adapt(chain_energy)),
}


@pytest.mark.parametrize("name", EXACT)
def test_the_pattern_of_a_jacobian_is_exact(name):
    np.testing.assert_array_equal(
        fd.sparsity(EXACT[name])(np.zeros(N)).toarray(), seen(fd.jacrev(EXACT[name]))
    )


HESSIANS = {
    "products": lambda x: xp.sum(x[1:] * x[:-1]) + xp.max(x) + xp.sum(xp.abs(BAND @ x)),
    "quotient": lambda x: x[0] / x[1] + xp.sum(xp.exp(x[4:8] - x[6:10])),
    "quadratic form": lambda x: x @ BAND @ x,
    "loop": fd.adapt(chain_energy),
    "while": lambda x: xp.sum(EXACT["while in a loop"](x)),
}


@pytest.mark.parametrize("name", HESSIANS)
def test_the_pattern_of_a_hessian_is_exact(name):
    found = fd.sparsity(HESSIANS[name], hessian=True)(np.zeros(N))
    np.testing.assert_array_equal(found.toarray(), seen(fd.hessian(HESSIANS[name])))


def random_program(rng):
    """Each step makes a vector from two earlier ones."""
    order, mask, shift = rng.integers(0, N, N), rng.random(N) < 0.5, int(rng.integers(1, N))
    matrix = rng.normal(size=(N, N)) * (rng.random((N, N)) < 0.1)

    def written(a, b, index, add):
        a = xp.asarray(a, copy=True)
        xp.add.at(a, index, b[:3]) if add else a.__setitem__(index, b[:3])
        return a

    def looped(a, b):
        def step(i, a):
            a[i] = fd.cond(b[i] > 0, lambda: a[i - 1] * b[i], lambda: xp.sin(a[i]))
            return a

        return fd.fori_loop(shift, N, step, a)

    steps = [
        lambda a, b: xp.tanh(a) * b,
        lambda a, b: a[order] + b * mask,
        lambda a, b: xp.where(a > 0, xp.roll(b, shift), a),
        lambda a, b: xp.where(mask, a, b / (1 + a * a)),
        lambda a, b: matrix @ a + xp.maximum(a, b),
        lambda a, b: written(a, b, order[:3], shift % 2),
        lambda a, b: written(a, b, xp.argsort(b)[:3], shift % 2),
        lambda a, b: a * b[xp.argmax(a[:3])],
        lambda a, b: xp.reshape(xp.reshape(a, (4, 3)) * xp.sum(xp.reshape(b, (4, 3)), axis=0), (N,)),
        lambda a, b: fd.while_loop(lambda y: xp.max(xp.abs(y)) > 0.5, lambda y: y[order] * xp.sin(b) / 2, a),
        looped,
    ]
    plan = [(steps[rng.integers(len(steps))], *rng.integers(0, k + 1, 2)) for k in range(4)]

    def program(x):
        values = [x]
        for step, i, j in plan:
            values.append(step(values[i], values[j]))
        return values[-1] + values[-2] ** 2

    return program


@pytest.mark.parametrize("seed", range(int(os.environ.get("FANDHE_TEST_PROGRAMS", 12))))
def test_random_programs_have_their_dense_derivatives_away_from_the_first_point(seed):
    rng = np.random.default_rng(seed)
    f = random_program(rng)
    pairs = [(fd.sparse_jacobian(f), fd.jacfwd(f))]
    if seed % 2:
        pairs = [tuple(each(lambda x: xp.sum(f(x))) for each in (fd.sparse_hessian, fd.hessian))]
    for ours, dense in pairs:
        ours(np.zeros(N))
        for x in rng.normal(size=(3, N)):
            np.testing.assert_allclose(ours(x).toarray(), dense(x), rtol=1e-9, atol=1e-12)


def test_large_sets_and_long_loops():
    def running(x):
        y, total = np.zeros(x.size + 1), 0.0
        for i in range(1, x.size):
            y[i] = x[i] * x[i - 1]
            total += y[i]
        y[-1] = total
        return y

    found = fd.sparsity(fd.adapt(running))(np.zeros(20_000))
    assert found.nnz == 2 * 19_999 + 20_000 and found[[-1]].nnz == 20_000


def test_a_dense_result_is_refused():
    for make in (fd.sparse_jacobian, lambda f: fd.sparse_hessian(lambda x: xp.sum(f(x)))):
        with pytest.raises(TooDenseError, match="100,000 by 100,000"):
            make(lambda x: x / xp.sum(x))(np.ones(100_000))
