"""The bits: the published cipher, and the same samples however they are run."""

import hashlib

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import Array, random
from fandhe.primitives.threefry import threefry
from tests.primitives.rows.elementwise import threefry_reference

# Key, counter and result, from the known-answer tests of Random123 for threefry2x32 with 20 rounds.
KNOWN_ANSWERS = np.array(
    [
        [0x00000000_00000000, 0x00000000_00000000, 0x6B200159_99BA4EFE],
        [0xFFFFFFFF_FFFFFFFF, 0xFFFFFFFF_FFFFFFFF, 0x1CB996FC_BB002BE7],
        [0x13198A2E_03707344, 0x243F6A88_85A308D3, 0xC4923A9C_483DF7A0],
    ],
    np.uint64,
)
PARAMETERS = (np.array([-1.5, 0.25, 9.0]), np.array([0.1, 0.6, 0.3]), np.int64(10**12))


@pytest.mark.parametrize("copies", [1, 100])
def test_known_answers(copies):
    keys, counters, want = np.tile(KNOWN_ANSWERS, (copies, 1)).T
    np.testing.assert_array_equal(threefry(keys, counters), want)
    compiled = fd.jit(lambda keys, counters: Array(threefry(keys._value, counters._value)))
    np.testing.assert_array_equal(compiled(keys, counters), want)


def test_keys_are_the_cipher_of_their_position():
    for seed, data, want in KNOWN_ANSWERS.tolist():
        assert random.fold_in(random.key(seed), data).tolist() == [want >> 32, want % 2**32]
    words = np.asarray(random.split(random.key(5), (2, 9000))).reshape(-1, 2)[::97].astype(np.uint64)
    np.testing.assert_array_equal(words[:, 0] << 32 | words[:, 1], threefry_reference(5, range(0, 18000, 97)))


def samples(key, low, p, count):
    """Every sampler. Those in the last list depend on the C library's erfc."""
    floats = (xp.float64, xp.float32, xp.float16)
    portable = [
        random.split(key, 3),
        random.fold_in(key, count),
        *(random.uniform(key, (500,), dtype) for dtype in floats),
        *(random.uniform(key, (200, 3), dtype, low, low + p) for dtype in floats),
        *(random.normal(key, (3000,), dtype) for dtype in (*floats, xp.complex64)),
        random.normal(key),
        random.bernoulli(key, p, (100, 3)),
        random.randint(key, (100,), -5, count),
        random.categorical(key, p, shape=(100,)),
        random.categorical(key, low, shape=(2,), replace=False),
        random.permutation(key, 50),
        random.choice(key, low, (50,)),
        random.choice(key, 3, (50,), p=p),
        random.choice(key, 3, (2,), False, p),
    ]
    return [*portable, [random.truncated_normal(key, low, low + 4, (300, 3), dtype) for dtype in floats]]


def as_bytes(tree):
    return [(x.dtype, x.shape, x.tobytes()) for x in map(np.asarray, fd.tree.leaves(tree))]


def test_the_same_bits_op_by_op_compiled_and_batched():
    keys = random.split(random.key(1))
    each = [samples(key, *PARAMETERS) for key in keys]
    stacked = fd.tree.map(lambda *xs: xp.stack(xs), *each)
    batched = fd.vmap(samples, (0, None, None, None))
    assert as_bytes(batched(keys, *PARAMETERS)) == as_bytes(stacked)
    assert as_bytes(fd.vmap(samples)(keys, *(np.stack([x, x]) for x in PARAMETERS))) == as_bytes(stacked)
    assert as_bytes(fd.jit(samples)(keys[0], *PARAMETERS)) == as_bytes(each[0])
    assert as_bytes(fd.jit(batched)(keys, *PARAMETERS)) == as_bytes(stacked)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_normal_quantile_has_the_same_bits_in_the_far_tails(dtype):
    p = np.geomspace(np.finfo(dtype).smallest_subnormal, 0.999, 5000, dtype=dtype)
    assert as_bytes(fd.jit(xp.special.ndtri)(p)) == as_bytes(xp.special.ndtri(p))


def test_the_stream_is_frozen():
    """Users' results depend on these bits. The other tests say that they are right; this, that they stay."""
    drawn = as_bytes(samples(random.key(2), *PARAMETERS)[:-1])
    assert hashlib.sha256(b"".join(data for _, _, data in drawn)).hexdigest()[:16] == "b2b08dece634a0b2"


def rejection_samples(key, a, size):
    def total(a):
        x = random.gamma(key, a, (size, 2))
        return xp.sum(x), x

    counts = random.poisson(key, 9 * a, (size, 2)), random.binomial(key, 90, a / 4, (size, 2))
    return fd.grad(total, has_aux=True)(a), counts


def test_rejection_samplers_agree_op_by_op_compiled_and_batched():
    keys, a = random.split(random.key(1)), np.array([[0.3, 2.0], [1.5, 1.0]])
    stacked = fd.tree.map(lambda *xs: xp.stack(xs), *map(rejection_samples, keys, a, [1100] * 2))
    batched = fd.vmap(lambda key, a: rejection_samples(key, a, 1100))
    compiled = fd.jit(batched)
    for found in (batched(keys, a), compiled(keys, a)):
        fd.tree.map(lambda x, y: np.testing.assert_allclose(x, y, rtol=1e-12), found, stacked)
    # A small array does not gather its rejected elements, and starts with the same samples.
    few = fd.tree.leaves(rejection_samples(keys[0], a[0], 300))
    for x, y in zip(few[1:], fd.tree.leaves(stacked)[1:], strict=True):
        np.testing.assert_array_equal(x, y[0, :300])
    for wrong in (np.nan, -np.inf, np.inf, -1):
        with pytest.raises(fd.errors.ArgumentError, match=r"^random"):
            compiled(keys, a * wrong)
