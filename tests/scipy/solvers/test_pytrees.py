"""Solvers with JAX's signatures, whose unknowns are pytrees."""

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import errors
from fandhe.experimental.ode import odeint
from fandhe.scipy.sparse.linalg import bicgstab, cg, gmres

MATRIX = np.array([[4.0, 1.0], [1.0, 3.0]])


@pytest.mark.parametrize("solver", [cg, bicgstab, gmres])
def test_an_operator_may_be_a_function_of_a_pytree(solver):
    b = {"u": np.array([[2.0, 2.0], [3.0, 4.0]]), "v": 5.0}

    def solve(k):
        def product(x):
            return {"u": MATRIX @ x["u"], "v": k * x["v"]}

        return solver(product, b, b, tol=1e-12, M=lambda x: fd.tree.map(lambda y: y / 4, x))[0]

    with fd.disable_jit():
        x, slope = fd.jvp(solve, (2.0,), (1.0,))
    np.testing.assert_allclose(x["u"], np.linalg.solve(MATRIX, b["u"]), rtol=1e-10)
    np.testing.assert_allclose([x["v"], slope["v"]], [2.5, -1.25], rtol=1e-10)


def test_a_matrix_with_a_function_to_precondition_it():
    x, info = cg(MATRIX, [1.0, 2.0], tol=1e-12, M=lambda x: x / np.diag(MATRIX))
    np.testing.assert_allclose(x, [1 / 11, 7 / 11], rtol=1e-10)
    assert info == 0


def test_odeint_keeps_the_structure_and_dtypes_and_has_a_gradient():
    times = np.array([0.0, 0.5, 2.0])

    def last(w):
        start = (xp.ones((1, 2), xp.float32), {"v": xp.zeros((1, 2), xp.float32)})
        path = odeint(lambda y, t, p: (y[1]["v"], {"v": -(p["w"] ** 2) * y[0]}), start, times, {"w": w})
        return path[0][-1, 0, 0], path

    slope, (x, rest) = fd.grad(last, has_aux=True)(1.5)
    assert (x.shape, x.dtype, rest["v"].dtype) == ((3, 1, 2), xp.float32, xp.float32)
    np.testing.assert_allclose(x[:, 0, 1], np.cos(1.5 * times), rtol=1e-6)
    np.testing.assert_allclose(slope, -2 * np.sin(3), rtol=1e-5)


def test_odeint_refuses_bad_input():
    with pytest.raises(errors.ShapeError, match=r"^odeint: t must"):
        odeint(lambda y, t: y, 1.0, 1.0)
    with pytest.raises(errors.TreeError, match=r"^odeint"):
        odeint(lambda y, t: {"b": y["a"]}, {"a": 1.0}, [0.0, 1.0])
    with pytest.raises(errors.ShapeError, match=r"^odeint"):
        odeint(lambda y, t: y[::-1], (xp.ones(2), xp.ones(3)), [0.0, 1.0])
    with pytest.raises(errors.ConvergenceError, match=r"^odeint"), fd.disable_jit():
        odeint(lambda y, t: y, 1.0, [0.0, 1.0], mxstep=1, hmax=0.01)
