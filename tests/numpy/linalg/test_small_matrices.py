"""Small matrices compile to C of their own, which must agree with LAPACK."""

import itertools

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from tests.numpy.linalg.samples import assert_close, draw, positive_definite

la = xp.linalg


@pytest.mark.parametrize(("size", "dtype"), [(1, "f8"), (2, "f8"), (3, "f4"), (4, "f8")])
def test_values(size, dtype):
    def results(a, b, definite):
        triangular = [la.solve_triangular(definite, b, lower=lower) for lower in (False, True)]
        return la.solve(a, b), la.det(a), la.slogdet(a), la.cholesky(definite), triangular

    # Without pivoting, the permutations would divide by zero or by 1e-20.
    a = np.eye(size, dtype=dtype)[list(itertools.permutations(range(size)))]
    a = np.concatenate([a, a + 1e-20, draw(5, size, size, dtype=dtype)])
    args = a, draw(len(a), size, 2, dtype=dtype), positive_definite(*a.shape, dtype=dtype)
    got = fd.jit(results)(*args)
    assert {x.dtype for x in fd.tree.leaves(got)} == {a.dtype}
    assert_close(got, results(*args), 100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("size", [2, 3])
def test_singular_and_nan_matrices(size):
    def results(a, v):
        def slope(f):
            return lambda a: fd.jvp(f, (a,), (v,))[1]

        gradient = fd.grad(lambda a: la.det(a).sum())
        orders = [la.det, gradient, slope(gradient), slope(slope(gradient)), slope(slope(slope(gradient)))]
        masked = fd.grad(lambda a: la.slogdet(a).logabsdet[1:].sum())
        spoilt = xp.where(np.arange(3)[:, None, None] == 1, np.nan, np.eye(size) + 0 * a)
        return [f(a) for f in orders], la.slogdet(a), masked(a), la.cholesky(spoilt)

    a, v = np.stack([np.zeros((size, size)), np.ones((size, size)), draw(size, size)]), draw(3, size, size)
    for got, want in zip(*(fd.tree.leaves(f(a, v)) for f in (fd.jit(results), results)), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-13)


def test_det_does_not_overflow_on_the_way():
    a = np.stack([np.diag([1e200, 1e200, 1e-200, 3e-200]), np.diag([1e200, 1e200, 1e200, 0])])
    np.testing.assert_allclose(fd.jit(la.det)(a), [3, 0])


def test_they_do_not_leave_c():
    def loss(a):
        return la.det(a) + la.slogdet(a).logabsdet + la.inv(a).sum() + la.cholesky(a).sum()

    def calls_out(size):
        return "cholesky" in str(fd.jit(fd.grad(loss)).lower(np.eye(size)).program).replace("cholesky:", "")

    assert (calls_out(3), calls_out(5)) == (False, True)
