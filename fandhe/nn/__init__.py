"""Neural networks as pure functions over pytrees. The functions follow `torch.nn.functional`."""

from fandhe.nn.activations import relu, sigmoid, tanh
from fandhe.nn.classification import cross_entropy, nll_loss
from fandhe.nn.convolution import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
from fandhe.nn.dense import linear
from fandhe.nn.layer import Layer, Scope
from fandhe.nn.layers.basic import Linear, Sequential
from fandhe.nn.losses import mse_loss
from fandhe.nn.pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    max_unpool1d,
    max_unpool2d,
    max_unpool3d,
)

__all__ = [
    "Layer",
    "Linear",
    "Scope",
    "Sequential",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cross_entropy",
    "linear",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "mse_loss",
    "nll_loss",
    "relu",
    "sigmoid",
    "tanh",
]
