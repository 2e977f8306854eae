"""The parts of the stream that are JAX's."""

import jax
import numpy as np
import pytest

import fandhe.numpy as xp
from fandhe import random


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
