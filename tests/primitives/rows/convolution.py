"""The references are the defining sums, term by term."""

import itertools

import numpy as np

import fandhe as fd
from fandhe import nn
from tests.primitives.table import Row, complex_, real

GEOMETRY = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": 2}
X, W, Y = (2, 4, 5, 3), (6, 2, 3, 2), (2, 6, 3, 5)


def terms(x, w, y, stride, padding, dilation, groups):
    """The index into each array of every term of the trilinear form."""
    for o, c, *k in np.ndindex(w):
        for p in np.ndindex(y[2:]):
            source = np.multiply(p, stride) + np.multiply(k, dilation) - padding
            if (source >= 0).all() and (source < x[2:]).all():
                channel = o // (w[0] // groups) * w[1] + c
                yield np.s_[:, channel, *source], (o, c, *k), np.s_[:, o, *p]


TERMS = list(terms(X, W, Y, **GEOMETRY))


def conv(x, w):
    y = np.zeros(Y, x.dtype)
    for i, j, k in TERMS:
        y[k] += x[i] * w[j]
    return y


def conv_input(w, y):
    x = np.zeros(X, w.dtype)
    for i, j, k in TERMS:
        x[i] += w[j] * y[k]
    return x


def conv_weight(x, y):
    w = np.zeros(W, x.dtype)
    for i, j, k in TERMS:
        w[j] += x[i] @ y[k]
    return w


def weight_gradient(x, y):
    return fd.vjp(lambda w: nn.conv2d(x, w, **GEOMETRY), fd.numpy.zeros(W, x.dtype))[1](y)[0]


def max_pool(x):
    values, places = np.zeros((2, 3, 2)), np.zeros((2, 3, 2), np.int64)
    for c, i, j in np.ndindex(values.shape):
        window = itertools.product(range(2 * i - 1, 2 * i + 2), (2 * j, 2 * j + 2))
        values[c, i, j], places[c, i, j] = max(
            (x[c, a, b], 4 * a + b) for a, b in window if 0 <= a < 5 and b < 4
        )
    return values, places


ROWS = [
    Row("conv", lambda x, w: nn.conv2d(x, w, **GEOMETRY), conv, (real(*X), real(*W))),
    Row("conv", lambda x, w: nn.conv2d(x, w, **GEOMETRY), conv, (complex_(*X), complex_(*W)), "complex"),
    Row("conv_input", lambda w, y: nn.conv_transpose2d(y, w, **GEOMETRY), conv_input, (real(*W), real(*Y))),
    Row("conv_weight", weight_gradient, conv_weight, (real(*X), real(*Y))),
    Row(
        "max_pool",
        lambda x: nn.max_pool2d(x, (3, 2), 2, (1, 0), (1, 2), ceil_mode=True, return_indices=True),
        max_pool,
        (real(2, 5, 4),),
    ),
]
