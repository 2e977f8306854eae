"""The references are the textbook formulas, with the scores in full."""

import numpy as np
import scipy.special

import fandhe as fd
from fandhe import nn
from tests.primitives.table import Row, real

QKV = (real(8, 2), real(9, 2), real(9, 3))


def attend(q, k, v):
    return nn.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.5)


def weights(q, k):
    return scipy.special.softmax(np.where(np.tri(8, 9), q @ k.T / 2, -np.inf), -1)


def gradient(q, k, v, cotangent):
    p, slopes = weights(q, k), cotangent @ v.T
    scores = p * (slopes - (p * slopes).sum(-1, keepdims=True)) / 2
    return scores @ k, scores.T @ q, p.T @ cotangent


ROWS = [
    Row("attention", attend, lambda q, k, v: weights(q, k) @ v, QKV),
    Row(
        "attention_gradient",
        lambda *args: fd.vjp(attend, *args[:3])[1](args[3]),
        gradient,
        (*QKV, real(8, 3)),
    ),
]
