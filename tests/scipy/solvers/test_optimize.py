"""Plain SciPy under `fd.adapt`, against closed forms and against differences of SciPy's own results."""

import math
import warnings

import numpy as np
import pytest
from fandhe.errors import ConvergenceError, UnsupportedError
from numpy.testing import assert_allclose
from scipy import optimize

import fandhe as fd
from tests.scipy.differences import jacobian

TIMES = np.linspace(0, 4, 12)
NOISE = 0.05 * np.sin(7 * TIMES)


def cube(x, a):
    return x**3 - a


CUBE_ROOTS = {
    "brentq": lambda a: optimize.brentq(cube, 0, 5, args=(a,)),
    "brenth": lambda a: optimize.brenth(cube, 0, 5, args=a),
    "bisect": lambda a: optimize.bisect(lambda x: math.pow(x, 3) - a, 0, 5),
    "ridder": lambda a: optimize.ridder(cube, 0, 5, (a,)),
    "toms748": lambda a: optimize.toms748(cube, 0, 5, (a,)),
    "secant": lambda a: optimize.newton(cube, 1.0, args=(a,)),
    "halley": lambda a: optimize.newton(cube, a, lambda x, a: 3 * x**2, (a,), fprime2=lambda x, a: 6 * x),
    "newton on arrays": lambda a: optimize.newton(cube, np.ones(2), args=(a * np.array([8, 1]),))[1],
    "root_scalar": lambda a: optimize.root_scalar(cube, (a,), x0=1.0).root,
    "paired": lambda a: optimize.root_scalar(lambda x: (x**3 - a, 3 * x * x), x0=1.0, fprime=True).root,
    "fsolve": lambda a: optimize.fsolve(lambda v: [v[0] * v[1] - a, v[0] ** 2 - v[1]], [1, 1], xtol=1e-12)[0],
    "root": lambda a: optimize.root(cube, 1.0, (a,), method="lm").x[0],
    "fixed_point": lambda a: optimize.fixed_point(lambda x: np.sqrt(a / x), 1.0),
    "least_squares": lambda a: optimize.least_squares(cube, 1.0, args=(a,), gtol=1e-14).x[0],
}


@pytest.mark.parametrize("name", CUBE_ROOTS)
def test_a_root_has_the_first_and_second_derivatives_of_its_closed_form(name):
    f = fd.adapt(CUBE_ROOTS[name])
    assert_allclose(fd.value_and_grad(f)(2.0), [2 ** (1 / 3), 2 ** (-2 / 3) / 3], rtol=1e-7)
    assert_allclose(fd.hessian(f)(2.0), -2 / 9 * 2 ** (-5 / 3), rtol=1e-7)
    a = np.array([0.5, 2.0, 9.0])
    assert_allclose(fd.vmap(fd.value_and_grad(f))(a), [a ** (1 / 3), a ** (-2 / 3) / 3], rtol=1e-7)


def test_all_the_roots_compile():
    f = fd.adapt(lambda a: np.array([each(a) for each in CUBE_ROOTS.values()]))
    found = fd.jit(fd.grad(lambda a: fd.numpy.sum(f(a))))(2.0)
    assert_allclose(found, len(CUBE_ROOTS) * 2 ** (-2 / 3) / 3, rtol=1e-7)


def test_the_default_methods_compile_without_python():
    names = ["brentq", "bisect", "secant", "fsolve", "fixed_point", "least_squares"]
    tape = fd.make_tape(fd.adapt(lambda a: [CUBE_ROOTS[name](a) for name in names]))(2.0)
    assert "callback" not in str(tape)
    assert "callback" in str(fd.make_tape(fd.adapt(CUBE_ROOTS["ridder"]))(2.0))


def test_compiled_methods_pick_the_root_that_scipy_picks():
    def roots(a):
        pair = optimize.fsolve(lambda x: [x[0] * np.cos(x[1]) - a, x[1] * x[0] - x[1] - 5], [1, 1])
        return np.array([*pair, optimize.brentq(lambda x: np.sin(a * x) + x / 8, -9, 13)])

    a = np.array([4.0, 3.0])
    assert_allclose(fd.vmap(fd.adapt(roots))(a), list(map(roots, a)), rtol=1e-7)


def decay(t, size, rate):
    return size * np.exp(-rate * t)


def data(p):
    return p[0] * np.exp(-0.7 * TIMES) + p[1] * NOISE


def bowl(x, p):
    return (x[0] - p[0]) ** 2 + 3 * (x[1] - p[1]) ** 2 + np.exp(x[0] * x[1] / 5)


def bowl_slope(x, p):
    return 2 * np.array([1, 3]) * (x - p) + np.exp(x[0] * x[1] / 5) * x[::-1] / 5


def fit(p, **options):
    best, covariance = optimize.curve_fit(
        decay, TIMES, data(p), ftol=1e-15, xtol=1e-15, gtol=1e-15, **options
    )
    return np.array([*best, 1e3 * covariance[0, 1]])


def minimum(p, **options):
    found = optimize.minimize(bowl, [0.1, 0.1], (p,), jac=bowl_slope, tol=1e-13, **options)
    return np.array([*found.x, found.fun])


def robust(p, loss):
    tight = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15}
    found = optimize.least_squares(
        lambda x: decay(TIMES, *x) - data(p), [1, 1], loss=loss, f_scale=p[1] / 30, **tight
    )
    return np.array([*found.x, found.cost, found.jac[3, 1]])


OPTIMA = {
    "curve_fit": fit,
    "weighted": lambda p: fit(p, sigma=1 + p[1] * TIMES, absolute_sigma=True),
    "correlated": lambda p: fit(p, p0=[1, 1], sigma=np.eye(12) + p[1] / 5),
    "bounded fit": lambda p: fit(p, bounds=([0, p[1]], 5)),
    "soft_l1": lambda p: robust(p, "soft_l1"),
    "minimize": minimum,
    "bounds": lambda p: minimum(p, bounds=[(None, p[1]), (-5, 5)]),
    "equality": lambda p: minimum(p, constraints={"type": "eq", "fun": lambda x: x @ x - p[1]}),
    "inequalities": lambda p: minimum(
        p,
        bounds=optimize.Bounds(-3, 3),
        constraints=optimize.LinearConstraint([[1, p[1]], [1, -1]], ub=[1, 9]),
    ),
    "scalar": lambda p: np.array([optimize.minimize_scalar(lambda x: bowl([x, 1], p), tol=1e-12).fun]),
}


@pytest.mark.parametrize("name", OPTIMA)
def test_an_optimum_has_the_derivatives_of_scipys(name):
    f, p = OPTIMA[name], np.array([2.0, 0.9])
    wanted = jacobian(f, p, 1e-3)
    assert_allclose(fd.jvp(fd.adapt(f), (p,), (p,))[0], f(p), rtol=1e-6)
    assert_allclose(fd.jacrev(fd.adapt(f))(p), wanted, rtol=1e-3, atol=1e-4)
    assert_allclose(fd.vmap(fd.jacfwd(fd.adapt(f)))(p[None])[0], wanted, rtol=1e-3, atol=1e-4)


def test_a_small_parameter_is_not_taken_to_be_at_its_bound():
    def best(a):
        return optimize.least_squares(lambda x: 1e7 * x - a, [1e-6], bounds=(0, 1), x_scale=1e-7).x[0]

    assert_allclose(fd.grad(fd.adapt(best))(2.0), 1e-7)


def test_a_corner_where_too_many_constraints_meet_stays_put():
    def weights(gains):
        budget = {"type": "eq", "fun": lambda w: w.sum() - 1}
        return optimize.minimize(
            lambda w: w @ w - gains @ w, np.ones(3) / 3, bounds=[(0, 1)] * 3, constraints=budget
        ).x

    assert_allclose(fd.jacfwd(fd.adapt(weights))(np.array([9.0, 1.0, 0.5])), 0, atol=1e-9)


def test_solvers_nest_and_the_function_may_branch():
    def inner(a):
        return optimize.brentq(lambda x: (x**3 if x > 0 else x) - a, -5, 5)

    f = fd.adapt(lambda a: optimize.fsolve(lambda y: inner(y[0]) - a, [1.0])[0])
    assert_allclose(fd.grad(f)(1.5), 3 * 1.5**2)


def test_a_value_that_the_function_caches_keeps_its_derivative():
    def root(a):
        cache = {}
        return optimize.brentq(lambda x: x - cache.setdefault("square", a * a), 0, 9)

    assert_allclose(fd.grad(fd.adapt(root))(2.0), 4)


FAILURES = {
    "too few steps": lambda a: optimize.newton(cube, 50.0, args=(a,), maxiter=2, disp=False),
    "a jump": lambda a: optimize.brentq(lambda x: x + np.sign(x - a) * 9, 0, 5),
    "no root": lambda a: optimize.root(lambda x: x**2 + a, [1.0]).x[0],
    "early stop": lambda a: optimize.minimize(
        lambda x: a * optimize.rosen(x), [-1, 3], options={"maxiter": 2}
    ).x[0],
    "few calls": lambda a: optimize.least_squares(cube, 50.0, args=(a,), max_nfev=2).x[0],
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_failed_solver_gives_its_value_but_no_derivative(name):
    f = fd.adapt(FAILURES[name])
    assert np.isfinite(fd.vmap(f)(np.array([2.0]))).all()
    for derivative in (fd.grad(f), fd.jacfwd(f), lambda a: fd.vmap(fd.grad(f))(np.array([a]))):
        with pytest.raises(ConvergenceError, match="did not converge"):
            derivative(2.0)


def test_errors_are_scipys_when_compiled_too():
    f = fd.jit(fd.adapt(CUBE_ROOTS["brentq"]))
    with pytest.raises(ValueError, match="different signs"):
        f(-1.0)
    with warnings.catch_warnings(record=True) as caught, pytest.raises(ConvergenceError):
        warnings.simplefilter("always")
        fd.grad(fd.adapt(lambda a: optimize.fsolve(lambda x: x**2 + a, [1.0])[0]))(1.0)
    assert "progress" in str(caught[0].message)


def test_what_cannot_be_differentiated_raises():
    with pytest.raises(UnsupportedError, match="golden has no derivative"):
        fd.grad(fd.adapt(lambda a: optimize.golden(lambda x: (x - a) ** 2)))(1.0)
    with pytest.raises(UnsupportedError, match="own element alone"):
        fd.grad(fd.adapt(lambda a: optimize.newton(lambda x: x + x[::-1] / 9 - a, np.ones(2))[0]))(1.0)
    with pytest.raises(AttributeError, match="no derivative"):
        fd.grad(fd.adapt(lambda a: optimize.root(cube, 1.0, (a,)).qtf[0]))(1.0)
    with pytest.raises(UnsupportedError, match="callback"):
        fd.jit(fd.adapt(lambda p: minimum(p, callback=print)))(np.ones(2))


def test_a_result_can_leave_jit():
    found = fd.jit(lambda a: fd.scipy.optimize.root(cube, 1.0, (a,)))(8.0)
    assert found.success and found["status"] == 1
    assert_allclose(found.x, [2])


@pytest.mark.parametrize("rows", [12, 3])
def test_nnls(rows):
    def fit(p):
        basis = np.exp(-p[0] * np.outer(TIMES[:rows], np.arange(5)))
        x, norm = optimize.nnls(basis, np.cos(p[1] * TIMES[:rows]) + 1 / (0.2 + TIMES[:rows]))
        return np.append(x, norm)

    p = np.array([0.5, 0.4])
    assert 0 < np.count_nonzero(fit(p)[:-1]) < 5
    assert_allclose(fd.vmap(fd.adapt(fit))(np.stack([p, 2 * p])), [fit(p), fit(2 * p)], atol=1e-10)
    assert_allclose(fd.jacrev(fd.adapt(fit))(p), jacobian(fit, p, 1e-4), atol=1e-7)
