"""`dot_product_attention` against `jax.nn`'s."""

import inspect

import jax
import numpy as np
import pytest
from fandhe.errors import DTypeError, ShapeError
from numpy.testing import assert_allclose

import fandhe as fd
from fandhe import nn

rng = np.random.default_rng(0)
Q, K, V = (rng.normal(size=(2, n, heads, 8)).astype(np.float32) for n, heads in [(5, 6), (7, 2), (7, 2)])
MASK = (rng.random((2, 6, 5, 7)) < 0.6) | (np.arange(7) == 0)
BIAS = rng.normal(size=(6, 5, 7)).astype(np.float32)


def test_signature():
    ours, theirs = (inspect.signature(m.dot_product_attention).parameters.values() for m in (nn, jax.nn))
    assert [(p.name, p.kind, p.default) for p in ours] == [(p.name, p.kind, p.default) for p in theirs]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"mask": MASK, "bias": BIAS, "scale": 0.7, "return_residual": True},
        {"is_causal": True, "local_window_size": (2, 1), "return_residual": True},
        {"local_window_size": 1, "implementation": "xla"},
        {"query_seq_lengths": np.int32([5, 3]), "key_value_seq_lengths": np.int32([2, 6])},
    ],
)
def test_results_and_gradients(options):
    def results(library, module):
        def loss(*qkv):
            out = library.tree.leaves(module.dot_product_attention(*qkv, **options))
            return sum((x**2).sum() for x in out), out

        return library.tree.leaves(library.jit(library.grad(loss, (0, 1, 2), has_aux=True))(Q, K, V))

    for got, want in zip(results(fd, nn), results(jax, jax.nn), strict=True):
        assert_allclose(got, np.asarray(want), 1e-4, 1e-5, strict=True)


def test_no_batch_axis_and_bad_input():
    args = Q[0], K[0], V[0], BIAS
    assert_allclose(nn.dot_product_attention(*args), jax.nn.dot_product_attention(*args), 1e-4, 1e-5)
    with pytest.raises(ShapeError, match="K divides N"):
        nn.dot_product_attention(Q[:, :, :5], K, V)
    with pytest.raises(DTypeError, match="must be boolean"):
        nn.dot_product_attention(Q, K, V, mask=BIAS)
