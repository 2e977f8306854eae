"""The elementary functions of vmath.h, on every instruction set that the machine can run."""

import functools
import math

import mpmath
import numpy as np
import pytest

from fandhe.backends.cpu.kernels import MAPS, vector_map

MAX_ULPS = 4
DOMAIN_START = {"log": 0, "log1p": -1}


def in_float64(name, x):
    with np.errstate(all="ignore"):
        function = np.vectorize(math.erf) if name == "erf" else getattr(np, name)
        return function(x.astype(np.float64))


def arguments(name, dtype, count):
    """Every magnitude, the ranges where the polynomials work, and the places where methods change."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    smallest, largest = math.log(info.smallest_subnormal), math.log(info.max)
    with mpmath.workprec(200):
        turns = [*range(1, 40), 29 * 113, 204551, *np.exp(rng.uniform(0, 17, 200)).astype(int).tolist()]
        edges = [float(n * mpmath.pi / 2) for n in turns]
    edges += [1, 0.5**0.5, 2**0.5, math.log(2) / 2, 4, 6, 10, 20, 2**19, 2**24, largest, -smallest, info.tiny]
    edges = np.array(edges, dtype)
    x = np.concatenate(
        [
            np.exp(rng.uniform(smallest, largest - 0.01, count)),
            np.exp(rng.uniform(-40, 18, count)),
            rng.uniform(0, 2, count),
            rng.uniform(0, 8, count),
            rng.uniform(0, -smallest + 2, count // 2),
            rng.uniform(-math.log(info.tiny), -smallest, count // 4),
            1 - np.exp(rng.uniform(-36, 0, count // 4)),
            *(edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)),
        ]
    ).astype(dtype)
    x = np.concatenate([x, -x])
    if name in ("exp", "expm1"):
        return x[(x < largest - 1e-4) & (x > 2 * smallest)]
    return x[x > DOMAIN_START.get(name, -np.inf)]


@functools.cache
def reference(name, dtype):
    """Arguments, and the true values as sums of two float64 arrays."""
    if dtype is np.float32:
        x = arguments(name, dtype, 20000)
        return x, in_float64(name, x), 0
    x = arguments(name, dtype, 400)
    with mpmath.workprec(100):
        exact = [getattr(mpmath, name)(mpmath.mpf(value)) for value in x.tolist()]
        return x, np.array([float(y) for y in exact]), np.array([float(y - float(y)) for y in exact])


@pytest.mark.parametrize("name", MAPS)
def test_accuracy(name, dtype):
    x, high, low = reference(name, dtype)
    ulps = abs(vector_map(name, x) - high - low) / np.spacing(abs(high).astype(dtype))
    assert ulps.max() <= MAX_ULPS, f"at {x[ulps.argmax()]!r}"


@pytest.mark.parametrize("name", MAPS)
def test_special_values(name, dtype):
    info = np.finfo(dtype)
    values = [0, np.inf, np.nan]
    if name in ("exp", "expm1", "tanh", "erf"):
        values += [info.max, 1e4, 750]
    if name != "log":
        values += [info.smallest_subnormal]
    x = np.array([*values, *(-float(value) for value in values)], dtype)
    if name in DOMAIN_START:
        start = dtype(DOMAIN_START[name])
        x = np.append(x, np.array([start, start + 1, np.nextafter(start, dtype(-2)), -info.max], dtype))
    x = np.tile(x, 7)  # in vectors and in the tail
    with np.errstate(over="ignore"):
        actual, expected = vector_map(name, x), in_float64(name, x).astype(dtype)
    np.testing.assert_array_equal(actual, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("name", ["exp", "expm1"])
def test_overflow_begins_at_the_right_argument(name, dtype):
    edge = dtype(math.log(np.finfo(dtype).max))
    x = edge + np.arange(-3, 4, dtype=dtype) * np.spacing(edge)
    with np.errstate(over="ignore"):
        expected = in_float64(name, x).astype(dtype)
    np.testing.assert_allclose(vector_map(name, x), expected, rtol=MAX_ULPS * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", MAPS)
def test_bits_do_not_depend_on_position(name, dtype):
    x = np.random.default_rng(0).uniform(0, 3, 200_003).astype(dtype)
    y = vector_map(name, x)
    for start in range(1, 40):
        assert vector_map(name, x[start : 2 * start]).tobytes() == y[start : 2 * start].tobytes()
    assert vector_map(name, x[5:]).tobytes() == y[5:].tobytes()


def test_any_shape_and_layout():
    x = np.linspace(-1, 1, 24).reshape(2, 3, 4)
    for view in (x, x.T, x[::-1, :, ::2], x[:0], x[0, 0, 0, ...], np.broadcast_to(x[0, 0], (5, 4))):
        np.testing.assert_allclose(vector_map("exp", view), np.exp(view), rtol=1e-15, strict=True)


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="one of exp"):
        vector_map("gamma", np.ones(3))
    with pytest.raises(ValueError, match="float32 or float64"):
        vector_map("exp", np.arange(3))
