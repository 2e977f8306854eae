"""Op by op, sizes are arguments of the kernels."""

import itertools

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, random
from fandhe.backends.gpu import trace
from fandhe.core.devices import open_gpu
from tests.gpu.comparing import assert_close, normal, on_cpu


def places(x):
    return np.arange(x.shape[1]) * 7 % x.shape[0]


def assigned(x):
    x = x.copy()
    x[1:, ::2] = 2 * x[1:, ::2]
    return x


def image(x):
    return xp.reshape(xp.stack([x, -x, x * x, 2 * x]), (2, 2, *x.shape))


def with_gradient(f):
    return lambda x: fd.value_and_grad(lambda x: xp.mean(xp.sin(f(x))))(x)


# Functions of a matrix, by the family of primitives that they are there for.
FAMILIES = {
    "elementwise": lambda x: (xp.exp(x) * 2, x + x[0], x[:, :1] * x, xp.where(x > 0, x, 0), x.astype("f2")),
    "layout": lambda x: (
        x.T,
        x[::-1],
        xp.broadcast_to(x, (3, *x.shape)),
        xp.concat([x, x[:, :2], x], axis=1),
    ),
    "reduction": lambda x: [f(x, axis=axis) for f in (xp.sum, xp.max, xp.argmin) for axis in (0, 1, None)],
    "softmax": with_gradient(lambda x: nn.softmax(nn.layer_norm(x))),
    "matmul": lambda x: (with_gradient(lambda x: x.T @ x / len(x))(x), x @ x[0], x[None] @ x[:2].T),
    "indexing": lambda x: (
        assigned(x),
        x[places(x)],
        x.at[places(x)].add(1.5),
        x[places(x), places(x.T)[:1]],
    ),
    "random": lambda x: random.normal(fd.device_put(random.key(0), x.device), x.shape, x.dtype),
    "running totals": lambda x: [
        f(1 + x / 99, axis=axis) for f in (xp.cumsum, xp.cumprod) for axis in (0, 1)
    ],
    "scatter": lambda x: (x.at[places(x)].set(x[0]), x[:, 0].at[places(x)].max(x[0])),
    "convolution": with_gradient(lambda x: nn.conv2d(image(x), image(x[:2, :2]) / 4, padding=1)),
    "pooling": with_gradient(lambda x: nn.max_pool2d(image(x), 3, stride=2, padding=1)),
}
# On both sides of each size at which a compiled program changes its loops.
SIZES = [*itertools.product([2, 3, 4, 5, 32], [2, 4, 33]), (6, 6), (130, 7), (7, 300), (9000, 2)]
# Some families need more than one size to meet all their kernels: they change algorithm past 128 steps, or
# at some sizes have an intermediate with an axis of size 1.
STARTS = {
    "indexing": [(9, 11), (2, 2), (2, 9)],
    "running totals": [(9, 11), (500, 11), (9, 500), (2, 2), (129, 3)],
    "scatter": [(9, 11), (9, 500)],
    "pooling": [(9, 11), (2, 2), (2, 9)],
}


@pytest.fixture
def compiled(device, monkeypatch):
    """The names of the kernels that are compiled, starting with none that earlier tests left."""
    backend, names = open_gpu("test", device).device, []
    # Metal's copies, of words and of bytes, have kernels of their own.
    fd.jit(lambda *xs: xs)(*fd.device_put((normal(3), np.ones(3, bool)), device))
    trace._cached_tape_of.cache_clear()
    monkeypatch.setattr(backend, "generic_kernels", {})
    compile_ = backend.compile
    monkeypatch.setattr(backend, "compile", lambda source, new: names.extend(new) or compile_(source, new))
    return names


def run(device, function, shape):
    assert_close(function(fd.device_put(normal(*shape), device)), on_cpu(function, normal(*shape)))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_new_size_compiles_nothing(device, compiled, family):
    for shape in STARTS.get(family, [(9, 11)]):
        run(device, FAMILIES[family], shape)
    found = {}
    for shape in SIZES:
        compiled.clear()
        run(device, FAMILIES[family], shape)
        found |= {shape: len(compiled)} if compiled else {}
    assert not found


def test_axes_of_size_one_count_as_a_lower_rank(device, compiled):
    def work(x):
        return xp.sum(x, axis=0), x + x[:1], x.T

    for shape in [(5, 6, 7), (5, 6), (5,), (1,)]:
        run(device, work, shape)
    compiled.clear()
    for shape in itertools.product([1, 3], repeat=3):
        run(device, work, shape)
    assert not compiled
