"""Optimisers as pure functions over pytrees. Follows optax."""

from fandhe.optim.clipping import clip_by_global_norm, clip_grad_norm
from fandhe.optim.optimizers import adagrad, adam, adamw, lion, rmsprop, sgd
from fandhe.optim.schedules import (
    cosine_decay_schedule,
    exponential_decay,
    piecewise_constant_schedule,
    warmup_cosine_decay_schedule,
)
from fandhe.optim.updates import GradientTransformation, apply_updates, chain

__all__ = [
    "GradientTransformation",
    "adagrad",
    "adam",
    "adamw",
    "apply_updates",
    "chain",
    "clip_by_global_norm",
    "clip_grad_norm",
    "cosine_decay_schedule",
    "exponential_decay",
    "lion",
    "piecewise_constant_schedule",
    "rmsprop",
    "sgd",
    "warmup_cosine_decay_schedule",
]
