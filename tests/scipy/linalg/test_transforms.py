"""Second derivatives in both modes, `vmap` and `jit`."""

import functools
import os

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.scipy import linalg
from tests.scipy.linalg.cases import CASES, draw

EVERYTHING = bool(os.environ.get("FANDHE_TEST_EVERY_CASE"))
# Those with rules or native routines of their own. The rest are compositions of fandhe.numpy.
OWN_RULES = (
    *("lu tall", "lu wide", "null_space", "eigh_tridiagonal part", "sqrtm", "logm", "polar", "lyapunov"),
    *("dare", "solve_banded", "cholesky_banded False", "solve_toeplitz"),
)
COMPILED = (
    "lu tall",
    "eigh_tridiagonal part",
    "logm",
    "solve_banded",
    "cholesky_banded False",
    "solve_toeplitz",
)


def smooth_part(name):
    def function(*args):
        return [y for y in fd.tree.leaves(CASES[name][0](linalg, *args)) if y.dtype.kind in "fc"]

    return function


def loss(function, args):
    return sum(xp.sum(xp.sin(xp.real(y * (1 + 0.5j)))) for y in function(*args))


@pytest.mark.parametrize("name", CASES if EVERYTHING else OWN_RULES)
def test_second_derivatives_in_both_modes(name):
    args, directions = (draw(seed, CASES[name][1], True) for seed in (name, "along"))

    def along(t):
        return loss(smooth_part(name), [x + t * v / 8 for x, v in zip(args, directions, strict=True)])

    samples = np.array([float(along(1e-4 * k)) for k in range(-2, 3)])
    slope, curvature = fd.value_and_grad(fd.grad(along))(0.0)
    assert slope == pytest.approx(samples @ [1, -8, 0, 8, -1] / 12e-4, rel=1e-5, abs=1e-7)
    assert curvature == pytest.approx(samples @ [-1, 16, -30, 16, -1] / 12e-8, rel=1e-4, abs=1e-4)
    forward = fd.jvp(lambda t: fd.jvp(along, (t,), (1.0,))[1], (0.0,), (1.0,))[1]
    assert forward == pytest.approx(float(curvature), rel=1e-8)


@pytest.mark.parametrize("name", CASES if EVERYTHING else COMPILED)
def test_compiled_batches_and_their_gradients(name):
    function, args = smooth_part(name), draw(name, CASES[name][1], False)
    batch = [np.stack([x, 1.05 * x]) for x in args]

    total, slopes = fd.jit(fd.value_and_grad(functools.partial(loss, fd.vmap(function))))(batch)
    each = [fd.value_and_grad(functools.partial(loss, function))([x[i] for x in batch]) for i in range(2)]
    assert total == pytest.approx(each[0][0] + each[1][0], rel=1e-9)
    for slope, *wanted in zip(slopes, each[0][1], each[1][1], strict=True):
        np.testing.assert_allclose(slope, wanted, rtol=1e-7, atol=1e-9)
