"""The parts of the stream that are JAX's."""

import inspect

import jax
import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import random
from tests.peers.extent import chosen


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64():
        yield


@pytest.mark.parametrize("seed", [0, 42, -1, 2**40 + 3])
def test_keys(seed):
    for make in (lambda r, k: k, lambda r, k: r.split(k, (2, 3)), lambda r, k: r.fold_in(k, 2**32 - 1)):
        want = jax.random.key_data(make(jax.random, jax.random.key(seed)))
        np.testing.assert_array_equal(np.asarray(make(random, random.key(seed))), want, strict=True)


@pytest.mark.parametrize("dtype", [xp.float64, xp.float32, xp.float16, xp.bfloat16])
def test_uniform_has_the_same_bits(dtype):
    got, want = (np.asarray(r.uniform(r.key(3), (20, 30), dtype)) for r in (random, jax.random))
    assert (got.dtype, got.tobytes()) == (want.dtype, want.tobytes())


def test_bernoulli_has_the_same_bits():
    np.testing.assert_array_equal(*(r.bernoulli(r.key(3), 0.3, (500,)) for r in (random, jax.random)))


@pytest.mark.parametrize(("dtype", "rtol"), [(xp.float64, 1e-12), (xp.float32, 1e-5)])
def test_normal_agrees_to_rounding(dtype, rtol):
    np.testing.assert_allclose(*(r.normal(r.key(3), (2000,), dtype) for r in (random, jax.random)), rtol=rtol)


def test_truncated_normal_agrees_to_rounding():
    got, want = (r.truncated_normal(r.key(3), -2, 1, (500,)) for r in (random, jax.random))
    np.testing.assert_allclose(got, want, atol=1e-14)


SHAPED = {
    "ball": (3, 1.5),
    "beta": (0.4, 3.0),
    "chisquare": (3.0,),
    "dirichlet": (np.array([0.3, 1.0, 20.0]),),
    "double_sided_maxwell": (1.0, 2.0),
    "f": (3.0, 5.0),
    "gamma": (np.array([0.2, 1.0, 30.0]),),
    "generalized_normal": (1.5,),
    "loggamma": (np.array([0.01, 1.0, 30.0]),),
    "lognormal": (0.5,),
    "multivariate_normal": (np.array([1.0, 2.0]), np.array([[2.0, 1.0], [1.0, 3.0]])),
    "orthogonal": (3,),
    "pareto": (2.0,),
    "rayleigh": (2.0,),
    "t": (4.0,),
    "triangular": (0.0, 1.0, 3.0),
    "wald": (0.5,),
    "weibull_min": (2.0, 1.5),
} | dict.fromkeys(["cauchy", "exponential", "gumbel", "laplace", "logistic", "maxwell", "rademacher"], ())


@pytest.mark.parametrize("name", chosen(SHAPED, "exponential, gumbel, laplace, multivariate_normal"))
def test_other_samplers_agree_to_rounding(name):
    got, want = (getattr(r, name)(r.key(3), *SHAPED[name], shape=(300, 3)) for r in (random, jax.random))
    np.testing.assert_allclose(np.asarray(got), want, rtol=1e-9, atol=1e-12, strict=True)


def test_float32_gamma_and_its_gradient():
    a = np.linspace(0.2, 9, 200, dtype=np.float32)
    got, want = (
        m.value_and_grad(lambda a, r=m.random: r.gamma(r.PRNGKey(1), a, dtype=a.dtype).sum())(a)
        for m in (fd, jax)
    )
    for x, y in zip(got, want, strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-4)


def test_bits_and_geometric_are_the_same():
    for dtype in (None, np.uint32, np.uint8):
        np.testing.assert_array_equal(*(r.bits(r.key(3), (50,), dtype) for r in (random, jax.random)))
    np.testing.assert_array_equal(*(r.geometric(r.key(3), 0.1, (50,)) for r in (random, jax.random)))


def test_signatures():
    for name in random.__all__:
        ours, theirs = (inspect.signature(getattr(r, name)).parameters for r in (random, jax.random))
        wanted = [(p.name, p.default) for p in theirs.values() if p.name not in ("out_sharding", "impl")]
        found = [(p.name, p.default) for p in ours.values() if p.name != "impl"]
        assert found == wanted[: len(wanted) - (name in ("key", "wrap_key_data"))], name
