"""The sparse arrays as pytrees, and what the solvers promise."""

import pickle

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from fandhe.errors import ConvergenceError
from numpy.testing import assert_allclose

import fandhe as fd
import fandhe.numpy as xp
from fandhe.scipy import sparse
from fandhe.scipy.sparse import linalg

RNG = np.random.default_rng(0)
DENSE = RNG.normal(size=(8, 8)) * (RNG.random((8, 8)) < 0.4) + 5 * np.eye(8)
B = RNG.normal(size=8)
A = sparse.csr_array(DENSE)


def test_the_gradient_in_a_matrix_is_a_matrix_with_its_pattern():
    slope = fd.jit(fd.grad(lambda a: B @ linalg.spsolve(a, B)))(pickle.loads(pickle.dumps(A))).to_scipy()
    want = -np.outer(np.linalg.solve(DENSE.T, B), np.linalg.solve(DENSE, B)) * (DENSE != 0)
    assert type(slope) is scipy.sparse.csr_array
    assert_allclose(slope.toarray(), want)


def test_matrices_pass_through_batches_and_loops():
    batch = fd.vmap(lambda t: t * A)(np.array([1.0, 2.0]))
    assert_allclose(fd.vmap(lambda a: a @ B)(batch), [DENSE @ B, 2 * DENSE @ B])
    assert_allclose(fd.fori_loop(0, 3, lambda _, a: a + a, A).toarray(), 8 * DENSE)
    with pytest.raises(ValueError, match="a batch of matrices"):
        batch @ B


def test_traced_indices():
    @fd.jit
    def work(data, indices, indptr):
        a = sparse.csr_array((data, indices, indptr), (8, 8))
        return a @ B, (a + a.T).toarray(), a.diagonal(1), linalg.spsolve(a, B)

    wanted = DENSE @ B, DENSE + DENSE.T, np.diag(DENSE, 1), np.linalg.solve(DENSE, B)
    for value, want in zip(work(A.data, A.indices, A.indptr), wanted, strict=True):
        assert_allclose(value, want)
    with pytest.raises(ValueError, match="column index 8 is out of bounds"):
        work(A.data, A.indices + 1, A.indptr)
    with pytest.raises(TypeError, match="their indices are traced"):
        fd.make_tape(lambda rows: abs(sparse.coo_array((B, (rows, rows)), (8, 8))))(np.arange(8))


def test_a_traced_zero_keeps_its_derivative():
    def total(t):
        a = sparse.csr_array(t * DENSE) + A - A
        a.eliminate_zeros()
        return a.sum()

    assert fd.grad(total)(0.0) == pytest.approx(DENSE.sum())


def test_a_solve_and_its_derivatives_share_one_factorisation(monkeypatch):
    calls, splu = [], scipy.sparse.linalg.splu
    monkeypatch.setattr(
        scipy.sparse.linalg, "splu", lambda *args, **kwargs: calls.append(0) or splu(*args, **kwargs)
    )

    def twice(t):
        return xp.sum(linalg.spsolve(t * A, linalg.spsolve(t * t * A, B, "COLAMD"), "COLAMD"))

    assert fd.hessian(twice)(1.234) == pytest.approx(12 / 1.234**5 * np.linalg.solve(DENSE @ DENSE, B).sum())
    assert len(calls) == 2


@pytest.mark.parametrize("ordering", [None, "COLAMD"])
def test_a_singular_matrix_gives_nan(ordering):
    assert np.isnan(linalg.spsolve(sparse.csr_array(np.ones((2, 2))), [1.0, 2.0], ordering)).all()


@pytest.mark.parametrize("name", ["cg", "gmres", "bicgstab", "spsolve", "spsolve_triangular"])
def test_complex_systems(name):
    turn = DENSE + 0.3j * DENSE.T
    matrix = {"cg": turn @ turn.conj().T, "spsolve_triangular": np.tril(turn)}.get(name, turn)
    options = {} if name.startswith("sp") else {"rtol": 1e-12, "M": np.diag(1 / np.diag(matrix))}

    def ours(t):
        found = getattr(linalg, name)(sparse.csr_array(matrix) + t * sparse.eye(8, k=-1), B, **options)
        return xp.sum(xp.imag(found[0] if options else found))

    inverse = np.linalg.inv(matrix)
    want = -(inverse @ np.eye(8, k=-1) @ inverse @ B).imag.sum()
    assert fd.grad(ours)(0.0) == pytest.approx(want)
    assert fd.jvp(ours, (0.0,), (1.0,))[1] == pytest.approx(want)


@pytest.mark.parametrize(
    "solver", [linalg.cg, linalg.bicgstab, lambda *a, **k: linalg.gmres(*a, restart=1, **k)]
)
def test_a_solver_that_did_not_converge_has_no_derivative(solver):
    def first(t):
        return solver(t * (A @ A.T), B, maxiter=2, rtol=1e-12)

    assert first(1.0)[1] == 2
    for derivative in (fd.grad, fd.jacfwd):
        with pytest.raises(ConvergenceError, match="did not converge"):
            derivative(lambda t: first(t)[0][0])(1.0)


def test_a_derivative_that_does_not_converge_raises():
    """The first solve starts at its answer, and conjugate gradients cannot invert a rotation."""
    rotation = np.array([[0.0, 1], [-1, 0]])
    with pytest.raises(ConvergenceError, match="the solve for a derivative"):
        fd.grad(lambda b: linalg.cg(rotation, b, np.array([0.0, 1]))[0][0])(np.array([1.0, 0]))


def test_the_derivative_at_a_right_hand_side_of_zero_and_under_a_loose_tolerance():
    for b, options in (0 * B, {"rtol": 1e-10}), (B, {"atol": 100.0}):
        slope = fd.grad(lambda b, options=options: linalg.gmres(A, b, **options)[0][0])(b)
        assert_allclose(slope, np.linalg.inv(DENSE)[0], atol=1e-5)


def test_a_repeated_eigenvalue_spoils_only_its_own_vectors():
    def vectors(t):
        a = sparse.diags_array([1.0, 2, 2, 5, 6]) + t * sparse.csr_array(np.ones((5, 5)))
        return linalg.eigsh(a, 3, which="SA")[1]

    slopes = np.asarray(fd.jacfwd(vectors)(0.0))
    assert_allclose(slopes[:, 0], [0, -1, -1, -1 / 4, -1 / 5], atol=1e-12)
    assert np.isnan(slopes[:, 1:]).any(0).all()


def test_a_callback_sees_each_step():
    seen = []
    x, info = linalg.cg(A @ A.T, B, callback=seen.append)
    assert info == 0
    assert 2 < len(seen) <= 9
    assert_allclose(seen[-1], x)


def test_the_algebra_of_operators():
    op = linalg.aslinearoperator(1j * A)
    whole = 2 * op @ op.H - op.T**2 / 4 + A
    assert_allclose(whole @ np.eye(8), 2 * DENSE @ DENSE.T + DENSE.T @ DENSE.T / 4 + DENSE)
    assert_allclose(B @ op, 1j * B @ DENSE)


def test_a_large_matrix_is_never_dense():
    n = 200_000

    def middle(shift):
        a = sparse.diags_array([-1.0, 2 + shift, -1.0], offsets=[-1, 0, 1], shape=(n, n))
        return linalg.spsolve(a @ a, np.ones(n))[n // 2]

    assert fd.grad(middle)(1.0) == pytest.approx(-2)  # Far from the ends, x is 1 / shift**2.


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sparse.coo_array(([1.0], ([2], [0])), (2, 2)), ValueError, "row index 2 is out of bounds"),
        (lambda: sparse.coo_array(([1.0], ([0, 1], [0]))), ValueError, "as long as its indices"),
        (lambda: sparse.csr_array(([1.0], [0], [0, 2])), ValueError, "indptr must rise"),
        (lambda: sparse.diags([[1.0, 2]], [0], (3, 3)), ValueError, "do not fit diagonal 0"),
        (lambda: sparse.bmat([[A, A[:2]]]), ValueError, r"block \(0, 1\) has shape"),
        (lambda: A @ B[:3], ValueError, "dimension mismatch"),
        (lambda: A + A[:2], ValueError, "inconsistent shapes"),
        (lambda: A + 1, NotImplementedError, "nonzero scalar"),
        (lambda: fd.grad(lambda t: (A + t).sum())(0.0), TypeError, "Adding a scalar"),
        (lambda: fd.make_tape(lambda t: A.setdiag(t))(1.0), ValueError, "made outside the function"),
        (lambda: fd.jit(lambda a: 0)(A.to_scipy()), TypeError, "pass fandhe.scipy.sparse.csr_array"),
        (lambda: A[8, 0], IndexError, "out of range"),
        (lambda: A.indices.fill(0), ValueError, "read-only"),
        (lambda: linalg.spsolve(A[:2], B), ValueError, "must be square"),
        (lambda: linalg.spsolve_triangular(sparse.tril(A, -1), B), np.linalg.LinAlgError, "zero entry"),
        (lambda: fd.grad(lambda t: linalg.spilu(t * A).solve(B)[0])(1.0), NotImplementedError, "spilu"),
        (lambda: linalg.gmres(A, B, callback=print), NotImplementedError, "callback_type"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
