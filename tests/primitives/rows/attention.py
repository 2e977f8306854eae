"""The fused kernels of networks. The references are the textbook formulas, with the scores in full."""

import numpy as np
import scipy.special

import fandhe as fd
from fandhe import nn
from fandhe.control.fused_rows import rowwise_p
from fandhe.core.array import Array
from tests.primitives.table import Row, real

QKV = (real(16, 2), real(32, 2), real(32, 3))


def attend(q, k, v):
    return nn.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.5)


def weights(q, k):
    return scipy.special.softmax(np.where(np.tri(16, 32), q @ k.T / 2, -np.inf), -1)


def gradient(q, k, v, cotangent):
    p, slopes = weights(q, k), cotangent @ v.T
    scores = p * (slopes - (p * slopes).sum(-1, keepdims=True)) / 2
    return scores @ k, scores.T @ q, p.T @ cotangent


def rowwise(function):
    return lambda x: Array(rowwise_p(fd.numpy.asarray(x)._value, function=function, eps=0.1)[0])


ROWS = [
    Row("rowwise", rowwise("gelu"), lambda x: x * scipy.special.ndtr(x), (real(3, 19),), "gelu"),
    Row(
        "rowwise",
        rowwise("standardize"),
        lambda x: (x - x.mean()) / np.sqrt(x.var() + 0.1),
        (real(19),),
        "standardize",
    ),
    Row("attention", attend, lambda q, k, v: weights(q, k) @ v, QKV),
    Row(
        "attention_gradient",
        lambda *args: fd.vjp(attend, *args[:3])[1](args[3]),
        gradient,
        (*QKV, real(16, 3)),
    ),
]
