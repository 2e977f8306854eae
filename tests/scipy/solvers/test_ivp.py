"""Plain SciPy under `fd.adapt`, against SciPy's own steps, closed forms and matrix exponentials."""

import numpy as np
import pytest
from fandhe.errors import ConvergenceError, StepLimitError, UnsupportedError
from numpy.testing import assert_allclose
from scipy import integrate, linalg

import fandhe as fd
from fandhe.scipy import integrate as ours
from tests.scipy.differences import jacobian

TIGHT = {"rtol": 1e-8, "atol": 1e-10}
TIMES = np.linspace(0, 2, 5)


def predators(t, y, p):
    return [p[0] * y[0] - y[0] * y[1] + np.sin(t) / 5, y[0] * y[1] - p[1] * y[1]]


@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853"])
@pytest.mark.parametrize("span", [(0, 5), (3, 1)])
def test_explicit_methods_take_scipys_steps(method, span):
    given = predators, span, [1.0, 2.0], method, None, True
    found, wanted = (each.solve_ivp(*given, args=([1.5, 3],)) for each in (ours, integrate))
    assert found.message == wanted.message and found.t_events is None
    for name in ("t", "y", "status"):
        assert_allclose(found[name], wanted[name], rtol=1e-8)
    for t in (1.7, np.linspace(1, 3, 7)):
        assert_allclose(found.sol(t), wanted.sol(t), rtol=1e-8)


def decay(p, method):
    """From `p[1]` at the time `p[2]`, at the rate `p[0]`, until `p[3]`."""
    return integrate.solve_ivp(lambda t, y: -p[0] * t * y, p[2:], [p[1]], method, rtol=1e-7, atol=1e-9).y[
        0, -1
    ]


def exact_decay(p):
    return p[1] * np.exp(-p[0] * (p[3] ** 2 - p[2] ** 2) / 2)


@pytest.mark.parametrize("method", ["RK45", "DOP853", "Radau", "LSODA"])
def test_the_end_is_differentiated_in_the_start_the_times_and_a_closure(method):
    p, f = np.array([0.7, 2.0, 0.3, 1.5]), fd.adapt(lambda p: decay(p, method))
    assert_allclose(fd.grad(f)(p), jacobian(exact_decay, p, 1e-3), rtol=1e-5)
    if method in ("RK45", "Radau"):
        assert_allclose(fd.jit(fd.grad(f))(p), jacobian(exact_decay, p, 1e-3), rtol=1e-5)


@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_second_derivatives_in_a_batch(method):
    def loss(k):
        return integrate.solve_ivp(lambda t, y: -k * y**2, (0, 2), [1.0], method, TIMES, rtol=1e-6).y.sum()

    k = np.array([0.2, 3.0])
    wanted = np.sum(2 * TIMES**2 / (1 + k[:, None] * TIMES) ** 3, axis=1)
    assert_allclose(fd.vmap(fd.hessian(fd.adapt(loss)))(k), wanted, rtol=1e-3)


def chain(k):
    return np.array([[-k[0], 0, 0], [k[0], -k[1], k[2]], [0, k[1], -k[2]]])


def test_odeint_switches_to_the_stiff_method():
    def solved(k):
        return integrate.odeint(lambda y, t: chain(k) @ y, [1, 0, 0], [0, 0, 1, 30], mxstep=200)

    def exact(k):
        return np.array([linalg.expm(chain(k) * t)[:, 0] for t in (0, 0, 1, 30)])

    k = np.array([0.1, 1e5, 2e4])
    slopes, values = fd.jit(fd.jacrev(lambda x: (fd.adapt(solved)(k * x),) * 2, has_aux=True))(np.ones(3))
    assert_allclose(values, exact(k), atol=1e-7)
    assert_allclose(slopes, jacobian(lambda x: exact(k * x), np.ones(3), 1e-3), atol=1e-6)


def test_odeint_does_not_step_over_a_critical_time():
    def dose(size):
        return integrate.odeint(lambda t, y: size * (abs(t - 50) < 0.01), 0, [0, 99], tcrit=[50], tfirst=True)

    assert_allclose(fd.jvp(fd.adapt(dose), (3.0,), (1.0,)), [[[0], [0.06]], [[0], [0.02]]], atol=1e-5)


@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_derivatives_are_accurate_where_the_solution_is_at_rest(method):
    def end(p):
        forced = lambda t, y: [y[1], p[1] * np.cos(3 * t) - y[0]]  # noqa: E731
        return integrate.solve_ivp(forced, (0, 6), [p[0], 0], method, [6], rtol=1e-5).y[0, 0]

    assert_allclose(fd.grad(fd.adapt(end))(np.zeros(2)), [np.cos(6), (np.cos(6) - np.cos(18)) / 8], rtol=1e-3)


def throw(p):
    def ground(t, y):
        return y[0]

    ground.terminal, ground.direction = True, -1
    events = ground, lambda t, y: y[1]
    found = integrate.solve_ivp(
        lambda t, y: [y[1], -p[0]], (0, 50), [0, p[1]], t_eval=np.arange(50), events=events
    )
    return np.array(
        [found.t_events[0][0], found.y_events[1][0, 0], found.y[0].sum(), len(found.t), found.status]
    )


def exact_throw(p):
    t = np.arange(int(2 * p[1] / p[0]) + 1)
    return np.array([2 * p[1] / p[0], p[1] ** 2 / (2 * p[0]), np.sum(p[1] * t - p[0] * t**2 / 2), t.size, 1])


def test_events_stop_the_solution_and_have_derivatives():
    p, f = np.array([2.0, 4.5]), fd.adapt(throw)
    assert_allclose(fd.vmap(f)(np.array([p, p**2])), [exact_throw(p), exact_throw(p**2)])
    for slopes in (fd.jacfwd(f), fd.jit(fd.jacrev(f))):
        assert_allclose(slopes(p), jacobian(exact_throw, p, 1e-3), rtol=1e-8, atol=1e-9)
    assert_allclose(fd.hessian(lambda p: f(p)[0])(p), [[4 * 4.5 / 8, -0.5], [-0.5, 0]], atol=1e-9)


def test_repeated_events_are_scipys():
    def crossing(t, y):
        return y[0]

    crossing.terminal = 3
    given = (
        lambda t, y: [y[1], -y[0]],
        (0, -20),
        [1.0, 0.0],
        "RK45",
        None,
        False,
        [crossing, lambda t, y: t + 2],
    )
    found, wanted = ours.solve_ivp(*given), integrate.solve_ivp(*given)
    for a, b in zip(
        [found.t, *found.t_events, *found.y_events],
        [wanted.t, *wanted.t_events, *wanted.y_events],
        strict=True,
    ):
        assert_allclose(a, b, atol=1e-9)


def test_complex_dense_output_compiles():
    def phase(w):
        found = integrate.solve_ivp(lambda t, y: 1j * w * y, (0, 2), [1 + 0j], dense_output=True, **TIGHT)
        return found.sol(TIMES).real.sum()

    assert_allclose(fd.jit(fd.grad(fd.adapt(phase)))(1.3), -TIMES @ np.sin(1.3 * TIMES), rtol=1e-6)


def test_a_blow_up_has_a_status_but_no_derivative():
    def solved(a):
        found = integrate.solve_ivp(lambda t, y: a * y**2, (0, 2), [1.0], t_eval=[0.5, 2])
        return found.y[0, 0], found.status

    values, status = fd.vmap(fd.adapt(solved))(np.array([0.25, 1.0]))
    assert_allclose(values, [8 / 7, 2], rtol=1e-3)
    assert list(status) == [0, -1]
    with pytest.raises(ConvergenceError, match="did not converge"):
        fd.grad(fd.adapt(solved), has_aux=True)(1.0)


def test_bad_options_raise():
    def solved(k=1.0, **options):
        return ours.solve_ivp(lambda t, y: -k * y, (0, 1), [1.0], **options).y[0, -1]

    with pytest.raises(StepLimitError, match="max_steps"):
        fd.vmap(lambda k: solved(k, max_step=0.01, max_steps=9))(np.ones(1))
    for options in ({"tolerance": 1}, {"jac": np.eye(1)}):
        with pytest.raises(UnsupportedError, match=next(iter(options))):
            solved(**options)
    for options in (
        {"method": "Euler"},
        {"t_eval": [2]},
        {"t_eval": [1, 0.5]},
        {"max_step": 0},
        {"atol": -1},
    ):
        with pytest.raises(ValueError, match=next(iter(options))):
            solved(**options)


def test_a_right_hand_side_that_fills_an_array_and_calls_max():
    def slopes(y, t, k):
        result = np.zeros(1)
        result[0] = -k * max(y[0], 0)
        return result

    def end(k):
        return integrate.solve_ivp(lambda t, y: slopes(y, t, k), (0, 1), [1.0], t_eval=[1], **TIGHT).y[0, 0]

    assert_allclose(fd.vmap(fd.adapt(end))(np.array([1.0, 2.0])), np.exp([-1, -2]), rtol=1e-6)
