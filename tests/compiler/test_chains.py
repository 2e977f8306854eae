"""Narrow layers over many rows run as one chain, and give what op by op gives."""

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn
from fandhe.backends.cpu import library
from fandhe.compiler import ir
from tests.compiler.helpers import assert_compiles_right, normal, program_of, steps

ROWS = 2503
X, LABELS = normal(ROWS, 3), np.arange(ROWS) % 7
LAYERS = [(normal(m, n) / 3, normal(n)) for m, n in [(3, 20), (20, 24), (24, 7)]]


def network(layers, x, activation=xp.sin):
    for w, b in layers[:-1]:
        x = activation(x @ w + b)
    return x @ layers[-1][0]


loss_and_gradient = fd.value_and_grad(lambda layers, x: xp.mean(network(layers, x) ** 2))


def test_no_activation_goes_to_memory():
    program = program_of(loss_and_gradient, LAYERS, X)
    assert len(steps(program, ir.Chain)) == 1
    assert not steps(program, ir.Gemm)
    assert program.arena_bytes < ROWS * 7 * 8


def test_the_number_of_threads_changes_no_bit():
    f, before, results = fd.jit(loss_and_gradient), library.get_threads(), []
    try:
        for threads in (1, 3):
            library.set_threads(threads)
            results.append(np.concatenate([np.ravel(x) for x in fd.tree.leaves(f(LAYERS, X))]))
    finally:
        library.set_threads(before)
    np.testing.assert_array_equal(*results)


def batch_statistics(layers, x):
    return xp.sum(network(layers, x, lambda z: xp.tanh(z - xp.mean(z, axis=0)) / xp.max(z)) ** 2)


def neighbours(layers, x):
    return xp.sum(network(layers, x, lambda z: xp.sin(z) * z[::-1] + xp.exp(xp.cos(z[0] * z))) ** 2)


def classifier(layers, x):
    return nn.cross_entropy(network([(w / xp.sum(w * w), b) for w, b in layers], x, nn.gelu), LABELS)


def residual(layers, x):
    slopes = fd.vmap(fd.jacfwd(lambda point: network(layers, point, xp.tanh)))(x)
    return xp.sum(slopes**2)


def recurrence(layers, x):
    (first, _), (w, b), _ = layers
    final, rows = fd.scan(lambda h, _: (h + xp.sin(h @ w + b) @ w.T, h[:, 0]), x @ first, None, length=3)
    return xp.sum(final**2) + xp.sum(rows**2)


def masked_nan(layers, x):
    spoilt = xp.where(LABELS[:, None] == 0, xp.nan, x)
    return xp.sum(xp.where(LABELS[:, None] == 0, 0, network(layers, spoilt)))


def far_angles(layers, x):
    return xp.sum(network(layers, x) * xp.sin(1e9 * x[:, :1]))


@pytest.mark.parametrize(
    "loss", [batch_statistics, neighbours, classifier, residual, recurrence, masked_nan, far_angles]
)
def test_against_op_by_op(loss):
    assert_compiles_right(fd.value_and_grad(loss, (0, 1)), LAYERS, X)
