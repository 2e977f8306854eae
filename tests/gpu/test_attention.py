"""The attention kernels, against a softmax in NumPy and against the CPU."""

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, random
from tests.gpu.comparing import assert_close, check_compiled, device_calls, normal, on_cpu

pytestmark = pytest.mark.usefixtures("one_architecture")

attend = nn.scaled_dot_product_attention


def operands(batch, queries, keys, depth, width):
    return (
        normal(*batch, queries, depth),
        normal(*batch, keys, depth, seed=1),
        normal(*batch, keys, width, seed=2),
    )


def with_gradients(q, k, v, *mask, **options):
    out, pullback = fd.vjp(lambda q, k, v: attend(q, k, v, *mask, **options), q, k, v)
    return out, pullback(xp.cos(out))


def test_across_the_edges_of_tiles(device):
    q, k, v = operands((2,), 70, 67, 35, 5)
    scores = np.where(np.tri(70, 67), np.exp(q.astype(float) @ k.mT / 35**0.5), 0)
    got = fd.jit(lambda *xs: with_gradients(*xs, is_causal=True))(*fd.device_put((q, k, v), device))
    assert_close(got[0], (scores / scores.sum(-1, keepdims=True) @ v).astype(np.float32))
    assert_close(got, with_gradients(q, k, v, is_causal=True))


def test_grouped_heads_views_bias_and_dropout(device):
    def work(q, kv, bias, key):
        q, (k, v) = xp.permute_dims(q, (0, 2, 1, 3)), xp.permute_dims(kv, (2, 0, 3, 1, 4))
        return with_gradients(q, k, v, bias, dropout_p=0.3, key=key, enable_gqa=True)

    bias = np.where(normal(4, 1, 30) > 1, -np.inf, normal(4, 1, 30, seed=1)).astype(np.float32)
    args = normal(1, 20, 4, 8), normal(1, 30, 2, 2, 8), bias, random.key(3)
    assert device_calls(device, work, *args) == {"attention": 3}
    check_compiled(device, work, *args)


def test_masked_keys_may_hold_anything_op_by_op(device):
    """Without `jit`, a thread has four rows, as it does in a large compiled problem."""
    q, k, v = operands((), 66, 69, 6, 34)
    mask = normal(66, 69) > -0.5
    mask[:, [3, 65]] = mask[7] = False
    mask[:, 9] = np.arange(66) == 11
    k[3], v[3], k[65], v[65] = np.nan, np.inf, np.inf, np.nan
    got = with_gradients(*fd.device_put((q, k, v, mask), device))
    assert all(np.isfinite(x).all() for x in map(np.asarray, fd.tree.leaves(got)))
    assert not np.asarray(got[0])[7].any()
    assert_close(got, with_gradients(q, k, v, mask))

    # A NaN that one query may see reaches that query alone, and no gradient if its result is not used.
    v[9, 0] = np.nan
    out, pullback = fd.vjp(lambda *xs: attend(*xs, mask), *fd.device_put((q, k, v), device))
    assert np.argwhere(np.isnan(np.asarray(out))).tolist() == [[11, 0]]
    cotangent = np.where(np.arange(66)[:, None] == 11, 0, normal(66, 34))
    slopes = pullback(fd.device_put(cotangent, device))
    assert_close(slopes, fd.vjp(lambda *xs: attend(*xs, mask), q, k, v)[1](cotangent))
    assert all(np.isfinite(np.asarray(x)).all() for x in slopes)


def test_double_precision(device):
    if device == "metal":
        pytest.skip("Metal has no float64")
    args = [x.astype(np.float64) for x in operands((), 35, 40, 4, 3)]
    assert_close(fd.jit(with_gradients)(*fd.device_put(args, device)), on_cpu(with_gradients, *args))


def test_memory_is_linear_in_the_length(device):
    def arena(length):
        x = fd.ShapeDtypeStruct((1, 8, length, 64), "float32")
        gradient = fd.grad(lambda *xs: xp.sum(attend(*xs, is_causal=True) ** 2), (0, 1, 2))
        return fd.jit(gradient).lower(x, x, x, device=device).program.arena_bytes

    assert arena(8192) <= 2 * arena(4096) <= 6 * 8192 * 8 * 64 * 4
