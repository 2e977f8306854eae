"""Attention at sizes that span several blocks of the native kernel, against the formulas in float64."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, random
from fandhe.backends.cpu import library
from fandhe.compiler import ir
from tests.compiler.helpers import program_of

attend = nn.scaled_dot_product_attention
each_mode = pytest.mark.parametrize("mode", [lambda f: f, fd.jit], ids=["eager", "jit"])


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def by_formulas(q, k, v, cotangent, bias=0.0, kept=1.0):
    """The result and the three gradients, not yet summed over what was broadcast."""
    q, k, v, cotangent = (np.asarray(x, float) for x in (q, k, v, cotangent))
    scale = q.shape[-1] ** -0.5
    terms = np.exp(q @ k.mT * scale + bias)
    p = terms / np.maximum(terms.sum(-1, keepdims=True), 1e-300)
    slopes = cotangent @ v.mT * kept
    scores = p * (slopes - (p * slopes).sum(-1, keepdims=True)) * scale
    return [p * kept @ v, scores @ k, scores.mT @ q, (p * kept).mT @ cotangent]


def with_gradients(q, k, v, cotangent, mask=None, **options):
    out, pullback = fd.vjp(lambda *qkv: attend(*qkv, mask, **options), q, k, v)
    return [out, *pullback(cotangent)]


def assert_close(found, wanted, tolerance=1e-11):
    for a, b in zip(found, wanted, strict=True):
        spread = tuple(i for i, size in enumerate(a.shape) if size != b.shape[i])
        assert_allclose(a, b.sum(spread, keepdims=True), tolerance, tolerance, equal_nan=False)


def draw_mask(rng, queries, keys):
    gaps = np.arange(queries)[:, None] - np.arange(keys)
    return [
        np.ones((), bool),
        rng.random((queries, keys)) < 0.5,
        np.asfortranarray(abs(gaps) < 20),
        np.arange(keys) < rng.integers(0, keys + 1, (2, 1, 1)),
        rng.random((queries, 1)) < 0.7,
    ][rng.integers(5)]


@pytest.fixture(params=library.variants())
def variant(request):
    library.use_variant(request.param)
    yield
    library.use_variant(library.variants()[0])


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-11)])
def test_shapes_strides_masks_and_dropout(variant, dtype, tolerance):
    rng, key = np.random.default_rng(0), random.key(3)

    def operand(*shape):
        x = rng.normal(size=shape).astype(dtype)
        return [x, x, x.mT.copy().mT, np.repeat(x, 2, -1)[..., ::-1, ::2]][rng.integers(4)]

    for _ in range(40):
        queries, keys = rng.choice([1, 2, 5, 17, 64, 131]), rng.choice([13, 64, 70, 300, 530])
        depth, width, shared = *rng.choice([1, 5, 16, 40, 70], 2), rng.integers(1, 3)
        q, cotangent = operand(2, queries, depth), operand(2, queries, width)
        k, v = operand(shared, keys, depth), operand(shared, keys, width)
        mask, causal, p = draw_mask(rng, queries, keys), rng.random() < 0.4, rng.choice([0, 0, 0.3])
        bias = np.where(mask, 0, -np.inf)
        if rng.random() < 0.4:
            mask = bias = (bias + rng.normal(size=bias.shape) * rng.integers(2)).astype(dtype)
        bias = bias + np.where(np.tri(queries, keys) + (not causal), 0, -np.inf)
        kept = np.asarray(nn.dropout(np.ones((2, queries, keys)), float(p), key=key))
        options = {"is_causal": causal, "dropout_p": float(p), "key": key}
        wanted = by_formulas(q, k, v, cotangent, bias, kept)
        assert_close(with_gradients(q, k, v, cotangent, mask, **options), wanted, tolerance)
        assert_close([np.asarray(attend(q, k, v, mask, **options))], wanted[:1], tolerance)


@each_mode
def test_grouped_heads_cut_from_one_array_with_a_traced_scale_and_dropout(mode):
    x, cotangent, key = normal(70, 8, 6), normal(4, 70, 6), random.key(1)

    @mode
    def f(x, scale, p):
        heads = xp.permute_dims(x, (1, 0, 2))
        options = {"enable_gqa": True, "scale": scale, "dropout_p": p, "key": key}
        return with_gradients(heads[:4], heads[4:6], heads[6:], cotangent, **options)

    q, k, v = np.split(x.swapaxes(0, 1), [4, 6])
    kept = np.asarray(nn.dropout(np.ones((4, 70, 70)), 0.25, key=key))
    out, dq, *rest = by_formulas(q, k.repeat(2, 0), v.repeat(2, 0), cotangent, kept=kept)
    assert_close(f(x, np.float64(6**-0.5), xp.asarray(0.25)), [out, dq, *(g[::2] + g[1::2] for g in rest)])


def test_forward_mode_and_a_batch_of_keys_drop_the_same_weights():
    q, keys = normal(2, 25, 3), random.split(random.key(0), 3)

    def f(q, key):
        return attend(q, q, q, dropout_p=0.5, key=key)

    wanted = np.stack([f(q, key) for key in keys])
    assert_allclose(fd.vmap(f, (None, 0))(q, keys), wanted, 1e-12)
    assert_allclose(fd.jvp(lambda q: f(q, keys[0]), (q,), (q,))[0], wanted[0], 1e-10)


def test_the_gradient_in_a_bias():
    q = normal(23, 2)
    fd.gradcheck(lambda bias: attend(q, q, q, bias), [normal(23, 23)], order=2)


@each_mode
@pytest.mark.parametrize("queries", [1, 100])
def test_junk_in_padding_changes_nothing(mode, queries):
    real = np.arange(300) % 100 < np.array([[[37]], [[0]]])
    q, k, v, cotangent = normal(2, queries, 5), normal(2, 300, 5), normal(2, 300, 3), normal(2, queries, 3)
    cotangent[:, 37:] = 0
    f = mode(lambda *qkv: [attend(*qkv, real)[:, :37], *with_gradients(*qkv, cotangent, real)[1:]])
    wanted = f(q, k, v)
    for junk in (np.nan, np.inf, -np.inf):
        q[:, 37:] = k[~real[:, 0]] = v[~real[:, 0]] = junk
        assert_close(list(map(np.asarray, f(q, k, v))), list(map(np.asarray, wanted)))


@pytest.mark.parametrize("queries", [1, 80])
def test_nan_that_is_not_masked_shows(queries):
    q, k, v, allowed = np.ones((queries, 2)), np.zeros((90, 2)), np.ones((90, 2)), np.arange(90) != 71
    k[70], v[70, 0], v[71] = -1e4, np.nan, np.nan  # The weight of key 70 underflows.
    assert_array_equal(attend(q, k, v, allowed), [[np.nan, 1]] * queries)
    k[70] = np.nan
    out, _, *gradients = with_gradients(q, k, np.ones((90, 2)), q, allowed)
    assert np.isnan(out).all()
    for gradient in gradients:
        assert np.isnan(gradient[allowed]).all()
        assert not gradient[71].any()


def test_tiny_slopes_keep_their_relative_accuracy_in_float64():
    q, k, v = np.ones((16, 1)), np.zeros((100, 1)), np.ones((100, 1))
    k[77], v[77] = 60, 3
    dk = fd.grad(lambda k: attend(q, k, v).sum())(k)
    assert_allclose(dk[:, 0], 16 * 2 * np.exp(-60) * np.where(k[:, 0], 99, -1), 1e-12)


def test_the_number_of_threads_changes_no_bit():
    args = [normal(1100, 16, seed=i).astype(np.float32) for i in range(4)]
    before, results = library.get_threads(), []
    try:
        for threads in (1, 3):
            library.set_threads(threads)
            results.append(with_gradients(*args, is_causal=True))
    finally:
        library.set_threads(before)
    assert_array_equal(*results)
    assert_close(results[0], by_formulas(*args, np.where(np.tri(1100), 0, -np.inf)), 1e-4)


def test_the_scores_are_never_stored():
    x, key = normal(2, 1000, 8).astype(np.float32), random.key(0)
    f = fd.grad(lambda x: attend(x, x[::-1], x, np.arange(1000) < 900, 0.1, True, key=key).sum())
    f(x)
    tracemalloc.start()
    f(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    program = program_of(f, x)
    assert max(peak, program.arena_bytes) < 1000 * 1000
    assert sum(isinstance(step, ir.HostCall) for step in program.steps) == 2


@pytest.mark.parametrize(
    "shape", [(24,), (1, 24), (24, 1), (24, 24), (4, 1, 24), (3, 1, 1, 1), (3, 1, 1, 24)]
)
@pytest.mark.parametrize("mask", [None, np.arange(24) != 5, np.where(np.arange(24) == 5, -np.inf, 0.5)])
def test_a_scale_broadcasts_with_the_scores(shape, mask):
    q, k, v, scale = normal(4, 24, 24), normal(2, 24, 24), normal(2, 24, 3), normal(*shape) / 4
    allowed = np.tri(24, dtype=bool) & (True if mask is None else np.arange(24) != 5)

    def wanted(scale):
        terms = np.exp(q @ np.repeat(k, 2, 0).mT * scale) * allowed
        return terms / terms.sum(-1, keepdims=True) @ np.repeat(v, 2, 0)

    out, pullback = fd.vjp(lambda s: attend(q, k, v, mask, is_causal=True, scale=s, enable_gqa=True), scale)
    assert_allclose(out, wanted(scale), atol=1e-12)
    way = normal(*shape, seed=1)
    assert_allclose(
        np.sum(pullback(np.ones(out.shape))[0] * way), wanted(scale + 1e-20j * way).imag.sum() * 1e20
    )
