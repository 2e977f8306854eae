"""Small cases for the kernels that check.c leaves out, on every instruction set. sanitize.sh starts it.

The sizes leave vectors partly filled, and lie on both sides of each change of method.
"""

import itertools

import numpy as np
import scipy.linalg
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import fandhe.numpy as xp
from fandhe import nn, random
from fandhe.backends.cpu import kernels, library
from fandhe.control.fused_rows import rowwise_p
from fandhe.primitives.linalg import routines
from fandhe.primitives.sort import argsort_p
from tests.backends.cpu import test_linalg as linalg
from tests.backends.cpu.test_fourier_and_sort import argsort, fourier, hard_keys
from tests.compiler.helpers import normal
from tests.compiler.test_complex import gaussian
from tests.nn.test_attention import assert_close, by_formulas, with_gradients
from tests.scipy.linalg import test_values
from tests.scipy.linalg.cases import CASES


def linear_algebra():
    linalg.BATCHES = [(1, 1), (11, 3), (1, 9), (1, 19), (1, 37)]
    for dtype in ("f8", "c16"):
        linalg.test_lu_and_its_solutions(dtype)
        linalg.test_triangular_systems_read_one_triangle(dtype)
        linalg.test_a_singular_matrix_gives_nan_unless_zero_wins(dtype)
        linalg.test_cholesky(dtype)
        linalg.test_expm_of_the_block_matrix_that_gives_its_derivative(dtype)
        linalg.test_cofactors_of_any_rank(dtype)
        linalg.test_lapack_gives_numpys_own_results(dtype)
        linalg.test_eigh_with_any_sign(dtype, 3)
        linalg.test_svd_with_any_sign(dtype, 2, 5)
        for a in (linalg.draw(5, 3, 3, dtype=dtype), linalg.draw(1, 19, 19, dtype=dtype)):
            linalg.assert_near(routines.expm(a)[0], scipy.linalg.expm(a))


def transforms(dtype):
    for outer, n, inner in (3, 1, 1), (19, 14, 1), (2, 15, 19), (1, 67, 2), (2, 200, 1), (1, 12, 3):
        z = gaussian(outer, n, inner).astype(np.result_type(dtype, 1j))
        for kind, x in (("fft", z), ("ifft", z), ("rfft", z.real), ("irfft", z[:, : n // 2 + 1])):
            found = fourier(x, kind=kind, n=n, axis=1, norm="ortho")
            assert_allclose(found, getattr(np.fft, kind)(x, n, 1, "ortho"), atol=1e-5)


def sorting():
    for n in (1, 13, 65, 300):
        for i, x in enumerate(hard_keys(np.random.default_rng(0), (1, n, 1 + n % 2))):
            params = {"axis": 1, "descending": i % 2 == 1, "count": n // 16 if i % 3 else n}
            assert_array_equal(argsort(x, **params), argsort_p.evaluate(x, **params))


def attention(dtype):
    for queries, keys, p in (2, 37, 0.0), (13, 67, 0.3), (67, 9, 0.0):
        q, k, v, cotangent = (normal(1, rows, 5, dtype=dtype) for rows in (queries, keys, keys, queries))
        bias = np.where(np.arange(keys) == 3, -np.inf, np.tri(queries, keys)).astype(dtype)
        options = {"dropout_p": p, "key": random.key(0)}
        kept = np.asarray(nn.dropout(np.ones((1, queries, keys)), p, key=options["key"]))
        wanted = by_formulas(q, k, v, cotangent, bias, kept)
        assert_close(with_gradients(q, k, v, cotangent, bias, **options), wanted, 1e-4)
        wanted = by_formulas(q, k, v, cotangent, np.where(np.tri(queries, keys) * bias > 0, 0, -np.inf), kept)
        v[:, 3] = np.nan
        assert_close(with_gradients(q, k, v, cotangent, bias > 0, is_causal=True, **options), wanted, 1e-4)


def rows(dtype):
    x = normal(3, 37, dtype=dtype)
    for function in ("gelu", "standardize"):
        for args in ((x,), (x, x[::-1])):
            found, wanted = (f(*args, function=function, eps=1e-5) for f in (rowwise_p, rowwise_p.expand))
            assert_allclose(found, wanted, atol=1e-5)


def half_weights():
    for half in (np.float16, xp.bfloat16):
        w = normal(35, 37).astype(half)
        for x in (normal(m, 35, dtype=np.float32) for m in (1, 3, 7)):
            for b in (w, w.T.copy().T):
                assert_allclose(kernels.matmul(x, b), x @ w.astype(float), atol=1e-4)
        x, w = normal(2, 260, dtype=np.float32), normal(260, 69).astype(half)
        assert_allclose(kernels.matmul(x, w), x @ w.astype(float), atol=1e-4)


def special_functions(dtype):
    x = np.array([1e-3, 0.3, 0.999, 1, 7.5, 30], dtype)
    edges = np.array([0, -1, -2.5, 1e30, np.inf, -np.inf, np.nan], dtype)
    cases = {"gamma": [x], "polygamma": [2, x], "gammainc": [x[:, None], x], "gammaincc": [x[:, None], x]}
    for name, args in (cases | {"betainc": [x[:, None], x, dtype(0.4)]}).items():
        function = getattr(xp.special, name)
        assert_allclose(function(*args), getattr(scipy.special, name)(*args), 1e-4, 1e-30)
        assert np.isnan(
            np.asarray(function(*(a if np.isscalar(a) else np.resize(edges, 7) for a in args)))[-1]
        )


def structured_systems():
    for name in ("band", "toeplitz", "lu", "qr", "tridiagonal", "sqrtm", "sylvester"):
        for case, is_complex in itertools.product((each for each in CASES if name in each), (False, True)):
            test_values.test_values_and_slopes_are_those_of_scipy(case, is_complex)


if __name__ == "__main__":
    for variant in library.variants():
        print(variant, flush=True)
        library.use_variant(variant)
        linear_algebra()
        sorting()
        half_weights()
        for dtype in (np.float32, np.float64):
            transforms(dtype)
            attention(dtype)
            rows(dtype)
    for dtype in (np.float32, np.float64):
        special_functions(dtype)
    structured_systems()
