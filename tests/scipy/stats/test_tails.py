"""Far tails and special parameters, against mpmath and closed forms."""

import pickle

import mpmath as mp
import numpy as np
import pytest

import fandhe as fd
from fandhe import errors
from fandhe.scipy import stats


@pytest.mark.parametrize(
    ("ours", "reference", "at"),
    [
        (lambda s: stats.norm.logsf(300.0, 0, s), lambda s: mp.log(mp.ncdf(-300 / s)), 2.0),
        (lambda a: stats.gamma.logsf(2000.0, a), lambda a: mp.log(mp.gammainc(a, 2000) / mp.gamma(a)), 2.5),
        (lambda a: stats.gamma.logcdf(50.0, a), lambda a: mp.log(mp.gammainc(a, 0, 50) / mp.gamma(a)), 900.5),
        (
            lambda c: stats.weibull_min.logcdf(1e-30, c),
            lambda c: mp.log(-mp.expm1(-(mp.mpf(1e-30) ** c))),
            3.0,
        ),
        (lambda a: stats.truncnorm.logpdf(41, a, np.inf), lambda a: mp.log(mp.npdf(41) / mp.ncdf(-a)), 40.0),
        (
            lambda df: stats.t.logpdf(1e200, df),
            lambda df: (
                mp.log(mp.rf(df / 2, 0.5) / mp.sqrt(df * mp.pi))
                - (df + 1) / 2 * mp.log1p(mp.mpf(1e200) ** 2 / df)
            ),
            3.0,
        ),
    ],
)
def test_value_and_slope_in_a_far_tail(ours, reference, at):
    want = [reference(mp.mpf(at)), mp.diff(reference, at)]
    assert list(map(float, fd.value_and_grad(ours)(at))) == pytest.approx(list(map(float, want)), rel=1e-10)


def test_the_light_tail_of_a_skew_normal():
    value, slope = fd.value_and_grad(stats.skewnorm.cdf, 1)(-8.0, 1.0)
    want = [float(mp.ncdf(-8) ** 2), -np.exp(-64) / (2 * np.pi)]
    assert [float(value), float(slope)] == pytest.approx(want, rel=1e-11, abs=0)


def test_slopes_where_a_formula_changes():
    assert fd.grad(lambda c: stats.genpareto.logsf(3.0, c))(0.0) == pytest.approx(4.5)
    assert fd.hessian(lambda c: stats.genpareto.logsf(3.0, c))(0.0) == pytest.approx(-18)
    assert fd.grad(lambda mu: stats.poisson.pmf(1, mu))(0.0) == 1
    assert fd.grad(lambda p: stats.binom.pmf(1, 7, p))(0.0) == 7
    assert fd.grad(lambda kappa: stats.vonmises.logpdf(1.0, kappa))(0.0) == pytest.approx(np.cos(1))
    assert fd.grad(lambda x: stats.gennorm.cdf(x, 2.0))(0.0) == pytest.approx(np.pi**-0.5)
    assert fd.grad(lambda q: stats.gennorm.ppf(q, 2.0))(0.5) == pytest.approx(np.pi**0.5)
    assert fd.grad(stats.laplace.cdf)(0.0) == 0.5


@pytest.mark.parametrize("name", ["gamma", "lognorm", "weibull_min", "invgamma", "invgauss"])
def test_a_point_outside_the_support_adds_nothing_to_a_derivative(name):
    dist = getattr(stats, name)

    def total(p, x):
        return (dist.pdf(x, *p) + dist.cdf(x, *p)).sum()

    p = np.array([2.5, 0.1, 1.5])
    for transform in (fd.grad, fd.jacfwd, fd.hessian):
        np.testing.assert_allclose(
            transform(total)(p, np.array([1.0, -2.0])), transform(total)(p, np.ones(1))
        )


def test_a_quantile_by_bisection_has_higher_derivatives():
    x = float(stats.skewnorm.ppf(0.3, 2.0))
    density, slope = fd.value_and_grad(stats.skewnorm.pdf)(x, 2.0)
    assert float(fd.hessian(stats.skewnorm.ppf)(0.3, 2.0)) == pytest.approx(float(-slope / density**3))


def test_a_discrete_quantile_inverts_the_distribution_function():
    k = np.arange(25.0)
    np.testing.assert_array_equal(stats.poisson.ppf(stats.poisson.cdf(k, 6.0), 6.0), k)
    np.testing.assert_array_equal(stats.binom.isf(stats.binom.sf(k, 30, 0.4), 30, 0.4), k)


def test_frozen_distributions():
    frozen = pickle.loads(pickle.dumps(stats.gamma(3.0, scale=2.0)))
    assert [frozen.mean(), frozen.var(), frozen.moment(3), *frozen.support()] == [
        6,
        12,
        pytest.approx(480),
        0,
        np.inf,
    ]
    assert float(frozen.cdf(x=frozen.interval(0.5)[1])) == pytest.approx(0.75)


def test_errors():
    with pytest.raises(TypeError, match=r"gamma: takes \(x, a, loc, scale\)"):
        stats.gamma.pdf(1.0, scale=2.0)
    with pytest.raises(errors.UnsupportedError, match=r"vonmises\.cdf"):
        stats.vonmises.cdf(0.0, 1.0)
    with pytest.raises(ValueError, match="between 0 and 1"):
        stats.norm.interval(1.5)
    with pytest.raises(ValueError, match="norm: "):
        stats.norm.pdf(np.ones(2), np.ones(3))
    with pytest.raises(np.linalg.LinAlgError):
        stats.multivariate_normal.logpdf(np.ones(2), cov=np.ones((2, 2)))
    with pytest.raises(ValueError, match="sum to 1"):
        stats.dirichlet.pdf([0.5, 0.6], [1, 2])
