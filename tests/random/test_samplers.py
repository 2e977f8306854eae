import itertools
from collections import Counter
from math import inf, nan

import numpy as np
import pytest
import scipy.stats

import fandhe as fd
import fandhe.numpy as xp
from fandhe import errors, random

KEY, COUNT = random.key(7), 20_000


def assert_follows(samples, distribution):
    assert scipy.stats.kstest(np.asarray(samples).astype(float).ravel(), distribution.cdf).pvalue > 1e-3


def assert_frequencies(samples, chances):
    """`chances` has every outcome that may occur. An outcome is a number, or a row."""
    seen = Counter(tuple(x) if isinstance(x, list) else x for x in samples.tolist())
    assert seen.keys() <= chances.keys()
    expected = np.array(list(chances.values())) * len(samples) / sum(chances.values())
    assert scipy.stats.chisquare([seen[outcome] for outcome in chances], expected).pvalue > 1e-3


def many(sampler):
    return fd.vmap(sampler)(random.split(KEY, COUNT))


@pytest.mark.parametrize("dtype", [xp.float64, xp.float32, xp.float16, xp.bfloat16])
def test_continuous_distributions(dtype):
    for samples, distribution in [
        (random.uniform(KEY, (COUNT,), dtype, -1, 3), scipy.stats.uniform(-1, 4)),
        (random.normal(KEY, (COUNT,), dtype), scipy.stats.norm()),
        (random.truncated_normal(KEY, -2, 1, (COUNT,), dtype), scipy.stats.truncnorm(-2, 1)),
    ]:
        assert samples.dtype == dtype
        assert_follows(samples if samples.dtype != xp.bfloat16 else samples[:3000], distribution)


@pytest.mark.parametrize("bounds", [(-inf, inf), (0, inf), (10, inf), (-36, -35), (36, inf), (1, 1 + 1e-6)])
def test_truncated_normal_is_the_quantile_of_a_uniform(bounds):
    want = scipy.stats.truncnorm(*bounds).ppf(np.asarray(random.uniform(KEY, (200,))))
    np.testing.assert_allclose(random.truncated_normal(KEY, *bounds, (200,)), want, rtol=1e-11)


def test_complex_normal():
    z = np.asarray(random.normal(KEY, (COUNT,), complex))
    assert_follows(np.angle(z), scipy.stats.uniform(-np.pi, 2 * np.pi))
    assert_follows(abs(z) ** 2, scipy.stats.expon())


def test_rounding_does_not_reach_an_open_bound():
    assert set(random.uniform(KEY, (500,), xp.float16, 1024, 1027).tolist()) == {1024, 1025, 1026}
    assert set(random.truncated_normal(KEY, 1, 1 + 2**-9, (500,), xp.float16).tolist()) == {1 + 2**-10}
    assert random.uniform(KEY, (), float, 2, 2).item() == 2


def test_samples_are_differentiable_in_their_parameters():
    def draw(low, high, items):
        continuous = (
            random.uniform(KEY, (3,), float, low, high),
            random.truncated_normal(KEY, low, high, (3,)),
        )
        return (*continuous, random.permutation(KEY, items), random.choice(KEY, items, (4,), p=items * items))

    fd.gradcheck(draw, (np.array(-0.5), np.array([0.1, 1.0, 3.0]), np.array([1.0, 2.0, 3.0])), order=2)
    half_open = lambda low: random.truncated_normal(KEY, low, inf, (3,))  # noqa: E731
    fd.gradcheck(half_open, (np.array(8.0),), order=2)


def test_bernoulli():
    draws = random.bernoulli(KEY, [0, 0.2, 1], (COUNT, 3))
    assert_frequencies(draws, {(False, False, True): 0.8, (False, True, True): 0.2})


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (-3, 4, None),
        (0, 256, xp.uint8),
        (-128, 128, xp.int8),
        (0, 3 * 2**62, xp.uint64),
        (-(2**63), 2**63, None),
    ],
)
def test_randint_scales_a_fraction_of_128_bits(low, high, dtype):
    words = random.split(KEY, (2, 300)).tolist()
    fractions = [a << 96 | b << 64 | c << 32 | d for (a, b), (c, d) in zip(*words, strict=True)]
    draws = random.randint(KEY, (300,), low, high, dtype)
    assert draws.dtype == (dtype or xp.int64)
    assert draws.tolist() == [low + (fraction * (high - low) >> 128) for fraction in fractions]


def test_randint_with_array_bounds():
    draws = random.randint(KEY, (COUNT, 2), np.int8([-1, 126]), np.uint8([1, 128]), xp.int8)
    assert_frequencies(draws, dict.fromkeys(itertools.product([-1, 0], [126, 127]), 1))


WEIGHTS = np.array([1.0, 0.0, 2.0, 5.0])
LOGITS = np.array([0, -inf, np.log(2), np.log(5)])
SINGLES = {0: 1, 2: 2, 3: 5}
PAIRS = {(i, j): WEIGHTS[i] * WEIGHTS[j] / (8 - WEIGHTS[i]) for i, j in itertools.permutations(SINGLES, 2)}


def test_categorical():
    assert_frequencies(random.categorical(KEY, LOGITS, shape=(COUNT,)), SINGLES)
    assert_frequencies(random.categorical(KEY, np.tile(LOGITS, (COUNT, 1)).T, axis=0), SINGLES)
    assert_frequencies(random.categorical(KEY, [1e30, 1e30], shape=(COUNT,)), {0: 1, 1: 1})
    assert_frequencies(random.categorical(KEY, LOGITS[None], shape=(2, COUNT), replace=False).T, PAIRS)


def test_choice():
    assert_frequencies(random.choice(KEY, [5, 6, 7], (COUNT,)), {5: 1, 6: 1, 7: 1})
    assert_frequencies(
        many(lambda key: random.choice(key, 3, (2,), False)),
        dict.fromkeys(itertools.permutations(range(3), 2), 1),
    )
    for scale in (1, 1e-310, 3e307):
        assert_frequencies(random.choice(KEY, 4, (COUNT,), p=WEIGHTS * scale), SINGLES)
    assert_frequencies(many(lambda key: random.choice(key, 4, (2,), False, WEIGHTS)), PAIRS)
    assert random.choice(KEY, 3, (2,), False, [0, 1e-300, 1e300]).tolist() == [2, 1]
    assert random.choice(KEY, np.ones((2, 3, 4)), (5, 6), axis=1).shape == (2, 5, 6, 4)
    assert random.choice(KEY, 0, (0,)).shape == random.choice(KEY, [], (0,), p=[]).shape == (0,)


def test_permutation():
    orders = dict.fromkeys(itertools.permutations(range(3)), 1)
    assert_frequencies(many(lambda key: random.permutation(key, 3)), orders)
    rows = np.tile(np.arange(3), (COUNT, 1))
    assert_frequencies(random.permutation(KEY, rows, 1, independent=True), orders)
    assert random.permutation(KEY, rows[:2], -1).tolist() == [random.permutation(KEY, 3).tolist()] * 2


def test_a_seed_counts_by_its_value():
    assert random.key(np.int8(-1)).tolist() == random.key(-1).tolist() == [2**32 - 1] * 2


@pytest.mark.parametrize(
    ("name", "args", "error"),
    [
        ("key", (1.0,), errors.DTypeError),
        ("key", ([1, 2],), errors.DTypeError),
        ("key", (2**64,), errors.ArgumentError),
        ("split", (0,), errors.DTypeError),
        ("split", (KEY, -1), errors.ShapeError),
        ("fold_in", (KEY, 0.5), errors.DTypeError),
        ("normal", (random.split(KEY),), errors.ShapeError),
        ("normal", (np.random.default_rng(0),), errors.DTypeError),
        ("normal", (KEY, (), int), errors.DTypeError),
        ("normal", (KEY, 0.5), errors.DTypeError),
        ("uniform", (KEY, (), float, 1, 0), errors.ArgumentError),
        ("uniform", (KEY, (), xp.float16, 0, 1e6), errors.ArgumentError),
        ("uniform", (KEY, (), float, [0, 0]), errors.ShapeError),
        ("uniform", (KEY, (), float, 1j), errors.DTypeError),
        ("truncated_normal", (KEY, 1, 1), errors.ArgumentError),
        ("truncated_normal", (KEY, 40, inf), errors.ArgumentError),
        ("bernoulli", (KEY, 1.5), errors.ArgumentError),
        ("bernoulli", (KEY, nan), errors.ArgumentError),
        ("randint", (KEY, (), 3, 3), errors.ArgumentError),
        ("randint", (KEY, (), 0, 257, xp.uint8), errors.ArgumentError),
        ("randint", (KEY, (), np.int8(-1), 2, xp.uint8), errors.ArgumentError),
        ("randint", (KEY, (), 0, 2.5), errors.DTypeError),
        ("categorical", (KEY, [0, nan]), errors.ArgumentError),
        ("categorical", (KEY, [-inf, -inf]), errors.ArgumentError),
        ("categorical", (KEY, []), errors.ArgumentError),
        ("categorical", (KEY, LOGITS, -1, (4,), False), errors.ArgumentError),
        ("categorical", (KEY, np.eye(2), -1, (3,)), errors.ShapeError),
        ("permutation", (KEY, 2.0), errors.DTypeError),
        ("choice", (KEY, 2, (3,), False), errors.ArgumentError),
        ("choice", (KEY, 0), errors.ArgumentError),
        ("choice", (KEY, 2, (), True, [1]), errors.ShapeError),
        ("choice", (KEY, 2, (), True, [0, 0]), errors.ArgumentError),
        ("choice", (KEY, 2, (), True, [2, -1]), errors.ArgumentError),
        ("choice", (KEY, 4, (4,), False, WEIGHTS), errors.ArgumentError),
    ],
)
def test_bad_arguments(name, args, error):
    with pytest.raises(error, match=f"^random.{name}: "):
        getattr(random, name)(*args)


def test_parameters_are_checked_when_compiled_and_batched():
    with pytest.raises(errors.ArgumentError, match="p must be a probability"):
        fd.jit(fd.vmap(random.bernoulli, (None, 0)))(KEY, np.array([0.5, 2.0]))
