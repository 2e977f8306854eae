"""Matrices to test with, and derivatives taken in every mode."""

import itertools

import numpy as np

import fandhe as fd


def draw(*shape, dtype=np.float64, seed=0):
    real, imaginary = np.random.default_rng([seed, *shape]).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def dagger(a):
    return a.conj().mT


def positive_definite(*shape, dtype=np.float64):
    a = draw(*shape, dtype=dtype)
    return a @ dagger(a) + np.eye(shape[-1], dtype=dtype)


def with_singular_values(values, rows, columns, dtype=np.float64):
    u, v = (np.linalg.qr(draw(n, len(values), dtype=dtype, seed=i)).Q for i, n in enumerate((rows, columns)))
    return (u * values) @ dagger(v)


def with_eigenvalues(values, dtype=np.float64):
    q = np.linalg.qr(draw(len(values), len(values), dtype=dtype)).Q
    return (q * values) @ dagger(q)


def forward(f):
    return lambda t: fd.jvp(f, (t,), (1.0,))[1]


def every_mode(f, order):
    """A function of a number to the derivatives of `f` there, by each nesting of forward and reverse mode."""
    nested = {}
    for modes in itertools.product((forward, fd.grad), repeat=order):
        g = f
        for mode in reversed(modes):
            g = mode(g)
        nested[" of ".join(mode.__name__ for mode in modes)] = g
    return lambda t: {name: g(t) for name, g in nested.items()}


def assert_close(got, want, tolerance=1e-9):
    """Relative to the largest element of each array."""
    for a, b in zip(fd.tree.leaves(got), fd.tree.leaves(want), strict=True):
        a, b = np.asarray(a), np.asarray(b)
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * np.abs(b).max(initial=0), equal_nan=False)
