"""Rotary embeddings against products of complex numbers, and the attention layer that uses them."""

import numpy as np
import pytest
from fandhe.errors import ArgumentError, ShapeError
from numpy.testing import assert_allclose

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, random
from tests.compiler.helpers import normal

X = normal(2, 2, 5, 8)
RATES = 100.0 ** -(np.arange(4) / 4)


def turned(x, angles, interleaved=False):
    half = angles.shape[-1]
    a, b = (
        (slice(0, 2 * half, 2), slice(1, 2 * half, 2))
        if interleaved
        else (slice(half), slice(half, 2 * half))
    )
    z, out = (x[..., a] + 1j * x[..., b]) * np.exp(1j * angles), x.copy()
    out[..., a], out[..., b] = z.real, z.imag
    return out


def test_conventions_layouts_and_traced_positions():
    each = np.array([[3, 1, 4, 1, 5], [9, 2, 6, 5, 3]])

    def f(x, start, each):
        return [
            nn.rotary_embedding(x, start, base=100),
            nn.rotary_embedding(x, each, base=100, interleaved=True),
            nn.rotary_embedding(xp.swapaxes(x, 1, 2), each, base=100, axis=-3),
            nn.rotary_embedding(x, each[0], base=100, rotary_dim=4),
            nn.rotary_embedding(x, frequencies=[0.5, 2.0, 3.0], interleaved=True),
            fd.grad(lambda y: xp.sum(nn.rotary_embedding(y, start, base=100) * x))(x),
        ]

    steps, angles = np.arange(5)[:, None], each[:, None, :, None] * RATES
    wanted = [
        turned(X, (7 + steps) * RATES),
        turned(X, angles, True),
        turned(X, angles).swapaxes(1, 2),
        turned(X, angles[0, ..., ::2]),
        turned(X, steps * [0.5, 2.0, 3.0], True),
        turned(X, -(7 + steps) * RATES),
    ]
    for mode in f, fd.jit(f):
        for got, want in zip(mode(X, 7, each), wanted, strict=True):
            assert_allclose(got, want, atol=1e-13)


def test_angles_are_not_rounded_to_half_precision():
    x = X.astype(xp.bfloat16)
    found = nn.rotary_embedding(x, 1001, base=100)
    assert found.dtype == xp.bfloat16
    wanted = turned(x.astype(float), np.arange(1001, 1006)[:, None] * RATES)
    assert_allclose(np.asarray(found, float), wanted, 2**-8, 1e-3)


@pytest.mark.parametrize(
    ("error", "options"),
    [
        (ShapeError, {"positions": np.arange(2)}),
        (ShapeError, {"positions": np.zeros((3, 5))}),
        (ShapeError, {"rotary_dim": 3}),
        (ShapeError, {"frequencies": np.ones(5)}),
        (ArgumentError, {"axis": -1}),
        (ArgumentError, {"base": 0}),
    ],
)
def test_bad_options(error, options):
    with pytest.raises(error, match="rotary_embedding: "):
        nn.rotary_embedding(X, **options)


def test_a_layer_with_grouped_heads_and_rotation():
    layer = nn.MultiheadAttention(32, 4, bias=False, num_kv_heads=2, rope_base=100)
    params, x, positions = layer.init(random.key(0), xp.float64), normal(3, 5, 32), np.array([0, 2, 3, 7, 8])
    w = {name: np.asarray(part["weight"]) for name, part in params.items()}
    assert w["key"].shape == w["value"].shape == (32, 16)
    q, k, v = ((x @ w[name]).reshape(3, 5, -1, 8).swapaxes(1, 2) for name in ("query", "key", "value"))
    q, k = (turned(y, positions[:, None] * RATES) for y in (q, k))
    weights = np.exp(q @ k.repeat(2, 1).mT / 8**0.5) * np.tri(5)
    mixed = weights / weights.sum(-1, keepdims=True) @ v.repeat(2, 1)
    found = layer.apply(params, x, is_causal=True, positions=positions)
    assert_allclose(found, mixed.swapaxes(1, 2).reshape(x.shape) @ w["out"], atol=1e-13)
    with pytest.raises(ShapeError, match="4 heads do not divide into 3 groups"):
        nn.MultiheadAttention(32, 4, num_kv_heads=3)
