"""Results against NumPy and SciPy, through NumPy's own functions where it has them."""

import math

import numpy as np
import pytest
import scipy.linalg

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from tests.numpy.linalg.samples import assert_close, dagger, draw, positive_definite, with_singular_values

la = np.linalg
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
ORDERS = ["fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf]

SQUARE = {
    "cholesky": lambda a: la.cholesky(a + 9 * np.eye(a.shape[-1], dtype=a.dtype)),
    "cholesky upper": lambda a: la.cholesky(a + 9 * np.eye(a.shape[-1], dtype=a.dtype), upper=True),
    "det": la.det,
    "qr raw": lambda a: [la.qr(x, "raw") for x in (a, a[..., 1:, :], a[..., 1:], np.triu(a))],
    "slogdet": la.slogdet,
    "inv": la.inv,
    "solve": lambda a: (la.solve(a, a.mT), la.solve(a, np.ones(a.shape[-1], a.dtype))),
    "eigh": lambda a: (la.eigh(a), la.eigh(a, "U").eigenvalues, la.eigvalsh(a, UPLO="U")),
    "matrix_power": lambda a: [la.matrix_power(a, n) for n in (-3, 0, 1, 2, 5)],
    "hermitian": lambda a: (la.pinv(a, hermitian=True), la.svd(a, compute_uv=False, hermitian=True)),
}
OBLONG = {
    "qr": lambda a: (la.qr(a), la.qr(a, "complete"), la.qr(a, mode="r")),
    "svdvals": lambda a: (la.svdvals(a), la.svd(a).S, la.svd(a, compute_uv=False)),
    "pinv": lambda a: (la.pinv(a), la.pinv(a, 0.5), la.pinv(a, rtol=0.5)),
    "diagonal": lambda a: (la.diagonal(a, offset=1), la.trace(a, offset=-1)),
    "norm": lambda a: (la.norm(a), la.matrix_norm(a, keepdims=True), la.norm(a, axis=-1)),
}


def assert_as_numpy(function, *args):
    want = fd.tree.leaves(function(*args))
    got = fd.tree.leaves(function(*map(xp.asarray, args)))
    traced = fd.tree.leaves(fd.eval_shape(function, *args))
    for found in (got, traced):
        assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in want]
    assert_close(got, want, 500 * np.finfo(args[0].dtype).eps)


@each_dtype
@pytest.mark.parametrize("name", SQUARE)
def test_square_matrices(name, dtype):
    for shape in [(1, 1), (4, 4), (2, 1, 3, 3), (0, 0), (0, 3, 3), (2, 0, 0)]:
        assert_as_numpy(SQUARE[name], draw(*shape, dtype=dtype))


@each_dtype
@pytest.mark.parametrize("name", OBLONG)
def test_oblong_matrices(name, dtype):
    for shape in [(3, 3), (5, 2), (2, 5), (2, 4, 3), (3, 0), (0, 3), (0, 3, 2)]:
        assert_as_numpy(OBLONG[name], draw(*shape, dtype=dtype))


@each_dtype
def test_norms(dtype):
    def norms(a):
        vectors = [la.norm(a, p, 1, True) for p in (None, 0, 1, 2, 3, 4, 0.5, -1, -2, math.inf, -math.inf)]
        matrices = [(la.norm(a, p, (2, 0)), la.matrix_norm(a, ord=p), la.cond(a, p)) for p in ORDERS]
        return vectors, matrices, la.vector_norm(a, axis=(2, 0), ord=3), la.norm(a[0], 2), la.cond(a)

    assert_as_numpy(norms, draw(2, 3, 3, dtype=dtype))


@pytest.mark.parametrize(("dtype", "size"), [("f8", 1e300), ("f8", 1e-300), ("f4", 1e37), ("f4", 1e-37)])
def test_norms_stay_in_range(dtype, size):
    def norms(x):
        return [fd.value_and_grad(lambda x, p=p: la.norm(x, p))(x) for p in (2, 3, 4, -2)], la.norm(1j * x)

    x = np.array([3.0, -4.0])
    pairs, length = norms(x)
    want = [(value * size, slope) for value, slope in pairs], length * size
    for run in (norms, fd.jit(norms)):
        assert_close(run(xp.asarray((x * size).astype(dtype))), want, 20 * np.finfo(dtype).eps)


def test_norms_of_special_values():
    x = np.array([[np.inf, 1], [np.nan, 1], [0, 0], [0, 2], [5e-324, 0]])
    for p in (2, 3, -1):
        with np.errstate(all="ignore"):
            want = [*la.norm(x[:4], p, 1), 5e-324 * (p > 0)]
        np.testing.assert_allclose(xp.linalg.norm(x, p, 1), want)
    assert [xp.linalg.vector_norm(np.zeros(0), ord=p).item() for p in (2, 3, math.inf)] == [0, 0, 0]
    assert [xp.linalg.matrix_norm(np.zeros((0, 2)), ord=p).item() for p in (1, 2, "nuc")] == [0, 0, 0]


def test_products():
    def products(a, b):
        return (
            la.cross(a, b[0]),
            la.cross(a.T, a.T[::-1], axis=0),
            la.outer(a[0], b[:, 0]),
            la.multi_dot([a, b, b.T, a[0]]),
            la.multi_dot([a[0], b, b[0]]),
            la.tensorinv(np.kron(b, b).reshape(9, 3, 3), ind=1),
            la.tensorsolve(np.kron(b, b).reshape(3, 3, 9), b),
            la.tensorsolve(np.kron(b, b).reshape(9, 3, 3), b, axes=(0,)),
            la.solve(b, np.stack([a.T, a.T + 1])),
            la.solve(np.stack([b, b.T])[:, None], np.stack([a.T, a.T + 1, a.T + 2])),
        )

    assert_as_numpy(products, draw(4, 3), draw(3, 3))


@each_dtype
@pytest.mark.parametrize("full", [True, False])
def test_svd_is_one(dtype, full):
    spectra = [(3, 2, 1), (1, 1, 1), (1, 1e-3, 2e-7), (1, 1e-6, 1e-12), (2, 1, 0), (0, 0, 0)]
    tall = np.stack([with_singular_values(s, 6, 3, dtype) for s in spectra] + [np.eye(6, 3)]).astype(dtype)
    for a in (tall, tall.mT, tall[:, :3], tall[:, :, :0], tall[:0]):
        u, s, vh = map(np.asarray, xp.linalg.svd(a, full_matrices=full))
        assert [(x.shape, x.dtype) for x in (u, s, vh)] == [(x.shape, x.dtype) for x in la.svd(a, full)]
        k, tolerance = s.shape[-1], 30 * np.finfo(dtype).eps
        assert_close((u[..., :k] * s[..., None, :]) @ vh[..., :k, :], a, tolerance)
        for gram in (dagger(u) @ u, vh @ dagger(vh)):
            assert_close(gram, np.broadcast_to(np.eye(gram.shape[-1]), gram.shape), tolerance)


def test_complete_qr_where_lapack_skips_reflections():
    for a in (np.eye(4, 2), np.zeros((3, 2)), np.array([[2.0, 1], [0, 3], [0, 4]]), 1j * np.eye(3, 1)):
        assert_as_numpy(lambda a: la.qr(a, "complete"), a)


@each_dtype
def test_eig(dtype):
    for a in (draw(2, 4, 4, dtype=dtype), np.array([[0, -1], [1, 0]], dtype), np.zeros((2, 0, 0), dtype)):
        w, v = xp.linalg.eig(a)
        assert w.dtype == v.dtype == np.result_type(dtype, np.complex64)
        assert_close((w, v, xp.linalg.eigvals(a)), (*la.eig(a), la.eigvals(a)), 100 * np.finfo(dtype).eps)


@each_dtype
def test_lstsq(dtype):
    for rows, columns in [(5, 3), (3, 3), (2, 4), (3, 0), (0, 2)]:
        a, b = draw(rows, columns, dtype=dtype), draw(rows, 2, dtype=dtype, seed=1)
        for sides in (b, b[:, 0]):
            got, want = la.lstsq(xp.asarray(a), sides, rcond=-1), la.lstsq(a, sides, rcond=-1)
            assert got[0].dtype == dtype
            assert_close(got, want, 200 * np.finfo(dtype).eps)


def test_lstsq_of_deficient_rank_and_in_a_batch():
    a, b = np.stack([with_singular_values(s, 5, 3) for s in [(2, 1, 0), (3, 2, 1)]]), draw(5)
    x, residuals, rank, _ = xp.linalg.lstsq(a, b)
    want = np.stack([la.lstsq(each, b)[0] for each in a])
    assert_close((x, residuals[:, 0]), (want, ((np.einsum("bij,bj->bi", a, want) - b) ** 2).sum(1)))
    assert rank.tolist() == [2, 3]


def test_lstsq_leaves_a_small_residual_when_ill_conditioned():
    a = np.vander(np.linspace(0, 1, 50), 12)
    b = a @ np.ones(12)
    assert np.abs(a @ np.asarray(xp.linalg.lstsq(a, b)[0]) - b).max() < 1e-13


def test_matrix_rank():
    a = np.stack([with_singular_values(s, 4, 3) for s in [(4, 1, 0), (4, 1, 1e-3)]])
    for options in ({}, {"tol": 2}, {"rtol": 0.1}, {"rtol": np.array([0.5, 1e-9])}):
        assert la.matrix_rank(xp.asarray(a), **options).tolist() == la.matrix_rank(a, **options).tolist()
    assert [xp.linalg.matrix_rank(x).item() for x in ([0, 0], [0, 1], np.zeros((0, 2)))] == [0, 1, 0]


@pytest.mark.parametrize("size", [4, 101])
@pytest.mark.parametrize("trans", [0, "T", 2])
@pytest.mark.parametrize("lower", [False, True])
def test_solve_triangular(size, trans, lower):
    a, b = draw(size, size, dtype=complex) / size + 2 * np.eye(size), draw(size, 2)
    a[(0, -1) if lower else (-1, 0)] = np.nan
    for unit in (False, True):
        want = scipy.linalg.solve_triangular(a, b, trans, lower, unit, check_finite=False)
        assert_close(xp.linalg.solve_triangular(a, b, trans, lower, unit), want, 1e-14)


@each_dtype
def test_expm(dtype):
    a = draw(4, 4, dtype=dtype) * np.array([0, 1e-20, 0.1, 1, 9], dtype)[:, None, None]
    got = xp.linalg.expm(a)
    assert got.dtype == dtype
    assert_close(list(got), list(scipy.linalg.expm(a.astype(complex))), 200 * np.finfo(dtype).eps)
    assert xp.linalg.expm(np.zeros((2, 0, 0), dtype)).shape == (2, 0, 0)


def test_expm_far_from_normal_and_far_from_zero():
    want = [[math.e, 1e12 * math.sinh(1)], [0, 1 / math.e]]
    np.testing.assert_allclose(xp.linalg.expm([[1, 1e12], [0, -1]]), want, rtol=1e-14)
    assert_close(xp.linalg.expm(1e6 * np.array([[-1, 1], [3, -3]])), np.array([[0.75, 0.25]] * 2))
    assert not xp.linalg.expm(-1e300 * np.eye(2)).any()


def test_integers_and_half_precision():
    a = np.array([[4, 2], [2, 10]])
    for function in (la.cholesky, la.inv, la.det, la.eigh, la.qr, la.svd, la.pinv, la.norm, la.slogdet):
        for given, dtype, tolerance in ((a, np.float64, 1e-14), (a.astype(np.float16), np.float16, 1e-3)):
            got = function(xp.asarray(given))
            assert {x.dtype for x in fd.tree.leaves(got)} == {np.dtype(dtype)}
            assert_close(got, function(a), tolerance)


SINGULAR = np.array([[1.0, 0], [2, 0]])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (xp.linalg.inv, "inv: Singular"),
        (lambda a: xp.linalg.solve(a, np.ones(2)), "solve: Singular"),
        (lambda a: xp.linalg.solve_triangular(a, np.ones(2)), "solve_triangular: Singular"),
        (xp.linalg.cholesky, "cholesky: Matrix is not positive definite"),
    ],
)
def test_a_bad_matrix_raises_however_it_is_run(function, message):
    def unused(a):
        function(a)
        return a.sum()

    for run in (function, fd.grad(unused), fd.jit(unused), lambda a: fd.vmap(function)(a[None])):
        with pytest.raises(np.linalg.LinAlgError, match=message):
            run(SINGULAR)


def test_a_bad_matrix_too_large_to_unroll_raises_when_compiled():
    for function in (xp.linalg.inv, xp.linalg.cholesky):
        with pytest.raises(np.linalg.LinAlgError):
            fd.jit(lambda a, function=function: [function(a), a][1])(np.zeros((5, 5)))


def test_singular_matrices_where_there_is_an_answer():
    assert [x.item() for x in xp.linalg.slogdet(SINGULAR)] == [0, -math.inf]
    assert [xp.linalg.cond(SINGULAR, p).item() for p in (None, 1, "fro")] == [math.inf] * 3


@pytest.mark.parametrize("name", ["cholesky", "eigh", "eig", "svd", "svdvals", "qr", "pinv", "expm", "inv"])
def test_nan_stays_in_its_own_matrix(name):
    function, a = getattr(xp.linalg, name), positive_definite(2, 3, 3)
    a[0, 1, 0] = np.nan
    for got, want in zip(*(fd.tree.leaves(function(x)) for x in (a, a[1])), strict=True):
        assert xp.isnan(got[0]).any()
        assert_close(got[1], want)


def test_only_one_triangle_is_read():
    a = positive_definite(3, 3, dtype=complex)
    spoilt = np.where(np.tri(3, dtype=bool), a + 5j * np.eye(3), np.nan)
    for function in (xp.linalg.cholesky, xp.linalg.eigh):
        assert_close(function(spoilt), function(a))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: xp.linalg.det(np.ones(3)), ShapeError, r"det: float64\[3\] is not a matrix"),
        (lambda: xp.linalg.inv(np.ones((2, 3))), ShapeError, "inv: .* not square"),
        (lambda: xp.linalg.solve(np.eye(2), np.ones(3)), ShapeError, "solve: .* 2 rows"),
        (lambda: xp.linalg.lstsq(np.eye(2), 1.0), ShapeError, "lstsq: .* 2 rows"),
        (lambda: xp.linalg.cross(np.ones(2), np.ones(2)), ShapeError, "cross: .* size 3"),
        (lambda: xp.linalg.outer(np.eye(2), np.ones(2)), ShapeError, "outer: .* vectors"),
        (lambda: xp.linalg.norm(np.ones((2, 2, 2)), 2), ShapeError, "norm: .* neither"),
        (lambda: xp.linalg.norm(np.ones(2), "fro"), ArgumentError, "norm: ord"),
        (lambda: xp.linalg.matrix_norm(np.eye(2), ord=3), ArgumentError, "matrix_norm: ord"),
        (lambda: xp.linalg.eigh(np.eye(2), "X"), ArgumentError, "eigh: UPLO"),
        (lambda: xp.linalg.pinv(np.eye(2), 0.1, rtol=0.1), ArgumentError, "pinv: rcond and rtol"),
        (lambda: xp.linalg.matrix_power(np.eye(2), 0.5), DTypeError, "matrix_power: .* integer"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
