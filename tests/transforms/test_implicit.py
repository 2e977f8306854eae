"""Derivatives of solvers at their solutions, against closed forms and dense solves."""

import numpy as np
import pytest
import scipy.optimize
from fandhe.errors import UnsupportedError

import fandhe as fd
import fandhe.numpy as xp

both_ways = pytest.mark.parametrize("run", [lambda f: f, fd.jit], ids=["op_by_op", "compiled"])
RNG = np.random.default_rng(0)


def bisection(f, x):
    def halve(_, ends):
        middle = (ends[0] + ends[1]) / 2
        return xp.where(f(middle) < 0, middle, ends[0]), xp.where(f(middle) < 0, ends[1], middle)

    return fd.fori_loop(0, 60, halve, (0.0 * x, 10.0 + x))[0]


def cube_root(a):
    return fd.custom_root(lambda x: x**3 - a, 1.0, bisection, lambda g, y: y / g(1.0))


@both_ways
def test_a_root_has_its_own_derivatives_and_not_those_of_its_solver(run):
    a = np.array([2.0, 8.0])
    orders = [fd.grad(cube_root), fd.hessian(cube_root), fd.grad(fd.jacfwd(fd.grad(cube_root)))]
    found = run(lambda a: [fd.vmap(order)(a) for order in orders])(a)
    np.testing.assert_allclose(found, [a ** (-2 / 3) / 3, -2 / 9 * a ** (-5 / 3), 10 / 27 * a ** (-8 / 3)])
    np.testing.assert_allclose(fd.grad(lambda a: xp.sum(run(fd.vmap(cube_root))(a)))(a), a ** (-2 / 3) / 3)


def test_op_by_op_the_solver_may_be_scipys_and_the_function_may_branch():
    def root(a):
        def f(x):
            return x * x - a if x > 0 else -a

        def solve(f, x):
            found, report = scipy.optimize.brentq(lambda x: float(f(x)), -1, 9, full_output=True)
            return found, report.converged

        x, converged = fd.custom_root(f, 0.0, solve, lambda g, y: y / g(1.0), has_aux=True)
        assert converged
        return x

    assert fd.hessian(root)(4.0) == pytest.approx(-1 / 32)


def richardson(matvec, b):
    return fd.while_loop(lambda x: xp.max(abs(b - matvec(x))) > 1e-14, lambda x: x + (b - matvec(x)), 0 * b)


@both_ways
@pytest.mark.parametrize("unit", [1.0, 1 + 0.5j])
def test_a_linear_solve_to_second_order(run, unit):
    def loss(solve, x):
        a, b = xp.eye(3) + 0.1 * unit * xp.reshape(x[:9], (3, 3)), x[9:] * unit
        return xp.sum(xp.real(solve(a, b) * np.arange(3) * unit) ** 2)

    def implicit(a, b):
        return fd.custom_linear_solve(lambda x: a @ x, b, richardson, richardson)

    x = RNG.normal(size=12)
    want = fd.hessian(lambda x: loss(xp.linalg.solve, x))(x)
    for outer in (fd.jacfwd, fd.jacrev):
        np.testing.assert_allclose(run(outer(fd.grad(lambda x: loss(implicit, x))))(x), want, atol=1e-11)


def test_a_root_of_a_pytree_with_an_iterative_tangent_solve():
    def root(p):
        def f(x):
            return {"u": x["u"] - 0.1 * xp.sin(x["u"][::-1]) - p}

        def tangent_solve(g, y):
            return {"u": fd.custom_linear_solve(lambda u: g({"u": u})["u"], y["u"], richardson, richardson)}

        def solve(f, x):
            return fd.fori_loop(0, 30, lambda _, x: {"u": x["u"] - f(x)["u"]}, x)

        return fd.custom_root(f, {"u": xp.zeros(2)}, solve, tangent_solve)["u"]

    fd.gradcheck(root, [np.array([0.3, 1.0])], order=2)


def test_reverse_mode_asks_for_the_transpose_and_aux_has_no_derivative():
    def solve(a):
        return fd.custom_linear_solve(lambda x: a * x, 1.0, lambda f, b: (b / a, a), has_aux=True)

    assert fd.jvp(solve, (2.0,), (1.0,))[1] == (-0.25, 0)
    with pytest.raises(UnsupportedError, match="transpose_solve"):
        fd.grad(lambda a: solve(a)[0])(2.0)


def test_linear_transpose_does_not_conjugate_and_refuses_what_is_not_linear():
    a, y = RNG.normal(size=(2, 3)) * (1 + 2j), RNG.normal(size=2) * (1 - 1j)
    (x,) = fd.linear_transpose(lambda x: a @ x, fd.ShapeDtypeStruct((3,), complex))(y)
    np.testing.assert_allclose(x, a.T @ y)
    with pytest.raises(UnsupportedError, match="must be linear"):
        fd.linear_transpose(xp.sin, 1.0)(1.0)
