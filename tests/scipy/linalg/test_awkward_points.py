"""Repeated eigenvalues, singular matrices, hard problems and errors."""

import inspect
import warnings

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import fandhe as fd
import fandhe.numpy as xp
from fandhe.scipy import linalg

E = np.random.default_rng(0).normal(size=(3, 3))
ONE = np.eye(3)


def third_derivative(function):
    """Of a function of a number, at 0: reverse, forward and reverse again."""
    return fd.grad(fd.jacfwd(fd.grad(function)))(0.0)


@pytest.mark.parametrize(
    ("function", "third"),
    [(linalg.sqrtm, 3 / 8), (linalg.logm, 2), (lambda a: linalg.fractional_matrix_power(a, 0.3), 0.357)],
    ids=["sqrtm", "logm", "power"],
)
def test_third_derivatives_at_the_identity(function, third):
    assert third_derivative(lambda t: function(ONE + t * E)[0, 1]) == pytest.approx(third * (E @ E @ E)[0, 1])


def test_polar_at_the_identity():
    """A rotation times a stretch, whose unitary factor is that rotation."""
    spin = E - E.T
    slope = third_derivative(lambda t: linalg.polar(linalg.expm(t * spin) @ (ONE + t * (E + E.T)))[0][0, 1])
    assert slope == pytest.approx((spin @ spin @ spin)[0, 1])


def test_the_rotation_between_flat_point_sets():
    points = np.c_[E[:, :2], np.zeros(3)]
    spin = np.array([[0, 0, 1.0], [0, 0, 0], [-1, 0, 0]])
    slope = fd.grad(lambda t: linalg.orthogonal_procrustes(points, points @ linalg.expm(t * spin))[0][0, 2])
    assert slope(0.0) == pytest.approx(1)


def test_defective_and_badly_scaled_matrices():
    for a in (np.array([[2.0, 1, 0], [0, 2, 1], [0, 0, 2]]), np.triu(E * 1e4, 1) + np.diag([1e-6, 1, 1e6])):
        for name in ("sqrtm", "logm"):
            with warnings.catch_warnings(action="ignore"):
                want = getattr(scipy.linalg, name)(a)
            assert_allclose(getattr(linalg, name)(a), want, rtol=1e-10, atol=1e-14)


def test_a_negative_eigenvalue_makes_the_root_complex_or_raises_when_compiled():
    a = np.array([[1.0, 2], [2, 1]])
    assert_allclose(linalg.sqrtm(a), scipy.linalg.sqrtm(a), strict=True)
    assert_allclose(linalg.logm(a), scipy.linalg.logm(a), strict=True)
    with pytest.raises(LinAlgError, match="sqrtm: the matrix has a negative eigenvalue"):
        fd.jit(linalg.sqrtm)(a)


@pytest.mark.parametrize("size", [2, 20])
def test_try_cholesky_reports_failure_and_leaks_no_nan(size):
    def log_density(scale):
        factor, ok = linalg.try_cholesky(scale * np.eye(size), lower=True)
        return xp.where(ok, xp.sum(xp.log(xp.diagonal(factor))), -np.inf)

    batched = fd.vmap(fd.value_and_grad(log_density))
    for function in (batched, fd.jit(batched)):
        values, slopes = function(np.array([4.0, -1, np.nan]))
        assert_allclose(values, [size * np.log(2), -np.inf, -np.inf])
        assert_allclose(slopes, [size / 8, 0, 0])


def test_the_null_vector_of_a_singular_matrix():
    def stationary(rate):
        v = linalg.null_space(xp.asarray([[-rate, 1.0], [rate, -1.0]]))[:, 0]
        return v[0] / xp.sum(v)

    assert third_derivative(lambda t: stationary(t + 2)) == pytest.approx(-6 / 3**4)
    assert_allclose(fd.vmap(fd.grad(stationary))(np.array([1.0, 3.0])), [-1 / 4, -1 / 16])


def test_tests_of_symmetry():
    a = np.stack([E + E.T, E + E.T + 1e-9 * E, (E + E.T) + 1j * (E - E.T)])
    for name in ("issymmetric", "ishermitian"):
        for options in ({}, {"atol": 1e-6}):
            want = getattr(scipy.linalg, name)(a, **options)
            assert list(getattr(linalg, name)(a, **options)) == list(want)


def test_ranges_of_eigenvalues():
    d, e = np.arange(8.0), np.ones(7)
    want = scipy.linalg.eigvalsh_tridiagonal(d, e, "v", (1.5, 5))
    assert_allclose(linalg.eigvalsh_tridiagonal(d, e, "v", (1.5, 5)), want)
    assert_allclose(linalg.eigvalsh(np.diag(d) + np.diag(e, -1), subset_by_value=(1.5, 5)), want)
    assert linalg.eigh_tridiagonal(d, e, select="v", select_range=(50, 60))[1].shape == (8, 0)


def test_a_long_band_is_never_dense():
    n = 200_000
    band, b = np.array([[-1.0], [3], [-1]]) * np.ones(n), np.ones(n)
    slope = fd.grad(lambda shift: linalg.solve_banded((1, 1), band + [[0], [1], [0]] * shift, b)[n // 2])
    assert fd.grad(slope)(0.0) == pytest.approx(2)  # Far from the ends, x is 1 / (1 + shift).


def test_riccati_finds_the_stabilising_solution_of_hard_problems():
    a, b = np.array([[2.0, 1], [0, 1.5]]), np.array([[0.0], [1]])
    for name in ("solve_continuous_are", "solve_discrete_are"):
        for q, r in (np.zeros((2, 2)), 1.0), (np.diag([1e6, 1e-3]), 1e-4):
            assert_allclose(getattr(linalg, name)(a, b, q, r), getattr(scipy.linalg, name)(a, b, q, r), 1e-8)
        with pytest.raises(LinAlgError, match=f"{name}: Failed"):
            getattr(linalg, name)(a, 0 * b, np.eye(2), 1.0)


def test_single_precision_and_empty_operands():
    a = (E @ E.T + ONE).astype(np.float32)
    for x in (a, a[:0, :0]):
        results = linalg.sqrtm(x), linalg.logm(x), *linalg.lu(x), linalg.try_cholesky(x)[0], *linalg.polar(x)
        assert {(y.dtype, y.shape) for y in results} == {(x.dtype, x.shape)}
    assert linalg.solve_banded((1, 1), a, a[0]).dtype == np.float32
    assert linalg.solve_banded((1, 1), a[:, :0], a[0, :0]).shape == (0,)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: linalg.solve(ONE * np.nan, ONE), ValueError, "solve: array must not contain"),
        (lambda: fd.jit(linalg.det)(ONE + np.inf), ValueError, "det: array must not contain"),
        (lambda: linalg.solve(-ONE, ONE, assume_a="pos"), LinAlgError, "not positive definite"),
        (lambda: linalg.solve(ONE, ONE, assume_a="round"), ValueError, "solve: assume_a"),
        (lambda: linalg.solve_banded((1, 1), 0 * E, ONE), LinAlgError, "solve_banded: singular"),
        (lambda: linalg.solve_banded((1, 0), E, ONE), ValueError, "solve_banded: .* a row for each"),
        (lambda: linalg.solve_banded((1, 1), E, np.ones(4)), ValueError, "solve_banded: .* 3 rows"),
        (lambda: linalg.solveh_banded([[0, 2.0], [1, 1]], [1, 1]), LinAlgError, "not positive definite"),
        (lambda: linalg.cholesky_banded([[0, 2.0], [1, 1]]), LinAlgError, "not positive definite"),
        (lambda: linalg.solve_toeplitz([0.0, 1], [1, 1]), LinAlgError, "principal minor"),
        (lambda: linalg.solve_circulant([1.0, 1], [1, 1]), LinAlgError, "near singular"),
        (lambda: linalg.lu_solve((ONE, [0, 1, 3]), ONE), ValueError, "lu_solve: a pivot"),
        (lambda: linalg.eigh(ONE, subset_by_index=(1, 3)), ValueError, "eigh: the indices"),
        (lambda: linalg.eig(ONE, ONE, homogeneous_eigvals=True), NotImplementedError, "homogeneous"),
        (lambda: linalg.solve_sylvester(ONE, ONE, ONE[:2]), ValueError, "must be MxM, NxN, MxN"),
        (lambda: linalg.solve_continuous_are(E, E, E, ONE), ValueError, "q should be symmetric"),
        (lambda: fd.vmap(linalg.orth)(np.ones((1, 2, 2))), LinAlgError, "orth: .* must be 2"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_signatures_are_those_of_scipy():
    # Ours take the options of SciPy 1.17 and of 1.18, which dropped or added these.
    changed = {"eigvals": ["overwrite_b"]}
    if np.lib.NumpyVersion(scipy.__version__) >= "1.18.0":
        changed = {"logm": ["disp"], "signm": ["disp"], "sqrtm": ["disp", "blocksize"]}

    def names(function):
        return list(inspect.signature(function).parameters)

    for name in set(linalg.__all__) - {"LinAlgError", "try_cholesky"}:
        ours = [each for each in names(getattr(linalg, name)) if each not in changed.get(name, ())]
        assert ours == names(getattr(scipy.linalg, name)), name


def test_the_residues_of_a_tall_matrix_without_full_rank():
    for b in (np.arange(3.0), np.eye(3)[:, :2]):
        a = np.outer([1.0, 2, 3], [1, 0])
        assert_allclose(linalg.lstsq(a, b)[1], scipy.linalg.lstsq(a, b)[1], strict=True)
