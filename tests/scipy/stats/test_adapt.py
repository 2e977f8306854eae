"""Programs written for plain SciPy, under `fd.adapt`."""

import numpy as np
import pytest
from scipy import stats

import fandhe as fd
from tests.numpy.support import central_differences

RNG = np.random.default_rng(0)
DATA, POINTS, COUNTS = RNG.gamma(3, size=7), RNG.normal(size=(7, 2)), RNG.poisson(3, 7)
ESTIMATE = stats.gaussian_kde(POINTS.T)
PRIOR, JOINT = stats.lognorm(0.5, scale=2), stats.multivariate_normal([0, 1], [[2, 0.5], [0.5, 1]])
START = np.array([0.6, 1.3])


class Parabola(stats.rv_continuous):
    def _pdf(self, x, a):
        return (a + 3 * x**2) / (a + 1)


PARABOLA = Parabola(a=0, b=1)


def covariance(p):
    return np.array([[p[1], p[0] / 2], [p[0] / 2, 2.0]])


def censored(p):
    model = stats.weibull_min(p[0], scale=p[1])
    return model.logpdf(DATA[:4]).sum() + model.logsf(DATA[4:]).sum() + model.mean() + model.support()[0]


def singular(p):
    direction = np.array([1.0, p[0], 2.0])
    cov = p[1] * np.outer(direction, direction)
    return stats.multivariate_normal.logpdf(0.3 * direction, cov=cov, allow_singular=True)


def regression(p):
    fit = stats.linregress(COUNTS, DATA ** p[0] + p[1] * POINTS[:, 0])
    return fit.slope + fit.pvalue + fit.intercept_stderr


PROGRAMS = {
    "normal": lambda p: stats.norm.logpdf(DATA, p[0], scale=p[1]).sum() + PRIOR.logpdf(p[1]),
    "censored": censored,
    "student": lambda p: stats.t.cdf(1.2, df=4 * p[1], loc=p[0]) + stats.t(4 * p[1]).interval(0.9)[1],
    "counts": lambda p: stats.nbinom.logpmf(COUNTS, p[1], p[0]).sum() + stats.poisson(p[1]).cdf(2),
    "sums": lambda p: (
        stats.betabinom.sf(3, 9, *p) + stats.poisson.entropy(p[1]) + stats.binom.median(9, p[0])
    ),
    "truncated": lambda p: stats.truncnorm.logpdf(DATA, -p[0] / p[1], np.inf, *p).sum(),
    "lists": lambda p: (
        stats.beta.logpdf([p[0], 0.2], [2, p[1]], 3).sum() + stats.gamma.nnlf([p[1], 0, 2], DATA)
    ),
    "not ours": lambda p: stats.burr.logpdf(DATA, *p).sum() + stats.levy(scale=p[0]).cdf(2.0),
    "subclass": lambda p: PARABOLA.logpdf([0.2, 0.7], p[0], scale=p[1]).sum(),
    "joint": lambda p: stats.multivariate_normal.logpdf(POINTS, p, covariance(p)).sum() + JOINT.pdf(p),
    "frozen joint": lambda p: (
        stats.multivariate_normal(cov=covariance(p)).entropy()
        + stats.multivariate_normal(p, p[0]).pdf([0, 1])
    ),
    "singular": singular,
    "joint t": lambda p: (
        stats.multivariate_t(p, covariance(p), df=p[1]).logpdf(POINTS).sum()
        + stats.multivariate_t.entropy(shape=covariance(p), df=p[0])
    ),
    "dirichlet": lambda p: (
        stats.dirichlet([*p, 2]).logpdf([0.2, p[0]])
        + stats.dirichlet.entropy(p)
        + stats.dirichlet.cov(p)[0, 1]
        + stats.dirichlet.var(p)[0]
    ),
    "multinomial": lambda p: (
        stats.multinomial.logpmf([1, 3], 4, p / p.sum())
        + stats.multinomial(5, p / p.sum()).entropy()
        + stats.multinomial.cov(5, p / p.sum())[0, 1]
    ),
    "estimate": lambda p: ESTIMATE(p)[0] + ESTIMATE.logpdf(p)[0],
    "bandwidth": lambda p: (
        stats.gaussian_kde(DATA * p[1], p[0], weights=DATA ** p[0]).logpdf([1, 2]).sum()
        + stats.gaussian_kde(POINTS.T * p[:, None], "silverman").integrate_kde(ESTIMATE)
    ),
    "shape of data": lambda p: (
        stats.skew(DATA ** p[0], keepdims=True)[0]
        + stats.kurtosis(DATA ** p[1], bias=False)
        + stats.zscore(DATA ** p[0])[0]
        + stats.sem(DATA ** p[1])
        + stats.gmean(DATA + p[0])
        + stats.entropy(p, [1, 2])
    ),
    "correlation": lambda p: sum(stats.pearsonr(COUNTS, DATA ** p[0] + p[1] * POINTS[:, 0])),
    "regression": regression,
    "factorised": lambda p: stats.multivariate_normal.logpdf(p, cov=stats.Covariance.from_diagonal(p)),
}
each_program = pytest.mark.parametrize("name", PROGRAMS)


@each_program
def test_value_and_gradient_op_by_op_and_batched(name):
    program = PROGRAMS[name]
    function = fd.value_and_grad(fd.adapt(program))
    want = [program(START), *central_differences(program, START)]
    value, slope = function(START)
    np.testing.assert_allclose([value, *slope], want, rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(np.column_stack(fd.vmap(function)(START[None])), [[value, *slope]], rtol=1e-11)


def test_compiled_hessian():
    function = fd.adapt(lambda p: sum(PROGRAMS[name](p) for name in ("normal", "censored", "joint")))
    want = central_differences(fd.grad(function), START)
    np.testing.assert_allclose(fd.jit(fd.hessian(function))(START), want, rtol=1e-6)


def test_power_transforms_at_their_special_exponents():
    def program(p):
        return (
            stats.boxcox_llf(p[0], DATA) + stats.yeojohnson_llf(p[0], DATA) + stats.yeojohnson(-DATA, p[1])[0]
        )

    at = np.array([0.0, 2.0])
    want = [(program(at + step) - program(at - step)) / 2e-4 for step in 1e-4 * np.eye(2)]
    value, slope = fd.vmap(fd.value_and_grad(fd.adapt(program)))(at[None])
    np.testing.assert_allclose([*value, *slope[0]], [program(at), *want], rtol=1e-6)
    for point in (at, at + 0.5):
        want = [(program(point + step) - program(point - step)) / 2e-4 for step in 1e-4 * np.eye(2)]
        np.testing.assert_allclose(fd.grad(fd.adapt(program))(point), want, rtol=1e-6)


def test_op_by_op_the_rest_is_followed():
    def program(p):
        draws = stats.norm(p[0], p[1]).rvs(3, random_state=0)
        return (draws**2).sum() + stats.expon.moment(5, scale=p[1]) + stats.burr(*p).ppf(0.3)

    np.testing.assert_allclose(
        fd.grad(fd.adapt(program))(START), central_differences(program, START), rtol=1e-6
    )


def test_nan_in_batched_data_is_passed_on_or_refused():
    data = np.array([[1.0, 2, 4, np.nan]])
    assert np.isnan(fd.vmap(fd.adapt(stats.skew))(data))
    with pytest.raises(ValueError, match="skew: the input contains NaN"):
        fd.vmap(fd.adapt(lambda x: stats.skew(x, nan_policy="omit")))(data)
