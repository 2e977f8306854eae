"""What is masked may hold NaN or infinity, and reaches no value and no derivative."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, random

attend = nn.scaled_dot_product_attention
each_mode = pytest.mark.parametrize("mode", [lambda f: f, fd.jit], ids=["eager", "jit"])
ALLOWED = np.array([[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0]], bool)
MASKS = {
    "boolean": {"attn_mask": ALLOWED},
    "additive": {"attn_mask": np.where(ALLOWED, 0, -np.inf)},
    "causal": {"is_causal": True},
}
each_mask = pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def with_junk(x, where):
    """A copy of `x` for each kind of junk, which it holds at `where`."""
    for junk in (np.nan, np.inf, -np.inf):
        spoilt = x.copy()
        spoilt[where] = junk
        yield spoilt


def assert_same(found, wanted, tolerance=1e-10):
    for a, b in zip(fd.tree.leaves(found), fd.tree.leaves(wanted), strict=True):
        assert_allclose(a, b, tolerance, tolerance, equal_nan=False)


def by_numpy(q, k, v, allowed):
    """Each query on its own, over just the keys that it sees."""
    with np.errstate(all="ignore"):
        rows = [
            scipy.special.softmax(k[m] @ x / len(x) ** 0.5) @ v[m] for x, m in zip(q, allowed, strict=True)
        ]
    return np.array(rows)


@each_mode
@each_mask
def test_a_position_that_only_a_later_query_sees(mode, mask):
    q, k, v = normal(3, 5), normal(4, 5), normal(4, 2)

    def early(*qkv):
        return xp.sum(xp.sin(attend(*qkv, **mask)[:2]))

    def penalty(*qkv):
        return sum(xp.sum(g**2) for g in fd.grad(early, (0, 1, 2))(*qkv))

    @mode
    def derivatives(*qkv):
        slope = fd.jvp(early, qkv, (q, k, v))
        return attend(*qkv, **mask), (
            slope,
            fd.grad(early, (0, 1, 2))(*qkv),
            fd.grad(penalty, (0, 1, 2))(*qkv),
        )

    out, wanted = derivatives(q, k, v)
    assert_same(out, by_numpy(q, k, v, ALLOWED))
    for keys, values in zip(with_junk(k, np.s_[2:]), with_junk(v, np.s_[2:]), strict=True):
        for args in [(q, keys, v), (q, k, values), (q, keys, values)]:
            found, rest = derivatives(*args)
            assert_same((found[:2], rest), (out[:2], wanted))
        assert not np.isfinite(found[2]).any()


@each_mode
@pytest.mark.parametrize("queries", [1, 3])
def test_nan_that_is_not_masked_shows(mode, queries):
    allowed, f = np.array([[True, True, False]] * queries), mode(attend)
    q, k, v = np.ones((queries, 1)), np.array([[0.0], [-1e4], [0.0]]), np.array([[1.0, 0], [2, 0], [3, 0]])
    v[1:, 0] = v[2, 1] = np.nan  # The second weight underflows.
    assert_array_equal(f(q, k, v, allowed), [[np.nan, 0]] * queries)
    k[1] = np.nan
    assert np.isnan(f(q, k, np.zeros((3, 2)), allowed)).all()
    for grad in mode(fd.grad(lambda k, v: attend(q, k, v, allowed).sum(), (0, 1)))(k, normal(3, 2)):
        assert np.isnan(grad[:2]).all()
        assert not grad[2].any()


@each_mode
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (xp.bfloat16, 2e-2)])
def test_decoding_from_an_unfilled_cache(mode, dtype, tolerance):
    q, k, v = (x.astype(dtype) for x in (normal(4, 1, 16), normal(2, 70, 16), normal(2, 70, 24)))
    step = mode(lambda k, v, n: attend(q, k, v, xp.arange(70) < n, enable_gqa=True))
    wanted = attend(q, k[:, :9], v[:, :9], enable_gqa=True)
    for cache in zip(with_junk(k, np.s_[:, 9:]), with_junk(v, np.s_[:, 9:]), strict=True):
        assert_same(np.asarray(step(*cache, 9), float), np.asarray(wanted, float), tolerance)
        assert not np.asarray(step(*cache, 0), float).any()


@each_mode
@pytest.mark.parametrize(
    ("layer", "mask"),
    [(nn.MultiheadAttention(4, 2, 0.3), normal(4, 4)), (nn.TransformerEncoderLayer(4, 2, 3, 0.0), None)],
    ids=["attention", "encoder"],
)
def test_layers_on_a_padded_batch(mode, layer, mask):
    x, padding = normal(2, 4, 4), np.arange(4) >= np.array([[3], [1]])
    params = layer.init(random.key(0), xp.float64)

    def loss(params, x):
        y, _ = layer.apply_train(params, x, key=random.key(1), mask=mask, key_padding_mask=padding)
        return xp.sum(xp.where(padding[..., None], 0, xp.sin(y)))

    f = mode(fd.value_and_grad(loss, (0, 1)))
    for spoilt in with_junk(x, padding):
        assert_same(f(params, spoilt), f(params, x))


LABELS, WEIGHT = np.array([2, -100, 0]), np.array([[1.0], [0.0], [2.0]])
LOSSES = {
    "ignored": lambda x: nn.cross_entropy(x, LABELS, np.ones(3), label_smoothing=0.1),
    "nll": lambda x: nn.nll_loss(x, LABELS),
    "class_weight": lambda x: nn.cross_entropy(x, np.arange(3), WEIGHT[:, 0]),
    "mse": lambda x: nn.mse_loss(x, x**2, weight=WEIGHT),
    "l1": lambda x: nn.l1_loss(np.ones((3, 3)), x, weight=WEIGHT),
    "huber": lambda x: nn.huber_loss(x, 0.0, weight=WEIGHT),
    "logits": lambda x: nn.binary_cross_entropy_with_logits(x, nn.sigmoid(x), WEIGHT),
    "probabilities": lambda x: nn.binary_cross_entropy(nn.softsign(x * x), nn.softsign(x**4), WEIGHT),
    "bag_padding": lambda x: nn.embedding_bag([[0, 1, 2]], x, mode="max", padding_idx=1).sum(),
    "bag_weights": lambda x: nn.embedding_bag([[0, 1, 2]], x, mode="sum", per_sample_weights=WEIGHT.T).sum(),
    "ctc": lambda x: nn.ctc_loss(x[xp.asarray([0, 2, 1])], [1, 99], 2, 1),
}


@each_mode
@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_ignored_rows(mode, loss):
    x, f = normal(3, 3), mode(fd.value_and_grad(loss))
    for spoilt in with_junk(x, 1):
        assert_same(f(spoilt), f(x))


def with_bias(q, k, v, bias, causal):
    """The plain formula, in which a row of `finfo.min` alone gives the mean of the values."""
    scores = q @ k.mT / q.shape[-1] ** 0.5 + bias
    return scipy.special.softmax(np.where(np.tri(*scores.shape[-2:]) >= causal, scores, -np.inf), -1) @ v


@pytest.mark.parametrize(("size", "mode"), [(5, lambda f: f), (5, fd.jit), (24, lambda f: f)])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("each_query", [False, True])
def test_the_lowest_float_is_a_mask(size, mode, causal, each_query):
    q, k, v = normal(3, 3, 2, size, 4)
    real = np.ones((3, 1, 1, size), bool)
    real[0, ..., -2:] = real[1, ..., :2] = real[2] = False
    bias = np.where(np.repeat(real, size if each_query else 1, 2), 0, np.finfo(np.float32).min)
    # The queries whose results count: those that see a real key.
    counted = (real & (np.tri(size) >= causal)).any(-1, keepdims=True)

    @mode
    def run(q, k, v, bias):
        out, pullback = fd.vjp(lambda *qkv: attend(*qkv, bias, is_causal=causal), q, k, v)
        return out, xp.where(counted, out, 0), pullback(xp.where(counted, xp.ones_like(out), 0))

    whole, *wanted = run(q, k, v, bias)
    assert_same(whole, with_bias(q, k, v, bias, causal))
    padding = np.broadcast_to(~real.mT, k.shape).copy()
    padding[2] = False
    for junk_k, junk_v in zip(with_junk(k, padding), with_junk(v, padding), strict=True):
        assert_same(run(q, junk_k, junk_v, bias)[1:], wanted)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_the_lowest_float_of_each_dtype(dtype):
    q, k, v, bias = (
        xp.asarray(x, dtype=dtype)
        for x in ([[1]], [[1], [np.nan]], [[5], [np.nan]], [0, xp.finfo(dtype).min])
    )
    assert attend(q, k, v, bias).tolist() == [[5]]
    out, total = nn.dot_product_attention(q[:, None], k[:, None], v[:, None], bias, return_residual=True)
    assert (out.tolist(), total.tolist()) == ([[[5]]], [[1]])
