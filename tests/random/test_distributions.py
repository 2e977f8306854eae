"""Goodness of fit against SciPy, and derivatives against mpmath."""

from math import inf, nan

import mpmath
import numpy as np
import pytest
from scipy import special, stats

import fandhe as fd
import fandhe.numpy as xp
from fandhe import errors, random
from fandhe.random.gamma_slope import log_slope

KEY, COUNT = random.key(11), 5000
# There are about a hundred tests of fit.
LEAST_P = 1e-4


def assert_follows(samples, cdf):
    assert stats.kstest(np.asarray(samples, float), cdf).pvalue > LEAST_P


def assert_counts_follow(samples, distribution):
    edges = np.unique(distribution.ppf([0.002, *np.linspace(0.05, 0.95, 19), 0.998]))
    edges = edges[distribution.sf(edges) > 0]
    seen = np.bincount(np.searchsorted(edges, np.asarray(samples)), minlength=len(edges) + 1)
    expected = np.diff([0, *distribution.cdf(edges), 1]) * len(samples)
    assert stats.chisquare(seen, expected).pvalue > LEAST_P


CONTINUOUS = [
    ("beta", (0.3, 2.0), stats.beta(0.3, 2)),
    ("beta", (1e6, 3e6), stats.beta(1e6, 3e6)),
    ("cauchy", (), stats.cauchy()),
    ("chisquare", (3,), stats.chi2(3)),
    ("exponential", (), stats.expon()),
    ("f", (3, 7.5), stats.f(3, 7.5)),
    *(("gamma", (a,), stats.gamma(a)) for a in (0.2, 1, 2.5, 1e8)),
    ("generalized_normal", (1.5,), stats.gennorm(1.5)),
    ("gumbel", (), stats.gumbel_r()),
    ("laplace", (), stats.laplace()),
    ("loggamma", (0.05,), stats.loggamma(0.05)),
    ("logistic", (), stats.logistic()),
    ("lognormal", (0.5,), stats.lognorm(0.5)),
    ("maxwell", (), stats.maxwell()),
    ("pareto", (2.5,), stats.pareto(2.5)),
    ("rayleigh", (2.0,), stats.rayleigh(scale=2)),
    *(("t", (df,), stats.t(df)) for df in (0.5, 4, 1e20)),
    ("triangular", (-1.0, 0.0, 3.0), stats.triang(0.25, -1, 4)),
    *(("wald", (mean,), stats.invgauss(mean)) for mean in (1e-3, 2.0, 1e9)),
    ("weibull_min", (2.0, 0.7), stats.weibull_min(0.7, scale=2)),
]


@pytest.mark.parametrize("dtype", [xp.float64, xp.float32])
def test_continuous_distributions(dtype):
    for name, args, distribution in CONTINUOUS:
        samples = getattr(random, name)(KEY, *args, shape=(COUNT,), dtype=dtype)
        assert (samples.shape, samples.dtype) == ((COUNT,), dtype), name
        assert_follows(samples, distribution.cdf)
        assert getattr(random, name)(KEY, *args, shape=(2, 0), dtype=xp.bfloat16).dtype == xp.bfloat16


def test_double_sided_maxwell():
    x = (np.asarray(random.double_sided_maxwell(KEY, 1.0, 2.0, (COUNT,))) - 1) / 2
    assert_follows(x, lambda x: 0.5 + 0.5 * np.sign(x) * stats.maxwell.cdf(abs(x)))


def test_extreme_shapes():
    for a, dtype in [(1e-300, xp.float64), (1e-20, xp.float32)]:
        assert_follows(-a * random.loggamma(KEY, a, (COUNT,), dtype), stats.expon.cdf)
        ends = np.asarray(random.beta(KEY, a, 3 * a, (COUNT,), dtype))
        assert set(ends) == {0, 1} and stats.binomtest(int(ends.sum()), COUNT, 0.25).pvalue > LEAST_P
        assert xp.all(xp.sum(random.dirichlet(KEY, [a, a, a], (50,), dtype) == 1, axis=1) == 1)
    assert_follows((random.gamma(KEY, 1e24, (COUNT,)) - 1e24) / 1e12, stats.norm.cdf)
    assert random.gamma(KEY, [0, 1e300]).tolist() == [0, 1e300]
    assert random.dirichlet(KEY, [0, 2.0]).tolist() == [0, 1]


def test_dirichlet():
    alpha = np.array([[0.1, 1, 5], [2, 2, 40]])
    x = np.asarray(random.dirichlet(KEY, alpha, (COUNT, 2)))
    np.testing.assert_allclose(x.sum(-1), 1)
    for (i, j), a in np.ndenumerate(alpha):
        assert_follows(x[:, i, j], stats.beta(a, alpha[i].sum() - a).cdf)


def test_poisson():
    means = [0.01, 1, 9.99, 10, 37.5, 1e5]
    for lam, column in zip(means, random.poisson(KEY, means, (4 * COUNT, len(means))).T, strict=True):
        assert_counts_follow(column, stats.poisson(lam))
    huge = random.poisson(KEY, 4e18, (COUNT,)) - 4 * 10**18
    assert_follows(huge / 2e9, stats.norm.cdf)
    assert 0.45 < xp.mean(huge % 2) < 0.55


def test_binomial():
    cases = [(1, 0.3), (12, 0.8), (20, 0.5), (19, 0.5), (1000, 0.97), (10**12, 3e-12), (10**9, 0.4)]
    n, p = zip(*cases, strict=True)
    for case, column in zip(cases, random.binomial(KEY, n, p, (4 * COUNT, len(cases))).T, strict=True):
        assert_counts_follow(column, stats.binom(*case))
    assert_follows((random.binomial(KEY, 1e22, 0.5, (COUNT,)) - 5e21) / 5e10, stats.norm.cdf)
    assert random.binomial(KEY, [0, 5, 5], [0.5, 0, 1], dtype=xp.int8).tolist() == [0, 0, 5]


def test_other_discrete_distributions():
    assert_counts_follow(random.geometric(KEY, 0.2, (COUNT,)), stats.geom(0.2))
    assert_follows(random.geometric(KEY, 1e-15, (COUNT,)) * 1e-15, stats.expon.cdf)
    assert random.geometric(KEY, 1.0).item() == 1
    assert_counts_follow((random.rademacher(KEY, (COUNT,)) + 1) / 2, stats.bernoulli(0.5))
    assert_counts_follow(random.bits(KEY, (COUNT,), xp.uint8), stats.randint(0, 256))
    counts = random.multinomial(KEY, 100, [0.05, 0.6, 0.35, 0], shape=(COUNT, 4))
    assert xp.all(xp.sum(counts, axis=1) == 100) and xp.all(counts[:, 3] == 0)
    for i, p in enumerate([0.05, 0.6, 0.35]):
        assert_counts_follow(counts[:, i], stats.binom(100, p))


@pytest.mark.parametrize("method", ["cholesky", "eigh", "svd"])
def test_multivariate_normal(method):
    mean, cov = np.array([1.0, -2.0]), np.array([[[2, 1.2], [1.2, 1]], [[1, 0], [0, 9]]])
    x = np.asarray(random.multivariate_normal(KEY, mean, cov, (COUNT, 2), method=method)) - mean
    for i in range(2):
        assert_follows(np.sum(x[:, i] @ np.linalg.inv(cov[i]) * x[:, i], axis=1), stats.chi2(2).cdf)
    single = random.multivariate_normal(KEY, np.float32(mean), np.float32(cov[0]), method=method)
    assert (single.shape, single.dtype) == ((2,), xp.float32)
    fd.gradcheck(lambda m, c: random.multivariate_normal(KEY, m, c, method=method), (mean, cov[0]))
    if method != "cholesky":
        line = random.multivariate_normal(KEY, np.zeros(3), np.ones((3, 3)), (5,), method=method)
        np.testing.assert_allclose(line, line[:, [1, 2, 0]], atol=1e-6)


def test_orthogonal_and_ball():
    q = random.orthogonal(KEY, 2, (COUNT,), m=3)
    np.testing.assert_allclose(q @ q.mT - np.eye(2), 0, atol=1e-14)
    assert_follows(q[:, 0, 0], stats.uniform(-1, 2).cdf)
    assert_follows(xp.sum(xp.abs(random.ball(KEY, 3, 1, (COUNT,))), axis=1) ** 3, stats.uniform.cdf)


def exact_log_slope(a, log_x):
    """`-(dP/da) / (x * density)`, from mpmath's incomplete gamma function."""
    with mpmath.workdps(60):
        a, x = mpmath.mpf(a), mpmath.exp(log_x)
        limits, sign = ((0, x), -1) if x < max(a, 1) else ((x, mpmath.inf), 1)
        slope = mpmath.diff(lambda a: mpmath.gammainc(a, *limits, regularized=True), a, h=a * 1e-20)
        return float(sign * slope / mpmath.exp(a * mpmath.log(x) - x - mpmath.loggamma(a)))


def test_the_gamma_slope_against_mpmath():
    points = [
        (1e-6, -2e6),
        (1e-6, 1.2),
        *((a, np.log(x)) for a in (0.3, 3.2, 29) for x in (1e-3, 2.99, 3.01, 40)),
    ]
    points += [(a, np.log(a + z * a**0.5)) for a in (50, 3000) for z in (-6, 0, 6)]
    a, log_x = np.array(points).T
    got = log_slope(xp.asarray(a), xp.ones(()), xp.asarray(log_x))
    np.testing.assert_allclose(got, [exact_log_slope(*point) for point in points], rtol=1e-11)
    # For a huge shape, a quantile is `a + z * sqrt(a) + O(1)`.
    x, slope = fd.jvp(lambda a: random.gamma(KEY, a, (9,)), (1e16,), (1.0,))
    np.testing.assert_allclose(slope, 1 + (x - 1e16) / 2e16, rtol=1e-13)


@pytest.mark.parametrize(
    ("name", "distribution"), [("gamma", stats.gamma), ("chisquare", stats.chi2), ("wald", stats.invgauss)]
)
@pytest.mark.parametrize("a", [0.01, 0.7, 20.0])
def test_samples_move_at_a_fixed_quantile(name, distribution, a):
    def first(a):
        return fd.jvp(lambda a: getattr(random, name)(KEY, a, (4,)), (a,), (1.0,))

    (x, slope), (_, curvature) = fd.jvp(first, (a,), (1.0,))
    h = 1e-5 * a
    below, at, above = (distribution.ppf(distribution.cdf(x, a), a + step) for step in (-h, 0, h))
    np.testing.assert_allclose(slope, (above - below) / (2 * h), rtol=1e-5)
    np.testing.assert_allclose(
        curvature, (above - 2 * at + below) / h**2, rtol=1e-2, atol=2e-4 * max(at) / a**2
    )


def test_gradients_of_means_are_unbiased():
    def means(a):
        x = random.beta(KEY, a, 2.0, (COUNT,)), random.dirichlet(KEY, xp.stack([a, 2.0]), (COUNT,))[:, 0]
        return xp.stack([*x, random.loggamma(KEY, a, (COUNT,)), xp.abs(random.t(KEY, a + 5, (COUNT,)))])

    slopes = np.asarray(fd.jvp(means, (0.5,), (1.0,))[1])
    absolute_t = [stats.t(df).expect(abs) for df in (5.49, 5.51)]
    want = [2 / 2.5**2, 2 / 2.5**2, special.polygamma(1, 0.5), np.diff(absolute_t)[0] / 0.02]
    assert np.all(abs(slopes.mean(1) - want) < 4 * stats.sem(slopes, axis=1))


@pytest.mark.parametrize(
    ("name", "args", "error"),
    [
        ("gamma", (-1.0,), errors.ArgumentError),
        ("gamma", (nan,), errors.ArgumentError),
        ("gamma", (1e300, (), xp.float32), errors.ArgumentError),
        ("gamma", ([1, 2], (3,)), errors.ShapeError),
        ("gamma", (1, (), int), errors.DTypeError),
        ("beta", (1, 0), errors.ArgumentError),
        ("dirichlet", (1.0,), errors.ShapeError),
        ("dirichlet", ([0, 0],), errors.ArgumentError),
        ("t", (inf,), errors.ArgumentError),
        ("poisson", (-1,), errors.ArgumentError),
        ("poisson", (1e19,), errors.ArgumentError),
        ("poisson", (1e3, (), xp.int8), errors.ArgumentError),
        ("binomial", (2.5, 0.5), errors.ArgumentError),
        ("binomial", (2, 1.5), errors.ArgumentError),
        ("multinomial", (2, [0, 0]), errors.ArgumentError),
        ("geometric", (0,), errors.ArgumentError),
        ("geometric", (1e-300,), errors.ArgumentError),
        ("triangular", (0, 2, 1), errors.ArgumentError),
        ("gumbel", ((), None, "fine"), errors.ArgumentError),
        ("multivariate_normal", ([0, 0], np.eye(3)), errors.ShapeError),
        ("multivariate_normal", ([0, 0], np.tri(2)), errors.ArgumentError),
        ("multivariate_normal", ([0, 0], np.diag([1, -1]), None, None, "svd"), errors.ArgumentError),
        ("multivariate_normal", ([0, 0], np.eye(2), None, None, "qr"), errors.ArgumentError),
    ],
)
def test_bad_arguments(name, args, error):
    with pytest.raises(error, match=f"^random.{name}: "):
        getattr(random, name)(KEY, *args)
