"""The functions of vmath_derived.h, in compiled loops, against NumPy's in extended precision and mpmath."""

import mpmath
import numpy as np
import pytest
import scipy.special

import fandhe as fd
import fandhe.numpy as xp
from fandhe import random

UNARY = ("log2", "log10", "sinh", "cosh", "asin", "acos", "atan", "asinh", "acosh", "atanh", "cbrt", "erfc")
BINARY = ("pow", "hypot", "atan2")
EXACT = {"log2": lambda x: mpmath.log(x, 2), "pow": mpmath.power}
EXACT["cbrt"] = lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x))
EXACT["erfc"] = lambda x: mpmath.erfc(max(x, -30))
COUNT = 900


@fd.jit
def every_function(x, y):
    functions = {name: getattr(xp.special if name == "erfc" else xp, name) for name in UNARY + BINARY}
    return {name: function(*(x, y)[: 1 + (name in BINARY)]) for name, function in functions.items()}


def reference(name):
    return getattr(scipy.special if name == "erfc" else np, name)


def results(x, y):
    """Padded to one size, so that each dtype is compiled once."""
    found = every_function(np.resize(x, COUNT), np.resize(y, COUNT))
    return {name: np.asarray(value)[: len(x)] for name, value in found.items()}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_accuracy(dtype):
    rng, top, n = np.random.default_rng(0), np.log(float(np.finfo(dtype).max)), COUNT // 6
    near = np.exp(rng.uniform(-15, 0, n)) * rng.choice([-1, 1], n)
    sizes = np.exp(rng.uniform(-top - 10, top, n)), top ** rng.uniform(0, 1, n), rng.uniform(0, 3, n)
    x = np.concatenate([*sizes, rng.uniform(-1, 1, n), near, 1 + near]).astype(dtype)
    # Half of the powers span the whole range, and the other half make angles of every kind.
    y = np.where(np.arange(COUNT) % 2, top / np.log(abs(x) + (x == 1)), x) * rng.uniform(-1, 1, COUNT)
    y = y.astype(dtype)
    for name, found in results(x, y).items():
        args = (x, y)[: 1 + (name in BINARY)]
        with np.errstate(all="ignore"):
            rounded = reference(name)(*args)
        finite, exact = np.isfinite(rounded) & (rounded != 0), EXACT.get(name) or getattr(mpmath, name)
        np.testing.assert_array_equal(np.isnan(found), np.isnan(rounded), name)
        with mpmath.workprec(90):
            for value, *point in np.stack([found, *args], 1)[finite].tolist():
                ulps = abs(value - exact(*point)) / float(np.spacing(dtype(abs(value))))
                assert ulps <= 4, (name, point)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_values(dtype):
    info = np.finfo(dtype)
    values = np.array([0, info.smallest_subnormal, 0.5, 1, 2, 3, 2.5, 1e30, info.max, np.inf, np.nan], dtype)
    x, y = (each.ravel() for each in np.meshgrid(*[np.concatenate([values, -values])] * 2))
    for name, found in results(x, y).items():
        with np.errstate(all="ignore"):
            wanted = reference(name)(*(x, y)[: 1 + (name in BINARY)])
        np.testing.assert_allclose(found, wanted, 4 * info.eps, info.smallest_subnormal, err_msg=name)
        assert np.array_equal(np.signbit(found[wanted == 0]), np.signbit(wanted[wanted == 0])), name


def test_whole_results_are_exact():
    pairs = [(x, y) for x in range(-20, 21) for y in range(21) if abs(x) ** y < 2**53]
    assert results(*np.array(pairs, float).T)["pow"].tolist() == [x**y for x, y in pairs]
    tens, twos = np.array([10**k for k in range(23)], float), np.arange(-1074, 1024, 3)
    assert results(tens, tens)["log10"].tolist() == list(range(23))
    assert results(np.ldexp(1.0, twos), tens)["log2"].tolist() == twos.tolist()
    whole = np.arange(-400.0, 400.0)
    assert np.array_equal(results(whole**3, whole)["cbrt"], whole)
    assert np.array_equal(results(tens / 7, 0 * tens)["hypot"], tens / 7)


def test_one_number_at_a_time_stays_with_libm():
    sources = [fd.jit(xp.atan).lower(np.ones(size)).source for size in (1, 100)]
    assert ["fd_atan2" in source for source in sources] == [False, True]


def test_tangents_near_and_far():
    tan, rng = fd.jit(xp.tan), np.random.default_rng(0)
    for reach in (2, 1e5, 1e15):
        x = np.append(rng.uniform(-reach, reach, 200), np.pi / 2 * np.arange(1, 9))
        exact = np.array([float(mpmath.tan(each)) for each in x])
        assert np.all(abs(tan(x) - exact) <= 4 * np.spacing(abs(exact)))


def test_truncated_normal_keeps_its_bits():
    def sample(low):
        return random.truncated_normal(random.key(0), low, low + 1), xp.special.erfc(low)

    low = np.linspace(-5, 5, 100)
    np.testing.assert_array_equal(fd.jit(sample)(low)[0], sample(low)[0])
