"""The routines of native/cpu/linalg/linalg.c, in lanes and in blocks, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.linalg

from fandhe.backends.cpu.native_calls import native_kernel
from fandhe.primitives.linalg import routines
from fandhe.primitives.linalg.determinants import cofactors_p
from tests.numpy.linalg.samples import dagger, draw, positive_definite

pytestmark = [pytest.mark.usefixtures("variant"), pytest.mark.parametrize("dtype", ["f8", "c16"])]

# Counts and sizes on both sides of each change of method.
BATCHES = [(1, 1), (1, 2), (3, 5), (11, 3), (9, 8), (1, 9), (10, 16), (2, 17), (1, 43), (1, 150)]


def assert_near(got, want, tolerance=1e-11):
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)


def test_lu_and_its_solutions(dtype):
    for count, n in BATCHES:
        a = draw(count, n, n, dtype=dtype)
        factors, order, pivots, sign = routines.lu(a)
        rows = np.take_along_axis(a, order[..., None], 1)
        assert_near((np.tril(factors, -1) + np.eye(n)) @ np.triu(factors), rows, 1e-13)
        assert_near(sign, np.linalg.slogdet(a).sign)
        np.testing.assert_allclose(np.log(pivots).sum(-1), np.linalg.slogdet(a).logabsdet, atol=1e-11)
        for b in (*(draw(count, n, k, dtype=dtype) for k in (1, 3, 21)), np.eye(n) + 0 * a):
            for adjoint, matrix in enumerate((a, dagger(a))):
                (x,) = routines.substitute(factors, b, order, adjoint=adjoint)
                assert_near(x, np.linalg.solve(matrix, b), 1e-10)


def test_an_adjoint_system_that_is_large_enough_to_transpose(dtype):
    a, x = draw(401, 401, dtype=dtype), draw(401, 130, dtype=dtype)
    factors, order, *_ = routines.lu(a)
    assert_near(routines.substitute(factors, dagger(a) @ x, order, adjoint=True)[0], x, 1e-10)


def test_triangular_systems_read_one_triangle(dtype):
    for count, n in BATCHES:
        a, b = positive_definite(count, n, n, dtype=dtype), draw(count, n, 2, dtype=dtype)
        for upper, keep in enumerate((np.tri(n, dtype=bool), np.tri(n, dtype=bool).T)):
            for adjoint, matrix in enumerate((a * keep, dagger(a * keep))):
                (x,) = routines.substitute(np.where(keep, a, np.nan), b, upper=upper, adjoint=adjoint)
                assert_near(x, np.linalg.solve(matrix, b))


def test_a_singular_matrix_gives_nan_unless_zero_wins(dtype):
    for count, n in BATCHES[1:]:
        a, b = draw(count, n, n, dtype=dtype), draw(count, n, 2, dtype=dtype) * [0, 1]
        a[0, 0] = 0
        factors, order, _, sign = routines.lu(a)
        (x,) = routines.substitute(factors, b, order, zero_wins=True)
        assert (sign == 0).tolist() == [True] + [False] * (count - 1)
        assert not x[..., 0].any()
        assert np.isnan(x[0, :, 1]).all()
        assert np.isfinite(x[1:]).all()


def test_the_singular_matrices_are_those_that_numpy_finds(dtype):
    for n in (5, 7, 12):
        a = np.random.default_rng(n).integers(-3, 4, (60, n, n)).astype(dtype)
        a[:, -1] = a[:, 0] + a[:, 1]
        singular = np.linalg.slogdet(a).sign == 0
        assert 0 < singular.sum() < len(a)
        np.testing.assert_array_equal(routines.lu(a)[3] == 0, singular)


def test_cholesky(dtype):
    for count, n in BATCHES:
        a = positive_definite(count + 2, n, n, dtype=dtype)
        want = np.linalg.cholesky(a)
        a[0, -1, -1], a[1, -1, 0], want[:2] = -1, np.inf, np.nan
        factor, failed = routines.cholesky(np.where(np.tri(n), a, np.nan))
        assert_near(factor, want)
        assert failed.tolist() == [True] + [False] * (count + 1)


def test_expm_of_the_block_matrix_that_gives_its_derivative(dtype):
    for n in (3, 19):
        a, direction = draw(2, n, n, dtype=dtype) * 20 / n
        doubled = np.block([[a, direction], [0 * a, a]])
        value, slope = scipy.linalg.expm_frechet(a, direction)
        assert_near(routines.expm(doubled)[0], np.block([[value, slope], [0 * a, value]]), 1e-12)
        doubled[-1, -1] += 1
        assert_near(routines.expm(doubled)[0], scipy.linalg.expm(doubled), 1e-12)


def test_expm(dtype):
    for count, n in BATCHES[:-1]:
        a = draw(count, n, n, dtype=dtype) * np.geomspace(20 / n, 1e-3, count)[:, None, None]
        for got, matrix in zip(routines.expm(a)[0], a, strict=True):
            assert_near(got, scipy.linalg.expm(matrix), 1e-12)
    a = np.array(
        [[[0, 1e300], [0, 0]], [[0, 0], [0, 0]], [[np.inf, 0], [0, 0]], [[-1e300, 0], [0, -1e300]]], dtype
    )
    want = [[[1, 1e300], [0, 1]], np.eye(2), np.full((2, 2), np.nan), np.zeros((2, 2))]
    np.testing.assert_allclose(routines.expm(a)[0], want, rtol=1e-15)


def test_cofactors_of_any_rank(dtype):
    for n, lost in (1, 0), (1, 1), (2, 1), (5, 0), (5, 1), (5, 2), (20, 1):
        a, b = draw(2, 3, n, n, dtype=dtype)
        a[:, :lost] = 0
        a[1], b[1] = (x[1] * np.geomspace(1e-30, 1e30, n) for x in (a, b))
        for got, want in zip(routines.cofactors(a, b, along=True)[0], cofactors_p(a, b), strict=True):
            assert_near(got, want)
        if lost < 2:
            for got, want in zip(
                routines.cofactors(a, b * np.nan, along=False)[0], cofactors_p(a), strict=True
            ):
                assert_near(got, want)


def test_lapack_gives_numpys_own_results(dtype):
    for count, m, n in (1, 1, 1), (70, 4, 3), (2, 30, 30):
        a = draw(count + 2, m, n, dtype=dtype)
        square, spoilt = (
            a[:, :n] + dagger(a[:, :n]),
            np.where(np.arange(count + 2) == 1, np.inf, 0)[:, None, None],
        )
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        wide = np.linalg.svd(a.mT, full_matrices=False)
        pairs = [
            (routines.qr(a + spoilt)[:2], np.linalg.qr(a)),
            (routines.svd(a + spoilt, vectors=True), (s, np.concatenate([u, dagger(vh)], 1))),
            (
                routines.svd(a.mT + spoilt, vectors=True),
                (wide.S, np.concatenate([wide.U, dagger(wide.Vh)], 1)),
            ),
            (routines.svd(a + spoilt, vectors=False), [np.linalg.svdvals(a)]),
            (routines.eig(a[:, :n] + spoilt, vectors=True), np.linalg.eig(a[:, :n])),
            (routines.eig(a[:, :n] + spoilt, vectors=False), [np.linalg.eigvals(a[:, :n])]),
            (routines.eigh(square + spoilt, vectors=True), np.linalg.eigh(square)),
            (routines.eigh(square + spoilt, vectors=True, upper=True), np.linalg.eigh(square, "U")),
            (routines.eigh(square + spoilt, vectors=False), [np.linalg.eigvalsh(square)]),
        ]
        for results, references in pairs:
            for got, want in zip(results, references, strict=True):
                assert np.isnan(got[1]).all()
                assert_near(np.delete(got, 1, 0), np.delete(want, 1, 0), 1e-13)


def awkward(m, n, dtype):
    """Matrices that are huge, tiny, zero, of rank one, tied and ordinary, and last one with a NaN."""
    a = draw(13, m, n, dtype=dtype)
    a[0], a[1], a[2], a[3], a[4] = a[0] * 1e300, a[1] * 1e-300, 0, 1, np.eye(m, n)
    a[-1, -1, 0] = np.nan
    return a


@pytest.mark.parametrize("n", [1, 2, 3, 4, 6, 12, 20])
def test_eigh_with_any_sign(dtype, n):
    a = awkward(n, n, dtype)
    a = a + dagger(a)
    w, v = routines.eigh(a, vectors=True, any_sign=True)
    assert np.isnan(w[-1]).all() and np.isnan(v[-1]).all()
    for i, values in enumerate(routines.eigh(a, vectors=False, any_sign=True)[0][:-1]):
        assert_near(values, np.linalg.eigvalsh(a[i]), 1e-14)
        assert_near(v[i] * w[i] @ dagger(v[i]), a[i], 1e-14)
        assert_near(dagger(v[i]) @ v[i], np.eye(n), 1e-14)


@pytest.mark.parametrize(("m", "n"), [(1, 1), (1, 3), (3, 3), (2, 5), (16, 4), (7, 7), (20, 3)])
def test_svd_with_any_sign(dtype, m, n):
    a = awkward(m, n, dtype)
    s, z = routines.svd(a, vectors=True, any_sign=True)
    assert np.isnan(s[-1]).all() and np.isnan(z[-1]).all()
    for i, values in enumerate(routines.svd(a, vectors=False, any_sign=True)[0][:-1]):
        u, v = z[i, :m], z[i, m:]
        assert_near(values, np.linalg.svdvals(a[i]), 1e-14)
        assert_near(u * s[i] @ dagger(v), a[i], 1e-14)
        assert_near(np.stack([dagger(u) @ u, dagger(v) @ v]), np.stack([np.eye(min(m, n))] * 2), 1e-14)


def test_neither_threads_nor_neighbours_change_a_bit(dtype, set_threads):
    def results(a):
        factors, order, *_ = native_kernel(routines.lu)(a)  # which remembers nothing
        return [factors, *routines.substitute(factors, a[..., ::-1], order), *routines.expm(a / a.shape[-1])]

    for a in draw(1, 170, 170, dtype=dtype), draw(999, 4, 4, dtype=dtype):
        set_threads(1)
        alone = results(a[-1:])
        set_threads(3)
        for got, want in zip(results(a), alone, strict=True):
            np.testing.assert_array_equal(got[-1:], want)
