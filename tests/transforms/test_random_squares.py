"""Random smooth functions of roots that are 0, against the same functions of their radicands.

FANDHE_TEST_PROGRAMS=1000 searches for longer.
"""

import os

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp

PROGRAMS = int(os.environ.get("FANDHE_TEST_PROGRAMS", "12"))
W = np.array([2.0, -1.0, 0.5])


def pairs(d):
    return xp.stack([d, 2 * d * d[::-1] + d / 2], axis=1)


def lengths(d):
    return xp.sum(pairs(d) ** 2, axis=1)


def double_where(s):
    return xp.where(s > 0, xp.sqrt(xp.where(s > 0, s, 1)), 0)


def nudged(s):
    mask = xp.astype(s == 0, s.dtype)
    return xp.sqrt(s + mask) * (1 - mask)


def replaced_rows(v):
    is_zero = xp.all(v == 0, axis=1)
    return xp.where(is_zero, 0, xp.linalg.norm(xp.where(is_zero[:, None], 1, v), axis=1))


# Each root of three residuals, with its square.
ROOTS = [
    (abs, xp.square),
    (lambda d: xp.sign(d) * abs(d), xp.square),
    (lambda d: abs(d + 2j * xp.sin(d)), lambda d: d * d + 4 * xp.sin(d) ** 2),
    (lambda d: xp.hypot(d, xp.expm1(d)), lambda d: d * d + xp.expm1(d) ** 2),
    (lambda d: xp.linalg.norm(pairs(d), axis=1), lengths),
    (lambda d: xp.sqrt(lengths(d)), lengths),
    (lambda d: (2 - 2 * xp.cos(d)) ** 0.5, lambda d: 2 - 2 * xp.cos(d)),
    (lambda d: xp.sqrt(xp.maximum(lengths(d), 0)), lengths),
    (lambda d: xp.where(abs(d) > 0, abs(d), 0), xp.square),
    (lambda d: double_where(lengths(d)), lengths),
    (lambda d: nudged(lengths(d)), lengths),
    (lambda d: replaced_rows(pairs(d)), lengths),
    (lambda d: xp.concat([abs(d), abs(d[:0])]), xp.square),
]


def series(function, *coefficients):
    """An even function of a root, and the same of its square, with its first coefficients at 0."""

    def of_square(s):
        start = sum(c * s**k for k, c in enumerate(coefficients))
        return xp.where(s == 0, start, function(xp.sqrt(xp.where(s == 0, 1, s))))

    return function, of_square


# From three roots to three values. These hold at the edge of the domain of sqrt too.
POLYNOMIALS = [
    (lambda r: (1 + r) * (1 - r), lambda s: 1 - s),
    (lambda r: (r - np.zeros(3)) ** 2, lambda s: s),
    (lambda r: W * (r @ np.diag(W) @ r), lambda s: W * (s @ W)),
    (lambda r: xp.diagonal(xp.outer(r, W * r)), lambda s: W * s),
    (lambda r: (np.diag(W)[::-1] @ r) ** 2, lambda s: (W * W * s)[::-1]),
    (lambda r: xp.prod(xp.stack([r, 3 * r]), axis=0), lambda s: 3 * s),
    (lambda r: abs(2 + 1j * r) ** 2, lambda s: 4 + s),
    (lambda r: W * ((W + r) @ (W - r)), lambda s: W * (W @ W - xp.sum(s))),
    (lambda r: r * r * r * r, xp.square),
]
EVEN = [
    *POLYNOMIALS,
    (lambda r: (1 + r) ** 2 - 2 * r, lambda s: 1 + s),
    series(xp.cos, 1, -1 / 2),
    series(lambda r: xp.tanh(r) ** 2, 0, 1),
    series(lambda r: (1 + r) * xp.exp(-r), 1, -1 / 2),
    series(lambda r: xp.where(r != 0, xp.sin(r), 0) ** 2, 0, 1),
    series(lambda r: xp.minimum(r, 9) * (r - xp.minimum(r, 9) / 2), 0, 1 / 2),
    series(lambda r: r / 2 + xp.log1p(xp.exp(-r)), np.log(2), 1 / 8),
]


def noting(f):
    def noted(x):
        fd.debug.callback(lambda _: None, x)
        return f(x)

    return noted


# Each runs a function of three values in another way.
WRAPPERS = [
    *[lambda f: f] * 4,
    fd.checkpoint,
    noting,
    lambda f: lambda x: fd.vmap(f)(xp.stack([x, x + 1]))[0],
    lambda f: lambda x: fd.cond(x[0] < 99, f, xp.sin, x),
    lambda f: lambda x: fd.scan(lambda c, _: (c + f(x) / 2, None), 0 * x, None, length=2)[0],
    lambda f: lambda x: fd.while_loop(lambda c: c[0] < 1, lambda c: (c[0] + 1, f(c[1])), (0, x))[1],
]
JOINS = [
    lambda y, term, x: y + xp.sum(term),
    lambda y, term, x: xp.sin(y) + term @ xp.cos(x),
    lambda y, term, x: (y + 2) * xp.exp(term[0] / 4 - term[2] / 8),
]
MODES = [
    fd.hessian,
    lambda f: fd.jacrev(fd.grad(f)),
    lambda f: fd.jacfwd(fd.jacfwd(f)),
    lambda f: fd.jacrev(fd.jacfwd(f)),
    lambda f: lambda x: fd.vmap(fd.hessian(f))(xp.stack([x + 1, x]))[1],
]


def pick(rng, options):
    return options[rng.integers(len(options))]


def program(rng, term):
    """A function with roots, and the same without, from a few such pairs."""
    parts = [(*term(), pick(rng, JOINS)) for _ in range(rng.integers(1, 3))]

    def whole(side, x):
        y = 0.0
        for *sides, join in parts:
            y = join(y, sides[side](x), x)
        return y

    return lambda x: whole(0, x), lambda x: whole(1, x)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_second_derivatives(seed):
    rng = np.random.default_rng(seed)
    at = rng.integers(-8, 8, 3) / 8

    def term():
        (root, square), (even, smooth) = pick(rng, ROOTS), pick(rng, EVEN)
        first, second, both = rng.permutation([pick(rng, WRAPPERS), pick(rng, WRAPPERS[:-2]), WRAPPERS[0]])
        matrix, offset = rng.normal(size=(3, 3)), pick(rng, [np.zeros(3), np.array([0, 0.5, 0])])

        def residuals(x):
            return matrix @ (x - at) + offset

        with_roots = both(lambda d: second(even)(first(root)(d)))
        return lambda x: with_roots(residuals(x)), lambda x: smooth(square(residuals(x)))

    f, g = program(rng, term)
    want = np.zeros((4, 4))
    want[:3, :3] = fd.hessian(g)(at)
    # A true kink in another variable keeps its usual slopes.
    kink = pick(rng, [lambda y: 0 * y, abs, lambda y: xp.exp(-abs(y)), fd.nn.relu])
    curvature = pick(rng, MODES)(lambda x: f(x[:3]) + kink(x[3]))
    got = (fd.jit(curvature) if seed % 16 == 15 else curvature)(np.append(at, 0))
    np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_square_roots_at_the_edge(seed):
    rng = np.random.default_rng(seed)

    def term():
        (even, smooth), wrap = pick(rng, POLYNOMIALS), pick(rng, WRAPPERS)
        root, radicand = pick(rng, [xp.sqrt, lambda s: s**0.5]), pick(rng, [xp.positive, xp.sin, xp.cumsum])
        return wrap(lambda x: even(root(radicand(x)))), lambda x: smooth(radicand(x))

    (f, g), at = program(rng, term), np.array([0, rng.integers(2), 0.0])
    mode = pick(rng, [fd.grad, fd.jacfwd, *MODES])
    got = (fd.jit(mode(f)) if seed % 16 == 15 else mode(f))(at)
    np.testing.assert_allclose(got, mode(g)(at), rtol=1e-9, atol=1e-11)
