"""Compares an adapted function with the plain call, and its derivatives with finite differences."""

import numpy as np

import fandhe as fd

POINT = np.array([0.7, 1.3, 2.1])


def differences(function, p, step=1e-6):
    columns = [np.array(function(p + step * e)) - np.array(function(p - step * e)) for e in np.eye(len(p))]
    return np.stack(columns, axis=-1) / (2 * step)


def as_one_array(function):
    return fd.adapt(lambda p: np.array(function(p)))


def check(function, p=POINT):
    want, slopes = np.array(function(p.copy())), differences(function, p)
    adapted = as_one_array(function)
    np.testing.assert_allclose(fd.jvp(adapted, (p,), (p,))[0], want, rtol=1e-12, atol=1e-14)
    for jacobian in (fd.jacrev, fd.jacfwd):
        np.testing.assert_allclose(jacobian(adapted)(p), slopes, rtol=1e-6, atol=1e-7)
    np.testing.assert_array_equal(function(p.copy()), want)


def check_batched(function, p=POINT):
    """Under `vmap` no value is known, as under `jit`, and nothing has to be compiled."""
    points = np.stack([p, 1.1 * p[::-1]])
    adapted = as_one_array(function)
    np.testing.assert_allclose(fd.vmap(adapted)(points), [function(x.copy()) for x in points], rtol=1e-12)
    slopes = [differences(function, x) for x in points]
    np.testing.assert_allclose(fd.vmap(fd.jacfwd(adapted))(points), slopes, rtol=1e-6, atol=1e-7)


def programs(namespace, prefix):
    """The functions of a module whose names start with `prefix`."""
    return [function for name, function in namespace.items() if name.startswith(prefix)]
