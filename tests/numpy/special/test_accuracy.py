"""Values, and first and second derivatives in every mode, against mpmath from tiny to infinite arguments."""

import itertools
from math import inf, nan

import mpmath as mp
import numpy as np
import pytest
import scipy.special

import fandhe as fd
import fandhe.numpy as xp
from fandhe.numpy import special

TINY = [1e-300, 1e-200, 1e-100, 1e-20, 1e-8, 1e-3]
ORDINARY = [0.1, 0.3, 0.5, 0.9, 1.0, 1.5, 2.0, 2.6, 4.9, 7.9, 8.1, 9.7, 10.0, 10.3, 25.0]
HUGE = [37.0, 1e3, 1e8, 1e20, 1e100, 1e200, 1e300]
POSITIVE = TINY + ORDINARY + HUGE
REAL = [0.0, *POSITIVE, *(-x for x in POSITIVE)]
UNIT = [*TINY, 0.074, 0.076, 0.2, 0.3, 0.5, 0.5 + 1e-12, 0.74, 0.9, 0.99, 1 - 1e-10, 1 - 2**-53]
BETWEEN_POLES = [-1e-100, -1e-9, -0.3, -0.75, -1 - 1e-10, -3.25, -7 + 1e-9, -20.1, -1000.4]
NEAR_ZEROS = [1 + 1e-9, 1 - 1e-12, 2 + 1e-10, 1.4616321449683622, 1.46163]


@pytest.fixture(autouse=True)
def precision():
    with mp.workdps(60):
        yield


def assert_close(got, want, rtol):
    np.testing.assert_allclose(np.asarray(got), np.array(want, float), rtol=rtol, atol=1e-305)


def derivatives(f, x):
    """Of an elementwise `f`: the value, the slope in both modes, and the curvature in all four."""

    def forward(f):
        return lambda x: fd.jvp(f, (x,), (xp.ones_like(x),))[1]

    def reverse(f):
        return fd.grad(lambda x: xp.sum(f(x)))

    slopes = [forward(f), reverse(f)]
    return [[f(x)], [g(x) for g in slopes], [mode(g)(x) for g in slopes for mode in (forward, reverse)]]


def check(found, wanted, rtol):
    for results, want in zip(found, zip(*wanted, strict=True), strict=True):
        for got in results:
            assert_close(got, want, rtol)


def tail(x):
    """The normal distribution's upper tail. Far out, where mpmath overflows, it is a continued fraction."""
    if abs(x) < 1e4:
        return mp.ncdf(-x)
    return 1 - tail(-x) if x < 0 else mp.npdf(x) / (x + 1 / (x + 2 / (x + 3 / (x + 4 / x))))


def erf(x):
    slope = 2 / mp.sqrt(mp.pi) * mp.exp(-x * x)
    return mp.erf(x), slope, -2 * x * slope


def erfc(x):
    return 2 * tail(x * mp.sqrt(2)), -erf(x)[1], -erf(x)[2]


def log_ndtr(x):
    with mp.workdps(1300 if x < -1e4 else 60):
        hazard = mp.npdf(x) / tail(-x)
        return mp.log(tail(-x)) if x < 0 else mp.log1p(-tail(x)), hazard, -hazard * (x + hazard)


def ndtri(p):
    x = mp.mpf(scipy.special.ndtri(float(p)))
    for _ in range(3):
        x -= (mp.ncdf(x) - p) / mp.npdf(x)
    return x, 1 / mp.npdf(x), x / mp.npdf(x) ** 2


def erfinv(y):
    x = mp.erfinv(y) if abs(y) < 0.5 else -mp.sign(y) * ndtri((1 - abs(y)) / 2)[0] / mp.sqrt(2)
    return x, 1 / erf(x)[1], 2 * x / erf(x)[1] ** 2


def expit(x):
    slope = mp.sech(x / 2) ** 2 / 4
    return 1 / (1 + mp.exp(-x)), slope, -slope * mp.tanh(x / 2)


def sinc(x):
    with mp.workdps(1300):
        t = mp.pi * x
        s, c = mp.sin(t), mp.cos(t)
        return s / t, (c - s / t) / x, ((2 - t * t) * s / t - 2 * c) / x**2


def polygammas(n):
    return lambda x: [mp.psi(n + k, x) for k in range(3)]


GAMMA = POSITIVE + BETWEEN_POLES + NEAR_ZEROS
SWEEPS = {
    "erf": (special.erf, erf, REAL),
    "erfc": (special.erfc, erfc, REAL),
    "ndtr": (special.ndtr, lambda x: (tail(-x), mp.npdf(x), -x * mp.npdf(x)), REAL),
    "log_ndtr": (special.log_ndtr, log_ndtr, REAL),
    "ndtri": (special.ndtri, ndtri, UNIT),
    "erfinv": (special.erfinv, erfinv, [0.0, *UNIT, *(-x for x in UNIT)]),
    "expit": (special.expit, expit, REAL),
    "logit": (
        special.logit,
        lambda p: (mp.log(p / (1 - p)), 1 / (p * (1 - p)), (2 * p - 1) / (p * (1 - p)) ** 2),
        UNIT,
    ),
    "entr": (special.entr, lambda x: (-x * mp.log(x), -1 - mp.log(x), -1 / x), POSITIVE),
    "xlogy": (lambda y: special.xlogy(3, y), lambda y: (3 * mp.log(y), 3 / y, -3 / y**2), POSITIVE),
    "xlog1py": (
        lambda y: special.xlog1py(3, y),
        lambda y: (3 * mp.log1p(y), 3 / (1 + y), -3 / (1 + y) ** 2),
        [0.0, -1e-30, -1 + 1e-12, *POSITIVE],
    ),
    "gammaln": (special.gammaln, lambda x: (mp.re(mp.loggamma(x)), mp.psi(0, x), mp.psi(1, x)), GAMMA),
    "digamma": (special.digamma, polygammas(0), [*GAMMA, -100.5]),
    "polygamma3": (lambda x: special.polygamma(3, x), polygammas(3), GAMMA),
    "polygamma40": (lambda x: special.polygamma(40, x), polygammas(40), [*ORDINARY, 37.0, 1e3, 1e8, -0.3]),
    "cbrt": (xp.cbrt, lambda x: (mp.cbrt(x), mp.cbrt(x) / x / 3, mp.cbrt(x) / x / x * -2 / 9), POSITIVE),
    "rsqrt": (xp.rsqrt, lambda x: (x**-0.5, -0.5 * x**-1.5, 0.75 * x**-2.5), POSITIVE),
    "exp2": (xp.exp2, lambda x: [2**x * mp.log(2) ** k for k in range(3)], [x for x in REAL if abs(x) < 1e9]),
    "sinc": (xp.sinc, sinc, [*TINY, 0.1, 0.31, 0.33, -0.9, 2.6, 1000.25]),
}


@pytest.mark.parametrize("name", SWEEPS)
def test_sweep(name):
    f, reference, points = SWEEPS[name]
    check(derivatives(f, xp.asarray(points)), [reference(mp.mpf(x)) for x in points], 1e-12)


def test_sweep_compiled():
    def sweep(points):
        return {name: [each[-1:] for each in derivatives(SWEEPS[name][0], x)] for name, x in points.items()}

    found = fd.jit(sweep)({name: np.array(row[2]) for name, row in SWEEPS.items()})
    for name, (_, reference, points) in SWEEPS.items():
        check(found[name], [reference(mp.mpf(x)) for x in points], 1e-12)


@pytest.mark.parametrize(
    ("f", "x", "want"),
    [
        (special.erf, inf, (1, 0, 0)),
        (special.erfc, -inf, (2, 0, 0)),
        (special.ndtr, -inf, (0, 0, 0)),
        (special.log_ndtr, inf, (0, 0, 0)),
        (special.log_ndtr, -inf, (-inf, inf, -1)),
        (special.ndtri, 0.0, (-inf, inf, -inf)),
        (special.erfinv, 1.0, (inf, inf, inf)),
        (special.expit, inf, (1, 0, 0)),
        (special.logit, 0.0, (-inf, inf, -inf)),
        (special.logit, 1.0, (inf, inf, inf)),
        (special.entr, 0.0, (0, inf, -inf)),
        (special.entr, inf, (-inf, -inf, 0)),
        (lambda y: special.xlogy(0, y), 0.0, (0, 0, 0)),
        (lambda y: special.xlog1py(0, y), -1.0, (0, 0, 0)),
        (special.gammaln, inf, (inf, inf, 0)),
        (special.gammaln, 0.0, (inf, -inf, inf)),
        (special.digamma, inf, (inf, 0, 0)),
        (lambda a: special.betaln(a, 2.0), inf, (-inf, 0, 0)),
        (lambda x: special.betainc(2, 3, x), 0.0, (0, 0, 12)),
        (lambda x: special.betainc(1, 3, x), 0.0, (0, 3, -6)),
        (lambda x: special.betainc(3, 2, x), 1.0, (1, 0, -12)),
        (lambda x: special.betaincc(300, 200, x), 1.0, (0, 0, 0)),
        (xp.sinc, 0.0, (1, 0, -(np.pi**2) / 3)),
        (xp.cbrt, inf, (inf, 0, 0)),
        (xp.rsqrt, inf, (0, 0, 0)),
    ],
)
def test_limits(f, x, want):
    check(derivatives(f, xp.asarray([x])), [want], 1e-14)


UNARY = ["erf", "erfc", "erfinv", "ndtr", "ndtri", "log_ndtr", "expit", "logit", "entr", "gammaln", "digamma"]
AWKWARD = np.array([nan, inf, -inf, 0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -1e30])


def test_awkward_arguments_agree_with_scipy():
    def values(module, x):
        found = {name: getattr(module, name)(x) for name in UNARY}
        return found | {name: getattr(module, name)(x[:, None], x) for name in ("xlogy", "xlog1py")}

    with np.errstate(all="ignore"):
        want = values(scipy.special, AWKWARD)
    for found in (values(special, AWKWARD), fd.jit(lambda x: values(special, x))(AWKWARD)):
        for name in want:
            np.testing.assert_allclose(found[name], want[name], rtol=1e-14, err_msg=name)


def test_single_precision():
    x = np.concatenate([np.linspace(0.001, 0.999, 301), np.geomspace(1e-30, 1e18, 300)]).astype(np.float32)
    x = np.concatenate([x, -x[x < 0.4], np.float32([-3.2, -4.1, -12.3])])

    def values(x):
        return {name: getattr(special, name)(x) for name in UNARY}

    for found in (values(x), fd.jit(values)(x)):
        for name, got in found.items():
            assert got.dtype == np.float32
            want = getattr(scipy.special, name)(x.astype(float))
            np.testing.assert_allclose(got, want, rtol=2e-5, atol=1e-37, err_msg=name)


def test_betaln():
    sizes = [1e-100, 1e-9, 0.4, 3.0, 9.5, 10.5, 300.0, 1e9, 1e140]
    pairs = [*itertools.product(sizes, sizes), (-0.3, 2.2), (1e15, -0.3), (-2.7, -1.4)]
    a, b = map(xp.asarray, zip(*pairs, strict=True))
    wanted, mixed = [], []
    with mp.workdps(270):
        for x, y in (map(mp.mpf, pair) for pair in pairs):
            value = mp.re(mp.loggamma(x) + mp.loggamma(y) - mp.loggamma(x + y))
            mixed.append(-mp.psi(1, x + y))
            wanted.append((value, mp.psi(0, x) - mp.psi(0, x + y), mp.psi(1, x) + mixed[-1]))
    check(derivatives(lambda a: special.betaln(a, b), a), wanted, 1e-12)
    check(derivatives(lambda a: special.betaln(b, a), a), wanted, 1e-12)
    assert_close(fd.vmap(fd.grad(fd.grad(special.betaln), 1))(a, b), mixed, 1e-12)


def test_incomplete_beta_against_scipy():
    sizes = [1e-20, 1e-5, 0.009, 0.02, 0.5, 1.0, 2.0, 9.0, 31.0, 1e3, 1e6]
    a, b, spread = np.meshgrid(sizes, sizes, [-20, -3, -1, -0.1, 0, 0.3, 1, 5, 20], sparse=True)
    near_the_mean = (a + spread * np.sqrt(a * b / (a + b + 1))) / (a + b)
    for x in (np.clip(near_the_mean, 0, 1), np.array([1e-100, 1e-12, 1e-3, 0.2, 0.5, 0.9, 1 - 1e-9])):
        for name in ("betainc", "betaincc"):
            want = getattr(scipy.special, name)(a, b, x)
            np.testing.assert_allclose(getattr(special, name)(a, b, x), want, rtol=2e-11, atol=1e-250)


def test_incomplete_beta_at_the_edges():
    a, b, x = np.meshgrid(*[[nan, -1, 0, 2, inf]] * 2, [nan, -0.1, 0, 0.3, 1, 1.1])
    assert_close(special.betainc(a, b, x), scipy.special.betainc(a, b, x), 1e-14)
    assert_close(special.betaincc(a, b, x), scipy.special.betaincc(a, b, x), 1e-14)


def test_incomplete_beta_derivatives():
    cases = [
        *itertools.product([0.3, 1.0, 2.0, 3.0, 40.0], [0.3, 1.0, 7.0], [1e-150, 1e-9, 0.37, 1 - 1e-9]),
        (1e4, 3e4, 0.253),
        (1e6, 1e6, 0.501),
        (2.0, 1e9, 3e-9),
        (1.0, 1e6, 1e-30),
    ]
    a, b, x = map(xp.asarray, zip(*cases, strict=True))
    wanted = []
    for p, q, t in (map(mp.mpf, case) for case in cases):
        density = t ** (p - 1) * (1 - t) ** (q - 1) / mp.beta(p, q)
        wanted.append((density, density * ((p - 1) / t - (q - 1) / (1 - t))))
    check(derivatives(lambda x: special.betainc(a, b, x), x)[1:], wanted, 1e-11)
    check(derivatives(lambda x: -special.betaincc(a, b, x), x)[1:], wanted, 1e-11)


@pytest.mark.parametrize("gap", [0.0, 1e-9, 1.0, 20.0, 40.0, 700.0, 1e300])
def test_a_dominant_element_keeps_relative_accuracy(gap):
    """With two elements these are the softplus and the sigmoid of their gap."""
    p, slope, bend = expit(mp.mpf(gap))
    rest = mp.log1p(mp.exp(-gap))

    def of_gap(f):
        return derivatives(lambda t: f(xp.stack([t, t * 0 - gap]), axis=0), xp.asarray([0.0]))

    check(of_gap(special.logsumexp), [(rest, p, slope)], 1e-13)
    check(
        of_gap(lambda x, axis: special.log_softmax(x, axis)[0]),
        [(-rest, expit(-mp.mpf(gap))[0], -slope)],
        1e-13,
    )
    found = of_gap(lambda x, axis: special.softmax(x, axis)[0])
    check(found[:2], [(p, slope)], 1e-13)
    for got in found[2]:
        assert abs(float(got[0]) - bend) <= 1e-14 * slope + 1e-305


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["gammaln", "digamma", "ndtri", "betaln"])
def test_a_scalar_gets_the_result_of_an_array(name, dtype):
    x = np.array([*AWKWARD, 0.01, 1e-30, 30, -3.3], dtype)
    args = (x, x[::-1]) if name == "betaln" else (x,)
    singly = np.stack([np.asarray(getattr(special, name)(*each)) for each in zip(*args, strict=True)])
    np.testing.assert_array_equal(singly, np.asarray(getattr(special, name)(*args)), strict=True)


@pytest.mark.parametrize("name", UNARY)
def test_a_dense_grid_agrees_with_scipy(name):
    """This crosses every seam between two approximations. The offset keeps clear of the poles."""
    x = np.concatenate([np.linspace(-12, 12, 4801) + 1e-3, np.geomspace(1e-40, 1, 2000)])
    near_a_zero = 1e-14 if name in ("gammaln", "digamma") else 0
    want = getattr(scipy.special, name)(x)
    if name == "digamma":
        # Beside a pole, SciPy is itself out by 1e-13.
        want[:2400:200] = [mp.psi(0, each) for each in x[:2400:200]]
    np.testing.assert_allclose(getattr(special, name)(x), want, rtol=1e-13, atol=near_a_zero)
