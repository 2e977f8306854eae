"""Programs in plain SciPy under `fd.adapt`: gradients, Hessians, compiled gradients and batches."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg as la
import scipy.sparse as sp
import scipy.sparse.linalg as sla

import fandhe as fd

N = 6
GRID = np.linspace(0, 1, N)
SECOND = sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(N, N), format="csr")
LAPLACIAN = sp.kronsum(SECOND, SECOND).tocsc()
FACTORS = sla.splu(LAPLACIAN)
SOURCE = np.cos(np.arange(N * N))


def bar_by_entries(p):
    K = sp.lil_matrix((N, N))
    for e in range(N - 1):
        k = p[0] + p[1] * GRID[e] ** 2
        K[e, e] += k
        K[e + 1, e + 1] += k
        K[e, e + 1] -= k
        K[e + 1, e] -= k
    K[0, :] = 0
    K[0, 0] = 1.0
    return np.sum(sla.spsolve(K.tocsr(), GRID) ** 2)


def bar_by_blocks(p):
    K = sp.lil_array((N, N))
    for e in range(N - 1):
        ke = np.zeros((2, 2))
        ke[:] = np.exp(p[0] * e) * np.array([[1, -1], [-1, 1]]) + p[1] * np.eye(2)
        K[np.ix_([e, e + 1], [e, e + 1])] += ke
    free = np.arange(1, N)
    u = np.zeros(N)
    u[free] = sla.spsolve(K.tocsc()[free][:, free], GRID[free])
    return u @ (K @ u)


def crank_nicolson(p):
    step = 0.5j * (SECOND + sp.diags(p[0] * GRID**2))
    solve = sla.factorized((sp.identity(N) + step).tocsc())
    psi = np.exp(1j * p[1] * GRID)
    for _ in range(3):
        psi = solve(psi - step * psi)
    return np.sum(GRID * abs(psi) ** 2)


def prefactorised(p):
    u = p[0] * SOURCE
    for _ in range(3):
        u = FACTORS.solve(u + p[1] * np.sin(u))
    return u @ (LAPLACIAN @ u)


def superlu(p):
    A = LAPLACIAN + p[0] * sp.eye(N * N, k=3) + sp.diags(p[1] * SOURCE**2)
    return np.sum(sla.spsolve(A.tocsc(), SOURCE, permc_spec="COLAMD") ** 2)


def page_rank(p):
    W = sp.csr_matrix(
        (np.exp(p[0] * SOURCE[: 2 * N]), (np.arange(N).repeat(2), np.arange(2 * N) ** 2 % N)), (N, N)
    )
    P = sp.diags(1 / np.asarray(W.sum(axis=1)).ravel()) @ W.multiply(1 + p[1] * GRID)
    return GRID @ sla.spsolve((sp.eye(N) - 0.5 * P.T).tocsc(), np.ones(N))


def matrix_free(p):
    A = sla.LinearOperator((N * N, N * N), lambda v: LAPLACIAN @ v + p[0] * v)
    M = sla.LinearOperator(A.shape, lambda v: v / (4 + p[0]))
    u, _ = sla.cg(A, np.sin(p[1] * SOURCE), rtol=1e-12, M=M)
    return u @ u


def convection(p):
    A = (LAPLACIAN + p[0] * sp.eye(N * N, k=1)).tocsc()
    M = sla.LinearOperator(A.shape, sla.spilu(A, drop_tol=0.1).solve)
    u, _ = sla.gmres(A, SOURCE, rtol=1e-12, M=M)
    v, _ = sla.bicgstab(A, np.sin(p[1] * SOURCE), rtol=1e-12)
    return u @ v


def regulator(p):
    A, B = np.array([[0, 1], [p[0], -0.1]]), np.array([[0], [1.0]])
    step = la.expm(la.block_diag(A, 0) + np.pad(B, ((0, 1), (2, 0))))
    X = la.solve_discrete_are(step[:2, :2], step[:2, 2:], np.eye(2), p[1])
    return np.trace(la.sqrtm(X)).real


def bound_states(p):
    w, v = la.eigh_tridiagonal(2 + p[0] * GRID**2, -p[1] * np.ones(N - 1), select="i", select_range=(0, 1))
    c = la.cho_factor(la.toeplitz(np.exp(-GRID / p[1])))
    return w[1] - w[0] + v[:, 0] @ la.cho_solve(c, v[:, 0])


def vibration(p):
    K, M = SECOND + sp.diags(p[0] * GRID), sp.diags(1 + p[1] * GRID**2)
    w, v = sla.eigsh(K.tocsc(), 2, M.tocsc(), sigma=0)
    return w[1] / w[0] + v[1, 0] ** 2 + sla.eigsh(K, 2, which="SM", return_eigenvectors=False)[0]


def writes_in_loops(p):
    """No loop may roll that writes to a matrix from outside it."""
    K, L = sp.lil_matrix((N, N)), sp.lil_matrix((N, N))
    K[1, 1] = p[0]
    for _ in range(40):
        K[0, 0] += p[1]
    for _ in range(40):
        L[0, 0] += 1
    for _ in range(40):
        K *= 1.01
    return np.sum(np.abs(K + L).power(2))


PROGRAMS = (
    *(bar_by_entries, bar_by_blocks, crank_nicolson, prefactorised, superlu, page_rank, matrix_free),
    *(convection, regulator, bound_states, vibration, writes_in_loops),
)
COMPILED = bar_by_blocks, prefactorised, superlu, matrix_free, vibration, writes_in_loops
POINTS = np.array([[0.6, 0.8], [0.3, 1.1]])


def differences(function, p, h=1e-5):
    return np.array([(function(p + step) - function(p - step)) / (2 * h) for step in h * np.eye(2)])


@pytest.mark.parametrize("program", PROGRAMS)
def test_gradients_and_hessians(program):
    adapted, p = fd.adapt(program), POINTS[0]
    value, gradient = fd.value_and_grad(adapted)(p)
    assert value == pytest.approx(program(p), rel=1e-10)
    np.testing.assert_allclose(gradient, differences(program, p), rtol=1e-6)
    np.testing.assert_allclose(fd.hessian(adapted)(p), differences(fd.grad(adapted), p), rtol=1e-5)


@pytest.mark.parametrize("program", PROGRAMS if os.environ.get("FANDHE_TEST_EVERY_CASE") else COMPILED)
def test_the_compiled_gradient_of_a_batch(program):
    gradients = fd.jit(fd.grad(lambda ps: fd.vmap(fd.adapt(program))(ps).sum()))(POINTS)
    np.testing.assert_allclose(gradients, [differences(program, p) for p in POINTS], rtol=1e-6)


def test_time_steps_roll_with_their_solves_and_boundary_conditions():
    def march(u):
        for _ in range(50):
            A = (LAPLACIAN + sp.diags(u**2)).tolil()
            A[0, :], A[0, 0] = 0, 1
            u = FACTORS.solve(sla.spsolve(A.tocsr(), u + SOURCE) / 50)
        return u

    compiled = fd.jit(fd.adapt(march))
    np.testing.assert_allclose(compiled(SOURCE), march(SOURCE))
    assert [str(loop).split(": ")[1] for loop in compiled.lower(SOURCE).loops] == ["rolled"]


def test_factors_are_followed_when_nothing_else_of_scipy_has_been():
    program = """
import numpy as np, scipy.sparse.linalg, fandhe as fd
solve = scipy.sparse.linalg.factorized(scipy.sparse.csc_array([[4.0]]))
assert fd.grad(lambda b: fd.adapt(solve)(b)[0])(np.ones(1)) == 0.25
"""
    subprocess.run([sys.executable, "-c", program], check=True)
