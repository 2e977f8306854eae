import numpy as np
import pytest
import scipy.special

import fandhe as fd
import fandhe.numpy as xp
from fandhe import errors
from fandhe.scipy import special
from tests.scipy.special.test_table import stacked


def test_a_selection_by_a_traced_mask():
    x = np.array([-1.0, 0.5, 2.0])
    total = fd.vmap(lambda x: xp.sum(special.y0(x[x > 0]) + special.sici(x[x > 0])[1]))(x[None])
    assert total[0] == pytest.approx(sum(scipy.special.y0(x[1:]) + scipy.special.sici(x[1:])[1]))


def test_dtypes_are_scipys():
    x = np.float32([0.5, 2])
    for name, *args in [
        ("jv", 1, x),
        ("airy", x),
        ("erfcx", 1j * x),
        ("eval_legendre", 2, x),
        ("j0", np.arange(2)),
    ]:
        assert stacked(special, name)(*args).dtype == stacked(scipy.special, name)(*args).dtype
    assert fd.grad(lambda x: xp.sum(special.kv(1.5, x)))(x).dtype == np.float32


def test_scipys_ufuncs_take_traced_values_without_adapt():
    def function(x):
        out = xp.zeros(2)
        scipy.special.jv([0, 1], x, out=out)
        return out[0] + scipy.special.lambertw(x).real + scipy.special.zeta(3.0, x) + scipy.special.airy(x)[0]

    w = scipy.special.lambertw(2.0).real
    want = (
        w / (2 + 2 * w) - scipy.special.j1(2.0) - 3 * scipy.special.zeta(4, 2.0) + scipy.special.airy(2.0)[1]
    )
    assert float(fd.grad(function)(2.0)) == pytest.approx(want, rel=1e-12)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: scipy.special.spherical_jn(np.arange(3), x, derivative=True).sum(),
        lambda x: scipy.special.sph_harm_y(2, 1, x, 2 * x).imag + scipy.special.kvp(x, 1.5, 2),
        lambda x: scipy.special.comb(x + 4, 2) + scipy.special.factorial(x) + scipy.special.polygamma(1.0, x),
        lambda x: scipy.special.multigammaln(x + 2, 3) + scipy.special.legendre(3)(x),
        lambda x: scipy.special.softmax([x, 1.0])[0] + scipy.special.logsumexp([x, x * x]),
    ],
)
def test_scipys_python_functions_under_adapt(function):
    value, slope = fd.vmap(fd.value_and_grad(fd.adapt(function)))(np.array([0.7]))
    assert value[0] == pytest.approx(function(0.7), rel=1e-12)
    assert slope[0] == pytest.approx((function(0.70001) - function(0.69999)) / 2e-5, rel=1e-7)


def test_logsumexp_under_adapt_at_ties_and_zero_weights():
    function = fd.adapt(lambda a, b: scipy.special.logsumexp(a, b=b))
    np.testing.assert_allclose(fd.grad(function)(np.ones(2), np.array([1.0, 3.0])), [0.25, 0.75])
    curvature = fd.hessian(function)(np.ones(2), np.array([1.0, 3.0]))
    np.testing.assert_allclose(curvature, np.array([[1, -1], [-1, 1]]) * 3 / 16)
    in_a, in_b = fd.grad(function, (0, 1))(np.array([2.0, 1.0]), np.array([0.0, 2.0]))
    np.testing.assert_allclose([in_a, in_b], [[0, 1], [np.e / 2, 0.5]])
    signed = fd.adapt(lambda a: scipy.special.logsumexp(a, b=[1, -3], return_sign=True))
    slope, sign = fd.grad(signed, has_aux=True)(np.zeros(2))
    np.testing.assert_allclose([*slope, sign], [-0.5, 1.5, -1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: fd.grad(special.hyperu)(1.0, 2.0, 3.0),
            errors.UnsupportedError,
            "hyperu: not differentiable in a",
        ),
        (
            lambda: fd.grad(special.eval_legendre)(2.0, 0.3),
            errors.UnsupportedError,
            "not differentiable in n",
        ),
        (lambda: fd.grad(lambda v: special.jv(v, 1j).real)(1.0), errors.UnsupportedError, "is complex"),
        (lambda: fd.grad(special.eval_gegenbauer, 1)(1.5, 1.0, 0.3), errors.UnsupportedError, "whole degree"),
        (lambda: special.j0(1j), errors.DTypeError, "j0: does not take operands of complex128"),
        (lambda: special.jv(1.0), TypeError, r"jv: takes the arguments \(v, z\)"),
        (lambda: special.jv(np.ones(2), np.ones(3)), ValueError, "jv: "),
        (lambda: special.comb(4, 2, exact=True), errors.UnsupportedError, "exact"),
        (lambda: special.multigammaln(0.5, 3), ValueError, "multigammaln: a must be greater"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
