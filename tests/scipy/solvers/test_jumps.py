"""Functions that jump at a place that moves, against closed forms."""

import numpy as np
import pytest
from fandhe.errors import UnsupportedError
from numpy.testing import assert_allclose
from scipy.integrate import odeint, quad, solve_ivp

import fandhe as fd
from tests.scipy.differences import jacobian

P = np.array([0.8, 0.5])
TIGHT = {"rtol": 1e-8, "atol": 1e-10}


def infusion(p):
    def rate(t, y):
        if t < 0.2:
            return -y
        elif t < p[1]:
            return p[0] - y
        return -y

    return solve_ivp(rate, (0, 2), [0.0], t_eval=[2], **TIGHT).y[0, 0]


def overflow(p):
    return solve_ivp(lambda t, y: np.where(y < p[1], p[0], y), (0, 2), [0.0], "Radau", [2], **TIGHT).y[0, 0]


# A function of `p`, and its closed form.
CASES = {
    "in time": (infusion, lambda p: p[0] * (np.exp(p[1] - 2) - np.exp(-1.8))),
    "in the state": (overflow, lambda p: p[1] * np.exp(2 - p[1] / p[0])),
    "periodic": (
        lambda p: odeint(lambda y, t: t * (t % p[0] < p[1]), 0, [0, 1.5], hmax=0.1)[1, 0],
        lambda p: p[1] ** 2 + p[0] * p[1],
    ),
    "at a panel's edge": (
        lambda p: quad(lambda x: np.exp(x) if x < p[1] else 0, 0, 1)[0],
        lambda p: np.expm1(p[1]),
    ),
    "to infinity": (
        lambda p: quad(lambda x: np.sign(x * p[1] - p[0]) * np.exp(-x), 0, np.inf)[0],
        lambda p: 2 * np.exp(-p[0] / p[1]) - 1,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_derivative_includes_the_motion_of_the_jump(name):
    f, wanted = fd.adapt(CASES[name][0]), jacobian(CASES[name][1], P, 1e-4)
    assert_allclose(fd.grad(f)(P), wanted, rtol=1e-5, atol=1e-9)
    if name in ("in time", "at a panel's edge"):
        assert_allclose(fd.jit(fd.grad(f))(P), wanted, rtol=1e-5, atol=1e-9)
        assert_allclose(fd.vmap(fd.jacfwd(f))(P[None])[0], wanted, rtol=1e-5, atol=1e-9)


def test_a_second_derivative_is_refused_at_a_jump_but_not_at_a_kink():
    with pytest.raises(UnsupportedError, match="only a first derivative"):
        fd.hessian(fd.adapt(CASES["to infinity"][0]))(P)
    cubic = fd.adapt(lambda p: quad(lambda x: np.where(x > p, (x - p) ** 2, 0), 0, 1)[0])
    assert_allclose(fd.hessian(cubic)(0.3), 1.4, rtol=1e-2)
