"""Convolutions, pooling and padding, against their definitions in plain NumPy."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import fandhe as fd
import fandhe.numpy as xp
from fandhe import lax
from fandhe.core.errors import ArgumentError, ShapeError

RNG = np.random.default_rng(0)
NHWC = ("NHWC", "HWIO", "NHWC")


def padded(x, fill, low, high, gap):
    """Along the last axis."""
    out = np.full((*x.shape[:-1], (x.shape[-1] - 1) * gap + 1 + 20), fill, x.dtype)
    out[..., 10:-10:gap] = x
    return out[..., 10 - low : high - 10]


def taps(x, fill, kernel, stride, low, high, base, gap):
    whole = padded(x, fill, low, high, base)
    return sliding_window_view(whole, (kernel - 1) * gap + 1, -1)[..., ::stride, ::gap]


GEOMETRIES = list(itertools.product((1, 2), (-1, 0, 2, 6), (-2, 1, 7), (1, 3), (1, 2)))


def test_convolution_in_every_geometry():
    x, w = RNG.normal(size=(2, 4, 9)), RNG.normal(size=(6, 2, 3))
    for stride, low, high, base, gap in GEOMETRIES:
        columns = taps(x, 0, 3, stride, low, high, base, gap).reshape(2, 2, 2, -1, 3)
        want = np.einsum("ngcpk,gock->ngop", columns, w.reshape(2, 3, 2, 3)).reshape(2, 6, -1)
        found = lax.conv_general_dilated(x, w, [stride], [(low, high)], [base], [gap], None, 2)
        np.testing.assert_allclose(found, want, atol=1e-12)


@pytest.mark.parametrize(
    ("function", "init", "reduce", "kernel"),
    [
        (lax.max, -np.inf, np.max, 3),
        (xp.minimum, np.inf, np.min, 3),
        (lax.add, 0, np.sum, 2),
        (lax.add, 0, np.sum, 28),
    ],
)
def test_pooling_in_every_geometry(function, init, reduce, kernel):
    x = RNG.normal(size=(2, 60))
    for stride, low, high, base, gap in GEOMETRIES:
        options = (1, kernel), (1, stride), [(0, 0), (low, high)], (1, base), (1, gap)
        want = reduce(taps(x, init, kernel, stride, low, high, base, gap), -1)
        np.testing.assert_allclose(lax.reduce_window(x, init, function, *options), want, atol=1e-12)


@pytest.mark.parametrize("kernel", [3, 30])
def test_a_general_function_is_differentiated(kernel):
    def pooled(x):
        return lax.reduce_window(x, -np.inf, xp.logaddexp, (kernel,), (kernel,)).sum()

    weights = np.exp(x := RNG.normal(size=60)).reshape(-1, kernel)
    np.testing.assert_allclose(fd.grad(pooled)(x), (weights / weights.sum(1, keepdims=True)).ravel())


def test_pad_crops_through_gaps():
    x = np.arange(1, 4)
    for low, high, gap in itertools.product(range(-8, 3), range(-8, 3), (1, 3)):
        if low + 2 * gap + 1 + high >= 0:
            np.testing.assert_array_equal(lax.pad(x, 9, [(low, high, gap - 1)]), padded(x, 9, low, high, gap))


def test_a_network_reaches_the_native_kernels():
    def network(x, w):
        y = lax.conv_general_dilated(x, w, (2, 2), "SAME", dimension_numbers=NHWC)
        y = lax.reduce_window(y, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        return lax.conv_transpose(y, w, (2, 2), "SAME")

    tape = fd.make_tape(network)(np.ones((2, 8, 8, 3), np.float32), np.ones((3, 3, 3, 3), np.float32))
    names = {equation.primitive.name for equation in tape.equations}
    assert {"conv", "max_pool", "conv_input"} <= names
    assert not names & {"concat", "update"}


X, W = np.ones((2, 3, 5)), np.ones((4, 3, 2))


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (ShapeError, lambda: lax.conv(X, W[:, :2], (1,), "SAME")),
        (ShapeError, lambda: lax.conv(X, W[0], (1,), "SAME")),
        (ArgumentError, lambda: lax.conv(X, W, (1, 1), "SAME")),
        (ArgumentError, lambda: lax.conv(X, W, (1,), "FULL")),
        (ArgumentError, lambda: lax.conv(X, W, (1,), (1, 1))),
        (ArgumentError, lambda: lax.conv(X, W, (1,), "SAME", precision="exact")),
        (ArgumentError, lambda: lax.conv_general_dilated(X, W, (1,), "SAME", (2,))),
        (ArgumentError, lambda: lax.conv_general_dilated(X, W, (1,), "SAME", dimension_numbers=NHWC)),
        (ShapeError, lambda: lax.conv_general_dilated(X, W[:, :1], (1,), "SAME", feature_group_count=3)),
        (ArgumentError, lambda: lax.reduce_window(X, 0, lax.add, (2, 2))),
        (ShapeError, lambda: lax.reduce_window(X, X, lax.add, (1, 1, 2))),
        (ShapeError, lambda: lax.pad(X[0, 0], 0, [(-3, -3, 0)])),
    ],
)
def test_bad_arguments(error, call):
    with pytest.raises(error, match=r"^(conv\w*|reduce_window|pad): "):
        call()
