from math import inf, nan

import ml_dtypes
import numpy as np
import pytest
import scipy.special
import scipy.stats

import fandhe as fd
import fandhe.numpy as xp
from fandhe import errors
from fandhe.numpy import special

RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.normal(size=(2, 3, 4)) * 3, RNG.normal(size=(3, 4))
EXTREME = np.array([[-inf, -inf], [-inf, 1], [inf, 800], [inf, inf], [nan, 0], [0, -40], [1e300, 1e300]])


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (X, {}),
        (X, {"axis": 1}),
        (X, {"axis": (2, 0), "keepdims": True}),
        (X, {"axis": -1, "b": abs(WEIGHTS)}),
        (X, {"axis": -1, "b": WEIGHTS}),
        (X, {"axis": -1, "b": WEIGHTS, "return_sign": True}),
        (X, {"return_sign": True}),
        (X + 1j * WEIGHTS, {"axis": 0}),
        (X + 1j * WEIGHTS, {"axis": 0, "return_sign": True}),
        (X.astype(np.float32), {"axis": 0}),
        (EXTREME, {"axis": 1}),
        (EXTREME, {"axis": 1, "b": 2.0}),
        ([1e4, inf, 1.0], {"b": [0, 0, 2]}),
        ([0.0, -50.0], {"b": [1, -3]}),
        ([1.0, 1.0], {"b": [1, -1], "return_sign": True}),
        (np.zeros((2, 0)), {"axis": 1}),
        ([1, 2], {}),
        (3.0, {}),
    ],
)
def test_logsumexp(x, options):
    found, wanted = (fd.tree.leaves(module.logsumexp(x, **options)) for module in (special, scipy.special))
    for got, want in zip(found, wanted, strict=True):
        np.testing.assert_allclose(np.asarray(got), want, rtol=20 * np.finfo(want.dtype).eps, strict=True)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("axis", [None, -1, (0, 1)])
def test_softmax(name, axis):
    for x in (X, EXTREME[[0, 1, 4, 6]]):
        with np.errstate(all="ignore"):
            want = getattr(scipy.special, name)(x, axis)
        np.testing.assert_allclose(getattr(special, name)(x, axis), want, rtol=1e-13, atol=1e-15)


def mixture(x, b):
    sums = special.logsumexp(x, 1), special.logsumexp(x, 1, b, return_sign=True)[0]
    return (*sums, special.softmax(x, 0), special.log_softmax(x, 1), special.xlog1py(x, b * b))


def test_transforms_of_the_reductions():
    x, b = np.array([[1.0, 1.0, -2.0], [0.3, 2.0, 1.0]]), np.array([2.0, 0.0, -0.5])
    fd.gradcheck(mixture, (x, b), order=2)
    batch = np.stack([x, -x])
    wanted = zip(*(mixture(xp.asarray(each), xp.asarray(b)) for each in batch), strict=True)
    for got, want in zip(fd.jit(fd.vmap(mixture, (0, None)))(batch, b), wanted, strict=True):
        np.testing.assert_allclose(got, np.stack(want), rtol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_masked_elements_get_no_gradient(dtype):
    x = np.array([[-inf, 0, 0], [-inf, -inf, -inf]], dtype)
    np.testing.assert_array_equal(
        fd.grad(lambda x: special.logsumexp(x, 1).sum())(x), [[0, 0.5, 0.5], [0, 0, 0]]
    )
    np.testing.assert_array_equal(fd.grad(lambda x: special.log_softmax(x)[1])(x[0]), [0, 0.5, -0.5])
    np.testing.assert_array_equal(fd.grad(lambda x: special.softmax(x)[1])(x[0]), [0, 0.25, -0.25])


def test_polygamma_takes_an_array_of_orders():
    n, x = np.arange(6)[:, None], np.array([0.2, 3.0, 50.0])
    for f in (special.polygamma, fd.jit(special.polygamma)):
        np.testing.assert_allclose(f(n, x), scipy.special.polygamma(n, x), rtol=1e-13)
    assert np.isnan(special.polygamma(-1, 2.0).item())


@pytest.mark.parametrize("name", special.__all__)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_the_dtype_is_kept(name, dtype):
    leading = {"betainc": (2, 3), "betaincc": (2, 3)}.get(name, ())
    binary = ("betaln", "chdtr", "chdtrc", "gammainc", "gammaincc", "polygamma", "xlogy", "xlog1py")
    leading = (2,) if name in binary else leading
    x = np.array([0.25, 0.625], dtype)
    got = getattr(special, name)(*leading, x)
    assert got.dtype == dtype
    want = getattr(scipy.special, name)(*leading, x.astype(float))
    np.testing.assert_allclose(
        np.asarray(got).astype(float), want, rtol=4 * float(ml_dtypes.finfo(dtype).eps)
    )
    assert getattr(special, name)(*leading, x[:0, None]).size == (name == "logsumexp")


def test_gamma():
    x = np.array([-inf, -200.5, -3, -2.5, -0.0, 0, 1e-310, 0.5, 20, 171.5, 172, inf, nan])
    np.testing.assert_allclose(special.gamma(x), scipy.special.gamma(x), rtol=1e-14)
    assert special.gamma([1, 5, 11]).tolist() == [1, 24, 3628800]


@pytest.mark.parametrize("name", ["gammainc", "gammaincc", "chdtr", "chdtrc"])
def test_incomplete_gamma(name):
    a = np.array([-1, 0, 1e-20, 1e-3, 0.011, 0.5, 1, 9.5, 10, 300, 1e5, inf, nan])[:, None]
    x = np.array([-1, 0, 1e-200, 1e-3, 0.9, 1.5, 10, 11, 290, 700, 1e5 - 300, 1e5 + 9, 1e300, inf, nan])
    want = getattr(scipy.special, name)(a, x)
    np.testing.assert_allclose(getattr(special, name)(a, x), want, rtol=2e-11, atol=1e-300)


def test_the_slopes_of_the_chi_square_tail():
    v, x = np.array([1, 2, 4, 7, 600, 5]), np.array([0.3, 0, 0, 9, 590, 1e300])
    slope = fd.grad(lambda x: special.chdtrc(v, x).sum())
    np.testing.assert_allclose(slope(x), -scipy.stats.chi2.pdf(x, v), rtol=1e-12)
    fd.gradcheck(lambda x: special.chdtrc(v[3:5], x), (x[3:5],))


def test_more_elements_than_one_block():
    x = np.linspace(0.01, 30, 40_000).reshape(200, 200).T
    np.testing.assert_allclose(special.betaln(x, x[0]), scipy.special.betaln(x, x[0]), atol=1e-12)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: special.erf(1j), errors.DTypeError, "erf: needs real"),
        (lambda: special.polygamma(1.5, 2.0), errors.DTypeError, "polygamma: the order"),
        (lambda: special.betaln([1, 2], [1, 2, 3]), errors.ShapeError, "betaln: shapes"),
        (lambda: special.softmax([1.0], axis=1), errors.AxisError, "softmax: axis"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_debug_nans_raises_no_false_alarm():
    def total(x):
        unary = "erf erfinv ndtri log_ndtr logit entr gammaln digamma logsumexp log_softmax".split()  # noqa: SIM905
        terms = [getattr(special, name)(x) for name in unary]
        terms += [special.betaln(x, 20), special.betainc(2, 3, x), special.polygamma(2, x), xp.sinc(x - 0.5)]
        terms += [special.log_ndtr(-100 * x), special.xlog1py(0, [-1, -2]), special.xlogy(0, x - 0.5)]
        return sum(map(xp.sum, terms))

    x = np.array([0.01, 0.5, 0.9])
    with fd.debug_nans():
        checked = fd.grad(total)(x)
    np.testing.assert_array_equal(checked, fd.grad(total)(x))
