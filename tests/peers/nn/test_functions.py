"""Normalisation, lookup, attention and recurrent cells."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from fandhe import nn
from tests.peers.nn.compare import agree, grid, normal, rng, same_name, to_torch, uniform


def test_linear():
    agree(nn.linear, lambda x, w, b: F.linear(x, w.T, b), normal(2, 3, 4), normal(4, 5), normal(5))
    agree(nn.linear, lambda x, w: F.linear(x, w.T), normal(4), normal(4, 5))


def test_layer_norm_and_rms_norm():
    x = normal(2, 3, 5)
    for rest in ((), (normal(5),), (normal(5), normal(5)), (normal(5), normal(5), 0.1)):
        agree(nn.layer_norm, lambda x, *rest: F.layer_norm(x, (5,), *rest), x, *rest)
    for rest in ((), (normal(5),), (normal(5), 0.1)):
        agree(nn.rms_norm, lambda x, w=None, eps=1e-6: F.rms_norm(x, (5,), w, eps), x, *rest)


@pytest.mark.parametrize("groups", [1, 2, 6])
def test_group_norm(groups):
    same_name("group_norm", normal(2, 6, 3, 2), groups, normal(6), normal(6), eps=0.01)
    same_name("group_norm", normal(2, 6, 3), groups)


@pytest.mark.parametrize("shape", [(4, 3), (2, 3, 5), (2, 3, 2, 2)])
def test_batch_norm(shape):
    mean, variance = normal(3), uniform(3)
    for options in grid(training=[False, True], momentum=[0.1, 0.6], eps=[1e-5, 0.1]):

        def theirs(x, *affine, options=options):
            running = to_torch(mean), to_torch(variance)
            return F.batch_norm(x, *running, *affine, **options), *running

        for affine in ((), (normal(3), normal(3))):
            agree(
                lambda x, *a, o=options: nn.batch_norm(x, mean, variance, *a, **o),
                theirs,
                normal(*shape),
                *affine,
            )
    same_name("batch_norm", normal(*shape), None, None, training=True)


def test_local_response_norm():
    for size in (1, 2, 5):
        same_name("local_response_norm", normal(2, 4, 3), size)
        same_name("local_response_norm", normal(2, 4, 3, 2), size, alpha=0.5, beta=0.6, k=2.0)


def test_normalize():
    for options in grid(p=[1, 2, 3.5, np.inf], axis=[0, -1], eps=[1e-12, 1.5]):
        same_name("normalize", normal(3, 4), **options)
    same_name("normalize", np.zeros((2, 3)), axis=-1, eps=0.1, order=1)


@pytest.mark.parametrize(("axis", "shape"), [(0, (3, 1, 1)), (1, (1, 4, 1)), (2, (1, 1, 2)), (None, ())])
def test_weight_norm(axis, shape):
    def theirs(v, g):
        return v * g / torch.norm_except_dim(v, 2, -1 if axis is None else axis)

    agree(lambda v, g: nn.weight_norm(v, g, axis), theirs, normal(3, 4, 2), np.asarray(normal(*shape)))


@pytest.mark.parametrize(("axis", "iterations"), [(0, 1), (1, 3), (0, 0)])
def test_spectral_norm(axis, iterations):
    layer = torch.nn.utils.spectral_norm(
        torch.nn.Conv1d(3, 4, 2).double(), "weight", iterations or 1, dim=axis
    )
    (hook,) = layer._forward_pre_hooks.values()
    u, v = layer.weight_u.numpy().copy(), layer.weight_v.numpy().copy()

    def theirs(weight):
        layer._parameters["weight_orig"] = weight
        return hook.compute_weight(layer, iterations > 0), layer.weight_u, layer.weight_v

    agree(lambda w: nn.spectral_norm(w, u, v, iterations, axis=axis), theirs, normal(4, 3, 2))


@pytest.mark.parametrize("padding_idx", [None, 1, -1])
def test_embedding(padding_idx):
    same_name("embedding", rng.integers(0, 4, (3, 5)), normal(4, 3), padding_idx=padding_idx, order=1)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("padding_idx", [None, 2])
def test_embedding_bag(mode, padding_idx):
    options = {"mode": mode, "padding_idx": padding_idx, "order": 1}
    indices, table = np.array([2, 0, 1, 1, 4, 2, 3, 0]), normal(5, 3)
    same_name("embedding_bag", indices.reshape(2, 4), table, **options)
    same_name("embedding_bag", indices, table, np.array([0, 1, 1, 5]), **options)
    same_name("embedding_bag", indices, table, np.array([0, 3, 8]), include_last_offset=True, **options)


def test_embedding_bag_with_weights():
    def bag(library):
        return lambda i, table, shares: library.embedding_bag(i, table, mode="sum", per_sample_weights=shares)

    agree(bag(nn), bag(F), rng.integers(0, 5, (2, 4)), normal(5, 3), normal(2, 4), order=1)


def test_one_hot():
    for classes in (-1, 7):
        same_name("one_hot", rng.integers(0, 5, (2, 4)), classes, order=0)


def test_attention():
    name, (q, k, v) = (
        "scaled_dot_product_attention",
        (normal(2, 4, 3, 5), normal(2, 4, 6, 5), normal(2, 4, 6, 2)),
    )
    allowed = uniform(2, 1, 3, 6) < 0.6
    allowed[0, 0, 1] = False
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        for options in grid(is_causal=[False, True], scale=[None, 0.3]):
            same_name(name, q, k, v, **options)
            same_name(name, q, k[:, :2], v[:, :2], enable_gqa=True, **options)
        same_name(name, q[0, 0], k[0, 0], v[0, 0])
        same_name(name, q, k, v, allowed)
        same_name(name, q, k, v, normal(3, 6))
        same_name(name, q, k, v, attn_mask=np.where(allowed, 0.5, -np.inf))


@pytest.mark.parametrize("bias", [False, True])
def test_cells(bias):
    def weights(gates):
        return normal(4 * gates, 3), normal(4 * gates, 4), *([normal(4 * gates), normal(4 * gates)] * bias)

    x, h, c = normal(2, 3), normal(2, 4), normal(2, 4)
    agree(nn.rnn_cell, torch.rnn_tanh_cell, x, h, *weights(1))
    agree(lambda *args: nn.rnn_cell(*args, nonlinearity="relu"), torch.rnn_relu_cell, x, h, *weights(1))
    agree(nn.gru_cell, torch.gru_cell, x, h, *weights(3))
    ours, theirs = (lambda x, h, c, *w, f=f: f(x, (h, c), *w) for f in (nn.lstm_cell, torch.lstm_cell))
    agree(ours, theirs, x, h, c, *weights(4))
