"""Every method of every distribution against SciPy, and its derivatives against finite differences.

FANDHE_TEST_ALL=1 adds the slower derivatives.
"""

import os
import warnings

import numpy as np
import pytest
import scipy.stats

import fandhe as fd
from fandhe.scipy import stats
from fandhe.scipy.stats.distribution import Discrete, Distribution

# A list of values for each shape. Integers are not differentiated.
SHAPES = {
    **dict.fromkeys(("norm", "cauchy", "laplace", "logistic", "expon", "maxwell", "rayleigh", "uniform"), ()),
    **dict.fromkeys(("halfnorm", "halfcauchy", "gumbel_r", "gumbel_l"), ()),
    **dict.fromkeys(
        ("t", "gamma", "chi2", "chi", "nakagami", "invgamma", "pareto", "lomax"), ([0.8, 2.5, 9.0],)
    ),
    **dict.fromkeys(("weibull_min", "weibull_max", "powerlaw", "gennorm", "truncexpon"), ([0.8, 2.5],)),
    **dict.fromkeys(("lognorm", "exponnorm", "invgauss", "rice", "gompertz", "vonmises"), ([0.4, 1.5],)),
    **dict.fromkeys(("fisk", "invweibull"), ([4.5, 9.0],)),
    **dict.fromkeys(("genextreme", "genpareto"), ([-0.2, 0.0, 0.15],)),
    **dict.fromkeys(("beta", "betaprime", "f"), ([0.8, 3.0], [9.5, 12.0])),
    **dict.fromkeys(("bernoulli", "geom", "triang"), ([0.2, 0.65],)),
    "skewnorm": ([-2.0, 0.0, 4.0],),
    "ncx2": ([1, 5], [0.5, 20.0]),
    "loguniform": ([0.1, 2.0], [3.0, 900.0]),
    "truncnorm": ([-1.0, 2.0, -9.0], [2.0, 3.5, -3.0]),
    "binom": ([5, 200], [0.3, 0.85]),
    "poisson": ([0.7, 90.0],),
    "nbinom": ([0.6, 7.0], [0.2, 0.7]),
    "betabinom": ([6, 90], [0.7, 3.0], [2.0, 5.0]),
    "hypergeom": ([20, 500], [7, 300], [15, 90]),
    "randint": ([-3, 2], [4, 31]),
    "zipf": ([5.5, 7.0],),
}
MISSING = {"vonmises": ("cdf", "sf", "logcdf", "logsf", "ppf", "isf", "stats"), "gompertz": ("stats",)}
DIFFERENTIATED = ["logpdf", "logpmf", "logsf", "ppf"]
DIFFERENTIATED += ["cdf", "stats", "entropy"] if os.environ.get("FANDHE_TEST_ALL") else []
PROBABILITIES = np.array([[1e-5], [0.13], [0.52], [0.9991]])
each_name = pytest.mark.parametrize("name", SHAPES)


def quietly(function, *args, **kwargs):
    with warnings.catch_warnings(action="ignore"):
        return np.asarray(function(*args, **kwargs), float)


def calls(name):
    """Each method, with points inside the support and then the parameters."""
    is_discrete = isinstance(getattr(stats, name), Discrete)
    parameters = [*map(np.array, SHAPES[name]), *([np.array(2)] if is_discrete else np.array([[0.3], [1.7]]))]
    points = quietly(getattr(scipy.stats, name).ppf, PROBABILITIES, *parameters)
    points = points.astype(int) if is_discrete else points
    density = "pmf" if is_discrete else "pdf"
    found = dict.fromkeys((density, f"log{density}", "cdf", "sf", "logcdf", "logsf"), (points, *parameters))
    found |= {"ppf": (PROBABILITIES, *parameters), "isf": (PROBABILITIES, *parameters)}
    found |= {"stats": parameters, "entropy": parameters}
    return {method: args for method, args in found.items() if method not in MISSING.get(name, ())}


def method_of(module, name, method):
    function = getattr(getattr(module, name), method)
    if method == "stats":
        return lambda *args: np.stack(function(*args, moments="mvsk"))
    return function


def test_every_distribution_is_listed():
    assert set(SHAPES) == {name for name in stats.__all__ if isinstance(getattr(stats, name), Distribution)}


@each_name
def test_values(name):
    for method, args in calls(name).items():
        ours, theirs = (method_of(module, name, method) for module in (stats, scipy.stats))
        # SciPy integrates for some entropies, and subtracts from 1 for some tails.
        rtol = 1e-7 if method in ("entropy", "stats") else 1e-9
        np.testing.assert_allclose(quietly(ours, *args), quietly(theirs, *args), rtol, 1e-14, err_msg=method)


@each_name
def test_outside_the_support_and_with_invalid_parameters(name):
    for method, args in calls(name).items():
        if method in ("stats", "entropy"):
            continue
        ours, theirs = (method_of(module, name, method) for module in (stats, scipy.stats))
        low, high = np.broadcast_arrays(*getattr(scipy.stats, name).support(*args[1:]), args[0][0])[:2]
        if method in ("ppf", "isf"):
            points = np.array([[-0.1], [0], [1], [1.1], [np.nan]])
        else:
            points = np.array(
                [np.where(np.isinf(low), np.nan, low - 1), np.where(np.isinf(high), np.nan, high + 1)]
            )
            points = (
                np.concatenate([points, np.full((2, *low.shape), [[-np.inf], [np.inf]])])
                if "cdf" in method
                else points
            )
        np.testing.assert_allclose(
            quietly(ours, points, *args[1:]), quietly(theirs, points, *args[1:]), err_msg=method
        )
        invalid = [args[0], *(np.nan * x for x in args[1:2]), *args[2:]]
        assert np.isnan(quietly(ours, *invalid)).all(), method


@each_name
def test_derivatives(name):
    """Along one direction through the point and all the parameters."""
    rng = np.random.default_rng(0)
    for method, args in calls(name).items():
        if method not in DIFFERENTIATED:
            continue
        # The point nearest the edge of the support is too near for a finite difference.
        args = args if method in ("stats", "entropy") else [args[0][1:3], *args[1:]]
        directions = [rng.uniform(0.5, 1, x.shape) * (x.dtype.kind == "f") for x in args]
        function = method_of(stats, name, method)

        def along(step, args=args, directions=directions, function=function):
            moved = (
                x + step * d if x.dtype.kind == "f" else x for x, d in zip(args, directions, strict=True)
            )
            return function(*moved)

        step = 1e-4 if method == "stats" else 1e-6  # A kurtosis has fewer digits to difference.
        with np.errstate(invalid="ignore"):
            want = (quietly(along, step) - quietly(along, -step)) / (2 * step)
        if any(x.dtype.kind == "f" for x in args):
            value, slope = map(np.asarray, fd.jvp(along, (0.0,), (1.0,)))
            finite = np.isfinite(value)
            np.testing.assert_allclose(slope[finite], want[finite], 3e-6, 1e-7, err_msg=method)
