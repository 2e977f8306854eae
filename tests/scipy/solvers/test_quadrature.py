"""Plain SciPy under `fd.adapt`, against closed forms and SciPy's values."""

import math

import numpy as np
import pytest
from fandhe.errors import ConvergenceError, UnsupportedError
from numpy.testing import assert_allclose
from scipy import integrate, special
from scipy.integrate import quad

import fandhe as fd
from fandhe.scipy import integrate as ours

# An integral as a function of `p`, and its closed form.
INTEGRALS = {
    "limits": (lambda p: quad(math.exp, p**2, -p)[0], lambda p: np.exp(-p) - np.exp(p**2)),
    "empty": (lambda p: quad(math.exp, 0.7, p)[0], lambda p: np.exp(p) - np.exp(0.7)),
    "tail": (lambda p: quad(lambda x: x**-1.5, p, np.inf)[0], lambda p: 2 / np.sqrt(p)),
    "line": (
        lambda p: quad(lambda x: np.exp(-p * (x - 3) ** 2), -np.inf, np.inf)[0],
        lambda p: (np.pi / p) ** 0.5,
    ),
    "power": (lambda p: quad(lambda x, s: x ** (s - 1) * np.exp(-x), 0, np.inf, p)[0], special.gamma),
    "moving pole": (lambda p: quad(lambda x: x / np.sqrt(p - x), 0, p)[0], lambda p: 4 / 3 * p**1.5),
    "fixed jump": (lambda p: quad(lambda x: np.where(x < 0.3, 5, x), 0, p)[0], lambda p: 1.455 + p**2 / 2),
    "moving jump": (lambda p: quad(lambda x: x * (x < p), 0, 1, points=[p])[0], lambda p: p**2 / 2),
    "at rest": (
        lambda p: quad(lambda x: (p - 0.7) * np.cos(x), 0, 300)[0],
        lambda p: (p - 0.7) * np.sin(300),
    ),
    "weight": (lambda p: quad(lambda x: 1, 0, 9, weight="cos", wvar=p)[0], lambda p: np.sin(9 * p) / p),
    "complex": (
        lambda p: quad(lambda x: np.exp(1j * p * x), 0, 1, complex_func=True)[0].imag,
        lambda p: (1 - np.cos(p)) / p,
    ),
    "vector": (
        lambda p: integrate.quad_vec(lambda x: (p * x) ** np.arange(3), 0, 1)[0][2],
        lambda p: p**2 / 3,
    ),
    "fixed": (lambda p: integrate.fixed_quad(lambda x: x**5, 0, p)[0], lambda p: p**6 / 6),
}


def slopes(f, p, h=1e-3):
    values = np.array([f(p + k * h) for k in range(-2, 3)])
    return values @ [1, -8, 0, 8, -1] / (12 * h), values @ [-1, 16, -30, 16, -1] / (12 * h * h)


@pytest.mark.parametrize("name", INTEGRALS)
def test_an_integral_has_the_derivatives_of_its_closed_form(name):
    f, exact = fd.adapt(INTEGRALS[name][0]), INTEGRALS[name][1]
    first, second = slopes(exact, 0.7)
    assert_allclose(fd.value_and_grad(f)(0.7), [exact(0.7), first], rtol=1e-6)
    assert_allclose(fd.hessian(f)(0.7), second, rtol=1e-4, atol=1e-7)


def test_integrals_compile_in_a_batch():
    names, p = ["limits", "line", "at rest"], np.array([0.7, 0.4])
    f = fd.adapt(lambda p: sum(INTEGRALS[name][0](p) for name in names))
    assert_allclose(
        fd.jit(fd.vmap(fd.grad(f)))(p),
        [sum(slopes(INTEGRALS[k][1], x)[0] for k in names) for x in p],
        rtol=1e-6,
    )


def test_a_double_integral_has_limits_that_move():
    def volume(r):
        return integrate.dblquad(lambda y, x, s: s * y, 0, r, 0, lambda x: np.sqrt(r * r - x * x), (r,))[0]

    assert_allclose(fd.value_and_grad(fd.adapt(volume))(2.0), [16 / 3, 32 / 3])


def test_a_divergent_integral_warns_and_has_no_derivative():
    f = fd.adapt(lambda p: quad(lambda x: p / x, 0, 1, limit=3)[0])
    with pytest.raises(ConvergenceError, match="no derivative"):
        fd.grad(f)(1.0)
    with pytest.raises(ConvergenceError, match="Raise limit"):
        fd.vmap(f)(np.ones(1))
    with pytest.warns(integrate.IntegrationWarning):
        ours.quad(lambda x: 1 / x, 0, 1, limit=3)
    with pytest.raises(UnsupportedError, match="cauchy"):
        ours.quad(math.exp, 0, 1, weight="cauchy", wvar=0.5)


@pytest.mark.parametrize("name", ["trapezoid", "simpson", "cumulative_trapezoid", "cumulative_simpson"])
def test_the_fixed_rules_are_scipys(name):
    rng = np.random.default_rng(0)
    for count in range(1, 7):
        y, x = rng.normal(size=(count, 3)), np.cumsum(rng.uniform(0.1, 1, (count, 3)), axis=0)
        starts = [{}, {"initial": 0}] if "cumulative" in name and count > 1 else [{}]
        for options in ({"dx": 0.3}, {"x": x}, {"x": x[:, 0]}):
            for start in starts:
                found, wanted = (
                    getattr(each, name)(y, axis=0, **options, **start) for each in (ours, integrate)
                )
                assert found.shape == wanted.shape
                assert_allclose(found, wanted, rtol=1e-11)


def test_romb_is_scipys():
    y = np.random.default_rng(0).normal(size=(9, 2))
    assert_allclose(ours.romb(y, 0.3, axis=0), integrate.romb(y, 0.3, axis=0))
