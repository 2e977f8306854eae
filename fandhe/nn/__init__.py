"""Neural networks as pure functions over pytrees. The functions follow `torch.nn.functional`."""

from fandhe.nn.activations import relu, sigmoid, tanh
from fandhe.nn.classification import cross_entropy, nll_loss
from fandhe.nn.dense import linear
from fandhe.nn.layer import Layer, Scope
from fandhe.nn.layers.basic import Linear, Sequential
from fandhe.nn.losses import mse_loss

__all__ = [
    "Layer",
    "Linear",
    "Scope",
    "Sequential",
    "cross_entropy",
    "linear",
    "mse_loss",
    "nll_loss",
    "relu",
    "sigmoid",
    "tanh",
]
